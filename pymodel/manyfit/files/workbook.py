"""The rows of an .xlsx sheet. Calamine does the parsing."""

import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from manyfit.base.text import listed
from manyfit.files.options import Layout, check_size

# A cell that is not empty: its column and row, any formula, and the value saved with that.
_CELL = re.compile(
    rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)'
    rb"\s*(<(?:\w+:)?f\b(?:[^>]*/>|[^<]*<[^>]*>))?\s*(?:<(?:\w+:)?v(?: [^>/]*)?>([^<]*))?"
)


class Sheet(NamedTuple):
    name: str
    rows: list[list[str]]
    uncalculated: str  # the first cell whose formula was never calculated, if any


def read_workbook(path: Path, layout: Layout) -> tuple[list[list[str]], list[str]]:
    """Every row of the table's sheet as text, and notes for the audit."""
    try:
        with ZipFile(path) as archive:
            check_size(sum(part.file_size for part in archive.infolist()), "bytes")
            with CalamineWorkbook.from_path(path) as book:
                sheet, several = _choose_sheet(archive, book, layout), len(book.sheet_names) > 1
    except (CalamineError, BadZipFile, zlib.error, KeyError, SyntaxError, EOFError) as error:
        raise ValueError(f"this is not an .xlsx workbook, or it is damaged: {error}") from None
    if sheet.uncalculated:
        raise ValueError(
            f"cell {sheet.uncalculated} holds a formula that was never calculated; "
            "open the workbook in a spreadsheet program, recalculate it and save it"
        )
    return sheet.rows, [f"read the sheet {sheet.name!r}"] * several


def _choose_sheet(archive: ZipFile, book: CalamineWorkbook, layout: Layout) -> Sheet:
    titles = listed(map(repr, book.sheet_names))
    names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if (wanted := layout.sheet) is not None:
        names = [n for n in book.sheet_names if n.strip().casefold() == wanted.strip().casefold()]
        if not names:
            raise ValueError(f"there is no sheet {wanted!r}; the sheets are {titles}")
    sheets = (_read_sheet(archive, book, name, layout) for name in names)
    tables = (s for s in sheets if sum(len(row) - row.count("") > 1 for row in s.rows) > 1)
    table = next(tables, None)
    if next(tables, None):
        raise ValueError(f"several sheets hold a table; choose one of {titles} with --sheet")
    return table or _read_sheet(archive, book, (names or book.sheet_names)[0], layout)


def _read_sheet(archive: ZipFile, book: CalamineWorkbook, name: str, layout: Layout) -> Sheet:
    uncalculated = _survey(archive, name, layout)
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        for row in rows[top : bottom + 1]:
            # A title or a heading that was spread over its columns would pass for the header.
            end = min(len(row), 1 + (right if float in map(type, rows[top]) else left))
            row[left:end] = rows[top][left : left + 1] * (end - left)
    return Sheet(name, [[_text(v, layout.decimal or ".") for v in r] for r in rows], uncalculated)


def _survey(archive: ZipFile, name: str, layout: Layout) -> str:
    """Calamine hides formulas, fills the rectangle that the cells span, and copies shared text."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == name)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    part = {each.get("Id"): each.get("Target", "") for each in links}[link]
    # A program that cannot calculate saves no value, or saves 0 and asks for a calculation.
    stale = any(c.get("fullCalcOnLoad") in ("1", "true") for c in book.iterfind("{*}calcPr"))
    shared = b"".join(archive.read(n) for n in archive.namelist() if "sharedstrings" in n.lower())
    sizes = dict(enumerate(map(len, re.split(rb"<(?:\w+:)?si[ />]", shared)[1:])))
    columns, rows, text, doubtful, calculated = set(), 0, 0, dict[bytes, bytes](), set()
    for cell in _CELL.finditer(archive.read(part[1:] if part[:1] == "/" else f"xl/{part}")):
        column, row, formula, value = cell.groups()
        columns.add(column)
        rows = max(rows, int(row))
        text += sizes.get(int(value), 0) if value and b't="s"' in cell[0] else 0
        if formula and int(row) not in layout.skip:
            if not value and b't="str"' not in cell[0]:
                doubtful.setdefault(b"", column + row)
            elif stale and value == b"0":
                doubtful.setdefault(column, column + row)
            else:
                calculated.add(column)
    widths = (sum((c - 64) * 26**i for i, c in enumerate(letters[::-1])) for letters in columns)
    check_size(rows * max(widths, default=0), "cells")
    check_size(text, "bytes")
    return next((cell.decode() for key, cell in doubtful.items() if key not in calculated), "")


def _text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    text = value.value if isinstance(value, CellError) else str(value)
    return text.upper() if isinstance(value, bool) else text
