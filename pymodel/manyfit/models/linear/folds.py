"""Cross-validation, inside each replicate, of a setting whose every value comes from one fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch
from manyfit.engine.inner import inner_ranks
from manyfit_kernels import Backend, Purpose
from manyfit_kernels.shapes import Array

FOLDS = 5


def held_out_predictions(
    kernels: Backend, batch: Batch, predict: Callable[[Batch], Array]
) -> Array:
    """Each training row's predictions (B, L, C, n) by the fit that did not see its unit.

    `predict` fits a batch and predicts all rows, for each of L values of the setting.
    """
    # Every replicate splits its own rows as a real fit on them would.
    as_fitted = replace(batch, seed=0, replicates=np.zeros_like(batch.replicates))
    fold_of_row = inner_ranks(kernels, as_fitted, Purpose.TUNING) % FOLDS
    found = None
    for fold in range(FOLDS):
        held_out = fold_of_row == fold
        predictions = predict(replace(batch, weights=batch.weights * ~held_out))
        if found is not None:
            predictions = kernels.xp.where(held_out[:, None, None], predictions, found)
        found = predictions
    return found


def least_loss(losses: Array, weights: Array) -> Array:
    """The first of L values, (B,), whose losses (B, L, n) have the least sum, up to rounding."""
    xp = namespace(losses)
    sums = (xp.where(weights[:, None] > 0, losses, 0) * weights[:, None]).sum(axis=2)
    return xp.argmax(sums <= sums.min(axis=1, keepdims=True) * (1 + 1e-9), axis=1)
