"""Data that many tests share.

A clone holds R's answers for scikit-learn's wine and iris tables, in tests/reference. The variable
MANYFIT_TEST_DATA may name a folder with more, and tests of anything else skip without it.
"""

import json
import os
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("MANYFIT_TEST_DATA") or ROOT / "tests").resolve(strict=True)
SCIKIT_LEARN = tuple(map(int, re.findall(r"\d+", version("scikit-learn"))[:3]))


def shared_path(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs {relative} under MANYFIT_TEST_DATA; see docs/install.md")
    return path


def shared_table(name):
    """Features as a DataFrame and labels as an array, from a file such as "wine.csv"."""
    import pandas as pd
    from sklearn import datasets

    bundled = {"wine.csv": datasets.load_wine, "iris.csv": datasets.load_iris}
    if name in bundled and not (SHARED / "data" / name).exists():
        table = bundled[name](as_frame=True)
        return table.data, table.target_names[table.target]
    frame = pd.read_csv(shared_path(f"data/{name}"))
    return frame.drop(columns="class"), frame["class"].to_numpy(dtype=str)


def reference(name):
    return json.loads(shared_path(f"reference/{name}.json").read_text(encoding="utf-8"))


def three_classes():
    """60 x 3 with three overlapping classes: training accuracy is 0.733 for LDA, 0.767 for QDA."""
    y = np.repeat([0, 1, 2], 20)
    return np.random.default_rng(0).normal(size=(60, 3)) + 1.5 * np.eye(3)[y], y


def two_classes(rows, columns, gap=0.0, seed=0):
    """Alternating classes whose means differ by `gap` in every column."""
    y = np.arange(rows) % 2
    return np.random.default_rng(seed).normal(size=(rows, columns)) + gap * y[:, None], y
