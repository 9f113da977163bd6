"""The formulas by which a measure turns the spread of its losses into a 95% interval."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri

from manyfit.base.batch import Floats, ratio_or_zero

TAIL = 0.025
# Measures of posteriors and of values vary more between fits than a count of errors does, so their
# effective sample size takes this further factor. The coverage study set it.
SMOOTH_WORTH = 0.6


class Spread(NamedTuple):
    """Held-out losses by stratum: each class if the classes weigh or cost apart, or else one."""

    mean: float
    means: Floats
    share: Floats  # of the estimate
    rows: Floats  # the number of equally weighted rows that would be as precise
    worst: Floats  # the largest loss that a row can have, or 1 if there is no bound
    worth: float  # the effective sample size over `rows`, since refits share their rows
    z: float  # the quantile, which is Student's if there are few groups
    between: float  # the variance that comes from estimating the strata's shares
    instability: float  # the share of the losses' variance that lies between fits
    one_more: float  # what one further bad row would add to the mean
    variances: Callable[[], Floats]  # of a single loss in each stratum
    largest: float  # that the mean can be


def wilson(spread: Spread) -> tuple[float, float]:
    """Wilson's interval in each stratum, combined as by Zou and Donner (2008)."""
    rate, scale = ratio_or_zero(spread.means, spread.worst), spread.share * spread.worst
    rows, z = spread.worth * spread.rows, spread.z
    # An unstable rule suffers most from the rows held out, so the truth may lie further below.
    low = _wilson_ends(rate, rows / (1 + 2 * spread.instability), z)[0]
    high = _wilson_ends(rate, rows, z)[1]
    shares_vary = z * z * spread.between / spread.worth
    below = np.sqrt(((scale * (rate - low)) ** 2).sum() + shares_vary)
    above = np.sqrt(((scale * (high - rate)) ** 2).sum() + shares_vary)
    return float(spread.mean - below), float(spread.mean + above)


def _wilson_ends(rate: Floats, rows: Floats, z: float) -> tuple[Floats, Floats]:
    """With Poisson's lower end for under three events (Brown, Cai and DasGupta 2001)."""
    centre = (rate * rows + z * z / 2) / (rows + z * z)
    half = z * np.sqrt(np.maximum(rate * (1 - rate), 0) * rows + z * z / 4) / (rows + z * z)
    events, low = rate * rows, centre - half
    poisson = gammaincinv(np.maximum(events, 1e-9), TAIL) / rows
    return np.where(events < 3, np.minimum(low, poisson), low), centre + half


def newcombe(spread: Spread) -> tuple[float, float]:
    """Every AUC that is within z of its own standard errors of the estimate (Newcombe 2006)."""
    grid = np.linspace(0, 1, 2001)[:, None]
    own, others = spread.rows, spread.rows.sum() - spread.rows
    shape = (1 - grid) / (2 - grid) + grid / (1 + grid)
    variance = grid * (1 - grid) * (1 + ((own + others) / 2 - 1) * shape) / (own * others)
    # The classes' curves use the same rows, so their errors are taken to add up.
    error = np.sqrt(variance / (spread.worth * SMOOTH_WORTH)) @ spread.share
    inside = grid[np.abs(grid[:, 0] - spread.mean) <= spread.z * error + 5e-4, 0]
    return float(inside[0]), float(inside[-1])


def gamma(spread: Spread) -> tuple[float, float]:
    """For skewed losses, after Fay and Feuer (1997).

    A small table may lack the rare rows of very high loss, so the upper end adds one such row.
    """
    variance = float(spread.share**2 @ (spread.variances() / spread.rows)) / spread.worth
    variance *= (spread.z / ndtri(1 - TAIL)) ** 2
    low = _gamma_quantile(spread.mean, variance / SMOOTH_WORTH, TAIL)
    more = spread.one_more
    return low, _gamma_quantile(spread.mean + more, variance + more**2, 1 - TAIL)


def delta(spread: Spread) -> tuple[float, float]:
    """For a statistic of several means, whose variance comes from the delta method.

    A bounded one gets Wilson's interval for the proportion that has its variance.
    """
    if spread.largest == np.inf:
        return gamma(spread)
    variance = float(spread.share**2 @ (spread.variances() / spread.rows)) / spread.largest**2
    rate = np.clip([spread.mean / spread.largest], 0, 1)
    rows = rate * (1 - rate) / variance if 0 < rate < 1 and variance else spread.rows.min()[None]
    low, high = _wilson_ends(rate, rows * spread.worth, spread.z)
    return float(low[0] * spread.largest), float(high[0] * spread.largest)


CITATIONS: dict[object, str] = {
    wilson: "Wilson's (1927) score interval",
    newcombe: "Newcombe's (2006) score interval",
    gamma: "a gamma interval (Fay and Feuer 1997)",
    delta: "the delta method",
}


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    if mean <= 0 or variance <= 0:
        return mean
    return float(gammaincinv(mean**2 / variance, level) * variance / mean)
