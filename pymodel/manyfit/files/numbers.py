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

# Among numbers these can only mean "no value". Among words, most could be a category.
_MISSING = {"", "?", ".", "-", "--", "\u2013", "\u2014", "na", "n/a", "n.a.", "#n/a", "<na>"}
_MISSING |= {"nan", "null", "none", "\\n"}

NEVER_CATEGORIES = ("", "?", "#N/A")

_CURRENCY = "[$€£¥₹]"
_PARTS = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<currency>{_CURRENCY}?) ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?"
    rf" ?(?P<unit>%|{_CURRENCY}|[^\W\d_]{{1,6}}(?:/[^\W\d_]{{1,4}})?[23]?|°[CF]?)?(?P<close>\)?)"
)
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})([{mark}]\d*)?"
    )
    for mark, group in (".,", ",.")
}
_SPELLINGS = str.maketrans("\u2212\u2013\u2019", "--'")
_EVIDENCE_CELLS = 20_000
_BLOCK_ROWS = 1024


class Number(NamedTuple):
    value: float
    unit: str


def means_missing(text: str, missing: Collection[str]) -> bool:
    return text in missing or text.casefold() in _MISSING


def rarely_a_category(text: str) -> bool:
    """A mark of no value, except for those that are also ordinary answers."""
    return means_missing(text, ()) and text.casefold() not in ("-", "none")


def _parts(text: str) -> re.Match[str] | None:
    parts = _PARTS.fullmatch(unicodedata.normalize("NFKC", text).translate(_SPELLINGS))
    if parts is None or (parts["sign"] == "(") != bool(parts["close"]):
        return None
    is_code = (parts["unit"] or "").isupper() and parts["unit"].isalpha() and " " not in text
    return None if is_code else parts  # 12A is a name, but 12 A is a current


def parse_number(text: str, decimal: str) -> Number | None:
    parts = _parts(text)
    if parts is None or not _DIGITS[decimal].fullmatch(parts["digits"]):
        return None
    digits = re.sub(rf"[^\d{decimal}]", "", parts["digits"]).replace(",", ".")
    value = float(digits + (parts["exponent"] or ""))
    if parts["sign"] in ("-", "(") or parts["late_sign"]:
        value = -value
    if parts["unit"] == "%":
        return Number(value / 100, "%")
    return Number(value, parts["currency"] + (parts["unit"] or ""))


def looks_numeric(text: str) -> bool:
    """Whether this is a bare number under either decimal mark."""
    numbers = (parse_number(text, mark) for mark in ".,")
    return any(number and not number.unit.isalpha() for number in numbers)


def find_decimal(cells: NDArray[np.object_], lines: NDArray[np.intp], *, doubt_points: bool) -> str:
    """The mark that most numbers need. One like 1,234 fits both, and needs the others to tell.

    So does 1.234 with `doubt_points`, where there is reason to expect decimal commas.
    """
    usual = "" if doubt_points else "."
    with_comma = np.array(["," in "".join(row) for row in cells.tolist()])
    if usual and not with_comma.any():
        return usual
    votes: Counter[str] = Counter()
    doubt = None
    for row in np.argsort(~with_comma, kind="stable"):
        for text in (text for text in cells[row] if "," in text or "." in text):
            point, comma = parse_number(text, "."), parse_number(text, ",")
            if point and comma and ("," in text or not usual):
                doubt = doubt or f"{text!r} on line {lines[row]}"
            elif bool(point) != bool(comma):
                votes["." if point else ","] += 1
        if votes.total() > _EVIDENCE_CELLS:
            break
    if doubt and not votes:
        raise ValueError(
            f"{doubt} could be a decimal or a number of thousands; "
            "say which mark is the decimal one with --decimal . or --decimal ,"
        )
    return "," if votes[","] > votes["."] else "."


class Reading(NamedTuple):
    """A column read as numbers."""

    values: NDArray[np.float64]  # NaN where missing or stray
    stray: NDArray[np.bool_]  # cells that are neither numbers like the rest nor missing
    numeric: bool  # whether the column as a whole seems meant as numbers
    markers: set[str]  # the texts taken for "no value"
    unit: str = ""


