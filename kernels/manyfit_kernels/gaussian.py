"""Settings and results of the moment and Gaussian discriminant kernels, for both backends.

With B replicates, K classes and p columns, C is K for a matrix a class, or 1 for a pooled one.
"""

from typing import NamedTuple

import numpy as np

from manyfit_kernels.shapes import Array, check_shape

ESTIMATORS = ("ledoit_wolf", "oas")  # of the shrinkage
LEAST_PIVOT = 1e-8  # of a covariance scaled by the total variances
MOST_MAGNIFICATION = 1e12  # of rounding, in a pivot; past this, few of its digits mean anything
ROUNDING_ULPS = 4  # a column whose spread is this small beside its mean is constant


class Moments(NamedTuple):
    count: Array  # (B, K) the weight in each class
    mean: Array  # (B, K, p) zero for an absent class
    scatter: Array  # (B, C, p, p) weighted sums of centred products, or their diagonals (B, C, p)
    status: Array  # (B,) CLASS_ABSENT, NONFINITE, NO_ROWS

    def covariance(self, ddof: float = 1) -> Array:
        """The scatter over the weight less `ddof` a class; NaN if none is left."""
        xp = self.scatter.__array_namespace__()
        freedom = xp.maximum(self.count - ddof, 0)
        if self.scatter.shape[1] == 1:
            freedom = freedom.sum(axis=1, keepdims=True)
        return (self.scatter.T / xp.where(freedom > 0, freedom, xp.nan).T).T

    @property
    def squares(self) -> Array:
        """The scatter's diagonals, (B, C, p), as a strided slice, which XLA fuses."""
        batch, matrices, p = self.scatter.shape[:3]
        if self.scatter.ndim == 3:
            return self.scatter
        return self.scatter.reshape(batch, matrices, p * p)[..., :: p + 1]

    @property
    def overall_mean(self) -> Array:
        """(B, p), summed as differences from a class mean so that a constant column's is exact."""
        xp, count = self.mean.__array_namespace__(), self.count[..., None]
        if count.shape[1] == 1:
            return self.mean[:, 0]
        origin = self.mean[xp.arange(len(count)), self.count.argmax(axis=1)]
        moved = (count * (self.mean - origin[:, None])).sum(axis=1)
        return origin + ratio_or_zero(moved, count.sum(axis=1))

    def total_divisor(self, ddof: float) -> Array:
        """Of the scatter over all classes, (B, 1)."""
        rows = self.count.sum(axis=1, keepdims=True)
        return rows.__array_namespace__().where(rows > ddof, rows - ddof, rows)

    def total(self, ddof: float) -> tuple[Array, Array]:
        """Mean and variance over all classes, each (B, p). A constant column's variance is 0."""
        xp, centre = self.mean.__array_namespace__(), self.overall_mean
        scatter = self.squares[:, 0]
        if self.count.shape[1] > 1:
            between = (self.count[..., None] * (self.mean - centre[:, None]) ** 2).sum(axis=1)
            scatter = self.squares.sum(axis=1) + between
        variance = ratio_or_zero(scatter, self.total_divisor(ddof))
        noise = ROUNDING_ULPS * float(xp.finfo(variance.dtype).eps) * centre
        return centre, xp.where(variance > noise**2, variance, 0)


def ratio_or_zero(above: Array, below: Array) -> Array:
    return above / below.__array_namespace__().where(below > 0, below, np.inf)


def times_rows(vectors: Array, x: Array) -> Array:
    """(B, K, p) times the rows of x: (B, K, m). A shared x makes it a single matrix product."""
    if x.ndim == 3:
        return vectors @ x.mT
    return (vectors.reshape(-1, x.shape[1]) @ x.T).reshape(*vectors.shape[:2], len(x))


def with_fills(x: Array, fills: Array) -> Array:
    """A table for each replicate, (B, n, p), with its `fills` (B, p) in the NaN cells of x."""
    xp = fills.__array_namespace__()
    if xp is not np or x.ndim == 3:
        return xp.where(xp.isnan(x), fills[:, None], x)
    # NumPy copies the table and writes the few gaps sooner than it chooses for every cell.
    tables, (rows, columns) = np.repeat(x[None], len(fills), axis=0), np.nonzero(np.isnan(x))
    tables[:, rows, columns] = fills[:, columns]
    return tables


class CovarianceRule(NamedTuple):
    """How scatter becomes covariance.

    Columns that are constant, or that depend on earlier ones in all classes together, are dropped.
    If a covariance is singular even so, each is pulled toward the pooled covariance, and that
    toward the total variances, by p rows' worth.
    """

    pooling: Array = 0.0  # () or (B,): Friedman's blend, from 0 (QDA) to 1 (LDA)
    shrinkage: Array = 0.0  # (), (B,) or (B, C): from 0 (none) to 1
    ddof: float = 1.0  # each class's divisor is its weight less this
    regularise: bool = True  # if not, a singular covariance fails with SINGULAR
    standardize: bool = True  # shrink toward a multiple of the total variances, not of I
    # (B,): the columns are orthonormal coordinates in a space of this many standardised dimensions
    dimensions: Array | None = None


