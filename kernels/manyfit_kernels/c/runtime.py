"""The C backend's runtime: NumPy arrays in the processor's memory, and nothing to compile."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from manyfit_kernels.runtime import Devices, P, Runtime, T
from manyfit_kernels.shapes import Array


class CRuntime(Runtime):
    name = "c"
    xp = np
    compiles = False

    def float64(self) -> AbstractContextManager[object]:
        return nullcontext()

    def compile(self, function: Callable[P, T], *static: str) -> Callable[P, T]:
        return function

    def devices(self) -> Devices:
        return Devices()

    def spread(self, array: Array) -> Array:
        return array
