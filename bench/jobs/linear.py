"""Bootstrap refits of logistic regression, the lasso, ridge regression, PLS and PCA before LDA."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as TheirLDA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit.benchmark.tables import Sample, simulated, wine

from harness import Job, Side
from jobs.sides import INTELEX, LOOP, NUMPY, SAME, C, against_loop, on_both, with_numeric_target
from peers import has_classes, linear, loops, r

COMPONENTS, RIDGE, WIDE_RIDGE = 5, 1.0, 0.05
PATH = np.geomspace(0.3, 0.001, 50)  # refit.R has the same


def _golub(seed: int) -> Sample:
    """Golub's leukaemia table from the fuller test data, or else one of its shape."""
    if "MANYFIT_TEST_DATA" not in os.environ:
        return simulated(72, 7129, 2, seed)
    import pandas as pd

    frame = pd.read_csv(Path(os.environ["MANYFIT_TEST_DATA"]) / "data/golub.csv.gz")
    y = pd.factorize(frame.pop("class"))[0].astype(np.int32)
    return Sample("Golub", np.ascontiguousarray(frame, np.float64), y)


def _logistic(sample: Sample, in_r: int) -> Job:
    solvers = {
        f"scikit-learn, {solver}": partial(
            loops.scikit_learn, LogisticRegression(C=1e12, solver=solver), sample
        )
        for solver in ("newton-cholesky", "lbfgs", "liblinear")
    }
    return Job(
        f"logistic, {sample.name}",
        on_both(mf.LogisticClassifier(0), sample, 25 * in_r),
        solvers
        | {
            "glum": partial(linear.glum, sample, "binomial"),
            INTELEX: partial(linear.intelex_logistic, sample),
            "R, glm.fit": partial(r.refit, "glm", sample, in_r, 1e-5),
            NUMPY: partial(linear.numpy_logistic, sample),
        },
        tolerance=3e-3,  # the peers' solvers stop at about four digits
    )


def _wide_logistic(sample: Sample) -> Job:
    """The peer's solver stops at about four digits, so a few answers differ."""

    def theirs(total: float, spread: float):
        return LogisticRegression(C=1 / (WIDE_RIDGE * total))

    ours = mf.LogisticClassifier(WIDE_RIDGE)
    return against_loop("logistic with a ridge", ours, loops.Standardised(theirs), sample, 0.01, 8)


def _default_logistic(sample: Sample, least: int) -> Job:
    """The peers try the same penalties, but on their own inner folds."""
    return Job(
        f"logistic with a tuned ridge, {sample.name}",
        on_both(mf.LogisticClassifier(), sample, least),
        {
            f"scikit-learn, {solver}": partial(linear.tuned_logistic, sample, solver)
            for solver in ("newton-cholesky", "lbfgs")
        },
        tolerance=0.02,
    )


def _path_side(sample: Sample, backend: str) -> Side:
    """Its answer is the least out-of-bag error along the path."""
    kind = mf.LogisticClassifier if has_classes(sample) else mf.LinearRegressor
    grid = mf.Grid(kind(l1_ratio=1), {"penalty": PATH.tolist()})

    def run(count: int) -> float:
        plan = mf.Bootstrap(count, stratify=has_classes(sample))
        found = mf.compare(grid, sample.x, sample.y, plan, 0, backend, 1, progress=False)
        return min(result.estimates["out_of_bag"] for result in found.values())

    return Side(run, 400)


def _lasso(sample: Sample) -> Job:
    peers = {"R, glmnet": partial(r.refit, "glmnet", sample, 100, 3e-4)}
    if not has_classes(sample):
        peers["scikit-learn, lasso_path"] = partial(linear.lasso_path, sample, PATH)
    name = f"lasso path of {len(PATH)} penalties, {sample.name}"
    return Job(name, {C: partial(_path_side, sample, "c")}, peers, tolerance=3e-4)


def _pls(sample: Sample, least: int) -> Job:
    return Job(
        f"PLS, {COMPONENTS} components, {sample.name}",
        on_both(mf.PLSRegressor(COMPONENTS), sample, least),
        {
            LOOP: partial(loops.scikit_learn, PLSRegression(COMPONENTS), sample),
            "ikpls": partial(linear.ikpls, sample, COMPONENTS),
            NUMPY: partial(linear.numpy_pls, sample, COMPONENTS),
        },
        tolerance=1e-6,
    )


def _pca(sample: Sample, least: int) -> Job:
    def behind_pca(model, solver: str = "auto"):
        return make_pipeline(StandardScaler(), PCA(COMPONENTS, svd_solver=solver), model)

    def intelex() -> Side:
        from sklearnex.decomposition import PCA as IntelexPCA

        model = make_pipeline(StandardScaler(), IntelexPCA(COMPONENTS), TheirLDA())
        return loops.scikit_learn(model, sample, 0.05)  # It may choose a random approximation.

    solvers = ("full", "randomized", "arpack" if sample.x.shape[1] > 500 else "covariance_eigh")
    return Job(
        f"scaler, PCA and LDA, {sample.name}",
        on_both(behind_pca(mf.LinearDiscriminant(ddof=0)), sample, least),
        {
            f"scikit-learn, {solver}": partial(
                loops.scikit_learn,
                behind_pca(TheirLDA(), solver),
                sample,
                0.05 if solver == "randomized" else None,
            )
            for solver in solvers
        }
        | {INTELEX: intelex, NUMPY: partial(linear.numpy_pca, sample, COMPONENTS)},
        tolerance=SAME,
    )


def linear_models(seed: int) -> Iterator[Job]:
    for rows, columns, in_r in ((768, 8, 100), (1000, 30, 40), (5000, 50, 10)):
        yield _logistic(simulated(rows, columns, 2, seed), in_r)
    yield _wide_logistic(simulated(300, 1500, 3, seed))
    yield _default_logistic(wine(), 100)
    yield _default_logistic(simulated(846, 18, 4, seed), 32)
    yield _lasso(simulated(500, 50, 2, seed))
    yield _lasso(with_numeric_target(simulated(500, 50, 2, seed)))
    diabetes = Sample("442 x 10", *load_diabetes(return_X_y=True))
    yield Job(
        f"ridge, {diabetes.name}",
        on_both(mf.LinearRegressor(RIDGE), diabetes, 20_000),
        {
            LOOP: partial(linear.ridge, diabetes, RIDGE, "sklearn"),
            INTELEX: partial(linear.ridge, diabetes, RIDGE, "sklearnex"),
            "glum": partial(linear.glum, diabetes, "normal", RIDGE),
            "R, glmnet": partial(r.refit, "ridge", diabetes, 100, 1.0),  # of about 3,000
            NUMPY: partial(linear.numpy_ridge, diabetes, RIDGE),
        },
        tolerance=1e-6,
    )
    narrow, wide = simulated(200, 60, 2, seed), _golub(seed)
    yield _pls(with_numeric_target(narrow), 2000)
    yield _pls(with_numeric_target(wide), 600)
    yield _pca(narrow, 500)
    yield _pca(wide, 200)
