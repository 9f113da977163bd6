"""Awkward tables and pure noise, on which a resampling scheme is easily fooled."""

import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import kstest
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

import manyfit as mf
from support import three_classes

PLANS = [
    mf.KFold(5, 2),
    mf.Bootstrap(32),
    mf.Bootstrap(32, stratify=True),
    mf.Holdout(repeats=30),
    mf.LeaveOneOut(),
    mf.NestedKFold(4, 2),
    mf.LearningCurve([0.5, 0.8], 10),
]


def noise(seed, rows=30, columns=2):
    return np.random.default_rng(seed).normal(size=(rows, columns)), np.arange(rows) % 2


@pytest.mark.parametrize("rows", [42, 22])
def test_a_rare_class_keeps_its_column_and_its_absence_is_counted(rows):
    X, y = (part[:rows] for part in three_classes())
    result = mf.evaluate(mf.QuadraticDiscriminant(), X, y, mf.Bootstrap(500), posteriors=True)
    assert result.posteriors.shape == (rows, y.max() + 1)
    assert result.fits.class_absent == pytest.approx(500 * (1 - 2 / rows) ** rows, abs=30)
    assert result.fits.failed == 0
    assert np.isfinite([*result.estimates.values(), *result.interval]).all()
    assert "lacked a class" in repr(result)


@pytest.mark.parametrize("plan", PLANS, ids=str)
def test_a_class_of_one_row_is_named(plan):
    X, y = three_classes()
    result = mf.evaluate(mf.QuadraticDiscriminant(), np.r_[X, [[5, 5, 5]]], np.append(y, 3), plan)
    assert np.isfinite([*result.estimates.values(), *result.interval]).all()
    assert "row 60, so whenever that row is held out, the model has no example" in repr(result)


def test_632_plus_on_noise_lies_between_the_apparent_and_the_out_of_bag_error():
    models = {
        "lda": mf.LinearDiscriminant(),
        "qda": mf.QuadraticDiscriminant(),
        "1": mf.NeighborsClassifier(1),
    }
    for seed in range(25):
        for result in mf.compare(models, *noise(seed), mf.Bootstrap(100)).values():
            low, high = sorted(result.estimates[name] for name in ("apparent", "out_of_bag"))
            assert low - 1e-15 <= result.error <= high + 1e-15


@pytest.mark.parametrize("plan", PLANS, ids=str)
@pytest.mark.parametrize("measure", ["error", "balanced_error", "brier", "log_loss"])
def test_no_errors_still_give_an_interval_of_positive_width(plan, measure):
    X, y = noise(0)
    models = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant(shrinkage=0.5)}
    comparison = mf.compare(models, X + 100 * y[:, None], y, plan, measure=measure)
    assert comparison["lda"].error == comparison["lda"].interval[0] == 0
    assert comparison["lda"].interval[1] > 0.05
    assert comparison.pairs["high"].item() > 0
    assert comparison.pairs["verdict"].item() == "cannot tell"


def test_selection_inside_the_replicate_finds_nothing_in_noise():
    model = make_pipeline(SelectKBest(k=10), mf.LinearDiscriminant())
    tables = [noise(seed, 50, 5000) for seed in range(6)]
    for plan in (mf.KFold(10, 2), mf.Bootstrap(32)):
        errors = [mf.evaluate(model, X, y, plan).error for X, y in tables]
        assert np.mean(errors) == pytest.approx(0.5, abs=0.1)
    X, y = tables[0]
    assert mf.evaluate(model[-1], model[0].fit_transform(X, y), y).error < 0.2


@pytest.mark.parametrize("plan", PLANS, ids=str)
def test_no_plan_is_clearly_under_chance_on_noise(plan):
    models = {
        "lda": mf.LinearDiscriminant(),
        "neighbour": mf.NeighborsClassifier(1),
        "tuned": mf.Tuned(mf.QuadraticDiscriminant(), {"shrinkage": [0.01, 0.5, 1]}, folds=3),
        "stepwise": make_pipeline(
            mf.StepwiseSelector(enter=0.5, stay=0.5), mf.LinearDiscriminant()
        ),
    }
    runs = [mf.compare(models, *noise(seed, 40, 5), plan, seed) for seed in range(12)]
    for name in models:
        assert np.mean([run[name].error for run in runs]) > 0.42, name
        assert sum(run[name].interval[1] < 0.5 for run in runs) <= 1, name


def test_groups_remove_the_leak_of_repeated_measurements_and_widen_the_interval():
    X, y = noise(0, 40)
    groups = np.repeat(np.arange(40), 5)
    model = mf.NeighborsClassifier(1, metric="identity")
    assert mf.evaluate(model, X[groups], y[groups], groups=range(200)).error == 0
    grouped = mf.evaluate(model, X[groups], y[groups], mf.LeaveOneOut(), groups=groups)
    single = mf.evaluate(model, X, y, mf.LeaveOneOut())
    assert grouped.error == pytest.approx(single.error)
    assert grouped.interval == pytest.approx(single.interval, abs=0.01)


@pytest.mark.parametrize("groups", [None, np.arange(40) % 20], ids=["rows", "groups"])
def test_permutation_p_values_are_uniform_on_noise(groups):
    p_values = []
    for seed in range(150):
        X, y = noise(seed, 40)
        X = X if groups is None else X[groups]
        plan = mf.Permutation(39, mf.KFold(4, 3))
        p_values.append(
            mf.evaluate(mf.LinearDiscriminant(), X, y, plan, seed, groups=groups).p_value
        )
    assert kstest(np.array(p_values) - 0.5 / 40, "uniform").pvalue > 0.01


@pytest.mark.parametrize("plan", [mf.KFold(), mf.Bootstrap(100)], ids=str)
def test_intervals_hold_the_true_error_and_the_true_difference(plan):
    """In one column, a linear rule's true error is known exactly."""
    models = {"plain": mf.LinearDiscriminant(), "biased": mf.LinearDiscriminant([3, 1])}
    held = []
    for seed in range(150):
        X, y = noise(seed, 40, 1)
        X[:, 0] += 1.5 * y
        truth = {}
        for name, model in models.items():
            at_0, at_1 = np.diff(model.fit(X, y).predict_log_proba([[0], [1]]))[:, 0]
            cut = at_0 / (at_0 - at_1)
            truth[name] = (ndtr(-cut) + ndtr(cut - 1.5)) / 2
        comparison = mf.compare(models, X, y, plan, seed)
        (low, high), pair = comparison["plain"].interval, comparison.differences[0]
        gap = truth["plain"] - truth["biased"]
        held.append([low <= truth["plain"] <= high, pair.low <= gap <= pair.high])
        assert high - low < 0.45
    assert np.mean(held, axis=0).min() >= 0.94
