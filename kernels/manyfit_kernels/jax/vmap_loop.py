"""A while loop that, under `vmap`, does not make every problem wait for the slowest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap


class Loop(NamedTuple):
    """The pytrees `problem` and `state` must hold every array that these functions read."""

    begin: Callable[[Any], Any]  # problem -> state, cheaply
    advance: Callable[[Any, Any], Any]  # problem, state -> state; runs at least once
    running: Callable[[Any], Array]  # state -> bool


def run_loop(loop: Loop, problem: Any, cpu_lanes: int, gpu_lanes: int) -> Any:
    """The final state. Under `vmap`, so many lanes each take the next problem as they finish."""

    def alone(problem: Any) -> Any:
        return lax.while_loop(
            loop.running, lambda state: loop.advance(problem, state), loop.begin(problem)
        )

    def batch_rule(size: int, batched: list[Any], problems: Any) -> tuple[Any, Any]:
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, batched[0])
        lanes = cpu_lanes if jax.default_backend() == "cpu" else gpu_lanes
        if size <= lanes or _on_a_mesh(problems):
            states = jax.vmap(alone, (axes,), axis_size=size)(problems)
        else:
            states = _refilling(loop, problems, batched[0], axes, size, lanes)
        return states, jax.tree.map(lambda _: True, states)

    batchable = custom_vmap(alone)
    batchable.def_vmap(batch_rule)
    return batchable(problem)


def _on_a_mesh(problems: Any) -> bool:
    """Lanes take problems from anywhere in the batch, which would undo the caller's sharding."""
    return any(not jax.typeof(leaf).sharding.mesh.empty for leaf in jax.tree.leaves(problems))


def _refilling(loop: Loop, problems: Any, batched: Any, axes: Any, size: int, lanes: int) -> Any:
    begin = jax.vmap(loop.begin, (axes,), axis_size=lanes)
    advance = jax.vmap(loop.advance, (axes, 0))

    def take(tickets: Array) -> Any:
        return jax.tree.map(
            lambda leaf, each: leaf.at[tickets].get(mode="clip") if each else leaf,
            problems,
            batched,
        )

    def turn(carry: tuple[Array, Array, Any, Any]) -> tuple[Array, Array, Any, Any]:
        # A ticket is a problem's number. Lanes whose tickets are past the last one idle.
        tickets, fresh, states, finals = carry
        taken = take(tickets)
        states = advance(taken, jax.vmap(select)(fresh, begin(taken), states))
        finals = jax.tree.map(
            lambda all, new: all.at[tickets].set(new, mode="drop"), finals, states
        )
        done = ~jax.vmap(loop.running)(states)
        following = jnp.minimum(tickets.max() + jnp.cumsum(done, dtype=jnp.int32), size)
        return jnp.where(done, following, tickets), done, states, finals

    tickets = jnp.arange(lanes, dtype=jnp.int32)
    states = begin(take(tickets))
    finals = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape[1:]), leaf.dtype), states)
    first = (tickets, jnp.ones(lanes, bool), states, finals)
    return lax.while_loop(lambda carry: carry[0].min() < size, turn, first)[-1]


def select(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
