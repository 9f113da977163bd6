"""Bootstrap refits of every discriminant rule, each checked against the same rule in NumPy."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.feature_selection import SelectKBest, SequentialFeatureSelector
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import manyfit as mf
from manyfit.benchmark.tables import Sample, simulated

from harness import Job, timed_only
from jobs.bootstraps import TheirLDA, TheirQDA
from jobs.sides import INTELEX, LOOP, NUMPY, SAME, against_loop
from peers import gaussian, loops, neighbours

LDA, QDA = partial(mf.LinearDiscriminant, ddof=0), partial(mf.QuadraticDiscriminant, ddof=0)
POOLINGS, SHRINKAGES = (0, 0.125, 0.354, 0.65, 1), (0, 0.05, 0.25, 0.5, 1)


def _job(sample: Sample, name, ours, expert, same=None, nearest=None, least=256) -> Job:
    """scikit-learn has either the `same` rule, or only a `nearest` one, which is not checked."""
    job = against_loop(name, ours, same or nearest, sample, SAME, least)
    job.peers[LOOP] = job.peers[LOOP] if same else timed_only(job.peers[LOOP])
    job.peers[NUMPY] = partial(loops.expert, expert, sample, min(least, 32))
    return job


def _covariances(sample: Sample) -> Iterator[Job]:
    job = partial(_job, sample)
    yield job(
        "fixed shrinkage",
        LDA(shrinkage=0.2, standardize=False),
        partial(gaussian.fixed_shrinkage, intensity=0.2),
        TheirLDA("lsqr", 0.2),
    )
    yield job(
        "Ledoit-Wolf",
        LDA(shrinkage="ledoit_wolf"),
        partial(gaussian.estimated_shrinkage, pooled=True),
        nearest=TheirLDA("lsqr", "auto"),
    )
    yield job(
        "OAS",
        QDA(shrinkage="oas"),
        partial(gaussian.estimated_shrinkage, pooled=False),
        nearest=TheirQDA(solver="eigen", shrinkage="auto"),
    )
    yield _diagonal(sample)
    predictive = mf.QuadraticDiscriminant(method="predictive")
    yield job("predictive", predictive, gaussian.predictive, nearest=TheirQDA())
    textbook = partial(gaussian.textbook, pooled=False)
    yield job("QDA with costs", QDA(costs=1 - np.eye(3)), textbook, TheirQDA())
    yield job(
        "Friedman, fixed",
        mf.RegularizedDiscriminant(0.3, 0.1),
        partial(gaussian.friedman, pooling=0.3, intensity=0.1),
        nearest=TheirQDA(reg_param=0.1),
    )
    yield job(
        "Friedman, tuned",
        mf.RegularizedDiscriminant(POOLINGS, SHRINKAGES),
        partial(gaussian.tuned_friedman, poolings=POOLINGS, intensities=SHRINKAGES),
        nearest=GridSearchCV(TheirQDA(), {"reg_param": np.linspace(0, 1, 25)}),
        least=64,
    )
    yield job("common mean", mf.CommonMeanDiscriminant(), gaussian.common_mean, nearest=TheirQDA())
    yield job(
        "uniform covariance",
        mf.UniformCovarianceDiscriminant(),
        partial(gaussian.common_mean, uniform=True),
        nearest=TheirQDA(),
    )
    folded = make_pipeline(FunctionTransformer(abs), TheirLDA())
    yield job("absolute", mf.AbsoluteDiscriminant(), gaussian.absolute, nearest=folded)
    regression = mf.LinearRegressionClassifier()
    yield job("regression", regression, gaussian.regression, RidgeClassifier(1e-9))


def _diagonal(sample: Sample, least: int = 256) -> Job:
    ours, theirs = QDA(covariance="diagonal"), GaussianNB(var_smoothing=0)
    return _job(sample, "diagonal", ours, gaussian.diagonal, theirs, least=least)


def _top(sample: Sample, kept: int, least: int = 256) -> Job:
    ours, theirs = (make_pipeline(SelectKBest(k=kept), model) for model in (LDA(), TheirLDA()))
    expert = partial(gaussian.top_columns, kept=kept)
    return _job(sample, f"top {kept}, LDA", ours, expert, theirs, least=least)


def _stepwise(sample: Sample) -> Job:
    forward = SequentialFeatureSelector(TheirLDA(), n_features_to_select=4, cv=2)
    return _job(
        sample,
        "stepwise, LDA",
        make_pipeline(mf.StepwiseSelector(max_features=4), LDA()),
        partial(gaussian.stepwise, most=4),
        nearest=make_pipeline(forward, TheirLDA()),
    )


def _behind_scaler(model, scaled: bool):
    return make_pipeline(StandardScaler(), model) if scaled else model


def _neighbours(sample: Sample, scaled: bool, least: int = 256) -> Job:
    """The libraries let only five copies vote, and give a tied vote to the first class."""
    job = _job(
        sample,
        "5 neighbours" + ", unscaled" * (not scaled),
        mf.NeighborsClassifier(5, metric="standardized" if scaled else "identity"),
        partial(neighbours.standardised_neighbours if scaled else neighbours.shared_order, k=5),
        nearest=_behind_scaler(KNeighborsClassifier(5), scaled),
        least=least,
    )
    job.peers[INTELEX] = timed_only(
        lambda: loops.scikit_learn(_behind_scaler(neighbours.by_intelex(5), scaled), sample)
    )
    return replace(job, tolerance=5e-4)  # Distances that nearly agree do not settle our tied votes.


def _kernel(sample: Sample, scaled: bool, least: int = 256) -> Job:
    return _job(
        sample,
        "normal kernel" + ", unscaled" * (not scaled),
        mf.KernelDiscriminant(radius=1.0, metric="standardized" if scaled else "identity"),
        partial(neighbours.standardised_kernel if scaled else neighbours.shared_kernel, radius=1),
        _behind_scaler(neighbours.KernelDensityRule(), scaled),
        least=least,
    )


def rules(seed: int) -> Iterator[Job]:
    sample, wide = simulated(300, 10, 3, seed), simulated(72, 7000, 2, seed)
    yield from _covariances(sample)
    yield from (_top(sample, 4), _stepwise(sample), _diagonal(wide, 64), _top(wide, 10, 64))
    for scaled in (True, False):
        yield from (_neighbours(sample, scaled), _kernel(sample, scaled))
    yield _neighbours(simulated(10_000, 10, 3, seed), scaled=True, least=2)
    yield _neighbours(simulated(2000, 40, 3, seed), scaled=False, least=200)
