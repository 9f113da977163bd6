"""The batched form of scikit-learn's SimpleImputer: what each replicate puts in the empty cells."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Table
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array

_STRATEGIES = ("mean", "median", "most_frequent", "constant")


class Fills(NamedTuple):
    values: Array  # (B, p), as in `Batch.fills`


def batched_imputer(step: BaseEstimator) -> Callable[[Backend, Batch], Array | Fills | None] | None:
    """None for settings that only a real fit can be trusted with."""
    if step.add_indicator or not isinstance(step.missing_values, float):
        return None
    if not np.isnan(step.missing_values) or step.strategy not in _STRATEGIES:
        return None
    is_constant = step.strategy == "constant" and step.fill_value is not None
    constant = step.fill_value if is_constant else 0.0
    if not isinstance(constant, Real):
        return None
    return partial(_impute, step.strategy, float(constant), step.keep_empty_features is True)


class _Gaps(NamedTuple):
    """The G columns of a table that have empty cells."""

    columns: Array  # (G, n)
    place: Array  # (p,) of each of the table's columns among them; any for one without gaps


def _find_gaps(table: Table) -> _Gaps | None:
    having = np.isnan(table.x).any(axis=0)
    if not having.any():
        return None
    return _Gaps(np.ascontiguousarray(table.x.T[having]), np.maximum(np.cumsum(having) - 1, 0))


def _gap_order(table: Table) -> Array:
    """The rows of each column with gaps by value, (G, n), with the empty ones last."""
    gaps = table.derived(_find_gaps)
    assert gaps is not None
    # NumPy sorts several times faster without NaN, so infinity takes its place.
    keys = np.fmin(np.minimum(gaps.columns, np.finfo(np.float64).max), np.inf)
    return np.argsort(keys, axis=1).astype(np.int32)


def _impute(
    strategy: str, constant: float, keeps_empty: bool, kernels: Backend, batch: Batch
) -> Array | Fills | None:
    table = batch.table
    if table.x.ndim == 3:
        return None if kernels.compile(_has_gaps)(table.x) else table.x
    if (gaps := table.derived(_find_gaps)) is None:
        return table.x
    order = table.derived(_gap_order) if strategy in ("median", "most_frequent") else None
    if strategy == "most_frequent":
        centres = kernels.compile(_modes)(batch.weights, order, *table.derived(_runs))
    else:
        centres = kernels.known_centres(gaps.columns, batch.weights, order)
    spread = kernels.compile(_for_every_column, "is_constant")
    fills, any_empty = spread(centres, gaps.place, constant, strategy == "constant")
    # Unless it is told otherwise, scikit-learn drops a column without values.
    return Fills(fills) if keeps_empty or not any_empty else None


def _has_gaps(x: Array) -> Array:
    return namespace(x).isnan(x).any()


def _for_every_column(
    centres: Array, place: Array, constant: float, is_constant: bool
) -> tuple[Array, Array]:
    """The fills (B, p), and whether some replicate has no value at all in some column."""
    xp = namespace(centres)
    empty = xp.isnan(centres)
    return xp.take(xp.where(empty | is_constant, constant, centres), place, axis=1), empty.any()


def _runs(table: Table) -> tuple[Array, Array]:
    """The sorted columns, and where each value's run starts in them when they are flattened."""
    gaps = table.derived(_find_gaps)
    assert gaps is not None
    values = np.take_along_axis(gaps.columns, table.derived(_gap_order), axis=1)
    return values, np.array([v.searchsorted(v) + g * table.rows for g, v in enumerate(values)])


def _modes(weights: Array, order: Array, values: Array, first: Array) -> Array:
    """The least of each column's most frequent values, (B, G); NaN if it has none."""
    xp = namespace(weights)
    counts = xp.take(weights, order, axis=1) * ~xp.isnan(values)
    in_run = counts.cumsum(axis=2, dtype=np.promote_types(counts.dtype, np.int32))
    in_run -= xp.take((in_run - counts).reshape(len(counts), -1), first, axis=1)
    modes = values[xp.arange(len(values)), in_run.argmax(axis=2)]
    return xp.where(counts.any(axis=2), modes, xp.nan)
