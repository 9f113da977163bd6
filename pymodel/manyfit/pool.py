"""The chunk pool: runs independent chunks on threads and yields their results in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from manyfit.validation import check_number
from manyfit_kernels.cancellation import CancelFlag

Chunk = TypeVar("Chunk")
T = TypeVar("T")


def thread_count(n_jobs: int | None) -> int:
    """As in scikit-learn: -1 is every core that this process may use, -2 all but one."""
    if n_jobs is None:
        return 1
    check_number("n_jobs", n_jobs, -4096, 4096, whole=True)
    if n_jobs == 0:
        raise ValueError("n_jobs cannot be 0; use 1 for one thread or -1 for every core")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return n_jobs if n_jobs > 0 else max(1, (cores or 1) + 1 + n_jobs)


def map_chunks(task: Callable[[Chunk], T], chunks: Iterable[Chunk], threads: int) -> Iterator[T]:
    """Only a few chunks are in flight at once, so memory does not grow with their number.

    The caller's thread only waits, so Ctrl-C reaches it at once and cancels the running kernels.
    """
    flag = CancelFlag()
    pool = ThreadPoolExecutor(threads, "manyfit")
    running: deque[Future[T]] = deque()
    try:
        for chunk in chunks:
            running.append(pool.submit(copy_context().run, flag.run, partial(task, chunk)))
            if len(running) >= 4 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        flag.set()
        pool.shutdown(wait=False, cancel_futures=True)
