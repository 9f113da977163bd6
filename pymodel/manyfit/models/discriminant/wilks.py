"""Moves of a search for columns by Wilks' lambda, for every replicate at once."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, fdtrc

from manyfit.base.arrays import to_host
from manyfit.base.batch import Batch, Flags, Floats, Indices, ratio_or_zero
from manyfit.models.discriminant.scatter import batch_moments, column_moments
from manyfit.models.shifted import shifted_columns, sum_rows
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import LEAST_PIVOT, MOST_MAGNIFICATION

_NARROW = 40  # columns, up to which the whole scatter comes quicker than its rows one by one
# Columns that separate the classes perfectly leave no scatter within them. This is added to every
# diagonal, and is well above rounding, so that rounding does not decide between such columns.
_RIDGE = 0.1 / MOST_MAGNIFICATION
_PERFECT = 1 / LEAST_PIVOT  # the ratio of total to within scatter at which a column counts as one
_TIED = 1e-9  # Ratios as close as this are equal, and the first of them is taken.


class Move(NamedTuple):
    action: str  # "enter" or "remove"
    column: int
    f: float
    p_value: float


class _Scatter:
    """Rows of the within and the total scatter, in units of each column's total scatter."""

    def __init__(self, kernels: Backend, batch: Batch) -> None:
        self.table, self.weights = batch.on_host().table, np.asarray(batch.weights)
        is_narrow = self.table.columns <= _NARROW
        moments = to_host((batch_moments if is_narrow else column_moments)(kernels, batch, True))
        self.count, self.means = moments.count, moments.mean
        self.within = moments.scatter[:, 0] if is_narrow else None
        centre, variance = moments.total(ddof=0)
        self.scale = ratio_or_zero(1, np.sqrt(variance * self.count.sum(axis=1)[:, None])).T.copy()
        self.apart = (self.means - centre[:, None]).transpose(1, 2, 0).copy()
        self.apart *= np.sqrt(self.count.T)[:, None] * self.scale
        self.diagonal = np.empty((2, *self.scale.shape))
        self.diagonal[0], self.diagonal[1] = moments.squares[:, 0].T * self.scale**2, self.scale > 0

    def rows(self, column: Indices, wanted: Flags) -> Floats:
        """Each replicate's row for its `column`, (2, p, B). Only the `wanted` ones are right."""
        rows, each = np.zeros_like(self.diagonal), np.arange(len(column))
        if self.within is None:
            rows[0][:, wanted] = self._from_table(each[wanted], column[wanted]).T
        else:
            rows[0] = self.within[each, column].T
        rows[0] *= self.scale * _at(self.scale, column)
        rows[1] = rows[0] + np.einsum("kb,kpb->pb", _at(self.apart, column), self.apart)
        return rows

    def _from_table(self, which: Indices, column: Indices) -> Floats:
        x, y = self.table.derived(shifted_columns).values, self.table.y
        values = self.table.x[:, column].T if x.ndim == 2 else self.table.x[which, :, column]
        means = self.means[which[:, None], y if y.ndim == 1 else y[which], column[:, None]]
        residual = (values - means) * self.weights[which]
        return np.asarray(sum_rows(residual[:, None], x if x.ndim == 2 else x[which])[:, 0])


def _at(values: Floats, place: Indices) -> Floats:
    """Each replicate's own `place` (B,) along the last axis but one of (..., m, B)."""
    *leading, places, size = values.shape
    flat = values.reshape(*leading, places * size)
    return np.asarray(flat.take(place * size + np.arange(size), axis=-1))


