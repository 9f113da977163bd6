"""Tables with more columns than rows, in coordinates of the span of each replicate's rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import compiled_on_device, namespace
from manyfit.base.batch import Batch, Effort, Floats, Table, ratio_or_zero
from manyfit.engine.batches import R, refit_by_kind
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import LEAST_PIVOT, Moments
from manyfit_kernels.shapes import Array


class Span(NamedTuple):
    centre: Floats  # (B, p)
    scale: Floats  # (B, p) 1 / sd, or 0 for a constant column
    basis: Floats  # (B, min(n, p), p) orthonormal rows in scaled units, padded with zero rows

    @property
    @compiled_on_device()
    def dimensions(self) -> Array:
        return (self.scale != 0).sum(axis=1, dtype=np.float64)

    @compiled_on_device()
    def project(self, x: Floats) -> tuple[Floats, Floats]:
        """Coordinates (B, m, n) of x in the span, and its squared distance (B, m) from it."""
        scaled = (x - self.centre[:, None]) * self.scale[:, None]
        inside = scaled @ self.basis.mT
        return inside, _outside(namespace(scaled).vecdot(scaled, scaled), inside)

    @compiled_on_device()
    def locate(self, inside: Floats) -> Floats:
        """The points (B, m, p) that have these coordinates (B, m, n)."""
        return self.centre[:, None] + ratio_or_zero(inside @ self.basis, self.scale[:, None])

    def lift(self, slopes: Floats) -> Floats:
        """Slopes (B, m, n) on the coordinates as slopes (B, m, p) on the table's columns."""
        return slopes @ self.basis * self.scale[:, None]


class Reduced(NamedTuple):
    span: Span
    batch: Batch  # whose x holds the coordinates of the table's rows
    outside: Floats  # (B, n) their squared distances from the span


def wide_replicates(batch: Batch) -> Array:
    """Whether each replicate has more columns than training rows, which count by their weight."""
    table = batch.table
    # Heavy weights on few rows must not lead to a p x p matrix far larger than the table.
    if table.columns <= batch.least_weight or table.columns > 2 * table.rows:
        return np.full(batch.size, table.columns > batch.least_weight)
    return _has_fewer_rows(batch.weights, table.columns)


@compiled_on_device()
def _has_fewer_rows(weights: Array, columns: int) -> Array:
    xp, rows = namespace(weights), weights.sum(axis=1, dtype=np.float64)
    if weights.dtype.kind == "f":
        rows = xp.maximum(rows, xp.count_nonzero(weights, axis=1))
    # A replicate without rows fails either way, so it goes along with the others.
    return columns > xp.where(rows > 0, rows, rows.max())


def is_wide(batch: Batch) -> bool:
    """For a batch whose replicates agree in this, such as a single fit."""
    return bool(wide_replicates(batch).any())


def refit_by_width(kernels: Backend, batch: Batch, refit: Callable[[Batch, int], R]) -> R:
    """Call `refit(part, is_wide)` on the wide replicates, and on the others."""
    if batch.table.columns <= batch.least_weight:
        return refit(batch, False)
    return refit_by_kind(kernels, batch, wide_replicates(batch), refit)


def span_effort(table: Table) -> Effort:
    n, p = table.rows, table.columns
    return Effort(flops=n * p * (n + 200.0) + 30.0 * n**3, bytes=8.0 * n * (2 * p + 8 * n))


def reduce_to_span(
    kernels: Backend, batch: Batch, ddof: float, standardize: bool, keep_basis: bool
) -> Reduced:
    """Needs only inner products of rows. The basis serves rows outside the table, and is dearer."""
    x, weights = batch.table.x, batch.weights
    columns = kernels.column_moments(x, None, weights)
    span, inside, outside = _in_span(x, weights, columns, ddof, standardize, keep_basis)
    table = replace(batch.table, x=inside, feature_names=None)
    return Reduced(span, replace(batch, table=table), outside)


@compiled_on_device("standardize", "keep_basis")
def _in_span(
    x: Array, weights: Array, columns: Moments, ddof: float, standardize: bool, keep_basis: bool
) -> tuple[Span, Array, Array]:
    xp, weights, (n, p) = namespace(columns), weights.astype(np.float64), x.shape[-2:]
    centre, scale = columns.mean[:, 0], column_scales(columns, ddof, standardize)
    scaled = x - centre[:, None]
    scaled *= scale[:, None]

    training = scaled
    if n > p:  # Most rows are held out, and only the others span the space.
        chosen = xp.argsort(weights == 0, axis=1, stable=True)[:, :p]
        training = xp.take_along_axis(scaled, chosen[..., None], axis=1)
        weights = xp.take_along_axis(weights, chosen, axis=1)
    gram = scaled @ training.mT
    among = gram if training is scaled else xp.take_along_axis(gram, chosen[..., None], axis=1)
    mix = orthonormal_mix(among, weights, columns.total_divisor(ddof))
    inside = gram @ mix.mT
    basis = mix @ training if keep_basis else xp.empty((len(weights), 0, p))
    lengths = xp.einsum("bnn->bn", gram) if training is scaled else xp.vecdot(scaled, scaled)
    return Span(centre, scale, basis), inside, _outside(lengths, inside)


def column_scales(columns: Moments, ddof: float, standardize: bool) -> Array:
    """(B, p): 1 / sd, or one such factor for all the columns; 0 for a constant column."""
    variance = columns.total(ddof)[1]
    common = variance if standardize else variance.mean(axis=1, keepdims=True)
    return ratio_or_zero(variance > 0, namespace(columns).sqrt(common))


def orthonormal_mix(gram: Array, weights: Array, divisor: Array) -> Array:
    """Combinations (B, m, m) of centred rows, with these inner products, that form a basis.

    A direction in which the weighted rows hardly vary gets zeros.
    """
    xp = namespace(gram)
    root = xp.sqrt(weights)[:, None]
    # A held-out row whose square overflows must not reach the others.
    values, vectors = xp.linalg.eigh(root.mT * xp.where(root.mT * root > 0, gram, 0) * root)
    kept = values > LEAST_PIVOT * divisor
    return (vectors.mT * root * ratio_or_zero(kept, xp.sqrt(xp.abs(values)))[..., None])[:, ::-1]


def _outside(squared_length: Array, inside: Array) -> Array:
    xp = namespace(inside)
    return xp.maximum(squared_length - xp.einsum("bmr,bmr->bm", inside, inside), 0)
