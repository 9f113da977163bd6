"""The kernels for decisions and measures, against the array namespace of their input.

JAX compiles these very functions, and NumPy runs them where the C twins are not built.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from manyfit_kernels.codes import MAX_CLASSES, NO_CLASS
from manyfit_kernels.shapes import Array, check_integer, check_shape

NEARLY_CERTAIN = -1e-3  # Above this log posterior, one minus the posterior loses digits.
LEAST_LOG = math.log(np.finfo(np.float64).eps)  # A posterior of 0 would make a mean infinite.
_SLACK = 1e-9  # Three votes of five must reach a threshold of 0.6, however they are rounded.
_FEW_CLASSES = 12


class Classified(NamedTuple):
    predicted: Array  # (B, m) int16; NO_CLASS where a row is rejected or has a NaN
    log_posterior: Array | None  # (B, m, K), if asked for


def scores_shape(scores: Array, y: Array | None = None) -> tuple[int, int, int]:
    """Check scores (B, m, K), and any true classes (m,) or (B, m)."""
    if scores.ndim != 3 or not 1 <= scores.shape[2] <= MAX_CLASSES:
        raise ValueError(
            f"the scores have shape {tuple(scores.shape)}; expected (replicates, rows, classes)"
        )
    batch, rows, classes = scores.shape
    if y is not None:
        check_shape("y", y, (rows,), (batch, rows))
        check_integer("y", y)
    return batch, rows, classes


def over_classes(combine: np.ufunc, values: Array) -> Array:
    """Reduce the last axis to length 1. If it is short, slices are far quicker than a reduction."""
    if values.shape[-1] > _FEW_CLASSES:
        return combine.reduce(values, axis=-1, keepdims=True)
    return reduce(combine, (values[..., k : k + 1] for k in range(values.shape[-1])))


def log_priors(class_weight: Array, priors: Array | None) -> Array:
    """(B, K), from each replicate's weight in each class, and any given priors (K,).

    An absent class is ruled out. If only absent classes have a prior above 0, the training shares
    stand in.
    """
    xp, prior = class_weight.__array_namespace__(), class_weight
    if priors is not None:
        prior = xp.where(class_weight > 0, priors, 0.0)
        prior = xp.where(over_classes(xp.add, prior) > 0, prior, class_weight)
    with np.errstate(divide="ignore"):
        return xp.log(prior)


def classify(
    log_density: Array,
    log_prior: Array,
    costs: Array | None = None,
    reject: float | None = None,
    posteriors: bool = False,
) -> Classified:
    """Bayes' rule on log densities (B, m, K) and log priors (B, K), and the cheapest answer.

    Both may be off by a constant. `costs` (K, K) are by truth and answer, and a row whose top
    posterior is below `reject` gets no class. A row that no class explains gets the priors.
    """
    xp, (batch, _, classes) = log_density.__array_namespace__(), scores_shape(log_density)
    check_shape("log_prior", log_prior, (batch, classes))
    with np.errstate(divide="ignore", invalid="ignore"):
        prior = log_prior[:, None]
        joint = xp.where(prior > -xp.inf, log_density + prior, -xp.inf)
        joint = xp.where(over_classes(xp.maximum, joint) == -xp.inf, prior, joint)
        joint -= over_classes(xp.maximum, joint)
        if not posteriors and costs is None and reject is None:
            return Classified(_first_largest(joint)[..., 0], None)
        odds = xp.exp(joint)
        total = over_classes(xp.add, odds)
        answer = _first_largest(joint if costs is None else -_expected_costs(odds, costs))
        if reject is not None:
            answer = xp.where((reject - _SLACK) * total <= 1, answer, NO_CLASS)
        return Classified(answer[..., 0], joint - xp.log(total) if posteriors else None)


def _expected_costs(odds: Array, costs: Array) -> Array:
    check_shape("costs", costs, odds.shape[-1:] * 2)
    if len(costs) > _FEW_CLASSES:
        return odds @ costs
    return sum(odds[..., k : k + 1] * costs[k] for k in range(len(costs)))


def _first_largest(gain: Array) -> Array:
    """Its class, (B, m, 1), by reductions that vectorise where argmax does not."""
    xp, classes = gain.__array_namespace__(), gain.shape[-1]
    countdown = xp.arange(classes, 0, -1, dtype=xp.int16)
    from_end = over_classes(xp.maximum, (gain == over_classes(xp.maximum, gain)) * countdown)
    return xp.where(from_end > 0, classes - from_end, NO_CLASS)


def posterior_losses(log_posterior: Array, y: Array, brier: bool = False) -> Array:
    """Each row's log loss, (B, m), or the squared distance of its posteriors from the truth."""
    xp = log_posterior.__array_namespace__()
    truth = y[..., None] == xp.arange(scores_shape(log_posterior, y)[2])
    if brier:
        return over_classes(xp.add, (xp.exp(log_posterior) - truth) ** 2)[..., 0]
    own = over_classes(xp.add, xp.where(truth, log_posterior, 0.0))[..., 0]
    return -xp.maximum(own, LEAST_LOG)


