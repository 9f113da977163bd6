"""The linear-regression classifier: least squares on class indicators, from the class moments."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from manyfit.base.batch import Batch, Effort, Floats, Table, ratio_or_zero, take_replicates
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier, to_host
from manyfit.base.validation import check_number
from manyfit.models.discriminant.fits import GaussianFits, check_size, matrix_effort
from manyfit.models.discriminant.scatter import (
    batch_moments,
    between_scatter,
    overall_mean,
    times_rows,
)
from manyfit.models.discriminant.span import reduce_to_span, wide_replicates
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import CovarianceRule, Moments
from manyfit_kernels.shapes import Array

_LEAST_OUTPUT = 1e-6  # a fitted value may be negative, and a posterior may not


class RegressionFits(NamedTuple):
    coef: Floats  # (B, K, p)
    intercept: Floats  # (B, K)
    share: Floats  # (B, K) of the training weight
    status: NDArray[np.int32]

    def outputs(self, x: Floats) -> Floats:
        """The fitted indicators, (B, m, K), at x (m, p) or (B, m, p). Each row sums to 1."""
        return (times_rows(self.coef, x) + self.intercept[..., None]).mT


def fit_regression(kernels: Backend, batch: Batch, shrinkage: Array = 0.0) -> RegressionFits:
    """Least squares, with the columns' correlations shrunk by `shrinkage`, a number or (B,).

    Redundant columns are dropped. With more columns than rows, the standardised solution is the
    shortest.
    """
    wide = wide_replicates(batch)
    if wide.all() or not wide.any():
        return _fit(kernels, batch, shrinkage, bool(wide[0]))
    which, each = np.argsort(wide, kind="stable"), np.broadcast_to(shrinkage, batch.size)
    parts = [
        _fit(kernels, take_replicates(batch, members), each[members], bool(wide[members[0]]))
        for members in np.split(which, [np.count_nonzero(~wide)])
    ]
    return RegressionFits(*(np.concatenate(f)[which.argsort()] for f in zip(*parts, strict=True)))


def _fit(kernels: Backend, batch: Batch, shrinkage: Array, wide: bool) -> RegressionFits:
    span = None
    if wide:
        span, batch, _ = reduce_to_span(batch, ddof=0, standardize=True, keep_basis=True)
    moments: Moments = to_host(batch_moments(kernels, batch, pooled=True))
    rows, centre = (
        moments.count.sum(axis=1, keepdims=True),
        overall_mean(moments.count, moments.mean),
    )
    scatter = moments.scatter + between_scatter(moments)[:, None]
    dimensions = None if span is None else span.dimensions
    rule = CovarianceRule(shrinkage=shrinkage, ddof=0.0, dimensions=dimensions)
    total = kernels.fit_gaussians(Moments(rows, centre[:, None], scatter, moments.status), rule)

    share = ratio_or_zero(moments.count, rows)
    coef = GaussianFits.of(total).precision_times(
        share[..., None] * (moments.mean - centre[:, None])
    )
    if span is not None:
        coef, centre = span.lift(coef), span.centre
    intercept = share - np.einsum("bkp,bp->bk", coef, centre)
    return RegressionFits(coef, intercept, share, np.asarray(total.status))


@dataclass(eq=False, repr=False)
class LinearRegressionClassifier(BatchedClassifier):
    """Regresses each class's indicator on the columns, and takes the largest fitted value.

    The posteriors are the fitted values, clipped to be positive and normalised. `shrinkage`, from
    0 to 1, pulls the columns' correlations toward 0, which is ridge regression up to a factor.
    """

    batched_settings = ("shrinkage",)

    shrinkage: float = 0.0
    _: KW_ONLY
    priors: Priors = None
    costs: Costs = None
    reject: float | None = None
    backend: str = "auto"

    def check_settings(self, table: Table) -> None:
        super().check_settings(table)
        check_number("shrinkage", self.shrinkage, 0, 1)
        check_size(self.effort(table), table)

    def effort(self, table: Table) -> Effort:
        effort, cells = matrix_effort(table, 1), table.rows * table.n_classes
        return Effort(effort.flops + 400 * cells, effort.bytes + 48 * cells)

    def fit_batch(self, kernels: Backend, batch: Batch) -> RegressionFits:
        return fit_regression(kernels, batch, self.setting(batch, "shrinkage"))

    def log_density(self, kernels: Backend, fits: RegressionFits, x: Array) -> Floats:
        share = np.where(fits.share > 0, fits.share, 1)[:, None]
        return np.asarray(np.log(np.maximum(fits.outputs(x), _LEAST_OUTPUT) / share))

    @property
    def coef_(self) -> Floats:
        """(K, p)"""
        check_is_fitted(self)
        return np.asarray(self.fits_.coef[0])

    @property
    def intercept_(self) -> Floats:
        check_is_fitted(self)
        return np.asarray(self.fits_.intercept[0])
