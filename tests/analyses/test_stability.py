"""Stability's predictions, coefficients and selections are those of real fits on the samples."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import manyfit as mf
from manyfit_kernels import get_backend
from support import three_classes, two_classes

NOISE, y = two_classes(80, 5)
X = NOISE + np.outer(y, [1.5, 0.6, 0.3, 0, 0])
LDA = mf.LinearDiscriminant()


def samples(count, rows=80):
    counts = get_backend().bootstrap_counts(0, np.arange(count, dtype=np.uint32), rows, None)
    return [np.repeat(np.arange(rows), each) for each in np.asarray(counts)]


def check_against_real_fits(steps, x, labels, weights=None, **options):
    model = make_pipeline(*steps)
    found = mf.stability(model, x, labels, 6, sample_weight=weights, n_jobs=1, **options)
    for b, rows in enumerate(samples(6, len(x))):
        given = {} if weights is None else {f"{model.steps[-1][0]}__sample_weight": weights[rows]}
        real = clone(model).fit(x[rows], labels[rows], **given)
        assert_allclose(found.predictions[b], real.predict_proba(x), atol=1e-8)
        masks = [step.get_support() for _, step in real.steps if hasattr(step, "get_support")]
        chosen = masks[0] if masks else np.ones(x.shape[1], bool)
        last = getattr(real[-1], "best_estimator_", real[-1])
        if hasattr(last, "coef_"):
            assert_allclose(found.coefficients[b][:, chosen], last.coef_, atol=1e-8)
            assert not found.coefficients[b][:, ~chosen].any()
        else:
            assert found.coefficients is None
        if hasattr(last, "coef_"):
            chosen[chosen] = last.coef_.any(axis=0)
        assert_array_equal(found.selected[b], chosen)
    return found


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(), LDA],
        [mf.LinearDiscriminant([1, 3], covariance="diagonal")],
        [mf.StepwiseSelector(), LDA],
        [SelectKBest(k=2), mf.QuadraticDiscriminant()],
        [SelectKBest(k=2), mf.LinearRegressionClassifier()],
        [SelectKBest(k=2), LogisticRegression()],
        [mf.LogisticClassifier(0.05, l1_ratio=1)],
        [mf.PLSClassifier(2)],
        [mf.Tuned(LDA, {"shrinkage": [0.1]})],
    ],
    ids=repr,
)
@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(80) % 3], ids=["plain", "weighted"])
def test_the_refits_equal_real_fits(steps, weights):
    check_against_real_fits(steps, X, y, weights)


def test_gaps_three_classes_and_either_backend(backend):
    rows, labels = three_classes()
    rows[::7, 1] = np.nan
    steps = [SimpleImputer(), SelectKBest(k=2), LDA]
    found = check_against_real_fits(steps, rows, labels, backend=backend)
    assert found.column_table.index.names == ["class", "column"]
    assert_allclose(found.table["prediction"], found.original.max(axis=1))


def test_twin_columns_are_told_apart():
    check_against_real_fits([SelectKBest(k=3), mf.NeighborsClassifier(3)], X[:, [0, 1, 0, 2]], y)


def test_the_tables_summarise_the_refits(tmp_path):
    frame, model = pd.DataFrame(X, columns=list("abcde")), make_pipeline(mf.StepwiseSelector(), LDA)
    with ThreadPoolExecutor(1) as executor:
        found = mf.stability(model, frame, y, 200, positive=0, threshold=0.2, executor=executor)
    risk, others = clone(model).fit(frame, y).predict_proba(frame)[:, 0], found.predictions[..., 0]
    assert_allclose(found.table["mape"], abs(others - risk).mean(axis=0))
    assert_allclose(found.table["high"], np.quantile(others, 0.975, axis=0))
    assert_allclose(found.table["changed"], ((others >= 0.2) != (risk >= 0.2)).mean(axis=0))
    shares = found.column_table["selected"]
    assert shares["a"] == 1
    assert 0 < shares["e"] < 0.7
    mf.save(found, tmp_path / "s")
    assert repr(mf.load(tmp_path / "s")) == repr(found)


def test_repeating_the_rows_does_not_make_a_model_look_stable():
    rows = np.repeat(np.arange(80), 6)
    apart, grouped, copied = (
        mf.stability(LDA, X[rows], y[rows], 100, groups=groups).table["mape"].mean()
        for groups in (np.arange(480), rows, None)
    )
    assert copied == pytest.approx(grouped)
    assert grouped > 2 * apart


@pytest.mark.parametrize("lasso", [Lasso(0.15), mf.LinearRegressor(0.15, l1_ratio=1)], ids=repr)
def test_a_lasso_selects_by_its_zeros(lasso):
    target = 2 * X[:, 0] + two_classes(80, 1, seed=1)[0][:, 0]
    found = mf.stability(lasso, X, target, 8, n_jobs=1)
    real = [clone(lasso).fit(X[rows], target[rows]) for rows in samples(8)]
    assert_allclose(found.coefficients, [each.coef_ for each in real], atol=1e-8)
    assert_allclose(found.predictions, [each.predict(X) for each in real], atol=1e-8)
    assert_array_equal(found.selected, found.coefficients != 0)
    assert not found.selected.all()


def test_a_network_selects_the_inputs_that_survive():
    model = mf.NeuralClassifier(2, elimination=0.03, random_state=0)
    found = mf.stability(model, X, y, 10)
    assert found.selected[:, 0].all()
    assert not found.selected[:, 3:].all()


def test_encoded_columns_keep_their_names_when_a_sample_lacks_a_level():
    frame = pd.DataFrame({"x": X[:, 0], "soil": ["rare", *np.where(X[1:, 1] > 0, "clay", "sand")]})

    def model(unknown):
        encode = OneHotEncoder(handle_unknown=unknown), ["soil"]
        steps = make_column_transformer(
            encode, remainder="passthrough", verbose_feature_names_out=False
        )
        return make_pipeline(steps, RidgeClassifier())

    found, drawn = (
        mf.stability(model("ignore"), frame, y, 8, n_jobs=1),
        [0 in s for s in samples(8)],
    )
    assert found.columns == ("soil_clay", "soil_rare", "soil_sand", "x")
    assert found.selected[:, 1].tolist() == drawn
    assert set(found.predictions.ravel()) == {0, 1}
    with pytest.warns(FitFailedWarning, match=f"{8 - sum(drawn)} of 8 fits failed"):
        assert len(mf.stability(model("error"), frame, y, 8, n_jobs=1).predictions) == sum(drawn)


@pytest.mark.parametrize("last", [LDA, LogisticRegression()], ids=["batched", "real fits"])
@pytest.mark.parametrize("selectors", [[], [SelectKBest(k=3)]], ids=["all", "selected"])
def test_components_have_no_column_coefficients(selectors, last):
    found = mf.stability(make_pipeline(*selectors, PCA(2), last), X, y, 4, n_jobs=1)
    assert found.coefficients is None
    assert found.columns == ("x0", "x1", "x2", "x3", "x4")
    assert found.selected.sum(axis=1).tolist() == [3 if selectors else 5] * 4


def test_a_tuned_pipeline_reports_the_columns_of_the_fit_that_it_chose():
    tuned = mf.Tuned(make_pipeline(SelectKBest(), LDA), {"selectkbest__k": [1, 2]})
    found = mf.stability(tuned, X, y, 4, n_jobs=1)
    assert found.selected[:, 0].all()
    assert found.selected.sum(axis=1).max() <= 2


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="take at most 1,677,721 replicates"):
        mf.stability(LDA, X, y, 10**7)
    with pytest.raises(ValueError, match="only one class"):
        mf.stability(LDA, X, 0 * y)
    with pytest.raises(ValueError, match=r"could not be fitted.*singular"):
        mf.stability(mf.LinearDiscriminant(shrinkage=0), np.c_[X, y], y)


def test_a_wide_table_prints_the_columns_that_are_selected_most():
    wide = two_classes(80, 40)[0]
    wide[:, 37] += 3 * y
    found = mf.stability(make_pipeline(SelectKBest(k=2), mf.QuadraticDiscriminant()), wide, y, 20)
    rows = [line.split()[0] for line in repr(found).splitlines() if line.startswith("x")]
    assert (rows[0], len(rows)) == ("x37", 20)
