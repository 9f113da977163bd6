"""Scoring rows under fitted Gaussians, and the whole refit from weights to classes."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.codes import NO_CLASS, Status
from manyfit_kernels.gaussian import (
    DEFAULT_RULE,
    CovarianceRule,
    Gaussians,
    Refits,
    gaussians_shape,
)
from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import as_real, einsum
from manyfit_kernels.jax.covariance_rule import fit_gaussians
from manyfit_kernels.jax.scatter import moments
from manyfit_kernels.jax.slices import by_device, map_in_slices
from manyfit_kernels.shapes import check_shape, query_rows

T = TypeVar("T")

_MOST_UNROLLED = 64  # terms of a reduction that are spelled out, so that XLA fuses them in one pass
# Some replicates share each pass over a tall table, and some rows each pass over a wide fit.
_ROWS_AT_ONCE, _MOST_FOR_EACH_ROW = 2048, 512


@jax.jit
def squared_distances(gaussians: Gaussians, x: Array) -> Array:
    """Mahalanobis distances, (B, m, K), of x (m, p) or (B, m, p) from each class mean."""
    return _in_slices(_distances, gaussians, x, linear=False).mT


@jax.jit
def discriminant_scores(gaussians: Gaussians, x: Array) -> Array:
    """Log densities (B, m, K) at x (m, p) or (B, m, p), up to a constant for each row.

    An absent class scores -inf, and a failed fit NaN.
    """
    return _in_slices(_scores, gaussians, x, linear=_is_pooled(gaussians)).mT


def refit_discriminants(
    x: Array,
    y: Array,
    weights: Array,
    n_classes: int,
    pooled: bool = False,
    rule: CovarianceRule = DEFAULT_RULE,
    priors: Array | None = None,
    held_out_only: bool = False,
    scores: bool = False,
) -> Refits:
    """Fit LDA (`pooled`) or QDA to each replicate and classify the table's rows.

    `priors` (K,) default to each replicate's class shares. `held_out_only` allows a backend to
    skip the rows of non-zero weight.
    """
    gaussians = fit_gaussians(moments(x, y, weights, n_classes, pooled), rule)
    if priors is not None:
        check_shape("priors", priors, (n_classes,))
    return Refits(*_classify(gaussians, x, priors, scores))


@partial(jax.jit, static_argnames="scores")
def _classify(gaussians: Gaussians, x: Array, priors: Array | None, scores: bool) -> Refits:
    def classify(some: Gaussians, rows: Array, priors: Array | None) -> tuple[Array, Any]:
        density = _scores(some, rows)
        joint = density + jnp.log(some.count if priors is None else priors)[..., None]
        return _best_class(joint), density if scores else None

    predicted, density = _in_slices(classify, gaussians, x, priors, linear=_is_pooled(gaussians))
    return Refits(predicted, gaussians.status, None if density is None else density.mT)


def _best_class(joint: Array) -> Array:
    """The first of the best of (B, K, m); NO_CLASS where none is possible."""
    if on_accelerator():
        possible = joint > -jnp.inf  # false for NaN
        best = lax.argmax(jnp.where(possible, joint, -jnp.inf), 1, jnp.int16)
        return jnp.where(possible.any(axis=1), best, NO_CLASS)

    # On a CPU, a loop over the classes is quicker than XLA's argmax.
    def challenge(k: Array, lead: tuple[Array, Array]) -> tuple[Array, Array]:
        best, choice = lead
        better = joint[:, k] > best
        return jnp.where(better, joint[:, k], best), jnp.where(better, k.astype(jnp.int16), choice)

    worst = jnp.full_like(joint[:, 0], -jnp.inf)
    none = jnp.full_like(worst, NO_CLASS, jnp.int16)
    choice: Array = lax.fori_loop(0, joint.shape[1], challenge, (worst, none))[1]
    return choice


def _is_pooled(gaussians: Gaussians) -> bool:
    return gaussians_shape(gaussians).matrices == 1


def _in_slices(
    score: Callable[..., T], gaussians: Gaussians, x: Array, *shared: Array | None, linear: bool
) -> T:
    """`score` (B, ..., m), for some replicates at a time, and some rows of a tall table."""
    shape, x = gaussians_shape(gaussians), as_real(x)
    rows = query_rows(x, shape.batch, shape.columns)
    each_row = shape.classes * (1 if linear else shape.columns)
    at_once = rows if jax.export.is_symbolic_dim(rows) else min(rows, _ROWS_AT_ONCE)

    def over_replicates(own: Gaussians, x: Array, shared: tuple[Array | None, ...]) -> T:
        if x.ndim == 3:
            return map_in_slices(lambda some: score(*some, *shared), (own, x), rows * each_row)

        def over_rows(some: Gaussians) -> T:
            each = min(each_row * len(some.status), _MOST_FOR_EACH_ROW)
            return map_in_slices(lambda part: score(some, part, *shared), x, each, axis=-1)

        return map_in_slices(over_rows, own, at_once * each_row)

    return by_device(over_replicates, (gaussians, x, shared), (True, x.ndim == 3, False))


def _scores(gaussians: Gaussians, x: Array) -> Array:
    """(B, K, m)"""
    if _is_pooled(gaussians):
        scores = _linear(gaussians, x)
    else:
        scores = (_distances(gaussians, x) + gaussians.log_det[..., None]) / -2
    failed = (gaussians.status & int(Status.FAILED)) != 0
    scores = jnp.where(gaussians.count[..., None] > 0, scores, -jnp.inf)
    return jnp.where(failed[:, None, None], jnp.nan, scores)


def _times_rows(vectors: Array, x: Array) -> Array:
    """(B, r, p) times the rows of x: (B, r, m). A shared x makes it a single matrix product."""
    return einsum("brp,bmp->brm" if x.ndim == 3 else "brp,mp->brm", vectors, x)


def _distances(gaussians: Gaussians, x: Array) -> Array:
    whitener, (batch, matrices, p) = gaussians.whitener, gaussians.whitener.shape[:3]
    shift = (whitener * gaussians.mean[:, :, None, :]).sum(axis=3, keepdims=True)
    whitened = _times_rows(whitener.reshape(batch, matrices * p, p), x)
    whitened = whitened.reshape(batch, matrices, p, x.shape[-2])
    if not 0 < p <= _MOST_UNROLLED:
        return jnp.sum((whitened - shift) ** 2, axis=2)
    terms: list[Array] = [(whitened[:, :, i] - shift[:, :, i]) ** 2 for i in range(p)]
    return sum(terms[1:], terms[0])


def _linear(gaussians: Gaussians, x: Array) -> Array:
    """The log ratio of each class's density to class 0's, in which the quadratic terms cancel."""
    whitener, base = gaussians.whitener, gaussians.mean[:, :1]
    whitened = (whitener * (gaussians.mean - base)[:, :, None, :]).sum(axis=3)
    slope = (whitener * whitened[..., None]).sum(axis=2)
    return _times_rows(slope, x) - jnp.sum(slope * (gaussians.mean + base), 2, keepdims=True) / 2
