"""Sorting and running sums for many replicates at once. XLA's own are slow on a processor."""

import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.jax.accelerator import on_accelerator

_LANES = 8  # With this many replicates side by side, a step over all of them fills a vector.


def in_lanes(replicates: int) -> bool:
    return not on_accelerator() and replicates >= _LANES


def sort(keys: Array, groups: Array | None = None) -> Array:
    """Each row of integers (B, m) in order of any `groups` (B or 1, m), and then of value."""
    batch, count = keys.shape
    if not in_lanes(batch):
        operands = [keys] if groups is None else [jnp.broadcast_to(groups, keys.shape), keys]
        return lax.sort(operands, is_stable=False, num_keys=len(operands))[-1]
    if groups is None:
        return _bitonic(keys.T, jnp.zeros((count, 1), bool)).T
    grouped = sort(groups.astype(int) * count + jnp.arange(count))
    keys = jnp.take_along_axis(keys, grouped % count, axis=1, mode="clip")
    return _bitonic(keys.T, (grouped // count).T).T


def _bitonic(keys: Array, groups: Array) -> Array:
    """A sorting network along the first axis, whose `groups` are already in order.

    At each step, a row meets the one whose number differs in some bits.
    """
    rounds, row = range((len(keys) - 1).bit_length()), jnp.arange(len(keys), dtype=jnp.int32)
    flips = [bits for r in rounds for bits in ((2 << r) - 1, *(1 << d for d in range(r)[::-1]))]

    def exchange(keys: Array, flip: Array) -> tuple[Array, None]:
        partner = jnp.where(row ^ flip < len(keys), row ^ flip, row)
        theirs, their_groups = (a.at[partner].get(mode="promise_in_bounds") for a in (keys, groups))
        is_lower = (row < partner)[:, None]
        ordered = jnp.where(is_lower, jnp.minimum(keys, theirs), jnp.maximum(keys, theirs))
        return jnp.where(groups == their_groups, ordered, keys), None

    return lax.scan(exchange, keys, jnp.array(flips, jnp.int32))[0]


def running_sums(values: Array) -> Array:
    """Along the first axis of (m, B)."""
    if not in_lanes(values.shape[1]):
        return lax.cumsum(values)
    return lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(values[0]), values)[1]
