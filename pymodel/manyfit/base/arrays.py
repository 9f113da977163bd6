"""What code that is written once for NumPy's and a device's arrays needs beyond their namespace."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import ModuleType
from typing import ParamSpec, TypeVar, cast

import numpy as np

from manyfit_kernels import get_backend, scoring
from manyfit_kernels.shapes import Array
from manyfit_kernels.signatures import ScoringKernels

P = ParamSpec("P")
T = TypeVar("T")


def namespace(*values: object) -> ModuleType:
    """A device's array namespace if any of `values`, or of their tuples, is on one; else NumPy."""
    for value in values:
        if type(value) is np.ndarray:  # The usual case, which every small call pays for.
            continue
        if isinstance(value, tuple) and (xp := namespace(*value)) is not np:
            return xp
        if not isinstance(value, np.ndarray | np.generic) and hasattr(value, "__array_namespace__"):
            return cast(ModuleType, value.__array_namespace__())
    return np


def scoring_kernels(*values: object) -> ScoringKernels:
    """Those that work where the arrays are. Arrays on the host never wait for a compiler."""
    if namespace(*values) is not np:
        return get_backend("jax")
    try:
        return get_backend("c")
    except ImportError:
        return scoring


def special_functions(xp: ModuleType) -> ModuleType:
    return import_module("scipy.special" if xp is np else "jax.scipy.special")


def compiled_on_device(*static: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make a function one compiled program whenever any of its arguments is on a device.

    It is `kernels.compile` for code that also serves fitted models, whose arrays are NumPy's and
    should not wait for a compiler. `static` names the arguments that are not arrays.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def where_the_arrays_are(*args: P.args, **kwargs: P.kwargs) -> T:
            if namespace(*args, *kwargs.values()) is np:
                return function(*args, **kwargs)
            return get_backend("jax").compile(function, *static)(*args, **kwargs)

        return where_the_arrays_are

    return decorate


def to_host(value: T) -> T:
    """A tree of tuples with every device array as a NumPy array."""
    if isinstance(value, tuple):
        parts = [to_host(part) for part in value]
        return cast(T, type(value)(*parts) if hasattr(value, "_fields") else tuple(parts))
    return cast(T, np.asarray(value)) if hasattr(value, "__dlpack__") else value


def take_rows(array: Array, which: Array) -> Array:
    """`array[which]`, which on a device is one compiled program where indexing is several."""
    xp = namespace(array, which)
    return array[which] if xp is np else xp.take(array, which, axis=0, mode="clip")


def take_columns(x: Array, columns: Array) -> Array:
    """Each replicate's own `columns` (B, k) of x (n, p) or (B, n, p), as (B, n, k)."""
    xp = namespace(x, columns)
    if xp is not np or columns.shape[1] > x.shape[-2]:
        return xp.take_along_axis(x if x.ndim == 3 else x[None], columns[:, None], axis=2)
    # NumPy copies a whole column several times faster than it looks up each cell.
    taken, each = np.empty((len(columns), x.shape[-2], columns.shape[1])), np.arange(len(columns))
    for place, column in enumerate(columns.T):
        taken[..., place] = x.T[column] if x.ndim == 2 else x[each, :, column]
    return taken


def assigned(array: Array, index: object, values: Array) -> Array:
    """`array` with `values` at `index`. NumPy's is changed in place, so pass one of your own."""
    if not isinstance(array, np.ndarray):
        return array.at[index].set(values)
    array[cast(Array, index)] = values
    return array


def choose(chosen: Array, yes: Array, no: Array) -> Array:
    """The replicates of `yes` that are `chosen` (B,), and the others of `no`."""
    xp = namespace(chosen, yes, no)
    return xp.where(chosen.reshape(-1, *[1] * (no.ndim - 1)), yes, no)


def places_of(flags: Array) -> tuple[Array, Array]:
    """Where each replicate's flags (B, n) are set, as (B, m) padded with 0, and which are real."""
    counts = np.count_nonzero(flags, axis=1)
    is_real = np.arange(max(counts.max(), 1)) < counts[:, None]
    places = np.zeros(is_real.shape, np.intp)
    places[is_real] = np.flatnonzero(flags) - np.repeat(
        np.arange(0, flags.size, flags.shape[1]), counts
    )
    return places, is_real
