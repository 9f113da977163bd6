"""The Levenberg-Marquardt iteration for a flat vector of parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from manyfit_kernels.codes import Status
from manyfit_kernels.jax.arrays import dot, epsilon, select
from manyfit_kernels.jax.curve_losses import poisson_loss, robust_loss
from manyfit_kernels.jax.damping import next_damping
from manyfit_kernels.jax.elimination import eliminate
from manyfit_kernels.jax.normal_equations import damped_step, gram_matrix, unit_diagonal
from manyfit_kernels.jax.strong_zeros import value_and_columns
from manyfit_kernels.nonlinear import ROBUST_LOSSES

RUNNING = -1
_FIRST_DAMPING = 1e-3
# Damping is at least this times the cost over a parameter's square. That holds early steps to a
# fraction of each parameter, where Marquardt's scaling alone flings a weak one onto a plateau.
_CAUTION = 1e4


class Problem(NamedTuple):
    start: Array  # (P,)
    operands: Any  # every array that the residual reads
    weights: Array | None  # (m,)
    observed: Array | None  # (m,)
    sigma: Array | None  # (m,)
    bounds: tuple[Array, Array] | None  # (P,) each
    elimination: tuple[Array, Array] | None  # strength and scale, (P,) each


class Point(NamedTuple):
    params: Array  # (P,)
    gram: Array  # (P + 1, P + 1) curvature, bordered by half the gradient and by the cost
    rss: Array  # () the cost without its penalty
    information: Array | None = None  # (P, P) J'WJ, if the loss is robust
    robust_sums: Array | None = None  # (3,) what `robust_dispersion` takes


class State(NamedTuple):
    best: Point
    trial: Array  # (P,) the parameters to evaluate next
    predicted: Array  # () the decrease in cost expected there
    damping: Array  # ()
    increase: Array  # () the damping's factor after a rejection; doubles with each in a row
    iterations: Array  # () int32
    status: Array  # () int32, RUNNING or a Status


@dataclass(frozen=True)
class Search:
    residual: Callable[[Array, Any], Array]
    max_iterations: int
    tolerance: float
    loss: str
    loss_scale: float

    def evaluate(self, problem: Problem, params: Array, damping: Array | float = 0.0) -> Point:
        values, columns = value_and_columns(lambda at: self.residual(at, problem.operands), params)
        if self.loss != "poisson" and problem.observed is not None:
            values -= problem.observed
        if problem.sigma is not None:
            values, columns = values / problem.sigma, columns / problem.sigma
        if self.loss == "squared":
            gram = gram_matrix(jnp.vstack([columns, values]), problem.weights)
            point = Point(params, gram, gram[-1, -1])
        else:
            point = self._under_loss(problem, params, values, columns, damping)
        if problem.elimination is None:
            return point
        penalty = _penalty_gram(params, *problem.elimination)
        if point.information is not None:
            point = point._replace(information=point.information + penalty[:-1, :-1])
        return point._replace(gram=point.gram + penalty)

    def _under_loss(
        self, problem: Problem, params: Array, values: Array, columns: Array, damping: Array | float
    ) -> Point:
        weights = jnp.ones_like(values) if problem.weights is None else problem.weights
        weights = jnp.where(weights < 0, jnp.nan, weights)
        robust = self.loss in ROBUST_LOSSES
        # A row that is left out may hold anything, so it is given a value that the loss accepts.
        sound = jnp.isfinite(values) & (robust | (values > 0))
        values = jnp.where((weights == 0) & ~sound, 1, values)
        columns = jnp.where((weights == 0) & ~jnp.isfinite(columns), 0, columns)
        if robust:
            least_share = jnp.clip(damping / _FIRST_DAMPING, 0.01, 1)
            terms = robust_loss(self.loss, values, self.loss_scale, least_share)
        else:
            assert problem.observed is not None
            terms = poisson_loss(values, problem.observed)
        cost, slope = dot(weights, terms.cost), dot(columns, weights * terms.psi)
        curvature = gram_matrix(columns, weights * terms.curvature)
        gram = jnp.block([[curvature, slope[:, None]], [slope, cost]])
        if not robust:
            return Point(params, gram, cost)
        sums = dot(jnp.stack([terms.psi**2, terms.bend, terms.bend**2]), weights)
        return Point(params, gram, cost, gram_matrix(columns, weights), sums)

    def begin(self, problem: Problem) -> State:
        start = _within(problem, problem.start)
        zero = jnp.zeros_like(start).sum()  # on the same mesh as `start`, as a loop's carry must be
        count = zero.astype(jnp.int32)
        gram = jnp.full((len(start) + 1,) * 2, jnp.inf, start.dtype) + zero
        best = Point(start, gram, gram[-1, -1])
        if self.loss in ROBUST_LOSSES:
            sums = jnp.zeros(3, start.dtype) + zero
            best = best._replace(information=gram[:-1, :-1], robust_sums=sums)
        return State(
            best, best.params, best.rss, zero + _FIRST_DAMPING, zero + 2, count, count + RUNNING
        )

    def advance(self, problem: Problem, state: State) -> State:
        """Judge the trial, and choose the next one."""
        tried = self.evaluate(problem, state.trial, state.damping)
        fall = state.best.gram[-1, -1] - tried.gram[-1, -1]
        accepted = (fall > 0) & jnp.isfinite(tried.gram).all()
        best = select(accepted, tried, state.best)
        # Nielsen's factor: the better the linear model foretold the fall, the less damping.
        gain = jnp.where(state.iterations == 0, 0.5, fall / state.predicted)
        decrease = jnp.maximum(0.1, 1 - (2 * gain - 1) ** 3)
        damping = next_damping(state.damping, accepted, decrease, state.increase)
        step, predicted, status = self._plan(problem, best, damping, accepted, state.predicted)
        iterations = state.iterations + 1
        exhausted = (status == RUNNING) & (iterations >= self.max_iterations)
        status = jnp.where(exhausted, Status.UNCONVERGED, status)
        status = jnp.where(jnp.isfinite(best.rss), status, Status.NONFINITE).astype(jnp.int32)
        increase = jnp.where(accepted, 2, 2 * state.increase)
        trial = _within(problem, best.params + step)
        return State(best, trial, predicted, damping, increase, iterations, status)

    def _plan(
        self, problem: Problem, best: Point, damping: Array, accepted: Array, last_predicted: Array
    ) -> tuple[Array, Array, Array]:
        """The next step, its predicted decrease, and whether to stop instead."""
        eps = epsilon(damping)
        cost, diagonal = best.gram[-1, -1], jnp.diagonal(best.gram)[:-1]
        scaled, units = unit_diagonal(best.gram[:-1, :-1], ~held(problem, best) & (diagonal > 0))
        slope = best.gram[-1, :-1] * units
        size = jnp.maximum(jnp.abs(best.params), jnp.abs(problem.start))
        caution = jnp.clip(_CAUTION * cost * (units / size) ** 2, 1, eps**-0.75)
        damped = damping * jnp.where(size > 0, caution, 1)
        extras = jnp.where(jnp.arange(2)[:, None] == 0, damped, 4 * eps)  # damped, and undamped
        steps, decreases = jax.vmap(damped_step, (None, None, 0))(scaled, slope, extras)

        # Convergence is judged by the undamped step, since heavy damping makes any step small.
        attainable = decreases[1]
        signal = jnp.sum(diagonal * best.params * best.params)
        rounding = 4 * eps * jnp.sqrt(cost) * jnp.sqrt(signal)
        converged = attainable <= self.tolerance * cost + jnp.where(accepted, 0, rounding)
        stalled = ~accepted & (last_predicted <= eps * cost)
        level = jnp.max(slope * slope) <= eps**0.5 * cost + eps**1.5 * signal
        status = jnp.where(stalled, jnp.where(level, Status.OK, Status.UNCONVERGED), RUNNING)
        return steps[0] * units, decreases[0], jnp.where(converged, Status.OK, status)


def held(problem: Problem, point: Point) -> Array:
    """The parameters that press against a bound."""
    if problem.bounds is None:
        return jnp.zeros_like(point.params, bool)
    lower, upper = problem.bounds
    slope = point.gram[-1, :-1]
    return ((point.params <= lower) & (slope >= 0)) | ((point.params >= upper) & (slope <= 0))


def _within(problem: Problem, params: Array) -> Array:
    if problem.bounds is None:
        return params
    lower, upper = problem.bounds
    return jnp.where(lower <= upper, jnp.clip(params, lower, upper), jnp.nan)


def _penalty_gram(params: Array, strength: Array, scale: Array) -> Array:
    penalty = eliminate(params / scale, jnp.where(strength < 0, jnp.nan, strength), 1.0)
    slope, curvature = penalty.gradient / (2 * scale), penalty.curvature / (2 * scale * scale)
    return jnp.block([[jnp.diag(curvature), slope[:, None]], [slope, penalty.value]])
