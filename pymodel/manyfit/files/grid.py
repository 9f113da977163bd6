"""Finding the table in a file's rows: the header, the body, and what stands around them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.base.text import counted, listed
from manyfit.files.numbers import looks_numeric, means_missing
from manyfit.files.options import Layout
from manyfit.files.records import HEAD_ROWS, Record, read_records

_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and word separators."""
    return re.sub(r"[\s_.]+", "", unicodedata.normalize("NFKC", name).casefold())


@dataclass(frozen=True, eq=False)
class Grid:
    """A table of stripped text."""

    names: list[str]
    cells: NDArray[np.object_]  # (n, columns)
    lines: NDArray[np.intp]  # (n,) where each row is in the file
    delimiter: str | None
    notes: list[str]

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(name_key(name), []).append(place)
        return places

    def look_up(self, name: str) -> int | None:
        """The column of this name; failing that, the one that differs only in case or spacing."""
        places = self._places.get(name_key(name), [])
        places = [place for place in places if self.names[place] == name] or places
        if len(places) > 1:
            raise ValueError(
                f"{name!r} could be any of {listed(repr(self.names[place]) for place in places)}"
            )
        return places[0] if places else None

    def find(self, name: str, purpose: str) -> int:
        if (place := self.look_up(name)) is not None:
            return place
        close = get_close_matches(name, self.names, n=1)
        hint = f"did you mean {close[0]!r}? The" if close else "the"
        raise ValueError(
            f"there is no column {name!r} for {purpose}; {hint} columns are "
            f"{listed(self.names, 20)}"
        )

    def take(self, rows: NDArray[Any]) -> "Grid":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Put the file's name before the message of what goes wrong with it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def read_grid(path: Path, layout: Layout) -> Grid:
    rows, delimiter, notes = read_records(path, layout)
    if not rows:
        raise ValueError("the file is empty")
    if layout.header == 0:
        header, body = [""] * len(rows[0].cells), rows
    else:
        start = _find_header(rows) if layout.header is None else _place_of(rows, layout.header)
        header, body = rows[start].cells, rows[start + 1 :]
        if start:
            notes.append(f"skipped {counted(start, 'line')} above the header")
        body = _without(
            body, [row for row in body if row.cells == header], "repeated header", notes
        )
        if layout.header is None:
            _check_is_header(rows[start], body[:HEAD_ROWS], rows[start - 1] if start else None)
            _check_one_header(body[:10], layout)
    rule = [row for row in body[:1] if not "".join(row.cells).strip("-\u2013\u2014")]
    body = _without(body, rule, "row of dashes", notes)
    if len(header) > 1 and delimiter is not None:
        body = _without(body, _footer(body), "note under the table", notes)
    if not body:
        raise ValueError("the file has no rows under its header")
    _check_no_summary(body)
    header, cells = _align(header, body, delimiter)
    keep = [place for place, name in enumerate(header) if name or cells[:, place].any()]
    names = _distinct([" ".join(header[place].split()) or f"column_{place + 1}" for place in keep])
    lines = np.array([row.line for row in body])
    return Grid(
        names, cells if len(keep) == len(header) else cells[:, keep], lines, delimiter, notes
    )


def _place_of(rows: list[Record], line: int) -> int:
    for place, row in enumerate(rows):
        if row.line == line:
            return place
    raise ValueError(f"--header names line {line}, which is empty")


