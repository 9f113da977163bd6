"""PCA as a batched step, and `Tuned` on whole Pipelines and on other libraries' estimators."""

import numpy as np
import pandas as pd
import pytest
from evaluation.test_real_fits import FOLDS, assert_real_fits
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
)
from sklearn.svm import SVC

import manyfit as mf
from manyfit.base.batch import Batch, Table
from manyfit.models.pipelines import Steps
from manyfit_kernels import get_backend
from support import two_classes

LDA = mf.LinearDiscriminant
COMPONENTS = {"pca__n_components": [1, 3, 5]}
STEPS = [
    [StandardScaler(), PCA(3)],
    [PCA(4, whiten=True)],
    [StandardScaler(with_std=False), PCA(0.7)],
    [MinMaxScaler(), PCA(5), StandardScaler()],
]


def assert_steps_equal_real_fits(steps, columns, backend):
    kernels, numbers, (x, y) = get_backend(backend), np.arange(3), two_classes(40, columns, 0.5)
    x = x * np.arange(1, columns + 1) + 1e3
    x[1:, 0] = 0.1  # This column is constant in some replicates.
    with kernels.float64():
        counts = kernels.bootstrap_counts(0, numbers, 40)
        ready, widths = Steps.of(steps).apply(
            kernels, Batch(Table(x, y, y[:2]), counts, 0, numbers)
        )
    for b, own in enumerate(np.asarray(counts)):
        expected = make_pipeline(*steps).fit(x.repeat(own, axis=0)).transform(x)
        found = np.asarray(ready.table.x)[b, :, : None if widths is None else widths[b]]
        assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("columns", [6, 30, 90])
@pytest.mark.parametrize("steps", STEPS, ids=str)
def test_pca_equals_scikit_learns(steps, columns):
    assert_steps_equal_real_fits(steps, columns, "auto")


@pytest.mark.parametrize("columns", [6, 90])
def test_pca_on_jax(columns):
    pytest.importorskip("jax")
    assert_steps_equal_real_fits(STEPS[0], columns, "jax")


def test_components_that_the_rows_do_not_support_are_left_to_real_fits():
    X, y = two_classes(20, 40, 0.5)
    with pytest.raises(ValueError, match="n_components=18 must be between"):
        mf.evaluate(make_pipeline(PCA(18), LDA()), X, y, FOLDS)
    assert_real_fits(make_pipeline(PCA(), mf.NeighborsClassifier(1)), X, y)


@pytest.mark.parametrize(
    ("steps", "grid"),
    [
        ([StandardScaler(), PCA(), LDA()], COMPONENTS),
        ([PCA(), mf.LogisticClassifier()], {"pca__n_components": [0.5, 2]}),
        (
            [SelectKBest(), LDA()],
            {"selectkbest__k": [1, 4], "lineardiscriminant__shrinkage": [0.1, 1]},
        ),
        ([PCA(2), LDA()], {"pca": ["passthrough", PCA(1)]}),
    ],
)
def test_tuned_steps_stay_batched_and_equal_real_fits(steps, grid, monkeypatch):
    monkeypatch.setattr("manyfit.models.real_fits._Template.seeded_clone", None)
    X, y = two_classes(48, 8, 0.6)
    X[::5, 4] = np.nan
    assert_real_fits(mf.Tuned(make_pipeline(SimpleImputer(), *steps), grid, folds=3), X, y)


@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(60) % 3])
def test_a_search_scores_alike_in_batches_and_by_real_fits(weights):
    X, y = two_classes(60, 6, 0.5)
    grid = COMPONENTS | {"plsclassifier__components": [1, 2]}
    idle = FunctionTransformer()
    batched, real = (
        mf.Tuned(make_pipeline(*first, PCA(), mf.PLSClassifier()), grid, folds=3).fit(X, y, weights)
        for first in ([], [idle])
    )
    assert batched.losses_ == pytest.approx(real.losses_)
    assert_allclose(batched.predict_proba(X), real.predict_proba(X))
    result = mf.evaluate(batched, X, y, [(np.arange(40), np.arange(40, 60))], sample_weight=weights)
    assert result.fits.failed == 0


@pytest.mark.parametrize(
    "tuned",
    [
        mf.Tuned(SVC(), {"C": [1e-3, 1]}, folds=2),
        mf.Tuned(KNeighborsClassifier(), {"n_neighbors": [1, 7]}, folds=2),
    ],
    ids=repr,
)
def test_other_libraries_estimators(tuned):
    X, y = two_classes(40, 2, 1.5)
    assert_real_fits(tuned, X, y)
    assert mf.evaluate(tuned, X, y, FOLDS, measure="auc").error > 0.8


def test_a_search_of_another_librarys_estimator_keeps_copies_and_groups_together():
    X, y = two_classes(30, 5)
    X, y, groups = X.repeat(4, axis=0), y.repeat(4), np.arange(120) // 4
    tuned = mf.Tuned(KNeighborsClassifier(), {"n_neighbors": [1]}, folds=3)
    near = X + two_classes(120, 5, seed=1)[0] / 1000
    assert tuned.fit(near, y).losses_["n_neighbors=1"] < 0.15
    assert tuned.fit(near, y, groups=groups).losses_["n_neighbors=1"] > 0.3
    assert tuned.fit(X, y).losses_["n_neighbors=1"] > 0.3


def test_text_columns_sparse_tables_and_regressors():
    X, y = two_classes(60, 3, 2.0)
    frame = pd.DataFrame({"x": X[:, 0], "site": np.where(X[:, 1] > 1, "a", "b")})
    encode = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    grid = {"logisticclassifier__penalty": [0.01, 100]}
    tuned = mf.Tuned(make_pipeline(encode, mf.LogisticClassifier()), grid, folds=2)
    assert mf.evaluate(tuned, frame, y, mf.Bootstrap(2)).error < 0.3
    ridge = mf.Tuned(Ridge(), {"alpha": [1e5, 0.1]}).fit(sparse.csr_array(X), X.sum(axis=1))
    assert ridge.best_params_ == {"alpha": 0.1}


def test_a_tuned_pipeline_is_saved(tmp_path):
    X, y = two_classes(60, 6, 0.5)
    tuned = mf.Tuned(make_pipeline(StandardScaler(), PCA(), LDA()), COMPONENTS).fit(X, y)
    mf.save(tuned, tmp_path / "tuned")
    assert_allclose(mf.load(tmp_path / "tuned").predict_proba(X), tuned.predict_proba(X))
