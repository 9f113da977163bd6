"""Run by test_accelerator.py with the accelerator's branches forced, which a process fixes once."""

import re
import warnings
from functools import partial

import jax
import numpy as np
from embedding.kernel_calls import FAMILIES, NETWORK, arrays, assert_close
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit_kernels import c, get_backend
from manyfit_kernels import jax as kernels
from manyfit_kernels.neighbours import Search
from manyfit_kernels.network import Training
from support import three_classes

X, Y = three_classes()
SHARED, EACH = arrays()
BRIEFLY = {"hidden": 2, "max_epochs": 3, "decay": 0.01, "random_state": 0}
WIDE = np.c_[X, np.random.default_rng(1).normal(size=(60, 70))]
MODELS = [
    (mf.LinearDiscriminant(), X, Y),
    (make_pipeline(StandardScaler(), mf.QuadraticDiscriminant()), X, Y),
    (mf.RegularizedDiscriminant(0.5, 0.2), X, Y),
    (mf.CommonMeanDiscriminant(), X, Y),
    (mf.LinearRegressionClassifier(), X, Y),
    (mf.NeighborsClassifier(3), X, Y),
    (mf.KernelDiscriminant(radius=1.0), X, Y),
    (mf.NeuralClassifier(**BRIEFLY), X, Y),
    (mf.NeuralRegressor(**BRIEFLY), WIDE, X[:, 0]),  # by the dual system
    (mf.HybridClassifier(solver="momentum", **BRIEFLY), X, Y > 0),
]


def every_model_family_agrees_with_c():
    assert get_backend("jax").devices().memory, "the engine must size its chunks as for a GPU"
    for model, x, y in MODELS:
        in_c, in_jax = (
            mf.evaluate(model, x, y, mf.Bootstrap(7), backend=name, n_jobs=1)
            for name in ("c", "jax")
        )
        assert (in_jax.backend, in_jax.failure) == ("jax", None), model
        assert_allclose(in_jax.row_losses, in_c.row_losses, 1e-8, 1e-10, err_msg=repr(model))


def lines(kernels, shared, each):
    def fit(y):
        return kernels.least_squares(lambda p: shared["x"] @ p - y, np.ones(3)).params

    return jax.vmap(fit)(each["weights"])


def tall_moments(kernels, shared, each):
    """So many rows that they are sorted into blocks, whose sums a CPU adds by a scatter."""
    x, y = np.tile(X, (130, 1)), np.tile(Y, 130)
    return kernels.moments(x, y, each["weights"][:, np.arange(len(y)) % 59][:2], 3)


def queued_networks(kernels, shared, each, **options):
    """More fits than lanes, and a mask that gives each unit its own term in the dual system."""
    training = Training(decay=0.01, damping=1.0, max_epochs=np.arange(12) % 4)
    problem = (NETWORK, shared["x"], shared["y"], each["weights"], each["params"], training)
    options = {"system": "dual", "mask": EACH["params"] > -1, **options}
    return kernels.train_network(*problem, lanes=4, **options)[:7]


def branches_that_small_models_miss_agree_with_c():
    for job in (tall_moments, queued_networks):
        assert_close(job(kernels, SHARED, EACH), job(c, SHARED, EACH), 1e-9)
    assert_close(lines(kernels, SHARED, EACH), np.linalg.lstsq(X, EACH["weights"].T)[0].T, 1e-6)


def lowered_for_cuda(job):
    """Inside `shard_map`, as on several cards, which also checks what its loops carry."""
    split = jax.shard_map(
        partial(job, kernels),
        mesh=jax.make_mesh((1,), ("replicates",), (jax.sharding.AxisType.Auto,)),
        in_specs=(jax.P(), jax.P("replicates")),
        out_specs=jax.P("replicates"),
    )
    return jax.jit(split).trace(SHARED, EACH).lower(lowering_platforms=("cuda",)).as_text()


def every_kernel_lowers_for_cuda_without_adding_reals_by_scatter():
    adds = r'"stablehlo.scatter".*\n.*\n.*stablehlo.add .*: tensor<(\w+)>'
    iterative = (partial(queued_networks, system=s) for s in ("iterative", "truncated"))
    jobs = (*FAMILIES, lines, tall_moments, *iterative)
    added = {dtype for job in jobs for dtype in re.findall(adds, lowered_for_cuda(job))}
    assert added <= {"i32", "i64"}
    assert added, "the draws count by a scatter, so the pattern no longer matches"


def known_settings_leave_no_branch_or_slow_side_in_the_program():
    def votes(weights):
        return kernels.neighbour_votes(X, Y, weights, 3, Search(X), EACH["k"])

    def loops(**options):
        traced = jax.make_jaxpr(partial(queued_networks, kernels, **options))(SHARED, EACH)
        return str(traced).count(" scan[")

    assert " cond[" not in str(jax.make_jaxpr(votes)(EACH["weights"]))
    # Without a mask, neither of the two layers loops over its units.
    assert loops(mask=None) == loops() - 2


def c_kernels_reach_the_host_by_copies():
    found = jax.jit(jax.vmap(lambda w: c.moments(X, Y, w[None], 3)))(EACH["weights"] / 3)
    for ours, theirs in zip(found, c.moments(X, Y, EACH["weights"] / 3, 3), strict=True):
        assert_array_equal(ours[:, 0], theirs)


warnings.simplefilter("ignore")  # the networks are cut short on purpose
every_model_family_agrees_with_c()
with jax.enable_x64(True):
    branches_that_small_models_miss_agree_with_c()
    every_kernel_lowers_for_cuda_without_adding_reals_by_scatter()
    known_settings_leave_no_branch_or_slow_side_in_the_program()
    c_kernels_reach_the_host_by_copies()
