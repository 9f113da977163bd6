"""The tables that benchmarks run on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Sample(NamedTuple):
    name: str
    x: NDArray[np.float64]
    y: NDArray[np.int32]

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1


def wine() -> Sample:
    from sklearn.datasets import load_wine

    x, y = load_wine(return_X_y=True)
    return Sample("wine", x, y.astype(np.int32))


def simulated(rows: int, columns: int, classes: int, seed: int = 0) -> Sample:
    """Overlapping Gaussian classes, with correlated columns and unequal spreads."""
    rng = np.random.default_rng([seed, rows, columns, classes])
    y = (rng.permutation(rows) % classes).astype(np.int32)
    spread = rng.uniform(0.8, 1.25, (classes, columns))
    centres = rng.normal(size=(classes, columns)) * 1.5 / np.sqrt(columns)
    x = rng.normal(size=(rows, columns)) * spread[y] + centres[y]
    x[:, 1:] += 0.5 * x[:, :-1]
    return Sample(f"{rows} x {columns}, {classes} classes", x, y)
