"""The inner products of a wide table's rows, which are fewer than those of its columns."""

from typing import NamedTuple

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, ratio_or_zero
from manyfit.models.shifted import Shifted, shifted_columns, sum_rows
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array


class RowProducts(NamedTuple):
    """Of rows that are centred, and multiplied by the gains and by the roots of their shares."""

    gram: Array  # (B, n, n)
    share: Array  # (B, 1, n) of the weight
    gain: Array  # (B, p) 1 / sd, or 1

    def combine(self, factors: Array, x: Array) -> Array:
        """Sums (B, m, p) of those rows under factors (B, m, n). x holds the shifted columns."""
        mix = factors * namespace(factors).sqrt(self.share)
        sums = sum_rows(mix - mix.sum(axis=2, keepdims=True) * self.share, x)
        sums *= self.gain[:, None]
        return sums


def row_products(kernels: Backend, batch: Batch, standardise: bool) -> RowProducts:
    x = batch.table.derived(shifted_columns)
    share, gain = kernels.compile(_scaling, "standardise")(x, batch.weights, standardise)
    gram = kernels.row_products(x.values, batch.weights, gain)
    return RowProducts(kernels.compile(_centred)(gram, share), share, gain)


def _scaling(x: Shifted, weights: Array, standardise: bool) -> tuple[Array, Array]:
    """The rows' shares of the weight (B, 1, n), and the columns' gains (B, p)."""
    xp, share = namespace(weights), row_shares(weights)
    if standardise:
        return share, x.moments(share)[1][:, 0]
    return share, xp.ones((len(weights), x.values.shape[-1]))


def row_shares(weights: Array) -> Array:
    return ratio_or_zero(weights, weights.sum(axis=1, keepdims=True, dtype=np.float64))[:, None]


def _centred(gram: Array, share: Array) -> Array:
    gram, root = gram - share @ gram, namespace(share).sqrt(share)
    gram -= gram @ share.mT
    gram *= root
    gram *= root.mT
    return gram
