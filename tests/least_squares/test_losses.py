"""Losses, known errors and weights, against outside references."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from manyfit_kernels import Status

RNG = np.random.default_rng(0)
X = np.linspace(0, 5, 41)
SIGMA = 0.03 + 0.02 * X
Y = 3 * np.exp(-0.7 * X) + 1 + SIGMA * RNG.normal(size=41)
SPIKED = Y + 2.0 * (np.arange(41) % 9 == 4)
COUNTS = RNG.poisson(12 * np.exp(-0.9 * X))
START = [1.0, 2.0, 0.5]
TIGHT = {"jac": "cs", "ftol": 1e-15, "gtol": 1e-15, "xtol": 1e-15}


def decay(xp, p, x):
    return p[0] * xp.exp(-p[1] * x) + p[2]


def log_line(xp, p, x):
    return xp.exp(p[0] + p[1] * x)


def scipy_fit(**options):
    def curve(x, *p):
        return decay(np, p, x)

    return optimize.curve_fit(curve, X, Y, START, method="trf", **TIGHT, **options)


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy"])
def test_robust_fits_equal_scipy_s_and_have_huber_s_covariance(fit, loss):
    found = fit(decay, START, (X,), observed=SPIKED, sigma=SIGMA, loss=loss, loss_scale=1.5)
    exact = optimize.least_squares(
        lambda p: (decay(np, p, X) - SPIKED) / SIGMA, [3, 0.7, 1], loss=loss, f_scale=1.5, **TIGHT
    )
    assert found.status == Status.OK
    assert_allclose(found.params, exact.x, rtol=1e-6)
    assert_allclose(found.rss, 2 * exact.cost)

    def psi(r):
        z = (r / 1.5) ** 2
        weights = {
            "soft_l1": (1 + z) ** -0.5,
            "huber": np.minimum(1, z**-0.5),
            "cauchy": 1 / (1 + z),
        }
        return r * weights[loss]

    bend = (psi(exact.fun + 1e-6) - psi(exact.fun - 1e-6)) / 2e-6
    jacobian = optimize.approx_fprime(exact.x, lambda p: decay(np, p, X) / SIGMA)
    factor = (1 + 3 / 41 * bend.var() / bend.mean() ** 2) ** 2 / bend.mean() ** 2
    covariance = factor * np.sum(psi(exact.fun) ** 2) / 38 * np.linalg.inv(jacobian.T @ jacobian)
    assert_allclose(found.covariance, covariance, rtol=1e-4)


def test_poisson_fits_solve_the_score_equations_with_zero_and_missing_counts(fit):
    assert np.sum(COUNTS == 0) > 5
    kept = np.arange(41) != 7
    found = fit(log_line, [1, 0], (X,), observed=np.where(kept, COUNTS, np.nan), loss="poisson")
    design, counts = np.c_[np.ones(40), X[kept]], COUNTS[kept]
    exact = optimize.root(lambda p: design.T @ (np.exp(design @ p) - counts), [2, -1], tol=1e-13).x
    mean = np.exp(design @ exact)
    assert found.status == Status.OK
    assert_allclose(found.params, exact, rtol=1e-6)
    assert_allclose(found.covariance, np.linalg.inv(design.T * mean @ design), rtol=1e-6)
    assert_allclose(found.rss, 2 * special.kl_div(counts, mean).sum())
    negative = fit(log_line, [1, 0], (X,), observed=COUNTS - 1.0, loss="poisson")
    assert negative.status == Status.NONFINITE


@pytest.mark.parametrize("absolute", [False, True])
def test_sigma_is_relative_or_absolute_as_in_scipy(fit, absolute):
    found = fit(decay, START, (X,), observed=Y, sigma=5 * SIGMA, absolute_sigma=absolute)
    params, covariance = scipy_fit(sigma=5 * SIGMA, absolute_sigma=absolute)
    assert_allclose(found.params, params, rtol=1e-6)
    assert_allclose(found.covariance, covariance, rtol=1e-6)


def test_fractional_weights_are_precisions_and_not_frequencies(fit):
    found = fit(decay, START, (X,), observed=Y, weights=SIGMA**-2)
    assert_allclose(found.covariance, scipy_fit(sigma=SIGMA)[1], rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "l1"}, "unknown loss"),
        ({"loss": "huber", "loss_scale": 0}, "loss_scale"),
        ({"loss": "poisson"}, "needs counts"),
        ({"loss": "poisson", "observed": COUNTS, "sigma": SIGMA}, "takes no sigma"),
        ({"observed": Y[1:]}, r"has shape \(4[01],\)"),
    ],
)
def test_bad_settings_are_refused(fit, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(decay, START, (X,), **settings)
