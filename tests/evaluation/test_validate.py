"""Scoring a fitted model on new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import manyfit as mf
from support import three_classes, two_classes

X, y = two_classes(200, 3, 0.6, seed=1)
LDA = mf.LinearDiscriminant().fit(*two_classes(40, 3, 0.6))


def test_the_model_is_scored_as_it_is(monkeypatch, tmp_path):
    for method in ("fit", "refit"):
        monkeypatch.setattr(mf.LinearDiscriminant, method, None)
    result = mf.validate(LDA, X, y, ["auc", "log_loss", "error", "sensitivity"], positive=0)
    risk, said = LDA.predict_proba(X), LDA.predict(X)
    assert_allclose(
        result.table["estimate"],
        [
            metrics.roc_auc_score(y, risk[:, 1]),
            metrics.log_loss(y, risk),
            np.mean(said != y),
            metrics.recall_score(y, said, pos_label=0),
        ],
    )
    assert_allclose(result.confusion, metrics.confusion_matrix(y, said))
    assert_allclose(result.posteriors, risk)
    assert result.roc().area == pytest.approx(result.error)
    assert result.fits.total == 0
    assert "scored as it was given" in repr(result)
    mf.save(result, tmp_path / "result")
    assert repr(mf.load(tmp_path / "result")) == repr(result)


def test_evaluate_says_that_it_refits():
    assert "refitted from scratch" in repr(mf.evaluate(LDA, X, y))


def test_groups_and_copies_widen_the_intervals_and_leave_the_estimates():
    rows, names = np.repeat(np.arange(200), 5), ["error", "auc", "ppv", "calibration_slope"]
    apart, grouped, copied = (
        mf.validate(LDA, X[rows], y[rows], names, groups).table
        for groups in (np.arange(1000), rows, None)
    )
    assert_allclose(grouped["estimate"], apart["estimate"])
    assert (grouped["high"] - grouped["low"] > 1.8 * (apart["high"] - apart["low"])).all()
    assert_allclose(copied, grouped)


def test_any_pipeline_or_regressor_will_do():
    frame = pd.DataFrame(
        {"a": np.where(X[:, 0] > 2, np.nan, X[:, 0]), "b": (X[:, 1] > 0).astype(str)}
    )
    for last, target, name, metric in [
        (LogisticRegression(), y.astype(str), "mcc", metrics.matthews_corrcoef),
        (Ridge(), X[:, 2], "r2", metrics.r2_score),
    ]:
        steps = make_column_transformer((SimpleImputer(), ["a"]), (OneHotEncoder(), ["b"]))
        model = make_pipeline(steps, last).fit(frame[:100], target[:100])
        wanted = metric(target[100:], model.predict(frame[100:]))
        assert mf.validate(model, frame[100:], target[100:], name).error == pytest.approx(wanted)


def test_new_rows_may_lack_one_of_three_classes():
    rows, labels = three_classes()
    model = mf.LinearDiscriminant().fit(rows, labels)
    result = mf.validate(model, rows[20:], labels[20:], ["error", "auc", "balanced_error"])
    assert result.error == pytest.approx(1 - model.score(rows[20:], labels[20:]))
    assert np.isfinite(result.table).all(axis=None)
    assert "These classes have no new rows: 0." in result.notes


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="a class that the model never saw: 2; it knows 0, 1"):
        mf.validate(LDA, X, np.r_[2, y[1:]])
    with pytest.raises(ValueError, match="only one class, 1"):
        mf.validate(LDA, X, 0 * y + 1)
    with pytest.raises(ValueError, match="calibration slope needs a model with predict_proba"):
        mf.validate(LinearSVC().fit(X, y), X, y, ["auc", "calibration_slope"])
    with pytest.raises(ValueError, match="X has 2 features"):
        mf.validate(LDA, X[:, :2], y)
    with pytest.raises(ValueError, match="unequal lengths"):
        mf.validate(LDA, X, y[1:])
    with pytest.raises(NotFittedError, match="use `evaluate`"):
        mf.validate(mf.LinearDiscriminant(), X, y)
