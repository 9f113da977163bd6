"""Reading rows to classify, in the terms of the table that a model was trained on."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.base.text import counted, listed
from manyfit.files.columns import decimal_mark, read_numeric, typed_frame
from manyfit.files.dataset import open_grid
from manyfit.files.encoder import TableEncoder, category_codes
from manyfit.files.grid import Grid, blaming
from manyfit.files.numbers import Reading, check_no_stray, means_missing
from manyfit.files.options import Layout


@dataclass(frozen=True, eq=False)
class NewRows:
    frame: pd.DataFrame  # the model's columns under the model's names
    others: pd.DataFrame  # the file's other columns as written, identifiers among them
    lines: NDArray[np.intp]
    notes: list[str]


def read_new_rows(
    source: str | os.PathLike[str], encoder: TableEncoder, layout: Layout | None = None
) -> NewRows:
    """Every row of a file, in order, with its columns matched by name to those of `encoder`."""
    layout = layout or Layout()
    layout = replace(layout, missing=[*layout.missing, *encoder.missing])
    with blaming(source):
        grid = open_grid(source, layout)
        places = _match(grid, list(encoder.columns))
        numeric = [places[name] for name, levels in encoder.columns.items() if levels is None]
        decimal = decimal_mark(grid, numeric, layout, encoder.decimal)
        readings = read_numeric(grid, numeric, layout, decimal)
        values = {
            name: _numbers(grid, place, readings[place], (encoder.units or {}).get(name, ""))
            if (levels := encoder.columns[name]) is None
            else _categories(grid, place, list(levels), layout)
            for name, place in places.items()
        }
    gaps = {name: int(pd.isna(column).sum()) for name, column in values.items()}
    if imputed := [f"{name} ({counted(n, 'cell')})" for name, n in gaps.items() if n]:
        grid.notes.append(f"missing cells: {listed(imputed)}")
    frame = typed_frame(values)
    if (blank := grid.lines[frame.isna().all(axis="columns")]).size:
        grid.notes.append(f"line {listed(blank)} has no value to go by, so its answer is a guess")
    if empty := _empty_lines(grid):
        grid.notes.append(f"no row on line {listed(empty)}")
    rest = sorted(set(range(len(grid.names))) - set(places.values()))
    others = pd.DataFrame(grid.cells[:, rest], columns=[grid.names[p] for p in rest], dtype=object)
    return NewRows(frame, others, grid.lines, grid.notes)


def _empty_lines(grid: Grid) -> list[int]:
    """Those between rows, which whoever pastes the answers beside the file must know about."""
    lines, empty = grid.lines.tolist(), []
    for row in np.flatnonzero(np.diff(lines) > 1):
        last = lines[row] + "".join(grid.cells[row]).count("\n")
        empty += list(range(last + 1, lines[row + 1]))
    return empty


def _match(grid: Grid, names: list[str]) -> dict[str, int]:
    found = {name: grid.look_up(name) for name in names}
    exact = {
        place for name, place in found.items() if place is not None and grid.names[place] == name
    }
    places = {
        name: place
        for name, place in found.items()
        if place is not None and (grid.names[place] == name or place not in exact)
    }
    if absent := [name for name in names if name not in places]:
        raise ValueError(
            f"the model needs the column {listed(map(repr, absent))}; "
            f"the file has {listed(grid.names, 20)}"
        )
    return places


def _numbers(grid: Grid, place: int, reading: Reading, unit: str) -> NDArray[np.float64]:
    name = grid.names[place]
    check_no_stray(reading, name, grid.cells[:, place], grid.lines, "")
    if (
        reading.unit != unit
        and (reading.unit or unit == "%")
        and not np.isnan(reading.values).all()
    ):
        raise ValueError(
            f"column {name!r} is in {reading.unit or 'bare numbers'}, but the model was trained "
            f"on {unit or 'bare numbers'}; write it in the same way"
        )
    return reading.values


def _categories(grid: Grid, place: int, levels: list[str], layout: Layout) -> NDArray[Any]:
    cells = grid.cells[:, place].copy()
    unknown = category_codes(cells, levels) < 0
    unseen = {t for t in cells[unknown] if not means_missing(t, layout.missing)}
    if unseen:
        grid.notes.append(
            f"column {grid.names[place]!r} has {listed(map(repr, sorted(unseen)))}, which the "
            "model never saw; treated as missing"
        )
    cells[unknown] = None
    return cells
