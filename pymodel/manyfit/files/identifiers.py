"""Columns that name a row rather than measure it. In a table sorted by class they leak it."""

import re

import numpy as np
from numpy.typing import NDArray

MAX_CATEGORIES = 100

_THING = "sample|subject|patient|participant|specimen|case|record|row|obs|observation|serial|line"
_COUNTER = "no|nr|num|number|index|idx|code|key|name|names|#"
_ALWAYS = re.compile(r"(.* )?(id|uuid|guid|identifier)( (no|nr|number|code|\d+))?|id .*")
_IF_DISTINCT = re.compile(
    rf"(({_THING}|code|s) ?)*({_THING}|{_COUNTER})|({_THING}|customer|user)id|unnamed \d+|column 1"
)
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d{1,4}([./-])\d\d?\2\d{2,4})([ T].*)?")
_LEAST_ROWS = 10  # fewer rows can be consecutive or distinct by chance


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def numeric_identifier(
    name: str, values: NDArray[np.float64], cells: NDArray[np.object_]
) -> str | None:
    """Why a column of numbers is an identifier, or None for a measurement."""
    present = values[~np.isnan(values)]
    if (present % 1).any() or present.min() < 0:
        return None
    distinct, words = len(np.unique(present)), _words(name)
    if _ALWAYS.fullmatch(words):
        return "an identifier"
    if distinct == len(present) >= _LEAST_ROWS:
        if np.ptp(present) < 1.1 * distinct:  # allows for a few deleted rows
            return "row numbers"
        if any(text[:1] == "0" and text[1:2].isdigit() for text in cells):
            return "an identifier"
    return (
        "an identifier" if distinct > 0.9 * len(present) and _IF_DISTINCT.fullmatch(words) else None
    )


def check_leading_column(name: str, values: NDArray[np.float64]) -> str:
    """A remark on a first column of distinct whole numbers. If sorted too, only its owner knows."""
    if len(values) < 2 * _LEAST_ROWS or (values % 1).any() or len(np.unique(values)) < len(values):
        return ""
    if (np.diff(values) > 0).all():
        raise ValueError(
            f"the first column, {name!r}, holds rising whole numbers, like an identifier; "
            "name it with --ignore if it is one, or with --numeric if it is a measurement"
        )
    return "every value differs, so use --ignore if it is an identifier"


def text_identifier(name: str, levels: list[str], rows: int) -> str | None:
    """Why a column of text is no use as categories, or None."""
    if _ALWAYS.fullmatch(_words(name)) or len(levels) == rows:
        return "an identifier"
    if all(_DATE.fullmatch(level) for level in levels):
        return "dates"
    if len(levels) > min(MAX_CATEGORIES, max(_LEAST_ROWS, rows // 2)):
        return f"text with {len(levels):,} different values"
    return None
