"""Reading a table for training: features, labels, groups and the audit."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from manyfit.base.text import counted, listed
from manyfit.base.validation import check_option
from manyfit.files.audit import Audit, Column
from manyfit.files.categories import SPELLINGS, settle_spellings
from manyfit.files.columns import read_features, read_numeric, typed_frame
from manyfit.files.encoder import TableEncoder
from manyfit.files.grid import Grid, blaming, name_key, read_grid
from manyfit.files.identifiers import REPEATED, may_name_subjects
from manyfit.files.numbers import (
    NEVER_CATEGORIES,
    check_no_stray,
    looks_numeric,
    rarely_a_category,
    read_numbers,
)
from manyfit.files.options import Layout

BUILT_IN = ("wine", "iris", "breast_cancer", "digits")

_USUAL_TARGETS = ("class", "target", "label")


@dataclass(frozen=True, eq=False)
class Dataset:
    X: pd.DataFrame  # encoded features, NaN where missing
    y: NDArray[Any]
    groups: NDArray[np.str_] | None
    lines: NDArray[np.intp]  # where each row is in the file
    frame: pd.DataFrame  # the columns in use, before encoding
    encoder: TableEncoder  # from `frame` to `X`; not fitted
    audit: Audit
    sets: NDArray[np.str_] | None = None  # each row's data set, if the file holds several
    # Columns that may name each row's subject.
    identifiers: dict[str, NDArray[np.object_]] = field(default_factory=dict)

    def prepare(self, model: Any) -> Any:
        """The model to evaluate on `X`: behind an imputer, only if cells are missing."""
        if not any(column.missing for column in self.audit.columns):
            return model
        from sklearn.impute import SimpleImputer

        steps = model.steps if isinstance(model, Pipeline) else [("model", model)]
        return Pipeline([("impute", SimpleImputer(keep_empty_features=True)), *steps])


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
    numeric_target: bool = False,
    layout: Layout | None = None,
) -> Dataset:
    """Read a CSV, TSV or xlsx file, or a built-in table, for classification.

    `ignore`, `numeric` and `categorical` name columns, or patterns with `*`, and override what
    would be made of them. `spellings` says what to do with "Male" beside "male". With
    `numeric_target`, a target column of numbers is read as numbers rather than as labels. `by`
    names a column that says which of several data sets each row is in.
    """
    check_option("spellings", spellings, SPELLINGS)
    layout = layout or Layout()
    with blaming(source):
        grid = open_grid(source, layout)
        target_place = _find_target(grid, target)
        given = _given_roles(
            grid,
            target_place,
            groups=[groups] if groups else [],
            by=[by] if by else [],
            ignore=ignore,
            numeric=numeric,
            categorical=categorical,
        )
        grid = _labelled_rows(grid, target_place, layout)
        y = _measurements(grid, target_place, layout) if numeric_target else None
        y = _labels(grid, target_place, spellings) if y is None else y
        others = {p: role for p, role in given.items() if role not in ("numeric", "categorical")}
        kinds = {p: given.get(p) for p in range(len(grid.names)) if p not in others}
        features = read_features(grid, kinds, layout, spellings)
        columns = features.columns | {p: _other_column(grid, p, role) for p, role in others.items()}
        group_names = _groups(grid, groups, "--groups", spellings) if groups else None
        set_names = _groups(grid, by, "--by", spellings) if by else None
        if groups is None and (subject := _repeated_identifier(grid, columns, y)) is not None:
            group_names = _subjects(grid, subject, features.markers, spellings)
            count = counted(len(set(group_names)), "group")
            columns[subject] = Column(grid.names[subject], "groups", count)
        ordered = [columns[place] for place in sorted(columns)]
        if not features.values:
            reasons = listed(f"{c.name} ({c.remark or c.role})" for c in ordered)
            raise ValueError(f"no column is left to learn from: {reasons}")
        levels = {c.name: list(c.categories) or None for c in ordered if c.is_feature}
        encoder = TableEncoder(levels, sorted(features.markers), features.units, features.decimal)
        frame = typed_frame(features.values)
        X = encoder.encode(frame)
    classes = dict(sorted(Counter(y.tolist()).items())) if y.dtype.kind == "U" else {}
    notes = grid.notes + _copies_of_target(frame, y)
    audit = Audit(os.fspath(source), len(y), classes, ordered, X.shape[1], notes)
    identifiers = {
        column.name: _named_rows(grid, place, features.markers, f"{source}, ")
        for place, column in columns.items()
        if column.role == "groups" or may_name_subjects(column.remark, grid.cells[:, place])
    }
    return Dataset(X, y, group_names, grid.lines, frame, encoder, audit, set_names, identifiers)


def open_grid(source: str | os.PathLike[str], layout: Layout) -> Grid:
    path = Path(source)
    if source in BUILT_IN and not path.is_file():
        return _built_in(str(source))
    if not path.exists():
        raise ValueError(f"there is no such file; the built-in tables are {listed(BUILT_IN)}")
    return read_grid(path, layout)


def _built_in(name: str) -> Grid:
    from sklearn import datasets

    table = getattr(datasets, f"load_{name}")()
    cells = np.column_stack([table.data.astype(str), table.target_names[table.target]])
    names = [*map(str, table.feature_names), "class"]
    return Grid(names, cells.astype(object), np.arange(len(cells)) + 1, ",", [])


def _find_target(grid: Grid, target: str | None) -> int:
    if target is not None:
        place = grid.find(target, "--target")
    else:
        places = [p for p, name in enumerate(grid.names) if name_key(name) in _USUAL_TARGETS]
        places = places or [p for p, cells in enumerate(grid.cells[:200].T) if _like_labels(cells)]
        if len(places) != 1:
            raise ValueError(
                f"say which column holds the class with --target: {listed(grid.names, 20)}"
            )
        place = places[0]
    if f"{grid.names[place]} (2)" in grid.names:
        raise ValueError(f"two columns are named {grid.names[place]!r}; rename one")
    return place


def _like_labels(cells: NDArray[np.object_]) -> bool:
    texts = set(cells) - {""}
    return 0 < 2 * len(texts) <= len(cells) and not read_numbers(cells, ".", ()).numeric


def _given_roles(grid: Grid, target: int, **named: Sequence[str]) -> dict[int, str]:
    roles = {target: "target"}
    for role, names in named.items():
        for name in [names] if isinstance(names, str) else names:
            for place in _matching(grid, name, f"--{role}", roles):
                if roles.setdefault(place, role) != role:
                    raise ValueError(
                        f"column {grid.names[place]!r} is given for both --{roles[place]} "
                        f"and --{role}"
                    )
    return roles


def _matching(grid: Grid, text: str, option: str, taken: dict[int, str]) -> list[int]:
    """A name; failing that, a list of names with commas, or a pattern."""
    if (place := grid.look_up(text)) is not None:
        return [place]
    if "," in text:
        return [p for part in text.split(",") for p in _matching(grid, part.strip(), option, taken)]
    pattern = text.casefold()
    matches = [p for p, name in enumerate(grid.names) if fnmatchcase(name.casefold(), pattern)]
    return [place for place in matches if place not in taken] or [grid.find(text, option)]


def _unlabelled_marks(grid: Grid, target: int, layout: Layout) -> set[str]:
    """As among categories, NA is a class unless this file also writes it among numbers."""
    texts = set(grid.cells[:, target]) - {""}
    marks = set(filter(rarely_a_category, texts))
    if len(texts - marks) < 2:
        return set()

    def among_numbers(mark: str) -> bool:
        columns = grid.cells[:, (grid.cells == mark).any(axis=0)].T
        readings = (read_numbers(c, d, layout.missing) for c in columns for d in ".,")
        return any(reading.numeric for reading in readings)

    return {mark for mark in marks if mark in NEVER_CATEGORIES or among_numbers(mark)}


def _labelled_rows(grid: Grid, target: int, layout: Layout) -> Grid:
    name, absent = (
        grid.names[target],
        {"", *layout.missing, *_unlabelled_marks(grid, target, layout)},
    )
    labelled = np.array([label not in absent for label in grid.cells[:, target]])
    if labelled.all():
        return grid
    if 2 * labelled.sum() < len(labelled):
        raise ValueError(
            f"column {name!r} is empty on most lines, from line {grid.lines[~labelled][0]}; "
            "every row needs its class, so fill merged or blank cells, or remove those rows"
        )
    lines = grid.lines[~labelled]
    grid.notes.append(f"left out {counted(len(lines), 'row')} with no class: line {listed(lines)}")
    return grid.take(labelled)


def _measurements(grid: Grid, target: int, layout: Layout) -> NDArray[Any] | None:
    reading = read_numeric(grid, [target], layout)[target]
    if not reading.numeric:
        return None
    reading = reading._replace(stray=np.isnan(reading.values))
    check_no_stray(reading, grid.names[target], grid.cells[:, target], grid.lines, "")
    return reading.values


def _labels(grid: Grid, target: int, spellings: str) -> NDArray[np.str_]:
    name, cells = grid.names[target], grid.cells[:, target]
    counts = Counter(cells)
    fractional = all(map(looks_numeric, counts)) and any("." in t or "," in t for t in counts)
    if len(counts) > max(10, 0 if fractional else len(cells) // 2):
        raise ValueError(
            f"column {name!r} has {len(counts):,} different values in {len(cells):,} rows, so it "
            "does not hold classes; choose another with --target"
        )
    labels = settle_spellings(cells, name, grid.lines, spellings)
    counts = Counter(labels)
    if len(counts) < 2:
        raise ValueError(f"column {name!r} has only one class, {labels[0]!r}; two are needed")
    for label in [label for label, count in counts.items() if count == 1][:5]:
        line = grid.lines[np.argmax(labels == label)]
        grid.notes.append(f"class {label!r} has one row (line {line}); check its spelling")
    for label in filter(rarely_a_category, counts):
        grid.notes.append(f"{label!r} is taken for a class; name it with --missing if it is none")
    return labels.astype(str)


def _repeated_identifier(grid: Grid, columns: dict[int, Column], y: NDArray[Any]) -> int | None:
    """A subject on both sides of a split would flatter every model. The coarsest one is taken."""
    places = [p for p, c in columns.items() if c.remark == REPEATED]
    sizes = {p: len(set(grid.cells[:, p]) - {""}) + (grid.cells[:, p] == "").sum() for p in places}
    classes = len(set(y))  # one value for each class is the class's own code
    return min((p for p in places if sizes[p] > classes), key=sizes.__getitem__, default=None)


def _subjects(grid: Grid, place: int, markers: set[str], spellings: str) -> NDArray[np.str_]:
    name, cells = grid.names[place], _named_rows(grid, place, markers, "")
    grid.notes.append(f"{name!r} repeats, so it groups the rows; --ignore it if it should not")
    if (lines := grid.lines[cells != grid.cells[:, place]]).size:
        grid.notes.append(f"a row with no {name!r} is a group of its own: line {listed(lines)}")
    return settle_spellings(cells, name, grid.lines, spellings).astype(str)


def _named_rows(grid: Grid, place: int, markers: set[str], source: str) -> NDArray[np.object_]:
    """An identifier's cells, with a name of its own for each row that has none."""
    cells = zip(grid.cells[:, place], grid.lines, strict=True)
    return np.array(
        [f"({source}line {n})" if text in markers else text for text, n in cells], object
    )


def _groups(grid: Grid, name: str, option: str, spellings: str) -> NDArray[np.str_]:
    cells = grid.cells[:, grid.find(name, option)]
    if (empty := cells == "").any():
        raise ValueError(f"column {name!r} gives no group on line {listed(grid.lines[empty])}")
    return settle_spellings(cells, name, grid.lines, spellings).astype(str)


def _other_column(grid: Grid, place: int, role: str) -> Column:
    if role == "ignore":
        return Column(grid.names[place], "unused", "ignored")
    noun = {"groups": "group", "by": "set"}.get(role)
    remark = counted(len(set(grid.cells[:, place])), noun) if noun else ""
    return Column(grid.names[place], role, remark)


def _copies_of_target(frame: pd.DataFrame, y: NDArray[Any]) -> list[str]:
    _, first, codes = np.unique(y, return_index=True, return_inverse=True)
    values = frame.to_numpy()
    fixed = np.flatnonzero((values == values[first[codes]]).all(axis=0))
    if not fixed.size or len(first) == len(y):
        return []
    names = listed(map(repr, frame.columns[fixed]))
    return [f"the class alone fixes {names}; use --ignore if that is a copy of the answer"]
