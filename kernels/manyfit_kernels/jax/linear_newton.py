"""Newton's method for one replicate of a linear model, with a proximal step for the lasso.

Coefficients are (C, d): for each output, an intercept and a slope for each standardised column.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.jax.arrays import diagonal, dot, einsum, epsilon
from manyfit_kernels.jax.loops import while_running
from manyfit_kernels.jax.whitening import whiten
from manyfit_kernels.linear import DEPENDENT_PIVOT, TOLERANCE

_ITERATIONS, _HALVINGS, _PROXIMAL_STEPS, _POWER_STEPS = 100, 50, 5000, 20
# Under separation the curvature vanishes while the steps stay long, and this pivot shows it.
_VANISHED_PIVOT = 1e-13


class Design(NamedTuple):
    z: Array  # (n, d) a column of ones, then the standardised columns
    targets: Array  # (n, C) standardised, or class indicators
    share: Array  # (n,) of the weight
    unit: Array  # (d,) the size of a unit of each coefficient, as the penalty measures it
    moves: Array  # (C,) false for an output that is not fitted
    is_logistic: bool


class Minimum(NamedTuple):
    beta: Array
    loss: Array  # with the penalty
    converged: Array


def independent_columns(design: Design) -> Array:
    """(d,) false for a column that is constant or depends on earlier ones."""
    gram = dot(design.z.T * design.share, design.z)
    return diagonal(whiten(gram, max(DEPENDENT_PIVOT, 100 * epsilon(gram)))) > 0


def _evaluate(design: Design, beta: Array) -> tuple[Array, Array, Array]:
    """Half the mean deviance, its gradient, and each row's weighted curvature (n, C, C)."""
    eta, targets, share = dot(design.z, beta.T), design.targets, design.share[:, None]
    if not design.is_logistic:
        residual = eta - targets
        losses, curvature = residual**2 / 2, jnp.ones_like(eta)[..., None]
    elif len(beta) == 1:
        sign = 1 - 2 * targets
        wrong = jax.nn.sigmoid(sign * eta)
        losses, residual = jax.nn.softplus(sign * eta), sign * wrong
        curvature = (wrong * jax.nn.sigmoid(-sign * eta))[..., None]
    else:
        logs = jax.nn.log_softmax(jnp.where(design.moves, eta, eta.min() - 1000), axis=1)
        fitted = jnp.exp(logs)
        losses, residual = -targets * logs, fitted - targets
        curvature = fitted[..., None] * (jnp.eye(len(beta), dtype=eta.dtype) - fitted[:, None])
    return (share * losses).sum(), dot((share * residual).T, design.z), share[..., None] * curvature


def _hessian(design: Design, curvature: Array) -> Array:
    order = curvature.shape[1] * design.z.shape[1]
    # One output at a time, so that the weighted rows stay a small multiple of the table.
    rows = lax.map(
        lambda own: einsum("ni,nlj->ilj", design.z, own[..., None] * design.z[:, None]),
        jnp.moveaxis(curvature, 1, 0),
    )
    hessian: Array = rows.reshape(order, order)
    return hessian


def _proximal_minimum(
    times: Callable[[Array], Array],
    beta: Array,
    gradient: Array,
    penalties: tuple[Array, Array],
    free: Array,
    tolerance: Array,
) -> Array:
    """The minimum of Newton's model under the lasso, by accelerated gradients with restarts."""
    ridge, lasso = penalties

    def power(_: Array, vector: Array) -> Array:
        return times(vector / jnp.linalg.norm(vector)) * free

    spread = jnp.cos(jnp.arange(beta.size, dtype=beta.dtype) ** 2).reshape(beta.shape)
    bound = 1.2 * jnp.linalg.norm(lax.fori_loop(0, _POWER_STEPS, power, spread * free))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        point, ahead, age, _, first, count = state
        pull = bound * ahead - gradient - times(ahead - beta)
        new = jnp.where(free, (pull - pull.clip(-lasso, lasso)) / (bound + ridge), beta)
        age = jnp.where(jnp.vdot(ahead - new, new - point) > 0, 0, age + 1)
        size = bound * jnp.abs(new - ahead).max()
        ahead = new + age / (age + 3) * (new - point)
        return new, ahead, age, size, jnp.where(count == 0, size, first), count + 1

    def running(state: tuple[Array, ...]) -> Array:
        *_, size, first, count = state
        goal = jnp.maximum(1e-3 * first, jnp.maximum(1e-3 * tolerance, 4 * epsilon(beta)))
        return (size > goal) & (count < _PROXIMAL_STEPS)

    zero = jnp.zeros_like(bound)
    start: tuple[Array, ...] = (beta, beta, zero, zero + jnp.inf, zero, zero)
    return while_running(running, step, start)[0]