def log_odds(log_posterior: Array) -> Array:
    """Each class against the rest. Unlike the posterior, it still ranks rows that are near certain.

    Elsewhere it follows from the class's own posterior alone, so that equal posteriors tie.
    """
    xp = log_posterior.__array_namespace__()
    with np.errstate(divide="ignore", invalid="ignore"):
        if log_posterior.shape[-1] == 2:
            return ranking_scores(log_posterior)
        against = xp.log(1 - xp.exp(log_posterior))
        certain = log_posterior > NEARLY_CERTAIN
        return xp.where(certain, ranking_scores(log_posterior), log_posterior - against)


def ranking_scores(log_posterior: Array) -> Array:
    """Scores that order the rows as `log_odds` does, for fewer logarithms."""
    xp = log_posterior.__array_namespace__()
    with np.errstate(divide="ignore", invalid="ignore"):
        if log_posterior.shape[-1] == 2:
            return log_posterior - log_posterior[..., ::-1]
        certain = log_posterior > NEARLY_CERTAIN
        others = xp.where(certain, -xp.inf, log_posterior)
        top = xp.maximum(over_classes(xp.maximum, others), xp.finfo(others.dtype).min)
        rest = top + xp.log(over_classes(xp.add, xp.exp(others - top)))
        return xp.where(certain, log_posterior - rest, log_posterior)


def check_weightings(among: Array, batch: int, rows: int) -> int:
    weightings: int = max(among.shape[1], 1) if among.ndim == 3 else 1
    check_shape("among", among, (batch, weightings, rows))
    return weightings


def misranked(log_posterior: Array, y: Array, among: Array) -> Array:
    """The share of other classes' rows that outscore a row for its own class, (B, S, m).

    `among` (B, S, m) holds S weightings of the rows that it is ranked against. Ties count half, so
    the mean over a class is one minus that class's AUC. The share is NaN where no other class has
    weight. It may be anything for a row whose S weights are all counts of 0.
    """
    xp, (batch, rows, classes) = log_posterior.__array_namespace__(), scores_shape(log_posterior, y)
    edge = xp.ones((batch, 1, 1), bool)
    loss = xp.zeros((batch, check_weightings(among, batch, rows), rows), log_posterior.dtype)
    scores, y = ranking_scores(log_posterior).mT, xp.atleast_2d(y)[:, None]
    scores = xp.where(xp.isnan(scores), -xp.inf, scores)
    for k in range(classes if rows else 0):
        order = xp.argsort(scores[:, k : k + 1], axis=2)
        score = xp.take_along_axis(scores[:, k : k + 1], order, axis=2)
        rivals = xp.take_along_axis((among * (y != k)).astype(loss.dtype), order, axis=2)
        up_to = xp.cumsum(rivals, axis=2)
        total = up_to[..., -1:]
        steps = score[..., 1:] != score[..., :-1]
        below = xp.where(xp.concatenate([edge, steps], axis=2), up_to - rivals, 0.0)
        level = xp.where(xp.concatenate([steps, edge], axis=2), up_to, total)
        below = xp.maximum.accumulate(below, axis=2)
        level = xp.minimum.accumulate(level[..., ::-1], axis=2)[..., ::-1]
        share = 1 - (below + level) / (2 * xp.where(total > 0, total, xp.nan))
        loss = xp.where(y == k, xp.take_along_axis(share, xp.argsort(order, axis=2), axis=2), loss)
    return loss


def check_totals(values: Array, weights: Array) -> None:
    if values.ndim != 2:
        raise ValueError(f"values has shape {tuple(values.shape)}; expected (replicates, rows)")
    check_shape("weights", weights, tuple(values.shape))


def row_totals(values: Array, weights: Array) -> Array:
    """Each row's weighted sum over the replicates: (B, m) gives (m,). A weight of 0 hides a NaN."""
    check_totals(values, weights)
    return (values.__array_namespace__().where(weights == 0, 0.0, values) * weights).sum(axis=0)
