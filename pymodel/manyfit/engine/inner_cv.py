"""Keeping units on one side of the splits that another library's estimator makes for itself.

Otherwise a search inside a bootstrap sample would choose whatever memorises best. The estimator
with the `cv` may lie deep inside others, which transform, select and resample the rows on the way
down and pass no row numbers along. So every estimator on that way is given a subclass whose `fit`
first works out which of its parent's rows it has received.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, partial, wraps
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from joblib import parallel_config
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator

from manyfit.base.batch import Floats, Indices, Units
from manyfit.base.estimators import BatchedModel

T = TypeVar("T")
Split = tuple[Indices, Indices]


def parts_of(value: object) -> Iterator[BaseEstimator]:
    """Every estimator in `value`, at any depth, but for a frozen one: `clone` shares those."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from parts_of(item)
    elif isinstance(value, BaseEstimator) and type(value).__name__ != "FrozenEstimator":
        yield value
        yield from parts_of(value.get_params(deep=False))


def follow_rows(estimator: BaseEstimator, rows_are_joined: bool) -> bool:
    """Prepare a clone for `fitting_on`. Returns False, and leaves it alone, if there is no need."""
    parts = list(parts_of(estimator))
    samplers = [part for part in parts if hasattr(part, "fit_resample")]
    holders = [part for part in parts if any(map(_splits_rows, parts_of(part)))]
    if not holders or not (rows_are_joined or samplers):
        return False
    for part in {id(part): part for part in holders + samplers}.values():
        part.__class__ = _followed(part.__class__)
        if getattr(part, "memory", None) is not None:  # A cached step would skip its `fit`.
            part.memory = None
    return True


@dataclass
class _Rows:
    """The rows that an estimator is being fitted on."""

    x: Any
    source: Indices  # The table's row that each came from. A made-up row has a higher number.
    units: Units  # of the table
    has_classes: bool
    in_order: bool = True  # Whether the estimator hands every row to its parts, in this order.
    trains: list[Indices] = field(default_factory=list)  # its own inner training sets

    @property
    def unit(self) -> Indices:
        known = self.source < len(self.units.of_row)
        return np.where(known, self.units.of_row[self.source * known], self.source)

    @property
    def are_joined(self) -> bool:
        return len(np.unique(self.unit)) < len(self.source)


_current: ContextVar[_Rows] = ContextVar("rows")


@contextmanager
def fitting_on(x: object, rows: Indices, units: Units, has_classes: bool) -> Iterator[None]:
    """Inside this block, a prepared estimator is fitted on `x`, which holds these table rows."""
    # A worker of joblib's would not see which rows are current.
    with parallel_config("sequential"), _entering(_Rows(x, rows, units, has_classes)):
        yield


@contextmanager
def _entering(rows: _Rows) -> Iterator[None]:
    token = _current.set(rows)
    try:
        yield
    finally:
        _current.reset(token)


def _splits_rows(part: BaseEstimator) -> bool:
    return _takes_groups(part) or _plain_cv(part) is not None


def _takes_groups(part: BaseEstimator) -> bool:
    return isinstance(part, BatchedModel) and "groups" in inspect.signature(part.fit).parameters


def _plain_cv(part: BaseEstimator) -> Any:
    """The estimator's number of folds or its splitter; None if its `cv` means anything else."""
    cv = vars(part).get("cv", "")
    if "cv_object" not in getattr(part, "_parameter_constraints", {}).get("cv", ["cv_object"]):
        return None  # It would refuse a list of splits.
    if cv is None:
        # scikit-learn reads None as five folds, except that ridge regression leaves one out.
        homes = [kind.__module__ for kind in type(part).__mro__ if "cv" in _arguments(kind)]
        is_five = homes and homes[-1].startswith("sklearn.") and "ridge" not in homes[-1]
        return 5 if is_five else None
    if isinstance(cv, Integral):
        return cv if int(cv) > 1 else None
    return cv if hasattr(cv, "get_n_splits") and not hasattr(cv, "test_fold") else None


