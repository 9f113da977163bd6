"""Densities that allow for the error in the estimated means and covariances."""

import numpy as np

from manyfit.base.arrays import compiled_on_device, namespace, special_functions
from manyfit.models.discriminant.fits import Distances, GaussianFits
from manyfit_kernels import Status
from manyfit_kernels.shapes import Array

METHODS = ("plug_in", "predictive", "debiased")


@compiled_on_device("method")
def log_density(method: str, fits: GaussianFits, squared: Array, outside: Array | None) -> Array:
    """(B, m, K), from the squared distances inside the span of the rows, and from it."""
    # With the classes last, NumPy's inner loops are short.
    if isinstance(squared, np.ndarray) and (method != "predictive" or outside is not None):
        squared = np.ascontiguousarray(squared.mT).mT
    found = fits.distances(squared, outside)
    if method == "plug_in":
        return (found.squared + found.log_det[:, None]) / -2
    v = _freedom(fits.count, fits.status, found)
    if method == "predictive":
        return _predictive(fits.count, v, found)
    return _debiased(fits.count, v, found, fits.used.shape[1])


def _freedom(count: Array, status: Array, found: Distances) -> Array:
    """Of each covariance, (B, C). The singular-covariance rule is a prior worth p rows."""
    xp = namespace(count)
    rows = xp.maximum(count - 1, 0)
    if found.log_det.shape[1] == 1:
        rows = rows.sum(axis=1, keepdims=True)
    return rows + xp.where(status & int(Status.REGULARISED), found.dimensions, 0)[:, None]


def _predictive(count: Array, v: Array, found: Distances) -> Array:
    """Geisser's (1964) multivariate t."""
    xp = namespace(count)
    gammaln = special_functions(xp).gammaln
    p, count = found.dimensions[:, None], xp.maximum(count, 1)
    v = xp.maximum(v, p + (p == 0))  # only an absent class, or no column at all, has less
    spread = v * (count + 1) / count
    constant = gammaln((v + 1) / 2) - gammaln((v + 1 - p) / 2)
    constant = constant - (p * xp.log(np.pi * spread) + found.log_det) / 2
    if xp is np:  # One new array, with the classes off the last axis, where loops would be short.
        density = np.multiply(found.squared.mT, 1 / spread[..., None], order="C").mT
        np.log1p(density, out=density)
    else:
        density = xp.log1p(found.squared / spread[:, None])
    density *= -(v[:, None] + 1) / 2
    density += constant[:, None]
    return density


def _debiased(count: Array, v: Array, found: Distances, columns: int) -> Array:
    """The unbiased estimate of the log density (Moran and Murphy 1979).

    It exists for v > p + 1. A covariance on fewer rows is treated as if it had v = p + 2.
    """
    xp, p = namespace(count), found.dimensions[:, None]
    v = xp.maximum(v, p + 2)
    steps = xp.arange(columns)
    terms = special_functions(xp).digamma(xp.maximum(v[..., None] - steps, 1) / 2) * (
        steps < p[..., None]
    )
    log_det = found.log_det + p * xp.log(v / 2) - terms.sum(axis=2)
    constant = (p / xp.maximum(count, 1) - log_det) / 2
    return constant[:, None] - ((v - p - 1) / (2 * v))[:, None] * found.squared
