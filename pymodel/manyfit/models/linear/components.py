"""The components of partial least squares, for every replicate at once.

This is Dayal and MacGregor's first improved kernel algorithm, which gives NIPALS's answer without
deflating the table. A component costs two products with the table that all replicates share.
"""

from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import Table, ratio_or_zero
from manyfit.models.shifted import Shifted, sum_rows
from manyfit_kernels import Status
from manyfit_kernels.shapes import Array

_EXHAUSTED = 1e-11  # the share of the covariance with the targets at which none is left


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
    weights: Array  # (B, A, p) of unit length, on the scaled columns
    rotations: Array  # (B, A, p) from the scaled columns to the scores
    loadings: Array  # (B, A, p)
    target_loadings: Array  # (B, A, M) in the targets' units
    explained: Array  # (B, A) variance of the scaled targets
    variance: Array  # (B, A) of the scores
    scores: Array  # (B, A, n) of all the table's rows
    status: Array  # (B,)


def extract(x: Shifted, y: Shifted, weights: Array, count: int, scale: bool) -> Components:
    """`count` components under row weights (B, n)."""
    xp, weights = namespace(weights), weights.astype(np.float64)
    total = weights.sum(axis=1, keepdims=True)
    share = ratio_or_zero(weights, total)[:, None]
    (mean, gain), (target_mean, target_gain) = x.moments(share), y.moments(share)
    # Like scikit-learn's, the standard deviations have one degree of freedom less than the rows.
    unbiased = xp.sqrt(ratio_or_zero(xp.where(total > 1, total - 1, total), total))[..., None]
    gain, target_gain = (g * unbiased if scale else (g > 0) * 1.0 for g in (gain, target_gain))

    def covariances(centred: Array) -> Array:
        """Of the scaled columns with vectors (B, m, n) of mean 0."""
        return sum_rows(share * centred, x.values) * gain

    left = covariances((y.values.mT - target_mean.mT) * target_gain.mT)
    least = _EXHAUSTED * xp.sqrt(_inner(left, left).sum(axis=1, keepdims=True))
    found: list[tuple[Array, ...]] = []
    for _ in range(count):
        weight = _dominant_direction(left)
        size = xp.sqrt(_inner(weight, weight))
        weight = rotation = weight * ratio_or_zero(size > least, size)
        for earlier_rotation, earlier_loading in (each[1:3] for each in found):
            rotation = rotation - _inner(earlier_loading, weight) * earlier_rotation
        slopes = rotation * gain
        score = sum_rows(slopes, x.values.mT) - _inner(slopes, mean)
        variance = _inner(share * score, score)
        inverse = ratio_or_zero(1.0, variance)
        covariance, loading = _inner(left, rotation), covariances(score * inverse)
        left = left - covariance * loading
        found.append((weight, rotation, loading, covariance.mT * inverse, variance, score))
    *axes, effects, variances, scores = (
        xp.concatenate(f, axis=1) for f in zip(*found, strict=True)
    )
    is_sound = xp.isfinite(sum_rows(share, x.squares.sum(axis=-1, keepdims=True))[:, 0, 0])
    is_sound &= xp.isfinite(effects).all(axis=(1, 2)) & (weights.min(axis=1) >= 0)
    status = xp.where(total[:, 0] == 0, int(Status.NO_ROWS), ~is_sound * int(Status.NONFINITE))
    return Components(
        x.origin + mean,
        gain,
        (y.origin + target_mean)[:, 0],
        axes[0],
        axes[1],
        axes[2],
        ratio_or_zero(effects, target_gain),
        (effects**2 * variances).sum(axis=2),
        variances[..., 0],
        scores,
        status.astype(xp.int32),
    )


def _inner(a: Array, b: Array) -> Array:
    return namespace(a).vecdot(a, b)[..., None]


def _dominant_direction(covariances: Array) -> Array:
    """The first right singular vector of (B, M, p), times its singular value: (B, 1, p)."""
    if covariances.shape[1] == 1:
        return covariances
    xp = namespace(covariances)
    vectors = xp.linalg.eigh(xp.nan_to_num(covariances @ covariances.mT))[1]
    return vectors[:, None, :, -1] @ covariances
