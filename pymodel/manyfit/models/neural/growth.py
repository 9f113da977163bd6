"""Growing the hidden layers to the size that the validation rows ask for."""

import itertools

import numpy as np
from numpy.typing import NDArray

from manyfit.models.neural.trainer import Trainer, merit
from manyfit_kernels.network import Architecture, TrainedNetworks, flatten
from manyfit_kernels.shapes import Array

GROWTH_SLACK = 0.05  # a smaller network wins if its validation loss is within this share


def grow(trainer: Trainer, start: Array) -> tuple[TrainedNetworks, Array]:
    """Double the hidden layers from one unit to their full size, and keep the size that validates.

    Returns that network, trained on with all its rows, and its mask.
    """
    architecture, search, xp = trainer.architecture, trainer.with_validation(), trainer.kernels.xp
    widest = max(architecture.sizes[1:-1])
    masks = [_first_units(architecture, 2**step) for step in range((widest - 1).bit_length() + 1)]
    each = trainer.training.max_epochs // (len(masks) + 1)
    sizes = [search.train(start, np.broadcast_to(masks[0], start.shape), max_epochs=each)]
    for old, new in itertools.pairwise(masks):
        widened = sizes[-1]._replace(params=xp.where(old, sizes[-1].params, start))
        sizes.append(search.resume(widened, np.broadcast_to(new, start.shape), each))
    choice = trainer.kernels.compile(_smallest_good)([s._replace(history=None) for s in sizes])
    chosen, mask = trainer.pick(sizes, choice), xp.asarray(np.stack(masks))[choice]
    return (chosen if search is trainer else trainer.resume(chosen, mask)), mask


def _smallest_good(sizes: list[TrainedNetworks]) -> Array:
    xp = sizes[0].params.__array_namespace__()
    merits = xp.stack([merit(trained) for trained in sizes])
    return xp.argmax(merits <= (1 + GROWTH_SLACK) * merits.min(axis=0), axis=0)


def _first_units(architecture: Architecture, count: int) -> NDArray[np.bool_]:
    layers = architecture.layers(np.ones(architecture.parameters, bool))
    for layer, following in itertools.pairwise(layers):
        layer[count:] = following[:, count:-1] = False
    return np.asarray(flatten(layers))
