"""Several files that must share one set of features, classes and subjects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.files.categories import spelling_key
from manyfit.files.dataset import Dataset
from manyfit.files.encoder import TableEncoder, category_key
from manyfit.files.grid import name_key
from manyfit.files.identifiers import IDENTIFIER, UNIQUE_TEXT
from manyfit.files.new_rows import read_new_rows
from manyfit.files.options import Layout
from manyfit.files.subjects import choose_subjects, named_rows


def read_alike(tables: Sequence[Dataset], layout: Layout, spellings: str) -> list[tuple[Any, ...]]:
    """Encode several files on one shared set of features, as `manyfit.dominance` needs.

    Every column and category that any of the tables uses becomes a feature of all of them. An
    identifier whose values recur in another file groups the rows.

    Parameters
    ----------
    tables : sequence of Dataset
        The files, each read by `read_table`.
    layout : Layout
        How the files are written. They are read again with it.
    spellings : {"check", "merge", "keep"}
        What to do if a class is "Yes" in one file and "yes" in another, as in `read_table`.

    Returns
    -------
    list of tuple
        ``(X, y, groups)`` for each table. ``groups`` is None if there are none.

    Examples
    --------
    >>> from manyfit.files import Layout, read_alike, read_table
    >>> iris = read_table("iris")
    >>> table = iris.frame.assign(label=iris.y)
    >>> table[::2].to_csv("even.csv", index=False)
    >>> table[1::2].to_csv("odd.csv", index=False)
    >>> sets = read_alike([read_table("even.csv"), read_table("odd.csv")], Layout(), "check")
    >>> [X.shape for X, y, groups in sets]
    [(75, 4), (75, 4)]
    """
    unused = {name_key(c.name) for t in tables for c in t.audit.named("identifier", "groups")}
    names = {name_key(name): name for table in tables[::-1] for name in table.encoder.columns}
    columns: dict[str, list[str] | None] = {}
    for given, levels in (item for table in tables for item in table.encoder.columns.items()):
        name = given if given in tables[0].encoder.columns else names[name_key(given)]
        if name_key(name) not in unused:
            known = {category_key(level) for level in columns.get(name) or ()}
            new = [level for level in levels or () if category_key(level) not in known]
            columns[name] = sorted([*(columns.get(name) or ()), *new]) or None
    units = {name: unit for t in tables for name, unit in (t.encoder.units or {}).items()}
    frames, others = [], []
    for table in tables:
        encoder = TableEncoder(columns, table.encoder.missing, units, table.encoder.decimal)
        rows = read_new_rows(table.audit.source, encoder, layout)
        frames.append(encoder.encode(rows.frame[kept := np.isin(rows.lines, table.lines)]))
        others.append(pd.DataFrame({name_key(n): c[kept] for n, c in rows.others.items()}))
    groups = _groups(tables, pd.concat(others).fillna(""), spellings)
    return list(zip(frames, _labels(tables, spellings), groups, strict=True))


def _labels(tables: Sequence[Dataset], spellings: str) -> list[NDArray[Any]]:
    """A class that is "Yes" in one file and "yes" in another must not become two."""
    usual: dict[str, str] = {}
    targets = []
    for table in tables:
        own = table.audit.classes if spellings != "keep" else {}
        twins = {y: twin for y in own if (twin := usual.setdefault(spelling_key(y), y)) not in own}
        for label, twin in twins.items() if spellings == "check" else ():
            raise ValueError(
                f"{table.audit.source} has the class {label!r} and an earlier table has {twin!r}; "
                "pass --spellings merge if they are the same, or --spellings keep if not"
            )
        targets.append(np.array([twins.get(y, y) for y in table.y.tolist()]))
    return targets


def _groups(tables: Sequence[Dataset], others: pd.DataFrame, spellings: str) -> Sequence[Any]:
    """The tables' groups; failing those, an identifier whose values recur in another table."""
    given = [c for table in tables for c in table.audit.named("groups")]
    found = [c for t in tables for c in t.audit.columns if c.remark in (IDENTIFIER, UNIQUE_TEXT)]
    names = {name_key(column.name): column.name for column in given or found}
    cells = others[list(names)].map(str if spellings == "keep" else category_key)
    subjects = {name: named_rows(cells[key].to_numpy(), ()) for key, name in names.items()}
    name = next(iter(subjects)) if given and len(names) == 1 else choose_subjects(subjects)
    if name is None:
        return [None] * len(tables)
    for table in tables if not given else ():
        table.audit.notes.append(
            f"{name!r} has values that are in another table too, so rows that share it are treated "
            "as one group"
        )
    return np.split(subjects[name].astype(str), np.cumsum([len(t.y) for t in tables[:-1]]))
