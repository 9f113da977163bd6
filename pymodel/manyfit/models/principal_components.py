"""scikit-learn's PCA as a batched step, which can take in a StandardScaler before it."""

from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, ratio_or_zero
from manyfit.models.shifted import Shifted, shifted_columns, sum_rows
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import ROUNDING_ULPS, Moments
from manyfit_kernels.shapes import Array

# A covariance's eigenvalues are only exact to rounding of the largest. A component with a smaller
# share than this is left to real fits, which decompose the table itself.
_LEAST_SHARE = 1e-9
_FEW_COMPONENTS = 4  # LAPACK finds up to a quarter of the eigenvectors quicker than all of them.
_CACHED_CELLS, _LEAST_COLUMNS = 40_000, 512  # in a block of a wide table
_LEAST_ORDER = 24  # Below this, a call for each replicate costs more than it saves.


class Axes(NamedTuple):
    variances: Array  # (B, k) in descending order
    directions: Array  # (B, k, p) of unit length, on the scaled columns
    gain: Array  # (B, 1, p) by which the columns are scaled
    mean: Array  # (B, 1, p) of the shifted columns
    total: Array  # (B, 1) variance in all directions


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
            find = kernels.compile(_axes_of_rows, "count", "standardise")
            axes = find(x, batch.weights, count, self.standardise)
        else:
            moments = kernels.moments(x.values, None, batch.weights)
            find_narrow = kernels.compile(_axes_of_columns, "count", "standardise")
            axes = find_narrow(moments, x.origin, count, self.standardise)
        project = kernels.compile(_project, "settings")
        scores, widths, is_exact = project(axes, x.values, batch.weights, self)
        return (scores, widths) if is_exact else None


def _leading_eigenvectors(matrices: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues (B, count) of symmetric matrices, and their vectors (B, count, p)."""
    xp, order = namespace(matrices), matrices.shape[-1]
    if xp is np and not np.isfinite(matrices).all():
        matrices = np.zeros_like(matrices)
    if xp is np and order >= max(_LEAST_ORDER, _FEW_COMPONENTS * count):
        from scipy.linalg.lapack import dsyevr

        found = [dsyevr(each.T, range="I", il=order - count + 1, iu=order) for each in matrices]
        values = np.array([each[0][:count] * (each[-1] == 0) for each in found])
        vectors = np.array([each[1] for each in found])
    else:
        values, vectors = xp.linalg.eigh(matrices)
    return values[:, ::-1][:, :count], vectors.mT[:, ::-1][:, :count]


def _axes_of_columns(moments: Moments, origin: Array, count: int, standardise: bool) -> Axes:
    xp = namespace(moments.scatter)
    covariance = ratio_or_zero(moments.scatter[:, 0], moments.count[..., None])
    gain = xp.ones_like(moments.mean)
    if standardise:
        sd = xp.sqrt(covariance.diagonal(axis1=1, axis2=2))[:, None]
        noise = ROUNDING_ULPS * np.finfo(np.float64).eps * xp.abs(origin + moments.mean)
        gain = ratio_or_zero(sd > noise, sd)
        covariance = covariance * gain * gain.mT
    total = covariance.trace(axis1=1, axis2=2)[:, None]
    return Axes(*_leading_eigenvectors(covariance, count), gain, moments.mean, total)


def _axes_of_rows(x: Shifted, weights: Array, count: int, standardise: bool) -> Axes:
    """From the rows' inner products, which are fewer than the columns' in a wide table."""
    xp, weights = namespace(weights), weights.astype(np.float64)
    share = ratio_or_zero(weights, weights.sum(axis=1, keepdims=True))[:, None]
    mean, gain = x.moments(share)
    gain = gain if standardise else xp.ones_like(gain)
    gram = _inner_products(x.values, gain, weights)
    gram = gram - share @ gram
    root = xp.sqrt(share)
    gram = (gram - gram @ share.mT) * root * root.mT
    variances, vectors = _leading_eigenvectors(gram, count)
    mix = ratio_or_zero(vectors * root, xp.sqrt(xp.abs(variances))[..., None])
    directions = sum_rows(mix - mix.sum(axis=2, keepdims=True) * share, x.values) * gain
    return Axes(variances, directions, gain, mean, gram.trace(axis1=1, axis2=2)[:, None])


def _inner_products(x: Array, gain: Array, weights: Array) -> Array:
    """Of the scaled training rows, (B, n, n). The host skips the others, and stays in its cache."""
    if namespace(gain) is not np:
        scaled = x * gain
        return scaled @ scaled.mT
    gram = np.zeros((*weights.shape, weights.shape[1]))
    for b, rows in enumerate(map(np.flatnonzero, weights)):
        step, among = max(_LEAST_COLUMNS, _CACHED_CELLS // max(len(rows), 1)), 0
        for start in range(0, x.shape[-1], step):
            scaled = (x if x.ndim == 2 else x[b])[rows, start : start + step]
            scaled *= gain[b, :, start : start + step]
            among += scaled @ scaled.T
        gram[b, rows[:, None], rows] = among
    return gram


def _project(
    axes: Axes, x: Array, weights: Array, settings: Projection
) -> tuple[Array, Array, Array]:
    xp, variances, directions = namespace(weights), axes.variances, axes.directions
    widths = xp.full(len(weights), variances.shape[1])
    if settings.is_ragged:
        widths = (variances.cumsum(axis=1) <= settings.wanted * axes.total).sum(axis=1) + 1
    kept = np.arange(variances.shape[1]) < widths[:, None]
    is_exact = (~kept | (variances > _LEAST_SHARE * variances[:, :1])).all()
    # As in scikit-learn, each component's largest entry is positive.
    largest = xp.take_along_axis(directions, xp.abs(directions).argmax(axis=2)[..., None], axis=2)
    factor = xp.sign(largest)
    if settings.whiten:
        rows = weights.sum(axis=1, keepdims=True, dtype=np.float64)
        factor = factor * xp.sqrt(ratio_or_zero(rows - 1, rows * variances))[..., None]
    slopes = directions * factor * axes.gain
    scores = sum_rows(slopes, x.mT) - xp.vecdot(slopes, axes.mean)[..., None]
    return scores.mT, widths, is_exact & (widths <= variances.shape[1]).all()