def _arguments(kind: type) -> Mapping[str, object]:
    return inspect.signature(vars(kind)["__init__"]).parameters if "__init__" in vars(kind) else {}


@cache
def _followed(kind: type) -> type:
    names = ("fit", "fit_transform", "fit_resample")
    methods = {name: _Following(kind, name) for name in names if hasattr(kind, name)}
    return type(kind.__name__, (kind,), {"__module__": kind.__module__, **methods})


@dataclass(eq=False)
class _Following:
    """A fitting method that follows the rows. Like the original, it may exist on some instances."""

    kind: type
    name: str

    def __get__(self, part: BaseEstimator | None, owner: type) -> Callable[..., Any]:
        original: Callable[..., Any] = inspect.getattr_static(self.kind, self.name).__get__(
            part, owner
        )

        @wraps(original)
        def method(*arguments: Any, **options: Any) -> Any:
            if part is None:  # It was looked up on the class.
                return self.__get__(arguments[0], owner)(*arguments[1:], **options)
            return _fit(part, original, self.name == "fit_resample", *arguments, **options)

        return method


def _fit(
    part: BaseEstimator,
    fit: Callable[..., Any],
    resamples: bool,
    X: Any,
    *more: Any,
    **options: Any,
) -> Any:
    parent, y = _current.get(), more[0] if more else options.get("y", ())
    in_order = any(name in vars(part) for name in ("steps", "transformers", "transformer_list"))
    rows = replace(parent, x=X, source=_trace(X, parent), in_order=in_order, trains=[])
    if _takes_groups(part) and len(more) < 3 and options.get("groups") is None:
        options["groups"] = Units.of(rows.unit, rows.units.given)
    with _entering(rows):
        result = _with_splits(
            part, _unit_splits(_plain_cv(part), rows, y), partial(fit, X, *more, **options)
        )
    if resamples and parent.in_order:
        kept = getattr(part, "sample_indices_", ())
        is_known = len(kept) == result[0].shape[0]
        source = rows.source[kept] if is_known else _match(result[0], rows, (y, result[1]))
        parent.x, parent.source = result[0], source
    return result


def _with_splits(part: BaseEstimator, splits: list[Split], fit: Callable[[], T]) -> T:
    if not splits:
        return fit()
    own, part.cv = part.cv, splits
    _current.get().trains = [train for train, _ in splits]
    try:
        return fit()
    except (TypeError, ValueError):
        # Outside scikit-learn, a `cv` that is a number may accept nothing else.
        if type(part).__module__.startswith("sklearn.") or not isinstance(own, Integral):
            raise
    finally:
        part.cv = own  # The list is for these rows alone, and a part may be fitted again.
    return fit()


def _trace(x: Any, parent: _Rows) -> Indices:
    """The table's row behind each row of `x`, which `parent` has handed to one of its parts."""
    count = x.shape[0] if hasattr(x, "shape") else len(x)
    as_many = count == len(parent.source)
    if x is parent.x or (as_many and parent.in_order):
        return parent.source
    ours, theirs = _comparable(x, parent.x)
    keys, known = _keys(ours), _keys(theirs)
    for rows in (np.arange(len(known)), *parent.trains):
        if np.array_equal(keys, known[rows]):
            return np.take(parent.source, rows)
    found = np.isin(keys, known)
    if as_many and not found.all():
        return parent.source
    if found.any():
        return _match(x, parent)
    if parent.units.are_groups:
        raise ValueError(
            "an estimator both transforms the rows and takes a subset of them, so a search "
            "inside it cannot tell which group each row is in; move the transformation into a "
            "Pipeline"
        )
    return _unused(parent) + np.unique(keys, return_inverse=True)[1]


