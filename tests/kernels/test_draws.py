import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from manyfit_kernels import Purpose

SEED = 4_000_000_007 % 2**32
REPLICATES = np.array([0, 1, 7, 2**32 - 1], np.uint32)


def oracle_bits(replicates, words, purpose):
    threefry = pytest.importorskip("jax.extend.random").threefry_2x32
    pairs = (words + 1) // 2
    key = np.array([SEED, purpose], np.uint32)
    counters = [np.r_[np.full(pairs, r), np.arange(pairs)].astype(np.uint32) for r in replicates]
    return np.array([np.reshape(threefry(key, c), (2, pairs)).T.ravel()[:words] for c in counters])


@pytest.mark.parametrize("words", [1, 96, 101])
def test_bits_are_threefry(kernels, words):
    bits = kernels.random_bits(SEED, REPLICATES, words, Purpose.START)
    assert_array_equal(bits, oracle_bits(REPLICATES, words, Purpose.START))


@pytest.mark.parametrize("count", [1, 257, 100_003])
def test_normals_are_the_quantiles_of_the_bits(kernels, count):
    bits = np.asarray(kernels.random_bits(SEED, REPLICATES, count, Purpose.RESAMPLE))
    normals = kernels.random_normals(SEED, REPLICATES, count, Purpose.RESAMPLE)
    assert_allclose(normals, stats.norm.ppf((bits + 0.5) / 2**32), rtol=1e-14)


@pytest.mark.parametrize("strata", [None, np.arange(101) ** 2 % 7])
def test_counts_and_ranks_follow_from_the_bits(kernels, strata):
    codes = np.zeros(101, int) if strata is None else strata
    members = [np.flatnonzero(codes == code) for code in codes]
    counts = kernels.bootstrap_counts(SEED, REPLICATES, 101, strata)
    for drawn, bits in zip(counts, oracle_bits(REPLICATES, 101, Purpose.RESAMPLE), strict=True):
        picks = [
            rows[int(word) * len(rows) >> 32] for word, rows in zip(bits, members, strict=True)
        ]
        assert_array_equal(drawn, np.bincount(picks, minlength=101))
    ranks = kernels.shuffled_ranks(SEED, REPLICATES, 101, strata)
    for drawn, bits in zip(ranks, oracle_bits(REPLICATES, 101, Purpose.SPLIT), strict=True):
        assert_array_equal(np.argsort(drawn), np.lexsort((bits, codes)))


def test_counts_are_binomial(kernels):
    counts = np.asarray(kernels.bootstrap_counts(1, np.arange(4000), 20))
    seen = np.bincount(np.minimum(counts[:, 0], 4))
    chance = np.append(stats.binom.pmf(range(4), 20, 1 / 20), stats.binom.sf(3, 20, 1 / 20))
    assert stats.chisquare(seen, 4000 * chance).pvalue > 0.01
    assert stats.chisquare(counts.sum(axis=0)).pvalue > 0.01


def test_misshapen_strata_are_refused(kernels):
    with pytest.raises(ValueError, match=r"strata has shape \(3,\)"):
        kernels.bootstrap_counts(0, REPLICATES, 5, np.zeros(3, int))
