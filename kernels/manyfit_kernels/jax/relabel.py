"""LDA under many labellings of one table, in the eigenvectors of its total scatter T.

With S the sums of all classes but the last, the within-class scatter is T - S M S', where
M^-1 = diag(n_k) - n_k n_l / n. A covariance a (T - S M S') + c I is then a diagonal D less K - 1
terms of rank one, and by Woodbury's identity the slopes against the last class are
D^-1 S (M^-1 - a S' D^-1 S)^-1.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import log_softmax, logsumexp

from manyfit_kernels.codes import Status
from manyfit_kernels.gaussian import LEAST_PIVOT, ROUNDING_ULPS
from manyfit_kernels.jax.arrays import (
    as_real,
    diagonal,
    dot,
    einsum,
    epsilon,
    ratio_or_zero,
    rsqrt_where,
)
from manyfit_kernels.jax.slices import by_device, map_in_slices
from manyfit_kernels.jax.whitening import whiten
from manyfit_kernels.relabel import (
    DEFAULT_LINEAR_RULE,
    LEAST_EIGENVALUE,
    LEAST_SHARE,
    LinearRule,
    Relabelled,
    relabel_shape,
)

_SLACK = 1e-9  # A posterior that rounding has left just short of `reject` reaches it.


class _Basis(NamedTuple):
    z: Array  # (n, r) the training rows' coordinates
    axes: Array  # (p, r) which give a centred row its coordinates
    centre: Array  # (p,)
    values: Array  # (r,) the eigenvalues of the total scatter
    dimensions: Array  # the number of columns that vary
    regularised: Array  # whether every labelling's pooled covariance is singular
    status: Array  # 0 unless no labelling can be answered


def relabel_discriminants(
    x: Array,
    labellings: Array,
    queries: Array,
    truth: Array,
    n_classes: int,
    rule: LinearRule = DEFAULT_LINEAR_RULE,
    ranks: bool = False,
    scored: int = 0,
) -> Relabelled:
    """Fit LDA to each table x (T, n, p) under each of the labellings (L, n), and answer queries.

    The queries are Q sets of m rows, (Q, m, p) or (T, Q, m, p), whose classes are `truth` (L, m).
    `ranks` asks for the misranked pairs, and the first `scored` labellings keep their posteriors.
    A labelling that lacks a class, or whose covariance is near singular, is declined as SINGULAR.
    """
    relabel_shape(x, labellings, queries, truth, n_classes, rule, scored)
    arrays = (x, labellings, queries, truth, rule.priors, rule.costs)
    settings = rule._replace(priors=None, costs=None)
    found: Relabelled = _relabel(*arrays, n_classes, settings, ranks, scored)
    return found


@partial(jax.jit, static_argnames=("n_classes", "settings", "ranks", "scored"))
def _relabel(
    x: Array,
    labellings: Array,
    queries: Array,
    truth: Array,
    priors: Array | None,
    costs: Array | None,
    n_classes: int,
    settings: LinearRule,
    ranks: bool,
    scored: int,
) -> Relabelled:
    is_own = queries.ndim == 4
    rows = x.shape[1] + min(x.shape[1:]) + queries.shape[-3] * queries.shape[-2]

    def run(x: Array, queries: Array, shared: tuple[Array, Array, Array, Array]) -> Relabelled:
        labellings, truth, priors, costs = shared
        rule = settings._replace(priors=priors, costs=costs)
        members = (labellings[:, None] == jnp.arange(n_classes)[:, None]).astype(x.dtype)

        def one(table: tuple[Array, Array | None]) -> Relabelled:
            basis = _find_basis(table[0], n_classes, rule)
            asked = dot((queries if table[1] is None else table[1]) - basis.centre, basis.axes)
            slopes, constants, status = _fit(basis, members, rule)
            joint = einsum("qmr,lkr->qlmk", asked, slopes) + constants[:, None]
            return _answer(joint, status, truth, rule, ranks, scored)

        tables = x, queries if is_own else None
        return map_in_slices(jax.vmap(one), tables, rows * len(labellings) * n_classes)

    arrays = as_real(x), as_real(queries), (labellings, truth, priors, costs)
    return by_device(run, arrays, (True, is_own, False))


def _find_basis(x: Array, n_classes: int, rule: LinearRule) -> _Basis:
    (n, p), unshrunk = x.shape, rule.shrinkage == 0
    divisor, within = max(n - rule.ddof, 1), n - n_classes
    # Differences from the first row keep a constant column's mean exact.
    centre = x[0] + (x - x[0]).mean(axis=0)
    variance = ((x - centre) ** 2).sum(axis=0) / divisor
    is_finite = jnp.isfinite(variance).all()
    varies = is_finite & (variance > (ROUNDING_ULPS * epsilon(x) * centre) ** 2)
    scale = rsqrt_where(varies, variance if rule.standardize or unshrunk else variance.max())
    z = jnp.where(varies, (x - centre) * scale, 0)
    regularised = unshrunk & (varies.sum() > within)
    if p > n:
        values, vectors = jnp.linalg.eigh(dot(z, z.T))
        spans = values > n * epsilon(x) * values[-1]
        values, axes = jnp.where(spans, values, 0), dot(z.T, vectors) * rsqrt_where(spans, values)
    else:
        total, used = dot(z.T, z), varies
        if unshrunk:
            whitener = whiten(total[None] / divisor, max(LEAST_PIVOT, 200 * epsilon(x)))[0]
            used &= regularised | (diagonal(whitener) > 0)
        # An unused column gets the eigenvalue -1, which sets it apart from the others.
        values, axes = jnp.linalg.eigh(
            jnp.where(used & used[:, None], total, -jnp.eye(p, dtype=int))
        )
        axes, values = (
            axes * used[:, None] * (values > -0.5),
            jnp.where(values > -0.5, values, jnp.inf),
        )
    spanned = (jnp.isfinite(values) & (values > LEAST_EIGENVALUE * divisor)).sum()
    # If redundant columns make up the excess, then dropping them may leave a regular matrix.
    declined = ~varies.any() | (within < 1)
    declined |= regularised & ((spanned <= within) | (not rule.regularise))
    status = jnp.where(is_finite, declined * int(Status.SINGULAR), int(Status.NONFINITE))
    dimensions = varies.sum().astype(x.dtype)
    return _Basis(
        dot(z, axes), axes * scale[:, None], centre, values, dimensions, regularised, status
    )


def _shrinkage(
    basis: _Basis, members: Array, sums: Array, trace: Array, name: float | str
) -> Array:
    if not isinstance(name, str):
        return jnp.full_like(trace, name)
    n, values = len(basis.z), jnp.where(jnp.isfinite(basis.values), basis.values, 0)
    means = ratio_or_zero(sums, members.sum(axis=2, keepdims=True))
    overlap = einsum("lkr,ljr->lkj", sums, means)
    squares = (values**2).sum() - 2 * (sums * means * values).sum(axis=(1, 2))
    squares += (overlap * overlap.mT).sum(axis=(1, 2))
    spread = squares - trace**2 / basis.dimensions
    if name == "oas":
        return jnp.clip(ratio_or_zero(squares + trace**2, (n + 1) * spread), 0, 1)
    moved = (means**2).sum(axis=2, keepdims=True) - 2 * dot(means, basis.z.T)
    residuals = (basis.z**2).sum(axis=1) + (members * moved).sum(axis=1)
    return jnp.clip(ratio_or_zero((residuals**2).sum(axis=1) - squares / n, spread), 0, 1)


def _fit(basis: _Basis, members: Array, rule: LinearRule) -> tuple[Array, Array, Array]:
    """Each labelling's slopes (L, K, r), constants (L, K) and status (L,)."""
    _, classes, n = members.shape
    count, sums = members.sum(axis=2), dot(members[:, :-1], basis.z)
    sums = jnp.concatenate([sums, -sums.sum(axis=1, keepdims=True)], axis=1)
    means, total = ratio_or_zero(sums, count[..., None]), (basis.z**2).sum()
    trace, freedom = total - (sums * means).sum(axis=(1, 2)), n - classes * rule.ddof
    shrinkage = _shrinkage(basis, members, sums, trace, rule.shrinkage)
    unit = 1 / (freedom + basis.dimensions)
    a = jnp.where(basis.regularised, unit, (1 - shrinkage) / freedom)
    c = shrinkage * trace / (freedom * basis.dimensions)
    c = jnp.where(basis.regularised, unit * basis.dimensions, c)

    is_used = jnp.isfinite(basis.values)
    inverse = jnp.where(is_used, 1 / (a[:, None] * basis.values + c[:, None]), 0)
    slopes, some = sums[:, :-1] * inverse[:, None], count[:, :-1]
    inner = some[..., None] * (jnp.eye(classes - 1, dtype=some.dtype) - some[:, None] / n)
    inner -= a[:, None, None] * dot(slopes, sums[:, :-1].mT)
    slopes, pivots = _eliminate(inner, slopes)
    after = n - some.cumsum(axis=1)
    shares = pivots * (after + some) / (some * after)
    least = jnp.maximum(c, (a * jnp.maximum(basis.values.min(), 0) + c) * shares.prod(axis=1))
    floor = 1000 * epsilon(total)  # This only counts in float32.
    sound = (least > max(LEAST_EIGENVALUE, floor)) & (trace > max(LEAST_SHARE, floor) * total)
    sound &= (shares > max(LEAST_SHARE, floor)).all(axis=1)

    status = jnp.where(sound, basis.regularised * int(Status.REGULARISED), int(Status.SINGULAR))
    status = jnp.where(count.all(axis=1), status, Status.SINGULAR | Status.CLASS_ABSENT)
    slopes = jnp.pad(slopes, ((0, 0), (0, 1), (0, 0)))
    prior = jnp.log(count if rule.priors is None else rule.priors).astype(count.dtype)
    constants = prior - (slopes * (means + means[:, -1:])).sum(axis=2) / 2
    return slopes, constants, jnp.where(basis.status > 0, basis.status, status).astype(jnp.int32)


