"""Finding the units that no split may divide: the caller's groups, or each row with its copies."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse, sparray

from manyfit.base.batch import Codes, Floats, Table, Units
from manyfit.engine.chance import are_copies

_HASHED_COLUMNS = 16
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=_HASHED_COLUMNS, dtype=np.uint64) | 1
_LONG_TEXT = 30  # characters, from which a cell is a document and not a category


def units_of(table: Table) -> Units:
    """The units that were handed down with the table, or else those that its own rows show."""
    return table.units or table.derived(_own_units)


def with_units(table: Table, given: object = None) -> Table:
    """The table with its units fixed, so that no later change to x or y can lose them.

    `given` is X as the user passed it, which is read if it is not a table of numbers.
    """
    return replace(table, units=table.units or _own_units(table, given))


def _own_units(table: Table, given: object = None) -> Units:
    if table.groups is not None:
        return Units.of(table.groups, given=True)
    if table.is_stacked:
        return Units.alone(table.rows)
    x = table.x if table.columns or given is None else _as_codes(given)
    if not _may_repeat(x):
        return Units.alone(table.rows)
    if table.classes is not None:
        return Units.of(_copies(x, table.y))
    # Equal inputs may be a design's replicates, and only an equal target then shows a copy.
    by_inputs = _copies(x, None)
    by_target = _copies(np.column_stack([x, table.y.reshape(table.rows, -1)]), None)
    return Units.of(np.where(np.bincount(by_inputs)[by_inputs] > 1, by_inputs, by_target))


def _may_repeat(x: Floats) -> bool:
    """False if a hash of some columns tells all the rows apart, as in most tables it does."""
    some = x[:, :: -(-x.shape[1] // _HASHED_COLUMNS) or 1]
    bits = _canonical(some).view(np.uint64)
    hashes = np.sort((bits ^ (bits >> 32)) @ _MULTIPLIERS[: some.shape[1]])
    return bool(some.size and (hashes[1:] == hashes[:-1]).any())


def cell_hashes(x: Floats) -> NDArray[np.uint64]:
    """A number for each cell. Their sums over any columns are equal only for equal rows."""
    bits = _canonical(x).view(np.uint64)
    bits ^= bits >> 32
    bits *= _MULTIPLIERS[0] * (2 * np.arange(x.shape[1], dtype=np.uint64) + 1) ** 7
    return bits


def _canonical(x: Floats) -> Floats:
    """A copy in which equal values have equal bytes: one zero, and one NaN."""
    values = np.add(x, 0.0, order="C")
    values[np.isnan(values)] = np.nan
    return values


def equal_rows(x: Floats) -> Codes:
    """A number for each row, which is the same for equal rows."""
    as_bytes = _canonical(x).view(f"V{8 * x.shape[1]}")[:, 0]
    return np.unique(as_bytes, return_inverse=True)[1].astype(np.int32)


def _copies(x: Floats, labels: Codes | None) -> Codes:
    """Each row's first copy, which is the row itself if it has none."""
    point, rows = equal_rows(x), np.arange(len(x), dtype=np.int32)
    first = np.unique(point, return_index=True)[1].astype(np.int32)
    if len(first) == len(x):
        return rows
    columns = [values for values in _canonical(x[first].T) if len(np.unique(values)) > 1]
    if not columns:
        return rows
    return np.where(are_copies(columns, point, labels)[point], first[point], rows)


def _as_codes(given: Any) -> Floats:
    """Numbers that are equal where the cells of a sparse, textual or mixed table are."""
    import pandas as pd

    if issparse(given):
        return _sparse_codes(given)
    if not hasattr(given, "iloc"):
        given = np.asarray(given).reshape(given.shape[0], -1)
    columns = []
    for _, column in pd.DataFrame(given).items():
        if column.dtype.kind in "biuf":
            columns.append(column.to_numpy(np.float64, na_value=np.nan))
            continue
        codes, texts = pd.factorize(column.astype(str), use_na_sentinel=False)
        # Random numbers stand for documents, which like measurements do not recur by chance.
        is_prose = np.median([len(str(text)) for text in texts]) > _LONG_TEXT
        columns.append(np.random.default_rng(0).random(len(texts))[codes] if is_prose else codes)
    return np.array(columns, np.float64).reshape(-1, given.shape[0]).T


def _sparse_codes(given: sparray) -> Floats:
    """The table itself if it is narrow, or else random projections of its bands of columns."""
    bands = 64
    if given.shape[1] <= 4 * bands:
        return np.asarray(given.toarray(), np.float64)
    rows = given.tocoo(copy=True)
    rows.sum_duplicates()
    factors = np.random.default_rng(0).random(given.shape[1])
    cells = rows.row.astype(np.intp) * bands + rows.col.astype(np.intp) * bands // given.shape[1]
    sums = np.bincount(cells, rows.data * factors[rows.col], given.shape[0] * bands)
    return np.asarray(sums.reshape(-1, bands), np.float64)
