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
    """Write a DataFrame as CSV that is safe to open in a spreadsheet.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. Labels such as "+"
    and "-1" stay as they are.

    Parameters
    ----------
    frame : DataFrame
        The table. Its index is not written.

    Returns
    -------
    str
        The contents of the CSV file.

    Examples
    --------
    >>> import pandas as pd
    >>> from manyfit.files import csv_text
    >>> print(csv_text(pd.DataFrame({"label": ["=1+1", "-1"]})), end="")
    label
    '=1+1
    -1
    """
    inert = lru_cache(1024, typed=True)(_inert)  # a column of classes repeats a few texts
    safe = frame.apply(lambda column: column if column.dtype.kind in "fiub" else column.map(inert))
    header = [_inert(name) for name in frame.columns]
    return str(safe.to_csv(index=False, header=header, lineterminator="\n"))
