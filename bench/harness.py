"""Timing manyfit and its peers on one job, and checking that their answers agree."""

import os
import re
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manyfit.benchmark.timing import time_once

_MOST_UNITS = 100_000
_REPEATS, _TURNS = 3, 2


class SelfTimed(NamedTuple):
    """From a side in another process, which leaves its start-up out."""

    answer: Any
    seconds: float


class Side(NamedTuple):
    run: Callable[[int], Any]  # does so many units of the job, and returns an answer or None
    least: int = 1
    most: int = _MOST_UNITS
    tolerance: float | None = None  # if this side's convention differs from the job's


def once(run: Callable[[], Any], units: int = 1) -> Side:
    """A side that always does the same number of units."""
    return Side(lambda _: run(), units, units)


@dataclass
class Job:
    """A side is built only when its turn comes. The first of `ours` is the one checked against."""

    name: str
    ours: dict[str, Callable[[], Side]]
    peers: dict[str, Callable[[], Side]] = field(default_factory=dict)
    unit: str = "refit"
    tolerance: float = 1e-9
    flops: float | None = None  # for each unit
    # The ratio that is wanted of one of ours, against a peer or the "fastest library".
    wanted: dict[tuple[str, str], float] = field(default_factory=dict)


class Figure(NamedTuple):
    seconds: float  # for each unit, warm
    first_call: float  # of the least number of units, cold
    units: int
    peak_megabytes: float | None  # growth of resident memory in the first call at full size
    difference: float | None = None  # from our first side's answer
    agrees: bool = True


def _timed(side: Side, units: int) -> tuple[float, Any]:
    seconds, answer = time_once(lambda: side.run(units))
    return (answer.seconds, answer.answer) if isinstance(answer, SelfTimed) else (seconds, answer)


def _resident(entry: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.search(rf"{entry}:\s+(\d+)", status)[1]) / 1024


def _reset_peak() -> float | None:
    with suppress(OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        return _resident("VmRSS")
    return None


def measure(side: Side, budget: float) -> tuple[Figure, Any]:
    """Grow the job to a third of the budget, then the best of three calls (fewer if long)."""
    units, before = side.least, _reset_peak()
    first, answer = _timed(side, units)
    seconds = _timed(side, units)[0] if first < 30 * budget else first
    while seconds < budget / (2 * _REPEATS) and units < side.most:
        units = min(side.most, int(units * min(30, max(2, budget / _REPEATS / max(seconds, 1e-4)))))
        _timed(side, units)
        seconds, answer = _timed(side, units)
    peak = None if before is None else _resident("VmHWM") - before
    spent, repeats = seconds, 1
    while spent < budget or (repeats < _REPEATS and spent < 3 * budget):
        again = _timed(side, units)[0]
        seconds, spent, repeats = min(seconds, again), spent + max(again, 1e-3), repeats + 1
    return Figure(seconds / units, first, units, peak), answer


def run_job(job: Job, budget: float) -> dict[str, Any]:
    sides, figures, skipped, standard = {}, {}, {}, None
    for name, build in (job.ours | job.peers).items():
        try:
            side = build()
            figure, answer = measure(side, budget)
        except (ImportError, FileNotFoundError) as error:
            skipped[name] = str(error)
            continue
        if standard is None:
            standard = side
        elif answer is not None:
            difference = float(np.abs(np.subtract(answer, _timed(standard, figure.units)[1])).max())
            agrees = difference <= (side.tolerance or job.tolerance)
            figure = figure._replace(difference=difference, agrees=agrees)
        sides[name], figures[name] = side, figure._asdict()
    # A busy spell on the machine must not fall on one side alone, so they also take turns.
    for name in _TURNS * list(sides):
        units, seconds = figures[name]["units"], figures[name]["seconds"]
        if units * seconds < 3 * budget:
            figures[name]["seconds"] = min(seconds, _timed(sides[name], units)[0] / units)
    return {
        "name": job.name,
        "unit": job.unit,
        "flops": job.flops,
        "ours": {name: figures[name] for name in job.ours if name in figures},
        "peers": {name: figures[name] for name in job.peers if name in figures},
        "wanted": [[*pair, ratio] for pair, ratio in job.wanted.items()],
        "skipped": skipped,
    }


def two_cores() -> set[int]:
    available = os.environ.get("MANYFIT_BENCH_CORES", "").split(",")
    if len(available) < 2:
        raise ImportError("two cores are needed")
    return set(map(int, available[-2:]))


@contextmanager
def running_on(cores: set[int]):
    """Threads and processes that start inside take these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
