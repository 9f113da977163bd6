"""What belongs to the whole process, and so must be shared between runs and survive a fork."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, lru_cache

import numpy as np
from threadpoolctl import ThreadpoolController

from manyfit_kernels.cancellation import current_flag

_LARGE_BLOCK = 30 << 20


class _Shared:
    def __init__(self) -> None:
        self.real_fit_lock = threading.Lock()
        self.blas_lock = threading.RLock()
        self.blas_users = 0
        self.restore_blas: Callable[[], object] = bool


_shared = _Shared()
_is_alone: ContextVar[bool] = ContextVar("is_alone", default=False)


def _start_afresh() -> None:
    """A forked child has only one thread, so nobody would release what the others held."""
    vars(_shared).update(vars(_Shared()))


if hasattr(os, "register_at_fork"):
    # A scan for libraries holds a lock of the dynamic loader's, so no fork may fall inside one.
    os.register_at_fork(
        before=lambda: _shared.blas_lock.acquire(),
        after_in_parent=lambda: _shared.blas_lock.release(),
        after_in_child=_start_afresh,
    )


@lru_cache(maxsize=2)
def _libraries(user_api: str, modules_loaded: int) -> ThreadpoolController:
    # A scan takes milliseconds, and only an import can bring another library.
    with _shared.blas_lock:
        return ThreadpoolController().select(user_api=user_api)


def _limit(libraries: ThreadpoolController) -> Callable[[], object]:
    """Hold these libraries to one thread. Returns the function that lifts the limit."""
    stack = ExitStack()
    stack.enter_context(libraries.limit(limits=1))
    return stack.close


@contextmanager
def alone_in_process() -> Iterator[None]:
    """One real fit at a time, on one thread: libsvm's generator and warning filters are global."""
    with nullcontext() if _is_alone.get() else _shared.real_fit_lock:
        if (flag := current_flag.get()) and flag.word[0]:
            raise CancelledError
        token, restore = _is_alone.set(True), _limit(_libraries("openmp", len(sys.modules)))
        try:
            yield
        finally:
            restore()
            _is_alone.reset(token)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Chunks fill the cores, and a product's rounding must not depend on how many there are.

    The limit belongs to the process, so it lasts until the last of any overlapping users leaves.
    Only the thread that set it can lift it, so one that leaves early passes it to a spare thread.
    """
    with _shared.blas_lock:
        restore = None if _shared.blas_users else _limit(_libraries("blas", len(sys.modules)))
        _shared.blas_users += 1
    try:
        yield
    finally:
        with _shared.blas_lock:
            _shared.blas_users = max(0, _shared.blas_users - 1)
            if restore:
                restore()
            if restore and _shared.blas_users:
                heir, libraries = ThreadPoolExecutor(1), _libraries("blas", len(sys.modules))
                lift = heir.submit(_limit, libraries).result()
                _shared.restore_blas = lambda: heir.submit(lift).result()
            elif not _shared.blas_users:
                _shared.restore_blas()
                _shared.restore_blas = bool


@cache
def keep_freed_memory() -> None:
    """Keep glibc from handing freed memory back, and faulting it in again for every chunk.

    It does so until it has seen a large block come and go. This one is never touched.
    """
    np.empty(_LARGE_BLOCK, np.uint8)
