"""Estimating a measure that needs the predictions pooled, such as the calibration slope.

The held-out predictions of the first rounds are kept, and the measure is worked out from them all.
Each then gets a pseudo-value, the measure plus its influence on it. Their mean is the measure and
their variance gives its standard error, so that a plan can treat them like any other losses.
"""

from dataclasses import replace

import numpy as np

from manyfit.base.batch import Floats, Outcome, Table, Values, ratio_or_zero
from manyfit.base.measures import Output, Scoring
from manyfit.engine.units import units_of
from manyfit.evaluation.statistics.estimates import Evidence, Finding, row_weights
from manyfit.evaluation.statistics.totals import Totals

_JACKKNIFE_BLOCKS, _JACKKNIFE_CELLS = 200, 20_000
_SCORED_ROUNDS = 100  # A value for each round costs a call of the user's function.


def as_totals(losses: Floats, scoring: Scoring) -> Floats:
    """`Totals.totals` for replicates or rounds that have these losses, or NaN."""
    known = np.nan_to_num(losses)
    sums = np.stack([~np.isnan(losses), known, known**2], axis=1)[:, None, :, None]
    return np.repeat(sums, 1 if scoring.shares is None else scoring.n_classes, axis=3)


def in_sample(scoring: Scoring, table: Table, outcome: Outcome, counts: Values) -> Floats:
    """`Totals.in_sample`: the measure of each fit on the whole table, and on its own sample."""
    whole, own = (
        scoring.losses(table.y, outcome, among * table.row_weights)[:, 0]
        for among in (counts.any(axis=1, keepdims=True), counts)
    )
    known = ~np.isnan(whole + own)
    sums = [whole[known].sum(), known.sum(), own[known].sum(), known.sum()]
    return np.repeat(np.array(sums, np.float64)[:, None], table.rows, axis=1)


def pending_cells(table: Table, outcome: Outcome, tested: Values, rounds: Values) -> Floats:
    """`Totals.pending`: the round, truth, weight, answer and any scores of each tested row."""
    each = (rounds[:, None], table.y, table.row_weights, outcome.predicted)
    columns = [np.broadcast_to(a[: len(tested)] if a.ndim > 1 else a, tested.shape) for a in each]
    scores = [] if outcome.log_posterior is None else [outcome.log_posterior[tested]]
    return np.column_stack([*(column[tested] for column in columns), *scores]).astype(np.float64)


def settle(totals: Totals, scoring: Scoring, complete: int) -> None:
    """Reduce the pending cells of the first `complete` rounds to one loss for each round."""
    first = len(totals.totals)
    if complete <= first:
        return
    cells = totals.pending if totals.pending.size else np.zeros((0, 4))
    *rounds, totals.pending = np.split(
        cells, np.searchsorted(cells[:, 0], np.arange(first, complete) + 1)
    )
    losses = np.full(len(rounds), np.nan)
    for place, own in enumerate(rounds):
        if len(own):
            truth, answers = (_typed(own[:, column], scoring) for column in (1, 3))
            outcome = Outcome(answers[None], None, own[None, :, 4:])
            losses[place] = scoring.losses(truth, outcome, own[None, :, 2])[0, 0]
    totals.add(Totals(totals=as_totals(losses, scoring), first_total=first))


def _typed(values: Floats, scoring: Scoring) -> Values:
    return values.astype(np.int32) if scoring.n_classes else values


def with_pseudo_values(totals: Totals, table: Table, scoring: Scoring) -> Totals:
    """The totals as they would be if the pseudo-values had been the losses."""
    if not totals.sample_scored.any():
        return totals
    assert scoring.measure.pooled is not None
    scored, by_row = totals.sample_scored, totals.in_sample.size > 0
    times, rows = scored.sum(axis=0, dtype=np.float64), np.nonzero(scored)[1]
    share = ratio_or_zero(row_weights(times, table, scoring, by_row), times)[rows]
    weights = share / share.max() if scoring.measure.pooled.takes_weights else np.ones(len(rows))
    cells = _held_out(totals, scoring, scored > 0)
    loss, influence = _linearised(scoring, table, rows, cells, weights)
    values = np.zeros(scored.shape)
    values[scored > 0] = loss + influence - share @ influence
    return replace(totals, loss=values.sum(axis=0), scored=times, sample_loss=values)


def _held_out(totals: Totals, scoring: Scoring, which: Values | slice) -> Outcome:
    scores = totals.sample_scores[which] if totals.sample_scores.size else None
    return Outcome(_typed(totals.sample_loss[which], scoring), None, scores)