def minimise(
    design: Design,
    start: Array,
    used: Array,
    ridge: Array,
    lasso: Array | None,
    tolerance: float,
    wanted: Array,
) -> Minimum:
    """Fit the `used` columns (d,), if `wanted`. Separated classes need a penalty to converge."""
    outputs, eps = len(start), epsilon(start)
    # A looser tolerance would be met on the way to infinity, before any pivot had vanished.
    may_diverge = (ridge == 0) & (lasso is None)
    goal = jnp.where(may_diverge, jnp.minimum(tolerance, TOLERANCE), tolerance).clip(100 * eps)
    goal = goal.astype(start.dtype)
    ridges, lassos = ridge * design.unit**2, (0 if lasso is None else lasso) * design.unit
    # Adding the same to every class changes nothing, so unless a penalty decides, the last is held.
    is_last = (jnp.cumsum(design.moves) == design.moves.sum()) & (outputs > 1)
    free = design.moves[:, None] & used & ~(is_last[:, None] & (ridges + lassos == 0))

    def objective(beta: Array) -> Array:
        return _evaluate(design, beta)[0] + (lassos * jnp.abs(beta) + ridges / 2 * beta**2).sum()

    def direction(beta: Array) -> tuple[Array, Array, Array]:
        """The step, its squared length in the matrix's metric, and whether no pivot vanished."""
        _, gradient, curvature = _evaluate(design, beta)
        if lasso is None:
            flat, downhill = free.ravel(), -(gradient + ridges * beta).ravel()
            matrix = _hessian(design, curvature) + jnp.diag(jnp.tile(ridges, outputs))
            root = whiten(jnp.where(flat[:, None] & flat, matrix, 0), max(_VANISHED_PIVOT, eps))
            whitened = dot(root, downhill)
            is_curved = (ridge > 0) | ((diagonal(root) > 0) == flat).all()
            return dot(whitened, root).reshape(beta.shape), dot(whitened, whitened), is_curved
        hessian = _hessian(design, curvature) if beta.size < len(design.z) else None

        def times(vector: Array) -> Array:
            if hessian is not None:
                return dot(hessian, vector.ravel()).reshape(beta.shape)
            return dot(einsum("nkl,nl->kn", curvature, dot(design.z, vector.T)), design.z)

        step = _proximal_minimum(times, beta, gradient, (ridges, lassos), free, goal) - beta
        return step, jnp.vdot(step, times(step) + ridges * step), jnp.asarray(True)

    def advance(state: tuple[Minimum, Array]) -> tuple[Minimum, Array]:
        (beta, loss, _), left = state
        step, square, is_curved = direction(beta)

        def is_too_long(trial: tuple[Array, Array]) -> Array:
            share, value = trial
            falls = value <= loss - 1e-4 * share * square + max(1e-12, 10 * eps)
            return ~falls & (share > 0.5**_HALVINGS)

        def halve(trial: tuple[Array, Array]) -> tuple[Array, Array]:
            return trial[0] / 2, objective(beta + trial[0] / 2 * step)

        whole = (jnp.ones_like(loss), objective(beta + step))
        share, value = lax.while_loop(is_too_long, halve, whole)
        converged = is_curved & (square <= goal**2)
        goes_on = is_curved & ~converged & (share > 0.5**_HALVINGS)
        return Minimum(beta + share * step, value, converged), jnp.where(goes_on, left - 1, 0)

    first = (Minimum(start, objective(start), ~wanted), jnp.where(wanted, _ITERATIONS, 0))
    return while_running(lambda state: state[1] > 0, advance, first)[0]
