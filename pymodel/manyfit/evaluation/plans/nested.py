"""Nested cross-validation (Bates, Hastie and Tibshirani 2023), which measures its own variance."""

from dataclasses import dataclass, replace

import numpy as np

from manyfit.base.batch import Floats, Table, ratio_or_zero
from manyfit.base.measures import Scoring
from manyfit.engine.draws import Draw, Draws, Folds, Numbers
from manyfit.evaluation.data import Data
from manyfit.evaluation.plans.standard import MAIN, KFold, check_count
from manyfit.evaluation.statistics.estimates import Evidence, Finding, strata_of
from manyfit.evaluation.statistics.totals import Totals
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array


@dataclass(frozen=True)
class NestedKFold(KFold):
    """Cross-validate, and measure on this table how far cross-validation tends to miss.

    This is the method of Bates, Hastie and Tibshirani (2023). A second cross-validation inside each
    fold shows the true variance of the estimate, and the interval widens to match. The estimate is
    also corrected for each fit's having fewer rows than the table.

    It does not tune a model. For nested cross-validation in that sense, evaluate a `Tuned` model
    under any plan. Matthews' correlation, calibration and metric functions are not available under
    this plan.

    Parameters
    ----------
    folds : int, default=10
        The number of folds, at least 3. A repeat costs ``folds * (folds + 1) / 2`` fits.
    repeats : int, default=50
        How many times the rows are divided.
    stratify : bool, default=True
        Whether every split keeps the classes in proportion.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.NestedKFold(5, 10))
    >>> {name: round(value, 2) for name, value in result.estimates.items()}
    {'cross_validation': 0.01, 'nested': 0.01}
    """

    repeats: int = 50
    needs_replicates = True

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 3)
        super().__post_init__()

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        outer = self.split(data.table)
        if 2 * self.folds > data.table.rows:
            raise ValueError(f"{self!r} needs two rows in every fold; use fewer folds")
        return {MAIN: outer, "inner": _AllButTwoFolds(outer)}

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        found, k = super().conclude(totals, table, scoring), self.folds
        if totals["inner"].all_failed:
            raise ValueError("every inner fit failed")
        outer = _row_weighted(totals[MAIN].totals, table, scoring).reshape(self.repeats, k, 3)
        pairs = _row_weighted(totals["inner"].totals, table, scoring)
        inner = np.zeros((self.repeats, k, k, 3))  # [repeat, outer fold, tested fold]
        first, second = np.triu_indices(k, 1)
        inner[:, second, first] = pairs[:, 0].reshape(self.repeats, -1, 3)
        inner[:, first, second] = pairs[:, 1].reshape(self.repeats, -1, 3)
        inner = inner.sum(axis=2)
        nested, variance = _mean_and_variance(inner.sum(axis=(0, 1)))
        inflation = ratio_or_zero(
            _mean_squared_miss(inner, outer) * (k - 1) / k, variance / table.rows
        )
        centre = max(0.0, float(nested - (1 + ((k - 2) / k) ** 1.5) * (nested - found.loss)))
        plain = replace(found.evidence[0], inflation=float(np.clip(inflation, 1, k)))
        estimates = {**found.estimates, "nested": centre}
        return replace(
            found, loss=centre, estimates=estimates, evidence=(plain, plain.scaled_to(centre))
        )

    def _for_refits(self, evidence: Evidence) -> str:
        return ", widened by nested cross-validation (Bates, Hastie and Tibshirani 2023)"

    def __str__(self) -> str:
        return f"{self.repeats:,} x nested {self.folds}-fold cross-validation"


def _row_weighted(totals: Floats, table: Table, scoring: Scoring) -> Floats:
    """Rows, loss and squared loss, (..., 3), with each stratum's losses scaled to its share."""
    shares = 1.0 if scoring.shares is None else scoring.shares
    scale = shares / strata_of(table, scoring).mean(axis=1)
    return np.asarray((totals * scale ** np.arange(3)[:, None]).sum(axis=-1))


def _mean_and_variance(sums: Floats) -> tuple[Floats, Floats]:
    rows, loss, squares = np.moveaxis(sums, -1, 0)
    mean = ratio_or_zero(loss, rows)
    return mean, ratio_or_zero(squares - loss * mean, rows - 1)


def _mean_squared_miss(inner: Floats, outer: Floats) -> float:
    """Of the inner estimate from the outer fold's loss, less that fold's own sampling noise."""
    usable = (inner[..., 0] > 0) & (outer[..., 0] > 1)
    inside, (outside, variance) = _mean_and_variance(inner)[0], _mean_and_variance(outer)
    misses = (inside - outside) ** 2 - ratio_or_zero(variance, outer[..., 0])
    return float(ratio_or_zero(misses[usable].sum(), usable.sum()))


@dataclass(frozen=True, eq=False)
class _AllButTwoFolds(Draws):
    """A fit without two folds serves twice: either is the outer fold, and the other is tested."""

    outer: Folds
    keeps = "totals"

    @property
    def count(self) -> int:
        return self.outer.repeats * self.outer.folds * (self.outer.folds - 1) // 2

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        pairs = np.transpose(np.triu_indices(self.outer.folds, 1))
        fold_of_row = self.outer.fold_of_row(kernels, seed, numbers, len(pairs))
        held = kernels.spread(pairs.astype(fold_of_row.dtype)[numbers % len(pairs)])
        weights, first, second = kernels.compile(_without_two)(fold_of_row, held)
        return Draw(weights, first, tested_apart=second)


def _without_two(fold_of_row: Array, held: Array) -> tuple[Array, Array, Array]:
    first, second = fold_of_row == held[:, :1], fold_of_row == held[:, 1:]
    return (~(first | second)).view(np.uint8), first, second
