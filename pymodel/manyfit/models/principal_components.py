"""scikit-learn's PCA as a batched step, which can take in a StandardScaler before it."""

from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, ratio_or_zero
from manyfit.models.row_products import RowProducts, row_products, row_shares
from manyfit.models.shifted import shifted_columns, sum_rows
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import ROUNDING_ULPS, Moments
from manyfit_kernels.shapes import Array

# A covariance's eigenvalues are only exact to rounding of the largest. A component with a smaller
# share than this is left to real fits, which decompose the table itself.
_LEAST_SHARE = 1e-9
_MOST_ORDER = 400


class Axes(NamedTuple):
    variances: Array  # (B, k) in descending order
    directions: Array  # (B, k, p) of unit length, on the scaled columns
    gain: Array  # (B, p) by which the columns are scaled
    decomposed: Array  # (B, m, m) the matrix, whose trace is the variance in all directions


class Projection(NamedTuple):
    wanted: float | None  # a number of components, a share of the variance, or None for all
    whiten: bool
    standardise: bool = False
    may_approximate: bool = False

    @classmethod
    def of(cls, pca: BaseEstimator) -> "Projection | None":
        """None for settings that only a real fit can be trusted with."""
        wanted = pca.n_components
        is_count = isinstance(wanted, Integral) and not isinstance(wanted, bool) and int(wanted) > 0
        is_share = isinstance(wanted, Real) and 0 < float(wanted) < 1
        is_exact = (
            pca.svd_solver in ("auto", "full", "covariance_eigh") and type(pca.whiten) is bool
        )
        return (
            cls(
                wanted,
                pca.whiten,
                may_approximate=pca.svd_solver == "auto" and pca.random_state is not None,
            )
            if is_exact and (wanted is None or is_count or is_share)
            else None
        )

    @property
    def is_ragged(self) -> bool:
        return self.wanted is not None and self.wanted < 1

    def scores(self, kernels: Backend, batch: Batch) -> tuple[Array, Array] | None:
        """All rows' scores (B, n, k), and how many of them each replicate keeps (B,)."""
        table, order = batch.table, min(batch.table.rows, batch.table.columns)
        count = order if self.wanted is None or self.is_ragged else int(self.wanted)
        # On a large table scikit-learn's default is a random approximation. If the user has seeded
        # it, the real fit has one answer, which only a real fit gives.
        is_tall = table.columns <= min(1000, (batch.least_weight or table.rows / 2) / 10)
        is_large = max(table.rows, table.columns) > 500 and not is_tall
        if count > order or (self.may_approximate and is_large and count < 0.8 * order):
            return None
        x = table.derived(shifted_columns)
        if table.columns > table.rows:
            axes = _axes_of_rows(kernels, batch, count, self.standardise)
        else:
            moments = kernels.moments(x.values, None, batch.weights)
            scale = kernels.compile(_covariance, "standardise")
            covariance, gain = scale(moments, x.origin, self.standardise)
            variances, directions = _leading_eigenvectors(kernels, covariance, count)
            axes = Axes(variances, directions, gain, covariance)
        project = kernels.compile(_project, "settings")
        scores, widths, is_exact = project(axes, x.values, batch.weights, self)
        return (scores, widths) if is_exact else None


def _leading_eigenvectors(kernels: Backend, matrices: Array, count: int) -> tuple[Array, Array]:
    """The kernel holds a vector's worth of matrices at once, so large ones go to LAPACK."""
    order = matrices.shape[-1]
    if kernels.compiles or order <= _MOST_ORDER or not np.isfinite(matrices).all():
        return kernels.leading_eigenvectors(matrices, count)
    from scipy.linalg import eigh

    wanted = (order - count, order - 1) if count < order / 4 else None
    values, vectors = zip(*(eigh(each, subset_by_index=wanted) for each in matrices), strict=True)
    return np.array(values)[:, ::-1][:, :count], np.array(vectors).mT[:, ::-1][:, :count]


def _covariance(moments: Moments, origin: Array, standardise: bool) -> tuple[Array, Array]:
    """Of the scaled columns, (B, p, p), with the gains (B, p) that scale them."""
    xp, scatter = namespace(moments.scatter), moments.scatter[:, 0]
    share, gain = ratio_or_zero(1.0, moments.count[..., None]), xp.ones_like(moments.mean)
    if standardise:
        sd = xp.sqrt(scatter.diagonal(axis1=1, axis2=2)[:, None] * share)
        noise = ROUNDING_ULPS * np.finfo(np.float64).eps * xp.abs(origin + moments.mean)
        gain = ratio_or_zero(sd > noise, sd)
    covariance = scatter * gain
    covariance *= gain.mT * share
    return covariance, gain[:, 0]


def _axes_of_rows(kernels: Backend, batch: Batch, count: int, standardise: bool) -> Axes:
    """From the rows' inner products, which are fewer than the columns' in a wide table."""
    products, x = row_products(kernels, batch, standardise), batch.table.derived(shifted_columns)
    variances, vectors = _leading_eigenvectors(kernels, products.gram, count)
    directions = kernels.compile(_directions)(products, variances, vectors, x.values)
    return Axes(variances, directions, products.gain, products.gram)


def _directions(products: RowProducts, variances: Array, vectors: Array, x: Array) -> Array:
    lengths = namespace(vectors).sqrt(abs(variances))[..., None]
    return products.combine(ratio_or_zero(vectors, lengths), x)


def _project(
    axes: Axes, x: Array, weights: Array, settings: Projection
) -> tuple[Array, Array, Array]:
    xp, variances, directions = namespace(weights), axes.variances, axes.directions
    widths = xp.full(len(weights), variances.shape[1])
    if settings.is_ragged:
        total = axes.decomposed.trace(axis1=1, axis2=2)[:, None]
        widths = (variances.cumsum(axis=1) <= settings.wanted * total).sum(axis=1) + 1
    kept = np.arange(variances.shape[1]) < widths[:, None]
    is_exact = (~kept | (variances > _LEAST_SHARE * variances[:, :1])).all()
    # As in scikit-learn, each component's largest entry is positive.
    factor = xp.where(directions.max(axis=2) < -directions.min(axis=2), -1.0, 1.0)[..., None]
    if settings.whiten:
        rows = weights.sum(axis=1, keepdims=True, dtype=np.float64)
        factor = factor * xp.sqrt(ratio_or_zero(rows - 1, rows * variances))[..., None]
    directions *= axes.gain[:, None]  # in place on the host, since a wide table's are large
    scores = sum_rows(directions, x.mT)
    scores -= scores @ row_shares(weights).mT
    scores *= factor
    return scores.mT, widths, is_exact & (widths <= variances.shape[1]).all()
