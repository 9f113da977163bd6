"""The intervals of fixed models against the textbook's, and what refits and groups add to them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import binomtest, norm, t

import manyfit as mf
from support import two_classes

LDA, QDA = mf.LinearDiscriminant(), mf.QuadraticDiscriminant()
X, y = two_classes(240, 3, 0.7)
TRAIN, TEST = np.arange(100), np.arange(100, 240)


def placements(model, rows=X):
    score = model.fit(rows[TRAIN], y[TRAIN]).predict_proba(rows[TEST])[:, 1]
    wins = (np.sign(score[y[TEST] == 1, None] - score[y[TEST] == 0]) + 1) / 2
    return wins.mean(axis=1), wins.mean(axis=0)


def delong_error(*sides):
    return np.sqrt(sum(side.var(ddof=1) / len(side) for side in sides))


def delong_interval(*sides):
    area = sides[0].mean()
    half = norm.isf(0.025) * delong_error(*sides) / (area * (1 - area))
    return expit(logit(area) + np.array([-half, half]))


@pytest.mark.parametrize("shift", [0, 100], ids=["some errors", "none"])
def test_a_fixed_models_proportions_get_the_exact_interval(shift):
    rows = X + shift * y[:, None]
    fitted = mf.LinearDiscriminant().fit(rows[TRAIN], y[TRAIN])
    said, truly = fitted.predict(rows[TEST]) == 1, y[TEST] == 1
    events = {"error": said != truly, "sensitivity": said[truly], "npv": ~truly[~said]}
    exact = [binomtest(each.sum(), len(each)).proportion_ci() for each in events.values()]
    on_new_rows = mf.validate(fitted, rows[TEST], y[TEST], list(events))
    on_one_split = mf.evaluate(LDA, rows, y, [(TRAIN, TEST)], measure=list(events))
    for result in (on_new_rows, on_one_split):
        assert_allclose(result.table[["low", "high"]], exact, atol=1e-9)
        assert "Clopper" in repr(result.methods)


@pytest.mark.parametrize("model", [LDA, mf.NeighborsClassifier(5)], ids=["distinct", "tied"])
def test_a_fixed_models_auc_gets_delongs_interval(model):
    expected = delong_interval(*placements(model))
    assert_allclose(mf.validate(model, X[TEST], y[TEST], "auc").interval, expected)


def test_two_fixed_models_get_delongs_test():
    models = {"lda": LDA, "nn": mf.NeighborsClassifier(5)}
    gains = [a - b for a, b in zip(*map(placements, models.values()), strict=True)]
    expected = gains[0].mean() + norm.isf(0.025) * delong_error(*gains) * np.array([0, -1, 1])
    found = mf.compare(models, X, y, [(TRAIN, TEST)], measure="auc")
    assert_allclose(found.differences[0][2:], expected)


def test_a_perfect_auc_still_has_an_interval():
    rows = X + 100 * y[:, None]
    result = mf.validate(LDA.fit(rows, y), rows[:30], y[:30], "auc")
    assert 0.7 < result.interval[0] < 0.95
    assert result.interval[1] == 1


@pytest.mark.parametrize("shift", [0, 0.45, 0.9])
def test_auc_by_folds_is_little_wider_than_delongs(shift):
    ours = theirs = 0
    for seed in range(10):
        rows, labels = two_classes(200, 7, shift, seed=seed)
        result = mf.evaluate(LDA, rows, labels, measure="auc", posteriors=True)
        score = result.posteriors[:, 1]
        wins = score[labels == 1, None] > score[labels == 0]
        ours += np.ptp(result.interval)
        theirs += np.ptp(delong_interval(wins.mean(axis=0), wins.mean(axis=1)))
    assert theirs < ours < 1.25 * theirs


def test_fits_that_disagree_widen_the_interval():
    def over_wilsons(columns):
        result = mf.evaluate(
            LDA, np.c_[X[:, :1], two_classes(240, 60, 0, seed=1)[0][:, :columns]], y
        )
        ends = binomtest(round(240 * result.error), 240).proportion_ci(method="wilson")
        return np.ptp(result.interval) / np.ptp(ends)

    assert 1 <= over_wilsons(0) < 1.1
    assert 1.25 < over_wilsons(60) < 1.6


@pytest.mark.parametrize("measure", ["error", "auc"])
def test_ten_subjects_get_little_more_than_the_t_interval(measure):
    ours, theirs, subject = 0, 0, np.arange(300) // 30
    for seed in range(10):
        rows, labels = two_classes(300, 2, 1.0, seed=seed)
        rows += 0.7 * np.random.default_rng(seed).normal(size=(10, 2, 2))[subject, labels]
        options = {"groups": subject, "measure": measure, "per_replicate": True}
        result = mf.evaluate(LDA, rows, labels, mf.LeaveOneOut(), **options)
        ours += np.ptp(result.interval)
        theirs += 2 * t.isf(0.025, 9) * result.replicate_values.std(ddof=1) / 10**0.5
    assert theirs < ours < 1.5 * theirs


@pytest.mark.parametrize("measure", ["error", "auc", "brier"])
def test_copies_of_new_rows_add_no_evidence(measure):
    fitted, rows = LDA.fit(X[TRAIN], y[TRAIN]), np.repeat(TEST, 4)
    once, copied = (mf.validate(fitted, X[each], y[each], measure) for each in (TEST, rows))
    assert_allclose(copied.interval, once.interval, atol=0.01)
