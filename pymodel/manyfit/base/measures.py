"""Measures. Each is a weighted mean of a loss on single rows, so one tally serves them all.

The loss functions use their input's namespace, so they run on the host or on a device.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Outcome, Table
from manyfit.base.decisions import check_costs, check_priors, over_classes
from manyfit.base.validation import check_option
from manyfit_kernels.shapes import Array

MEASURES = {
    "error": "error",
    "balanced_error": "balanced error",
    "cost": "expected cost",
    "log_loss": "log loss",
    "brier": "Brier score",
    "auc": "AUC",
    "squared_error": "squared error",
}
FROM_VOTES = ("error", "balanced_error", "cost")
FROM_POSTERIORS = ("log_loss", "brier", "auc")

LEAST_LOG = float(np.log(np.finfo(np.float64).eps))  # a posterior of 0 would make the mean infinite


class Output(IntEnum):
    """What a model can say about a row. Each serves wherever a lower one is needed."""

    ANSWERS = 0
    RANKS = 1  # scores that order the rows within each class
    POSTERIORS = 2


@dataclass(frozen=True, eq=False)
class Scoring:
    measure: str
    n_classes: int
    costs: NDArray[np.float64] | None = None
    priors: NDArray[np.float64] | None = None

    @property
    def shares(self) -> NDArray[np.float64] | None:
        """The weight of each class in the mean; None if every row counts the same."""
        if self.measure in ("balanced_error", "auc"):
            return np.full(self.n_classes, 1 / self.n_classes)
        return self.priors

    @property
    def matrix(self) -> NDArray[np.float64] | None:
        """The loss of [truth, answer], (K, K + 1). The last answer, none, costs the most."""
        if self.measure not in FROM_VOTES:
            return None
        costs = self.costs if self.measure == "cost" else None
        costs = 1 - np.eye(self.n_classes) if costs is None else costs
        return np.concatenate([costs, costs.max(axis=1, keepdims=True)], axis=1)

    def shown(self, loss: Any) -> Any:
        """The measure that a mean loss stands for."""
        return 1 - loss if self.measure == "auc" else loss

    def shown_interval(self, low: float, high: float) -> tuple[float, float]:
        low, high = sorted((float(self.shown(low)), float(self.shown(high))))
        return low, high


def check_scoring(measure: str | None, costs: Any, priors: Any, table: Table) -> Scoring:
    if measure is not None:
        check_option("measure", measure, MEASURES)
    if table.classes is None:
        if measure not in (None, "squared_error") or costs is not None or priors is not None:
            raise ValueError("a regressor is measured by 'squared_error', without costs or priors")
        return Scoring("squared_error", 0)
    if measure == "squared_error":
        raise ValueError("'squared_error' is for regressors; for a classifier use 'brier'")
    if measure == "cost" and costs is None:
        raise ValueError("the measure 'cost' needs costs=, a matrix of [truth, answer]")
    return Scoring(
        measure or ("error" if costs is None else "cost"),
        table.n_classes,
        check_costs(costs, table.classes),
        check_priors(priors, table.classes),
    )


def losses(measure: str, y: Array, outcome: Outcome, matrix: Array | None, among: Array) -> Array:
    """The loss on every row, (B, n): uint8 for an error, else float64.

    Only AUC reads `among`, the weights of the rows that a row is ranked against.
    """
    predicted = outcome.predicted
    xp = predicted.__array_namespace__()
    if measure in ("error", "balanced_error"):
        return (predicted != y.astype(predicted.dtype)).view(np.uint8)
    if measure == "cost":
        return xp.asarray(matrix)[y, predicted]
    if measure == "squared_error":
        return (predicted - y) ** 2
    log_posterior: Array = outcome.log_posterior
    if measure == "auc":
        return _misranked(log_posterior, y, among)
    n_classes = log_posterior.shape[-1]
    truth = y[..., None] == xp.arange(n_classes)
    if measure == "log_loss":
        own = over_classes(xp.add, xp.where(truth, log_posterior, 0.0))[..., 0]
        return -xp.maximum(own, LEAST_LOG)
    squares = over_classes(xp.add, (xp.exp(log_posterior) - truth) ** 2)[..., 0]
    return squares / 2 if n_classes == 2 else squares


def log_odds(log_posterior: Array, k: int) -> Array:
    """Class k against the rest. Unlike the posterior, it still ranks rows that are near certain."""
    xp = log_posterior.__array_namespace__()
    others = xp.delete(log_posterior, k, axis=-1)
    with np.errstate(invalid="ignore"):
        return log_posterior[..., k] - over_classes(xp.logaddexp, others)[..., 0]


def _misranked(log_posterior: Array, y: Array, among: Array) -> Array:
    """The share of other classes' rows that outscore a row for its own class; ties count half.

    Its mean over a class is one minus that class's AUC. NaN where there is no other class.
    """
    xp = log_posterior.__array_namespace__()
    loss = xp.zeros(log_posterior.shape[:2])
    edge = xp.ones((len(loss), 1), bool)
    for k in range(log_posterior.shape[-1]):
        score = log_odds(log_posterior, k)
        order = xp.argsort(score, axis=1)
        score = xp.take_along_axis(score, order, axis=1)
        rivals = xp.take_along_axis((among * (y != k)).astype(xp.float64), order, axis=1)
        up_to = xp.cumsum(rivals, axis=1)
        total = up_to[:, -1:]
        steps = score[:, 1:] != score[:, :-1]
        below = xp.where(xp.concatenate([edge, steps], axis=1), up_to - rivals, 0.0)
        level = xp.where(xp.concatenate([steps, edge], axis=1), up_to, total)
        below = xp.maximum.accumulate(below, axis=1)
        level = xp.minimum.accumulate(level[:, ::-1], axis=1)[:, ::-1]
        share = 1 - (below + level) / (2 * xp.where(total > 0, total, xp.nan))
        loss = xp.where(y == k, xp.take_along_axis(share, xp.argsort(order, axis=1), axis=1), loss)
    return loss


def no_information(scoring: Scoring, y: NDArray[Any], fit: Outcome) -> float:
    """The mean loss of one fit if its predictions were paired with the targets at random."""
    if scoring.measure == "auc":
        return 0.5
    predicted = fit.predicted[0]
    if scoring.measure == "squared_error":
        return float(y.var() + predicted.var() + (y.mean() - predicted.mean()) ** 2)
    n_classes, matrix, shares = scoring.n_classes, scoring.matrix, scoring.shares
    if shares is None:
        shares = np.bincount(y, minlength=n_classes) / len(y)
    if matrix is not None:
        answers = np.bincount(predicted % (n_classes + 1), minlength=n_classes + 1) / len(y)
        return float(shares @ matrix @ answers)
    as_class = [np.full_like(y, k) for k in range(n_classes)]
    means = [losses(scoring.measure, truth, fit, None, None).mean() for truth in as_class]
    return float(shares @ means)
