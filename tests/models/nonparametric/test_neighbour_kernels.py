"""The neighbour kernels on every build, against SciPy's distances and scikit-learn's vote."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.neighbors import KNeighborsClassifier

from manyfit_kernels import Status
from manyfit_kernels.neighbours import KERNELS, Search

B, N, P, K = 3, 77, 4, 3
KS = np.tile([1, 4, 13, 5], (B, 1))
RADII = np.tile([2.0, 2**0.5, 1.0, 1.7], (B, 1))
# Tie-breaking moves a sum by up to 1e-10 of its size.
TOLERANCE = {"rtol": 1e-12, "atol": 2e-10}


def replicates(rows=N, columns=P):
    rng = np.random.default_rng(1)
    y = rng.integers(K, size=rows)
    x = rng.normal(size=(rows, columns)) + y[:, None]
    return rng, x, y, rng.poisson(1.0, (B, rows)).astype(np.uint8)


def distances(x, y, search, b):
    queries = search.x[b] if search.x.ndim == 3 else search.x
    whitener = np.ones((1, x.shape[1])) if search.whitener is None else search.whitener[b]
    maps = [np.diag(one) if one.ndim == 1 else one for one in whitener]
    apart = [cdist(queries @ one.T, x @ one.T, "sqeuclidean") for one in maps]
    distance = apart[0] if len(maps) == 1 else np.choose(y, apart)
    if search.units is not None:
        distance[search.units[: len(queries), None] == search.units] = np.inf
    return distance


def expected_sums(x, y, weights, search, settings, kernel=None):
    """By repeating the rows and looking at every distance."""
    result = np.empty((len(weights), search.x.shape[-2], settings.shape[1], K))
    for b, c in np.ndindex(settings.shape):
        labels = y[b] if y.ndim == 2 else y
        distance = distances(x[b] if x.ndim == 3 else x, labels, search, b)
        distance, labels = distance.repeat(weights[b], axis=1), labels.repeat(weights[b])
        u = distance / settings[b, c] ** 2
        with np.errstate(divide="ignore", invalid="ignore"):
            if kernel is None:
                kth = np.sort(distance)[:, min(settings[b, c], len(labels)) - 1, None]
                terms = np.log((distance <= kth * (1 + 1e-9)) & (distance < np.inf), dtype=float)
            elif kernel == "normal":
                terms = -u / 2
            else:
                terms = np.log(np.where(u <= 1, (1 - u) ** KERNELS.index(kernel), 0))
        for t in range(K):
            result[b, :, c, t] = logsumexp(np.where(labels == t, terms, -np.inf), axis=1)
    return result if search.wanted is None else np.where(search.wanted[..., None, None], result, 0)


def check(kernels, x, y, weights, search, settings, kernel=None):
    if kernel is None:
        found = kernels.neighbour_votes(x, y, weights, K, search, settings)
    else:
        found = kernels.kernel_sums(x, y, weights, K, search, settings, kernel)
    assert not np.any(found.status)
    assert_allclose(
        found.log_sum, expected_sums(x, y, weights, search, settings, kernel), **TOLERANCE
    )


@pytest.mark.parametrize("kernel", [None, *KERNELS])
def test_sums_with_every_option_at_once(kernels, kernel):
    rng, x, y, weights = replicates()
    x = x + 0.1 * rng.normal(size=(B, N, P))
    y = np.stack([y, y[::-1], y % 2])  # the last replicate lacks a class
    whitener = rng.normal(size=(B, K, P - 1, P))
    search = Search(x, whitener, rng.random((B, N)) < 0.7, np.arange(N) // 2)
    check(kernels, x, y, weights, search, KS if kernel is None else RADII, kernel)


@pytest.mark.parametrize("shape", [(B, 1, P), (B, K, P), (B, 1, P, P)])
def test_each_form_of_whitener(kernels, shape):
    rng, x, y, weights = replicates()
    check(kernels, x, y, weights, Search(rng.normal(size=(21, P)), rng.normal(size=shape)), KS)


@pytest.mark.parametrize("k", [[1, 4, 13, 5], [70, 2, 10**9, 3]])
def test_rows_tied_with_the_kth_all_vote(kernels, k):
    _, x, y, weights = replicates()
    on_grid = np.round(x) / 10
    check(kernels, on_grid, y, weights, Search(on_grid), np.tile(k, (B, 1)))


@pytest.mark.parametrize("kernel", [None, "biweight", "normal"])
def test_large_tables_skip_only_rows_that_do_not_matter(kernels, kernel):
    rng, x, y, _ = replicates(1700, 2)
    weights = (1 + (rng.random((1, len(x))) < 0.1)).astype(np.uint8)
    settings = KS[:1, 2:3] if kernel is None else RADII[:1, 1:2] / 20
    wanted = rng.random(weights.shape) < 0.35  # just enough queries for a tree
    check(kernels, x, y, weights, Search(x, None, wanted, np.arange(len(x))), settings, kernel)


@pytest.mark.parametrize("times", [7, 12, 200])
@pytest.mark.parametrize("kind", ["plain", "ties", "of every size"])
def test_a_large_k_among_many_rows(kernels, times, kind):
    rng, x, y, weights = replicates(900)
    if kind != "plain":
        x = np.round(x) if kind == "ties" else x * 10 ** rng.uniform(-100, 100, (900, 1))
    check(kernels, x, y, weights, Search(x[:21] + (kind == "plain")), KS * times)


@pytest.mark.parametrize("kernel", [None, "normal"])
@pytest.mark.parametrize("kind", ["plain", "ties", "left out", "own labels", "far apart", "deep"])
def test_many_replicates_that_share_their_distances(kernels, kernel, kind):
    rng, x, y, _ = replicates(400 if kind == "deep" else 90)
    weights = rng.poisson(1.0, (19, len(x))).astype(np.uint8)
    weights[7, 10:], weights[12, y == 1] = 0, 0  # too few rows for a shared list; a class absent
    x = {"ties": np.round(x), "far apart": 30 * x}.get(kind, x)
    y = rng.permuted(np.tile(y, (19, 1)), axis=1) if kind == "own labels" else y
    search = Search(x[:37])
    if kind == "left out":
        search = Search(x, None, weights > 0, np.arange(len(x)) // 2)
    settings = np.tile([4, 1, 7] if kernel is None else [1.0, 0.4], (19, 1))
    if kernel is None:
        settings[3], settings[4, 0] = 2, 60 if kind == "deep" else 4
    check(kernels, x, y, weights, search, settings, kernel)


@pytest.mark.parametrize("kernel", [None, "normal"])
@pytest.mark.parametrize("fault", ["weight", "no rows", "row", "query"])
def test_a_fault_among_replicates_that_share_their_distances(kernels, kernel, fault):
    rng, x, y, _ = replicates(90)
    weights, queries = rng.poisson(1.0, (19, len(x))).astype(float), x.copy()
    weights[5] *= {"weight": -1, "no rows": 0}.get(fault, 1)
    x[3, 0] += np.nan if fault == "row" else 0
    queries[3, 0] += np.nan if fault == "query" else 0

    def sums(some):
        problem = x, y, weights[some], K, Search(queries), np.full((len(weights[some]), 1), 3)
        return (
            kernels.kernel_sums(*problem, kernel) if kernel else kernels.neighbour_votes(*problem)
        )

    together = sums(slice(None))
    for b in range(8):
        alone = sums(slice(b, b + 1))
        assert together.status[b] == alone.status[0]
        assert_allclose(together.log_sum[b], alone.log_sum[0], **TOLERANCE)


def test_votes_match_scikit_learn(kernels):
    rng, x, y, weights = replicates()
    queries, weights = rng.normal(size=(N, P)) + 1, np.minimum(weights, 1)
    found = np.exp(kernels.neighbour_votes(x, y, weights, K, Search(queries), KS).log_sum)
    for b, c in np.ndindex(KS.shape):
        peer = KNeighborsClassifier(KS[b, c]).fit(x[weights[b] > 0], y[weights[b] > 0])
        assert_allclose(found[b, :, c] / KS[b, c], peer.predict_proba(queries), **TOLERANCE)


def test_the_nearer_class_wins_a_tied_vote(kernels):
    x, weights = np.array([[0.0], [1.0]]), np.ones((1, 2))
    search = Search(np.array([[0.4], [0.6], [0.5]]))
    found = kernels.neighbour_votes(x, np.arange(2), weights, 2, search, np.array([[2]]))
    assert np.argmax(found.log_sum[0, :, 0], axis=1).tolist() == [0, 1, 0]


def test_a_bad_replicate_or_query_touches_no_other(kernels):
    _, x, y, weights = replicates()
    weights, stacked, queries = weights.astype(float), np.tile(x, (B, 1, 1)), x.copy()
    clean = kernels.kernel_sums(stacked, y, weights, K, Search(x), RADII, "normal")
    stacked[0, weights[0] == 0] = np.nan  # rows of weight 0 take no part
    stacked[1, np.argmax(weights[1]), 2] = np.nan
    weights[2], queries[5, 0] = 0, np.inf
    found = kernels.kernel_sums(stacked, y, weights, K, Search(queries), RADII, "normal")
    assert np.asarray(found.status).tolist() == [0, Status.NONFINITE, Status.NO_ROWS]
    expected = np.array(clean.log_sum)
    expected[1:] = expected[:, 5] = np.nan
    assert_array_equal(found.log_sum, expected)


def test_the_first_rows_may_be_scored_without_their_units(kernels):
    _, x, y, weights = replicates()
    whole, first = (
        kernels.neighbour_votes(x, y, weights, K, Search(x[:m], units=np.arange(N) % 30), KS)
        for m in (N, 5)
    )
    np.testing.assert_allclose(first.log_sum, np.asarray(whole.log_sum)[:, :5], atol=1e-12)


def test_wrong_shapes_are_named(kernels):
    _, x, y, weights = replicates()
    with pytest.raises(ValueError, match="whitener has shape"):
        kernels.neighbour_votes(x, y, weights, K, Search(x, np.ones((B, 2, P))), KS)
    with pytest.raises(ValueError, match="table's first rows, and it has only 77, not 154"):
        kernels.neighbour_votes(x, y, weights, K, Search(np.r_[x, x], units=np.arange(N)), KS)
    with pytest.raises(ValueError, match="unknown kernel 'box'"):
        kernels.kernel_sums(x, y, weights, K, Search(x), RADII, "box")


def awkward_for_float32(kind, rng, x):
    """Rows and queries whose nearest neighbours single precision cannot tell apart."""
    queries = x[:70] + 0.3 * rng.normal(size=(70, x.shape[1]))
    if kind == "tight clusters":
        x = x[np.arange(len(x)) % 7] + 1e-6 * rng.normal(size=x.shape)
        queries = x[:70] + 1e-7 * rng.normal(size=queries.shape)
    elif kind == "ties":
        x, queries = np.sign(x), np.sign(queries)
    elif kind == "far origin":
        x, queries = x + 1e9, queries + 1e9
    elif kind == "outliers":
        x[::500] *= 1e40
    elif kind == "tiny":
        x, queries = x * 1e-120, queries * 1e-120
    elif kind == "far queries":
        queries[::9] *= 1e5
    return x, queries


@pytest.mark.parametrize(
    "kind", ["plain", "tight clusters", "ties", "far origin", "outliers", "tiny", "far queries"]
)
def test_votes_among_many_wide_rows_are_those_of_float64(kernels, kind):
    rng, x, y, weights = replicates(5200, 26)
    x, queries = awkward_for_float32(kind, rng, x)
    check(kernels, x, y, weights[:1], Search(queries), KS[:1])


@pytest.mark.parametrize("kind", ["plain", "ties", "outliers"])
def test_the_branches_of_a_tree_are_sifted_in_float32(kernels, kind):
    if kernels.compiles:
        pytest.skip("only C has a tree")
    rng, x, y, _ = replicates(2200, 10)
    x = awkward_for_float32(kind, rng, x)[0]
    search, weights = Search(x[:520], units=np.arange(2200) // 2), np.ones((1, 2200), np.uint8)
    check(kernels, x, y, weights, search, KS[:1, 1:2])


def test_rows_that_are_left_out_do_not_hide_the_nearest_of_many(kernels):
    rng, x, y, weights = replicates(700, 12)
    search = Search(x, rng.uniform(0.5, 2, (B, 1, 12)), units=np.arange(700, dtype=np.int32) // 5)
    check(kernels, np.repeat(x[::5], 5, axis=0) + 0.1 * x, y, weights, search, KS[:, :2])
