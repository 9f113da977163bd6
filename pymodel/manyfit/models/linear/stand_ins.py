"""A few rows that stand in for a tall table's many.

Least squares and PLS depend on the rows only through their means and covariances. For q columns and
targets, q + 1 rows can be made that have the same. Forming covariances loses digits if columns are
nearly dependent, and these functions then return None, so that the rows themselves are used.
"""

from typing import NamedTuple

import numpy as np

from manyfit.base.batch import Batch, Floats, Indices, Table, ratio_or_zero
from manyfit.models.shifted import Shifted, rough_centre
from manyfit_kernels import Backend, Status
from manyfit_kernels.linear import LEAST_VARIANCE

_MOST_COLUMNS = 200
# A pivot is the share of a column's variance that the earlier columns do not explain.
_LEAST_PIVOT, _NULL_PIVOT, _JITTER = 1e-6, 1e-11, 1e-14
_ROUNDING = 1e-29  # of a variance, as a share of the squared mean
_EXACT_PIVOT = 1e-24  # found from the rows themselves


class StandIns(NamedTuple):
    """Each replicate's own table. The mean of its training rows has been subtracted."""

    x: Floats  # (B, m, p)
    y: Floats  # (B, m, M)
    trained: Floats  # (B, m) weights
    tested: Floats  # (B, m)
    mean: Floats  # (B, p + M) of the columns and the shifted targets


def shifted_targets(table: Table) -> Shifted:
    """A column for each target, or for each class's indicator. Two classes need only one."""
    if table.classes is None:
        return Shifted.of(table.y[0] if table.y.ndim == 3 else table.y[..., None])
    indicated = np.arange(table.n_classes == 2, table.n_classes)
    return Shifted.of((table.y[..., None] == indicated).astype(np.float64))


def suits_stand_ins(kernels: Backend, table: Table, rows_per_column: int) -> bool:
    if kernels.compiles or not 0 < table.columns < _MOST_COLUMNS:
        return False
    targets: int = table.derived(shifted_targets).values.shape[-1]
    return table.rows > rows_per_column * (table.columns + targets)


def stand_ins(kernels: Backend, batch: Batch) -> StandIns | None:
    """For each replicate's training rows."""
    values = batch.table.derived(_columns_and_targets)
    count, mean, scatter, status = kernels.moments(values, None, batch.weights)
    if status.any():
        return None
    rows = _training_rows(batch.table, mean[:, 0], scatter[:, 0] / count[..., None], batch.size)
    if rows is None:
        return None
    ones, p = np.ones(rows.shape[:2]), batch.table.columns
    return StandIns(rows[..., :p], rows[..., p:], ones, 0 * ones, mean[:, 0])


def stand_in_folds(kernels: Backend, batch: Batch, fold: Indices, folds: int) -> StandIns | None:
    """For each replicate's inner splits in turn. `fold` (B, n) says which holds out each row."""
    values = batch.table.derived(_columns_and_targets)
    count, mean, scatter, status = kernels.moments(values, fold, batch.weights, folds)
    if (status & int(Status.FAILED | Status.CLASS_ABSENT)).any():
        return None
    others = 1 - np.eye(folds)
    total = count @ others
    share = others * count[:, None] / total[..., None]
    # Differences from one training fold's mean leave a constant column exactly constant.
    origin = np.roll(mean, 1, axis=1)
    apart = mean[:, None] - origin[:, :, None]
    shift = share[:, :, None] @ apart
    apart -= shift
    order = mean.shape[-1]
    within = (others / total[..., None]) @ scatter.reshape(batch.size, folds, -1)
    covariance = (apart.mT * share[:, :, None] @ apart).reshape(within.shape) + within
    centre = (origin + shift[:, :, 0]).reshape(-1, order)
    trained = _training_rows(batch.table, centre, covariance.reshape(-1, order, order), batch.size)
    root = _root((scatter / count[..., None, None]).reshape(-1, order, order))
    if trained is None or root is None:
        return None
    tested = _centred_rows(root) + (mean.reshape(-1, order) - centre)[:, None]
    rows, p = np.concatenate([trained, tested], axis=1), batch.table.columns
    is_tested = np.arange(rows.shape[1]) > order
    weights = ~is_tested * np.ones((len(rows), 1)), is_tested * count.reshape(-1, 1) / (order + 1)
    return StandIns(rows[..., :p], rows[..., p:], *weights, centre)


def _columns_and_targets(table: Table) -> Floats:
    x, y = table.x, table.derived(shifted_targets).values
    stack = np.broadcast_shapes(x.shape[:-1], y.shape[:-1])
    return np.concatenate([np.broadcast_to(a, (*stack, a.shape[-1])) for a in (x, y)], axis=-1)


def _training_rows(table: Table, mean: Floats, covariance: Floats, size: int) -> Floats | None:
    """The moments are those of `size` replicates, or of each of their inner splits in turn."""
    variance, p = covariance.diagonal(axis1=1, axis2=2), table.columns
    # The kernels differ over whether a column that barely varies is constant.
    origin = rough_centre(table.derived(_columns_and_targets))
    shifted = (mean.reshape(size, -1, mean.shape[1]) - origin).reshape(mean.shape)
    varies = variance > np.maximum(LEAST_VARIANCE * shifted**2, _ROUNDING * mean**2)
    if not (varies | (variance == 0)).all() or (root := _root(covariance)) is None:
        return None
    pivot = root.diagonal(axis1=1, axis2=2) ** 2
    is_null = varies & (pivot < _NULL_PIVOT * variance)
    # Several classes' indicators sum to 1, and so do those of a column of categories.
    if (
        (~is_null & (pivot < _LEAST_PIVOT * variance)).any()
        or is_null[:, p:].sum(axis=1).max() > (table.n_classes > 2)
        or ((most := is_null[:, :p].sum(axis=1).max()) and most > table.derived(_dependencies))
    ):
        return None
    return _centred_rows(root * ~is_null[..., None])


def _dependencies(table: Table) -> int:
    """How many columns vary, and yet are exactly linear in the others."""
    if table.x.ndim == 3:
        return 0
    centred = table.x - table.x[0]
    centred -= centred.mean(axis=0)
    length = np.linalg.norm(centred, axis=0)
    if not np.isfinite(length).all():
        return 0
    sizes = np.linalg.svd(centred[:, length > 0] / length[length > 0], compute_uv=False)
    return int(np.count_nonzero(sizes**2 < _EXACT_PIVOT))


def _root(covariance: Floats) -> Floats | None:
    """Upper triangles R with R'R = covariance."""
    sd = np.sqrt(covariance.diagonal(axis1=1, axis2=2))[:, None]
    gain = ratio_or_zero(1.0, sd)
    correlation = covariance * gain * gain.mT + _JITTER * np.eye(sd.shape[-1])
    try:
        return np.asarray(np.linalg.cholesky(correlation).mT * sd)
    except np.linalg.LinAlgError:
        return None


def _centred_rows(root: Floats) -> Floats:
    """From R (B, q, q), the q + 1 rows with mean 0 and covariance R'R, by one reflection."""
    order, total = root.shape[1], root.sum(axis=1, keepdims=True)
    stretch = np.sqrt(order + 1)
    return np.concatenate([root * stretch - total * ((stretch - 1) / order), -total], axis=1)
