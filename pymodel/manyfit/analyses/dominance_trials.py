"""Train on each of several data sets and on their union, and test every model on each set."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata
from sklearn.base import BaseEstimator

from manyfit.base.batch import Flags, Floats, Table, Values, ratio_or_zero
from manyfit.base.estimators import to_host
from manyfit.base.text import listed
from manyfit.engine.draws import Draw, Draws, Numbers
from manyfit.engine.jobs import Chunk, Job
from manyfit.engine.runner import Execution, collect
from manyfit.evaluation.data import Data
from manyfit.evaluation.refit.refitters import make_refitter
from manyfit.models.grids import Candidate
from manyfit_kernels import Backend, Purpose, Status

UNION = "union"
MEASURES = {"class": "accuracy", "numeric": "R squared", "rank": "rank correlation"}

Sets = Mapping[Hashable, Sequence[ArrayLike]] | Iterable[Sequence[ArrayLike]]


class Stack(NamedTuple):
    """Several data sets, one below another."""

    names: list[Hashable]
    X: ArrayLike
    y: Values
    sizes: NDArray[np.intp]
    groups: NDArray[np.integer] | None  # numbered from 0

    @property
    def set_of_row(self) -> NDArray[np.intp]:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def unit_of_row(self) -> NDArray[np.integer]:
        """A unit is held out whole: a group, or else a row."""
        return np.arange(len(self.y)) if self.groups is None else self.groups

    def membership(self) -> Flags:
        """Whether each unit has a row in each set."""
        member = np.zeros((self.unit_of_row.max(initial=-1) + 1, len(self.sizes)), bool)
        member[self.unit_of_row, self.set_of_row] = True
        return member

    def count_units(self) -> NDArray[np.intp]:
        """In each set."""
        return np.asarray(self.membership().sum(axis=0))


def stack_sets(sets: Sets) -> Stack:
    """From a mapping or a list of (X, y) or (X, y, groups). DataFrames are matched by column."""
    if not isinstance(sets, Iterable):
        raise ValueError(f"sets must be a dict or a list of (X, y), not {sets!r}")
    named = sets if isinstance(sets, Mapping) else {f"set {i}": s for i, s in enumerate(sets, 1)}
    if len(named) < 2:
        raise ValueError(f"dominance needs two or more data sets, not {len(named)}")
    if UNION in named:
        raise ValueError(f"{UNION!r} names all the sets together; give that set another name")
    tables, targets, groups = {}, [], []
    for name, parts in named.items():
        if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
            raise ValueError(f"data set {name!r} must be a pair (X, y), or (X, y, groups)")
        X, y = parts[0] if hasattr(parts[0], "iloc") else np.asarray(parts[0]), np.asarray(parts[1])
        if X.ndim != 2 or y.shape != X.shape[:1]:
            raise ValueError(f"data set {name!r} has X of shape {X.shape} but y of {y.shape}")
        tables[name] = X
        targets.append(y)
        groups.append(_checked_groups(name, parts[2] if len(parts) == 3 else None, len(y)))
    if len({any(isinstance(label, str) for label in y[:1].tolist()) for y in targets}) > 1:
        raise ValueError("the targets are text in one data set and numbers in another")
    sizes = np.array([len(y) for y in targets])
    return Stack(
        list(named),
        _stack_tables(tables),
        np.concatenate(targets),
        sizes,
        _stack_groups(groups, sizes),
    )


def _checked_groups(
    name: Hashable, groups: ArrayLike | None, rows: int
) -> NDArray[np.object_] | None:
    if groups is None:
        return None
    labels = np.asarray(groups, dtype=object)
    if labels.shape != (rows,):
        raise ValueError(f"data set {name!r} has {rows} rows, but groups of shape {labels.shape}")
    if (missing := pd.isna(labels)).any():
        raise ValueError(f"data set {name!r} gives no group for row {missing.argmax()}")
    return labels


def _stack_groups(groups: list[Values | None], sizes: NDArray[np.intp]) -> NDArray[np.intp] | None:
    """A label means one group in every set. In a set without groups, each row is its own."""
    if all(labels is None for labels in groups):
        return None
    filled = (
        [object() for _ in range(size)] if labels is None else labels
        for labels, size in zip(groups, sizes, strict=True)
    )
    return np.asarray(pd.factorize(np.concatenate(list(filled)))[0])


def _stack_tables(tables: dict[Hashable, pd.DataFrame]) -> pd.DataFrame | Values:
    (first, model), *others = tables.items()
    by_name = all(hasattr(X, "iloc") for X in tables.values())
    for name, X in others:
        if by_name and len(unshared := model.columns.symmetric_difference(X.columns)):
            raise ValueError(f"only one of {first!r} and {name!r} has {listed(unshared)}")
        if X.shape[1] != model.shape[1]:
            raise ValueError(
                f"{first!r} has {model.shape[1]} columns, but {name!r} has {X.shape[1]}"
            )
    if by_name:
        return pd.concat(tables.values(), ignore_index=True)
    return np.concatenate([np.asarray(X) for X in tables.values()])


@dataclass(frozen=True)
class Design:
    target: str
    repeats: int
    test_share: float  # 0 to test on the training rows
    balance: bool
    seed: int


class Trials(NamedTuple):
    """With R repeats of k sets; the model numbered k is the union's."""

    scores: Floats  # (R, k + 1, k) of each model on each set
    perfect: Flags  # (R, k + 1, k) every class, or the whole ranking, was reproduced
    trivial: Floats  # (R, k) the score of ignoring the columns
    unconverged: int


