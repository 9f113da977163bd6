"""Reading new rows whose truth is known, on which to score a fitted model."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.base.batch import Values
from manyfit.base.text import counted, listed
from manyfit.files.categories import as_labels, settle_spellings
from manyfit.files.cells import Texts, packed, unpacked
from manyfit.files.columns import check_no_stray, read_numeric
from manyfit.files.dataset import USUAL_TARGETS
from manyfit.files.encoder import TableEncoder, category_key
from manyfit.files.grid import CellGrid, blaming, marks_in, name_key
from manyfit.files.identifiers import IDENTIFIER, numeric_identifier, text_identifier
from manyfit.files.new_rows import read_new_rows
from manyfit.files.numbers import means_missing, read_either
from manyfit.files.options import Layout
from manyfit.files.subjects import choose_subjects, named_rows


@dataclass(frozen=True, eq=False)
class KnownRows:
    frame: pd.DataFrame  # the model's columns under the model's names
    y: Values  # in the model's own labels
    groups: NDArray[np.str_] | None
    lines: NDArray[np.intp]
    source: str
    target_name: str
    groups_name: str | None
    notes: list[str]

    def entries(self, has_classes: bool) -> list[tuple[str, str]]:
        """What was read, as headings and sentences."""
        entries = [("Table", f"{self.source}: {counted(len(self.y), 'row')}")]
        sizes = (f"{label} ({n:,})" for label, n in sorted(Counter(self.y.tolist()).items()))
        entries.append(
            ("Classes", f"{self.target_name}: {listed(sizes, 20)}")
            if has_classes
            else ("Target", self.target_name)
        )
        if self.groups is not None:
            count = counted(len(set(self.groups)), "group")
            entries.append(("Groups", f"{self.groups_name} ({count})"))
        return entries + [("Note", note) for note in self.notes]


def read_known_rows(
    source: str | os.PathLike[str],
    encoder: TableEncoder,
    classes: Values | None,
    target: str | None = None,
    *,
    groups: str | None = None,
    ignore: Sequence[str] = (),
    spellings: str = "check",
    layout: Layout | None = None,
) -> KnownRows:
    """The columns of `encoder`, and among the others the truth and any groups.

    `classes` are the model's, or None for a regressor. A row without its truth is left out.
    """
    layout = layout or Layout()
    rows = read_new_rows(source, encoder, layout)
    columns = list(map(packed, rows.others.to_numpy(object).T))
    grid = CellGrid(list(rows.others), columns, rows.lines, None, rows.notes)
    with blaming(source):
        for option, name in (("--target", target), ("--groups", groups)):
            if name in encoder.columns:
                raise ValueError(f"{option} names {name!r}, which is one of the model's inputs")
        unused = {place for name in ignore for place in grid.matching(name, "--ignore")}
        place = (
            _find_target(grid, classes, unused) if target is None else grid.find(target, "--target")
        )
        if classes is None:
            y, known = _measurements(grid, place, encoder, layout)
        else:
            y, known = _labels(grid, place, classes, encoder, layout)
        if not known.any():
            raise ValueError(f"column {grid.names[place]!r} is empty")
        if (lines := grid.lines[~known]).size:
            left_out = counted(len(lines), "row")
            grid.notes.append(
                f"left out {left_out} with no {grid.names[place]}: line {listed(lines)}"
            )
        grid = grid.with_rows(known)
        groups, subjects = _subjects(grid, groups, {place, *unused}, spellings, layout)
    frame, name = rows.frame[known], grid.names[place]
    return KnownRows(
        frame, y[known], subjects, grid.lines, os.fspath(source), name, groups, grid.notes
    )


def _find_target(grid: CellGrid, classes: Values | None, unused: set[int]) -> int:
    """The column with a usual name, or else the one that holds the model's classes."""
    others = [place for place in range(len(grid.names)) if place not in unused]
    if not others:
        raise ValueError("the file has only the model's inputs, and no column of true values")
    places = [place for place in others if name_key(grid.names[place]) in USUAL_TARGETS]
    if not places and classes is not None:
        keys = set(map(category_key, classes.tolist()))
        shares = {place: _share_among(grid.cells(place), keys) for place in others}
        # Failing that, one with few of them is taken, so that its other values are named.
        places = [p for p in others if shares[p] > 0.5] or [p for p in others if shares[p]]
    if len(places := places or others) != 1:
        raise ValueError(
            "name the column of true values with --target; the columns are "
            f"{listed(grid.names, 20)}"
        )
    if f"{grid.names[places[0]]} (2)" in grid.names:
        raise ValueError(f"two columns are named {grid.names[places[0]]!r}; rename one")
    return places[0]


