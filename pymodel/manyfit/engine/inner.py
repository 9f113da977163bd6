"""Splits inside a replicate's training rows, for early stopping and for choosing settings.

A unit stays on one side, since otherwise a bootstrap sample would validate on rows that it trained
on. Units are put in order of their values first, so a split does not depend on the order of the
rows, on rows outside the replicate, or on whether rows are weighted or repeated.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import assigned, compiled_on_device, namespace, places_of, to_host
from manyfit.base.batch import Batch, Floats, Outcome, Table, Values, take_replicates
from manyfit.base.estimators import BatchedClassifier, BatchedModel
from manyfit.base.losses import squared_misses
from manyfit.base.measures import MEASURES, Scoring
from manyfit.engine.units import units_of
from manyfit_kernels import Backend, Purpose, Status
from manyfit_kernels.shapes import Array

_BYTES_AT_ONCE = 128 << 20
_LEADING_COLUMNS = 3  # These usually order the rows, and sorting on all of them costs far more.


class _Units(NamedTuple):
    """The table's U units. Arrays have a leading 1 where the replicates agree in them."""

    of_row: Array  # (n,); None if every row stands alone
    labels: Array  # (B, U) each unit's least target, whatever the order of its rows
    order: Array  # (B, U) the units in order of their columns and then their targets


def _ordered_units(table: Table) -> _Units:
    units = units_of(table)
    labels = _least_targets(table.y, units.joined, units.size)
    order = np.arange(units.size)[None]
    if units.given:
        return _Units(units.joined, labels, order)
    rows = order[0] if units.joined is None else units.first_rows
    blocks = np.arange(0, table.columns, _LEADING_COLUMNS)[:, None] + np.arange(_LEADING_COLUMNS)
    blocks = blocks.clip(max=table.columns - 1)
    order, has_ties = _sorted_by(table.x, rows, blocks[0], order)
    if has_ties:
        order = namespace(labels).argsort(labels, axis=1, stable=True)
        for columns in blocks[::-1]:
            order, _ = _sorted_by(table.x, rows, columns, order)
    return _Units(units.joined, labels, order)


@compiled_on_device("size")
def _least_targets(y: Array, of_row: Array, size: int) -> Array:
    y = y[:1, :, 0] if y.ndim == 3 else namespace(y).atleast_2d(y)
    return _least_in_unit(y, of_row, size)


def _least_in_unit(values: Array, of_row: Array, size: int) -> Array:
    """From rows (B, n) to units (B, size)."""
    if of_row is None:
        return values
    if (xp := namespace(values)) is not np:
        return xp.full((len(values), size), values.max()).at[:, of_row].min(values)
    order = np.argsort(of_row, kind="stable")
    starts = np.searchsorted(of_row[order], np.arange(size))
    return np.minimum.reduceat(values[:, order], starts, axis=1)


@compiled_on_device()
def _sorted_by(x: Array, rows: Array, columns: Array, order: Array) -> tuple[Array, Array]:
    """`order` (B, U) of `rows`, sorted stably by some columns, and whether those leave a tie."""
    xp = namespace(x, order)
    keys = xp.moveaxis((x if x.ndim == 3 else x[None])[:, rows[:, None], columns], 2, 0)
    keys = xp.take_along_axis(keys, order[None], axis=2)
    moves = xp.lexsort(keys[::-1])
    steps = xp.diff(xp.take_along_axis(keys, moves[None], axis=2))
    return xp.take_along_axis(order, moves, axis=1), (steps == 0).all(axis=0).any()


def inner_ranks(
    kernels: Backend, batch: Batch, purpose: Purpose, *, stratify: bool = True
) -> Array:
    """The rank of each training row's unit in a random order, (B, n); -1 for rows of weight 0.

    If stratified, units are ordered by class first, so that taking every k-th keeps the shares.
    """
    table, units = batch.table, batch.table.derived(_ordered_units)
    bits = kernels.random_bits(batch.seed, batch.replicates, units.order.shape[1], purpose)
    stratify = stratify and table.classes is not None and not units_of(table).are_groups
    strata = table.n_classes if stratify else 1
    return kernels.compile(_ranks, "strata")(batch.weights, bits, units, strata)


def _ranks(weights: Array, bits: Array, units: _Units, strata: int) -> Array:
    xp, (batch, size) = namespace(weights), bits.shape
    absent = _least_in_unit(~(weights > 0), units.of_row, size)
    present = ~_along_rows(absent, units.order)
    keys = _along_rows(bits, xp.maximum(xp.cumsum(present, axis=1) - 1, 0)).astype(np.int64)
    if strata > 1:
        keys += _along_rows(units.labels, units.order).astype(np.int64) << 32
    order = _stable_order(xp.where(present, keys, strata << 32), strata << 32)
    places = _along_rows(units.order, order) + size * xp.arange(batch)[:, None]
    ranks = assigned(xp.empty(order.size, order.dtype), places, xp.arange(size)).reshape(bits.shape)
    return xp.where(weights > 0, ranks if units.of_row is None else ranks[:, units.of_row], -1)


def _along_rows(values: Array, places: Array) -> Array:
    """`take_along_axis` for arrays with a leading B or 1, by flat places, which is much quicker."""
    xp, (batch, size) = namespace(values, places), values.shape
    return xp.take(values, places + size * xp.arange(batch)[:, None], mode="clip")


