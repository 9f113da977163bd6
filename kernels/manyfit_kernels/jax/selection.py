"""The columns that best separate the classes, each judged on its own."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.gaussian import ROUNDING_ULPS, Moments, check_count
from manyfit_kernels.jax.arrays import epsilon, ratio_or_zero
from manyfit_kernels.jax.scatter import column_moments

_FEW_PASSES = 12  # Up to this count, taking the best column each time is quicker than sorting.
_LEAST_BLOCK = 4  # columns
# Shares that differ only by rounding must tie, so they are kept from 0 and lose their last bits.
_LEAST_EXPLAINED, _KEPT_BITS = 2.0**-30, 36


def best_columns(x: Array, y: Array, weights: Array, n_classes: int, count: int) -> Array:
    """Each replicate's `count` columns of largest one-way F, as int32 (B, count), ascending.

    A tie goes to the later column, as in scikit-learn. Constant columns come last.
    """
    found = column_moments(x, y, weights, n_classes, pooled=True)
    check_count(count, x.shape[-1])
    chosen: Array = _best(_explained_share(found), count)
    return chosen


@jax.jit
def _explained_share(found: Moments) -> Array:
    """Between-class over total scatter, (B, p), which orders the columns as F does."""
    count, zero = found.count[..., None], jnp.zeros_like(found.scatter[:, 0])
    seen = jnp.cumsum(count, axis=1)
    part = ratio_or_zero(count, seen)

    # XLA fuses a few classes' updates into one pass, which it does not do for sums over them.
    def add_class(k: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        apart = found.mean[:, k] - sums[0]
        moved = apart * part[:, k]
        return sums[0] + moved, sums[1] + (seen - count)[:, k] * moved * apart

    centre, between = lax.fori_loop(0, count.shape[1], add_class, (zero, zero), unroll=4)
    total, noise = between + found.scatter[:, 0], ROUNDING_ULPS * epsilon(zero) * centre
    share = between / total + _LEAST_EXPLAINED
    rounded = lax.reduce_precision(share, exponent_bits=11, mantissa_bits=_KEPT_BITS)
    return jnp.where((total > seen[:, -1] * noise**2) & (total < jnp.inf), rounded, -1)


@partial(jax.jit, static_argnames="count")
def _best(share: Array, count: int) -> Array:
    """The best columns of a wide table lie in the blocks of columns whose own best are largest."""
    (batch, p), size = share.shape, math.isqrt(share.shape[1] // count)
    if size < _LEAST_BLOCK:
        return _largest(share, count)
    share = jnp.pad(share, ((0, 0), (0, -p % size)), constant_values=-2)
    blocks = share.reshape(batch, -1, size)
    kept = _largest(blocks.max(axis=2), count)
    among = _largest(jnp.take_along_axis(blocks, kept[..., None], axis=1).reshape(batch, -1), count)
    return jnp.take_along_axis(kept, among // size, axis=1) * size + among % size


def _largest(share: Array, count: int) -> Array:
    """Their places (B, count), ascending. A tie goes to the later place."""
    if count > _FEW_PASSES:
        order = jnp.argsort(share, axis=1, stable=True)
        return jnp.sort(order[:, -count:], axis=1).astype(jnp.int32)
    places = jnp.arange(share.shape[1], dtype=jnp.int32)

    def take_best(left: Array, _: None) -> tuple[Array, Array]:
        # XLA vectorises these two reductions, and not its argmax.
        best = jnp.where(left == left.max(axis=1, keepdims=True), places, 0).max(axis=1)
        return left.at[jnp.arange(len(left)), best].set(-jnp.inf), best

    return jnp.sort(lax.scan(take_best, share, length=count)[1].T, axis=1)
