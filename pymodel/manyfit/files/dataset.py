"""Reading a table for training: features, labels, groups and the audit."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from manyfit.base.text import counted, listed
from manyfit.base.validation import check_option
from manyfit.files.audit import Audit, Column
from manyfit.files.categories import SPELLINGS, as_labels, settle_spellings
from manyfit.files.cells import BETWEEN, holds, packed
from manyfit.files.columns import check_no_stray, read_features, read_numeric
from manyfit.files.encoder import TableEncoder
from manyfit.files.grid import CellGrid, blaming, marks_in, name_key, read_grid
from manyfit.files.leaks import ColumnTests
from manyfit.files.numbers import NEVER_CATEGORIES, rarely_a_category, read_either
from manyfit.files.options import Layout
from manyfit.files.subjects import find_subjects

BUILT_IN = ("wine", "iris", "breast_cancer", "digits")
USUAL_TARGETS = ("class", "target", "label")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A table that `read_table` has read, ready for `manyfit.evaluate`. It prints as its audit.

    Attributes
    ----------
    X : DataFrame
        The features as numbers, with categories one-hot encoded and NaN for a missing cell.
    y : ndarray of shape (n_rows,)
        The class labels as text, or the numeric targets.
    groups : ndarray of shape (n_rows,) or None
        Each row's group, to pass on as ``groups=``.
    lines : ndarray of shape (n_rows,)
        Each row's line number in the file.
    frame : DataFrame
        The columns in use, before they were encoded.
    encoder : TableEncoder
        The step that turns ``frame`` into ``X``. It is not fitted.
    audit : Audit
        What became of every column.
    sets : ndarray of shape (n_rows,) or None
        Each row's data set, if ``by`` was given.

    Examples
    --------
    >>> from manyfit.files import read_table
    >>> data = read_table("wine")
    >>> data.X.shape, str(data.y[0]), data.groups
    ((178, 13), 'class_0', None)
    """

    X: pd.DataFrame
    y: NDArray[Any]
    groups: NDArray[np.str_] | None
    lines: NDArray[np.intp]
    frame: pd.DataFrame
    encoder: TableEncoder
    audit: Audit
    sets: NDArray[np.str_] | None = None

    def __repr__(self) -> str:
        return str(self.audit)

    def prepare(self, model: Any) -> Any:
        """Put an imputer in front of a model, if the table has missing cells.

        As a step of a Pipeline, the imputer learns its means from each training set alone. It
        passes the columns' names on to manyfit's own models.

        Parameters
        ----------
        model : estimator or Pipeline
            The model to evaluate on ``X``.

        Returns
        -------
        estimator or Pipeline
            A Pipeline that starts with the imputer, or the model itself if no cell is missing.
        """
        if not any(column.missing for column in self.audit.columns):
            return model
        from sklearn.impute import SimpleImputer

        from manyfit.models.real_fits import is_ours

        steps = model.steps if isinstance(model, Pipeline) else [("model", model)]
        imputer = SimpleImputer(keep_empty_features=True)
        # Other libraries' models are refitted one at a time, and a DataFrame would slow each fit.
        if is_ours(type(steps[-1][1])):
            imputer.set_output(transform="pandas")
        return Pipeline([("impute", imputer), *steps])


