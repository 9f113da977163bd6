"""Memory for the C kernels' large results, which a JAX program may supply to spare a copy."""

import ctypes
import math
import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from numpy.typing import DTypeLike

from manyfit_kernels.shapes import Array

_LEAST_HUGE_BYTES = 4 << 20

_offered: ContextVar[list[Array] | None] = ContextVar("offered", default=None)


@contextmanager
def offering(buffers: list[Array]) -> Iterator[None]:
    """Let the kernels called inside this block write their results into these dense arrays."""
    token = _offered.set(list(buffers))
    try:
        yield
    finally:
        _offered.reset(token)


def new_result(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """An uninitialised array: the first unused one on offer that fits, or else a new one."""
    unused = _offered.get() or []
    for at, buffer in enumerate(unused):
        if buffer.size == math.prod(shape) and buffer.dtype == dtype:
            _ask_for_huge_pages(buffer)
            return unused.pop(at).reshape(shape)
    return np.empty(shape, dtype)


def _ask_for_huge_pages(buffer: Array) -> None:
    """As NumPy does for its large arrays. Else faulting pages in can outlast the kernel itself."""
    if sys.platform == "linux" and buffer.nbytes >= _LEAST_HUGE_BYTES:
        skipped = -buffer.ctypes.data % mmap.PAGESIZE
        start, length = buffer.ctypes.data + skipped, buffer.nbytes - skipped
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE
        )
