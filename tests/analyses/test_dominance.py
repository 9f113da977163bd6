import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata, spearmanr
from sklearn.datasets import load_wine
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_squared_error

import manyfit as mf
from manyfit.analyses.dominance_trials import _score

LDA = mf.LinearDiscriminant()


def labelled(rows, slope, seed):
    X = np.random.default_rng(seed).normal(size=(rows, 3))
    return X, (X @ slope > 0).astype(int)


def ranked(rows, slope, seed):
    X = np.random.default_rng(seed).normal(size=(rows, 3))
    return X, rankdata(X @ slope) / rows


SMALL, LARGE = labelled(80, [1, 0, 0], 0), labelled(320, [0, 1, 0], 1)


@pytest.mark.parametrize(
    ("make", "target", "measure"),
    [
        (labelled, "auto", "accuracy"),
        (ranked, "auto", "R squared"),
        (ranked, "rank", "rank correlation"),
    ],
)
def test_a_network_finds_planted_dominance(make, target, measure):
    sets = {"few": make(60, [1, 0, 0], 0), "many": make(1000, [0, 1, 0], 1)}
    model = mf.NeuralClassifier(3) if make is labelled else None
    found = mf.dominance(sets, model, target=target, repeats=10)
    assert found.measure == measure
    assert found.table.role.tolist() == ["recessive", "dominant"]
    assert found.verdict.startswith("Dominant: 'many'.")
    assert_allclose(found.table.share, [1 / 3, 2 / 3], atol=0.08)
    assert found.table.drop_low["few"] > 0
    assert "much the largest" in found.notes[0]


def test_dominance_is_found_between_sets_of_one_size():
    wide, narrow = labelled(150, [0, 1, 0], 1), labelled(150, [1, 0, 0], 0)
    found = mf.dominance([(narrow[0] / 20, narrow[1]), wide], LDA)
    assert found.table.role.tolist() == ["recessive", "dominant"]
    assert not found.notes


def test_a_compromise_is_not_called_dominance():
    found = mf.dominance([ranked(100, [1, 0, 0], 0), ranked(200, [0, 1, 0], 1)], LinearRegression())
    assert found.table.role.tolist() == ["recessive", "recessive"]
    assert "It leans toward 'set 2'" in found.verdict


def test_balancing_removes_a_dominance_of_size():
    assert mf.dominance([SMALL, LARGE], LDA).table.role.tolist() == ["recessive", "dominant"]
    balanced = mf.dominance([SMALL, LARGE], LDA, balance=True)
    assert "dominant" not in balanced.table.role.tolist()


@pytest.mark.parametrize("seed", range(8))
def test_none_is_found_between_halves_of_one_table(seed):
    X, y = load_wine(return_X_y=True) if seed % 2 else labelled(120, [1, 1, 0], seed)
    first = np.random.default_rng(seed).permutation(len(y)) % 2 == 0
    model = None if seed < 2 else LDA
    found = mf.dominance([(X[first], y[first]), (X[~first], y[~first])], model, repeats=20)
    assert found.verdict == "No dominance was found."
    assert (found.table.share_low <= 0.5).all()
    assert (found.table.share_high >= 0.5).all()


def test_the_odd_set_out_is_foreign_and_noise_is_not_learned():
    noise = labelled(100, [1, 0, 0], 5)[0], np.arange(100) % 2
    sets = {"a": LARGE, "b": labelled(200, [0, 1, 0], 2), "odd": SMALL, "noise": noise}
    table = mf.dominance(sets, LDA).table
    assert table.foreign.tolist() == [False, False, True, False]
    assert table.role.tolist() == ["dominant", "dominant", "recessive", "not learned"]
    assert table.share.sum() == pytest.approx(1)


def test_the_papers_protocol_gives_its_shares():
    X = np.c_[1:9.0]
    sets = [(X, X[:, 0]), (100 * X, -100 * X[:, 0])]
    found = mf.dominance(sets, LinearRegression(), target="rank", protocol="paper")
    assert found.matches.to_numpy().tolist() == [[1, 0], [0, 1], [0, 1]]
    assert_allclose(found.table.share, [2 / 6, 4 / 6])
    assert found.table.role.tolist() == ["recessive", "dominant"]
    assert found.table.share_low.isna().all()


