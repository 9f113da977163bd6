"""Deciding what each column is: numbers, categories, an identifier, or of no use."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.base.text import listed
from manyfit.files import identifiers, numbers
from manyfit.files.audit import Column
from manyfit.files.categories import settle_spellings
from manyfit.files.cells import Texts
from manyfit.files.encoder import TableEncoder
from manyfit.files.grid import CellGrid, marks_in
from manyfit.files.numbers import Reading, find_decimal, looks_numeric, read_numbers
from manyfit.files.options import Layout


def read_numeric(
    grid: CellGrid, places: list[int], layout: Layout, expected: str = "."
) -> tuple[dict[int, Reading], str]:
    """These columns as numbers, and the decimal mark that they share."""
    doubt_points = grid.delimiter == ";" or (expected == "," and grid.delimiter is not None)
    columns = [grid.columns[place] for place in places]
    mark = layout.decimal or "."
    if not layout.decimal and (doubt_points or any("," in column for column in columns)):
        mark = find_decimal(columns, grid.lines, doubt_points)
    missing = {place: marks_in(grid.names[place], layout.missing) for place in places}
    return {p: read_numbers(grid.columns[p], mark, missing[p]) for p in places}, mark


def typed_frame(values: Mapping[str, NDArray[np.generic]]) -> pd.DataFrame:
    """Text is kept as objects, in which None stays apart from NaN."""
    texts = {name: pd.Series(c, dtype=object) for name, c in values.items() if c.dtype == object}
    return pd.DataFrame({**values, **texts})


def read_features(
    grid: CellGrid, given: Mapping[int, str], layout: Layout, spellings: str
) -> tuple[list[Column], pd.DataFrame, TableEncoder]:
    """Every column's fate, the features and their encoder. `given` has the user's roles."""
    places = [p for p in range(len(grid.names)) if given.get(p, "numeric") == "numeric"]
    readings, decimal = read_numeric(grid, places, layout)
    readings = {place: r for place, r in readings.items() if r.numeric or place in given}
    # NA may be North America, unless this file also writes it among numbers.
    markers = {*numbers.NEVER_CATEGORIES, *layout.missing}
    markers.update(m for r in readings.values() for m in r.markers if numbers.rarely_a_category(m))
    columns, values = [], dict[str, NDArray[np.generic]]()
    for place, name in enumerate(grid.names):
        role, reading = given.get(place), readings.get(place)
        if role not in (None, "numeric", "categorical"):
            column = Column(name, "unused", "ignored") if role == "ignore" else Column(name, role)
        elif not role and name == f"column_{place + 1}" and np.mean(grid.cells(place) == "") > 0.5:
            column = Column(name, "unused", "no name")  # These are notes in the margin.
        elif reading and (role or not _is_ticked_box(grid, place, reading)):
            column, values[name] = _numeric_column(grid, place, reading, bool(role)), reading.values
        else:
            column, values[name] = _text_column(grid, place, markers, spellings, bool(role))
        columns.append(column)
    if not (levels := {c.name: list(c.categories) or None for c in columns if c.is_feature}):
        reasons = listed(f"{c.name} ({c.remark or c.role})" for c in columns)
        raise ValueError(f"no column is left to learn from: {reasons}")
    units = {grid.names[p]: r.unit for p, r in readings.items() if r.unit and columns[p].is_feature}
    frame = typed_frame({name: values[name] for name in levels})
    return columns, frame, TableEncoder(levels, sorted(markers), units, decimal)


def _is_ticked_box(grid: CellGrid, place: int, reading: Reading) -> bool:
    """Imputed as numbers, ones and blanks would be a constant."""
    only_ones = "" in reading.markers and not (abs(reading.values - 1) > 0).any()
    return only_ones and set(grid.cells(place)) == {"", "1"}


def check_no_stray(grid: CellGrid, place: int, stray: NDArray[np.bool_], remedy: str = "") -> None:
    if (rows := np.flatnonzero(stray)).size:
        name, text, line = grid.names[place], grid.cells(place)[rows[0]], grid.lines[rows[0]]
        others = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        advice = f"correct it, or name it with --missing if it means no value{remedy}"
        if looks_numeric(text):
            advice = "write its numbers in one way, or check --decimal"
        found = f"line {line} has {text[:60]!r}{others}"
        raise ValueError(f"column {name!r} holds numbers, but {found}; {advice}")


def _numeric_column(grid: CellGrid, place: int, reading: Reading, forced: bool) -> Column:
    name, text, known = grid.names[place], grid.columns[place], ~np.isnan(reading.values)
    if not forced and known.any() and (why := identifiers.numeric_identifier(name, reading, text)):
        return Column(name, "identifier", why)
    check_no_stray(grid, place, reading.stray, "; or name it with --categorical or --ignore")
    if not known.any() or not np.ptp(reading.values[known]):
        return Column(name, "unused", "constant" if known.any() else "empty")
    remark = {"": "", "%": "percentages, as fractions"}.get(reading.unit, f"in {reading.unit}")
    return Column(name, "numeric", remark, int((~known).sum()))


def _text_column(
    grid: CellGrid, place: int, markers: Collection[str], spellings: str, forced: bool
) -> tuple[Column, Texts]:
    name, cells = grid.names[place], grid.cells(place)
    absent = pd.Index(cells, object).isin(marks_in(name, markers))
    if not forced and (why := identifiers.text_identifier(name, cells[~absent])):
        return Column(name, "identifier", why), cells
    cells[~absent] = settle_spellings(cells[~absent], name, grid.lines[~absent], spellings)
    levels = sorted(set(cells[~absent]))
    if len(levels) == 1 and (cells == "").any():  # For a ticked box, a blank is the other answer.
        cells[absent], absent[:] = "", False
        levels.insert(0, "")
    if len(levels) < 2:
        return Column(name, "unused", "constant" if levels else "empty"), cells
    cells[absent] = None
    return Column(name, "categorical", "", int(absent.sum()), tuple(levels)), cells
