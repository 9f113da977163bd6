"""Paired differences, failures, bad input, and how results are shown."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.stats import t
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import manyfit as mf
from support import three_classes

X, y = three_classes()
LDA, QDA = mf.LinearDiscriminant(), mf.QuadraticDiscriminant()


class Fragile(GaussianNB):
    """Fails whenever the table's first row is among its training rows."""

    def fit(self, rows, labels):
        if (rows == X[0]).all(axis=1).any():
            raise RuntimeError("<b>broke</b>")
        return super().fit(rows, labels)


def changed(value, where=(4, 1)):
    copy = X.astype(object if isinstance(value, str) else float)
    copy[where] = value
    return copy


def test_all_models_see_the_same_resamples():
    models = {
        "ours": mf.QuadraticDiscriminant(covariance="diagonal", ddof=0),
        "theirs": GaussianNB(),
    }
    comparison = mf.compare(models, X, y, mf.Bootstrap(30))
    assert_array_equal(comparison["ours"].votes, comparison["theirs"].votes)
    assert (
        comparison["ours"].estimates
        == mf.evaluate(models["ours"], X, y, mf.Bootstrap(30)).estimates
    )


def test_differences_are_paired_and_adjusted_for_their_number():
    models = {"majority": DummyClassifier(), "lda": LDA, "qda": QDA}
    each_row = [(np.delete(np.arange(60), row), [row]) for row in range(60)]
    comparison = mf.compare(models, X, y, 2 * each_row)
    gaps = comparison["lda"].row_losses - comparison["qda"].row_losses
    error = np.sqrt(1.4 * gaps.var() / 60 + 1 / 60**2)

    pairs = comparison.pairs.set_index(["first", "second"])

    gap, low, high = pairs.loc[("lda", "qda")].iloc[:3]
    assert [gap, (low + high) / 2] == pytest.approx([gaps.mean()] * 2)
    assert t.isf(0.025 / 2, 59) < (high - gap) / error < t.isf(0.025 / 3, 59)
    assert pairs["verdict"].tolist() == ["lda is better", "qda is better", "cannot tell"]
    assert comparison.table.index[-1] == "majority"
    assert comparison.table["difference"].iloc[0] == 0
    assert sorted(comparison.contenders) == ["lda", "qda"]
    assert comparison.selected.error > comparison[comparison.best].error
    assert "better than majority" in comparison.verdict
    assert "cannot tell" in comparison.verdict


def test_the_highest_auc_is_the_best():
    comparison = mf.compare(
        {"majority": DummyClassifier(), "lda": LDA}, X, y, mf.KFold(5, 2), measure="auc"
    )
    assert comparison.best == "lda"
    assert comparison["majority"].error == pytest.approx(0.5)
    assert comparison.pairs["high"].item() < 0
    assert comparison.pairs["verdict"].item() == "lda is better"


def test_a_model_that_fails_is_reported_and_the_others_go_on():
    singular = changed(0, (y == 0, 2))
    models = {
        "bad setting": mf.LinearDiscriminant(priors=[1, 1]),
        "always": mf.QuadraticDiscriminant(shrinkage=0),
        "foreign": SVC(C=-1),
        "lda": LDA,
    }
    comparison = mf.compare(models, singular, y, mf.KFold(4, 2))
    assert comparison.best == "lda"
    assert comparison["lda"].error == mf.evaluate(LDA, singular, y, mf.KFold(4, 2)).error
    assert "priors" in comparison["bad setting"].failure
    assert "class 0 is singular at column 2" in comparison["always"].failure
    assert "'C' parameter" in comparison.verdict
    assert comparison.table["failed"].to_dict() == {
        "lda": 0,
        "bad setting": 0,
        "always": 8,
        "foreign": 8,
    }
    assert comparison.pairs.empty


