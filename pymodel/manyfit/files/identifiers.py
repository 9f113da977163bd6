"""Columns that name or date a row rather than measure it, as far as one column alone can tell."""

import re

import numpy as np
import pandas as pd

from manyfit.files.cells import Texts, unpacked
from manyfit.files.numbers import Floats, Reading, parse_number

IDENTIFIER, UNIQUE_TEXT = "an identifier", "text that never repeats"
MANY_TEXTS = "too many different values"
FEW = 10  # Fewer values than this can be consecutive or distinct by chance.

_MAX_CATEGORIES = 100
_DENSE = 1.1  # Row numbers span a little more than their count if some rows were deleted.
_WHO = "sample|subject|patient|participant|specimen|case|customer|user|animal"
_COUNT = "no|nr|num|number|index|idx|code|key|name|names|id|#"
_ID = re.compile(rf"(.* )?(uu|gu)?id(entifier)?( \d+| ({_COUNT}))?|id .*|({_WHO})( ?({_COUNT}))+")
_ROW = re.compile(rf"(record|row|obs|observation|serial|line|s)?( ?({_COUNT}))*|unnamed \d+")
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}-\d\d(-\d\d)?|\d{1,4}([./-])\d\d?\3\d{2,4}"
    rf"|\d\d?[ -]?{_MONTH}[ -]?\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T].*)?"
)
_PACKED_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(\d{4}|\d{6})?([.,]0)?")
_LETTERED = re.compile(r"[A-Z](?![a-z]{2}).*\d|\d[A-Z]|[a-z][-_]?\d")
# The years 2000 to 2040 as a spreadsheet's day numbers, and as Unix seconds and milliseconds.
FIRST_DAY = 36_526
_DATE_RANGES = ((FIRST_DAY, 51_136), (9.4e8, 2.2e9), (9.4e11, 2.2e12))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _named_identifier(words: str, distinct: int, rows: int, *, numbered: bool) -> str:
    """A bare "animal" or "case" may also head a few categories, such as cat and dog, or 0 and 1."""
    subjects = distinct >= min(FEW, rows) or (numbered and distinct > 2)
    if not (_ID.fullmatch(words) or (subjects and re.fullmatch(_WHO, words))):
        return ""
    return IDENTIFIER if distinct > 1 + (not re.search(_WHO, words)) else "a code with few values"


def _nearly_all(pattern: re.Pattern[str], texts: Texts) -> bool:
    sample = texts[:: 1 + len(texts) // 20]
    return sum(bool(pattern.fullmatch(text)) for text in sample) >= 0.9 * len(sample)


def are_serial_codes(levels: Texts) -> bool:
    """Whether one scheme could have issued them all, as with P1 and P27, or hashes of one width."""
    shapes = {re.sub(r"\d+", "0", level) for level in levels[:: 1 + len(levels) // 1000]}
    one_scheme = len(shapes) == 1 or len(set(map(len, levels))) == 1
    return one_scheme and 2 * sum("0" in shape for shape in shapes) > len(shapes)


def numeric_identifier(name: str, reading: Reading, column: str) -> str:
    """Why a column of numbers is no measurement; empty if it may be one."""
    words, values = _words(name), reading.values[known := ~np.isnan(reading.values)]
    dated = re.search(r"(?<!to )\b(date(time)?|dob|timestamp)\b", words)
    if dated and np.quantile(values, 0.1) >= 10_000:  # These are days or seconds since an epoch.
        return "dates"
    if (low := values.min()) < 0 or (values != values.round()).any():
        return ""
    rows, distinct, cells = len(values), len(np.unique(values)), unpacked(column)
    strays, cells = set(cells[reading.stray]), cells[known]
    codes = sum(bool(_LETTERED.search(text)) and not parse_number(text, ".") for text in strays)
    if codes >= max(3, len(strays) / 2) and 2 * distinct > rows and not reading.unit:
        return MANY_TEXTS  # The words are codes like the numbers, as PC 17599 is among tickets.
    dated = re.fullmatch(r"((?!days|since|from|to )\w+ )*date", words)
    if distinct > 2 and (dated or _nearly_all(_PACKED_DATE, cells)):
        return "dates"
    if why := _named_identifier(words, distinct, rows, numbered=True):
        return why
    counts_up = distinct >= FEW and np.mean(np.diff(values) == 1) > 0.8
    if (_ROW.fullmatch(words) or words == "column 1") and (distinct == rows or counts_up):
        return "row numbers"
    if distinct < max(FEW, 0.75 * rows):
        return ""
    # Counting starts at 0, 1 or 1001, or goes on in order beyond what ages and years would reach.
    is_count = low % 100 <= 1 or (counts_up and values.max() > 150 and not 1800 < low < 2100)
    if is_count and np.ptp(values) < _DENSE * distinct:
        return "row numbers" if distinct == rows else IDENTIFIER
    is_account = low >= 1e8 or any(text[0] == "0" and text[:2].isdigit() for text in cells)
    return IDENTIFIER if is_account and len(set(map(len, cells))) == 1 else ""


def resembles(name: str, values: Floats, distinct: int) -> str:
    """What else numbers that were taken for a measurement could be; empty if nothing."""
    rows, low, high = len(values), values.min(), values.max()
    if any(first <= low and high <= last for first, last in _DATE_RANGES):
        return "dates"
    if distinct < max(FEW, 0.9 * rows) or low < 0 or (values != values.round()).any():
        return ""
    in_order = abs(np.sign(np.diff(values)).sum()) == rows - 1
    counted = in_order or high - low < _DENSE * distinct or _ROW.fullmatch(_words(name))
    return "serial numbers" if counted else ""


def text_identifier(name: str, cells: Texts) -> str:
    """Why a column of text is no use as categories; empty if it is of use."""
    if len(levels := pd.unique(cells)) < 2:
        return ""
    words, rows, distinct, serial = _words(name), len(cells), len(levels), are_serial_codes(levels)
    if why := _named_identifier(words, distinct, rows, numbered=serial):
        return why
    if _nearly_all(_DATE, levels):
        return "dates"
    if distinct == rows:
        return UNIQUE_TEXT
    if distinct > max(FEW, rows // 2):
        return IDENTIFIER if serial else MANY_TEXTS
    return MANY_TEXTS if distinct > _MAX_CATEGORIES else ""
