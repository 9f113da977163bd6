"""A plan's own splits, refitted by a plain loop or by an expert's NumPy, and scored."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn import metrics

from manyfit.evaluation.data import check_data
from manyfit.evaluation.plans.standard import MAIN, check_plan
from manyfit_kernels import get_backend

from peers import loops


class Splits(NamedTuple):
    weights: np.ndarray  # (B, n) how often each fit is trained on each row
    tested: np.ndarray  # (B, n) bool

    def cv(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """As scikit-learn takes them."""
        rows = np.arange(self.weights.shape[1])
        return [(rows.repeat(w), rows[t]) for w, t in zip(*self, strict=True)]


def splits_of(plan, x, y, groups=None, stream: str = MAIN) -> Splits:
    """Those that manyfit draws at seed 0, so that a peer's answer can be compared exactly."""
    data = check_data(x, y, groups, regression=y.dtype.kind == "f")
    draws = check_plan(plan).streams(data, 0)[stream]
    weights, tested, *_ = draws.draw(get_backend("c"), 0, np.arange(draws.count, dtype=np.uint32))
    return Splits(weights, weights == 0 if tested is None else tested)


def cv_of(plan, x, y, groups=None) -> Callable[[], list]:
    """The peer's splits. It runs a scikit-learn splitter as we do, and is handed any others."""
    if hasattr(plan, "get_n_splits"):
        return lambda: list(plan.split(x, y, groups))
    cv = splits_of(plan, x, y, groups).cv()
    return lambda: cv


def expert_error(rule: Callable, x, y, splits: Splits) -> float:
    predicted = loops.in_chunks(rule(x, y), splits.weights, loops.cached_replicates(x))
    return np.count_nonzero((predicted != y) & splits.tested) / np.count_nonzero(splits.tested)


class HeldOut(NamedTuple):
    """The held-out rows of all the fits, one fit after another."""

    rows: np.ndarray
    fit: np.ndarray
    predicted: np.ndarray  # answers, or posteriors with a column for each class


def held_out(fit: Callable, x, y, cv, posteriors: bool = False, weights=None) -> HeldOut:
    """`fit(x, y)` returns a fitted estimator, and takes the rows' `weights` if there are any."""
    predicted = []
    for train, test in cv:
        model = fit(x[train], y[train], *(() if weights is None else (weights[train],)))
        predicted.append((model.predict_proba if posteriors else model.predict)(x[test]))
    fits = np.repeat(np.arange(len(cv)), [len(test) for _, test in cv])
    return HeldOut(np.concatenate([test for _, test in cv]), fits, np.concatenate(predicted))


_OF_ANSWERS = {
    "error": metrics.zero_one_loss,
    "balanced_error": lambda *both, **how: 1 - metrics.balanced_accuracy_score(*both, **how),
    "f1": lambda *both, **how: metrics.f1_score(*both, labels=[1], average="macro", **how),
    "sensitivity": lambda *both, **how: metrics.recall_score(*both, average=None, **how)[1],
    "mcc": metrics.matthews_corrcoef,
    "squared_error": metrics.mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
}
_OF_POSTERIORS = {"brier": metrics.brier_score_loss, "log_loss": metrics.log_loss}


def needs_posteriors(measure: str) -> bool:
    return measure not in _OF_ANSWERS


def score(measure: str, y, found: HeldOut, weights=None) -> float:
    """Over all the held-out rows together, except that AUC is a mean over the fits."""
    truth, predicted = y[found.rows], found.predicted
    if measure == "auc":
        return _mean_auc(truth, found, weights)
    if measure in _OF_POSTERIORS:
        return _OF_POSTERIORS[measure](truth, predicted, sample_weight=weights)
    answers = predicted.argmax(axis=1) if predicted.ndim == 2 else predicted
    return _OF_ANSWERS[measure](truth, answers, sample_weight=weights)


def _mean_auc(truth, found: HeldOut, weights) -> float:
    areas, classes = [], found.predicted.shape[1]
    for rows in np.split(np.arange(len(truth)), np.flatnonzero(np.diff(found.fit)) + 1):
        own = None if weights is None else weights[rows]
        for k in range(classes == 2, classes):
            if 0 < np.count_nonzero(wanted := truth[rows] == k) < len(rows):
                scores = found.predicted[rows, k]
                areas.append(metrics.roc_auc_score(wanted, scores, sample_weight=own))
    return float(np.mean(areas))
