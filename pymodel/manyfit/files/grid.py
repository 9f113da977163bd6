"""Finding the table in a file's rows: the header, the body, and what stands around them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import compress, count, takewhile
from operator import eq
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from manyfit.base.text import counted, listed
from manyfit.files.cells import BETWEEN, Texts, packed, transposed, unpacked
from manyfit.files.numbers import looks_numeric, means_missing
from manyfit.files.options import Layout, check_size
from manyfit.files.records import HEAD_ROWS, Record, read_records

_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case and word separators."""
    return re.sub(r"[\s_.]+", "", unicodedata.normalize("NFKC", name).casefold())


def is_among(name: str, columns: str) -> bool:
    """Whether `columns`, a name or a list of names and patterns, takes in this name."""
    parts = [part.strip().casefold() for part in (columns, *columns.split(","))]
    return any(name_key(name) == name_key(p) or fnmatchcase(name.casefold(), p) for p in parts)


def marks_in(name: str, missing: Collection[str]) -> set[str]:
    """The texts that mean "no value" in this column: every TEXT, and its own COLUMNS=TEXT."""
    parts = (mark.rpartition("=") for mark in missing if "=" in mark)
    return {*missing, *(text.strip() for columns, _, text in parts if is_among(name, columns))}


@dataclass(frozen=True, eq=False)
class CellGrid:
    """A table of stripped text."""

    names: list[str]
    columns: list[str]  # each one's cells, packed
    lines: NDArray[np.intp]  # (n,) where each row is in the file
    delimiter: str | None
    notes: list[str]

    def cells(self, place: int) -> Texts:
        return unpacked(self.columns[place])

    def with_rows(self, kept: NDArray[np.bool_]) -> "CellGrid":
        flags = kept.tolist()
        columns = [packed(compress(column.split(BETWEEN), flags)) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[kept])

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
            raise ValueError(f"{name!r} could be {listed(repr(self.names[p]) for p in places)}")
        return places[0] if places else None

    def find(self, name: str, purpose: str) -> int:
        if (place := self.look_up(name)) is not None:
            return place
        close = get_close_matches(name, self.names, n=1)
        hint = f"did you mean {close[0]!r}? The" if close else "the"
        names = listed(self.names, 20)
        raise ValueError(f"there is no column {name!r} for {purpose}; {hint} columns are {names}")

    def matching(self, text: str, option: str, taken: Collection[int] = ()) -> list[int]:
        """A name; failing that, a list of names with commas, or a pattern."""
        if (place := self.look_up(text)) is not None:
            return [place]
        if "," in text:
            return [
                p for part in text.split(",") for p in self.matching(part.strip(), option, taken)
            ]
        matches = [p for p, name in enumerate(self.names) if is_among(name, text)]
        return [place for place in matches if place not in taken] or [self.find(text, option)]


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Put the file's name before the message of what goes wrong with it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def read_grid(path: Path, layout: Layout) -> CellGrid:
    rows, delimiter, notes = read_records(path, layout)
    if not rows:
        raise ValueError("the file is empty")
    check_size(max(row.width for row in rows), "columns")
    if layout.header == 0:
        header, body = [""] * rows[0].width, rows
    else:
        start = _find_header(rows, layout.header)
        header, body = rows[start].cells, rows[start + 1 :]
        if start:
            notes.append(f"skipped {counted(start, 'line')} above the header")
        repeats = [row for row in body if row.text == rows[start].text]
        body = _without(body, repeats, "repeated header", notes)
        if layout.header is None:
            _check_is_header(rows[start], body[:HEAD_ROWS], rows[start - 1] if start else None)
            _check_one_header(body[:10], layout)
    rule = [row for row in body[:1] if not "".join(row.cells).strip("-\u2013\u2014")]
    body = _without(body, rule, "row of dashes", notes)
    if len(header) > 1 and delimiter is not None:
        footer = takewhile(lambda r: r.width == 1 and not looks_numeric(r.text), body[::-1])
        body = _without(body, list(footer), "note under the table", notes)
    if not body:
        raise ValueError("the file has no rows under its header")
    _check_no_summary(body)
    header, columns = _align(header, body, delimiter)
    keep = [place for place, name in enumerate(header) if name or columns[place].strip(BETWEEN)]
    names = _distinct([" ".join(header[place].split()) or f"column_{place + 1}" for place in keep])
    lines = np.array([row.line for row in body])
    return CellGrid(names, [columns[place] for place in keep], lines, delimiter, notes)