def _eliminate(matrices: Array, sides: Array) -> tuple[Array, Array]:
    """Solve tiny positive definite systems by Gauss and Jordan's method, and keep the pivots."""
    order = matrices.shape[1]

    def step(system: Array, k: Array) -> tuple[Array, Array]:
        pivot = system[:, k, k]
        row = (system[:, k] / pivot[:, None])[:, None]
        is_row = (jnp.arange(order) == k)[:, None]
        return jnp.where(is_row, row, system - system[:, :, k, None] * row), pivot

    solved, pivots = lax.scan(step, jnp.concatenate([matrices, sides], axis=2), jnp.arange(order))
    return solved[..., order:], pivots.T


def _answer(
    joint: Array, status: Array, truth: Array, rule: LinearRule, ranks: bool, scored: int
) -> Relabelled:
    """From the log joints (Q, L, m, K) of one table."""
    classes, answered = joint.shape[-1], status & int(Status.FAILED) == 0
    gain, accepted = joint, joint.max(axis=3) < jnp.inf
    if rule.costs is not None or rule.reject:
        posterior = jnp.exp(log_softmax(joint))
        gain = gain if rule.costs is None else -dot(posterior, rule.costs.astype(joint.dtype))
        accepted &= posterior.max(axis=3) >= rule.reject - _SLACK
    cell = truth * (classes + 1) + jnp.where(accepted, gain.argmax(axis=3), classes)
    count = jax.vmap(jax.vmap(partial(jnp.bincount, length=classes * (classes + 1))))
    confusion = (count(cell) * answered[:, None]).astype(jnp.int32)
    kept = jnp.where(answered[:scored, None, None], log_softmax(joint[:, :scored]), jnp.nan)
    return Relabelled(
        confusion.reshape(*cell.shape[:2], classes, classes + 1),
        _misranked(joint, truth) * answered[:, None] if ranks else None,
        kept,
        status,
    )


def _misranked(joint: Array, truth: Array) -> Array:
    classes = joint.shape[-1]

    def of_class(k: Array) -> Array:
        rest = logsumexp(jnp.where(jnp.arange(classes) == k, -jnp.inf, joint), axis=3)
        odds = joint[..., k] - rest
        own, rivals = jnp.where(truth == k, odds, jnp.nan), jnp.where(truth == k, jnp.nan, odds)

        def add(total: Array, row: Array) -> tuple[Array, None]:
            wrong = (rivals > row[..., None]).sum(axis=2) + (rivals >= row[..., None]).sum(axis=2)
            return total + wrong.astype(total.dtype) / 2, None

        return lax.scan(add, jnp.zeros_like(odds, shape=odds.shape[:2]), jnp.moveaxis(own, 2, 0))[0]

    return jnp.moveaxis(lax.map(of_class, jnp.arange(classes)), 0, 2)
