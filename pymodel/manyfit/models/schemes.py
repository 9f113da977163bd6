"""Three ways to classify among K classes with S two-class models."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, logsumexp

from manyfit.base.batch import Floats

SCHEMES = ("one_vs_all", "one_vs_one", "one_vs_rest")

# (B, S, K): 1 for the class that a model accepts, -1 for those it rejects, and 0 for the others.
Sides = NDArray[np.int8]


def count_models(scheme: str, classes: int) -> int:
    if scheme == "one_vs_one":
        return classes * (classes - 1) // 2
    return classes if scheme == "one_vs_all" and classes > 2 else classes - 1


def choose_sides(scheme: str, totals: Floats, order: NDArray[np.intp] | None) -> Sides:
    """From the class totals (B, K). A cascade takes `order`, or else the largest class first."""
    batch, classes = totals.shape
    identity = np.eye(classes, dtype=np.int8)
    if classes == 2 or scheme == "one_vs_one":
        first, second = np.triu_indices(classes, 1)
        sides = identity[second] - identity[first]
    elif scheme == "one_vs_all":
        sides = 2 * identity - 1
    else:
        turns = np.argsort(-totals, axis=1, kind="stable") if order is None else order
        sides = np.sign(np.arange(classes - 1)[:, None] - np.argsort(turns)[..., None, :])
        sides = np.select([sides == 0, sides < 0], [1, -1], 0)
    return np.broadcast_to(sides, (batch, *sides.shape[-2:])).astype(np.int8)


def combine(scheme: str, log_odds: Floats, sides: Sides) -> Floats:
    """Log posteriors (B, m, K), up to a constant a row, from finite log odds (B, m, S)."""
    accepts, rejects = (sides > 0).astype(np.float64), (sides < 0).astype(np.float64)
    if sides.shape[2] > 2 and scheme == "one_vs_all":
        return np.asarray(log_expit(log_odds))
    wins = (log_odds >= 0) @ accepts + (log_odds < 0) @ rejects
    if sides.shape[2] > 2 and scheme == "one_vs_one":
        outputs = np.exp(log_expit(log_odds)) @ accepts + np.exp(log_expit(-log_odds)) @ rejects
        return _with_top(_coupled(log_odds, sides), np.argmax(wins + outputs / sides.shape[2], 2))
    # In a cascade, one class agrees with every model that it takes part in: the first accepted.
    chain = log_expit(log_odds) @ accepts + log_expit(-log_odds) @ rejects
    return _with_top(chain, np.argmax(wins - np.abs(sides).sum(axis=1)[:, None], axis=2))


def _coupled(log_odds: Floats, sides: Sides) -> Floats:
    """1 / (1 + the sum of the odds against a class), which is exact if the pairs are consistent."""
    against = [logsumexp(-log_odds[..., own != 0] * own[own != 0], axis=2) for own in sides[0].T]
    return np.asarray(log_expit(-np.stack(against, axis=2)))


def _with_top(log_posterior: Floats, winner: NDArray[np.intp]) -> Floats:
    """Where the scheme's winner is not the most probable class, exchange their posteriors."""
    places = np.stack([winner, log_posterior.argmax(axis=2)], axis=2)
    values = np.take_along_axis(log_posterior, places, axis=2)
    np.put_along_axis(log_posterior, places, values[..., ::-1], axis=2)
    return log_posterior
