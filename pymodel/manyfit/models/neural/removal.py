"""Removing whole hidden units and inputs where that lowers the objective.

Descent cannot do this: two units that share one task are each needed while the other stays as it
is, and each of their weights lies on the flat part of the penalty.
"""

import numpy as np

from manyfit.models.neural.elimination import Draft
from manyfit_kernels.network import Architecture, flatten
from manyfit_kernels.shapes import Array

UNIT_TRIALS, INPUT_TRIALS = 4, 4
TRIAL_EPOCHS = 8


def remove_weakest(draft: Draft) -> Draft:
    """Try the networks without their weakest unit, or after a failure the next. Then the inputs."""
    trainer, trained = draft.trainer, draft.trained
    without = trainer.kernels.compile(_without_one, "architecture", "units")
    for units, trials in ((True, UNIT_TRIALS), (False, INPUT_TRIALS)):
        failures = np.zeros(trainer.batch.size, np.int32)
        for _ in range(trials):
            params = without(trainer.architecture, trained.params, failures, units)
            smaller, mask = trainer.prune(trained._replace(params=params), 0.0)
            trial = trainer.resume(smaller, mask, trainer.paced(TRIAL_EPOCHS))
            trained, is_better = trainer.if_no_worse(trial, trained)
            failures = failures + ~is_better
    return draft._replace(trained=trained)


def _without_one(architecture: Architecture, params: Array, rank: Array, units: bool) -> Array:
    """Zero the weights that leave the live unit or input whose sum of squares has that `rank`."""
    xp, layers = params.__array_namespace__(), architecture.layers(params)
    squares = xp.concatenate([(layer**2).sum(axis=1) for layer in layers], axis=1)
    ends = np.cumsum([layer.shape[-1] for layer in layers])
    sources = np.arange(ends[-1])
    eligible = ~np.isin(sources + 1, ends) & ((sources >= ends[0]) == units) & (squares > 0)
    order = xp.argsort(xp.where(eligible, squares, xp.inf), axis=1, stable=True)
    chosen = xp.take_along_axis(order, rank[:, None].clip(0, ends[-1] - 1), axis=1)
    removed = xp.split((sources == chosen) & eligible, ends[:-1], axis=1)
    return flatten(
        [xp.where(gone[:, None], 0, layer) for gone, layer in zip(removed, layers, strict=True)]
    )
