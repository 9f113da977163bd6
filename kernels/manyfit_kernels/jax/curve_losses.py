"""What each row adds to the cost of a curve, and the covariance that goes with each loss."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# The Fisher information of a zero count is unbounded as its mean vanishes, and would pin the fit.
_LEAST_MEAN = 1e-14


class Terms(NamedTuple):
    cost: Array
    psi: Array  # half its derivative
    bend: Array  # half its second derivative, or for counts the expectation of that
    curvature: Array  # what a step takes for `bend`; never negative


def poisson_loss(mean: Array, count: Array) -> Terms:
    """The deviance. Its curvature is the Fisher information, so that steps are Fisher scoring."""
    none = count == 0
    ratio = jnp.where(none, 1, mean) / jnp.where(none, 1, count)
    half = jnp.where(none, mean, count * (ratio - 1 - jnp.log(ratio)))
    fisher = 1 / jnp.where(none, jnp.maximum(mean, _LEAST_MEAN), mean)
    cost = jnp.where((mean >= 0) & (count >= 0), 2 * half, jnp.nan)
    return Terms(cost, jnp.where(none, 1, (mean - count) * fisher), fisher, fisher)


def robust_loss(loss: str, r: Array, scale: float, least_share: Array | float) -> Terms:
    """SciPy's losses, with `scale` as its `f_scale`.

    Far from a fit the true curvature vanishes or is negative, and the weight of iteratively
    reweighted least squares is safer. Near one, that weight converges only linearly. So the
    curvature is at least `least_share` of the weight, and the search lowers the share as it goes.
    """
    z = (r / scale) ** 2
    if loss == "soft_l1":
        root = jnp.sqrt(1 + z)
        rho, weight, bend = 2 * z / (1 + root), 1 / root, root**-3
    elif loss == "huber":
        far = jnp.sqrt(jnp.maximum(z, 1))
        rho, weight, bend = jnp.where(z <= 1, z, 2 * far - 1), 1 / far, (z <= 1).astype(z.dtype)
    else:
        weight = 1 / (1 + z)
        rho, bend = jnp.log1p(z), (1 - z) * weight * weight
    return Terms(scale * scale * rho, weight * r, bend, jnp.maximum(bend, least_share * weight))


def robust_dispersion(sums: Array, total: Array, free_share: Array, spare: Array) -> Array:
    """What multiplies the inverse of J'WJ in Huber's covariance of an M-estimate, known as H1.

    `sums` are the weighted sums of psi squared, the bend and the bend squared.
    """
    bend = sums[1] / total
    correction = 1 + free_share * (sums[2] / total / bend**2 - 1)
    return jnp.where(bend > 0, correction**2 * sums[0] / (spare * bend**2), jnp.nan)
