"""Tables with more columns than rows, in coordinates of the span of each replicate's rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from manyfit.base.batch import Batch, Effort, Flags, Floats, Outcome, Table, ratio_or_zero
from manyfit.engine.batches import refit_by_kind
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import LEAST_PIVOT, ROUNDING_ULPS


class Span(NamedTuple):
    centre: Floats  # (B, p)
    scale: Floats  # (B, p) 1 / sd, or 0 for a constant column
    basis: Floats  # (B, min(n, p), p) orthonormal rows in scaled units, padded with zero rows

    @property
    def dimensions(self) -> Floats:
        return np.asarray(np.count_nonzero(self.scale, axis=1), np.float64)

    def project(self, x: Floats) -> tuple[Floats, Floats]:
        """Coordinates (B, m, n) of x in the span, and its squared distance (B, m) from it."""
        scaled = (x - self.centre[:, None]) * self.scale[:, None]
        inside = scaled @ self.basis.mT
        return inside, _outside(np.einsum("bmp,bmp->bm", scaled, scaled), inside)

    def lift(self, slopes: Floats) -> Floats:
        """Slopes (B, m, n) on the coordinates as slopes (B, m, p) on the table's columns."""
        return slopes @ self.basis * self.scale[:, None]


class Reduced(NamedTuple):
    span: Span
    batch: Batch  # whose x holds the coordinates of the table's rows
    outside: Floats  # (B, n) their squared distances from the span


def wide_replicates(batch: Batch) -> Flags:
    """Whether each replicate has more columns than training rows, which count by their weight."""
    table = batch.table
    # Heavy weights on few rows must not lead to a p x p matrix far larger than the table.
    if table.columns <= batch.least_weight or table.columns > 2 * table.rows:
        return np.full(batch.size, table.columns > batch.least_weight)
    weights = np.asarray(batch.weights)
    rows = weights.sum(axis=1, dtype=np.float64)
    if weights.dtype.kind == "f":
        rows = np.maximum(rows, np.count_nonzero(weights, axis=1))
    # A replicate without rows fails either way, so it goes along with the others.
    return np.asarray(table.columns > np.where(rows > 0, rows, rows.max()))


def is_wide(batch: Batch) -> bool:
    """For a batch whose replicates agree in this, such as a single fit."""
    return bool(wide_replicates(batch)[0])


def refit_by_width(
    kernels: Backend, batch: Batch, refit: Callable[[Batch, int], Outcome]
) -> Outcome:
    """Call `refit(part, is_wide)` on the wide replicates, and on the others."""
    if batch.table.columns <= batch.least_weight:
        return refit(batch, False)
    return refit_by_kind(kernels, batch, wide_replicates(batch), refit)


def span_effort(table: Table) -> Effort:
    n, p = table.rows, table.columns
    return Effort(flops=n * p * (n + 200.0) + 30.0 * n**3, bytes=8.0 * n * (2 * p + 8 * n))


def reduce_to_span(batch: Batch, ddof: float, standardize: bool, keep_basis: bool) -> Reduced:
    """Needs only inner products of rows. The basis serves rows outside the table, and is dearer."""
    table, weights = batch.table, np.asarray(batch.weights, np.float64)
    rows = weights.sum(axis=1, keepdims=True)
    divisor = np.where(rows > ddof, rows - ddof, rows)
    x = np.broadcast_to(table.x, (batch.size, table.rows, table.columns))
    # Differences from a training row keep a constant column's mean exact.
    origin = x[np.arange(batch.size), weights.argmax(axis=1)]
    scaled = x - origin[:, None]
    offset = ratio_or_zero(weights, rows)[:, None] @ scaled
    scaled -= offset
    centre = origin + offset[:, 0]
    variance = ratio_or_zero(np.einsum("bn,bnp,bnp->bp", weights, scaled, scaled), divisor)
    varies = variance > (ROUNDING_ULPS * np.finfo(np.float64).eps * centre) ** 2
    if not standardize:
        variance = variance.mean(axis=1, keepdims=True)
    scale = ratio_or_zero(varies, np.sqrt(variance))
    scaled *= scale[:, None]

    training = scaled
    if table.rows > table.columns:  # Most rows are held out, and only the others span the space.
        chosen = np.argsort(weights == 0, axis=1, kind="stable")[:, : table.columns]
        training = np.take_along_axis(scaled, chosen[..., None], axis=1)
        weights = np.take_along_axis(weights, chosen, axis=1)
    gram = scaled @ training.mT
    root = np.sqrt(weights)[:, None]
    among = gram if training is scaled else np.take_along_axis(gram, chosen[..., None], axis=1)
    values, vectors = np.linalg.eigh(root.mT * among * root)
    kept = values > LEAST_PIVOT * divisor
    mix = (vectors.mT * root * ratio_or_zero(kept, np.sqrt(np.abs(values)))[..., None])[:, ::-1]
    inside = gram @ mix.mT
    basis = mix @ training if keep_basis else np.empty((batch.size, 0, table.columns))
    lengths = np.einsum("bnn->bn", gram) if training is scaled else np.vecdot(scaled, scaled)
    return Reduced(
        Span(centre, scale, basis),
        replace(batch, table=replace(table, x=inside, feature_names=None)),
        _outside(lengths, inside),
    )


def _outside(squared_length: Floats, inside: Floats) -> Floats:
    return np.asarray(np.maximum(squared_length - np.einsum("bmr,bmr->bm", inside, inside), 0))
