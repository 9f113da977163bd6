"""Truncated steps on a tall table take their curvature from a sample of the rows."""

import numpy as np
import pytest
from network_cases import RECTIFIED, autodiff, make_case
from numpy.testing import assert_allclose, assert_array_equal

import manyfit as mf
from manyfit.benchmark.tables import simulated
from manyfit.models.neural.sampling import curvature_weights
from manyfit_kernels import Status, get_backend
from manyfit_kernels.network import Architecture, Training

_, X, Y = simulated(12_000, 3, 3)
COUNTS = np.random.default_rng(0).integers(0, 3, len(Y)).astype(float)


def sample(x, y, weights, backend="auto"):
    kernels = get_backend(backend)
    with kernels.float64():
        x, y, weights = map(kernels.xp.asarray, (x, y, np.atleast_2d(weights)))
        scaling, network = kernels.column_scaling(x, weights), Architecture((3, 10, 3))
        found = curvature_weights(kernels, network, x, y, weights, weights.sum(axis=1), scaling)
        return found if found is None else np.asarray(found)


def test_a_step_takes_its_gradient_from_all_rows_and_its_curvature_from_the_sample(backend):
    x, y, weights, params = make_case(RECTIFIED)
    sampled = weights * (np.arange(len(y)) % 3) * np.array([[1], [0], [-1]])
    kernels, training = get_backend(backend), Training(max_epochs=1, damping=5.0)
    with kernels.float64():
        problem = RECTIFIED, x, y, weights, params, training
        trained = kernels.train_network(*problem, system="truncated", curvature_weights=sampled)
        with pytest.raises(ValueError, match="without a matrix"):
            kernels.train_network(*problem, curvature_weights=sampled)
    assert np.asarray(trained.status)[1:].tolist() == [Status.NO_ROWS, Status.NONFINITE]
    gradient = autodiff(RECTIFIED)(params[0], x, y, weights[0])[1]
    matrix = autodiff(RECTIFIED)(params[0], x, y, sampled[0])[2] + 5 * np.eye(len(gradient))
    # So much damping leaves little for a second iteration to gain, and the step ends there.
    space = np.c_[gradient, matrix @ gradient]
    step = -space @ np.linalg.solve(space.T @ matrix @ space, space.T @ gradient)
    assert_allclose(np.asarray(trained.params)[0], params[0] + step, rtol=0, atol=1e-10)


def test_the_sample_has_the_tables_moments_and_keeps_its_rare_rows(backend):
    x, y, weights = X.copy(), Y % 2, COUNTS.copy()
    x[0], y[1:4], weights[:4] = 200, 2, 1
    x[weights == 0] = np.nan
    tall, short = sample(x, y, [weights, weights / 10], backend)
    assert_array_equal(short, weights / 10)
    assert np.count_nonzero(tall) <= weights.sum() / 8 + 1
    assert tall[:4].all()
    assert not tall[weights == 0].any()
    assert_allclose(tall, sample(x, y, weights)[0], rtol=1e-10)
    moments = [np.cov(np.nan_to_num(x).T, aweights=own, bias=True) for own in (tall, weights)]
    assert_allclose(*moments, rtol=0.05)


def test_a_short_table_is_not_sampled_and_heavy_rows_are_all_kept():
    few = sample(X[:2000], Y[:2000], np.ones(2000))
    assert few is None or (few == 1).all()
    assert sample(X[:300], Y[:300], np.full(300, 1e4)).all()


def test_a_tall_fit_ignores_order_units_and_whether_rows_are_weighted_or_repeated():
    model = mf.NeuralClassifier(4, random_state=0)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(len(Y)), COUNTS.astype(int)))
    weighted = model.fit(X, Y, sample_weight=COUNTS).predict_proba(X)
    repeated = model.fit(1000 * X[rows] + 7, Y[rows]).predict_proba(1000 * X + 7)
    assert_allclose(repeated, weighted, rtol=0, atol=1e-7)
    exact = model.set_params(step="exact").fit(X, Y, sample_weight=COUNTS).predict_proba(X)
    losses = [np.average(-np.log(p[np.arange(len(Y)), Y]), 0, COUNTS) for p in (weighted, exact)]
    assert losses[0] < 1.01 * losses[1]
