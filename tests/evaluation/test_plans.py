"""What each plan draws, and what it concludes."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr
from sklearn import model_selection
from sklearn.naive_bayes import GaussianNB

import manyfit as mf
from manyfit.evaluation.data import check_data
from manyfit_kernels import get_backend
from support import reference, shared_table, three_classes

GROUPS = np.arange(60) // 4


def drawn(plan, y, groups=None, backend="auto", stream="main", start=0):
    """The weights, the tested rows and the table of a stream's replicates."""
    data = check_data(np.arange(2.0 * len(y)).reshape(-1, 2), y, groups, regression=False)
    draws, kernels = plan.streams(data, 7)[stream], get_backend(backend)
    with kernels.float64():
        draw = draws.draw(kernels, 7, np.arange(start, draws.count, dtype=np.uint32))
        weights = np.asarray(draw.weights)
        return weights, weights == 0 if draw.tested is None else np.asarray(draw.tested), draw.table


@pytest.mark.parametrize(
    ("plan", "stream"),
    [
        (mf.Bootstrap(8), "main"),
        (mf.KFold(4, 2), "main"),
        (mf.LeaveOneOut(), "main"),
        (mf.Holdout(0.2, 8, 0.2), "main"),
        (mf.NestedKFold(3, 2), "inner"),
        (mf.Permutation(2, mf.KFold(4, 1)), "permuted"),
    ],
    ids=str,
)
def test_groups_stay_whole_and_a_replicate_depends_only_on_its_number(plan, stream, backend):
    y = three_classes()[1]
    weights, tested, _ = drawn(plan, y, GROUPS, backend, stream)
    assert not (tested & (weights > 0)).any()
    for each in (weights, tested):
        assert_array_equal(each, each[:, GROUPS * 4])
    assert_array_equal(drawn(plan, y, GROUPS, stream=stream, start=5)[0], weights[5:])


def test_folds_partition_the_rows_and_keep_the_class_shares():
    y = np.repeat([0, 1, 2], [31, 12, 1])
    _, tested, _ = drawn(mf.KFold(5, 3), y)
    assert_array_equal(tested.reshape(3, 5, -1).sum(axis=1), 1)
    assert np.ptp(tested @ np.eye(3)[y], axis=0).max() == np.ptp(tested.sum(axis=1)) == 1
    assert len(np.unique(tested, axis=0)) == 15


def test_stratified_bootstrap_keeps_the_class_sizes():
    y = np.repeat([0, 1], [30, 3])
    assert (drawn(mf.Bootstrap(50, stratify=True), y)[0] @ np.eye(2)[y] == [30, 3]).all()


def test_holdout_is_70_15_15_and_tests_every_row_equally_often():
    y = np.repeat([0, 1, 2], [60, 38, 2])
    weights, tested, _ = drawn(mf.Holdout(0.15, 4000, validation=0.15), y)
    assert_array_equal(weights.sum(axis=1), 70)
    assert_array_equal(tested.sum(axis=1), 15)
    assert np.ptp(tested @ np.eye(3)[y], axis=0).max() <= 1
    assert_allclose(tested.mean(axis=0), 0.15, atol=0.025)  # 4.4 standard errors


def test_holdout_gives_its_validation_rows_to_a_model_that_stops_early():
    X, y = three_classes()
    split = mf.evaluate(mf.NeuralClassifier(2), X, y, mf.Holdout(0.2, 5, validation=0.2))
    same = mf.evaluate(mf.NeuralClassifier(2, validation=0.25), X, y, mf.Holdout(0.2, 5))
    assert_array_equal(split.votes, same.votes)


