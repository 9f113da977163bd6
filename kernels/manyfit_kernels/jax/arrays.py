"""Small array helpers that the JAX kernels share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")


# A GPU would otherwise multiply float32 with a 10-bit mantissa.
einsum: Callable[..., Array] = partial(jnp.einsum, precision=lax.Precision.HIGHEST)
dot: Callable[..., Array] = partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def as_real(x: Array) -> Array:
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def diagonal(matrices: Array) -> Array:
    """Of the last two axes, as a strided slice, which fuses with what reads it."""
    p = matrices.shape[-1]
    return matrices.reshape(*matrices.shape[:-2], p * p)[..., :: p + 1]


def epsilon(array: Array) -> float:
    return float(jnp.finfo(array.dtype).eps)  # type: ignore[no-untyped-call]


def ratio_or_zero(numerator: Array | float, denominator: Array) -> Array:
    """Zero where the denominator is not positive, with a finite gradient there."""
    positive = denominator > 0
    return jnp.where(positive, numerator / jnp.where(positive, denominator, 1), 0)


def rsqrt_where(where: Array, value: Array) -> Array:
    return jnp.where(where, lax.rsqrt(jnp.where(where, value, 1)), 0)


def median_of_few(values: Array, eligible: Array) -> Array:
    """For each of m sets of rows, a point (m, p) near any likely mean of them, despite outliers.

    It is the median of nine rows, spread evenly over those that are `eligible` (m, n). `values` is
    (m, n, p) or (1, n, p).
    """
    seen = jnp.cumsum(eligible, axis=1)
    wanted = jnp.arange(9) * seen[:, -1:] // 9
    rows = jnp.argmax(seen[:, None] > wanted[..., None], axis=2)
    sample = lax.stop_gradient(jnp.take_along_axis(values, rows[..., None], axis=1))
    # XLA sorts slowly, so this takes the largest value that has at most four below it.
    below = (sample[:, None] < sample[:, :, None]).sum(axis=2, dtype=jnp.int32)
    return jnp.where(below <= 4, sample, -jnp.inf).max(axis=1)


def computed_once(arrays: T) -> T:
    """`arrays`, behind a barrier that XLA neither fuses across nor folds constants through."""
    return cast(T, lax.optimization_barrier(arrays))  # type: ignore[no-untyped-call]


def select(condition: Array, yes: T, no: T) -> T:
    chosen: T = jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
    return chosen


def repaired(flawed: Array, result: T, repair: Callable[[], T]) -> T:
    """`result`, with the replicates that are `flawed` (B,) taken from `repair()`.

    Outside a trace the choice is made on the host, so a repair that is never needed never compiles.
    The host reads one flag for that.
    """

    def mend() -> T:
        mended: T = _choose(flawed, repair(), result)
        return mended

    if isinstance(flawed, jax.core.Tracer):
        chosen: T = lax.cond(flawed.any(), mend, lambda: result)
        return chosen
    return mend() if flawed.any() else result


@jax.jit
def _choose(where: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(where, a.T, b.T).T, yes, no)
