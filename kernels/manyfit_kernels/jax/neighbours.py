"""Nearest-neighbour votes and kernel sums, a block of queries at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit_kernels.codes import Status
from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import as_real, computed_once, dot, epsilon
from manyfit_kernels.jax.loops import in_turns
from manyfit_kernels.jax.slices import by_device, map_in_slices
from manyfit_kernels.neighbours import (
    CLASS_TILT,
    LARGEST_SQUARE,
    TIE_BREAK,
    TIE_TOLERANCE,
    ClassSums,
    Search,
    check_search,
    kernel_code,
)
from manyfit_kernels.shapes import check_integer, table_shape

_SORT_PAST = 64  # up to this k, taking the minimum k times is quicker than sorting
_TERMS_AT_ONCE = 8


class _Rows(NamedTuple):
    """One replicate's rows."""

    y: Array  # (n,)
    weights: Array  # (n,)
    by_class: Array  # (n, K) each row's weight in its class's column


# Squared distances (m, n), their rounding noise (m, 1), rows and settings (C,) give (m, C, K).
_Rule = Callable[[Array, Array, _Rows, Array], Array]


def neighbour_votes(
    x: Array, y: Array, weights: Array, n_classes: int, search: Search, k: Array
) -> ClassSums:
    """The log of each class's weight among the k nearest rows and all tied with the k-th.

    `k` is (B, candidates). A row fills as many of the k places as its weight, rounded, and at
    least one. Equal votes are parted, by at most 1e-10, in favour of the class that is nearer.
    """
    # A GPU waits for the host at every branch, so the method is chosen once here if k is known.
    known = on_accelerator() and not isinstance(k, jax.core.Tracer)
    sort = bool(k.max(initial=1) > _SORT_PAST) if known else None
    sums: ClassSums = _neighbour_votes(x, y, weights, n_classes, search, k, sort)
    return sums


@partial(jax.jit, static_argnames=("n_classes", "sort"))
def _neighbour_votes(
    x: Array, y: Array, weights: Array, n_classes: int, search: Search, k: Array, sort: bool | None
) -> ClassSums:
    check_integer("k", k)

    def rule_for(own_k: Array) -> _Rule:
        return partial(
            _votes, sort=jnp.max(own_k, initial=1) > _SORT_PAST if sort is None else sort
        )

    return _search(rule_for, x, y, weights, n_classes, search, k, k >= 1)


@partial(jax.jit, static_argnames=("n_classes", "kernel"))
def kernel_sums(
    x: Array, y: Array, weights: Array, n_classes: int, search: Search, radius: Array, kernel: str
) -> ClassSums:
    """The log of each class's sum of weight * g(u), with u = (distance / radius)^2.

    `radius` is (B, candidates). The normal kernel has g = exp(-u / 2); the uniform, Epanechnikov,
    biweight and triweight kernels have g = (1 - u)^s for u <= 1, with s from 0 to 3.
    """
    rule = _normal if kernel == "normal" else partial(_compact, power=kernel_code(kernel))
    square = radius.astype(as_real(x).dtype) ** 2
    largest = _largest(square)
    valid = (radius > 0) & (square > 1 / largest) & (square < largest)
    return _search(lambda _: rule, x, y, weights, n_classes, search, 1 / square, valid)


def _largest(like: Array) -> float:
    return min(LARGEST_SQUARE, float(np.finfo(like.dtype).max) / 16)


def _tolerance(like: Array) -> float:
    return max(TIE_TOLERANCE, 16 * epsilon(like))


def _search(
    rule_for: Callable[[Array], _Rule],
    x: Array,
    y: Array,
    weights: Array,
    n_classes: int,
    search: Search,
    settings: Array,
    valid_settings: Array,
) -> ClassSums:
    shape = table_shape(x, y, weights, n_classes)
    size = shape.rows * (check_search(shape, n_classes, search, settings) + shape.columns)
    return by_device(
        partial(_search_here, rule_for, n_classes, size),
        (as_real(x), y, weights, search, settings, valid_settings),
        (x.ndim == 3, y.ndim == 2, True, Search(search.x.ndim == 3, True, True, False), True, True),
    )


