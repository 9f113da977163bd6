"""Gaussians with full covariance, on the table's columns or in the span of its rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.arrays import namespace
from manyfit.base.batch import Effort, Floats, Table, ratio_or_zero
from manyfit.models.discriminant.span import Span, span_effort
from manyfit_kernels.gaussian import Gaussians
from manyfit_kernels.shapes import Array

MOST_MATRIX_BYTES = 16 << 30  # for the matrices of one fit


class Distances(NamedTuple):
    squared: Floats  # (B, m, K) Mahalanobis
    log_det: Floats  # (B, C)
    dimensions: Floats  # (B,)


class GaussianFits(NamedTuple):
    gaussians: Gaussians
    mean: Array  # (B, K, p) on the table's columns
    used: Array  # (B, p)
    span: Span | None = None

    @classmethod
    def of(cls, gaussians: Gaussians) -> "GaussianFits":
        return cls(gaussians, gaussians.mean, gaussians.used)

    @property
    def count(self) -> Array:
        return self.gaussians.count

    @property
    def status(self) -> Array:
        return self.gaussians.status

    def precision_times(self, vectors: Array) -> Array:
        """The pooled covariance's inverse times (B, m, p) differences between training rows."""
        whitener = self.gaussians.whitener[:, 0]
        if self.span is None:
            return vectors @ whitener.mT @ whitener
        inside = vectors * self.span.scale[:, None] @ self.span.basis.mT
        return self.span.lift(inside @ whitener.mT @ whitener)

    def skipped(self) -> NDArray[np.bool_]:
        """(B, C, p): the columns at which a covariance was found singular."""
        diagonal = np.diagonal(self.gaussians.whitener, axis1=2, axis2=3)
        return np.asarray(self.gaussians.used[:, None] & (diagonal == 0))

    def distances(self, squared: Array, outside: Array | None) -> Distances:
        """From the squared distances inside the span.

        Outside it, a covariance is the multiple of I that the rule added, if any.
        """
        fit = self.gaussians
        if self.span is None or outside is None:
            return Distances(squared, fit.log_det, fit.used.sum(axis=1))
        squared = squared + outside[..., None] * ratio_or_zero(1, fit.floor)[:, None]
        return Distances(squared, *beyond_span(fit, self.span))


def beyond_span(fit: Gaussians, span: Span) -> tuple[Array, Array]:
    """Log determinants (B, C) and dimensions (B,), with what the rule added outside the span."""
    xp, rank, added = namespace(fit), fit.used.sum(axis=1), fit.floor > 0
    dimensions = xp.where(added.any(axis=1), span.dimensions, rank)
    outside = (dimensions - rank)[:, None] * xp.log(xp.where(added, fit.floor, 1))
    return fit.log_det + outside, dimensions


def matrix_effort(table: Table, matrices: int, in_span: bool = True) -> Effort:
    """The price of moments, whiteners and scores for one replicate."""
    reduced = in_span and table.columns > table.rows
    n, p, classes = table.rows, table.rows if reduced else table.columns, table.n_classes
    scoring = 2 * n * p * classes if matrices == 1 else n * p * p * matrices
    flops = n * (p + 4) ** 2 + scoring + matrices * p**3
    effort = Effort(flops, 8.0 * (matrices * 4 + 4) * p * p + 4 * n)
    return effort + span_effort(table) if reduced else effort


def check_size(effort: Effort, table: Table) -> None:
    if effort.bytes > MOST_MATRIX_BYTES:
        raise ValueError(
            f"one fit to {table.rows} rows and {table.columns} columns needs "
            f"{effort.bytes / 2**30:.0f} GiB, and the limit is {MOST_MATRIX_BYTES >> 30} GiB; "
            "select fewer columns, or use LinearDiscriminant(covariance='diagonal')"
        )
