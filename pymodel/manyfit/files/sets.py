"""Several files that must share one set of features."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.files.categories import spelling_key
from manyfit.files.dataset import Dataset
from manyfit.files.encoder import TableEncoder, category_codes
from manyfit.files.grid import name_key
from manyfit.files.new_rows import read_new_rows
from manyfit.files.options import Layout


def encode_alike(tables: Sequence[Dataset], layout: Layout) -> list[pd.DataFrame]:
    """Each table's X, on every column and category that any of them uses."""
    identifiers = {
        name_key(c.name) for table in tables for c in table.audit.named("identifier", "groups")
    }
    names: dict[str, str] = {}
    columns: dict[str, list[str] | None] = {}
    units: dict[str, str] = {}
    for table in tables:
        units |= table.encoder.units or {}
        for given, levels in table.encoder.columns.items():
            name = given if table is tables[0] else names.get(name_key(given), given)
            names[name_key(name)] = name
            if name_key(name) not in identifiers:
                known = columns.get(name) or []
                new = compress(levels or (), category_codes(levels or [], known) < 0)
                columns[name] = sorted([*known, *new]) or None
    frames = []
    for table in tables:
        encoder = TableEncoder(columns, table.encoder.missing, units)
        rows = read_new_rows(table.audit.source, encoder, layout)
        frames.append(encoder.encode(rows.frame[np.isin(rows.lines, table.lines)]))
    return frames


def label_alike(tables: Sequence[Dataset], spellings: str) -> list[NDArray[Any]]:
    """Each table's y. "Yes" in one file and "yes" in another must not become two classes."""
    known: list[str] = []
    targets = []
    for table in tables:
        usual = {spelling_key(label): label for label in known if label not in table.audit.classes}
        twins = {
            label: usual[spelling_key(label)]
            for label in table.audit.classes
            if spellings != "keep" and label not in known and spelling_key(label) in usual
        }
        if twins and spellings == "check":
            label, twin = twins.popitem()
            raise ValueError(
                f"{table.audit.source} has the class {label!r} and an earlier table has {twin!r}; "
                "pass --spellings merge if they are the same, or --spellings keep if not"
            )
        known += [label for label in table.audit.classes if label not in twins]
        targets.append(np.array([twins.get(y, y) for y in table.y.tolist()]))
    return targets


def group_alike(tables: Sequence[Dataset], spellings: str) -> list[NDArray[Any] | None]:
    """Each table's groups; failing those, an identifier whose values recur in another table."""

    def subjects(cells: NDArray[Any]) -> NDArray[Any]:
        return cells if spellings == "keep" else np.array([_subject_key(text) for text in cells])

    known = [{name_key(n): subjects(cells) for n, cells in t.identifiers.items()} for t in tables]

    def groups(place: int, table: Dataset) -> NDArray[Any] | None:
        if table.groups is not None:
            return subjects(table.groups)
        others = known[:place] + known[place + 1 :]
        by_pairing: dict[tuple[int, ...], str] = {}
        for name in sorted(table.identifiers, key=name_key):
            pairing = _pairing(
                known[place][name_key(name)], [o.get(name_key(name)) for o in others]
            )
            if max(pairing) >= 0:
                by_pairing.setdefault(pairing, name)
        if not by_pairing:
            return None
        name, *rivals = by_pairing.values()
        if rivals:
            raise ValueError(
                f"{table.audit.source}: both {name!r} and {rivals[0]!r} recur in another table, "
                "and pair different rows; name the one that tells subjects apart with --groups"
            )
        table.audit.notes.append(
            f"{name!r} recurs in another table, so it groups the rows; --ignore it if it should not"
        )
        return known[place][name_key(name)]

    return [groups(place, table) for place, table in enumerate(tables)]


def _subject_key(text: str) -> str:
    """One file may have been through a spreadsheet, which drops leading zeros."""
    key = spelling_key(text)
    return (key.lstrip("0") or "0") if key.isdecimal() else key


def _pairing(own: NDArray[Any], others: list[NDArray[Any] | None]) -> tuple[int, ...]:
    """For each other table in turn, the row there of each of `own`, or -1."""
    places = [{} if o is None else {text: row for row, text in enumerate(o)} for o in others]
    return tuple(rows.get(text, -1) for rows in places for text in own)
