"""Permutation tests (Ojala and Garriga 2010): the whole plan is rerun on shuffled tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.base.arrays import namespace
from manyfit.base.batch import Table, Units, ratio_or_zero
from manyfit.base.measures import Scoring
from manyfit.base.text import counted
from manyfit.base.validation import check_option
from manyfit.engine.draws import Draw, Draws, GivenSplits, Numbers, shared_rounds
from manyfit.engine.units import units_of
from manyfit.evaluation.data import Data
from manyfit.evaluation.labellings import (
    Exchange,
    Labellings,
    Order,
    check_rerunnable,
    numbered,
    shareable,
)
from manyfit.evaluation.plans.standard import MAIN, MOST_REPLICATES, KFold, Plan, check_count
from manyfit.evaluation.refit.relabelling import takes_the_kernel
from manyfit.evaluation.relabelled import Shuffles
from manyfit.evaluation.statistics.estimates import Finding, round_means
from manyfit.evaluation.statistics.totals import Totals
from manyfit.models.pipelines import flatten
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array

_MOST_SHARED_CELLS = 50_000_000  # splits x rows, since shared splits are all held at once


@dataclass(frozen=True)
class Permutation(Plan):
    """Test whether a model does better than chance, by rerunning a plan on shuffled data.

    This is the test of Ojala and Garriga (2010). The result has the estimate and interval of
    ``plan``, and gains a ``p_value`` and the ``permuted`` estimates.

    Parameters
    ----------
    permutations : int, default=999
        The number of shuffles. The smallest possible p-value is ``1 / (permutations + 1)``.
    plan : KFold, Holdout, LeaveOneOut or scikit-learn splitter, default=KFold(10, 3)
        The plan to run on the table and on every shuffle.
    shuffle : {"labels", "features"}, default="labels"
        Shuffling the labels asks whether there is any signal at all. Shuffling each column within
        each class asks whether the model gains from the dependence between columns.
    share_splits : bool, default=True
        Whether all the shuffles may use one set of splits, which is many times faster. That is done
        if every model is a `LinearDiscriminant`, alone or behind steps that ignore the labels, and
        there are no weights. :doc:`/docs/evaluation` says how the test stays valid.

    See Also
    --------
    scan : The same test at many time points or places, adjusted for their number.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> mf.evaluate(mf.LinearDiscriminant(), X, y, mf.Permutation(99)).p_value
    0.01
    """

    permutations: int = 999
    plan: Plan = KFold(10, 3)  # noqa: RUF009 (frozen)
    shuffle: str = "labels"
    share_splits: bool = True
    extent = "permutations"

    def __post_init__(self) -> None:
        check_count("permutations", self.permutations)
        check_option("shuffle", self.shuffle, ("labels", "features"))
        check_option("share_splits", self.share_splits, (False, True))
        object.__setattr__(self, "plan", check_rerunnable(self.plan))

    @property
    def is_given(self) -> bool:  # type: ignore[override]
        return self.plan.is_given

    def for_models(self, models: Sequence[BaseEstimator], data: Data, seed: int) -> Plan:
        """The plan with shared splits, if all these models gain from that on this table."""
        table = data.table
        is_plain = self.shuffle == "labels" and table.sample_weight is None and not data.not_numeric
        if not (self.share_splits and is_plain):
            return self
        # A user's function may rely on the names of a frame's columns, which the kernel drops.
        names = {type(part).__name__ for model in models for part in flatten(model)}
        if table.feature_names and "FunctionTransformer" in names:
            return self
        if not all(map(takes_the_kernel, models)):
            return self
        plan = shareable(self.plan, table)
        splits = plan.streams(data, seed)[MAIN]
        if splits.count * table.rows > _MOST_SHARED_CELLS:
            return self
        if not (labellings := Labellings.of(plan, splits, table, seed)).are_shared:
            return self
        is_apart = plan != self.plan
        splits = self.plan.streams(data, seed)[MAIN] if is_apart else splits
        return SharedPermutation(self.permutations, self.plan, self, splits, labellings, is_apart)

    def adapt(self, model: BaseEstimator) -> tuple[BaseEstimator, Plan]:
        model, plan = self.plan.adapt(model)
        return model, self if plan is self.plan else replace(self, plan=plan)

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        splits, count, table = (
            self.plan.streams(data, seed)[MAIN],
            int(self.permutations),
            data.table,
        )
        if self.shuffle == "features":
            if data.not_numeric:
                raise ValueError("shuffling features needs a table of numbers; encode X first")
            if data.table.classes is None:
                raise ValueError("shuffling features within classes needs a classifier")
            return {MAIN: splits, "permuted": _ShuffledFeatures.of(splits, count, table)}
        exchange, keeps_splits = Exchange.of_labels(table), False
        if self.is_given and splits.count * table.rows <= _MOST_SHARED_CELLS:
            given = Labellings.of(self.plan, splits, table, seed)
            exchange, keeps_splits = given.exchange, given.are_shared
        shuffled = _ShuffledLabels(splits, count, table, exchange, keeps_splits)
        return {MAIN: splits, "permuted": shuffled}

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        found = self.plan.conclude(totals, table, scoring)
        return replace(found, permuted=round_means(totals["permuted"].totals, scoring))

    def __str__(self) -> str:
        return (
            f"{self.plan}, with {counted(self.permutations, 'permutation')} of the {self.shuffle}"
        )


@dataclass(frozen=True, eq=False)
class SharedPermutation(Plan):
    """A `Permutation` on one table, whose shuffles all share one set of splits."""

    permutations: int
    plan: Plan
    asked: Permutation
    splits: Draws  # those of `plan`, which give the estimate
    labellings: Labellings
    is_apart: bool  # The shuffles have other splits, on which the true labels are run as well.
    extent = "permutations"

    @property
    def is_given(self) -> bool:  # type: ignore[override]
        return self.plan.is_given

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        if (fits := self.permutations * self.splits.count) > MOST_REPLICATES:
            raise ValueError(
                f"{self.asked!r} needs {fits:,} fits; the limit is {MOST_REPLICATES:,}"
            )
        shuffles = Shuffles(int(self.permutations) + self.is_apart, self.labellings, self.is_apart)
        return {MAIN: self.splits, "permuted": shuffles}

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        found = self.asked.conclude(totals, table, scoring)
        if not self.is_apart:
            return found
        assert found.permuted is not None
        return replace(found, unshuffled=float(found.permuted[0]), permuted=found.permuted[1:])

    def __str__(self) -> str:
        return str(self.asked)


@dataclass(frozen=True, eq=False)
class _Shuffled(Draws):
    """A round is one permutation, with splits of its own."""

    splits: Draws
    permutations: int
    table: Table
    exchange: Exchange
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
        size = np.uint32(self.per_round)
        are_given = isinstance(self.splits, GivenSplits)
        return self.splits.draw(kernels, seed, numbers % size if are_given else numbers + size)


@dataclass(frozen=True, eq=False)
class _ShuffledLabels(_Shuffled):
    """A row takes another's label and its place in the split, so the split stays stratified."""

    keeps_splits: bool = False  # If so, the exchange is one that is exact with the splits unmoved.

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        table, (rounds, which) = self.table, shared_rounds(kernels, numbers, self.per_round)
        weighting = None
        if (own := table.sample_weight) is not None:
            # Weights often depend on the class, so an item takes the other's mean weight too.
            item = self.exchange.items.of_row
            mean = (np.bincount(item, own) / np.bincount(item))[item]
            weighting = mean, np.where(mean > 0, ratio_or_zero(own, mean), 1)
        order, split = (
            self.exchange.order(kernels, seed, rounds),
            self._split(kernels, seed, numbers),
        )
        weights, tested, y, sample_weight = kernels.compile(_with_labels_moved)(
            order, kernels.spread(which), split[:2], table.y, weighting
        )
        weights, tested = split[:2] if self.keeps_splits else (weights, tested)
        return Draw(weights, tested, replace(table, y=y, sample_weight=sample_weight))


def _with_labels_moved(
    order: Order,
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
        blocks = numbered((group * table.n_classes + table.y)[items.first_rows])
        return cls(splits, permutations, table, Exchange(items, blocks))

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        table, (rounds, which) = self.table, shared_rounds(kernels, numbers, self.per_round)
        columns = np.arange(table.columns, dtype=np.uint32)
        each = (rounds[:, None] * table.columns + columns).ravel()
        shuffle = kernels.compile(_with_features_moved)
        x = shuffle(self.exchange.order(kernels, seed, each), kernels.spread(which), table.x)
        return self._split(kernels, seed, numbers)._replace(table=replace(table, x=x))


def _with_features_moved(order: Order, which: Array, x: Array) -> Array:
    rows, columns = x.shape
    cells = order.sources().reshape(-1, columns, rows).mT * columns + np.arange(columns)
    return x.take(cells)[which]
