"""A fitted network's weights as people read them."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from manyfit_kernels.network import Architecture
from manyfit_kernels.shapes import Array

Matrix = NDArray[np.float64]


def used_inputs(architecture: Architecture, params: Array) -> Array:
    """Whether any weight leaves each input, (..., p), for parameters (..., P)."""
    return (architecture.layers(params)[0][..., :-1] != 0).any(axis=-2)


def merge_networks(layers: list[Matrix]) -> list[Matrix]:
    """Layers (S, units, inputs + 1) of S networks as the one wide network that averages them."""
    first, *middle, last = layers
    if len(first) == 1:
        return [layer[0] for layer in layers]
    side_by_side = [np.c_[block_diag(*layer[..., :-1]), layer[..., -1].ravel()] for layer in middle]
    averaging = np.c_[np.hstack(list(last[..., :-1])), last[..., -1].sum(axis=0)] / len(last)
    return [np.vstack(list(first)), *side_by_side, averaging]


def in_user_units(
    layers: list[Matrix], centre: Matrix, gain: Matrix
) -> tuple[list[Matrix], list[Matrix]]:
    """Each layer's (inputs, units) weights and its biases, with the input scaling folded in."""
    weights = [layer[:, :-1].T.copy() for layer in layers]
    biases = [layer[:, -1].copy() for layer in layers]
    weights[0] *= gain[:, None]
    biases[0] -= centre @ weights[0]
    return weights, biases
