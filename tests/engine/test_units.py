"""Copies of a row are one unit, and rows that are equal by chance are not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.model_selection import KFold, LeaveOneOut

import manyfit as mf
from manyfit.evaluation.data import check_data
from support import two_classes

RNG = np.random.default_rng(0)
BITS = RNG.integers(2, size=(2000, 14))
LEVELS = pd.DataFrame(RNG.integers(10, size=(2000, 3)).astype(str))
NORMAL, TRAIT = RNG.normal(size=(2000, 6)), RNG.normal(size=(2000, 1))
NEAREST = mf.NeighborsClassifier(1, metric="identity")


def count_units(X, y=None, regression=False):
    y = np.arange(X.shape[0]) % 2 if y is None else y
    return check_data(X, y, None, regression=regression).table.units.size


BY_CHANCE = {
    "five bits": BITS[:, :5],
    "fourteen bits": BITS,
    "derived columns": np.c_[BITS[:, :5], 2 * BITS[:, :5], BITS[:, :5] + 1],
    "categories": LEVELS,
    "indicators": pd.get_dummies(LEVELS),
    "sparse indicators": sparse.csr_array(pd.get_dummies(LEVELS).to_numpy(float)),
    "questionnaire": np.round(TRAIT + 0.6 * NORMAL).clip(-2, 2),
    "rounded": NORMAL[:, :2].round(1),
    "ages": RNG.integers(18, 90, (300, 1)),
    "blank rows": NORMAL * (TRAIT > -1.5),
}


@pytest.mark.parametrize("name", BY_CHANCE)
def test_rows_that_are_equal_by_chance_stand_alone(name):
    assert count_units(BY_CHANCE[name]) == BY_CHANCE[name].shape[0]


def test_the_two_equal_flowers_of_iris_stand_alone():
    assert count_units(*load_iris(return_X_y=True)) == 150


DISTINCT = {
    "one column": NORMAL[:100, :1],
    "few rows": NORMAL[:16, :2],
    "gaps": np.where(NORMAL[:100] > 1, np.nan, NORMAL[:100]),
    "eight bits": np.unique(BITS[:200, :8], axis=0)[:100],
    "mixed": LEVELS[:100].assign(age=NORMAL[:100, 0].round(2)),
    "documents": np.array([f"a document of some length, with the number {i}" for i in range(50)]),
    "sparse": sparse.random_array((100, 3000), density=0.01, rng=0).tocsr(),
}


@pytest.mark.parametrize("name", DISTINCT)
@pytest.mark.parametrize("times", [2, 3])
def test_a_repeated_table_has_the_units_of_the_original(name, times):
    X = DISTINCT[name]
    rows = np.tile(np.arange(X.shape[0]), times)
    assert count_units(X.iloc[rows] if hasattr(X, "iloc") else X[rows], rows % 2) == X.shape[0]


def test_a_few_copies_an_oversampled_class_and_conflicting_labels_are_found():
    assert count_units(NORMAL[[*range(300), 7, 9]]) == 300
    rows = np.r_[0:500, np.repeat(np.arange(500, 510), 50)]
    assert count_units(NORMAL[rows], rows >= 500) == 510
    assert count_units(NORMAL[np.arange(202) % 101]) == 101


def test_a_designs_replicates_are_copies_only_if_their_targets_are_equal_too():
    X, y = BITS[:200, :3], NORMAL[:200, 0]
    assert count_units(X, y, regression=True) == 200
    assert count_units(np.tile(X, (2, 1)), np.tile(y, 2), regression=True) == 200


@pytest.mark.parametrize(
    "plan",
    [
        *(None, mf.Bootstrap(50), mf.Holdout(), mf.LeaveOneOut(), mf.NestedKFold(3, 2)),
        *(mf.LearningCurve([0.5], 10), mf.Permutation(9), mf.Permutation(9, shuffle="features")),
    ],
    ids=str,
)
def test_every_plan_holds_copies_out_together_and_says_so(plan):
    X, y = two_classes(60, 8)
    result = mf.evaluate(NEAREST, np.repeat(X, 3, axis=0), np.repeat(y, 3), plan)
    single = mf.evaluate(NEAREST, X, y, plan)
    assert_array_equal(result.votes[::3], single.votes)
    assert result.permuted == pytest.approx(single.permuted)
    assert result.interval[1] > 0.45
    assert "120 of the 180 rows are copies" in repr(result)


def test_leave_one_out_refits_only_the_rows_that_have_copies():
    X, y = (part[[*range(30), 3, 3]] for part in two_classes(30, 4))
    result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.LeaveOneOut(), measure="brier")
    refitted = mf.evaluate(
        mf.LinearDiscriminant(), X, y, mf.LeaveOneOut(), measure="brier", groups=[*range(30), 3, 3]
    )
    assert result.fits.total == 30
    assert result.row_losses == pytest.approx(refitted.row_losses)


@pytest.mark.parametrize("plan", [KFold(3), LeaveOneOut()], ids=repr)
def test_given_splits_are_used_as_given(plan):
    X, y = two_classes(40, 8)
    result = mf.evaluate(NEAREST, np.tile(X, (3, 1)), np.tile(y, 3), plan)
    assert result.error == 0
    assert "used as given" in repr(result)


def test_a_group_for_each_row_says_that_every_row_stands_alone():
    X, y = two_classes(40, 8)
    assert mf.evaluate(NEAREST, np.tile(X, (3, 1)), np.tile(y, 3), groups=range(120)).error < 0.02
    alone, plain = (mf.evaluate(NEAREST, X, y, groups=groups) for groups in (range(40), None))
    assert repr(alone) == repr(plain)


@pytest.mark.parametrize(
    ("model", "chosen"),
    [
        (mf.NeighborsClassifier(), lambda model: model.k_),
        (mf.Tuned(NEAREST, {"k": [1, 31]}), lambda model: model.best_params_["k"]),
    ],
)
def test_a_model_that_tunes_is_fitted_by_group(model, chosen):
    X, y = two_classes(120, 4, 0.7)
    groups = np.arange(600) // 5
    X, y = X[groups] + 0.05 * two_classes(600, 4, seed=1)[0], y[groups]
    assert chosen(model.fit(X, y)) <= 5 < chosen(model.fit(X, y, groups=groups))


def test_a_few_mixed_groups_leave_a_permutation_test_its_power_and_its_level():
    groups = np.arange(120) // 6
    y = groups % 2
    y[[0, 7]] = 1 - y[[0, 7]]
    plan, lda = mf.Permutation(39, mf.KFold(4, 1)), mf.LinearDiscriminant()

    def p_value(seed, gap):
        X = two_classes(20, 3, seed=seed)[0][groups] + 0.3 * two_classes(120, 3, seed=seed + 1)[0]
        return mf.evaluate(lda, X + gap * y[:, None], y, plan, seed, groups=groups).p_value

    assert p_value(0, 3) == 1 / 40
    assert 0.02 <= np.mean([p_value(seed, 0) <= 0.1 for seed in range(150)]) <= 0.15
