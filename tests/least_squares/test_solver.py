import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from manyfit_kernels import Status

X = np.linspace(0, 5, 41)
Y = 3 * np.exp(-0.7 * X) + 1 + 0.05 * np.random.default_rng(0).normal(size=41)
START = [1.0, 2.0, 0.5]
ONES = np.ones(41)


def decay(xp, p, x, y):
    return p[0] * xp.exp(-p[1] * x) + p[2] - y


def linear(xp, p, design, y):
    return sum(p[j] * column for j, column in enumerate(design.T)) - y


def scipy_fit(x, y):
    def curve(x, *p):
        return decay(np, p, x, 0)

    return optimize.curve_fit(curve, x, y, START, method="trf", jac="cs", ftol=1e-15, gtol=1e-15)


def test_row_weights_equal_repeated_rows(fit_on_each_build):
    counts = np.resize([0, 1, 3], 41)
    unread = np.where(counts == 0, np.nan, Y)
    found = fit_on_each_build(decay, START, (X, unread), weights=counts * 1.0)
    params, covariance = scipy_fit(np.repeat(X, counts), np.repeat(Y, counts))
    assert found.status == Status.OK
    assert_allclose(found.params, params, rtol=1e-7)
    assert_allclose(found.covariance, covariance, rtol=1e-6)


@pytest.mark.parametrize("start", [[0, 0, 0], [1, 2, 1e-30], [1e-8] * 3, [1e6, 1, -1e6]])
def test_a_start_need_not_know_the_sizes(fit, start):
    found = fit(decay, start, (X, Y))
    assert found.status == Status.OK
    assert_allclose(found.params, scipy_fit(X, Y)[0], rtol=1e-7)


@pytest.mark.parametrize("size", [1e-20, 1, 1e6])
def test_exact_data_of_any_size(fit, size):
    found = fit(decay, [1, 1, 1], (X, size * (3 * np.exp(-0.7 * X) + 1)))
    assert found.status == Status.OK
    assert_allclose(found.params, [3 * size, 0.7, size], rtol=1e-12)


def test_bounds_agree_with_an_active_set_method(fit):
    rng = np.random.default_rng(1)
    for _ in range(20):
        design, y = rng.normal(size=(20, 6)) @ rng.normal(size=(6, 6)), rng.normal(size=20)
        lower, upper = -rng.uniform(0, 0.3, 6), np.r_[rng.uniform(0, 0.3, 5), np.inf]
        found = fit(linear, rng.normal(size=6), (design, y), bounds=(lower, upper))
        exact = optimize.lsq_linear(design, y, (lower, upper), method="bvls", tol=1e-14)
        assert found.status == Status.OK
        assert_allclose(found.params, exact.x, atol=1e-6)
        assert_array_equal(found.standard_errors == 0, exact.active_mask != 0)


def test_equal_bounds_hold_a_parameter(fit):
    bounds = (np.array([-np.inf, 0.5, -np.inf]), np.array([np.inf, 0.5, np.inf]))
    found = fit(decay, START, (X, Y), bounds=bounds)
    line, covariance = np.polyfit(np.exp(-0.5 * X), Y, 1, cov=True)
    assert_allclose(found.params, [line[0], 0.5, line[1]], rtol=1e-7)
    assert_allclose(found.covariance[::2, ::2], covariance)


def test_elimination_shrinks_idle_parameters_and_spares_the_rest(fit):
    rng = np.random.default_rng(2)
    design = rng.normal(size=(20, 6))
    y = design @ [3, -2, 0, 0, 0, 0] + 0.1 * rng.normal(size=20)
    strength = np.array([1, 1, 1, 1, 1, 0.0])
    plain = fit(linear, np.ones(6), (design, y)).params
    found = fit(linear, plain, (design, y), elimination=strength, elimination_scale=0.05)

    def cost(p):
        return np.sum((design @ p - y) ** 2) + strength @ (p**2 / (0.05**2 + p**2))

    assert_allclose(found.params, optimize.minimize(cost, plain, jac="cs").x, atol=1e-6)
    assert_allclose(found.rss, np.sum((design @ found.params - y) ** 2))
    assert np.abs(found.params[2:5]).max() < np.abs(plain[2:5]).max() / 10
    assert_allclose(found.params[:2], [3, -2], atol=0.1)


def test_many_parameters(fit_on_each_build):
    rng = np.random.default_rng(3)
    design, y = rng.normal(size=(70, 17)), rng.normal(size=70)
    found = fit_on_each_build(linear, np.zeros(17), (design, y))
    exact, rss, *_ = np.linalg.lstsq(design, y)
    assert_allclose(found.params, exact, atol=1e-7)
    assert_allclose(found.covariance, np.linalg.inv(design.T @ design) * rss / 53, atol=1e-14)


@pytest.mark.parametrize("last", [lambda d: d[:, 0] + d[:, 1], lambda d: 0 * d[:, 0]])
def test_undetermined_parameters_are_reported_with_a_best_fit(fit, last):
    rng = np.random.default_rng(4)
    design, y = rng.normal(size=(20, 5)), rng.normal(size=20)
    found = fit(linear, np.ones(6), (np.c_[design, last(design)], y))
    assert found.status == Status.SINGULAR
    assert_allclose(found.rss, np.linalg.lstsq(design, y)[1][0])
    assert np.isnan(found.covariance).all()


@pytest.mark.parametrize(
    ("start", "y", "weights", "status"),
    [
        (START, np.r_[np.nan, Y[1:]], ONES, Status.NONFINITE),
        ([1, np.inf, 1], Y, ONES, Status.NONFINITE),
        (START, Y, np.r_[-1, ONES[1:]], Status.NONFINITE),
        (START, Y, 0 * ONES, Status.NO_ROWS),
    ],
)
def test_failure_is_a_status(fit, start, y, weights, status):
    found = fit(decay, start, (X, y), weights=weights)
    assert found.status == status
    assert np.isnan(np.r_[found.params, found.rss, found.covariance.ravel()]).all()


def test_weights_too_small_to_be_frequencies_give_no_variance(fit):
    found = fit(decay, START, (X, Y), weights=ONES / 41)
    assert_allclose(found.params, scipy_fit(X, Y)[0], rtol=1e-7)
    assert np.isnan(found.standard_errors).all()


def test_the_limit_on_iterations_returns_the_best_point_so_far(fit):
    found = fit(decay, START, (X, Y), max_iterations=3)
    assert (found.status, found.iterations) == (Status.UNCONVERGED, 3)
    assert_allclose(found.rss, np.sum(decay(np, found.params, X, Y) ** 2))
    assert found.rss < np.sum(decay(np, START, X, Y) ** 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": np.ones(40)}, r"has shape \(4[01],\)"),
        ({"bounds": (np.zeros(2), 1.0)}, r"has shape \(2,\)"),
        ({"max_iterations": 0}, "max_iterations"),
        ({"tolerance": -1.0}, "tolerance"),
    ],
)
def test_bad_settings_are_refused(fit, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(decay, START, (X, Y), **settings)
