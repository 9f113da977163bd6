"""Survey weights, measures that are not means, and findings that no measure or failure may sway."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

import manyfit as mf
from manyfit.base import intervals
from manyfit.base.measures import MEASURES, Measure
from support import three_classes, two_classes

X, y = two_classes(90, 3, 0.8)
WEIGHTS = np.random.default_rng(3).gamma(1.0, 0.5 + y) * (np.arange(90) % 15 > 0)
SPLITS = list(StratifiedKFold(3, shuffle=True, random_state=0).split(X, y))
LDA = mf.LinearDiscriminant()
SCORERS = {
    "error": lambda truth, p, w: metrics.zero_one_loss(truth, p > 0.5, sample_weight=w),
    "balanced_error": lambda truth, p, w: (
        1 - metrics.balanced_accuracy_score(truth, p > 0.5, sample_weight=w)
    ),
    "brier": lambda truth, p, w: metrics.brier_score_loss(truth, p, sample_weight=w),
    "log_loss": lambda truth, p, w: metrics.log_loss(truth, p, sample_weight=w),
    "auc": lambda truth, p, w: metrics.roc_auc_score(truth, p, sample_weight=w),
}


@pytest.mark.parametrize("scale", [0.01, 30])
@pytest.mark.parametrize("measure", SCORERS)
@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(), LDA],
        [RobustScaler(quantile_range=(10, 90)), LDA],
        [mf.NeighborsClassifier()],
        [LogisticRegression()],
    ],
    ids=repr,
)
def test_weights_reach_the_fit_and_the_score(steps, measure, scale):
    (train, test), weights, model = SPLITS[0], scale * WEIGHTS, make_pipeline(*steps)
    given = {f"{model.steps[-1][0]}__sample_weight": weights[train]}
    posterior = clone(model).fit(X[train], y[train], **given).predict_proba(X[test])[:, 1]
    result = mf.evaluate(
        model, X, y, SPLITS[:1], sample_weight=weights, measure=measure, per_replicate=True
    )
    expected = SCORERS[measure](y[test], posterior, weights[test])
    assert_allclose([result.error, *result.distribution, *result.replicate_values], expected)


@pytest.mark.parametrize("measure", ["error", "auc", "brier"])
def test_whole_weights_give_the_estimates_of_repeated_rows(measure, backend):
    times = np.arange(90) % 3 + 1
    rows, options = np.repeat(np.arange(90), times), {"plan": mf.Bootstrap(40), "measure": measure}
    weighted = mf.evaluate(LDA, X, y, sample_weight=times, backend=backend, **options)
    repeated = mf.evaluate(LDA, X[rows], y[rows], groups=rows, **options)
    assert weighted.estimates == pytest.approx(repeated.estimates)
    assert_allclose(2 * weighted.confusion, repeated.confusion)


def test_a_weight_is_not_more_evidence_and_uneven_weights_are_less():
    plain, heavy, uneven = (
        np.diff(mf.evaluate(LDA, X, y, sample_weight=w).interval) for w in (None, 1000, WEIGHTS)
    )
    assert heavy == pytest.approx(plain, rel=0.02)
    assert uneven > 1.2 * plain


def test_weights_that_follow_the_class_leave_a_permutation_test_its_level():
    labels, plan = np.arange(60) % 4 == 0, mf.Permutation(19, mf.KFold(3, 1))
    p_values = [
        mf.evaluate(
            LDA, two_classes(60, 2, seed=s)[0], labels, plan, s, sample_weight=1 + 9 * labels
        ).p_value
        for s in range(80)
    ]
    assert np.mean(p_values) == pytest.approx(0.55, abs=0.1)


def test_weights_for_a_regressor_and_where_they_cannot_be_used():
    train, test = SPLITS[0]
    answers = Ridge().fit(X[train, 1:], X[train, 0], WEIGHTS[train]).predict(X[test, 1:])
    result = mf.evaluate(Ridge(), X[:, 1:], X[:, 0], SPLITS[:1], sample_weight=WEIGHTS)
    assert result.error == pytest.approx(
        np.average((answers - X[test, 0]) ** 2, weights=WEIGHTS[test])
    )
    with pytest.raises(ValueError, match="KNeighborsClassifier takes no sample_weight"):
        mf.evaluate(KNeighborsClassifier(), X, y, sample_weight=WEIGHTS)
    with pytest.raises(ValueError, match="negative at row 1"):
        mf.evaluate(LDA, X, y, sample_weight=np.r_[1, -1, np.ones(88)])


@pytest.fixture
def dice(monkeypatch):
    """The F1 score of class 1, added as a maintainer would add a measure: by one entry."""
    hits = Measure(
        "hits", "hits", intervals.gamma, lambda y, out, *_: 1.0 * (out.predicted + y == 2)
    )
    measure = Measure(
        *("dice", "Dice score", intervals.gamma),
        of=(hits, replace(MEASURES["error"])),
        statistic=lambda means: 2 * means[0] / (2 * means[0] + means[1]),
        higher_is_better=True,
    )
    monkeypatch.setitem(MEASURES, "dice", measure)


@pytest.mark.usefixtures("dice")
def test_a_measure_need_not_be_a_mean_of_row_losses(backend):
    answers = np.zeros(90, int)
    for train, test in SPLITS:
        answers[test] = LDA.fit(X[train], y[train]).predict(X[test])
    result = mf.evaluate(LDA, X, y, SPLITS, backend=backend, measure="dice", per_replicate=True)
    assert result.error == pytest.approx(metrics.f1_score(y, answers))
    by_fold = [metrics.f1_score(y[test], answers[test]) for _, test in SPLITS]
    assert_allclose(result.replicate_values, by_fold)
    assert result.error - 0.25 < result.interval[0] < result.error < result.interval[1] < 1
    assert "Dice score" in repr(result)


@pytest.mark.usefixtures("dice")
@pytest.mark.parametrize(
    "plan",
    [mf.Bootstrap(50), mf.Permutation(19), mf.LearningCurve([0.3, 0.8], 20), mf.LeaveOneOut()],
    ids=str,
)
def test_such_a_measure_works_under_every_plan(plan, tmp_path):
    models = {"lda": LDA, "timid": mf.LinearDiscriminant([300, 1])}
    found, again = (
        mf.compare(models, X, y, plan, measure="dice", checkpoint=tmp_path / "c") for _ in "12"
    )
    assert "It is better than timid" in found.verdict
    assert repr(found) == repr(again)
    assert found["lda"].error == pytest.approx(0.72, abs=0.1)


def test_auc_with_many_classes_and_tied_posteriors_equals_scikit_learns():
    labels = np.arange(400) % 40
    rows = two_classes(400, 2)[0] + np.c_[labels % 8, labels // 8]
    train, test = np.arange(240), np.arange(240, 400)
    model = KNeighborsClassifier(10)
    posterior = clone(model).fit(rows[train], labels[train]).predict_proba(rows[test])
    result = mf.evaluate(model, rows, labels, [(train, test)], measure="auc")
    assert result.error == pytest.approx(
        metrics.roc_auc_score(labels[test], posterior, multi_class="ovr")
    )
    assert (result.votes[test].argmax(axis=1) == posterior.argmax(axis=1)).all()


@pytest.mark.parametrize("plan", [mf.KFold(10, 2), mf.Bootstrap(30)], ids=str)
def test_no_model_wins_by_failing(plan):
    """The strict encoder fails whenever a rare level is held out, and those rows are hard."""
    (noise, labels), rare = (
        two_classes(200, 1),
        np.arange(200) < (8 if isinstance(plan, mf.KFold) else 3),
    )
    frame = pd.DataFrame({"x": noise[:, 0] + 6 * (labels - 0.5) * np.where(rare, -1, 1)})
    frame["lab"] = np.where(rare, np.arange(200).astype(str), "common")

    def model(unknown):
        encode = OneHotEncoder(handle_unknown=unknown)
        return make_pipeline(
            make_column_transformer((encode, ["lab"]), remainder="passthrough"),
            LogisticRegression(),
        )

    found = mf.compare({"strict": model("error"), "lenient": model("ignore")}, frame, labels, plan)
    assert found["strict"].error < found["lenient"].error
    assert found.difference("lenient", "strict").difference == pytest.approx(0, abs=1e-12)
    assert found.best == "lenient"
    assert "ranks first on the resamples where no model failed" in found.verdict


@pytest.mark.parametrize("groups", [None, np.arange(50) // 5], ids=["rows", "groups of one class"])
def test_a_cost_sweep_does_not_depend_on_the_measure(groups):
    rows, labels = (part[:50] for part in three_classes())
    first, *others = (
        mf.evaluate(
            LDA, rows, labels, mf.KFold(7, 2), groups=groups, measure=m, posteriors=True
        ).cost_sweep([1, 4])
        for m in ("error", "auc", "balanced_error", "brier")
    )
    for other in others:
        assert_allclose(other, first)


def test_a_result_says_when_costs_scored_the_answers_but_did_not_shape_them():
    costs = [[0, 1], [5, 0]]
    told = mf.Tuned(mf.LinearDiscriminant(costs=costs), {"ddof": [0, 1]})
    models = {"untold": LDA, "other": GaussianNB(), "told": make_pipeline(StandardScaler(), told)}
    found = mf.compare(models, X, y, SPLITS, costs=costs)
    assert ["the model did not know them" in repr(result) for result in found.values()] == [
        True,
        True,
        False,
    ]


def test_neighbours_with_many_classes_need_little_memory(monkeypatch):
    """At a fiftieth of the usual block, against 44 MB for all the candidates' sums at once."""
    monkeypatch.setattr("manyfit.base.batch._BLOCK_CELLS", 80_000)
    rows, labels = two_classes(2500, 3)[0], np.arange(2500) % 200
    tracemalloc.start()
    mf.NeighborsClassifier().fit(rows, labels).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