class Search:
    """Each replicate's selected columns, and what they leave unexplained of the others.

    With S the scatter of the selected columns, `root` R has R'R = S^-1, and `whitened` is R times
    their rows of the scatter. Each call of `enter` adds a slot to both, which stays zero in the
    replicates that add no column. An axis of 2 holds within, then total. Replicates lie along the
    last axis, where NumPy's loops are long. The search runs on the host, because each move decides
    the shapes of the next.
    """

    def __init__(self, kernels: Backend, batch: Batch, most: int) -> None:
        self.scatter, self.most = _Scatter(kernels, batch), most
        self.residual = self.scatter.diagonal + _RIDGE  # (2, p, B)
        self.selected = np.zeros(self.residual.shape[1:], bool)  # (p, B)
        self.size = np.zeros(batch.size, np.intp)
        self.columns = np.zeros((0, batch.size), np.intp)  # (slots, B); -1 in an empty slot
        self._whitened = np.zeros((0, *self.residual.shape))
        self._root = np.zeros((0, 0, 2, batch.size))
        self.precision = np.zeros((0, 2, batch.size))  # the diagonal of S^-1
        self.classes = np.count_nonzero(self.scatter.count, axis=1)
        self.freedom = self.scatter.count.sum(axis=1) - self.classes
        self._limits: dict[float, Floats] = {}  # by level, for each kind and number of others
        # Replicates of one kind have the same degrees of freedom.
        self._kinds, self._kind = np.unique(self.freedom + 1j * self.classes, return_inverse=True)
        self.moves: list[Move] = []  # those of replicate 0

    @property
    def whitened(self) -> Floats:
        """(slots, 2, p, B)"""
        return self._whitened[: len(self.columns)]

    @property
    def root(self) -> Floats:
        """(slots, slots, 2, B)"""
        return self._root[: len(self.columns), : len(self.columns)]

    def enter(self, live: Flags, level: float) -> Flags:
        """Add the best column where it is significant, or is the first. Returns where to go on."""
        if not (live := live & (self.size < self.most)).any():
            return live
        within, total = self._resolved()
        is_new = (total > LEAST_PIVOT) & ~self.selected
        ratio = np.clip(total / np.maximum(within, _RIDGE**2), 1, _PERFECT) * is_new
        top = ratio.max(axis=0)
        best = _first(ratio >= top * (1 - _TIED))
        enters: Flags = live & ((self.size == 0) | (top >= self._limit(level, self.size)))
        if enters[0]:
            self._record("enter", best[0], top[0], self.size[0])
        if enters.any():
            self._add(enters, best)
        # Once the classes are separated perfectly, any further test would judge only rounding.
        return enters if level == 1 else np.asarray(enters & (top < _PERFECT))

    def remove(self, live: Flags, level: float) -> Flags:
        """Drop the weakest column where it is not significant, or is one too many."""
        if not (live := live & (self.size > 1)).any():
            return live
        ratio = np.maximum(ratio_or_zero(self.precision[:, 0], self.precision[:, 1]), 1)
        ratio[self.columns < 0] = np.inf
        least = ratio.min(axis=0)
        leaves: Flags = live & (
            (least < self._limit(level, self.size - 1)) | (self.size > self.most)
        )
        which = np.flatnonzero(leaves)
        slot = _first(ratio[:, which] <= least[which] * (1 + _TIED))
        if leaves[0]:
            self._record("remove", self.columns[slot[0], 0], least[0], self.size[0] - 1)
        if len(which):
            self._drop(which, slot)
        return leaves

    def _resolved(self) -> Floats:
        """The residual scatter, with 0 where it is too small to tell from rounding.

        A regression magnifies rounding by the sum of its squared coefficients. The trace of S^-1
        bounds that sum, and usually spares forming them.
        """
        small = self.residual < ((1 + self.precision.sum(axis=0)) / MOST_MAGNIFICATION)[:, None]
        which = np.flatnonzero((small & ~self.selected).any(axis=(0, 1)))
        if not len(which):
            return self.residual
        root, whitened = self.root[..., which].T, self.whitened[..., which].transpose(3, 1, 0, 2)
        magnification = 1 + np.square(root @ whitened).sum(axis=2).transpose(1, 2, 0)
        resolved = self.residual.copy()
        resolved[..., which] *= resolved[..., which] * MOST_MAGNIFICATION > magnification
        return resolved

    def _limit(self, level: float, others: Indices) -> Floats:
        """The ratio whose partial F, beside so many other columns, has the p-value `level`."""
        kinds = len(self._kinds)
        if level not in self._limits:
            self._limits[level] = np.full(kinds * (len(self.selected) + 1), np.nan)
        known, places = self._limits[level], np.maximum(others, 0) * kinds + self._kind
        new = np.unique(places[np.isnan(known[places])])
        others, kind = np.divmod(new, kinds)
        df1, df2 = np.maximum(self._kinds.imag[kind] - 1, 1), self._kinds.real[kind] - others
        share = np.where(df2 > 0, betaincinv(np.maximum(df2, 1e-9) / 2, df1 / 2, level), 0)
        known[new] = 1 / np.maximum(share, np.finfo(np.float64).tiny)
        return np.asarray(known[places])

    def _record(self, action: str, column: int, ratio: float, others: int) -> None:
        df1, df2 = max(self.classes[0] - 1, 1), self.freedom[0] - others
        f = max(ratio - 1, 0) * df2 / df1
        p_value = fdtrc(df1, df2, f) if df2 > 0 else np.inf
        self.moves.append(Move(action, int(column), float(f), float(p_value)))

    def _add(self, enters: Flags, column: Indices) -> None:
        """One more row of a Cholesky factorisation."""
        slot, known = len(self.columns), _at(self.whitened, column)
        gain = enters / np.sqrt(np.maximum(_at(self.residual, column), _RIDGE))
        row = self.scatter.rows(column, enters)
        row[:, column, np.arange(len(column))] += _RIDGE
        row -= np.einsum("swb,swpb->wpb", known, self.whitened)
        slopes = np.einsum("swb,stwb->twb", known, self.root)
        if slot == len(self._root):
            self._make_room(slot + max(4, slot // 2))
        np.multiply(row, gain[:, None], out=self._whitened[slot])
        self.residual -= np.square(self._whitened[slot], out=row)
        self._root[slot, :slot], self._root[slot, slot] = slopes * -gain, gain
        self.precision = np.concatenate([self.precision + (slopes * gain) ** 2, gain[None] ** 2])
        self.columns = np.concatenate([self.columns, np.where(enters, column, -1)[None]])
        self.selected[column[enters], enters] = True
        self.size += enters

    def _make_room(self, slots: int) -> None:
        whitened, root, used = self.whitened, self.root, len(self.columns)
        self._whitened = np.empty((slots, *whitened.shape[1:]))
        self._root = np.zeros((slots, slots, *root.shape[2:]))
        self._whitened[:used], self._root[:used, :used] = whitened, root

    def _drop(self, which: Indices, slot: Indices) -> None:
        """Project out the direction that only this column gives. R need not stay triangular."""
        root, whitened = self.root.take(which, axis=-1), self.whitened.take(which, axis=-1)
        each = np.arange(len(which))
        direction = root[:, slot, :, each].transpose(1, 2, 0).copy()
        direction /= np.linalg.norm(direction, axis=0)
        lost = np.einsum("swb,swpb->wpb", direction, whitened)
        whitened -= direction[:, :, None] * lost
        root -= direction[:, None] * np.einsum("swb,stwb->twb", direction, root)
        root[:, slot, :, each] = 0
        self.root[..., which], self.whitened[..., which] = root, whitened
        self.residual[..., which] += lost**2
        self.precision[..., which] = np.einsum("stwb,stwb->twb", root, root)
        self.selected[self.columns[slot, which], which] = False
        self.columns[slot, which] = -1
        self.size[which] -= 1


def _first(flags: Flags) -> Indices:
    """The first true place along the first axis, along which NumPy's argmax is slow."""
    from_end = np.arange(len(flags), 0, -1, dtype=np.int32)[:, None]
    return np.asarray(len(flags) - (flags * from_end).max(axis=0, initial=1), np.intp)
