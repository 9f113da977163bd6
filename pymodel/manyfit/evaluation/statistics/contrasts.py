"""The differences between all models' losses, and intervals that allow for their number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from manyfit.base.batch import Floats, ratio_or_zero
from manyfit.base.intervals import TAIL

# A draw costs one step for every pair, so many models get fewer draws. Their maximum varies less.
_DRAWN_VALUES, _LEAST_DRAWS, _MOST_DRAWS = 60_000, 1000, 10_000


class Contrasts(NamedTuple):
    """Each model's loss minus each other's. Every array is (m, m), and NaN if they share no row."""

    gap: Floats
    least: Floats  # The lower end is measured from here, if a bias may have raised the gap.
    error: Floats  # the standard error, with every allowance
    apart: Floats  # the variance that the losses themselves show, which gives the correlations
    freedom: Floats  # of Student's t
    skew: Floats  # the size of the estimate's skewness

    @classmethod
    def unknown(cls, models: int) -> "Contrasts":
        return cls(*np.full((len(cls._fields), models, models), np.nan))

    def fill(self, places: Sequence[int], part: "Contrasts", where: Floats | bool = True) -> None:
        """Copy in the contrasts among some of the models."""
        cells = np.ix_(places, places)
        for whole, values in zip(self, part, strict=True):
            whole[cells] = np.where(where, values, whole[cells])

    def margin(self, tail: Floats | float) -> Floats:
        """How far an interval reaches if it leaves out `tail`: one share, or one for each row."""
        # A quantile is slow to find, and most plans give every pair the same degrees of freedom.
        is_even = (self.freedom == self.freedom[0, 0]).all()
        t = stdtrit(
            self.freedom[0, 0] if is_even else self.freedom, 1 - np.asarray(tail)[..., None]
        )
        return np.asarray(with_skewness(t, self.skew) * self.error)


def with_skewness(quantile: Floats, skew: Floats) -> Floats:
    """Student's quantile with the first term of its Edgeworth expansion (Johnson 1978)."""
    return quantile + skew * (2 * quantile**2 + 1) / 6


def simultaneous_tails(apart: Floats) -> tuple[float, Floats]:
    """The tail that each single interval may leave out, from the variances of all differences.

    The first makes the intervals of all pairs hold at once (Tukey's method, for any correlation).
    The second, one for each model, makes its lower ends against all the others hold at once, which
    is Hsu's (1996) test of whether it is the best. Both come from simulating the largest
    standardised difference of normal estimates (Edwards and Berry 1987). Neither is ever laxer
    than the two-sided test of a single pair.
    """
    models = len(apart)
    if models == 2:
        return TAIL, np.full(2, TAIL)
    root = _root_covariance(apart)
    error = np.sqrt(pair_squares(root))
    scale = ratio_or_zero(error > 1e-6 * error.max(), error)
    count = int(np.clip(_DRAWN_VALUES // models, _LEAST_DRAWS, _MOST_DRAWS))
    # The quantiles depend on the covariance alone, so the draws need not follow the run's seed.
    normal = np.random.default_rng(0).standard_normal((models, count), np.float32)
    unit = error.max() or 1.0
    drawn, scale = (root / unit).astype(np.float32) @ normal, (scale * unit).astype(np.float32)
    worst, gaps = np.empty_like(drawn), np.empty_like(drawn)
    for model in range(models):
        np.subtract(drawn[model], drawn, out=gaps)
        gaps *= scale[model, :, None]
        gaps.max(axis=0, out=worst[model])
    of_all = ndtr(-float(np.quantile(worst.max(axis=0), 1 - 2 * TAIL)))
    of_all = float(np.clip(of_all, 2 * TAIL / (models * (models - 1)), TAIL))
    of_each = ndtr(-np.quantile(worst, 1 - 2 * TAIL, axis=1).astype(np.float64))
    # A model that some pair shows to be worse must also be ruled out as the best.
    return of_all, np.clip(of_each, max(of_all, 2 * TAIL / (models - 1)), TAIL)


def pair_squares(vectors: Floats) -> Floats:
    """The squared distance between each two models' vectors, (m, m), from one matrix product."""
    products = np.asarray(vectors @ vectors.T, np.float64)
    return np.asarray((products.diagonal()[:, None] + products.diagonal() - 2 * products).clip(0))


def _root_covariance(apart: Floats) -> Floats:
    """The symmetric root of a covariance under which the differences have these variances.

    Pairs that were compared on different cells need not fit any covariance, so the nearest is used.
    """
    known = np.isfinite(apart)
    apart = np.where(known, apart, apart.max(initial=0, where=known))
    np.fill_diagonal(apart, 0)
    centred = apart - apart.mean(axis=0) - apart.mean(axis=1)[:, None] + apart.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    values[values < 1e-12 * values[-1]] = 0
    return np.asarray(vectors * np.sqrt(values.clip(0)) @ vectors.T)
