"""Reducing a chunk's predictions to sums, on the host or on a device, and adding the sums up."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Outcome, class_totals
from manyfit.base.measures import FROM_VOTES, losses
from manyfit_kernels import Status
from manyfit_kernels.shapes import Array

COUNTED = (Status.FAILED, Status.REGULARISED, Status.CLASS_ABSENT, Status.UNCONVERGED)

_BLOCK = 16  # rows of bytes that are added as bytes
_FEW_CLASSES, _FEW_ON_DEVICE = 30, 8  # for these, a pass for each class beats scattered additions
_CAUSES_KEPT = 3


class Recipe(NamedTuple):
    """What to tally. JAX compiles once for each."""

    measure: str
    n_classes: int
    by_row: bool
    in_sample: bool
    strata: int  # totals for each replicate in this many strata; 0 for none


class Cells(NamedTuple):
    sums: dict[str, Array]
    loss: Array  # (B, n), which means nothing where not scored
    scored: Array  # (B, n) uint8
    totals: Array | None  # (B, sides, 3, strata): rows, loss, squared loss


def tally(
    outcome: Outcome,
    y: Array,
    weights: Array,
    tested: Array | None,
    tested_apart: Array | None,
    real: Array,
    matrix: Array | None,
    recipe: Recipe,
) -> Cells:
    """`real` (B,) is false for padding. A failed replicate scores no row."""
    xp = outcome.predicted.__array_namespace__()
    usable = real & (outcome.status & int(Status.FAILED) == 0)
    scored = _only(weights == 0 if tested is None else tested, usable)
    loss = losses(recipe.measure, y, outcome, matrix, scored)
    if recipe.measure == "auc":
        scored = scored & ~xp.isnan(loss)
    sums = {}
    if recipe.by_row and recipe.n_classes:
        sums["votes"] = _votes(outcome.predicted, scored, recipe.n_classes)
    if recipe.by_row and recipe.measure not in FROM_VOTES:
        sums["loss"] = _column_sums(masked(loss, scored))
        sums["scored"] = _column_sums(scored.view(np.uint8))
    if recipe.in_sample:
        sums["in_sample"] = _in_sample(recipe, y, outcome, loss, weights, usable)
    totals = None
    if recipe.strata:
        sides = [scored] if tested_apart is None else [scored, _only(tested_apart, usable)]
        totals = xp.stack([_totals(loss, side, y, recipe.strata) for side in sides], axis=1)
    return Cells(sums, loss, scored.view(np.uint8), totals)


def _only(values: Array, usable: Array) -> Array:
    if isinstance(usable, np.ndarray) and usable.all():
        return values
    return masked(values, usable[:, None])


def masked(values: Array, keep: Array) -> Array:
    if values.dtype.kind == "f":  # may be NaN where it is not kept
        return values.__array_namespace__().where(keep, values, 0.0)
    return values * keep.view(values.dtype)


def _column_sums(values: Array, most: int = 1) -> Array:
    """Sums over the replicates of values up to `most`.

    NumPy adds bytes many times faster than it widens them, so blocks are first added as bytes.
    """
    if values.dtype.kind == "f":
        return values.sum(axis=0)
    batch, rows = values.shape
    if isinstance(values, np.ndarray) and batch >= 2 * _BLOCK and most * _BLOCK <= 255:
        whole = batch - batch % _BLOCK
        blocks = np.add.reduce(values[:whole].reshape(_BLOCK, -1), 0, np.uint8).reshape(-1, rows)
        values = blocks if whole == batch else np.concatenate([blocks, values[whole:]])
    return values.sum(axis=0, dtype=np.uint32)


def _votes(predicted: Array, scored: Array, n_classes: int) -> Array:
    """How often each row is given each class, and in the last place no class: (K + 1, n)."""
    xp = predicted.__array_namespace__()
    rows = predicted.shape[1]
    if xp is not np and n_classes > _FEW_ON_DEVICE:
        votes = xp.zeros((n_classes + 1, rows), np.uint32)
        return votes.at[predicted, xp.arange(rows)].add(scored.astype(np.uint32))
    if xp is not np:
        answers = xp.append(xp.arange(n_classes), -1).astype(predicted.dtype)
        return ((predicted == answers[:, None, None]) & scored).sum(axis=1, dtype=np.uint32)
    if n_classes > _FEW_CLASSES:
        cells = np.flatnonzero(scored)
        places = predicted.ravel()[cells].astype(np.intp) % (n_classes + 1) * rows + cells % rows
        return np.bincount(places, minlength=(n_classes + 1) * rows).reshape(-1, rows)
    answer = predicted.astype(np.uint8)
    answer += 1  # 0 is left for no class, and for a row that is not scored
    answer *= scored.view(np.uint8)
    votes = [_column_sums((answer == k + 1).view(np.uint8)) for k in range(n_classes)]
    return np.array([*votes, _column_sums(scored.view(np.uint8)) - sum(votes)])


def _in_sample(
    recipe: Recipe, y: Array, outcome: Outcome, loss: Array, weights: Array, usable: Array
) -> Array:
    """By row, (4, n): loss and weight of each fit on the whole table, then on its own sample."""
    xp = loss.__array_namespace__()
    own, measure = loss, recipe.measure
    if measure == "auc":
        loss = losses(measure, y, outcome, None, xp.ones_like(weights))
        own = losses(measure, y, outcome, None, weights)
        usable = usable & ~xp.isnan(own).any(axis=1)
        # Every class weighs the same in every sample, which makes this the mean of their AUCs.
        weights = weights / xp.maximum(class_totals(y, weights, recipe.n_classes)[:, y], 1)
    weights = _only(weights, usable)
    most = int(weights.max()) if xp is np else 255
    sums = [
        _column_sums(_only(loss, usable)),
        xp.full(loss.shape[1], usable.sum()),
        _column_sums(_only(own, usable) * weights, most),
        _column_sums(weights, most),
    ]
    return xp.asarray(sums, dtype=np.float64)


def _totals(loss: Array, scored: Array, y: Array, strata: int) -> Array:
    xp = loss.__array_namespace__()
    by_stratum = []
    for stratum in range(strata):
        members = scored if strata == 1 else scored & (y == stratum)
        part = masked(loss, members)
        total = _row_sums(part)
        squares = _row_sums(part**2) if part.dtype.kind == "f" else total
        by_stratum.append(xp.stack([_row_sums(members), total, squares], axis=1))
    return xp.stack(by_stratum, axis=2).astype(np.float64)


def _row_sums(values: Array) -> Array:
    return values.sum(axis=1, dtype=np.float64 if values.dtype.kind == "f" else np.uint32)


def status_counts(status: NDArray[np.int32]) -> NDArray[np.int64]:
    """The number of fits, then of those with each of the `COUNTED` bits."""
    if not status.any():
        return np.array([len(status), 0, 0, 0, 0], np.int64)
    return np.array([len(status), *(np.count_nonzero(status & bit) for bit in COUNTED)], np.int64)


def sum_by_round(values: NDArray[Any], rounds: NDArray[Any]) -> NDArray[Any]:
    """Add up consecutive replicates of the same round."""
    if rounds[-1] - rounds[0] + 1 == len(rounds):
        return values
    sums, start = [], 0
    for length, run in groupby(np.bincount(rounds - rounds[0]).tolist()):
        stop = start + length * len(list(run))
        stacked = values[start:stop].reshape(-1, length, *values.shape[1:])
        sums.append(stacked.sum(axis=1, dtype=values.dtype))
        start = stop
    return np.concatenate(sums)


class Tally(NamedTuple):
    """What one chunk adds to the totals: each part is added from an offset on its first axis."""

    parts: dict[str, tuple[int, NDArray[Any]]]
    causes: tuple[str, ...] = ()


@dataclass
class Totals:
    """The sum of one stream's tallies for one model."""

    causes: list[str] = field(default_factory=list)
    _arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    _lengths: dict[str, int] = field(default_factory=dict)

    def add(self, tally: Tally) -> None:
        for name, (offset, values) in tally.parts.items():
            stop = offset + len(values)
            held = self._arrays.get(name, values[:0])
            if name not in self._arrays or stop > len(held):
                # Counts are widened. Bytes are not: no two chunks add to the same one.
                wide = np.int64 if values.dtype == np.uint32 else values.dtype
                self._arrays[name] = np.zeros((max(stop, 2 * len(held)), *held.shape[1:]), wide)
                self._arrays[name][: len(held)] = held
            self._arrays[name][offset:stop] += values
            self._lengths[name] = max(stop, self._lengths.get(name, 0))
        for cause in tally.causes:
            if cause not in self.causes and len(self.causes) < _CAUSES_KEPT:
                self.causes.append(cause)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name][: self._lengths[name]]

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: self[name] for name in self._arrays}

    @property
    def fits(self) -> int:
        return int(self["fits"][0]) if "fits" in self else 0

    @property
    def all_failed(self) -> bool:
        return self.fits > 0 and self["fits"][1] == self.fits
