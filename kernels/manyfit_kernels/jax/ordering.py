"""Sorting and running sums along the first axis. XLA's own are slow on a processor."""

import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.jax.accelerator import on_accelerator

_LANES = 64  # With this many rankings side by side, a step over all of them fills the vectors.


def _in_lanes(values: Array) -> bool:
    return not on_accelerator() and values.size >= len(values) * _LANES > 0


def argsort(values: Array) -> Array:
    """`values` hold no NaN."""

    def by_comparison() -> Array:
        return jnp.argsort(values, axis=0).astype(jnp.int32)

    if on_accelerator() or values.dtype != jnp.float64 or values.size == 0:
        return by_comparison()
    # Plain integers sort far faster than pairs, so a key's low bits give way to its row's number.
    bits, low = lax.bitcast_convert_type(values, jnp.int64), (1 << len(values).bit_length()) - 1
    keys = jnp.where(bits < 0, bits ^ (1 << 63) - 1, bits).reshape(len(values), -1)
    keys = keys & ~low | jnp.arange(len(values))[:, None]
    keys = _bitonic(keys) if _in_lanes(keys) else lax.sort(keys.T, is_stable=False).T
    order = (keys & low).astype(jnp.int32).reshape(values.shape)
    found = jnp.take_along_axis(values, order, axis=0)
    # Adding 0 times the first order tells `shard_map` that the second also varies by device.
    is_sorted = (found[1:] >= found[:-1]).all()
    exact: Array = lax.cond(is_sorted, lambda: order, lambda: by_comparison() + 0 * order)
    return exact


def _bitonic(keys: Array) -> Array:
    """A sorting network. At each step, a row meets the one whose number differs in some bits."""
    rounds, row = range((len(keys) - 1).bit_length()), jnp.arange(len(keys), dtype=jnp.int32)
    flips = [bits for r in rounds for bits in ((2 << r) - 1, *(1 << d for d in range(r)[::-1]))]

    def exchange(keys: Array, flip: Array) -> tuple[Array, None]:
        partner = jnp.where(row ^ flip < len(keys), row ^ flip, row)
        theirs, is_lower = keys.at[partner].get(mode="promise_in_bounds"), (row < partner)[:, None]
        return jnp.where(is_lower, jnp.minimum(keys, theirs), jnp.maximum(keys, theirs)), None

    return lax.scan(exchange, keys, jnp.array(flips, jnp.int32))[0]


def inverse(order: Array) -> Array:
    place = jnp.arange(len(order), dtype=order.dtype).reshape(-1, *[1] * (order.ndim - 1))
    return jnp.put_along_axis(jnp.zeros_like(order), order, place, 0, inplace=False, mode="clip")


def running(operation: str, values: Array) -> Array:
    if not _in_lanes(values):
        return lax.cumsum(values) if operation == "add" else lax.cummax(values)

    def step(so_far: Array, value: Array) -> tuple[Array, Array]:
        return (getattr(jnp, operation)(so_far, value),) * 2

    # Both operations may start from 0, since no value is negative.
    return lax.scan(step, jnp.zeros_like(values[0]), values)[1]
