"""A digest of data and settings that is the same in every process, and needs no pickle."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from numbers import Integral, Real
from types import FunctionType
from typing import Any

import numpy as np
from scipy.sparse import issparse

_DEEPEST = 30  # an object may refer to itself


def fingerprint(value: object) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value, 0):
        data = piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()


def holds(value: object, is_wanted: Callable[[object], bool], depth: int = 0) -> bool:
    """Whether `value`, or anything that it is made of, is wanted."""
    if is_wanted(value):
        return True
    parts = () if isinstance(value, np.ndarray) or depth == _DEEPEST else _parts(value) or ()
    return any(holds(part, is_wanted, depth + 1) for part in parts)


def _pieces(value: object, depth: int) -> Iterator[str | bytes]:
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


def _parts(value: Any) -> list[object] | None:
    """What a value is made of; None if its repr says it all."""
    name = type(value).__name__
    if isinstance(value, type):
        return [value.__name__]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Mapping):
        return [(key, value[key]) for key in sorted(value, key=repr)]
    if isinstance(value, np.ndarray):
        return [value.shape, repr(value.tolist())]
    if issparse(value):
        rows = value.tocsr()
        return [rows.shape, rows.indptr, rows.indices, rows.data]
    if hasattr(value, "iloc"):
        return [value.to_numpy(), *(np.asarray(axis) for axis in value.axes)]
    if hasattr(value, "get_params"):
        # Either backend gives the same statistics, so a run may move between them.
        settings = {k: v for k, v in value.get_params(deep=False).items() if k != "backend"}
        # scikit-learn 1.10 changed this default from None. No refit is given an X_val.
        if name == "Pipeline" and settings.get("transform_input") == ("X_val",):
            settings["transform_input"] = None
        return [name, settings]
    if isinstance(value, np.random.RandomState):
        return list(value.get_state())
    if isinstance(value, np.random.Generator):
        return [value.bit_generator.state]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        return [value.__qualname__]
    if hasattr(value, "__array__") and hasattr(value, "shape"):
        return [np.asarray(value)]
    return [name, vars(value)] if getattr(value, "__dict__", None) else None
