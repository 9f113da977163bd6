"""Linear and logistic regression, PLS and eigenvectors. The JAX twins document the functions."""

import numpy as np
from numpy.typing import ArrayLike

from manyfit_kernels.c.library import Struct, call, dense, lib, table
from manyfit_kernels.c.results import new_result
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.linear import (
    TOLERANCE,
    LinearPath,
    PLSComponents,
    check_fits,
    check_matrices,
    outputs_for,
    path_shape,
    pls_shape,
)
from manyfit_kernels.shapes import Array, check_shape


@traceable
def fit_linear(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    n_classes: int,
    penalty: ArrayLike,
    l1_ratio: float = 0.0,
    *,
    standardize: bool = True,
    tolerance: float = TOLERANCE,
    start: ArrayLike | None = None,
) -> LinearPath:
    x, y, weights = np.asarray(x), np.asarray(y), np.asarray(weights)
    penalty = dense(penalty, np.float64)
    start = None if start is None else dense(start, np.float64)
    columns = path_shape(x, y, weights, n_classes, penalty, start).columns
    rows, targets = _table_and_targets(x, y, weights, n_classes)
    path = Struct(
        "mf_penalty_path",
        steps=penalty.shape[1],
        penalty=penalty,
        l1_ratio=l1_ratio,
        standardize=bool(standardize),
        tolerance=tolerance,
        start=start,
    )
    each = (*penalty.shape, outputs_for(n_classes))
    fits = LinearPath(
        new_result((*each, columns)),
        np.empty(each),
        np.empty(each[:2]),
        np.empty(each[:2], np.int32),
    )
    call(lib.mf_fit_linear, rows, targets, path, Struct("mf_linear_fits", **fits._asdict()))
    return fits


def _table_and_targets(x: Array, y: Array, weights: Array, n_classes: int) -> tuple[Struct, Array]:
    rows, _ = table(x, y if n_classes else None, weights, n_classes)
    rows.address.y_batched = y.ndim == 2
    return rows, None if n_classes else dense(y, np.float64)


@traceable
def linear_losses(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    n_classes: int,
    coef: ArrayLike,
    intercept: ArrayLike,
) -> Array:
    problem = np.asarray(x), np.asarray(y), np.asarray(weights), n_classes
    coef, intercept = dense(coef, np.float64), dense(intercept, np.float64)
    check_fits(*problem, coef, intercept)
    losses = np.empty(coef.shape[:2])
    rows, targets = _table_and_targets(*problem)
    call(lib.mf_linear_losses, rows, targets, coef.shape[1], coef, intercept, losses)
    return losses


@traceable
def fit_pls(
    x: ArrayLike,
    targets: ArrayLike,
    weights: ArrayLike,
    components: int,
    *,
    scale: bool = True,
    directions: bool = True,
) -> PLSComponents:
    x, targets, weights = np.asarray(x), dense(targets, np.float64), np.asarray(weights)
    batch, n, p = pls_shape(x, targets, weights, components)
    rows, width = table(x, None, weights, 0)[0], targets.shape[-1]
    rows.address.y_batched = targets.ndim == 3
    settings = Struct(
        "mf_pls_settings",
        components=components,
        target_columns=width,
        targets=targets,
        scale=bool(scale),
    )
    found = PLSComponents(
        mean=np.empty((batch, p)) if directions else None,
        gain=np.empty((batch, p)) if directions else None,
        target_mean=np.empty((batch, width)),
        target_gain=np.empty((batch, width)),
        directions=new_result((batch, components, p)) if directions else None,
        mix=np.empty((batch, components, components)),
        scores=new_result((batch, components, n)),
        effects=np.empty((batch, components, width)),
        status=np.empty(batch, np.int32),
    )
    call(lib.mf_fit_pls, rows, settings, Struct("mf_pls_components", **found._asdict()))
    return found


@traceable
def row_products(x: ArrayLike, weights: ArrayLike, gain: ArrayLike) -> Array:
    (rows, shape), gain = table(x, None, weights, 0), dense(gain, np.float64)
    check_shape("gain", gain, (shape.batch, shape.columns))
    products = new_result((shape.batch, shape.rows, shape.rows))
    call(lib.mf_row_products, rows, gain, products)
    return products


@traceable
def leading_eigenvectors(matrices: ArrayLike, count: int) -> tuple[Array, Array]:
    matrices = dense(matrices, np.float64)
    check_matrices(matrices, count)
    batch, order = matrices.shape[:2]
    values, vectors = np.empty((batch, count)), new_result((batch, count, order))
    call(lib.mf_leading_eigenvectors, batch, order, count, matrices, values, vectors)
    return values, vectors