def test_failed_replicates_are_counted_and_left_out():
    with pytest.warns(FitFailedWarning, match="6 of 8 fits failed .* RuntimeError: <b>broke"):
        result = mf.evaluate(Fragile(), X, y, mf.KFold(4, 2), per_replicate=True)
    assert np.isnan(result.replicate_values).sum() == 6
    assert result.error == pytest.approx(np.nanmean(result.replicate_values))


def test_failed_replicates_of_a_batch_leave_their_neighbours_alone(backend):
    """Row 0 alone gives the column any spread within a class."""
    models = {"strict": mf.LinearDiscriminant(shrinkage=0), "lenient": LDA}
    rows = np.c_[X[:, :2], y + (np.arange(60) == 0)]
    strict, lenient = mf.compare(
        models, rows, y, mf.KFold(4, 1), backend=backend, per_replicate=True
    ).values()
    fitted = ~np.isnan(strict.replicate_values)
    assert strict.fits.failed == lenient.fits.regularised == 4 - fitted.sum() == 1
    assert_array_equal(strict.replicate_values[fitted], lenient.replicate_values[fitted])


def test_regularised_fits_widen_the_interval_unless_the_fit_on_all_rows_is_one_of_them():
    def run(size):
        rows = np.random.default_rng(0).normal(size=(2 * size, 9))
        return mf.evaluate(QDA, rows, np.arange(2 * size) % 2)

    alike, unlike = run(9), run(10)
    assert alike.fits.regularised == unlike.fits.regularised == 100
    assert np.ptp(unlike.interval) > 1.3 * np.ptp(alike.interval)
    assert "is widened" in repr(unlike)
    assert "is widened" not in repr(alike)


def test_without_a_fit_on_all_rows_the_bootstrap_reports_out_of_bag():
    result = mf.compare({"fragile": Fragile()}, X, y, mf.Bootstrap(20))["fragile"]
    assert result.estimates == {"out_of_bag": result.error}
    assert "fit on all rows failed" in repr(result)


