"""Numbers as people write them: decimal commas, digit groups, currency, percentages and units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Texts = NDArray[np.object_]
Floats = NDArray[np.float64]

# Among numbers these can only mean "no value". Among words, most could be a category.
_MISSING = {"", "?", ".", "-", "--", "\u2013", "\u2014", "na", "n/a", "n.a.", "#n/a", "<na>"}
_MISSING |= {"nan", "null", "none", "\\n"}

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
_CODE = re.compile(r"\d([A-Z]+|st|nd|rd|th|\. ?[^\W\d]+)$")  # 12A, 1st, 2. Mild; but not 12 A
_SPELLINGS = str.maketrans("\u2212\u2013\u2019", "--'")
_EVIDENCE_CELLS = 20_000


class Number(NamedTuple):
    value: float
    unit: str


def means_missing(text: str, missing: Collection[str]) -> bool:
    return text in missing or text.casefold() in _MISSING


def rarely_a_category(text: str) -> bool:
    """A mark of no value, except for those that are also ordinary answers."""
    return means_missing(text, ()) and text.casefold() not in ("-", "none")


def parse_number(text: str, decimal: str) -> Number | None:
    parts = _PARTS.fullmatch(unicodedata.normalize("NFKC", text).translate(_SPELLINGS))
    if not parts or _CODE.search(text) or not _DIGITS[decimal].fullmatch(parts["digits"]):
        return None
    digits = re.sub(rf"[^\d{decimal}]", "", parts["digits"]).replace(",", ".")
    value = float(digits + (parts["exponent"] or ""))
    value = -value if parts["sign"] == "-" or parts["open"] or parts["late_sign"] else value
    unit = parts["currency"] + (parts["unit"] or "")
    return Number(value / 100 if unit == "%" else value, unit)


def looks_numeric(text: str) -> bool:
    """Whether this is a bare number under either decimal mark."""
    numbers = (parse_number(text, mark) for mark in ".,")
    return any(number and not number.unit.isalpha() for number in numbers)


def find_decimal(cells: Texts, lines: NDArray[np.intp], doubt_points: bool) -> str:
    """The mark that most numbers need. 1,234 fits both, and so does 1.234 with `doubt_points`."""
    with_comma = np.array(["," in "".join(row) for row in cells.tolist()])
    votes, doubt = Counter[str](), None
    for row in np.argsort(~with_comma, kind="stable"):
        for text in (text for text in cells[row] if "," in text or "." in text):
            point, comma = parse_number(text, "."), parse_number(text, ",")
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
    numbers = (parse_number(m, decimal) or parse_number(m, ".") for m in marks if m[-1:].isdigit())
    return np.asarray(np.equal.outer(values, [n.value for n in numbers if n]).any(axis=1))


def read_numbers(cells: Texts, joined: str, decimal: str, missing: Collection[str]) -> Reading:
    """`joined` is all the cells as one text, in which a character is quick to look for."""
    # A column of bare numbers goes straight to float(), which is many times as fast.
    absent = np.zeros(len(cells), bool)
    if "_" not in joined and (decimal == "." or "." not in joined):  # float() reads 1_2 as 12.
        for mark in {"", "NA", "?", *missing}:
            if mark[:1] in joined and mark in joined:
                absent |= cells == mark
        texts = np.where(absent, "0", cells) if absent.any() else cells
        pointed = texts if decimal == "." else [text.replace(",", ".") for text in texts]
        with suppress(ValueError):
            values = np.array(pointed, float)
            if np.isfinite(values).all():
                values[absent := absent | is_marked(values, missing, decimal)] = np.nan
                return Reading(values, np.zeros_like(absent), not absent.all(), set(cells[absent]))
    codes, texts = pd.factorize(cells)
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


def read_either(cells: Texts) -> Reading:
    """For telling numbers from words, where the decimal mark does not matter."""
    joined = "".join(cells)
    return read_numbers(cells, joined, "," if "," in joined else ".", ())
