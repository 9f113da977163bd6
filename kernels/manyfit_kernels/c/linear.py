"""Linear and logistic regression. The JAX twin documents the function."""

import numpy as np
from numpy.typing import ArrayLike

from manyfit_kernels.c.library import Struct, call, dense, lib, table
from manyfit_kernels.c.results import new_result
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.linear import TOLERANCE, LinearPath, outputs_for, path_shape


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
    rows, _ = table(x, y if n_classes else None, weights, n_classes)
    rows.address.y_batched = y.ndim == 2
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
    targets = None if n_classes else dense(y, np.float64)
    call(lib.mf_fit_linear, rows, targets, path, Struct("mf_linear_fits", **fits._asdict()))
    return fits
