"""The C solver's pool of lanes, its vectorized models and its differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from manyfit_kernels.nonlinear import Vectorized

c = pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)

X = np.linspace(0, 5, 150)
RATES = np.geomspace(0.1, 8, 203)  # more problems than slots, some slower than others
Y = 3 * np.exp(-RATES[:, None] * X) + 0.01 * np.random.default_rng(0).normal(size=(203, 150))


def decay(p, y):
    return p[0] * np.exp(np.multiply.outer(X, -p[1])) - y


def slopes(p, y):
    fall = np.exp(np.multiply.outer(X, -p[1]))
    return np.stack([fall, -p[0] * (X * fall.T).T], axis=1)


@pytest.mark.parametrize("isa", c.supported_isas())
@pytest.mark.parametrize("jacobian", [slopes, None])
def test_a_fit_does_not_depend_on_its_lane_or_on_the_kind_of_callback(isa, jacobian):
    weights = np.random.default_rng(1).poisson(1, Y.shape)
    with c.use_isa(isa):
        together = c.least_squares(
            Vectorized(decay), [1, 1], batched_args=[Y], jacobian=jacobian, weights=weights
        )
        assert not together.status.any()
        assert len(set(together.iterations)) > 2
        some = slice(0, 203, 7)
        singly = c.least_squares(
            decay, [1, 1], batched_args=[Y[some]], jacobian=jacobian, weights=weights[some]
        )
        for field, expected in zip(together, singly, strict=True):
            assert_array_equal(field[some], expected)


@pytest.mark.parametrize("isa", c.supported_isas())
@pytest.mark.parametrize(("rows", "parameters"), [(3, 1), (13, 8), (517, 3), (1100, 9), (70, 16)])
@pytest.mark.parametrize("loss", ["squared", "soft_l1"])
def test_a_lone_fit_with_its_rows_in_the_lanes_equals_that_fit_in_a_batch(
    isa, rows, parameters, loss
):
    rng = np.random.default_rng(rows)
    design, ys = rng.normal(size=(rows, parameters)), rng.normal(size=(8, rows))
    ys[:, 1] = np.nan
    options = {"sigma": rng.uniform(1, 2, rows), "loss": loss}
    for jacobian in (lambda p: design, None):
        together, alone = (
            c.least_squares(
                lambda p: design @ p, np.ones(parameters), jacobian=jacobian, observed=y, **options
            )
            for y in (ys, ys[5])
        )
        assert alone.status == together.status[5] == 0
        # Only the order of the sums differs, but differences keep just half of the digits.
        for name in ("params", "covariance", "rss"):
            assert_allclose(getattr(alone, name), getattr(together, name)[5], 1e-5, 1e-6)


def test_a_vectorized_model_is_asked_about_many_fits_at_once():
    counts = []

    def counted(p, y):
        counts.append(p.shape[1])
        return decay(p, y)

    found = c.least_squares(Vectorized(counted), [1, 1], batched_args=[Y])
    assert len(counts) < found.iterations.sum() / 20
    # After one call that counts the rows, an iteration costs a column and one for each parameter.
    assert sum(counts[1:]) == 3 * found.iterations.sum()


@pytest.mark.parametrize("upper", [[2, 9], [9, 0.1], [9, 0.1 + 1e-12]])
def test_differences_stay_within_the_bounds(upper):
    seen, bounds = [], ([0, 0.1], upper)

    def watched(p, y):
        seen.append(p)
        return decay(p, y)

    found = c.least_squares(watched, [9, 9], (Y[100],), bounds=bounds)
    exact = c.least_squares(decay, [9, 9], (Y[100],), bounds=bounds, jacobian=slopes)
    assert_array_equal(seen, np.clip(seen, *bounds))
    assert found.status == 0
    assert_allclose(found.params, exact.params, rtol=1e-6)


@pytest.mark.parametrize("start", [0, 1e-30, 1])
def test_differences_find_the_error_of_a_parameter_that_is_zero(start):
    x = np.linspace(-1, 1, 9)
    found = c.least_squares(lambda p: p[0] + p[1] * x - 5 - x * x, [1, start])
    assert found.status == 0
    assert_allclose(found.covariance[1, 1], np.polyfit(x, x * x, 1, cov=True)[1][0, 0], rtol=1e-4)


def test_each_problem_has_its_own_mask():
    hidden = np.random.default_rng(2).random((5, 150)) < 0.2
    masked = np.ma.array(np.where(hidden, 50, Y[:5]), mask=hidden)
    expected = c.least_squares(decay, [1, 1], batched_args=[Y[:5]], weights=~hidden)
    for model in (decay, Vectorized(decay)):
        assert_allclose(
            c.least_squares(model, [1, 1], batched_args=[masked]).params, expected.params
        )


def test_a_batch_with_enough_parameters_for_the_blocked_factorisation():
    rng = np.random.default_rng(3)
    design, ys = rng.normal(size=(130, 60)), rng.normal(size=(11, 130))
    found = c.least_squares(
        lambda p: design @ p, np.zeros(60), jacobian=lambda p: design, observed=ys
    )
    exact, rss, *_ = np.linalg.lstsq(design, ys.T)
    # The default tolerance, 5e-14 of a cost with 70 degrees of freedom, is 2e-6 standard errors.
    assert np.all(np.abs(found.params - exact.T) < 3e-6 * found.standard_errors)
    covariance = np.multiply.outer(rss / 70, np.linalg.inv(design.T @ design))
    assert_allclose(found.covariance, covariance, atol=1e-14)
