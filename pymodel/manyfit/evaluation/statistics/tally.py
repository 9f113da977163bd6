"""Reducing a chunk's predictions to sums, on the host or on a device."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import scoring_kernels
from manyfit.base.batch import Effort, Outcome, Table, Values, class_totals, ratio_or_zero
from manyfit.base.measures import Measure, Output, Scoring
from manyfit.engine.draws import Draw, Draws, Keeps
from manyfit.engine.jobs import Chunk
from manyfit.evaluation.refit.refitters import Refitter
from manyfit.evaluation.scorecard import Scorecard
from manyfit.evaluation.statistics import pooling
from manyfit.evaluation.statistics.totals import Totals, count_fits
from manyfit_kernels import Status
from manyfit_kernels.shapes import Array

# The first rounds are kept cell by cell, for pairing models, for curves and for pictures.
_SAMPLED_ROUNDS, _LEAST_SAMPLED_ROUNDS, _SAMPLED_CELLS = 1000, 10, 2_000_000
_BLOCK = 16  # rows of bytes that are added as bytes
_FEW_CLASSES = 30  # With more, a chunk's votes would be mostly zeros, so its answers are listed.


@dataclass(frozen=True, eq=False)
class Tallying:
    """The work of an evaluation: totals for each candidate, and each part of the measures."""

    refitter: Refitter
    draws: Draws
    card: Scorecard
    keep_scores: bool = False
    keep_replicates: bool = False

    @property
    def posteriors(self) -> bool:
        is_wanted = self.keep_scores and self.card.headline.n_classes > 0
        return is_wanted or self.card.output > Output.ANSWERS

    def effort(self, table: Table) -> Effort:
        """The price of one replicate, with its draw and its tally."""
        floats = 4 * table.n_classes + 8 if self.posteriors else 2
        floats += 4 * (len(self.card.parts) > 1) + 16 * self.card.is_pooled
        cells = table.rows * (floats + 3 * table.columns * self.draws.own_tables)
        each = self.refitter.effort + Effort(10 * cells, 8 * cells, 0, 8 * cells)
        return Effort(*(value * len(self.refitter.candidates) for value in each))

    def __call__(self, chunk: Chunk) -> list[Totals]:
        found = self.refitter.refit(chunk.kernels, chunk.batch, self.posteriors)
        return [
            totals for outcome, causes in found for totals in self.reduce(chunk, outcome, causes)
        ]

    def reduce(self, chunk: Chunk, outcome: Outcome, causes: tuple[str, ...] = ()) -> list[Totals]:
        status = _first(outcome.status, len(chunk.numbers))
        outcome = self.card.answered(outcome)
        parts = [Totals(count_fits(status), causes=list(causes)) for _ in self.card.parts]
        for totals, scoring in zip(parts, self.card.parts, strict=True):
            if self.draws.keeps != "outcome" and scoring.measure.pooled:
                self._fill_pooled(totals, scoring, chunk, outcome)
            elif self.draws.keeps != "outcome":
                self._fill(totals, scoring, chunk, outcome, is_first=totals is parts[0])
            elif not status[0] & Status.FAILED:
                totals.predicted, totals.status = _first(outcome.predicted, 1), status
                if self.posteriors:
                    totals.log_posterior = _first(outcome.log_posterior, 1)
        return parts

    def _fill(
        self, totals: Totals, scoring: Scoring, chunk: Chunk, outcome: Outcome, is_first: bool
    ) -> None:
        real, keeps, table = len(chunk.numbers), self.draws.keeps, chunk.batch.table
        strata = 1 if scoring.shares is None else scoring.n_classes
        strata = strata if self.keep_replicates or keeps == "totals" else 0
        cells = chunk.kernels.compile(_tally, "recipe")(
            outcome,
            _Rows(table.y, table.sample_weight, np.arange(len(outcome.status)) < real),
            chunk.draw._replace(table=None),
            scoring.constants,
            _Recipe(scoring.measure, scoring.n_classes, keeps, strata),
        )
        for name in ("votes", "loss", "scored", "in_sample"):
            if (sums := getattr(cells, name)) is not None:
                setattr(totals, name, np.asarray(sums))
        if cells.votes is None and scoring.n_classes and keeps != "totals":
            totals.ballots = outcome.predicted[cells.tested], np.nonzero(cells.tested)[1]
        rounds = self.draws.round_of(chunk.numbers)
        if keeps == "totals":
            totals.first_total = int(rounds[0])
            totals.totals = _sum_by_round(_first(cells.totals, real), rounds)
            return
        if self.keep_replicates:
            totals.first_total, totals.totals = int(chunk.numbers[0]), _first(cells.totals, real)
        scores = None
        if self.keep_scores and is_first:
            scores = outcome.log_posterior if table.n_classes else outcome.predicted[..., None]
        self._keep_first_rounds(totals, chunk, cells[:3], scores, self.keep_scores)

    def _keep_first_rounds(
        self, totals: Totals, chunk: Chunk, cells: tuple[Array, ...], scores: Array, is_wide: bool
    ) -> None:
        """`cells` are the first three of `_Cells`. Fewer rounds are kept if they are wide."""
        table, rounds = chunk.batch.table, self.draws.round_of(chunk.numbers)
        size = table.rows * (1 + is_wide * table.n_classes // 8)
        limit = min(_SAMPLED_ROUNDS, max(_LEAST_SAMPLED_ROUNDS, _SAMPLED_CELLS // size))
        if kept := int(np.searchsorted(rounds, limit)):
            totals.first_round, rounds = int(rounds[0]), rounds[:kept]
            totals.sampled_rounds = min(limit, -(-self.draws.count // self.draws.per_round))
            scored = _first(cells[1], kept).view(np.uint8)
            totals.sample_loss = _sum_by_round(_masked(_first(cells[0], kept), scored), rounds)
            totals.sample_scored = _sum_by_round(scored, rounds)
            if scores is not None:
                scores = np.where(_first(cells[2], kept)[..., None], _first(scores, kept), 0.0)
                totals.sample_scores = _sum_by_round(scores, rounds)

    def _fill_pooled(self, totals: Totals, scoring: Scoring, chunk: Chunk, fits: Outcome) -> None:
        """Keep the predictions themselves, on the host."""
        real, table, draw = len(chunk.numbers), chunk.batch.table, chunk.draw
        scores = _first(fits.log_posterior, real) if scoring.measure.output else None
        outcome = Outcome(_first(fits.predicted, real), _first(fits.status, real), scores)
        usable, counts = (outcome.status & int(Status.FAILED) == 0)[:, None], _first(draw[0], real)
        tested = usable & (counts == 0 if draw.tested is None else _first(draw.tested, real))
        if self.draws.keeps == "totals":
            rounds = self.draws.round_of(chunk.numbers)
            totals.pending = pooling.pending_cells(table, outcome, tested, rounds)
            return
        if self.draws.keeps == "bootstrap":
            totals.in_sample = pooling.in_sample(scoring, table, outcome, counts * usable)
        if self.keep_replicates:
            losses = scoring.losses(table.y, outcome, tested * table.row_weights)[:, 0]
            totals.first_total = int(chunk.numbers[0])
            totals.totals = pooling.as_totals(losses, scoring)
        cells = outcome.predicted.astype(np.float64), tested, tested
        self._keep_first_rounds(totals, chunk, cells, scores, scores is not None)


def _first(array: Array, count: int) -> Values:
    """The first replicates on the host. Slicing on a device compiles, so it must save enough."""
    return np.asarray(array[:count] if array.size > 1 << 22 else array)[:count]


class _Recipe(NamedTuple):
    """What to tally. JAX compiles once for each."""

    measure: Measure
    n_classes: int
    keeps: Keeps
    strata: int  # totals for each replicate in this many strata; 0 for none


class _Rows(NamedTuple):
    y: Array
    sample_weight: Array | None
    is_real: Array  # (B,) false for padding


class _Cells(NamedTuple):
    """The last five are as in Totals, or None if they are not wanted."""

    cell_loss: Array  # (B, n), which means nothing where a row is not scored
    cell_scored: Array  # (B, n) bool
    tested: Array  # (B, n) bool; more than `cell_scored` if a row had no rival to be ranked against
    votes: Array
    loss: Array
    scored: Array
    in_sample: Array
    totals: Array


def _tally(outcome: Outcome, rows: _Rows, draw: Draw, matrix: Array, recipe: _Recipe) -> _Cells:
    """A failed replicate scores no row."""
    xp, measure = outcome.predicted.__array_namespace__(), recipe.measure
    assert measure.loss is not None
    usable = rows.is_real & (outcome.status & int(Status.FAILED) == 0)
    scored = tested = _only(draw.weights == 0 if draw.tested is None else draw.tested, usable)
    if measure.ranks_rows and recipe.keeps == "bootstrap":
        # A row's rank among the held-out rows, the whole table and the sample takes one sort.
        among = xp.stack([tested, xp.ones_like(tested), draw.weights]).swapaxes(0, 1)
        loss, whole, own = measure.loss(rows.y, outcome, None, _weighted(among, rows)).swapaxes(
            0, 1
        )
    else:
        loss = whole = own = measure.loss(rows.y, outcome, matrix, _weighted(tested, rows))
    if measure.ranks_rows:
        scored = tested & ~xp.isnan(loss)
    votes = row_loss = times = in_sample = totals = None
    is_listed = xp is np and recipe.n_classes > _FEW_CLASSES
    if recipe.keeps != "totals" and recipe.n_classes and not is_listed:
        count_answers = scoring_kernels(outcome.predicted).count_answers
        votes = count_answers(outcome.predicted, tested, recipe.n_classes)
    if recipe.keeps != "totals" and not measure.counts_answers:
        row_loss, times = _row_totals(loss, scored), _column_sums(scored.view(np.uint8))
    if recipe.keeps == "bootstrap":
        in_sample = _in_sample(recipe, rows, whole, own, draw.weights, usable)
    if recipe.strata:
        apart = [] if draw.tested_apart is None else [_only(draw.tested_apart, usable)]
        totals = xp.stack(
            [_totals(loss, side, rows, recipe.strata) for side in [scored, *apart]], 1
        )
    return _Cells(loss, scored, tested, votes, row_loss, times, in_sample, totals)


def _weighted(values: Array, rows: _Rows) -> Array:
    return values if rows.sample_weight is None else values * rows.sample_weight


def _only(values: Array, usable: Array) -> Array:
    if isinstance(usable, np.ndarray) and usable.all():
        return values
    return _masked(values, usable[:, None])


def _masked(values: Array, keep: Array) -> Array:
    if isinstance(values, np.ndarray) and values.dtype == np.float64:
        # A value may be NaN where it is not kept. Clearing its bits is quicker than `where`.
        return (values.view(np.int64) * np.asarray(keep)).view(np.float64)
    if values.dtype.kind == "f":
        return values.__array_namespace__().where(keep, values, 0.0)
    return values * keep.view(values.dtype)


def _row_totals(values: Array, weights: Array, most: int = 1) -> Array:
    """Each row's sum over the replicates, under weights up to `most` that hide a NaN if 0."""
    if "f" in (values.dtype.kind, weights.dtype.kind):
        return scoring_kernels(values).row_totals(values, weights)
    return _column_sums(values * weights, most)


