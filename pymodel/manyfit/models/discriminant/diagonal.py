"""Gaussians with diagonal covariance. Nothing here is p x p, so a table may be of any width."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.arrays import compiled_on_device, to_host
from manyfit.base.batch import Floats
from manyfit_kernels.diagonal import Diagonals, about_one_origin, diagonal_rule
from manyfit_kernels.gaussian import CovarianceRule, Moments
from manyfit_kernels.shapes import Array

_about_one_origin = compiled_on_device()(about_one_origin)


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
        density, is_far, any_far = _about_one_origin(Diagonals(*self), x)
        # An outlier in most replicates moves their shared origin far from the others.
        if any_far:
            fits, density = to_host(self), np.array(density)
            for b in np.flatnonzero(is_far):
                density[b] = DiagonalFits._make(part[b : b + 1] for part in fits).log_density(x)[0]
        return density


@compiled_on_device()
def fit_diagonal(moments: Moments, rule: CovarianceRule) -> DiagonalFits:
    return DiagonalFits(*diagonal_rule(moments, rule))
