"""The options that settle an ambiguous file, and the limits on a file's size."""

from collections.abc import Sequence
from dataclasses import dataclass

from manyfit.base.validation import check_number, check_option

# Bytes are counted after unpacking. Within these limits a file is read in under 8 GB of memory.
LIMITS = {"bytes": 500_000_000, "cells": 30_000_000, "lines": 5_000_000, "columns": 1_000_000}


@dataclass(frozen=True)
class Layout:
    """How a file is written. What is None is worked out from the file."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str | None = None  # "." or ","
    sheet: str | None = None
    header: int | None = None  # the line of the column names, from 1; 0 if there is none
    skip: Sequence[int] = ()  # lines to leave out
    missing: Sequence[str] = ()  # further texts that mean "no value", as TEXT or COLUMNS=TEXT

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
            f"the table is past the limit of {LIMITS[unit]:,} {unit}{when}; take a sample of it, "
            "or pass arrays to manyfit.compare in Python"
        )
