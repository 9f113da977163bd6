"""Taking replicates or rows a part at a time: by device, and within the cache or the memory."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.jax.accelerator import on_accelerator

T = TypeVar("T")

_BLOCK_VALUES = 1 << 21  # that a block of rows may spread into


def by_device(function: Callable[..., T], arrays: tuple[Any, ...], batched: tuple[Any, ...]) -> T:
    """`function(*arrays)`, where each device of their mesh takes its own replicates.

    Left to itself, XLA answers a loop over sharded replicates by running all of it everywhere.
    `batched` tells which arrays lead with the replicates. `function` must read no others.
    """
    own = jax.tree.leaves(jax.tree.map(lambda flag, part: part if flag else None, batched, arrays))
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in own)
    mesh = next((m for m in meshes if m.size > 1 and m.auto_axes == m.axis_names), None)
    if mesh is None or len(own[0]) % mesh.size or len(own[0]) == 0:
        return function(*arrays)
    split, whole = jax.P(mesh.axis_names), jax.P()  # type: ignore[no-untyped-call]
    specs = jax.tree.map(lambda flag: split if flag else whole, batched)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=split)(*arrays)


def map_in_slices(function: Callable[..., T], batched: Any, elements_each: int, axis: int = 0) -> T:
    """Call a batched function on slices of the leading axis, to bound its temporaries.

    A CPU wants them in cache, and a GPU wants enough work to fill it. The results are joined along
    `axis`, which is 0 or -1.
    """
    batch = jax.tree.leaves(batched)[0].shape[0]
    if jax.export.is_symbolic_dim(batch * elements_each):
        return function(batched)
    budget = 1 << 27 if on_accelerator() else 1 << 17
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

    joined: T = jax.tree.map(join, lax.map(function, jax.tree.map(split, batched)))
    return joined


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
