import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer, load_digits, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import manyfit as mf
from manyfit.base.batch import Batch, Table
from manyfit.models.neural.defaults import systems, worth_iterating
from manyfit.models.neural.splits import split_roles
from manyfit_kernels import Status, available_backends, get_backend
from manyfit_kernels.network import Architecture
from support import three_classes

X, Y = three_classes()
CURVE = np.sin(X[:, 0]) + 0.3 * X[:, 1]
UNITS = {"tanh": np.tanh, "logistic": expit, "relu": lambda sums: np.maximum(sums, 0)}
quiet = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fit(x=X, y=Y, sample_weight=None, **settings):
    return mf.NeuralClassifier(**{"random_state": 0, **settings}).fit(x, y, sample_weight)


def forward(model, x):
    for weights, biases in zip(model.coefs_[:-1], model.intercepts_, strict=False):
        x = UNITS[model.activation](x @ weights + biases)
    return x @ model.coefs_[-1] + model.intercepts_[-1]


@parametrize_with_checks([mf.NeuralClassifier(), mf.NeuralRegressor()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@quiet
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "squared", "scaling": "range", "solver": "scg", "activation": "tanh"},
        {"hidden": (4, 3), "starts": 2, "combine": "average", "elimination": 0.003},
        {"hidden": (4, 3), "activation": "logistic", "starts": 3, "combine": "average"},
        {"solver": "bayes", "init": "regression", "precision": "mixed"},
        {"solver": "momentum", "grow": True, "validation": 0.2},
        {"elimination": "adaptive", "starts": 2, "precision": "float32"},
    ],
)
def test_coefficients_reproduce_the_posteriors_on_the_users_units(settings, classes):
    x, y = X * [1e3, 1, 1e-2] + 50, np.minimum(Y, classes - 1)
    model = fit(x, y, **settings)
    sums = forward(model, x)
    outputs = softmax(sums, axis=1) if model.out_activation_ == "softmax" else expit(sums)
    outputs = np.c_[1 - outputs, outputs] if classes == 2 else outputs
    assert_allclose(model.predict_proba(x), outputs / outputs.sum(axis=1)[:, None], atol=1e-9)
    assert model.score(x, y) > 0.65
    assert len(model.curves_["training"]) == model.n_epochs_ + 1
    assert model.curves_["training"][model.best_epoch_] == model.losses_["training"]


@quiet
@pytest.mark.parametrize(("solver", "decay"), [("lm", "auto"), ("scg", 1e-4), ("bayes", "auto")])
def test_regressor_learns_a_curve_on_any_units(solver, decay):
    y = np.c_[1e6 * CURVE + 1e9, -CURVE]
    model = mf.NeuralRegressor(5, solver, decay, random_state=0).fit(X, y)
    assert_allclose(forward(model, X), model.predict(X), rtol=1e-9)
    assert model.score(X, y) > 0.99


@quiet
def test_regressor_settles_under_momentum():
    for seed in range(5):
        model = mf.NeuralRegressor(solver="momentum", random_state=seed).fit(X, CURVE)
        curve = model.curves_["training"]
        assert (np.diff(curve[100:]) < 0).all()  # it overshoots at first, but must then descend
        assert curve[-1] < 0.1


def test_regressor_does_not_fit_pure_noise():
    rng = np.random.default_rng(0)
    model = mf.NeuralRegressor(random_state=0).fit(rng.normal(size=(80, 8)), rng.normal(size=80))
    assert model.predict(rng.normal(size=(500, 8))).var() < 0.2


def test_regressor_on_a_constant_target():
    assert_array_equal(mf.NeuralRegressor().fit(X, np.full(60, 0.1)).predict(X), 0.1)


@pytest.mark.skipif(len(available_backends()) < 2, reason="needs both backends")
@quiet
@pytest.mark.parametrize(
    "settings", [{"max_epochs": 20}, {"max_epochs": 24, "elimination": 0.003, "grow": True}]
)
def test_backends_fit_the_same_model(settings):
    in_c, in_jax = (fit(hidden=2, backend=backend, **settings) for backend in ("c", "jax"))
    assert_allclose(in_c.predict_proba(X), in_jax.predict_proba(X), atol=1e-7)
    assert_allclose(in_c.curves_["training"], in_jax.curves_["training"], rtol=1e-7)


