"""Shrinkage intensities estimated from each replicate: Ledoit and Wolf's, and OAS."""

import numpy as np

from manyfit.base.batch import Batch, Floats, class_totals, ratio_or_zero
from manyfit.models.discriminant.scatter import ColumnMoments
from manyfit_kernels.gaussian import CovarianceRule, Moments

ESTIMATORS = ("ledoit_wolf", "oas")


def estimate_shrinkage(name: str, batch: Batch, moments: Moments, rule: CovarianceRule) -> Floats:
    """(B, C), from the residuals about the class means, in the units in which the rule shrinks."""
    _, variance = ColumnMoments.of(moments).total(rule.ddof)
    rescaled = rule.standardize and rule.dimensions is None
    precision = ratio_or_zero(1, variance) if rescaled else (variance > 0).astype(np.float64)
    p = np.count_nonzero(variance, axis=1) if rule.dimensions is None else rule.dimensions
    pooled = moments.scatter.shape[1] == 1
    rows = moments.count.sum(axis=1, keepdims=True) if pooled else moments.count

    trace = ratio_or_zero(np.einsum("bcii,bi->bc", moments.scatter, precision), rows)
    squares = (moments.scatter**2 @ precision[:, None, :, None])[..., 0] @ precision[..., None]
    trace_of_square = ratio_or_zero(squares[..., 0], rows**2)
    spread = trace_of_square - ratio_or_zero(trace**2, p[:, None])
    if name == "oas":
        intensity = ratio_or_zero(trace_of_square + trace**2, (rows + 1) * spread)
    else:
        fourth = _fourth_moments(batch, moments.mean, precision)
        fourth = fourth.sum(axis=1, keepdims=True) if pooled else fourth
        intensity = ratio_or_zero(ratio_or_zero(fourth, rows) - trace_of_square, rows * spread)
    return np.clip(np.nan_to_num(intensity), 0, 1)


def _fourth_moments(batch: Batch, mean: Floats, precision: Floats) -> Floats:
    """Each class's weighted sum of |residual|^4, (B, K)."""
    table = batch.table
    residual = mean[np.arange(batch.size)[:, None], table.y]
    residual -= table.x
    residual *= residual
    terms = (residual @ precision[..., None])[..., 0] ** 2 * np.asarray(batch.weights)
    return np.asarray(class_totals(table.y, terms, table.n_classes))
