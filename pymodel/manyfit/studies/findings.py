"""What a study is given, and what it returns."""

from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from manyfit.base.text import visible
from manyfit.files import Dataset, read_table


@dataclass(frozen=True)
class Setting:
    folder: Path | None
    seed: int
    effort: float
    backend: str
    n_jobs: int | None

    @property
    def options(self) -> dict[str, Any]:
        """For `evaluate`, `compare` and `dominance`."""
        return {"random_state": self.seed, "backend": self.backend, "n_jobs": self.n_jobs}

    def count(self, usual: int, least: int = 1) -> int:
        """How many times to repeat what is usually repeated `usual` times."""
        return max(least, round(usual * self.effort))

    def seeds(self, usual: int) -> list[int]:
        size = self.count(usual, 2)
        return list(np.random.default_rng(self.seed).integers(2**32, size=size).tolist())

    def read(self, file: str, **options: Any) -> Dataset | None:
        """A table from the folder, if it is there."""
        if self.folder is None or not (self.folder / file).is_file():
            return None
        return read_table(self.folder / file, **options)


@dataclass(frozen=True, repr=False)
class Findings:
    name: str
    title: str
    seed: int
    data: list[str]  # what was used, what stands in for what, and what was skipped
    tables: dict[str, pd.DataFrame]  # by title
    notes: list[str]  # the conclusions

    def __repr__(self) -> str:
        tables = [
            f"{title}\n{table.to_string(float_format='{:.3g}'.format, na_rep='')}"
            for title, table in self.tables.items()
        ]
        heading = "\n".join([f"{self.title} (seed {self.seed})", *self.data])
        text = "\n\n".join([heading, *tables, "\n".join(self.notes)])
        return "\n".join(map(visible, text.split("\n")))

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def table_of(rows: dict[Any, dict[str, Any]], *index: str) -> pd.DataFrame:
    """From a dict of rows whose keys are labels, or tuples of them, named by `index`."""
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(list(index))


# What a study's `run` returns: the `data`, `tables` and `notes` of its findings.
Report = tuple[list[str], dict[str, pd.DataFrame], list[str]]
