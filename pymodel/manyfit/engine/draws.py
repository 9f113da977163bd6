"""Streams of replicates: which rows each one is fitted on, and which it is scored on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Codes, Table, Values
from manyfit.engine.units import units_of
from manyfit_kernels import Backend, Purpose
from manyfit_kernels.shapes import Array

Numbers = NDArray[np.uint32]
# What is kept of a stream. held_out: sums by row. bootstrap: those, and the same on the training
# rows. totals: a few sums for each round. outcome: the predictions themselves.
Keeps = Literal["held_out", "bootstrap", "totals", "outcome"]


class Draw(NamedTuple):
    weights: Array  # (B, n)
    tested: Array | None = None  # (B, n) bool; None for every row of weight 0
    table: Table | None = None  # if these replicates have a table of their own
    tested_apart: Array | None = None  # (B, n) further rows, which get totals of their own


class Draws(ABC):
    """Replicate b is a pure function of the seed and b.

    Consecutive replicates form rounds. A round scores a row at most once: it is one bootstrap
    sample, or one repeat of all the folds.
    """

    keeps: ClassVar[Keeps] = "held_out"
    own_tables: ClassVar[bool] = False  # each replicate has its own x

    @property
    @abstractmethod
    def count(self) -> int:
        """The number of replicates."""

    @property
    def per_round(self) -> int:
        return 1

    @property
    def held_out_only(self) -> bool:
        return self.keeps in ("held_out", "totals")

    @property
    def keeps_rows(self) -> bool:
        return self.keeps in ("held_out", "bootstrap")

    def streams_of(self, numbers: Numbers) -> Numbers:
        """The numbers that fix whatever is random in each replicate's fit."""
        return numbers

    @property
    def least_weight(self) -> int:
        """A lower bound on the rows that a replicate is fitted on, where one is known."""
        return 0

    @abstractmethod
    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        """`numbers` are consecutive, except that the last may be repeated as padding."""

    def round_of(self, numbers: Numbers) -> Values:
        return numbers // np.uint32(self.per_round)


class Population(NamedTuple):
    """What a plan samples from: the table's units, each in a stratum."""

    size: int
    of_row: Codes | None  # (n,); None if each row is a unit
    strata: Codes | None  # (size,)


def population(table: Table, stratify: bool) -> Population:
    """A unit's stratum is its most frequent class."""
    units = units_of(table)
    if not stratify or table.classes is None:
        return Population(units.size, units.joined, None)
    if units.joined is None:
        return Population(units.size, None, table.y)
    cells = units.of_row.astype(np.int64) * table.n_classes + table.y
    pairs, counts = np.unique(cells, return_counts=True)
    unit, label = np.divmod(pairs, table.n_classes)
    order = np.lexsort((-counts, unit))
    commonest = label[order][np.searchsorted(unit, np.arange(units.size))]
    strata = np.unique(commonest, return_inverse=True)[1]
    return Population(units.size, units.joined, strata.astype(np.int32))


def by_row(values: Array, of_row: Array | None) -> Array:
    return values if of_row is None else values.__array_namespace__().take(values, of_row, axis=1)


@dataclass(frozen=True, eq=False)
class AllRows(Draws):
    rows: int
    times: int = 1
    keeps = "outcome"

    @property
    def count(self) -> int:
        return self.times

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        return Draw(np.ones((len(numbers), self.rows), np.uint8))


@dataclass(frozen=True, eq=False)
class Numbered(Draws):
    """Replicates that are only numbers, since the work knows the splits that they all share."""

    total: int

    @property
    def count(self) -> int:
        return self.total

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        return Draw(np.ones((len(numbers), 1), np.uint8))


@dataclass(frozen=True, eq=False)
class Resamples(Draws):
    units: Population
    replicates: int
    keeps = "bootstrap"

    @property
    def count(self) -> int:
        return self.replicates

    @property
    def least_weight(self) -> int:
        return self.units.size

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        size, of_row, strata = self.units
        counts = kernels.bootstrap_counts(seed, kernels.spread(numbers), size, strata)
        return Draw(by_row(counts, of_row))


@dataclass(frozen=True, eq=False)
class GivenCounts(Draws):
    counts: Values
    keeps = "bootstrap"

    @property
    def count(self) -> int:
        return len(self.counts)

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        return Draw(self.counts[numbers])


