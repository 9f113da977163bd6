"""Learning curves: repeated holdout at several sizes of the training set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from manyfit.base.batch import Table
from manyfit.base.measures import Scoring
from manyfit.base.validation import check_number, check_option
from manyfit.engine.draws import Draws, Splits, population
from manyfit.engine.units import units_of
from manyfit.evaluation.data import Data
from manyfit.evaluation.plans.standard import MAIN, Plan, check_count
from manyfit.evaluation.statistics.estimates import Finding, held_out_finding
from manyfit.evaluation.statistics.totals import Totals


@dataclass(frozen=True)
class LearningCurve(Plan):
    """Show how performance grows with the number of training rows.

    The model is fitted on random subsets of each size, and tested on all the other rows.
    ``result.curve`` holds the curve, and ``result.error`` is its value at the largest size.

    Parameters
    ----------
    sizes : sequence of float or int, default=(0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
        Each size as a share of the rows, or if it is an int as their number. With groups, they
        count groups.
    repeats : int, default=100
        The number of subsets of each size.
    stratify : bool, default=True
        Whether every split keeps the classes in proportion.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> curve = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.LearningCurve([20, 40, 120])).curve
    >>> curve.rows, curve.error.round(2)
    (array([ 20.,  40., 120.]), array([0.14, 0.05, 0.02]))
    """

    sizes: Sequence[float] = (0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
    repeats: int = 100
    stratify: bool = True
    extent = "repeats"
    is_about_all_rows = False

    def __post_init__(self) -> None:
        if np.ndim(self.sizes) != 1 or not len(self.sizes):
            raise ValueError(f"sizes must be a list of shares or numbers of rows: {self.sizes!r}")
        for size in self.sizes:
            whole = isinstance(size, Integral)
            check_number("each of sizes", size, int(whole), np.inf if whole else 1)
        check_count("repeats", self.repeats)
        check_option("stratify", self.stratify, (False, True))

    def _named_sizes(self, table: Table) -> dict[str, int]:
        units = units_of(table)
        *smaller, largest = sorted(
            {
                int(s) if isinstance(s, Integral) else max(1, round(s * units.size))
                for s in self.sizes
            }
        )
        if largest >= units.size:
            raise ValueError(
                f"training on {largest} of {units.size} {units.noun} leaves none to test"
            )
        return {f"size {size}": size for size in smaller} | {MAIN: largest}

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        units = population(data.table, self.stratify)
        return {
            name: Splits(units, units.size - size, 0, int(self.repeats))
            for name, size in self._named_sizes(data.table).items()
        }

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        rows_in_unit = table.rows / units_of(table).size
        curve = []
        for name, size in self._named_sizes(table).items():
            failed = totals[name].all_failed
            found = None if failed else held_out_finding("holdout", totals[name], table, scoring)
            curve.append((size * rows_in_unit, found))
        return replace(
            held_out_finding("holdout", totals[MAIN], table, scoring), curve=tuple(curve)
        )

    def __str__(self) -> str:
        return f"learning curve of {len(self.sizes)} sizes x {self.repeats:,} splits"
