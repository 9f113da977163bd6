"""Fisher's function, error rates, summaries, stepwise selection and bootstrap distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_iris, load_wine

import manyfit as mf
from manyfit.base.batch import Batch
from manyfit.base.validation import check_table
from manyfit_kernels import get_backend
from support import three_classes

X, y = three_classes()


def test_fisher_function():
    a, b = X[y == 2], X[y == 0]
    difference = a.mean(axis=0) - b.mean(axis=0)
    coefficients = np.linalg.solve((np.cov(a.T) + np.cov(b.T)) / 2, difference)
    found = mf.fisher_function(X, y, pair=(2, 0))
    assert_allclose(found.coefficients, coefficients)
    assert_allclose([found.RA, found.RB], [(a @ coefficients).mean(), (b @ coefficients).mean()])
    assert_allclose([found.D2, found.shares.sum()], [found.RA - found.RB, 1])
    two = mf.LinearDiscriminant().fit(X[y != 1], y[y != 1])
    assert_array_equal(X @ found.coefficients >= found.R0, two.predict(X) == 2)
    with pytest.raises(ValueError, match=r"two of the classes \[0, 1, 2\]"):
        mf.hotelling(X, y)


def test_error_rates():
    priors = np.array([0.5, 0.3, 0.2])
    model = mf.LinearDiscriminant(priors)
    table = mf.error_rates(model, X, y, "resubstitution")
    posterior = model.fit(X, y).predict_proba(X)
    answer, top = posterior.argmax(axis=1), posterior.max(axis=1)
    for k in range(3):
        by_truth = [priors[u] / 20 * top[(answer == k) & (y == u)].sum() for u in range(3)]
        expected = [(answer[y == k] != k).mean(), 0, 1 - top[answer == k].sum() / (60 * priors[k])]
        assert_allclose(table.loc[k], [*expected, 1 - sum(by_truth) / priors[k]])
    assert_allclose(table.loc["(total)"], priors @ table.iloc[:3])
    assert table.equals(mf.error_rates(model, X, y, "test"))


def test_summary():
    frame, labels = load_wine(return_X_y=True, as_frame=True)
    frame["<b>flat"] = 1.0
    summary = mf.LinearDiscriminant().fit(frame, labels).summary(frame, labels)
    assert "constant or redundant: <b>flat" in str(summary)
    assert "<b>" not in summary._repr_html_()
    left_out = summary.tables["Error rates by leave-one-out"]
    assert left_out.loc["(total)", "count"] == pytest.approx(2 / 178)
    rows, few = frame[50:64], labels[50:64]
    assert "left out" in str(mf.QuadraticDiscriminant().fit(rows, few).summary(rows, few))


def wilks(rows, labels, columns):
    if not columns:
        return 1.0
    part = rows[:, columns]
    within = part - np.array([part[labels == k].mean(axis=0) for k in range(3)])[labels]
    total = part - part.mean(axis=0)
    return np.linalg.det(within.T @ within) / np.linalg.det(total.T @ total)


def stepwise_by_determinants(rows, labels, direction):
    def p_value(others, column):
        df = len(rows) - 3 - len(others)
        ratio = wilks(rows, labels, others) / wilks(rows, labels, [*others, column])
        return stats.f.sf((ratio - 1) * df / 2, 2, df)

    chosen = list(range(rows.shape[1])) if direction == "backward" else []
    while True:
        stay = {j: p_value([i for i in chosen if i != j], j) for j in chosen}
        enter = {j: p_value(chosen, j) for j in range(rows.shape[1]) if j not in chosen}
        if direction != "forward" and len(stay) > 1 and max(stay.values()) > 0.15:
            chosen.remove(max(stay, key=stay.get))
        elif direction != "backward" and enter and (min(enter.values()) <= 0.15 or not chosen):
            chosen.append(min(enter, key=enter.get))
        else:
            return sorted(chosen)


@pytest.mark.parametrize("direction", ["stepwise", "forward", "backward"])
def test_stepwise_selection_in_a_batch(direction, backend):
    rows, labels = (part[::3] for part in load_wine(return_X_y=True))
    counts = np.random.default_rng(0).poisson(1.0, (8, 60)).astype(np.uint8)
    batch = Batch(check_table(rows, labels), counts, 0, np.arange(8, dtype=np.uint32))
    kernels = get_backend(backend)
    with kernels.float64():
        found = mf.StepwiseSelector(direction).transform_batch(kernels, batch)
    for picked, width, weights in zip(*found, counts, strict=True):
        chosen = stepwise_by_determinants(
            rows.repeat(weights, 0), labels.repeat(weights), direction
        )
        assert_array_equal(rows[:, picked[:width]], rows[:, chosen])


@pytest.mark.parametrize("direction", ["stepwise", "forward", "backward"])
@pytest.mark.parametrize("copies", [1, 2], ids=["narrow", "wide"])
def test_stepwise_selection_equals_real_fits_once_the_rows_run_out(direction, copies):
    """A resample's few distinct rows are soon separated perfectly, by any further column."""
    rng, n = np.random.default_rng(46), 24 * copies
    labels = np.arange(n) % 2
    rows = rng.normal(size=(n, n - 2)) + 0.5 * labels[:, None] * rng.normal(size=n - 2)
    counts = rng.multinomial(n, np.full(n, 1 / n), 24 // copies**2).astype(np.uint8)
    batch = Batch(check_table(rows, labels), counts, 0, np.arange(len(counts), dtype=np.uint32))
    selector = mf.StepwiseSelector(direction, enter=0.5, stay=0.5)
    found = selector.transform_batch(get_backend(), batch)
    for picked, width, weights in zip(*found, counts, strict=True):
        selector.fit(rows.repeat(weights, 0), labels.repeat(weights))
        assert_array_equal(picked[:width], selector.get_support(indices=True))


def test_backward_selection_leaves_folds_with_too_few_rows_to_real_fits():
    rows, labels = np.random.default_rng(0).normal(size=(12, 10)), np.arange(12) % 2
    fold = Batch.single(check_table(rows, labels), (np.arange(12) > 0).astype(np.uint8))
    assert mf.StepwiseSelector("backward").transform_batch(get_backend(), fold) is None


def test_stepwise_steps_and_limits():
    frame, labels = load_iris(return_X_y=True, as_frame=True)
    frame["copy"] = frame["petal length (cm)"]
    selector = mf.StepwiseSelector().fit(frame, labels)
    first = stats.f_oneway(*(frame["copy"][labels == k] for k in range(3)))
    assert selector.steps_[0][:3] == ("enter", "petal length (cm)", pytest.approx(first.statistic))
    assert selector.support_.tolist() == [True, True, True, True, False]
    for direction in ("stepwise", "backward"):
        assert mf.StepwiseSelector(direction, max_features=2).fit(frame, labels).support_.sum() == 2
    assert mf.StepwiseSelector().fit(np.c_[X, y], y).steps_[0][1] == 3


def test_intervals_match_scipy_on_the_same_replicates(backend):
    skewed = np.exp(X)
    found = mf.bootstrap_statistic("correlation", skewed, backend=backend)
    counts = np.asarray(get_backend(backend).bootstrap_counts(0, np.array([1999]), 60))[0]
    assert_allclose(found.replicates[-1], np.corrcoef(skewed.repeat(counts, axis=0).T))

    def statistic(rows):
        return np.corrcoef(skewed[rows].T)[0, 1]

    for method in ("bca", "percentile"):
        earlier = stats.bootstrap((np.arange(60),), statistic, n_resamples=9, method="basic", rng=0)
        earlier.bootstrap_distribution = found.replicates[:, 0, 1]
        theirs = stats.bootstrap(
            (np.arange(60),), statistic, n_resamples=0, method=method, bootstrap_result=earlier
        )
        assert_allclose(np.array(found.interval(method))[:, 0, 1], theirs.confidence_interval)
    assert_allclose(np.array(found.interval())[:, 0, 0], 1)


def test_named_statistics():
    def estimate(name, *labels, **more):
        return mf.bootstrap_statistic(name, X, *labels, replicates=20, **more).estimate

    model = mf.LinearDiscriminant().fit(X, y)
    assert_allclose(estimate("mean", y), model.means_)
    assert_allclose(estimate("covariance"), np.cov(X.T))
    assert_allclose(estimate("pooled_covariance", y), model.covariance_)
    assert_allclose(estimate("discriminant_coefficients", y), model.scalings_.T)
    blocks = [np.linalg.qr(block - block.mean(axis=0))[0] for block in (X, np.eye(3)[y][:, 1:])]
    expected = np.linalg.svd(blocks[0].T @ blocks[1], compute_uv=False)
    assert_allclose(estimate("canonical_correlation", y), expected)
    assert_allclose(estimate("canonical_correlation", against=np.eye(3)[y][:, 1:]), expected)
    own = mf.bootstrap_statistic(lambda moments: moments.mean[:, 0, 0], X)
    assert own.table()["standard_error"].item() == pytest.approx(stats.sem(X[:, 0]), rel=0.06)


def test_coefficient_signs_are_aligned():
    rows, labels = load_wine(return_X_y=True)
    labels = (labels + 2) % 3  # the first class now lies between the others, so it sets no sign
    found = mf.bootstrap_statistic("discriminant_coefficients", rows, labels, replicates=200)
    scores = found.replicates[:, 0] @ rows.T
    assert np.corrcoef(rows @ found.estimate[0], scores)[0].min() > 0.8


def test_replicates_without_a_class_are_counted():
    found = mf.bootstrap_statistic("mean", X[:42], y[:42], replicates=500)
    assert_array_equal(found.undefined > 0, [[False] * 3, [False] * 3, [True] * 3])
    assert np.isfinite(found.table()).all(axis=None)
    assert not mf.bootstrap_statistic("mean", X[:42], y[:42], stratified=True).undefined.any()


@pytest.mark.parametrize("function", [mf.error_rates, mf.leave_one_out_proba])
@pytest.mark.parametrize(
    "model", [mf.LinearRegressor(), mf.Tuned(mf.LinearDiscriminant(), {"shrinkage": [0.1]})]
)
def test_other_kinds_of_model_are_sent_to_evaluate(function, model):
    with pytest.raises(TypeError, match=f"not a {type(model).__name__}; .* use evaluate"):
        function(model, X, y)
