"""The metric in which each replicate measures distance, fitted on its own training rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.arrays import assigned, choose, compiled_on_device, namespace
from manyfit.base.batch import Batch, Effort, Flags, Floats, Table, ratio_or_zero
from manyfit.engine.units import units_of
from manyfit.models.discriminant.diagonal import fit_diagonal
from manyfit.models.discriminant.fits import beyond_span, matrix_effort
from manyfit.models.discriminant.scatter import batch_moments, column_moments
from manyfit.models.discriminant.span import Span, is_wide, reduce_to_span
from manyfit.models.nonparametric.left_out import sums_by_key
from manyfit_kernels import Backend, Status
from manyfit_kernels.gaussian import CovarianceRule, Gaussians, Moments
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
        fields = [choose(chosen, a, b) for a, b in zip(self[:4], other[:4], strict=True)]
        return Metric._make([*fields, other.span, chosen])

    def coordinates(self, x: Array) -> Array:
        """Rows as the whitener takes them."""
        return x if self.span is None else _span_coordinates(*self.span.project(x))


def _span_coordinates(inside: Array, outside: Array) -> Array:
    # Training rows lie in the span, so only the length of the step out of it matters.
    xp = namespace(inside)
    return xp.concatenate([inside, xp.sqrt(outside)[..., None]], axis=2)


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
        return Metric(fit.whitener, fit.log_det, _rank(fit.used), fit.status), table.x
    if name == "identity":
        dimensions, status = np.full(batch.size, table.columns), np.zeros(batch.size, np.int32)
        return Metric(None, np.zeros((batch.size, 1)), dimensions, status), table.x
    if name == "standardized":
        return _standardized(kernels.column_scaling(table.x, batch.weights).gain), table.x
    diagonal = fit_diagonal(column_moments(kernels, batch, pooled), CovarianceRule())
    return _by_columns(diagonal.precision, diagonal.status), table.x


@compiled_on_device()
def _rank(used: Array) -> Array:
    return used.sum(axis=1)


@compiled_on_device()
def _by_columns(precision: Array, status: Array) -> Metric:
    xp = namespace(precision)
    log_det = -xp.log(xp.where(precision > 0, precision, 1)).sum(axis=2)
    return Metric(xp.sqrt(precision), log_det, _rank((precision > 0).any(axis=1)), status)


@compiled_on_device()
def _standardized(gain: Array) -> Metric:
    return _by_columns((gain * gain)[:, None], namespace(gain).zeros(len(gain), np.int32))


def as_standardized(kernels: Backend, batch: Batch, pooled: Metric) -> Metric:
    """The standardized metric as a matrix, on the coordinates that the `pooled` metric takes."""
    assert pooled.whitener is not None
    gain = kernels.column_scaling(batch.table.x, batch.weights).gain
    return _as_matrix(gain, batch.weights, pooled.whitener.shape[-1], pooled.span is not None)


@compiled_on_device("order", "in_span")
def _as_matrix(gain: Array, weights: Array, order: int, in_span: bool) -> Metric:
    xp, metric = namespace(gain), _standardized(gain)
    factors: Array = metric.whitener
    if in_span:  # Its coordinates are standardized already, with divisor n - 1.
        rows = weights.sum(axis=1, dtype=np.float64)
        factors = xp.sqrt(rows / xp.maximum(rows - 1, 1))[:, None, None]
    return metric._replace(whitener=factors[..., None] * xp.eye(order))


def as_if_left_out(kernels: Backend, batch: Batch, pooled: Metric, x: Array) -> Array:
    """Each row moved to where it would seem to lie under a pooled metric fitted without its unit.

    The metric has shrunk the directions of the training rows' own residuals, which flatters it in
    leave-one-out, and badly so with many columns. Removing a unit lowers the scatter by rank one,
    which to first order stretches its residual by 1 / (1 - leverage).
    """
    table = batch.table
    moments = kernels.column_moments(x, table.y, batch.weights, table.n_classes, True)
    return _stretched(x, table.y, batch.weights, units_of(table).joined, moments, pooled)


@compiled_on_device()
def _stretched(
    x: Array, y: Array, weights: Array, units: Array | None, moments: Moments, pooled: Metric
) -> Array:
    xp, weights, count = namespace(moments), weights.astype(np.float64), moments.count
    each, classes = xp.arange(len(weights))[:, None], count.shape[1]
    residual, in_class = x - moments.mean[each, y], count[each, y]
    if units is not None:
        cell, own = units.astype(np.int64) * classes + y, weights[..., None]
        terms = xp.concatenate([own * residual, own], axis=2)
        sums = sums_by_key(terms, cell, cell, len(units) * classes)
        residual, weights = ratio_or_zero(sums[..., :-1], sums[..., -1:]), sums[..., -1]
    assert pooled.whitener is not None
    whitened = residual @ pooled.whitener[:, 0].mT
    # Regularising counts as further rows, one for each dimension.
    freedom = xp.maximum(count - 1, 0).sum(axis=1)
    freedom = freedom + xp.where(pooled.status & int(Status.REGULARISED), pooled.dimensions, 0)
    share = ratio_or_zero(weights * in_class, (in_class - weights) * freedom[:, None])
    leverage = (share * xp.vecdot(whitened, whitened)).clip(0, _MOST_LEVERAGE)
    residual *= (leverage / (1 - leverage))[..., None]
    residual += x
    return residual


def _fit_in_span(
    kernels: Backend, batch: Batch, pooled: bool, for_new_rows: bool
) -> tuple[Metric, Array]:
    span, reduced, outside = reduce_to_span(
        kernels, batch, 1, standardize=True, keep_basis=for_new_rows
    )
    rule = CovarianceRule(dimensions=span.dimensions)
    fit = kernels.fit_gaussians(batch_moments(kernels, reduced, pooled), rule)
    return _with_step_outside(fit, span, reduced.table.x, outside, batch.weights)


@compiled_on_device()
def _with_step_outside(
    fit: Gaussians, span: Span, inside: Array, outside: Array, weights: Array
) -> tuple[Metric, Array]:
    xp, (log_det, dimensions) = namespace(fit), beyond_span(fit, span)
    # Outside the span, a covariance is the multiple of I that regularising added, if any.
    whitener = xp.pad(fit.whitener, ((0, 0), (0, 0), (0, 1), (0, 1)))
    whitener = assigned(whitener, (..., -1, -1), ratio_or_zero(1, xp.sqrt(fit.floor)))
    log_det -= 2 * xp.log(xp.where(span.scale > 0, span.scale, 1)).sum(axis=1, keepdims=True)
    x = _span_coordinates(inside, xp.where(weights > 0, 0, outside))
    return Metric(whitener, log_det, dimensions.astype(np.intp), fit.status, span), x
