"""The chunk pool: runs independent chunks on threads and yields their results in order."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

import numpy as np
from threadpoolctl import ThreadpoolController

from manyfit.base.validation import check_number
from manyfit_kernels.cancellation import CancelFlag, current_flag

Chunk = TypeVar("Chunk")
T = TypeVar("T")

_LARGE_BLOCK = 30 << 20

_real_fit_lock = threading.Lock()
_is_alone: ContextVar[bool] = ContextVar("is_alone", default=False)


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
    # glibc hands freed memory back, and faults it in again for every chunk, until it has seen a
    # block this large come and go. The block is never touched, so it costs nothing.
    np.empty(_LARGE_BLOCK, np.uint8)
    flag = CancelFlag()
    pool = ThreadPoolExecutor(threads, "manyfit")

    def submit(chunk: Chunk) -> Future[T]:
        return pool.submit(copy_context().run, flag.run, partial(task, chunk))

    try:
        yield from in_order(submit, chunks, 4 * threads)
    finally:
        flag.set()
        pool.shutdown(wait=False, cancel_futures=True)


def in_order(
    submit: Callable[[Chunk], Future[T]], chunks: Iterable[Chunk], in_flight: int
) -> Generator[T, None, None]:
    """Keep `in_flight` chunks submitted, and cancel those that are left when the caller stops."""
    running: deque[Future[T]] = deque()
    try:
        for chunk in chunks:
            running.append(submit(chunk))
            if len(running) >= in_flight:
                yield running[0].result()
                running.popleft()
        while running:
            yield running[0].result()
            running.popleft()
    finally:
        for future in running:
            future.cancel()


@lru_cache(maxsize=2)
def _libraries(user_api: str, modules_loaded: int) -> Any:
    # A scan takes milliseconds, and only an import can bring another library.
    return ThreadpoolController().select(user_api=user_api)


def one_openmp_thread() -> AbstractContextManager[Any]:
    """OpenMP's limit belongs to the calling thread."""
    return cast(AbstractContextManager[Any], _libraries("openmp", len(sys.modules)).limit(limits=1))


@contextmanager
def alone_in_process() -> Iterator[None]:
    """One real fit at a time: libsvm's generator and the warning filters are global."""
    with nullcontext() if _is_alone.get() else _real_fit_lock:
        if (flag := current_flag.get()) and flag.word[0]:
            raise CancelledError
        token = _is_alone.set(True)
        try:
            with one_openmp_thread():
                yield
        finally:
            _is_alone.reset(token)


class _OneBlasThread:
    """Chunks fill the cores, and a product's rounding must not depend on how many there are.

    The limit belongs to the process, so the last of any overlapping users lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = _libraries("blas", len(sys.modules)).limit(limits=1)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()
