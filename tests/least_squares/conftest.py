from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

from manyfit_kernels import get_backend


@cache
def bound_to(model, name):
    """One function object for each model, so that JAX compiles it once."""
    xp = np if name == "c" else pytest.importorskip("jax.numpy")
    return lambda params, *args: model(xp, params, *args)


def complex_step(function):
    """The exact Jacobian of an analytic NumPy function that broadcasts over its parameters."""

    def jacobian(params, *args):
        nudge = 1e-30 * np.where(params == 0, 1, np.abs(params))
        nudged = (params[:, None] + 1j * np.diag(nudge))[:, :, None]
        return function(nudged, *args).imag.T / nudge

    return jacobian


@contextmanager
def compiled_quickly(name):
    """A model is fitted a few times, so optimising its machine code would be most of the cost."""
    if name == "c":
        yield
        return
    config, option = pytest.importorskip("jax").config, "jax_disable_most_optimizations"
    before = config.values[option]
    config.update(option, True)
    try:
        yield
    finally:
        config.update(option, before)


def fit_with(kernels):
    def fit(model, start, args=(), **settings):
        residual = bound_to(model, kernels.name)
        if kernels.name == "c":
            settings["jacobian"] = complex_step(residual)
        with np.errstate(all="ignore"), compiled_quickly(kernels.name):
            result = kernels.least_squares(residual, np.asarray(start, float), args, **settings)
        return type(result)(*map(np.asarray, result))

    return fit


@pytest.fixture
def fit(backend):
    """Fits `model(xp, params, *args)`, written against an array namespace, on each backend."""
    kernels = get_backend(backend)
    with kernels.float64():
        yield fit_with(kernels)


@pytest.fixture
def fit_on_each_build(kernels):
    return fit_with(kernels)
