"""Permutation tests (Ojala and Garriga 2010): the whole plan is rerun on shuffled tables."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from manyfit.base.arrays import namespace
from manyfit.base.batch import Codes, Table, Units, ratio_or_zero
from manyfit.base.measures import Scoring
from manyfit.base.text import counted
from manyfit.base.validation import check_option
from manyfit.engine.draws import Draw, Draws, Numbers, by_row, shared_rounds
from manyfit.engine.units import units_of
from manyfit.evaluation.data import Data
from manyfit.evaluation.plans.standard import MAIN, Holdout, KFold, LeaveOneOut, Plan, check_count
from manyfit.evaluation.statistics.estimates import Finding, round_means
from manyfit.evaluation.statistics.totals import Totals
from manyfit_kernels import Backend, Purpose
from manyfit_kernels.shapes import Array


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

    def adapt(self, model: BaseEstimator) -> tuple[BaseEstimator, Plan]:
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
        return replace(found, permuted=round_means(totals["permuted"].totals, scoring))

    def __str__(self) -> str:
        return (
            f"{self.plan}, with {counted(self.permutations, 'permutation')} of the {self.shuffle}"
        )


@dataclass(frozen=True, eq=False)
class _Shuffled(Draws):
    """A round is one permutation, with splits of its own.

    What is shuffled are items: single rows, or whole units whose rows all agree.
    """

    splits: Draws
    permutations: int
    table: Table
    items: Units
    blocks: Codes  # for each item, the block within which it trades places
    keeps = "totals"

    @property
    def count(self) -> int:
        return self.permutations * self.per_round

    @property
    def per_round(self) -> int:
        return self.splits.count

    @property
    def least_weight(self) -> int:
        return self.splits.least_weight

    def _split(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        return self.splits.draw(kernels, seed, numbers + np.uint32(self.per_round))

    def _order(self, kernels: Backend, seed: int, numbers: Numbers) -> "_Order":
        size, blocks = self.items.size, self.blocks if self.blocks.any() else None
        ranks = kernels.shuffled_ranks(seed, numbers, size, blocks, Purpose.PERMUTATION)
        first_rows = self.items.first_rows[np.argsort(self.blocks, kind="stable")]
        return _Order(ranks, first_rows, self.items.joined)


class _Order(NamedTuple):
    ranks: Array  # (shuffles, items)
    first_rows: Array  # of the items, block by block
    of_row: Array | None

    def sources(self) -> Array:
        """For each shuffle, the row from which every row takes its value, (shuffles, n)."""
        return by_row(self.first_rows.take(self.ranks), self.of_row)


def _numbered(keys: NDArray[np.integer]) -> Codes:
    return np.unique(keys, return_inverse=True)[1].astype(np.int32)


@dataclass(frozen=True, eq=False)
class _ShuffledLabels(_Shuffled):
    """A row takes another's label and its place in the split, so the split stays stratified."""

    @classmethod
    def of(cls, splits: Draws, permutations: int, table: Table) -> Draws:
        """Units of one class trade labels with each other, and any other unit shuffles its own."""
        units = units_of(table)
        differs = table.y != table.y[units.first_rows][units.of_row]
        mixed = (np.bincount(units.of_row, differs) > 0)[units.of_row]
        items = Units.of(np.where(mixed, units.size + np.arange(table.rows), units.of_row))
        blocks = _numbered(np.where(mixed, units.of_row, -1)[items.first_rows])
        return cls(splits, permutations, table, items, blocks)

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        table, (rounds, which) = self.table, shared_rounds(numbers, self.per_round)
        weighting = None
        if (own := table.sample_weight) is not None:
            # Weights often depend on the class, so an item takes the other's mean weight too.
            item = self.items.of_row
            mean = (np.bincount(item, own) / np.bincount(item))[item]
            weighting = mean, np.where(mean > 0, ratio_or_zero(own, mean), 1)
        order, split = self._order(kernels, seed, rounds), self._split(kernels, seed, numbers)
        weights, tested, y, sample_weight = kernels.compile(_with_labels_moved)(
            order, kernels.spread(which), split[:2], table.y, weighting
        )
        return Draw(weights, tested, replace(table, y=y, sample_weight=sample_weight))


def _with_labels_moved(
    order: _Order,
    which: Array,
    split: tuple[Array, ...],
    y: Array,
    weighting: tuple[Array, Array] | None,
) -> tuple[Array, ...]:
    """`weighting` holds the mean weight of each row's item, and the row's own multiple of it."""
    source = order.sources()
    cells = source[which] + namespace(source).arange(len(which))[:, None] * len(y)
    moved = (None if part is None else part.take(cells) for part in split)
    sample_weight = None if weighting is None else (weighting[0][source] * weighting[1])[which]
    return *moved, y[source][which], sample_weight


@dataclass(frozen=True, eq=False)
class _ShuffledFeatures(_Shuffled):
    own_tables = True

    @classmethod
    def of(cls, splits: Draws, permutations: int, table: Table) -> Draws:
        """Values move within a class and a group. Copies move as one row, and so stay copies."""
        units = units_of(table)
        group = units.of_row.astype(np.int64) * units.are_groups
        items = Units.alone(table.rows) if units.are_groups else units
        blocks = _numbered((group * table.n_classes + table.y)[items.first_rows])
        return cls(splits, permutations, table, items, blocks)

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        table, (rounds, which) = self.table, shared_rounds(numbers, self.per_round)
        columns = np.arange(table.columns, dtype=np.uint32)
        each = (rounds[:, None] * table.columns + columns).ravel()
        shuffle = kernels.compile(_with_features_moved)
        x = shuffle(self._order(kernels, seed, each), kernels.spread(which), table.x)
        return self._split(kernels, seed, numbers)._replace(table=replace(table, x=x))


def _with_features_moved(order: _Order, which: Array, x: Array) -> Array:
    rows, columns = x.shape
    cells = order.sources().reshape(-1, columns, rows).mT * columns + np.arange(columns)
    return x.take(cells)[which]
