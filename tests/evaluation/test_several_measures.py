"""Every measure against scikit-learn's, several in one run, the positive class and thresholds."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold, cross_val_predict

import manyfit as mf
from manyfit.base.batch import Outcome
from manyfit.base.measures import MEASURES
from support import three_classes, two_classes

X, codes = two_classes(120, 3, 0.7)
y = np.array(["ill", "well"])[codes]
TARGET = 1e6 + X @ [1, 2, 0] + two_classes(120, 1, seed=1)[0][:, 0]
WEIGHTS = np.random.default_rng(3).gamma(2.0, 1 + codes)
SPLITS = list(KFold(4, shuffle=True, random_state=0).split(X))
LDA = mf.LinearDiscriminant()
RATES = ["sensitivity", "specificity", "ppv", "npv", "f1"]
CALIBRATION = ["calibration_slope", "calibration_intercept"]


def expected(truth, said, risk, w=None):
    """From whether each row is positive, whether it was called so, and its posterior."""
    odds, w = logit(risk), np.ones(len(truth)) if w is None else w
    recalibrated = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    return {
        "sensitivity": metrics.recall_score(truth, said, sample_weight=w),
        "specificity": metrics.recall_score(~truth, ~said, sample_weight=w),
        "ppv": metrics.precision_score(truth, said, sample_weight=w),
        "npv": metrics.precision_score(~truth, ~said, sample_weight=w),
        "f1": metrics.f1_score(truth, said, sample_weight=w),
        "mcc": metrics.matthews_corrcoef(truth, said, sample_weight=w),
        "brier": metrics.brier_score_loss(truth, risk, sample_weight=w),
        "calibration_slope": recalibrated.fit(odds[:, None], truth, w).coef_.item(),
        "calibration_intercept": brentq(lambda a: w @ (truth - expit(a + odds)), -9, 9),
    }


def check(result, wanted):
    assert result.table["estimate"].to_dict() == pytest.approx(wanted, rel=1e-7, abs=1e-9)
    assert list(result.table.index) == list(wanted)
    low, estimate, high = result.table[["low", "estimate", "high"]].to_numpy().T
    assert ((low < estimate) & (estimate < high)).all()


def test_the_measures_of_a_classifier_equal_scikit_learns(backend):
    risk = cross_val_predict(LDA, X, y, cv=SPLITS, method="predict_proba")[:, 1]
    wanted = expected(y == "well", risk > 0.5, risk)
    result = mf.evaluate(LDA, X, y, SPLITS, backend=backend, measure=list(wanted))
    check(result, wanted)
    assert (result.measure, result.positive) == ("sensitivity", "well")
    assert [result.error, *result.interval] == result.table.iloc[0].tolist()


def test_weights_the_positive_class_and_a_threshold_reach_every_measure():
    fitted = {"method": "predict_proba", "params": {"sample_weight": WEIGHTS}}
    risk = cross_val_predict(LDA, X, y, cv=SPLITS, **fitted)[:, 0]
    wanted = expected(y == "ill", risk >= 0.2, risk, WEIGHTS)
    options = {"positive": "ill", "threshold": 0.2, "sample_weight": WEIGHTS}
    result = mf.evaluate(LDA, X, y, SPLITS, measure=list(wanted), **options)
    check(result, wanted)
    assert "ill, predicted when its probability is at least 0.2" in repr(result)


def test_priors_give_the_predictive_values_at_that_prevalence():
    risk = cross_val_predict(LDA, X, y, cv=SPLITS, method="predict_proba")[:, 1]
    wanted = expected(y == "well", risk > 0.5, risk, np.where(codes, 1.0, 9.0))
    check(mf.evaluate(LDA, X, y, SPLITS, measure=list(wanted), priors=[9, 1]), wanted)


def test_one_of_three_classes_is_set_against_the_rest():
    (rows, labels), plan = three_classes(), mf.LeaveOneOut()
    risk = mf.leave_one_out_proba(LDA, rows, labels)
    wanted = expected(labels == 1, risk.argmax(axis=1) == 1, risk[:, 1])
    del wanted["brier"]
    wanted["mcc"] = metrics.matthews_corrcoef(labels, risk.argmax(axis=1))
    check(mf.evaluate(LDA, rows, labels, plan, measure=list(wanted), positive=1), wanted)
    with pytest.raises(ValueError, match="say which is positive: one of 0, 1, 2"):
        mf.evaluate(LDA, rows, labels, measure=["error", "ppv"])


@pytest.mark.parametrize("w", [None, WEIGHTS], ids=["plain", "weighted"])
def test_the_measures_of_a_regressor_equal_scikit_learns(w):
    said = cross_val_predict(Ridge(), X, TARGET, cv=SPLITS, params={"sample_weight": w})
    wanted = {
        "r2": metrics.r2_score(TARGET, said, sample_weight=w),
        "rmse": metrics.root_mean_squared_error(TARGET, said, sample_weight=w),
        "mae": metrics.mean_absolute_error(TARGET, said, sample_weight=w),
        "squared_error": metrics.mean_squared_error(TARGET, said, sample_weight=w),
        "calibration_slope": np.polyfit(said - 1e6, TARGET, 1, w=w if w is None else w**0.5)[0],
        "calibration_intercept": np.average(TARGET - said, weights=w),
    }
    result = mf.evaluate(Ridge(), X, TARGET, SPLITS, measure=list(wanted), sample_weight=w)
    check(result, wanted)
    assert_allclose(result.table.loc["rmse"] ** 2, result.table.loc["squared_error"])
    assert_allclose(result.row_losses, (said - TARGET) ** 2)


def test_the_no_information_absolute_error_pairs_every_answer_with_every_target():
    said, w = Ridge().fit(X, TARGET).predict(X), WEIGHTS / WEIGHTS.sum()
    found = MEASURES["mae"].chance(TARGET, Outcome(said[None], None), w, w)
    assert found == pytest.approx(w @ abs(said[:, None] - TARGET) @ w)


@pytest.mark.parametrize(
    "plan",
    [
        mf.Bootstrap(60),
        mf.KFold(5, 2),
        mf.Holdout(0.4, 1),
        mf.LeaveOneOut(),
        mf.LearningCurve([0.4, 0.7], 5),
        mf.Permutation(9, mf.KFold(3, 2)),
    ],
    ids=str,
)
def test_a_measure_is_the_same_in_company_as_alone(plan, tmp_path):
    names, groups = ["error", "brier", *RATES, "mcc", *CALIBRATION], np.arange(120) // 3
    run = partial(mf.evaluate, LDA, X, y, plan, groups=groups)
    together, resumed = (run(measure=names, checkpoint=tmp_path / "c") for _ in "12")
    assert repr(together) == repr(resumed)
    assert np.isfinite(together.table).all(axis=None)
    for name in ("brier", "npv", "mcc"):
        assert run(measure=name).by_measure[name] == pytest.approx(together.by_measure[name])
    for change in ({"threshold": 0.3}, {"positive": "ill"}, {"measure": names[:-1]}):
        with pytest.raises(ValueError, match="differs in its measure"):
            run(**{"measure": names} | change, checkpoint=tmp_path / "c")


def test_a_metric_function_gets_the_labels_and_the_output_that_it_wants():
    risk = cross_val_predict(LDA, X, y, cv=SPLITS, method="predict_proba")[:, 0]
    said = np.where(risk > 0.5, "ill", "well")
    wanted = {
        "fbeta_score": metrics.fbeta_score(y, said, beta=2, pos_label="ill"),
        "average_precision_score": metrics.average_precision_score(y, risk, pos_label="ill"),
        "log_loss": metrics.log_loss(y, 1 - risk),
        "metric": np.sum((y == "ill") & (said == "ill")) / 10,
        "top_loss": np.mean(y != said),
    }

    def top(truth, answers):
        return np.mean(truth != answers)

    functions = [
        partial(metrics.fbeta_score, beta=2),
        metrics.average_precision_score,
        metrics.log_loss,
        lambda truth, answers: 12 * np.mean((truth == "ill") & (answers == "ill")),
        metrics.make_scorer(top, greater_is_better=False),
    ]
    check(mf.evaluate(LDA, X, y, SPLITS, measure=functions, positive="ill"), wanted)


def test_a_metric_function_ranks_models_and_permutations_as_the_named_measure_does(monkeypatch):
    monkeypatch.setattr("manyfit.engine.jobs.chunk_size", lambda *_: 4)  # This divides rounds.
    models, plan = (
        {"timid": clone(LDA).set_params(priors=[99, 1]), "lda": LDA},
        mf.Permutation(9, mf.KFold(3, 2)),
    )
    named, function = (
        mf.compare(models, X, codes, plan, measure=each) for each in ("f1", metrics.f1_score)
    )
    assert function.contenders == named.contenders == ["lda"]
    assert_allclose(function["lda"].permuted, named["lda"].permuted)
    assert function["lda"].p_value == 0.1
    assert_allclose(function["lda"].interval, named["lda"].interval, atol=0.04)


def total_cost(truth, answers):
    return np.mean((truth != answers) * np.where(truth == "ill", 5, 1))


def hits(truth, answers):
    return np.mean(truth == answers)


def brier_score(truth, y_prob, pos_label):
    return np.mean(((truth == pos_label) - y_prob) ** 2)


@pytest.mark.parametrize(
    ("function", "name"),
    [(total_cost, "total_cost_loss"), (hits, "hits"), (brier_score, "brier_score_loss")],
)
def test_a_users_function_ranks_the_better_model_first_whatever_its_name(function, name):
    models = {"guess": DummyClassifier(), "lda": LDA}
    found = mf.compare(models, X, y, SPLITS, measure=function, positive="ill")
    assert (found.best, found.measure) == ("lda", name)


def test_a_users_function_ranks_regressors_whatever_its_name():
    def mape(truth, predicted):
        return np.mean(abs(predicted / truth - 1))

    def correlation(truth, predicted):
        return np.corrcoef(truth, predicted)[0, 1]

    models = {"flat": Ridge(1e6), "ridge": Ridge()}
    for function in (mape, correlation):
        found = mf.compare(models, X, 50 + X.sum(axis=1), mf.KFold(3, 1), measure=function)
        assert found.best == "ridge"


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_signed_error_has_no_better_end_and_keeps_its_name(sign):
    def mean_error(truth, predicted):
        return sign * np.mean(truth - predicted)

    assert mf.evaluate(Ridge(), X, X[:, 0] ** 2, SPLITS, measure=mean_error).measure == "mean_error"


def test_a_loss_that_reads_the_wrong_class_s_probability_is_refused():
    def risk_loss(truth, y_prob):
        return np.mean(((truth == "ill") - y_prob) ** 2)

    with pytest.raises(ValueError, match=r"named like a loss.*pos_label"):
        mf.evaluate(LDA, X, y, SPLITS, measure=risk_loss, positive="ill")


@pytest.mark.parametrize("rows", [150, 3000])
def test_the_jackknife_of_a_function_finds_the_standard_error_of_a_mean(rows):
    x, noise = two_classes(rows, 2)[0].T
    model, measures = Ridge().fit(x[:, None], x), [metrics.mean_absolute_error]
    result = mf.validate(model, x[:, None], x + noise, measures)
    error = abs(x + noise - model.predict(x[:, None])).std() / rows**0.5
    plain = mf.validate(model, x[:, None], x + noise, "mae")
    assert np.diff(result.interval) == pytest.approx(np.diff(plain.interval), abs=0.8 * error)


def test_a_perfect_sensitivity_is_only_as_sure_as_its_few_positive_rows_allow():
    labels = np.arange(400) < 10
    rows = two_classes(400, 1)[0] + 12 * labels[:, None]
    table = mf.evaluate(LDA, rows, labels, measure=RATES).table
    assert (table["estimate"] == 1).all()
    assert (table.loc[["sensitivity", "ppv"], "low"] < 0.75).all()
    assert (table.loc[["specificity", "npv"], "low"] > 0.97).all()
    # At a prevalence of 1 in 1,000, a few false alarms in 390 would outnumber the true ones.
    assert mf.evaluate(LDA, rows, labels, measure="ppv", priors=[999, 1]).interval[0] < 0.2


def test_a_measure_that_has_no_value_says_why_and_spares_the_others():
    never = DummyClassifier(strategy="constant", constant="ill")
    result = mf.evaluate(never, X, y, SPLITS, measure=["error", "ppv", "calibration_slope"])
    assert result.table["estimate"].isna().tolist() == [False, True, True]
    assert "PPV is undefined: no row was called positive" in repr(result)
    with pytest.raises(ValueError, match="separate the classes completely"):
        mf.evaluate(LDA, X + 9 * codes[:, None], y, measure="calibration_slope")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": []}, "list of measures is empty"),
        ({"measure": ["auc", "auc"]}, "two of the measures are named 'auc'"),
        ({"measure": ["auc", "recall"]}, "unknown measure 'recall'; choose one of .*sensitivity"),
        ({"measure": "r2"}, "'r2' is for regressors"),
        ({"positive": 1}, r"unknown class 1; the classes are \['ill', 'well'\]"),
        ({"threshold": 20}, "threshold must be a number from 0 to 1"),
        ({"measure": ["error", "brier"]}, "Brier score needs a model with predict_proba"),
        ({"threshold": 0.2}, "a threshold needs a model with predict_proba"),
        ({"measure": "mcc", "plan": mf.NestedKFold()}, "NestedKFold needs a loss for each row"),
        ({"measure": "calibration_slope", "plan": mf.Permutation()}, "cannot rank models"),
        ({"measure": metrics.confusion_matrix}, "confusion_matrix gave 4 numbers"),
        ({"measure": metrics.mean_squared_error}, "the measure mean_squared_error failed"),
        ({"measure": lambda a, b: 0, "priors": [9, 1]}, "has no sample_weight"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        mf.evaluate(RidgeClassifier(), X, y, **{"plan": SPLITS} | options)
