"""Estimates and measures, against R, scikit-learn and plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binomtest
from sklearn import metrics, model_selection
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import manyfit as mf
from support import reference, shared_table, three_classes

RULES = {"lda": mf.LinearDiscriminant, "qda": mf.QuadraticDiscriminant}
COSTS = np.array([[0, 1, 2], [4, 0, 1], [1, 3, 0.5]])
SPLITTER = model_selection.StratifiedKFold(4, shuffle=True, random_state=1)


@pytest.mark.parametrize("rule", RULES)
def test_stored_resamples_give_the_estimates_of_r(rule, backend):
    stored, (X, y) = reference("bootstrap_exact_wine"), shared_table("wine.csv")
    expected, counts = stored[rule], np.array(stored["counts"])

    result = mf.evaluate(RULES[rule](), X, y, mf.Counts(counts), backend=backend)

    names = {"apparent": "apparent", "out_of_bag": "err1", ".632": "err632", ".632+": "err632plus"}
    for ours, theirs in names.items():
        assert result.estimates[ours] == pytest.approx(expected[theirs], abs=1e-12)
    assert result.error == result.estimates[".632+"]
    assert_allclose(result.row_losses, expected["err1_per_row"], atol=1e-12)
    predicted = np.array(expected["predicted"])
    votes = [((predicted == k) & (counts == 0)).sum(axis=0) for k in range(3)]
    assert_array_equal(result.votes[:, :3].T, votes)
    optimism = np.mean((1 - counts) * (predicted != result.y))
    assert result.estimates["optimism_corrected"] == pytest.approx(expected["apparent"] + optimism)
    assert result.distribution.mean() == pytest.approx(expected["oob_mean_of_replicates"])
    assert result.backend == backend


@pytest.mark.parametrize("name", ["wine", "iris", "glass", "pima_train", "ripley_train"])
def test_bootstrap_agrees_with_ipred_within_monte_carlo_error(name):
    X, y = shared_table(f"{name}.csv")
    for rule, expected in reference("bootstrap_ipred")["data"][name].items():
        result = mf.evaluate(RULES[rule](), X, y, mf.Bootstrap(10_000))
        # The reference is a mean of 10,000 replicates too. Err(1) weighs 0.632 or more in .632+.
        allowed = 4 * np.sqrt(2) * result.monte_carlo_error
        assert abs(result.error - expected["632plus"]["mean"]) < allowed
        assert abs(result.estimates["out_of_bag"] - expected["boot"]["mean"]) < allowed / 0.632


@pytest.mark.parametrize(
    "plan", [mf.Bootstrap(100), mf.KFold(5, 8), mf.Holdout(repeats=60)], ids=str
)
def test_monte_carlo_error_is_the_spread_between_seeds(plan):
    X, y = three_classes()
    results = [mf.evaluate(mf.LinearDiscriminant(), X, y, plan, seed) for seed in range(100)]
    spread = np.std([result.error for result in results], ddof=1)
    stated = np.sqrt(np.mean([result.monte_carlo_error**2 for result in results]))
    assert stated == pytest.approx(spread, rel=0.25)  # 3.5 standard errors of that spread


@pytest.mark.parametrize(
    ("measure", "scoring", "sign"),
    [
        ("error", metrics.make_scorer(metrics.zero_one_loss), 1),
        (
            "balanced_error",
            metrics.make_scorer(lambda *a: 1 - metrics.balanced_accuracy_score(*a)),
            1,
        ),
        ("cost", metrics.make_scorer(lambda truth, answer: COSTS[truth, answer].mean()), 1),
        ("log_loss", "neg_log_loss", -1),
        ("auc", "roc_auc_ovr", 1),
    ],
)
def test_measures_equal_scikit_learns(measure, scoring, sign, backend):
    X, y = three_classes()
    model = mf.LinearDiscriminant()
    folds = sign * model_selection.cross_val_score(model, X, y, cv=SPLITTER, scoring=scoring)

    result = mf.evaluate(
        model, X, y, SPLITTER, backend=backend, measure=measure, costs=COSTS, per_replicate=True
    )

    assert_allclose(result.replicate_values, folds, atol=1e-12)
    assert result.error == pytest.approx(folds.mean(), abs=1e-12)
    assert result.interval[0] < result.error < result.interval[1]


def test_two_class_measures_with_tied_scores_and_with_decision_values():
    X, y = (part[:40] for part in three_classes())
    for model, measure, scoring in [
        (mf.NeighborsClassifier(3), "brier", "neg_brier_score"),
        (SVC(), "auc", "roc_auc"),
        (GaussianNB(), "auc", "roc_auc"),
    ]:
        expected = model_selection.cross_val_score(
            model, X[:, :1].round(), y, cv=SPLITTER, scoring=scoring
        )
        result = mf.evaluate(model, X[:, :1].round(), y, SPLITTER, measure=measure)
        assert result.error == pytest.approx(abs(expected.mean()), abs=1e-12)


@pytest.mark.parametrize("measure", ["cost", "brier", "auc", "squared_error"])
def test_bootstrap_of_other_measures_equals_a_plain_loop(measure):
    X, y = three_classes()
    counts = np.random.default_rng(0).multinomial(60, np.full(60, 1 / 60), 5)
    model = LinearRegression() if measure == "squared_error" else GaussianNB()

    def value(fitted, truth, rows):
        if measure == "auc":
            return metrics.roc_auc_score(truth, fitted.predict_proba(X[rows]), multi_class="ovr")
        if measure == "brier":
            return ((fitted.predict_proba(X[rows]) - np.eye(3)[truth]) ** 2).sum(axis=1).mean()
        answer = fitted.predict(X[rows])
        return np.mean(COSTS[truth, answer] if measure == "cost" else (answer - truth) ** 2)

    everything, optimism = np.arange(60), []
    for rows in (np.repeat(everything, row) for row in counts):
        model.fit(X[rows], y[rows])
        optimism.append(value(model, y, everything) - value(model, y[rows], rows))
    apparent = value(model.fit(X, y), y, everything)
    no_signal = value(model, np.repeat(y, 60), np.tile(everything, 60))

    costs = COSTS if measure == "cost" else None
    found = mf.evaluate(model, X, y, mf.Counts(counts), measure=measure, costs=costs).estimates

    assert found["apparent"] == pytest.approx(apparent)
    assert found["optimism_corrected"] == pytest.approx(apparent + np.mean(optimism))
    share = 0.632 / (1 - 0.368 * (found["out_of_bag"] - apparent) / (no_signal - apparent))
    assert found[".632+"] == pytest.approx(share * found["out_of_bag"] + (1 - share) * apparent)


def test_confusion_rates_and_worst_rows_come_from_the_same_votes():
    X, y = three_classes()
    labels, model = np.array(["a", "b", "c"])[y], mf.QuadraticDiscriminant()
    answers = model_selection.cross_val_predict(model, X, labels, cv=SPLITTER)

    result = mf.evaluate(model, X, labels, SPLITTER, priors={"a": 2, "b": 1, "c": 1})

    assert_array_equal(result.confusion, metrics.confusion_matrix(labels, answers))
    precision, recall, *_ = metrics.precision_recall_fscore_support(labels, answers)
    assert_allclose(result.class_rates[["precision", "recall"]].T, [precision, recall])
    assert result.error == pytest.approx((1 - recall) @ [0.5, 0.25, 0.25])
    assert result.measures["balanced_error"] == pytest.approx(1 - recall.mean())
    worst = result.worst_rows(60)
    assert_array_equal(worst.index, np.flatnonzero(answers != labels))
    assert_array_equal(worst["mistaken_for"], answers[worst.index])


def test_votes_for_many_classes_and_large_counts():
    rng = np.random.default_rng(0)
    y = np.arange(160) % 40
    X, counts = rng.normal(size=(160, 2)) + y[:, None], rng.choice([0, 1, 40, 300], (33, 160))
    for matrix in (counts, counts.clip(max=40)):
        answers = np.array([mf.LinearDiscriminant().fit(X, y, row).predict(X) for row in matrix])
        result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.Counts(matrix))
        wrong = answers != y
        assert_allclose(result.row_losses, (wrong * (matrix == 0)).sum(0) / (matrix == 0).sum(0))
        optimism = result.estimates["optimism_corrected"] - result.estimates["apparent"]
        assert optimism == pytest.approx(wrong.mean() - np.average(wrong, weights=matrix))


def test_a_rejected_row_counts_as_an_error(backend):
    X, y = three_classes()
    result = mf.evaluate(mf.LinearDiscriminant(reject=0.8), X, y, SPLITTER, backend=backend)
    posteriors = mf.evaluate(mf.LinearDiscriminant(), X, y, SPLITTER, posteriors=True).posteriors
    assert result.error == pytest.approx(np.mean(posteriors[np.arange(60), y] < 0.8))
    assert result.class_rates["rejected"].mean() == pytest.approx(np.mean(posteriors.max(1) < 0.8))


def test_cost_sweep_equals_refitting_with_each_cost_matrix():
    X, y = three_classes()
    plan = mf.Bootstrap(50)
    sweep = mf.evaluate(mf.QuadraticDiscriminant(), X, y, plan, posteriors=True).cost_sweep(
        [0.25, 4], 1
    )
    for ratio, row in sweep.iterrows():
        costs = (1 - np.eye(3)) * np.array([[1], [ratio], [1]])
        measures = mf.evaluate(
            mf.QuadraticDiscriminant(costs=costs), X, y, plan, costs=costs
        ).measures
        assert row[list(measures)].to_dict() == pytest.approx(measures)
    assert sweep["missed"].is_monotonic_decreasing
    assert sweep["false_alarms"].is_monotonic_increasing


def test_roc_is_that_of_the_held_out_posteriors():
    X, y = three_classes()
    result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.LeaveOneOut(), posteriors=True)
    assert result.roc(0).area == pytest.approx(
        metrics.roc_auc_score(y == 0, result.posteriors[:, 0])
    )
    assert result.measures["log_loss"] == pytest.approx(metrics.log_loss(y, result.posteriors))
    with pytest.raises(ValueError, match="posteriors=True"):
        mf.evaluate(mf.LinearDiscriminant(), X, y).roc()


def test_interval_is_wilsons_if_no_refit_changes_an_answer():
    y = np.repeat([0, 1], 50)
    X = 100.0 * y[:, None] + np.random.default_rng(0).normal(size=(100, 1))
    X[::10] = 100 - X[::10]
    result = mf.evaluate(mf.LinearDiscriminant(), X, y)
    assert result.error == pytest.approx(0.1)
    assert_allclose(result.interval, binomtest(10, 100).proportion_ci(method="wilson"))


def test_votes_among_many_classes_are_tallied_alike_on_a_device():
    pytest.importorskip("jax")
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 12
    table = rng.normal(size=(12, 3))[labels] + rng.normal(size=(120, 3))
    model, plan = mf.LinearDiscriminant(reject=0.3), mf.Bootstrap(20)
    on_host, on_device = (
        mf.evaluate(model, table, labels, plan, backend=b) for b in ("auto", "jax")
    )
    assert on_device.confusion == pytest.approx(on_host.confusion, abs=1e-12)
    assert on_device.estimates == pytest.approx(on_host.estimates, abs=1e-12)
