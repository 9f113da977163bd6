"""Running chunks on threads, on processes, on the caller's Executor or on a Dask cluster.

Each way yields the same tallies in the same order.
"""

import time
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import closing
from itertools import chain, islice
from typing import Any, NamedTuple

from manyfit.engine.pool import in_order, map_chunks, one_blas_thread, thread_count
from manyfit.evaluation.statistics.tally import Tally
from manyfit.evaluation.tasks import Task

_PARCEL_FLOPS = 5e9  # enough work to repay a message to another process
_SECONDS_TO_START_PROCESSES = 4.0
_SECONDS_TO_JUDGE = 0.25
_RESENDS = 3


class Chunk(NamedTuple):
    task: int
    replicates: range


Done = tuple[Chunk, list[Tally]]
Results = Generator[Done, None, None]


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor) and not _is_dask(executor):
        raise ValueError(
            f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r}"
        )


def _is_dask(executor: Any) -> bool:
    return hasattr(executor, "scatter") and hasattr(executor, "nthreads")


def run_chunk(tasks: list[Task], chunk: Chunk) -> Done:
    return chunk, tasks[chunk.task].run(chunk.replicates)


def run_parcel(tasks: list[Task], parcel: list[Chunk]) -> list[Done]:
    with one_blas_thread:
        return [run_chunk(tasks, chunk) for chunk in parcel]


def on_threads(tasks: list[Task], chunks: Iterable[Chunk], threads: int) -> Results:
    yield from map_chunks(lambda chunk: run_chunk(tasks, chunk), chunks, threads)


def on_processes_if_long(
    tasks: list[Task], chunks: Iterator[Chunk], workers: int, replicates: int
) -> Results:
    """For work that holds the GIL. It starts here, and moves once that is seen to be worth it."""
    started, done = time.monotonic(), 0
    for chunk in chunks:
        yield from on_threads(tasks, [chunk], 1)
        done += len(chunk.replicates)
        spent = time.monotonic() - started
        left = spent * (replicates - done) / done
        if workers > 1 and spent > _SECONDS_TO_JUDGE and left > _SECONDS_TO_START_PROCESSES:
            yield from _on_processes(tasks, chunks, workers)


def _on_processes(tasks: list[Task], chunks: Iterator[Chunk], workers: int) -> Results:
    from joblib import Parallel, delayed

    sent: deque[Chunk] = deque()

    def calls() -> Iterator[Any]:
        for chunk in chunks:
            sent.append(chunk)
            yield delayed(run_parcel)([tasks[chunk.task]], [chunk._replace(task=0)])

    results = None
    try:
        results = Parallel(workers, "loky", return_as="generator", max_nbytes=None)(calls())
        for [(_, tallies)] in results:
            yield sent.popleft(), tallies
    except Exception:
        # The model cannot be sent to another process, or rebuilt there. It still runs here.
        yield from on_threads(tasks, chain(sent, chunks), 1)
    finally:
        if results is not None:
            with warnings.catch_warnings(action="ignore"):  # of the chunks that are cancelled
                results.close()


def on_executor(tasks: list[Task], chunks: Iterable[Chunk], executor: Any, threads: int) -> Results:
    parcels = _parcels(tasks, iter(chunks))
    if _is_dask(executor):
        results = _on_dask(tasks, parcels, executor)
    else:

        def submit(parcel: list[Chunk]) -> Any:
            return executor.submit(run_parcel, tasks, parcel)

        results = in_order(submit, parcels, 4 * max(threads, thread_count(-1)))
    with closing(results):
        for parcel in results:
            yield from parcel


def _parcels(tasks: list[Task], chunks: Iterator[Chunk]) -> Iterator[list[Chunk]]:
    for first in chunks:
        task = tasks[first.task]
        most = min(
            _PARCEL_FLOPS / (task.effort.flops * task.size), task.draws.count / task.size / 16
        )
        yield [first, *islice(chunks, max(0, int(most) - 1))]


def _on_dask(
    tasks: list[Task], parcels: Iterator[list[Chunk]], client: Any
) -> Generator[list[Done], None, None]:
    """The table is sent once. Should every worker that holds it die, it is sent again."""
    sent: deque[list[Chunk]] = deque()
    resends = 0
    while True:
        [shared] = client.scatter([_Opaque(tasks)], hash=False)
        again = [sent.popleft() for _ in range(len(sent))]

        def submit(parcel: list[Chunk], shared: Any = shared) -> Any:
            return client.submit(_run_on_worker, shared, _Opaque(parcel), pure=False)

        in_flight = 4 * max(2, sum(client.nthreads().values()))
        waiting = deque(again)
        try:
            with closing(in_order(submit, _recorded(waiting, parcels, sent), in_flight)) as results:
                for result in results:
                    sent.popleft()
                    resends = 0
                    yield result
            return
        except CancelledError:
            resends += 1
            sent.extend(waiting)
            if resends > _RESENDS or client.status != "running":
                raise


def _recorded(waiting: deque[Any], parcels: Iterator[Any], sent: deque[Any]) -> Iterator[Any]:
    while (parcel := waiting.popleft() if waiting else next(parcels, None)) is not None:
        sent.append(parcel)
        yield parcel


class _Opaque:
    """Keeps Dask from looking for its own tasks inside lists and tuples."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _run_on_worker(tasks: _Opaque, parcel: _Opaque) -> list[Done]:
    return run_parcel(tasks.content, parcel.content)
