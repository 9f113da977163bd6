"""The shuffles of a permutation test that share their splits, as a job for the engine."""

from dataclasses import dataclass

import numpy as np

from manyfit.base.batch import Effort, Table
from manyfit.engine.draws import Numbered
from manyfit.engine.jobs import Chunk, Job
from manyfit.engine.runner import Execution
from manyfit.evaluation.labellings import Labellings
from manyfit.evaluation.refit.refitters import Refitter
from manyfit.evaluation.refit.relabelling import Relabeller
from manyfit.evaluation.scorecard import Scorecard
from manyfit.evaluation.statistics.tally import Tallying
from manyfit.evaluation.statistics.totals import Totals, count_fits

_MOST_SHUFFLES, _CHUNK_BYTES = 1024, 128 << 20


@dataclass(frozen=True, eq=False)
class Shuffles(Numbered):
    """A replicate is one shuffle of the labels, with the fits to all of its splits."""

    labellings: Labellings
    with_truth: bool  # If so, the first replicate has the true labels.
    keeps = "totals"

    @property
    def fits(self) -> int:
        return len(self.labellings.splits.weights)


@dataclass(frozen=True, eq=False)
class _Relabelling(Tallying):
    relabellers: tuple[Relabeller, ...] = ()  # one for each candidate

    def effort(self, table: Table) -> Effort:
        assert isinstance(self.draws, Shuffles)
        each = self.relabellers[0].prices(self.draws.fits)[1]
        size = each.bytes + 32 * table.rows + 4 * self.draws.fits
        return Effort(each.flops * len(self.relabellers), size)

    def __call__(self, chunk: Chunk) -> list[Totals]:
        assert isinstance(self.draws, Shuffles)
        first, x, found = int(chunk.numbers[0]), chunk.batch.table.x, []
        start = first + (not self.draws.with_truth)
        numbers = range(start, start + len(chunk.numbers))
        (labelled,) = self.draws.labellings.batches(chunk.kernels, numbers)
        for relabeller in self.relabellers:
            ledger = relabeller.refit(chunk.kernels, [x], labelled, padded=(1, chunk.batch.size))
            fits, causes = count_fits(np.ravel(ledger.status)), list(ledger.causes.values())
            found += [
                Totals(fits, totals=ledger.totals(place), first_total=first, causes=causes)
                for place in range(len(self.card.parts))
            ]
        return found


class _InLargeChunks(Job[list[Totals]]):
    """Every chunk reduces each split's scatter anew, so it takes as many shuffles as fit."""

    @property
    def size(self) -> int:
        return max(1, min(self.draws.count, _MOST_SHUFFLES, int(_CHUNK_BYTES / self.effort.bytes)))


def relabelling(
    refitter: Refitter, draws: Shuffles, card: Scorecard, table: Table, seed: int
) -> tuple[Tallying, Job[list[Totals]]]:
    execution = Execution(refitter.backend, 1, None, False)
    each = (Relabeller.of(c.model, table, card, seed, execution) for c in refitter.candidates)
    work = _Relabelling(refitter, draws, card, relabellers=tuple(each))
    return work, _InLargeChunks(work, draws, table, seed, work.effort(table), refitter.backend)