@dataclass(frozen=True, eq=False)
class Folds(Draws):
    units: Population
    folds: int
    repeats: int

    @property
    def count(self) -> int:
        return self.per_round * self.repeats

    @property
    def per_round(self) -> int:
        return self.folds

    @property
    def least_weight(self) -> int:
        return self.units.size * (self.folds - 1) // self.folds

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        fold_of_row = self.fold_of_row(kernels, seed, numbers, self.per_round)
        held = (numbers % self.folds).astype(fold_of_row.dtype)
        return Draw(kernels.compile(_all_but)(fold_of_row, kernels.spread(held)))

    def fold_of_row(self, kernels: Backend, seed: int, numbers: Numbers, per_repeat: int) -> Array:
        """Each row's fold, (B, n). The replicates of one repeat share one shuffle."""
        size, of_row, strata = self.units
        repeats, which = shared_rounds(kernels, numbers, per_repeat)
        ranks = kernels.shuffled_ranks(seed, repeats, size, strata)
        return kernels.compile(_deal, "folds")(ranks, kernels.spread(which), of_row, self.folds)


def shared_rounds(kernels: Backend, numbers: Numbers, per_round: int) -> tuple[Numbers, Numbers]:
    """The rounds that `numbers` touch, and each number's place among them."""
    rounds = numbers // per_round
    span = int(rounds[-1] - rounds[0]) + 1
    if kernels.compiles:  # Every chunk takes as many as any could touch, so all have one shape.
        span = (len(numbers) + per_round - 2) // per_round + 1
    return rounds[0] + np.arange(span, dtype=np.uint32), rounds - rounds[0]


def _deal(ranks: Array, which: Array, of_row: Array | None, folds: int) -> Array:
    # Ranks run through one class after another, so dealing them out keeps the class shares.
    return by_row((ranks % folds).astype(np.min_scalar_type(folds)), of_row)[which]


def _all_but(fold_of_row: Array, held: Array) -> Array:
    return (fold_of_row != held[:, None]).view(np.uint8)


@dataclass(frozen=True, eq=False)
class LeaveOut(Draws):
    unit_of_row: NDArray[np.int32]
    left_out: NDArray[np.int32]

    @property
    def count(self) -> int:
        return len(self.left_out)

    @property
    def per_round(self) -> int:
        return max(1, self.count)

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        held = kernels.spread(self.left_out[numbers % self.per_round])
        return Draw(kernels.compile(_all_but)(self.unit_of_row, held))


@dataclass(frozen=True, eq=False)
class Splits(Draws):
    units: Population
    test: int
    unused: int
    repeats: int

    @property
    def count(self) -> int:
        return self.repeats

    @property
    def least_weight(self) -> int:
        return self.units.size - self.test - self.unused

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        size, of_row, strata = self.units
        placed = kernels.spread(numbers)
        ranks = kernels.shuffled_ranks(seed, placed, size, strata)
        offsets = kernels.random_bits(seed, placed, 2, Purpose.RESAMPLE)
        split = kernels.compile(_split, "test", "unused")
        return Draw(*split(ranks, offsets, of_row, self.test, self.unused))


def _split(
    ranks: Array, offsets: Array, of_row: Array | None, test: int, unused: int
) -> tuple[Array, Array]:
    """Systematic samples from a random start: exact sizes, class shares kept, equal chances."""
    size = ranks.shape[1]
    kind = np.int32 if size < 46_000 else np.int64  # must hold size squared
    ranks, start = ranks.astype(kind), (offsets[:, :1] % size).astype(kind)
    position = ranks * test + start
    tested_before = position // size
    tested = position - tested_before * size >= size - test
    trained = ~tested
    if unused:
        rest = size - test
        start = (offsets[:, 1:] % rest).astype(kind)
        trained &= ((ranks - tested_before) * unused + start) % rest >= unused
    return by_row(trained, of_row).view(np.uint8), by_row(tested, of_row)


@dataclass(frozen=True, eq=False)
class GivenSplits(Draws):
    rows: int
    tests: list[NDArray[np.intp]]
    trains: list[NDArray[np.intp] | None]  # None for all rows but the tested
    rounds: NDArray[np.intp]

    @property
    def count(self) -> int:
        return len(self.tests)

    @cached_property
    def least_weight(self) -> int:
        splits = zip(self.trains, self.tests, strict=True)
        return min(self.rows - len(test) if train is None else len(train) for train, test in splits)

    def round_of(self, numbers: Numbers) -> Values:
        return self.rounds[numbers]

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        tested = np.zeros((len(numbers), self.rows), bool)
        weights = np.empty(tested.shape, np.intp)
        for place, number in enumerate(numbers.tolist()):
            tested[place, self.tests[number]] = True
            train = self.trains[number]
            weights[place] = (
                ~tested[place] if train is None else np.bincount(train, None, self.rows)
            )
        return Draw(as_weights(weights), tested)


def as_weights(counts: Values) -> Values:
    """Whole counts in the type that the kernels read fastest."""
    return counts.astype(np.uint8 if counts.max() <= 255 else np.float64)
