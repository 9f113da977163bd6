"""Columns that may give the class away, judged against the class and the other columns."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtr, chdtrc

from manyfit.base.text import listed
from manyfit.files.cells import Texts
from manyfit.files.identifiers import FEW, FIRST_DAY, are_serial_codes, resembles
from manyfit.files.numbers import Floats

Codes = NDArray[np.intp]
_SAMPLED_COLUMNS = 30
_PURE, _NEARLY_PURE = 0.05, 0.13  # With two classes, these allow 1% and 3% of the rows to differ.
_SUBJECTS = "may identify subjects, since rows that share a value"


class ColumnTests:
    """Tests of one column at a time, at a level that allows for the number of columns."""

    def __init__(self, frame: pd.DataFrame, y: pd.Series) -> None:
        measured = y.dtype.kind == "f" and y.nunique() > FEW
        self.classes = pd.factorize(pd.qcut(y, 4, duplicates="drop") if measured else y)[0]
        self.level = 0.01 / frame.shape[1]
        self.sample = frame.iloc[:, :: 1 + frame.shape[1] // _SAMPLED_COLUMNS]

    @cached_property
    def _copies(self) -> Codes:
        return np.asarray(pd.factorize(pd.util.hash_pandas_object(self.sample, index=False))[0])

    @cached_property
    def _ranks(self) -> tuple[Floats, Texts]:
        """The numeric columns' ranks, standardised within the classes, and their names."""
        ranks = self.sample.select_dtypes("number").rank()
        ranks -= ranks.groupby(self.classes).transform("mean")
        ranks = (ranks / ranks.std()).dropna(axis="columns", how="all").fillna(0)
        return ranks.to_numpy(), ranks.columns.to_numpy()

    def check(self, frame: pd.DataFrame, given: set[str], groups: NDArray[np.str_] | None) -> None:
        """Stop if a feature that the user gave no role may leak, since only they can tell."""
        units = None if groups is None else pd.factorize(groups)[0]
        doubts = {n: self.doubt(n, c.to_numpy(), units) for n, c in frame.items() if n not in given}
        if names := [name for name, why in doubts.items() if why]:
            kind = "categorical" if frame[name := names.pop(0)].dtype == object else "numeric"
            raise ValueError(
                f"column {name!r} {doubts[name]}. That could make a model look better than it is, "
                "so name it with --groups if it identifies subjects, --ignore to leave it out, or "
                f"--{kind} if it is a real predictor"
                + (f"; {listed(map(repr, names))} may need the same" if names else "")
            )

    def impurity(self, codes: Codes, rows: Codes) -> float:
        """Gini impurity among `rows` of one code, as a share of chance; 1 if chance explains it."""
        rows = rows[np.bincount(codes[rows])[codes[rows]] > 1]
        codes, classes = codes[rows], self.classes[rows]
        sizes, totals = np.bincount(codes), np.bincount(classes)
        n, k, free = len(rows), np.count_nonzero(sizes), np.count_nonzero(totals) - 1
        if k < 2 or free < 1:
            return 1.0
        cells, counts = np.unique(codes * len(totals) + classes, return_counts=True)
        within = n - np.sum(counts**2 / sizes[cells // len(totals)])
        agree = np.sum((totals / n) ** 2)
        share = within / (n - k) / (1 - agree)
        # This is Light and Margolin's analysis of variance for categories.
        p_value = chdtrc((k - 1) * free, (n - 1) * free * (1 - within / n / (1 - agree)))
        p_value = agree ** (n - k) if share <= _PURE else p_value
        return float(share) if p_value < self.level else 1.0

    def spread(self, name: str, codes: Codes, rows: Codes) -> float:
        """The other columns' variance within a code, as a share of that between; 1 if chance."""
        rows = np.random.default_rng(0).permutation(rows)  # Adjacent rows may be alike anyway.
        rows = rows[np.argsort(codes[rows], kind="stable")]
        _, starts, sizes = np.unique(codes[rows], return_index=True, return_counts=True)
        starts, others = starts[sizes > 1], self._ranks[1] != name
        if len(starts) < FEW / 2 or not others.any():
            return 1.0
        first, second = (self._ranks[0][rows[starts + step]][:, others] for step in (0, 1))
        within = np.mean((first - second) ** 2) / 2
        # Neighbouring values of a measurement have similar rows too. Neighbouring subjects do not.
        between, scatter = np.mean((first[1:] - second[:-1]) ** 2) / 2, first.T @ first
        if between <= 0.6 * max(0.5, first.var(axis=0).mean()):
            return 1.0
        freedom = len(starts) * np.trace(scatter) ** 2 / np.sum(scatter**2)  # Satterthwaite's
        share = float(within / min(1.0, between))
        return share if chdtr(freedom, freedom * share) < self.level else 1.0

    def doubt(self, name: str, column: NDArray[Any], groups: Codes | None = None) -> str:
        """Why the column may flatter a model that sees it; empty if there is no sign of that."""
        numeric = column.dtype != object
        head = np.unique(column[:1000]) if numeric else np.zeros(0)
        if len(head) > FEW + self.classes.max() and (head % 1 > 0).any() and head[0] < FIRST_DAY:
            return ""  # Many fractions can only be a measurement.
        codes, levels = pd.factorize(column, sort=True)
        rows = np.flatnonzero(codes >= 0)
        if len(levels) <= self.classes.max() + 2 and self._copies_class(codes, rows):
            return "may give away the answer, since it nearly always agrees with the target"
        kind = numeric and len(levels) >= FEW and resembles(name, column[rows], len(levels))
        if kind and self.impurity(codes * 5 // len(levels), rows) < 1:
            return f"may hold {kind}, and the target changes with it"
        if len(rows) - len(levels) < FEW / 2:
            return ""
        # Copies of a row, or the rows of one group, agree whatever the column is. They count once.
        units = self._copies if groups is None else groups
        keys = (units * len(levels) + codes) * (self.classes.max() + 1) + self.classes
        rows = rows[np.unique(keys[rows], return_index=True)[1]]
        impurity, planned = self.impurity(codes, rows), numeric and _is_planned(codes, levels)
        if impurity <= _PURE and not (numeric and not planned and self._is_scale(codes, rows)):
            return (
                "may identify subjects or give away the answer, since each of its values occurs "
                "in only one class"
            )
        if groups is not None or len(levels) < FEW / 2:
            return ""
        # The hours of a day and the days of a month are planned too, but there are at most 31.
        coded = planned and len(levels) > 31 if numeric else are_serial_codes(levels)
        if coded and impurity < (0.75 if len(levels) < FEW else 0.95):
            return f"{_SUBJECTS} tend to share their class"
        alike = self.spread(name, codes, rows) < (0.5 if coded or numeric else 0.25)
        return f"{_SUBJECTS} are alike in the other columns" if alike else ""

    def _copies_class(self, codes: Codes, rows: Codes) -> bool:
        """The class fixes the column, or the column tells the class but for slips and unknowns."""
        pairs = pd.unique(self.classes[rows] * len(codes) + codes[rows])
        fixed = len(pairs) == len(pd.unique(self.classes[rows]))
        return self.impurity(codes, rows) <= (0.99 if fixed else _NEARLY_PURE)

    def _is_scale(self, codes: Codes, rows: Codes) -> bool:
        """A measurement's class changes so seldom from value to value that ties agree anyway."""
        firsts = rows[np.unique(codes[rows], return_index=True)[1]]
        changes, k = np.count_nonzero(np.diff(self.classes[firsts])), len(firsts)
        seldom = changes <= self.classes.max() + k / 10
        return bool(k > FEW and (seldom or (1 - changes / k) ** (len(rows) - k) > self.level))


def _is_planned(codes: Codes, levels: Floats) -> bool:
    """Whether each number has as many rows as the next, or they follow in runs without a gap."""
    in_runs = np.count_nonzero(np.diff(codes)) < len(levels) == np.ptp(levels) + 1
    return bool(in_runs or np.ptp(np.bincount(codes[codes >= 0])) == 0)