def _find_header(rows: list[Record], line: int | None) -> int:
    """The first row that is nearly as full as the table's rows. Its first cell may be empty."""
    if line is not None:
        if line not in (lines := [row.line for row in rows[:line]]):
            raise ValueError(f"--header names line {line}, which is empty")
        return lines.index(line)
    filled = [1 + sum(map(bool, row.cells[1:])) for row in rows[:HEAD_ROWS]]
    full = sorted(filled)[3 * len(filled) // 4]
    return next(place for place, cells in enumerate(filled) if cells >= 0.75 * full)


def _check_is_header(header: Record, body: list[Record], above: Record | None) -> None:
    words = [(i, cell) for i, cell in enumerate(header.cells) if cell and not looks_numeric(cell)]
    names = header.cells
    below = {i for row in body for i in compress(count(), map(eq, row.cells, names))}
    recurs = [i in below for i, _ in words]
    mostly_numbers = 2 * len(words) <= header.width
    if not words or 2 * sum(recurs) > len(words) or (mostly_numbers and any(recurs)):
        if above and 1 < above.width < header.width:
            raise ValueError(
                f"line {above.line} has {above.width} cells, but the rows under it have "
                f"{header.width}; a number with a comma needs quotes, or another delimiter"
            )
        raise ValueError(
            f"line {header.line} looks like data, not column names; pass --header 0 if the file "
            "has no header (the columns are then column_1, column_2, ...), or --header LINE"
        )


def _check_one_header(body: list[Record], layout: Layout) -> None:
    if len(body) < 3 or any(map(looks_numeric, body[0].cells)):
        return
    line, rows = body[0].line, [row.cells for row in body[1:]]
    for place, cell in enumerate(body[0].cells):
        below = ["".join(cells[place : place + 1]) for cells in rows]
        if not means_missing(cell, layout.missing) and all(map(looks_numeric, below)):
            raise ValueError(
                f"line {line} has words, such as {cell!r}, above a column of numbers; pass "
                f"--header {line} if they are the column names, or --skip {line} if they are units"
            )


def _without(body: list[Record], rows: list[Record], what: str, notes: list[str]) -> list[Record]:
    if not (lines := {row.line for row in rows}):
        return body
    notes.append(f"skipped a {what} on line {listed(sorted(lines))}")
    return [row for row in body if row.line not in lines]


def _check_no_summary(body: list[Record]) -> None:
    line, cells = body[-1].line, body[-1].cells
    place, word = next((place, cell) for place, cell in enumerate(cells) if cell)
    if _SUMMARY.fullmatch(word) and all(r.cells[place : place + 1] != [word] for r in body[:-1]):
        raise ValueError(
            f"line {line} looks like a summary ({word!r}); leave it out with --skip {line}"
        )


def _align(
    header: list[str], body: list[Record], delimiter: str | None
) -> tuple[list[str], list[str]]:
    """A cell too many or too few would shift a row's values into the wrong columns."""
    widths = Counter([row.width for row in body])
    # R's write.table gives the column of row names no cell in the header.
    if set(widths) == {len(header) + 1} and any(row.cells[-1] for row in body):
        header = [""] * (len({row.cells[0] for row in body}) == len(body)) + header
    width = max(place + 1 for place, name in enumerate(header) if name or not header[0])
    width = len(header) if widths.most_common(1)[0][0] == len(header) else width
    for row in body:
        if row.width != width and (row.width < width or any(row.cells[width:])):
            line = row.line
            raise ValueError(
                f"line {line} has {counted(row.width, 'cell')} separated by {delimiter!r}, but "
                f"the header has {width}; correct it, leave it out with --skip {line}, or check "
                "--header and --delimiter"
            )
    rows = [row.text if row.width == width else packed(row.cells[:width]) for row in body]
    return header[:width], transposed(rows, width)


def _distinct(names: Sequence[str]) -> list[str]:
    copies = Counter[str]()
    for name in names:
        while name in copies:
            copies[name] += 1
            name = f"{name} ({copies[name]})"
        copies[name] = 1
    return list(copies)
