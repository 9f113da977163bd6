"""Whole calls that cross the options at random, to find the combinations that nobody has tuned.

Each draws a model, a step before it, a measure, a plan, groups, weights and a shape. The peer is
a plain loop over scikit-learn on the same splits. The calls are short, so fixed costs count.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import decomposition, feature_selection, impute, linear_model, preprocessing
from sklearn.base import clone, is_regressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GroupKFold, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import manyfit as mf
from manyfit.benchmark.tables import simulated

from harness import Job
from jobs.bootstraps import TheirLDA, TheirQDA
from jobs.sides import whole_call, with_numeric_target
from peers.loops import Standardised
from peers.splits import cv_of, held_out, needs_posteriors, score

JOBS, PENALTY = 60, 0.05


class Model(NamedTuple):
    ours: Any
    theirs: Any
    rows_a_column: float = 0  # in each class, if the textbook rule needs so many
    takes_weights: bool = False
    tolerance: float = 1e-6


def _logistic(total: float, spread: float):
    return linear_model.LogisticRegression(C=1 / (PENALTY * total))


def _ridge(total: float, spread: float):
    return linear_model.Ridge(PENALTY * total / spread)


def _lasso(total: float, spread: float):
    return linear_model.Lasso(PENALTY)


MODELS = {
    "LDA": Model(mf.LinearDiscriminant(ddof=0), TheirLDA("lsqr"), 3),
    "shrunk LDA": Model(
        mf.LinearDiscriminant(shrinkage=0.2, ddof=0, standardize=False), TheirLDA("lsqr", 0.2)
    ),
    "QDA": Model(mf.QuadraticDiscriminant(ddof=0), TheirQDA(tol=0), 6),
    "naive Bayes": Model(
        mf.QuadraticDiscriminant(ddof=0, covariance="diagonal"),
        GaussianNB(var_smoothing=0),
        takes_weights=True,
    ),
    "1 neighbour": Model(mf.NeighborsClassifier(1, metric="identity"), KNeighborsClassifier(1)),
    # scikit-learn's iterative solvers stop early, so a few answers differ.
    "logistic": Model(mf.LogisticClassifier(PENALTY), Standardised(_logistic), 0, True, 5e-3),
    "ridge": Model(mf.LinearRegressor(PENALTY), Standardised(_ridge), takes_weights=True),
    "lasso": Model(mf.LinearRegressor(PENALTY, 1), Standardised(_lasso), 0, True, 1e-3),
    "PLS": Model(mf.PLSRegressor(2), PLSRegression(2)),
}
STEPS = {
    "": [],
    "scaler": [preprocessing.StandardScaler()],
    "range scaler": [preprocessing.MinMaxScaler()],
    "robust scaler": [preprocessing.RobustScaler()],
    "imputer": [impute.SimpleImputer()],
    "median imputer, scaler": [
        impute.SimpleImputer(strategy="median"),
        preprocessing.StandardScaler(),
    ],
    "top 3": [feature_selection.SelectKBest(k=3)],
    "PCA": [decomposition.PCA(3, svd_solver="full")],
}
OF_CLASSES = "error", "balanced_error", "f1", "mcc", "auc", "brier", "log_loss"
OF_NUMBERS = "squared_error", "mae", "r2"


def _plans(cells: int, has_groups: bool) -> dict[str, Any]:
    """A larger table gets fewer fits, so that the peer takes well under a second."""
    repeats = 1 if cells > 20_000 else 4
    return {
        f"{repeats} x 5 folds": mf.KFold(5, repeats),
        f"{8 * repeats} bootstraps": mf.Bootstrap(8 * repeats, stratify=True),
        f"{5 * repeats} holdouts": mf.Holdout(0.25, 5 * repeats),
        "a splitter": (GroupKFold if has_groups else KFold)(5),
        "leave-one-out": mf.LeaveOneOut(),
    }


def _draw(rng: np.random.Generator, seed: int) -> Job | None:
    """None if the options do not go together."""
    (name, model), (step, steps) = (_one_of(rng, [*each.items()]) for each in (MODELS, STEPS))
    numeric = is_regressor(model.ours)
    measure = _one_of(rng, OF_NUMBERS if numeric else OF_CLASSES)
    rows, columns = np.exp(rng.uniform(np.log([60, 4]), np.log([20_000, 400]))).astype(int).tolist()
    classes, (has_groups, has_weights) = _one_of(rng, (2, 2, 3, 5)), (rng.random(2) < 0.3).tolist()
    plan_name, plan = _one_of(rng, [*_plans(rows * columns, has_groups).items()])
    if (
        rows * columns > 400_000
        or rows < classes * max(model.rows_a_column * columns, 25)
        or (plan_name == "leave-one-out" and (rows > 150 or measure == "auc"))
        or (step == "top 3" and numeric)
        or (name == "1 neighbour" and rows > 5000)
    ):
        return None

    sample = simulated(rows, columns, classes, seed)
    title, x, y = with_numeric_target(sample) if numeric else sample
    x = np.where(rng.random(x.shape) < 0.03, np.nan, x) if "imputer" in step else x
    groups = np.arange(rows) // 3 if has_groups else None
    weights = rng.uniform(1, 3, rows) if has_weights and model.takes_weights else None
    options = {"groups": groups, "sample_weight": weights, "measure": measure}
    options |= {"positive": 1} if measure == "f1" else {}
    pipeline, peer = (clone(make_pipeline(*steps, last) if steps else last) for last in model[:2])

    def ours(backend: str) -> float:
        found = mf.evaluate(pipeline, x, y, plan, 0, backend, 1, progress=False, **options)
        return found.estimates.get("out_of_bag", found.error)

    fit, cv = partial(_fit, peer), cv_of(plan, x, y, groups)
    theirs = partial(_loop, fit, x, y, cv, measure, weights, isinstance(plan, mf.Bootstrap))
    words = step, name, measure, plan_name, "groups" * has_groups, "weights" * (weights is not None)
    # Our AUC weights each fit by its rows, which changes the mean a little where the fits differ.
    tolerance = max(model.tolerance, 0.02 * (measure == "auc"))
    return whole_call(f"{', '.join(filter(None, words))}; {title}", ours, theirs, tolerance)


def _one_of(rng: np.random.Generator, choices):
    return choices[rng.integers(len(choices))]


def _fit(model, x, y, weights=None):
    key = f"{model.steps[-1][0]}__sample_weight" if hasattr(model, "steps") else "sample_weight"
    return model.fit(x, y, **({} if weights is None else {key: weights}))


def _loop(fit: Callable, x, y, cv, measure: str, weights, by_row: bool) -> float:
    """A bootstrap's out-of-bag estimate is `by_row`: a row counts once in all."""
    found = held_out(fit, x, y, cv(), needs_posteriors(measure), weights)
    each = np.ones(len(y)) if weights is None else weights
    each = each / np.maximum(np.bincount(found.rows, minlength=len(y)), 1) if by_row else each
    return score(measure, y, found, each[found.rows])


def crossed(seed: int) -> Iterator[Job]:
    rng, made = np.random.default_rng(seed), 0
    while made < JOBS:
        if job := _draw(rng, seed):
            made += 1
            yield job
