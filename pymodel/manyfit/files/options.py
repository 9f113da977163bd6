"""The options that settle an ambiguous file, and the limits on a file's size."""

from collections.abc import Sequence
from dataclasses import dataclass

from manyfit.base.validation import check_number, check_option

# Bytes are counted after unpacking. Within these limits a file is read in under 8 GB of memory.
LIMITS = {"bytes": 500_000_000, "cells": 30_000_000, "lines": 5_000_000, "columns": 1_000_000}


@dataclass(frozen=True)
class Layout:
    r"""How a file is written, for the cases that `read_table` cannot work out.

    Parameters
    ----------
    encoding : str, default="utf-8-sig"
        The text encoding. The default is UTF-8, with or without a byte-order mark.
    delimiter : str, optional
        The character between cells. By default it is detected.
    decimal : {".", ","}, optional
        The decimal mark. By default it is detected.
    sheet : str, optional
        The sheet of a workbook. By default it is the only one that holds a table.
    header : int, optional
        The line that holds the column names, counted from 1, or 0 if there is none. By default it
        is detected.
    skip : sequence of int, default=()
        Lines to leave out, such as a row of units or totals.
    missing : sequence of str, default=()
        Further texts that mean "no value". "ND" applies to every column, and "glucose,insulin=0" to
        those named.

    Examples
    --------
    >>> from pathlib import Path
    >>> from manyfit.files import Layout, read_table
    >>> _ = Path("doses.csv").write_text("dose;class\n1,5;a\n-999;b\n2,5;b\n4,5;a\n")
    >>> read_table("doses.csv", layout=Layout(missing=["-999"])).X["dose"].tolist()
    [1.5, nan, 2.5, 4.5]
    """

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    header: int | None = None
    skip: Sequence[int] = ()
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_option("decimal mark", self.decimal, (".", ","))
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise ValueError(f"the delimiter must be one character, not {self.delimiter!r}")
        if self.header is not None:
            check_number("header", self.header, 0, whole=True)


def check_size(amount: int, unit: str, when: str = "") -> None:
    if amount > LIMITS[unit]:
        raise ValueError(
            f"the table is over the limit of {LIMITS[unit]:,} {unit}{when}; take a sample of it, "
            "or pass arrays to manyfit.compare in Python"
        )
