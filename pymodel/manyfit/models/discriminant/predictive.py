"""Densities that allow for the error in the estimated means and covariances."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, gammaln

from manyfit.base.batch import Floats
from manyfit.models.discriminant.fits import Distances
from manyfit_kernels import Status


def freedom(count: Floats, status: NDArray[np.int32], found: Distances) -> Floats:
    """Of each covariance, (B, C). The singular-covariance rule is a prior worth p rows."""
    rows = np.maximum(count - 1, 0)
    if found.log_det.shape[1] == 1:
        rows = rows.sum(axis=1, keepdims=True)
    return np.asarray(rows + np.where(status & Status.REGULARISED, found.dimensions, 0)[:, None])


def predictive_density(count: Floats, v: Floats, found: Distances) -> Floats:
    """Geisser's (1964) multivariate t."""
    p, count = found.dimensions[:, None], np.maximum(count, 1)
    v = np.maximum(v, p + (p == 0))  # only an absent class, or no column at all, has less
    spread = v * (count + 1) / count
    constant = gammaln((v + 1) / 2) - gammaln((v + 1 - p) / 2)
    constant = constant - (p * np.log(np.pi * spread) + found.log_det) / 2
    density = np.log1p(found.squared / spread[:, None])
    density *= -(v[:, None] + 1) / 2
    density += constant[:, None]
    return np.asarray(density)


def debiased_density(count: Floats, v: Floats, found: Distances) -> Floats:
    """The unbiased estimate of the log density (Moran and Murphy 1979).

    It exists for v > p + 1. A covariance on fewer rows is treated as if it had v = p + 2.
    """
    p = found.dimensions[:, None]
    v = np.maximum(v, p + 2)
    steps = np.arange(int(p.max(initial=0)))
    terms = digamma(np.maximum(v[..., None] - steps, 1) / 2) * (steps < p[..., None])
    log_det = found.log_det + p * np.log(v / 2) - terms.sum(axis=2)
    constant = (p / np.maximum(count, 1) - log_det) / 2
    return np.asarray(constant[:, None] - ((v - p - 1) / (2 * v))[:, None] * found.squared)
