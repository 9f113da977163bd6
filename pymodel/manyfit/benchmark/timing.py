"""Timing a call, with the first kept apart."""

import time
from collections.abc import Callable
from typing import NamedTuple

_LEAST_REPEATS = 2


class Timing(NamedTuple):
    first: float  # seconds, with any compiling
    best: float
    result: object


def _finished(result: object) -> object:
    """A device returns before its work is done."""
    for part in result if isinstance(result, tuple) else (result,):
        if hasattr(part, "block_until_ready"):
            part.block_until_ready()
    return result


def time_once(run: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = _finished(run())
    return time.perf_counter() - start, result


def time_call(run: Callable[[], object], budget: float) -> Timing:
    """The best of the later calls that fit into `budget` seconds."""
    first, result = time_once(run)
    times: list[float] = []
    while len(times) < _LEAST_REPEATS or sum(times) < budget:
        times.append(time_once(run)[0])
    return Timing(first, min(times), result)
