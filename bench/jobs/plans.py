"""Whole calls under each plan, beside scikit-learn or SciPy and an expert's NumPy.

The peers are handed manyfit's own splits, ready made, so that the answers can agree exactly.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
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

from harness import Job, once, timed_only
from jobs.bootstraps import TheirLDA, TheirQDA
from jobs.sides import LIBRARY, NUMPY, SAME, whole_call
from peers import gaussian
from peers.loops import best_class
from peers.splits import cv_of, expert_error, held_out, needs_posteriors, score, splits_of

LDA, EXPERT_LDA = mf.LinearDiscriminant(ddof=0), partial(gaussian.textbook, pooled=True)


def _error(model, plan, x, y, **options) -> Callable[[str], float]:
    return lambda backend: mf.evaluate(model, x, y, plan, 0, backend, 1, **options).error


def _job(name, plan, x, y, ours=LDA, theirs=None, rule=EXPERT_LDA, measure="error", groups=None):
    """The expert draws the splits as we do, since that is a good part of so short a job."""
    fit, cv = (theirs or TheirLDA()).fit, cv_of(plan, x, y, groups)
    job = whole_call(
        name,
        _error(ours, plan, x, y, measure=measure, groups=groups),
        lambda: score(measure, y, held_out(fit, x, y, cv(), needs_posteriors(measure))),
        SAME,
    )
    if rule:
        job.peers[NUMPY] = lambda: once(
            lambda: expert_error(rule, x, y, splits_of(plan, x, y, groups))
        )
    return job


def plans(seed: int) -> Iterator[Job]:
    """On the small table, a call's fixed costs are most of its time."""
    _, x, y = simulated(240, 8, 3, seed)
    yield from _each_plan(x, y, seed)
    yield _job("another library's SVM", mf.KFold(), x, y, SVC(), SVC(), None)
    title, *larger = simulated(3000, 30, 3, seed)
    for job in _each_plan(*larger, seed):
        yield replace(job, name=f"{job.name}, {title}")
    _, tall, labels = simulated(100_000, 20, 3, seed)
    qda = mf.QuadraticDiscriminant(ddof=0), TheirQDA(), partial(gaussian.textbook, pooled=False)
    yield _job("QDA, 10 folds of 100,000 rows", mf.KFold(10, 1), tall, labels, *qda)
    yield from (_simulation(seed), _correlations(x))


def _each_plan(x, y, seed: int) -> Iterator[Job]:
    folds = selection.StratifiedKFold(5)
    yield _job("10 x 10 folds", mf.KFold(), x, y)
    yield _job("a splitter", folds, x, y)
    job = _job("leave-one-out", mf.LeaveOneOut(), x, y)
    job.peers[NUMPY] = partial(once, partial(gaussian.left_out_error, x, y))
    if len(y) > 1000:  # A loop over so many fits would take most of this group's time.
        del job.peers[LIBRARY]
    yield job
    yield _job("100 holdouts", mf.Holdout(), x, y)
    yield _job("grouped folds", mf.KFold(10, 1), x, y, groups=np.arange(len(y)) // 4)
    for measure in ("log_loss", "auc"):
        job = _job(f"folds, {measure}", mf.KFold(), x, y, rule=None, measure=measure)
        job.peers[NUMPY] = partial(once, partial(_expert_measure, measure, x, y))
        yield job
    yield from (_permutations(x, y), _learning_curve(x, y))

    grid = {"shrinkage": np.linspace(0.05, 1, 10).tolist()}
    tuned = mf.Tuned(LDA, grid), selection.GridSearchCV(TheirLDA("lsqr"), grid)
    rule = partial(gaussian.tuned_shrinkage, intensities=grid["shrinkage"])
    job = _job("tuning inside 5 folds", folds, x, y, *tuned, rule)
    job.peers[LIBRARY] = timed_only(job.peers[LIBRARY])  # Its inner folds and its target differ.
    yield job

    holed = np.where(np.random.default_rng(seed).random(x.shape) < 0.03, np.nan, x)
    both = (make_pipeline(SimpleImputer(), StandardScaler(), each) for each in (LDA, TheirLDA()))
    yield _job("impute, scale, LDA", mf.KFold(), holed, y, *both, gaussian.imputed)


def _expert_measure(measure: str, x, y) -> float:
    """Every fold holds the same number of rows of each class, so no row needs a mask."""
    weights, tested = splits_of(mf.KFold(), x, y)
    rows = np.nonzero(tested)[1].reshape(len(tested), 1, -1)
    found = gaussian.posteriors(np.take_along_axis(EXPERT_LDA(x, y)(1.0 * weights), rows, axis=2))
    own = y[rows] == np.arange(found.shape[1])[:, None]
    if measure == "log_loss":
        return -np.log(found[own]).mean()
    ranked, size = np.take_along_axis(own, found.argsort(axis=2), axis=2), own.sum(axis=2)
    below = ranked @ np.arange(own.shape[2]) - size * (size - 1) / 2
    return np.mean(below / (size * (own.shape[2] - size)))


def _permutations(x, y) -> Job:
    plan = mf.Permutation(99, mf.KFold(5, 1))
    cv = splits_of(plan.plan, x, y).cv()

    def theirs() -> float:
        return 1 - selection.permutation_test_score(TheirLDA(), x, y, cv=cv, n_permutations=99)[0]

    def expert() -> float:
        labellings = np.tile(y, (100, 1))
        np.random.default_rng(0).permuted(labellings[1:], axis=1, out=labellings[1:])
        return gaussian.relabelled_errors(x, labellings, cv)[0]

    return whole_call("99 permutations", _error(LDA, plan, x, y), theirs, SAME, expert)


def _learning_curve(x, y) -> Job:
    sizes = [len(y) * share // 20 for share in (4, 10, 17)]
    plan, streams = mf.LearningCurve(sizes), (f"size {sizes[0]}", f"size {sizes[1]}", "main")
    cvs = [splits_of(plan, x, y, stream=name).cv() for name in streams]
    return whole_call(
        "learning curve",
        lambda backend: mf.evaluate(LDA, x, y, plan, 0, backend, 1).curve.error,
        lambda: [score("error", y, held_out(TheirLDA().fit, x, y, cv)) for cv in cvs],
        SAME,
        lambda: [expert_error(EXPERT_LDA, x, y, splits_of(plan, x, y, stream=s)) for s in streams],
    )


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

    def expert() -> float:
        y = np.arange(2 * rows + tested) % 2
        x = np.random.default_rng(seed).normal(size=(200, 5, len(y))) + means[y].T
        weights = np.tile(1.0 * (np.arange(len(y)) < 2 * rows), (200, 1))
        predicted = best_class(gaussian.own_columns(x, y, weights))
        return np.mean(predicted[:, -tested:] != y[-tested:])

    # Each side draws its own tables, and the difference of two has a standard error of 0.0025.
    return whole_call("200 simulated tables", ours, theirs, 0.01, expert)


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

    # Each side draws its own samples, and the difference of two ends has a standard error of 0.008.
    return whole_call("BCa intervals of correlations", ours, theirs, 0.03, peer="SciPy, vectorised")