def test_any_splitter_or_list_of_splits_is_a_plan():
    X, y = three_classes()
    for splitter, groups in [
        (model_selection.ShuffleSplit(5, train_size=30, test_size=10, random_state=0), None),
        (model_selection.GroupKFold(5), GROUPS),
    ]:
        accuracy = model_selection.cross_val_score(GaussianNB(), X, y, groups=groups, cv=splitter)
        for plan in (splitter, splitter.split(X, y, groups)):
            result = mf.evaluate(GaussianNB(), X, y, plan, groups=groups, per_replicate=True)
            assert_allclose(result.replicate_values, 1 - accuracy, atol=1e-12)


def test_the_seed_also_fixes_a_splitter_that_has_none():
    X, y = three_classes()
    plan = model_selection.KFold(5, shuffle=True)
    first, again, other = (mf.evaluate(mf.LinearDiscriminant(), X, y, plan, s) for s in (0, 0, 1))
    assert_array_equal(first.votes, again.votes)
    assert (first.votes != other.votes).any()


@pytest.mark.parametrize("name", ["wine", "glass", "twins_female_diff"])
def test_leave_one_out_equals_the_refits_of_r(name):
    X, y = shared_table(f"{name}.csv")
    expected = reference(name)["lda"]["loo_refit_free_prior"]
    result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.LeaveOneOut(), posteriors=True)
    assert result.error == pytest.approx(expected["n_errors"] / len(y))
    assert_allclose(result.posteriors, expected["posterior"], atol=1e-8)


@pytest.mark.parametrize("model", [mf.LinearDiscriminant(), mf.QuadraticDiscriminant()], ids=repr)
@pytest.mark.parametrize("case", ["small class", "one row", "wide"])
def test_leave_one_out_refits_where_the_closed_form_is_not_exact(model, case):
    X, y = three_classes()
    if case == "wide":
        X, y = np.random.default_rng(0).normal(size=(12, 30)), np.arange(12) % 2
    else:
        X, y = (part[: 44 if case == "small class" else 41] for part in (X, y))
    expected = np.zeros((len(y), y.max() + 1))
    for row in range(len(y)):
        model.fit(np.delete(X, row, 0), np.delete(y, row))
        expected[row, model.classes_] = model.predict_proba(X[[row]])

    result = mf.evaluate(model, X, y, mf.LeaveOneOut(), posteriors=True, per_replicate=True)

    assert_allclose(result.posteriors, expected, atol=1e-8)
    assert_array_equal(result.replicate_values, expected.argmax(axis=1) != y)
    assert result.fits.total == len(y)


