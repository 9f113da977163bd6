"""Small array helpers that the JAX kernels share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")

_BLOCK_VALUES = 1 << 21  # that a block of rows may spread into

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


def repaired(flawed: Array, result: T, repair: Callable[[], T]) -> T:
    """`result`, with the replicates that are `flawed` (B,) taken from `repair()`.

    Outside a trace the choice is made on the host, so a repair that is never needed never compiles.
    """

    def mend() -> T:
        mended: T = _choose(flawed, repair(), result)
        return mended

    if isinstance(flawed, jax.core.Tracer):
        chosen: T = lax.cond(flawed.any(), mend, lambda: result)
        return chosen
    return mend() if np.asarray(flawed).any() else result


@jax.jit
def _choose(where: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(where, a.T, b.T).T, yes, no)


def map_in_slices(
    function: Callable[..., Any], batched: Any, elements_each: int, axis: int = 0
) -> Any:
    """Call a batched function on slices of the leading axis, to bound its temporaries.

    A CPU wants them in cache, and a GPU wants enough work to fill it. The results are joined along
    `axis`, which is 0 or -1.
    """
    batch = jax.tree.leaves(batched)[0].shape[0]
    if jax.export.is_symbolic_dim(batch * elements_each):
        return function(batched)
    budget = 1 << 17 if jax.default_backend() == "cpu" else 1 << 27
    slices = min(batch, -(-batch * elements_each // budget))
    if slices <= 1:
        return function(batched)
    # Padding costs a copy, so take up to twice as many slices if they come out even.
    slices = next((even for even in range(slices, 2 * slices) if batch % even == 0), slices)
    size = -(-batch // slices)
    slices = -(-batch // size)

    def split(array: Array) -> Array:
        spare = [(0, slices * size - batch)] + [(0, 0)] * (array.ndim - 1)
        array = jnp.pad(array, spare, mode="edge") if slices * size > batch else array
        return array.reshape(slices, size, *array.shape[1:])

    def join(array: Array) -> Array:
        if axis == 0:
            return array.reshape(slices * size, *array.shape[2:])[:batch]
        return jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], slices * size)[..., :batch]

    return jax.tree.map(join, lax.map(function, jax.tree.map(split, batched)))


def sum_over_blocks(function: Callable[[Any], T], rows: Any, values_per_row: int) -> T:
    """Add up `function` of blocks of rows, so that memory does not grow with their number.

    `rows` is a tuple of arrays (n, ...), the last of which holds the rows' weights.
    """
    (*arrays, weights), layout = jax.tree.flatten(rows)
    count = len(weights)
    blocks = -(-count // max(_BLOCK_VALUES // values_per_row, 128))
    if blocks <= 1:
        return function(rows)
    size = -(-count // blocks)

    def part(block: Array) -> T:
        # The last block is moved back to fit, and must not count a row twice.
        first = jnp.minimum(block * size, count - size)
        *some, own = (lax.dynamic_slice_in_dim(a, first, size) for a in (*arrays, weights))
        is_new = first + jnp.arange(size) >= block * size
        return function(jax.tree.unflatten(layout, [*some, jnp.where(is_new, own.T, 0).T]))

    kinds = jax.eval_shape(part, jnp.int32(0))
    zeros = jax.tree.map(lambda kind: jnp.zeros_like(weights, kind.dtype, kind.shape), kinds)
    total: T = lax.fori_loop(0, blocks, lambda i, sums: jax.tree.map(jnp.add, sums, part(i)), zeros)
    return total
