"""Sums of squares derived, on the host, from the moment kernel's results."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Batch, Floats, ratio_or_zero
from manyfit.base.estimators import to_host
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import ROUNDING_ULPS, Moments

_FEW_COLUMNS = 20  # cannot fill a vector: all their products, a replicate a lane, come quicker


def times_rows(vectors: Floats, x: Floats) -> Floats:
    """(B, K, p) times the rows of x: (B, K, m). A shared x makes it a single matrix product."""
    if x.ndim == 3:
        return vectors @ x.mT
    return (vectors.reshape(-1, x.shape[1]) @ x.T).reshape(*vectors.shape[:2], len(x))


def batch_moments(kernels: Backend, batch: Batch, pooled: bool) -> Moments:
    table = batch.table
    found: Moments = kernels.moments(table.x, table.y, batch.weights, table.n_classes, pooled)
    return found


def overall_mean(count: Floats, mean: Floats) -> Floats:
    """(B, p), summed as differences from one class's mean so that a constant column's is exact."""
    origin = mean[np.arange(len(mean)), count.argmax(axis=1)]
    moved = np.einsum("bk,bkp->bp", count, mean - origin[:, None])
    return np.asarray(origin + ratio_or_zero(moved, count.sum(axis=1, keepdims=True)))


def between_scatter(moments: Moments) -> Floats:
    """(B, p, p): the part of the total scatter that is due to the class means."""
    apart = moments.mean - overall_mean(moments.count, moments.mean)[:, None]
    return np.asarray((apart * moments.count[..., None]).mT @ apart)


class ColumnMoments(NamedTuple):
    """Moments without the products between columns, so that their size is linear in p."""

    count: Floats  # type: ignore[assignment]  # (B, K)
    mean: Floats  # (B, K, p)
    scatter: Floats  # (B, C, p)
    status: NDArray[np.int32]

    @classmethod
    def of(cls, moments: Moments) -> "ColumnMoments":
        count, mean, scatter, status = to_host(moments)
        return cls(count, mean, np.diagonal(scatter, axis1=2, axis2=3), status)

    def total(self, ddof: float) -> tuple[Floats, Floats]:
        """Mean and variance over all classes, each (B, p). A constant column's variance is 0."""
        centre, rows = overall_mean(self.count, self.mean), self.count.sum(axis=1, keepdims=True)
        between = np.einsum("bk,bkp->bp", self.count, (self.mean - centre[:, None]) ** 2)
        divisor = np.where(rows > ddof, rows - ddof, rows)
        variance = ratio_or_zero(self.scatter.sum(axis=1) + between, divisor)
        noise = ROUNDING_ULPS * np.finfo(np.float64).eps * centre
        return centre, np.where(variance > noise**2, variance, 0)


def column_moments(kernels: Backend, batch: Batch, pooled: bool) -> ColumnMoments:
    table = batch.table
    if table.x.ndim == 2 and table.y.ndim == 1 and table.columns <= min(_FEW_COLUMNS, batch.size):
        return ColumnMoments.of(batch_moments(kernels, batch, pooled))
    found = kernels.column_moments(table.x, table.y, batch.weights, table.n_classes, pooled)
    return ColumnMoments(*to_host(found))
