"""One damped Gauss-Newton step, from the Gram matrix of a Jacobian and its residuals."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.typing import ArrayLike

from manyfit_kernels.codes import Status
from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import einsum, rsqrt_where
from manyfit_kernels.nonlinear import DampedUpdate, check_update

# Up to this order, a batch is solved by whole-array arithmetic, not by a LAPACK call a matrix.
_TINY_ORDER = 12


def gram_matrix(columns: Array, weights: Array | None) -> Array:
    """[J r]' W [J r], from `columns` (P + 1, m): the Jacobian's columns, then the residuals."""
    weighted = columns
    if weights is not None:
        columns = jnp.where((weights == 0) & ~jnp.isfinite(columns), 0, columns)
        weighted = columns * jnp.where(weights < 0, jnp.nan, weights)
    return einsum("im,jm->ij", weighted, columns)


def solve_positive(a: Array, b: Array) -> Array:
    """a^-1 b for a (P, P) and b (P, k), or NaN unless `a` is positive definite."""
    order = len(a)
    if order > _TINY_ORDER:
        return cho_solve((jnp.linalg.cholesky(a), True), b)

    def eliminate(j: Array, system: Array) -> Array:
        pivot = system[j, j]
        row = system[j] * jnp.where(pivot > 0, 1 / pivot, jnp.nan)
        return jnp.where(jnp.arange(order)[:, None] == j, row, system - system[:, j, None] * row)

    # Spelled out, the steps fuse. That saves a GPU launches, and would only cost a CPU compiling.
    solved = lax.fori_loop(0, order, eliminate, jnp.hstack([a, b]), unroll=on_accelerator())
    return jnp.asarray(solved[:, order:])


def unit_diagonal(curvature: Array, free: Array) -> tuple[Array, Array]:
    """`curvature` in units that make its diagonal 1, and those units: 0 where not `free`."""
    units = rsqrt_where(free, jnp.diagonal(curvature))
    scaled = curvature * units[:, None] * units
    return jnp.where(jnp.eye(len(units), dtype=bool), 1, scaled), units


def damped_step(scaled: Array, slope: Array, extra: Array) -> tuple[Array, Array]:
    """Solve (scaled + diag(extra)) step = -slope. Returns the step and the predicted decrease."""
    system = jnp.where(jnp.eye(len(extra), dtype=bool), scaled + extra, scaled)
    step = solve_positive(system, -slope[:, None])[:, 0]
    return step, jnp.sum(step * (extra * step - slope))


def damped_update(
    jacobian: ArrayLike,
    residuals: ArrayLike,
    damping: ArrayLike,
    weights: ArrayLike | None = None,
    scale: ArrayLike | None = None,
) -> DampedUpdate:
    """Solve (J'WJ + damping diag(scale)) step = -J'Wr, for one problem or a batch.

    jacobian is (m, P) or (B, m, P); residuals and weights are (m,) or (B, m); damping is () or
    (B,). scale, (P,) or (B, P), defaults to the diagonal of J'WJ, so that units do not matter;
    ones give Levenberg's step. A parameter that affects no residual stays where it is.
    """
    arrays = [None if a is None else jnp.asarray(a) for a in (damping, weights, scale)]
    return DampedUpdate(*_updates(jnp.asarray(jacobian), jnp.asarray(residuals), *arrays))


@jax.jit
def _updates(
    jacobian: Array, residuals: Array, damping: Array, weights: Array | None, scale: Array | None
) -> DampedUpdate:
    check_update(jacobian, residuals, damping, weights, scale)
    as_real = partial(jnp.asarray, dtype=jnp.result_type(jacobian, residuals, float))
    arrays = jax.tree.map(as_real, (jacobian, residuals, damping, weights, scale))
    if jacobian.ndim == 2:
        return _update(*arrays)
    scale_axis = 0 if scale is not None and scale.ndim == 2 else None
    return jax.vmap(_update, (0, 0, 0 if damping.ndim else None, 0, scale_axis))(*arrays)


def _update(
    jacobian: Array, residuals: Array, damping: Array, weights: Array | None, scale: Array | None
) -> DampedUpdate:
    gram = gram_matrix(jnp.vstack([jacobian.T, residuals]), weights)
    diagonal = jnp.diagonal(gram)[:-1]
    added = damping * (diagonal if scale is None else scale)
    scaled, units = unit_diagonal(gram[:-1, :-1], diagonal > 0)
    step, decrease = damped_step(scaled, gram[-1, :-1] * units, added * units * units)
    sound = jnp.isfinite(gram).all() & (damping >= 0) & (jnp.isfinite(added) & (added >= 0)).all()
    status = jnp.where(jnp.isfinite(decrease), Status.OK, Status.SINGULAR)
    status = jnp.where(total_weight(weights, len(residuals)) == 0, Status.NO_ROWS, status)
    status = jnp.where(sound, status, Status.NONFINITE).astype(jnp.int32)
    step, decrease = (jnp.where(status == 0, value, jnp.nan) for value in (step * units, decrease))
    return DampedUpdate(step, decrease, status)


def total_weight(weights: Array | None, rows: int) -> Array | int:
    return rows if weights is None else weights.sum()
