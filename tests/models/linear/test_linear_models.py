"""Logistic and linear regression and PLS as estimators, and refitted in batches."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import RepeatedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import manyfit as mf
from manyfit.base.batch import Batch, Table
from manyfit.models.linear import stand_ins
from manyfit_kernels import get_backend
from support import two_classes

Logistic, Linear = mf.LogisticClassifier, mf.LinearRegressor
RARE = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [20, 18, 2]))
TABLES = {
    "overlapping": two_classes(60, 4, 0.7),
    "separable": two_classes(40, 3, 2.2),
    "wide": two_classes(24, 70, 0.4),
    "nearly wide": two_classes(30, 26, 0.4),
    "rare class": (two_classes(40, 3)[0] + RARE[:, None], RARE),
}
MODELS = [
    *(kind(*each) for kind in (Logistic, Linear) for each in [(), (0,), (0.1,), (0.03, 1)]),
    Logistic("auto", 0.5),
    Logistic(0.1, priors="equal"),
    Linear("auto", 1),
    *(kind(count) for kind in (mf.PLSClassifier, mf.PLSRegressor) for count in (2, "auto")),
]


def assert_batch_equals_fits(model, X, y, backend="auto"):
    kernels, replicates = get_backend(backend), np.arange(6, dtype=np.uint32)
    classes = np.unique(y) if is_classifier(model) else None
    y = y.astype(np.int32) if is_classifier(model) else y + np.sin(X[:, 0])
    with kernels.float64():
        counts = kernels.bootstrap_counts(1, replicates, len(X))
        batch = Batch(Table(X, y, classes), counts, 1, replicates)
        predicted = np.asarray(model.refit(kernels, batch).predicted)
        logs = np.asarray(model.refit(kernels, batch, True).log_posterior)
    for b, own in enumerate(np.asarray(counts)):
        real = clone(model).fit(X.repeat(own, axis=0), y.repeat(own))
        assert_allclose(predicted[b], real.predict(X), atol=1e-6)
        if classes is not None:
            assert_allclose(np.exp(logs[b])[:, real.classes_], real.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_batch_equals_real_fits(model, table):
    assert_batch_equals_fits(model, *TABLES[table])


def test_a_batch_of_firths_fits_equals_real_fits():
    assert_batch_equals_fits(Logistic("firth"), *TABLES["separable"])


@pytest.mark.parametrize("model", [Logistic(), Linear(0.1), mf.PLSClassifier()], ids=repr)
def test_jax_equals_real_fits(model):
    pytest.importorskip("jax")
    assert_batch_equals_fits(model, *TABLES["separable"], "jax")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [Logistic(), Linear(), mf.PLSClassifier(), mf.PLSRegressor()])
def test_scikit_learns_checks(model):
    check_estimator(model)


def test_separation_is_finite_counted_and_reported():
    X, y = load_iris(return_X_y=True)  # Only the first class is separated from the others.
    model = Logistic(0).fit(X, y)
    assert model.separated_
    assert model.standard_errors_ is None
    assert_allclose(model.coef_, Logistic(1 / 150).fit(X, y).coef_, atol=1e-7)
    assert "separated" in repr(model.summary())
    assert not Logistic(0).fit(X[50:], y[50:]).regularised_
    fits = mf.evaluate(Logistic(0), X[50:], y[50:], mf.Bootstrap(100)).fits
    assert 0 < fits.regularised < 100


@pytest.mark.parametrize("model", [Logistic(0), Logistic("firth"), Linear(0)], ids=repr)
def test_dependent_columns_are_dropped_and_named(model):
    X, y = TABLES["overlapping"]
    frame = pd.DataFrame(X, columns=list("abcd")).assign(total=X.sum(axis=1), one=0.1)
    plain, padded = clone(model).fit(X, y), clone(model).fit(frame, y)
    assert padded.regularised_
    assert_allclose(padded.coef_.ravel(), [*plain.coef_.ravel(), 0, 0], atol=1e-8)
    assert_allclose(padded.standard_errors_[..., :5], plain.standard_errors_)
    assert "redundant: total, one" in repr(padded.summary())


def test_least_squares_on_a_wide_table_is_the_shortest_solution():
    X, y = TABLES["wide"]
    shortest = LinearRegression().fit(X / X.std(axis=0), y).coef_ / X.std(axis=0)
    assert_allclose(Linear(0).fit(X, y).coef_, shortest, atol=1e-8)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_units_of_the_columns_do_not_matter(model):
    X, y = TABLES["overlapping"]
    scale = np.array([1e-9, 1, 1e9, 1])
    moved = clone(model).fit(X * scale + [0, 1e6, 0, 0], y)
    assert_allclose(moved.coef_ * scale, clone(model).fit(X, y).coef_, atol=1e-7)


@pytest.mark.parametrize("model", [Logistic(l1_ratio=1), Linear(), mf.PLSClassifier()], ids=repr)
def test_a_grid_equals_its_models_alone(model):
    X, y = load_wine(return_X_y=True)
    name = model.batched_settings[0]
    grid = mf.Grid(model, {name: [0.01, 0.3, 0, 0.05] if name == "penalty" else [3, 1, 2]})
    how = {"plan": mf.KFold(4, 1), "measure": "brier" if is_classifier(model) else None}
    together, alone = (mf.compare(each, X, y, **how).table.error for each in (grid, dict(grid)))
    assert_allclose(together, alone, atol=1e-8)


def test_auto_shrinks_noise_and_not_signal():
    (noise, y), signal = two_classes(200, 20), two_classes(200, 2, 3)[0]
    assert Logistic().fit(noise, y).penalty_ > 100 * Logistic().fit(signal, y).penalty_
    assert mf.PLSRegressor().fit(noise, noise @ np.arange(20)).components_ > 5
    # Rows of one subject are nearly equal, so only whole groups show that there is no signal.
    X, groups = noise[:40].repeat(5, axis=0) + noise[::-1] / 100, np.arange(200) // 5
    by_groups = Logistic().fit(X, groups % 2, groups=groups).penalty_
    assert by_groups > 10 * Logistic().fit(X, groups % 2).penalty_


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("targets", [1, 3])
def test_pls_equals_scikit_learns(targets, scale):
    X = load_wine().data
    X, y = X[:, targets:], X[:, :targets].squeeze()
    ours = mf.PLSRegressor(4, scale=scale).fit(X, y)
    theirs = PLSRegression(4, scale=scale, tol=1e-26, max_iter=10**5).fit(X, y)
    for name in ("coef_", "x_weights_", "x_loadings_", "x_scores_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-8)
    explained = (theirs.x_scores_**2).sum(axis=0) * (theirs.y_loadings_**2).sum(axis=0)
    vip = np.sqrt(X.shape[1] * theirs.x_weights_**2 @ explained / explained.sum())
    assert_allclose(ours.vip_, vip, atol=1e-8)


def test_pls_da_takes_the_largest_fitted_indicator():
    X, y = load_iris(return_X_y=True)
    theirs = PLSRegression(2, tol=1e-20).fit(X, np.eye(3)[y]).predict(X)
    assert_array_equal(mf.PLSClassifier(2).fit(X, y).predict(X), theirs.argmax(axis=1))


def test_pls_with_every_component_is_least_squares():
    X, y = load_diabetes(return_X_y=True)
    model = mf.PLSRegressor(30).fit(np.column_stack([X, X[:, :2]]), y)
    assert model.components_ == 10
    assert_allclose(model.predict(np.column_stack([X, X[:, :2]])), Linear(0).fit(X, y).predict(X))


@pytest.mark.parametrize("model", [Logistic(), Linear(0), mf.PLSClassifier(), mf.PLSRegressor(2)])
def test_behind_steps_and_saved(model, tmp_path):
    X, y = two_classes(60, 4, 1.5)
    X[::7, 1] = np.nan
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), model)
    train, test = np.arange(40), np.arange(40, 60)
    mf.save(pipeline.fit(X[train], y[train]), tmp_path / "model")
    misses = mf.load(tmp_path / "model").predict(X[test]) - y[test]
    assert mf.evaluate(pipeline, X, y, [(train, test)]).error == pytest.approx(np.mean(misses**2))


def test_leaving_one_out_in_closed_form_equals_refits():
    X, y = load_diabetes(return_X_y=True)
    X, y = np.column_stack([X[:50], np.arange(50) == 7]), y[:50]  # Row 7 has a leverage of 1.
    result = mf.evaluate(Linear(0), X, y, mf.LeaveOneOut())
    refits = cross_val_predict(Linear(0), X, y, cv=50)
    assert result.error == pytest.approx(np.mean((refits - y) ** 2), rel=1e-9)
    exact = Linear(0).leave_one_out(get_backend(), Table(X, y, None))[1]
    assert np.flatnonzero(~np.asarray(exact)).tolist() == [7]


@pytest.mark.parametrize("model", [Logistic(0), Linear(0), mf.PLSRegressor(4)], ids=repr)
def test_the_bootstrap_of_coefficients_agrees_with_their_standard_errors(model):
    X, y = two_classes(600, 4, 0.3)
    found = mf.bootstrap_statistic(model, X, y, replicates=400)
    assert_allclose(found.estimate, clone(model).fit(X, y).coef_, atol=1e-8)
    errors = (Logistic if is_classifier(model) else Linear)(0).fit(X, y).standard_errors_
    assert_allclose(found.standard_error.ravel(), errors.ravel()[1:], rtol=0.15)
    assert len(found.table()) == 4


def test_the_bootstrap_of_a_very_wide_table_answers_or_refuses():
    X, y = two_classes(20, 9000)
    assert mf.bootstrap_statistic(mf.PLSClassifier(2), X, y, replicates=4).estimate.shape[1] == 9000
    with pytest.raises(ValueError, match="singular"):
        mf.bootstrap_statistic("discriminant_coefficients", X, y)
    with pytest.raises(ValueError, match="pass the limit"):
        mf.bootstrap_statistic("correlation", X)
    with pytest.raises(ValueError, match="not LinearDiscriminant"):
        mf.bootstrap_statistic(mf.LinearDiscriminant(), X, y)


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        (Logistic("l2"), "wide", "unknown penalty 'l2'"),
        (Linear("firth"), "wide", "unknown penalty"),
        (Logistic(-1), "wide", "penalty must be"),
        (Linear(1, 2), "wide", "l1_ratio must be"),
        (Logistic("firth"), "rare class", "two classes"),
        (Logistic("firth"), "wide", "more rows than columns"),
        (mf.PLSRegressor(0), "wide", "components must be"),
        (mf.PLSClassifier("all"), "wide", "unknown components"),
    ],
)
def test_bad_settings_are_named(model, table, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*TABLES[table])


@pytest.mark.parametrize("penalty", [1e-7, 0.01, 3])
def test_ridge_on_a_wide_table_equals_scikit_learns(penalty):
    X, weights = TABLES["wide"][0] + 100, np.arange(24) % 3
    y = np.sin(X[:, 0])
    rows, targets = X.repeat(weights, axis=0), y.repeat(weights)
    theirs = make_pipeline(StandardScaler(), Ridge(penalty * 24 / targets.std(), solver="svd"))
    ours = Linear(penalty).fit(X, y, sample_weight=weights)
    assert_allclose(ours.predict(X), theirs.fit(rows, targets).predict(X), atol=1e-8)


@pytest.mark.parametrize("spread", [0, 1e-5, 1])
def test_pls_on_a_tall_table_with_a_nearly_dependent_column(spread):
    """One fit works from the covariances if they keep their digits, and a batch from the rows."""
    X, y = two_classes(400, 5, 0.5)
    X[:, 4] = X[:, :4].sum(axis=1) + spread * X[:, 4]
    X = np.column_stack([X, np.full(400, 0.1)])
    for model in (mf.PLSRegressor(5), mf.PLSRegressor(scale=False), mf.PLSClassifier(3)):
        assert_batch_equals_fits(model, X, y)


@pytest.mark.parametrize("oddity", ["none", "categories", "nearly dependent", "exact", "offset"])
def test_stand_ins_for_a_tall_table_choose_as_its_rows_do(oddity, monkeypatch):
    if get_backend().compiles:
        pytest.skip("JAX works on the rows themselves")
    rng, n = np.random.default_rng(0), 900
    X = np.column_stack([rng.normal(size=(n, 5)) @ rng.normal(size=(5, 5)), np.full(n, 0.1)])
    y = X[:, 0] + (oddity != "exact") * 8 * rng.normal(size=n)
    if oddity == "categories":
        X = np.column_stack([X, np.eye(4)[np.r_[3, rng.integers(3, size=n - 1)]]])
    X[:, 1] += 1e9 * (oddity == "offset")
    if oddity == "nearly dependent":
        X[:, 4] = X[:, 0] + 1e-7 * y
    labels, weights = np.digitize(y, [-3, 3]), rng.poisson(2, n)

    def fit_all():
        models = mf.LinearRegressor(), mf.LinearRegressor(l1_ratio=0.5), mf.PLSRegressor()
        fitted = [model.fit(X, y, weights).predict(X) for model in models]
        return np.c_[*fitted, mf.PLSClassifier().fit(X, labels, weights).predict_proba(X)]

    table = mf.LinearRegressor().read_table(X, y)
    batch, folds = Batch.single(table), np.arange(n)[None] % 5
    found = stand_ins.stand_in_folds(get_backend(), batch, folds, 5)
    assert (found is None) == (oddity in ("nearly dependent", "exact"))
    quick = fit_all()
    monkeypatch.setattr(stand_ins, "_MOST_COLUMNS", 0)
    assert_allclose(quick, fit_all(), rtol=0, atol=1e-6 if oddity == "offset" else 1e-8)


@pytest.mark.parametrize("table", ["overlapping", "separable"])
def test_imputed_replicates_forget_their_common_start(table):
    X, y = TABLES[table]
    X = np.where(np.arange(X.size).reshape(X.shape) % 11 == 0, np.nan, X)
    pipeline, plan = make_pipeline(SimpleImputer(), Logistic(0)), RepeatedKFold(random_state=0)
    refits = cross_val_score(pipeline, X, y, cv=plan, scoring="neg_brier_score")
    result = mf.evaluate(pipeline, X, y, plan, measure="brier")
    assert result.error == pytest.approx(-refits.mean(), abs=1e-8)