@pytest.mark.parametrize("x", [X * [1e-9, 1, 1e9], X + 1e8])
# Truncated steps magnify float32's rounding, so exact ones show that scaling comes before it.
@pytest.mark.parametrize("settings", [{}, {"precision": "float32", "step": "exact"}])
def test_units_and_origin_do_not_matter(x, settings):
    expected = fit(**settings).predict_proba(X)
    assert_allclose(fit(x, **settings).predict_proba(x), expected, atol=1e-3)


def test_a_constant_column_is_unused():
    model = fit(np.c_[X, np.full(60, 0.1)])
    assert model.surviving_inputs_.tolist() == [True, True, True, False]
    assert not model.coefs_[0][3].any()


@pytest.mark.parametrize(
    "settings", [{}, {"validation": 0.2, "test": 0.1}, {"elimination": "auto"}]
)
def test_weights_are_repeated_rows(settings):
    counts = np.tile([0, 1, 3], 20)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(60), counts))
    weighted, repeated = fit(sample_weight=counts, **settings), fit(X[rows], Y[rows], **settings)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-6)


def test_nothing_left_to_learn():
    model = fit(np.array([[-1.0], [-1], [1], [1]]), [0, 1, 0, 1], loss="squared", validation=0)
    assert model.losses_["training"] == pytest.approx(0.25, abs=1e-6)
    assert model.stop_reason_ in ("min_gradient", "tolerance")


def test_too_many_weights_are_refused_before_allocating():
    table = Table(np.broadcast_to(0.0, (100_000, 2000)), np.arange(100_000) % 2, np.arange(2))
    with pytest.raises(ValueError, match=r'2000-100-1 network has 200,201 weights.*solver="scg"'):
        mf.NeuralClassifier(100).check_settings(table)
    mf.NeuralClassifier(100, "scg").check_settings(table)


def test_rare_classes_and_classes_of_one_row():
    x, y = np.vstack([X, [5, 5, 5]]), np.append(Y, 3)
    assert np.isfinite(fit(x, y, validation=0.2).predict_log_proba(x)).all()
    weights = np.stack([y >= 0, y < 3, y == 0]).astype(np.uint8)
    batch = Batch(Table(x, y, np.arange(4)), weights, 0, np.arange(3, dtype=np.uint32))
    with (kernels := get_backend()).float64():
        outcome = mf.NeuralClassifier().refit(kernels, batch, posteriors=True)
        assert outcome.status.tolist() == [0, Status.CLASS_ABSENT, Status.CLASS_ABSENT]
        assert_array_equal(outcome.log_posterior[1, :, 3], -np.inf)
        assert_array_equal(outcome.predicted[2], 0)


@pytest.mark.parametrize(
    ("rows", "sizes"), [(178, [124, 27, 27]), (30, [20, 5, 5]), (2, [2, 0, 0])]
)
def test_split_sizes_round_halves_up(rows, sizes):
    table = Table(np.arange(rows, dtype=float)[:, None], np.arange(rows) % 2, np.arange(2))
    batch = Batch(table, np.ones((50, rows), np.uint8), 0, np.arange(50, dtype=np.uint32))
    roles = split_roles(get_backend(), batch, 0.15, 0.15, stratify=False)
    assert_array_equal([np.bincount(split, minlength=3) for split in roles], [sizes] * 50)


def test_test_rows_never_reach_the_fit():
    settings = {"validation": 0.2, "test": 0.2, "elimination": 0.003}
    groups = np.arange(60, dtype=np.int32)  # so that the split does not depend on the values

    def parameters(x):
        batch = Batch(
            Table(x, Y, np.arange(3), groups), np.ones((1, 60)), 0, np.zeros(1, np.uint32)
        )
        with (kernels := get_backend()).float64():
            fits = mf.NeuralClassifier(**settings).fit_batch(kernels, batch)
            return np.asarray(fits.params), split_roles(kernels, batch, 0.2, 0.2, stratify=True)[0]

    expected, roles = parameters(X)
    assert_array_equal(parameters(X + 9 * (roles == 2)[:, None])[0], expected)


