"""A while loop that, under `vmap`, does not make every problem wait for the slowest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from manyfit_kernels.jax.lanes import run_in_lanes


class Loop(NamedTuple):
    """The pytrees `problem` and `state` must hold every array that these functions read."""

    begin: Callable[[Any], Any]  # problem -> state
    advance: Callable[[Any, Any], Any]  # problem, state -> state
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

        def step(b: Array, state: Any) -> Any:
            own = jax.tree.map(lambda leaf, each: leaf[b] if each else leaf, problems, batched[0])
            return loop.advance(own, state)

        if size <= lanes or _on_a_mesh(problems):
            states = jax.vmap(alone, (axes,), axis_size=size)(problems)
        else:
            begun = jax.vmap(loop.begin, (axes,), axis_size=size)(problems)
            states = run_in_lanes(step, loop.running, begun, lanes)
        return states, jax.tree.map(lambda _: True, states)

    batchable = custom_vmap(alone)
    batchable.def_vmap(batch_rule)
    return batchable(problem)


def _on_a_mesh(problems: Any) -> bool:
    """Lanes take problems from anywhere in the batch, which would undo the caller's sharding."""
    return any(not jax.typeof(leaf).sharding.mesh.empty for leaf in jax.tree.leaves(problems))


def select(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)
