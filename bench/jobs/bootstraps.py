"""Bootstrap refits through `evaluate`: each is a fit, and a prediction of every row."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as TheirLDA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as TheirQDA
from sklearn.feature_selection import SelectKBest, SequentialFeatureSelector
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import manyfit as mf
from manyfit.benchmark import workloads
from manyfit.benchmark.tables import Sample, simulated, wine

from harness import Job
from jobs.networks import marquardt_job
from jobs.sides import JAX, LOOP, NUMPY, C, against_loop, on_both
from peers import batched_torch, loops, r


def discriminant(sample: Sample, pooled: bool, least: int = 2048) -> Job:
    ours = (mf.LinearDiscriminant if pooled else mf.QuadraticDiscriminant)(ddof=0)
    theirs = TheirLDA() if pooled else TheirQDA(tol=0)
    return Job(
        f"{'LDA' if pooled else 'QDA'}, {sample.name}",
        on_both(ours, sample, least),
        {LOOP: partial(loops.scikit_learn, theirs, sample)},
        tolerance=1e-3,  # only we regularise the rare resample with a singular class
        flops=(workloads.Linear if pooled else workloads.Quadratic).flops(sample),
    )


def headline(seed: int) -> Iterator[Job]:
    sample = wine()
    for pooled, name in ((True, "lda"), (False, "qda")):
        job = discriminant(sample, pooled)
        job.ours[f"{C}, AVX2"] = partial(job.ours[C], isa="avx2")
        job.peers |= {
            "R, MASS": partial(r.refit, name, sample, 200, 1e-9),
            "R, ipred": partial(r.refit, f"ipred_{name}", sample, 100, 0.02),
            "mlxtend": partial(loops.mlxtend, TheirLDA() if pooled else TheirQDA(tol=0), sample),
            NUMPY: partial(loops.expert_numpy, sample, pooled),
            "batched PyTorch": partial(batched_torch.discriminant, sample, pooled),
        }
        job.ours[JAX] = partial(job.ours[JAX], least=16384)
        yield job
    job = marquardt_job(sample, least=200)
    job.ours[f"{C}, AVX2"] = partial(job.ours[C], isa="avx2")
    job.peers["batched PyTorch"] = partial(batched_torch.levenberg_marquardt, sample)
    yield job


def shapes(seed: int) -> Iterator[Job]:
    """Shapes drawn afresh, and the corners of their range."""
    rng = np.random.default_rng(seed)
    drawn = [(rng.integers(p * 12, 1000), p, rng.integers(2, 5)) for p in rng.integers(2, 21, 3)]
    for shape in [*drawn, (1000, 20, 2), (1000, 20, 4)]:
        sample = simulated(*map(int, shape), seed)
        yield from (discriminant(sample, True), discriminant(sample, False))
        yield marquardt_job(sample)


def sizes(seed: int) -> Iterator[Job]:
    for shape in ((40, 2, 2), (100_000, 20, 3), (3000, 60, 5), (4000, 500, 2), (3000, 16, 26)):
        sample, least = (
            simulated(*shape, seed),
            512 if shape[1] < 20 else 128 if shape[1] < 100 else 16,
        )
        quick = TheirLDA(solver="lsqr")
        job = discriminant(sample, True, least=least)
        job.peers[f"{LOOP}, lsqr"] = partial(loops.scikit_learn, quick, sample)
        yield from (job, discriminant(sample, False, least=least))
    job = discriminant(simulated(72, 7000, 2, seed), True, least=32)
    job.tolerance, job.flops = 0.5, None  # scikit-learn takes a pseudo-inverse, and errs more
    yield job


class KernelDensityRule(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.classes_, self.counts_ = np.unique(y, return_counts=True)
        self.densities_ = [KernelDensity().fit(x[y == k]) for k in self.classes_]
        return self

    def predict(self, x):
        scores = np.array([density.score_samples(x) for density in self.densities_])
        return self.classes_[(scores.T + np.log(self.counts_)).argmax(axis=1)]


def rules(seed: int) -> Iterator[Job]:
    """Where scikit-learn lacks the rule, its nearest estimator: then only the time compares."""
    sample, same, near, other = simulated(300, 10, 3, seed), 1e-9, 0.05, 1.0
    lda, qda = partial(mf.LinearDiscriminant, ddof=0), partial(mf.QuadraticDiscriminant, ddof=0)
    scaled = partial(make_pipeline, StandardScaler())
    grid = GridSearchCV(TheirQDA(), {"reg_param": np.linspace(0, 1, 25)})
    forward = SequentialFeatureSelector(TheirLDA(), n_features_to_select=4, cv=2)
    gaussian = {
        "fixed shrinkage": (lda(shrinkage=0.2, standardize=False), TheirLDA("lsqr", 0.2), same),
        "Ledoit-Wolf": (lda(shrinkage="ledoit_wolf"), TheirLDA("lsqr", "auto"), near),
        "OAS": (qda(shrinkage="oas"), TheirQDA(solver="eigen", shrinkage="auto"), near),
        "diagonal": (qda(covariance="diagonal"), GaussianNB(var_smoothing=0), same),
        "predictive": (mf.QuadraticDiscriminant(method="predictive"), TheirQDA(), near),
        "QDA with costs": (qda(costs=1 - np.eye(3)), TheirQDA(), same),
        "Friedman, fixed": (mf.RegularizedDiscriminant(0.3, 0.1), TheirQDA(reg_param=0.1), near),
        "Friedman, tuned": (mf.RegularizedDiscriminant(), grid, 2 * near),
        "common mean": (mf.CommonMeanDiscriminant(), TheirQDA(), other),
        "uniform covariance": (mf.UniformCovarianceDiscriminant(), TheirQDA(), other),
        "absolute": (
            mf.AbsoluteDiscriminant(),
            make_pipeline(FunctionTransformer(abs), TheirLDA()),
            other,
        ),
        "regression": (mf.LinearRegressionClassifier(), RidgeClassifier(1e-9), same),
        "top 4, LDA": (
            make_pipeline(SelectKBest(k=4), lda()),
            make_pipeline(SelectKBest(k=4), TheirLDA()),
            same,
        ),
        "stepwise, LDA": (
            make_pipeline(mf.StepwiseSelector(max_features=4), lda()),
            make_pipeline(forward, TheirLDA()),
            2 * near,
        ),
    }
    for name, (ours, theirs, tolerance) in gaussian.items():
        yield against_loop(name, ours, theirs, sample, tolerance)
    wide = simulated(72, 7000, 2, seed)
    yield against_loop("diagonal", *gaussian["diagonal"][:2], wide, same, least=64)
    screened = (make_pipeline(SelectKBest(k=10), model) for model in (lda(), TheirLDA()))
    yield against_loop("top 10, LDA", *screened, wide, same, least=64)
    nearest = mf.NeighborsClassifier(5, metric="standardized"), scaled(KNeighborsClassifier(5))
    kernel = mf.KernelDiscriminant(radius=1.0, metric="standardized"), scaled(KernelDensityRule())
    yield against_loop("5 neighbours", *nearest, sample, near)
    yield against_loop("normal kernel", *kernel, sample, near)
    yield against_loop("5 neighbours", *nearest, simulated(10_000, 10, 3, seed), near, least=2)
