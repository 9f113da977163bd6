import json
import os
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from manyfit.cli import run


class Printed(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def words(self):
        return " ".join(self.out.split())

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def manyfit(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def manyfit(line):
        # A backslash in a Windows path would be read as an escape.
        words = shlex.split(line.replace(os.sep, "/"))
        return Printed(run(words), *capsys.readouterr())

    return manyfit


@pytest.fixture
def plants(tmp_path):
    """plants.csv: identifiers, categories, missing cells, and rows sorted by class."""
    rng = np.random.default_rng(0)
    sick = np.repeat([0, 1], [36, 24])
    table = pd.DataFrame(
        {
            "id": [f"{row:03}" for row in range(60)],
            "height": (rng.normal(size=60) + 2 * sick).round(2),
            "leaves": rng.integers(3, 9, 60),
            "soil": rng.choice(["clay", "loam", "sand"], 60),
            "farm": rng.choice(list("ABCDEF"), 60),
            "Health": np.array(["well", "sick"])[sick],
        }
    )
    table.loc[[3, 40], "height"] = np.nan
    table.loc[7, "soil"] = None
    table.to_csv(tmp_path / "plants.csv", index=False)
    return table
