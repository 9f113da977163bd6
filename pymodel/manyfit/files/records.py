"""From a file to its non-empty rows of text. The csv module does the parsing."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from manyfit.files.categories import clean
from manyfit.files.cells import BETWEEN, packed
from manyfit.files.numbers import looks_numeric
from manyfit.files.options import LIMITS, Layout, check_size
from manyfit.files.workbook import read_workbook

HEAD_ROWS = 200  # enough to tell a table from what stands above it
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DELIMITERS = "\t;|,"  # in a tie the comma loses, since it is also a decimal mark
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".zip", ".parquet", ".json", ".sav", ".npy"}
_LONGEST_CELL = 50_000_000  # The csv module's own limit is 131,072 characters.


class Record(NamedTuple):
    line: int
    width: int
    text: str  # the stripped cells, packed

    @property
    def cells(self) -> list[str]:
        return self.text.split(BETWEEN)


def read_records(path: Path, layout: Layout) -> tuple[list[Record], str | None, list[str]]:
    """The rows, their delimiter (None for a workbook), and notes for the audit."""
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{suffix} files are not read; save the table as CSV or .xlsx")
    check_size(path.stat().st_size, "bytes")
    if suffix in (".xlsx", ".xlsm"):
        rows, notes = read_workbook(path, layout)
        texts = (packed(clean(cell).strip() for cell in row) for row in rows)
        records = (Record(n, text.count(BETWEEN) + 1, text) for n, text in enumerate(texts, 1))
        return [r for r in records if any(r.cells) and r.line not in layout.skip], None, notes
    lines, delimiter = _read_lines(path, layout), layout.delimiter
    if re.match(r"(?i)\s*@relation\s", next((s for s in lines if s.strip()[:1] not in "%"), "")):
        raise ValueError("ARFF files are not read; save the table as CSV or .xlsx")
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\n', lines[0])):
        lines[0], delimiter = "\n", delimiter or hint[1]
    for line in (line for line in layout.skip if 1 <= line <= len(lines)):
        lines[line - 1] = "\n"
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    delimiter = delimiter or _find_delimiter(lines)
    if delimiter == " ":
        lines = [line.strip() + "\n" for line in lines]
        check_size(sum(len(line.split()) for line in lines), "cells")
    return list(_split(lines, delimiter)), delimiter, []


def _read_lines(path: Path, layout: Layout) -> list[str]:
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            data: bytes = stream.read(LIMITS["bytes"] + 1)
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"the file cannot be unpacked: {error}") from None
    check_size(len(data), "bytes")
    try:
        text = clean(data.decode(layout.encoding))
    except LookupError:
        raise ValueError(f"unknown encoding {layout.encoding!r}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {error.encoding} text; name the file's encoding, "
            "such as --encoding cp1252 or --encoding utf-16"
        ) from None
    check_size(ends := _count(text, "\n") + _count(text, "\r") - _count(text, "\r\n"), "lines")
    marks = _DELIMITERS + (layout.delimiter or "").strip()
    check_size(ends + max(_count(text, mark) for mark in marks), "cells")
    data = text.encode(errors="surrogatepass")  # As text, it may take four bytes for a character.
    del text
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", "surrogatepass").readlines()


def _count(text: str, part: str) -> int:
    """Finding that a character is absent is many times quicker than counting it."""
    return text.count(part) if part[0] in text else 0


def _split(lines: list[str], delimiter: str) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 1
    try:
        for row in reader:
            if reader.line_num > start:
                _check_quotes(lines[start - 1 : reader.line_num], delimiter, len(row))
            if (text := packed(map(str.strip, row))).strip(BETWEEN):
                yield Record(start, len(row), text)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {start} opens a quote that is not closed ({error})") from None


def _check_quotes(span: list[str], delimiter: str, width: int) -> None:
    """A cell may hold line breaks, but a stray quote must not swallow the rows after it."""
    next(csv.reader(span, delimiter=delimiter, skipinitialspace=True, strict=True))
    numbers = {any(map(looks_numeric, line.strip().split(delimiter))) for line in span}
    if len(numbers) == 1 < width and all(line.count(delimiter) == width - 1 for line in span):
        raise csv.Error("it runs over whole rows")


def _find_delimiter(lines: list[str]) -> str:
    """The one that splits most rows into the same number of cells."""

    def agreement(delimiter: str) -> float:
        widths = Counter[int]()
        with suppress(ValueError):
            widths.update(row.width for row in islice(_split(lines, delimiter), HEAD_ROWS))
        split = [count for width, count in widths.items() if width > 1]
        return max(split) / widths.total() if split else 0.0

    scores = {delimiter: agreement(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] < 0.5 and agreement(" ") > 0.9:
        return " "
    return best if scores[best] else ","
