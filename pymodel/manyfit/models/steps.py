"""Batched forms of scikit-learn's preprocessing: each equals a real fit on the repeated rows."""

from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from manyfit.base.batch import Batch, Floats, Indices, Table
from manyfit.models.real_fits import batch_equals_fit
from manyfit_kernels import Backend


class Ragged(NamedTuple):
    """Replicates that keep different numbers of columns."""

    x: Floats  # (B, n, q), of which replicate b uses the first `widths[b]` columns
    widths: Indices


# Gives all rows as each replicate's fit transforms them: (B, n, q), or (n, q) if all agree.
# None if this batch needs real fits after all.
Step = Callable[[Backend, Batch], Floats | Ragged | None]

_EPS = np.finfo(np.float64).eps


def _sklearn_name(step: BaseEstimator) -> str | None:
    """By name, so that no part of scikit-learn is imported for a step that is not there."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else None


def is_imputer(step: BaseEstimator) -> bool:
    return _sklearn_name(step) == "SimpleImputer"


def batched_form(step: BaseEstimator, *, is_last: bool = True) -> Step | None:
    """None for a step, or for settings, that only a real fit can be trusted with."""
    name = _sklearn_name(step)
    if name == "SimpleImputer":
        return _imputer(step)
    if hasattr(step, "transform_batch"):
        # No batched step takes replicates of unequal widths.
        return step.transform_batch if is_last and batch_equals_fit(step) else None
    if name == "StandardScaler" and {type(step.with_mean), type(step.with_std)} == {bool}:
        return partial(_standardise, step.with_mean, step.with_std)
    if name == "MinMaxScaler" and step.feature_range in ((0, 1), (-1, 1)) and step.clip is False:
        return partial(_rescale, *step.feature_range)
    if name == "SelectKBest" and isinstance(step.k, Integral) and int(step.k) > 0:
        from sklearn.feature_selection import f_classif

        return partial(_select, int(step.k)) if step.score_func is f_classif else None
    return None


def _weights(batch: Batch) -> Floats:
    return np.asarray(batch.weights, np.float64)


def _weighted_sums(weights: Floats, x: Floats) -> Floats:
    return weights @ x if x.ndim == 2 else (weights[:, None, :] @ x)[:, 0]


def _imputer(step: BaseEstimator) -> Step | None:
    if step.add_indicator or not (isinstance(step.missing_values, float)):
        return None
    if not np.isnan(step.missing_values):
        return None
    if step.strategy == "constant":
        value = 0.0 if step.fill_value is None else step.fill_value
        return (
            partial(_impute, partial(_constant, float(value))) if isinstance(value, Real) else None
        )
    fill = {"mean": _mean, "median": _median, "most_frequent": _mode}.get(step.strategy)
    return fill and partial(_impute, fill)


def _missing(table: Table) -> list[tuple[int, NDArray[np.intp], NDArray[np.intp]]]:
    """Each column with gaps: its number, its empty rows, and its other rows in order of value."""
    gaps = np.isnan(table.x)
    found = []
    for column in np.flatnonzero(gaps.any(axis=0)).tolist():
        order = np.argsort(table.x[:, column])
        known = table.rows - np.count_nonzero(gaps[:, column])
        found.append((column, order[known:], order[:known]))
    return found


def _impute(
    fill: Callable[[Floats, Floats], Floats], kernels: Backend, batch: Batch
) -> Floats | None:
    x = batch.table.x
    if x.ndim == 3:
        return None if np.isnan(x).any() else x
    missing = batch.table.derived(_missing)
    if not missing:
        return x
    weights = _weights(batch)
    filled = np.repeat(x[None], batch.size, axis=0)
    for column, empty, known in missing:
        counts = weights[:, known]
        if not counts.any(axis=1).all():
            return None  # scikit-learn drops a column without values
        filled[:, empty, column] = fill(x[known, column], counts)[:, None]
    return filled


def _constant(value: float, values: Floats, counts: Floats) -> Floats:
    return np.full(len(counts), value, np.float64)


def _mean(values: Floats, counts: Floats) -> Floats:
    # Around the median, so that the mean of a constant column is exactly that constant.
    middle = _median(values, counts)
    return np.asarray(middle + np.vecdot(counts, values - middle[:, None]) / counts.sum(axis=1))


def _median(values: Floats, counts: Floats) -> Floats:
    up_to = np.cumsum(counts, axis=1)
    half = up_to[:, -1:] / 2
    lower, upper = (up_to >= half).argmax(axis=1), (up_to > half).argmax(axis=1)
    return np.asarray((values[lower] + values[upper]) / 2)


def _mode(values: Floats, counts: Floats) -> Floats:
    distinct, starts = np.unique(values, return_index=True)
    return np.asarray(distinct[np.add.reduceat(counts, starts, axis=1).argmax(axis=1)])


def _standardise(centre: bool, scale: bool, kernels: Backend, batch: Batch) -> Floats:
    x, weights = batch.table.x, _weights(batch)
    total = weights.sum(axis=1, keepdims=True)
    mean = _weighted_sums(weights, x) / total
    centred = x - mean[:, None, :]
    result = centred if centre else np.broadcast_to(x, centred.shape).copy()
    if scale:
        variance = _weighted_sums(weights, np.square(centred)) / total
        constant = variance <= total * _EPS * variance + (total * mean * _EPS) ** 2
        result /= np.sqrt(np.where(constant, 1.0, variance))[:, None, :]
    return result


def _rescale(low: float, high: float, kernels: Backend, batch: Batch) -> Floats:
    table = batch.table
    x = np.broadcast_to(table.x, (batch.size, table.rows, table.columns))
    trained = (np.asarray(batch.weights) > 0)[:, :, None]
    least = x.min(axis=1, where=trained, initial=np.inf, keepdims=True)
    span = x.max(axis=1, where=trained, initial=-np.inf, keepdims=True) - least
    factor = (high - low) / np.where(span < 10 * _EPS, 1.0, span)
    result: Floats = np.multiply(x, factor, order="C")
    result += low - least * factor
    return result


def _centred_powers(table: Table) -> tuple[Floats, Floats]:
    centred = table.x - np.median(table.x, axis=-2, keepdims=True)
    return centred, np.square(centred)


def _select(k: int, kernels: Backend, batch: Batch) -> Floats | None:
    table = batch.table
    if table.classes is None:
        return None
    if k >= table.columns:
        return table.x
    score = _explained_share(batch)
    cut = np.partition(score, -k, axis=1)[:, -k, None]
    above, tied = score > cut, score == cut
    # scikit-learn gives a tie to the later column.
    places_left = k - above.sum(axis=1, keepdims=True)
    chosen = above | (tied & (np.cumsum(tied[:, ::-1], axis=1)[:, ::-1] <= places_left))
    columns = np.nonzero(chosen)[1].reshape(batch.size, 1, k)
    x = table.x if table.x.ndim == 3 else table.x[None]
    return np.ascontiguousarray(np.take_along_axis(x, columns, axis=2))


def _explained_share(batch: Batch) -> Floats:
    """Between-class over total scatter, (B, p), which orders the columns as F does."""
    table, weights = batch.table, _weights(batch)
    centred, squared = table.derived(_centred_powers)
    raw = _weighted_sums(weights, squared)
    sums, between = np.zeros_like(raw), np.zeros_like(raw)
    for k in range(table.n_classes):
        members = weights * (table.y == k)
        class_sums = _weighted_sums(members, centred)
        sums += class_sums
        between += class_sums**2 / np.maximum(members.sum(axis=1, keepdims=True), 1)
    overall = sums**2 / weights.sum(axis=1, keepdims=True)
    varies = raw - overall > table.rows * _EPS * raw
    return np.where(varies, (between - overall) / np.where(varies, raw - overall, 1.0), -1.0)
