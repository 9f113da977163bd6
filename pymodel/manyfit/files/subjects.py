"""Which identifier groups the rows. A subject on both sides of a split flatters every model."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from manyfit.files.audit import Column
from manyfit.files.cells import Texts, packed
from manyfit.files.grid import CellGrid, marks_in
from manyfit.files.identifiers import FEW, IDENTIFIER, MANY_TEXTS
from manyfit.files.leaks import ColumnTests
from manyfit.files.numbers import means_missing


def find_subjects(
    grid: CellGrid, columns: list[Column], evidence: ColumnTests, missing: Collection[str]
) -> str | None:
    """The column that groups the rows, if any. Its gaps in the grid are filled with names."""
    identifiers = {}
    for place, column in enumerate(columns):
        if column.remark in (IDENTIFIER, MANY_TEXTS):
            cells = named_rows(grid.cells(place), marks_in(column.name, missing))
            grid.columns[place] = packed(cells)
            likely = column.remark == IDENTIFIER or evidence.doubt(column.name, cells)
            if likely and not np.array_equal(pd.factorize(cells)[0], evidence.classes):
                identifiers[column.name] = cells
    return choose_subjects(identifiers)


def named_rows(cells: Texts, missing: Collection[str]) -> Texts:
    """An identifier's cells, with a name of its own for each row that has none."""
    names = [f"(row {n})" if means_missing(t, missing) else t for n, t in enumerate(cells, 1)]
    return np.array(names, object)


def choose_subjects(identifiers: Mapping[str, Texts]) -> str | None:
    """Of the identifiers that repeat, the one that keeps the others' rows together as well."""
    codes = {name: pd.factorize(cells)[0] for name, cells in identifiers.items()}
    if not (repeated := [name for name in codes if codes[name].max() + 1 < len(codes[name])]):
        return None
    name, *rivals = sorted(repeated, key=lambda name: codes[name].max())
    sizes, rows = np.bincount(codes[name]), len(codes[name])
    for rival in rivals:
        pairs = len(pd.unique(codes[rival] * rows + codes[name]))
        # A few sites hold their patients together too, but to test on new sites asks more.
        if pairs > codes[rival].max() + 1 or len(sizes) < min(FEW, pairs):
            raise ValueError(
                f"both {name!r} and {rival!r} are identifiers that repeat, and they group the rows "
                "differently; name the one that identifies subjects with --groups, or leave one "
                "out with --ignore"
            )
    if 2 * sizes.max() >= rows or sizes.max() > max(FEW, 0.2 * rows, 1.5 * sizes.mean()):
        raise ValueError(
            f"column {name!r} looks like an identifier, but {sizes.max():,} of the {rows:,} rows "
            f"share {identifiers[name][codes[name] == sizes.argmax()][0]!r}; name it with --groups "
            "if it identifies subjects, with --categorical if it is a category such as a job "
            "code, or with --ignore to leave it out"
        )
    return name