def _match(x: Any, parent: _Rows, labels: tuple[ArrayLike, ArrayLike] | None = None) -> Indices:
    """Match rows by value. One that a sampler made up joins the nearest row of its class."""
    ours, theirs = _comparable(x, parent.x)
    if labels is not None:
        codes = np.unique(np.concatenate([np.ravel(y) for y in labels]), return_inverse=True)[1]
        apart = codes * (1 + 2 * np.abs(np.nan_to_num(theirs)).sum(axis=1).max())
        theirs, ours = np.c_[theirs, apart[: len(theirs)]], np.c_[ours, apart[len(theirs) :]]
    keys, (known, first) = _keys(ours), np.unique(_keys(theirs), return_index=True)
    place = np.searchsorted(known, keys).clip(max=len(known) - 1)
    source, made_up = parent.source[first[place]], np.flatnonzero(known[place] != keys)
    if made_up.size and parent.are_joined:
        from sklearn.metrics import pairwise_distances_argmin

        nearest = pairwise_distances_argmin(np.nan_to_num(ours[made_up]), np.nan_to_num(theirs))
        source[made_up] = parent.source[nearest]
    else:
        source[made_up] = _unused(parent) + np.arange(made_up.size)
    return np.asarray(source)


def _unused(rows: _Rows) -> int:
    return max(len(rows.units.of_row), int(rows.source.max()) + 1)


def _comparable(x: object, parent: object) -> tuple[Floats, Floats]:
    """Both tables as numbers, on the same columns if `x` has only some, as bagging gives it."""
    ours, theirs = _numbers(x), _numbers(parent)
    if ours.shape[1] < theirs.shape[1]:
        places = [
            max(range(theirs.shape[1]), key=lambda j: np.isin(values, theirs[:, j]).sum())
            for values in ours.T
        ]
        theirs = theirs[:, places]
    return ours, theirs


def _numbers(x: Any) -> Floats:
    """Rounded to float32, as some estimators hand their rows on. Text stands as its hash."""
    import pandas as pd

    if issparse(x):
        x = x @ np.random.default_rng(0).normal(size=(x.shape[1], min(x.shape[1], 32)))
    cells = np.asarray(x).reshape(len(x), -1)
    if cells.dtype.kind not in "biuf":
        hashes = pd.util.hash_array(cells.astype(str).astype(object).ravel()) >> 40
        numbers = pd.to_numeric(pd.Series(cells.ravel()), errors="coerce").to_numpy(np.float64)
        cells = np.where(np.isnan(numbers), hashes, numbers).reshape(cells.shape)
    return np.asarray(cells.astype(np.float32), np.float64)


def _keys(values: Floats) -> NDArray[np.uint64]:
    import pandas as pd

    return np.asarray(pd.util.hash_pandas_object(pd.DataFrame(values + 0.0), index=False))


def _unit_splits(cv: Any, rows: _Rows, y: ArrayLike) -> list[Split]:
    """Splits like those of `cv` that divide no unit; none if `cv` itself will do."""
    from sklearn import model_selection as selection

    wants_groups = "Group" in type(cv).__name__
    if cv is None or not (rows.units.given if wants_groups else rows.are_joined):
        return []
    has_labels = np.shape(y) == rows.source.shape
    labels = np.asarray(y) if has_labels else np.zeros(len(rows.source))
    stratify = rows.has_classes and has_labels
    unit, count = rows.unit, len(np.unique(rows.unit))
    if isinstance(cv, Integral) or type(cv) in (selection.KFold, selection.StratifiedKFold):
        folds = min(getattr(cv, "n_splits", cv), count)
        if rows.units.are_groups:
            wants_groups = True
            cv = (selection.StratifiedGroupKFold if stratify else selection.GroupKFold)(folds)
        elif isinstance(cv, Integral):
            cv = (selection.StratifiedKFold if stratify else selection.KFold)(folds)
    # A splitter that knows of groups sees each distinct row once, and any other each unit once.
    _, first, item = np.unique(
        rows.source if wants_groups else unit, return_index=True, return_inverse=True
    )
    splits = cv.split(first[:, None], labels[first], unit[first] if wants_groups else None)
    return [
        (np.flatnonzero(np.isin(item, train)), np.flatnonzero(np.isin(item, test)))
        for train, test in splits
    ]
