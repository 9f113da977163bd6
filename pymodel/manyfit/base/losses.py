"""The losses on single rows that the measures average, and their means if answers were random.

`RowLoss` and `Measure.chance` in `measures.py` explain the arguments.
"""

import math

import numpy as np

from manyfit.base.arrays import scoring_kernels
from manyfit.base.batch import Floats, Outcome, Values
from manyfit_kernels.scoring import LEAST_LOG
from manyfit_kernels.shapes import Array


def squared_misses(log_posterior: Array, y: Array) -> Array:
    """Brier's (1950) score of each row: the squared distance of its posteriors from the truth."""
    return scoring_kernels(log_posterior).posterior_losses(log_posterior, y, brier=True)


def misranked(y: Array, outcome: Outcome, matrix: Array, among: Array) -> Array:
    scores = outcome.log_posterior
    weightings = among if among.ndim == 3 else among[:, None]
    return scoring_kernels(scores).misranked(scores, y, weightings).reshape(among.shape)


def is_wrong(y: Array, outcome: Outcome, matrix: Array, among: Array) -> Array:
    return (outcome.predicted != y.astype(outcome.predicted.dtype)).view(np.uint8)


def cost(y: Array, outcome: Outcome, matrix: Array, among: Array) -> Array:
    return outcome.predicted.__array_namespace__().asarray(matrix)[y, outcome.predicted]


def log_loss(y: Array, outcome: Outcome, matrix: Array, among: Array) -> Array:
    return scoring_kernels(outcome.log_posterior).posterior_losses(outcome.log_posterior, y)


def squared_error(y: Array, outcome: Outcome, origin: Array, among: Array) -> Array:
    miss = outcome.predicted - y
    miss *= miss
    return miss


def log_loss_by_chance(y: Values, fit: Outcome, weight: Floats, shares: Floats) -> float:
    return float(-weight @ np.maximum(fit.log_posterior[0], LEAST_LOG) @ shares)


def brier(y: Array, outcome: Outcome, matrix: Array, among: Array) -> Array:
    misses = squared_misses(outcome.log_posterior, y)
    if outcome.log_posterior.shape[-1] == 2:
        misses *= 0.5
    return misses


def brier_by_chance(y: Values, fit: Outcome, weight: Floats, shares: Floats) -> float:
    posterior = np.exp(fit.log_posterior[0])
    misses = weight @ (np.vecdot(posterior, posterior - 2 * shares) + 1)
    return float(misses / 2 if len(shares) == 2 else misses)


def squared_error_by_chance(y: Values, fit: Outcome, weight: Floats, shares: Floats) -> float:
    predicted, centre = fit.predicted[0], weight @ y
    return float(weight @ ((y - centre) ** 2 + (predicted - centre) ** 2))


def no_chance(y: Values, fit: Outcome, weight: Floats, shares: Floats) -> float:
    """For a mean of the targets alone, which no model can overfit."""
    return math.inf


def absolute_error_by_chance(y: Values, fit: Outcome, weight: Floats, shares: Floats) -> float:
    """The mean distance between two distributions is an integral over their CDFs."""
    values = np.append(y, fit.predicted[0])
    order = np.argsort(values)
    first, second = (np.append(*w)[order].cumsum() for w in [(weight, 0 * y), (0 * y, weight)])
    return float(np.diff(values[order]) @ (first * (1 - second) + second * (1 - first))[:-1])
