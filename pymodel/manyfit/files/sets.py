"""Several files that must share one set of features."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd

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
