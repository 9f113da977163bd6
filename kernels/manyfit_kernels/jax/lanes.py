"""Running many iterations of unequal length side by side, as a GPU needs."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from manyfit_kernels.jax.loops import in_turns

T = TypeVar("T")


def run_in_lanes(
    step: Callable[[Array, T], T], is_running: Callable[[T], Array], states: T, lanes: int
) -> T:
    """Apply `step(b, state)` to each of the stacked `states` until it stops running.

    Each pass steps `lanes` of them. A lane whose state has stopped takes the next one waiting, so
    nothing idles until the queue is empty.
    """
    leaf = jax.tree.leaves(states)[0]
    count = len(leaf)

    def advance(carry: tuple[T, Array, Array]) -> tuple[T, Array, Array]:
        states, held, waiting = carry
        read = jnp.minimum(held, count - 1)
        before = jax.tree.map(lambda values: values[read], states)
        active = (held < count) & jax.vmap(is_running)(before)
        after = jax.vmap(step)(read, before)
        write = jnp.where(active, held, count)
        states = jax.tree.map(lambda old, new: old.at[write].set(new, mode="drop"), states, after)
        free = ~(active & jax.vmap(is_running)(after))
        following = jnp.minimum(waiting + jnp.cumsum(free, dtype=jnp.int32) - 1, count)
        waiting = jnp.minimum(waiting + free.sum(dtype=jnp.int32), count)
        return states, jnp.where(free, following, held), waiting

    zero = jnp.zeros_like(leaf, jnp.int32, ())  # sharded as the states are
    first = (states, zero + jnp.arange(lanes, dtype=jnp.int32), zero + lanes)
    return in_turns(lambda carry: (carry[1] < count).any(), advance, first)[0]
