"""Every build of the regression kernel, against scikit-learn and on replicates that go wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import Lasso, LogisticRegression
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
