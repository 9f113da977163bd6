"""Curves that rescore the kept posteriors of one set of fits: ROC, and loss against cost ratio."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Floats, ratio_or_zero
from manyfit_kernels.scoring import log_odds


class Scores(NamedTuple):
    """Held-out log posteriors, one row for each time that a row of the table was scored."""

    rows: NDArray[np.int32]  # (m,)
    log_posterior: Floats  # (m, K)
    are_posteriors: bool  # if not they are decision values, which only rank the rows


class Roc(NamedTuple):
    false_positive_rate: Floats
    true_positive_rate: Floats
    area: float


class Curve(NamedTuple):
    """A learning curve: the measure and its 95% interval at each size of the training set."""

    rows: Floats
    error: Floats
    low: Floats
    high: Floats


def roc_curve(scores: Scores, y: NDArray[np.int32], weights: Floats, positive: int) -> Roc:
    with np.errstate(invalid="ignore"):
        odds = log_odds(scores.log_posterior)[:, positive]
    order = np.argsort(-odds)
    odds, is_positive = odds[order], y[scores.rows][order] == positive
    ends = np.flatnonzero(np.append(odds[1:] != odds[:-1], True))
    false, true = (
        np.append(0, np.cumsum(hits * weights[scores.rows][order])[ends])
        for hits in (~is_positive, is_positive)
    )
    # Points inside a straight run add nothing to the curve.
    corners = np.r_[
        True,
        np.diff(false)[1:] * np.diff(true)[:-1] != np.diff(false)[:-1] * np.diff(true)[1:],
        True,
    ]
    across, up = ratio_or_zero(false[corners], false[-1]), ratio_or_zero(true[corners], true[-1])
    return Roc(across, up, float(np.trapezoid(up, across)))


def sweep_costs(
    scores: Scores, y: NDArray[np.int32], weight: Floats, positive: int, ratios: Floats
) -> dict[str, list[float]]:
    """At each ratio, missing a row of class `positive` costs that much, and any other error 1."""
    n_classes = scores.log_posterior.shape[1]
    truth = y[scores.rows]
    cell_weight = ratio_or_zero(weight, np.bincount(scores.rows, minlength=len(y)))[scores.rows]
    in_class = np.bincount(truth, cell_weight, n_classes)
    share, is_positive = in_class / in_class.sum(), np.arange(n_classes) == positive
    rows = []
    for value in ratios:
        stakes = np.where(is_positive, value, 1.0)
        # When a class's errors all cost the same, least expected cost is most cost x posterior.
        answer = (scores.log_posterior + np.log(stakes)).argmax(axis=1)
        missed = ratio_or_zero(
            np.bincount(truth, cell_weight * (answer != truth), n_classes), in_class
        )
        alarms = cell_weight @ ((answer == positive) & (truth != positive))
        rows.append(
            {
                "ratio": value,
                "cost": share @ (stakes * missed),
                "error": share @ missed,
                "balanced_error": missed[in_class > 0].mean(),
                "missed": missed[positive],
                "false_alarms": float(ratio_or_zero(alarms, in_class[~is_positive].sum())),
            }
        )
    return {name: [row[name] for row in rows] for name in rows[0]}
