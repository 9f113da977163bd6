"""A scan as a job for the engine. A replicate is one place under one block of labellings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from manyfit.analyses.scan.places import Places
from manyfit.base.batch import Batch, Effort, Flags, Floats, Indices, Outcome, Values
from manyfit.engine.draws import Draw, Draws, Numbered
from manyfit.engine.jobs import Chunk
from manyfit.engine.units import units_of
from manyfit.evaluation.labellings import Labellings
from manyfit.evaluation.measuring import measured
from manyfit.evaluation.plans.standard import MAIN, Plan
from manyfit.evaluation.refit.relabelling import Relabeller
from manyfit.evaluation.statistics.ledger import Ledger
from manyfit.evaluation.statistics.tally import Tallying
from manyfit.evaluation.statistics.totals import Totals, count_fits
from manyfit_kernels import Status, get_backend

_BLOCK_BYTES = 48 << 20
_BLOCK_FLOPS = 5e9  # A block is short enough for progress to move and for Ctrl-C to be heard.
_MOST_LABELLINGS = 2048  # in a block, since each of its rows' labels is held as a float


class Piece(NamedTuple):
    """The results of some labellings, trained at some places and tested at some sets of rows."""

    labellings: range
    places: Indices
    sets: Indices  # the places tested at, or only 0 if each place is tested at itself
    losses: Floats  # (places, sets, labellings)
    intervals: Floats | None  # (2, places, sets), if the true labelling is among these
    fits: Values
    causes: dict[int, str]  # of failed fits, by place


@dataclass(frozen=True, eq=False)
class Scanning:
    places: Places
    usable: Flags
    relabeller: Relabeller
    labellings: Labellings
    count: int  # of the labellings, with the true one
    plan: Plan
    splits: Draws
    across: bool

    @cached_property
    def sets_at_once(self) -> int:
        cells = self.relabeller.table.x.size
        return min(self.places.count, max(1, _BLOCK_BYTES // (8 * cells))) if self.across else 1

    @cached_property
    def block(self) -> int:
        """How many labellings are taken at a time."""
        once, each = self.relabeller.prices(self.splits.count, self.sets_at_once)
        most = min(_BLOCK_BYTES / each.bytes, max(_BLOCK_FLOPS, 4 * once.flops) / each.flops)
        most = min(most, _MOST_LABELLINGS, _BLOCK_BYTES / (24 * self.relabeller.table.rows))
        if not self.labellings.are_shared:
            most = min(most, _BLOCK_FLOPS / once.flops)
        return math.ceil(self.count / math.ceil(self.count / max(int(most), 1)))

    @property
    def draws(self) -> Draws:
        return Numbered(self.places.count * math.ceil(self.count / self.block))

    @property
    def effort(self) -> Effort:
        once, each = self.relabeller.prices(self.splits.count, self.sets_at_once)
        flops = once.flops * (1 if self.labellings.are_shared else self.block)
        flops += each.flops * self.block
        size = once.bytes * (self.sets_at_once if self.relabeller.steps else 1)
        size += (each.bytes + 4 * self.splits.count) * self.block
        size += 24 * self.splits.count * self.relabeller.table.rows
        sweeps = self.places.count / self.sets_at_once if self.across else 1
        return Effort(flops * sweeps, size, size)

    def __call__(self, chunk: Chunk) -> list[Piece]:
        pieces: list[Piece] = []
        for block, numbers in groupby(chunk.numbers.tolist(), lambda r: r // self.places.count):
            places = np.array(list(numbers)) % self.places.count
            if self.usable[places].any():
                labellings = range(self.count)[block * self.block :][: self.block]
                pieces += self._pieces(chunk, labellings, places[self.usable[places]])
        return pieces

    def _pieces(self, chunk: Chunk, numbers: range, places: Indices) -> Iterator[Piece]:
        tables = [self.places.read(place) for place in places]
        devices = chunk.kernels.devices().number
        most = min(chunk.batch.size, math.ceil(self.places.count / devices) * devices)
        padded = most, self.block if self.labellings.are_shared else 1
        tested_at = np.flatnonzero(self.usable) if self.across else np.zeros(1, np.intp)
        for start in range(0, len(tested_at), self.sets_at_once):
            sets = tested_at[start : start + self.sets_at_once]
            others = np.stack([self.places.read(place) for place in sets]) if self.across else None
            for labelled in self.labellings.batches(chunk.kernels, numbers):
                ledger = self.relabeller.refit(chunk.kernels, tables, labelled, others, padded)
                losses, has_truth = ledger.losses(), labelled.numbers.start == 0
                intervals = self._intervals(ledger, losses[..., 0]) if has_truth else None
                fits = count_fits(ledger.status.ravel()) * (start == 0)
                causes = {int(places[at]): cause for at, cause in ledger.causes.items()}
                yield Piece(labelled.numbers, places, sets, losses, intervals, fits, causes)

    def _intervals(self, ledger: Ledger, losses: Floats) -> Floats:
        """Those that `evaluate` would give at each place, (2, places, sets)."""
        card, ends = self.relabeller.card, np.full((2, *losses.shape), np.nan)
        # For a proportion of rows that stand alone and are tested once, the estimate fixes the
        # interval, and places often have the same one.
        is_plain = card.headline.measure.name == "error"
        is_plain &= units_of(self.relabeller.table).joined is None
        is_plain &= bool(self.labellings.splits.tested.sum(axis=0).max() == 1)
        known: dict[object, tuple[float, float]] = {}
        for place, rows in np.argwhere(~np.isnan(losses)).tolist():
            is_whole = is_plain and not (ledger.status[:, place, 0] & Status.FAILED).any()
            key = losses[place, rows] if is_whole else (place, rows)
            if key not in known:
                known[key] = self._interval(ledger.true_outcome(place, rows))
            ends[:, place, rows] = known[key]
        return ends

    def _interval(self, outcome: Outcome) -> tuple[float, float]:
        card, table, kernels = self.relabeller.card, self.relabeller.table, get_backend()
        draw, numbers = Draw(*self.labellings.splits), np.arange(self.splits.count, dtype=np.uint32)
        chunk = Chunk(kernels, Batch(table, draw.weights, 0, numbers), draw, numbers)
        tallying, streams = Tallying(self.relabeller.refitter, self.splits, card), []
        with kernels.float64():
            parts = tallying.reduce(chunk, outcome)
        for place in card.places(card.headline):
            streams.append({MAIN: (totals := Totals())})
            if table.n_classes:
                totals.votes = np.zeros((table.n_classes + 1, table.rows), np.int64)
            totals.add(parts[place])
            if card.parts[place].measure.pooled:  # It tallies no votes, which show disagreement.
                totals.add(Totals(votes=parts[0].votes, ballots=parts[0].ballots))
        return measured(self.plan, streams, table, card.headline).point(self.plan)[1:]
