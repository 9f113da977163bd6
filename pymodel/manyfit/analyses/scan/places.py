"""The places of a scan: positions along X's trailing axes, or windows of its columns."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from manyfit.base.batch import Flags, Floats, Indices, Table, Units, Values, row_blocks
from manyfit.base.validation import as_floats, check_targets, numeric_cells, with_groups
from manyfit.engine.units import units_of

_SAMPLED_CELLS = 512  # of each row, from which its copies are first looked for


@dataclass(frozen=True, eq=False)
class Places:
    """X stays as the caller has it, and is read a place at a time."""

    x: Values  # (rows, columns, *places), or (rows, columns) with windows
    windows: list[Indices] | None = None
    names: list[str] | None = None  # of the windows, if they were named

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x.shape[2:] if self.windows is None else (len(self.windows),)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def widths(self) -> Indices:
        if self.windows is None:
            return np.full(self.count, self.x.shape[1])
        return np.array([len(window) for window in self.windows])

    def read(self, place: int) -> Floats:
        if self.windows is None:
            at: Any = np.unravel_index(place, self.shape)
            return np.array(self.x[:, :, *at], np.float64, order="C")
        return np.ascontiguousarray(self.x[:, self.windows[place]], np.float64)

    def name(self, place: int) -> str:
        if self.names:
            return repr(self.names[place])
        at = tuple(map(int, np.unravel_index(place, self.shape)))
        return str(at[0] if len(at) == 1 else at)

    def unusable(self, takes_gaps: bool) -> Flags:
        """Whether each place holds an infinity, or a NaN that the model cannot take."""
        bad = np.zeros(self.x.shape[1:], bool)
        for block in row_blocks(len(self.x), bad.size):
            rows = self.x[block.start : block.stop]
            bad |= np.isinf(rows).any(axis=0) if takes_gaps else ~np.isfinite(rows).all(axis=0)
        if self.windows is None:
            return np.asarray(bad.any(axis=0)).ravel()
        return np.array([bad[window].any() for window in self.windows])

    def row_digests(self) -> list[bytes]:
        return [hashlib.sha256((row.astype("<f8") + 0.0).tobytes()).digest() for row in self.x]

    def table(self, y: ArrayLike, groups: ArrayLike | None, regression: bool) -> Table:
        """The targets and the units, with a sample of X's cells for columns."""
        rows, each = len(self.x), self.x.shape[1:]
        if np.ndim(y) and (count := np.shape(y)[0]) != rows and count in each:
            axis = self.x.shape.index(count)
            raise ValueError(
                f"X has shape {self.x.shape} and y has {count} rows, so X's axes seem to be in "
                "the wrong order; they must be (rows, columns, *places). To put the rows first, "
                f"use np.moveaxis(X, {axis}, 0)"
            )
        classes, codes = check_targets(y, rows, regression=regression)
        cells = np.arange(math.prod(each))
        if is_sample := len(cells) > _SAMPLED_CELLS:
            cells = np.sort(np.random.default_rng(0).choice(cells, _SAMPLED_CELLS, replace=False))
        at: Any = np.unravel_index(cells, each)
        x = np.ascontiguousarray(self.x[:, *at], np.float64)
        table = with_groups(Table(x, codes, classes), groups)
        units = units_of(table)
        if is_sample and not units.given and units.joined is not None:
            whole = np.unique(self.row_digests(), return_inverse=True)[1]
            units = Units.of(units.of_row.astype(np.int64) * rows + whole)
        return replace(table, units=units)

    def neighbours(self) -> sparse.csr_array:
        """Places one step apart along an axis; or windows that overlap, if any do."""
        if self.windows is not None:
            starts = np.append(0, self.widths.cumsum())
            members = (np.ones(starts[-1], bool), np.concatenate(self.windows), starts)
            held = sparse.csr_array(members, shape=(self.count, self.x.shape[1]))
            if (overlap := held @ held.T).nnz > self.count:
                return sparse.csr_array(overlap)
        graph = sparse.csr_array((1, 1))
        for size in self.shape:
            graph = sparse.kronsum(sparse.eye_array(size, k=1 % size), graph)
        return sparse.csr_array(graph)


