"""The linear-regression classifier: least squares on class indicators, from the class moments."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from manyfit.base.arrays import compiled_on_device, namespace, scoring_kernels
from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table, ratio_or_zero
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier
from manyfit.base.validation import check_number
from manyfit.models.discriminant.fits import GaussianFits, check_size, matrix_effort
from manyfit.models.discriminant.scatter import (
    batch_moments,
    between_scatter,
)
from manyfit.models.discriminant.span import Span, reduce_to_span, refit_by_width
from manyfit_kernels import Backend, Status
from manyfit_kernels.gaussian import CovarianceRule, Gaussians, Moments, times_rows
from manyfit_kernels.shapes import Array

_LEAST_OUTPUT = 1e-6  # a fitted value may be negative, and a posterior may not


class RegressionFits(NamedTuple):
    coef: Floats  # (B, K, p)
    intercept: Floats  # (B, K)
    share: Floats  # (B, K) of the training weight
    status: NDArray[np.int32]

    def outputs(self, x: Floats) -> Array:
        """The fitted indicators, (B, m, K), at x (m, p) or (B, m, p). Each row sums to 1."""
        return (times_rows(self.coef, x) + self.intercept[..., None]).mT


def fit_regression(kernels: Backend, batch: Batch, shrinkage: Array = 0.0) -> RegressionFits:
    """Least squares, with the columns' correlations shrunk by `shrinkage`, a number or (B,).

    Redundant columns are dropped. With more columns than rows, the standardised solution is the
    shortest.
    """
    each = shrinkage if np.ndim(shrinkage) else np.full(batch.size, shrinkage, np.float64)
    batch = replace(batch, settings={"shrinkage": each}).knowing(batch.least_weight)
    return refit_by_width(kernels, batch, partial(_fit, kernels))


def _fit(kernels: Backend, batch: Batch, wide: int) -> RegressionFits:
    span = None
    if wide:
        span, batch, _ = reduce_to_span(kernels, batch, ddof=0, standardize=True, keep_basis=True)
    moments = batch_moments(kernels, batch, pooled=True)
    dimensions = None if span is None else span.dimensions
    rule = CovarianceRule(shrinkage=batch.settings["shrinkage"], ddof=0.0, dimensions=dimensions)
    return _solved(moments, kernels.fit_gaussians(_as_one_class(moments), rule), span)


@compiled_on_device()
def _as_one_class(moments: Moments) -> Moments:
    scatter = moments.scatter + between_scatter(moments)[:, None]
    rows = moments.count.sum(axis=1, keepdims=True)
    return Moments(rows, moments.overall_mean[:, None], scatter, moments.status)


@compiled_on_device()
def _solved(moments: Moments, total: Gaussians, span: Span | None) -> RegressionFits:
    share, centre = ratio_or_zero(moments.count, total.count), total.mean
    coef = GaussianFits.of(total).precision_times(share[..., None] * (moments.mean - centre))
    if span is not None:
        coef, centre = span.lift(coef), span.centre[:, None]
    return RegressionFits(coef, share - namespace(coef).vecdot(coef, centre), share, total.status)


@compiled_on_device()
def _log_density(fits: RegressionFits, x: Array) -> Array:
    xp = namespace(fits)
    share = xp.where(fits.share > 0, fits.share, 1)[:, None]
    return xp.log(xp.maximum(fits.outputs(x), _LEAST_OUTPUT) / share)


@compiled_on_device()
def _largest_output(fits: RegressionFits, x: Array) -> Outcome:
    """The most probable class, which needs no logarithm of the fitted values."""
    failed = (fits.status & int(Status.FAILED)) != 0
    intercept = namespace(fits).where(failed[:, None], np.nan, fits.intercept)
    found = scoring_kernels(fits).classify(times_rows(fits.coef, x).mT, intercept)
    return Outcome(found.predicted, fits.status)


@dataclass(eq=False, repr=False)
class LinearRegressionClassifier(BatchedClassifier):
    """Classify by least-squares regression of each class's indicator on the columns.

    The prediction is the class with the largest fitted value. The probabilities are the fitted
    values, clipped to be positive and normalised, so they are only rough. It serves as a baseline;
    `LogisticClassifier` is usually better.

    Parameters
    ----------
    shrinkage : float, default=0.0
        How far, from 0 to 1, the columns' correlations are pulled toward 0. Up to a factor, that is
        ridge regression.
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They need not
        sum to 1. By default they are the classes' shares of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    coef_ : ndarray of shape (n_classes, n_columns)
        The slopes of each class's regression.
    intercept_ : ndarray of shape (n_classes,)
        Their constants.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> round(mf.evaluate(mf.LinearRegressionClassifier(), X, y).error, 2)
    0.01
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

    def ignores_units(self) -> bool:
        return True

    def fit_batch(self, kernels: Backend, batch: Batch) -> RegressionFits:
        return fit_regression(kernels, batch, self.setting(batch, "shrinkage"))

    def log_density(self, kernels: Backend, fits: RegressionFits, x: Array) -> Array:
        return _log_density(fits, x)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        if posteriors or any(part is not None for part in self.decision(batch.table)):
            return super().refit(kernels, batch, posteriors)
        return _largest_output(self.fit_batch(kernels, batch), batch.table.x)

    @property
    def coef_(self) -> Floats:
        """The slopes, with a row for each class."""
        check_is_fitted(self)
        return np.asarray(self.fits_.coef[0])

    @property
    def intercept_(self) -> Floats:
        check_is_fitted(self)
        return np.asarray(self.fits_.intercept[0])
