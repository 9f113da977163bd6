"""The user's table, checked once for all the models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d

from manyfit.base.batch import Table
from manyfit.base.validation import as_floats, check_length, encode_labels, numeric_cells


@dataclass(frozen=True, eq=False)
class Data:
    given: Any  # X as passed, for other libraries' estimators
    table: Table  # x may hold NaN, and has no columns if X is not a table of numbers
    not_numeric: str | None = None  # why it is not

    def require_numbers(self) -> None:
        if self.not_numeric:
            raise ValueError(self.not_numeric)


def check_data(X: Any, y: Any, groups: Any, *, regression: bool) -> Data:
    if X is None:
        raise ValueError("X is missing; only a Simulation runs without a table")
    given = X.tocsr() if issparse(X) else X if hasattr(X, "shape") else _as_array(X)
    rows = given.shape[0] if given.shape else 0
    if rows == 0:
        raise ValueError("X has no rows")
    if y is not None and np.ndim(y) == 0:
        raise ValueError(f"y must hold a target for each row of X, not {y!r}")
    classes, codes = check_targets(y, rows, regression=regression)
    names = tuple(map(str, given.columns)) if hasattr(given, "columns") else None
    try:
        x, not_numeric = _as_numbers(given), None
    except ValueError as error:
        x, not_numeric = np.empty((rows, 0)), str(error)
    return Data(given, Table(x, codes, classes, _encode_groups(groups, rows), names), not_numeric)


def _as_array(X: Any) -> NDArray[Any]:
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


def check_targets(
    y: Any, rows: int, *, regression: bool
) -> tuple[NDArray[Any] | None, NDArray[Any]]:
    """The classes and each row's place among them; for a regressor, None and the targets."""
    if not regression:
        return encode_labels(y, rows)
    check_length(y, rows)
    targets = check_array(column_or_1d(y), ensure_2d=False, dtype=np.float64, input_name="y")
    return None, np.asarray(targets)


def _encode_groups(groups: Any, rows: int) -> NDArray[np.int32] | None:
    if groups is None:
        return None
    import pandas as pd

    if np.shape(groups) != (rows,):
        raise ValueError(
            f"groups has shape {np.shape(groups)}; expected one for each of {rows} rows"
        )
    codes, names = pd.factorize(pd.Series(groups))
    if codes.min() < 0:
        raise ValueError(f"groups has a missing value at row {codes.argmin()}")
    if len(names) < 2:
        raise ValueError("groups has only one group, so none could be held out")
    return np.asarray(codes, np.int32)
