"""The tables on which the networks' defaults are chosen: real ones, and simulated hard cases."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import datasets

Labelled = tuple[NDArray[np.float64], NDArray[Any]]

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"  # used if it is there
FILES = (
    "iris", "seeds", "glass", "pima", "credit", "ripley_train", "cowpea_mead",
    "twins_female", "twins_female_diff", "twins_male", "twins_male_diff",
)  # fmt: skip


def read(path: Path) -> Labelled:
    frame = pd.read_csv(path)
    features = pd.get_dummies(frame.drop(columns="class"), dtype=float)
    return features.fillna(features.median()).to_numpy(float), frame["class"].to_numpy(str)


def with_noise(table: Labelled, columns: int, seed: int) -> Labelled:
    x, y = table
    return np.c_[x, np.random.default_rng(seed).normal(size=(len(x), columns))], y


def real_tables() -> Iterator[tuple[str, Labelled]]:
    yield "wine", datasets.load_wine(return_X_y=True)
    yield "breast cancer", datasets.load_breast_cancer(return_X_y=True)
    yield "digits", datasets.load_digits(return_X_y=True)
    x, progress = datasets.load_diabetes(return_X_y=True)
    yield "diabetes, halved", (x, progress > np.median(progress))
    for name in FILES:
        if (path := DATA / f"{name}.csv").exists():
            yield name.replace("_", " "), read(path)


def simulated_tables(seed: int) -> Iterator[tuple[str, Labelled]]:
    rng = np.random.default_rng(seed)
    yield "wine + 13 noise", with_noise(datasets.load_wine(return_X_y=True), 13, seed)
    for rows in (100, 1000):
        yield f"moons {rows}", datasets.make_moons(rows, noise=0.2, random_state=seed)
        yield (
            f"circles {rows}",
            datasets.make_circles(rows, noise=0.15, factor=0.5, random_state=seed),
        )
        x = rng.normal(size=(rows, 5))
        yield f"xor {rows}", (x[:, : 2 if rows == 100 else 5], x[:, 0] * x[:, 1] > 0)
    yield (
        "shells 400",
        datasets.make_gaussian_quantiles(n_samples=400, n_features=4, random_state=seed),
    )
    yield "shells 2000", datasets.make_hastie_10_2(2000, random_state=seed)
    for rows, columns, informative, classes in [(300, 20, 5, 2), (500, 10, 6, 4), (3000, 20, 8, 3)]:
        table = datasets.make_classification(
            rows, columns, n_informative=informative, n_classes=classes, random_state=seed
        )
        yield f"clusters {rows}", table
    for rows, columns in [(100, 50), (1000, 20)]:
        x = rng.normal(size=(rows, columns))
        yield f"linear {rows}", (x, x[:, :5].sum(axis=1) + 1.5 * rng.normal(size=rows) > 0)
    x, value = datasets.make_friedman1(500, noise=1, random_state=seed)
    yield "friedman 500", (x, np.digitize(value, np.quantile(value, [1 / 3, 2 / 3])))