def test_a_model_that_always_fails_is_not_run_to_the_end():
    with pytest.raises(ValueError, match=r"all \d+,\d\d\d fits failed: .* class 0 is singular"):
        mf.evaluate(
            mf.QuadraticDiscriminant(shrinkage=0),
            changed(0, (y == 0, 2)),
            y,
            mf.Bootstrap(10**9),
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": changed(np.nan)}, "NaN at row 4, column 1"),
        (
            {"X": pd.DataFrame(changed(np.inf), columns=list("abc"))},
            "infinity at row 4, column 'b'",
        ),
        (
            {"X": pd.DataFrame(changed("n/a"), columns=list("abc"))},
            "column 'b' of X is not numeric",
        ),
        ({"X": changed(np.nan), "model": SVC()}, "NaN"),
        ({"X": X + 1j}, "not numeric"),
        ({"X": X[:, 0]}, r"shape \(60,\)"),
        ({"X": [[1, 2], [3]], "y": [0, 1]}, "unequal lengths"),
        ({"X": sparse.csr_array(X)}, "sparse"),
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"y": y[:-1]}, "unequal lengths"),
        ({"y": 0 * y}, "only one class"),
        ({"y": None}, "y is None"),
        ({"y": X[:, 0]}, "continuous"),
        ({"model": mf.LinearDiscriminant}, "brackets"),
        ({"model": "lda"}, "scikit-learn estimator"),
        ({"model": mf.LinearDiscriminant(priors=[0.5, 0.5])}, "priors"),
        ({"model": mf.LinearDiscriminant(backend="tpu")}, "unknown backend 'tpu'"),
        ({"model": mf.Tuned(SVC(), {"C": [-1]})}, "'C' parameter"),
        ({"model": mf.Tuned(LDA, {"depth": [1]})}, "depth"),
        ({"model": SVC(), "measure": "brier"}, "predict_proba"),
        ({"model": LinearRegression(), "measure": "auc"}, "regressor"),
        ({"backend": "cuda"}, "unknown backend 'cuda'"),
        ({"plan": 10}, "unknown plan"),
        ({"plan": mf.KFold}, "brackets"),
        ({"plan": mf.KFold(61)}, "61 folds of 60 rows"),
        ({"plan": mf.KFold(10, 2**30)}, "limit"),
        ({"plan": mf.Counts(np.eye(5))}, "5 columns"),
        ({"plan": mf.Counts([np.arange(60) % 2]), "groups": y}, "split a group"),
        ({"plan": [([0, 1, 30], [1, 2])]}, "also trains on"),
        ({"plan": [([0, 30], [1])], "groups": y}, "both sides"),
        ({"plan": [([0, 30], [99])]}, "indices into the 60 rows"),
        ({"plan": mf.LearningCurve([60])}, "none to test"),
        ({"plan": mf.LeaveOneOut(), "measure": "auc"}, "use KFold"),
        ({"plan": mf.Simulation(mf.Normal([[0], [1]]), (5, 5))}, "no X or y"),
        ({"groups": [1, 2]}, "each of 60 rows"),
        ({"groups": [None] * 60}, "missing"),
        ({"groups": np.zeros(60)}, "one group"),
        ({"measure": "f2"}, "unknown measure 'f2'"),
        ({"measure": "cost"}, "needs costs"),
        ({"costs": [[0, 1], [1, 0]]}, "costs has shape"),
        ({"random_state": -1}, "random_state"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"executor": "cluster"}, "executor"),
        ({"progress": "loud"}, "progress"),
        ({"checkpoint": True}, "path"),
    ],
)
def test_bad_input_is_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        mf.evaluate(**({"model": LDA, "X": X, "y": y, "plan": mf.KFold(3, 1)} | changes))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mf.Bootstrap(0), "replicates"),
        (lambda: mf.Bootstrap(10.5), "replicates"),
        (lambda: mf.KFold(1), "folds"),
        (lambda: mf.Holdout(0.6, validation=0.4), "under 1"),
        (lambda: mf.Counts([[1, -1]]), "negative"),
        (lambda: mf.Counts([[0.5, 0]]), "whole"),
        (lambda: mf.Counts([[1, 1]]), "no row out"),
        (lambda: mf.Counts([[1, 0], [0, 0]]), "replicate 1"),
        (lambda: mf.Permutation(9, mf.Bootstrap()), "KFold"),
        (lambda: mf.Normal([[0, 0]], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: mf.Simulation(mf.Normal([[0], [1]]), (5, 5, 5)), "3 sizes"),
        (lambda: mf.Grid(LDA, {"shrinkage": 0.5}), "lists of values"),
        (lambda: mf.compare({}, X, y), "at least one"),
        (lambda: mf.compare({"a": LDA, "b": LinearRegression()}, X, y), "mix"),
        (lambda: mf.compare({"a": LDA, "b": QDA}, changed(np.nan), y), "no model .* NaN"),
    ],
)
def test_bad_plans_and_models_are_refused_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_default_plan_fits_a_table_of_few_rows():
    assert mf.evaluate(LDA, X, y).plan == "10 x 10-fold cross-validation"
    assert mf.evaluate(LDA, X[::10].tolist(), y[::10].tolist()).fits.total == 60


def test_a_models_own_backend_wins_over_the_runs(backend):
    other = {"c": "jax", "jax": "c"}[backend]
    pytest.importorskip(f"manyfit_kernels.{other}")
    model = mf.LinearDiscriminant(backend=backend)
    assert mf.evaluate(model, X, y, mf.KFold(4, 1), backend=other).backend == backend


def test_users_text_stays_text_and_results_pickle():
    names = ["<script>a</script>", "b\x1b[2J"]
    comparison = mf.compare({names[0]: LDA, names[1]: Fragile()}, X, y, mf.KFold(4, 2))
    for shown in (comparison, *comparison.values()):
        assert "<script>" not in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
        assert "\x1b" not in repr(shown)
    assert "&lt;script&gt;" in comparison._repr_html_()
    assert repr(pickle.loads(pickle.dumps(comparison))) == repr(comparison)
