"""What "auto" means. `bench/defaults.py` measures these choices against their alternatives."""

import numpy as np
from numpy.typing import NDArray

from manyfit_kernels.network import Architecture, Training
from manyfit_kernels.shapes import Array

# Marquardt's tenfold changes of damping let one long step flatten every unit, beyond recovery.
SOLVER_SETTINGS = {
    "lm": Training(
        tolerance=1e-3, patience=2, damping=0.1, damping_decrease=0.4, damping_increase=3
    ),
    "bayes": Training(
        tolerance=1e-4, patience=2, damping=5.0, damping_decrease=0.4, damping_increase=3
    ),
    "scg": Training(tolerance=1e-4, patience=10, min_gradient=1e-6),
    "momentum": Training(tolerance=1e-4, patience=10, min_gradient=1e-5),
}
ELIMINATION_TOLERANCE = 0.1  # times the tolerance: small weights fade slowly
LEAST_RIDGE = 1e-4  # without one, elimination shrinks input weights and inflates output weights
INNER_FOLDS = 3
EXACT_ORDER = 200  # up to here, a factorisation costs no more than twice the iterations
ITERATIONS = 20  # in a typical step


def worth_iterating(architecture: Architecture, rows: Array) -> Array:
    """For each replicate, from its total weight, so that weighted and repeated rows choose alike.

    Not on a tall table, whose weak decay makes the iterations many and their steps short, nor
    under squared error, where a close fit needs exact steps.
    """
    weights = architecture.parameters
    order = np.minimum(weights, np.multiply(rows, float(architecture.residuals)))
    cheaper = (order == weights) | (order**3 / 3 > ITERATIONS * 4.0 * weights * rows)
    suits = (order > EXACT_ORDER) & cheaper & (rows <= weights**2 / 25)
    return suits & (not architecture.is_squared)


def fixed_decay(architecture: Architecture, rows: Array) -> Array:
    """The decay where it is not estimated. Like any prior, it counts for less with more rows."""
    terms = architecture.sizes[-1] if architecture.is_squared else 1
    return (0.1 if architecture.output == "tanh" else 0.3) / (rows * terms)


def ridge(architecture: Architecture, rows: Array, decay: Array | str) -> Array:
    """The decay that goes with weight elimination."""
    if isinstance(decay, str):
        decay = fixed_decay(architecture, rows) if architecture.output == "linear" else 0.0
    return np.maximum(decay, LEAST_RIDGE)


def weight_prices(architecture: Architecture) -> NDArray[np.float64]:
    """The elimination strengths to choose from, times the rows: what a weight must save in all."""
    if architecture.output == "linear":
        return np.array([0.02, 0.2, 1.0, 4.0])
    return np.array([0.125, 0.25, 0.5, 1.0] if architecture.is_squared else [0.25, 0.5, 1.0, 2.0])


def strongest_good(losses: NDArray[np.float64], rows: Array, classes: bool) -> NDArray[np.intp]:
    """The last of the candidates (B, C) within about half a standard error of the least loss."""
    least = losses.min(axis=1, keepdims=True)
    spread = np.sqrt(least) if classes else np.sqrt(2) * least
    good = losses <= least + spread / (2 * np.sqrt(np.asarray(rows)[:, None]))
    return np.asarray(losses.shape[1] - 1 - good[:, ::-1].argmax(axis=1))