def _column_sums(values: Array, most: int = 1) -> Array:
    """Sums over the replicates of values up to `most`.

    NumPy adds bytes many times faster than it widens them, so blocks are first added as bytes.
    """
    if values.dtype.kind == "f":
        # NumPy's product with ones is twice as quick as its sum.
        return np.ones(len(values)) @ values if isinstance(values, np.ndarray) else values.sum(0)
    batch, rows = values.shape
    if isinstance(values, np.ndarray) and most * batch <= 255:
        return np.add.reduce(values, 0, np.uint8).astype(np.uint32)
    if isinstance(values, np.ndarray) and batch >= 2 * _BLOCK and most * _BLOCK <= 255:
        whole = batch - batch % _BLOCK
        blocks = np.add.reduce(values[:whole].reshape(_BLOCK, -1), 0, np.uint8).reshape(-1, rows)
        values = blocks if whole == batch else np.concatenate([blocks, values[whole:]])
    return values.sum(axis=0, dtype=np.uint32)


def _in_sample(
    recipe: _Recipe, rows: _Rows, whole: Array, own: Array, weights: Array, usable: Array
) -> Array:
    """By row, (4, n): loss and weight of each fit on the whole table, then on its own sample."""
    xp = whole.__array_namespace__()
    if recipe.measure.ranks_rows:
        in_class = class_totals(rows.y, _weighted(weights, rows), recipe.n_classes)
        usable = usable & (xp.count_nonzero(in_class, axis=1) > 1)
        # Every class weighs the same in every sample, which makes this the mean of their AUCs.
        members = (rows.y == xp.arange(recipe.n_classes)[:, None]).astype(np.float64)
        counts, weights = weights, ratio_or_zero(1, in_class) @ members
        weights *= counts
    weights = _only(weights, usable)
    most = int(weights.max()) if xp is np and weights.dtype.kind != "f" else 255
    sums = [
        _column_sums(_only(whole, usable)),
        xp.full(whole.shape[1], usable.sum()),
        _row_totals(own, weights, most),
        _column_sums(weights, most),
    ]
    return xp.asarray(sums, dtype=np.float64)


