"""Intervals for a model's true loss, and for the differences between models'.

They treat the rows as the sample: more replicates never narrow them. Their constants are set by
the coverage study, bench/coverage_study.py.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from manyfit.base.batch import Floats, Indices, Values, ratio_or_zero, row_blocks
from manyfit.base.intervals import SMOOTH_WORTH, TAIL, Spread
from manyfit.engine.units import units_of
from manyfit.evaluation.statistics.contrasts import Contrasts, pair_squares
from manyfit.evaluation.statistics.estimates import Evidence

# Cross-validated losses are correlated, since the fits share their rows, so the intervals use an
# effective sample size of 0.7 n.
_WORTH = 0.7
_ONE_ROUND = 1.25  # The variance of a single round is this many times that of a mean over rounds.
# The variance grows by this multiple of itself if every fit was regularised, and the fit on all
# rows is not.
_UNLIKE = 5.0


class _Strata(NamedTuple):
    """The last three are as in Spread."""

    of_row: Indices
    share: Floats
    rows: Floats
    worst: Floats

    def means(self, weighted: Floats) -> Floats:
        """From m models' weighted values, (m, n), their mean in each stratum, (m, strata)."""
        sums = [np.bincount(self.of_row, values, len(self.share)) for values in weighted]
        return ratio_or_zero(np.array(sums), self.share)


def _strata(evidence: Evidence) -> _Strata:
    scoring, weight = evidence.scoring, evidence.weight
    by_class = scoring.shares is not None or scoring.measure.uses_costs
    of_row = evidence.table.y if by_class else np.zeros(len(weight), np.intp)
    count = scoring.n_classes if by_class else 1
    share = np.bincount(of_row, weight, count).astype(np.float64)
    rows = ratio_or_zero(share**2, np.bincount(of_row, weight**2, count))
    matrix = scoring.matrix
    worst = np.ones(count) if matrix is None else matrix[:count, -1]
    return _Strata(of_row, share, np.maximum(rows, 1), worst)


def _own_squares(vectors: Floats) -> Floats:
    """The squared length of each model's vector, (m,)."""
    return np.asarray(np.vecdot(vectors, vectors))


def loss_interval(evidence: Evidence) -> tuple[float, float]:
    strata, scoring, weight = _strata(evidence), evidence.scoring, evidence.weight
    means = strata.means(weight * evidence.row_loss[None])
    extent = 2 * evidence.mean if scoring.largest == np.inf else strata.share @ strata.worst
    effect, freedom = _clustering([evidence], strata, means, extent, _own_squares)
    worth = _WORTH / float(np.max(_inflation([evidence], effect)))

    def variances() -> Floats:
        squares = [each[0] for each in _cell_squares([evidence], strata, _own_squares)]
        return np.asarray(np.maximum(squares - means[0] ** 2, 0))

    between = float(_between_classes(evidence, strata, means, _own_squares)[0])
    one_more = _bad_row(evidence) * float(weight @ weight) / worth
    spread = Spread(
        evidence.mean,
        means[0],
        *strata[1:],
        worth,
        float(stdtrit(freedom, 1 - TAIL)),
        between,
        evidence.instability,
        one_more,
        variances,
        scoring.largest,
    )
    low, high = scoring.measure.interval(spread)
    high = min(high + evidence.unlike * scoring.measure.overconfidence, scoring.largest)
    return max(0.0, min(low, evidence.mean)), max(high, evidence.mean)


def loss_contrasts(models: Sequence[Evidence]) -> Contrasts:
    """Of models that were all scored on the same cells."""
    first, strata = models[0], _strata(models[0])
    scoring, row_loss = first.scoring, np.array([each.row_loss for each in models])
    means, variance = strata.means(first.weight * row_loss), np.zeros((len(models), len(models)))
    squares: Iterator[Floats]
    if scoring.measure.ranks_rows:  # A row counts once as a positive and once as a negative.
        scaled = row_loss * np.sqrt(ratio_or_zero(first.weight, strata.share[strata.of_row]))
        members = (scaled[:, strata.of_row == s] for s in range(len(strata.share)))
        squares, factor = map(pair_squares, members), 4
    else:
        squares, factor = _cell_squares(models, strata, pair_squares), 1
    for square, mean, precision in zip(
        squares, means.T, strata.share**2 / strata.rows, strict=True
    ):
        variance += factor * precision * np.maximum(square - np.subtract.outer(mean, mean) ** 2, 0)
    apart = variance.copy()
    # One row on which the models disagree by all that they can is added, for when none does.
    bad = np.array([_bad_row(each) if scoring.largest == np.inf else 1.0 for each in models])
    worst = np.maximum.outer(bad, bad)
    variance += worst**2 * (strata.share**2 @ (strata.worst / strata.rows) ** 2)
    variance += _between_classes(first, strata, means, pair_squares)
    if scoring.matrix is None:
        variance /= _WORTH * SMOOTH_WORTH
    effect, freedom = _clustering(models, strata, means, worst * strata.worst.max(), pair_squares)
    inflation = _inflation(models, effect)
    error = np.sqrt(variance * np.maximum(inflation, inflation.T))
    loss = np.array([each.mean for each in models])
    gap = np.subtract.outer(loss, loss)
    extra = np.array([each.unlike for each in models]) * scoring.measure.overconfidence
    return Contrasts(gap, gap - extra, error, apart, np.full_like(gap, freedom), np.zeros_like(gap))


