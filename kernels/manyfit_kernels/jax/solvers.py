"""One trial step of each network solver."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from manyfit_kernels.jax import gauss_newton, iterative, truncated
from manyfit_kernels.jax.arrays import dot, select
from manyfit_kernels.jax.damping import next_damping
from manyfit_kernels.jax.fit import (
    Fit,
    Method,
    Point,
    Problem,
    begin,
    close_epoch,
    evaluate,
    judge,
    move,
    penalise,
)
from manyfit_kernels.jax.gauss_newton import Dual, System
from manyfit_kernels.jax.layers import Activity, activity_at, linearise
from manyfit_kernels.network import MARQUARDT_SOLVERS, MATRIX_FREE_SYSTEMS

Curvature = Array | Dual | Activity

_MOST_CUTS, _LEAST_CUT = 2, 0.1


class Marquardt(NamedTuple):
    damping_unit: Array  # the diagonal gains damping times this
    effective_parameters: Array
    earlier: truncated.EarlierSearches | None


class Conjugate(NamedTuple):
    direction: Array
    bend: Array  # Moller's delta; his lambda is the fit's damping
    counted: Array  # his lambda bar


def start_fit(method: Method, problem: Problem, start: Array, usable: Array) -> Fit:
    fit = begin(method, problem, start, usable)
    zero = fit.damping
    if method.solver in MARQUARDT_SOLVERS:
        # By custom the damping of a squared error is added to half its curvature.
        unit = zero + (2 if method.architecture.is_squared else 1)
        earlier = truncated.no_searches(start) if method.system == "truncated" else None
        memory = Marquardt(unit, zero + jnp.nan, earlier)
        fit = fit._replace(damping=problem.settings.damping, memory=memory)
    elif method.solver == "scg":
        fit = fit._replace(damping=zero + 5e-7, memory=Conjugate(jnp.zeros_like(start), zero, zero))
    else:
        fit = fit._replace(memory=jnp.zeros_like(start))
    # Under shard_map, every part of a loop's state must depend on the replicate.
    return judge(problem, select(usable, fit, fit))


def curvature_at(method: Method, problem: Problem, params: Array) -> Curvature | None:
    if method.solver not in MARQUARDT_SOLVERS:
        return None
    if problem.table_gram is not None:
        linearised = linearise(method.architecture, params, problem.rows)
        return Dual(linearised, problem.table_gram, method.even_diagonal)
    dtype = jnp.float32 if method.mixed else params.dtype
    rows = problem.rows._replace(share=problem.curvature_share)
    params, rows = jax.tree.map(lambda values: values.astype(dtype), (params, rows))
    if method.system in MATRIX_FREE_SYSTEMS:
        return activity_at(method.architecture, params, rows)
    return gauss_newton.gauss_newton_matrix(method.architecture, params, rows)


def take_step(method: Method, problem: Problem, fit: Fit, curvature: Curvature | None) -> Fit:
    """One trial. For Levenberg-Marquardt only an accepted one counts as an epoch."""
    if curvature is not None:
        fit = _marquardt_step(method, problem, fit, curvature)
    else:
        fit = (_conjugate_step if method.solver == "scg" else _momentum_step)(method, problem, fit)
    closed = close_epoch(method, problem, fit._replace(epochs=fit.epochs + 1))
    return judge(problem, closed if curvature is None else select(fit.moved, closed, fit))


def effective_parameters(
    method: Method, problem: Problem, fit: Fit, curvature: Curvature | None
) -> Array:
    """Of a finished fit, given the curvature at its best point; NaN if they were not asked for."""
    params = fit.best.params
    if method.solver == "bayes":
        return jnp.asarray(fit.memory.effective_parameters)
    if curvature is None:
        return jnp.full_like(fit.damping, jnp.nan)
    if isinstance(curvature, Activity):  # a sample would hide the directions that its rows lack
        curvature = curvature._replace(share=problem.rows.share.astype(curvature.share.dtype))
    zeros = jnp.zeros_like(params)
    ridge = System(params, zeros, zeros, problem.is_free, 2 * fit.penalties.decay)
    return _count(method, fit, curvature, ridge)


def _count(method: Method, fit: Fit, curvature: Curvature, system: System) -> Array:
    if isinstance(curvature, Activity) and method.system == "truncated":
        least = 2 * fit.penalties.decay
        return truncated.effective_parameters(method.architecture, curvature, system, least)
    if isinstance(curvature, Activity):
        return iterative.effective_parameters(method.architecture, curvature, system)
    return gauss_newton.effective_parameters(method.architecture, curvature, system)


def _system(problem: Problem, fit: Fit, damping: Any) -> System:
    return System(fit.point.params, fit.point.gradient, fit.point.pull, problem.is_free, damping)


def _estimate_decay(method: Method, problem: Problem, fit: Fit, curvature: Curvature) -> Fit:
    """MacKay's estimates of alpha and beta in beta (summed loss) + alpha (summed squares).

    Divided by beta and the number of terms in the loss, that is the objective.
    """
    architecture, point = method.architecture, fit.point
    effective = _count(method, fit, curvature, _system(problem, fit, 0))
    # The first guess is every parameter. Under cross-entropy no beta offsets too large a one.
    most = jnp.inf if architecture.is_squared else problem.total_weight / 10
    guess = jnp.minimum(problem.is_free.sum(dtype=point.loss.dtype), most)
    effective = jnp.where(fit.epochs > 0, effective, guess)
    alpha = effective / (2 * dot(point.params, point.params))
    terms = scale = problem.total_weight
    if architecture.is_squared:
        terms *= architecture.sizes[-1]
        beta = (terms - effective) / (2 * terms * point.loss)
        scale = terms * jnp.where((beta > 0) & jnp.isfinite(beta), beta, 1)
    penalties = fit.penalties._replace(decay=alpha / scale)
    estimated = fit._replace(
        penalties=penalties,
        point=penalise(method, problem, penalties, point),
        memory=Marquardt(
            (2 if architecture.is_squared else 1) / scale, effective, fit.memory.earlier
        ),
    )
    return select((alpha > 0) & jnp.isfinite(alpha), estimated, fit)


def _marquardt_step(method: Method, problem: Problem, fit: Fit, curvature: Curvature) -> Fit:
    if method.solver == "bayes":
        fit = lax.cond(
            fit.moved, lambda f: _estimate_decay(method, problem, f, curvature), lambda f: f, fit
        )
    system = _system(problem, fit, fit.damping * fit.memory.damping_unit)
    architecture, earlier = method.architecture, fit.memory.earlier
    if not isinstance(curvature, Activity):
        step = gauss_newton.damped_step(architecture, curvature, system)
    elif earlier is None:
        step = iterative.damped_step(architecture, curvature, system)
    else:
        step, earlier = truncated.damped_step(architecture, curvature, system, earlier)
    trial, is_whole = _search_line(method, problem, fit, step)
    accepted, settings = trial.objective < fit.point.objective, problem.settings  # false for NaN
    damping = next_damping(
        fit.damping, accepted & is_whole, settings.damping_decrease, settings.damping_increase
    )
    memory = fit.memory._replace(earlier=earlier)
    return move(problem, fit, trial, accepted)._replace(damping=damping, memory=memory)


def _search_line(method: Method, problem: Problem, fit: Fit, step: Array) -> tuple[Point, Array]:
    """The trial along `step`, and whether it lies at the step's end.

    A step that crosses the kinks of rectified units often overshoots, and is then cut back to the
    least point of a parabola. That costs far less than a new step under more damping.
    """
    point = fit.point
    if method.architecture.activation != "relu" and method.system != "truncated":
        return evaluate(method, problem, fit.penalties, point.params + step), jnp.array(True)

    def attempt(state: tuple[Point, Array, Array]) -> tuple[Point, Array, Array]:
        _, length, tried = state
        trial = evaluate(method, problem, fit.penalties, point.params + length * step)
        rise, fall = trial.objective - point.objective, -length * dot(step, point.gradient)
        return trial, length * jnp.fmax(fall / (2 * (rise + fall)), _LEAST_CUT), tried + 1

    trial, _, tried = lax.while_loop(
        lambda state: ~(state[0].objective < point.objective) & (state[2] <= _MOST_CUTS),
        attempt,
        (point, jnp.ones_like(point.objective), jnp.zeros_like(fit.epochs)),
    )
    return trial, tried == 1


def _momentum_step(method: Method, problem: Problem, fit: Fit) -> Fit:
    keep = jnp.where(fit.epochs > 0, problem.settings.momentum, 0)
    direction = keep * fit.memory - (1 - keep) * problem.settings.learning_rate * fit.point.gradient
    trial = evaluate(method, problem, fit.penalties, fit.point.params + direction)
    return move(problem, fit, trial, jnp.array(True))._replace(memory=direction)


def _conjugate_step(method: Method, problem: Problem, fit: Fit) -> Fit:
    """Moller (1993), A scaled conjugate gradient algorithm for fast supervised learning."""
    point, damping = fit.point, fit.damping
    direction, bend, counted = fit.memory
    level = dot(direction, point.gradient) == 0  # at the start, or along a contour
    direction = jnp.where(level, -point.gradient, direction)
    slope, square = -dot(direction, point.gradient), dot(direction, direction)

    # Float32 would lose a shorter probe in its rounding.
    probe = (5e-5 if slope.dtype == jnp.float64 else 5e-3) / jnp.sqrt(square)
    nearby = evaluate(method, problem, fit.penalties, point.params + probe * direction)
    probed = (dot(direction, nearby.gradient) + slope) / probe
    bend = jnp.where(
        fit.moved | level, probed + damping * square, bend + (damping - counted) * square
    )
    raised = (damping * square - bend, 2 * (damping - bend / square))
    bend, counted = select(bend <= 0, raised, (bend, damping))

    trial = evaluate(method, problem, fit.penalties, point.params + slope / bend * direction)
    agreement = 2 * bend * (point.objective - trial.objective) / (slope * slope)
    agreement = jnp.where(jnp.isfinite(agreement), agreement, -1)
    keep = dot(trial.gradient, trial.gradient - point.gradient) / slope
    keep = jnp.where(fit.epochs % len(direction) == 0, 0, keep)
    direction = jnp.where(agreement >= 0, keep * direction - trial.gradient, direction)
    damping = jnp.where(agreement >= 0.75, counted / 4, counted)
    damping += jnp.where(agreement < 0.25, bend * (1 - agreement) / square, 0)
    fit = move(problem, fit, trial, agreement >= 0)
    return fit._replace(damping=damping, memory=Conjugate(direction, bend, counted))
