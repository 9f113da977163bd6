"""The options of the fused discriminant kernel, against scikit-learn on the repeated rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from scipy.stats import multivariate_normal
from sklearn.covariance import ledoit_wolf, oas
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB

from manyfit_kernels.gaussian import CovarianceRule

ROWS, COLUMNS, CLASSES = 157, 5, 3
PLAIN = CovarianceRule(ddof=0, standardize=False)


def problem(batch=37, missing=0.0):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(ROWS) % CLASSES)
    x = rng.normal(size=(ROWS, COLUMNS)) @ rng.normal(size=(COLUMNS, COLUMNS)) + y[:, None] + 5
    x[rng.random(x.shape) < missing] = np.nan
    return x, y, rng.poisson(1, (batch, ROWS)).astype(np.uint8), rng


def log_posteriors(x, y, counts, pooled, covariance_of):
    rows, labels = np.repeat(x, counts, axis=0), np.repeat(y, counts)
    means = np.array([rows[labels == k].mean(axis=0) for k in range(CLASSES)])
    residuals = rows - means[labels]
    joint = [
        multivariate_normal(mean, covariance_of(residuals[pooled | (labels == k)])).logpdf(x)
        + np.log(np.mean(labels == k))
        for k, mean in enumerate(means)
    ]
    return log_softmax(joint, axis=0).T


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize(("name", "estimate"), [("ledoit_wolf", ledoit_wolf), ("oas", oas)])
def test_estimated_shrinkage(kernels, pooled, stacked, name, estimate):
    x, y, counts, rng = problem()
    tables = x + rng.normal(size=(len(counts), *x.shape)) * stacked
    labels = np.array([rng.permutation(y) if stacked else y for _ in counts])
    given = (tables, labels) if stacked else (x, y)
    found = kernels.refit_discriminants(
        *given, counts, CLASSES, pooled, PLAIN, estimator=name, posteriors=True
    )
    for b in (0, 9, 36):
        expected = log_posteriors(tables[b], labels[b], counts[b], pooled, lambda r: estimate(r)[0])
        assert_allclose(np.asarray(found.scores)[b], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("batch", [2, 37])
def test_diagonal_covariance_is_naive_bayes(kernels, batch):
    x, y, counts, _ = problem(batch)
    x[:, 1] = 2 * x[:, 0]  # A diagonal rule counts a redundant column again.
    options = {"n_classes": CLASSES, "rule": PLAIN, "diagonal": True}
    scores = kernels.refit_discriminants(x, y, counts, **options, posteriors=True).scores
    answers = kernels.refit_discriminants(x, y, counts, **options).predicted
    expected = [GaussianNB(var_smoothing=0).fit(x, y, own).predict_log_proba(x) for own in counts]
    assert_allclose(scores, expected, rtol=0, atol=1e-10)
    assert_array_equal(answers, np.argmax(expected, axis=2))


@pytest.mark.parametrize("batch", [2, 37])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pooled": True},
        {"diagonal": True},
        {"estimator": "ledoit_wolf"},
        {"held_out_only": True},
    ],
    ids=str,
)
def test_fills_give_the_fits_to_the_filled_tables(kernels, batch, options):
    x, y, counts, rng = problem(batch, missing=0.2)
    fills = 5 + rng.normal(size=(batch, COLUMNS))
    fills[1, 0] = 1e7  # So far from the centre, the sums of products lose their digits.
    tables = np.where(np.isnan(x), fills[:, None], x)
    found, expected = (
        kernels.refit_discriminants(*given, CLASSES, **more, **options, posteriors=True)
        for given, more in (((x, y, counts), {"fills": fills}), ((tables, y, counts), {}))
    )
    wanted = (counts == 0) | ("held_out_only" not in options)
    assert_array_equal(found.status, expected.status)
    assert_allclose(*(np.exp(each.scores)[wanted] for each in (found, expected)), atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"diagonal": True}, {"estimator": "oas"}], ids=str)
def test_selected_columns_give_the_fits_to_those_alone(kernels, options):
    x, y, counts, rng = problem()
    columns = np.sort(rng.random((len(counts), COLUMNS)).argsort()[:, :3])
    selected = (columns[..., None] == np.arange(COLUMNS)).any(axis=1)
    found, expected = (
        kernels.refit_discriminants(table, y, counts, CLASSES, **more, **options, posteriors=True)
        for table, more in ((x, {"selected": selected}), (x.T[columns].mT, {}))
    )
    assert_allclose(found.scores, expected.scores, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("batch", "options"), [(2, {"pooled": True}), (37, {"estimator": "ledoit_wolf"})], ids=str
)
def test_absolute_deviations_give_the_fits_to_their_tables(kernels, batch, options):
    x, y, counts, rng = problem(batch, missing=0.1)
    fills, centres = 5 + rng.normal(size=(2, batch, COLUMNS))
    tables = np.abs(np.where(np.isnan(x), fills[:, None], x) - centres[:, None])
    found, expected = (
        kernels.refit_discriminants(table, y, counts, CLASSES, **more, **options, posteriors=True)
        for table, more in ((x, {"fills": fills, "absolute_about": centres}), (tables, {}))
    )
    assert_allclose(found.scores, expected.scores, rtol=0, atol=1e-9)


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("missing", [0, 0.05])
def test_a_diagonal_rule_on_a_wide_table(kernels, pooled, missing):
    _, y, counts, rng = problem()
    x = rng.normal(size=(ROWS, 900)) + 0.05 * y[:, None]
    x[rng.random(x.shape) < missing] = np.nan
    fills = rng.normal(size=(len(counts), 900))
    options = {"diagonal": True, "fills": fills if missing else None, "posteriors": True}
    found = kernels.refit_discriminants(x, y, counts, CLASSES, pooled, PLAIN, **options)
    for b in (0, 36):
        rows = np.where(np.isnan(x), fills[b], x)
        model = GaussianNB(var_smoothing=0).fit(rows, y, counts[b])
        model.var_[:] = model.class_prior_ @ model.var_ if pooled else model.var_
        assert_array_equal(np.asarray(found.predicted)[b], model.predict(rows))
        assert_allclose(np.asarray(found.scores)[b], model.predict_log_proba(rows), atol=1e-9)


@pytest.mark.filterwarnings("ignore:Features .* are constant", "ignore:invalid value")
@pytest.mark.parametrize(("batch", "count"), [(2, 3), (37, 3), (37, 40)])
def test_the_best_columns_are_those_of_scikit_learn(kernels, batch, count):
    _, y, counts, rng = problem(batch)
    x = 1.0 * (rng.random((ROWS, 300)) < 0.02)  # Many such columns tie, and some are constant.
    chosen = np.asarray(kernels.best_columns(x, y, counts, CLASSES, count))
    for columns, own in zip(chosen, counts, strict=True):
        scores = SelectKBest().fit(x.repeat(own, axis=0), y.repeat(own)).scores_
        order = np.nan_to_num(scores, nan=-1).round(9).argsort(kind="stable")
        assert_array_equal(columns, np.sort(order[-count:]))


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize(("with_costs", "reject"), [(True, None), (False, 0.6), (True, 0.6)])
def test_costs_and_rejection_follow_from_the_posteriors(kernels, pooled, with_costs, reject):
    x, y, counts, rng = problem(301)
    x[0], counts[:, 0], counts[3, y == 1] = 1e20, 0, 0
    costs = rng.uniform(1, 5, (CLASSES, CLASSES)) * (1 - np.eye(CLASSES))
    table = x, y, counts, CLASSES, pooled
    posterior = np.exp(kernels.refit_discriminants(*table, posteriors=True).scores)
    expected = (posterior @ costs).argmin(axis=2) if with_costs else posterior.argmax(axis=2)
    found = kernels.refit_discriminants(*table, costs=costs if with_costs else None, reject=reject)
    assert_array_equal(
        found.predicted, np.where(posterior.max(axis=2) >= (reject or 0), expected, -1)
    )


@pytest.mark.parametrize("strategy", ["mean", "median"])
def test_known_centres_are_what_an_imputer_finds(kernels, strategy):
    x, _, counts, _ = problem(missing=0.3)
    x[:, 0], x[:, 1] = x[:, 0].round(), np.where(np.arange(ROWS) < 9, 0.0, x[:, 1])
    counts[0, 9:], counts[1] = 0, counts[1] * np.isnan(x[:, 2])
    order = np.argsort(x.T, axis=1) if strategy == "median" else None
    imputer = SimpleImputer(strategy=strategy)
    expected = [imputer.fit(np.repeat(x, own, axis=0)).statistics_ for own in counts]
    for weights in (counts, counts / 4):
        found = np.asarray(kernels.known_centres(x.T, weights, order))
        assert_allclose(found, expected, rtol=1e-13)
        assert found[0, 1] == 0
        assert np.isnan(found[1, 2])
