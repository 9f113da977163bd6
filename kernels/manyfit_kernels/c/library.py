"""Loads libmanyfit and calls it: scratch memory, instruction set, cancellation and errors."""

import runpy
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from manyfit_kernels.cancellation import current_flag
from manyfit_kernels.shapes import TableShape, table_shape

_ISA_CODES = {"baseline": 1, "avx2": 2, "avx512": 3}
_NUMBERS = frozenset((int, float, bool))
_KEPT_SCRATCH_BYTES = 64 << 20  # a thread holds on to this much between calls


def library_path() -> Path:
    folder = files("manyfit_kernels") / "lib"
    for name in ("libmanyfit.so", "libmanyfit.dylib", "libmanyfit.dll"):
        if folder.is_dir() and (folder / name).is_file():
            return Path(str(folder / name))
    raise ImportError(
        "libmanyfit was not built; install one of manyfit's wheels, or install from source again "
        "with GCC or Clang on the PATH"
    )


def _open() -> tuple[Any, Any]:
    path = library_path()
    # The build writes this file from manyfit.h, with kernels/write_declarations.py.
    interface = runpy.run_path(str(path.with_name("declarations.cffi")))["ffi"]
    try:
        return interface, interface.dlopen(str(path))
    except OSError as error:
        raise ImportError(str(error)) from error


ffi, lib = _open()
_isa: ContextVar[int] = ContextVar("isa", default=0)
_thread = threading.local()


def supported_isas() -> list[str]:
    """The instruction sets that this processor runs. The last is the one used by default."""
    return [name for name, code in _ISA_CODES.items() if lib.mf_isa_supported(code)]


@contextmanager
def use_isa(name: str) -> Iterator[None]:
    """Run the kernels called inside this block on one instruction set."""
    if name not in supported_isas():
        raise ValueError(f"instruction set {name!r} is not one of {', '.join(supported_isas())}")
    token = _isa.set(_ISA_CODES[name])
    try:
        yield
    finally:
        _isa.reset(token)


def dense(array: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """`array` as C reads it: row-major and aligned, copied only if it is not so already."""
    source = np.asarray(array)
    if source.dtype == dtype and source.flags.carray:
        return source
    if source.dtype.kind not in "biuf":
        raise TypeError(f"expected real numbers, not {source.dtype}")
    result = np.asarray(source, dtype, order="C")
    narrowed = result.dtype.kind in "iu" and not np.can_cast(source.dtype, result.dtype)
    if narrowed and not np.array_equal(source, result):
        raise ValueError(f"expected whole numbers that fit {result.dtype}")
    return result if result.flags.aligned else result.copy()


def pointer(array: NDArray[Any] | None) -> Any:
    """A typed pointer, which keeps the array alive and which cffi checks against the header."""
    if array is None:
        return ffi.NULL
    return ffi.from_buffer(_array_type(array.dtype), array)


@cache
def _array_type(dtype: np.dtype[Any]) -> Any:
    item = {"d": "double", "f": "float"}.get(dtype.char) or f"{dtype.name}_t"
    return ffi.typeof(f"{item}[]")


class Struct:
    """A C struct filled from numbers, arrays and None, which keeps those arrays alive."""

    def __init__(self, name: str, **fields: Any) -> None:
        self._fields = fields
        # A new struct is all zeros, so a field that is None needs no setting.
        given = {key: _to_c(value) for key, value in fields.items() if value is not None}
        self.address = ffi.new(f"{name} *", given)


def _to_c(value: Any) -> Any:
    if type(value) in _NUMBERS:  # Most are, and a small fit feels the tests below.
        return value
    if isinstance(value, np.ndarray) or value is None:
        return pointer(value)
    return value.address if isinstance(value, Struct) else value


def class_numbers(labels: NDArray[Any], n_classes: int) -> NDArray[np.int32]:
    if labels.size and not 0 <= labels.min() <= labels.max() < n_classes:
        raise ValueError(f"y must hold class numbers from 0 to {n_classes - 1}")
    return dense(labels, np.int32)


def weights_or_counts(weights: NDArray[Any]) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
    """The two ways in which C takes weights: as doubles, or else as bytes."""
    if weights.dtype in (np.uint8, np.bool_):
        return None, dense(weights.view(np.uint8), np.uint8)
    return dense(weights, np.float64), None


def table(
    x: ArrayLike, y: ArrayLike | None, weights: ArrayLike, n_classes: int
) -> tuple[Struct, TableShape]:
    """Check a batch of replicates and describe it as an `mf_table`."""
    x, weights = dense(x, np.float64), np.asarray(weights)
    labels = None if y is None else np.asarray(y)
    shape = table_shape(x, labels, weights, n_classes)
    frequencies, counts = weights_or_counts(weights)
    struct = Struct(
        "mf_table",
        **shape._asdict(),
        classes=0 if labels is None else n_classes,
        x_batched=x.ndim == 3,
        y_batched=labels is not None and labels.ndim == 2,
        x=x,
        y=None if labels is None else class_numbers(labels, n_classes),
        weights=frequencies,
        counts=counts,
    )
    return struct, shape


def call(function: Any, *arguments: Any) -> None:
    """Call `function(context, *arguments)` on dense arrays, growing the scratch if it asks."""
    converted = [_to_c(argument) for argument in arguments]
    flag = current_flag.get()
    context = ffi.new("mf_context *", {"isa": _isa.get()})
    context.cancel = pointer(flag.word if flag else None)
    # Taken, not borrowed: a callback may call another kernel on this thread.
    scratch = _thread.__dict__.pop("scratch", None)
    while True:
        if scratch is not None:
            context.work, context.work_bytes = scratch, len(scratch)
        error = function(context, *converted)
        if error != lib.MF_NEED_WORK:
            break
        scratch = pointer(np.empty(context.work_needed, np.uint8))
    if scratch is not None and len(scratch) <= _KEPT_SCRATCH_BYTES:
        _thread.scratch = scratch
    if error == lib.MF_CANCELLED:
        raise CancelledError
    if error != lib.MF_OK:
        raise ValueError(ffi.string(lib.mf_error_string(error)).decode())
