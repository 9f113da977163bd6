"""The kernels for decisions and measures, against SciPy, scikit-learn and counting by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from manyfit_kernels import scoring

BATCH = 11  # No vector's width divides this, or the rows below.


def problem(rows, classes, seed=0, spread=3):
    rng = np.random.default_rng(seed)
    scores = spread * rng.normal(size=(BATCH, rows, classes))
    return scores, rng.permutation(np.arange(rows) % classes), rng


def by_pairs(score, y, weights):
    """`score` (n, K) ranks the rows for each class."""
    own = score[np.arange(len(y)), y][:, None]
    theirs, rivals = score.T[y], (y[:, None] != y) * weights
    with np.errstate(invalid="ignore"):
        return (rivals * ((theirs > own) + (theirs == own) / 2)).sum(axis=1) / rivals.sum(axis=1)


@pytest.mark.parametrize("classes", [2, 3, 14])
def test_classify_is_bayes_rule(kernels, classes):
    density, _, rng = problem(83, classes)
    log_prior, costs = rng.normal(size=(BATCH, classes)), rng.uniform(size=(classes, classes))
    expected = log_softmax(density + log_prior[:, None], axis=2)
    for stored in (density, np.ascontiguousarray(density.mT).mT, np.asfortranarray(density)):
        found = kernels.classify(stored, log_prior, posteriors=True)
        assert_allclose(found.log_posterior, expected, rtol=0, atol=1e-14)
        assert_array_equal(found.predicted, expected.argmax(axis=2))
    cheapest = (np.exp(expected) @ costs).argmin(axis=2)
    answers = np.where(np.exp(expected.max(axis=2)) >= 0.8, cheapest, -1)
    assert_array_equal(kernels.classify(density, log_prior, costs, 0.8).predicted, answers)


def test_classify_on_rows_that_are_not_finite(kernels):
    inf, nan = np.inf, np.nan
    density = np.array([[[-inf, -inf, 5], [0, 0, nan], [nan, 0, 0], [inf, 0, 0], [0, -inf, 0.0]]])
    found = kernels.classify(density, np.array([[0, np.log(3), -inf]]), posteriors=True)
    assert_array_equal(found.predicted, [[1, 1, -1, -1, 0]])
    assert_allclose(np.exp(found.log_posterior)[0, [0, 1, 4]], [[0.25, 0.75, 0]] * 2 + [[1, 0, 0]])
    for prior in (nan, -inf):
        assert (np.asarray(kernels.classify(density, np.full((1, 3), prior))[0]) == -1).all()


def test_posterior_losses_are_scikit_learns(kernels):
    scores, y, _ = problem(83, 2, spread=1)
    log_posterior = log_softmax(scores, axis=2)
    for brier, metric, scale in ((False, log_loss, 1), (True, brier_score_loss, 2)):
        expected = [scale * metric(y, np.exp(each[:, 1])) for each in log_posterior]
        found = np.asarray(kernels.posterior_losses(log_posterior, y, brier))
        assert_allclose(found.mean(axis=1), expected, rtol=1e-12)


@pytest.mark.parametrize(("rows", "classes"), [(5, 2), (150, 2), (150, 3), (45, 9)])
@pytest.mark.parametrize("kind", ["counts", "fractions", "heavy counts"])
def test_misranked_counts_the_pairs(kernels, rows, classes, kind):
    scores, y, rng = problem(rows, classes)
    # Some replicates tie often, and in some the scores differ only in their last digits.
    log_posterior = -1 - np.abs(scores)
    log_posterior[1::3] = log_posterior[1::3].round()
    log_posterior[2::3] = -1 - rng.integers(0, 40, log_posterior[2::3].shape) * 2.0**-52
    log_posterior[0, ::4, 0] = -np.inf
    labels = np.array([rng.permutation(y) for _ in range(BATCH)])
    among = rng.poisson(0.7, (BATCH, 4, rows)).astype(np.uint8)
    among = {"fractions": among / 3, "heavy counts": 255 * (among > 0).astype(np.uint8)}.get(
        kind, among
    )
    found = np.asarray(kernels.misranked(log_posterior, labels, among))
    for b, weights in enumerate(among):
        score = log_posterior[b] - (log_posterior[b, :, ::-1] if classes == 2 else 0)
        expected = np.array([by_pairs(score, labels[b], each) for each in weights])
        has_weight = weights.any(axis=0)
        assert_allclose(found[b][:, has_weight], expected[:, has_weight], rtol=0, atol=1e-14)


@pytest.mark.parametrize("classes", [2, 3])
def test_misranked_orders_a_few_scores_that_float32_cannot_tell_apart(kernels, classes):
    scores, y, rng = problem(150, classes)
    log_posterior = -1 - np.abs(scores)
    log_posterior[:, :12] = (
        log_posterior[:, 12:24] + rng.integers(-1, 2, (BATCH, 12, classes)) * 1e-12
    )
    among = rng.poisson(0.7, (BATCH, 4, 150)).astype(np.uint8) + 1
    found = kernels.misranked(log_posterior, np.tile(y, (BATCH, 1)), among)
    score = log_posterior - (log_posterior[..., ::-1] if classes == 2 else 0)
    expected = [[by_pairs(score[b], y, each) for each in among[b]] for b in range(BATCH)]
    assert_allclose(found, expected, rtol=0, atol=1e-14)


def test_misranked_orders_certain_rows_by_their_odds_if_one_is_a_rival(kernels):
    scores, y, _ = problem(150, 3, spread=1)
    scores += 50 * np.eye(3)[y]
    among = np.ones((BATCH, 1, 150), np.uint8)
    assert (np.asarray(kernels.misranked(log_softmax(scores, axis=2), y, among)) == 0).all()
    scores[4, np.argmax(y == 1)] = 50, 0, 0
    odds = [scores[4, :, k] - np.logaddexp(*np.delete(scores[4], k, 1).T) for k in range(3)]
    found = np.asarray(kernels.misranked(log_softmax(scores, axis=2), y, among))
    assert_allclose(found[4, 0], by_pairs(np.transpose(odds), y, 1), rtol=0, atol=1e-14)


def test_misranked_with_an_absent_class_and_a_class_of_tiny_weights(kernels):
    scores, y, rng = problem(40, 4)
    log_posterior, y = -1 - np.abs(scores).round(), np.where(y == 1, 3, y)
    among = rng.uniform(size=(BATCH, 1, 40)) * np.where(y == 0, 1e30, 1)
    among[0, 0, y != 3] = 0
    expected = [[by_pairs(log_posterior[b], y, among[b, 0])] for b in range(BATCH)]
    assert_allclose(kernels.misranked(log_posterior, y, among), expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("classes", [2, 3])
def test_misranked_gives_auc_on_a_tall_table_of_certain_rows(kernels, classes):
    scores, y, rng = problem(30_001, classes, spread=60)
    scores, among = scores[:1], rng.integers(0, 7, (1, 2, len(y))).astype(np.uint8)
    found = np.asarray(kernels.misranked(log_softmax(scores, axis=2), y, among))[0, 1]
    odds = scores[0, :, 0] - np.logaddexp.reduce(scores[0, :, 1:], axis=1)
    auc = roc_auc_score(y == 0, odds, sample_weight=among[0, 1])
    assert 1 - np.average(found[y == 0], weights=among[0, 1, y == 0]) == pytest.approx(
        auc, abs=1e-9
    )


@pytest.mark.parametrize(("rows", "classes"), [(5, 2), (64, 3), (77, 4), (70, 11), (40, 33)])
def test_answers_are_counted(kernels, rows, classes):
    rng = np.random.default_rng(rows)
    predicted = rng.integers(-1, classes, (37, rows), np.int16)
    counts = rng.integers(256, size=predicted.shape, dtype=np.uint8)
    for weights in (counts, counts > 99):
        by_row = zip(predicted.T % (classes + 1), weights.T, strict=True)
        expected = [np.bincount(*row, classes + 1) for row in by_row]
        assert_array_equal(kernels.count_answers(predicted, weights, classes).T, expected)


def test_row_totals_pass_over_what_has_no_weight(kernels):
    rng = np.random.default_rng(0)
    values, counts = rng.normal(size=(BATCH, 21)), rng.poisson(1, (BATCH, 21)).astype(np.uint8)
    for weights in (counts, counts / 3, counts > 0):
        found = kernels.row_totals(np.where(counts > 0, values, np.nan), weights)
        assert_allclose(found, (values * weights).sum(axis=0), rtol=0, atol=1e-14)


def test_wrong_shapes_are_named(kernels):
    scores, y, _ = problem(7, 3)
    with pytest.raises(ValueError, match="log_prior has shape"):
        kernels.classify(scores, np.zeros((1, 3)))
    with pytest.raises(ValueError, match="costs has shape"):
        kernels.classify(scores, np.zeros((BATCH, 3)), np.ones((2, 2)))
    with pytest.raises(ValueError, match="y has shape"):
        kernels.posterior_losses(scores, y[1:])
    with pytest.raises(ValueError, match="among has shape"):
        kernels.misranked(scores, y, np.ones((BATCH, 7)))


def test_the_numpy_forms_that_stand_in_for_the_c_twins():
    test_classify_is_bayes_rule(scoring, 3)
    test_classify_on_rows_that_are_not_finite(scoring)
    test_posterior_losses_are_scikit_learns(scoring)
    test_misranked_counts_the_pairs(scoring, 150, 3, "counts")
    test_row_totals_pass_over_what_has_no_weight(scoring)
    test_answers_are_counted(scoring, 9, 3)
    test_answers_are_counted(scoring, 9, 12)
