"""Columns that name a row rather than measure it. In a table sorted by class they leak it."""

import re

import numpy as np
from numpy.typing import NDArray

MAX_CATEGORIES = 100
DISTINCT, REPEATED = "an identifier", "a repeated identifier"
UNIQUE_TEXT = "text that never repeats"

_WHO = "sample|subject|patient|participant|specimen|case|customer|user|animal"
_ROW = "record|row|obs|observation|serial|line"
_COUNTER = "no|nr|num|number|index|idx|code|key|name|names|id|#"
_ID = re.compile(r"(.* )?(id|uuid|guid|identifier)( (no|nr|number|code|\d+))?|id .*")
_SUBJECT = re.compile(rf"({_WHO})( ?({_COUNTER}))*")
_ROW_NUMBER = re.compile(rf"({_ROW})( ?({_COUNTER}))*|(s ?)?(no|nr)|#|unnamed \d+")
_IF_DISTINCT = re.compile(rf"{_COUNTER}|column 1")
_PADDED = re.compile(r"0\d+")
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}-\d\d-\d\d|\d{1,4}([./-])\d\d?\2\d{2,4}"
    rf"|\d\d?[ -]{_MONTH}[ -]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})([ T].*)?"
)
_LEAST_ROWS = 10  # fewer rows can be consecutive or distinct by chance
_LEAST_DIGITS = 9  # of an account or telephone number


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _by_name(name: str, distinct: int, rows: int) -> str | None:
    words, many, repeats = _words(name), distinct >= _LEAST_ROWS, distinct < 0.9 * rows
    if _ID.fullmatch(words) or (_SUBJECT.fullmatch(words) and (many or not repeats)):
        return REPEATED if many and repeats else DISTINCT
    if _ROW_NUMBER.fullmatch(words) and (many or not repeats):
        return "row numbers"
    return DISTINCT if _IF_DISTINCT.fullmatch(words) and not repeats else None


def numeric_identifier(
    name: str, values: NDArray[np.float64], cells: NDArray[np.object_]
) -> str | None:
    """Why a column of numbers is an identifier, or None for a measurement."""
    present = values[~np.isnan(values)]
    if (present % 1).any() or present.min() < 0:
        return None
    distinct = len(np.unique(present))
    if distinct == len(present) >= _LEAST_ROWS:
        if np.ptp(present) < 1.1 * distinct:  # allows for a few deleted rows
            return _by_name(name, distinct, distinct) or "row numbers"
        if len({len(text) for text in cells if text}) == 1 and (
            present.min() >= 10 ** (_LEAST_DIGITS - 1) or any(map(_PADDED.fullmatch, cells))
        ):
            return DISTINCT
    return _by_name(name, distinct, len(present))


def may_name_subjects(why: str, cells: NDArray[np.object_]) -> bool:
    """Whether a column that is unused for this reason could tell one subject from another."""
    return why in (DISTINCT, UNIQUE_TEXT) and len(set(cells)) >= _LEAST_ROWS


def check_leading_column(name: str, values: NDArray[np.float64]) -> str:
    """A remark on a first column of distinct whole numbers. If sorted too, only its owner knows."""
    if len(values) < 2 * _LEAST_ROWS or (values % 1).any() or len(np.unique(values)) < len(values):
        return ""
    if abs(np.sign(np.diff(values)).sum()) == len(values) - 1:
        raise ValueError(
            f"the first column, {name!r}, holds sorted whole numbers, like an identifier; "
            "name it with --ignore if it is one, or with --numeric if it is a measurement"
        )
    return "every value differs, so use --ignore if it is an identifier"


def text_identifier(name: str, levels: list[str], rows: int) -> str | None:
    """Why a column of text is no use as categories, or None."""
    if why := _by_name(name, len(levels), rows):
        return why
    if all(_DATE.fullmatch(level) for level in levels):
        return "dates"
    if len(levels) == rows:
        return UNIQUE_TEXT
    if len(levels) > min(MAX_CATEGORIES, max(_LEAST_ROWS, rows // 2)):
        return f"text with {len(levels):,} different values"
    return None
