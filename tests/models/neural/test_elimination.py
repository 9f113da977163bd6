"""Weight elimination on noisy, tall and wide tables, and its search one replicate at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit.base.batch import Batch, Table
from manyfit.models.neural.removal import _without_one
from manyfit_kernels import Status, available_backends, get_backend
from manyfit_kernels.network import Architecture, flatten
from support import shared_table

pytestmark = [
    pytest.mark.skipif("c" not in available_backends(), reason="needs the C library"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

SOLVERS = ["lm", "scg", "momentum"]


def noisy_table(rows, columns=8, seed=0):
    """A number and its sign, which depend on the first two columns and on much noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    value = 1.5 * x[:, 0] - x[:, 1] + rng.logistic(size=rows)
    return x, value, (value > 0).astype(np.int32)


X, VALUE, SIGN = noisy_table(200)
NEW_X, NEW_VALUE, NEW_SIGN = noisy_table(3000, seed=1)


def objective(model):
    """The documented one, from the weights on the scaled inputs."""
    architecture = model.architecture(model.n_features_in_, model.fits_.output_shift.shape[1])
    squares = model.fits_.params[0, 0, architecture.is_weight()] ** 2
    eliminated = squares / (squares + model.elimination_scale**2)
    return (
        model.losses_["training"]
        + model.decay_ * squares.sum()
        + model.elimination_ * eliminated.sum()
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("elimination", ["auto", 0.01])
def test_noise_columns_go_and_predictions_stay_good(solver, elimination):
    settings = {"solver": solver, "elimination": elimination, "random_state": 0}
    classifier = mf.NeuralClassifier(**settings).fit(X, SIGN)
    regressor = mf.NeuralRegressor(**settings).fit(X, VALUE)
    truth = 1.5 * NEW_X[:, 0] - NEW_X[:, 1]
    least = log_loss(NEW_SIGN, 1 / (1 + np.exp(-truth)))
    assert log_loss(NEW_SIGN, classifier.predict_proba(NEW_X)) < 1.15 * least
    assert np.mean((regressor.predict(NEW_X) - truth) ** 2) < 0.15 * truth.var()
    for model in (classifier, regressor):
        assert model.surviving_inputs_[:2].all()
        assert model.surviving_inputs_[2:].sum() <= 2
        assert model.sparsity_ > 0.8


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "squared"},
        {"activation": "tanh"},
        {"hidden": (6, 4)},
        {"step": "iterative"},
        {"grow": True},
        {"precision": "float32"},
        {"max_epochs": 20},
        {"elimination": "adaptive"},
    ],
    ids=str,
)
def test_no_setting_makes_the_pruned_network_memorise(settings):
    model = mf.NeuralClassifier(**{"elimination": "auto", "random_state": 0, **settings})
    assert log_loss(NEW_SIGN, model.fit(X, SIGN).predict_proba(NEW_X)) < 0.58  # the least is 0.49
    assert model.sparsity_ > 0.5


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("decay", ["auto", 0.0])
@pytest.mark.parametrize("strength", [0.003, 0.03, 1.0])
def test_no_result_is_worse_than_the_empty_network(solver, decay, strength):
    settings = {"solver": solver, "decay": decay, "elimination": strength, "random_state": 0}
    labels = np.arange(200) % 5 % 3
    classifier = mf.NeuralClassifier(**settings).fit(X, labels)
    assert objective(classifier) <= entropy(np.bincount(labels)) + 1e-9
    assert objective(mf.NeuralRegressor(**settings).fit(X, labels)) <= 1 + 1e-9


@pytest.mark.parametrize("loss", ["cross_entropy", "squared"])
@pytest.mark.parametrize("classes", [2, 3])
def test_an_overwhelming_strength_leaves_the_class_shares(loss, classes):
    labels = np.minimum(np.arange(200) % 5, classes - 1)
    model = mf.NeuralClassifier(loss=loss, elimination=10.0, random_state=0).fit(X, labels)
    assert model.sparsity_ == 1
    assert_allclose(model.predict_proba(X[:1])[0], np.bincount(labels) / 200, atol=1e-6)


def test_solvers_and_starts_reach_nearly_the_same_minimum():
    settings = {"activation": "tanh", "decay": 0.003, "elimination": 0.01}
    fits = [
        mf.NeuralClassifier(solver=solver, random_state=seed, **settings).fit(X, SIGN)
        for solver in SOLVERS
        for seed in range(3)
    ]
    reached = [objective(fit) for fit in fits]
    assert_allclose(reached, [fit.fits_.objective[0] for fit in fits], rtol=1e-12)
    assert max(reached) < 1.02 * min(reached)
    assert {fit.surviving_units_ for fit in fits} == {(1,)}


def test_removal_takes_live_units_and_inputs_from_the_weakest_up():
    architecture = Architecture((3, 3, 1), output="linear")
    first = np.array([[2.0, 0, 0.5, 0.1], [1, 0, 0, 0.1], [0, 0, 0, 0]])
    last = np.array([[0.3, 4.0, 0, 0.1]])
    params = np.tile(flatten([first, last]), (3, 1))
    for units, changed in [(True, [[12], [13], []]), (False, [[2], [0, 4], []])]:
        found = _without_one(architecture, params, np.arange(3), units)
        assert [np.flatnonzero(row).tolist() for row in found != params] == changed


