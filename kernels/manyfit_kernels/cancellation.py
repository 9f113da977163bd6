"""Ending a long kernel call from another thread, since Python cannot interrupt one."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import TypeVar

import numpy as np

T = TypeVar("T")

_SECONDS_ASLEEP = 0.1


class CancelFlag:
    """Once set, C kernels that were called through `run` end early with `CancelledError`."""

    def __init__(self) -> None:
        self.word = np.zeros(1, np.int32)

    def set(self) -> None:
        self.word[0] = 1

    def run(self, task: Callable[[], T]) -> T:
        token = current_flag.set(self)
        try:
            return task()
        finally:
            current_flag.reset(token)


current_flag: ContextVar[CancelFlag | None] = ContextVar("current_flag", default=None)


def result_of(future: Future[T]) -> T:
    """`future.result()`, but waking now and then, since on Windows Ctrl-C does not end a wait."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(_SECONDS_ASLEEP)
    return future.result()


def interruptibly(task: Callable[[], T]) -> T:
    """Run `task` so that Ctrl-C ends it at once. Costs a thread, so keep it for long calls."""
    if threading.current_thread() is not threading.main_thread():
        return task()
    flag = CancelFlag()
    pool = ThreadPoolExecutor(1)
    try:
        return result_of(pool.submit(copy_context().run, lambda: flag.run(task)))
    finally:
        flag.set()
        pool.shutdown(wait=False)
