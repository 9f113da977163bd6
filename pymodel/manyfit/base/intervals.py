"""The formulas by which a measure turns the spread of its losses into a 95% interval."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, expit, gammaincinv, logit, ndtri

from manyfit.base.batch import Floats, ratio_or_zero

TAIL = 0.025
_NORMAL = float(ndtri(1 - TAIL))
_FEW_EVENTS = 3


class Spread(NamedTuple):
    """Held-out losses by stratum: each class if the classes weigh or cost apart, or else one."""

    mean: float
    means: Floats
    share: Floats  # of the estimate
    rows: Floats  # the number of equally weighted rows that would be as precise
    worst: Floats  # the largest loss that a row can have, or 1 if there is no bound
    worth: float  # the effective sample size over `rows`, which refits and groups reduce
    low_worth: float  # the same for the lower end
    z: float  # the quantile, which is Student's if there are few groups
    between: float  # the variance that comes from estimating the strata's shares
    one_more: float  # what one further bad row would add to the mean
    variances: Callable[[], Floats]  # of a single loss in each stratum
    largest: float  # that the mean can be
    is_fixed: bool  # One model scored every row, so the textbook's interval applies.
    balanced_rows: Callable[[], float]  # in a table of equal classes that would be as precise

    def variance(self) -> float:
        """Of the mean, if the rows were independent."""
        return float(self.share**2 @ (self.variances() / self.rows))


def wilson(spread: Spread) -> tuple[float, float]:
    """Wilson's interval in each stratum, combined as by Zou and Donner (2008).

    A fixed model's single proportion gets Clopper and Pearson's exact interval.
    """
    ends = _exact_ends if spread.is_fixed and len(spread.means) == 1 else _wilson_ends
    below = above = spread.z**2 * spread.between / spread.worth
    # There is usually one stratum, for which plain numbers are many times quicker than arrays.
    strata = (each.tolist() for each in (spread.means, spread.share, spread.rows, spread.worst))
    for mean, share, rows, worst in zip(*strata, strict=True):
        low, high = ends(rate := mean / worst if worst else 0.0, rows, spread)
        below += (share * worst * (rate - low)) ** 2
        above += (share * worst * (high - rate)) ** 2
    return spread.mean - below**0.5, spread.mean + above**0.5


def _wilson_ends(rate: float, rows: float, spread: Spread) -> tuple[float, float]:
    """With Poisson's lower end for under three events (Brown, Cai and DasGupta 2001)."""

    def end(size: float, z: float) -> float:
        half = z * math.sqrt(max(rate * (1 - rate), 0) * size + z * z / 4)
        return (rate * size + z * z / 2 + half) / (size + z * z)

    low = end(size := rows * spread.low_worth, -spread.z)
    if rate * size < _FEW_EVENTS:
        low = min(low, float(gammaincinv(max(rate * size, 1e-9), TAIL)) / size)
    return low, end(rows * spread.worth, spread.z)


def _exact_ends(rate: float, rows: float, spread: Spread) -> tuple[float, float]:
    """Groups and weights reduce the number of rows, as in Korn and Graubard (1998)."""
    rows, rate = rows * spread.worth * (_NORMAL / spread.z) ** 2, min(max(rate, 0), 1)
    events, others = max(rate * rows, 1e-300), max((1 - rate) * rows, 1e-300)
    low, high = betaincinv(events, others + 1, TAIL), betaincinv(events + 1, others, 1 - TAIL)
    return float(low) if rate > 0 else 0.0, float(high) if rate < 1 else 1.0


def newcombe(spread: Spread) -> tuple[float, float]:
    """Every AUC that is within z of its own standard errors of the estimate (Newcombe 2006).

    The variance is scaled to DeLong's at the estimate, as far as there are misranked rows to tell
    it by. A fixed model gets DeLong's interval on the logit scale, unless it has no variance.
    """
    mean, own = min(max(spread.mean, 0.0), 1.0), spread.rows
    delong = 4 * float(spread.share**2 @ (spread.variances() / np.maximum(own - 1, 1)))
    if spread.is_fixed and delong > 1e-24 and 0 < mean < 1:
        half = spread.z * (delong / spread.worth) ** 0.5 / (mean * (1 - mean))
        return float(expit(logit(mean) - half)), float(expit(logit(mean) + half))
    # The classes' curves use the same rows, so their errors are taken to add up.
    total = float(own.sum())
    per_pair = float(spread.share @ (own * (total - own)) ** -0.5) ** 2

    def variance(at: float) -> float:
        shape = (1 - at) / (2 - at) + at / (1 + at)
        return at * (1 - at) * (1 + (total / 2 - 1) * shape) * per_pair

    events = min(mean, 1 - mean) * float(own[spread.share > 0].min())
    seen = float(ratio_or_zero(delong, variance(mean)))
    scale = spread.z**2 * (seen * events + 1) / (events + 1)

    def end(limit: float, worth: float) -> float:
        if abs(limit - mean) < 1e-9:
            return limit
        start = min(max(mean, 1e-12), 1 - 1e-12)
        return float(
            brentq(lambda at: (at - mean) ** 2 - scale * variance(at) / worth, start, limit)
        )

    return end(0.0, spread.low_worth), end(1.0, spread.worth)


def gamma(spread: Spread) -> tuple[float, float]:
    """For skewed losses, after Fay and Feuer (1997).

    A small table may lack the rare rows of very high loss, so the upper end adds one such row.
    """
    variance, more = spread.variance() * (spread.z / _NORMAL) ** 2, spread.one_more
    low = _gamma_quantile(spread.mean, variance / spread.low_worth, TAIL)
    return low, _gamma_quantile(spread.mean + more, variance / spread.worth + more**2, 1 - TAIL)


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    if mean <= 0 or variance <= 0:
        return mean
    return float(gammaincinv(mean**2 / variance, level) * variance / mean)


def delta(spread: Spread) -> tuple[float, float]:
    """For a statistic of several means, whose variance comes from the delta method.

    A bounded one gets Wilson's interval for the proportion that has its variance. That variance
    vanishes if a class is hardly ever the answer, so the table's size limits the precision.
    """
    if spread.largest == np.inf:
        return gamma(spread)
    variance = spread.variance() / spread.largest**2
    rate, rows = min(max(spread.mean / spread.largest, 0), 1), spread.balanced_rows()
    if 1e-9 < rate < 1 - 1e-9 and variance > 0:
        rows = min(rows, rate * (1 - rate) / variance)
    low, high = _wilson_ends(rate, rows, spread)
    return low * spread.largest, high * spread.largest


def citation(
    formula: Callable[[Spread], tuple[float, float]], is_fixed: bool, by_class: bool
) -> str:
    """The method that a formula applies, in words."""
    if formula is wilson and by_class:
        return "Wilson's (1927) score interval in each class, combined as by Zou and Donner (2008)"
    if formula is wilson and is_fixed:
        return "Clopper and Pearson's (1934) exact interval"
    if formula is wilson:
        return "Wilson's (1927) score interval"
    if formula is newcombe and is_fixed:
        return (
            "the interval of DeLong, DeLong and Clarke-Pearson (1988) on the logit scale, or "
            "Newcombe's (2006) where their variance is 0"
        )
    if formula is newcombe:
        return (
            "Newcombe's (2006) score interval, scaled to the variance of DeLong and others (1988)"
        )
    if formula is gamma:
        return "a gamma interval (Fay and Feuer 1997)"
    return "from the delta method"