def _share_among(cells: Texts, keys: set[str]) -> float:
    counts = Counter(text for text in cells[:: 1 + len(cells) // 200] if text)
    known = sum(count for text, count in counts.items() if category_key(text) in keys)
    return known / max(counts.total(), 1)


def _labels(
    grid: CellGrid, place: int, classes: Values, encoder: TableEncoder, layout: Layout
) -> tuple[Values, Values]:
    """Classes are matched as a model's categories are, so "Sick" is sick and 1.0 is 1."""
    name, cells, levels = grid.names[place], grid.cells(place), list(map(str, classes.tolist()))
    marks = marks_in(name, [mark for mark in layout.missing if "*=" not in mark])
    decimal = layout.decimal or encoder.decimal
    codes = TableEncoder({name: levels}, decimal=decimal).category_codes(name, cells)
    codes[pd.Index(cells, object).isin(marks)] = -1
    if unseen := [t for t in dict.fromkeys(cells[codes < 0]) if not means_missing(t, marks)]:
        raise ValueError(
            f"column {name!r} has {listed(map(repr, unseen))} (first on line "
            f"{grid.lines[np.argmax(cells == unseen[0])]}), which the model never saw; its classes "
            f"are {listed(levels, 20)}. To leave such rows out, name the text with --missing"
        )
    return classes[codes], codes >= 0


def _measurements(
    grid: CellGrid, place: int, encoder: TableEncoder, layout: Layout
) -> tuple[Values, Values]:
    reading = read_numeric(grid, [place], layout, encoder.decimal)[0][place]
    check_no_stray(grid, place, reading.stray)
    return reading.values, ~np.isnan(reading.values)


def _subjects(
    grid: CellGrid, name: str | None, taken: set[int], spellings: str, layout: Layout
) -> tuple[str | None, NDArray[np.str_] | None]:
    """The named column or else, as for training, an identifier that repeats."""
    if name is not None:
        cells = grid.cells(place := grid.find(name, "--groups"))
        if place in taken:
            raise ValueError(f"--groups names {name!r}, which is the target or is ignored")
        if (empty := grid.lines[cells == ""]).size:
            raise ValueError(
                f"column {name!r} is empty on line {listed(empty)}, but every row needs a group"
            )
    else:
        identifiers = {
            each: named_rows(grid.cells(place), marks_in(each, layout.missing))
            for place, each in enumerate(grid.names)
            if place not in taken and _is_identifier(each, grid.columns[place])
        }
        if (name := choose_subjects(identifiers)) is None:
            return None, None
        grid.notes.append(
            f"{name!r} repeats, so rows that share it are treated as one group; --ignore it to "
            "undo that"
        )
        cells = identifiers[name]
    return name, as_labels(settle_spellings(cells, name, grid.lines, spellings))


def _is_identifier(name: str, column: str) -> bool:
    reading = read_either(column)
    if reading.numeric and not np.isnan(reading.values).all():
        return numeric_identifier(name, reading, column) == IDENTIFIER
    cells = unpacked(column)
    return text_identifier(name, cells[cells != ""]) == IDENTIFIER
