"""From a file to its non-empty rows of text. The csv module and openpyxl do the parsing."""

import bz2
import csv
import gzip
import io
import lzma
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from manyfit.base.text import listed
from manyfit.files.options import MAX_BYTES, MAX_CELLS, Layout, check_size

HEAD_ROWS = 200  # enough to tell a table from what stands above it

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DELIMITERS = "\t;|,"  # in a tie the comma loses, since it is also a decimal mark
_INVISIBLE = re.compile("[\0\u200b\u2060\ufeff]")
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".zip", ".parquet", ".json", ".sav", ".npy"}


class Record(NamedTuple):
    line: int
    cells: list[str]


class Records(NamedTuple):
    rows: list[Record]
    delimiter: str | None  # None for a workbook
    notes: list[str]


def read_records(path: Path, layout: Layout) -> Records:
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{suffix} files are not read; save the table as CSV or .xlsx")
    check_size(path.stat().st_size, MAX_BYTES, "bytes")
    return _read_workbook(path, layout) if suffix in (".xlsx", ".xlsm") else _read_csv(path, layout)


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text))


def _read_text(path: Path, encoding: str) -> str:
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            data: bytes = stream.read(MAX_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"the file cannot be unpacked: {error}") from None
    check_size(len(data), MAX_BYTES, "bytes")
    try:
        return _clean(data.decode(encoding))
    except LookupError:
        raise ValueError(f"unknown encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {error.encoding} text; name the file's encoding, "
            "such as --encoding cp1252 or --encoding utf-16"
        ) from None


def _read_csv(path: Path, layout: Layout) -> Records:
    text = _read_text(path, layout.encoding)
    marks = max(map(text.count, layout.delimiter or _DELIMITERS))
    check_size(marks + text.count("\n"), MAX_CELLS, "cells")
    lines = io.StringIO(text, newline=None).readlines()
    delimiter = layout.delimiter
    if lines and (hint := re.fullmatch(r'"?sep=(.)"?\n', lines[0])):
        lines[0], delimiter = "\n", delimiter or hint[1]
    for line in layout.skip:
        if 1 <= line <= len(lines):
            lines[line - 1] = "\n"
    delimiter = delimiter or _find_delimiter(lines)
    if delimiter == " ":
        lines = [line.strip() + "\n" for line in lines]
    return Records(list(_split(lines, delimiter)), delimiter, [])


def _split(lines: list[str], delimiter: str) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    start = 1
    try:
        for row in reader:
            if reader.line_num > start:
                _check_quotes(lines[start - 1 : reader.line_num], delimiter, len(row))
            if any(cells := list(map(str.strip, row))):
                yield Record(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {start} opens a quote that is not closed ({error})") from None


def _check_quotes(span: list[str], delimiter: str, width: int) -> None:
    """A cell may hold line breaks, but a stray quote must not swallow the rows after it."""
    next(csv.reader(span, delimiter=delimiter, skipinitialspace=True, strict=True))
    if width > 1 and all(line.count(delimiter) == width - 1 for line in span):
        raise csv.Error("it runs over whole rows")


def _find_delimiter(lines: list[str]) -> str:
    """The one that splits most rows into the same number of cells."""

    def agreement(delimiter: str) -> float:
        widths: Counter[int] = Counter()
        with suppress(ValueError):
            widths.update(len(row.cells) for row in islice(_split(lines, delimiter), HEAD_ROWS))
        split = [count for width, count in widths.items() if width > 1]
        return max(split) / widths.total() if split else 0.0

    scores = {delimiter: agreement(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] < 0.5 and agreement(" ") > 0.9:
        return " "
    return best if scores[best] else ","


def _read_workbook(path: Path, layout: Layout) -> Records:
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which go unread
            return _read_sheet(path, layout)
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, EOFError) as error:
        raise ValueError(f"this is not an .xlsx workbook, or it is damaged: {error}") from None


def _read_sheet(path: Path, layout: Layout) -> Records:
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True)) as book:
        sheet = _choose_sheet(book.worksheets, layout.sheet)
        rows = list(_sheet_rows(sheet))
        notes = [f"read the sheet {sheet.title!r}"] if len(book.worksheets) > 1 else []
    if any(isinstance(value, str) and value[:1] == "=" for row in rows for value in row):
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            rows = list(_sheet_rows(book[sheet.title], formulas=rows))
    records = [
        Record(line, [_cell_text(value, layout.decimal or ".") for value in row])
        for line, row in enumerate(rows, 1)
        if line not in layout.skip
    ]
    return Records([record for record in records if any(record.cells)], None, notes)


def _choose_sheet(sheets: list[Any], name: str | None) -> Any:
    titles = listed(repr(sheet.title) for sheet in sheets)
    if name is not None:
        for sheet in sheets:
            if sheet.title.strip().casefold() == name.strip().casefold():
                return sheet
        raise ValueError(f"there is no sheet {name!r}; the sheets are {titles}")
    tables = [sheet for sheet in sheets if sheet.sheet_state == "visible" and _holds_table(sheet)]
    if len(tables) > 1:
        raise ValueError(f"several sheets hold a table; choose one of {titles} with --sheet")
    return (tables or sheets)[0]


def _holds_table(sheet: Any) -> bool:
    head = islice(_sheet_rows(sheet), HEAD_ROWS)
    return sum(len(row) - row.count(None) > 1 for row in head) > 1


def _sheet_rows(sheet: Any, formulas: list[list[Any]] | None = None) -> Iterable[list[Any]]:
    sheet.reset_dimensions()  # some writers record a wrong size, which would cut the table short
    total = 0
    for place, row in enumerate(sheet.iter_rows()):
        total += len(row)
        check_size(total, MAX_CELLS, "cells")
        for cell, formula in zip(row, formulas[place] if formulas else (), strict=False):
            if formula is not None and cell.value is None and cell.data_type == "n":
                raise ValueError(
                    f"cell {cell.coordinate} holds a formula that was never calculated; "
                    "open the workbook in a spreadsheet program and save it"
                )
        yield [cell.value for cell in row]


def _cell_text(value: Any, decimal: str) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return _clean(str(value)).strip()
