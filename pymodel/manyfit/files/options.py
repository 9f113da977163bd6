"""The options that settle an ambiguous file, and the limits on a file's size."""

from collections.abc import Sequence
from dataclasses import dataclass

from manyfit.base.validation import check_number, check_option

MAX_BYTES = 500_000_000  # after unpacking
MAX_CELLS = 60_000_000


@dataclass(frozen=True)
class Layout:
    """How a file is written. What is None is worked out from the file."""

    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    decimal: str | None = None  # "." or ","
    sheet: str | None = None
    header: int | None = None  # the line of the column names, from 1; 0 if there is none
    skip: Sequence[int] = ()  # lines to leave out
    missing: Sequence[str] = ()  # further texts that mean "no value"

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_option("decimal mark", self.decimal, (".", ","))
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise ValueError(f"the delimiter must be one character, not {self.delimiter!r}")
        if self.header is not None:
            check_number("header", self.header, 0, whole=True)


def check_size(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise ValueError(
            f"the table is past the limit of {limit:,} {unit}; take a sample of its rows, "
            "or pass arrays to manyfit.compare in Python"
        )
