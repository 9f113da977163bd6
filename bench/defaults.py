"""Cross-validated error of the default network beside its alternatives, as a Markdown table.

Usage: python bench/defaults.py [SEED]. The seed draws the folds and the simulated tables.
"""

import sys
import warnings
from typing import Any

import numpy as np
from default_tables import real_tables, simulated_tables
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf

PEER = "scikit-learn"


def models(rows: int) -> dict[str, Any]:
    """Each differs from the default in what its name says."""
    peer = MLPClassifier((10,), solver="lbfgs", alpha=1, random_state=0)
    return {
        PEER: make_pipeline(StandardScaler(), peer),
        "default": mf.NeuralClassifier(),
        "fixed decay": mf.NeuralClassifier(decay=0.3 / rows),
        "early stop": mf.NeuralClassifier(decay=0, validation=0.15),
        "squared": mf.NeuralClassifier(loss="squared"),
        "scg": mf.NeuralClassifier(solver="scg"),
        "matlab": mf.NeuralClassifier.preset("matlab"),
    }


def print_row(name: str, cells: list[str]) -> None:
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main(seed: int) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    names = list(models(1))
    print_row("table", names)
    print_row("---", ["---:"] * len(names))
    errors = []
    for table, (x, y) in [*real_tables(), *simulated_tables(seed)]:
        plan = mf.KFold(5, 6 if len(y) < 250 else 2 if len(y) < 800 else 1)
        found = [mf.evaluate(m, x, y, plan, random_state=seed) for m in models(len(y)).values()]
        errors.append([100 * result.error for result in found])
        print_row(table, [f"{error:.1f}" for error in errors[-1]])
    excess = np.array(errors) - np.array(errors)[:, :1]
    print_row("**mean**", [f"{error:.1f}" for error in np.mean(errors, axis=0)])
    print_row(f"tables over a point worse than {PEER}", list(map(str, (excess > 1).sum(axis=0))))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3)
