"""Cross-validation, inside each replicate, of a setting whose every value comes from one fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Table
from manyfit.engine.inner import inner_ranks
from manyfit.models.linear.stand_ins import StandIns, stand_in_folds
from manyfit_kernels import Backend, Purpose
from manyfit_kernels.shapes import Array

FOLDS = 5


def folds_at_once(kernels: Backend, table: Table) -> int:
    """All folds together fill the C kernels' vectors, even for one fit.

    They go one by one if that would multiply a stack of tables, or a wide table's slopes.
    """
    return 1 if kernels.compiles or table.is_stacked or table.columns > table.rows else FOLDS


def held_out_losses(
    kernels: Backend,
    batch: Batch,
    score: Callable[[Batch, Array], Array],
    score_stand_ins: Callable[[StandIns], Array] | None = None,
) -> Array:
    """Each replicate's summed loss (B, L) on its inner folds, for each of L values of the setting.

    `score` fits a batch, and sums its losses under the weights of the held-out rows. That batch
    holds each replicate `folds_at_once` times in a row. A model that depends only on means and
    covariances may give `score_stand_ins`, which gets each replicate `FOLDS` times in a row.
    """
    # Every replicate splits its own rows as a real fit on them would.
    as_fitted = replace(batch, seed=0, replicates=np.zeros_like(batch.replicates))
    ranks = inner_ranks(kernels, as_fitted, Purpose.TUNING)
    if score_stand_ins:
        few = stand_in_folds(kernels, batch, ranks - ranks // FOLDS * FOLDS, FOLDS)
        if few is not None:
            return _add_up([score_stand_ins(few)], batch.size)
    copies = folds_at_once(kernels, batch.table)
    inner = replace(batch, replicates=batch.replicates.repeat(copies), settings={})
    losses = []
    for folds in np.arange(FOLDS, dtype=np.int8).reshape(-1, copies):
        trained, tested = kernels.compile(_split)(batch.weights, ranks, folds)
        losses.append(score(replace(inner, weights=trained), tested))
    return kernels.compile(_add_up, "size")(losses, batch.size)


def _split(weights: Array, ranks: Array, folds: Array) -> tuple[Array, Array]:
    held_out = (ranks - ranks // FOLDS * FOLDS).astype(np.int8)[:, None] == folds[:, None]
    trained, tested = weights[:, None] * ~held_out, weights[:, None] * held_out
    return trained.reshape(-1, ranks.shape[1]), tested.reshape(-1, ranks.shape[1])


def _add_up(losses: list[Array], size: int) -> Array:
    return sum(each.reshape(size, -1, each.shape[1]).sum(axis=1) for each in losses)


def least_loss(losses: Array, slack: Array) -> Array:
    """The index (B,) of the first of the losses (B, L) within `slack` (B, 1) of the least."""
    least = losses.min(axis=1, keepdims=True)
    return namespace(losses).argmax(losses <= least + 1e-9 * abs(least) + slack, axis=1)