def unit_influences(models: Sequence[Evidence]) -> tuple[Floats, Floats]:
    """What each unit adds to each model's loss, and its part in that loss. Both are (m, units)."""
    unit, found = units_of(models[0].table).of_row, []
    for each in models:
        level = each.mean
        if each.scoring.shares is not None:
            strata = _strata(each)
            level = strata.means(each.weight * each.row_loss[None])[0, strata.of_row]
        counted = 2 if each.scoring.measure.ranks_rows else 1
        influence = counted * each.weight * (each.row_loss - level)
        found.append([np.bincount(unit, influence), np.bincount(unit, each.weight)])
    influence, weight = np.swapaxes(found, 0, 1)
    return influence, weight


Squares = Callable[[Floats], Floats]


def _cell_squares(
    models: Sequence[Evidence], strata: _Strata, squares: Squares
) -> Iterator[Floats]:
    """For each stratum, the mean over its scored cells of the squared losses or differences."""
    first, rounds = models[0], min(len(each.loss) for each in models)
    weight = first.table.sample_weight
    # Sums of zeros and ones are exact in float32, which halves the work.
    kind = np.float32 if first.loss.dtype == np.uint8 and weight is None else np.float64
    scored = first.scored[:rounds].sum(axis=0, dtype=np.uint32) * first.table.row_weights**2
    for stratum in range(len(strata.share)):
        rows = slice(None) if len(strata.share) == 1 else np.flatnonzero(strata.of_row == stratum)
        total = np.zeros(1)
        for block in row_blocks(rounds, len(models) * len(scored)):
            cells: Values = np.array(
                [each.loss[block.start : block.stop, rows] for each in models], kind
            )
            cells = cells if weight is None else cells * weight[rows]
            total = total + squares(cells.reshape(len(models), -1))
        yield ratio_or_zero(total, scored[rows].sum())


def _inflation(models: Sequence[Evidence], clustering: Floats) -> Floats:
    """The factor by which to inflate each model's variance, on the first axis.

    A fit with barely enough rows to go unregularised is the least stable. What a plan has measured
    includes the effect of any groups.
    """
    rounds = _ONE_ROUND if len(models[0].loss) == 1 else 1.0
    measured, unlike = np.array([[each.inflation, each.unlike] for each in models]).T[..., None]
    return np.asarray(np.maximum(measured, clustering * rounds * (1 + _UNLIKE * unlike)))


def _bad_row(evidence: Evidence) -> float:
    least = evidence.scoring.measure.bad_row(evidence.table.rows)
    return max(float(evidence.row_loss.max()), least)


def _between_classes(first: Evidence, strata: _Strata, means: Floats, squares: Squares) -> Floats:
    """The variance that comes from estimating the class shares, if they are not given."""
    apart = (means - (means @ strata.share)[:, None]) * np.sqrt(strata.share)
    return np.asarray(squares(apart) * (first.scoring.shares is None) / strata.rows.sum())


def _clustering(
    models: Sequence[Evidence],
    strata: _Strata,
    means: Floats,
    extent: Floats | float,
    squares: Squares,
) -> tuple[Floats, float]:
    """The design effect of groups or copies, and the degrees of freedom that they leave.

    With few errors there is little to judge by, so one made-up group is added whose rows all
    agree, at half the `extent` of the losses from the mean.
    """
    unit, weight = units_of(models[0].table).joined, models[0].weight
    if unit is None:
        return np.ones(1), np.inf
    residual = weight * ([each.row_loss for each in models] - means[:, strata.of_row])
    unit_weight = np.bincount(unit, weight)
    count = 1 / float(unit_weight @ unit_weight)
    made_up = (extent / 2) ** 2 / count
    together = squares(np.array([np.bincount(unit, each) for each in residual]))
    apart = squares(residual) + made_up * (weight @ weight)
    effect = ratio_or_zero(together * count / max(count - 1, 1) + made_up / count, apart)
    most = 1 / (count * float(weight @ weight))
    return np.maximum(1.0, np.minimum(effect, most)), max(count - 1, 1)
