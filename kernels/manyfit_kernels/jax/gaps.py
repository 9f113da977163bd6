"""Tables with empty cells, which each replicate fills with values of its own."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from manyfit_kernels.gaussian import Moments, check_columns, with_fills
from manyfit_kernels.jax.arrays import as_real, dot, median_of_few, repaired
from manyfit_kernels.jax.scatter import LEAST_SHARE, moments
from manyfit_kernels.jax.slices import by_device, map_in_slices
from manyfit_kernels.shapes import table_shape

filled = jax.jit(with_fills)


def known_centres(columns: Array, weights: Array, order: Array | None = None) -> Array:
    """The weighted means (B, p) of `columns` (p, n), over the cells that are not NaN.

    They are medians if `order` (p, n) lists each column's rows by value, with NaN last. A column
    without any such cell gives NaN.
    """
    check_columns(columns, order)
    table_shape(columns.T, None, weights, 1)
    if order is not None:
        medians: Array = _medians(columns, weights, order)
        return medians
    means, inexact = _means_by_product(columns, weights)
    found: Array = repaired(inexact, means, lambda: _exact_means(columns, weights))
    return found


def _typical(columns: Array) -> Array:
    """A value near the known cells of each column, (p,); 0 if it has none."""
    return jnp.nan_to_num(median_of_few(columns[..., None], ~jnp.isnan(columns))[:, 0])


@jax.jit
def _means_by_product(columns: Array, weights: Array) -> tuple[Array, Array]:
    columns = as_real(columns)
    origin, known = _typical(columns), ~jnp.isnan(columns)
    moved = jnp.where(known, columns - origin[:, None], 0)
    terms = jnp.concatenate([known.astype(moved.dtype), moved, moved**2])
    count, first, second = jnp.split(dot(weights.astype(moved.dtype), terms.T), 3, axis=1)
    sound = count * second * (1 - LEAST_SHARE) >= first**2
    return origin + first / count, ~sound.all(axis=1)


@jax.jit
def _exact_means(columns: Array, weights: Array) -> Array:
    """About a cell that the replicate has, so that a constant column's mean is exact."""

    def means(some: Array, columns: Array) -> Array:
        counts = jnp.where(jnp.isnan(columns), 0, some[:, None]).astype(columns.dtype)
        origin = columns[jnp.arange(len(columns)), counts.argmax(axis=2)]
        moved = jnp.where(counts > 0, columns - origin[..., None], 0)
        return origin + (counts * moved).sum(axis=2) / counts.sum(axis=2)

    def in_slices(own: Array, columns: Array) -> Array:
        return map_in_slices(lambda some: means(some, columns), own, columns.size)

    return by_device(in_slices, (weights, as_real(columns)), (True, False))


@jax.jit
def _medians(columns: Array, weights: Array, order: Array) -> Array:
    """Finds the block of rows that holds the median first, since XLA's running sums are slow."""
    (p, n), size = columns.shape, math.isqrt(columns.shape[1]) + 1
    values = jnp.take_along_axis(as_real(columns), order, axis=1)
    rows = jnp.pad(
        jnp.where(jnp.isnan(values), n, order),
        ((0, 0), (0, -n % size)),
        "constant",
        constant_values=n,
    )

    def medians(some: Array, values: Array, rows: Array) -> Array:
        counts = jnp.pad(some.T, ((0, 1), (0, 0)))[rows].reshape(p, -1, size, len(some))
        blocks = counts.sum(axis=2, dtype=values.dtype)
        up_to = jnp.cumsum(blocks, axis=1)
        half, ends = up_to[:, -1:] / 2, []
        for is_before in (jnp.less, jnp.less_equal):
            block = is_before(up_to, half).sum(axis=1, keepdims=True).clip(max=blocks.shape[1] - 1)
            inside = jnp.take_along_axis(counts, block[:, None], axis=1)[:, 0]
            running = jnp.take_along_axis(up_to - blocks, block, axis=1)
            running += jnp.cumsum(inside, axis=1, dtype=values.dtype)
            place = block[:, 0] * size + is_before(running, half).sum(axis=1).clip(max=size - 1)
            ends.append(jnp.take_along_axis(values, place, axis=1, mode="clip"))
        return jnp.where(half[:, 0] > 0, (ends[0] + ends[1]) / 2, jnp.nan).T

    def in_slices(own: Array, values: Array, rows: Array) -> Array:
        return map_in_slices(lambda some: medians(some, values, rows), own, p * n // 8)

    return by_device(in_slices, (weights, values, rows), (True, False, False))


class Gapped(NamedTuple):
    """A filled table as `x + gaps * shift`, of which only the shift differs between replicates."""

    both: Array  # (n, 2p) x with a typical value in each gap, and beside it 1 for each gap
    shift: Array  # (B, p)


@jax.jit
def split_gaps(x: Array, fills: Array) -> Gapped:
    x, gaps = as_real(x), jnp.isnan(x)
    typical = _typical(x.T)
    both = jnp.concatenate([jnp.where(gaps, typical, x), gaps.astype(x.dtype)], axis=1)
    return Gapped(both, jnp.where(gaps.any(axis=0), fills - typical, 0).astype(x.dtype))


def filled_moments(
    x: Array, y: Array, weights: Array, fills: Array, n_classes: int, pooled: bool
) -> Moments:
    """Those of the filled tables follow from the moments of the shared one and of its gaps."""
    gapped = split_gaps(x, fills)
    found, inexact = _folded(moments(gapped.both, y, weights, n_classes, pooled), gapped.shift)
    return repaired(
        inexact, Moments(*found), lambda: moments(filled(x, fills), y, weights, n_classes, pooled)
    )


@jax.jit
def _folded(wide: Moments, shift: Array) -> tuple[Moments, Array]:
    p, shift = shift.shape[1], shift[:, None]
    mean = wide.mean[..., :p] + wide.mean[..., p:] * shift
    across = wide.scatter[..., :p] + wide.scatter[..., p:] * shift[:, None]
    scatter = across[..., :p, :] + across[..., p:, :] * shift[..., None]
    found = Moments(wide.count, mean, scatter, wide.status)
    apart = wide.squares[..., :p] + wide.squares[..., p:] * shift**2
    return found, ~(found.squares >= LEAST_SHARE * apart).all(axis=(1, 2))
