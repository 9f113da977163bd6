"""Shuffled labels that share one set of splits, and the ways of sharing that keep a test exact.

Splits that were stratified by the true labels favour those labels over freely shuffled ones, which
doubles the false positives. So labels are shuffled freely only if the splits ignored them.
Otherwise they are shuffled within each fold, or they take their place in the splits along.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from manyfit.base.arrays import to_host
from manyfit.base.batch import Codes, Flags, Table, Units, Values
from manyfit.engine.draws import Draws, Numbers, by_row
from manyfit.engine.units import units_of
from manyfit.evaluation.plans.standard import (
    Holdout,
    KFold,
    LeaveOneOut,
    Plan,
    Splits,
    Splitter,
    check_plan,
)
from manyfit_kernels import Backend, Purpose, get_backend
from manyfit_kernels.shapes import Array

_IGNORE_LABELS = {
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeavePGroupsOut",
    "LeavePOut",
    "RepeatedKFold",
    "ShuffleSplit",
    "TimeSeriesSplit",
}
# Shuffling within small folds leaves many labels where they were, which costs power. It must keep
# this share of the entropy of a free shuffle, and this many labellings.
_LEAST_ENTROPY, _LEAST_LABELLINGS = 0.7, 1000


def numbered(keys: NDArray[np.number]) -> Codes:
    return np.unique(keys, return_inverse=True)[1].astype(np.int32)


class Order(NamedTuple):
    ranks: Array  # (shuffles, items)
    first_rows: Array  # of the items, block by block
    of_row: Array | None

    def sources(self) -> Array:
        """For each shuffle, the row from which every row takes its value, (shuffles, n)."""
        return by_row(self.first_rows.take(self.ranks), self.of_row)


class Exchange(NamedTuple):
    """What may trade places under the null hypothesis."""

    items: Units  # single rows, or whole units whose rows all agree
    blocks: Codes  # for each item, the block within which it trades places

    @classmethod
    def of_labels(cls, table: Table) -> "Exchange":
        """Units of one class trade labels with each other, and any other unit shuffles its own."""
        units = units_of(table)
        if units.joined is None:
            return cls(Units.alone(table.rows), np.zeros(table.rows, np.int32))
        differs = table.y != table.y[units.first_rows][units.of_row]
        mixed = (np.bincount(units.of_row, differs) > 0)[units.of_row]
        items = Units.of(np.where(mixed, units.size + np.arange(table.rows), units.of_row))
        return cls(items, numbered(np.where(mixed, units.of_row, -1)[items.first_rows]))

    def order(self, kernels: Backend, seed: int, numbers: Numbers) -> Order:
        size, blocks = self.items.size, self.blocks if self.blocks.any() else None
        ranks = kernels.shuffled_ranks(seed, numbers, size, blocks, Purpose.PERMUTATION)
        first_rows = self.items.first_rows[np.argsort(self.blocks, kind="stable")]
        return Order(ranks, first_rows, self.items.joined)

    def entropy(self, y: Values) -> float:
        """The log of the number of distinct labellings."""
        alike = np.unique(self.blocks + 1j * y[self.items.first_rows], return_counts=True)[1]
        orders, idle = (gammaln(sizes + 1).sum() for sizes in (np.bincount(self.blocks), alike))
        return float(orders - idle)

    def within(self, splits: "SharedSplits") -> "Exchange":
        """Items trade places only with those that every split treats as it does them."""
        roles = np.where(splits.tested, -1, splits.weights.astype(np.int16))
        draw = partial(np.random.default_rng(0).integers, 2**64, dtype=np.uint64)
        of_row = numbered(np.einsum("f,fn->n", draw(size=len(roles)), roles.view(np.uint16)))
        # Splits that the caller gave may divide an item, so the roles of all its rows count.
        tokens = np.asarray(draw(size=len(of_row)))
        keys = np.zeros(self.items.size, np.uint64)
        np.add.at(keys, self.items.of_row, tokens[of_row])
        cells = self.blocks.astype(np.int64) * len(keys) + numbered(keys)
        return self._replace(blocks=numbered(cells))


class SharedSplits(NamedTuple):
    weights: Values  # (F, n) how often each split trains on each row
    tested: Flags  # (F, n)

    @classmethod
    def of(cls, draws: Draws, seed: int) -> "SharedSplits":
        kernels = get_backend()
        with kernels.float64():
            draw = draws.draw(kernels, seed, np.arange(draws.count, dtype=np.uint32))
            weights = np.asarray(draw.weights)
            return cls(weights, weights == 0 if draw.tested is None else np.asarray(draw.tested))


class Labelled(NamedTuple):
    """Consecutive labellings that have the same splits."""

    numbers: range
    y: Values  # (len(numbers), n)
    splits: SharedSplits


@dataclass(frozen=True, eq=False)
class Labellings:
    """Labelling 0 is the true one, and labelling b is a pure function of the seed and b."""

    y: Values
    splits: SharedSplits
    exchange: Exchange
    seed: int
    are_shared: bool  # If not, a row takes another's place in the splits along with its label.

    @classmethod
    def of(cls, plan: Plan, draws: Draws, table: Table, seed: int) -> "Labellings":
        splits, free = SharedSplits.of(draws, seed), Exchange.of_labels(table)
        if _ignores_labels(plan, table):
            return cls(table.y, splits, free, seed, True)
        within, most = free.within(splits), free.entropy(table.y)
        needed = min(most - 1e-9, max(_LEAST_ENTROPY * most, math.log(_LEAST_LABELLINGS)))
        # Copies that the caller's splits divide help the true labels, and must help the shuffled.
        first = free.items.first_rows[free.items.of_row]
        are_divided = any((side != side[:, first]).any() for side in splits)
        are_shared = are_divided or within.entropy(table.y) >= needed
        return cls(table.y, splits, within if are_shared else free, seed, are_shared)

    def batches(self, kernels: Backend, numbers: range) -> Iterator[Labelled]:
        shuffles = np.maximum(np.arange(numbers.start, numbers.stop) - 1, 0).astype(np.uint32)
        sources = to_host(self.exchange.order(kernels, self.seed, shuffles)).sources()
        if numbers.start == 0:
            sources[0] = np.arange(len(self.y))
        if self.are_shared:
            yield Labelled(numbers, self.y[sources], self.splits)
            return
        for number, source in zip(numbers, sources, strict=True):
            moved = SharedSplits._make(side[:, source] for side in self.splits)
            yield Labelled(range(number, number + 1), self.y[source][None], moved)


def check_rerunnable(given: "Plan | Splits") -> Plan:
    plan = check_plan(given)
    if not isinstance(plan, KFold | Holdout | LeaveOneOut | Splitter):
        raise ValueError(
            f"plan must be a KFold, Holdout, LeaveOneOut or scikit-learn splitter, not {plan!r}"
        )
    return plan


def shareable(plan: Plan, table: Table) -> Plan:
    """The plan, without stratification if it repeats: no shuffle keeps within several folds."""
    repeats = isinstance(plan, KFold | Holdout) and plan.repeats > 1 and table.n_classes
    return replace(plan, stratify=False) if repeats else plan  # type: ignore[type-var]


def _ignores_labels(plan: Plan, table: Table) -> bool:
    if isinstance(plan, Splitter):
        kind = type(plan.cv)
        return kind.__module__.startswith("sklearn.") and kind.__name__ in _IGNORE_LABELS
    return isinstance(plan, LeaveOneOut) or not (table.n_classes and vars(plan)["stratify"])
