"""Splits inside a replicate's training rows, for early stopping and for choosing settings.

Copies of a row, and the rows of a group, form one unit and stay on one side: otherwise a bootstrap
sample would validate on rows that it trained on. Units are put in a canonical order first, so a
split does not depend on the order of the rows, or on whether they are weighted or repeated.

Equal rows of a crowded grid are not copies, and stay apart: a whole cell held out of a table of
binary columns would be judged by a fit that saw only the other classes in that cell.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Batch, Table
from manyfit.base.estimators import BatchedClassifier, BatchedModel
from manyfit_kernels import Backend, Purpose, Status

_BYTES_AT_ONCE = 128 << 20
_FEW_LEVELS = 10


class _Units(NamedTuple):
    of_row: NDArray[np.intp]  # (n,)
    rows_in_order: NDArray[np.intp]  # (n,) rows sorted by unit
    starts: NDArray[np.intp]  # (U,) where each unit begins in that order


def find_points(table: Table) -> NDArray[np.int32]:
    """A number for each row of a shared x, the same for equal rows."""
    as_bytes = np.ascontiguousarray(table.x + 0.0).view(f"V{8 * table.columns}")[:, 0]
    return np.unique(as_bytes, return_inverse=True)[1].astype(np.int32)


def is_crowded_grid(table: Table) -> bool:
    """Whether every column is discrete, and there are two rows or more for each distinct one."""
    if 2 * len(np.unique(table.x[:, 0])) > table.rows:
        return False
    points = int(table.derived(find_points).max()) + 1
    # Continuous columns have a value for each point, and so has any column that stands alone.
    few = _FEW_LEVELS if table.columns == 1 else min(_FEW_LEVELS, max(points - 1, 2))
    most = max(few, points // 2)
    return 2 * points <= table.rows and all(len(np.unique(v)) <= most for v in table.x.T)


def _find_units(table: Table) -> _Units:
    if table.groups is not None:
        keys = table.groups[:, None].astype(np.float64)
    elif table.x.ndim == 3 or table.y.ndim == 2:
        keys = np.arange(table.rows, dtype=np.float64)[:, None]
    elif table.derived(is_crowded_grid):
        keys = np.column_stack([table.x, table.y, np.arange(table.rows)])
    else:
        keys = np.column_stack([table.x, table.y])
    order = np.lexsort(keys.T[::-1])
    ordered = keys[order]
    is_first = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    of_row = np.empty(table.rows, np.intp)
    of_row[order] = np.cumsum(is_first) - 1
    return _Units(of_row, order, np.flatnonzero(is_first))


def inner_ranks(
    kernels: Backend, batch: Batch, purpose: Purpose, *, stratify: bool = True
) -> NDArray[np.intp]:
    """Each training row's unit's place, (B, n), in a random order; -1 for rows of weight 0.

    If stratified, units are ordered by class first, so that taking every k-th keeps the shares.
    """
    table = batch.table
    units = table.derived(_find_units)
    in_training = np.asarray(batch.weights) > 0
    present = np.logical_or.reduceat(in_training[:, units.rows_in_order], units.starts, axis=1)
    bits = np.asarray(kernels.random_bits(batch.seed, batch.replicates, len(units.starts), purpose))
    keys = np.take_along_axis(bits, np.cumsum(present, axis=1) - 1, axis=1).astype(np.int64)
    if stratify and table.classes is not None and table.groups is None:
        keys += table.y[..., units.rows_in_order[units.starts]].astype(np.int64) << 32
    order = np.argsort(np.where(present, keys, np.iinfo(np.int64).max), axis=1, kind="stable")
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(order.shape[1]), axis=1)
    return np.where(in_training, ranks[:, units.of_row], -1)


def take_replicates(batch: Batch, which: NDArray[np.intp]) -> Batch:
    """The batch whose replicate i is replicate `which[i]` of `batch`."""
    table = batch.table
    if table.x.ndim == 3 or table.y.ndim == 2:
        x = table.x[which] if table.x.ndim == 3 else table.x
        table = replace(table, x=x, y=table.y[which] if table.y.ndim == 2 else table.y)
    return replace(
        batch,
        table=table,
        weights=np.asarray(batch.weights)[which],
        replicates=batch.replicates[which],
        settings={name: values[which] for name, values in batch.settings.items()},
    )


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
) -> InnerLosses:
    """Score candidates, each one value of every named batched setting, on the same inner folds."""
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
        sums.append(_held_out_sums(model, kernels, training, inner.weights * held_out))
    totals = np.concatenate(sums, axis=1).reshape(2, *shape).sum(axis=3)
    return InnerLosses(*totals / np.maximum(weights.sum(axis=1, dtype=np.float64), 1)[:, None])


def _held_out_sums(
    model: BatchedModel, kernels: Backend, batch: Batch, test_weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    table = batch.table
    outcome = model.refit(kernels, batch, posteriors=table.classes is not None)
    predicted = np.asarray(outcome.predicted)
    if isinstance(model, BatchedClassifier):
        rule = model.decision(table)
        costs = 1 - np.eye(table.n_classes) if rule.costs is None else rule.costs
        # NO_CLASS picks the last column: no answer costs as much as the worst answer.
        loss = np.column_stack([costs, costs.max(axis=1)])[table.y, predicted]
        truth = table.y[..., None] == np.arange(table.n_classes)
        misses = np.exp(np.asarray(outcome.log_posterior)) - truth
        brier = np.einsum("bnk,bnk->bn", misses, misses)
    else:
        loss = brier = (predicted - table.y) ** 2
    sums = (np.where(test_weights > 0, [loss, brier], 0) * test_weights).sum(axis=2)
    return np.where(np.asarray(outcome.status) & Status.FAILED, np.inf, sums)
