"""The batched forms of scikit-learn's scalers, which give each replicate a table of its own."""

from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator

from manyfit.base.arrays import compiled_on_device, namespace
from manyfit.base.batch import Batch, Floats, Table
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array

_EPS = np.finfo(np.float64).eps


def batched_scaler(
    name: str | None, step: BaseEstimator
) -> Callable[[Backend, Batch], Array] | None:
    """None for any other step, and for settings that only a real fit can be trusted with."""
    if name == "StandardScaler" and _are_flags(step.with_mean, step.with_std):
        return partial(_standardise, step.with_mean, step.with_std)
    if name == "MinMaxScaler" and step.feature_range in ((0, 1), (-1, 1)) and step.clip is False:
        return partial(_rescale, *step.feature_range)
    if name != "RobustScaler" or not _is_inner_range(step.quantile_range):
        return None
    if not _are_flags(step.with_centering, step.with_scaling, step.unit_variance):
        return None
    low, high = np.divide(step.quantile_range, 100)
    unit = ndtri(high) - ndtri(low) if step.unit_variance else 1.0
    shares = np.array([low, 0.5, high])
    return partial(_by_quantiles, step.with_centering, step.with_scaling, shares, unit)


def _are_flags(*values: object) -> bool:
    return all(type(value) is bool for value in values)


def _is_inner_range(ends: object) -> bool:
    is_pair = isinstance(ends, tuple) and len(ends) == 2 and all(isinstance(e, Real) for e in ends)
    return is_pair and 0 < ends[0] < ends[1] < 100  # type: ignore[index]


def _weighted_sums(weights: Floats, x: Floats) -> Floats:
    return weights @ x if x.ndim == 2 else (weights[:, None, :] @ x)[:, 0]


def _standardise(centre: bool, scale: bool, kernels: Backend, batch: Batch) -> Array:
    standardised = kernels.compile(_standardised, "centre", "scale")
    return standardised(batch.table.x, batch.weights, centre, scale)


def _standardised(x: Array, weights: Array, centre: bool, scale: bool) -> Array:
    xp, weights = namespace(weights), weights.astype(np.float64)
    total = weights.sum(axis=1, keepdims=True)
    mean = _weighted_sums(weights, x) / total
    centred = x - mean[:, None, :]
    result = centred if centre else xp.broadcast_to(x, centred.shape).copy()
    if scale:
        variance = _weighted_sums(weights, xp.square(centred)) / total
        constant = variance <= total * _EPS * variance + (total * mean * _EPS) ** 2
        result /= xp.sqrt(xp.where(constant, 1.0, variance))[:, None, :]
    return result


def _rescale(low: float, high: float, kernels: Backend, batch: Batch) -> Array:
    return kernels.compile(_rescaled)(batch.table.x, batch.weights, low, high)


def _rescaled(x: Array, weights: Array, low: float, high: float) -> Array:
    xp, trained = namespace(weights), (weights > 0)[:, :, None]
    x = xp.broadcast_to(x, (len(weights), *x.shape[-2:]))
    least = x.min(axis=1, where=trained, initial=np.inf, keepdims=True)
    span = x.max(axis=1, where=trained, initial=-np.inf, keepdims=True) - least
    factor = (high - low) / xp.where(span < 10 * _EPS, 1.0, span)
    result = x * factor
    result += low - least * factor
    return result


def _by_quantiles(
    centre: bool, scale: bool, shares: Floats, unit: float, kernels: Backend, batch: Batch
) -> Array:
    scaled = kernels.compile(_scaled_by_quantiles, "centre", "scale")
    ordered = batch.table.derived(_ordered_columns)
    return scaled(batch.table.x, batch.weights, *ordered, shares, unit, centre, scale)


def _ordered_columns(table: Table) -> tuple[Array, Array]:
    """Each column's rows by value, and those values: (B, p, n), or (1, p, n) of a shared table."""
    return _ordered(table.x if table.x.ndim == 3 else table.x[None])


@compiled_on_device()
def _ordered(x: Array) -> tuple[Array, Array]:
    xp, columns = namespace(x), x.mT.copy()
    return xp.argsort(columns, axis=2), xp.sort(columns, axis=2)


def _scaled_by_quantiles(
    x: Array,
    weights: Array,
    order: Array,
    values: Array,
    shares: Array,
    unit: float,
    centre: bool,
    scale: bool,
) -> Array:
    xp = namespace(weights)
    low, median, high = _quantiles(weights, order, values, shares)
    result = x - (median * centre)[:, None]
    if scale:
        result /= (xp.where(high - low < 10 * _EPS, 1.0, high - low) / unit)[:, None]
    return result


def _quantiles(weights: Array, order: Array, values: Array, shares: Array) -> list[Array]:
    """Each (B, p): NumPy's default quantiles of the rows, repeated as often as their weights."""
    xp, (size, rows) = namespace(weights), weights.shape
    if len(order) == 1:
        counts = xp.take(weights, order[0], axis=1)
    else:
        counts = xp.take(weights, order + rows * xp.arange(size)[:, None, None])
    up_to = counts.cumsum(axis=2, dtype=np.int32)
    last = up_to[:, :1, -1:] - 1

    def at(rank: Array) -> Array:
        place = (up_to <= xp.minimum(rank, last)).sum(axis=2, keepdims=True, dtype=np.int32)
        return xp.take_along_axis(values, xp.minimum(place, rows - 1), axis=2)

    found = []
    for share in shares:
        rank = (last * share).astype(np.int32)
        below = at(rank)
        found.append((below + (last * share - rank) * (at(rank + 1) - below))[..., 0])
    return found