def _search_here(
    rule_for: Callable[[Array], _Rule],
    n_classes: int,
    size: int,
    x: Array,
    y: Array,
    weights: Array,
    search: Search,
    settings: Array,
    valid_settings: Array,
) -> ClassSums:
    rule = rule_for(settings)

    def replicate(b: Array) -> ClassSums:
        labels, weight = y[b] if y.ndim == 2 else y, weights[b].astype(x.dtype)
        rows = _Rows(labels, weight, weight[:, None] * (labels[:, None] == jnp.arange(n_classes)))
        own = Search(
            (search.x[b] if search.x.ndim == 3 else search.x).astype(x.dtype),
            None if search.whitener is None else search.whitener[b].astype(x.dtype),
            None if search.wanted is None else search.wanted[b],
            search.units,
        )
        log_sum, finite = _replicate(rule, x[b] if x.ndim == 3 else x, rows, own, settings[b])
        valid = ((weight >= 0) & (weight < jnp.inf)).all()
        status = jnp.where(valid & finite & valid_settings[b].all(), 0, int(Status.NONFINITE))
        status = jnp.where(valid & ~(weight > 0).any(), int(Status.NO_ROWS), status)
        return ClassSums(jnp.where(status == 0, log_sum, jnp.nan), status.astype(jnp.int32))

    return map_in_slices(jax.vmap(replicate), jnp.arange(len(weights)), size)


def _replicate(
    rule: _Rule, x: Array, rows: _Rows, search: Search, settings: Array
) -> tuple[Array, Array]:
    """Log sums (m, C, K), and whether the training rows are finite."""
    metrics = 1 if search.whitener is None else len(search.whitener)
    metric_of_row = rows.y if metrics > 1 else jnp.zeros_like(rows.y)
    members = (rows.weights > 0) & (metric_of_row == jnp.arange(metrics)[:, None])  # (G, n)
    # Measuring from a row of the data keeps a distant origin from costing precision.
    origin = x[jnp.argmax(members, axis=1)]
    points = jnp.where(members[:, None], _whiten(x, search.whitener, origin), 0).sum(axis=0)

    def answer(which: Array) -> Array:
        at = _whiten(search.x[which], search.whitener, origin)  # (G, d, m)
        square = jnp.where(members.any(axis=1)[:, None], (at**2).sum(axis=1), 0).max(axis=0)
        apart = _squared_gaps(at, points)
        distance = jnp.where(members[:, None], apart, jnp.inf).min(axis=0)
        if search.units is not None:
            distance = jnp.where(search.units[which, None] == search.units, jnp.inf, distance)
        # A matrix product may round copies of a row differently, so they lie this far apart.
        multiplied = search.whitener is not None and search.whitener.ndim == 3
        noise = square * (16 * epsilon(x)) ** 2 * multiplied
        log_sum = rule(distance, noise[:, None], rows, settings)
        log_sum -= CLASS_TILT * jnp.arange(log_sum.shape[-1], dtype=x.dtype)
        return jnp.where((square < _largest(x))[:, None, None], log_sum, jnp.nan)

    log_sum = map_in_slices(answer, jnp.arange(len(search.x)), len(x) * metrics)
    if search.wanted is not None:
        log_sum = jnp.where(search.wanted[:, None, None] != 0, log_sum, 0)
    return log_sum, ((points**2).sum(axis=0) < _largest(x)).all()


