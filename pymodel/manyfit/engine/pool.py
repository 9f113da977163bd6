"""The chunk pool: runs independent chunks on threads and yields their results in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TypeVar

import joblib

from manyfit.base.validation import check_number
from manyfit_kernels.cancellation import CancelFlag, result_of

Part = TypeVar("Part")
T = TypeVar("T")


def check_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None:
        check_number("n_jobs", n_jobs, -4096, 4096, whole=True)
    if n_jobs == 0:
        raise ValueError("n_jobs cannot be 0; use 1 for one thread or -1 for every core")


def thread_count(n_jobs: int | None) -> int:
    """As in scikit-learn: -1 is every core that this process may use, -2 all but one."""
    n_jobs = n_jobs or 1
    # joblib heeds a container's quota, which the processor affinity does not show.
    return n_jobs if n_jobs > 0 else max(1, int(joblib.cpu_count()) + 1 + n_jobs)


def map_chunks(task: Callable[[Part], T], chunks: Iterable[Part], threads: int) -> Iterator[T]:
    """Only a few chunks are in flight at once, so memory does not grow with their number.

    The caller's thread only waits, so Ctrl-C reaches it at once and cancels the running kernels.
    """
    flag = CancelFlag()
    pool = ThreadPoolExecutor(threads, "manyfit")

    def submit(chunk: Part) -> Future[T]:
        return pool.submit(copy_context().run, flag.run, partial(task, chunk))

    try:
        yield from in_order(submit, chunks, lambda: 4 * threads)
    finally:
        flag.set()
        pool.shutdown(wait=False, cancel_futures=True)


def in_order(
    submit: Callable[[Part], Future[T]], chunks: Iterable[Part], in_flight: Callable[[], int]
) -> Generator[T, None, None]:
    """Keep `in_flight()` chunks submitted, and cancel those that are left when the caller stops."""
    running: deque[Future[T]] = deque()
    try:
        for chunk in chunks:
            running.append(submit(chunk))
            while len(running) >= in_flight():
                yield result_of(running[0])
                running.popleft()
        while running:
            yield result_of(running[0])
            running.popleft()
    finally:
        for future in running:
            future.cancel()
