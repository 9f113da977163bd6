"""The metric in which each replicate measures distance, fitted on its own training rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from manyfit.base.batch import Batch, Effort, Flags, Floats, Table, ratio_or_zero
from manyfit.base.estimators import to_host
from manyfit.engine.units import units_of
from manyfit.models.discriminant.diagonal import fit_diagonal
from manyfit.models.discriminant.fits import matrix_effort
from manyfit.models.discriminant.scatter import batch_moments, column_moments
from manyfit.models.discriminant.span import Span, is_wide, reduce_to_span
from manyfit_kernels import Backend, Status
from manyfit_kernels.gaussian import CovarianceRule, Gaussians
from manyfit_kernels.shapes import Array

_FULL = ("auto", "pooled", "within_class")
METRICS = (*_FULL, "diagonal", "within_class_diagonal", "standardized", "identity")

_MOST_LEVERAGE = 0.99


class Metric(NamedTuple):
    """G is K for a metric in each class, and otherwise 1."""

    whitener: Array | None  # as in `Search`
    log_det: Floats  # (B, G) of the covariance
    dimensions: NDArray[np.intp]  # (B,) in which the rows vary
    status: NDArray[np.int32]
    span: Span | None = None  # set for a full metric on more columns than rows
    is_standardized: Flags | None = None  # (B,) if each replicate has chosen its metric

    def where(self, chosen: Flags, other: "Metric") -> "Metric":
        """This standardized metric in the `chosen` replicates, and `other` in the rest."""
        pairs: zip[tuple[Array, Array]] = zip(self[:4], other[:4], strict=True)
        fields = [np.where(chosen, np.transpose(a), np.transpose(b)).T for a, b in pairs]
        return Metric._make([*fields, other.span, chosen])

    def coordinates(self, x: Floats) -> Floats:
        """Rows as the whitener takes them."""
        return x if self.span is None else _span_coordinates(*self.span.project(x))


def _span_coordinates(inside: Floats, outside: Floats) -> Floats:
    # Training rows lie in the span, so only the length of the step out of it matters.
    return np.concatenate([inside, np.sqrt(outside)[..., None]], axis=2)


def metric_effort(name: str, table: Table) -> Effort:
    if name in _FULL:
        return matrix_effort(table, table.n_classes if name == "within_class" else 1)
    return Effort(16.0 * table.rows * table.columns, 64.0 * table.n_classes * table.columns)


def searched_columns(name: str, table: Table) -> int:
    return min(table.rows + 1, table.columns) if name in _FULL else table.columns


def fit_metric(
    kernels: Backend, batch: Batch, name: str, for_new_rows: bool
) -> tuple[Metric, Floats]:
    """The metric, and the table's rows as its whitener takes them."""
    table, pooled = batch.table, not name.startswith("within_class")
    if name in _FULL and is_wide(batch):
        return _fit_in_span(kernels, batch, pooled, for_new_rows)
    if name in _FULL:
        fit: Gaussians = kernels.fit_gaussians(batch_moments(kernels, batch, pooled))
        log_det, used, status = to_host((fit.log_det, fit.used, fit.status))
        return Metric(fit.whitener, log_det, used.sum(axis=1), status), table.x
    if name == "identity":
        dimensions, status = np.full(batch.size, table.columns), np.zeros(batch.size, np.int32)
        return Metric(None, np.zeros((batch.size, 1)), dimensions, status), table.x
    if name == "standardized":
        precision, status = total_precision(kernels, batch)[:, None], np.zeros(batch.size, np.int32)
    else:
        diagonal = fit_diagonal(column_moments(kernels, batch, pooled), CovarianceRule())
        precision, status = diagonal.precision, diagonal.status
    log_det = -np.log(np.where(precision > 0, precision, 1)).sum(axis=2)
    dimensions = (precision > 0).any(axis=1).sum(axis=1)
    return Metric(np.sqrt(precision), log_det, dimensions, status), table.x


