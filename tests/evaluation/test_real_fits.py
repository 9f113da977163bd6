"""Whatever the estimator, the held-out answers are those of a real fit on the training rows."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, ensemble, feature_selection, impute, linear_model, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, load_wine
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVC

import manyfit as mf
from support import SCIKIT_LEARN, two_classes

FOLDS = StratifiedKFold(4, shuffle=True, random_state=0)
LDA, QDA = mf.LinearDiscriminant, mf.QuadraticDiscriminant
pytestmark = pytest.mark.filterwarnings("ignore")


def assert_real_fits(model, X, y, **options):
    """The same answer for every row, the same posteriors, and the caller's table untouched."""
    before = X.copy()
    result = mf.evaluate(model, X, y, FOLDS, posteriors=True, **options)
    assert_array_equal(X, before)
    answers = result.classes[result.votes.argmax(axis=1)]
    assert_array_equal(answers, cross_val_predict(model, X.copy(), y, cv=FOLDS))
    if hasattr(model, "predict_proba"):
        expected = cross_val_predict(model, X.copy(), y, cv=FOLDS, method="predict_proba")
        assert_allclose(result.posteriors, expected, atol=1e-6)


def random_pipeline(rng, gaps):
    from imblearn import over_sampling, pipeline, under_sampling

    imputers = [
        *(impute.SimpleImputer(strategy=each) for each in ("mean", "median", "most_frequent")),
        impute.SimpleImputer(add_indicator=True, copy=False),
        impute.KNNImputer(),
    ]
    batched = [
        preprocessing.StandardScaler(copy=False),
        preprocessing.StandardScaler(with_mean=False),
        preprocessing.MinMaxScaler(),
        feature_selection.SelectKBest(k=4),
        mf.StepwiseSelector(enter=0.4, stay=0.4),
    ]
    others = [
        preprocessing.RobustScaler(copy=False),
        preprocessing.Normalizer(copy=False),
        preprocessing.PowerTransformer(copy=False),
        preprocessing.QuantileTransformer(n_quantiles=20),
        preprocessing.FunctionTransformer(np.tanh),
        decomposition.PCA(0.95, whiten=True),
        decomposition.KernelPCA(4, kernel="rbf", gamma=0.01),
        feature_selection.SelectPercentile(percentile=80),
        make_union(decomposition.PCA(1), preprocessing.MaxAbsScaler()),
        make_column_transformer((preprocessing.SplineTransformer(3), [0]), remainder="passthrough"),
        over_sampling.SMOTE(k_neighbors=2, random_state=0),
        under_sampling.RandomUnderSampler(random_state=0),
        under_sampling.TomekLinks(),
    ]
    ours = [
        LDA(),
        LDA(shrinkage="oas", priors="equal"),
        QDA(shrinkage=0.2, costs=[[0, 1, 1], [3, 0, 1], [1, 1, 0]]),
        mf.RegularizedDiscriminant(folds=3),
        mf.LinearRegressionClassifier(),
        mf.NeighborsClassifier(),
        mf.KernelDiscriminant(),
        mf.NeuralClassifier(2, max_epochs=4, validation=0.2, random_state=3),
        mf.Tuned(QDA(), {"shrinkage": [0.05, 0.5]}, folds=3),
    ]
    theirs = [
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifierCV(),
        GaussianNB(),
        SVC(),
        CalibratedClassifierCV(LDA(), cv=2),
        GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 5]}, cv=2),
        ensemble.BaggingClassifier(GaussianNB(), 3, random_state=0),
    ]

    def some(parts, count):
        return [parts[place] for place in rng.choice(len(parts), count, replace=False)]

    steps = some(batched + others * rng.integers(2), rng.integers(3))
    steps = [*some(imputers, int(gaps)), *steps, *some(ours + theirs * rng.integers(2), 1)]
    resamples = any(hasattr(step, "fit_resample") for step in steps)
    return (pipeline.make_pipeline if resamples else make_pipeline)(*steps)


