"""Numbers as people write them: decimal commas, digit groups, currency, percentages and units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from manyfit.files.cells import BETWEEN, packed, unpacked

Floats = NDArray[np.float64]

# Among numbers these can only mean "no value". Among words, most could be a category.
_MARKS = ("", "?", ".", "-", "--", "\u2013", "\u2014", "\\n")
_WORDS = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none")
# Every mix of cases is listed, so that a whole column can be looked up at once.
_MISSING = {
    "".join(letters)
    for mark in (*_MARKS, *_WORDS)
    for letters in product(*({letter, letter.upper()} for letter in mark))
}

NEVER_CATEGORIES = ("", "?", "#N/A")

_CURRENCY = "[$€£¥₹]"
_PARTS = re.compile(
    rf"(?:(?P<open>\()|(?P<sign>[-+]?)) ?(?P<currency>{_CURRENCY}?) ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?"
    rf" ?(?P<unit>%|{_CURRENCY}|[^\W\d_]{{1,6}}(?:/[^\W\d_]{{1,4}})?[23]?|°[CF]?)?(?(open)\))"
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{gap}]\d{{2,3}})*[{gap}]\d{{3}})([{mark}]\d*)?")
    for mark, gap in ((".", ",' "), (",", ".' "))
}
_WITHOUT_GROUPS = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_CODE = re.compile(r"\d([A-Z]+|st|nd|rd|th|\. ?[^\W\d]+)$")  # 12A, 1st, 2. Mild; but not 12 A
_SPELLINGS = str.maketrans("\u2212\u2013\u2019", "--'")
_EVIDENCE_CELLS = 20_000


class Number(NamedTuple):
    value: float
    unit: str


def means_missing(text: str, missing: Collection[str]) -> bool:
    return text in missing or text in _MISSING


def rarely_a_category(text: str) -> bool:
    """A mark of no value, except for those that are also ordinary answers."""
    return means_missing(text, ()) and text.casefold() not in ("-", "none")


def _parts(text: str) -> re.Match[str] | None:
    """The sign, digits and unit of what may be a number under either decimal mark."""
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_SPELLINGS)
    parts = _PARTS.fullmatch(plain)
    return None if not parts or _CODE.search(text) else parts


def parse_number(text: str, decimal: str) -> Number | None:
    return _number(_parts(text), decimal)


def _number(parts: re.Match[str] | None, decimal: str) -> Number | None:
    if not parts or not _DIGITS[decimal].fullmatch(parts["digits"]):
        return None
    digits = parts["digits"].translate(_WITHOUT_GROUPS[decimal])
    value = float(digits + (parts["exponent"] or ""))
    value = -value if parts["sign"] == "-" or parts["open"] or parts["late_sign"] else value
    unit = parts["currency"] + (parts["unit"] or "")
    return Number(value / 100 if unit == "%" else value, unit)


def looks_numeric(text: str) -> bool:
    """Whether this is a bare number under either decimal mark."""
    if not (parts := _parts(text)):
        return False
    numbers = (_number(parts, mark) for mark in ".,")
    return any(number and not number.unit.isalpha() for number in numbers)


def find_decimal(columns: Sequence[str], lines: NDArray[np.intp], doubt_points: bool) -> str:
    """The mark that most numbers need. 1,234 fits both, and so does 1.234 with `doubt_points`."""
    cells = [column.split(BETWEEN) for column in columns if "," in column or "." in column]
    with_comma = np.array(["," in packed(row) for row in zip(*cells, strict=True)], bool)
    votes, doubt = Counter[str](), None
    for row in np.argsort(~with_comma, kind="stable").tolist():
        for text in (each[row] for each in cells if "," in each[row] or "." in each[row]):
            point, comma = _number(parts := _parts(text), "."), _number(parts, ",")
            if point and comma and ("," in text or doubt_points):
                doubt = doubt or f"{text!r} on line {lines[row]}"
            elif bool(point) != bool(comma):
                votes["." if point else ","] += 1
        if votes.total() > _EVIDENCE_CELLS:
            break
    if doubt and not votes:
        raise ValueError(
            f"{doubt} is ambiguous: its mark may separate decimals or thousands; say which mark is "
            "the decimal one with --decimal . or --decimal ,"
        )
    return "," if votes[","] > votes["."] else "."


class Reading(NamedTuple):
    """A column read as numbers."""

    values: Floats  # NaN where missing or stray
    stray: NDArray[np.bool_]  # cells that are neither numbers like the rest nor missing
    numeric: bool  # whether the column as a whole seems meant as numbers
    markers: set[str]  # the texts taken for "no value"
    unit: str = ""


def is_marked(values: Floats, marks: Collection[str], decimal: str) -> NDArray[np.bool_]:
    """Where a value equals a mark of no value, so that -999 also stands for -999.0."""
    if not (marks := [mark for mark in marks if mark[-1:].isdigit()]):
        return np.zeros(len(values), bool)
    numbers = (parse_number(mark, decimal) or parse_number(mark, ".") for mark in marks)
    return np.asarray(np.equal.outer(values, [n.value for n in numbers if n]).any(axis=1))


def _read_bare(column: str, decimal: str, missing: Collection[str]) -> Reading | None:
    """A column of bare numbers goes straight to float(), which is many times as fast."""
    cells = texts = column.split(BETWEEN)
    absent = np.zeros(len(cells), bool)
    if markers := _MISSING.union(missing).intersection(cells):
        absent = np.fromiter(map(markers.__contains__, cells), bool, len(cells))
        column = packed(texts := list(compress(cells, (~absent).tolist())))
    if "_" in column or (decimal == "," and "." in column):  # float() reads 1_2 as 12.
        return None
    if decimal == "," and "," in column:
        texts = column.replace(",", ".").split(BETWEEN)
    values = np.zeros(len(cells))
    try:
        values[~absent] = np.array(texts, float)
    except ValueError:
        return None
    if not np.isfinite(values).all():
        return None
    marked = is_marked(values, missing, decimal) & ~absent
    markers.update(cells[row] for row in np.flatnonzero(marked))
    values[absent := absent | marked] = np.nan
    return Reading(values, np.zeros_like(absent), not absent.all(), markers)


def read_numbers(column: str, decimal: str, missing: Collection[str]) -> Reading:
    """`column` is the cells, packed."""
    if reading := _read_bare(column, decimal, missing):
        return reading
    codes, texts = pd.factorize(unpacked(column))
    counts, absent = np.bincount(codes), np.array([means_missing(text, missing) for text in texts])
    numbers = [parse_number(text, decimal) for text in texts]
    kinds, units = pd.factorize(np.array([n and n.unit for n in numbers], object))
    unit = units[np.bincount(kinds + 1, counts * ~absent)[1:].argmax()] if len(units) else ""
    values = np.array([n.value if n and n.unit == unit else np.nan for n in numbers])
    absent |= is_marked(values, missing, decimal)
    values[absent | np.isinf(values)] = np.nan
    stray = ~absent & np.isnan(values)
    meant = ~absent & ~stray
    meant[stray] = [looks_numeric(text) for text in texts[stray]]
    most_cells = 2 * counts[meant].sum() > counts[~absent].sum()
    most_texts = meant.sum() > max(4, 2 * (~meant & ~absent).sum())  # as beside many "<0.1"
    numeric = bool(most_cells or most_texts)
    return Reading(values[codes], stray[codes], numeric, set(texts[absent]), unit)


def read_either(column: str) -> Reading:
    """For telling numbers from words, where the decimal mark does not matter."""
    return read_numbers(column, "," if "," in column else ".", ())
