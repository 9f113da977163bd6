"""Every build of the linear kernels, against scikit-learn and on replicates that go wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

from manyfit_kernels import Status, get_backend
from support import three_classes, two_classes


def test_a_path_with_failing_and_lacking_replicates(kernels):
    x, y = three_classes()
    weights = np.random.default_rng(0).poisson(1, (5, 60)) * 1.0
    weights[1, 0], weights[2], weights[3, y == 1] = -1, 0, 0
    weights[4] *= x.argmax(axis=1) == y  # These rows are separated.
    path = kernels.fit_linear(x, y, weights, 3, np.tile([0.1, 0], (5, 1)))
    coef, intercept, penalty, status = map(np.asarray, path)
    assert status[:, 1].tolist() == [0, Status.NONFINITE, Status.NO_ROWS, 2, Status.REGULARISED]
    assert_allclose(penalty[[0, 3, 4], 1], [0, 0, 1 / weights[4].sum()])
    for b, step in np.ndindex(5, 2):
        if b in (1, 2):
            assert not coef[b].any()
            continue
        rows = np.repeat(np.arange(60), weights[b].astype(int))
        z, ridge = StandardScaler().fit(x[rows]).transform(x), penalty[b, step] * len(rows)
        theirs = LogisticRegression(C=1 / max(ridge, 1e-30), solver="newton-cg", tol=1e-12)
        theirs.fit(z[rows], y[rows])
        ours = softmax(x @ coef[b, step].T + intercept[b, step], axis=1)
        assert_allclose(ours[:, theirs.classes_], theirs.predict_proba(z), rtol=0, atol=1e-8)


def test_the_lasso_on_many_columns(kernels):
    x = two_classes(30, 200)[0]
    y, penalties = x[:, :3].sum(axis=1) + np.sin(np.arange(30)), np.array([[0.5, 0.05]])
    path = kernels.fit_linear(x, y, np.ones((1, 30)), 0, penalties, 1.0)
    for coef, penalty in zip(np.asarray(path.coef)[0, :, 0], penalties[0], strict=True):
        theirs = Lasso(penalty, tol=1e-13, max_iter=10**6).fit(x / x.std(axis=0), y)
        assert_allclose(coef * x.std(axis=0), theirs.coef_, atol=1e-7)
        assert np.array_equal(coef == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("penalty", [0, 1e-12, 0.01])
def test_no_fit_remembers_its_start(penalty):
    """Some replicates are separated, some lack a rare column's ones, and some have only one."""
    pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)
    kernels, (x, y) = get_backend("c"), two_classes(30, 3, 1.3)
    x = np.column_stack([x, np.arange(30) < 2, x[:, 0] + (np.arange(30) == 5)])
    problem = (x, y, kernels.bootstrap_counts(0, np.arange(300), 30), 2, np.full((300, 1), penalty))
    cold = kernels.fit_linear(*problem)
    warm = kernels.fit_linear(*problem, start=np.array([[-1.0, 2, 1, -3, 4, 1]]))
    assert np.array_equal(warm.status, cold.status)
    assert_allclose(warm.coef, cold.coef, atol=1e-6)


def _rare_columns():
    x, y = load_digits(n_class=3, return_X_y=True)
    return x[:150, :24], y[:150]


def _far_row():
    x, y = two_classes(80, 3, 0.5)
    x[0, 0] = 1e9
    return x + np.array([0, 1e7, 0]), y


@pytest.mark.parametrize(
    "table",
    [
        lambda: load_wine(return_X_y=True),
        lambda: load_breast_cancer(return_X_y=True),
        lambda: two_classes(400, 70, 0.1),
        _rare_columns,
        _far_row,
    ],
)
def test_replicates_fitted_together_equal_those_fitted_alone(table):
    pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)
    kernels, (x, y) = get_backend("c"), table()
    classes, weights = int(y.max()) + 1, kernels.bootstrap_counts(0, np.arange(22), len(y)) * 0.7
    weights[3, 5], weights[4, y == 0] = np.nan, 0
    penalties = np.linspace(1, 2, 22)[:, None] * [1, 0.01, 0.0003]
    each = zip(weights[:, None], penalties[:, None], strict=True)
    alone = [kernels.fit_linear(x, y, own, classes, path, tolerance=1e-11) for own, path in each]
    coef, intercept, _, status = map(np.concatenate, zip(*alone, strict=True))
    for isa in kernels.supported_isas():
        with kernels.use_isa(isa):
            together = kernels.fit_linear(x, y, weights, classes, penalties)
        assert np.array_equal(together.status, status)
        assert np.array_equal(together.coef == 0, coef == 0)
        assert_allclose(together.coef, coef, rtol=1e-6, atol=1e-6)
        assert_allclose(together.intercept, intercept, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_held_out_losses(kernels, classes):
    rng, outputs = np.random.default_rng(0), 3 if classes == 3 else 1
    x, y, weights = rng.normal(size=(70, 150)), np.arange(70) % max(classes, 2), rng.poisson(1, 70)
    coef, intercept = rng.normal(size=(1, 2, outputs, 150)) / 9, rng.normal(size=(1, 2, outputs))
    found = kernels.linear_losses(x, y, weights[None] * 1.0, classes, coef, intercept)
    for step, loss in enumerate(np.asarray(found)[0]):
        eta = x @ coef[0, step].T + intercept[0, step]
        expected = (eta[:, 0] - y) ** 2 @ weights / 2
        if classes:
            fitted = softmax(eta if classes == 3 else eta * [0, 1], axis=1)
            expected = log_loss(y, fitted, normalize=False, sample_weight=weights)
        assert loss == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("targets", [1, 3])
def test_pls_with_failing_replicates(kernels, targets):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(140, 150)), rng.poisson(1, (27, 140)) * 1.0
    y = x[:, :targets] * [3, 1, 1][:targets] + x[:, 3:4] + rng.normal(size=(140, targets))
    weights[1, 0], weights[2] = -1, 0
    found = kernels.fit_pls(x, y, weights, 3)
    assert np.asarray(found.status).tolist() == [0, Status.NONFINITE, Status.NO_ROWS] + [0] * 24
    for b in (0, 11, 26):
        own, rows = found._make(np.asarray(f)[b] for f in found), weights[b].astype(int)
        theirs = PLSRegression(3, tol=1e-24, max_iter=10**4)
        theirs.fit(x.repeat(rows, axis=0), y.repeat(rows, axis=0))
        fitted = own.scores.T @ own.effects / own.target_gain + own.target_mean
        assert_allclose(fitted, theirs.predict(x), atol=1e-9)
        assert_allclose((x - own.mean) @ (own.mix @ own.directions).T, own.scores.T, atol=1e-12)


