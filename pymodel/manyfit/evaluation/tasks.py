"""A task is one stream of replicates for one model. Its chunks can run anywhere, in any order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Batch, Effort, Outcome, Refits, Table
from manyfit.base.measures import FROM_POSTERIORS, Scoring
from manyfit.engine.devices import chunk_size, find_devices, spread
from manyfit.engine.draws import Draw, Draws, LeaveOut, Numbers
from manyfit.engine.units import units_of
from manyfit.evaluation.refit.refitters import Refitter
from manyfit.evaluation.statistics.tally import (
    Recipe,
    Tally,
    masked,
    status_counts,
    sum_by_round,
    tally,
)
from manyfit_kernels import Backend, Status
from manyfit_kernels.shapes import Array

# The first rounds are kept cell by cell, for pairing models, for curves and for pictures.
SAMPLED_ROUNDS = 1000
_SAMPLED_CELLS = 2_000_000
_LEAST_SAMPLED_ROUNDS = 10


@dataclass(frozen=True, eq=False)
class Task:
    refitter: Refitter
    draws: Draws
    table: Table
    scoring: Scoring
    kernels: Backend
    seed: int
    keep_scores: bool = False
    keep_replicates: bool = False
    size: int = 1  # replicates in a chunk

    def __getstate__(self) -> dict[str, Any]:
        # What has been derived from the table stays behind: it may be large, or live on a device.
        return {**self.__dict__, "table": replace(self.table)}

    @property
    def variants(self) -> int:
        return len(self.refitter.candidates)

    @property
    def padded(self) -> bool:
        """JAX compiles for every shape, so there all chunks have one size."""
        return self.kernels.name != "c" and not self.refitter.holds_gil

    @property
    def posteriors(self) -> bool:
        return self.keep_scores or self.scoring.measure in FROM_POSTERIORS

    @property
    def effort(self) -> Effort:
        """The price of one replicate, with its draw and its tally."""
        table, (flops, size) = self.table, self.refitter.effort
        floats = 4 * table.n_classes + 8 if self.posteriors else 2
        floats += 3 * table.columns if self.draws.own_tables else 0
        extra = table.rows * floats
        return Effort((flops + 10 * extra) * self.variants, (size + 8 * extra) * self.variants)

    def sized(self) -> "Task":
        devices = find_devices(self.kernels)
        size = chunk_size(self.effort, self.table.rows, self.draws.count, devices, self.padded)
        return replace(self, size=size)

    def chunks(self, start: int) -> Iterator[range]:
        while start < self.draws.count:
            stop = min(self.draws.count, (start // self.size + 1) * self.size)
            yield range(start, stop)
            start = stop

    def run(self, chunk: range) -> list[Tally]:
        """Draw, refit and tally the replicates of `chunk`. One tally for each variant."""
        numbers = np.arange(chunk.start, chunk.stop, dtype=np.uint32)
        if self.padded:
            numbers = np.pad(numbers, (0, self.size - len(numbers)), mode="edge")
        with self.kernels.float64():
            draw = self.draws.draw(self.kernels, self.seed, numbers)
            return [
                Tally(self._reduce(part, draw, numbers[: len(chunk)]), causes)
                for part, causes in self._refit(draw, numbers)
            ]

    def closed_form(self) -> tuple["Task", Tally] | None:
        """The leave-one-out rows that need no refit, and the task that refits the others."""
        if not isinstance(self.draws, LeaveOut):
            return None
        if units_of(self.table).are_groups:
            return None
        with self.kernels.float64():
            closed = self.refitter.leave_one_out(self.kernels, self.table)
            if closed is None:
                return None
            outcome, exact = closed
            # The closed form leaves out one row, so a larger unit needs a refit.
            unit = self.draws.unit_of_row
            exact = exact & (np.bincount(unit)[unit] == 1)
            draw = Draw((~exact[None]).view(np.uint8))
            parts = self._reduce(outcome, draw, np.zeros(1, np.uint32))
        parts["fits"] = 0, status_counts(np.zeros(np.count_nonzero(exact), np.int32))
        parts["closed_form"] = 0, np.array([np.count_nonzero(exact)])
        others = replace(self.draws, left_out=np.unique(unit[~exact]))
        return replace(self, draws=others), Tally(parts)

    def _refit(self, draw: Draw, numbers: Numbers) -> list[Refits]:
        held_out_only = self.draws.keeps in ("held_out", "totals")
        weights = spread(self.kernels, draw.weights)
        batch = Batch(draw.table or self.table, weights, self.seed, numbers, held_out_only)
        batch = batch.knowing(self.draws.least_weight)
        return self.refitter.refit(self.kernels, batch, self.posteriors)

    def _reduce(
        self, outcome: Outcome, draw: Draw, numbers: Numbers
    ) -> dict[str, tuple[int, NDArray[Any]]]:
        real, keeps, scoring = len(numbers), self.draws.keeps, self.scoring
        status = _first(outcome.status, real)
        parts: dict[str, tuple[int, NDArray[Any]]] = {"fits": (0, status_counts(status))}
        if keeps == "outcome":
            if status[0] & Status.FAILED:
                return parts
            fit = {name: part for name, part in outcome._asdict().items() if part is not None}
            return parts | {name: (0, _first(part, 1)) for name, part in fit.items()}
        strata = 1 if scoring.shares is None else scoring.n_classes
        strata = strata if self.keep_replicates or keeps == "totals" else 0
        recipe = Recipe(
            scoring.measure, scoring.n_classes, keeps != "totals", keeps == "bootstrap", strata
        )
        cells = self.kernels.compile(tally, "recipe")(
            outcome,
            (draw.table or self.table).y,
            draw.weights,
            draw.tested,
            draw.tested_apart,
            np.arange(len(outcome.status)) < real,
            scoring.matrix,
            recipe,
        )
        parts |= {name: (0, np.asarray(sums)) for name, sums in cells.sums.items()}
        rounds = self.draws.round_of(numbers)
        if keeps == "totals":
            return parts | _by_round({"totals": _first(cells.totals, real)}, rounds)
        if self.keep_replicates:
            parts["totals"] = int(numbers[0]), _first(cells.totals, real)
        if rounds[0] < (limit := self._sampled_rounds()):
            kept = int(np.searchsorted(rounds, limit))
            loss, scored = _first(cells.loss, kept), _first(cells.scored, kept)
            sample = {"sample_loss": masked(loss, scored), "sample_scored": scored}
            if self.keep_scores:
                scores = _first(outcome.log_posterior, kept)
                sample["sample_scores"] = np.where(scored[:, :, None], scores, 0.0)
            parts |= _by_round(sample, rounds[:kept])
        return parts

    def _sampled_rounds(self) -> int:
        cells = self.table.rows * (1 + self.keep_scores * self.table.n_classes // 8)
        return min(SAMPLED_ROUNDS, max(_LEAST_SAMPLED_ROUNDS, _SAMPLED_CELLS // cells))


def _first(array: Array, count: int) -> NDArray[Any]:
    """The first replicates on the host. Slicing on a device compiles, so it must save enough."""
    return np.asarray(array[:count] if array.size > 1 << 22 else array)[:count]


def _by_round(
    arrays: dict[str, NDArray[Any]], rounds: NDArray[Any]
) -> dict[str, tuple[int, NDArray[Any]]]:
    return {name: (int(rounds[0]), sum_by_round(each, rounds)) for name, each in arrays.items()}
