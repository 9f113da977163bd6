"""Deciding what each column is: numbers, categories, an identifier, or of no use."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.files.audit import Column
from manyfit.files.categories import settle_spellings
from manyfit.files.grid import Grid
from manyfit.files.identifiers import check_leading_column, numeric_identifier, text_identifier
from manyfit.files.numbers import (
    NEVER_CATEGORIES,
    Reading,
    check_no_stray,
    find_decimal,
    rarely_a_category,
    read_columns,
)
from manyfit.files.options import Layout


class Features(NamedTuple):
    columns: dict[int, Column]  # by place in the grid
    values: dict[str, NDArray[Any]]
    markers: set[str]  # what means "no value" in a column of categories
    units: dict[str, str]
    decimal: str


def decimal_mark(grid: Grid, places: list[int], layout: Layout, expected: str = ".") -> str:
    doubt = grid.delimiter == ";" or (expected == "," and grid.delimiter is not None)
    return layout.decimal or find_decimal(
        grid.cells.take(places, 1), grid.lines, doubt_points=doubt
    )


def read_numeric(
    grid: Grid, places: list[int], layout: Layout, decimal: str = ""
) -> dict[int, Reading]:
    decimal = decimal or decimal_mark(grid, places, layout)
    return read_columns(grid.cells, places, decimal, layout.missing)


def typed_frame(values: Mapping[str, NDArray[Any]]) -> pd.DataFrame:
    """Built from one block of numbers, which for thousands of columns is far quicker."""
    numeric = {name: column for name, column in values.items() if column.dtype != object}
    text = pd.DataFrame(
        {name: c for name, c in values.items() if name not in numeric}, dtype=object
    )
    if not numeric:
        return text
    numbers = pd.DataFrame(np.column_stack(list(numeric.values())), columns=list(numeric))
    return numbers if text.empty else pd.concat([numbers, text], axis=1)[list(values)]


def read_features(
    grid: Grid, kinds: Mapping[int, str | None], layout: Layout, spellings: str
) -> Features:
    """`kinds` holds the candidate columns, each with the kind that the user gave it, or None."""
    places = [p for p, kind in kinds.items() if kind != "categorical"]
    decimal = decimal_mark(grid, places, layout)
    readings = read_numeric(grid, places, layout, decimal)
    readings = {place: r for place, r in readings.items() if r.numeric or kinds[place]}
    # NA may be North America, unless this file also writes it among numbers.
    markers = {*NEVER_CATEGORIES, *layout.missing}
    markers.update(m for r in readings.values() for m in r.markers if rarely_a_category(m))
    features = Features({}, {}, markers, {}, decimal)
    for place, kind in kinds.items():
        if not kind and _is_margin_note(grid, place):
            column, values = Column(grid.names[place], "unused", "no name"), grid.cells[:, place]
        elif place in readings and (kind or not _is_ticked(grid.cells[:, place])):
            column, values = _numeric_column(grid, place, readings[place], forced=bool(kind))
        else:
            column, values = _text_column(grid, place, markers, spellings, forced=bool(kind))
        features.columns[place] = column
        if column.is_feature:
            features.values[column.name] = values
        if column.role == "numeric" and readings[place].unit:
            features.units[column.name] = readings[place].unit
    return features


def _is_margin_note(grid: Grid, place: int) -> bool:
    unnamed = grid.names[place] == f"column_{place + 1}"
    return unnamed and bool(np.mean(grid.cells[:, place] == "") > 0.5)


def _is_ticked(cells: NDArray[np.object_]) -> bool:
    """Ones and blanks. Imputed as numbers they would be a constant."""
    return cells[0] in ("", "1") and set(cells) == {"", "1"}


def _numeric_column(
    grid: Grid, place: int, reading: Reading, *, forced: bool
) -> tuple[Column, NDArray[Any]]:
    name, cells, values = grid.names[place], grid.cells[:, place], reading.values
    present = values[np.isfinite(values)]
    if not forced and present.size and (why := numeric_identifier(name, values, cells)):
        return Column(name, "identifier", why), values
    remedy = "; or name the column with --categorical or --ignore"
    check_no_stray(reading, name, cells, grid.lines, remedy)
    if not present.size or present.min() == present.max():
        return Column(name, "unused", "constant" if present.size else "empty"), values
    remark = check_leading_column(name, values) if place == 0 and not forced else ""
    if reading.unit:
        remark = "percentages, as fractions" if reading.unit == "%" else f"in {reading.unit}"
    return Column(name, "numeric", remark, len(values) - len(present)), values


def _text_column(
    grid: Grid, place: int, markers: Collection[str], spellings: str, *, forced: bool
) -> tuple[Column, NDArray[Any]]:
    name, cells = grid.names[place], grid.cells[:, place].copy()
    absent = np.array([text in markers for text in cells])
    levels = sorted(set(cells[~absent]))
    if len(levels) > 1 and not forced and (why := text_identifier(name, levels, (~absent).sum())):
        return Column(name, "identifier", why), cells
    cells[~absent] = settle_spellings(cells[~absent], name, grid.lines[~absent], spellings)
    levels = sorted(set(cells[~absent]))
    if (
        len(levels) == 1 and (cells == "").any()
    ):  # ticked or left blank: the blank is the other answer
        cells[absent], absent[:] = "", False
        levels.insert(0, "")
    if len(levels) < 2:
        return Column(name, "unused", "constant" if levels else "empty"), cells
    cells[absent] = None
    return Column(name, "categorical", "", int(absent.sum()), tuple(levels)), cells
