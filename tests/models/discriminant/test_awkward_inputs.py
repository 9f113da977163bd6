import numpy as np
import pandas as pd
import pytest
from numpy.dtypes import StringDType
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import manyfit as mf
from support import three_classes

X, y = three_classes()


@pytest.fixture(params=[mf.LinearDiscriminant, mf.QuadraticDiscriminant], ids=["lda", "qda"])
def model(request, backend):
    return request.param(backend=backend)


def posteriors(model, rows, labels=y, **fit):
    return model.fit(rows, labels, **fit).predict_proba(rows)


def test_redundant_column(model):
    assert_allclose(
        posteriors(model, X), posteriors(model, np.c_[X, X[:, 0] + X[:, 1]]), atol=1e-10
    )
    assert (model.rank_, model.unused_features_, model.regularised_) == (3, [3], False)


def test_constant_column(model):
    frame = pd.DataFrame(np.c_[X, np.full(60, 0.1)], columns=["a", "b", "c", "flat"])
    assert_allclose(posteriors(model, X), posteriors(model, frame), atol=1e-10)
    assert model.unused_features_ == ["flat"]


def test_only_constant_columns_give_the_priors(model):
    assert_allclose(posteriors(model, np.full((60, 3), 0.1)), 1 / 3)


@pytest.mark.parametrize("rows", [np.c_[X, y], y[:, None] * 1.0], ids=["among others", "alone"])
def test_perfect_predictor(model, rows):
    assert model.fit(rows, y).score(rows, y) == 1
    assert model.unused_features_ == []


@pytest.mark.parametrize(
    ("scale", "origin"), [(5e-3, 0), (1e-9, 0), (1e9, 0), (1e-100, 0), (1, 1e8)]
)
def test_units_and_origin(model, scale, origin):
    moved = posteriors(model, X * [1, scale, 1] + origin)
    assert_allclose(moved, posteriors(model, X), atol=1e-12 + 20 * np.spacing(origin * 1.0))


def test_one_class_singular(model):
    flat = X * np.where((y == 0)[:, None], [1, 1, 0], 1)
    assert np.isfinite(posteriors(model, flat)).all()
    assert model.regularised_ == isinstance(model, mf.QuadraticDiscriminant)
    with pytest.raises(ValueError, match="class 0 is singular at column 2"):
        mf.QuadraticDiscriminant(shrinkage=0, backend=model.backend).fit(flat, y)


def test_class_of_one_row(model):
    rows, labels = np.r_[X, [[5, 5, 5]]], np.r_[y, 3]
    assert model.fit(rows, labels).predict(rows[-1:]) == 3
    left_out = mf.leave_one_out_proba(model, rows, labels)
    assert_allclose(left_out.sum(axis=1), 1)
    assert left_out[-1, 3] == 0


def refit_without_each_row(model, rows, labels):
    others = ~np.eye(len(rows), dtype=bool)
    return [clone(model).fit(rows[k], labels[k]).predict_proba(rows[~k])[0] for k in others]


def test_more_columns_than_rows(model):
    rows, labels = np.random.default_rng(1).normal(size=(12, 30)), np.arange(12) % 2
    expected = refit_without_each_row(model, rows, labels)
    assert np.isfinite(expected).all()
    assert_allclose(mf.leave_one_out_proba(model, rows, labels), expected, atol=1e-9)


def test_leave_one_out_refits_where_a_row_alone_gives_a_column_its_spread(model):
    rows = np.c_[X, np.isin(np.arange(60), [3, 25, 26, 41, 42])]
    expected = refit_without_each_row(model, rows, y)
    assert_allclose(mf.leave_one_out_proba(model, rows, y), expected, atol=1e-9)


def test_priors(model):
    assert_allclose(model.set_params(priors=[0.7, 0.2, 0.1]).fit(X, y).priors_, [0.7, 0.2, 0.1])
    assert_allclose(model.set_params(priors=[2, 1, 1]).fit(X, y).priors_, [0.5, 0.25, 0.25])
    assert_allclose(model.set_params(priors={2: 1, 0: 2, 1: 1}).fit(X, y).priors_[0], 0.5)
    for priors in ([1.2, -0.1, -0.1], [0.5, 0.5], "flat", {0: 1}):
        with pytest.raises(ValueError, match="priors"):
            model.set_params(priors=priors).fit(X, y)


def test_row_weights(model):
    weights = np.tile([0, 1, 3], 20)
    repeated = clone(model).fit(np.repeat(X, weights, axis=0), np.repeat(y, weights))
    assert_allclose(
        posteriors(model, X, sample_weight=weights), repeated.predict_proba(X), atol=1e-12
    )
    shares = posteriors(model, X, sample_weight=np.full(60, 1 / 60))
    assert_allclose(shares, posteriors(model, X), atol=1e-12)


