"""Lachenbruch's holdout in closed form: removing a row lowers a scatter matrix by rank one."""

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Floats, Table
from manyfit.base.decisions import log_posteriors
from manyfit.base.estimators import to_host
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import LEAST_PIVOT, CovarianceRule

# If a removal leaves less than this of the determinant, the update has lost too many digits.
_LEAST_REMAINDER = 1e-4


def closed_form(
    kernels: Backend, table: Table, pooled: bool, rule: CovarianceRule, priors: Floats | None
) -> tuple[Floats, NDArray[np.bool_]] | None:
    """Log posteriors (n, K), and the rows for which they equal those of a refit."""
    everything = np.ones((1, table.rows), np.uint8)
    moments = kernels.moments(table.x, table.y, everything, table.n_classes, pooled)
    fit = to_host(kernels.fit_gaussians(moments, rule))
    if fit.status[0] or not fit.used.any():
        return None
    count, used, y = fit.count[0], fit.used[0], table.y
    own = y[:, None] == np.arange(table.n_classes)
    distance = np.asarray(kernels.squared_distances(fit, table.x))[0]
    v = (count - rule.ddof).sum() if pooled else (count - rule.ddof)[y, None]

    with np.errstate(divide="ignore", invalid="ignore"):
        c = (count / (count - 1))[y, None]
        h = distance[own][:, None] / v
        remainder = 1 - c * h
        own_distance = (v - 1) * c**2 * h / remainder
        if pooled:
            between = np.asarray(kernels.squared_distances(fit, fit.mean[0]))[0][y]
            cross = (distance + v * h - between) / (2 * v)
            others = (v - 1) * (distance / v + c * cross**2 / remainder)
            deviance = np.where(own, own_distance, others)
        else:
            change = np.log(remainder) + used.sum() * np.log(v / (v - 1))
            deviance = fit.log_det + np.where(own, own_distance + change, distance)

    _, variance = to_host(moments).total(rule.ddof)
    diagonal = np.diagonal(fit.whitener[0], axis1=1, axis2=2)[:, used]
    least_pivot = 1 / (diagonal**2 * variance[:, used]).max()
    least = max(_LEAST_REMAINDER, 10 * LEAST_PIVOT / least_pivot)
    exact = ((remainder > least) & (v > 1))[:, 0] & (count[y] > 1)
    density = np.where(exact[:, None], deviance / -2, 0)[:, None]
    return log_posteriors(density, count - own, priors)[:, 0], exact
