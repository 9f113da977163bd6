"""Timing manyfit and its peers on one job, and checking that their answers agree."""

import os
import re
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manyfit.benchmark.timing import time_once

_MOST_UNITS = 100_000
_TURNS = 3


class SelfTimed(NamedTuple):
    """From a side in another process, which leaves its start-up out."""

    answer: Any
    seconds: float


class Side(NamedTuple):
    run: Callable[[int], Any]  # does so many units of the job, and returns an answer or None
    least: int = 1
    most: int = _MOST_UNITS
    tolerance: float | None = None  # if this side's convention differs from the job's
    error: Callable[[], float] | None = None  # for a side that checks itself against a reference


def once(run: Callable[[], Any], units: int = 1) -> Side:
    """A side that always does the same number of units."""
    return Side(lambda _: run(), units, units)


def timed_only(build: Callable[[], Side]) -> Callable[[], Side]:
    """For a library that lacks the rule, so that its nearest estimator gives another answer."""

    def without_answer() -> Side:
        side = build()

        def run(units: int) -> None:
            side.run(units)

        return side._replace(run=run)

    return without_answer


@dataclass
class Job:
    """A side is built only when its turn comes. The first of `ours` is the one checked against."""

    name: str
    ours: dict[str, Callable[[], Side]]
    peers: dict[str, Callable[[], Side]] = field(default_factory=dict)
    unit: str = "refit"
    tolerance: float = 1e-9
    flops: float | None = None  # for each unit


@dataclass
class Figure:
    seconds: float  # for each unit, warm
    first_call: float  # of the least number of units, cold
    units: int
    peak_megabytes: float | None  # growth of resident memory in the first call at full size
    spent: float = 0.0  # seconds, on the calls that count
    difference: float | None = None  # from our first side's answer; None if it is not checked
    tolerance: float | None = None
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


def _warmed_up(side: Side, turn: float) -> tuple[Figure, Any]:
    """Make the cold call, and grow the number of units until one call nearly fills a turn."""
    units, before = side.least, _reset_peak()
    first = _timed(side, units)[0]
    spent, (seconds, answer) = time_once(lambda: _timed(side, units))
    while seconds < turn / 2 and units < side.most:
        units = min(side.most, int(units * min(30, max(2, turn / max(seconds, 1e-4)))))
        spent, (seconds, answer) = time_once(lambda units=units: _timed(side, units))
    peak = None if before is None else _resident("VmHWM") - before
    return Figure(seconds / units, first, units, peak, spent), answer


def _take_turn(side: Side, figure: Figure, turn: float) -> None:
    began = time.perf_counter()
    while time.perf_counter() - began < turn / 2:
        figure.seconds = min(figure.seconds, _timed(side, figure.units)[0] / figure.units)
    figure.spent += time.perf_counter() - began


def run_job(job: Job, budget: float) -> dict[str, Any]:
    """Each side gets about `budget` seconds of warm calls, and its best call counts."""
    sides, figures, skipped, standard = {}, {}, {}, None
    for name, build in (job.ours | job.peers).items():
        try:
            side = build()
            figure, answer = _warmed_up(side, budget / _TURNS)
        except (ImportError, FileNotFoundError) as error:
            skipped[name] = str(error)
            continue
        if side.error:
            figure.difference = float(side.error())
        elif standard and answer is not None:
            figure.difference = float(np.abs(np.subtract(answer, standard(figure.units))).max())
        if figure.difference is not None:
            figure.tolerance = side.tolerance or job.tolerance
            figure.agrees = figure.difference <= figure.tolerance
        standard = standard or _answers_of(side, figure.units, answer)
        sides[name], figures[name] = side, figure
    # The sides take turns, so that a busy spell on the machine does not fall on one alone.
    for name in (_TURNS - 1) * list(sides):
        if figures[name].spent < 2 * budget:
            _take_turn(sides[name], figures[name], budget / _TURNS)
    return {
        "name": job.name,
        "unit": job.unit,
        "flops": job.flops,
        "ours": {name: asdict(figures[name]) for name in job.ours if name in figures},
        "peers": {name: asdict(figures[name]) for name in job.peers if name in figures},
        "skipped": skipped,
    }


def _answers_of(side: Side, units: int, answer: Any) -> Callable[[int], Any]:
    """The side's answer for any number of units, without repeating the call that was made."""
    return lambda wanted: answer if wanted == units else _timed(side, wanted)[1]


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