def check_places(X: Any, windows: Any) -> Places:
    if sparse.issparse(X):
        raise ValueError("X is sparse; a scan needs a dense array, such as X.toarray()")
    if hasattr(X, "get_data"):
        raise ValueError(f"X must be an array, so pass {type(X).__name__}.get_data()")
    x = np.asarray(numeric_cells(X) if hasattr(X, "columns") else X)
    x = x if x.dtype.kind in "biuf" else as_floats(x, "X")
    if 0 in x.shape:
        raise ValueError(f"X has shape {x.shape}, with an empty axis")
    if windows is None:
        if x.ndim < 3:
            raise ValueError(
                f"X has shape {x.shape}; expected (rows, columns, *places), or else "
                "(rows, columns) with windows, a list of columns for each place"
            )
        return Places(x)
    if x.ndim != 2:
        raise ValueError(f"X has shape {x.shape}; with windows it must be (rows, columns)")
    names = [str(name) for name in windows] if isinstance(windows, Mapping) else None
    if sparse.issparse(windows):
        if windows.shape[1] != x.shape[1]:
            raise ValueError(f"windows has {windows.shape[1]} columns, but X has {x.shape[1]}")
        rows = sparse.csr_array(sparse.csr_array(windows) != 0)
        windows = np.split(rows.indices, rows.indptr[1:-1])
    if isinstance(windows, str) or not np.iterable(windows):
        raise ValueError(f"windows must hold a list of columns for each place, not {windows!r}")
    labels = {name: place for place, name in enumerate(getattr(X, "columns", ()))}
    given = windows.items() if isinstance(windows, Mapping) else enumerate(windows)
    checked = [_check_window(name, window, x.shape[1], labels) for name, window in given]
    if not checked:
        raise ValueError("windows is empty; it needs a list of columns for each place")
    return Places(x, checked, names)


def _check_window(name: object, given: Any, columns: int, labels: dict[object, int]) -> Indices:
    given = range(columns)[given] if isinstance(given, slice) else given
    window = np.asarray(sorted(given) if isinstance(given, set | frozenset) else given)
    if window.ndim != 1:
        raise ValueError(f"window {name!r} must be a list of columns, not {given!r}")
    if window.dtype.kind == "b":
        if len(window) != columns:
            raise ValueError(
                f"window {name!r} has {len(window)} flags for {columns} columns; a mask needs one "
                "for each column"
            )
        window = np.flatnonzero(window)
    if not window.size:
        raise ValueError(f"window {name!r} is empty")
    if window.dtype.kind not in "iu":
        if unknown := [label for label in window.tolist() if label not in labels]:
            raise ValueError(f"window {name!r} names {unknown[0]!r}, which is not a column of X")
        window = np.array([labels[label] for label in window.tolist()])
    if window.min() < 0 or window.max() >= columns:
        outside = window[(window < 0) | (window >= columns)][0]
        raise ValueError(f"window {name!r} holds column {outside}; X has 0 to {columns - 1}")
    return window.astype(np.intp)


def check_adjacency(adjacency: Any, places: Places, across: bool) -> sparse.csr_array:
    """A symmetric graph of the places, or with `across` of the pairs of places."""
    if adjacency is not None and np.ndim(adjacency) != 2:
        raise ValueError("adjacency must be a square matrix, dense or sparse")
    graph = places.neighbours() if adjacency is None else sparse.csr_array(adjacency)
    count = places.count
    if graph.shape not in ((count, count), (count ** (1 + across),) * 2):
        raise ValueError(f"adjacency has shape {graph.shape}, but there are {count} places")
    graph = (graph != 0) + (graph != 0).T
    if across and graph.shape[0] == count:
        graph = sparse.kronsum(graph.astype(np.int8), graph.astype(np.int8)) != 0
    return sparse.csr_array(graph)
