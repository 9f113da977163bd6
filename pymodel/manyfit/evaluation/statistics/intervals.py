"""Intervals for a model's true loss, and for the differences between models'.

They treat the rows as the sample: more replicates never narrow them. The variance of the rows' mean
losses is that of a fixed model. Refits add to it, since a row that is tested also trains the fits
that test the others (Bengio and Grandvalet 2004). That part is large only if the fits disagree,
and the refits measure how much they do. The coverage study, bench/coverage_study.py, set the
constants.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from manyfit.base.batch import Floats, Indices, ratio_or_zero
from manyfit.base.intervals import TAIL, Spread
from manyfit.base.measures import Output, Scoring
from manyfit.engine.units import units_of
from manyfit.evaluation.statistics.contrasts import Contrasts, pair_squares
from manyfit.evaluation.statistics.estimates import UNMEASURED, Evidence

# An unstable rule suffers most from the rows held out, so the truth may lie further below. The
# lower end's variance grows by this multiple of the instability.
_SHORT_OF_ROWS = 0.5
# The variance of an AUC is the first number, plus the second times the instability, times DeLong's.
_RANKS = 1.15, 0.35
# A loss without a bound magnifies what an unstable fit gets wrong, by this factor.
_UNBOUNDED = 1.5
# A difference's variance grows by this multiple of the models' mean instability, and of its own
# variance between fits if it is one of counts.
_OF_PAIRS = 0.3
# The variance grows by this multiple of itself if every fit was regularised, and the fit on all
# rows is not.
_UNLIKE = 5.0
# Out-of-bag losses are too high, most of all if they have no bound, which already protects the
# upper end of a bootstrap's interval. Its other allowances shrink to these shares.
_OUT_OF_BAG, _OUT_OF_BAG_UNBOUNDED = 0.5, 0.25
_MADE_UP = 0.25  # of one wrong row: the weight of the guess that the rows of a group all agree

Squares = Callable[[Floats], Floats]
_CACHED_CELLS, _LEAST_CELLS = 60_000, 2000  # in a block: of all models, and of each


class _Strata(NamedTuple):
    """The last three are as in Spread."""

    of_row: Indices | None  # None if there is only one
    share: Floats
    rows: Floats
    worst: Floats

    def sums(self, values: Floats, weight: Floats) -> Floats:
        return _stratum_sums(self.of_row, len(self.share), values, weight)

    def means(self, evidence: Evidence) -> Floats:
        return ratio_or_zero(self.sums(evidence.row_loss, evidence.weight), self.share)

    def by_row(self, values: Floats) -> Floats:
        return values if self.of_row is None else values[self.of_row]


def _stratum_sums(of_row: Indices | None, count: int, values: Floats, weight: Floats) -> Floats:
    if of_row is None:
        return np.array([values @ weight])
    return np.asarray(np.bincount(of_row, values * weight, count), np.float64)


def _strata(evidence: Evidence) -> _Strata:
    scoring, weight, matrix = evidence.scoring, evidence.weight, evidence.scoring.matrix
    if scoring.shares is not None or scoring.measure.uses_costs:
        of_row, count = evidence.table.y, scoring.n_classes
        share = np.asarray(np.bincount(of_row, weight, count), np.float64)
    else:
        of_row, count, share = None, 1, weight.sum(keepdims=True)
    rows = ratio_or_zero(share**2, _stratum_sums(of_row, count, weight, weight))
    worst = np.ones(count) if matrix is None else matrix[:count, -1]
    return _Strata(of_row, share, np.maximum(rows, 1), worst)


def loss_interval(members: Sequence[Evidence]) -> tuple[float, float]:
    """Spans the intervals around all the members. The first gives the variance."""
    plain = members[0]
    if np.isnan(plain.mean):  # A bootstrap may have an estimate though its held-out rows give none.
        return 0.0, plain.scoring.largest
    strata, measure = _strata(plain), plain.scoring.measure
    spread = _spread(plain, strata)
    ends = []
    for each in members:
        own = spread
        if each is not plain:
            own = own._replace(mean=each.mean, means=strata.means(each))
        elif plain.by_row and len(members) > 1:
            # Near chance, where fits disagree most, more rows would not have helped them.
            needed = _OUT_OF_BAG + (1 - _OUT_OF_BAG) * plain.instability
            own = own._replace(worth=own.worth / needed)
        ends += [*measure.interval(own), own.mean]
    high = max(ends) + _unlike(plain) * measure.overconfidence
    return max(0.0, min(ends)), min(high, plain.scoring.largest)


def _spread(evidence: Evidence, strata: _Strata) -> Spread:
    scoring, weight, means = evidence.scoring, evidence.weight, strata.means(evidence)
    residual = weight * (evidence.row_loss - strata.by_row(means))
    extent = 2 * evidence.mean if scoring.largest == np.inf else strata.share @ strata.worst
    effects, freedom = _clustering(evidence, residual[None], extent, _own_squares)
    effect, unlike = float(effects[0]), 1 + _UNLIKE * _unlike(evidence)
    if scoring.measure.ranks_rows and not evidence.is_fixed:
        sizes = strata.rows[strata.share > 0]
        freedom = min(freedom, max(3, (len(sizes) - 1) * (sizes.min() - 1)))
    # The variance between fits counts as far as ten folds would show it.
    shown = min(1, 1 / (3 * evidence.odds**0.5)) if evidence.odds else 0.0
    upper, lower = (
        max(evidence.inflation, each * effect * unlike) for each in _growth(evidence, shown)
    )

    def variances() -> Floats:
        squares = strata.sums(residual, residual)
        if shown and not scoring.measure.ranks_rows:
            between = _between_fits([evidence], _column_squares)
            squares += strata.sums(between, np.full_like(between, shown))
        return ratio_or_zero(squares * strata.rows, strata.share**2)

    one_more = _bad_row(evidence) * float(weight @ weight) * effect**0.5 * unlike
    return Spread(
        evidence.mean,
        means,
        *strata[1:],
        worth=1 / upper,
        low_worth=1 / lower,
        z=float(stdtrit(freedom, 1 - TAIL)),
        between=float(strata.share @ (means - evidence.mean) ** 2 / strata.rows.sum())
        * (scoring.shares is None),
        one_more=one_more * _still_needed(evidence),
        variances=variances,
        largest=scoring.largest,
        is_fixed=evidence.is_fixed,
        balanced_rows=lambda: _balanced_rows(evidence),
    )


def _still_needed(evidence: Evidence) -> float:
    if not evidence.by_row:
        return 1.0
    return _OUT_OF_BAG_UNBOUNDED if evidence.scoring.measure.overconfidence else _OUT_OF_BAG


def _balanced_rows(evidence: Evidence) -> float:
    weight, rows = evidence.weight, 1 / float(evidence.weight @ evidence.weight)
    if not (classes := evidence.scoring.n_classes):
        return rows
    shares = np.bincount(evidence.table.y, weight)
    return max(1.0, rows * float(1 - shares @ shares) / (1 - 1 / classes))


def _growth(evidence: Evidence, shown: float) -> tuple[float, float]:
    """The factors by which refitting inflates the variance, for the upper and the lower end."""
    if evidence.is_fixed:
        return 1.0, 1.0
    scoring = evidence.scoring
    is_magnified = scoring.measure.overconfidence and not evidence.by_row
    instability = evidence.instability * (_UNBOUNDED if is_magnified else 1)
    base, slope = _RANKS if scoring.measure.ranks_rows else (1.0, 1.0)
    # A bootstrap allows for its refits by spanning two estimates instead.
    upper = base if evidence.by_row else base + slope * instability
    if 0 < shown < 1 and not evidence.by_row and (matrix := scoring.matrix) is not None:
        # A binomial variance holds all of the variance between fits already.
        rate = ratio_or_zero(evidence.row_loss, matrix[evidence.table.y, -1])
        mean = evidence.weight @ rate
        between = float(ratio_or_zero(evidence.weight @ (rate * (1 - rate)), mean * (1 - mean)))
        upper = max(1.0, upper * (1 - (1 - shown) * between))
    return upper, upper + _SHORT_OF_ROWS * instability


def loss_contrasts(models: Sequence[Evidence]) -> Contrasts:
    """Of models that were all scored on the same cells."""
    first, strata = models[0], _strata(models[0])
    scoring, influence = first.scoring, np.array([_influence(each, strata) for each in models])
    is_delongs = first.is_fixed and scoring.measure.ranks_rows
    if is_delongs:
        influence *= strata.by_row(np.sqrt(strata.rows / np.maximum(strata.rows - 1, 1)))
    apart = pair_squares(influence)
    # A row on which the models disagree by all that they can is added, for when none does.
    bad = np.array([_bad_row(each) for each in models])
    worst = np.maximum.outer(bad, bad)
    floor = worst**2 * (strata.share**2 @ (strata.worst / strata.rows) ** 2)
    floor *= 1 if _counts_answers(scoring) and not first.is_fixed else 0.5
    variance = np.maximum(apart, floor) if is_delongs else apart + _refitted(models, apart) + floor
    effect, freedom = _clustering(first, influence, worst * strata.worst.max(), pair_squares)
    if not is_delongs:
        freedom = min(freedom, max(1, 1 / float(first.weight @ first.weight) - 1))
    measured, unlike, loss = np.array([[e.inflation, _unlike(e), e.mean] for e in models]).T
    # What a plan has measured includes the effect of refits and of groups.
    variance = np.maximum(
        variance * effect * (1 + _UNLIKE * unlike), apart * measured + floor * (measured > 1)
    )
    error = np.sqrt(np.maximum(variance, variance.T))
    # The fit on all rows may be certain and wrong on half the rows, if it is unlike the others.
    extra = unlike * scoring.measure.overconfidence
    if scoring.largest < np.inf:
        extra = unlike**2 * np.maximum(scoring.largest / 2 - loss, 0)
    gap = np.subtract.outer(loss, loss)
    return Contrasts(gap, gap - extra, error, apart, np.full_like(gap, freedom), np.zeros_like(gap))


def _refitted(models: Sequence[Evidence], apart: Floats) -> Floats:
    """What refitting adds to the variance `apart` of each difference: at most about as much."""
    first, measure = models[0], models[0].scoring.measure
    if not first.odds:
        return apart * (0 if first.is_fixed else UNMEASURED)
    between = _between_fits(models, lambda cells: pair_squares(cells.reshape(len(models), -1)))
    instability = np.array([each.instability for each in models])
    added = _OF_PAIRS * np.add.outer(instability, instability) / 2 * apart
    if _counts_answers(first.scoring):
        return np.asarray(np.minimum(apart, added + _OF_PAIRS * between))
    # A smooth loss is scaled from the rows that a fit lacks to a whole new table, as in the
    # delete-d jackknife. Most of a rank's variance between folds is that of its few rivals.
    added += between * (3 if measure.ranks_rows else 1 / first.odds)
    most = _UNBOUNDED if measure.overconfidence and not first.by_row else _still_needed(first)
    return np.asarray(np.minimum(apart * most, added))


def unit_influences(models: Sequence[Evidence]) -> tuple[Floats, Floats]:
    """What each unit adds to each model's loss, and its part in that loss. Both are (m, units)."""
    unit = units_of(models[0].table).of_row
    scale = _across_units(models[0])
    influence = [scale * np.bincount(unit, _influence(each, _strata(each))) for each in models]
    return np.array(influence), np.array([np.bincount(unit, each.weight) for each in models])


