"""Objects to JSON and back. Every JSON object is tagged, and every field is stored by name."""

import dataclasses
import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from manyfit.base.batch import Values
from manyfit.storage.allowed import look_up, stored_name
from manyfit.storage.estimators import fitted_state, rebuild


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Values] = {}
        self._names: dict[int, str] = {}  # an array that several objects share is stored once

    def encode(self, value: object) -> object:
        match value:
            case Enum():
                return {"enum": stored_name(type(value)), "value": value.value}
            case np.generic():
                return self.encode(value.item())
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.random.Generator() | np.random.RandomState():
                return None  # spent on fitting; it has no part in predictions
            case np.ndarray():
                return self._array(value)
            case pd.DataFrame() | pd.Series() | pd.Index():
                return self._pandas(value)
        return self._object(value)

    def _object(self, value: Any) -> object:
        if isinstance(value, BaseEstimator):
            if getattr(value, "add_indicator", False):  # its state is private to scikit-learn
                raise TypeError("an imputer with add_indicator cannot be saved")
            return {
                "estimator": stored_name(type(value)),
                "parameters": self._fields(value.get_params(deep=False)),
                "fitted": self._fields(fitted_state(value)),
            }
        if dataclasses.is_dataclass(value):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
            return {"record": stored_name(type(value)), "fields": self._fields(fields)}
        if hasattr(value, "_asdict"):
            return {"record": stored_name(type(value)), "fields": self._fields(value._asdict())}
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, list | range):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        return {"function": stored_name(value if callable(value) else type(value))}

    def _fields(self, fields: Mapping[str, object]) -> dict[str, object]:
        return {name: self.encode(value) for name, value in fields.items()}

    def _array(self, array: Values) -> object:
        if array.dtype.hasobject:
            return {"objects": self.encode(array.ravel().tolist()), "shape": array.shape}
        name = self._names.setdefault(id(array), f"arrays/{len(self.arrays)}.npy")
        self.arrays[name] = array
        return {"array": name}

    def _pandas(self, value: pd.DataFrame | pd.Series | pd.Index) -> object:
        if isinstance(value, pd.Index):
            return {"index": self.encode(value.tolist()), "names": self.encode(list(value.names))}
        index = self._pandas(value.index)
        if isinstance(value, pd.Series):
            values = self._array(value.to_numpy())
            return {"series": values, "rows": index, "name": self.encode(value.name)}
        values = [self._array(column.to_numpy()) for _, column in value.items()]
        frame = {"frame": values, "rows": index, "columns": self._pandas(value.columns)}
        # The table of `importance` keeps its measure and plan here, for pictures and reports.
        return frame | ({"attrs": self.encode(value.attrs)} if value.attrs else {})


@dataclasses.dataclass
class Decoder:
    arrays: Mapping[str, Values]
    backend: str | None

    def decode(self, node: object) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [self.decode(item) for item in node]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"dict": pairs}:
                return dict(self.decode(pairs))
            case {"array": name}:
                return self.arrays[name]
            case {"objects": items, "shape": shape}:
                return np.fromiter(self.decode(items), object).reshape(shape)
            case {"enum": name, "value": value}:
                return look_up(name, "enum")(value)
            case {"function": name}:
                return look_up(name, "function")
            case {"record": name, "fields": fields}:
                return look_up(name, "record")(**self._fields(fields))
            case {"estimator": name, "parameters": parameters, "fitted": fitted}:
                kind = look_up(name, "estimator")
                return rebuild(kind, self._fields(parameters), self._fields(fitted), self.backend)
        return self._pandas(node)

    def _fields(self, fields: Mapping[str, object]) -> dict[str, object]:
        return {name: self.decode(value) for name, value in fields.items()}

    def _pandas(self, node: object) -> object:
        match node:
            case {"index": labels, "names": [name]}:
                return pd.Index(self.decode(labels), name=self.decode(name), tupleize_cols=False)
            case {"index": labels, "names": names}:
                return pd.MultiIndex.from_tuples(self.decode(labels), names=self.decode(names))
            case {"series": values, "rows": rows, "name": name}:
                return pd.Series(self.decode(values), self.decode(rows), name=self.decode(name))
            case {"frame": values, "rows": rows, "columns": columns, **rest}:
                frame = pd.DataFrame(dict(enumerate(self.decode(values))), index=self.decode(rows))
                frame.attrs = self.decode(rest.get("attrs")) or {}
                return frame.set_axis(self.decode(columns), axis="columns")
        raise ValueError(f"unknown entry {str(node)[:60]}")
