"""The kernels for decisions and measures, against the array namespace of their input.

NumPy runs them where the C twins are not built, and JAX compiles all but `misranked`.
"""

import math
import operator
from functools import reduce
from typing import NamedTuple

import numpy as np

from manyfit_kernels.codes import MAX_CLASSES, NO_CLASS
from manyfit_kernels.shapes import Array, check_integer, check_shape

NEARLY_CERTAIN = -1e-3  # Above this log posterior, one minus the posterior loses digits.
LEAST_LOG = math.log(np.finfo(np.float64).eps)  # A posterior of 0 would make a mean infinite.
_SLACK = 1e-9  # Three votes of five must reach a threshold of 0.6, however they are rounded.
_FEW_CLASSES = 12
_FEW_ANSWERS = 8  # Up to this many classes, a pass for each beats scattered additions.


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


def _each_class(values: Array) -> list[Array]:
    """Slices of (..., K, m). For a few classes, they are quicker than a reduction.

    The classes are kept off the last axis, where so few values would leave the vectors empty.
    """
    return [values[..., k : k + 1, :] for k in range(values.shape[-2])]


def _total(values: Array) -> Array:
    """The sum over the classes of (..., K, m), as (..., 1, m)."""
    if values.shape[-2] > _FEW_CLASSES:
        return values.sum(axis=-2, keepdims=True)
    return reduce(operator.add, _each_class(values))


def _largest(values: Array) -> Array:
    """The largest over the classes. It may pass over a NaN."""
    if values.shape[-2] > _FEW_CLASSES:
        return values.max(axis=-2, keepdims=True)
    return reduce(lambda a, b: _in_order(a, b)[1], _each_class(values))


def _in_order(a: Array, b: Array) -> tuple[Array, Array]:
    """XLA's minimum and maximum take several instructions each, for NaN and the sign of 0."""
    xp = a.__array_namespace__()
    return xp.where(a < b, a, b), xp.where(a > b, a, b)


def _total_odds(joint: Array) -> Array:
    """The sum of exp(joint) over the classes. The largest is 0, so it needs no exponential."""
    xp = joint.__array_namespace__()
    if joint.shape[-2] > _FEW_CLASSES:
        return _total(xp.exp(joint))
    (leader, *others), total = _each_class(joint), 0.0
    for other in others:
        follower, leader = _in_order(leader, other)
        total = total + xp.exp(follower)
    return xp.ones_like(leader) + total


def _log_of_total(total: Array) -> Array:
    """XLA vectorises log only in float32, from which one step of second order gives float64."""
    xp = total.__array_namespace__()
    if xp is np:
        return np.log(total)
    rough = xp.log(total.astype(np.float32)).astype(total.dtype)
    miss = total * xp.exp(-rough) - 1
    return rough + miss * (1 - miss / 2)


def log_priors(class_weight: Array, priors: Array | None) -> Array:
    """(B, K), from each replicate's weight in each class, and any given priors (K,).

    An absent class is ruled out. If only absent classes have a prior above 0, the training shares
    stand in.
    """
    xp, prior = class_weight.__array_namespace__(), class_weight
    if priors is not None:
        prior = xp.where(class_weight > 0, priors, 0.0)
        prior = xp.where(prior.any(axis=1, keepdims=True), prior, class_weight)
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
        prior = log_prior[..., None]
        joint = xp.where(prior > -xp.inf, log_density.mT + prior, -xp.inf)
        # A NaN or an infinite density leaves the whole row undefined.
        top = xp.where(_total(joint) < xp.inf, _largest(joint), xp.nan)
        joint = xp.where(top == -xp.inf, prior - prior.max(axis=1, keepdims=True), joint - top)
        answer = _first_zero(joint) if costs is None else _cheapest(joint, costs)
        if not posteriors and reject is None:
            return Classified(answer[:, 0], None)
        total = _total_odds(joint)
        if reject is not None:
            answer = xp.where((reject - _SLACK) * total <= 1, answer, NO_CLASS)
        return Classified(answer[:, 0], (joint - _log_of_total(total)).mT if posteriors else None)


def _cheapest(joint: Array, costs: Array) -> Array:
    """The first answer of least expected cost, (B, 1, m)."""
    xp, classes = joint.__array_namespace__(), joint.shape[1]
    check_shape("costs", costs, (classes, classes))
    if classes > _FEW_CLASSES:
        gain = -costs.T @ xp.exp(joint)
        return _first_zero(gain - _largest(gain))
    # With no axis for the answers, XLA takes a row from its densities to its class in one pass.
    odds = [xp.exp(each) for each in _each_class(joint)]
    least, choice = xp.inf, xp.full(odds[0].shape, NO_CLASS, xp.int16)
    for answer in range(classes):
        cost = sum(each * costs[k, answer] for k, each in enumerate(odds))
        choice, least = xp.where(cost < least, answer, choice), _in_order(cost, least)[0]
    return choice