@pytest.mark.parametrize("plan", [mf.LeaveOneOut(), mf.KFold(10, 2), mf.Bootstrap(20)], ids=str)
def test_memory_is_linear_in_the_rows(plan):
    y = np.arange(100_000) % 2
    X = np.random.default_rng(0).normal(size=(len(y), 2)) + y[:, None]
    tracemalloc.start()
    result = mf.evaluate(mf.LinearDiscriminant(), X, y, plan, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(y)
    assert result.error == pytest.approx(ndtr(-(0.5**0.5)), abs=0.005)


def test_permuted_labels_keep_their_sizes_and_their_stratified_folds():
    y = np.repeat([0, 1], [24, 12])
    _, tested, table = drawn(mf.Permutation(5, mf.KFold(4, 1)), y, stream="permuted")
    assert len(np.unique(table.y, axis=0)) == 5
    assert_array_equal(table.y.sum(axis=1), 12)
    assert_array_equal((table.y * tested).sum(axis=1), 3)


def test_labels_are_permuted_between_pure_groups_and_within_mixed_ones():
    plan = mf.Permutation(3, mf.KFold(3, 1))
    pure = drawn(plan, GROUPS % 2, GROUPS, stream="permuted")[2].y
    assert_array_equal(pure, pure[:, GROUPS * 4])
    mixed = drawn(plan, np.arange(60) % 4 // 3, GROUPS, stream="permuted")[2].y
    assert_array_equal(mixed.reshape(-1, 15, 4).sum(axis=2), 1)
    assert len(np.unique(pure, axis=0)) == len(np.unique(mixed, axis=0)) == 3


def test_permutation_tests_find_signal_and_dependence():
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    X = 5 * rng.normal(size=(60, 1)) + rng.normal(size=(60, 2)) + 2 * np.c_[y, -y]
    models = {"lda": mf.LinearDiscriminant(), "other": GaussianNB()}
    labels = mf.evaluate(models["lda"], X, y, mf.Permutation(99))
    assert labels.p_value == 0.01
    assert labels.error == mf.evaluate(models["lda"], X, y, mf.KFold(10, 3)).error
    # Only stratified splits centre the shuffles on chance, and shared repeats are not stratified.
    own = mf.evaluate(models["lda"], X, y, mf.Permutation(99, share_splits=False))
    assert own.permuted.mean() == pytest.approx(0.5, abs=0.03)
    assert (own.error, own.p_value) == (labels.error, labels.p_value)
    features = mf.compare(models, X, y, mf.Permutation(19, mf.KFold(3, 1), "features"))
    assert features["lda"].p_value == 0.05 < features["other"].p_value


def test_nested_cross_validation_equals_a_plain_loop():
    X, y = three_classes()
    k, repeats = 4, 6
    folds = drawn(mf.KFold(k, repeats), y)[1].reshape(repeats, k, -1)

    def wrong(train, test):
        return mf.QuadraticDiscriminant().fit(X[train], y[train]).predict(X[test]) != y[test]

    outer = np.array([wrong(~fold, fold) for repeat in folds for fold in repeat])
    inner = np.array(
        [
            np.concatenate([wrong(~fold & ~other, other) for other in np.delete(repeat, f, 0)])
            for repeat in folds
            for f, fold in enumerate(repeat)
        ]
    )
    centre = inner.mean() - (1 + ((k - 2) / k) ** 1.5) * (inner.mean() - outer.mean())

    result = mf.evaluate(mf.QuadraticDiscriminant(), X, y, mf.NestedKFold(k, repeats), 7)
    plain = mf.evaluate(mf.QuadraticDiscriminant(), X, y, mf.KFold(k, repeats), 7)

    assert result.estimates == pytest.approx({"cross_validation": outer.mean(), "nested": centre})
    assert result.fits.total == repeats * k * (k + 1) // 2
    assert result.interval[0] <= plain.interval[0] < plain.interval[1] <= result.interval[1]


def test_learning_curve_is_holdout_at_each_size():
    X, y = three_classes()
    result = mf.evaluate(mf.QuadraticDiscriminant(), X, y, mf.LearningCurve([0.8, 15], 200))
    assert_array_equal(result.curve.rows, [15, 48])
    for test, error in zip([0.75, 0.2], result.curve.error, strict=True):
        assert error == mf.evaluate(mf.QuadraticDiscriminant(), X, y, mf.Holdout(test, 200)).error
    assert result.curve.error[0] > result.curve.error[1] == result.error


def test_simulation_reaches_the_bayes_error_with_unequal_classes():
    covariance = [[4, 1.2], [1.2, 1]]
    distance = np.sqrt(np.linalg.inv(covariance)[0, 0]) * 3
    cut = distance / 2 + np.log(3) / distance
    bayes = 0.75 * ndtr(-cut) + 0.25 * ndtr(cut - distance)

    def population(rng, y):
        return rng.multivariate_normal([0, 0], covariance, len(y)) + np.c_[3 * y, 0 * y]

    for stated in (mf.Normal([[0, 0], [3, 0]], covariance), population):
        small, large = (
            mf.evaluate(mf.LinearDiscriminant(), plan=mf.Simulation(stated, (3 * size, size), 200))
            for size in (3, 200)
        )
        assert large.error == pytest.approx(bayes, abs=4 * large.monte_carlo_error)
        assert small.interval[0] > large.interval[1]
        assert len(small.replicate_values) == 200
        assert not small.notes
