"""Intervals for a model's true loss, and for the difference between two models'.

They treat the rows as the sample: more replicates never narrow them. Their constants are set by
the coverage study, bench/coverage_study.py.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv, ndtri, stdtrit

from manyfit.base.batch import Floats
from manyfit.base.measures import LEAST_LOG
from manyfit.engine.units import units_of
from manyfit.evaluation.statistics.estimates import Evidence, ratio

TAIL = 0.025
_UNBOUNDED = ("log_loss", "squared_error")
_WORTH = 0.7  # of a row in resampling, beside one in a test set: the fits share their rows
_SMOOTH_WORTH = 0.6  # a further factor for measures of posteriors and values, which vary more
_ONE_ROUND = 1.25  # the variance of a single round, beside that of a mean over rounds
_UNLIKE = 5.0  # the added variance if every fit was regularised, and that on all rows is not


class _Strata(NamedTuple):
    of_row: NDArray[np.intp]
    share: Floats  # of the estimate
    rows: Floats  # as many equally weighted rows would be as precise
    worst: Floats  # the largest loss that a row can have; 1 if there is no bound

    def means(self, weighted: Floats) -> Floats:
        return ratio(np.bincount(self.of_row, weighted, len(self.share)), self.share)


def _strata(evidence: Evidence) -> _Strata:
    scoring, weight = evidence.scoring, evidence.weight
    by_class = scoring.shares is not None or scoring.measure == "cost"
    of_row = evidence.table.y if by_class else np.zeros(len(weight), np.intp)
    count = scoring.n_classes if by_class else 1
    share = np.bincount(of_row, weight, count).astype(np.float64)
    rows = ratio(share**2, np.bincount(of_row, weight**2, count))
    matrix = scoring.matrix
    worst = np.ones(count) if matrix is None else matrix[:count, -1]
    return _Strata(of_row, share, np.maximum(rows, 1), worst)


def wilson(rate: Floats, rows: Floats, z: float) -> tuple[Floats, Floats]:
    """With Poisson's lower end for under three events (Brown, Cai and DasGupta 2001)."""
    centre = (rate * rows + z * z / 2) / (rows + z * z)
    half = z * np.sqrt(np.maximum(rate * (1 - rate), 0) * rows + z * z / 4) / (rows + z * z)
    events, low = rate * rows, centre - half
    poisson = gammaincinv(np.maximum(events, 1e-9), TAIL) / rows
    return np.where(events < 3, np.minimum(low, poisson), low), centre + half


def loss_interval(evidence: Evidence) -> tuple[float, float]:
    strata, measure = _strata(evidence), evidence.scoring.measure
    spread = 2 * evidence.mean if measure in _UNBOUNDED else float(strata.share @ strata.worst)
    effect, z = _clustering(evidence, strata, evidence.row_loss, spread, TAIL)
    worth = _WORTH / _inflation(evidence, effect)
    if measure == "auc":
        low, high = _auc_interval(evidence, strata, worth * _SMOOTH_WORTH, z)
    elif evidence.scoring.matrix is None:
        low, high = _gamma_interval(evidence, strata, worth, z)
    else:
        low, high = _combined_wilson(evidence, strata, worth, z)
    high = min(high + _overconfidence(evidence), _largest_loss(evidence, strata))
    return max(0.0, min(low, evidence.mean)), max(high, evidence.mean)


def _largest_loss(evidence: Evidence, strata: _Strata) -> float:
    scoring = evidence.scoring
    if scoring.measure in _UNBOUNDED:
        return np.inf
    return (
        2.0 if scoring.measure == "brier" and scoring.n_classes > 2 else float(strata.worst.max())
    )


def _inflation(evidence: Evidence, clustering: float) -> float:
    """Of the variance. A fit with barely enough rows to go unregularised is the least stable."""
    rounds = _ONE_ROUND if len(evidence.loss) == 1 else 1.0
    # What a plan has measured includes the effect of any groups.
    return max(evidence.inflation, clustering * rounds * (1 + _UNLIKE * evidence.unlike))


def _overconfidence(evidence: Evidence) -> float:
    """Such a fit may also be certain and wrong about half the rows, which only log loss shows."""
    return evidence.unlike * -LEAST_LOG / 2 if evidence.scoring.measure == "log_loss" else 0.0


def _bad_row(evidence: Evidence) -> float:
    """A loss that a new row might have, even if no row of the table had it."""
    surprise = float(np.log(evidence.table.rows))
    least = {"log_loss": surprise, "squared_error": 0.0}.get(evidence.scoring.measure, 1.0)
    return max(float(evidence.row_loss.max()), least)


def _combined_wilson(
    evidence: Evidence, strata: _Strata, worth: float, z: float
) -> tuple[float, float]:
    """Wilson's interval in each stratum, combined as by Zou and Donner (2008)."""
    means = strata.means(evidence.weight * evidence.row_loss)
    rate, scale = ratio(means, strata.worst), strata.share * strata.worst
    # An unstable rule suffers most from the rows held out, so the truth may lie further below.
    low = wilson(rate, worth * strata.rows / (1 + 2 * evidence.instability), z)[0]
    high = wilson(rate, worth * strata.rows, z)[1]
    shares_vary = z * z * _between_classes(evidence, strata, means) / worth
    below = np.sqrt(((scale * (rate - low)) ** 2).sum() + shares_vary)
    above = np.sqrt(((scale * (high - rate)) ** 2).sum() + shares_vary)
    return float(evidence.mean - below), float(evidence.mean + above)


