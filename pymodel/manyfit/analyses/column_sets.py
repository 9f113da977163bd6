"""Sets of a table's columns that belong together, and the table without one of them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from manyfit.base.text import listed
from manyfit.engine.inner_cv import parts_of
from manyfit.evaluation.data import Data, read_columns

# A part with one of these settings picks columns by name or position, so none may be taken away.
_ADDRESSING = ("transformers", "columns", "cols", "func", "categorical_features", "monotonic_cst")


def width(data: Data) -> int:
    shape = np.shape(data.given)  # type: ignore[call-overload]
    if len(shape) != 2:
        raise ValueError(f"X has shape {shape}; importance needs rows and columns")
    return int(shape[1])


def column_sets(
    data: Data, given: Mapping[Hashable, Sequence[Hashable]] | None
) -> dict[Hashable, list[int]]:
    """The places of the columns that are left out together, by name."""
    names = list(getattr(data.given, "columns", range(width(data))))
    places = {name: place for place, name in enumerate(names)}
    if len(places) < len(names):
        raise ValueError("two columns of X have the same name; rename one")
    if given is None:
        return _with_indicators_joined(data, names)
    if not isinstance(given, Mapping) or not given:
        raise ValueError("columns must be a dict of names and lists of X's columns")
    sets = {}
    for name, members in given.items():
        own = list(members) if np.ndim(members) else [members]  # type: ignore[arg-type]
        if not own or (unknown := [each for each in own if each not in places]):
            problem = f"{listed(map(repr, unknown))}, which X lacks" if own else "no column"
            raise ValueError(f"columns[{name!r}] names {problem}")
        sets[name] = sorted({places[each] for each in own})
    return sets


def _with_indicators_joined(data: Data, names: list[Hashable]) -> dict[Hashable, list[int]]:
    """Columns of 0 and 1 that share a stem, and are never 1 together, encode one category."""
    stems: dict[str, list[int]] = {}
    cells = {}
    for place, name in enumerate(names):
        if isinstance(name, str) and (cuts := [m.start() for m in re.finditer("[=_]", name)]):
            column = _safe_indexing(data.given, place, axis=1)
            if column.dtype.kind in "biuf" and column.dropna().isin([0, 1]).all():
                cells[place] = column.to_numpy(float, na_value=0)
                for cut in [name.index("=")] if "=" in name else cuts:
                    stems.setdefault(name[:cut], []).append(place)
    joined: dict[int, str] = {}
    for stem in sorted(stems, key=len):
        members = stems[stem]
        is_named = len(members) > 1 or str(names[members[0]])[len(stem)] == "="
        is_free = stem not in names and joined.keys().isdisjoint(members)
        if is_named and is_free and np.sum([cells[p] for p in members], axis=0).max() <= 1:
            joined |= dict.fromkeys(members, stem)
    sets: dict[Hashable, list[int]] = {}
    for place, name in enumerate(names):
        sets.setdefault(joined.get(place, name), []).append(place)
    return sets


def addresses_columns(model: BaseEstimator) -> bool:
    settings = (vars(part).get(name) for part in parts_of(model) for name in _ADDRESSING)
    return any(setting is not None and not isinstance(setting, str) for setting in settings)


def without(data: Data, places: list[int]) -> Data:
    kept = np.delete(np.arange(width(data)), places)
    if type(data.given) is np.ndarray:  # `_safe_indexing` would leave it in column order.
        return _with_columns(data, data.given.take(kept, axis=1))
    return _with_columns(data, _safe_indexing(data.given, kept, axis=1))


def held_constant(data: Data, places: list[int]) -> Data:
    """Each of the columns takes its commonest value in every row, so that it says nothing."""
    import pandas as pd

    given: Any = data.given
    given = given.tolil() if issparse(given) else given.copy()
    for place in places:
        if hasattr(given, "iloc"):
            column = given.iloc[:, place]
            given.iloc[:, place] = [*column.mode(), column.iloc[0]][0]
        else:
            column = pd.Series(
                given[:, [place]].toarray()[:, 0] if issparse(given) else given[:, place]
            )
            given[:, place] = [*column.mode(), column.iloc[0]][0]
    return _with_columns(data, given)


def _with_columns(data: Data, X: object) -> Data:
    """The rows keep their units, so that every refit sees the same resamples."""
    x, names, not_numeric = read_columns(X)
    return Data(X, replace(data.table, x=x, feature_names=names), not_numeric)
