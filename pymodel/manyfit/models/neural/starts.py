"""Starting weights: a function of the seed, the replicate and the start, on any backend."""

from dataclasses import replace

import numpy as np

from manyfit.models.neural.trainer import Trainer
from manyfit_kernels.network import MARQUARDT_SOLVERS, Architecture, Training, as_logistic, flatten
from manyfit_kernels.shapes import Array

INITS = ("nguyen_widrow", "regression")

# Rectified units do not saturate, so weights of Nguyen and Widrow's size would start with large
# outputs. These factors shrink the hidden layers and the last layer.
RELU_HIDDEN_FACTOR, RELU_LAST_FACTOR = 0.5, 0.3
RELU_OFFSET = 2.0  # lifts a regression's scores to where a rectified unit is linear


def starting_weights(trainer: Trainer, init: str, count: int) -> list[Array]:
    """So many sets of parameters (B, P) of the kind that `init` names."""
    architecture, batch, kernels = trainer.architecture, trainer.batch, trainer.kernels
    for_tanh = architecture._replace(activation="tanh")
    starts = kernels.network_start(for_tanh, batch.seed, batch.replicates, count)
    regression = _least_squares(trainer) if init == "regression" else None
    return kernels.compile(_adapted, "architecture")(architecture, starts, regression)


def _least_squares(trainer: Trainer) -> Array:
    """The coefficients (B, outputs, inputs + 1) of a linear fit to the targets."""
    inputs, outputs = trainer.architecture.sizes[0], trainer.architecture.sizes[-1]
    linear = replace(
        trainer,
        architecture=Architecture((inputs, outputs), output="linear"),
        solver="lm" if trainer.solver in MARQUARDT_SOLVERS else "scg",
        training=Training(decay=1e-3, max_epochs=200, max_failures=0, tolerance=1e-6),
        history=0,
    )
    fitted = linear.train(np.zeros((trainer.batch.size, linear.architecture.parameters))).params
    return linear.architecture.layers(fitted)[0].astype(np.float64)


def _adapted(architecture: Architecture, starts: Array, regression: Array | None) -> list[Array]:
    """Turn random starts for tanh units into those of the activation and the `init` in use."""
    layers = architecture.layers(starts)
    if architecture.activation == "relu":
        layers = [*(RELU_HIDDEN_FACTOR * own for own in layers[:-1]), RELU_LAST_FACTOR * layers[-1]]
    if regression is not None:
        layers = _near_regression(architecture, layers, regression)
    starts = flatten(as_logistic(layers) if architecture.activation == "logistic" else layers)
    return [starts[:, s] for s in range(starts.shape[1])]


def _near_regression(
    architecture: Architecture, layers: list[Array], regression: Array
) -> list[Array]:
    """Make random `layers` (B, S, units, inputs + 1) begin near the least-squares fit.

    The first units of each layer carry the regression's scores, where the activation is nearly
    linear. The other units keep their random weights, and count for little.
    """
    xp, carried = regression.__array_namespace__(), min(architecture.sizes[1:])
    offset = RELU_OFFSET * (architecture.activation == "relu")
    is_bias = np.arange(regression.shape[-1]) == architecture.sizes[0]
    scores = regression / 4 if architecture.output == "linear" else regression - 0.5 * is_bias
    scores = (scores + offset * is_bias)[:, None, :carried]
    carriers = [xp.broadcast_to(scores, layers[0][..., :carried, :].shape)]
    for at, layer in enumerate(layers[1:], 2):
        is_last, width = at == len(layers), layer.shape[-1]
        gain = (2 if architecture.output == "tanh" else 4) if is_last else 1
        passing = gain * np.eye(carried, width)
        passing[:, -1] = -gain * offset * is_last
        carriers.append(0.005 * layer[..., :carried, :] * (np.arange(width) >= carried) + passing)
    return [
        xp.concatenate([first, layer[..., carried:, :]], axis=-2)
        for first, layer in zip(carriers, layers, strict=True)
    ]