def read_table(
    source: str | os.PathLike[str],
    target: str | None = None,
    *,
    groups: str | None = None,
    by: str | None = None,
    ignore: Sequence[str] = (),
    numeric: Sequence[str] = (),
    categorical: Sequence[str] = (),
    spellings: str = "check",
    numeric_target: bool | None = False,
    layout: Layout | None = None,
) -> Dataset:
    """Read a spreadsheet or a CSV file as a table to train on.

    Numbers, categories, identifiers and missing cells are recognised, and the result's ``audit``
    says what became of every column. Where a file is ambiguous, or a column seems to give the
    target away, reading stops with a message. :doc:`/docs/files` gives the rules. The messages name
    the command line's options, such as ``--ignore``, which are the arguments of the same name here
    or in `Layout`.

    Parameters
    ----------
    source : path or str
        A CSV, TSV or xlsx file, or a name in `BUILT_IN`, such as "wine".
    target : str, optional
        The column to predict. By default it is the column named "class", "target" or "label", or
        else the only column of repeated text.
    groups : str, optional
        A column, such as the patient, whose rows must be held out together. By default an
        identifier that repeats is used.
    by : str, optional
        A column that says which of several data sets each row belongs to.
    ignore : sequence of str, default=()
        Columns to leave out. Here and in the next two arguments, ``*`` matches any text.
    numeric : sequence of str, default=()
        Columns to read as numbers.
    categorical : sequence of str, default=()
        Columns to read as categories, even if they hold numbers.
    spellings : {"check", "merge", "keep"}, default="check"
        What to do with spellings such as "Male" beside "male": stop with a message, make them one
        category, or keep them apart.
    numeric_target : bool or None, default=False
        Whether a target of numbers is a quantity for regression and not a set of classes. None
        decides from its values.
    layout : Layout, optional
        The file's encoding, delimiter, sheet and so on, where they cannot be detected.

    Returns
    -------
    Dataset
        The encoded table ``X``, the targets ``y``, any ``groups``, and the ``audit``.

    Examples
    --------
    >>> import manyfit as mf
    >>> from manyfit.files import read_table
    >>> data = read_table("iris")
    >>> data.X.shape, data.audit.classes
    ((150, 4), {'setosa': 50, 'versicolor': 50, 'virginica': 50})
    >>> model = data.prepare(mf.LinearDiscriminant())
    >>> round(mf.evaluate(model, data.X, data.y, groups=data.groups).error, 2)
    0.02
    """
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"read_table takes a file's path, not a {type(source).__name__}; to read a DataFrame, "
            'first save it with to_csv("table.csv", index=False)'
        )
    check_option("spellings", spellings, SPELLINGS)
    layout = layout or Layout()
    with blaming(source):
        grid = open_grid(source, layout)
        place = _find_target(grid, target)
        named = {"groups": groups, "by": by, "ignore": ignore, "numeric": numeric}
        given = _given_roles(grid, place, **named, categorical=categorical)
        grid = _labelled_rows(grid, place, layout)
        forced = given.get(place) == "categorical"
        is_measured = numeric_target or given.get(place) == "numeric"
        if numeric_target is None and not is_measured:
            is_measured = _has_too_many_values(grid.columns[place])
        measured = _measurements(grid, place, layout) if is_measured and not forced else None
        if measured is None and given.get(place) == "numeric":
            raise ValueError(f"--numeric names the target {grid.names[place]!r}, which holds text")
        y: NDArray[Any] = _labels(grid, place, spellings, forced) if measured is None else measured
        columns, frame, encoder = read_features(grid, given | {place: "target"}, layout, spellings)
        evidence = ColumnTests(frame, pd.Series(y))
        if not groups and (groups := find_subjects(grid, columns, evidence, layout.missing)):
            grid.notes.append(
                f"{groups!r} repeats, so rows that share it are treated as one group; --ignore it "
                "to undo that"
            )
        subjects = _parts(grid, columns, groups, "groups", spellings) if groups else None
        sets = _parts(grid, columns, by, "by", spellings) if by else None
        evidence.check(frame, {grid.names[p] for p in given}, subjects)
        X = encoder.encode(frame)
    classes = dict(sorted(Counter(y.tolist()).items())) if y.dtype.kind == "U" else {}
    audit = Audit(os.fspath(source), len(y), classes, columns, X.shape[1], grid.notes)
    return Dataset(X, y, subjects, grid.lines, frame, encoder, audit, sets)


def open_grid(source: str | os.PathLike[str], layout: Layout) -> CellGrid:
    if not (path := Path(source)).exists() and source not in BUILT_IN:
        raise ValueError(f"there is no such file; the built-in tables are {listed(BUILT_IN)}")
    built_in = source in BUILT_IN and not path.is_file()
    grid = _built_in(str(source)) if built_in else read_grid(path, layout)
    for mark in layout.missing:
        columns = mark.rpartition("=")[0]
        if columns.strip("<>") and not any(holds(column, mark) for column in grid.columns):
            grid.matching(columns, "--missing")
    return grid


def _built_in(name: str) -> CellGrid:
    from sklearn import datasets

    table = getattr(datasets, f"load_{name}")()
    cells = np.column_stack([table.data.astype(str), table.target_names[table.target]])
    names = [*map(str, table.feature_names), "class"]
    return CellGrid(names, list(map(packed, cells.T.tolist())), np.arange(len(cells)) + 1, ",", [])


def _find_target(grid: CellGrid, target: str | None) -> int:
    usual = [p for p, name in enumerate(grid.names) if name_key(name) in USUAL_TARGETS]
    places = usual if target is None else [grid.find(target, "--target")]
    places = places or [p for p, column in enumerate(grid.columns) if _like_labels(column)]
    if len(places) != 1:
        raise ValueError(
            f"name the column to predict with --target; the columns are {listed(grid.names, 20)}"
        )
    if f"{grid.names[places[0]]} (2)" in grid.names:
        raise ValueError(f"two columns are named {grid.names[places[0]]!r}; rename one")
    return places[0]


