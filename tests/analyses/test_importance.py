"""A column's importance is the paired difference between refits with it and without it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import manyfit as mf
from manyfit.analyses import importance as search
from support import two_classes

NOISE, y = two_classes(300, 4)
X = NOISE + np.outer(y, [2, 0.5, 0, 0])
LDA, PLAN = mf.LinearDiscriminant(), mf.KFold(5, 2)


@pytest.mark.parametrize(("measure", "sign"), [(None, 1), ("auc", -1), ("brier", 1), ("mcc", -1)])
def test_it_is_the_difference_that_compare_finds(measure, sign):
    options = {"measure": measure, "groups": np.arange(300) // 2}
    found = mf.importance(LDA, X, y, PLAN, **options)
    without = make_pipeline(FunctionTransformer(lambda x: x[:, 1:]), LDA)
    both = mf.compare({"without": without, "with": LDA}, X, y, PLAN, n_jobs=1, **options)
    gap = sign * np.array(both.differences[0][2:])
    assert_allclose(found.loc[0], [gap[0], *sorted(gap[1:])])
    assert list(found) == ["estimate", "low", "high"]
    assert (found["low"] > 0).tolist()[::2] == [True, False]


def test_gaps_and_progress():
    gaps, seen = np.where(NOISE > 2, np.nan, X), []
    model = make_pipeline(SimpleImputer(), LDA)
    found = mf.importance(model, gaps, y, PLAN, progress=lambda *a: seen.append(a))
    errors = [mf.evaluate(model, x, y, PLAN).error for x in (gaps[:, 1:], gaps)]
    assert found["estimate"][0] == pytest.approx(errors[0] - errors[1])
    assert seen == sorted(seen)
    assert seen[-1] == (50, 50)


def test_rows_that_become_equal_keep_their_folds():
    x = np.c_[np.tile(X[:100, 0], 3), NOISE[:, 1]]
    errors = [mf.evaluate(LDA, own, y, PLAN, groups=range(300)).error for own in (x[:, :1], x)]
    assert mf.importance(LDA, x, y, PLAN)["estimate"][1] == pytest.approx(errors[0] - errors[1])


def test_a_categorical_column_counts_as_one_however_it_is_encoded():
    soil = pd.cut(X[:, 0], [-9, 0, 1, 2, 9], labels=["clay", "loam", "peat", "sand"])
    frame = pd.DataFrame({"soil_type": soil, "dose_mg": X[:, 1], "dose_given": NOISE[:, 2] > 0})
    encode = make_column_transformer((OneHotEncoder(), ["soil_type"]), remainder="passthrough")
    inside = mf.importance(make_pipeline(encode, LDA), frame, y, mf.KFold(3, 1), "brier", n_jobs=1)
    for mark in "_=":
        dummies = pd.get_dummies(frame, prefix_sep=mark).iloc[:, [2, 3, 4, 5, 0, 1]]
        outside = mf.importance(LDA, dummies, y, mf.KFold(3, 1), "brier")
        assert_allclose(outside, inside, atol=1e-9)
    assert list(outside.index) == list(frame)


def test_a_model_that_picks_columns_by_position_is_not_handed_the_wrong_ones():
    first_two = make_pipeline(make_column_transformer(("passthrough", [0, 1])), LDA)
    found = mf.importance(first_two, X, y, mf.KFold(3, 1), "brier", n_jobs=1)
    assert_allclose(found[:2], mf.importance(LDA, X[:, :2], y, mf.KFold(3, 1), "brier"))
    assert found["estimate"][2:].tolist() == [0, 0]


def test_twins_matter_only_together_and_a_lone_column_is_set_against_no_column():
    x, target, plan = X[:, [0, 0, 2]], X[:, 0] + NOISE[:, 3], mf.KFold(3, 1)
    sets = {"one": [0], "both": [0, 1]}
    found = mf.importance(Ridge(), x, target, plan, "r2", columns=sets, n_jobs=1)
    assert found["estimate"].tolist() == pytest.approx([0, 2 / 3], abs=0.05)
    assert mf.importance(LDA, X[:, :1], y, plan, "auc")["estimate"][0] == pytest.approx(
        0.42, abs=0.05
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"a": [7]}}, "names 7, which X lacks"),
        ({"measure": ["auc", "brier"]}, "one measure at a time"),
        ({"measure": "calibration_slope"}, "cannot rank models"),
        ({"plan": mf.KFold(301)}, "cannot make 301 folds"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        mf.importance(LDA, X, y, **options)


def _awkward_table():
    """Three classes, with a category's every indicator, a rare flag, a twin and a coarse column."""
    rng, labels = np.random.default_rng(3), np.arange(150) % 3
    x = rng.normal(size=(150, 4)) + np.outer(labels, [1, 0.5, 0, 0]) + 1e6
    level = np.eye(3)[rng.integers(3, size=150)]
    x = np.c_[x, level, x[:, 0] - x[:, 1], rng.integers(3, size=150) + labels, np.zeros(150)]
    sets = {j: [j] for j in range(10)} | {
        "level": [4, 5, 6],
        "pair": [2, 3],
        "fine": [0, 1, 2, 3, 7],
    }
    return x, labels, sets


@pytest.mark.parametrize(
    ("model", "plan", "options"),
    [
        (LDA, PLAN, {}),
        (LDA, PLAN, {"measure": "auc"}),
        (LDA, mf.Bootstrap(20), {"measure": "log_loss", "groups": np.arange(150) // 2}),
        (mf.LinearDiscriminant("equal", 1 - np.eye(3) + np.eye(3, k=1)), mf.Holdout(0.3, 9), {}),
        (
            mf.QuadraticDiscriminant(),
            PLAN,
            {"measure": "brier", "sample_weight": np.arange(150) % 4},
        ),
        (mf.QuadraticDiscriminant(reject=0.6), mf.Bootstrap(20), {"measure": "f1", "positive": 1}),
        (make_pipeline(SimpleImputer(), LDA), PLAN, {"measure": "mcc"}),
    ],
)
def test_margins_equal_real_refits(model, plan, options, monkeypatch):
    (x, labels, sets), runs = _awkward_table(), []
    without = search.without
    monkeypatch.setattr(search, "without", lambda *both: runs.append(both[1]) or without(*both))
    found = mf.importance(model, x, labels, plan, columns=sets, **options)
    assert runs == [[0], [1], [4], [5], [0, 1, 2, 3, 7]]
    monkeypatch.setattr(search, "margin_findings", lambda *_: ())
    assert_allclose(
        found, mf.importance(model, x, labels, plan, columns=sets, **options), atol=1e-8
    )


def test_margins_on_either_backend(backend):
    found = mf.importance(LDA, X, y, PLAN, "brier", backend=backend)
    errors = [mf.evaluate(LDA, x, y, PLAN, measure="brier").error for x in (X[:, 1:], X)]
    assert found["estimate"][0] == pytest.approx(errors[0] - errors[1])
