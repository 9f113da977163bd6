"""Leave-one-out inside a replicate, from sums that each omit a row's own unit."""

import numpy as np

from manyfit.base.batch import Codes, Floats
from manyfit.base.decisions import log_posteriors
from manyfit.base.measures import squared_misses


class LeftOut:
    """The T training rows that the replicates have in a block, and what each leaves behind."""

    def __init__(
        self, y: Codes, weights: Floats, units: Codes, totals: Floats, block: range
    ) -> None:
        self.totals, self.start, labels = totals, block.start, np.broadcast_to(y, weights.shape)
        self.replicate, self.row = np.nonzero(weights[:, block.start : block.stop] > 0)
        self.row += block.start
        self.weight = weights[self.replicate, self.row].astype(np.float64)
        self.y = labels[self.replicate, self.row]
        leaving = np.unique(units[block.start : block.stop])
        members = np.flatnonzero(np.isin(units, leaving))
        cells = len(weights) * len(leaving)
        first_cell = np.arange(len(weights)) * len(leaving)
        cell = first_cell[:, None] + np.searchsorted(leaving, units[members])
        in_unit = np.bincount(
            (labels[:, members] * np.intp(cells) + cell).ravel(),
            weights[:, members].ravel(),
            totals.shape[1] * cells,
        ).reshape(-1, cells)
        own = first_cell[self.replicate] + np.searchsorted(leaving, units[self.row])
        remaining = totals[self.replicate] - in_unit[:, own].T
        self.remaining = np.asfortranarray(remaining.clip(0))

    def log_posteriors(self, log_sum: Floats, log_det: Floats, priors: Floats | None) -> Floats:
        """(T, C, K), from the block's sums (B, m, C, K) and the metric's log determinants."""
        log_size = np.log(np.where(self.remaining > 0, self.remaining, 1))
        log_size += log_det[self.replicate] / 2
        # With the rows adjacent in memory, NumPy's inner loops are long.
        log_sum = np.asfortranarray(log_sum[self.replicate, self.row - self.start])
        return np.asarray(log_posteriors(log_sum - log_size[:, None], self.remaining, priors))

    def brier(self, log_posterior: Floats, priors: Floats | None) -> Floats:
        """The block's part in each replicate's Brier score under each candidate, (B, C).

        The count of errors would choose classes as well, but often a far too confident candidate.
        """
        brier = squared_misses(log_posterior, self.y[:, None])
        if priors is None:
            share = self.weight / self.totals.sum(axis=1)[self.replicate]
        else:
            share = priors[self.y] * self.weight / self.totals[self.replicate, self.y]
        size = len(self.totals)
        return np.transpose([np.bincount(self.replicate, share * one, size) for one in brier.T])