def _like_labels(column: str) -> bool:
    cells = column.split(BETWEEN, 200)[:200]
    return 0 < 2 * len(set(cells) - {""}) <= len(cells) and not read_either(packed(cells)).numeric


def _given_roles(grid: CellGrid, target: int, **named: Sequence[str] | None) -> dict[int, str]:
    """Each named column's role. The target can be named only to say what kind it is."""
    roles: dict[int, str] = {}
    for role, names in named.items():
        for name in [names] if isinstance(names, str) else names or ():
            for place in grid.matching(name, f"--{role}", {target, *roles}):
                other = (
                    "target" if place == target and role not in ("categorical", "numeric") else role
                )
                if (other := roles.setdefault(place, other)) != role:
                    column = grid.names[place]
                    raise ValueError(f"column {column!r} is given for both --{other} and --{role}")
    return roles


def _labelled_rows(grid: CellGrid, target: int, layout: Layout) -> CellGrid:
    """As among categories, NA is a class unless this file also writes it among numbers."""
    name, cells = grid.names[target], grid.cells(target)
    texts = set(cells) - {""}
    absent = {"", *marks_in(name, [mark for mark in layout.missing if "*=" not in mark])}
    marks = set(filter(rarely_a_category, texts))
    for mark in marks if len(texts - marks) > 1 else ():
        columns = (column for column in grid.columns if holds(column, mark))
        if mark in NEVER_CATEGORIES or any(read_either(column).numeric for column in columns):
            absent.add(mark)
    labelled = np.array([label not in absent for label in cells])
    if not (lines := grid.lines[~labelled]).size:
        return grid
    if len(lines) > labelled.sum():
        raise ValueError(
            f"column {name!r} is empty on most lines, from line {lines[0]}; "
            "every row needs its class, so fill the blank cells, or remove those rows"
        )
    grid.notes.append(f"left out {counted(len(lines), 'row')} with no class: line {listed(lines)}")
    return grid.with_rows(labelled)


def _measurements(grid: CellGrid, target: int, layout: Layout) -> NDArray[np.float64] | None:
    reading = read_numeric(grid, [target], layout)[0][target]
    check_no_stray(grid, target, np.isnan(reading.values) & reading.numeric)
    return reading.values if reading.numeric else None


def _has_too_many_values(column: str) -> bool:
    """Whether a column has more different values than classes would."""
    if len(counts := Counter(column.split(BETWEEN))) <= 10:
        return False
    most, reading = counts.total() // 2, read_either(column)
    if reading.numeric:  # A measurement has fractions, or a thin tail, or thousands of values.
        thin = 20 * list(counts.values()).count(1) > len(counts)
        most = 0 if (reading.values % 1 > 0).any() else min(most, 100 if thin else 1000)
    return len(counts) > most


def _labels(grid: CellGrid, target: int, spellings: str, forced: bool) -> NDArray[np.str_]:
    name, cells = grid.names[target], grid.cells(target)
    if not forced and _has_too_many_values(grid.columns[target]):
        raise ValueError(
            f"column {name!r} has {len(set(cells)):,} different values in {len(cells):,} rows, so "
            "it does not hold classes; choose another with --target, or add --categorical "
            f"{name!r} if they are classes"
        )
    labels = as_labels(settle_spellings(cells, name, grid.lines, spellings))
    if len(counts := Counter(labels.tolist())) < 2:
        raise ValueError(f"column {name!r} has only one class, {cells[0]!r}; two are needed")
    for label in [label for label, count in counts.items() if count == 1][:5]:
        line = grid.lines[np.argmax(labels == label)]
        grid.notes.append(f"class {label!r} has one row (line {line}); check its spelling")
    for label in filter(rarely_a_category, counts):
        grid.notes.append(
            f"{label!r} is read as a class; if it means no value, name it with --missing"
        )
    return labels


def _parts(
    grid: CellGrid, columns: list[Column], name: str, role: str, rule: str
) -> NDArray[np.str_]:
    """Each row's group or data set. The audit's entry for the column gets their number."""
    cells = grid.cells(place := grid.find(name, f"--{role}"))
    if (empty := grid.lines[cells == ""]).size:
        raise ValueError(
            f"column {name!r} is empty on line {listed(empty)}, but every row needs a group"
        )
    cells = settle_spellings(cells, name, grid.lines, rule)
    count = counted(len(set(cells)), "set" if role == "by" else "group")
    columns[place] = Column(grid.names[place], role, count)
    return as_labels(cells)
