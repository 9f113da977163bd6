"""The components of partial least squares, for every replicate at once.

Only the targets are deflated, and each new score is made orthogonal to the earlier ones. That gives
NIPALS's answer from two products a component with the table that all replicates share.
"""

from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import Table, ratio_or_zero
from manyfit.models.shifted import Shifted, sum_rows
from manyfit_kernels import Status
from manyfit_kernels.shapes import Array

_EXHAUSTED = 1e-22  # the share of the first component's squared covariance at which none is left


def shifted_targets(table: Table) -> Shifted:
    """A column for each target, or for each class's indicator."""
    if table.classes is None:
        return Shifted.of(table.y[0] if table.y.ndim == 3 else table.y[..., None])
    return Shifted.of((table.y[..., None] == np.arange(table.n_classes)).astype(np.float64))


class Components(NamedTuple):
    """A components, for M targets. One that the rows cannot support is zero."""

    centre: Array  # (B, 1, p)
    gain: Array  # (B, 1, p) by which each centred column is multiplied
    target_centre: Array  # (B, M)
    directions: list[Array]  # A of (B, 1, p): the weights times the gains, of any length
    mix: Array  # (B, A, A) each score's slopes as a sum of the directions
    scores: Array  # (B, A, n) of all the table's rows, with variance 1 on the training rows
    effects: Array  # (B, A, M) of the scores on the targets, in the targets' units
    explained: Array  # (B, A) variance of the scaled targets
    status: Array  # (B,)

    def slopes(self, factors: Array) -> Array:
        """Of sums of the scores under factors (B, m, A), on the table's columns: (B, m, p)."""
        return factors @ self.mix @ namespace(factors).concatenate(self.directions, axis=1)


def extract(x: Shifted, y: Shifted, weights: Array, count: int, scale: bool) -> Components:
    """`count` components under row weights (B, n)."""
    xp, weights = namespace(weights), weights.astype(np.float64)
    total = weights.sum(axis=1, keepdims=True)
    share = ratio_or_zero(weights, total)[:, None]
    (mean, gain), (target_mean, target_gain) = x.moments(share), y.moments(share)
    if not scale:
        gain, target_gain = (gain > 0) * 1.0, (target_gain > 0) * 1.0
    precision, residual = gain**2, (y.values.mT - target_mean.mT) * target_gain.mT
    directions, effects, least = [], [], None
    mixes: list[Array] = []
    scores: list[Array] = []
    for place in np.eye(count):
        covariances = sum_rows(share * residual, x.values)
        direction, strength = _dominant_direction(covariances, precision)
        least = _EXHAUSTED * strength if least is None else least
        score, mix = sum_rows(direction, x.values.mT), place
        score -= _inner(share, score)
        for earlier, its_mix in zip(scores, mixes, strict=True):
            overlap = _inner(share * earlier, score)
            score, mix = score - overlap * earlier, mix - overlap * its_mix
        factor = ratio_or_zero(strength > least, xp.sqrt(_inner(share * score, score)))
        directions.append(direction)
        mixes.append(mix * factor)
        scores.append(score * factor)
        effects.append(_inner(residual, share * scores[-1]))
        residual = residual - effects[-1] * scores[-1]
    effect = xp.concatenate(effects, axis=2).mT
    is_sound = xp.isfinite(strength + _inner(mean, mean))[:, 0, 0] & (weights.min(axis=1) >= 0)
    status = xp.where(total[:, 0] == 0, int(Status.NO_ROWS), ~is_sound * int(Status.NONFINITE))
    return Components(
        x.origin + mean,
        gain,
        (y.origin + target_mean)[:, 0],
        directions,
        xp.concatenate(mixes, axis=1),
        xp.concatenate(scores, axis=1),
        ratio_or_zero(effect, target_gain),
        (effect**2).sum(axis=2),
        status.astype(xp.int32),
    )


def _inner(a: Array, b: Array) -> Array:
    return namespace(a, b).vecdot(a, b)[..., None]


def _dominant_direction(covariances: Array, precision: Array) -> tuple[Array, Array]:
    """The slopes (B, 1, p) that covary most with M targets, and that covariance's square."""
    xp, slopes = namespace(covariances), covariances * precision
    if covariances.shape[1] == 1:
        return slopes, _inner(slopes, covariances)
    products = slopes @ covariances.mT
    values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(products), products, 0))
    is_finite = xp.isfinite(products).all(axis=(1, 2), keepdims=True)
    return vectors[:, None, :, -1] @ slopes, xp.where(is_finite, values[:, None, -1:], xp.nan)
