"""A rough Gauss-Newton step from a few conjugate gradients, preconditioned by earlier ones."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.jax.arrays import dot, select
from manyfit_kernels.jax.gauss_newton import System
from manyfit_kernels.jax.iterative import move_along, next_residual, trace_probe
from manyfit_kernels.jax.layers import Activity
from manyfit_kernels.network import Architecture

_ITERATIONS, _COUNT_ITERATIONS, _REMEMBERED = 3, 8, 8
_LEAST_GAIN, _COUNT_SPREAD = 0.5, 2.0


class EarlierSearches(NamedTuple):
    """Search directions, latest first, and A times them, scaled so that each product is 1."""

    searches: Array  # (_REMEMBERED, P); zeros until there are so many
    images: Array
    inverse_scale: Array  # of A along the latest


class _Step(NamedTuple):
    solution: Array
    total: Array
    residual: Array
    search: Array
    square: Array
    done: Array
    going: Array
    later: EarlierSearches


class _Count(NamedTuple):
    lower: Array
    upper: Array
    radau: Array
    residual: Array
    search: Array
    earlier: Array
    done: Array


def no_searches(params: Array) -> EarlierSearches:
    zeros = jnp.tile(jnp.zeros_like(params), (_REMEMBERED, 1))
    return EarlierSearches(zeros, zeros, zeros[0, 0] + 1)


def _precondition(earlier: EarlierSearches, z: Array) -> Array:
    """Multiply z by the limited-memory BFGS estimate of A^-1 (Nocedal 1980)."""
    pairs, alongs = list(zip(earlier.searches, earlier.images, strict=True)), []
    for search, image in pairs:
        alongs.append((search * z).sum())
        z -= alongs[-1] * image
    z *= earlier.inverse_scale
    for (search, image), along in zip(pairs[::-1], alongs[::-1], strict=True):
        z += (along - (image * z).sum()) * search
    return z


def _remember(earlier: EarlierSearches, search: Array, image: Array) -> EarlierSearches:
    return EarlierSearches(
        jnp.vstack([search, earlier.searches[:-1]]),
        jnp.vstack([image, earlier.images[:-1]]),
        1 / dot(image, image),
    )


def damped_step(
    architecture: Architecture, activity: Activity, system: System, earlier: EarlierSearches
) -> tuple[Array, EarlierSearches]:
    """The step, and `earlier` with its search directions."""

    def advance(at: _Step) -> _Step:
        scaled = _precondition(earlier, at.residual)
        square = dot(at.residual, scaled)
        search = scaled + square / at.square * at.search
        length, image = move_along(architecture, activity, system, search, square)
        total, done = at.total + length * square, at.done + 1
        going = (done * length * square > _LEAST_GAIN * total) & (done < _ITERATIONS)
        solution, residual = at.solution + length * search, at.residual - length * image
        scale = jnp.sqrt(length / square)
        later = select(length > 0, _remember(at.later, scale * search, scale * image), at.later)
        return _Step(solution, total, residual, search, square, done, going, later)

    # Under shard_map, every part of a loop's state must depend on the replicate.
    zeros = jnp.zeros_like(system.gradient)
    done = zeros[0].astype(jnp.int32)
    first = _Step(zeros, zeros[0], -system.gradient, zeros, zeros[0] + 1, done, done == 0, earlier)
    last = lax.while_loop(lambda at: at.going, advance, first)
    return last.solution, last.later


def effective_parameters(
    architecture: Architecture, activity: Activity, system: System, least: Array
) -> Array:
    """An estimate of order - tr(D A^-1), where A has no eigenvalue below `least`.

    The iterations bound it from above by Gauss's rule, and from below by the Gauss-Radau rule
    (Meurant and Tichy 2013). The geometric mean of the bounds settles long before either does.
    """

    def advance(at: _Count) -> _Count:
        before = dot(at.residual, at.residual)
        length, image = move_along(architecture, activity, system, at.search, before)
        residual, earlier = next_residual(at.residual, length * image, at.earlier, at.done)
        square = dot(residual, residual)
        radau = (at.radau - length) / (least * (at.radau - length) + square / before)
        upper = at.upper - length * before
        lower = jnp.where(length > 0, upper - radau * square, upper)
        search = residual + square / before * at.search
        return _Count(lower, upper, radau, residual, search, earlier, at.done + 1)

    def is_open(at: _Count) -> Array:
        return (at.done < _COUNT_ITERATIONS) & (at.upper > _COUNT_SPREAD * at.lower)

    probe = trace_probe(system)
    order, zero = system.is_free.sum(dtype=probe.dtype), jnp.zeros_like(probe[0])
    earlier, done = jnp.tile(jnp.zeros_like(probe), (_COUNT_ITERATIONS, 1)), zero.astype(jnp.int32)
    first = _Count(zero, zero + order, zero + 1 / least, probe, probe, earlier, done)
    lower, upper, *_ = lax.while_loop(is_open, advance, first)
    return jnp.where((lower > 0) & (lower < upper), jnp.sqrt(lower * upper), upper)
