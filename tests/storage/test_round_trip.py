"""What is loaded behaves as what was saved."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import preprocessing
from sklearn.base import BaseEstimator, is_regressor
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, SelectPercentile, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import manyfit as mf
from manyfit_kernels import available_backends
from support import three_classes

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, CODES = three_classes()
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
Y = np.array(["NA", "=1", "é"])[CODES]
WIDE = np.random.default_rng(0).normal(size=(12, 30))


def public_estimators():
    things = [getattr(mf, name) for name in mf.__all__]
    return [t for t in things if isinstance(t, type) and issubclass(t, BaseEstimator)]


@pytest.fixture
def copy(tmp_path):
    def copy(value, **options):
        mf.save(value, tmp_path / "saved")
        return mf.load(tmp_path / "saved", **options)

    return copy


def assert_same_answers(loaded, model, rows):
    assert repr(loaded) == repr(model)
    methods = [name for name in ("predict", "predict_proba", "transform") if hasattr(model, name)]
    assert methods
    for name in methods:
        assert_array_equal(getattr(loaded, name)(rows), getattr(model, name)(rows))


@pytest.mark.parametrize("kind", list(public_estimators()), ids=lambda kind: kind.__name__)
def test_every_public_estimator(copy, kind):
    tuned = mf.LinearDiscriminant(), {"shrinkage": [0.1, 0.5]}
    model = kind(*tuned) if kind is mf.Tuned else kind()
    assert repr(copy(model)) == repr(model)
    model.fit(FRAME, X[:, 0] ** 2 if is_regressor(model) else Y)
    assert_same_answers(copy(model), model, FRAME)


@pytest.mark.parametrize("rows", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LinearDiscriminant", {"priors": {0: 3, 1: 1}, "costs": [[0, 1], [4, 0]]}),
        ("LinearDiscriminant", {"covariance": "diagonal", "reject": 0.6}),
        ("QuadraticDiscriminant", {"costs": pd.DataFrame([[0, 2], [1, 0]], [1, 0], [1, 0])}),
        ("QuadraticDiscriminant", {"method": "predictive", "priors": pd.Series([1, 2])}),
        ("RegularizedDiscriminant", {}),
        ("LinearRegressionClassifier", {}),
        ("KernelDiscriminant", {"metric": "diagonal"}),
        ("NeighborsClassifier", {}),
    ],
)
def test_settings_that_change_the_fitted_state(copy, name, settings, rows):
    model = getattr(mf, name)(**settings).fit(rows, np.arange(len(rows)) % 2)
    assert_same_answers(copy(model), model, rows + 0.1)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize(
    "step",
    [
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler((-1, 1)),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        SelectKBest(k=2),
        SelectPercentile(percentile=70),
        VarianceThreshold(),
        PCA(2, whiten=True),
        "passthrough",
    ],
    ids=str,
)
def test_pipelines(copy, step, output):
    gaps = FRAME.mask(np.arange(X.size).reshape(X.shape) % 7 == 0)
    model = make_pipeline(SimpleImputer(strategy="median"), step, mf.QuadraticDiscriminant())
    model.set_output(transform=output).fit(gaps, Y)
    assert_same_answers(copy(model), model, gaps)


def test_fitted_on_one_backend_and_loaded_on_each(copy, backend):
    model = mf.QuadraticDiscriminant().fit(X, Y)
    loaded = copy(make_pipeline(model), backend=backend)
    assert loaded[-1].backend == copy(loaded)[-1].backend == backend
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X), rtol=0, atol=1e-12)


def test_bootstrap_distribution(copy):
    distribution = mf.bootstrap_statistic("correlation", FRAME, replicates=50)
    assert_array_equal(copy(distribution).interval(), distribution.interval())


@pytest.mark.parametrize("plan", [mf.Bootstrap(20), mf.LeaveOneOut(), mf.LearningCurve()], ids=str)
def test_results(copy, plan):
    result = mf.evaluate(mf.LinearDiscriminant(), FRAME, Y, plan, posteriors=True)
    loaded = copy(result)
    assert repr(loaded) == repr(result)
    assert_array_equal(loaded.posteriors, result.posteriors)


def test_dominance(copy):
    sets = {"even": (X[::2], Y[::2]), "odd": (X[1::2], Y[1::2])}
    result = mf.dominance(sets, mf.LinearDiscriminant(), repeats=3)
    pd.testing.assert_frame_equal(copy(result).table, result.table)


@pytest.mark.skipif("c" not in available_backends(), reason="fit_curves needs the C backend")
@pytest.mark.parametrize("replicates", [0, 50])
def test_curve_fits(copy, replicates):
    t = np.linspace(0, 3, 12)
    curves = np.exp(-t) + np.random.default_rng(0).normal(0, 0.02, (2, 12))
    named = pd.DataFrame(curves, pd.Index(["a", "b"], name="well"))
    fits = mf.fit_curves(lambda t, rate: np.exp(-rate * t), t, named, [2], replicates=replicates)
    pd.testing.assert_frame_equal(copy(fits).table, fits.table)


def test_importance_remembers_its_measure(copy):
    table = mf.importance(mf.LinearDiscriminant(), FRAME, Y, mf.KFold(3, 1), "brier")
    assert copy(table).attrs == {"measure": "brier", "plan": "1 x 3-fold cross-validation"}


def test_plain_values_and_tables(copy):
    values = {("a", 1): [np.inf, None, (1.5, "x")], 2: {"float": "nan"}}
    assert copy(values) == values
    index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["model", None])
    table = pd.DataFrame(
        {"n": [1, 2], "x": [np.nan, 0.1], "t": ["p", "q"], 3: [True, False]}, index
    )
    pd.testing.assert_frame_equal(copy(table), table)
