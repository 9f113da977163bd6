import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from manyfit_kernels import Status


def problems(parameters):
    rng = np.random.default_rng(parameters)
    jacobian = rng.normal(size=(7, 67, parameters))
    return jacobian, rng.normal(size=(7, 67)), rng.uniform(size=7), rng.poisson(1, (7, 67)) * 1.0


@pytest.mark.parametrize(("parameters", "levenberg"), [(5, False), (5, True), (16, False)])
def test_steps_solve_the_augmented_least_squares_problem(kernels, parameters, levenberg):
    batch = problems(parameters)
    update = kernels.damped_update(*batch, np.ones(parameters) if levenberg else None)
    assert not np.any(update.status)
    for jacobian, residuals, damping, weights, step, decrease, _ in zip(
        *batch, *map(np.asarray, update), strict=True
    ):
        rooted, target = jacobian * np.sqrt(weights)[:, None], residuals * np.sqrt(weights)
        scale = np.ones(parameters) if levenberg else np.sum(rooted**2, axis=0)
        stacked = np.vstack([rooted, np.diag(np.sqrt(damping * scale))])
        exact = np.linalg.lstsq(stacked, np.r_[-target, np.zeros(parameters)])[0]
        assert_allclose(step, exact, atol=1e-13)
        assert_allclose(decrease, target @ target - np.sum((target + rooted @ exact) ** 2))


def test_a_failure_leaves_its_neighbours_alone(kernels):
    jacobian, residuals, damping, weights = problems(5)
    before = np.asarray(kernels.damped_update(jacobian, residuals, damping, weights).step)
    residuals[1], weights[2], weights[3, 0], damping[4] = np.nan, 0, -1, 0
    jacobian[4], weights[4] = 1, np.arange(67) < 64  # exactly singular, even after scaling
    after = kernels.damped_update(jacobian, residuals, damping, weights)
    failures = [Status.NONFINITE, Status.NO_ROWS, Status.NONFINITE, Status.SINGULAR]
    assert_array_equal(after.status, [0, *failures, 0, 0])
    before = before.copy()
    before[1:5] = np.nan
    assert_array_equal(after.step, before)


def test_one_problem_with_an_idle_parameter_in_odd_units(kernels):
    jacobian, residuals = (array[0] for array in problems(5)[:2])
    units = np.array([1e-30, 1, 1e30, 5, 0])
    step = np.asarray(kernels.damped_update(jacobian * units, residuals, 0.0).step)
    assert_allclose((step * units)[:4], np.linalg.lstsq(jacobian[:, :4], -residuals)[0])
    assert step[4] == 0


def test_misshapen_residuals_are_refused(kernels):
    with pytest.raises(ValueError, match=r"residuals has shape \(3,\); expected \(4,\)"):
        kernels.damped_update(np.ones((4, 2)), np.ones(3), 1.0)
