"""Other libraries' estimators, fitted one replicate at a time on the repeated rows."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from manyfit.base.batch import Batch, Effort, Table
from manyfit.engine.pool import one_openmp_thread
from manyfit.evaluation.refit.refitters import Refits, Refitter, Scores, cause_of, failed_outcome
from manyfit_kernels import Backend, Purpose, Status
from manyfit_kernels.cancellation import current_flag

_lock = threading.Lock()
_locked: ContextVar[bool] = ContextVar("locked", default=False)


class Fitted(NamedTuple):
    estimator: Any
    x: Any  # all rows, as the estimator takes them


def foreign_effort(table: Table) -> Effort:
    """A guess: a scikit-learn fit takes a millisecond or more, however small the table."""
    cells = table.rows * max(table.columns, 10)
    return Effort(max(1e8, 1e4 * cells), 8 * table.rows * (table.n_classes + 2))


def scores_of(estimator: Any) -> Scores:
    if hasattr(estimator, "predict_proba"):
        return "posteriors"
    return "ranks" if hasattr(estimator, "decision_function") else None


@dataclass(frozen=True, eq=False)
class OneByOne(Refitter):
    estimator: Any
    given: Any

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool) -> Refits:
        table, weights = batch.table, np.asarray(batch.weights)
        outcome = failed_outcome(batch.size, table, posteriors)

        def predict(replicate: int, fitted: Fitted) -> None:
            rows = np.flatnonzero((weights[replicate] == 0) | (not batch.held_out_only))
            if rows.size:
                x = _safe_indexing(fitted.x, rows)
                outcome.predicted[replicate, rows] = _predict(fitted.estimator, x, table)
                if outcome.log_posterior is not None:
                    outcome.log_posterior[replicate, rows] = _scores(fitted.estimator, x, table)

        status, causes = fit_each(self.estimator, self.given, kernels, batch, predict)
        return Refits(outcome._replace(status=status), causes)


def fit_each(
    estimator: Any, given: Any, kernels: Backend, batch: Batch, use: Callable[[int, Fitted], None]
) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """Fit a clone to each replicate and hand it to `use`. Returns statuses and failures."""
    table, weights = batch.table, np.asarray(batch.weights).astype(np.intp)
    seeds = np.asarray(kernels.random_bits(batch.seed, batch.replicates, 1, Purpose.START))[:, 0]
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    pairwise = hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise
    status, causes = np.zeros(batch.size, np.int32), []
    for replicate, seed in enumerate((seeds >> 1).tolist()):
        x = given if table.x.ndim == 2 else _framed(table.x[replicate], given)
        y = table.y[replicate] if table.y.ndim == 2 else table.y
        rows = np.repeat(np.arange(table.rows), weights[replicate])
        with _alone() as caught:
            try:
                model = clone(estimator)
                if unseeded:
                    model.set_params(**dict.fromkeys(unseeded, seed))
                _mend_inner_splits(model, rows, y, table, seed)
                targets = y[rows] if table.classes is None else table.classes[y[rows]]
                if pairwise:  # its columns stand for the training rows
                    x = _safe_indexing(x, rows, axis=1)
                model.fit(_safe_indexing(x, rows), targets)
                use(replicate, Fitted(model, x))
            except CancelledError:
                raise
            except Exception as error:
                status[replicate] = Status.NONFINITE
                causes.append(cause_of(error))
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            status[replicate] |= Status.UNCONVERGED
        if table.classes is not None and not np.bincount(y[rows], None, table.n_classes).all():
            status[replicate] |= Status.CLASS_ABSENT
    return status, tuple(dict.fromkeys(causes))


@contextmanager
def _alone() -> Iterator[list[warnings.WarningMessage]]:
    """One fit at a time in a process: libsvm's generator and the warning filters are global."""
    with nullcontext() if _locked.get() else _lock:
        if (flag := current_flag.get()) and flag.word[0]:
            raise CancelledError
        token = _locked.set(True)
        try:
            with warnings.catch_warnings(record=True) as caught, one_openmp_thread():
                warnings.simplefilter("always")
                yield caught
        finally:
            _locked.reset(token)


def _framed(x: NDArray[np.float64], given: Any) -> Any:
    return type(given)(x, columns=given.columns) if hasattr(given, "iloc") else x


def _mend_inner_splits(
    model: Any, rows: NDArray[np.intp], y: NDArray[Any], table: Table, seed: int
) -> None:
    """Make an estimator's own cross-validation keep copies of a row, and groups, on one side.

    Otherwise a search inside a bootstrap sample would choose whatever memorises best.
    """
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            _mend_inner_splits(step, rows, y, table, seed)
        return
    cv = getattr(model, "cv", "")
    if not (cv is None or isinstance(cv, int | np.integer) or hasattr(cv, "get_n_splits")):
        return
    if getattr(cv, "random_state", 0) is None:
        cv = model.cv = copy(cv)
        model.cv.random_state = seed
    distinct, original = np.unique(rows, return_inverse=True)
    if len(distinct) == len(rows) and table.groups is None:
        return
    groups = None if table.groups is None else table.groups[distinct]
    splitter = _inner_splitter(cv, table)
    model.cv = [
        tuple(np.flatnonzero(np.isin(original, side)) for side in sides)
        for sides in splitter.split(distinct[:, None], y[distinct], groups)
    ]


def _inner_splitter(cv: Any, table: Table) -> Any:
    from sklearn import model_selection as selection

    folds = 5 if cv is None else cv
    if not isinstance(folds, int | np.integer):
        if table.groups is None or "Group" in type(cv).__name__:
            return cv
        folds = getattr(cv, "n_splits", 5)
    if table.classes is None:
        return selection.KFold(folds) if table.groups is None else selection.GroupKFold(folds)
    if table.groups is None:
        return selection.StratifiedKFold(folds)
    return selection.StratifiedGroupKFold(folds)


def _predict(model: Any, x: Any, table: Table) -> NDArray[Any]:
    predicted = np.asarray(model.predict(x)).ravel()
    if table.classes is None:
        if not np.isfinite(predicted).all():
            raise ValueError("the model predicted NaN or infinity")
        return predicted
    # Anything that is not a class, such as None for a rejected row, is no answer.
    return _places(predicted, table.classes)


def _places(labels: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.intp]:
    place_of = {label: place for place, label in enumerate(classes.tolist())}
    return np.array([place_of.get(label, -1) for label in labels.tolist()], np.intp)


def _scores(model: Any, x: Any, table: Table) -> NDArray[np.float64]:
    """Log posteriors, or decision values scaled like them, with a column for every class."""
    assert table.classes is not None
    if hasattr(model, "predict_proba"):
        with np.errstate(divide="ignore"):
            known = np.log(model.predict_proba(x))
    else:
        values = model.decision_function(x)
        known = log_softmax(np.c_[0 * values, values] if values.ndim == 1 else values, axis=1)
    if np.isnan(known).any():
        raise ValueError("the model's posteriors contain NaN")
    scores = np.full((len(known), table.n_classes), -np.inf)
    scores[:, _places(np.asarray(model.classes_), table.classes)] = known
    return scores