def test_scores_match_scipy_and_scikit_learn():
    rng = np.random.default_rng(0)
    y, guess, test = (
        rng.integers(9, size=30) * 1.0,
        rng.normal(size=(4, 30)),
        rng.random((4, 30)) < 0.6,
    )
    guess += y
    pairs = [(y[rows], own[rows]) for own, rows in zip(guess, test, strict=True)]
    assert_allclose(_score("rank", y, guess, test)[0], [spearmanr(*pair)[0] for pair in pairs])
    expected = [1 - mean_squared_error(*pair) / y.var() for pair in pairs]
    assert_allclose(_score("numeric", y, guess, test)[0], expected)


def test_conflicting_targets_are_pointed_out():
    found = mf.dominance([SMALL, (SMALL[0], 1 - SMALL[1])], LDA)
    assert found.notes[0].startswith("At 80 points")
    assert found.verdict.startswith("No set is shown to dominate")


def test_threads_backend_column_order_and_gaps(backend):
    first, second = (pd.DataFrame(X, columns=list("abc")) for X, _ in (SMALL, LARGE))
    first.iloc[3, 2] = np.nan
    expected = mf.dominance([(first, SMALL[1]), (second, LARGE[1])], LDA, repeats=4, n_jobs=1)
    sets = [(first, SMALL[1]), (second[list("cab")], LARGE[1])]
    found = mf.dominance(sets, LDA, repeats=4, n_jobs=3, backend=backend)
    pd.testing.assert_frame_equal(found.table, expected.table)


def test_names_stay_text():
    found = mf.dominance({"<b>\x1b[2J": SMALL, "other": LARGE}, LDA, repeats=2)
    assert "\x1b" not in repr(found)
    assert "<b>" not in found._repr_html_()


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        (None, {}, "a dict or a list"),
        ([SMALL], {}, "two or more data sets"),
        ([SMALL, SMALL[0]], {}, "'set 2' must be a pair"),
        ([SMALL, (LARGE[0][:, :2], LARGE[1])], {}, "3 columns, but 'set 2' has 2"),
        ([SMALL, (LARGE[0][:5], LARGE[1][:5])], {}, "'set 2' has 5 rows"),
        ([SMALL, (LARGE[0], LARGE[1].astype(str))], {}, "text in one data set"),
        ({"union": SMALL, "b": LARGE}, {}, "another name"),
        ([SMALL, LARGE], {"model": LDA, "target": "rank"}, "does not suit"),
        (
            [(SMALL[0] * [1, 1, 0] + SMALL[1][:, None] * [0, 0, 1], SMALL[1]), LARGE],
            {"model": mf.LinearDiscriminant(shrinkage=0)},
            "cannot be fitted to 'set 1': the pooled covariance is singular",
        ),
    ],
)
def test_bad_input_is_named(sets, options, message):
    with pytest.raises(ValueError, match=message):
        mf.dominance(sets, **options)


def visits(subjects, seed, first=0):
    """Each subject is seen five times, and has a class that nothing but its identity tells."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subjects), 5)
    X = rng.normal(size=(subjects, 3))[subject] + 0.01 * rng.normal(size=(len(subject), 3))
    return X, subject % 2, subject + first


def test_a_subject_is_held_out_whole_and_in_every_set():
    nearest, (X, y, subject) = mf.NeighborsClassifier(1), visits(60, 0)
    assert mf.dominance([(X, y), (X + 0.001, y)], nearest).scores.min(axis=None) > 0.95
    found = mf.dominance([(X, y, subject), (X + 0.001, y, subject)], nearest)
    assert found.scores.max(axis=None) < 0.65
    assert found.table.role.tolist() == ["not learned"] * 2
    mixed = mf.dominance([(X, y, subject), visits(60, 1)[:2]], nearest).scores
    assert mixed.iloc[0, 0] < 0.65 < 0.95 < mixed.iloc[1, 1]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.arange(80) % 4, "'set 1' has 4 groups; training and testing need 10"),
        (np.arange(79), r"has 80 rows, but groups of shape \(79,\)"),
        (["a", None] * 40, "gives no group for row 1"),
    ],
)
def test_unusable_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        mf.dominance([(*SMALL, groups), LARGE], LDA)
