"""From moments to Gaussians: pooling, shrinkage, and the rule for singular covariances."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.codes import Status
from manyfit_kernels.gaussian import (
    DEFAULT_RULE,
    LEAST_PIVOT,
    MOST_MAGNIFICATION,
    CovarianceRule,
    Gaussians,
    Moments,
    blend_weights,
    moments_shape,
    per_replicate,
)
from manyfit_kernels.jax.arrays import (
    diagonal,
    einsum,
    epsilon,
    ratio_or_zero,
    repaired,
    rsqrt_where,
)
from manyfit_kernels.jax.whitening import whiten


class _Survey(NamedTuple):
    mean: Array  # (B, K, p)
    deviation: Array  # (B, K, p) of the class means from the overall mean
    pooled: Array  # (B, p, p) scatter
    divisor: Array  # (B,) of the total covariance
    variance: Array  # (B, p) total; 1 where a column is constant or not to be rescaled
    varying: Array  # (B, p) 1 / sd, or 0 for a constant column
    dimensions: Array  # (B,)


class _Attempt(NamedTuple):
    scale: Array  # (B, p) 1 / sd of the columns used, else 0
    regularised: Array  # (B,)
    whitener: Array  # (B, C, p, p) in scaled units
    floor: Array  # (B, C)
    singular: Array  # (B,)


_Method = Callable[[Moments, CovarianceRule, _Survey], _Attempt]


def fit_gaussians(moments: Moments, rule: CovarianceRule = DEFAULT_RULE) -> Gaussians:
    """Whiten each covariance. Pooled moments give LDA, and moments by class give QDA."""
    plain = all(isinstance(v, int | float) and v == 0 for v in (rule.pooling, rule.shrinkage))
    first, singular = _fit(moments, rule, _textbook if plain else _as_asked)
    return repaired(singular, Gaussians(*first), lambda: _fit(moments, rule, _rescue)[0])


@partial(jax.jit, static_argnames="method")
def _fit(moments: Moments, rule: CovarianceRule, method: _Method) -> tuple[Gaussians, Array]:
    shape, dtype = moments_shape(moments), moments.scatter.dtype
    rule = per_replicate(rule, shape.batch, shape.matrices, jnp)
    rule = rule._replace(
        pooling=rule.pooling.astype(dtype),
        shrinkage=rule.shrinkage.astype(dtype),
        ddof=jnp.asarray(rule.ddof, dtype),  # type: ignore[arg-type]
    )
    survey = _survey(moments, rule)
    fit = method(moments, rule, survey)

    used = fit.scale > 0
    roots = diagonal(fit.whitener)
    log_det = jnp.where(used, jnp.log(survey.variance), 0).sum(axis=1, keepdims=True)
    log_det -= 2 * jnp.log(jnp.where(roots > 0, roots, 1)).sum(axis=2)
    status = moments.status | jnp.where(fit.regularised, int(Status.REGULARISED), 0)
    status |= jnp.where(fit.singular, int(Status.SINGULAR), 0)
    whitener = fit.whitener * fit.scale[:, None, None, :]
    fitted = moments.count, survey.mean, whitener, log_det, fit.floor, used
    return Gaussians(*fitted, status.astype(jnp.int32)), fit.singular


def _least_pivot(array: Array) -> float:
    return max(LEAST_PIVOT, 200 * epsilon(array))


def _without_rounding(whitener: Array, covariance: Array) -> Array:
    """After a small pivot, a zero one can be rounded past the least. Its row gives it away."""
    variance = diagonal(covariance)[..., None, :]
    magnification = jnp.sum(whitener**2 * variance, axis=3, keepdims=True)
    return jnp.where(magnification < min(MOST_MAGNIFICATION, 0.1 / epsilon(whitener)), whitener, 0)


def _survey(moments: Moments, rule: CovarianceRule) -> _Survey:
    overall, variance = moments.total(rule.ddof)
    mean = jnp.where(moments.count[..., None] > 0, moments.mean, overall[:, None])
    pooled, divisor = moments.scatter.sum(axis=1), moments.total_divisor(rule.ddof)[:, 0]
    varies = variance > 0
    variance = jnp.where(varies & (rule.dimensions is None), variance, 1)
    dimensions = varies.sum(axis=1) if rule.dimensions is None else rule.dimensions
    varying = rsqrt_where(varies, variance)
    return _Survey(
        mean,
        mean - overall[:, None],
        pooled,
        divisor,
        variance,
        varying,
        dimensions.astype(mean.dtype),
    )


def _textbook(moments: Moments, rule: CovarianceRule, survey: _Survey) -> _Attempt:
    """`_as_asked` without pooling or shrinkage, which spares most of its compiling."""
    freedom, scale = jnp.maximum(moments.count - rule.ddof, 0), survey.varying
    if moments.scatter.shape[1] == 1:
        freedom = freedom.sum(axis=1, keepdims=True)
    covariance = ratio_or_zero(1, freedom)[..., None, None] * moments.scatter
    covariance *= (scale[:, :, None] * scale[:, None, :])[:, None]
    nowhere = jnp.zeros_like(moments.status, bool)
    return _whitened(moments, covariance, scale, nowhere, jnp.zeros_like(freedom))


def _as_asked(moments: Moments, rule: CovarianceRule, survey: _Survey) -> _Attempt:
    return _attempt(moments, rule, survey, survey.varying, jnp.zeros_like(moments.status, bool))


def _attempt(
    moments: Moments, rule: CovarianceRule, survey: _Survey, scale: Array, regularised: Array
) -> _Attempt:
    """Whiten own x W_k + pooled x W + ridge x I, shrunk, on the columns that `scale` keeps."""
    p, prior = moments.scatter.shape[2], jnp.where(regularised, survey.dimensions, 0)[:, None]
    of_own, of_pooled, ridge = blend_weights(moments, rule, prior)
    blend = of_own[..., None, None] * moments.scatter
    blend += of_pooled[..., None, None] * survey.pooled[:, None]
    blend *= (scale[:, :, None] * scale[:, None, :])[:, None]
    units = jnp.where(rule.standardize, 1, survey.variance)[:, None]
    trace = (diagonal(blend) * units).sum(axis=2)
    level = rule.shrinkage * ratio_or_zero(trace, survey.dimensions[:, None])
    added = jnp.where(scale[:, None] > 0, ridge[..., None] + level[..., None] / units, 0)
    covariance = (1 - rule.shrinkage)[..., None, None] * blend
    covariance += added[..., None] * jnp.eye(p, dtype=blend.dtype)
    return _whitened(moments, covariance, scale, regularised, ridge + level)


def _whitened(
    moments: Moments, covariance: Array, scale: Array, regularised: Array, floor: Array
) -> _Attempt:
    matrices = covariance.shape[1]
    whitener = _without_rounding(whiten(covariance, _least_pivot(covariance)), covariance)
    skipped = (scale[:, None] > 0) & ~(diagonal(whitener) > 0)
    needed = (moments.count[:, :matrices] > 0) | (matrices == 1)
    singular = (skipped.any(axis=2) & needed).any(axis=1)
    alive = (moments.status & int(Status.FAILED)) == 0
    return _Attempt(scale, regularised, whitener, floor, singular & alive)


def _rescue(moments: Moments, rule: CovarianceRule, survey: _Survey) -> _Attempt:
    """Try without redundant columns, and then, where that fails too, regularised."""
    total = survey.pooled + einsum("bk,bki,bkj->bij", moments.count, *[survey.deviation] * 2)
    total *= survey.varying[:, :, None] * survey.varying[:, None, :]
    total = lax.stop_gradient(ratio_or_zero(total, survey.divisor[:, None, None]))
    reduced = jnp.where(diagonal(whiten(total, _least_pivot(total))) > 0, survey.varying, 0)

    def retry(last_singular: Array, _: None) -> tuple[Array, _Attempt]:
        regularised = last_singular & rule.regularise
        scale = jnp.where(regularised[:, None], survey.varying, reduced)
        attempt = _attempt(moments, rule, survey, scale, regularised)
        return attempt.singular, attempt

    # A loop, so that the attempt compiles once.
    _, attempts = lax.scan(retry, jnp.zeros_like(moments.status, bool), length=2)
    return _Attempt(*(field[1] for field in attempts))
