"""A user's model is right alone, in a Pipeline, under Tuned and on each backend."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit.base import BatchedClassifier
from support import ROOT

Centroids = runpy.run_path(str(ROOT / "examples/own_model.py"))["ShrunkenCentroids"]
X, y = load_wine(return_X_y=True)
X, FOLDS = X[:, 2:5], StratifiedKFold(3, shuffle=True, random_state=0)


def test_the_example_without_shrinking_is_the_diagonal_rule():
    expected = mf.LinearDiscriminant(covariance="diagonal").fit(X, y).predict_proba(X)
    assert_allclose(Centroids(0).fit(X, y).predict_proba(X), expected, atol=1e-8)
    assert_allclose(Centroids(99).fit(X, y).predict_proba(X[:1])[0], np.bincount(y) / len(y))


@pytest.mark.parametrize("wrap", ["alone", "pipeline", "tuned"])
def test_the_example_equals_its_real_fits(wrap, backend, monkeypatch):
    model = {
        "alone": Centroids(priors="equal"),
        "pipeline": make_pipeline(StandardScaler(), Centroids()),
        "tuned": mf.Tuned(Centroids(), {"threshold": [0.1, 2, 9]}, folds=2),
    }[wrap]
    expected = cross_val_predict(model, X, y, cv=FOLDS, method="predict_proba")
    monkeypatch.setattr(
        "manyfit.models.real_fits._Template.seeded_clone", None
    )  # It must stay batched.
    if wrap == "pipeline":
        monkeypatch.setattr("manyfit.engine.sizing._COMPILED_ON_PROCESSOR", 4)
    result = mf.evaluate(model, X, y, FOLDS, backend=backend, posteriors=True)
    assert_allclose(result.posteriors, expected, atol=1e-9)


class OfPosteriors(BatchedClassifier):
    """The least that a model needs: no parameters, no status, and only a shared table."""

    def fit_batch(self, kernels, batch):
        return [GaussianNB().fit(batch.table.x, batch.table.y, 200 * w) for w in batch.weights]

    def log_posterior(self, kernels, fits, x):
        return np.array([fit.predict_log_proba(x) for fit in fits])


def test_posteriors_count_the_class_shares_once():
    assert_allclose(
        OfPosteriors().fit(X, y).predict_proba(X), GaussianNB().fit(X, y).predict_proba(X)
    )
    plan = mf.Permutation(3, mf.KFold(3, 1))
    ours, theirs = (
        mf.evaluate(make_pipeline(StandardScaler(), model), X, y, plan, measure="brier")
        for model in (OfPosteriors(), GaussianNB())
    )
    assert_allclose([ours.error, *ours.permuted], [theirs.error, *theirs.permuted], atol=1e-6)


def test_a_missing_method_or_a_wrong_shape_is_named():
    class Unfinished(BatchedClassifier):
        def fit_batch(self, kernels, batch):
            return ()

    class Flat(Unfinished):
        def log_density(self, kernels, fits, x):
            return np.zeros((len(x), 3))

    with pytest.raises(NotImplementedError, match="log_density or log_posterior"):
        Unfinished().fit(X, y).predict(X)
    with pytest.raises(ValueError, match=r"scores of shape \(\d+, 3\)"):
        mf.evaluate(Flat(), X, y, FOLDS)
