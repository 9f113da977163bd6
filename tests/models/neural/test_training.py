import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from network_cases import ARCHITECTURES, SOFTMAX, autodiff, make_case
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from manyfit_kernels import Status, available_backends, get_backend
from manyfit_kernels.cancellation import CancelFlag
from manyfit_kernels.network import DEFAULT_TRAINING, SOLVERS, Architecture, Stop, Training

BACKENDS = available_backends()
both = pytest.mark.skipif(len(BACKENDS) < 2, reason="needs both backends")
only_c = pytest.mark.skipif("c" not in BACKENDS, reason="needs the C library")

# One shape for most tests, so that JAX compiles each solver once.
X, Y, WEIGHTS, START = make_case(SOFTMAX, rows=60, batch=24)
ROLES = np.tile([0, 0, 0, 1, 2], (24, 12))
TARGETS = np.tile(np.eye(3)[Y], (24, 1, 1))


def train(
    backend, training, targets=TARGETS, weights=WEIGHTS, start=START, units="tanh", **options
):
    kernels = get_backend(backend)
    options = {"roles": ROLES, "history": 9, "count_parameters": True, **options}
    with kernels.float64():
        network = SOFTMAX._replace(activation=units)
        trained = kernels.train_network(network, X, targets, weights, start, training, **options)
        return type(trained)(*map(np.asarray, trained))


@both
@pytest.mark.parametrize(
    ("solver", "units", "system"),
    [*((s, "tanh", "auto") for s in SOLVERS), ("lm", "relu", "auto"), ("lm", "tanh", "truncated")],
)
def test_backends_take_the_same_first_steps(solver, units, system):
    training = Training(1e-3, 1e-3, 0.05, max_epochs=8, max_failures=3, damping=0.1)
    adaptive = np.arange(24) % 2
    training = training._replace(adaptation=5.0 * adaptive, adaptive_scale=adaptive)
    in_c, in_jax = (
        train(name, training, units=units, solver=solver, system=system) for name in ("c", "jax")
    )
    for name, found in in_c._asdict().items():
        # Conjugate gradient divides a difference of gradients by 5e-5, and their rounding with it.
        tolerance = 1e-6 if solver == "scg" else 1e-9
        assert_allclose(found, getattr(in_jax, name), rtol=tolerance, atol=tolerance, err_msg=name)


@both
@pytest.mark.parametrize("solver", SOLVERS)
def test_backends_end_alike_in_distribution(solver):
    training = Training(1e-3, max_failures=0, tolerance=1e-7, patience=5, learning_rate=0.5)
    in_c, in_jax = (train(backend, training, solver=solver) for backend in ("c", "jax"))
    assert stats.ks_2samp(in_c.objective, in_jax.objective).pvalue > 0.5
    assert stats.ks_2samp(in_c.losses[:, 2], in_jax.losses[:, 2]).pvalue > 0.5


@pytest.mark.skipif("jax" not in BACKENDS, reason="needs JAX")
@pytest.mark.parametrize("system", ["auto", "iterative", "truncated"])
def test_refilled_lanes_give_what_single_fits_give(system):
    weights = WEIGHTS * (np.arange(24) != 6)[:, None]
    training = Training(1e-3, max_epochs=np.arange(24) * 5 % 8, damping=0.1)
    alone, in_lanes = (
        train("jax", training, weights=weights, lanes=lanes, system=system) for lanes in (1, 4)
    )
    assert len(set(alone.epochs)) > 4
    for name, found in in_lanes._asdict().items():
        assert_allclose(found, getattr(alone, name), rtol=1e-9, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("solver", "system"), [("lm", "auto"), ("lm", "truncated"), ("scg", "auto")]
)
def test_training_ends_at_a_minimum_that_scipy_cannot_improve(backend, solver, system):
    trained = train(backend, Training(1e-2, max_failures=0), solver=solver, system=system)
    is_weight, weights = SOFTMAX.is_weight(), WEIGHTS[0] * (ROLES[0] == 0)

    def objective(w):
        loss, gradient, _ = autodiff(SOFTMAX)(w, X, Y, weights)
        return loss + 1e-2 * (w * is_weight) @ w, gradient + 2e-2 * w * is_weight

    polished = optimize.minimize(objective, trained.params[0], jac=True, method="L-BFGS-B")
    assert_allclose(trained.objective[0], polished.fun, rtol=1e-7)


def test_truncated_steps_estimate_the_effective_parameters(backend):
    training = Training(1e-2, max_epochs=0)
    exact, rough = (
        train(backend, training, system=system).effective_parameters
        for system in ("auto", "truncated")
    )
    # One random probe has a standard error of at most the root of twice the count.
    assert (abs(rough - exact) < 2 * np.sqrt(2 * exact)).all()


def test_momentum_follows_its_recurrence(backend):
    training = Training(max_epochs=3, max_failures=0, learning_rate=0.05, momentum=0.8)
    w, weights, step = START[0], WEIGHTS[0] * (ROLES[0] == 0), None
    for _ in range(3):
        descent = -0.05 * autodiff(SOFTMAX)(w, X, Y, weights)[1]
        step = descent if step is None else 0.8 * step + 0.2 * descent
        w = w + step
    assert_allclose(train(backend, training, solver="momentum").params[0], w, atol=1e-13)


