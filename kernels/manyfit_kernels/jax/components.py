"""The components of partial least squares, and the eigenvectors behind principal components."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from manyfit_kernels.codes import Status
from manyfit_kernels.jax.arrays import as_real, dot, epsilon, ratio_or_zero, rsqrt_where
from manyfit_kernels.jax.slices import by_device, map_in_slices
from manyfit_kernels.linear import LEAST_VARIANCE, PLSComponents, check_matrices, pls_shape
from manyfit_kernels.shapes import check_shape, table_shape

_EXHAUSTED = 1e-22  # the share of the first component's squared covariance at which none is left
_FLOAT32_LEAST_VARIANCE, _FLOAT32_EXHAUSTED = 1e-6, 1e-10


@jax.jit
def row_products(x: Array, weights: Array, gain: Array) -> Array:
    """The inner products (B, n, n) of the rows of x (n, p) or (B, n, p), once its columns are
    multiplied by `gain` (B, p). They are zero where either row has a weight (B, n) of 0.
    """
    shape = table_shape(x, None, weights, 0)
    check_shape("gain", gain, (shape.batch, shape.columns))

    def products(gain: Array, x: Array) -> Array:
        scaled = x * gain[:, None]
        return dot(scaled, scaled.mT)

    def in_slices(gain: Array, x: Array) -> Array:
        cells = shape.rows * shape.columns
        if x.ndim == 3:
            return map_in_slices(lambda some: products(*some), (gain, x), cells)
        return map_in_slices(lambda some: products(some, x), gain, cells)

    found, is_used = by_device(in_slices, (gain, as_real(x)), (True, x.ndim == 3)), weights != 0
    return jnp.where(is_used[:, None] & is_used[..., None], found, 0)


@partial(jax.jit, static_argnames="count")
def leading_eigenvectors(matrices: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues (B, count) of symmetric matrices (B, p, p), in descending order, and
    their vectors (B, count, p), of unit length and either sign.

    A matrix that is not finite has NaN for its values.
    """
    check_matrices(matrices, count)
    is_finite = jnp.isfinite(matrices).all(axis=(1, 2))[:, None]
    finite = jnp.where(is_finite[..., None], as_real(matrices), 0)
    values, vectors = jnp.linalg.eigh(finite, symmetrize_input=False)
    values = jnp.where(is_finite, values, jnp.nan)
    return values[:, ::-1][:, :count], vectors.mT[:, ::-1][:, :count]


@partial(jax.jit, static_argnames=("components", "scale", "directions"))
def fit_pls(
    x: Array,
    targets: Array,
    weights: Array,
    components: int,
    *,
    scale: bool = True,
    directions: bool = True,
) -> PLSComponents:
    """Partial least squares of targets (n, M) or (B, n, M) on x (n, p) or (B, n, p).

    Only the targets are deflated, and each new score is made orthogonal to the earlier ones, which
    gives NIPALS's answer. `scale` standardises the columns and the targets under each row of
    `weights` (B, n). Variances come from raw moments, so first shift both to near their centres.
    """
    pls_shape(x, targets, weights, components)
    x = as_real(x)
    targets, weights = targets.astype(x.dtype), weights.astype(x.dtype)
    total = weights.sum(axis=1, keepdims=True)
    share = ratio_or_zero(weights, total)[:, None]
    mean, gain = _moments(x, share, scale)
    target_mean, target_gain = _moments(targets, share, scale)
    residual = (targets.mT - target_mean.mT) * target_gain.mT
    exhausted = _EXHAUSTED if epsilon(x) < 1e-10 else _FLOAT32_EXHAUSTED
    slopes, effects, least = [], [], None
    mixes: list[Array] = []
    scores: list[Array] = []
    for component in range(components):
        direction, strength = _dominant_direction(dot(share * residual, x), gain**2)
        least = exhausted * strength if least is None else least
        score, mix = dot(direction, x.mT), jnp.eye(components, dtype=x.dtype)[component]
        score -= _inner(share, score)
        for earlier, its_mix in zip(scores, mixes, strict=True):
            overlap = _inner(share * earlier, score)
            score, mix = score - overlap * earlier, mix - overlap * its_mix
        variance = _inner(share * score, score)
        factor = rsqrt_where((strength > least) & (variance > 0), variance)
        slopes.append(direction)
        mixes.append(mix * factor)
        scores.append(score * factor)
        effects.append(_inner(residual, share * scores[-1]))
        residual = residual - effects[-1] * scores[-1]
    is_sound = jnp.isfinite(strength + _inner(mean, mean))[:, 0, 0] & (weights >= 0).all(axis=1)
    status = jnp.where(total[:, 0] == 0, int(Status.NO_ROWS), ~is_sound * int(Status.NONFINITE))
    return PLSComponents(
        mean[:, 0] if directions else None,
        gain[:, 0] if directions else None,
        target_mean[:, 0],
        target_gain[:, 0],
        jnp.concatenate(slopes, axis=1) if directions else None,
        jnp.concatenate(mixes, axis=1),
        jnp.concatenate(scores, axis=1),
        jnp.concatenate(effects, axis=2).mT,
        status.astype(jnp.int32),
    )


def _moments(values: Array, share: Array, scale: bool) -> tuple[Array, Array]:
    mean, square = dot(share, values), dot(share, values**2)
    least = LEAST_VARIANCE if epsilon(values) < 1e-10 else _FLOAT32_LEAST_VARIANCE
    varies = square - mean**2 > least * square
    return mean, rsqrt_where(varies, square - mean**2) if scale else varies.astype(values.dtype)


def _inner(a: Array, b: Array) -> Array:
    return jnp.vecdot(a, b, precision="highest")[..., None]


def _dominant_direction(covariances: Array, precision: Array) -> tuple[Array, Array]:
    """The slopes (B, 1, p) that covary most with M targets, and that covariance's square."""
    slopes = covariances * precision
    if covariances.shape[1] == 1:
        return slopes, _inner(slopes, covariances)
    values, vectors = leading_eigenvectors(dot(slopes, covariances.mT), 1)
    return dot(vectors, slopes), values[..., None]
