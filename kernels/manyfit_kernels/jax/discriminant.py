"""Scoring rows under fitted Gaussians, and the whole refit from weights to classes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.codes import NO_CLASS, Status
from manyfit_kernels.diagonal import Diagonals, about_one_origin, diagonal_rule
from manyfit_kernels.gaussian import (
    DEFAULT_RULE,
    CovarianceRule,
    Gaussians,
    Moments,
    Refits,
    check_options,
    gaussians_shape,
)
from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import as_real, einsum, repaired
from manyfit_kernels.jax.covariance_rule import fit_gaussians
from manyfit_kernels.jax.gaps import filled, filled_moments, split_gaps
from manyfit_kernels.jax.scatter import column_moments, moments
from manyfit_kernels.jax.slices import by_device, map_in_slices
from manyfit_kernels.scoring import classify, log_priors
from manyfit_kernels.shapes import check_shape, query_rows, table_shape
from manyfit_kernels.shrinkage import estimate_shrinkage

T = TypeVar("T")

_MOST_UNROLLED = 64  # terms of a reduction that are spelled out, so that XLA fuses them in one pass
# Some replicates share each pass over a tall table, and some rows each pass over a wide fit.
_ROWS_AT_ONCE, _MOST_FOR_EACH_ROW = 2048, 512


@jax.jit
def squared_distances(gaussians: Gaussians, x: Array) -> Array:
    """Mahalanobis distances, (B, m, K), of x (m, p) or (B, m, p) from each class mean."""
    return _in_slices(_distances, _Fits(gaussians), x, linear=False).mT


@jax.jit
def discriminant_scores(gaussians: Gaussians, x: Array) -> Array:
    """Log densities (B, m, K) at x (m, p) or (B, m, p), up to a constant for each row.

    An absent class scores -inf, and a failed fit NaN.
    """
    return _in_slices(_scores, _Fits(gaussians), x, linear=_is_pooled(gaussians)).mT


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
    *,
    estimator: str | None = None,
    diagonal: bool = False,
    fills: Array | None = None,
    selected: Array | None = None,
    absolute_about: Array | None = None,
    costs: Array | None = None,
    reject: float | None = None,
    posteriors: bool = False,
) -> Refits:
    """Fit LDA (`pooled`) or QDA to each replicate and classify the table's rows.

    `priors` (K,) default to each replicate's class shares. `held_out_only` allows a backend to
    skip the rows of non-zero weight. With `estimator`, "ledoit_wolf" or "oas", each replicate
    estimates its own shrinkage. `diagonal` takes the covariances between columns as 0. `fills`
    (B, p) stand for the NaN cells of each column, and a fit leaves out the columns where
    `selected` (B, p) is false. With `absolute_about` (B, p), each cell counts as its absolute
    deviation from that value. `costs` and `reject` are as in `classify`, and `posteriors` asks
    for log posteriors as the scores.
    """
    batch, _, p = table_shape(x, y, weights, n_classes)
    edits = {"fills": fills, "selected": selected, "absolute_about": absolute_about}
    check_options(estimator, diagonal, batch, p, **edits)
    if priors is not None:
        check_shape("priors", priors, (n_classes,))
    if absolute_about is not None:
        x, fills = _deviations(x if fills is None else filled(x, fills), absolute_about), None
    if fills is not None and (x.ndim == 3 or diagonal or estimator == "ledoit_wolf"):
        x, fills = filled(x, fills), None
    if fills is None:
        found = (column_moments if diagonal else moments)(x, y, weights, n_classes, pooled)
    else:
        found = filled_moments(x, y, weights, fills, n_classes, pooled)
    if selected is not None:
        found = _of_selected(found, selected)
    decision = priors, costs, reject
    if diagonal:
        fits, quick, is_far = _diagonal(found, rule, x)
        density = repaired(is_far, quick, lambda: _diagonal_from_differences(fits, x))
        return Refits(*_decide(density, fits.count, fits.status, decision, scores, posteriors))
    if estimator is not None:
        rule = rule._replace(shrinkage=_estimate(estimator, found, rule, x, y, weights))
    return Refits(*_classify(fit_gaussians(found, rule), x, fills, decision, scores, posteriors))


class _Fits(NamedTuple):
    """What scoring needs of each replicate."""

    gaussians: Gaussians
    shift: Array | None = None  # as in `Gapped`, whose `both` then takes the place of x


_estimate = jax.jit(estimate_shrinkage, static_argnames="name")


@jax.jit
def _deviations(x: Array, centres: Array) -> Array:
    return jnp.abs(x - centres[:, None])


@jax.jit
def _of_selected(found: Moments, selected: Array) -> Moments:
    """The other columns become constant, so that the rule drops them."""
    keep = (selected != 0)[:, None]
    pairs = keep if found.scatter.ndim == 3 else keep[..., None] & keep[:, None]
    return found._replace(
        mean=jnp.where(keep, found.mean, 0), scatter=jnp.where(pairs, found.scatter, 0)
    )


@jax.jit
def _diagonal(found: Moments, rule: CovarianceRule, x: Array) -> tuple[Diagonals, Array, Array]:
    fits = diagonal_rule(found, rule)
    return fits, *about_one_origin(fits, as_real(x))[:2]


@jax.jit
def _diagonal_from_differences(fits: Diagonals, x: Array) -> Array:
    squares = (x[..., None, :] - fits.mean[:, None]) ** 2 * fits.precision[:, None]
    log_det = -jnp.log(jnp.where(fits.precision > 0, fits.precision, 1)).sum(axis=2)
    density: Array = (squares.sum(axis=3) + log_det[:, None]) / -2
    return density


@partial(jax.jit, static_argnames=("scores", "posteriors"))
def _decide(
    density: Array, count: Array, status: Array, decision: Any, scores: bool, posteriors: bool
) -> Refits:
    density, (priors, costs, reject) = _if_fitted(density.mT, count, status).mT, decision
    log_prior = log_priors(count, priors).astype(density.dtype)
    predicted, log_posterior = classify(density, log_prior, costs, reject, posteriors)
    return Refits(predicted, status, log_posterior if posteriors else density if scores else None)


@partial(jax.jit, static_argnames=("scores", "posteriors"))
def _classify(
    gaussians: Gaussians, x: Array, fills: Any, decision: Any, scores: bool, posteriors: bool
) -> Refits:
    def answer(some: _Fits, rows: Array, priors: Array | None) -> tuple[Array, Array | None]:
        density = _scores(some, rows)
        log_prior = log_priors(some.gaussians.count, priors).astype(density.dtype)
        return _best_class(density + log_prior[..., None]), density if scores else None

    x, shift = (x, None) if fills is None else split_gaps(x, fills)
    (priors, costs, reject), fits, linear = decision, _Fits(gaussians, shift), _is_pooled(gaussians)
    if costs is None and reject is None and not posteriors:
        predicted, density = _in_slices(answer, fits, x, priors, linear=linear)
        return Refits(predicted, gaussians.status, None if density is None else density.mT)
    # XLA would not vectorise the exponentials inside a loop over slices.
    whole = _in_slices(_scores, fits, x, linear=linear).mT
    return Refits(*_decide(whole, gaussians.count, gaussians.status, decision, scores, posteriors))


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
    score: Callable[..., T], fits: _Fits, x: Array, *shared: Array | None, linear: bool
) -> T:
    """`score` (B, ..., m), for some replicates at a time, and some rows of a tall table."""
    shape, x = gaussians_shape(fits.gaussians), as_real(x)
    rows = query_rows(x, shape.batch, shape.columns * (1 if fits.shift is None else 2))
    each_row = shape.classes * (1 if linear else shape.columns)
    at_once = rows if jax.export.is_symbolic_dim(rows) else min(rows, _ROWS_AT_ONCE)

    def over_replicates(own: _Fits, x: Array, shared: tuple[Array | None, ...]) -> T:
        if x.ndim == 3:
            return map_in_slices(lambda some: score(*some, *shared), (own, x), rows * each_row)

        def over_rows(some: _Fits) -> T:
            each = min(each_row * len(some.gaussians.status), _MOST_FOR_EACH_ROW)
            return map_in_slices(lambda part: score(some, part, *shared), x, each, axis=-1)

        return map_in_slices(over_rows, own, at_once * each_row)

    return by_device(over_replicates, (fits, x, shared), (True, x.ndim == 3, False))


def _scores(fits: _Fits, x: Array) -> Array:
    """(B, K, m)"""
    gaussians = fits.gaussians
    if _is_pooled(gaussians):
        scores = _linear(fits, x)
    else:
        scores = (_distances(fits, x) + gaussians.log_det[..., None]) / -2
    return _if_fitted(scores, gaussians.count, gaussians.status)


def _if_fitted(scores: Array, count: Array, status: Array) -> Array:
    failed = (status & int(Status.FAILED)) != 0
    scores = jnp.where(count[..., None] > 0, scores, -jnp.inf)
    return jnp.where(failed[:, None, None], jnp.nan, scores)


def _times_rows(vectors: Array, x: Array, shift: Array | None) -> Array:
    """(B, r, p) times the rows of x: (B, r, m). A shared x makes it a single matrix product."""
    if shift is not None:
        vectors = jnp.concatenate([vectors, vectors * shift[:, None]], axis=2)
    return einsum("brp,bmp->brm" if x.ndim == 3 else "brp,mp->brm", vectors, x)


def _distances(fits: _Fits, x: Array) -> Array:
    gaussians = fits.gaussians
    whitener, (batch, matrices, p) = gaussians.whitener, gaussians.whitener.shape[:3]
    shift = (whitener * gaussians.mean[:, :, None, :]).sum(axis=3, keepdims=True)
    whitened = _times_rows(whitener.reshape(batch, matrices * p, p), x, fits.shift)
    whitened = whitened.reshape(batch, matrices, p, x.shape[-2])
    if not 0 < p <= _MOST_UNROLLED:
        return jnp.sum((whitened - shift) ** 2, axis=2)
    terms: list[Array] = [(whitened[:, :, i] - shift[:, :, i]) ** 2 for i in range(p)]
    return sum(terms[1:], terms[0])


def _linear(fits: _Fits, x: Array) -> Array:
    """The log ratio of each class's density to class 0's, in which the quadratic terms cancel."""
    gaussians = fits.gaussians
    whitener, base = gaussians.whitener, gaussians.mean[:, :1]
    whitened = (whitener * (gaussians.mean - base)[:, :, None, :]).sum(axis=3)
    slope = (whitener * whitened[..., None]).sum(axis=2)
    constant = jnp.sum(slope * (gaussians.mean + base), 2, keepdims=True) / 2
    return _times_rows(slope, x, fits.shift) - constant
