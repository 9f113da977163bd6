"""The inverse of a Cholesky factor, for many matrices at once, skipping small pivots."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import diagonal, einsum, ratio_or_zero, rsqrt_where
from manyfit_kernels.jax.slices import by_device, map_in_slices

_BLOCK = 32


def whiten(matrices: Array, least_pivot: float) -> Array:
    """Lower triangular W with W A W' = I for each A of (..., p, p). Skipped pivots give zero rows.

    LAPACK is slow on small matrices and cannot skip a pivot, so this is Gaussian elimination in
    place: each step clears a column of A, and the place that it frees takes a column of W.
    """
    p = matrices.shape[-1]
    if matrices.size == 0:
        return matrices
    method = _by_columns if p <= _BLOCK else _by_blocks

    def in_slices(flat: Array) -> Array:
        # A CPU passes over a slice at every step, and so needs it in a nearer cache.
        each = p * p * (1 if on_accelerator() else 8)
        return map_in_slices(lambda part: method(part, least_pivot), flat, each)

    return by_device(in_slices, (matrices.reshape(-1, p, p),), (True,)).reshape(matrices.shape)


def _by_columns(matrices: Array, least_pivot: float) -> Array:
    p = matrices.shape[-1]
    index = np.arange(p)[:, None]

    # The batch is the last axis, and fills the vectors. A step's two factors are carried over from
    # the one before, or XLA would work them out again for every entry.
    def factors(j: Array | int, a: Array) -> tuple[Array, Array, Array]:
        pivot = jnp.where(a[j, j] > least_pivot, a[j, j], 0)
        # With 1 added to the pivot, clearing an entry leaves minus its multiple behind.
        return a, jnp.where(index > j, ratio_or_zero(a[:, j], pivot), 0), a[j] + (index == j)

    def eliminate(j: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, multiples, row = state
        return factors(j + 1, a - multiples[:, None] * row)

    first = factors(0, jnp.moveaxis(matrices, 0, -1))
    # Spelled out, several steps fuse into each of a GPU's passes over the matrices.
    reduced = jnp.moveaxis(
        lax.fori_loop(0, p - 1, eliminate, first, unroll=on_accelerator())[0], -1, 0
    )
    kept = diagonal(reduced) > least_pivot
    unit_lower = jnp.where(index > index.T, reduced * kept[:, None], index == index.T)
    return unit_lower * rsqrt_where(kept, diagonal(reduced))[..., None]


def _by_blocks(matrices: Array, least_pivot: float) -> Array:
    p = matrices.shape[-1]
    order = -(-p // _BLOCK) * _BLOCK
    index = jnp.arange(order)

    def eliminate(block: Array, a: Array) -> Array:
        start = block * _BLOCK
        inside = index // _BLOCK == block
        rows = lax.dynamic_slice_in_dim(a, start, _BLOCK, axis=1)
        corner = _by_columns(lax.dynamic_slice_in_dim(rows, start, _BLOCK, axis=2), least_pivot)
        identity = index == start + jnp.arange(_BLOCK)[:, None]
        rows = einsum("bij,bjk->bik", corner, jnp.where(inside, identity, rows))
        below = jnp.where(index >= start + _BLOCK, rows, 0)
        cleared = jnp.where((index >= start)[:, None] & inside, 0, a)
        a = cleared - einsum("bji,bjk->bik", below, rows)
        return lax.dynamic_update_slice_in_dim(a, rows, start, axis=1)

    padded = jnp.pad(matrices, ((0, 0), (0, order - p), (0, order - p)))
    return jnp.tril(lax.fori_loop(0, order // _BLOCK, eliminate, padded)[:, :p, :p])
