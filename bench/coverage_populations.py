"""The populations of the coverage study: each can give a small table, and many fresh rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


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
    network: bool = False  # whether a network is among the models
    everything: bool = False  # whether all plans and measures are run, beside the main ones

    def table(self, rng: np.random.Generator) -> Sample:
        """Class sizes vary as in a random sample, except that each has two rows or groups."""
        while True:
            sample = self.draw(rng, self.rows, self.groups)
            if not self.shares:
                return sample
            units = np.arange(self.rows) if sample.groups is None else sample.groups
            if all(len(set(units[sample.y == k])) > 1 for k in range(len(self.shares))):
                return sample

    def fresh(self, rng: np.random.Generator, rows: int) -> Sample:
        return self.draw(rng, rows, rows if self.groups else 0)

    def draw(self, rng: np.random.Generator, rows: int, groups: int) -> Sample:
        x = self._noise(rng, rows, self.columns)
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


POPULATIONS = (
    Population("30 rows", 30, 2, 1.5, network=True, everything=True),
    Population("100 rows", 100, 5, 2.0),
    Population("250 rows", 250, 4, 1.0),
    Population("nearly separable", 60, 3, 4.0, everything=True),
    Population("pure noise", 50, 5, 0.0, everything=True),
    Population("weak signal", 40, 8, 1.0, network=True),
    Population("classes 85:15", 80, 4, 1.5, (0.85, 0.15), network=True, everything=True),
    Population("three classes", 60, 3, 2.5, (0.5, 0.3, 0.2), 2.0, network=True, everything=True),
    Population("six classes", 120, 6, 3.0, (1 / 6,) * 6),
    Population("heavy tails", 80, 4, 2.5, heavy_tails=True),
    Population("one class mostly singular", 90, 9, 2.5, (0.45, 0.45, 0.1)),
    Population("QDA mostly regularised", 30, 14, 2.5, everything=True),
    Population("more columns than rows", 24, 30, 3.0),
    Population("20 groups of one class", 80, 3, 2.0, groups=20, one_class_a_group=True),
    Population("12 mixed groups", 72, 3, 2.0, groups=12, everything=True),
    Population("regression, 40 rows", 40, 3, 1.0, ()),
    Population("regression, heavy tails", 100, 3, 1.0, (), heavy_tails=True),
)
