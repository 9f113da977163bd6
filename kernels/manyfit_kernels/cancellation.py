"""Ending a long kernel call from another thread, since Python cannot interrupt one."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

import numpy as np

T = TypeVar("T")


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


def interruptibly(task: Callable[[], T]) -> T:
    """Run `task` so that Ctrl-C ends it at once. Costs a thread, so keep it for long calls."""
    if threading.current_thread() is not threading.main_thread():
        return task()
    flag = CancelFlag()
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(copy_context().run, lambda: flag.run(task)).result()
    finally:
        flag.set()
        pool.shutdown(wait=False)
