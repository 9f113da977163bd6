"""Penalised fits of a batch: under one penalty for each replicate, or along a path."""

from typing import NamedTuple

import numpy as np

from manyfit.base.batch import Batch, Floats, take_replicates
from manyfit_kernels import Backend
from manyfit_kernels.linear import TOLERANCE, LinearPath
from manyfit_kernels.shapes import Array


class LinearFits(NamedTuple):
    coef: Array  # (B, C, p) in the table's units
    intercept: Array  # (B, C)
    penalty: Array  # (B,) as given or chosen, or the ridge that took the place of 0
    status: Array  # (B,)


def fit_path(
    kernels: Backend,
    batch: Batch,
    penalties: Array,
    l1_ratio: float,
    tolerance: float = TOLERANCE,
    start: Floats | None = None,
) -> LinearPath:
    """Each replicate's fits under its own descending penalties, (B, L)."""
    table = batch.table
    problem = (table.y, batch.weights, table.n_classes, penalties, l1_ratio)
    return kernels.fit_linear(table.x, *problem, tolerance=tolerance, start=start)


def fit_each(
    kernels: Backend,
    batch: Batch,
    penalty: Array,
    l1_ratio: float,
    tolerance: float = TOLERANCE,
    start: Floats | None = None,
) -> LinearFits:
    """Each replicate's fit under its own penalty, (B,)."""
    path = fit_path(kernels, batch, penalty[:, None], l1_ratio, tolerance, start)
    return LinearFits(*(field[:, 0] for field in path))


def fit_grid(kernels: Backend, batch: Batch, l1_ratio: float, tolerance: float) -> LinearFits:
    """A grid holds the same replicates once for each penalty, and these are fitted as paths."""
    penalty, size = batch.settings["penalty"], _period(batch)
    if size == batch.size:
        return fit_each(kernels, batch, penalty, l1_ratio, tolerance)
    order = np.argsort(-penalty[::size], kind="stable")
    descending = np.tile(penalty[::size][order], (size, 1))
    once = take_replicates(batch, np.arange(size))
    path = fit_path(kernels, once, descending, l1_ratio, tolerance)
    by_penalty = (field.swapaxes(0, 1)[order.argsort()] for field in path)
    return LinearFits(*(field.reshape(batch.size, *field.shape[2:]) for field in by_penalty))


def _period(batch: Batch) -> int:
    """After how many replicates the batch repeats itself under another penalty, or its size."""
    penalty, table = batch.settings["penalty"], batch.table
    if not isinstance(penalty, np.ndarray):  # Each replicate has chosen its own, on the device.
        return batch.size
    size = int(np.argmax(penalty != penalty[0]))
    if size == 0 or batch.size % size or np.ptp(penalty.reshape(-1, size), axis=1).any():
        return batch.size
    own = [
        batch.weights,
        *[table.x] * (table.x.ndim - 2),
        *[table.y] * (table.y.ndim - 1),
    ]
    repeats = all(bool((array[size:] == array[:-size]).all()) for array in own)
    return size if repeats else batch.size
