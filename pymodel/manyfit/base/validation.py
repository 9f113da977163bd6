"""Checks on what users pass in, each with one message that names the cause."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from manyfit.base.batch import Floats, Table, Units, Values
from manyfit_kernels.codes import MAX_CLASSES
from manyfit_kernels.shapes import Array

if TYPE_CHECKING:
    import pandas as pd

Seed = int | np.random.Generator | np.random.RandomState | None
Choice = float | Iterable[float] | str  # a value, candidates to choose from, or a rule's name


def check_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, whole: bool = False
) -> None:
    """Require a finite number in [low, high]."""
    right_kind = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (right_kind and math.isfinite(value) and low <= value <= high):
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(
            f"{name} must be a {'whole ' if whole else ''}number {span}, not {value!r}"
        )


def check_option(name: str, value: object, options: Collection[object]) -> None:
    if not any(isinstance(value, type(option)) and value == option for option in options):
        raise ValueError(f"unknown {name} {value!r}; choose one of {', '.join(map(repr, options))}")


def check_seed(random_state: Seed) -> int:
    """A 32-bit seed. None takes one from the system, and leaves NumPy's global generator alone."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**32, dtype=np.uint32))
    check_number("random_state", random_state, 0, 2**32 - 1, whole=True)
    return int(random_state)


def as_floats(values: Values, what: str) -> NDArray[np.float64]:
    try:
        if values.dtype.kind in "cmM":
            raise TypeError(f"its type is {values.dtype}")
        return np.ascontiguousarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} is not numeric ({error}); encode it in a Pipeline") from None


def _is_frame(X: object) -> TypeGuard["pd.DataFrame"]:
    return hasattr(X, "iloc") and hasattr(X, "columns")


def numeric_cells(X: ArrayLike) -> Any:
    """X with NaN for masked or missing cells. Names a DataFrame's column that is not numeric."""
    if isinstance(X, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(X), np.nan, as_floats(X.data, "X"))
    if not _is_frame(X):
        return X
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(X.dtypes)):
        return X.astype(np.float64)
    import pandas as pd

    columns = [
        as_floats(column.to_numpy(object, na_value=np.nan), f"column {name!r} of X")
        for name, column in X.items()
    ]
    return pd.DataFrame(np.column_stack(columns), columns=X.columns)


def check_features(estimator: BaseEstimator, X: Any, *, reset: bool) -> NDArray[np.float64]:
    """X as finite float64 rows; records its columns on `estimator`, or checks them against it."""
    # scikit-learn's checks take longer than a small fit, and a plain matrix needs few of them.
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype == np.float64
    if plain and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        plain = X.shape[1] == estimator.n_features_in_
    else:
        plain = False
    if not plain:
        X = validate_data(
            estimator,
            numeric_cells(X),
            reset=reset,
            skip_check_array=_is_frame(X) and X.size > 0,
            dtype=np.float64,
            ensure_all_finite=False,
        )
        X = X.to_numpy() if _is_frame(X) else X
    # A view, since JAX remembers by identity the float32 copy of an array that a caller has traced.
    x = np.ascontiguousarray(X).view()
    check_finite(x, getattr(estimator, "feature_names_in_", None))
    return x


def check_finite(x: NDArray[np.float64], feature_names: Sequence[str] | None = None) -> None:
    finite = np.isfinite(x)
    if finite.all():
        return
    row, column = np.argwhere(~finite)[0].tolist()
    where = f"row {row}, column {column if feature_names is None else feature_names[column]!r}"
    if np.isnan(x[row, column]):
        raise ValueError(f"X contains NaN at {where}; impute missing values in a Pipeline")
    raise ValueError(f"X contains infinity at {where}")


def check_length(y: Any, rows: int) -> None:
    if y is None:
        raise ValueError("fitting requires y to be passed, but the target y is None")
    if len(y) != rows:
        raise ValueError(f"X and y have unequal lengths: {rows} rows, but {len(y)} targets")


def as_labels(y: Any) -> Values:
    """y as a vector of text, whole numbers or booleans."""
    import pandas as pd

    if isinstance(getattr(y, "dtype", None), pd.api.extensions.ExtensionDtype):
        y = y.to_numpy(object)  # scikit-learn would turn nullable integers and booleans into floats
    if isinstance(y, np.ndarray) and y.dtype.kind == "T":
        y = y.astype(object)
    labels: Values = column_or_1d(y, warn=True)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        given = np.array(y, object).ravel()  # NumPy has written any NaN or number as text
        labels = labels if all(isinstance(label, str) for label in given) else given
    if labels.dtype.kind in "iubU" or pd.api.types.infer_dtype(labels, skipna=False) == "string":
        return labels
    if labels.dtype.kind in "fO" and (missing := np.flatnonzero(pd.isna(labels))).size:
        raise ValueError(f"y contains NaN or a missing label at row {missing[0]}")
    if labels.dtype.kind == "O":
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError("y mixes text and other labels; give them all one type")
        labels = pd.Series(labels, dtype=object).infer_objects().to_numpy()
    if labels.dtype.kind == "O" and labels.size:
        raise ValueError(
            f"Unknown label type {type(labels[0]).__name__}; give y as text or as whole numbers"
        )
    if labels.dtype.kind == "f" and np.isinf(labels).any():
        raise ValueError(f"y contains infinity at row {np.argmax(np.isinf(labels))}")
    check_classification_targets(labels)
    return labels


