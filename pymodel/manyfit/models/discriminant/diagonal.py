"""Gaussians with diagonal covariance. Nothing here is p x p, so a table may be of any width."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.arrays import compiled_on_device, namespace, to_host
from manyfit.base.batch import Floats
from manyfit.models.discriminant.scatter import times_rows
from manyfit_kernels.diagonal import diagonal_rule
from manyfit_kernels.gaussian import CovarianceRule, Moments
from manyfit_kernels.shapes import Array

_ORIGIN_SAMPLE = 9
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

    def log_density(self, x: Array) -> Array:
        density, is_far, any_far = _about_one_origin(self, x)
        # An outlier in most replicates moves their shared origin far from the others.
        if any_far:
            fits, density = to_host(self), np.array(density)
            for b in np.flatnonzero(is_far):
                density[b] = DiagonalFits._make(part[b : b + 1] for part in fits).log_density(x)[0]
        return density


@compiled_on_device()
def _about_one_origin(fits: DiagonalFits, x: Array) -> tuple[Array, Array, Array]:
    """Log densities (B, m, K); the replicates that lie too far away for them; whether any does."""
    xp, precision = namespace(fits.mean), fits.precision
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


@compiled_on_device()
def fit_diagonal(moments: Moments, rule: CovarianceRule) -> DiagonalFits:
    return DiagonalFits(*diagonal_rule(moments, rule))