@pytest.mark.parametrize("seed", range(80))
def test_random_pipelines(seed):
    pytest.importorskip("imblearn", exc_type=ImportError)
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(["a", "b", "c"], [34, 22, 16]))
    X = rng.normal(size=(72, 6)) + (y[:, None] == np.array(list("abcabc"))) * rng.uniform(0, 2, 6)
    X = X * rng.uniform(0.3, 5, 6) + rng.normal(size=6)
    X[rng.random(X.shape) < 0.05 * (gaps := seed % 3 == 0)] = np.nan
    assert_real_fits(random_pipeline(rng, gaps), X, y)


@pytest.mark.parametrize("model", [LDA(), mf.Tuned(QDA(), {"ddof": [0, 1]})], ids=repr)
def test_our_own_models_and_steps_are_not_fitted_one_by_one(model, monkeypatch):
    monkeypatch.setattr("manyfit.models.real_fits._Template.seeded_clone", None)
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), mf.StepwiseSelector()
    assert mf.evaluate(make_pipeline(*steps, model), *two_classes(40, 3), FOLDS).fits.failed == 0


@pytest.mark.skipif(SCIKIT_LEARN < (1, 9), reason="TargetEncoder takes no splitter")
def test_training_rows_come_from_fit_transform():
    X, y = two_classes(200, 1, 1.2)
    shops = np.random.default_rng(1).integers(70, size=200).astype(str)
    encode = make_column_transformer(
        (preprocessing.TargetEncoder(cv=FOLDS), ["shop"]), remainder="passthrough"
    )
    assert_real_fits(make_pipeline(encode, LDA()), pd.DataFrame({"x": X[:, 0], "shop": shops}), y)


class FirstColumn(LDA):
    def fit(self, X, y):
        return super().fit(X[:, :1], y)

    def predict_log_proba(self, X):
        return super().predict_log_proba(X[:, :1])

    def predict(self, X):
        return super().predict(X[:, :1])


class Flattened(LDA):
    def log_density(self, kernels, fits, x):
        return super().log_density(kernels, fits, x) / 20


class KeepsTheLast(mf.StepwiseSelector):
    def transform(self, X):
        return X[:, -2:]


@pytest.mark.parametrize(
    "model",
    [
        FirstColumn(),
        make_pipeline(preprocessing.StandardScaler(), Flattened()),
        make_pipeline(KeepsTheLast(), LDA()),
        mf.Tuned(FirstColumn(), {"shrinkage": [0.1, 1]}),
    ],
    ids=repr,
)
def test_a_subclass_keeps_its_own_methods(model):
    assert_real_fits(model, *load_wine(return_X_y=True))


def test_scikit_learns_configuration_holds():
    X, y = load_wine(return_X_y=True, as_frame=True)
    by_name = make_column_transformer((preprocessing.StandardScaler(), ["alcohol", "hue"]))
    with sklearn.config_context(transform_output="pandas"):
        assert_real_fits(make_pipeline(impute.SimpleImputer(), by_name, GaussianNB()), X, y)


@pytest.mark.parametrize("step", [preprocessing.StandardScaler(), decomposition.PCA()], ids=repr)
def test_a_step_does_not_hide_copies_from_a_later_search(step):
    X, y = two_classes(60, 4)
    model = make_pipeline(step, mf.NeighborsClassifier())
    assert_real_fits(model, np.tile(X, (3, 1)), np.tile(y, 3))


@pytest.mark.parametrize("columns", [31, 32, 38])
@pytest.mark.parametrize(
    "model",
    [
        LDA(),
        QDA(),
        mf.LinearRegressionClassifier(),
        mf.NeighborsClassifier(3, metric="pooled"),
        mf.RegularizedDiscriminant(0.5, [0, 0.3], folds=3),
        make_pipeline(mf.StepwiseSelector(enter=0.3, stay=0.3), LDA()),
    ],
    ids=repr,
)
def test_the_training_rows_decide_whether_a_table_is_wide(model, columns):
    """The folds train on 31 or 32 rows, so with 32 columns only some of them are wide."""
    assert_real_fits(model, *two_classes(42, columns, 0.4))


