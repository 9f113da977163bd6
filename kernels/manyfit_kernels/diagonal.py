"""Gaussians with diagonal covariance, against the array namespace of its input."""

from typing import NamedTuple

import numpy as np

from manyfit_kernels.codes import Status
from manyfit_kernels.gaussian import (
    LEAST_PIVOT,
    CovarianceRule,
    Moments,
    blend_weights,
    per_replicate,
    ratio_or_zero,
    times_rows,
)
from manyfit_kernels.shapes import Array

_ORIGIN_SAMPLE = 9
_FAR_SQUARE = 1e6  # rounding takes about 1e-16 of the origin's squared distance from a score


class Diagonals(NamedTuple):
    count: Array  # (B, K)
    mean: Array  # (B, K, p)
    precision: Array  # (B, C, p) 1 / variance; 0 where that is singular or the column unused
    used: Array  # (B, p)
    status: Array


def diagonal_rule(moments: Moments, rule: CovarianceRule) -> Diagonals:
    """`fit_gaussians` for the moments of single columns. No column is dropped as redundant."""
    xp, (batch, matrices, _) = moments.mean.__array_namespace__(), moments.scatter.shape
    rule = per_replicate(rule, batch, matrices, xp)
    centre, total = moments.total(rule.ddof)
    used, total = total > 0, total[:, None]
    p, pooled = used.sum(axis=1, keepdims=True), moments.scatter.sum(axis=1, keepdims=True)
    needed = used[:, None] & ((moments.count[:, :matrices, None] > 0) | (matrices == 1))
    target = xp.where(rule.standardize, total, used[:, None])

    def variances(prior: Array) -> Array:
        of_own, of_pooled, ridge = (w[..., None] for w in blend_weights(moments, rule, prior))
        blend = of_own * moments.scatter + of_pooled * pooled
        level = ratio_or_zero(ratio_or_zero(blend, target).sum(axis=2), p)[..., None]
        return blend + rule.shrinkage[..., None] * (level * target - blend) + ridge * total

    variance = variances(0 * p)
    singular = (needed & ~(variance > LEAST_PIVOT * total)).any(axis=(1, 2))
    if xp is not np or singular.any():
        variance = variances((singular & rule.regularise)[:, None] * p)
    flag = xp.where(rule.regularise, int(Status.REGULARISED), int(Status.SINGULAR))
    usable = used[:, None] & (rule.regularise | (variance > LEAST_PIVOT * total))
    return Diagonals(
        moments.count,
        xp.where(moments.count[..., None] > 0, moments.mean, centre[:, None]),
        ratio_or_zero(usable, variance),
        used,
        moments.status | xp.where(singular, flag, 0).astype(np.int32),
    )


def about_one_origin(fits: Diagonals, x: Array) -> tuple[Array, Array, Array]:
    """Log densities (B, m, K); the replicates that lie too far away for them; whether any does."""
    xp, precision = fits.mean.__array_namespace__(), fits.precision
    log_det = -xp.log(xp.where(precision > 0, precision, 1)).sum(axis=2)
    # Any point among the data serves as the origin of the expanded squares.
    origin = xp.median(fits.mean[:_ORIGIN_SAMPLE, 0], axis=0) if x.ndim == 2 else fits.mean[:, :1]
    moved, mean = x - origin, fits.mean - origin
    slope = precision * mean
    offset = (slope * mean).sum(axis=2)
    density = times_rows(slope, moved) - (offset + log_det)[..., None] / 2
    if precision.shape[1] > 1:
        density -= times_rows(precision / 2, moved * moved)
    is_far = offset[:, 0] > _FAR_SQUARE
    return density.mT, is_far, is_far.any()
