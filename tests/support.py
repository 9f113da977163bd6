"""Data that many tests share. Tests that need the folder beside the checkout skip without it."""

import json
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"


def shared_path(relative):
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}")
    return path


def shared_table(name):
    """Features as a DataFrame and labels as an array, from a file such as "wine.csv"."""
    import pandas as pd

    frame = pd.read_csv(shared_path(f"data/{name}"))
    return frame.drop(columns="class"), frame["class"].to_numpy(dtype=str)


def reference(name):
    return json.loads(shared_path(f"reference/{name}.json").read_text())


def three_classes():
    """60 x 3 with three overlapping classes: training accuracy is 0.733 for LDA, 0.767 for QDA."""
    y = np.repeat([0, 1, 2], 20)
    return np.random.default_rng(0).normal(size=(60, 3)) + 1.5 * np.eye(3)[y], y


def two_classes(rows, columns, gap=0.0, seed=0):
    """Alternating classes whose means differ by `gap` in every column."""
    y = np.arange(rows) % 2
    return np.random.default_rng(seed).normal(size=(rows, columns)) + gap * y[:, None], y
