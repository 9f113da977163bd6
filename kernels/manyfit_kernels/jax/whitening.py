"""The inverse of a Cholesky factor, for many matrices at once, skipping small pivots."""

import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.jax.arrays import einsum, map_in_slices, ratio_or_zero, rsqrt_where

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
    flat = matrices.reshape(-1, p, p)
    whitener: Array = map_in_slices(lambda part: method(part, least_pivot), flat, 8 * p * p)
    return whitener.reshape(matrices.shape)


def _by_columns(matrices: Array, least_pivot: float) -> Array:
    p = matrices.shape[-1]
    index = jnp.arange(p)[:, None]

    def eliminate(j: Array, a: Array) -> Array:  # (p, p, batch): the batch fills the vectors
        row, pivot = a[j], a[j, j]
        inverse = ratio_or_zero(1, jnp.where(pivot > least_pivot, pivot, 0))
        multiple = jnp.where(index > j, row * inverse, 0)
        cleared = jnp.where((index > j)[:, None] & (index == j), 0, a)
        return cleared - multiple[:, None] * jnp.where(index == j, 1, row)

    reduced = jnp.moveaxis(lax.fori_loop(0, p, eliminate, jnp.moveaxis(matrices, 0, -1)), -1, 0)
    pivots = jnp.diagonal(reduced, axis1=1, axis2=2)
    unit_lower = jnp.tril(reduced, -1) + jnp.eye(p, dtype=reduced.dtype)
    return unit_lower * rsqrt_where(pivots > least_pivot, pivots)[..., None]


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