@dataclass(frozen=True, eq=False)
class _Trainings(Draws):
    """A round is one repeat: a fit to each set's training rows, and then to all of them."""

    stack: Stack
    table: Table
    design: Design

    @property
    def count(self) -> int:
        return self.design.repeats * self.per_round

    @property
    def per_round(self) -> int:
        return len(self.stack.sizes) + 1

    @property
    def held_out_only(self) -> bool:
        return self.design.test_share > 0

    def streams_of(self, numbers: Numbers) -> Numbers:
        """The models of a repeat share their starting weights."""
        return self.round_of(numbers)

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        train, test = _split(kernels, self.stack, self.table, self.design, self.round_of(numbers))
        own = numbers[:, None] % self.per_round
        chosen = (self.stack.set_of_row == own) | (own == self.per_round - 1)
        return Draw((train & chosen).view(np.uint8), test)


def run_trials(
    model: BaseEstimator, stack: Stack, data: Data, design: Design, execution: Execution
) -> Trials:
    refitter = make_refitter(Candidate("model", model, {}, {}), data, execution)
    table, sets = data.table, len(stack.sizes)

    def work(chunk: Chunk) -> list[Values]:
        [(outcome, causes)] = map(to_host, refitter.refit(chunk.kernels, chunk.batch, False))
        if (failed := np.flatnonzero(outcome.status & Status.FAILED)).size:
            name = [*stack.names, UNION][chunk.numbers[failed[0]] % (sets + 1)]
            raise ValueError(f"the model cannot be fitted to {name!r}: {listed(causes[:1])}")
        test = np.asarray(chunk.draw.tested)
        parts = [
            _score(design.target, table.y[rows], outcome.predicted[:, rows], test[:, rows])
            for rows in (stack.set_of_row == j for j in range(sets))
        ]
        found = *np.stack(parts, axis=2), (outcome.status & Status.UNCONVERGED) > 0
        return [values[: len(chunk.numbers)] for values in found]

    draws = _Trainings(stack, table, design)
    job = Job(
        work, draws, table, design.seed, refitter.effort, refitter.backend, refitter.holds_gil
    )
    *cells, unconverged = map(np.concatenate, zip(*collect(job, execution), strict=True))
    scores, perfect, trivial = (part.reshape(design.repeats, sets + 1, sets) for part in cells)
    return Trials(scores, perfect > 0, trivial[:, 0], int(unconverged.sum()))


def _split(
    kernels: Backend, stack: Stack, table: Table, design: Design, repeats: Numbers
) -> tuple[Flags, Flags]:
    """Training rows and test rows, each (B, n), in proportion within every set and class."""
    of_row, member = stack.set_of_row, stack.membership()

    def ranks(strata: Values, purpose: Purpose) -> NDArray[np.int32]:
        codes = np.unique(strata, return_inverse=True)[1].astype(np.int32)
        return np.asarray(kernels.shuffled_ranks(design.seed, repeats, len(codes), codes, purpose))

    strata = np.zeros(len(member), np.intp)
    for in_set in member.T:
        strata = pd.factorize(2 * strata + ~in_set, sort=True)[0]
    if table.classes is not None:
        first_row = np.unique(stack.unit_of_row, return_index=True)[1]
        strata = strata * table.n_classes + table.y[first_row]
    phase = np.asarray(kernels.random_bits(design.seed, repeats, 1, Purpose.RESAMPLE)) / 2**32
    due = ranks(strata, Purpose.SPLIT) * design.test_share + phase
    held_out = (np.floor(due + design.test_share) > np.floor(due))[:, stack.unit_of_row]
    train = ~held_out
    for j, name in enumerate(stack.names if design.test_share else ()):
        if not all(side[:, of_row == j].any(axis=1).all() for side in (train, held_out)):
            raise ValueError(f"data set {name!r} has too few groups to train and test on")
    if design.balance:
        order = ranks(of_row, Purpose.PERMUTATION) + table.rows * held_out.astype(np.intp)
        most = np.add.reduceat(train, np.cumsum(stack.sizes) - stack.sizes, axis=1, dtype=np.intp)
        for j in range(len(stack.sizes)):
            place = rankdata(order[:, of_row == j], axis=1)
            train[:, of_row == j] = place <= most.min(axis=1, keepdims=True)
    return train, held_out if design.test_share else train


def _score(target: str, y: Values, predicted: Values, test: Flags) -> Floats:
    """One set's score, whether it is perfect, and the trivial score: (3, B)."""
    if target == "class":
        share = test / test.sum(axis=1, keepdims=True)
        wrong = test & (predicted != y)
        commonest = (share @ (y[:, None] == np.unique(y))).max(axis=1)
        return np.stack([1 - wrong.sum(axis=1) / test.sum(axis=1), ~wrong.any(axis=1), commonest])
    truth, guess = np.where(test, y, np.nan), np.where(test, predicted, np.nan)
    # In order of target and then of guess, a perfect ranking rises wherever the target does.
    order = np.lexsort((guess, truth), axis=1)
    rises, steps = (np.diff(np.take_along_axis(part, order, axis=1)) for part in (truth, guess))
    perfect = ~((rises > 0) & (steps <= 0)).any(axis=1)
    if target == "rank":
        truth, guess = (rankdata(part, axis=1, nan_policy="omit") for part in (truth, guess))
    centre = np.nanmean(truth, axis=1, keepdims=True)  # of the guesses' ranks as well
    truth, guess = np.nan_to_num(truth - centre), np.nan_to_num(guess - centre)
    if target == "rank":
        spread = np.sqrt(np.vecdot(truth, truth) * np.vecdot(guess, guess))
        score = ratio_or_zero(np.vecdot(truth, guess), spread)
    else:
        # Against the whole set's variance, since that of a few test rows may be near 0.
        error = np.vecdot(truth - guess, truth - guess) / test.sum(axis=1)
        score = ratio_or_zero(y.var() - error, y.var())
    return np.stack([score, perfect, np.zeros(len(score))])