def test_leading_eigenvectors_of_awkward_matrices(kernels):
    rng, steps = np.random.default_rng(0), np.arange(21.0)
    turn, root = np.linalg.qr(rng.normal(size=(21, 21)))[0], rng.normal(size=(21, 3))
    matrices = np.array(
        [
            *(root @ root.T * size for size in (1, 1e-150, 1e150)),
            turn * (steps // 4) @ turn.T,  # Each value occurs four times.
            turn * 0.1**steps @ turn.T,
            np.diag(abs(steps - 10)) + np.eye(21, k=1) + np.eye(21, k=-1),  # Wilkinson's near ties
            np.diag(steps % 3),
            np.eye(21),
            np.zeros((21, 21)),
            np.full((21, 21), np.nan),
        ]
    )
    values, vectors = map(np.asarray, kernels.leading_eigenvectors(matrices, 12))
    assert np.isnan(values[-1]).all()
    for matrix, own, basis in zip(matrices[:-1], values, vectors, strict=False):
        allowed = 1e-13 * np.abs(matrix).max()
        assert_allclose(own, np.linalg.eigvalsh(matrix)[::-1][:12], rtol=0, atol=allowed)
        assert_allclose(basis @ matrix, own[:, None] * basis, rtol=0, atol=allowed)
        assert_allclose(basis @ basis.T, np.eye(12), rtol=0, atol=1e-12)


def test_row_products_over_several_blocks_of_columns(kernels):
    rng = np.random.default_rng(0)
    x, gain, weights = rng.normal(size=(70, 801)), rng.random((9, 801)), rng.poisson(1, (9, 70))
    scaled = x * gain[:, None] * (weights > 0)[..., None]
    assert_allclose(kernels.row_products(x, weights * 1.0, gain), scaled @ scaled.mT, atol=1e-11)


@pytest.mark.parametrize(("columns", "rank"), [(100, 100), (450, 450), (450, 40)])
def test_a_ridge_in_the_span_of_fewer_rows_than_columns(kernels, columns, rank):
    if columns < 150 and kernels.compiles:
        pytest.skip("only C takes the span where just the drawn rows are fewer than the columns")
    rng, n = np.random.default_rng(0), 150
    x = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, columns)) + 1e4
    x[7], x[:, 3], y = x[2], 0.1, np.arange(n) % 3
    weights = rng.poisson([[1], [3], [1]], (3, n)) * rng.uniform(0.01, 1, n)
    weights[2, 0] = -1
    path = kernels.fit_linear(x, y, weights, 3, np.tile([2, 0.01], (3, 1)))
    coef, intercept, penalty, status = map(np.asarray, path)
    assert status[:, 1].tolist() == [0, 0, Status.NONFINITE]
    assert not coef[2].any()
    for b, step in np.ndindex(2, 2):
        share = weights[b] / weights[b].sum()
        misses = softmax(x @ coef[b, step].T + intercept[b, step], axis=1) - np.eye(3)[y]
        centred = x - share @ x
        pull = penalty[b, step] * coef[b, step] * (share @ centred**2)
        assert_allclose(share @ misses, 0, atol=1e-9)
        assert_allclose((share * misses.T) @ centred, -pull, rtol=0, atol=1e-7)


@pytest.mark.parametrize("classes", [0, 2])
def test_dependent_columns_of_a_wide_table_share_their_slopes(kernels, classes):
    (x, y), weights = two_classes(40, 2, 0.3), np.ones((1, 40))
    wide, narrow = (
        kernels.fit_linear(own, y, weights, classes, np.zeros((1, 1)))
        for own in (np.tile(x, 25), x)
    )
    assert (wide.status[0, 0], wide.penalty[0, 0]) == (Status.REGULARISED, 0)
    assert_allclose(wide.coef, np.tile(narrow.coef, 25) / 25, atol=1e-10)


@pytest.mark.parametrize(("classes", "penalty"), [(2, 0.3), (2, 0.002), (3, 0.05), (3, 0.0001)])
def test_a_ridge_on_many_columns(kernels, classes, penalty):
    """C tries such fits without Newton's matrix."""
    rng = np.random.default_rng(0)
    x = StandardScaler().fit_transform(rng.normal(size=(160, 400 // classes - 50)))
    y = (x[:, :classes] + rng.normal(size=(160, classes))).argmax(axis=1)
    path = kernels.fit_linear(x, y, np.ones((1, 160)), classes, np.array([[penalty]]))
    theirs = LogisticRegression(C=1 / (160 * penalty), solver="newton-cg", tol=1e-13).fit(x, y)
    assert_allclose(np.asarray(path.coef)[0, 0], theirs.coef_, rtol=0, atol=1e-8)