def _totals(loss: Array, scored: Array, rows: _Rows, strata: int) -> Array:
    xp, by_stratum = loss.__array_namespace__(), []
    for stratum in range(strata):
        members = scored if strata == 1 else scored & (rows.y == stratum)
        part = _weighted(_masked(loss, members), rows)
        total = _row_sums(part)
        squares = _row_sums(part**2) if part.dtype.kind == "f" else total
        by_stratum.append(xp.stack([_row_sums(_weighted(members, rows)), total, squares], axis=1))
    return xp.stack(by_stratum, axis=2).astype(np.float64)


def _row_sums(values: Array) -> Array:
    return values.sum(axis=1, dtype=np.float64 if values.dtype.kind == "f" else np.uint32)


def _sum_by_round(values: Values, rounds: Values) -> Values:
    """Add up consecutive replicates of the same round."""
    if rounds[-1] - rounds[0] + 1 == len(rounds):
        return values
    sums, start = [], 0
    for length, run in groupby(np.bincount(rounds - rounds[0]).tolist()):
        stop = start + length * len(list(run))
        stacked = values[start:stop].reshape(-1, length, *values.shape[1:])
        sums.append(stacked.sum(axis=1, dtype=values.dtype))
        start = stop
    return sums[0] if len(sums) == 1 else np.concatenate(sums)
