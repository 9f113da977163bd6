"""Lachenbruch's holdout in closed form: removing a row lowers a scatter matrix by rank one."""

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Floats, Table
from manyfit.base.decisions import log_posteriors
from manyfit.base.estimators import to_host
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import LEAST_PIVOT, CovarianceRule
from manyfit_kernels.scoring import log_priors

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
    # The classes come first in every array, so that NumPy's loops run along the rows.
    identity, own = np.eye(table.n_classes), (y, np.arange(table.rows))
    deviance = np.asarray(kernels.squared_distances(fit, table.x))[0].T.copy()
    v = (count - rule.ddof).sum() if pooled else (count - rule.ddof)[y]
    with np.errstate(divide="ignore", invalid="ignore"):
        c, to_own = (count / (count - 1))[y], deviance[own]
        remainder = 1 - c * to_own / v
        own_deviance = (v - 1) / v * c**2 * to_own / remainder
        if pooled:
            whitened = fit.mean[0] @ fit.whitener[0, 0].T
            between = np.square(whitened - whitened[:, None]).sum(axis=2)
            cross = deviance + to_own - between.take(y, axis=1)
            deviance += cross**2 * (c / (4 * v * remainder))
            deviance *= (v - 1) / v
            deviance[own] = own_deviance
        else:
            deviance[own] = own_deviance + np.log(remainder) + used.sum() * np.log(v / (v - 1))
            deviance += fit.log_det.T
    _, variance = to_host(moments).total(rule.ddof)
    diagonal = np.diagonal(fit.whitener[0], axis1=1, axis2=2)[:, used]
    least_pivot = 1 / (diagonal**2 * variance[:, used]).max()
    least = max(_LEAST_REMAINDER, 10 * LEAST_PIVOT / least_pivot)
    exact = (remainder > least) & (v > 1) & (count[y] > 1)
    deviance[:, ~exact] = 0
    joint = log_priors(count - identity, priors).T.take(y, axis=1) - deviance / 2
    return log_posteriors(joint.T[None], np.ones((1, table.n_classes)), None)[0], exact
