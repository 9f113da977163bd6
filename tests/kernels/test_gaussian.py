"""The moment and discriminant kernels against a direct NumPy and SciPy reading of the rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from manyfit_kernels import Status
from manyfit_kernels.gaussian import CovarianceRule, Moments

BATCH = 37  # no vector width divides it


def table(rows, columns, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(rows) % classes
    x = rng.normal(size=(rows, columns)) * (1 + y[:, None] / 3) + y[:, None] * 0.5
    x = x * 10.0 ** rng.integers(-3, 4, columns) + rng.normal(size=columns)
    return x, y, rng.poisson(1.0, (BATCH, rows)).astype(np.uint8)


def oracle(x, y, counts, pooling, shrinkage=0.0):
    """Log posteriors of every row, and whether the rule had to regularise."""
    rows, labels, classes = np.repeat(x, counts, axis=0), np.repeat(y, counts), y.max() + 1
    varies = np.ptp(rows, axis=0) > 0
    centre, scale = rows.mean(axis=0)[varies], rows.std(axis=0, ddof=1)[varies]
    rows, x = (rows[:, varies] - centre) / scale, (x[:, varies] - centre) / scale
    present, p = np.unique(labels), x.shape[1]
    mean = {k: rows[labels == k].mean(axis=0) for k in present}
    own = {k: (rows[labels == k] - mean[k]).T @ (rows[labels == k] - mean[k]) for k in present}
    free = {k: (labels == k).sum() - 1 for k in present}
    pooled, all_free = sum(own.values()), sum(free.values())

    def covariance(k, prior):
        psi = (pooled + prior * np.eye(p)) / (all_free + prior)
        scatter = (1 - pooling) * (own[k] + prior * psi) + pooling * psi * (all_free + prior)
        blend = scatter / max((1 - pooling) * free[k] + pooling * all_free + prior, 1e-300)
        return (1 - shrinkage) * blend + shrinkage * np.trace(blend) / p * np.eye(p)

    def rank(matrix):
        return np.linalg.matrix_rank(matrix, 1e-11, hermitian=True)

    total = np.cov(rows.T)
    singular = any(rank(covariance(k, 0)) < rank(total) for k in present)
    keep = np.arange(p)
    if not singular and not shrinkage and rank(total) < p:
        keep = np.flatnonzero(np.diff([0] + [rank(total[: j + 1, : j + 1]) for j in range(p)]))
    joint = np.full((len(x), classes), -np.inf)
    for k in present:
        matrix = covariance(k, p if singular else 0)[np.ix_(keep, keep)]
        density = stats.multivariate_normal(mean[k][keep], matrix).logpdf(x[:, keep])
        joint[:, k] = density + np.log(free[k] + 1)
    return special.log_softmax(joint, axis=1), singular


def posteriors(scores, y, counts):
    totals = counts @ np.eye(y.max() + 1)[y]
    with np.errstate(divide="ignore"):
        return special.softmax(np.asarray(scores) + np.log(totals)[:, None], axis=2)


def check_against_oracle(kernels, x, y, counts, pooled, pooling=0.0, shrinkage=0.0):
    rule = CovarianceRule(np.full(BATCH, pooling), np.full(BATCH, shrinkage))
    fused = kernels.refit_discriminants(x, y, counts, 3, pooled, rule, scores=True)
    found = posteriors(fused.scores, y, counts)
    for b in range(0, BATCH, 4):
        expected, singular = oracle(x, y, counts[b], 1.0 if pooled else pooling, shrinkage)
        assert_allclose(found[b], np.exp(expected), rtol=0, atol=1e-9)
        assert_array_equal(fused.predicted[b], expected.argmax(axis=1))
        assert bool(int(fused.status[b]) & Status.REGULARISED) == singular
    return fused


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(101, 6), (3000, 9), (400, 43)])
def test_refits_match_the_textbook(kernels, rows, columns, pooled):
    check_against_oracle(kernels, *table(rows, columns), pooled)


@pytest.mark.parametrize(("pooling", "shrinkage"), [(0.3, 0.0), (0.0, 0.2), (0.6, 1.0)])
def test_pooling_and_shrinkage(kernels, pooling, shrinkage):
    check_against_oracle(kernels, *table(101, 6), False, pooling, shrinkage)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(101, 6), (400, 43)])
@pytest.mark.parametrize("flaw", ["redundant", "constant", "rare", "flat", "absent", "label"])
def test_singular_rule(kernels, rows, columns, pooled, flaw):
    x, y, counts = table(rows, columns)
    if flaw == "redundant":
        x[:, 3] = x[:, 0] / x[:, 0].std() - x[:, 1] / x[:, 1].std()
    elif flaw == "constant":
        x[:, 2] = 0.1
    elif flaw == "rare":
        x[:, 2] = np.arange(rows) == 5
    elif flaw == "flat":
        x[y == 1, 2] = 7.3
    elif flaw == "absent":
        counts[::3, y == 0] = 0
    else:
        x[:, 0] = y
    fused = check_against_oracle(kernels, x, y, counts, pooled)
    absent = (np.asarray(fused.status) & Status.CLASS_ABSENT) != 0
    assert_array_equal(absent, (np.arange(BATCH) % 3 == 0) & (flaw == "absent"))


@pytest.mark.parametrize("own", ["", "x", "y"])
def test_moments_match_numpy(kernels, own):
    x, y, counts = table(101, 6)
    rng = np.random.default_rng(1)
    weights = counts * rng.uniform(0.5, 2, counts.shape)
    xs = x + rng.normal(size=(BATCH, *x.shape)) * (own == "x")
    ys = np.array([rng.permutation(y) if own == "y" else y for _ in range(BATCH)])
    found = kernels.moments(xs if own == "x" else x, ys if own == "y" else y, weights, 3)
    for b, k in np.ndindex(BATCH, 3):
        rows, weight = xs[b, ys[b] == k], weights[b, ys[b] == k]
        expected = np.cov(rows.T, aweights=weight, ddof=0) * weight.sum()
        unit = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
        assert_allclose(np.asarray(found.scatter)[b, k] / unit, expected / unit, atol=1e-12)
        assert_allclose(np.asarray(found.mean)[b, k], np.average(rows, 0, weight), rtol=1e-11)


@pytest.mark.parametrize(
    ("batch", "pooled"), [(2, False), (2, True), (BATCH, False), (BATCH, True)]
)
def test_column_moments_match_numpy_at_any_width(kernels, batch, pooled):
    x, y, counts = table(60, 900)
    x[:, 1], weights = 0.1, counts[:batch] + 0.0
    x[:20, 2] += 1e7 * x[:, 2].std()
    weights[0, 20:], weights[1, 0] = 0, np.nan
    found = kernels.column_moments(x, y, weights, 3, pooled)
    assert (np.asarray(found.status) == Status.NONFINITE).tolist() == [b == 1 for b in range(batch)]
    for b in {0, *range(2, batch, 9)}:
        rows = [np.repeat(x[y == k], weights[b, y == k].astype(int), axis=0) for k in range(3)]
        squares = np.array([(own - own[0]).var(axis=0) * len(own) for own in rows])
        freedom = np.array([[len(own) - 1] for own in rows])
        expected = squares.sum(0, keepdims=True) / freedom.sum() if pooled else squares / freedom
        assert_allclose(np.asarray(found.covariance())[b], expected, rtol=1e-11)
        assert_allclose(np.asarray(found.mean)[b], [own.mean(axis=0) for own in rows], rtol=1e-10)


def test_a_table_without_rows_has_a_status(kernels):
    for moments in (kernels.moments, kernels.column_moments):
        found = moments(np.zeros((0, 2)), np.zeros(0, np.int32), np.zeros((3, 0)), 2)
        assert np.asarray(found.status).tolist() == [Status.NO_ROWS | Status.CLASS_ABSENT] * 3


def test_a_replicate_far_from_the_centre_keeps_its_digits(kernels):
    x, y, counts = table(101, 6)
    x[:30] += 1e6 * x.std(axis=0)
    weights = counts.astype(float)
    weights[5, 30:] = 0
    found = np.asarray(kernels.moments(x, y, weights, 3).covariance())[5, 1]
    expected = np.cov(x[y == 1].T, fweights=weights[5, y == 1])
    assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.parametrize("pooled", [False, True])
def test_the_stages_equal_the_fused_kernel(kernels, pooled):
    x, y, counts = table(101, 6)
    fused = kernels.refit_discriminants(x, y, counts, 3, pooled, scores=True)
    moments = kernels.moments(x, y, counts, 3, pooled)
    fits = kernels.fit_gaussians(moments)
    assert_allclose(kernels.discriminant_scores(fits, x), fused.scores, atol=1e-9)
    covariance = np.broadcast_to(moments.covariance(), (BATCH, 3, 6, 6))
    offsets = x - np.asarray(moments.mean)[:, :, None]
    expected = np.einsum("bkni,bkij,bknj->bnk", offsets, np.linalg.inv(covariance), offsets)
    assert_allclose(kernels.squared_distances(fits, x), expected, rtol=1e-9)
    assert_allclose(fits.log_det, np.linalg.slogdet(moments.covariance())[1], atol=1e-10)


def test_own_tables_priors_and_held_out_rows(kernels):
    x, y, _ = table(101, 6)
    folds = (np.arange(101) % BATCH != np.arange(BATCH)[:, None]).astype(np.uint8)
    priors = np.array([0.7, 0.3, 0.0])
    scores = np.asarray(kernels.refit_discriminants(x, y, folds, 3, scores=True).scores)
    expected = (np.exp(scores) * priors).argmax(axis=2)
    for rows in (x, np.tile(x, (BATCH, 1, 1))):
        found = kernels.refit_discriminants(rows, y, folds, 3, priors=priors, held_out_only=True)
        assert_array_equal(np.asarray(found.predicted)[folds == 0], expected[folds == 0])


@pytest.mark.parametrize(
    ("weight", "status"), [(np.nan, Status.NONFINITE), (-1, Status.NONFINITE), (0, Status.NO_ROWS)]
)
def test_a_bad_replicate_leaves_the_others_unchanged(kernels, weight, status):
    x, y, counts = table(101, 6)
    weights = counts.astype(float)
    clean = kernels.refit_discriminants(x, y, weights, 3, scores=True)
    weights[11, : 1 if weight else None] = weight
    spoiled = kernels.refit_discriminants(x, y, weights, 3, scores=True)
    others = np.arange(BATCH) != 11
    assert int(spoiled.status[11]) & status
    assert_array_equal(spoiled.predicted[11], -1)
    for before, after in zip(clean, spoiled, strict=True):
        assert_array_equal(np.asarray(before)[others], np.asarray(after)[others])


def test_nan_counts_only_in_replicates_that_use_its_row(kernels):
    x, y, counts = table(101, 6)
    x[4, 2] = np.nan
    status = np.asarray(kernels.moments(x, y, counts, 3).status)
    assert_array_equal(status, np.where(counts[:, 4] > 0, Status.NONFINITE, 0))


@pytest.mark.parametrize("pooled", [False, True])
def test_rounding_does_not_pass_for_a_pivot(kernels, pooled):
    """Every matrix is singular, but its last pivot is rounding, magnified by the one before."""
    rng = np.random.default_rng(0)
    null = rng.normal(size=(BATCH, 3, 6, 1))
    null[:, :, -1] = np.geomspace(1e-4, 1e-5, BATCH)[:, None, None]
    null[:] = null[:, :1]
    root = (np.eye(6) - null @ null.mT / (null.mT @ null)) @ rng.normal(size=(BATCH, 3, 6, 40))
    scatter = 1000 * root @ root.mT
    scatter = scatter.sum(axis=1, keepdims=True) if pooled else scatter
    count, mean = np.full((BATCH, 3), 41.0), rng.normal(size=(BATCH, 3, 6))
    moments = Moments(count, mean, scatter, np.zeros(BATCH, np.int32))
    fits = kernels.fit_gaussians(moments, CovarianceRule(dimensions=np.full(BATCH, 100.0)))
    assert_array_equal(fits.status, Status.REGULARISED)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("flaw", ["none", "alike", "collinear", "outlier", "absent", "nan"])
def test_classes_alone_are_those_of_the_float64_scores(kernels, pooled, flaw):
    """Without scores, C screens in float32. Classes that are nearly alike make near ties."""
    x, y, counts = table(101, 6)
    if flaw == "alike":
        y, counts = (
            np.arange(101) % 3,
            np.repeat(counts, 3, axis=1)[:, :101] * (np.arange(101) < 99),
        )
        x = np.repeat(x, 3, axis=0)[:101] * (1 + 1e-7 * np.sin(np.arange(606)).reshape(101, 6))
    elif flaw == "collinear":
        x[:, 1] = x[:, 0] + 1e-3 * x[:, 1] * x[:, 0].std() / x[:, 1].std()
    elif flaw == "absent":
        counts[::2, y == 0] = 0
    elif flaw != "none":
        x[0, 0], counts[:, 0] = 1e30 if flaw == "outlier" else np.nan, 0
    scored = kernels.refit_discriminants(x, y, counts, 3, pooled, scores=True)
    assert_array_equal(kernels.refit_discriminants(x, y, counts, 3, pooled)[0], scored.predicted)
    assert len(np.unique(scored.predicted)) >= 3


@pytest.mark.parametrize(("batch", "pooled"), [(2, False), (2, True), (BATCH, False)])
def test_moments_of_a_tall_table_with_uneven_classes(kernels, batch, pooled):
    x, _, counts = table(9001, 10)
    y = np.random.default_rng(1).choice([0, 2, 4], len(x), p=[0.9, 0.09, 0.01])
    y[5], counts[:, 5], x[y == 2, 3] = 3, 1, 0.1  # class 1 is absent, and class 3 has one row
    found = kernels.moments(x, y, counts[:batch], 5, pooled)
    scale = np.outer(x.std(axis=0), x.std(axis=0))
    for b in (0, batch - 1):
        scatter = np.zeros((5, 10, 10))
        for k in (0, 2, 3, 4):
            rows = np.repeat(x[y == k], counts[b, y == k], axis=0)
            scatter[k] = (rows - rows.mean(axis=0)).T @ (rows - rows.mean(axis=0))
            assert found.count[b, k] == len(rows)
            assert_allclose(found.mean[b, k], rows.mean(axis=0), rtol=1e-11)
        expected = scatter.sum(axis=0, keepdims=True) if pooled else scatter
        assert_allclose(found.scatter[b] / scale, expected / scale, rtol=0, atol=1e-8)
        assert found.mean[b, 2, 3] == 0.1
        assert found.status[b] == Status.CLASS_ABSENT