def encode_labels(y: Any, rows: int) -> tuple[Values, NDArray[np.int32]]:
    """The sorted classes, and each row's place among them."""
    plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iubU"
    if not plain and y is not None:
        y = as_labels(y)
    check_length(y, rows)
    # Sorting and searching Python's strings would take many times as long as the fit.
    is_text = y.dtype.kind == "O"
    classes = np.array(sorted(set(y)), object) if is_text else np.unique(y)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()}; a classifier needs two or more"
        )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes)} classes; the limit is {MAX_CLASSES}")
    if is_text:
        places = {label: place for place, label in enumerate(classes)}
        return classes, np.fromiter(map(places.get, y), np.int32, rows)
    return classes, np.searchsorted(classes, y).astype(np.int32)


def check_targets(
    y: ArrayLike | None, rows: int, *, regression: bool
) -> tuple[Values | None, Values]:
    """The classes and each row's index into them; for a regressor, None and the targets."""
    if not regression:
        return encode_labels(y, rows)
    check_length(y, rows)
    return None, _as_vector(y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y), "y")


def _as_vector(values: Any, name: str) -> NDArray[np.float64]:
    """Finite floats. A plain vector skips scikit-learn's checks, which outlast a small fit."""
    is_plain = type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == 1
    if is_plain and values.size and np.isfinite(values).all():
        return np.ascontiguousarray(values)
    return np.asarray(check_array(values, ensure_2d=False, dtype=np.float64, input_name=name))


def with_groups(table: Table, groups: ArrayLike | Units | None) -> Table:
    """The table with the caller's groups. An evaluation may hand down the `Units` that it found."""
    if groups is None or isinstance(groups, Units):
        return table if groups is table.units else replace(table, units=groups)
    import pandas as pd

    if np.shape(groups) != (table.rows,):
        raise ValueError(
            f"groups has shape {np.shape(groups)}; expected one for each of {table.rows} rows"
        )
    codes, names = pd.factorize(groups if type(groups) is np.ndarray else pd.Series(groups))
    if codes.min() < 0:
        raise ValueError(f"groups has a missing value at row {codes.argmin()}")
    if len(names) < 2:
        raise ValueError("groups has only one group, so none could be held out")
    return replace(table, groups=np.asarray(codes, np.int32))


def with_sample_weight(table: Table, sample_weight: ArrayLike | None) -> Table:
    """Equal weights of at most 1 are no weights at all, since a fit scales them up to 1."""
    if sample_weight is None or (check_weights(sample_weight, table.rows) == 1).all():
        return table
    return replace(table, sample_weight=np.full(table.rows, np.asarray(sample_weight, np.float64)))


def check_table(X: ArrayLike, y: ArrayLike | None, *, labelled: bool = True) -> Table:
    """X and its labels as a Table. Without labels, every row is of one class."""
    record = BaseEstimator()
    x = check_features(record, X, reset=True)
    names = tuple(record.feature_names_in_) if hasattr(record, "feature_names_in_") else None
    if not labelled:
        return Table(x, np.zeros(len(x), np.int32), np.zeros(1), feature_names=names)
    classes, codes = encode_labels(y, len(x))
    return Table(x, codes, classes, feature_names=names)


def check_weights(sample_weight: ArrayLike | None, rows: int) -> Values:
    """Row weights as frequencies, (n,).

    Weights that average under 1 cannot be frequencies, so they are scaled up to average 1.
    """
    if sample_weight is None:
        return np.ones(rows, np.uint8)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(rows, sample_weight)
    weights = _as_vector(sample_weight, "sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({rows},)")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative at row {weights.argmin()}")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row")
    return np.asarray(as_frequencies(weights, np.ones(rows)))


def as_frequencies(weights: Floats, counts: Array) -> Array:
    """The weights of rows that occur `counts` times each, scaled to average at least 1."""
    total = (weights * counts).sum(axis=-1, keepdims=True)
    rows = (counts * (weights > 0)).sum(axis=-1, keepdims=True, dtype=np.float64)
    return weights * counts / (total / rows.clip(1)).clip(np.finfo(np.float64).tiny, 1)
