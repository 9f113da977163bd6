"""The populations of the coverage study: each can give a small table, and many fresh rows."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets

FRESH_ROWS = 5000


class Sample(NamedTuple):
    x: Any
    y: Any
    groups: Any


@dataclass(frozen=True)
class Population:
    name: str
    rows: int
    columns: int
    distance: float  # between any two class means, in standard deviations
    shares: tuple[float, ...] = (0.5, 0.5)  # none for a regression
    spread: float = 1.0  # of the last class, beside 1 for the first
    heavy_tails: bool = False
    groups: int = 0
    one_class_a_group: bool = False
    correlation: float = 0.0  # between any two columns
    everything: bool = False  # whether all plans and measures are run, beside the main ones

    def tables(self, rng: np.random.Generator) -> tuple[Sample, Sample, Sample]:
        """A table, another like it to validate on, and the fresh rows that give the truth."""
        fresh = self.draw(rng, FRESH_ROWS, FRESH_ROWS if self.groups else 0)
        return self._table(rng), self._table(rng), fresh

    def _table(self, rng: np.random.Generator) -> Sample:
        """Class sizes vary as in a random sample, except that each has two rows or groups."""
        while True:
            sample = self.draw(rng, self.rows, self.groups)
            if not self.shares:
                return sample
            units = np.arange(self.rows) if sample.groups is None else sample.groups
            if all(len(set(units[sample.y == k])) > 1 for k in range(len(self.shares))):
                return sample

    def draw(self, rng: np.random.Generator, rows: int, groups: int) -> Sample:
        x = self._noise(rng, rows, self.columns)
        if self.correlation:
            x = (
                x * (1 - self.correlation) ** 0.5
                + self._noise(rng, rows, 1) * self.correlation**0.5
            )
        if not self.shares:
            return Sample(x, self.distance * x[:, 0] + self._noise(rng, rows), None)
        classes = len(self.shares)
        y, group = rng.choice(classes, rows, p=self.shares), None
        if groups:
            sizes = rng.gamma(4, size=groups)
            group = np.append(
                np.arange(groups), rng.choice(groups, rows - groups, p=sizes / sizes.sum())
            )
            y = y[group] if self.one_class_a_group else y
            # Half of the variance is shared by the rows of one class in one group.
            x = (x + rng.normal(size=(groups, classes, self.columns))[group, y]) / np.sqrt(2)
        x *= np.linspace(1, self.spread, classes)[y, None]
        x[:, :classes] += np.eye(classes)[y] * self.distance / np.sqrt(2)
        return Sample(x, y, group)

    def _noise(self, rng: np.random.Generator, *shape: int) -> Any:
        return rng.standard_t(5, shape) if self.heavy_tails else rng.normal(size=shape)


@dataclass(frozen=True)
class Subsample:
    """Rows of a real table. The truth is measured on the rows that were not drawn."""

    name: str
    rows: int
    source: str
    everything: bool = False
    groups = 0

    def tables(self, rng: np.random.Generator) -> tuple[Sample, Sample, Sample]:
        x, y = _real_table(self.source)
        own, others = np.split(rng.permutation(len(y)), [self.rows])
        again = rng.choice(others, self.rows, replace=False)
        table, new, fresh = (Sample(x[rows], y[rows], None) for rows in (own, again, others))
        return table, new, fresh


@cache
def _real_table(source: str) -> tuple[Any, Any]:
    """Tables that come with scikit-learn, standardised so that neighbours can use them."""
    if source == "cancer":
        x, y = datasets.load_breast_cancer(return_X_y=True)
        x, y = x[:, [0, 1, 4, 8, 9]], 1 - y
    elif source in ("diabetes", "progression"):
        x, y = datasets.load_diabetes(return_X_y=True)
        x, y = x[:, [0, 2, 3, 6, 8]], y / y.std() if source == "progression" else 1 * (y > 140)
    else:
        x, y = datasets.load_digits(return_X_y=True)
        x = x - x.mean(axis=0)
        x, y = x @ np.linalg.svd(x, full_matrices=False)[2][:6].T, y % int(source)
    return (x - x.mean(axis=0)) / x.std(axis=0), y


# The constants of the intervals were set on these.
TUNING = (
    Population("30 rows", 30, 2, 1.5, everything=True),
    Population("100 rows", 100, 5, 2.0),
    Population("250 rows", 250, 4, 1.0),
    Population("nearly separable", 60, 3, 4.0, everything=True),
    Population("pure noise", 50, 5, 0.0, everything=True),
    Population("weak signal", 40, 8, 1.0),
    Population("classes 85:15", 80, 4, 1.5, (0.85, 0.15), everything=True),
    Population("three classes", 60, 3, 2.5, (0.5, 0.3, 0.2), 2.0, everything=True),
    Population("one class mostly singular", 90, 9, 2.5, (0.45, 0.45, 0.1)),
    Population("QDA mostly regularised", 30, 14, 2.5, everything=True),
    Population("more columns than rows", 24, 30, 3.0),
    Population("20 groups of one class", 80, 3, 2.0, groups=20, one_class_a_group=True),
    Population("12 mixed groups", 72, 3, 2.0, groups=12, everything=True),
    Population("10 subjects", 200, 4, 1.5, groups=10),
    Population("200 rows", 200, 7, 1.2, everything=True),
    Population("200 rows of noise", 200, 7, 0.0),
    Population("strong signal", 100, 3, 2.5),
    Population("unequal spreads", 150, 5, 1.5, spread=1.8),
    Population("regression, 40 rows", 40, 3, 1.0, ()),
)
# These set none, and give the figures in docs/intervals.md.
CHECKING = (
    Population("36 rows", 36, 3, 1.8, everything=True),
    Population("180 rows, correlated", 180, 6, 1.1, (0.65, 0.35), correlation=0.4, everything=True),
    Population("120 rows of noise", 120, 4, 0.0, everything=True),
    Population("well separated", 90, 4, 3.2),
    Population("classes 80:20", 120, 5, 1.4, (0.8, 0.2), 1.3),
    Population("four classes", 100, 4, 2.4, (0.4, 0.25, 0.2, 0.15)),
    Population("heavy tails", 70, 5, 2.2, heavy_tails=True),
    Population("40 rows, 50 columns", 40, 50, 2.8),
    Population("ten subjects", 150, 3, 1.8, groups=10, everything=True),
    Population("30 groups of one class", 120, 4, 1.6, groups=30, one_class_a_group=True),
    Subsample("breast cancer", 60, "cancer", everything=True),
    Subsample("diabetes", 50, "diabetes"),
    Subsample("digits, odd or even", 150, "2", everything=True),
    Subsample("digits in three classes", 90, "3"),
    Population("regression, heavy tails", 100, 3, 1.0, (), heavy_tails=True),
    Subsample("diabetes, regression", 60, "progression"),
)
