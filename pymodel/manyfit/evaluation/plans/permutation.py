"""Permutation tests (Ojala and Garriga 2010): the whole plan is rerun on shuffled tables."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Table
from manyfit.base.measures import Scoring
from manyfit.base.text import counted
from manyfit.base.validation import check_option
from manyfit.engine.draws import Draw, Draws, Numbers, shared_rounds
from manyfit.evaluation.data import Data
from manyfit.evaluation.plans.standard import MAIN, Holdout, KFold, LeaveOneOut, Plan, check_count
from manyfit.evaluation.statistics.estimates import Finding, round_means
from manyfit.evaluation.statistics.tally import Totals
from manyfit_kernels import Backend, Purpose

_SAME = 1e-12  # losses this close differ only in the order of their sums


@dataclass(frozen=True)
class Permutation(Plan):
    """Runs `plan`, and adds the p-value of doing as well on shuffled tables.

    Shuffling "labels" asks whether there is any signal. Shuffling "features", each within every
    class, asks whether the model gains from their dependence.
    """

    permutations: int = 999
    plan: Plan = KFold(10, 3)  # noqa: RUF009 (frozen)
    shuffle: str = "labels"
    extent = "permutations"

    def __post_init__(self) -> None:
        check_count("permutations", self.permutations)
        check_option("shuffle", self.shuffle, ("labels", "features"))
        if type(self.plan) not in (KFold, Holdout, LeaveOneOut):
            raise ValueError(f"plan must be a KFold, Holdout or LeaveOneOut, not {self.plan!r}")

    def adapt(self, model: Any) -> tuple[Any, Plan]:
        model, plan = self.plan.adapt(model)
        return model, self if plan is self.plan else replace(self, plan=plan)

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        splits = self.plan.streams(data, seed)[MAIN]
        if self.shuffle == "features":
            if data.not_numeric:
                raise ValueError("shuffling features needs a table of numbers; encode X first")
            if data.table.classes is None:
                raise ValueError("shuffling features within classes needs a classifier")
        kind = _ShuffledLabels if self.shuffle == "labels" else _ShuffledFeatures
        return {MAIN: splits, "permuted": kind.of(splits, int(self.permutations), data.table)}

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        found = self.plan.conclude(totals, table, scoring)
        permuted = round_means(totals["permuted"]["totals"], scoring)
        # A permutation that gave no estimate counts against the model.
        as_good = self.permutations - np.count_nonzero(permuted > found.loss + _SAME)
        p_value = float((1 + as_good) / (1 + self.permutations))
        extras = {"p_value": p_value, "permuted": scoring.shown(permuted)}
        return replace(found, extras=found.extras | extras)

    def __str__(self) -> str:
        return (
            f"{self.plan}, with {counted(self.permutations, 'permutation')} of the {self.shuffle}"
        )


@dataclass(frozen=True, eq=False)
class _Shuffled(Draws):
    """A round is one permutation, with splits of its own."""

    splits: Draws
    permutations: int
    table: Table
    blocks: NDArray[np.int32] | None  # (n,) rows trade places only within a block
    keeps = "totals"

    @property
    def count(self) -> int:
        return self.permutations * self.per_round

    @property
    def per_round(self) -> int:
        return self.splits.count

    def _split(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        return self.splits.draw(kernels, seed, numbers + np.uint32(self.per_round))

    def _shuffles(self, kernels: Backend, seed: int, numbers: Numbers, size: int) -> NDArray[Any]:
        ranks = kernels.shuffled_ranks(seed, numbers, size, self.blocks, Purpose.PERMUTATION)
        in_order = (
            np.arange(size) if self.blocks is None else np.argsort(self.blocks, kind="stable")
        )
        return np.take(in_order, np.asarray(ranks))


@dataclass(frozen=True, eq=False)
class _ShuffledLabels(_Shuffled):
    """A row takes another's label and its place in the split, so the split stays stratified."""

    first_rows: NDArray[np.intp] | None = None  # of each group, if whole groups trade labels

    @classmethod
    def of(cls, splits: Draws, permutations: int, table: Table) -> Draws:
        if table.groups is not None:
            first_rows = np.unique(table.groups, return_index=True)[1]
            if (table.y == table.y[first_rows][table.groups]).all():
                return cls(splits, permutations, replace(table), None, first_rows)
        return cls(splits, permutations, replace(table), table.groups)

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        table, (rounds, which) = self.table, shared_rounds(numbers, self.per_round)
        if self.first_rows is None:
            source = self._shuffles(kernels, seed, rounds, table.rows)
        else:
            source = self.first_rows[self._shuffles(kernels, seed, rounds, len(self.first_rows))]
            source = source[:, table.groups]
        cells = source[which] + np.arange(len(which))[:, None] * table.rows
        split = self._split(kernels, seed, numbers)
        weights, tested = (part if part is None else part.take(cells) for part in split[:2])
        return Draw(weights, tested, replace(table, y=table.y[source][which]))


@dataclass(frozen=True, eq=False)
class _ShuffledFeatures(_Shuffled):
    own_tables = True

    @classmethod
    def of(cls, splits: Draws, permutations: int, table: Table) -> Draws:
        group = 0 if table.groups is None else table.groups.astype(np.int64)
        blocks = np.unique(group * table.n_classes + table.y, return_inverse=True)[1]
        return cls(splits, permutations, replace(table), blocks.astype(np.int32))

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        table, (rounds, which) = self.table, shared_rounds(numbers, self.per_round)
        columns = np.arange(table.columns, dtype=np.uint32)
        each = (rounds[:, None] * table.columns + columns).ravel()
        source = self._shuffles(kernels, seed, each, table.rows).reshape(
            len(rounds), -1, table.rows
        )
        x = np.ascontiguousarray(table.x[source.mT, columns])[which]
        return self._split(kernels, seed, numbers)._replace(table=replace(table, x=x))
