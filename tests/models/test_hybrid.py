import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import check_estimator

import manyfit as mf
from manyfit.base.batch import Batch, Table
from manyfit.models.schemes import SCHEMES, choose_sides, combine
from manyfit_kernels import Status, get_backend
from support import three_classes

X, y = three_classes()
X, y = X[3:-7], y[3:-7]  # classes of 17, 20 and 13 rows


def hybrid(**settings):
    return mf.HybridClassifier(**{"hidden": 3, "random_state": 0, **settings})


def by_hand(accepted, rejected):
    """The chance of the accepted class, from scikit-learn's regression and a plain network."""
    rows = np.isin(y, [accepted, *rejected])
    code = np.where(y[rows] == accepted, 1, -1)
    inputs = np.c_[X, LinearRegression().fit(X[rows], code).predict(X)]
    network = mf.NeuralClassifier(3, random_state=0).fit(inputs[rows], code)
    return network.predict_proba(inputs)[:, 1]


def test_two_classes_are_a_regression_and_then_a_network():
    model = hybrid(shrinkage=0).fit(X[y < 2], y[y < 2])
    assert_allclose(model.predict_proba(X)[:, 1], by_hand(1, [0]), atol=1e-7)
    peer = LinearRegression().fit(X[y < 2], 2 * y[y < 2] - 1)
    assert_allclose(
        np.c_[model.score_coef_, model.score_intercept_][0], [*peer.coef_, peer.intercept_]
    )


def test_one_vs_all_normalises_the_outputs():
    outputs = np.column_stack([by_hand(k, {0, 1, 2} - {k}) for k in range(3)])
    found = hybrid(shrinkage=0).fit(X, y).predict_proba(X)
    assert_allclose(found, outputs / outputs.sum(axis=1, keepdims=True), atol=1e-7)


def test_one_vs_one_votes():
    votes = np.zeros((len(y), 3))
    for first, second in [(0, 1), (0, 2), (1, 2)]:
        chance = by_hand(second, [first])
        votes[:, second] += (chance > 0.5) + chance / 10
        votes[:, first] += (chance < 0.5) + (1 - chance) / 10
    found = hybrid(shrinkage=0, scheme="one_vs_one").fit(X, y).predict(X)
    assert_array_equal(found, votes.argmax(axis=1))


@pytest.mark.parametrize(("order", "turns"), [(None, [1, 0, 2]), ([2, 0, 1], [2, 0, 1])])
def test_the_cascade_takes_the_first_class_accepted(order, turns):
    accepted = [by_hand(turns[i], turns[i + 1 :]) > 0.5 for i in range(2)]
    found = hybrid(shrinkage=0, scheme="one_vs_rest", order=order).fit(X, y).predict(X)
    assert_array_equal(found, np.select(accepted, turns[:2], turns[2]))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_consistent_models_give_back_the_posteriors(scheme):
    truth = np.array([[[0.1, 0.6, 0.25, 0.05], [0.02, 0.08, 0.1, 0.8]]])
    sides = choose_sides(scheme, np.array([[5.0, 9, 7, 3]]), None)
    log_odds = np.log(truth @ (sides > 0).mT / (truth @ (sides < 0).mT))
    assert_allclose(softmax(combine(scheme, log_odds, sides), axis=2), truth)


def test_a_vote_overrules_the_coupled_posteriors():
    sides = choose_sides("one_vs_one", np.ones((1, 3)), None)
    narrow_wins_for_0 = np.array([[[-0.1, -0.1, -9.0]]])
    assert combine("one_vs_one", narrow_wins_for_0, sides).argmax() == 0


def refit(model, x, counts):
    table = Table(x, y.astype(np.int32), np.arange(3))
    kernels = get_backend(model.backend)
    with kernels.float64():
        batch = Batch(table, counts, 0, np.zeros(len(counts), np.uint32))
        predicted, status, log_posterior = map(np.asarray, model.refit(kernels, batch, True))
    return predicted, status, np.exp(log_posterior)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_batch_equals_its_separate_fits_even_without_a_class(scheme):
    counts = np.random.default_rng(0).poisson(1, (5, len(y))).astype(np.uint8)
    counts[2, y == 1] = counts[3, y > 0] = counts[4] = 0
    model = hybrid(scheme=scheme)
    predicted, status, proba = refit(model, X, counts)
    assert (status & Status.FAILED).tolist() == [0, 0, 0, 0, Status.NO_ROWS]
    assert (predicted[3] == 0).all()
    for b in range(2):
        alone = model.fit(X.repeat(counts[b], axis=0), y.repeat(counts[b]))
        assert_allclose(proba[b], alone.predict_proba(X), atol=1e-7)
    assert_allclose(proba[2].sum(axis=0) > 0, [1, 0, 1])
    assert (predicted[2] == y)[counts[2] > 0].mean() > 0.8
    assert_allclose(refit(model, np.stack([X] * 5), counts)[2][:4], proba[:4], atol=1e-7)


def test_backends_agree(backend):
    counts = np.random.default_rng(0).poisson(1, (2, len(y))).astype(np.uint8)
    found = refit(hybrid(backend=backend, max_epochs=3), X, counts)[2]
    assert_allclose(found, refit(hybrid(max_epochs=3), X, counts)[2], atol=1e-8)


def test_early_stopping_keeps_copies_of_a_row_together():
    weights = np.arange(len(y)) % 4
    weighted = hybrid(validation=0.3).fit(X, y, weights)
    repeated = hybrid(validation=0.3).fit(X.repeat(weights, axis=0)[::-1], y.repeat(weights)[::-1])
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("columns", [54, 400])
def test_as_many_columns_as_rows_neither_leak_nor_break_it(columns):
    noise, labels = np.random.default_rng(1).normal(size=(60, columns)), np.arange(60) % 2
    plan = mf.KFold(10, 1)
    assert mf.evaluate(hybrid(), noise, labels, plan).error > 0.35
    signal = noise + labels[:, None] * (np.arange(columns) < 30)
    assert mf.evaluate(hybrid(), signal, labels, plan).error < 0.1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scheme": "ovr"}, "unknown scheme 'ovr'"),
        ({"order": [0, 1, 1]}, "order must name each of the classes"),
        ({"shrinkage": 2}, "shrinkage must be a number from 0 to 1"),
        ({"network": {"hidden": 4}}, "network must be a dict of some of activation"),
        ({"hidden": 0}, "hidden must be a positive number"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        hybrid(**settings).fit(X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks():
    check_estimator(mf.HybridClassifier())
