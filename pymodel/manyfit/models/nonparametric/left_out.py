"""Leave-one-out inside a replicate, from sums that each omit a row's own unit."""

from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import assigned, namespace
from manyfit.base.batch import ratio_or_zero
from manyfit.base.decisions import log_posteriors
from manyfit.base.losses import squared_misses
from manyfit_kernels.shapes import Array


def sums_by_key(values: Array, keys: Array, wanted: Array, bound: int) -> Array:
    """In each replicate, the sum of `values` (B, n, q) over the rows that have a wanted key.

    `keys` (n,) or (B, n) and `wanted` (w,) or (B, w) are below `bound`, and the sums are (B, w, q).
    Sorted rows are added in pairs, because a GPU's scatter would add them in no fixed order.
    """
    xp, (batch, rows, width) = namespace(values), values.shape
    first_key = xp.arange(batch)[:, None] * bound
    order = xp.argsort(xp.atleast_2d(keys), axis=1, stable=True)
    keys = (xp.take_along_axis(xp.atleast_2d(keys), order, axis=1) + first_key).ravel()
    sums = values[xp.arange(batch)[:, None], order].reshape(-1, width)
    for power in range((rows - 1).bit_length()):
        step = 1 << power
        same = (keys[step:] == keys[:-step])[:, None]
        if xp is np and not same.any():
            break
        sums = assigned(sums, slice(-step), sums[:-step] + xp.where(same, sums[step:], 0))
    place = xp.searchsorted(keys, wanted + first_key).clip(max=len(keys) - 1)
    return xp.where((keys[place] == wanted + first_key)[..., None], sums[place], 0)


class LeftOut(NamedTuple):
    """A block of m rows in every replicate, each of which leaves with its unit."""

    rows: Array  # (m,)
    y: Array  # (n,) or (B, n)
    weights: Array  # (B, n)
    units: Array | None  # (n,); None if every row stands alone
    totals: Array  # (B, K)
    log_det: Array  # (B, G) of the metric
    priors: Array | None

    def _remaining(self) -> Array:
        """Each class's weight without the row's unit, (B, m, K)."""
        xp, (batch, classes) = namespace(self.totals), self.totals.shape
        weights, each_class = self.weights.astype(np.float64)[..., None], xp.arange(classes)
        if self.units is None:
            leaving = weights[:, self.rows] * (self.y[..., self.rows, None] == each_class)
        else:
            first = self.units.astype(np.int64) * classes
            wanted = (first[self.rows, None] + each_class).ravel()
            leaving = sums_by_key(weights, first + self.y, wanted, len(first) * classes)
        return (self.totals[:, None] - leaving.reshape(batch, -1, classes)).clip(0)

    def _log_posteriors(self, log_sum: Array, cells: Array) -> Array:
        """(T, C, K) at T of the B m cells, from the block's sums (B, m, C, K)."""
        xp, remaining = namespace(log_sum), self._remaining()
        log_size = xp.log(xp.where(remaining > 0, remaining, 1)) + self.log_det[:, None] / 2
        log_sum, log_size, remaining = (_at(v, cells) for v in (log_sum, log_size, remaining))
        return log_posteriors(log_sum - log_size[:, None], remaining, self.priors)

    def log_posteriors(self, log_sum: Array) -> Array:
        """(B m, C, K), which mean nothing for a row of weight 0."""
        return self._log_posteriors(log_sum, slice(None))

    def brier(self, log_sum: Array) -> Array:
        """The block's part in each replicate's Brier score under each candidate, (B, C).

        The count of errors would choose classes as well, but often a far too confident candidate.
        """
        xp, weights = namespace(log_sum), self.weights[:, self.rows]
        y = xp.broadcast_to(self.y[..., self.rows], weights.shape)
        if self.priors is None:
            share = ratio_or_zero(weights, self.totals.sum(axis=1, keepdims=True))
        else:
            share = ratio_or_zero(self.priors[y] * weights, xp.take_along_axis(self.totals, y, 1))
        # NumPy skips the rows outside a replicate; a device needs shapes that are known.
        cells = np.flatnonzero(weights) if xp is np else slice(None)
        log_posterior = self._log_posteriors(log_sum, cells)
        truth = xp.broadcast_to(_at(y, cells)[:, None], log_posterior.shape[:2])
        misses = squared_misses(log_posterior, truth)
        misses = xp.where(_at(weights, cells)[:, None] > 0, misses, 0)
        misses = assigned(xp.zeros((weights.size, misses.shape[1])), cells, misses)
        return (share[:, None] @ misses.reshape(*weights.shape, -1))[:, 0]


def _at(values: Array, cells: Array) -> Array:
    """With the cells adjacent in memory, NumPy's inner loops are long."""
    taken = values.reshape(-1, *values.shape[2:])[cells]
    return np.asfortranarray(taken) if isinstance(taken, np.ndarray) else taken
