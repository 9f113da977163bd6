"""Cross-validate the default and the pruned networks on real tables, and print Markdown tables.

Usage: python bench/defaults.py {classifier,regressor,pruning} [--tuning] [--r-root DIR]

It needs `rdata` from PyPI, and the R packages that default_tables.py names, but not R itself.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from default_tables import CLASSES, NUMBERS, Labelled, read
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf

FOLDS, REPEATS, NOISE_COLUMNS = 5, 4, 5

Row = dict[str, float]


def fold_figures(model: BaseEstimator, table: Labelled, noise: int = 0) -> pd.DataFrame:
    """A row for each fold. Every repeat has its own noise columns, and every fit its own seed."""
    rows, y = [], table[1]
    for repeat in range(REPEATS):
        x = np.c_[table[0], np.random.default_rng(repeat).normal(size=(len(y), noise))]
        plan = (StratifiedKFold if is_classifier(model) else KFold)(
            FOLDS, shuffle=True, random_state=repeat
        )
        for train, test in plan.split(x, y):
            seeds = {name: len(rows) for name in model.get_params() if "random_state" in name}
            fitted = clone(model).set_params(**seeds).fit(x[train], y[train])
            if is_classifier(model):
                row = {
                    "error": 100 * (1 - fitted.score(x[test], y[test])),
                    "loss": log_loss(y[test], fitted.predict_proba(x[test]), labels=np.unique(y)),
                }
            else:
                row = {"loss": np.mean((fitted.predict(x[test]) - y[test]) ** 2) / y.var()}
            if noise:
                row["noise dropped, %"] = 100 * np.mean(~fitted.surviving_inputs_[-noise:])
                row["weights dropped, %"] = 100 * fitted.sparsity_
            rows.append(row)
    return pd.DataFrame(rows)


def classifier_row(table: Labelled) -> Row:
    peer = MLPClassifier((10,), solver="lbfgs", alpha=1)
    models = {
        "default": mf.NeuralClassifier(),
        "tanh, mild": mf.NeuralClassifier(activation="tanh", decay="mild"),
        "scikit-learn": make_pipeline(StandardScaler(), peer),
        "LDA": LinearDiscriminantAnalysis(),
    }
    folds = {name: fold_figures(model, table) for name, model in models.items()}
    errors = {name: figures.error.mean() for name, figures in folds.items()}
    excess = folds["default"].error - folds["scikit-learn"].error
    # Folds share training rows, so the variance is corrected as by Nadeau and Bengio (2003).
    spread = excess.std() * np.sqrt(1 / len(excess) + 1 / (FOLDS - 1))
    return errors | {
        "better peer": min(errors["scikit-learn"], errors["LDA"]),
        "over scikit-learn": excess.mean(),
        "its standard error": spread,
        "log loss": folds["default"].loss.mean(),
        "of tanh, mild": folds["tanh, mild"].loss.mean(),
    }


def regressor_row(table: Labelled) -> Row:
    models = {
        "default": mf.NeuralRegressor(),
        "mild": mf.NeuralRegressor(decay="mild"),
        "relu": mf.NeuralRegressor(activation="relu"),
        "ridge": make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13))),
    }
    return {name: fold_figures(model, table).loss.mean() for name, model in models.items()}


def pruning_row(table: Labelled) -> Row:
    network = mf.NeuralRegressor if table[1].dtype == float else mf.NeuralClassifier
    dense, pruned = (
        fold_figures(network(elimination=elimination), table, NOISE_COLUMNS).mean()
        for elimination in (None, "auto")
    )
    losses = {"dense": dense.loss, "pruned": pruned.loss, "ratio": pruned.loss / dense.loss}
    return losses | pruned.filter(like="dropped").to_dict()


def print_line(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_table(tables: Iterator[tuple[str, Labelled]], measure: Callable[[Labelled], Row]) -> None:
    rows = []
    for name, table in tables:
        rows.append(measure(table))
        if len(rows) == 1:
            print_line(["table", *rows[0]])
            print_line(["---", *["---:"] * len(rows[0])])
        print_line([name, *(f"{value:.3f}" for value in rows[-1].values())])
    print_line(["**mean**", *(f"{value:.3f}" for value in pd.DataFrame(rows).mean())])
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["classifier", "regressor", "pruning"])
    parser.add_argument(
        "--tuning", action="store_true", help="use the tables that set the defaults"
    )
    parser.add_argument("--r-root", type=Path, default=Path("/usr/lib/R"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # scikit-learn's network seldom converges

    def tables(*, classes: bool) -> Iterator[tuple[str, Labelled]]:
        part = "tuning" if arguments.tuning else "reporting"
        for source in (CLASSES if classes else NUMBERS)[part]:
            yield source.name, read(arguments.r_root, source, classes=classes)

    prunes = arguments.what == "pruning"
    if arguments.what != "regressor":
        print_table(tables(classes=True), pruning_row if prunes else classifier_row)
    if arguments.what != "classifier":
        print_table(tables(classes=False), pruning_row if prunes else regressor_row)


if __name__ == "__main__":
    main()
