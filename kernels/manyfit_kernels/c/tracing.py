"""Lets a C kernel be called on the tracers of `jax.jit`, `vmap` and `scan`."""

import sys
from collections.abc import Callable
from functools import wraps

from manyfit_kernels.runtime import P, T


def traceable(kernel: Callable[P, T]) -> Callable[P, T]:
    """Where an argument is a tracer, stage `kernel` as a call from the JAX program to the host."""

    @wraps(kernel)
    def call_or_stage(*args: P.args, **kwargs: P.kwargs) -> T:
        # A tracer refuses to become a number or an array, with a TypeError. Waiting for that costs
        # a direct call nothing, and only a caller that has imported JAX can hold a tracer.
        try:
            return kernel(*args, **kwargs)
        except TypeError:
            if "jax" not in sys.modules:
                raise
            from manyfit_kernels.callbacks import staging

            if not staging.holds_tracer((args, kwargs)):
                raise
        return staging.stage(kernel, *args, **kwargs)

    return call_or_stage
