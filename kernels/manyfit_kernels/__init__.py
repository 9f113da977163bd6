"""Batched kernels: arrays in, arrays out, one row of weights for each replicate.

`manyfit_kernels.c` and `manyfit_kernels.jax` hold the same kernels under the same names.
Importing this package loads neither cffi nor JAX.
"""

from manyfit_kernels.backends import Backend, available_backends, get_backend
from manyfit_kernels.codes import Purpose, Status
from manyfit_kernels.process import configure_process
from manyfit_kernels.runtime import Devices

__all__ = [
    "Backend",
    "Devices",
    "Purpose",
    "Status",
    "available_backends",
    "configure_process",
    "get_backend",
]