def _between_classes(evidence: Evidence, strata: _Strata, means: Floats) -> float:
    """The variance that comes from estimating the class shares, if they are not given."""
    if evidence.scoring.shares is not None:
        return 0.0
    return float(strata.share @ (means - strata.share @ means) ** 2 / strata.rows.sum())


def _auc_interval(
    evidence: Evidence, strata: _Strata, worth: float, z: float
) -> tuple[float, float]:
    """Every AUC that is within z of its own standard errors of the estimate (Newcombe 2006)."""
    grid = np.linspace(0, 1, 2001)[:, None]
    own, others = strata.rows, strata.rows.sum() - strata.rows
    shape = (1 - grid) / (2 - grid) + grid / (1 + grid)
    variance = grid * (1 - grid) * (1 + ((own + others) / 2 - 1) * shape) / (own * others)
    # The classes' curves use the same rows, so their errors are taken to add up.
    error = np.sqrt(variance / worth) @ strata.share
    inside = grid[np.abs(grid[:, 0] - evidence.mean) <= z * error + 5e-4, 0]
    return float(inside[0]), float(inside[-1])


def _gamma_interval(
    evidence: Evidence, strata: _Strata, worth: float, z: float
) -> tuple[float, float]:
    """For skewed losses, after Fay and Feuer (1997): the upper end allows for one more bad row."""
    mean, rows = evidence.mean, worth / float(evidence.weight @ evidence.weight)
    squares = _cell_means(evidence.loss**2.0, evidence.scored, strata)
    means = strata.means(evidence.weight * evidence.row_loss)
    variance = float(strata.share**2 @ (np.maximum(squares - means**2, 0) / strata.rows)) / worth
    one_more = _bad_row(evidence) / rows
    variance *= (z / ndtri(1 - TAIL)) ** 2
    low = _gamma_quantile(mean, variance / _SMOOTH_WORTH, TAIL)
    return low, _gamma_quantile(mean + one_more, variance + one_more**2, 1 - TAIL)


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    if mean <= 0 or variance <= 0:
        return mean
    return float(gammaincinv(mean**2 / variance, level) * variance / mean)


def _cell_means(values: NDArray[np.generic], scored: NDArray[np.uint8], strata: _Strata) -> Floats:
    sums = (cells.sum(axis=0, dtype=np.float64) for cells in (values, scored))
    return ratio(*(np.bincount(strata.of_row, each, len(strata.share)) for each in sums))


def _clustering(
    evidence: Evidence, strata: _Strata, row_values: Floats, spread: float, tail: float
) -> tuple[float, float]:
    """How many times the groups inflate the variance, and the quantile that goes with it.

    One made-up group whose rows all agree is added, for when there are few errors to judge by.
    """
    groups, weight = units_of(evidence.table).joined, evidence.weight
    if groups is None:
        return 1.0, float(ndtri(1 - tail))
    residual = weight * (row_values - strata.means(weight * row_values)[strata.of_row])
    group_weight = np.bincount(groups, weight)
    count = 1 / float(group_weight @ group_weight)
    made_up = (spread / 2) ** 2 / count
    together = (np.bincount(groups, residual) ** 2).sum() * count / max(count - 1, 1)
    apart = residual @ residual + made_up * (weight @ weight)
    effect = float(ratio(together + made_up / count, apart))
    most = 1 / (count * float(weight @ weight))
    return max(1.0, min(effect, most)), float(stdtrit(max(count - 1, 1), 1 - tail))


def difference_interval(first: Evidence, second: Evidence, tail: float) -> tuple[float, float]:
    """For first minus second, scored on the same rounds."""
    strata, measure = _strata(first), first.scoring.measure
    rounds = min(len(first.loss), len(second.loss))
    both = first.scored[:rounds] & second.scored[:rounds]
    if first.loss.dtype == np.uint8:
        squares = (first.loss[:rounds] ^ second.loss[:rounds]) & both
    else:
        squares = (first.loss[:rounds] - second.loss[:rounds]) ** 2 * both
    row_gap = (first.row_loss - second.row_loss) * ((first.weight > 0) & (second.weight > 0))
    gaps = strata.means(first.weight * row_gap)
    variance = np.maximum(_cell_means(squares, both, strata) - gaps**2, 0)
    worst = strata.worst
    if measure == "auc":
        # A row counts once as a positive and once as a negative.
        variance = 4 * np.maximum(strata.means(first.weight * row_gap**2) - gaps**2, 0)
    elif measure in _UNBOUNDED:
        worst = worst * max(_bad_row(first), _bad_row(second))
    total = strata.share**2 @ (variance / strata.rows + (worst / strata.rows) ** 2)
    total += _between_classes(first, strata, gaps)
    if first.scoring.matrix is None:
        total /= _WORTH * _SMOOTH_WORTH
    effect, z = _clustering(first, strata, row_gap, float(np.max(worst)), tail)
    half = float(z * np.sqrt(total * max(_inflation(first, effect), _inflation(second, effect))))
    gap = first.mean - second.mean
    low, high = gap - half - _overconfidence(second), gap + half + _overconfidence(first)
    most = _largest_loss(first, strata)
    return max(low, -most), min(high, most)
