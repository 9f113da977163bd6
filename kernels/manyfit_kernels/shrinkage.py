"""Shrinkage intensities estimated from each replicate: Ledoit and Wolf's, and OAS."""

from manyfit_kernels.gaussian import CovarianceRule, Moments, ratio_or_zero
from manyfit_kernels.shapes import Array


def estimate_shrinkage(
    name: str, moments: Moments, rule: CovarianceRule, x: Array, y: Array, weights: Array
) -> Array:
    """(B, C), from the residuals about the class means, in the units in which the rule shrinks."""
    xp, (_, variance) = moments.mean.__array_namespace__(), moments.total(rule.ddof)
    rescaled = rule.standardize & (rule.dimensions is None)
    precision = xp.where(rescaled, ratio_or_zero(1, variance), variance > 0)
    p = xp.count_nonzero(variance, axis=1) if rule.dimensions is None else rule.dimensions
    pooled = moments.scatter.shape[1] == 1
    rows = moments.count.sum(axis=1, keepdims=True) if pooled else moments.count

    trace = ratio_or_zero(xp.einsum("bci,bi->bc", moments.squares, precision), rows)
    squares = (moments.scatter**2 @ precision[:, None, :, None])[..., 0] @ precision[..., None]
    trace_of_square = ratio_or_zero(squares[..., 0], rows**2)
    spread = trace_of_square - ratio_or_zero(trace**2, p[:, None])
    if name == "oas":
        intensity = ratio_or_zero(trace_of_square + trace**2, (rows + 1) * spread)
    else:
        fourth = _fourth_moments(x, y, weights, moments.mean, precision)
        fourth = fourth.sum(axis=1, keepdims=True) if pooled else fourth
        intensity = ratio_or_zero(ratio_or_zero(fourth, rows) - trace_of_square, rows * spread)
    return xp.clip(xp.nan_to_num(intensity), 0, 1)


def _fourth_moments(x: Array, y: Array, weights: Array, mean: Array, precision: Array) -> Array:
    """Each class's weighted sum of |residual|^4, (B, K)."""
    xp = mean.__array_namespace__()
    residual = mean[xp.arange(len(mean))[:, None], y]
    residual -= x
    residual *= residual
    terms = xp.where(weights == 0, 0, (residual @ precision[..., None])[..., 0] ** 2 * weights)
    members = (y[..., None] == xp.arange(mean.shape[1])).astype(terms.dtype)
    return terms @ members if y.ndim == 1 else (terms[:, None] @ members)[:, 0]
