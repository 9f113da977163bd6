"""The calls beyond `evaluate` of one model, each on a small table and on a large one."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit.benchmark.tables import Sample, simulated

from harness import Job
from jobs.bootstraps import TheirLDA, TheirQDA
from jobs.plans import EXPERT_LDA, LDA
from jobs.sides import SAME, whole_call, with_numeric_target
from peers import gaussian
from peers.splits import HeldOut, held_out, score, splits_of

MEASURES = ["auc", "brier", "sensitivity", "f1", "mcc"]
NAIVE_BAYES = mf.QuadraticDiscriminant(ddof=0, covariance="diagonal"), GaussianNB(var_smoothing=0)


def _comparison(sample: Sample, plan) -> Job:
    (title, x, y), cv = sample, splits_of(plan, *sample[1:]).cv()
    pairs = {
        "lda": (LDA, TheirLDA("lsqr")),
        "qda": (mf.QuadraticDiscriminant(ddof=0), TheirQDA()),
        "naive Bayes": NAIVE_BAYES,
        "neighbour": (mf.NeighborsClassifier(1, metric="identity"), KNeighborsClassifier(1)),
    }

    def ours(backend: str) -> list[float]:
        found = mf.compare(
            {name: pair[0] for name, pair in pairs.items()}, x, y, plan, 0, backend, 1
        )
        return [found[name].error for name in pairs]

    def theirs() -> list[float]:
        return [score("error", y, held_out(pair[1].fit, x, y, cv)) for pair in pairs.values()]

    return whole_call(f"compare four models, {title}", ours, theirs, SAME)


def _several_measures(sample: Sample, plan) -> Job:
    (title, x, y), cv = sample, splits_of(plan, *sample[1:]).cv()

    def ours(backend: str) -> np.ndarray:
        return (
            mf.evaluate(LDA, x, y, plan, 0, backend, 1, measure=MEASURES).table["estimate"].values
        )

    def theirs() -> list[float]:
        found = held_out(TheirLDA("lsqr").fit, x, y, cv, posteriors=True)
        return [score(measure, y, found) for measure in MEASURES]

    return whole_call(f"five measures, {title}", ours, theirs, SAME)


def _weights(sample: Sample, plan) -> Job:
    (title, x, y), cv = sample, splits_of(plan, *sample[1:]).cv()
    weights, (model, peer) = np.random.default_rng(0).uniform(1, 3, len(y)), NAIVE_BAYES

    def ours(backend: str) -> float:
        return mf.evaluate(model, x, y, plan, 0, backend, 1, sample_weight=weights).error

    def theirs() -> float:
        found = held_out(peer.fit, x, y, cv, weights=weights)
        return score("error", y, found, weights[found.rows])

    return whole_call(f"survey weights, naive Bayes, {title}", ours, theirs, SAME)


def _regressor(sample: Sample, plan) -> Job:
    title, x, y = with_numeric_target(sample)
    model, cv, measures = mf.LinearRegressor(0), splits_of(plan, x, y).cv(), ["r2", "mae"]

    def ours(backend: str) -> np.ndarray:
        found = mf.evaluate(model, x, y, plan, 0, backend, 1, measure=measures)
        return found.table["estimate"].values

    def theirs() -> list[float]:
        found = held_out(LinearRegression().fit, x, y, cv)
        return [score(measure, y, found) for measure in measures]

    return whole_call(f"least squares, two measures, {title}", ours, theirs, SAME)


def _validation(sample: Sample) -> Job:
    """The peer gives the estimates alone, and we give their intervals too."""
    (title, x, y), rows = sample, np.arange(len(sample.y))
    model, peer = mf.LinearDiscriminant(ddof=0).fit(x[::2], y[::2]), TheirLDA().fit(x[::2], y[::2])

    def theirs() -> list[float]:
        found = HeldOut(rows, 0 * rows, peer.predict_proba(x))
        return [score(measure, y, found) for measure in MEASURES]

    def ours(_: str) -> np.ndarray:
        return mf.validate(model, x, y, MEASURES).table["estimate"].values

    return whole_call(f"validate, five measures, {title}", ours, theirs, SAME)


def _stability(sample: Sample, replicates: int) -> Job:
    (title, x, y), plan = sample, mf.Bootstrap(replicates)
    cv, peer = splits_of(plan, x, y).cv(), TheirLDA("lsqr")

    def ours(backend: str) -> np.ndarray:
        return mf.stability(LDA, x, y, replicates, backend=backend, n_jobs=1).predictions

    def theirs() -> np.ndarray:
        return np.array([peer.fit(x[train], y[train]).predict_proba(x) for train, _ in cv])

    def expert() -> np.ndarray:
        return gaussian.posteriors(EXPERT_LDA(x, y)(1.0 * splits_of(plan, x, y).weights)).mT

    return whole_call(f"stability of {replicates} refits, {title}", ours, theirs, SAME, expert)


def _importance(sample: Sample, plan) -> Job:
    (title, x, y), cv = sample, splits_of(plan, *sample[1:]).cv()

    def ours(backend: str) -> np.ndarray:
        return mf.importance(LDA, x, y, plan, backend=backend, n_jobs=1)["estimate"].values

    def theirs() -> np.ndarray:
        tables = [x, *(np.delete(x, column, axis=1) for column in range(x.shape[1]))]
        errors = [score("error", y, held_out(TheirLDA("lsqr").fit, each, y, cv)) for each in tables]
        return np.subtract(errors[1:], errors[0])

    def expert() -> np.ndarray:
        errors = gaussian.errors_without_each_column(x, y, *splits_of(plan, x, y))
        return np.subtract(errors[1:], errors[0])

    return whole_call(f"importance, {title}", ours, theirs, SAME, expert)


def _tuned_pipeline(sample: Sample) -> Job:
    """One search on all the rows. The answer is every candidate's error on the inner folds."""
    (title, x, y), grid = sample, {"pca__n_components": [2, 4, 8]}
    steps = partial(make_pipeline, StandardScaler(), PCA(svd_solver="covariance_eigh"))
    folds = gaussian.inner_folds(x, y)(np.ones((1, len(y))))[:, 0]
    cv = [(np.flatnonzero(~tested), np.flatnonzero(tested)) for tested in folds]

    def ours(backend: str) -> list[float]:
        model = mf.Tuned(steps(mf.LinearDiscriminant(ddof=0, backend=backend)), grid)
        return list(model.fit(x, y).losses_.values())

    def theirs() -> np.ndarray:
        return (
            1
            - GridSearchCV(steps(TheirLDA()), grid, cv=cv).fit(x, y).cv_results_["mean_test_score"]
        )

    return whole_call(f"tuning a Pipeline's PCA, {title}", ours, theirs, SAME)


def analyses(seed: int) -> Iterator[Job]:
    for sample, plan, replicates in (
        (simulated(200, 9, 2, seed), mf.KFold(10, 3), 200),
        (simulated(10_000, 24, 2, seed), mf.KFold(5, 1), 50),
    ):
        for job in (_comparison, _several_measures, _weights, _regressor, _importance):
            yield job(sample, plan)
        yield from (_validation(sample), _stability(sample, replicates), _tuned_pipeline(sample))
