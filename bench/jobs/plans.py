"""Whole calls under each plan, beside the scikit-learn or SciPy function for the same purpose."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import stats
from sklearn import model_selection as selection
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import manyfit as mf
from manyfit.benchmark.tables import simulated

from harness import Job, once
from jobs.bootstraps import TheirLDA, TheirQDA
from jobs.sides import JAX, C


def whole_call(name: str, ours, theirs, tolerance: float = 0.05, peer: str = "scikit-learn") -> Job:
    sides = {C: partial(once, partial(ours, "c")), JAX: partial(once, partial(ours, "jax"))}
    return Job(name, sides, {peer: partial(once, theirs)}, "call", tolerance)


def plans(seed: int) -> Iterator[Job]:
    _, x, y = simulated(240, 8, 3, seed)
    lda, folds = mf.LinearDiscriminant(ddof=0), selection.StratifiedKFold(5)
    repeated = selection.RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)

    def error(model, plan, rows=x, labels=y, **options):
        return lambda backend: (
            mf.evaluate(model, rows, labels, plan, backend=backend, n_jobs=1, **options).error
        )

    def their_error(model, cv, rows=x, labels=y, **options):
        return lambda: 1 - selection.cross_val_score(model, rows, labels, cv=cv, **options).mean()

    def their_measure(scoring):
        return lambda: abs(
            selection.cross_val_score(TheirLDA(), x, y, cv=repeated, scoring=scoring).mean()
        )

    yield whole_call("10 x 10 folds", error(lda, mf.KFold()), their_error(TheirLDA(), repeated))
    yield whole_call("a splitter", error(lda, folds), their_error(TheirLDA(), folds), 1e-9)
    each_row = selection.LeaveOneOut()
    yield whole_call(
        "leave-one-out", error(lda, mf.LeaveOneOut()), their_error(TheirLDA(), each_row), 1e-9
    )
    splits = selection.StratifiedShuffleSplit(100, test_size=0.15, random_state=0)
    yield whole_call("100 holdouts", error(lda, mf.Holdout()), their_error(TheirLDA(), splits))
    groups = np.arange(len(y)) // 4
    yield whole_call(
        "grouped folds",
        error(lda, mf.KFold(10, 1), groups=groups),
        their_error(TheirLDA(), selection.GroupKFold(10), groups=groups),
    )
    for measure, scoring in (("log_loss", "neg_log_loss"), ("auc", "roc_auc_ovr")):
        yield whole_call(
            f"folds, {measure}", error(lda, mf.KFold(), measure=measure), their_measure(scoring)
        )
    yield whole_call(
        "99 permutations",
        error(lda, mf.Permutation(99, mf.KFold(5, 1))),
        lambda: 1 - selection.permutation_test_score(TheirLDA(), x, y, n_permutations=99)[0],
    )
    sizes = (0.2, 0.5, 0.85)
    yield whole_call(
        "learning curve",
        error(lda, mf.LearningCurve(sizes)),
        lambda: (
            1
            - selection.learning_curve(
                TheirLDA(), x, y, train_sizes=np.divide(sizes, 0.85), cv=splits
            )[2][-1].mean()
        ),
    )
    grid, shrunk = {"shrinkage": np.linspace(0.05, 1, 10).tolist()}, TheirLDA("lsqr")
    yield whole_call(
        "tuning inside 5 folds",
        error(mf.Tuned(lda, grid), folds),
        their_error(selection.GridSearchCV(shrunk, grid), folds),
    )
    holed = np.where(np.random.default_rng(seed).random(x.shape) < 0.03, np.nan, x)
    prepared = partial(make_pipeline, SimpleImputer(), StandardScaler())
    yield whole_call(
        "impute, scale, LDA",
        error(prepared(lda), mf.KFold(), holed),
        their_error(prepared(TheirLDA()), repeated, holed),
    )
    yield whole_call(
        "another library's SVM", error(SVC(), mf.KFold()), their_error(SVC(), repeated)
    )
    _, tall, labels = simulated(100_000, 20, 3, seed)
    yield whole_call(
        "QDA, 10 folds of 100,000 rows",
        error(mf.QuadraticDiscriminant(), mf.KFold(10, 1), tall, labels),
        their_error(TheirQDA(), 10, tall, labels),
    )
    yield _simulation(seed)
    yield _correlations(x)


def _simulation(seed: int) -> Job:
    means, rows, tested = np.array([[0.0] * 5, [0.6] * 5]), 30, 500
    plan = mf.Simulation(mf.Normal(means), (rows, rows), 200, tested)

    def ours(backend: str) -> float:
        return mf.evaluate(mf.LinearDiscriminant(), plan=plan, backend=backend, n_jobs=1).error

    def theirs() -> float:
        rng, y = np.random.default_rng(seed), np.arange(2 * rows + tested) % 2
        tables = (rng.normal(size=(len(y), 5)) + means[y] for _ in range(200))
        fits = ((TheirLDA().fit(x[:-tested], y[:-tested]), x[-tested:]) for x in tables)
        return float(np.mean([fit.predict(new) != y[-tested:] for fit, new in fits]))

    return whole_call("200 simulated tables", ours, theirs)


def _correlations(x: np.ndarray) -> Job:
    def ours(backend: str):
        return mf.bootstrap_statistic("correlation", x, backend=backend, n_jobs=1).interval()[0][
            0, 1:
        ]

    def correlations(rows: np.ndarray, axis: int) -> np.ndarray:
        centred = x[rows] - x[rows].mean(axis=-2, keepdims=True)
        scatter = centred.mT @ centred
        spread = np.sqrt(np.diagonal(scatter, axis1=-2, axis2=-1))
        return (scatter / spread[..., None] / spread[..., None, :])[..., 0, 1:].T

    def theirs():
        found = stats.bootstrap((np.arange(len(x)),), correlations, n_resamples=2000, rng=0)
        return found.confidence_interval.low

    return whole_call("BCa intervals of correlations", ours, theirs, peer="SciPy, vectorised")
