"""Masks, integers and zero doses, none of which may spoil a fit silently."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from manyfit_kernels import Status

X = np.linspace(0, 5, 40)
Y = 3 * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.02, 40)
SPOILED = np.arange(40) % 15 == 10


def decay(xp, p, x, y):
    return p[0] * xp.exp(-p[1] * x) - y


@pytest.mark.parametrize("where", ["x", "y", "weights"])
def test_masked_points_are_left_out(fit, where):
    given = {"x": X, "y": Y, "weights": np.ones(40)}
    given[where] = np.ma.array(np.where(SPOILED, 9, given[where]), mask=SPOILED)
    found = fit(decay, [1, 1], (given["x"], given["y"]), weights=given["weights"])
    params, covariance = optimize.curve_fit(
        lambda x, *p: decay(np, p, x, 0), X[~SPOILED], Y[~SPOILED], [1, 1], ftol=1e-14
    )
    assert_allclose(found.params, params, rtol=1e-6)
    assert_allclose(found.covariance, covariance, rtol=1e-5)


def test_integer_arithmetic_that_wraps_is_refused(fit):
    with pytest.raises(ValueError, match="int16 overflows"):
        fit(lambda xp, p, t: p[0] * t**2 - 1, [1], (np.arange(300, dtype=np.int16),))


def test_integers_may_be_indices(fit):
    found = fit(lambda xp, p, i: p[0] - xp.asarray(Y)[i + 1], [1], (np.arange(9),))
    assert_allclose(found.params, Y[1:10].mean())


def test_jax_refuses_integers_that_do_not_fit_32_bits():
    jax = pytest.importorskip("jax")
    least_squares = pytest.importorskip("manyfit_kernels.jax").least_squares
    nanoseconds = (X * 1e9).astype(np.int64)
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="x64"):
            least_squares(lambda p, t: p * t - Y, 1.0, (nanoseconds,))
        with pytest.raises(ValueError, match="x64"):
            least_squares(lambda p: p * nanoseconds - Y, 1.0)


@pytest.mark.parametrize(
    "share",
    [
        lambda xp, dose, ec50, slope: 1 / (1 + (dose / ec50) ** slope),
        lambda xp, dose, ec50, slope: 1 - 1 / (1 + (ec50 / dose) ** slope),
        lambda xp, dose, ec50, slope: 1 / (1 + xp.exp(slope * xp.log(dose / ec50))),
    ],
)
def test_a_dose_of_zero_leaves_the_automatic_jacobian_finite(share):
    jax = pytest.importorskip("jax")
    least_squares = pytest.importorskip("manyfit_kernels.jax").least_squares
    dose, start = np.repeat([0, 0.01, 0.1, 0.3, 1, 3, 10, 100], 3), np.array([90, 1, 0.8])
    y = 100 / (1 + (dose / 2) ** 0.7) + np.random.default_rng(0).normal(0, 2, 24)
    with jax.enable_x64(True):
        found = least_squares(lambda p: p[0] * share(jax.numpy, dose, *p[1:]) - y, start)
    with np.errstate(divide="ignore"):
        params, covariance = optimize.curve_fit(
            lambda x, top, *p: top * share(np, x, *p), dose, y, start, ftol=1e-14
        )
    assert found.status == Status.OK
    assert_allclose(found.params, params, rtol=1e-6)
    assert_allclose(found.covariance, covariance, rtol=1e-4)
