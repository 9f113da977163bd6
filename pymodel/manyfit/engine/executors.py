"""Running parcels of replicates on threads, on processes, on an Executor or on a Dask cluster.

Each way yields the same results in the same order.
"""

import time
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeAlias

import joblib

from manyfit.engine.jobs import Done, Job, R
from manyfit.engine.pool import in_order, map_chunks, thread_count
from manyfit.engine.process import one_blas_thread
from manyfit_kernels import configure_process

if TYPE_CHECKING:
    from distributed import Client

Remote: TypeAlias = "Executor | Client"

_SECONDS_TO_START_PROCESSES = 4.0
_SECONDS_TO_JUDGE = 0.25


class Parcel(NamedTuple):
    job: int  # an index into the jobs
    replicates: range


Delivery: TypeAlias = tuple[int, list[Done[R]]]
Deliveries: TypeAlias = Generator[Delivery[R], None, None]


def check_executor(executor: object) -> None:
    is_dask = hasattr(executor, "scatter") and hasattr(executor, "nthreads")
    if not (executor is None or isinstance(executor, Executor) or is_dask):
        raise ValueError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}"
        )


def deliver(jobs: Sequence[Job[R]], parcel: Parcel) -> Delivery[R]:
    return parcel.job, jobs[parcel.job].run(parcel.replicates)


def on_threads(jobs: Sequence[Job[R]], parcels: Iterable[Parcel], threads: int) -> Deliveries[R]:
    yield from map_chunks(partial(deliver, jobs), parcels, threads)


def on_processes_if_long(
    jobs: Sequence[Job[R]], parcels: Iterator[Parcel], workers: int, replicates: int
) -> Deliveries[R]:
    """For work that holds the GIL. It starts here, and moves once that is seen to be worth it."""
    started, done = time.monotonic(), 0
    for parcel in parcels:
        yield from on_threads(jobs, [parcel], 1)
        done += len(parcel.replicates)
        spent = time.monotonic() - started
        left = spent * (replicates - done) / done
        if workers > 1 and spent > _SECONDS_TO_JUDGE and left > _SECONDS_TO_START_PROCESSES:
            yield from _on_processes(jobs, parcels, workers)


def _on_processes(jobs: Sequence[Job[R]], parcels: Iterator[Parcel], workers: int) -> Deliveries[R]:
    sent: deque[Parcel] = deque()

    def calls() -> Iterator[object]:
        for parcel in parcels:
            sent.append(parcel)
            yield joblib.delayed(_in_own_worker)(jobs[parcel.job], parcel.replicates)

    results = None
    try:
        results = joblib.Parallel(workers, "loky", return_as="generator", max_nbytes=None)(calls())
        for done in results:
            yield sent.popleft().job, done
    except Exception:
        # The model cannot be sent to another process, or a worker was lost. The rest runs here,
        # where any error of the work's own is raised again with its traceback.
        yield from on_threads(jobs, chain(sent, parcels), 1)
    finally:
        if results is not None:
            with warnings.catch_warnings(action="ignore"):  # of the parcels that are cancelled
                results.close()


def _in_own_worker(job: Job[R], replicates: range) -> list[Done[R]]:
    configure_process()
    with one_blas_thread():
        return job.run(replicates)


def on_executor(
    jobs: Sequence[Job[R]], parcels: Iterable[Parcel], executor: Remote, threads: int
) -> Deliveries[R]:
    if isinstance(executor, Executor):
        # The wrapper lets a process pool send work that is a closure.
        cargo = joblib.wrap_non_picklable_objects(_Cargo(jobs), keep_wrapper=False)
        most = 4 * max(threads, thread_count(-1))
        return in_order(
            lambda each: executor.submit(_on_worker, cargo, each), parcels, lambda: most
        )

    # As the result of a task, the jobs are sent once, need no worker to be there yet, and are
    # restored by the scheduler if every worker that holds them dies.
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a large table
        shared = executor.submit(_as_it_is, _Cargo(jobs), pure=False)

    def submit(parcel: Parcel) -> Future[Delivery[R]]:
        future: Future[Delivery[R]] = executor.submit(
            partial(_on_worker, parcel=parcel), shared, pure=False
        )
        return future

    return in_order(submit, parcels, lambda: 4 * max(2, sum(executor.nthreads().values())))


class _Cargo(Generic[R]):
    """Keeps Dask from looking for its own tasks inside the list."""

    def __init__(self, jobs: Sequence[Job[R]]) -> None:
        self.jobs = jobs


def _as_it_is(cargo: _Cargo[R]) -> _Cargo[R]:
    return cargo


def _on_worker(cargo: _Cargo[R], parcel: Parcel) -> Delivery[R]:
    with one_blas_thread():
        return deliver(cargo.jobs, parcel)