def _stable_order(keys: Array, most: int) -> Array:
    """Of whole numbers from 0 to `most`. Sorting each with its place is many times quicker."""
    xp, digits = namespace(keys), keys.shape[1].bit_length()
    if most.bit_length() + digits > 63:
        return xp.argsort(keys, axis=1, stable=True)
    return xp.sort(keys << digits | xp.arange(keys.shape[1]), axis=1) & ((1 << digits) - 1)


class InnerLosses(NamedTuple):
    """Cross-validated within each replicate, (B, candidates); infinite if any fit failed."""

    loss: Array  # error or cost; squared error for a regressor
    brier: Array  # smooth, so it settles ties in the loss

    def best(self) -> Array:
        xp = namespace(self.loss)
        return xp.lexsort((self.brier, xp.round(self.loss, 12)), axis=1)[:, 0]


def inner_losses(
    model: BatchedModel,
    kernels: Backend,
    batch: Batch,
    candidates: Mapping[str, Floats],
    folds: int,
    refit: Callable[[Backend, Batch, bool], Outcome] | None = None,
) -> InnerLosses:
    """Score candidates, each one value of every named batched setting, on the same inner folds.

    `refit` takes the place of the model's own method. The losses stay on the backend's device.
    """
    table, ranks = batch.table, inner_ranks(kernels, batch, Purpose.TUNING)
    pairs = len(next(iter(candidates.values()), [0])) * folds
    size = model.effort(table).bytes + scoring_bytes(table)
    size += 8 * table.rows * table.columns * (table.x.ndim == 3)
    # A call holds the batch once for each of several pairs of a candidate and a fold. Their number
    # divides that of the pairs, so that every call has one shape.
    most = min(pairs, max(1, int(_BYTES_AT_ONCE / (size * batch.size))))
    copies = next(number for number in range(most, 0, -1) if pairs % number == 0)
    inner = batch if copies == 1 else take_replicates(batch, np.tile(np.arange(batch.size), copies))
    matrix = None
    if isinstance(model, BatchedClassifier):
        matrix = Scoring(MEASURES["cost"], table.n_classes, model.decision(table).costs).matrix
    sums = []
    for part in np.arange(pairs).reshape(-1, copies):
        candidate, fold = np.divmod(part, folds)
        trained, tested = kernels.compile(_split, "folds")(batch.weights, ranks, fold, folds)
        chosen = {name: each[candidate].repeat(batch.size) for name, each in candidates.items()}
        training = replace(
            inner, weights=trained, held_out_only=True, settings={**inner.settings, **chosen}
        )
        outcome = (refit or model.refit)(kernels, training, table.classes is not None)
        sums.append(kernels.compile(_held_out_sums)(outcome, inner.table.y, tested, matrix))
    return kernels.compile(_mean_losses, "folds")(sums, batch.weights, folds)


def scoring_bytes(table: Table) -> int:
    """What `inner_losses` needs for each fit, beyond the model's own effort."""
    return 8 * table.rows * (4 * table.n_classes + 4)


def _split(weights: Array, ranks: Array, fold: Array, folds: int) -> tuple[Array, Array]:
    """The weights of the training rows and of the held-out rows, for each `fold` in turn."""
    held_out = ranks % folds == fold[:, None, None]
    rows = weights.shape[1]
    return (weights * ~held_out).reshape(-1, rows), (weights * held_out).reshape(-1, rows)


def _held_out_sums(outcome: Outcome, y: Array, weights: Array, matrix: Array) -> Array:
    """Of the loss and of the Brier score, (2, B). A regressor has no `matrix` of costs."""
    xp, row_loss = namespace(weights), MEASURES["squared_error" if matrix is None else "cost"].loss
    assert row_loss is not None
    failed = outcome.status & int(Status.FAILED)
    if xp is np and outcome.predicted.ndim == 2:
        y, outcome, weights = _held_out_cells(y, to_host(outcome), weights)
    loss = row_loss(y, outcome, matrix, None)
    brier = loss if matrix is None else squared_misses(outcome.log_posterior, y)
    sums = [(xp.where(weights > 0, each, 0) * weights).sum(axis=1) for each in (loss, brier)]
    return xp.where(failed, np.inf, xp.stack(sums))


def _held_out_cells(y: Values, outcome: Outcome, weights: Values) -> tuple[Values, Outcome, Values]:
    """Only a fold's share of the rows has any weight. Shorter folds are padded with weight 0."""
    rows, is_real = places_of(weights > 0)
    (batch, size), scores = weights.shape, outcome.log_posterior
    cells = rows + size * np.arange(batch)[:, None]
    if scores is not None:
        starts = size * np.arange(batch * scores.shape[2]).reshape(batch, -1, 1)
        scores = scores.mT.take(rows[:, None] + starts).mT
    kept = Outcome(outcome.predicted.take(cells), outcome.status, scores)
    return y.take(rows if y.ndim == 1 else cells), kept, weights.take(cells) * is_real


def _mean_losses(sums: list[Array], weights: Array, folds: int) -> InnerLosses:
    xp = namespace(weights)
    totals = xp.concatenate(sums, axis=1).reshape(2, -1, folds, len(weights)).sum(axis=2)
    loss, brier = totals / xp.maximum(weights.sum(axis=1, dtype=np.float64), 1)
    return InnerLosses(loss.T, brier.T)
