"""CSV output in which a user's text stays text when a spreadsheet opens it."""

import re
from functools import lru_cache

import pandas as pd

from manyfit.base.text import visible

_NUMBER_OR_SIGN = re.compile(r"[-+]+|[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def _inert(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = "\n".join(map(visible, value.split("\n")))
    is_formula = text.lstrip().startswith(tuple("=+-@")) and not _NUMBER_OR_SIGN.fullmatch(text)
    return f"'{text}" if is_formula else text


def csv_text(frame: pd.DataFrame) -> str:
    """An apostrophe goes before text that a spreadsheet would run; "+" and "-1" stay as written."""
    inert = lru_cache(1024, typed=True)(_inert)  # a column of classes repeats a few texts
    safe = frame.apply(lambda column: column if column.dtype.kind in "fiub" else column.map(inert))
    header = [_inert(name) for name in frame.columns]
    return str(safe.to_csv(index=False, header=header, lineterminator="\n"))
