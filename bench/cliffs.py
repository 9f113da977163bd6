"""What the ordinary options cost beside plain LDA, for each bootstrap refit on one core.

Usage: python bench/cliffs.py [--seed N] [--backend jax] [--only PATTERN]

The seed draws three shapes. All the options take turns, and the best time of each counts.
"""

import argparse
import re
from collections.abc import Iterator
from functools import partial

from run import keep_to_one_core

keep_to_one_core()

import numpy as np  # noqa: E402
from sklearn.impute import SimpleImputer  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402

import manyfit as mf  # noqa: E402
from manyfit.benchmark.tables import simulated  # noqa: E402
from manyfit.benchmark.timing import time_once  # noqa: E402

PLAIN, MISSING_SHARE = "plain LDA", 0.03


def options(x: np.ndarray, classes: int, rng: np.random.Generator) -> Iterator[tuple]:
    """Each option's name, model, table and measure."""
    lda = mf.LinearDiscriminant
    yield PLAIN, lda(), x, "error"
    for name, measure in (("AUC", "auc"), ("Brier score", "brier"), ("log loss", "log_loss")):
        yield name, lda(), x, measure
    settings = {
        "costs": {"costs": rng.uniform(1, 4, (classes, classes)) * (1 - np.eye(classes))},
        "priors": {"priors": rng.uniform(1, 3, classes)},
        "rejection": {"reject": 0.7},
        "Ledoit-Wolf": {"shrinkage": "ledoit_wolf"},
        "OAS": {"shrinkage": "oas"},
        "diagonal covariance": {"covariance": "diagonal"},
    }
    for name, setting in settings.items():
        yield name, lda(**setting), x, None
    yield "behind a scaler", make_pipeline(StandardScaler(), lda()), x, "error"
    gapped = np.where(rng.random(x.shape) < MISSING_SHARE, np.nan, x)
    for strategy in ("mean", "median"):
        model = make_pipeline(SimpleImputer(strategy=strategy), lda())
        yield f"behind a {strategy} imputer", model, gapped, "error"


def best_times(shape: tuple[int, int, int], chosen: argparse.Namespace) -> dict[str, float]:
    sample, plan = simulated(*shape, chosen.seed), mf.Bootstrap(chosen.replicates)
    jobs = list(options(sample.x, shape[2], np.random.default_rng(chosen.seed)))
    best: dict[str, float] = {}
    for _ in range(chosen.turns):
        for name, model, x, measure in jobs:
            if name != PLAIN and not re.search(chosen.only, name):
                continue
            settings = {"backend": chosen.backend, "n_jobs": 1, "progress": False}
            call = partial(mf.evaluate, model, x, sample.y, plan, measure=measure, **settings)
            best[name] = min(time_once(call)[0] / chosen.replicates, best.get(name, np.inf))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", default="c")
    parser.add_argument("--only", default="", help="options whose name matches this pattern")
    parser.add_argument("--replicates", type=int, default=20_000)
    parser.add_argument("--turns", type=int, default=5)
    chosen = parser.parse_args()
    rng = np.random.default_rng(chosen.seed)
    shapes = [(int(rng.integers(280, 421)), int(rng.integers(9, 16)), k) for k in (2, 3, 4)]
    columns = [best_times(shape, chosen) for shape in shapes]
    print("| option | " + " | ".join("{} x {}, {} classes".format(*s) for s in shapes) + " |")
    print("| --- " * 4 + "|")
    for name in columns[0]:
        cells = (
            f"{times[name] * 1e6:.2f} us" if name == PLAIN else f"{times[name] / times[PLAIN]:.2f}x"
            for times in columns
        )
        print(f"| {name} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
