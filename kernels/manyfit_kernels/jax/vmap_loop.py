"""A while loop that, under `vmap`, does not make every problem wait for the slowest."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from manyfit_kernels.jax.lanes import run_in_lanes
from manyfit_kernels.jax.loops import while_running


class Loop(NamedTuple):
    """The pytrees `problem` and `state` must hold every array that these functions read."""

    begin: Callable[[Any], Any]  # problem -> state
    advance: Callable[[Any, Any], Any]  # problem, state -> state
    running: Callable[[Any], Array]  # state -> bool


class _Axis(NamedTuple):
    """One `vmap` around the loop."""

    size: int
    mapped: Any  # like the problem, with a bool for each array: whether it has this axis


def run_loop(loop: Loop, problem: Any, lanes: int) -> Any:
    """The final state. Under `vmap`, so many lanes each take the next problem as they finish."""
    return _run_mappable(loop, lanes, (), problem)


def _run_mappable(loop: Loop, lanes: int, axes: tuple[_Axis, ...], problems: Any) -> Any:
    """`_run`, which a further `vmap` gives another axis, so that all problems share the lanes."""

    def add_axis(size: int, mapped: list[Any], problems: Any) -> tuple[Any, Any]:
        states = _run_mappable(loop, lanes, (_Axis(size, mapped[0]), *axes), problems)
        return states, jax.tree.map(lambda _: True, states)

    mappable = custom_vmap(partial(_run, loop, lanes, axes))
    mappable.def_vmap(add_axis)
    return mappable(problems)


def _run(loop: Loop, lanes: int, axes: tuple[_Axis, ...], problems: Any) -> Any:
    """The final states of a grid of problems. `axes` go from the outermost `vmap` inwards."""
    grid = tuple(axis.size for axis in axes)
    count = math.prod(grid)

    def alone(problem: Any) -> Any:
        return while_running(loop.running, partial(loop.advance, problem), loop.begin(problem))

    def step(b: Array, state: Any) -> Any:
        # An array is indexed only along the axes that it has, so none is copied over the others.
        cell = (b,) if len(grid) == 1 else jnp.unravel_index(b, grid)

        def own(array: Array, *has_axis: bool) -> Array:
            return array[tuple(at for at, has in zip(cell, has_axis, strict=True) if has)]

        return loop.advance(jax.tree.map(own, problems, *(axis.mapped for axis in axes)), state)

    if count <= lanes or _on_a_mesh(problems):
        return _over_grid(alone, axes)(problems)
    begun = _over_grid(loop.begin, axes)(problems)
    queue = jax.tree.map(lambda array: array.reshape(count, *array.shape[len(grid) :]), begun)
    states = run_in_lanes(step, loop.running, queue, lanes)
    return jax.tree.map(lambda array: array.reshape(*grid, *array.shape[1:]), states)


def _over_grid(function: Callable[[Any], Any], axes: tuple[_Axis, ...]) -> Callable[[Any], Any]:
    for size, mapped in reversed(axes):
        in_axes = jax.tree.map(lambda has_axis: 0 if has_axis else None, mapped)
        function = jax.vmap(function, (in_axes,), axis_size=size)
    return function


def _on_a_mesh(problems: Any) -> bool:
    """Lanes take problems from anywhere in the batch, which would undo the caller's sharding."""
    return any(not jax.typeof(leaf).sharding.mesh.empty for leaf in jax.tree.leaves(problems))
