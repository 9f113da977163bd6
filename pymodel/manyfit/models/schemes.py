"""Three ways to classify among K classes with S two-class models."""

import numpy as np
from numpy.typing import NDArray

from manyfit.base.arrays import namespace, special_functions
from manyfit_kernels.shapes import Array

SCHEMES = ("one_vs_all", "one_vs_one", "one_vs_rest")

# (B, S, K): 1 for the class that a model accepts, -1 for those it rejects, and 0 for the others.
Sides = NDArray[np.int8]


def count_models(scheme: str, classes: int) -> int:
    if scheme == "one_vs_one":
        return classes * (classes - 1) // 2
    return classes if scheme == "one_vs_all" and classes > 2 else classes - 1


def choose_sides(scheme: str, totals: Array, order: Array | None) -> Array:
    """Sides, from the class totals (B, K). A cascade takes `order`, or else the largest first."""
    xp, (batch, classes) = namespace(totals), totals.shape
    if classes == 2 or scheme == "one_vs_one":
        sides = _pairs(classes)
    elif scheme == "one_vs_all":
        sides = 2 * np.eye(classes, dtype=np.int8) - 1
    else:
        turns = xp.argsort(-totals, axis=1, stable=True) if order is None else order
        later = xp.argsort(turns)[..., None, :] - xp.arange(classes - 1)[:, None]
        sides = xp.where(later == 0, 1, xp.where(later > 0, -1, 0))
    return xp.broadcast_to(sides, (batch, *sides.shape[-2:])).astype(np.int8)


def _pairs(classes: int) -> Sides:
    identity, (first, second) = np.eye(classes, dtype=np.int8), np.triu_indices(classes, 1)
    return np.asarray(identity[second] - identity[first])


def combine(scheme: str, log_odds: Array, sides: Array) -> Array:
    """Log posteriors (B, m, K), up to a constant a row, from finite log odds (B, m, S)."""
    xp, classes = namespace(log_odds), sides.shape[2]
    if classes > 2 and scheme == "one_vs_all":
        return _log_expit(log_odds)
    accepts, rejects = (sides > 0).astype(np.float64), (sides < 0).astype(np.float64)
    wins = (log_odds >= 0) @ accepts + (log_odds < 0) @ rejects
    yes, no = _log_expit(log_odds), _log_expit(-log_odds)
    if classes > 2 and scheme == "one_vs_one":
        outputs = xp.exp(yes) @ accepts + xp.exp(no) @ rejects
        return _with_top(_coupled(log_odds, classes), (wins + outputs / classes).argmax(axis=2))
    # In a cascade, one class agrees with every model that it takes part in: the first accepted.
    winner = (wins - abs(sides).sum(axis=1)[:, None]).argmax(axis=2)
    return _with_top(yes @ accepts + no @ rejects, winner)


def _log_expit(log_odds: Array) -> Array:
    xp = namespace(log_odds)
    return xp.minimum(log_odds, 0) - xp.log1p(xp.exp(-abs(log_odds)))


def _coupled(log_odds: Array, classes: int) -> Array:
    """1 / (1 + the sum of the odds against a class), which is exact if the pairs are consistent."""
    logsumexp, sides = special_functions(namespace(log_odds)).logsumexp, _pairs(classes).T
    models = np.nonzero(sides)[1].reshape(classes, -1)
    against = -log_odds[..., models] * np.take_along_axis(sides, models, axis=1)
    return _log_expit(-logsumexp(against, axis=3))


def _with_top(log_posterior: Array, winner: Array) -> Array:
    """Where the scheme's winner is not the most probable class, exchange their posteriors."""
    xp, winner = namespace(log_posterior), winner[..., None]
    classes, top = xp.arange(log_posterior.shape[2]), log_posterior.argmax(axis=2, keepdims=True)
    source = xp.where(classes == winner, top, xp.where(classes == top, winner, classes))
    return xp.take_along_axis(log_posterior, source, axis=2)
