"""Every step is fitted inside the replicate, and batched forms equal real fits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import SelectFpr, SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import manyfit as mf
from manyfit.base.batch import Batch, Table
from manyfit.models.pipelines import after_step
from manyfit.models.steps import batched_form
from manyfit_kernels import get_backend
from support import three_classes

COUNTS = np.random.default_rng(1).multinomial(60, np.full(60, 1 / 60), 6)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn", "ignore:invalid value")


def table(gaps=False):
    X, y = three_classes()
    rng = np.random.default_rng(2)
    X = np.c_[X * [1, 1e3, 1e-3] + [0, 1e6, 0], rng.integers(3, size=(60, 2)), np.full(60, 0.1)]
    return np.where(rng.random(X.shape) < 0.15 * gaps, np.nan, X), y


def assert_equals_real_fits(model, X, y):
    scores = mf.evaluate(model, X, y, mf.Counts(COUNTS), posteriors=True).scores
    take = X.iloc if hasattr(X, "iloc") else X
    expected = []
    for counts in COUNTS:
        rows = np.repeat(np.arange(60), counts)
        expected.append(clone(model).fit(take[rows], y[rows]).predict_proba(take[counts == 0]))
    assert_allclose(np.exp(scores.log_posterior), np.concatenate(expected), atol=1e-7)


@pytest.mark.parametrize(
    "step",
    [
        *(SimpleImputer(strategy=s) for s in ("mean", "median", "most_frequent", "constant")),
        StandardScaler(),
        StandardScaler(with_mean=False),
        MinMaxScaler((-1, 1)),
        RobustScaler(),
        RobustScaler(with_centering=False, quantile_range=(10, 85), unit_variance=True),
        SelectKBest(k=2),
        SelectKBest(k=5),
    ],
    ids=repr,
)
def test_batched_forms_equal_fits_on_the_repeated_rows(step, backend):
    X, y = table(gaps=isinstance(step, SimpleImputer))
    batch = Batch(Table(X, y, np.arange(3)), COUNTS.astype(np.uint8), 0, np.arange(6))
    with (kernels := get_backend(backend)).float64():
        transformed = np.asarray(after_step(batch, batched_form(step)(kernels, batch))[0].table.x)
    for ours, counts in zip(transformed, COUNTS, strict=True):
        rows = np.repeat(np.arange(60), counts)
        assert_allclose(ours, step.fit(X[rows], y[rows]).transform(X), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("k", [3, 15])
def test_selection_gives_a_tie_to_the_later_column(k, backend):
    X, y = three_classes()
    X = np.c_[X[:, :2], np.tile(np.arange(18.0), (60, 1))]
    batch = Batch.single(Table(X, y, np.arange(3)))
    with (kernels := get_backend(backend)).float64():
        selected = X[:, np.asarray(batched_form(SelectKBest(k=k))(kernels, batch).columns)[0]]
    assert_array_equal(selected, SelectKBest(k=k).fit_transform(X, y))


def test_an_imputer_copies_nothing_when_nothing_is_missing():
    X, y = table()
    batch = Batch(Table(X, y, np.arange(3)), COUNTS, 0, np.arange(6))
    assert batched_form(SimpleImputer())(None, batch) is X


@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(), "passthrough", StandardScaler(), SelectKBest(k=3)],
        [StandardScaler(), SimpleImputer()],
        [SimpleImputer(), RobustScaler(), SelectKBest(k=3)],
        [SimpleImputer(add_indicator=True), MinMaxScaler()],
        [make_pipeline(SimpleImputer(), StandardScaler()), PCA(2), MinMaxScaler()],
        [SimpleImputer(), SelectFpr(alpha=0.3)],
        [SimpleImputer(strategy="median"), mf.StepwiseSelector()],
    ],
    ids=[
        "batched",
        "scaled first",
        "quantiles",
        "unusual setting",
        "nested",
        "varying width",
        "own step",
    ],
)
def test_pipelines_equal_real_fits(steps):
    assert_equals_real_fits(make_pipeline(*steps, mf.LinearDiscriminant()), *table(gaps=True))


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()], ids=repr)
@pytest.mark.parametrize(
    ("model", "last_column", "is_copied"),
    [
        (mf.QuadraticDiscriminant(shrinkage="oas"), [0, 1], False),
        (mf.Tuned(mf.LinearDiscriminant(), {"shrinkage": [0.1, 0.9]}), [0, 1], False),
        (mf.LinearDiscriminant(shrinkage=0.5, standardize=False), [0, 1], True),
        (mf.LinearDiscriminant(), [1e9, 1e9 + 1], True),
    ],
)
def test_a_scaler_makes_no_copy_for_a_model_that_ignores_units(
    scaler, model, last_column, is_copied, monkeypatch
):
    X, y = three_classes()
    X = np.c_[X * [1, 1e3, 1e-3] + [0, 1e6, 0], np.resize(last_column, 60)]
    stacked, refit = [], type(model).refit

    def watching(self, kernels, batch, posteriors):
        stacked.append(batch.table.is_stacked)
        return refit(self, kernels, batch, posteriors)

    monkeypatch.setattr(type(model), "refit", watching)
    assert_equals_real_fits(make_pipeline(scaler, model), X, y)
    assert set(stacked) == {is_copied}


def test_a_scaler_without_a_batched_form_needs_no_real_fits_before_lda(monkeypatch):
    (X, y), scaler = three_classes(), MaxAbsScaler()
    model = make_pipeline(scaler, mf.LinearDiscriminant(shrinkage=0.3))
    assert_equals_real_fits(model, X * [1, 1e3, 1e-3] + [0, 1e6, 0], y)
    monkeypatch.delattr(type(scaler), "fit")
    assert mf.evaluate(model, X, y).fits.failed == 0


def test_a_column_that_some_replicates_never_see():
    X, y = three_classes()
    X[np.arange(60) != 2, 2] = np.nan
    assert 0 < np.count_nonzero(COUNTS[:, 2]) < len(COUNTS)
    assert_equals_real_fits(make_pipeline(SimpleImputer(), mf.LinearDiscriminant()), X, y)


@pytest.mark.parametrize("last", [mf.LinearDiscriminant(), LogisticRegression()], ids=repr)
def test_text_columns_are_encoded_inside_the_replicate(last):
    X, y = three_classes()
    frame = pd.DataFrame(X, columns=list("abc")).assign(word=[f"w{i % 17}" for i in range(60)])
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["word"]),
        remainder="passthrough",
        sparse_threshold=0,
    )
    assert_equals_real_fits(make_pipeline(encode, last), frame.set_axis(frame.index[::-1]), y)


def test_an_imputer_after_an_encoder_fills_what_the_encoder_passes_on():
    X, y = table(gaps=True)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(word=list("xyz") * 20)
    encode = make_column_transformer((OneHotEncoder(), ["word"]), remainder="passthrough")
    assert_equals_real_fits(
        make_pipeline(encode, SimpleImputer(), mf.LinearDiscriminant()), frame, y
    )


def test_a_stack_is_accepted_though_it_only_predicts_once_fitted():
    stack = StackingClassifier([("lda", mf.LinearDiscriminant())], cv=2)
    assert mf.evaluate(stack, *three_classes(), mf.Counts(COUNTS)).error < 0.5


def test_a_precomputed_kernel_is_cut_both_ways():
    X, y = three_classes()
    given = mf.evaluate(SVC(kernel="precomputed"), X @ X.T, y, mf.Counts(COUNTS))
    assert_array_equal(
        given.votes, mf.evaluate(SVC(kernel="linear"), X, y, mf.Counts(COUNTS)).votes
    )


def test_other_libraries_models_get_sparse_rows_and_the_real_labels():
    X, y = three_classes()
    model = LogisticRegression(class_weight={"a": 5, "b": 1, "c": 1})
    assert_equals_real_fits(model, sparse.csr_array(X), np.array(list("abc"))[y])


def test_the_seed_fixes_other_libraries_random_models_and_spares_the_global_generator():
    X, y = three_classes()
    before = np.random.get_state()[1].copy(), np.random.get_state()[2]  # noqa: NPY002
    first, again = (
        mf.evaluate(DummyClassifier(strategy="uniform"), X, y, mf.KFold(3, 5)) for _ in "12"
    )
    assert_array_equal(first.votes, again.votes)
    assert first.error == pytest.approx(2 / 3, abs=0.1)
    np.testing.assert_equal(np.random.get_state()[1:3], before)  # noqa: NPY002


@pytest.mark.parametrize("grouped", [False, True])
def test_a_search_inside_a_bootstrap_does_not_reward_memorising(grouped):
    """With copies of a row on both sides of the inner split, one neighbour would always win."""
    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(80, 2)), (rng.random(80) < 0.2).astype(int), None
    if grouped:
        groups = np.arange(240) % 80
        X, y = X[groups], y[groups]
    chosen = []

    def record(results):
        chosen.append(results["mean_test_score"])
        return 0

    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 25]}, cv=3, refit=record)
    order = rng.permutation(len(y))
    counts = rng.choice([0, 4], (4, 80), p=[0.2, 0.8])[:, order % 80]
    shuffled_groups = groups[order] if grouped else None
    mf.evaluate(search, X[order], y[order], mf.Counts(counts), groups=shuffled_groups, n_jobs=1)
    one, many = np.mean(chosen, axis=0)
    assert one < many


def test_a_grid_is_one_batch_and_equals_its_models_one_by_one(monkeypatch):
    X, y = three_classes()
    grid = mf.Grid(
        make_pipeline(StandardScaler(), mf.QuadraticDiscriminant()),
        {"quadraticdiscriminant__shrinkage": [0.1, 0.5, 7, 1]},
    )
    alone = mf.compare(dict(grid), X, y, mf.KFold(4, 2))
    sizes, refit = [], mf.QuadraticDiscriminant.refit

    def counting(self, kernels, batch, posteriors):
        sizes.append(batch.size)
        return refit(self, kernels, batch, posteriors)

    monkeypatch.setattr(mf.QuadraticDiscriminant, "refit", counting)
    together = mf.compare(grid, X, y, mf.KFold(4, 2))

    assert sizes == [3 * 8]
    pd.testing.assert_frame_equal(together.table, alone.table)
    assert "not 7" in together["quadraticdiscriminant__shrinkage=7"].failure


@pytest.mark.parametrize("grid", [{"shrinkage": [0.01, 0.3, 1]}, {"shrinkage": [0.01, "oas", 1]}])
def test_tuning_inside_a_replicate_equals_tuning_on_its_rows(grid):
    X, y = three_classes()
    model = mf.Tuned(mf.QuadraticDiscriminant(), grid)
    for counts in COUNTS:
        result = mf.evaluate(model, X, y, mf.Counts([counts]), posteriors=True)
        expected = clone(model).fit(X, y, counts).predict_proba(X[counts == 0])
        assert_allclose(result.posteriors[counts == 0], expected, atol=1e-10)


def test_tuning_finds_the_better_setting_in_every_replicate():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X = 5 * rng.normal(size=(60, 1)) + rng.normal(size=(60, 2)) + 2 * np.c_[y, -y]
    tuned = mf.Tuned(mf.LinearDiscriminant(), {"shrinkage": [1, 0.001], "ddof": [0, 1]})
    comparison = mf.compare({"tuned": tuned, "best": mf.LinearDiscriminant(shrinkage=0.001)}, X, y)
    assert_array_equal(comparison["tuned"].votes, comparison["best"].votes)
    assert tuned.fit(X, y).best_params_["shrinkage"] == 0.001


def test_tuned_is_a_scikit_learn_estimator():
    check_estimator(mf.Tuned(mf.LinearDiscriminant(), {"shrinkage": [0.1, 0.5]}))
