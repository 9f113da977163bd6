"""Moments and Gaussian discriminants. The JAX twins document each function."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit_kernels.c.library import Struct, call, dense, lib, table, weights_or_counts
from manyfit_kernels.c.results import new_result
from manyfit_kernels.c.scoring import decision
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.gaussian import (
    DEFAULT_RULE,
    ESTIMATORS,
    CovarianceRule,
    Gaussians,
    GaussianShape,
    Moments,
    Refits,
    check_columns,
    check_count,
    check_options,
    gaussians_shape,
    moments_shape,
    per_replicate,
)
from manyfit_kernels.shapes import check_shape, query_rows, table_shape

_FIELD_TYPES = {"status": np.int32, "used": np.uint8}


@traceable
def moments(
    x: ArrayLike, y: ArrayLike | None, weights: ArrayLike, n_classes: int = 1, pooled: bool = False
) -> Moments:
    return _moments(x, y, weights, n_classes, pooled, square=True)


@traceable
def column_moments(
    x: ArrayLike, y: ArrayLike | None, weights: ArrayLike, n_classes: int = 1, pooled: bool = False
) -> Moments:
    return _moments(x, y, weights, n_classes, pooled, square=False)


def _moments(
    x: ArrayLike,
    y: ArrayLike | None,
    weights: ArrayLike,
    n_classes: int,
    pooled: bool,
    square: bool,
) -> Moments:
    rows, (batch, _, p) = table(x, y, weights, n_classes)
    classes = 1 if y is None else n_classes
    shape = GaussianShape(batch, p, classes, 1 if pooled else classes)
    result = Moments(*_class_arrays(shape, square), np.empty(batch, np.int32))
    kernel = lib.mf_weighted_moments if square else lib.mf_column_moments
    call(kernel, rows, _struct("mf_moments", shape, result))
    return result


@traceable
def known_centres(
    columns: ArrayLike, weights: ArrayLike, order: ArrayLike | None = None
) -> NDArray[np.float64]:
    columns, weights = dense(columns, np.float64), np.asarray(weights)
    order = None if order is None else dense(order, np.int32)
    shape = table_shape(columns.T, None, weights, 1)
    check_columns(columns, order)
    frequencies, counts = weights_or_counts(weights)
    rows = Struct("mf_table", **shape._asdict(), x=columns, weights=frequencies, counts=counts)
    centres = np.empty((shape.batch, shape.columns))
    call(lib.mf_known_centres, rows, order, centres)
    return centres


@traceable
def best_columns(
    x: ArrayLike, y: ArrayLike, weights: ArrayLike, n_classes: int, count: int
) -> NDArray[np.int32]:
    rows, (batch, _, p) = table(x, y, weights, n_classes)
    check_count(count, p)
    chosen = np.empty((batch, count), np.int32)
    call(lib.mf_best_columns, rows, count, chosen)
    return chosen


@traceable
def fit_gaussians(moments: Moments, rule: CovarianceRule = DEFAULT_RULE) -> Gaussians:
    shape = moments_shape(moments)
    result = Gaussians(
        *_class_arrays(shape),
        log_det=np.empty((shape.batch, shape.matrices)),
        floor=np.empty((shape.batch, shape.matrices)),
        used=np.empty((shape.batch, shape.columns), np.uint8),
        status=np.empty(shape.batch, np.int32),
    )
    call(
        lib.mf_fit_gaussians,
        _struct("mf_moments", shape, moments),
        _rule(rule, shape.batch, shape.matrices),
        _struct("mf_gaussians", shape, result),
    )
    return result._replace(used=result.used.view(np.bool_))


@traceable
def discriminant_scores(gaussians: Gaussians, x: ArrayLike) -> NDArray[np.float64]:
    return _score(lib.mf_discriminant_scores, gaussians, x)


@traceable
def squared_distances(gaussians: Gaussians, x: ArrayLike) -> NDArray[np.float64]:
    return _score(lib.mf_squared_distances, gaussians, x)


@traceable
def refit_discriminants(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    n_classes: int,
    pooled: bool = False,
    rule: CovarianceRule = DEFAULT_RULE,
    priors: ArrayLike | None = None,
    held_out_only: bool = False,
    scores: bool = False,
    *,
    estimator: str | None = None,
    diagonal: bool = False,
    fills: ArrayLike | None = None,
    selected: ArrayLike | None = None,
    absolute_about: ArrayLike | None = None,
    costs: ArrayLike | None = None,
    reject: float | None = None,
    posteriors: bool = False,
) -> Refits:
    rows, (batch, n, p) = table(x, y, weights, n_classes)
    matrices = 1 if pooled else n_classes
    if priors is not None:
        priors = dense(priors, np.float64)
        check_shape("priors", priors, (n_classes,))
    predicted, status = new_result((batch, n), np.int16), np.empty(batch, np.int32)
    densities = new_result((batch, n, n_classes)) if scores and not posteriors else None
    by_class = np.empty((batch, n_classes, n)) if posteriors else None
    edits = {
        "fills": None if fills is None else dense(fills, np.float64),
        "selected": None if selected is None else dense(np.asarray(selected) != 0, np.uint8),
        "absolute_about": None if absolute_about is None else dense(absolute_about, np.float64),
    }
    check_options(estimator, diagonal, batch, p, **edits)
    decided = decision(costs, reject, n_classes)
    options = Struct(
        "mf_refit_options",
        estimator=(None, *ESTIMATORS).index(estimator),
        diagonal=bool(diagonal),
        decision=decided.address[0],
        log_posterior=by_class,
        **edits,
    )
    settings = (matrices, _rule(rule, batch, matrices), priors, held_out_only)
    call(lib.mf_refit_discriminants_with, rows, *settings, options, predicted, densities, status)
    return Refits(predicted, status, densities if by_class is None else by_class.mT)


def _class_arrays(
    shape: GaussianShape, square: bool = True
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    batch, p, classes, matrices = shape
    spread = new_result((batch, matrices, p, p) if square else (batch, matrices, p))
    return np.empty((batch, classes)), new_result((batch, classes, p)), spread


def _struct(name: str, shape: GaussianShape, fits: Moments | Gaussians) -> Struct:
    arrays = {
        field: dense(array, _FIELD_TYPES.get(field, np.float64))
        for field, array in fits._asdict().items()
    }
    return Struct(name, **shape._asdict(), **arrays)


def _rule(rule: CovarianceRule, batch: int, matrices: int) -> Struct:
    rule = per_replicate(rule, batch, matrices)
    return Struct(
        "mf_covariance_rule",
        ddof=rule.ddof,
        regularise=bool(rule.regularise),
        standardize=bool(rule.standardize),
        pooling=dense(rule.pooling, np.float64),
        shrinkage=dense(rule.shrinkage, np.float64),
        dimensions=None if rule.dimensions is None else dense(rule.dimensions, np.float64),
    )


def _score(function: Any, gaussians: Gaussians, x: ArrayLike) -> NDArray[np.float64]:
    shape, x = gaussians_shape(gaussians), dense(x, np.float64)
    n = query_rows(x, shape.batch, shape.columns)
    rows = Struct(
        "mf_table", batch=shape.batch, rows=n, columns=shape.columns, x_batched=x.ndim == 3, x=x
    )
    scores: NDArray[np.float64] = new_result((shape.batch, n, shape.classes))
    call(function, _struct("mf_gaussians", shape, gaussians), rows, scores)
    return scores
