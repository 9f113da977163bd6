"""Firth's logistic regression: the likelihood under Jeffreys' prior, finite under separation."""

from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, ratio_or_zero
from manyfit.models.linear.base import linear_predictors
from manyfit.models.linear.paths import LinearFits
from manyfit_kernels import Backend, Status
from manyfit_kernels.gaussian import CovarianceRule, Gaussians
from manyfit_kernels.shapes import Array

_ITERATIONS = 2000
_TOLERANCE = 1e-10  # on the change in any training row's log odds
_LONGEST_STEP = 3.0  # in log odds


class _State(NamedTuple):
    coef: Array  # (B, 1, p)
    intercept: Array  # (B, 1)
    eta: Array  # (B, n)
    change: Array  # (B,) the largest in `eta` that the last step called for


def fit_firth(kernels: Backend, batch: Batch) -> LinearFits:
    """Alternate between the rows' leverages and a Newton step on rows augmented by them.

    The objective need not be convex, so every replicate starts from zero, as a real fit does.
    """
    xp, x, y = kernels.xp, batch.table.x, batch.table.y
    weights, size = xp.asarray(batch.weights, dtype=xp.float64), batch.size
    zeros = xp.zeros((size, 1, batch.table.columns))
    state = _State(zeros, xp.zeros((size, 1)), xp.zeros(weights.shape), xp.full(size, np.inf))

    def information(weights: Array) -> tuple[Array, Gaussians]:
        curvature = kernels.compile(_curvature)(state.eta, weights)
        return curvature, kernels.fit_gaussians(kernels.moments(x, None, curvature), rule)

    rule = CovarianceRule(ddof=0.0)
    for _ in range(_ITERATIONS):
        curvature, plain = information(weights)
        distances = kernels.squared_distances(plain, x)[..., 0]
        leverage = kernels.compile(_leverage)(curvature, plain.count, distances)
        augmented = information(weights + leverage)[1]
        state = kernels.compile(_step)(state, x, y, weights, leverage, augmented)
        if not kernels.compile(_is_moving)(state.change):
            break
    return kernels.compile(_finished)(state, plain)


def _is_moving(change: Array) -> Array:
    return (change > _TOLERANCE).any()


def _finished(state: _State, information: Gaussians) -> LinearFits:
    xp = namespace(state.change)
    flags = xp.where(information.used.all(axis=1), 0, int(Status.REGULARISED))
    flags += xp.where(state.change > _TOLERANCE, int(Status.UNCONVERGED), 0)
    status = information.status | flags.astype(xp.int32)
    return LinearFits(state.coef, state.intercept, xp.zeros_like(state.change), status)


def _curvature(eta: Array, weights: Array) -> Array:
    xp = namespace(eta)
    odds = xp.exp(-xp.abs(eta))
    return weights * odds / (1 + odds) ** 2


def _leverage(curvature: Array, total: Array, squared_distances: Array) -> Array:
    xp = namespace(curvature)
    return ratio_or_zero(curvature, total) * (1 + xp.where(curvature > 0, squared_distances, 0))


def _step(
    state: _State, x: Array, y: Array, weights: Array, leverage: Array, information: Gaussians
) -> _State:
    xp, mean, whitener = namespace(weights), information.mean, information.whitener[:, 0]
    excess = xp.tanh(state.eta / 2) / 2  # of the probability over a half
    score = weights * (y - 0.5 - excess) - leverage * excess
    score = ratio_or_zero(score, information.count)[:, None]
    level = score.sum(axis=2)
    slopes = (score @ x - level[..., None] * mean) @ whitener.mT @ whitener
    level = level - (slopes * mean).sum(axis=2)
    moved = xp.where(weights > 0, linear_predictors(slopes, level, x)[:, 0], 0)
    change = xp.abs(moved).max(axis=1)
    share = (_LONGEST_STEP / xp.maximum(change, _LONGEST_STEP))[:, None]
    return _State(
        state.coef + share[..., None] * slopes,
        state.intercept + share * level,
        state.eta + share * moved,
        change,
    )