def read_numbers(cells: NDArray[np.object_], decimal: str, missing: Collection[str]) -> Reading:
    return _read_plain(cells, decimal, missing) or _read_any(cells, decimal, missing)


def _read_any(cells: NDArray[np.object_], decimal: str, missing: Collection[str]) -> Reading:
    codes, texts = pd.factorize(cells)
    counts = np.bincount(codes)
    absent = np.array([means_missing(text, missing) for text in texts])
    numbers = [
        None if gone else parse_number(t, decimal) for t, gone in zip(texts, absent, strict=True)
    ]
    units: Counter[str] = Counter()
    for number, count in zip(numbers, counts, strict=True):
        if number:
            units[number.unit] += count
    unit = max(units, key=units.__getitem__, default="")
    values = np.array([n.value if n and n.unit == unit else np.nan for n in numbers])
    values[np.isinf(values)] = np.nan
    stray = ~absent & np.isnan(values)
    meant = ~absent & ~stray
    meant[stray] = [looks_numeric(text) for text in texts[stray]]
    most_cells = 2 * counts[meant].sum() > counts[~absent].sum()
    most_texts = meant.sum() > max(4, 2 * (~meant & ~absent).sum())  # as beside many "<0.1"
    return Reading(
        values[codes], stray[codes], bool(most_cells or most_texts), set(texts[absent]), unit
    )


def read_columns(
    cells: NDArray[np.object_], places: list[int], decimal: str, missing: Collection[str]
) -> dict[int, Reading]:
    """`read_numbers` for several columns. Texts lie in memory row by row, so the plain columns are
    read from one block of rows at a time, while it is in the cache."""
    plain: dict[int, list[Reading]] = {place: [] for place in places}
    for top in range(0, len(cells), _BLOCK_ROWS):
        for place in list(plain):
            if part := _read_plain(cells[top : top + _BLOCK_ROWS, place], decimal, missing):
                plain[place].append(part)
            else:
                del plain[place]

    def joined(parts: list[Reading]) -> Reading:
        values, stray, numeric, markers, _ = zip(*parts, strict=True)
        return Reading(
            np.concatenate(values), np.concatenate(stray), any(numeric), set().union(*markers)
        )

    return {
        p: joined(plain[p]) if plain.get(p) else _read_any(cells[:, p], decimal, missing)
        for p in places
    }


def _read_plain(
    cells: NDArray[np.object_], decimal: str, missing: Collection[str]
) -> Reading | None:
    """The usual column, of bare numbers and empty cells, without a Python call for each cell."""
    joined = "\n".join(cells)
    if "_" in joined or (decimal == "," and "." in joined):  # float() would take 1_2 for 12
        return None
    absent = cells == ""
    for marker in ("NA", "?", *missing):
        if marker in joined:
            absent |= cells == marker
    texts = cells[~absent]
    if decimal == ",":
        texts = np.array([text.replace(",", ".") for text in texts], dtype=object)
    values = np.full(len(cells), np.nan)
    with suppress(ValueError):
        values[~absent] = present = texts.astype(np.float64)
        if np.isfinite(present).all():
            return Reading(values, np.zeros(len(cells), bool), len(texts) > 0, set(cells[absent]))
    return None


def check_no_stray(
    reading: Reading, name: str, cells: NDArray[np.object_], lines: NDArray[np.intp], remedy: str
) -> None:
    if not (rows := np.flatnonzero(reading.stray)).size:
        return
    text, line = cells[rows[0]], lines[rows[0]]
    others = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
    if looks_numeric(text):
        advice = "write its numbers in one way, or check --decimal"
    else:
        advice = f"correct it, or name it with --missing if it means no value{remedy}"
    raise ValueError(
        f"column {name!r} holds numbers, but line {line} has {text[:60]!r}{others}; {advice}"
    )