def _squared_gaps(at: Array, points: Array) -> Array:
    """Between (G, d, m) and (d, n): (G, m, n).

    On a CPU, one reduction would store all d terms, and without a loop of two turns or more XLA
    would whiten the rows again for every pair and every use of its distance. A GPU fuses the
    reduction, and heeds barriers against that repetition.
    """
    if on_accelerator():
        at, points = computed_once((at, points))
        return computed_once(((at[..., None] - points[:, None]) ** 2).sum(axis=1))
    turns = max(2, -(-len(points) // _TERMS_AT_ONCE))
    width = max(1, -(-len(points) // turns))
    spare = 0, turns * width - len(points)
    at, points = jnp.pad(at, ((0, 0), spare, (0, 0))), jnp.pad(points, (spare, (0, 0)))

    def term(j: Array | int) -> Array:
        return (at[:, j, :, None] - points[j]) ** 2

    zeros = jnp.zeros_like(term(0))
    total: Array = lax.fori_loop(0, len(points), lambda j, s: s + term(j), zeros, unroll=width)
    return total


def _whiten(x: Array, whitener: Array | None, origin: Array) -> Array:
    """Rows (m, p) in the coordinates of each metric, (G, d, m)."""
    if whitener is None:
        return x.T[None]
    centred = x.T - origin[..., None]
    return centred * whitener[..., None] if whitener.ndim == 2 else dot(whitener, centred)


def _votes(distance: Array, noise: Array, rows: _Rows, k: Array, sort: Array | bool) -> Array:
    places = jnp.maximum(jnp.floor(rows.weights + 0.5), 1)
    if isinstance(sort, bool):
        kth = (_kth_by_sorting if sort else _kth_by_minima)(distance, places, k)
    else:
        kth = lax.cond(sort, _kth_by_sorting, _kth_by_minima, distance, places, k)
    limits = jnp.minimum(kth, 10 * _largest(distance)) * (1 + _tolerance(distance)) + noise
    voters = distance <= limits.max(axis=1, keepdims=True)
    reach = jnp.where(voters, distance, 0).max(axis=1, keepdims=True)
    fade = jnp.where(reach > noise + 1 / _largest(distance), TIE_BREAK / reach, 0)

    def count(limit: Array) -> Array:
        return dot(jnp.where(distance <= limit[:, None], 1 - distance * fade, 0), rows.by_class)

    return jnp.log(lax.map(count, limits.T)).swapaxes(0, 1)


def _kth_by_minima(distance: Array, places: Array, k: Array) -> Array:
    """The least distance (m, C) within which rows fill k places; infinite if they never do."""

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        level, filled, _ = state
        return ((filled < k.max()) & (level < jnp.inf)).any()

    def step_out(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        level, filled, kth = state
        level = jnp.where(distance > level, distance, jnp.inf).min(axis=1, keepdims=True)
        inside = jnp.where(distance <= level, places, 0).sum(axis=1, keepdims=True)
        return level, inside, jnp.where(filled < k, level, kth)

    # Built from the inputs, so that under `shard_map` the carry varies by device from the start.
    none = jnp.zeros_like(distance[:, :1] + places[:1] + k[:1])
    start = (none - 1, none, none + jnp.full(len(k), jnp.inf, none.dtype))
    # The steps are few, and each reads every distance twice, so a turn takes only two.
    return in_turns(unfinished, step_out, start, steps=2)[2]


def _kth_by_sorting(distance: Array, places: Array, k: Array) -> Array:
    ordered, filling = lax.sort_key_val(distance, jnp.broadcast_to(places, distance.shape))
    enough = jnp.cumsum(filling, axis=1)[:, None] >= k[:, None]
    return jnp.where(enough, ordered[:, None], jnp.inf).min(axis=2)


def _compact(distance: Array, noise: Array, rows: _Rows, rates: Array, power: int) -> Array:
    def add(rate: Array) -> Array:
        u, slack = distance * rate, _tolerance(distance)
        if power == 0:
            return dot(jnp.where(u <= 1 + slack, 1 - TIE_BREAK * u, 0), rows.by_class)
        return dot(jnp.where(u < 1 - slack, 1 - u, 0) ** power, rows.by_class)

    return jnp.log(lax.map(add, rates)).swapaxes(0, 1)


def _normal(distance: Array, noise: Array, rows: _Rows, rates: Array) -> Array:
    # Terms are relative to that of the class's nearest row, so that no class underflows alone.
    members = rows.by_class.T > 0
    nearest = jnp.where(members, distance[:, None], jnp.inf).min(axis=2)
    nearest = jnp.minimum(nearest, 10 * _largest(distance))
    excess = distance - nearest[:, rows.y]

    def add(rate: Array) -> Array:
        terms = jnp.exp(-rate / 2 * excess)
        return jnp.log(dot(terms, rows.by_class)) - rate / 2 * nearest

    return jnp.asarray(lax.map(add, rates)).swapaxes(0, 1)
