"""Linear and logistic regression along a path of elastic-net penalties."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.codes import Status
from manyfit_kernels.gaussian import ROUNDING_ULPS
from manyfit_kernels.jax.arrays import as_real, dot, einsum, epsilon, ratio_or_zero, repaired
from manyfit_kernels.jax.linear_newton import Design, Minimum, independent_columns, minimise
from manyfit_kernels.jax.slices import by_device, map_in_slices
from manyfit_kernels.linear import (
    MOST_LOG_LOSS,
    TOLERANCE,
    LinearPath,
    check_fits,
    outputs_for,
    path_shape,
)

_INTERPOLATING_LOSS, _INTERPOLATING_RIDGE = 1e-12, 1e-8
_ABSENT_INTERCEPT = -1000.0
_LEAST_REST = 45  # roundings of the total variance; a direction with less is outside the rows' span


class _Form(NamedTuple):
    n_classes: int
    has_lasso: bool
    standardize: bool
    in_span: bool


def fit_linear(
    x: Array,
    y: Array,
    weights: Array,
    n_classes: int,
    penalty: Array,
    l1_ratio: float = 0.0,
    *,
    standardize: bool = True,
    tolerance: float = TOLERANCE,
    start: Array | None = None,
) -> LinearPath:
    """Regress y (n,) or (B, n) on x (n, p) or (B, n, p) under weights (B, n) and penalties (B, L).

    y holds class numbers for logistic regression, or real targets if `n_classes` is 0. The penalty
    is glmnet's lambda, and `l1_ratio` its alpha; without `standardize` it applies to the columns as
    they are. Under a penalty of 0, dependent columns get a coefficient of 0, separated classes a
    ridge of 1 / (the sum of the weights), and least squares with many exact solutions a slight
    ridge. All three are REGULARISED. If p > n and `l1_ratio` is 0, the slopes lie in the span of
    the training rows, so dependent columns share them. `start` (C, 1 + p) saves the C twin some
    steps; here a batch waits for its slowest fit anyway, so every fit starts from the null model.
    """
    path_shape(x, y, weights, n_classes, penalty, start)
    if not 0 <= l1_ratio <= 1:
        raise ValueError(f"l1_ratio must be from 0 to 1, not {l1_ratio}")
    fit = partial(_fit_batch, x, y, weights, penalty, tolerance=tolerance)
    form = _Form(n_classes, False, standardize, l1_ratio == 0 and x.shape[-1] > x.shape[-2])
    smooth = partial(fit, l1_ratio=0.0, form=form)
    if l1_ratio == 0:
        return LinearPath(*smooth())
    path: LinearPath = fit(l1_ratio=l1_ratio, form=form._replace(has_lasso=True))

    def with_unpenalised() -> LinearPath:
        pairs = zip(smooth(), path, strict=True)
        return LinearPath(*(jnp.where(penalty.T == 0, a.T, b.T).T for a, b in pairs))

    return repaired((penalty == 0).any(axis=1), path, with_unpenalised)


@partial(jax.jit, static_argnames="form")
def _fit_batch(
    x: Array,
    y: Array,
    weights: Array,
    penalty: Array,
    l1_ratio: float,
    tolerance: float,
    form: _Form,
) -> LinearPath:
    x = as_real(x)
    rows, columns = x.shape[-2:]

    def on_device(x: Array, y: Array, weights: Array, penalty: Array, *more: float) -> LinearPath:
        def one(own_x: Array | None, own_y: Array | None, w: Array, path: Array) -> LinearPath:
            table = (x if own_x is None else own_x, y if own_y is None else own_y)
            return _fit_one(form, *table, w.astype(x.dtype), path.astype(x.dtype), *more)

        own = (x if x.ndim == 3 else None, y if y.ndim == 2 else None, weights, penalty)
        size = rows * (columns + 1) * outputs_for(form.n_classes)
        return map_in_slices(lambda part: jax.vmap(one)(*part), own, size)

    arrays = (x, y, weights, penalty, l1_ratio, tolerance)
    return by_device(on_device, arrays, (x.ndim == 3, y.ndim == 2, True, True, False, False))


def _standardised(values: Array, share: Array) -> tuple[Array, Array, Array]:
    """Columns (n, p) at mean 0 and variance 1, with their means and standard deviations."""
    origin = values[jnp.argmax(share)]
    moved = jnp.where(share[:, None] > 0, values - origin, 0)
    offset = dot(share, moved)
    sd = jnp.sqrt(dot(share, (moved - offset) ** 2))
    sd = jnp.where(sd <= ROUNDING_ULPS * epsilon(values) * jnp.abs(origin + offset), 0, sd)
    return (moved - offset) * ratio_or_zero(1.0, sd), origin + offset, sd


def _in_span(z: Array, share: Array) -> tuple[Array, Array, Array]:
    """Coordinates (n, n) of centred rows z (n, p) in the space that they span, at variance 1.

    Their standard deviations follow, and each axis as a sum of the rows (n, n).
    """
    root, gram = jnp.sqrt(share), dot(z, z.T)
    values, vectors = jnp.linalg.eigh(root[:, None] * gram * root)
    kept = values > _LEAST_REST * epsilon(z) * values.sum()
    # The rows are centred, so the least eigenvalue is zero whatever rounding makes of it.
    sd = jnp.sqrt(jnp.where(kept, values, 0).at[0].set(0))[::-1]
    gain = ratio_or_zero(1.0, sd)
    axes = vectors.T[::-1] * root * gain[:, None]
    return dot(gram, axes.T) * gain, sd, axes


def _fit_one(
    form: _Form,
    x: Array,
    y: Array,
    weights: Array,
    penalties: Array,
    l1_ratio: float,
    tolerance: float,
) -> LinearPath:
    n_classes, total = form.n_classes, weights.sum()
    share = ratio_or_zero(weights, total)
    z, centre, sd = _standardised(x, share)
    one, gain = jnp.ones(1, x.dtype), ratio_or_zero(1.0, sd)
    if n_classes:
        members = (y[:, None] == jnp.arange(max(n_classes, 2))).astype(x.dtype)
        shares, mean, scale = dot(share, members), 0 * one, one
        present = shares > 0
        logs = jnp.log(jnp.where(present, shares, 1))
        last = jnp.argmax(jnp.cumsum(present))
        null = jnp.where(present, logs - logs[last], _ABSENT_INTERCEPT)
        targets, moves = members, present & (present.sum() > 1)
        if n_classes <= 2:
            targets, null, moves = members[:, 1:], null[1:] - null[:1], moves[1:]
        status = jnp.where(present[:n_classes].all(), 0, int(Status.CLASS_ABSENT))
    else:
        targets, mean, scale = _standardised(y.astype(x.dtype)[:, None], share)
        null, moves, status = 0 * one, one > 0, jnp.asarray(0)
    is_sound = (weights >= 0).all() & jnp.isfinite(total + sd.sum() + scale[0])
    status = jnp.where(is_sound, status, int(Status.NONFINITE))
    status = jnp.where((weights == 0).all(), int(Status.NO_ROWS), status)
    failed = status & int(Status.FAILED) != 0
    moves &= ~failed

    if form.in_span:
        rows = z if form.standardize else z * sd
        to_units = gain if form.standardize else one
        z, sd, axes = _in_span(jnp.where(failed, 0, rows), share)
        gain = ratio_or_zero(1.0, sd)
    z = jnp.pad(z, ((0, 0), (1, 0)), constant_values=1)
    unit = jnp.pad(jnp.ones_like(gain) if form.standardize and not form.in_span else gain, (1, 0))
    design = Design(z, targets, share, unit, moves, is_logistic=n_classes > 0)
    varies = jnp.pad(sd > 0, (1, 0), constant_values=True)
    cold = jnp.where(jnp.arange(len(unit)) == 0, null[:, None], jnp.zeros_like(share[0]))
    independent = varies if form.has_lasso else independent_columns(design)
    # Two classes of several share their difference, which must bear a binomial fit's whole ridge.
    is_pair = (moves.sum() == 2) & (n_classes > 2)

    def fit(previous: Array, penalty: Array) -> tuple[Array, LinearPath]:
        is_plain = (penalty == 0) & moves.any()
        scaled = penalty / jnp.where(scale[0] > 0, scale[0], 1)
        lasso = scaled * l1_ratio if form.has_lasso else None
        is_whole = ~is_plain | independent.all()
        fallback = 1 / total if n_classes else _INTERPOLATING_RIDGE

        def attempt(
            state: tuple[Minimum, Array], again: Array
        ) -> tuple[tuple[Minimum, Array], None]:
            first, _ = state
            interpolates = ~is_whole & (first.loss < _INTERPOLATING_LOSS)
            retry = again & is_plain & (~first.converged if n_classes else interpolates)
            ridge = jnp.where(retry, fallback, scaled * (1 - l1_ratio)) * (1 + is_pair)
            used = jnp.where(is_plain & ~retry, independent, varies)
            # The lasso's solver leaves a penalty of 0 to the other one.
            wanted = (retry | ~again) & moves.any() & ~(is_plain & form.has_lasso)
            start = jnp.where(is_plain, cold, previous)
            found = minimise(design, start, used, ridge, lasso, tolerance, wanted)
            kept = jax.tree.map(lambda a, b: jnp.where(again & ~retry, a, b), first, found)
            return (kept, retry), None

        blank = (Minimum(cold, total, failed), failed)
        (found, retried), _ = lax.scan(attempt, blank, jnp.arange(1 if form.has_lasso else 2) > 0)
        # Without slopes, classes of equal weight must tie exactly.
        beta = jnp.where(found.beta[:, 1:].any(), found.beta, cold)
        beta -= is_pair * moves[:, None] * dot(moves.astype(x.dtype), beta) / 2
        coef = beta[:, 1:] * gain * scale
        if form.in_span:
            coef = dot(dot(coef, axes), rows) * to_units
        flags = jnp.where(retried | ~is_whole, int(Status.REGULARISED), 0)
        flags |= jnp.where(found.converged, 0, int(Status.UNCONVERGED))
        return jnp.where(is_plain, cold, found.beta), LinearPath(
            jnp.where(failed, 0, coef),
            jnp.where(failed, 0, beta[:, 0] * scale + mean - dot(coef, centre)),
            jnp.where(retried, fallback * scale[0], penalty),
            (status | flags).astype(jnp.int32),
        )

    return lax.scan(fit, cold, penalties)[1]


@partial(jax.jit, static_argnames="n_classes")
def linear_losses(
    x: Array, y: Array, weights: Array, n_classes: int, coef: Array, intercept: Array
) -> Array:
    """Half the deviance or squared error (B, L) of a path's fits, summed under `weights` (B, n).

    For cross-validation, those are the weights of the held-out rows. x, y and `n_classes` are as
    for `fit_linear`, which gives `coef` and `intercept`. A row's log loss counts up to 30.
    """
    check_fits(x, y, weights, n_classes, coef, intercept)
    eta = einsum("blcp,np->blcn" if x.ndim == 2 else "blcp,bnp->blcn", coef, as_real(x))
    eta, y = eta + intercept[..., None], y[..., None, :]
    if not n_classes:
        losses = (eta[:, :, 0] - y) ** 2 / 2
    elif n_classes <= 2:
        losses = jax.nn.softplus(jnp.where(y > 0, -eta[:, :, 0], eta[:, :, 0]))
    else:
        own = jnp.where(y[..., None, :] == jnp.arange(n_classes)[:, None], eta, 0).sum(axis=2)
        losses = jax.nn.logsumexp(eta, axis=2) - own
    losses = jnp.minimum(losses, MOST_LOG_LOSS) if n_classes else losses
    return jnp.where(weights[:, None] > 0, losses * weights[:, None], 0).sum(axis=2)
