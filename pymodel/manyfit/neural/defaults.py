"""What "auto" means. `bench/defaults.py` measures these choices against their neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit_kernels.network import Architecture, Training
from manyfit_kernels.shapes import Array

ELIMINATION_GRID = (3e-4, 1e-3, 3e-3, 1e-2)
INNER_FOLDS = 3

_SOLVER_SETTINGS = {
    "lm": Training(
        tolerance=1e-3, patience=2, damping=1.0, damping_decrease=0.4, damping_increase=3.0
    ),
    "bayes": Training(tolerance=1e-4, patience=2, damping=5e-3),
    "scg": Training(tolerance=1e-4, patience=10, min_gradient=1e-6),
    "momentum": Training(tolerance=1e-5, patience=10, min_gradient=1e-5),
}


def solver_settings(solver: str) -> Training:
    return _SOLVER_SETTINGS[solver]


def decay(architecture: Architecture, rows: Array, *, eliminating: bool) -> Array:
    return (0.05 / architecture.sizes[-1] if architecture.is_squared else 0.3) / rows


def elimination_grid(architecture: Architecture) -> NDArray[np.float64]:
    return np.array(ELIMINATION_GRID)


def strongest_good(losses: NDArray[np.float64], architecture: Architecture) -> NDArray[np.intp]:
    return np.asarray(losses.argmin(axis=1))


def with_elimination(
    training: Training, architecture: Architecture, rows: Array, strength: Any, adaptation: float
) -> Training:
    if isinstance(strength, str):
        return training._replace(elimination=1 / rows, adaptation=adaptation, adaptive_scale=1)
    return training._replace(elimination=strength)