def _first_zero(values: Array) -> Array:
    """Its class, (B, 1, m), by steps that vectorise where argmax does not."""
    xp, classes = values.__array_namespace__(), values.shape[1]
    if classes > _FEW_CLASSES:
        from_end = _largest((values == 0) * xp.arange(classes, 0, -1, dtype=xp.int16)[:, None])
        return xp.where(from_end > 0, classes - from_end, NO_CLASS)
    choice = xp.full(values[:, :1].shape, NO_CLASS, xp.int16)
    for k, each in reversed(list(enumerate(_each_class(values)))):
        choice = xp.where(each == 0, k, choice)
    return choice


def posterior_losses(log_posterior: Array, y: Array, brier: bool = False) -> Array:
    """Each row's log loss, (B, m), or the squared distance of its posteriors from the truth."""
    xp = log_posterior.__array_namespace__()
    truth = y[..., None, :] == xp.arange(scores_shape(log_posterior, y)[2])[:, None]
    if brier:
        return _total((xp.exp(log_posterior.mT) - truth) ** 2)[:, 0]
    own = _total(xp.where(truth, log_posterior.mT, 0.0))[:, 0]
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
        scores = log_posterior.mT
        certain = scores > NEARLY_CERTAIN
        others = xp.where(certain, -xp.inf, scores)
        top = _largest(others)
        rest = xp.where(top > -xp.inf, top + _log_of_total(_total_odds(others - top)), top)
        return xp.where(certain, scores - rest, scores).mT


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
    batch, rows, classes = scores_shape(log_posterior, y)
    check_weightings(among, batch, rows)
    scores, y = np.fmax(ranking_scores(log_posterior), -np.inf), np.broadcast_to(y, (batch, rows))
    if classes == 2:  # The second class ranks the rows the other way round, a NaN included.
        scores[..., 1] = -scores[..., 0]
    shares = np.empty(among.shape)
    for b, k in np.ndindex(batch, classes):
        score, is_own = scores[b, :, k], y[b] == k
        rivals = np.flatnonzero(~is_own)[np.argsort(score[~is_own])]
        below = np.cumulative_sum(among[b][:, rivals], axis=1, dtype=float, include_initial=True)
        ends = (np.searchsorted(score[rivals], score[is_own], side) for side in ("left", "right"))
        with np.errstate(invalid="ignore"):
            shares[b][:, is_own] = 1 - sum(below[:, end] for end in ends) / (2 * below[:, -1:])
    return shares


def check_totals(values: Array, weights: Array) -> None:
    if values.ndim != 2:
        raise ValueError(f"values has shape {tuple(values.shape)}; expected (replicates, rows)")
    check_shape("weights", weights, tuple(values.shape))


def row_totals(values: Array, weights: Array) -> Array:
    """Each row's weighted sum over the replicates: (B, m) gives (m,). A weight of 0 hides a NaN."""
    check_totals(values, weights)
    return (values.__array_namespace__().where(weights == 0, 0.0, values) * weights).sum(axis=0)


def count_answers(predicted: Array, counts: Array, classes: int) -> Array:
    """How often each row is given each class, and in the last place no class: uint32 (K + 1, m).

    Each answer in `predicted` (B, m) casts as many votes as its byte or flag in `counts` (B, m).
    """
    check_answers(predicted, counts, classes)
    xp, rows = predicted.__array_namespace__(), predicted.shape[1]
    if classes <= _FEW_ANSWERS:
        answers = (*range(classes), NO_CLASS)
        return xp.stack([((predicted == k) * counts).sum(axis=0, dtype=np.uint32) for k in answers])
    votes, cells = xp.zeros((classes + 1, rows), np.uint32), (predicted, xp.arange(rows))
    if xp is not np:  # Whole numbers add up alike in any order.
        return votes.at[cells].add(counts.astype(np.uint32))
    np.add.at(votes, cells, counts)
    return votes


def check_answers(predicted: Array, counts: Array, classes: int) -> None:
    if predicted.ndim != 2 or not 1 <= classes <= MAX_CLASSES:
        raise ValueError(
            f"predicted has shape {tuple(predicted.shape)}, for {classes} classes; expected "
            f"(replicates, rows), for 1 to {MAX_CLASSES}"
        )
    check_integer("predicted", predicted)
    check_shape("counts", counts, tuple(predicted.shape))
