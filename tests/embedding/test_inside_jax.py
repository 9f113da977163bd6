"""Every JAX kernel inside the caller's own transformations."""

from functools import partial

import numpy as np
import pytest
from embedding.kernel_calls import FAMILIES, NETWORK, arrays, assert_close, leaves
from embedding.processes import python
from numpy.testing import assert_allclose

from manyfit_kernels import get_backend

jax = pytest.importorskip("jax")
jnp = jax.numpy
kernels = pytest.importorskip("manyfit_kernels.jax")

# These programs run once, so optimising their machine code would be most of their cost.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def in_float64(family):
    backend = get_backend()
    with backend.float64():
        return jax.tree.map(np.asarray, family(backend, *arrays()))


@pytest.mark.parametrize("family", FAMILIES)
def test_under_jit_scan_and_vmap_without_x64_or_the_host(family):
    def program(shared, each):
        stacked = jax.tree.map(lambda array: array.reshape(1, 2, 6, *array.shape[1:]), each)
        batched = jax.vmap(partial(family, kernels, shared))
        return jax.lax.scan(lambda _, part: (None, batched(part)), None, stacked)[1]

    with jax.enable_x64(False):
        on_device = jax.device_put(arrays())
        with jax.transfer_guard("disallow"):
            found = quick_jit(program)(*on_device)
    assert_close(found, in_float64(family), 2e-4)


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_float32_stays_float32_with_x64_on(family):
    single = jax.tree.map(lambda a: a.astype(np.float32) if a.dtype == float else a, arrays())
    with jax.enable_x64(True):
        shapes = jax.eval_shape(partial(family, kernels), *single)
    # Starting weights have no real input to follow.
    assert {leaf.dtype.name for leaf in leaves(shapes[family.__name__ == "networks" :])} <= {
        *("float32", "int32", "int16", "bool")
    }


def test_under_sharding():
    # The number of devices is fixed when JAX starts.
    python("-m", "embedding.sharded", xla_flags="--xla_force_host_platform_device_count=2")


def test_the_derivative_of_a_covariance_in_a_weight_is_that_row_s_influence():
    x = arrays()[0]["x"]
    weights = np.r_[0.0, np.ones(59)]

    def covariance(weights):
        return kernels.moments(x, None, weights[None]).covariance(ddof=0)[0, 0]

    with jax.enable_x64(True):
        influence = quick_jit(jax.jacrev(covariance))(weights)
    centred = x - x[1:].mean(axis=0)
    expected = np.einsum("ni,nj->ijn", centred, centred) - np.cov(x[1:].T, ddof=0)[..., None]
    assert_allclose(influence, expected / 59, atol=1e-14)


def differentiable(kernels, x, y, weights, params):
    moments = kernels.moments(x, y, weights, 3)
    pooled = kernels.fit_gaussians(kernels.moments(x, y, weights, 3, pooled=True))
    linear = kernels.discriminant_scores(pooled, x)
    quadratic = kernels.discriminant_scores(kernels.fit_gaussians(moments), x)
    scaling = kernels.column_scaling(x, weights)
    return [
        moments.covariance(),
        linear - linear[..., :1],
        quadratic - quadratic[..., :1],
        kernels.network_outputs(NETWORK, params, x, scaling),
        kernels.elimination_penalty(params, 0.1, 0.5).value,
    ]


def test_gradients_in_the_table_the_weights_and_the_parameters():
    shared, each = arrays()
    point = (shared["x"], each["weights"] + 0.5, each["params"])
    rng = np.random.default_rng(1)

    def total(backend, x, weights, params):
        outputs = differentiable(backend, x, shared["y"], weights, params)
        return sum((np.cos(np.arange(part.size)) * part.ravel()).sum() for part in outputs)

    with jax.enable_x64(True):
        gradients = quick_jit(jax.grad(partial(total, kernels), (0, 1, 2)))(*point)
        for which, gradient in enumerate(gradients):
            step = 1e-6 * rng.normal(size=gradient.shape)
            ahead, behind = (
                total(get_backend(), *(a + sign * step if a is point[which] else a for a in point))
                for sign in (1, -1)
            )
            assert_allclose(2 * np.sum(gradient * step), ahead - behind, rtol=1e-6)


def test_scoring_functions_survive_export_for_any_number_of_rows():
    shared, each = arrays()
    backend = get_backend()
    with backend.float64():
        gaussians = backend.fit_gaussians(
            backend.moments(shared["x"], shared["y"], each["weights"], 3)
        )
        gaussians = jax.tree.map(np.asarray, gaussians)

    def score(kernels, x):
        scores = kernels.discriminant_scores(gaussians, x)
        return scores - scores[..., :1], kernels.network_outputs(NETWORK, each["params"], x)

    with jax.enable_x64(True):
        rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), float)
        exported = jax.export.export(jax.jit(partial(score, kernels)), platforms=["cpu", "cuda"])(
            rows
        )
        assert_close(exported.call(shared["queries"]), score(backend, shared["queries"]), 1e-12)