def test_log_posteriors_stay_finite_far_from_the_data(model):
    far = model.fit(X, y).predict_log_proba(X * 1e4)
    assert np.isfinite(far).all()
    assert far.min() < -1000


def test_costs_and_rejection(model):
    costs = np.array([[0, 1, 1], [8, 0, 1], [1, 1, 0]])
    probability = posteriors(model, X)
    assert_array_equal(
        model.set_params(costs=costs).fit(X, y).predict(X), (probability @ costs).argmin(1)
    )
    answers = model.set_params(costs=None, reject=0.8).fit(X, y).predict(X)
    assert_array_equal([answer is None for answer in answers], probability.max(axis=1) < 0.8)
    assert model.score(X, y) == ((probability.max(1) >= 0.8) & (probability.argmax(1) == y)).mean()


@pytest.mark.parametrize(
    ("rows", "labels", "settings", "message"),
    [
        (np.where(X[4, 1] == X, np.nan, X), y, {}, "NaN at row 4, column 1"),
        (np.where(X[4, 1] == X, np.inf, X), y, {}, "infinity at row 4"),
        (X * 1e200, y, {}, "extreme values"),
        (X, y * 0, {}, "only one class"),
        (X, y[:-1], {}, "60 rows, but 59"),
        (X, np.where(y, y, np.nan), {}, "missing label at row 0"),
        (X, ["a", "b", np.nan] * 20, {}, "missing label at row 2"),
        (X, np.array(["a", np.nan] * 30, StringDType(na_object=np.nan)), {}, "missing label"),
        (X, ["a", 1] * 30, {}, "mixes text and other labels"),
        (X[:0], y[:0], {}, "0 sample"),
        (X, y, {"backend": "cuda"}, "unknown backend 'cuda'"),
        (X, y, {"shrinkage": "auto"}, "unknown shrinkage 'auto'.*ledoit_wolf"),
        (X, y, {"shrinkage": 2}, "shrinkage must be a number from 0 to 1"),
        (X, y, {"costs": [[0, 1], [1, 0]]}, r"costs has shape \(2, 2\)"),
        (X, y, {"method": "predictive", "ddof": 0}, "needs a full, unshrunk"),
    ],
)
def test_bad_input_names_its_cause(rows, labels, settings, message):
    with pytest.raises(ValueError, match=message):
        mf.QuadraticDiscriminant(**settings).fit(rows, labels)


def test_too_many_columns_are_refused_before_allocating():
    with pytest.raises(ValueError, match="limit is 16 GiB"):
        mf.CommonMeanDiscriminant().fit(np.zeros((4, 50_000)), [0, 0, 1, 1])


def test_an_outlier_outside_the_fit_does_not_move_the_common_mean():
    far = np.r_[np.full((1, 3), 1e15), X]
    fitted = mf.AbsoluteDiscriminant().fit(far, np.r_[0, y], np.r_[0, np.ones(60)])
    assert_allclose(fitted.predict_proba(X), posteriors(mf.AbsoluteDiscriminant(), X), atol=1e-10)


def test_a_replicate_without_any_class_of_positive_prior_answers(backend):
    plan = mf.Counts([np.r_[np.ones(40, int), np.zeros(20, int)]])
    model = mf.LinearDiscriminant(priors=[0, 0, 1], backend=backend)
    result = mf.evaluate(model, X, y, plan, measure="brier")
    shares = mf.evaluate(model.set_params(priors=None), X, y, plan, measure="brier")
    assert result.estimates["out_of_bag"] == pytest.approx(shares.estimates["out_of_bag"])


def test_costs_that_are_half_named_out_of_order_are_refused():
    costs = pd.DataFrame(1 - np.eye(3), index=[2, 0, 1], columns=["say 2", "say 0", "say 1"])
    with pytest.raises(ValueError, match="both its rows and its columns"):
        mf.LinearDiscriminant(costs=costs).fit(X, y)


def test_an_outlier_in_other_replicates_does_not_blur_a_diagonal_fit(model):
    model.set_params(covariance="diagonal")
    far = X.copy()
    far[0, 0] = 1e10
    splits = [(np.delete(np.arange(60), test), test) for test in np.arange(60).reshape(20, 3).T]
    values = mf.evaluate(model, far, y, splits, measure="brier", per_replicate=True)
    train, test = splits[0]
    proba = model.fit(far[train], y[train]).predict_proba(far[test])
    brier = ((proba - np.eye(3)[y[test]]) ** 2).sum(axis=1).mean()
    assert values.replicate_values[0] == pytest.approx(brier, rel=1e-9)
