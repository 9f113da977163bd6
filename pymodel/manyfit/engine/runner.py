"""Running tasks to their end: chunks go out, and their tallies are added in order."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from manyfit.engine.devices import find_devices
from manyfit.engine.executors import (
    Chunk,
    Results,
    on_executor,
    on_processes_if_long,
    on_threads,
    run_chunk,
)
from manyfit.engine.progress import Report
from manyfit.evaluation.statistics.tally import Totals
from manyfit.evaluation.tasks import Task

_HOPELESS = 1000  # a model whose first so many fits all fail is not run further
_BRIEF_FLOPS = 8e7  # less work than this is over before a thread would help


@dataclass
class Stream:
    """A task and how far it has come."""

    task: Task
    totals: list[Totals]  # one for each variant
    done: int = 0

    @property
    def left(self) -> int:
        return self.task.draws.count - self.done

    @property
    def hopeless(self) -> bool:
        return self.done >= _HOPELESS and all(totals.all_failed for totals in self.totals)


def run_streams(
    streams: list[Stream], threads: int, executor: Any, report: Report, save: Callable[[], None]
) -> None:
    """`save` is called whenever the streams are in a state from which a run can resume."""
    total = sum(stream.task.draws.count * stream.task.variants for stream in streams)
    done = sum(stream.done * stream.task.variants for stream in streams)
    report(done, total)
    with closing(_results(streams, threads, executor)) as results:
        for chunk, tallies in results:
            stream = streams[chunk.task]
            # Chunks already under way are dropped, since their number depends on the workers.
            if stream.hopeless:
                continue
            start, stream.done = stream.done, -1  # an interrupted addition must not be saved
            for totals, tally in zip(stream.totals, tallies, strict=True):
                totals.add(tally)
            stream.done = chunk.replicates.stop
            reached = stream.task.draws.count if stream.hopeless else stream.done
            done += (reached - start) * stream.task.variants
            save()
            report(done, total)


def _results(streams: list[Stream], threads: int, executor: Any) -> Results:
    tasks = [stream.task for stream in streams]
    everything = range(len(streams))
    if executor is not None:
        yield from on_executor(tasks, _chunks(streams, everything), executor, threads)
        return
    slow = [place for place in everything if tasks[place].refitter.holds_gil]
    fast = [place for place in everything if place not in slow]
    compiled = [tasks[place].kernels for place in fast if tasks[place].padded]
    if not compiled and sum(streams[p].left * tasks[p].effort.flops for p in fast) < _BRIEF_FLOPS:
        yield from (run_chunk(tasks, chunk) for chunk in _chunks(streams, fast))
    else:
        yield from on_threads(tasks, _chunks(streams, fast), _threads(compiled, threads))
    for place in slow:
        yield from on_processes_if_long(
            tasks, _chunks(streams, [place]), threads, streams[place].left
        )


def _threads(compiled: list[Any], threads: int) -> int:
    if not compiled:
        return threads
    devices = find_devices(compiled[0])
    # Devices that wait for each other must get their programs in one order. One accelerator is
    # kept busy by two threads.
    return 1 if devices.number > 1 else min(threads, 2) if devices.memory else threads


def _chunks(streams: list[Stream], places: Any) -> Iterator[Chunk]:
    for place in places:
        stream = streams[place]
        for replicates in stream.task.chunks(stream.done):
            if stream.hopeless:
                break
            yield Chunk(place, replicates)