class Gaussians(NamedTuple):
    count: Array  # (B, K)
    mean: Array  # (B, K, p) the overall mean for an absent class
    whitener: Array  # (B, C, p, p) lower triangular W; W'W is the inverse covariance
    log_det: Array  # (B, C) of the covariance of the columns used
    floor: Array  # (B, C) the multiple of I that the rule added, in standardised units
    used: Array  # (B, p) bool
    status: Array  # (B,) that of the moments, REGULARISED, SINGULAR


class Refits(NamedTuple):
    predicted: Array  # (B, n) int16, the most probable class; NO_CLASS if the fit failed
    status: Array  # (B,)
    scores: Array | None  # (B, n, K) log densities or log posteriors, if asked for


class GaussianShape(NamedTuple):
    batch: int
    columns: int
    classes: int
    matrices: int


def moments_shape(moments: Moments) -> GaussianShape:
    return _shape(moments, "scatter", moments.scatter)


def gaussians_shape(gaussians: Gaussians) -> GaussianShape:
    shape = _shape(gaussians, "whitener", gaussians.whitener)
    check_shape("log_det", gaussians.log_det, (shape.batch, shape.matrices))
    check_shape("floor", gaussians.floor, (shape.batch, shape.matrices))
    check_shape("used", gaussians.used, (shape.batch, shape.columns))
    return shape


def _shape(fits: Moments | Gaussians, name: str, matrices: Array) -> GaussianShape:
    if fits.mean.ndim != 3:
        raise ValueError(f"mean has shape {fits.mean.shape}; expected (batch, classes, columns)")
    batch, classes, p = fits.mean.shape
    check_shape("count", fits.count, (batch, classes))
    check_shape(name, matrices, (batch, 1, p, p), (batch, classes, p, p))
    check_shape("status", fits.status, (batch,))
    return GaussianShape(batch, p, classes, matrices.shape[1])


def check_columns(columns: Array, order: Array | None) -> None:
    if columns.ndim != 2:
        raise ValueError(f"columns has shape {tuple(columns.shape)}; expected (columns, rows)")
    if order is not None:
        check_shape("order", order, tuple(columns.shape))


def check_count(count: int, columns: int) -> None:
    if not 1 <= count <= columns:
        raise ValueError(f"count must be from 1 to the {columns} columns, not {count}")


def check_options(
    estimator: str | None, diagonal: bool, batch: int, columns: int, **edits: Array | None
) -> None:
    if estimator is not None and (estimator not in ESTIMATORS or diagonal):
        raise ValueError(
            f"estimator must be one of {', '.join(ESTIMATORS)}, and needs a full covariance"
        )
    for name, array in edits.items():
        if array is not None:
            check_shape(name, array, (batch, columns))


def per_replicate(
    rule: CovarianceRule, batch: int, matrices: int, xp: Array = np
) -> CovarianceRule:
    """The rule with `pooling` as (B,) and `shrinkage` as (B, C)."""
    pooling, shrinkage = xp.asarray(rule.pooling), xp.asarray(rule.shrinkage)
    check_shape("pooling", pooling, (), (batch,))
    check_shape("shrinkage", shrinkage, (), (batch,), (batch, matrices))
    if rule.dimensions is not None:
        check_shape("dimensions", xp.asarray(rule.dimensions), (batch,))
    return rule._replace(
        pooling=pooling + xp.zeros(batch, pooling.dtype),
        shrinkage=(shrinkage[:, None] if shrinkage.ndim == 1 else shrinkage)
        + xp.zeros((batch, matrices), shrinkage.dtype),
    )


def blend_weights(
    moments: Moments, rule: CovarianceRule, prior: Array
) -> tuple[Array, Array, Array]:
    """A covariance, before shrinkage, as multiples (B, C) of three things that are added.

    They are its own scatter, the pooled scatter and the total variances. `rule` is `per_replicate`,
    and `prior` (B, 1) is the rows' worth by which to regularise.
    """
    xp, matrices = moments.count.__array_namespace__(), moments.scatter.shape[1]
    freedom = xp.maximum(moments.count - rule.ddof, 0)
    all_freedom = freedom.sum(axis=1, keepdims=True)
    pooling = 1 if matrices == 1 else rule.pooling[:, None]
    unit = ratio_or_zero(1, (1 - pooling) * freedom[:, :matrices] + pooling * all_freedom + prior)
    of_pooled = ((1 - pooling) * ratio_or_zero(prior, all_freedom + prior) + pooling) * unit
    return (1 - pooling) * unit, of_pooled, of_pooled * prior


DEFAULT_RULE = CovarianceRule()
