"""Contenders, intervals that hold at once, and the winner's corrected estimate."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm, studentized_range
from sklearn.dummy import DummyClassifier

import manyfit as mf
from manyfit.display.tables import ranked_pairs
from manyfit.evaluation.plans import standard
from manyfit.evaluation.statistics.contrasts import simultaneous_tails
from manyfit.evaluation.statistics.selection import winners_optimism
from manyfit.evaluation.wording import Scale
from support import two_classes

LDA = mf.LinearDiscriminant()
MODELS = {
    "lda": LDA,
    "qda": mf.QuadraticDiscriminant(),
    "timid": mf.LinearDiscriminant([6, 1]),
    "1-nn": mf.NeighborsClassifier(1, metric="identity"),
    "7-nn": mf.NeighborsClassifier(7, metric="identity"),
}


@pytest.mark.parametrize("models", [3, 6, 20])
def test_independent_estimates_get_the_quantiles_of_tukey_and_dunnett(models):
    of_all, of_each = simultaneous_tails(2 * (1 - np.eye(models)))
    tukey = studentized_range.ppf(0.95, models, np.inf) / 2**0.5
    assert norm.isf(of_all) == pytest.approx(tukey, abs=0.06)  # three errors of the simulation
    if models > 3:
        rivals = multivariate_normal(cov=(1 + np.eye(models - 1)) / 2, seed=0)
        rivals.abseps = 1e-3  # SciPy 1.15 takes no such argument
        held = rivals.cdf(np.full(models - 1, norm.isf(of_each).mean()))
        assert held == pytest.approx(0.95, abs=0.006)
    else:
        assert_allclose(of_each, 0.025)


def test_copies_of_a_model_do_not_widen_an_interval():
    X, y = two_classes(100, 3, 0.8)
    pair = {name: MODELS[name] for name in ("lda", "1-nn")}
    two, many = (mf.compare(pair | dict.fromkeys(extra, LDA), X, y) for extra in ("", "abcdefgh"))
    assert_allclose(many.difference(*pair)[2:], two.difference(*pair)[2:], atol=0.003)
    assert two.shortfall("1-nn") == two.difference("1-nn", two.best)


@pytest.mark.parametrize(
    ("plan", "measure", "groups"),
    [
        (mf.KFold(5, 4), "error", None),
        (mf.KFold(5, 2), "auc", None),
        (mf.Bootstrap(30), "f1", np.arange(150) // 5),
    ],
    ids=["error", "auc", "groups"],
)
def test_the_verdict_the_table_the_pairs_and_the_picture_agree(plan, measure, groups):
    ruled_out = 0
    for seed in range(12):
        X, y = two_classes(150, 3, 0.7, seed=seed)
        found = mf.compare(MODELS, X, y, plan, seed, measure=measure, groups=groups)
        contenders, table = found.contenders, found.table
        clear = (table["difference_low"] > 0) | (table["difference_high"] < 0)
        assert contenders == list(table.index[~clear]) == list(table.index[table["contender"]])
        assert contenders[0] == found.best == found.selected.name
        assert contenders[1:] == [gap.first for gap in ranked_pairs(found) if not gap.is_clear]
        assert (f"cannot tell it from {', '.join(contenders[1:])}." in found.verdict) == bool(
            contenders[1:]
        )
        for first, second, *_, verdict in found.pairs.itertuples(index=False):
            if verdict.endswith("is better"):
                assert (second if verdict == f"{first} is better" else first) not in contenders
            if found.best in (first, second):
                assert (verdict == "cannot tell") == ({first, second} <= set(contenders))
        ruled_out += clear.sum()
    assert 0 < ruled_out < 12 * 4


def test_the_winner_of_a_grid_on_noise_is_corrected_to_chance():
    grid = mf.Grid(mf.NeighborsClassifier(metric="identity"), {"k": [1, 3, 5, 7, 11, 15, 21]})
    runs = [mf.compare(grid, *two_classes(60, 4, 0, seed=s), mf.KFold(5, 3)) for s in range(40)]
    assert np.mean([run[run.best].error for run in runs]) < 0.465
    assert np.mean([run.selected.error for run in runs]) == pytest.approx(0.5, abs=0.025)
    assert sum(run.selected.interval[0] <= 0.5 <= run.selected.interval[1] for run in runs) >= 37
    assert f"expect {runs[0].selected.error:.1%}" in runs[0].verdict


def test_the_correction_equals_a_plain_bootstrap_of_the_losses():
    rng = np.random.default_rng(0)
    losses = rng.exponential(size=(5, 600))
    means, scores = losses.mean(axis=1), []
    for rows in rng.integers(600, size=(2000, 600)):
        scores.append(np.delete(losses[losses[:, rows].mean(axis=1).argmin()], rows).mean())
    weight = np.full(losses.shape, 1 / 600)
    found = winners_optimism(means - means.min(), weight * (losses - means[:, None]), weight, 0)
    assert found == pytest.approx(np.mean(scores) - means.min(), rel=0.2)


@pytest.mark.parametrize("measure", ["error", "auc", "sensitivity", "mcc"])
def test_a_clear_winner_needs_no_correction_and_a_lone_model_has_none(measure):
    X, y = two_classes(200, 2, 2)
    models = {"chance": DummyClassifier(), "lda": LDA}
    found = mf.compare(models, X, y, mf.KFold(5, 2), measure=measure)
    assert found.contenders == ["lda"]
    assert found.selected.error == pytest.approx(found["lda"].error)
    assert found.selected.interval == pytest.approx(found["lda"].interval)
    alone = mf.compare({"lda": LDA, "broken": mf.LinearDiscriminant([1, 1, 1])}, X, y)
    assert (alone.contenders, alone.selected) == (["lda"], None)


def test_the_verdict_follows_the_seed_and_survives_saving(tmp_path):
    X, y = two_classes(80, 3, 0.7)
    first, again = (mf.compare(MODELS, X, y, mf.KFold(5, 2), 3) for _ in range(2))
    mf.save(again, tmp_path / "saved")
    loaded = mf.load(tmp_path / "saved")
    for name in ("selected", "shortfalls", "contenders", "method", "verdict"):
        assert getattr(loaded, name) == getattr(first, name)
    assert "Hsu" in first.method


def test_a_comparison_that_was_saved_without_shortfalls_reads_its_pairs():
    found = mf.compare(MODELS, *two_classes(200, 3, 1.0), mf.KFold(5, 2))
    old = replace(found, shortfalls={}, selected=None, method="")
    unclear = [name for name in old.ranking if not old.difference(name, old.best).is_clear]
    assert old.contenders == unclear
    assert "Correct" not in repr(old)


@pytest.mark.parametrize(
    ("measure", "text"), [("error", "+0.004% to +5.0%"), ("brier", "+0.00004 to +0.050")]
)
def test_rounding_never_hides_that_an_interval_leaves_out_zero(measure, text):
    found = mf.compare({"lda": LDA}, *two_classes(40, 2, 1.0), mf.KFold(4, 1), measure=measure)
    assert Scale(found).span(0.00004, 0.05, "+") == text


def test_a_simulation_has_contenders_and_a_corrected_winner():
    models = {name: MODELS[name] for name in ("timid", "lda", "qda")}
    found = mf.compare(models, plan=mf.Simulation(mf.Normal([[0, 0], [1, 1]]), (15, 15), 200))
    assert found.contenders == ["lda"]
    assert found.selected.error == pytest.approx(found["lda"].error)


def test_models_that_fail_on_the_same_fits_are_paired_together(monkeypatch):
    """Row 0 alone gives the last column any spread within a class."""
    X, y = two_classes(60, 2, 1.0)
    X = np.c_[X, y + (np.arange(60) == 0)]
    strict = {f"strict {k}": mf.LinearDiscriminant([1, k], shrinkage=0) for k in range(1, 9)}
    calls, paired = [], standard.loss_contrasts
    monkeypatch.setattr(standard, "loss_contrasts", lambda each: calls.append(1) or paired(each))
    found = mf.compare({"lda": LDA, "1-nn": MODELS["1-nn"], **strict}, X, y, mf.KFold(4, 2))
    assert len(calls) == 3
    two = mf.compare({"1-nn": MODELS["1-nn"], "s": strict["strict 2"]}, X, y, mf.KFold(4, 2))
    assert found.difference("1-nn", "strict 2")[2] == pytest.approx(two.differences[0][2])
    assert np.isfinite([*found.selected.interval, *found.pairs["low"]]).all()
