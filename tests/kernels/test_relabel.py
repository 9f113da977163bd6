"""The kernel for many labellings, against real fits under each labelling."""

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

import manyfit as mf
from manyfit_kernels import Status
from manyfit_kernels.relabel import LinearRule

COSTS = np.array([[0, 1, 4.0], [2, 0, 1], [1, 3, 0]])
CASES = {
    "redundant": (7, 2, {}),
    "decisions": (7, 3, {"shrinkage": "oas", "costs": COSTS, "reject": 0.45, "ddof": 0}),
    "wide": (70, 5, {"shrinkage": "ledoit_wolf", "standardize": False}),
    "regularised": (70, 3, {"priors": np.array([0.5, 0.2, 0.3])}),
}


def problem(columns, classes, rows=43, labellings=27):
    """No vector's width divides these sizes. One column is constant and one is redundant."""
    rng = np.random.default_rng(0)
    y = np.arange(rows + 20) % classes
    x = rng.normal(size=(2, len(y), columns)) * rng.uniform(0.5, 3, columns) + y[:, None] + 50
    x += rng.normal(size=(2, len(y), 1))
    x[..., 1], x[..., 4] = 0.1, x[..., 0] - x[..., 2]
    x[:, -1] = x[:, -2]
    sides = [
        np.array([part, *(rng.permutation(part) for _ in range(labellings - 1))])
        for part in (y[:rows], y[rows:])
    ]
    return x[:, :rows], sides[0], x[:, rows:], sides[1]


@pytest.mark.parametrize("case", CASES)
def test_every_labelling_equals_a_real_fit(kernels, case):
    columns, classes, settings = CASES[case]
    # With five classes, these are more labellings than share one table of the rows' subsets.
    x, y, queries, truth = problem(columns, classes, labellings=261)
    found = kernels.relabel_discriminants(
        x, y, queries, truth, classes, LinearRule(**settings), ranks=True, scored=len(y)
    )
    confusion, misranked, log_posterior, status = map(np.asarray, found)
    for table, labelling in [(0, 0), (1, 9), (1, 260)]:
        model = mf.LinearDiscriminant(**settings).fit(x[table], y[labelling])
        assert status[table, labelling] == model.regularised_ * Status.REGULARISED
        at, real = (table, 1, labelling), model.predict_log_proba(queries[1])
        np.testing.assert_allclose(log_posterior[at], real, rtol=1e-9, atol=1e-9)
        said = [classes if k is None else k for k in model.predict(queries[1])]
        counts = confusion_matrix(truth[labelling], said, labels=range(classes + 1))
        np.testing.assert_array_equal(confusion[at], counts[:-1])
        own = truth[labelling] == 1
        odds = real[:, 1] - np.logaddexp.reduce(np.delete(real, 1, axis=1), axis=1)
        auc = roc_auc_score(own, odds.round(9))
        assert misranked[at][1] == pytest.approx((1 - auc) * own.sum() * (~own).sum())


def test_what_cannot_be_answered_is_declined_alone(kernels):
    x, y, queries, truth = problem(7, 2)
    x[0, :, 3], x[1, 5, 0], y[2] = y[1], np.nan, 0
    found = kernels.relabel_discriminants(x, y, queries, truth, 2, ranks=True, scored=len(y))
    status, totals = np.asarray(found.status), np.asarray(found.confusion).sum(axis=(1, 3, 4))
    assert status[0, :4].tolist() == [0, Status.SINGULAR, Status.SINGULAR | Status.CLASS_ABSENT, 0]
    assert (status[1] == Status.NONFINITE).all()
    np.testing.assert_array_equal(totals, np.where(status, 0, 40))
    assert np.isnan(np.asarray(found.log_posterior)[0, :, 1]).all()


def test_bad_arguments_are_named(kernels):
    x, y, queries, truth = problem(7, 2)
    with pytest.raises(ValueError, match="truth has shape"):
        kernels.relabel_discriminants(x, y, queries, truth[1:], 2)
    with pytest.raises(ValueError, match="shrinkage must be"):
        kernels.relabel_discriminants(x, y, queries, truth, 2, LinearRule("auto"))
