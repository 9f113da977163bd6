"""Loops that run until a condition fails, in the form that suits the device."""

from collections.abc import Callable
from typing import TypeVar

from jax import Array, lax

from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import select

T = TypeVar("T")

# More would save few waits, and would add to the steps wasted after the last useful one.
STEPS_A_TURN = 4


def in_turns(
    running: Callable[[T], Array], step: Callable[[T], T], state: T, steps: int = STEPS_A_TURN
) -> T:
    """A while loop whose `step` does no harm to a state that has stopped running.

    A GPU waits for the host to read the condition after each turn, but runs a loop of known length
    without waiting. So there a turn takes several `steps`.
    """

    def turn(state: T) -> T:
        stepped: T = lax.fori_loop(0, steps, lambda _, now: step(now), state)
        return stepped

    return lax.while_loop(running, turn if on_accelerator() else step, state)


def while_running(
    running: Callable[[T], Array], step: Callable[[T], T], state: T, steps: int = STEPS_A_TURN
) -> T:
    """`in_turns` for any `step`: those taken after the state has stopped are thrown away."""

    def guarded(now: T) -> T:
        return select(running(now), step(now), now)

    return in_turns(running, guarded if on_accelerator() else step, state, steps)