def test_a_grid_of_penalties_is_one_batch():
    table, numbers = Table(X, Y, np.arange(3)), np.zeros(2, np.uint32)
    grid = {"decay": np.array([1e-3, 3e-2]), "elimination": np.array([1e-3, 1e-2])}
    with (kernels := get_backend()).float64():
        batch = Batch(table, np.ones((2, 60), np.uint8), 0, numbers, settings=grid)
        params = np.asarray(mf.NeuralClassifier().fit_batch(kernels, batch).params)
    for b in range(2):
        alone = fit(**{name: values[b] for name, values in grid.items()})
        assert_allclose(params[b], alone.fits_.params[0], atol=1e-9)


def test_the_best_start_is_kept():
    objectives = [fit(hidden=3, decay=1e-4, starts=s).fits_.objective[0] for s in (1, 3, 8)]
    assert objectives[0] >= objectives[1] >= objectives[2]
    assert objectives[0] > objectives[2]


@quiet
@pytest.mark.parametrize(
    "settings",
    [{}, {"hidden": (5, 4), "activation": "logistic"}, {"hidden": (5, 4), "activation": "relu"}],
)
def test_regression_start_begins_at_the_linear_fit(settings):
    y = X @ [1.0, -2.0, 0.5]
    model = mf.NeuralRegressor(init="regression", max_epochs=0, random_state=0, **settings)
    assert model.fit(X, y).score(X, y) > 0.95
    assert fit(init="regression", max_epochs=0, **settings).score(X, Y) > 0.68


def test_growth_stops_at_the_size_that_the_table_needs():
    x = np.random.default_rng(0).normal(size=(600, 2))
    flat, ring = (fit(x, y, hidden=16, grow=True) for y in (x[:, 0] > 0, np.hypot(*x.T) > 1.2))
    assert flat.surviving_units_[0] < ring.surviving_units_[0]
    assert ring.score(x, np.hypot(*x.T) > 1.2) > 0.97


def test_priors_and_costs_move_the_decisions():
    plain, weighed = fit(), fit(priors=[0.7, 0.2, 0.1])
    expected = plain.predict_proba(X) * [0.7, 0.2, 0.1]
    assert_allclose(weighed.predict_proba(X), expected / expected.sum(axis=1)[:, None])
    costs = [[0, 1, 1], [1, 0, 1], [20, 20, 0]]
    assert_array_equal(fit(costs=costs).predict(X), (plain.predict_proba(X) @ costs).argmin(axis=1))


def test_frames_text_labels_grid_search_and_pickle():
    frame, labels = pd.DataFrame(X, columns=list("abc")), np.array(["x", "y", "z"])[Y]
    pipeline = make_pipeline(StandardScaler(), mf.NeuralClassifier(3, random_state=0))
    search = GridSearchCV(pipeline, {"neuralclassifier__decay": [1e-2, 1e3]}, cv=3).fit(
        frame, labels
    )
    assert search.best_params_ == {"neuralclassifier__decay": 1e-2}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(frame), search.predict(frame))


def test_running_out_of_epochs_warns():
    with pytest.warns(ConvergenceWarning, match="max_epochs=3"):
        assert fit(max_epochs=3).stop_reason_ == "max_epochs"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": 0}, "hidden must be"),
        ({"hidden": (3, 2.5)}, "hidden must be"),
        ({"solver": "adam"}, "unknown solver 'adam'"),
        ({"loss": "hinge"}, "unknown loss 'hinge'"),
        ({"activation": "step"}, "unknown activation 'step'"),
        ({"decay": -1}, "decay must be"),
        ({"decay": None}, "unknown decay"),
        ({"elimination": "all"}, "unknown elimination 'all'"),
        ({"elimination": 1e-3, "solver": "bayes"}, "sets its own penalty"),
        ({"validation": 0.6, "test": 0.4}, "no rows to train on"),
        ({"damping": (1, 0.1, 1)}, "damping_increase must be above 1"),
        ({"momentum": 1}, "momentum must be"),
        ({"solver": "momentum", "learning_rate": 1e6}, "lower learning_rate"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(**settings)


@pytest.mark.parametrize(
    "model",
    [
        mf.NeuralClassifier(5, validation=0.2, random_state=0),
        mf.Tuned(mf.NeuralClassifier(5, random_state=0), {"decay": [1e-4, 1]}),
        mf.HybridClassifier(hidden=5, validation=0.2, random_state=0),
    ],
)
def test_inner_splits_do_not_hold_out_whole_cells_of_binary_columns(model):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(400, 3))
    truth = bits[:, 0] ^ bits[:, 1]
    assert model.fit(bits, truth ^ (rng.random(400) < 0.1)).score(bits, truth) == 1


