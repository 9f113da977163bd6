"""Running jobs to their end: parcels go out, and their results are taken in order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Generic

from manyfit.engine import executors
from manyfit.engine.executors import Deliveries, Parcel, Remote
from manyfit.engine.jobs import Job, R, cut
from manyfit.engine.pool import check_jobs, thread_count
from manyfit.engine.process import keep_freed_memory, one_blas_thread
from manyfit.engine.progress import Progress, check_progress, reporting
from manyfit_kernels import get_backend

_BRIEF_FLOPS = 8e7  # Less work than this is over before a thread would help.
_PARCEL_FLOPS = 5e9  # This much repays a message to another machine.


@dataclass(frozen=True)
class Execution:
    """Where and how jobs run, as the public functions take it. None of it changes a result."""

    backend: str = "auto"
    n_jobs: int | None = -1
    executor: "Remote | None" = None
    progress: Progress = "auto"

    def __post_init__(self) -> None:
        check_jobs(self.n_jobs)
        get_backend(self.backend)
        executors.check_executor(self.executor)
        check_progress(self.progress)

    def backend_for(self, model: object) -> str:
        """A model's own choice of backend comes before the run's."""
        own: str = getattr(model, "backend", "auto")
        return self.backend if own == "auto" else own


@dataclass
class Stream(Generic[R]):
    """A job, where its results go, and how far it has come."""

    job: Job[R]
    take: Callable[[R], object]
    fits: int = 1  # in a replicate, as progress counts them
    is_hopeless: Callable[[], bool] = bool  # If so, the rest of the job is not run.
    done: int = 0  # -1 while a result is half taken, so that such a state is never saved
    backend: str | None = None  # on which the last chunk ran

    @property
    def left(self) -> range:
        return range(self.done, self.job.draws.count)


def collect(job: Job[R], execution: Execution) -> list[R]:
    """Every chunk's result, in order."""
    results: list[R] = []
    run_streams([Stream(job, results.append)], execution)
    return results


def run_streams(
    streams: Sequence[Stream[R]], execution: Execution, save: Callable[[], object] = bool
) -> None:
    """`save` is called whenever the streams are in a state from which a run can resume."""
    keep_freed_memory()
    total = sum(stream.job.draws.count * stream.fits for stream in streams)
    done = sum(stream.done * stream.fits for stream in streams)
    with (
        one_blas_thread(),
        reporting(execution.progress) as report,
        closing(_deliveries(streams, execution)) as deliveries,
    ):
        report(done, total)
        for place, chunks in deliveries:
            stream = streams[place]
            for chunk in chunks:
                # Chunks already under way are dropped, since their number depends on the workers.
                if stream.is_hopeless():
                    break
                stream.done = -1
                stream.take(chunk.result)
                stream.done, stream.backend = chunk.replicates.stop, chunk.backend
                reached = stream.job.draws.count if stream.is_hopeless() else stream.done
                done += (reached - chunk.replicates.start) * stream.fits
                save()
                report(done, total)


def _deliveries(streams: Sequence[Stream[R]], execution: Execution) -> Deliveries[R]:
    jobs, threads = [stream.job for stream in streams], partial(thread_count, execution.n_jobs)
    if execution.executor is not None:
        parcels = _parcels(streams, range(len(jobs)), remote=True)
        yield from executors.on_executor(jobs, parcels, execution.executor, threads())
        return
    fast = [place for place, job in enumerate(jobs) if not job.holds_gil]
    devices = [jobs[place].kernels.devices() for place in fast if jobs[place].is_padded]
    flops = sum(len(streams[place].left) * jobs[place].effort.flops for place in fast)
    if not devices and flops < _BRIEF_FLOPS:
        yield from (executors.deliver(jobs, parcel) for parcel in _parcels(streams, fast))
    else:
        # Devices that wait for each other must get their programs in one order. One accelerator
        # is kept busy by two threads.
        most = [1 if each.number > 1 else 2 for each in devices if each.number > 1 or each.memory]
        yield from executors.on_threads(jobs, _parcels(streams, fast), min([threads(), *most]))
    for place, stream in enumerate(streams):
        if stream.job.holds_gil:
            parcels = _parcels(streams, [place])
            yield from executors.on_processes_if_long(jobs, parcels, threads(), len(stream.left))


def _parcels(
    streams: Sequence[Stream[R]], places: Sequence[int], remote: bool = False
) -> Iterator[Parcel]:
    """One chunk at a time, or for another machine several, which it cuts as suits its devices."""
    for place in places:
        stream, job = streams[place], streams[place].job
        size = job.size
        if remote:
            size *= max(1, int(min(_PARCEL_FLOPS / job.effort.flops, job.draws.count / 16) / size))
        for replicates in cut(stream.left, size):
            if stream.is_hopeless():
                break
            yield Parcel(place, replicates)