def _influence(evidence: Evidence, strata: _Strata) -> Floats:
    """What each row adds to the loss. In an AUC it counts twice: as a positive and a rival."""
    scoring = evidence.scoring
    level = evidence.mean if scoring.shares is None else strata.by_row(strata.means(evidence))
    return (2 if scoring.measure.ranks_rows else 1) * evidence.weight * (evidence.row_loss - level)


def _across_units(evidence: Evidence) -> float:
    """The factor on a unit's summed influence, since a pair of its own rows counts only once."""
    table, unit = evidence.table, units_of(evidence.table).joined
    if unit is None or evidence.is_fixed or not evidence.scoring.measure.ranks_rows:
        return 1.0
    cell = np.unique(unit.astype(np.int64) * table.n_classes + table.y, return_inverse=True)[1]
    in_unit, in_cell, in_class = (np.bincount(k, evidence.weight) for k in (unit, cell, table.y))
    own = float(ratio_or_zero(in_unit @ in_unit - in_cell @ in_cell, 1 - in_class @ in_class))
    beside = max(evidence.tested * len(in_unit) - 1, 0) / max(len(in_unit) - 1, 1)
    return 1 - own / (own + (1 - own) * beside) / 2 if own > 1e-12 else 1.0


def _between_fits(models: Sequence[Evidence], squares: Squares) -> Floats:
    """The sum of `squares` over blocks (m, rounds, n) of the cells' deviations from their rows.

    They are scaled so that a row's squares sum to its variance between fits, times its weight
    squared.
    """
    first, rounds = models[0], min(len(each.loss) for each in models)
    times = first.scored[:rounds].sum(axis=0, dtype=np.uint32)
    scale = first.weight / np.sqrt(np.maximum(times, 2) - 1)
    # One small buffer serves every block, since fresh memory costs more than the arithmetic.
    step = max(_CACHED_CELLS // len(models), _LEAST_CELLS) // len(times) + 1
    buffer, total = np.empty(len(models) * min(step, rounds) * len(times)), np.zeros(1)
    for start in range(0, rounds, step):
        some = slice(start, min(start + step, rounds))
        shape = len(models), some.stop - start, len(times)
        cells = buffer[: math.prod(shape)].reshape(shape)
        for each, own in zip(models, cells, strict=True):
            np.subtract(each.loss[some], each.row_loss, out=own)
        cells *= first.scored[some] * scale
        total = total + squares(cells)
    return total


def _own_squares(vectors: Floats) -> Floats:
    """The squared length of each model's vector, (m,)."""
    return np.asarray(np.vecdot(vectors, vectors))


def _column_squares(cells: Floats) -> Floats:
    return np.asarray(np.einsum("mrn,mrn->n", cells, cells))


def _counts_answers(scoring: Scoring) -> bool:
    return scoring.n_classes > 0 and scoring.measure.output == Output.ANSWERS


def _unlike(evidence: Evidence) -> float:
    return 0.0 if evidence.is_fixed else evidence.unlike


def _bad_row(evidence: Evidence) -> float:
    """The loss of a very bad row, as a multiple of its stratum's `worst`."""
    if evidence.scoring.matrix is not None:
        return 1.0
    span = evidence.row_loss.max() - min(evidence.row_loss.min(), 0)
    return max(float(span), evidence.scoring.measure.bad_row(evidence.table.rows))


def _clustering(
    first: Evidence, influence: Floats, extent: Floats | float, squares: Squares
) -> tuple[Floats, float]:
    """The design effect of groups or copies (Kish 1965), and their degrees of freedom.

    With few errors there is little to judge by, so it leans toward that of groups whose rows all
    agree. `extent` is the loss of an error.
    """
    unit, weight = units_of(first.table).joined, first.weight
    if unit is None:
        return np.ones(1), np.inf
    unit_weight = np.bincount(unit, weight)
    count, rows = 1 / float(unit_weight @ unit_weight), 1 / float(weight @ weight)
    freedom, size, made_up = max(count - 1, 1), rows / count, _MADE_UP * (extent / rows) ** 2
    together = squares(_across_units(first) * np.array([np.bincount(unit, u) for u in influence]))
    effect = ratio_or_zero(
        together * count / freedom + made_up * size, squares(influence) + made_up
    )
    return np.maximum(1.0, np.minimum(effect, size)), freedom
