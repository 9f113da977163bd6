"""Ranking rows by their scores for a class, which is what AUC and ROC curves measure."""

import numpy as np

from manyfit.base.decisions import over_classes
from manyfit_kernels.shapes import Array

_NEARLY_CERTAIN = -1e-3  # Above this log posterior, one minus the posterior loses digits.


def log_odds(log_posterior: Array) -> Array:
    """Each class against the rest. Unlike the posterior, it still ranks rows that are near certain.

    Elsewhere it follows from the class's own posterior alone, so that equal posteriors tie.
    """
    xp = log_posterior.__array_namespace__()
    if log_posterior.shape[-1] == 2:
        return log_posterior - log_posterior[..., ::-1]
    certain = log_posterior > _NEARLY_CERTAIN
    others = xp.where(certain, -xp.inf, log_posterior)
    top = xp.maximum(over_classes(xp.maximum, others), np.finfo(np.float64).min)
    shares = xp.exp(others - top)
    with np.errstate(divide="ignore"):
        rest = top + xp.log(over_classes(xp.add, shares))
    return log_posterior - xp.where(certain, rest, xp.log(1 - xp.exp(others)))


def misranked(log_posterior: Array, y: Array, among: Array) -> Array:
    """The share of other classes' rows that outscore a row for its own class; ties count half.

    `among` weights the rows that it is ranked against. The mean over a class is one minus that
    class's AUC. It is NaN where there is no row of another class.
    """
    xp = log_posterior.__array_namespace__()
    loss = xp.zeros(log_posterior.shape[:2])
    edge = xp.ones((len(loss), 1), bool)
    with np.errstate(invalid="ignore"):
        scores = log_odds(log_posterior)
    for k in range(log_posterior.shape[-1]):
        order = xp.argsort(scores[..., k], axis=1)
        score = xp.take_along_axis(scores[..., k], order, axis=1)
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
