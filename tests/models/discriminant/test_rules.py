"""Each rule against an outside reference, and the invariances that it should have."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn import covariance, discriminant_analysis
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import manyfit as mf
from manyfit.base.batch import Batch
from manyfit.base.validation import check_table
from manyfit_kernels import get_backend
from support import SCIKIT_LEARN, three_classes

X, y = three_classes()
LDA, QDA = mf.LinearDiscriminant, mf.QuadraticDiscriminant
AFFINE = [
    LDA(),
    QDA(),
    LDA(method="predictive"),
    QDA(method="predictive"),
    QDA(method="debiased"),
    mf.RegularizedDiscriminant(0.4, 0),
    mf.CommonMeanDiscriminant(),
    mf.LinearRegressionClassifier(),
]
RULES = [
    *AFFINE,
    LDA(shrinkage="ledoit_wolf"),
    QDA(shrinkage="oas"),
    QDA(shrinkage=0.3, costs=[[0, 1, 4], [1, 0, 1], [1, 1, 0]]),
    LDA(covariance="diagonal"),
    QDA(covariance="diagonal", shrinkage=0.2),
    mf.RegularizedDiscriminant(),
    mf.UniformCovarianceDiscriminant(),
    mf.AbsoluteDiscriminant(),
]


def posteriors(model, rows=X, labels=y, **fit):
    return clone(model).fit(rows, labels, **fit).predict_proba(rows)


def wide_table():
    labels = np.arange(21) % 3
    return np.random.default_rng(2).normal(size=(21, 50)) + 0.4 * labels[:, None], labels


@parametrize_with_checks(
    [
        *(LDA(), QDA(), QDA(covariance="diagonal"), mf.RegularizedDiscriminant()),
        *(mf.CommonMeanDiscriminant(), mf.UniformCovarianceDiscriminant()),
        *(mf.AbsoluteDiscriminant(), mf.LinearRegressionClassifier(), mf.StepwiseSelector()),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_grid_search_and_pickle_with_names():
    frame, codes = load_wine(return_X_y=True, as_frame=True)
    labels = codes.map({0: "a", 1: "b", 2: "c"})
    pipeline = make_pipeline(StandardScaler(), LDA(), QDA())
    search = GridSearchCV(pipeline, {"lineardiscriminant__shrinkage": [0, 0.2]}).fit(frame, labels)
    assert pickle.loads(pickle.dumps(search)).score(frame, labels) > 0.98


@pytest.mark.parametrize("model", RULES, ids=repr)
@pytest.mark.parametrize("seed", range(3))
def test_invariance(model, seed):
    rng = np.random.default_rng(seed)
    expected, order, names = posteriors(model), rng.permutation(60), rng.permutation(3)
    assert_allclose(posteriors(model, X[order], y[order]), expected[order], atol=1e-10)
    mixing = rng.normal(size=(3, 3)) if model in AFFINE else np.diag(10 ** rng.uniform(-4, 4, 3))
    assert_allclose(posteriors(model, (X + rng.normal(size=3)) @ mixing), expected, atol=1e-9)
    weights = rng.integers(0, 4, 60)
    repeated = clone(model).fit(np.repeat(X, weights, axis=0), np.repeat(y, weights))
    assert_allclose(posteriors(model, sample_weight=weights), repeated.predict_proba(X), atol=1e-10)
    if getattr(model, "pooling", None) != "auto":  # inner folds are dealt class by class
        assert_allclose(posteriors(model, X, names[y])[:, names], expected, atol=1e-10)


@pytest.mark.parametrize("model", RULES, ids=repr)
@pytest.mark.parametrize("wide", [False, True])
def test_a_batch_equals_its_fits_one_by_one(model, backend, wide):
    rows, labels = wide_table() if wide else (X, y)
    counts = np.random.default_rng(3).poisson(1.2, (9, len(rows))).astype(np.uint8)
    batch = Batch(check_table(rows, labels), counts, 0, np.zeros(9, np.uint32))
    kernels = get_backend(backend)
    with kernels.float64():
        found = np.exp(np.asarray(model.refit(kernels, batch, posteriors=True).log_posterior))
        predicted = np.asarray(model.refit(kernels, batch).predicted)
    for b in (0, 8):
        single = clone(model).fit(rows, labels, sample_weight=counts[b])
        assert_allclose(found[b], single.predict_proba(rows), atol=1e-9)
        assert_array_equal(predicted[b], single.predict(rows))


@pytest.mark.parametrize(
    "model",
    [
        *(LDA(), QDA(), QDA(method="predictive"), LDA(method="debiased"), LDA(shrinkage=0.3)),
        *(QDA(shrinkage="oas"), LDA(shrinkage="ledoit_wolf"), mf.LinearRegressionClassifier(0.1)),
        mf.RegularizedDiscriminant(0.5, 0.2, standardize=False),
    ],
    ids=repr,
)
def test_the_span_gives_what_the_full_matrices_give(model):
    rows, labels = wide_table()
    rows[:, 7] = 0.1
    new = np.random.default_rng(4).normal(size=(40, 50))
    # Rows of weight 0 make the table tall, and change nothing else.
    tall = np.r_[rows, new], np.r_[labels, np.arange(40) % 3], np.r_[np.ones(21), np.zeros(40)]
    in_span, in_full = clone(model).fit(rows, labels), clone(model).fit(*tall)
    assert_allclose(in_span.predict_log_proba(new), in_full.predict_log_proba(new), atol=1e-8)
    if isinstance(model, LDA):
        assert_allclose(in_span.transform(new), in_full.transform(new), atol=1e-8)


@pytest.mark.parametrize("kind", ["copied rows", "nearly dependent rows", "a distant centre"])
def test_lda_on_the_training_rows_products_equals_its_fits(kind, backend):
    rows, labels = wide_table()
    counts = np.random.default_rng(3).poisson(1.2, (9, len(rows))).astype(np.uint8)
    counts[8, labels == 0] = 0
    if kind == "copied rows":
        rows[:6] = rows[6:12]
    elif kind == "nearly dependent rows":
        rows = rows[:, :4] @ rows[:4] + 3e-3 * rows
    else:
        counts[0, ::3] = 0  # The table's origin comes from these rows.
        rows[counts[0] > 0, 0] += 1e7
    batch = Batch(check_table(rows, labels), counts, 0, np.zeros(9, np.uint32))
    with (kernels := get_backend(backend)).float64():
        found = np.exp(np.asarray(LDA().refit(kernels, batch, posteriors=True).log_posterior))
    for b in (0, 8):
        single = LDA().fit(rows, labels, sample_weight=counts[b])
        assert_allclose(found[b], single.predict_proba(rows), atol=1e-8)


def test_a_wide_table_of_low_rank_gets_the_textbook_rule():
    copies = X @ np.random.default_rng(0).normal(size=(3, 70))
    assert_allclose(posteriors(QDA(), copies), posteriors(QDA()), atol=1e-9)


def test_the_divisors_of_scikit_learn(backend):
    rows, labels = load_wine(return_X_y=True)
    by_svd = 0 if SCIKIT_LEARN >= (1, 9, 1) else 1  # as docs/translation.md says
    pairs = [
        (LDA(ddof=by_svd), discriminant_analysis.LinearDiscriminantAnalysis()),
        (QDA(ddof=by_svd), discriminant_analysis.QuadraticDiscriminantAnalysis()),
        (QDA(covariance="diagonal", ddof=0), GaussianNB(var_smoothing=0)),
        (
            LDA(shrinkage=0.2, standardize=False, ddof=0),
            discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2),
        ),
    ]
    for ours, theirs in pairs:
        found = posteriors(ours.set_params(backend=backend), rows, labels)
        assert_allclose(found, posteriors(theirs, rows, labels), atol=1e-10)
    for kept in (labels < 3, labels < 2):
        ours, theirs = (model.fit(rows[kept], labels[kept]) for model in pairs[0])
        assert_allclose(ours.coef_, theirs.coef_, rtol=1e-8)
        assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-8)
    assert_allclose(ours.decision_function(rows), theirs.decision_function(rows), atol=1e-8)


@pytest.mark.parametrize("name", ["ledoit_wolf", "oas"])
def test_estimated_shrinkage(name):
    rows = X @ [[1, 2, 0], [0, 3, 1], [0, 0, 0.5]]
    found = QDA(shrinkage=name, ddof=0, standardize=False).fit(rows, y).covariance_
    assert_allclose(found, [getattr(covariance, name)(rows[y == k])[0] for k in range(3)])


@pytest.mark.parametrize("build", [LDA, QDA])
def test_the_diagonal_rule_is_the_full_rule_on_one_column(build):
    for column in (X[:, :1], X[:, :1] * (y > 0)[:, None], y[:, None] * 1.0):
        assert_allclose(
            posteriors(build(covariance="diagonal"), column), posteriors(build(), column)
        )


def test_tuning_pools_alike_classes_and_separates_unlike_ones():
    rng, labels = np.random.default_rng(5), np.arange(120) % 2
    noise = rng.normal(size=(120, 10))
    assert (
        mf.RegularizedDiscriminant(shrinkage=0).fit(noise + labels[:, None] / 2, labels).pooling_
        > 0.3
    )
    assert mf.RegularizedDiscriminant().fit(noise * (1 + 2 * labels[:, None]), labels).pooling_ == 0


@pytest.mark.parametrize("wide", [False, True])
def test_regression_classifier_is_least_squares(wide):
    rows, labels = wide_table() if wide else (X, y)
    scaled = StandardScaler().fit_transform(rows)
    theirs = LinearRegression().fit(scaled, np.eye(3)[labels])
    ours = mf.LinearRegressionClassifier().fit(scaled, labels)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-10)
    assert_array_equal(ours.predict(scaled), theirs.predict(scaled).argmax(axis=1))


def test_known_mean_and_absolute_rules():
    densities = [stats.multivariate_normal(cov=X[y == k].T @ X[y == k] / 20) for k in range(3)]
    expected = special.softmax([density.logpdf(X) for density in densities], axis=0).T
    assert_allclose(posteriors(mf.CommonMeanDiscriminant(0)), expected)
    assert_allclose(posteriors(mf.AbsoluteDiscriminant()), posteriors(LDA(), abs(X - X.mean(0))))


def uniform(variance, correlation, p):
    return variance * ((1 - correlation) * np.eye(p) + correlation)


def twins(rng, rows, p, variances, correlation):
    labels = np.arange(rows) % 2
    unit = rng.multivariate_normal(np.zeros(p), uniform(1, correlation, p), rows)
    return unit * np.sqrt(variances)[labels, None], labels


@pytest.mark.parametrize("correlation", ["common", "separate"])
def test_uniform_covariance_is_maximum_likelihood(correlation):
    rows, labels = twins(np.random.default_rng(6), 31, 4, (1, 3), 0.3)

    def log_densities(theta):
        rho = np.tanh(theta[2:] if correlation == "separate" else theta[[2, 2]] + 0 * theta[3]) ** 2
        matrices = [uniform(np.exp(theta[k]), rho[k], 4) for k in (0, 1)]
        return np.array([stats.multivariate_normal(cov=m).logpdf(rows) for m in matrices]).T

    best = optimize.minimize(
        lambda t: -log_densities(t)[np.arange(31), labels].sum(), [0, 1, 0.5, 0.5]
    )
    model = mf.UniformCovarianceDiscriminant(
        0, correlation=correlation, standardize=False, priors="equal"
    )
    assert_allclose(
        posteriors(model, rows, labels), special.softmax(log_densities(best.x), 1), atol=1e-5
    )


def test_uniform_covariance_reaches_its_exact_error_rate():
    rng, p, (small, large) = np.random.default_rng(7), 10, (1.0, 2.5)
    model = mf.UniformCovarianceDiscriminant(0).fit(*twins(rng, 4000, p, (small, large), 0.2))
    cut = p * np.log(large / small) / (1 / small - 1 / large)
    exact = (stats.chi2.sf(cut / small, p) + stats.chi2.cdf(cut / large, p)) / 2
    error = 1 - model.score(*twins(rng, 200_000, p, (small, large), 0.2))
    assert abs(error - exact) < 3 * np.sqrt(exact * (1 - exact) / 200_000)
