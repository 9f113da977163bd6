"""Gaussians with full covariance, on the table's columns or in the span of its rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Effort, Floats, Table, ratio_or_zero
from manyfit.base.estimators import to_host
from manyfit.models.discriminant.span import Span, span_effort
from manyfit_kernels import Backend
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

    def precision_times(self, vectors: Floats) -> Floats:
        """The pooled covariance's inverse times (B, m, p) differences between training rows."""
        whitener = np.asarray(self.gaussians.whitener)[:, 0]
        if self.span is None:
            return np.asarray(vectors @ whitener.mT @ whitener)
        inside = vectors * self.span.scale[:, None] @ self.span.basis.mT
        return self.span.lift(inside @ whitener.mT @ whitener)

    def skipped(self) -> NDArray[np.bool_]:
        """(B, C, p): the columns at which a covariance was found singular."""
        diagonal = np.diagonal(self.gaussians.whitener, axis1=2, axis2=3)
        return np.asarray(self.gaussians.used[:, None] & (diagonal == 0))

    def distances(self, kernels: Backend, inside: Array, outside: Floats | None) -> Distances:
        """Outside the span, a covariance is the multiple of I that the rule added, if any."""
        squared = np.asarray(kernels.squared_distances(self.gaussians, inside))
        fit: Gaussians = to_host(self.gaussians)
        rank = fit.used.sum(axis=1)
        if self.span is None or outside is None:
            return Distances(squared, fit.log_det, rank)
        added = fit.floor > 0
        dimensions = np.where(added.any(axis=1), self.span.dimensions, rank)
        return Distances(
            squared + outside[..., None] * ratio_or_zero(1, fit.floor)[:, None],
            fit.log_det + (dimensions - rank)[:, None] * np.log(np.where(added, fit.floor, 1)),
            dimensions,
        )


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
