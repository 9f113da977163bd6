"""A row or a column of cells kept as one text, which is far smaller than a string for each."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Texts = NDArray[np.object_]

BETWEEN = "\0"  # It is taken out of every file, so no cell holds it.
_CELLS_IN_CACHE = 10_000
_LEAST_ROWS = 64


def packed(cells: Iterable[str]) -> str:
    return BETWEEN.join(cells)


def unpacked(text: str) -> Texts:
    return np.array(text.split(BETWEEN), object)


def holds(text: str, cell: str) -> bool:
    """Whether one of the packed cells is exactly this."""
    return packed(["", cell, ""]) in packed(["", text, ""])


def transposed(rows: Sequence[str], width: int) -> list[str]:
    """Packed rows as packed columns. Only a few rows are unpacked at a time."""
    step, blocks = max(_LEAST_ROWS, _CELLS_IN_CACHE // width), []
    for start in range(0, len(rows), step):
        cells = packed(rows[start : start + step]).split(BETWEEN)
        blocks.append([packed(cells[place::width]) for place in range(width)])
    return list(map(packed, zip(*blocks, strict=True)))
