"""Leave-one-out inside a replicate, from sums that each omit a row's own unit."""

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Floats, Table
from manyfit.base.decisions import log_posteriors
from manyfit.engine.inner import find_points, is_crowded_grid

# Tie-breaking moves a Brier score by 1e-10, which must not choose among equal candidates.
_BRIER_DIGITS = 8


def find_units(table: Table) -> NDArray[np.int32]:
    """Rows that leave together: a group, or all rows at one point, whatever their class.

    Were only the copies in its own class to leave, a repeated row would always be outvoted.
    On a crowded grid each row leaves alone, since a new row will meet others at its point too.
    """
    if table.groups is not None:
        return np.unique(table.groups, return_inverse=True)[1].astype(np.int32)
    if table.x.ndim == 3 or table.derived(is_crowded_grid):
        return np.arange(table.rows, dtype=np.int32)
    return table.derived(find_points)


class LeftOut:
    """The T training rows of all the replicates, and the class totals that each leaves behind."""

    def __init__(
        self, y: NDArray[np.int32], weights: Floats, units: NDArray[np.int32], n_classes: int
    ) -> None:
        self.batch, rows = weights.shape
        self.replicate, self.row = np.nonzero(weights > 0)
        self.weight = weights[self.replicate, self.row].astype(np.float64)
        self.y = np.broadcast_to(y, weights.shape)[self.replicate, self.row]
        unit = self.replicate * rows + units[self.row]
        cells = self.batch * rows
        in_unit = np.bincount(self.y * np.intp(cells) + unit, self.weight, n_classes * cells)
        in_unit = in_unit.reshape(n_classes, cells)
        self.totals = in_unit.reshape(n_classes, self.batch, rows).sum(axis=2).T
        self.remaining = np.asfortranarray(self.totals[self.replicate] - in_unit[:, unit].T)

    def log_posteriors(self, log_sum: Floats, log_det: Floats, priors: Floats | None) -> Floats:
        """(T, C, K), from sums (B, n, C, K) and the metric's log determinants (B, G)."""
        log_size = np.log(np.where(self.remaining > 0, self.remaining, 1))
        log_size += log_det[self.replicate] / 2
        # With the rows adjacent in memory, NumPy's inner loops are long.
        log_density = np.asfortranarray(log_sum[self.replicate, self.row]) - log_size[:, None]
        return np.asarray(log_posteriors(log_density, self.remaining, priors))

    def best(self, log_posterior: Floats, priors: Floats | None) -> NDArray[np.intp]:
        """Each replicate's first candidate of least Brier score.

        The count of errors chooses classes as well, but often by a far too confident candidate.
        """
        truth = np.asfortranarray(self.y[:, None] == np.arange(log_posterior.shape[2]))[:, None]
        brier = ((np.exp(log_posterior) - truth) ** 2).sum(axis=2)
        if priors is None:
            share = self.weight / self.totals.sum(axis=1)[self.replicate]
        else:
            share = priors[self.y] * self.weight / self.totals[self.replicate, self.y]
        means = [np.bincount(self.replicate, share * one, self.batch) for one in brier.T]
        return np.asarray(np.round(means, _BRIER_DIGITS).argmin(axis=0))
