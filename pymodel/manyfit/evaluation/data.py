"""The user's table, checked once for all the models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse

from manyfit.base.batch import Table, Values
from manyfit.base.text import listed
from manyfit.base.validation import (
    as_floats,
    as_labels,
    check_length,
    check_targets,
    numeric_cells,
    with_groups,
)
from manyfit.engine.units import with_units


@dataclass(frozen=True, eq=False)
class Data:
    given: object  # X as passed, for other libraries' estimators
    table: Table  # x may hold NaN, and has no columns if X is not a table of numbers
    not_numeric: str | None = None  # why it is not

    def require_numbers(self) -> None:
        if self.not_numeric:
            raise ValueError(self.not_numeric)


def check_data(
    X: Any,
    y: ArrayLike | None,
    groups: ArrayLike | None,
    *,
    regression: bool,
    known: Values | None = None,
) -> Data:
    """`known` are the sorted classes of a fitted model, among which y must lie."""
    if X is None:
        raise ValueError("X is missing; only a Simulation runs without a table")
    given = X.tocsr() if issparse(X) else X if hasattr(X, "shape") else _as_array(X)
    rows = given.shape[0] if given.shape else 0
    if rows == 0:
        raise ValueError("X has no rows")
    if y is not None and np.ndim(y) == 0:
        raise ValueError(f"y must hold a target for each row of X, not {y!r}")
    classes, codes = (
        check_targets(y, rows, regression=regression)
        if known is None
        else (known, _among(known, y, rows))
    )
    x, names, not_numeric = read_columns(given)
    table = with_groups(Table(x, codes, classes, feature_names=names), groups)
    return Data(given, with_units(table, given), not_numeric)


def read_columns(given: Any) -> tuple[NDArray[np.float64], tuple[str, ...] | None, str | None]:
    """X as numbers, with its columns' names; or else with no columns, and with the reason."""
    names = tuple(map(str, given.columns)) if hasattr(given, "columns") else None
    try:
        return _as_numbers(given), names, None
    except ValueError as error:
        return np.empty((given.shape[0], 0)), names, str(error)


def _among(known: Values, y: ArrayLike | None, rows: int) -> Values:
    check_length(y, rows)
    labels = as_labels(y).tolist()
    places = {label: place for place, label in enumerate(known.tolist())}
    if unseen := list(dict.fromkeys(label for label in labels if label not in places)):
        raise ValueError(
            f"y has {'a class' if len(unseen) == 1 else 'classes'} that the model never saw: "
            f"{listed(map(repr, unseen))}; it knows {listed(map(repr, places), 20)}"
        )
    if len(set(labels)) < 2:
        raise ValueError(
            f"y has only one class, {labels[0]!r}; judging a classifier needs rows of two or more"
        )
    return np.array([places[label] for label in labels], np.int32)


def _as_array(X: ArrayLike) -> Values:
    try:
        array = np.asarray(X)
    except ValueError:
        raise ValueError("the rows of X have unequal lengths") from None
    # NumPy would turn the numbers beside any text into text as well.
    return np.asarray(X, dtype=object) if array.dtype.kind == "U" else array


def _as_numbers(given: Any) -> NDArray[np.float64]:
    if issparse(given):
        raise ValueError("X is sparse; manyfit's models need a dense table, such as X.toarray()")
    if len(given.shape) != 2 or given.shape[1] == 0:
        raise ValueError(f"X has shape {given.shape}; expected rows and at least one column")
    return as_floats(np.asarray(numeric_cells(given)), "X")