def test_a_few_training_rows_of_a_long_table_need_little_memory():
    X, y = two_classes(30_000, 20, 1.0)
    train, test = np.arange(12), np.arange(12, 30_000)
    expected = np.mean(LDA().fit(X[train], y[train]).predict(X[test]) != y[test])
    assert mf.evaluate(LDA(), X, y, [(train, test)]).error == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "name", "values"),
    [
        (mf.NeuralClassifier(3, random_state=0), "elimination", [0, 0.01]),
        (mf.NeuralClassifier(3, max_epochs=8, random_state=0), "decay", [0, 0.01, 0.1]),
        (QDA(), "shrinkage", [0, 0.1, 0.5]),
        (mf.NeighborsClassifier(), "k", [1, 7]),
    ],
)
def test_a_setting_means_the_same_in_a_grid_in_tuned_and_alone(model, name, values):
    X, y = load_wine(return_X_y=True)
    X, y = X[:142], y[:142]  # The last class has too few rows for a covariance of its own.
    how = {"plan": FOLDS, "measure": "brier"}
    grid = mf.Grid(model, {name: values})
    alone = mf.compare(dict(grid), X, y, **how)
    assert_allclose(mf.compare(grid, X, y, **how).table.error, alone.table.error, atol=1e-9)
    for value, result in zip(values, alone.values(), strict=True):
        tuned = mf.compare({"tuned": mf.Tuned(model, {name: [value]}), "": LDA()}, X, y, **how)
        assert_allclose(tuned["tuned"].error, result.error, atol=1e-9)


@pytest.mark.parametrize("wrap", [make_pipeline, lambda svm: GridSearchCV(svm, {"C": [1]})])
def test_scores_of_pairs_are_not_read_as_classes(wrap):
    X, y = load_iris(return_X_y=True)
    pairs, classes = (
        mf.evaluate(wrap(SVC(decision_function_shape=shape)), X, y, FOLDS, measure="auc").error
        for shape in ("ovo", "ovr")
    )
    assert pairs == classes > 0.98


def test_a_seeded_approximation_of_pca_is_not_replaced_by_the_exact_one():
    model = make_pipeline(decomposition.PCA(3, random_state=0), LDA())
    assert_real_fits(model, *two_classes(60, 600, 0.1))


def test_an_invalid_setting_is_refused_in_every_fit_and_not_only_the_first():
    X, y = two_classes(80, 3)
    search = GridSearchCV(GaussianNB(), {"var_smoothing": [-1e-9, 1e9]}, scoring="neg_log_loss")
    assert_real_fits(search, X, y)
    with pytest.raises(ValueError, match=r"all 4 fits failed.*var_smoothing"):
        mf.evaluate(GaussianNB(var_smoothing=-1e-9), X, y, FOLDS)


@pytest.mark.parametrize(
    "rule", [{"priors": {0: 1, 1: 3, 2: 2}}, {"costs": [[0, 1, 0.1], [5, 0, 0.1], [2, 2, 0]]}]
)
def test_a_fit_that_lacks_a_class_keeps_the_priors_and_costs_of_the_others(rule):
    X, y = two_classes(40, 3)
    y = np.r_[2, y[1:]]
    unbatched = make_union(preprocessing.FunctionTransformer())
    models = LDA(**rule), make_pipeline(unbatched, LDA(**rule))
    batched, real = (mf.evaluate(model, X, y, mf.Bootstrap(12)) for model in models)
    assert real.fits == batched.fits
    assert real.fits.class_absent > 0
    assert_array_equal(real.votes, batched.votes)


def test_a_fit_that_lacks_a_class_leaves_alone_a_rule_that_is_not_its_own():
    X, y = two_classes(40, 3)
    y = np.r_[2, y[1:]]
    fitted = LDA(priors=[1, 3, 2]).fit(X, y)
    for model in FrozenEstimator(fitted), OneVsRestClassifier(LDA(priors=[1, 3])):
        assert mf.evaluate(model, X, y, mf.Bootstrap(6)).fits.failed == 0
    assert fitted.priors == [1, 3, 2]
