"""Narrowing a wide table to the inputs that a network leans on most.

With more inputs than rows every weight is far below the elimination scale, where the penalty is a
plain ridge and removes nothing. Recursive feature elimination (Guyon and others 2002) halves the
inputs until the weights of those that are left are large enough for the penalty to tell apart.
"""

import numpy as np

from manyfit.models.neural.evidence import first_decay
from manyfit.models.neural.trainer import Trainer
from manyfit_kernels.network import Architecture, flatten
from manyfit_kernels.shapes import Array

FEWEST_INPUTS = 16
FIRST_EPOCHS, LATER_EPOCHS = 8, 3


def screen_inputs(trainer: Trainer, start: Array, mask: Array) -> tuple[Array, Array]:
    """A start and a mask with no more inputs than each fit has rows. Other fits keep their own."""
    architecture, compile = trainer.architecture, trainer.kernels.compile
    trainer = trainer.with_settings(decay=first_decay(trainer)).without_history()
    trainer = trainer.without_truncation()  # a wide table has few residuals to solve for
    count, epochs = architecture.sizes[0], FIRST_EPOCHS
    while count >= 2 * FEWEST_INPUTS:
        is_wide = trainer.rows < count
        count, most = count // 2, is_wide * trainer.paced(epochs)
        params = trainer.train(start, mask, max_epochs=most).params
        start, mask = compile(_strongest, "architecture")(
            architecture, params, mask, count, is_wide
        )
        epochs = LATER_EPOCHS
    return start, mask


def _strongest(
    architecture: Architecture, params: Array, mask: Array, count: int, is_wide: Array
) -> tuple[Array, Array]:
    xp = params.__array_namespace__()
    squares = (architecture.layers(params)[0][..., :-1] ** 2).sum(axis=1)
    places = xp.argsort(xp.argsort(-squares, axis=1, stable=True), axis=1)
    kept = xp.pad((places < count) | ~is_wide[:, None], ((0, 0), (0, 1)), constant_values=np.True_)
    first, *later = architecture.layers(mask)
    mask = flatten([first & kept[:, None, :], *later])
    return xp.where(mask, params, 0), mask