@pytest.mark.parametrize(("units", "step"), [("relu", "truncated"), ("tanh", "iterative")])
def test_a_large_network_iterates_to_the_exact_steps_error_and_backends_agree(units, step):
    x, y = load_digits(return_X_y=True)
    train = partial(fit, x[:400], y[:400], activation=units)
    fits = [train(backend=name) for name in available_backends()]
    assert_allclose(fits[0].predict_proba(x), fits[-1].predict_proba(x), rtol=0, atol=1e-6)
    asked = train(step=step)
    assert_array_equal(asked.coefs_[0], fits[0].coefs_[0])
    exact = train(step="exact")
    assert abs(asked.score(x[400:], y[400:]) - exact.score(x[400:], y[400:])) < 0.02
    # One fit's estimate varies by about a twelfth of itself, so the mean of several is judged.
    counts = [train(step=step, random_state=seed).effective_parameters_ for seed in range(8)]
    assert np.mean(counts) == pytest.approx(exact.effective_parameters_, rel=0.1)


@pytest.mark.parametrize(
    ("sizes", "output", "rows", "for_tanh", "for_relu"),
    [
        ((13, 10, 3), "softmax", 178, "auto", "truncated"),
        ((64, 10, 10), "softmax", 1797, "iterative", "truncated"),
        ((64, 10, 10), "softmax", 80, "iterative", "truncated"),
        ((64, 10, 10), "tanh", 1797, "auto", "auto"),
        ((25, 10, 3), "softmax", 30_000, "auto", "truncated"),
        ((20, 100, 3), "softmax", 3000, "iterative", "truncated"),
        ((5000, 10, 1), "logistic", 300, "auto", "auto"),
    ],
)
def test_the_kind_of_step_follows_the_network_and_its_rows(sizes, output, rows, for_tanh, for_relu):
    for units, expected in (("tanh", for_tanh), ("relu", for_relu)):
        architecture = Architecture(sizes, units, output)
        system, optional = systems(architecture, "lm")
        switches = optional and worth_iterating(architecture, optional, rows)
        assert (optional if switches else system) == expected


def test_many_copies_of_few_rows_do_not_get_a_large_matrix():
    x = np.random.default_rng(0).normal(size=(60, 30)).repeat(20, axis=0)
    auto, asked = (fit(x, x[:, 0] > 0, activation="tanh", step=s) for s in ("auto", "iterative"))
    assert_array_equal(auto.coefs_[0], asked.coefs_[0])


@pytest.mark.parametrize(
    ("settings", "few", "step"),
    [({"activation": "tanh"}, 95, "iterative"), ({"hidden": 40}, 50, "truncated")],
)
def test_each_replicates_own_rows_choose_its_step(settings, few, step):
    x, y = load_breast_cancer(return_X_y=True)
    counts = np.zeros((2, len(y)), np.uint8)
    counts[0, :few], counts[1, :150] = 2, 2 + np.arange(150) % 2
    model, numbers = mf.NeuralClassifier(random_state=0, **settings), np.zeros(2, np.uint32)
    batch = Batch(Table(x, y.astype(np.int32), np.arange(2)), counts, 0, numbers)
    with (kernels := get_backend()).float64():
        together = np.asarray(model.fit_batch(kernels, batch).params)
    for own, params, own_step in zip(counts, together, ["exact", step], strict=True):
        repeated = np.repeat(x, own, axis=0), np.repeat(y, own)
        assert_allclose(model.fit(*repeated).fits_.params[0], params, atol=1e-7)
        assert_allclose(
            fit(x, y, own, step=own_step, **settings).fits_.params[0], params, atol=1e-7
        )


def test_iterative_steps_fit_a_regression_with_more_weights_than_rows():
    x, y = make_friedman1(80, noise=0.3, random_state=6)
    for seed in range(8):
        assert (
            mf.NeuralRegressor(40, step="iterative", random_state=seed).fit(x, y).score(x, y) > 0.8
        )
    for step in ("iterative", "truncated"):
        with pytest.raises(ValueError, match="needs exact steps"):
            mf.NeuralRegressor(solver="bayes", step=step).fit(x, y)
