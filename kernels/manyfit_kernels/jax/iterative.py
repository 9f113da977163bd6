"""A damped Gauss-Newton step by conjugate gradients, which need no matrix."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit_kernels.codes import Purpose
from manyfit_kernels.jax.arrays import dot
from manyfit_kernels.jax.draws import random_bits
from manyfit_kernels.jax.gauss_newton import System
from manyfit_kernels.jax.layers import Activity, curvature_times
from manyfit_kernels.jax.loops import while_running
from manyfit_kernels.network import MOST_ITERATIONS, Architecture

_STEP_GAIN, _COUNT_GAIN = 0.2, 0.1


class _Iteration(NamedTuple):
    solution: Array
    total: Array
    residual: Array
    search: Array
    earlier: Array  # (MOST_ITERATIONS, P) residuals of length 1, then zeros
    done: Array
    going: Array


def move_along(
    architecture: Architecture, activity: Activity, system: System, search: Array, square: Array
) -> tuple[Array, Array]:
    """How far the least value lies along `search`, or 0 if there is none; and A times `search`.

    `square` is the residual's product with its preconditioned self.
    """
    image = curvature_times(architecture, activity, search.astype(activity.params.dtype))
    image = jnp.where(system.is_free, image + (system.pull + system.damping) * search, 0)
    length = square / dot(search, image)
    return jnp.where((length > 0) & jnp.isfinite(length), length, 0), image


def next_residual(
    residual: Array, change: Array, earlier: Array, done: Array
) -> tuple[Array, Array]:
    """`residual - change`, kept orthogonal to the `earlier` ones, and those with `residual` added.

    Residuals that are not kept orthogonal magnify rounding until no two machines agree.
    """
    earlier = earlier.at[done].set(residual * lax.rsqrt(dot(residual, residual)))
    residual -= change
    return residual - dot(dot(earlier, residual), earlier), earlier


def _iterate(
    architecture: Architecture,
    activity: Activity,
    system: System,
    right: Array,
    least_gain: float,
    most: Array | float = jnp.inf,
) -> _Iteration:
    """Approach A^-1 right, and right' A^-1 right as the total gain.

    Stops by Nash and Sofer's (1990) rule, once an iteration gains little beside the mean so far,
    and beside what is left of the `most` that can be gained.
    """

    def advance(at: _Iteration) -> _Iteration:
        square = dot(at.residual, at.residual)
        length, image = move_along(architecture, activity, system, at.search, square)
        total, done = at.total + length * square, at.done + 1
        enough = least_gain * jnp.minimum(total, most - total)
        going = (done * length * square > enough) & (length > 0) & (done < MOST_ITERATIONS)
        residual, earlier = next_residual(at.residual, length * image, at.earlier, at.done)
        search = residual + dot(residual, residual) / square * at.search
        solution = at.solution + length * at.search
        return _Iteration(solution, total, residual, search, earlier, done, going)

    # Under shard_map, every part of a loop's state must depend on the replicate.
    zeros = jnp.zeros_like(right)
    earlier, done = jnp.tile(zeros, (MOST_ITERATIONS, 1)), zeros[0].astype(jnp.int32)
    first = _Iteration(zeros, zeros[0], right, right, earlier, done, done == 0)
    # The iterations are few and costly, so a turn takes only two.
    return while_running(lambda at: at.going, advance, first, steps=2)


def damped_step(architecture: Architecture, activity: Activity, system: System) -> Array:
    return _iterate(architecture, activity, system, -system.gradient, _STEP_GAIN).solution


def trace_probe(system: System) -> Array:
    """With D the diagonal that is added, the root of D times fixed random signs.

    For this b, b' A^-1 b estimates tr(D A^-1) (Hutchinson 1989).
    """
    last = np.array([2**32 - 1], np.uint32)
    bits = random_bits(0, last, len(system.params), Purpose.START)[0]
    root = jnp.where(system.is_free, jnp.sqrt(system.pull + system.damping), 0)
    return jnp.where(bits & 1, root, -root)


def effective_parameters(architecture: Architecture, activity: Activity, system: System) -> Array:
    """An estimate of order - tr(D A^-1)."""
    probe = trace_probe(system)
    order = system.is_free.sum(dtype=probe.dtype)
    return order - _iterate(architecture, activity, system, probe, _COUNT_GAIN, order).total