def as_standardized(kernels: Backend, batch: Batch, pooled: Metric) -> Metric:
    """The standardized metric as a matrix, on the coordinates that the `pooled` metric takes."""
    metric, _ = fit_metric(kernels, batch, "standardized", for_new_rows=False)
    assert metric.whitener is not None
    assert pooled.whitener is not None
    factors = metric.whitener
    if pooled.span is not None:  # Its coordinates are standardized already, with divisor n - 1.
        rows = np.asarray(batch.weights).sum(axis=1, dtype=np.float64)
        factors = np.sqrt(rows / np.maximum(rows - 1, 1))[:, None, None]
    return metric._replace(whitener=factors[..., None] * np.eye(pooled.whitener.shape[-1]))


def as_if_left_out(kernels: Backend, batch: Batch, pooled: Metric, x: Floats) -> Floats:
    """Each row moved to where it would seem to lie under a pooled metric fitted without its unit.

    The metric has shrunk the directions of the training rows' own residuals, which flatters it in
    leave-one-out, and badly so with many columns. Removing a unit lowers the scatter by rank one,
    which to first order stretches its residual by 1 / (1 - leverage).
    """
    table, weights = batch.table, np.asarray(batch.weights, np.float64)
    count, mean, *_ = to_host(
        kernels.column_moments(x, table.y, batch.weights, table.n_classes, True)
    )
    each = np.arange(batch.size)[:, None]
    residual, in_class = x - mean[each, table.y], count[each, table.y]
    if (unit := units_of(table).joined) is not None:
        cell = (each * table.rows + unit) * table.n_classes + table.y
        cell = np.unique(cell, return_inverse=True)[1].ravel()
        members = csr_array((weights.ravel(), (cell, np.arange(len(cell)))))
        sums = (members @ residual.reshape(len(cell), -1))[cell].reshape(residual.shape)
        weights = members.sum(axis=1)[cell].reshape(weights.shape)
        residual = ratio_or_zero(sums, weights[..., None])
    whitened = residual @ np.asarray(pooled.whitener)[:, 0].mT
    # Regularising counts as further rows, one for each dimension.
    freedom = np.maximum(count - 1, 0).sum(axis=1)
    freedom = freedom + np.where(pooled.status & Status.REGULARISED, pooled.dimensions, 0)
    share = ratio_or_zero(weights * in_class, (in_class - weights) * freedom[:, None])
    leverage = (share * np.vecdot(whitened, whitened)).clip(0, _MOST_LEVERAGE)
    residual *= (leverage / (1 - leverage))[..., None]
    residual += x
    return np.asarray(residual)


def total_precision(kernels: Backend, batch: Batch) -> Floats:
    """1 / each column's variance over all classes, (B, p), with divisor n; 0 if it is constant."""
    gain: Floats = np.asarray(kernels.column_scaling(batch.table.x, batch.weights).gain)
    return gain * gain


def _fit_in_span(
    kernels: Backend, batch: Batch, pooled: bool, for_new_rows: bool
) -> tuple[Metric, Floats]:
    span, reduced, outside = reduce_to_span(batch, 1, standardize=True, keep_basis=for_new_rows)
    rule = CovarianceRule(dimensions=span.dimensions)
    fit: Gaussians = to_host(kernels.fit_gaussians(batch_moments(kernels, reduced, pooled), rule))
    # Outside the span, a covariance is the multiple of I that regularising added, if any.
    whitener = np.pad(fit.whitener, ((0, 0), (0, 0), (0, 1), (0, 1)))
    whitener[..., -1, -1] = ratio_or_zero(1, np.sqrt(fit.floor))
    rank, added = fit.used.sum(axis=1), fit.floor > 0
    dimensions = np.where(added.any(axis=1), span.dimensions, rank).astype(np.intp)
    log_det = fit.log_det + (dimensions - rank)[:, None] * np.log(np.where(added, fit.floor, 1))
    log_det -= 2 * np.log(np.where(span.scale > 0, span.scale, 1)).sum(axis=1, keepdims=True)
    x = _span_coordinates(reduced.table.x, np.where(np.asarray(batch.weights) > 0, 0, outside))
    return Metric(whitener, log_det, dimensions, fit.status, span), x