def _find_header(rows: list[Record]) -> int:
    """The first row that is nearly as full as the table's rows. Its first cell may be empty."""
    filled = [1 + sum(map(bool, row.cells[1:])) for row in rows[:HEAD_ROWS]]
    full = sorted(filled)[3 * len(filled) // 4]
    return next(place for place, count in enumerate(filled) if count >= 0.75 * full)


def _check_is_header(header: Record, body: list[Record], above: Record | None) -> None:
    words = [(i, cell) for i, cell in enumerate(header.cells) if cell and not looks_numeric(cell)]
    recurs = [any(row.cells[i : i + 1] == [cell] for row in body) for i, cell in words]
    mostly_numbers = 2 * len(words) <= len(header.cells)
    if not words or 2 * sum(recurs) > len(words) or (mostly_numbers and any(recurs)):
        if above and 1 < len(above.cells) < len(header.cells):
            raise ValueError(
                f"line {above.line} has {len(above.cells)} cells, but the rows under it have "
                f"{len(header.cells)}; a number with a comma needs quotes, or another delimiter"
            )
        raise ValueError(
            f"line {header.line} looks like data, not column names; pass --header 0 if the file "
            "has no header (the columns are then column_1, column_2, ...), or --header LINE"
        )


def _check_one_header(body: list[Record], layout: Layout) -> None:
    if len(body) < 3 or any(map(looks_numeric, body[0].cells)):
        return
    for place, cell in enumerate(body[0].cells):
        below = ["".join(row.cells[place : place + 1]) for row in body[1:]]
        if not means_missing(cell, layout.missing) and all(map(looks_numeric, below)):
            line = body[0].line
            raise ValueError(
                f"line {line} has words, such as {cell!r}, above a column of numbers; pass "
                f"--header {line} if they are the column names, or --skip {line} if they are units"
            )


def _footer(body: list[Record]) -> list[Record]:
    end = len(body)
    while end and len(body[end - 1].cells) == 1 and not looks_numeric(body[end - 1].cells[0]):
        end -= 1
    return body[end:]


def _without(body: list[Record], rows: list[Record], what: str, notes: list[str]) -> list[Record]:
    lines = {row.line for row in rows}
    if lines:
        notes.append(f"skipped a {what} on line {listed(sorted(lines))}")
    return [row for row in body if row.line not in lines]


def _check_no_summary(body: list[Record]) -> None:
    last = body[-1]
    place, word = next((place, cell) for place, cell in enumerate(last.cells) if cell)
    if _SUMMARY.fullmatch(word) and all(r.cells[place : place + 1] != [word] for r in body[:-1]):
        raise ValueError(
            f"line {last.line} looks like a summary ({word!r}), not a row of data; "
            f"leave it out with --skip {last.line}"
        )


def _align(
    header: list[str], body: list[Record], delimiter: str | None
) -> tuple[list[str], NDArray[np.object_]]:
    """A cell too many or too few would shift a row's values into the wrong columns."""
    widths = Counter(len(row.cells) for row in body)
    if delimiter is None:
        width = max(len(header), *widths)
    else:
        if set(widths) == {len(header) + 1} and _has_row_names(body):
            header = ["", *header]
        width = max(place + 1 for place, name in enumerate(header) if name or not header[0])
        usual = widths.most_common(1)[0][0]
        width = len(header) if usual == len(header) else width
        for line, cells in body:
            if len(cells) != width and (len(cells) < width or any(cells[width:])):
                raise ValueError(
                    f"line {line} has {counted(len(cells), 'cell')} separated by {delimiter!r}, "
                    f"but the header has {width}; mend it or pass --skip {line}, "
                    "or check --header and --delimiter"
                )
    rows = [row.cells for row in body]
    if set(widths) != {width}:
        rows = [_padded(cells, width) for cells in rows]
    return _padded(header, width), np.array(rows, dtype=object)


def _has_row_names(body: list[Record]) -> bool:
    """R's write.table gives the column of row names no cell in the header."""
    return len({row.cells[0] for row in body}) == len(body) and any(r.cells[-1] for r in body)


def _padded(cells: list[str], width: int) -> list[str]:
    return cells[:width] + [""] * (width - len(cells))


def _distinct(names: Sequence[str]) -> list[str]:
    taken: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for name in names:
        candidate = name
        while candidate in taken:
            copies[name] += 1
            candidate = f"{name} ({copies[name] + 1})"
        taken[candidate] = None
    return list(taken)
