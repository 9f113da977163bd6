"""Splits inside a replicate's training rows, for early stopping and for choosing settings.

A unit stays on one side, since otherwise a bootstrap sample would validate on rows that it trained
on. Units are put in order of their values first, so a split does not depend on the order of the
rows, on rows outside the replicate, or on whether rows are weighted or repeated.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Batch, Outcome, Table, Units, Values, take_replicates
from manyfit.base.estimators import BatchedClassifier, BatchedModel, to_host
from manyfit.base.measures import MEASURES, Scoring, squared_misses
from manyfit.engine.units import units_of
from manyfit_kernels import Backend, Purpose, Status

_BYTES_AT_ONCE = 128 << 20
_LEADING_COLUMNS = 3  # These usually order the rows, and sorting on all of them costs far more.


def _unit_labels(table: Table) -> Values:
    """Each unit's least target, (U,) or (B, U), whatever the order of its rows."""
    units, y = units_of(table), table.y[0, :, 0] if table.y.ndim == 3 else table.y
    return _over_units(np.minimum, y, units)


def _over_units(combine: np.ufunc, values: Values, units: Units) -> Values:
    if units.joined is None:
        return values
    order = np.argsort(units.of_row, kind="stable")
    starts = np.searchsorted(units.of_row[order], np.arange(units.size))
    return np.asarray(combine.reduceat(values[..., order], starts, axis=-1))


def _unit_order(table: Table) -> NDArray[np.intp]:
    """The units in order of their columns and then their targets, (1, U) or (B, U)."""
    units = units_of(table)
    if units.given:
        return np.arange(units.size)[None]
    x = table.x if table.x.ndim == 3 else table.x[None]
    x = x if units.joined is None else x[:, units.first_rows]
    leading = np.moveaxis(x[..., :_LEADING_COLUMNS], -1, 0)
    order = np.lexsort(leading[::-1])
    if np.diff(np.take_along_axis(leading, order[None], axis=2)).any(axis=0).all():
        return np.asarray(order)
    keys = np.broadcast_arrays(*np.moveaxis(x, -1, 0), table.derived(_unit_labels))
    return np.asarray(np.lexsort(keys[::-1]))


def inner_ranks(
    kernels: Backend, batch: Batch, purpose: Purpose, *, stratify: bool = True
) -> NDArray[np.intp]:
    """The rank of each training row's unit in a random order, (B, n); -1 for rows of weight 0.

    If stratified, units are ordered by class first, so that taking every k-th keeps the shares.
    """
    table = batch.table
    units, in_order = units_of(table), table.derived(_unit_order)
    in_training = np.asarray(batch.weights) > 0
    present = np.take_along_axis(_over_units(np.logical_or, in_training, units), in_order, axis=1)
    bits = np.asarray(kernels.random_bits(batch.seed, batch.replicates, units.size, purpose))
    keys = np.take_along_axis(bits, np.cumsum(present, axis=1) - 1, axis=1).astype(np.int64)
    if stratify and table.classes is not None and not units.are_groups:
        labels = np.atleast_2d(table.derived(_unit_labels)).astype(np.int64)
        keys += np.take_along_axis(labels, in_order, axis=1) << 32
    order = np.argsort(np.where(present, keys, np.iinfo(np.int64).max), axis=1, kind="stable")
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, np.take_along_axis(in_order, order, 1), np.arange(units.size), axis=1)
    return np.where(in_training, ranks[:, units.of_row], -1)


class InnerLosses(NamedTuple):
    """Cross-validated within each replicate, (B, candidates); infinite if any fit failed."""

    loss: NDArray[np.float64]  # error or cost; squared error for a regressor
    brier: NDArray[np.float64]  # smooth, so it settles ties in the loss

    def best(self) -> NDArray[np.intp]:
        return np.lexsort((self.brier, np.round(self.loss, 12)), axis=1)[:, 0]


def inner_losses(
    model: BatchedModel,
    kernels: Backend,
    batch: Batch,
    candidates: Mapping[str, NDArray[np.float64]],
    folds: int,
    refit: Callable[[Backend, Batch, bool], Outcome] | None = None,
) -> InnerLosses:
    """Score candidates, each one value of every named batched setting, on the same inner folds.

    `refit` takes the place of the model's own method.
    """
    table, weights = batch.table, np.asarray(batch.weights)
    fold_of_row = inner_ranks(kernels, batch, Purpose.TUNING) % folds
    shape = (batch.size, len(next(iter(candidates.values()), [0])), folds)
    replicate, candidate, fold = np.indices(shape).reshape(3, -1)
    size = model.effort(table).bytes + 8 * table.rows * (4 * table.n_classes + 4)
    size += table.x[0].nbytes if table.x.ndim == 3 else 0
    parts = int(min(len(fold), 1 + len(fold) * size // _BYTES_AT_ONCE))
    sums = []
    for part in np.array_split(np.arange(len(fold)), parts):
        inner = take_replicates(batch, replicate[part])
        held_out = fold_of_row[replicate[part]] == fold[part, None]
        chosen = {name: values[candidate[part]] for name, values in candidates.items()}
        training = replace(
            inner,
            weights=inner.weights * ~held_out,
            held_out_only=True,
            settings={**inner.settings, **chosen},
        )
        outcome = (refit or model.refit)(kernels, training, table.classes is not None)
        sums.append(_held_out_sums(model, outcome, training.table, inner.weights * held_out))
    totals = np.concatenate(sums, axis=1).reshape(2, *shape).sum(axis=3)
    return InnerLosses(*totals / np.maximum(weights.sum(axis=1, dtype=np.float64), 1)[:, None])


def _held_out_sums(
    model: BatchedModel, outcome: Outcome, table: Table, test_weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    outcome = to_host(outcome)
    if isinstance(model, BatchedClassifier):
        costs = model.decision(table).costs
        loss = Scoring(MEASURES["cost"], table.n_classes, costs).losses(table.y, outcome)
        brier = squared_misses(outcome.log_posterior, table.y)
    else:
        loss = brier = Scoring(MEASURES["squared_error"], 0).losses(table.y, outcome)
    sums = (np.where(test_weights > 0, [loss, brier], 0) * test_weights).sum(axis=2)
    return np.where(np.asarray(outcome.status) & Status.FAILED, np.inf, sums)
