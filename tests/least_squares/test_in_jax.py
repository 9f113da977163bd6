"""`least_squares` inside the caller's own JAX program."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from manyfit_kernels import Status

jax = pytest.importorskip("jax")
jnp = jax.numpy
least_squares = pytest.importorskip("manyfit_kernels.jax").least_squares

X = np.linspace(0, 5, 400)
RATES = np.geomspace(0.1, 8, 150)  # more problems than lanes, some slower than others
Y = 3 * np.exp(-RATES[:, None] * X) + 0.01 * np.random.default_rng(0).normal(size=(150, 400))
START = np.array([1.0, 1.0])


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def decay(p, y):
    return p[0] * jnp.exp(-p[1] * X) - y


@jax.jit
@jax.vmap
def fit_each(y):
    return least_squares(lambda p: decay(p, y), START)


def test_vmap_equals_one_fit_at_a_time():
    together = jax.tree.map(np.asarray, fit_each(Y))
    assert not together.status.any()
    assert len(set(together.iterations)) > 2
    for b, y in enumerate(Y):
        alone = least_squares(decay, START, (y,))
        assert_allclose(together.params[b], alone.params, rtol=1e-7)
        assert_allclose(together.covariance[b], alone.covariance, rtol=1e-6)


def test_one_bad_fit_leaves_the_others_unchanged_bit_for_bit():
    spoiled = Y.copy()
    spoiled[3, 7] = np.nan
    before, after = fit_each(Y), fit_each(spoiled)
    assert_array_equal(after.status, Status.NONFINITE * (np.arange(150) == 3))
    for old, new in zip(before, after, strict=True):
        assert_array_equal(np.delete(old, 3, axis=0), np.delete(new, 3, axis=0))


def test_nested_vmap_over_starts_and_data():
    def fit(start, y):
        return least_squares(decay, start, (y,)).params

    grid = jax.vmap(jax.vmap(fit, (None, 0)), (0, None))(np.array([START, 2 * START]), Y)
    assert_allclose(grid, np.stack([fit_each(Y).params] * 2), rtol=1e-7)


def test_nested_vmaps_share_one_pool_of_lanes(monkeypatch):
    # A GPU would otherwise have a lane for every problem, and no queue.
    monkeypatch.setattr("manyfit_kernels.jax.nonlinear._GPU_ELEMENTS", 2**15)

    def fit(weights, y):
        return least_squares(decay, START, (y,), weights=weights).params

    weights = np.random.default_rng(2).poisson(1, (7, 400))
    nested = jax.jit(jax.vmap(jax.vmap(fit, (0, None)), (None, 0))).trace(weights, Y)
    # The 150 x 7 problems wait in one queue, and neither array is repeated for the other's axis.
    assert "i32[1050]" in str(nested.jaxpr)
    assert "[1050,400]" not in str(nested.jaxpr)
    grid = nested.lower().compile()(weights, Y)
    for curve, sample in ((0, 6), (80, 3), (149, 0)):
        assert_allclose(grid[curve, sample], fit(weights[sample], Y[curve]), rtol=1e-7)


def test_pytrees_of_parameters_residuals_bounds_and_arguments():
    def residual(p, data, link):
        bend = getattr(jnp, link)(p["layer"][0] @ data["x"].T + p["layer"][1])
        return {"curve": bend - data["y"], "anchor": p["level"] - 7}

    x = np.random.default_rng(1).normal(size=(30, 2))
    data = {"x": x, "y": np.tanh(x @ [0.5, -1] + 0.25)}
    start = {"layer": (np.zeros(2), 0), "level": 1}
    upper = {"layer": (np.inf, 9), "level": 5}
    found = least_squares(residual, start, (data, "tanh"), bounds=(-np.inf, upper))
    assert jax.tree.structure(found.standard_errors) == jax.tree.structure(start)
    assert_allclose(np.hstack(jax.tree.leaves(found.params)), [0.5, -1, 0.25, 5], rtol=1e-6)


def test_float32_in_a_scan_that_starts_each_fit_from_the_last():
    expected = np.asarray(fit_each(Y).params)
    with jax.enable_x64(False):
        x = X.astype(np.float32)

        def refit(last, y):
            found = least_squares(lambda p: p[0] * jnp.exp(-p[1] * x) - y, last)
            return found.params, found

        found = jax.lax.scan(refit, jnp.ones(2), Y.astype(np.float32))[1]
    assert found.params.dtype == found.covariance.dtype == np.float32
    assert not np.any(found.status)
    # The default tolerance, 1.3e-6 of the cost of 400 rows, is 0.023 standard errors.
    assert np.all(np.abs(np.asarray(found.params) - expected) < 0.05 * found.standard_errors)


def test_derivatives_in_the_data_the_weights_and_a_bound():
    def outputs(nudge):
        y, weights = Y[60] + nudge[0] * X, 1 + nudge[1] * X
        upper = jnp.array([2.9 + nudge[2], np.inf])
        found = least_squares(decay, START, (y,), weights=weights, bounds=(0.0, upper))
        return jnp.r_[found.params, found.rss, found.standard_errors[1]]

    quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    compiled, steps = quick_jit(outputs), 1e-4 * np.eye(3)
    differences = np.array([compiled(step) - compiled(-step) for step in steps]).T / 2e-4
    derivatives = quick_jit(jax.jacrev(outputs))(np.zeros(3))
    assert_allclose(derivatives, differences, rtol=1e-3, atol=1e-9)


def test_captured_data_may_change_between_calls(caplog):
    captured = {"y": np.array([1.0, 2.0]), "factor": 1.0}

    def residual(p):
        return captured["factor"] * p - captured["y"]

    assert_allclose(least_squares(residual, START).params, [1, 2])
    with jax.log_compiles():
        captured["y"] = np.array([3.0, 4.0])
        assert_allclose(least_squares(residual, START).params, [3, 4])
        captured["y"] *= 2
        assert_allclose(least_squares(residual, START).params, [6, 8])
    assert "Compiling" not in caplog.text
    captured["factor"] += 1e-9
    assert_allclose(least_squares(residual, START).params, np.divide([6, 8], 1 + 1e-9), rtol=1e-13)
