"""Reading rows to classify, in the terms of the table that a model was trained on."""

import os
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.base.text import counted, listed
from manyfit.files.cells import Texts, unpacked
from manyfit.files.columns import check_no_stray, read_numeric, typed_frame
from manyfit.files.dataset import open_grid
from manyfit.files.encoder import TableEncoder
from manyfit.files.grid import CellGrid, blaming, marks_in
from manyfit.files.numbers import means_missing
from manyfit.files.options import Layout


@dataclass(frozen=True, eq=False)
class NewRows:
    """The rows that `read_new_rows` has read, ready for a fitted model.

    Attributes
    ----------
    frame : DataFrame
        The columns that the model needs, under the names that it was trained with.
    others : DataFrame
        The file's other columns as they were written, such as identifiers.
    lines : ndarray of shape (n_rows,)
        Each row's line number in the file.
    notes : list of str
        Anything unusual, such as missing cells or unknown categories.

    Examples
    --------
    >>> from manyfit.files import read_new_rows, read_table
    >>> rows = read_new_rows("iris", read_table("iris").encoder)
    >>> rows.frame.shape, list(rows.others)
    ((150, 4), ['class'])
    """

    frame: pd.DataFrame
    others: pd.DataFrame
    lines: NDArray[np.intp]
    notes: list[str]


def read_new_rows(
    source: str | os.PathLike[str], encoder: TableEncoder, layout: Layout | None = None
) -> NewRows:
    """Read a file of rows to predict, in the same way as the training file was read.

    Columns are matched by name, so their order does not matter. Every row is kept, in order.

    Parameters
    ----------
    source : path or str
        A CSV, TSV or xlsx file, or a name in `BUILT_IN`.
    encoder : TableEncoder
        The training table's encoder. It is the first step of a model from ``manyfit fit``.
    layout : Layout, optional
        How the file is written, where that cannot be detected.

    Returns
    -------
    NewRows
        The rows. Pass its ``frame`` to a Pipeline that starts with ``encoder``.

    Examples
    --------
    >>> import manyfit as mf
    >>> from manyfit.files import read_new_rows, read_table
    >>> from sklearn.pipeline import make_pipeline
    >>> data = read_table("iris")
    >>> model = make_pipeline(data.encoder, mf.LinearDiscriminant()).fit(data.frame, data.y)
    >>> data.frame[::50].to_csv("new.csv", index=False)
    >>> model.predict(read_new_rows("new.csv", data.encoder).frame).tolist()
    ['setosa', 'versicolor', 'virginica']
    """
    layout = layout or Layout()
    with blaming(source):
        grid = open_grid(source, layout)
        layout = replace(layout, missing=[*layout.missing, *encoder.missing])
        places = _match(grid, list(encoder.columns))
        numeric = [places[name] for name, levels in encoder.columns.items() if levels is None]
        readings, _ = read_numeric(grid, numeric, layout, encoder.decimal)
        values = dict[str, NDArray[np.generic]]()
        for name, place in places.items():
            if reading := readings.get(place):
                check_no_stray(grid, place, reading.stray)
                values[name] = encoder.in_training_unit(name, reading)
            else:
                values[name] = _categories(grid, place, name, encoder, layout)
    gaps = {name: int(pd.isna(column).sum()) for name, column in values.items()}
    if imputed := [f"{name} ({counted(n, 'cell')})" for name, n in gaps.items() if n]:
        grid.notes.append(f"missing cells were filled with the training mean: {listed(imputed)}")
    frame = typed_frame(values)
    if (blank := grid.lines[frame.isna().all(axis="columns")]).size:
        grid.notes.append(
            f"line {listed(blank)} has none of the model's inputs, so its prediction is only a "
            "guess"
        )
    # Whoever pastes the answers beside the file must know about empty lines between its rows.
    rows = np.flatnonzero(np.diff(grid.lines) > 1)
    ends = grid.lines[rows]
    for cells in (unpacked(column) for column in grid.columns if "\n" in column):
        ends += np.array([text.count("\n") for text in cells[rows]], int)
    if empty := list(chain.from_iterable(map(range, ends + 1, grid.lines[rows + 1]))):
        grid.notes.append(
            f"line {listed(empty)} is empty or was skipped, so it has no row in the output"
        )
    rest = sorted(set(range(len(grid.names))) - set(places.values()))
    texts = np.array([grid.cells(p) for p in rest], object).reshape(len(rest), len(grid.lines))
    others = pd.DataFrame(texts.T, columns=[grid.names[p] for p in rest], dtype=object)
    return NewRows(frame, others, grid.lines, grid.notes)


def _match(grid: CellGrid, names: list[str]) -> dict[str, int]:
    found = {name: place for name in names if (place := grid.look_up(name)) is not None}
    exact = {place for name, place in found.items() if grid.names[place] == name}
    places = {name: p for name, p in found.items() if grid.names[p] == name or p not in exact}
    if absent := [name for name in names if name not in places]:
        needed, names = listed(map(repr, absent)), grid.names
        raise ValueError(f"the model needs the column {needed}; the file has {listed(names, 20)}")
    return places


def _categories(
    grid: CellGrid, place: int, name: str, encoder: TableEncoder, layout: Layout
) -> Texts:
    cells, marks = grid.cells(place), marks_in(name, layout.missing)
    unknown = encoder.category_codes(name, cells) < 0
    if unseen := sorted({text for text in cells[unknown] if not means_missing(text, marks)}):
        note = f"column {name!r} has {listed(map(repr, unseen))}, which the model never saw"
        grid.notes.append(f"{note}; treated as missing")
    return np.where(unknown, np.array(None), cells)