def test_bayesian_regularisation_settles_at_mackays_fixed_point():
    architecture, kernels = ARCHITECTURES[3], get_backend()
    x, y, weights, start = make_case(architecture)
    with kernels.float64():
        trained = kernels.train_network(
            architecture, x, y, weights, start, Training(min_gradient=0), solver="bayes"
        )
    w, decay = np.asarray(trained.params)[0], np.asarray(trained.decay)[0]
    loss, _, matrix = autodiff(architecture)(w, x, y, weights[0])
    effective = np.trace(np.linalg.solve(matrix + 2 * decay * np.eye(len(w)), matrix))
    assert_allclose(np.asarray(trained.effective_parameters)[0], effective, rtol=1e-6)
    assert_allclose(
        decay, effective / (w @ w) * loss / (2 * weights[0].sum() - effective), rtol=1e-5
    )


def test_early_stopping_returns_the_best_validation_epoch(backend):
    trained = train(backend, Training(max_epochs=8, max_failures=2))
    validation = trained.history[:, :, 1]
    assert_array_equal(trained.best_epoch, np.nanargmin(validation, axis=1))
    assert_array_equal(trained.losses, trained.history[np.arange(24), trained.best_epoch])
    stopped = trained.stop == Stop.VALIDATION
    assert stopped.sum() > 10
    assert_array_equal((trained.epochs - trained.best_epoch)[stopped], 2)
    assert_array_equal(np.isfinite(validation).sum(axis=1), trained.epochs + 1)
    for role in range(3):
        loss = autodiff(SOFTMAX)(trained.params[0], X, Y, WEIGHTS[0] * (ROLES[0] == role))[0]
        assert_allclose(trained.losses[0, role], loss, rtol=1e-10)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"goal": 0.5}, Stop.GOAL),
        ({"max_epochs": 2}, Stop.MAX_EPOCHS),
        ({"min_gradient": 1e-2}, Stop.MIN_GRADIENT),
        ({"min_gradient": 0, "damping": 1e-9, "max_damping": 1e-9}, Stop.MAX_DAMPING),
        ({"tolerance": 1e-2}, Stop.TOLERANCE),
    ],
)
def test_each_stop_reason(backend, settings, reason):
    trained = train(backend, Training(decay=1e-2, max_failures=0, **settings))
    assert_array_equal(trained.stop, reason)
    assert_array_equal(trained.status, Status.UNCONVERGED * (reason == Stop.MAX_EPOCHS))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_bad_fit_leaves_the_others_unchanged(backend, solver):
    targets, weights, start = TARGETS.copy(), WEIGHTS.copy(), START.copy()
    targets[1, WEIGHTS[1] > 0] = np.nan
    targets[2, WEIGHTS[2] == 0] = np.nan
    weights[3], weights[5, 0], start[7, 0] = 0, -1, np.inf
    training = Training(1e-3, max_epochs=5)
    clean = train(backend, training, solver=solver)
    found = train(backend, training, targets, weights, start, solver=solver)
    bad = np.isin(np.arange(24), [1, 3, 5, 7])
    assert found.status[bad].tolist() == [16, Status.NO_ROWS, 16, Status.NONFINITE]
    assert np.isnan(found.params[bad]).all()
    for part, wanted in zip(found, clean, strict=True):
        assert_array_equal(part[~bad], wanted[~bad])


def test_singular_damped_system_in_float32(kernels):
    x = np.c_[X[:, :3], X[:, 0]].astype(np.float32)
    training = Training(damping=1e-6, max_epochs=30)
    trained = kernels.train_network(
        SOFTMAX, x, Y, WEIGHTS, START.astype(np.float32), training, history=31
    )
    assert trained.params.dtype == np.float32
    assert np.isfinite(trained.params).all()
    assert not (np.diff(trained.history[:, :, 0]) > 0).any()
    assert np.median(trained.losses[:, 0]) < 0.01


def test_mixed_precision_reaches_the_float64_minimum(backend):
    training = Training(1e-2, max_failures=0, damping=0.1, min_gradient=1e-8)
    exact, mixed = (train(backend, training, mixed=mixed) for mixed in (False, True))
    assert np.median(abs(mixed.objective - exact.objective)) < 1e-12


@only_c
def test_strided_and_integer_inputs_give_the_same_fit():
    train_in_c, x = get_backend("c").train_network, np.round(4 * X)
    expected = train_in_c(SOFTMAX, x, Y, WEIGHTS, START, Training(max_epochs=3))
    arrays = (x.astype(int), Y.astype(np.int8), WEIGHTS.astype(int), START)
    found = train_in_c(SOFTMAX, *map(np.asfortranarray, arrays), Training(max_epochs=3))
    assert_array_equal(found.params, expected.params)


@only_c
def test_c_defaults_are_the_python_defaults():
    from manyfit_kernels.c.library import lib

    defaults = lib.mf_training_defaults()
    assert Training(*(getattr(defaults, name) for name in Training._fields)) == DEFAULT_TRAINING


@only_c
def test_a_fit_that_would_run_for_hours_can_be_cancelled():
    flag, endless = CancelFlag(), Training(max_epochs=2**31 - 2, max_failures=0, min_gradient=0)
    threading.Timer(0.05, flag.set).start()
    with pytest.raises(CancelledError):
        flag.run(lambda: train("c", endless, solver="momentum"))


@only_c
def test_scratch_does_not_grow_with_rows_times_weights():
    import tracemalloc

    architecture = Architecture((18, 10, 1), output="linear")
    x, y, weights, start = make_case(architecture, rows=100_000, batch=1)
    tracemalloc.start()
    trained = get_backend("c").train_network(
        architecture, x, y, weights, start, Training(max_epochs=1)
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert trained.epochs == 1
    assert peak < 1.5 * x.nbytes  # the Jacobian alone would be 11 times x
