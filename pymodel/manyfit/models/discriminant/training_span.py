"""Linear rules on a wide table, from the inner products of the training rows alone.

A linear rule's slopes are combinations of those rows. So the other rows need no coordinates, and no
replicate needs a scaled copy of the table.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import compiled_on_device, namespace
from manyfit.base.batch import Batch, Effort, Table
from manyfit.models.discriminant.fits import GaussianFits
from manyfit.models.discriminant.span import column_scales, orthonormal_mix
from manyfit.models.row_products import row_shares
from manyfit.models.shifted import shifted_columns, sum_rows
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import LEAST_PIVOT, CovarianceRule, Gaussians, Moments, times_rows
from manyfit_kernels.shapes import Array

# The inner products are about the table's origin, and are centred afterwards. That loses digits if
# a replicate's centre is further away than this, as a mean square of standard deviations.
_FURTHEST = 16.0
_WORST_CONDITION = 1e6  # of the inner products, up to which their Cholesky factor gives the basis


class TrainingSpan(NamedTuple):
    x: Array  # (n, p) or (B, n, p) the table less its origin
    centre: Array  # (B, p) of `x`
    scale: Array  # (B, p) as in `Span`
    basis: Array  # (B, m, n) each vector as a combination of the scaled rows of `x`
    dimensions: Array  # (B,)


def training_span_effort(table: Table) -> Effort:
    """The bytes allow for the scaled table of a replicate that needs `reduce_to_span`."""
    n, p = table.rows, table.columns
    return Effort(n * p * (n + 4.0 * table.n_classes + 20) + 10.0 * n**3, 8.0 * n * (p + 16 * n))


def training_span(
    kernels: Backend, batch: Batch, ddof: float, standardize: bool
) -> tuple[TrainingSpan, Batch] | None:
    """The span, and a batch that has only the training rows, with their coordinates as x.

    The result is None where `reduce_to_span` is quicker or more accurate.
    """
    table, weights = batch.table, batch.weights
    if table.rows > table.columns:
        return None
    x, _, origin = table.derived(shifted_columns)
    columns = kernels.column_moments(table.x, None, weights)
    centre, scale, is_near = _placed(columns, origin, ddof, standardize)
    if not is_near:
        return None
    # A compiled program takes every row, so that its shapes do not depend on the weights.
    most = table.rows if kernels.compiles else int(np.count_nonzero(weights, axis=1).max(initial=1))
    gram = kernels.row_products(x, weights, scale)
    rows = _training_rows(gram, table.y, weights, most)
    basis, inside = _coordinates(rows, _mix(kernels, rows, columns, ddof))
    span = TrainingSpan(x, centre, scale, basis, (scale != 0).sum(axis=1, dtype=np.float64))
    training = replace(table, x=inside, y=rows.y, feature_names=None)
    return span, replace(batch, table=training, weights=rows.weights)


@compiled_on_device("standardize")
def _placed(
    columns: Moments, origin: Array, ddof: float, standardize: bool
) -> tuple[Array, Array, Array]:
    """Each replicate's centre and scales, and whether every centre is near the origin."""
    xp, scale = namespace(columns), column_scales(columns, ddof, standardize)
    centre = (columns.mean - origin)[:, 0]
    apart = centre * scale
    is_near = xp.vecdot(apart, apart) <= _FURTHEST * (scale != 0).sum(axis=1)
    return centre, scale, (is_near & xp.isfinite(columns.scatter.sum(axis=(1, 2)))).all()


class _Rows(NamedTuple):
    """Each replicate's training rows, followed by some of weight 0 up to a common number m."""

    listed: Array  # (B, m, n) 1 at each one's place in the table
    y: Array  # (B, m)
    weights: Array  # (B, m)
    share: Array  # (B, 1, m) of the weight
    gram: Array  # (B, m, m) of the centred rows; 0 for those of weight 0


@compiled_on_device("most")
def _training_rows(gram: Array, y: Array, weights: Array, most: int) -> _Rows:
    xp, each = namespace(gram), np.arange(len(gram))[:, None]
    rows = xp.argsort(weights == 0, axis=1, stable=True)[:, :most]
    listed = (rows[..., None] == xp.arange(gram.shape[1])).astype(np.float64)
    own = weights[each, rows].astype(np.float64)
    share = row_shares(own)
    gram = gram[each, rows].mT[each, rows]
    gram -= share @ gram
    gram -= gram @ share.mT
    gram *= (share > 0) & (share.mT > 0)
    return _Rows(listed, y[rows] if y.ndim == 1 else y[each, rows], own, share, gram)


def _mix(kernels: Backend, rows: _Rows, columns: Moments, ddof: float) -> Array:
    """As `orthonormal_mix`, but by a Cholesky factor where the rows are clearly independent."""
    fits = kernels.fit_gaussians(_as_scatter(rows.gram), CovarianceRule(ddof=0.0, regularise=False))
    mix, is_clear = _whitener(fits, rows, columns, ddof)
    return mix if is_clear else _by_eigenvectors(rows, columns, ddof)


@compiled_on_device()
def _as_scatter(gram: Array) -> Moments:
    """The centred rows sum to zero, so the first adds nothing to their span."""
    xp, (batch, m, _) = namespace(gram), gram.shape
    is_later = xp.arange(m) > 0
    scatter = (gram * (is_later & is_later[:, None]))[:, None]
    return Moments(xp.ones((batch, 1)), xp.zeros((batch, 1, m)), scatter, xp.zeros(batch, np.int32))


@compiled_on_device()
def _whitener(fits: Gaussians, rows: _Rows, columns: Moments, ddof: float) -> tuple[Array, Array]:
    """The whitener, and whether it is accurate and spans what the eigenvectors would."""
    xp, mix = namespace(fits), fits.whitener[:, 0]
    # The trace of the inverse bounds the least eigenvalue.
    inverse_trace = xp.vecdot(mix, mix).sum(axis=1, keepdims=True)
    size = xp.einsum("bii->bi", rows.gram).max(axis=1, keepdims=True)
    threshold = LEAST_PIVOT * columns.total_divisor(ddof)
    is_sound = (inverse_trace * size < _WORST_CONDITION) & (
        inverse_trace * threshold < rows.weights
    )
    return mix, ((fits.used & is_sound) | (rows.weights == 0))[:, 1:].all()


@compiled_on_device()
def _by_eigenvectors(rows: _Rows, columns: Moments, ddof: float) -> Array:
    return orthonormal_mix(rows.gram, rows.weights, columns.total_divisor(ddof))


@compiled_on_device()
def _coordinates(rows: _Rows, mix: Array) -> tuple[Array, Array]:
    """The basis as in `TrainingSpan`, and the rows' coordinates (B, m, m) in it."""
    return (mix - mix.sum(axis=2, keepdims=True) * rows.share) @ rows.listed, rows.gram @ mix.mT


@compiled_on_device()
def linear_scores(span: TrainingSpan, pooled: Gaussians) -> Array:
    """The log densities (B, n, K) of the table's rows, less that of the first class."""
    xp, first, others = namespace(pooled), pooled.mean[:, :1], pooled.mean[:, 1:]
    inside = GaussianFits.of(pooled).precision_times(others - first)
    slope = sum_rows(inside @ span.basis, span.x) * xp.square(span.scale)[:, None]
    constant = xp.vecdot(inside, others + first) / 2 + xp.vecdot(slope, span.centre[:, None])
    return xp.pad(times_rows(slope, span.x) - constant[..., None], ((0, 0), (1, 0), (0, 0))).mT