@pytest.mark.parametrize(("rows", "columns"), [(100, 10), (60, 200)])
def test_the_regressor_finds_nothing_in_pure_noise(rows, columns):
    x, new_x = (noisy_table(count, columns, count)[0] for count in (rows, 1000))
    y = np.random.default_rng(5).normal(size=rows)
    model = mf.NeuralRegressor(elimination="auto", random_state=0).fit(x, y)
    assert np.mean(model.predict(new_x) ** 2) < 0.1


def test_several_targets_choose_a_strength_together():
    model = mf.NeuralRegressor(elimination="auto", random_state=0)
    model.fit(X, np.c_[VALUE, np.sin(X[:, 2])])
    assert model.surviving_inputs_[:3].all()
    assert model.score(NEW_X, np.c_[NEW_VALUE, np.sin(NEW_X[:, 2])]) > 0.68  # at most 0.75


def test_a_tall_table_loses_its_noise_although_a_weight_is_cheap():
    model = mf.NeuralClassifier(4, elimination=3 / 3000, random_state=0).fit(NEW_X, NEW_SIGN)
    assert_array_equal(np.flatnonzero(model.surviving_inputs_), [0, 1])


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_wide_table_is_pruned_to_the_columns_that_matter(solver):
    x = noisy_table(1080, 500)[0]
    y = x[:, 0] + x[:, 1] > 0
    model = mf.NeuralClassifier(4, solver, elimination=0.02, random_state=0).fit(x[:80], y[:80])
    assert model.surviving_inputs_[:2].all()
    assert model.surviving_inputs_.sum() <= 6
    assert model.score(x[80:], y[80:]) > 0.88


@pytest.mark.parametrize("elimination", ["auto", "adaptive", 0.01])
def test_each_replicate_of_a_batch_is_its_own_real_fit(elimination):
    x, _, y = noisy_table(90, 40)
    counts = np.random.default_rng(0).integers(0, 3, (3, 90)).astype(np.uint8)
    counts[1, 25:] = counts[2] = 0  # a wide replicate, and one that fails
    model = mf.NeuralClassifier(4, elimination=elimination, random_state=0)
    batch = Batch(Table(x, y, np.arange(2)), counts, 0, np.zeros(3, np.uint32))
    together = model.fit_batch(get_backend("c"), batch)
    assert together.status[2] & Status.NO_ROWS
    for own, params in zip(counts[:2], together.params, strict=False):
        model.fit(np.repeat(x, own, axis=0), np.repeat(y, own))
        assert_allclose(model.fits_.params[0], params, atol=1e-7)


def test_copies_of_rows_in_a_pipeline_do_not_validate_each_other():
    pipeline = make_pipeline(
        StandardScaler(), mf.NeuralClassifier(elimination="auto", random_state=0)
    )
    pipeline.fit(np.tile(X[:80], (2, 1)), np.tile(SIGN[:80], 2))
    assert log_loss(NEW_SIGN, pipeline.predict_proba(NEW_X)) < 0.65


@pytest.mark.skipif("jax" not in available_backends(), reason="needs JAX")
def test_a_batch_stays_on_the_device_and_agrees_with_c(monkeypatch):
    import jax

    model = mf.NeuralClassifier(2, elimination=0.01)
    table, numbers = Table(X[:40, :3], SIGN[:40], np.arange(2)), np.arange(2, dtype=np.uint32)
    in_c, in_jax = get_backend("c"), get_backend("jax")
    expected = model.fit_batch(
        in_c, Batch(table, in_c.bootstrap_counts(0, numbers, 40), 0, numbers)
    )

    read, as_array = [], np.asarray

    def recording(value, *arguments, **options):
        read.extend([value.shape] if isinstance(value, jax.Array) else [])
        return as_array(value, *arguments, **options)

    with in_jax.float64(), monkeypatch.context() as patch:
        batch = Batch(table, in_jax.bootstrap_counts(0, numbers, 40), 0, numbers)
        patch.setattr(np, "asarray", recording)
        found = model.fit_batch(in_jax, batch)
    assert read == []
    assert_allclose(found.params, expected.params, atol=1e-8)


def test_pima_keeps_glucose_loses_noise_and_predicts_as_well_as_a_discriminant():
    rng = np.random.default_rng(0)
    (x, y), (new_x, new_y) = (
        (np.c_[columns, rng.normal(size=len(labels))], labels)
        for columns, labels in map(shared_table, ("pima_train.csv", "pima_test.csv"))
    )
    model = mf.NeuralClassifier(elimination="auto", random_state=0)
    ours, linear = (
        log_loss(new_y, own.fit(x, y).predict_proba(new_x))
        for own in (model, mf.LinearDiscriminant())
    )
    assert ours < 1.05 * linear
    survival = mf.input_survival(model, x, y, 30)
    assert survival[1] > 0.9
    assert survival[7] < 0.3


def test_copies_in_a_bootstrap_sample_do_not_make_noise_survive():
    model = mf.NeuralClassifier(elimination=0.01)
    survival = mf.input_survival(model, X, SIGN, 40)
    assert (survival[:2] > 0.9).all()
    assert survival[2:].mean() < 0.2
