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
        image = curvature_times(architecture, activity, at.search.astype(activity.params.dtype))
        image = jnp.where(system.is_free, image + (system.pull + system.damping) * at.search, 0)
        square = dot(at.residual, at.residual)
        length = square / dot(at.search, image)
        length = jnp.where((length > 0) & jnp.isfinite(length), length, 0)
        total, done = at.total + length * square, at.done + 1
        enough = least_gain * jnp.minimum(total, most - total)
        going = (done * length * square > enough) & (length > 0) & (done < MOST_ITERATIONS)
        # Residuals that are not kept orthogonal magnify rounding until no two machines agree.
        earlier = at.earlier.at[at.done].set(at.residual * lax.rsqrt(square))
        residual = at.residual - length * image
        residual -= dot(dot(earlier, residual), earlier)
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


def effective_parameters(architecture: Architecture, activity: Activity, system: System) -> Array:
    """With D the diagonal that is added, this is order - tr(D A^-1).

    The trace is estimated as b' A^-1 b, where b is the root of D times fixed random signs
    (Hutchinson 1989).
    """
    last = np.array([2**32 - 1], np.uint32)
    bits = random_bits(0, last, architecture.parameters, Purpose.START)[0]
    root = jnp.where(system.is_free, jnp.sqrt(system.pull + system.damping), 0)
    probe = jnp.where(bits & 1, root, -root)
    order = system.is_free.sum(dtype=probe.dtype)
    return order - _iterate(architecture, activity, system, probe, _COUNT_GAIN, order).total
