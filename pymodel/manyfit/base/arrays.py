"""What code that is written once for NumPy's and a device's arrays needs beyond their namespace."""

from types import ModuleType
from typing import TypeVar, cast

import numpy as np

from manyfit_kernels.shapes import Array

T = TypeVar("T")


def namespace(*values: object) -> ModuleType:
    """A device's array namespace if any of `values` is on one, and otherwise NumPy."""
    for value in values:
        if not isinstance(value, np.ndarray | np.generic) and hasattr(value, "__array_namespace__"):
            return cast(ModuleType, value.__array_namespace__())
    return np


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
