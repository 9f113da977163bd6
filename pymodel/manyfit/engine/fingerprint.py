"""A digest of data and settings that is the same in every process, and needs no pickle."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Integral, Real
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from scipy.sparse import issparse

_DEEPEST = 30  # an object may refer to itself


def fingerprint(value: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value, 0):
        data = piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()


def _pieces(value: Any, depth: int) -> Iterator[str | bytes]:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Real) and not isinstance(value, bool):
        yield repr(int(value) if isinstance(value, Integral) else float(value))
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield str(value.shape)
        yield value.astype("<f8" if value.dtype.kind == "f" else "<i8").tobytes()
    elif (parts := _parts(value)) is None:
        yield repr(value)
    elif depth < _DEEPEST:
        yield str(len(parts))
        for part in parts:
            yield from _pieces(part, depth + 1)


def _parts(value: Any) -> list[Any] | None:
    """What a value is made of; None if its repr says it all."""
    name = type(value).__name__
    if isinstance(value, type):
        return [value.__name__]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: repr(item[0]))
    if isinstance(value, np.ndarray):
        return [value.shape, repr(value.tolist())]
    if issparse(value):
        rows = value.tocsr()
        return [rows.shape, rows.indptr, rows.indices, rows.data]
    if hasattr(value, "iloc"):
        return [value.to_numpy(), *(np.asarray(axis) for axis in value.axes)]
    if hasattr(value, "get_params"):
        # Either backend gives the same statistics, so a run may move between them.
        return [name, {k: v for k, v in value.get_params(deep=False).items() if k != "backend"}]
    if isinstance(value, np.random.RandomState):
        return list(value.get_state())
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if hasattr(value, "__array__") and hasattr(value, "shape"):
        return [np.asarray(value)]
    return [name, vars(value)] if getattr(value, "__dict__", None) else None


def _function_parts(function: FunctionType) -> list[Any]:
    """A library's function is known by its name, and the user's own by its code too."""
    if (function.__module__ or "").partition(".")[0] in ("sklearn", "manyfit", "numpy", "scipy"):
        return [function.__qualname__]
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__qualname__, function.__code__, function.__defaults__, enclosed]
