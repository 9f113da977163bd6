"""The C kernels on tracers: under `jit`, `vmap` and `scan`."""

from functools import partial

import numpy as np
import pytest
from embedding.kernel_calls import FAMILIES, NETWORK, arrays, assert_close, leaves
from numpy.testing import assert_array_equal

from manyfit_kernels.gaussian import CovarianceRule
from manyfit_kernels.network import Training
from manyfit_kernels.relabel import LinearRule

jax = pytest.importorskip("jax")
c = pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)

SHARED, EACH = arrays()
X, Y, WEIGHTS = SHARED["x"], SHARED["y"], EACH["weights"]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True), jax.checking_leaks():
        yield


@pytest.mark.parametrize("family", FAMILIES)
def test_under_jit_scan_and_vmap(family):
    def program(shared, each):
        stacked = jax.tree.map(lambda array: array.reshape(2, 2, 3, *array.shape[1:]), each)
        batched = jax.vmap(partial(family, c, shared))
        return jax.lax.scan(lambda _, part: (None, batched(part)), None, stacked)[1]

    assert_close(jax.jit(program)(SHARED, EACH), family(c, SHARED, EACH), 1e-10)


def totals(weights):
    return (c.row_totals(weights - 1, weights), c.row_totals(WEIGHTS[:4], weights))


def relabelled(weights):
    tables, labellings = X * weights[:2, :, None], np.stack([Y, Y[::-1], np.roll(Y, 7)])
    rule = LinearRule("oas", costs=SHARED["costs"])
    return c.relabel_discriminants(tables, labellings, X[None], labellings, 3, rule, True, 1)


@pytest.mark.parametrize("call", [totals, relabelled])
def test_kernels_without_one_axis_of_replicates(call):
    weights = WEIGHTS.reshape(3, 4, 60)
    expected = jax.tree.map(lambda *parts: np.stack(parts), *map(call, weights))
    assert_close(jax.jit(call)(weights[0]), call(weights[0]), 0)
    assert_close(jax.jit(jax.vmap(call))(weights), expected, 0)
    assert_close(jax.vmap(call)(weights[:1]), call(weights[0]), 0)


def test_float64_survives_on_xla_s_own_threads():
    """A long program runs outside the thread in which `enable_x64` holds."""
    weights = np.random.default_rng(0).random((20_000, 60))
    found = jax.jit(lambda w: c.moments(X, Y, 2 * w, 3))(weights)
    assert_close(found, c.moments(X, Y, 2 * weights, 3), 0)


def test_without_x64_a_table_on_the_host_keeps_its_precision():
    distant = X + 1e9
    with jax.enable_x64(False):
        found = jax.jit(lambda w: c.moments(distant, Y, w, 3).scatter)(WEIGHTS)
    assert_array_equal(found, c.moments(distant, Y, WEIGHTS, 3).scatter.astype(np.float32))


def test_results_of_one_size_do_not_overwrite_each_other():
    # With one column, the means and the scatters are as many.
    found = jax.jit(lambda w: c.moments(X[:, :1], Y, w, 3))(WEIGHTS)
    assert_close(found, c.moments(X[:, :1], Y, WEIGHTS, 3), 0)


def shrunk(shrinkage, weights=WEIGHTS):
    return c.refit_discriminants(X, Y, weights, 3, rule=CovarianceRule(0, shrinkage), scores=True)


def trained(decay):
    training = Training(decay, damping=1.0, max_epochs=2)
    return c.train_network(NETWORK, X, Y, WEIGHTS, EACH["params"], training)


SHARES = np.array([0.1, 0.5, 0.9])
# A function, the values to map it over, and the calls of the library that should take.
MAPPED = {
    "setting": (shrunk, SHARES, 1),
    "training": (trained, SHARES, 1),
    "nested": (lambda s: jax.vmap(lambda w: shrunk(s, w[None]))(WEIGHTS), SHARES, 1),
    "labels": (lambda y: c.moments(X, y, WEIGHTS, 3), np.stack([Y, Y[::-1]]), 1),
    "one update": (lambda r: c.damped_update(X, r, 0.1, scale=[1, 2, 3]), WEIGHTS, 1),
    "own table": (lambda x: c.moments(x, Y, WEIGHTS[:1], 3), EACH["jacobian"], 1),
    "shared table": (lambda x: c.moments(x, Y, WEIGHTS, 3), EACH["jacobian"][:2], 2),
    "seed": (lambda seed: c.bootstrap_counts(seed, [0, 1], 9), np.arange(3), 3),
    "priors": (lambda a: c.refit_discriminants(X, Y, WEIGHTS, 3, priors=[a, 1, 1]), SHARES, 3),
}


@pytest.mark.parametrize("name", MAPPED)
def test_vmap_equals_a_loop_and_joins_the_calls_where_it_can(name, monkeypatch):
    function, values, expected_calls = MAPPED[name]
    looped = zip(*(leaves(function(value)) for value in values), strict=True)
    expected, calls = tuple(map(np.stack, looped)), []
    for module in (c.draws, c.gaussian, c.network, c.nonlinear):
        monkeypatch.setattr(module, "call", lambda *a: calls.append(c.library.call(*a)))
    assert_close(jax.vmap(function)(values), expected, 1e-10)
    assert len(calls) == expected_calls


def test_vmap_over_nothing():
    assert jax.vmap(shrunk)(np.empty(0)).predicted.shape == (0, 12, 60)


def test_a_wrong_shape_is_refused_while_tracing():
    with pytest.raises(ValueError, match="y has shape"):
        jax.eval_shape(lambda w: c.moments(X, Y[1:], w, 3), WEIGHTS)


def test_a_wrong_value_is_refused_when_the_program_runs():
    with pytest.raises((RuntimeError, ValueError), match="class numbers from 0 to 2"):
        jax.block_until_ready(jax.jit(lambda y: c.moments(X, y, WEIGHTS, 3))(Y + 1))


def test_a_derivative_is_refused_unless_it_is_stopped():
    def total(weights, guard):
        return (c.moments(X, Y, guard(weights), 3).count.sum() * weights).sum()

    with pytest.raises(TypeError, match="moments has no derivative"):
        jax.grad(total)(WEIGHTS, lambda w: w)
    assert_array_equal(jax.grad(total)(WEIGHTS, jax.lax.stop_gradient), WEIGHTS.sum())