def _linearised(
    scoring: Scoring, table: Table, rows: Values, cells: Outcome, weights: Floats
) -> tuple[float, Floats]:
    """The loss of the pooled cells, and each cell's influence on it."""
    measure, truth = scoring.measure, table.y[rows]
    assert measure.pooled is not None
    if table.n_classes and measure.output == Output.ANSWERS and measure.pooled.takes_weights:
        return _by_pairs(scoring, truth, cells.predicted, weights)
    one_set = Outcome._make(None if part is None else part[None] for part in cells)
    if np.isnan(loss := float(scoring.losses(truth, one_set, weights[None])[0, 0])):
        return loss, np.zeros(len(rows))
    if measure.pooled.influence is None:
        return loss, _jackknife(scoring, table, rows, one_set, weights)
    influence = measure.pooled.influence(scoring.predictions(truth, one_set, weights[None]))[0]
    return loss, -influence if measure.higher_is_better else influence


def _by_pairs(
    scoring: Scoring, truth: Values, answers: Values, weights: Floats
) -> tuple[float, Floats]:
    """Cells with the same truth and answer are alike, so the derivative in each pair suffices."""
    size, step = scoring.n_classes + 1, 1e-6
    keys = truth.astype(np.int64) * size + answers + 1
    pairs, of_cell = np.unique(keys, return_inverse=True)
    truth, outcome = pairs // size, Outcome((pairs % size - 1)[None], None)
    weight, plain = np.bincount(of_cell, weights), replace(scoring, priors=None)

    def loss_with_more(pair: int) -> float:
        more = weight + step * weight.sum() * (np.arange(len(pairs)) == pair)
        return float(plain.losses(truth, outcome, more[None])[0, 0])

    loss, *nudged = map(loss_with_more, range(-1, len(pairs)))
    return loss, np.nan_to_num((np.array(nudged) - loss) / step)[of_cell]


def _jackknife(
    scoring: Scoring, table: Table, rows: Values, cells: Outcome, weights: Floats
) -> Floats:
    """Leave out each unit in turn, or in a large table each of some random blocks of units."""
    generator, units = np.random.default_rng(0), units_of(table)
    of_unit = generator.permutation(units.size) % _JACKKNIFE_BLOCKS
    unit = units.of_row[rows]
    # Later rounds add little but time, once every row has been held out a few times.
    count = max(_JACKKNIFE_CELLS, int(np.unique(rows, return_index=True)[1].max()) + 1)
    first = Outcome._make(None if part is None else part[:, :count] for part in cells)
    truth, block, used = table.y[rows[:count]], of_unit[unit[:count]], weights[:count]
    whole, *without = (
        scoring.losses(truth, first, (used * (block != b))[None])[0, 0]
        for b in range(-1, int(of_unit.max()) + 1)
    )
    in_block = np.bincount(block, used, len(without)) / used.sum()
    total = np.nan_to_num(whole - np.array(without)) * (1 - in_block)
    # A block's squared influence is shared among its units, with random signs. Then sums over the
    # units vary as the blocks do, and two models' influences stay paired.
    in_unit = np.bincount(unit, weights, units.size) / weights.sum()
    squares = np.bincount(of_unit, in_unit**2)
    signs = generator.choice([-1, 1], units.size) if units.size > _JACKKNIFE_BLOCKS else 1
    return np.asarray((signs * ratio_or_zero(total, np.sqrt(squares))[of_unit])[unit])


def pooled_finding(found: Finding, totals: Totals) -> Finding:
    """Mend what a plan has concluded from pseudo-values as if they were positive losses."""
    first = found.evidence[0]
    scoring, rounds = first.scoring, slice(_SCORED_ROUNDS)
    among = totals.sample_scored[rounds] * first.table.row_weights
    by_round = scoring.losses(first.table.y, _held_out(totals, scoring, rounds), among)[:, 0]
    if totals.in_sample.size and "optimism_corrected" in found.estimates:
        corrected = found.estimates["optimism_corrected"] if totals.in_sample[1].any() else np.nan
        found = replace(found, estimates=found.estimates | {"optimism_corrected": corrected})
        # The refits' noise flattens out-of-bag calibration, so Harrell's estimate is the headline.
        if not scoring.measure.ranks_models:
            found = replace(found, loss=corrected, headline=None)
    if np.isnan(found.loss) and not np.isnan(first.mean):
        note = (
            f"The {scoring.measure.title} of the fit on all rows is undefined, so the estimate is "
            "out-of-bag only."
        )
        found = replace(found, loss=first.mean, headline=None, notes=(*found.notes, note))
    centres = [first.mean, found.loss][: len(found.evidence)]
    evidence = tuple(shifted(first, centre - first.mean) for centre in centres)
    return replace(found, evidence=evidence, distribution=by_round)


def shifted(evidence: Evidence, by: float) -> Evidence:
    row_loss = evidence.row_loss + by * (evidence.times > 0)
    return replace(evidence, row_loss=row_loss, loss=evidence.loss + by * evidence.scored)
