"""Gaussians with diagonal covariance. Nothing here is p x p, so a table may be of any width."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Floats, ratio_or_zero
from manyfit.models.discriminant.scatter import ColumnMoments, times_rows
from manyfit_kernels import Status
from manyfit_kernels.gaussian import LEAST_PIVOT, CovarianceRule, per_replicate

_FAR_SQUARE = 1e6  # rounding takes about 1e-16 of the origin's squared distance from a score


class DiagonalFits(NamedTuple):
    count: Floats  # type: ignore[assignment]  # (B, K)
    mean: Floats  # (B, K, p)
    precision: Floats  # (B, C, p) 1 / variance; 0 where that is singular or the column unused
    used: NDArray[np.bool_]  # (B, p)
    status: NDArray[np.int32]

    def precision_times(self, vectors: Floats) -> Floats:
        return vectors * self.precision

    def skipped(self) -> NDArray[np.bool_]:
        return np.asarray(self.used[:, None] & (self.precision == 0))

    def log_density(self, x: Floats) -> Floats:
        log_det = -np.log(np.where(self.precision > 0, self.precision, 1)).sum(axis=2)
        # Any point among the data serves as the origin of the expanded squares.
        origin = np.median(self.mean[:, 0], axis=0) if x.ndim == 2 else self.mean[:, :1]
        moved, mean = x - origin, self.mean - origin
        slope = self.precision * mean
        density: Floats = (
            times_rows(slope, moved) - ((slope * mean).sum(axis=2) + log_det)[..., None] / 2
        )
        if self.precision.shape[1] > 1:
            density -= times_rows(self.precision / 2, moved * moved)
        # An outlier in most replicates moves their shared origin far from the others.
        for b in np.flatnonzero((slope[:, 0] * mean[:, 0]).sum(axis=1) > _FAR_SQUARE):
            alone = DiagonalFits._make(part[b : b + 1] for part in self)
            density[b] = alone.log_density(x)[0].T
        return density.mT


def fit_diagonal(moments: ColumnMoments, rule: CovarianceRule) -> DiagonalFits:
    """The kernels' covariance rule, for matrices that are already diagonal."""
    batch, matrices, _ = moments.scatter.shape
    rule = per_replicate(rule, batch, matrices)
    centre, total = moments.total(rule.ddof)
    used, total = total > 0, total[:, None]
    p = used.sum(axis=1)[:, None, None]
    freedom = np.maximum(moments.count - rule.ddof, 0)[..., None]
    all_freedom, pooled = freedom.sum(axis=1, keepdims=True), moments.scatter.sum(1, keepdims=True)
    pooling = 1 if matrices == 1 else rule.pooling[:, None, None]
    needed = used[:, None] & ((moments.count[:, :matrices, None] > 0) | (matrices == 1))
    target = total if rule.standardize else used[:, None]

    def variances(prior: NDArray[np.intp]) -> Floats:
        shared = ratio_or_zero(pooled + prior * total, all_freedom + prior)
        own_rows, all_rows = freedom[:, :matrices] + prior, all_freedom + prior
        blend = (1 - pooling) * (moments.scatter + prior * shared) + pooling * all_rows * shared
        blend = ratio_or_zero(blend, (1 - pooling) * own_rows + pooling * all_rows)
        level = ratio_or_zero(ratio_or_zero(blend, target).sum(axis=2, keepdims=True), p)
        return np.asarray(blend + rule.shrinkage[..., None] * (level * target - blend))

    variance = variances(0 * p)
    singular = (needed & ~(variance > LEAST_PIVOT * total)).any(axis=(1, 2))
    if rule.regularise and singular.any():
        variance = variances(singular[:, None, None] * p)
    flag = Status.REGULARISED if rule.regularise else Status.SINGULAR
    return DiagonalFits(
        moments.count,
        np.where(moments.count[..., None] > 0, moments.mean, centre[:, None]),
        ratio_or_zero(
            used[:, None] & (rule.regularise | (variance > LEAST_PIVOT * total)), variance
        ),
        used,
        moments.status | np.where(singular, flag, 0).astype(np.int32),
    )
