"""One network fit: its objective, its record of epochs, and the stopping rule of every solver."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from manyfit_kernels.jax import layers
from manyfit_kernels.jax.arrays import select
from manyfit_kernels.jax.elimination import eliminate
from manyfit_kernels.jax.layers import Rows
from manyfit_kernels.jax.slices import sum_over_blocks
from manyfit_kernels.network import Architecture, Role, Stop, Training


class Method(NamedTuple):
    """What is fixed when a batch is compiled."""

    architecture: Architecture
    solver: str
    system: str  # never "auto"
    mixed: bool
    history: int
    count_parameters: bool
    may_adapt: bool  # false if no replicate's penalty follows its accuracy or its weights
    even_diagonal: bool | None  # as in `gauss_newton.Dual`


class Problem(NamedTuple):
    rows: Rows  # with their shares in training
    shares: Array  # (roles, n): of training alone, or of each Role
    total_weight: Array  # of the training rows
    is_free: Array  # (P,)
    settings: Training
    table_gram: Array | None  # for the dual system
    curvature_share: Array  # (n,) as in `rows`, unless the curvature comes from a sample


class Penalties(NamedTuple):
    decay: Array
    elimination: Array
    elimination_scale: Array


class Point(NamedTuple):
    params: Array
    loss: Array
    loss_gradient: Array
    objective: Array
    gradient: Array  # of the objective; zero where masked
    pull: Array  # the penalty's curvature: its gradient is pull * params


class Best(NamedTuple):
    params: Array
    score: Array
    epoch: Array
    losses: Array
    objective: Array


class Fit(NamedTuple):
    point: Point
    penalties: Penalties
    best: Best
    history: Array | None  # None rather than empty, which `lax.map` cannot split
    stop: Array
    epochs: Array
    failures: Array
    stalls: Array
    moved: Array  # since the curvature was last worked out
    damping: Array
    memory: Any  # what the solver keeps between steps


def penalise(method: Method, problem: Problem, penalties: Penalties, point: Point) -> Point:
    """`point` with its objective brought up to date with `penalties`."""
    params, is_weight = point.params, method.architecture.is_weight()
    decay = jnp.where(
        problem.is_free if method.solver == "bayes" else is_weight, penalties.decay, 0
    )
    strength = jnp.where(is_weight, penalties.elimination, 0)
    eliminated = eliminate(params, strength, penalties.elimination_scale)
    pull = 2 * decay + eliminated.curvature
    return point._replace(
        objective=point.loss + (decay * params * params).sum() + eliminated.value,
        gradient=jnp.where(problem.is_free, point.loss_gradient + pull * params, 0),
        pull=pull,
    )


def evaluate(method: Method, problem: Problem, penalties: Penalties, params: Array) -> Point:
    architecture = method.architecture
    loss, gradient = sum_over_blocks(
        lambda rows: layers.loss_and_gradient(architecture, params, rows),
        problem.rows,
        sum(architecture.sizes),
    )
    return penalise(method, problem, penalties, Point(params, loss, gradient, loss, params, params))


def move(problem: Problem, fit: Fit, trial: Point, accepted: Array) -> Fit:
    change = abs(fit.point.objective - trial.objective)
    stalls = jnp.where(change < problem.settings.tolerance * fit.point.objective, fit.stalls + 1, 0)
    point, stalls = select(accepted, (trial, stalls), (fit.point, fit.stalls))
    return fit._replace(point=point, stalls=stalls, moved=accepted)


def _has_rows(problem: Problem) -> Array:
    return jnp.pad(problem.shares.sum(axis=1) > 0, (0, len(Role) - len(problem.shares)))


def _measure(method: Method, problem: Problem, point: Point) -> tuple[Array, Array]:
    """The loss of each Role, and the accuracy on the validation rows or else the training rows."""
    architecture, shares, targets = method.architecture, problem.shares, problem.rows.targets
    _, sums = layers.forward(architecture, point.params, problem.rows.inputs)
    losses = jnp.full(len(Role), point.loss)
    if len(shares) > 1:
        each = jnp.where(shares > 0, shares * layers.row_losses(architecture, sums, targets), 0)
        losses = losses.at[1:].set(each[1:].sum(axis=1))
    judged = _has_rows(problem)[Role.VALIDATION].astype(jnp.int32)
    if architecture.output == "linear":  # the share of a standardised target's variance explained
        accuracy = jnp.maximum(1 - losses[judged], 0)
    else:
        accuracy = jnp.where(layers.row_hits(sums, targets), shares[judged], 0).sum()
    return jnp.where(_has_rows(problem), losses, jnp.nan), accuracy


def _adapt(method: Method, problem: Problem, fit: Fit, accuracy: Array) -> Fit:
    """Let the elimination's strength follow the accuracy, and its scale the weights."""
    settings, is_left = problem.settings, problem.is_free & method.architecture.is_weight()
    least = jnp.where(is_left, abs(fit.point.params), jnp.inf).min()
    least = jnp.where((settings.adaptive_scale != 0) & is_left.any(), least, 0)
    penalties = fit.penalties._replace(
        elimination=settings.elimination * jnp.exp(-settings.adaptation * (1 - accuracy)),
        elimination_scale=jnp.maximum(settings.elimination_scale, least),
    )
    return fit._replace(penalties=penalties, point=penalise(method, problem, penalties, fit.point))


def close_epoch(method: Method, problem: Problem, fit: Fit) -> Fit:
    settings, has_rows = problem.settings, _has_rows(problem)
    losses, accuracy = _measure(method, problem, fit.point)
    adapts = (settings.adaptation > 0) | (settings.adaptive_scale != 0)
    if method.may_adapt:
        fit = select(adapts, _adapt(method, problem, fit, accuracy), fit)
    point = fit.point

    # Objectives under different penalties cannot be compared, so there the latest is kept.
    validates = has_rows[Role.VALIDATION] & (settings.max_failures > 0)
    score = jnp.where(validates, losses[Role.VALIDATION], point.objective)
    better = (score < fit.best.score) | (~validates & (adapts | (method.solver == "bayes")))
    best = Best(point.params, score, fit.epochs, losses, point.objective)
    finite = jnp.isfinite(point.objective + jnp.square(point.gradient).sum())
    finite &= (jnp.isfinite(losses) | ~has_rows).all()
    if fit.history is not None:
        fit = fit._replace(history=fit.history.at[fit.epochs].set(losses, mode="drop"))
    return fit._replace(
        best=select(better, best, fit.best),
        failures=jnp.where(better, 0, fit.failures + (validates & (score > fit.best.score))),
        stop=jnp.where(finite, fit.stop, int(Stop.FAILED)),
    )


def judge(problem: Problem, fit: Fit) -> Fit:
    """Set `stop` to the first reason that holds."""
    settings, point = problem.settings, fit.point
    reasons = {
        Stop.FAILED: fit.stop == int(Stop.FAILED),
        Stop.GOAL: point.loss <= settings.goal,
        Stop.MIN_GRADIENT: jnp.linalg.norm(point.gradient) <= settings.min_gradient,
        Stop.MAX_DAMPING: ~(fit.damping <= settings.max_damping),
        Stop.VALIDATION: fit.failures >= jnp.maximum(settings.max_failures, 1),
        Stop.TOLERANCE: fit.stalls >= settings.patience,
        Stop.MAX_EPOCHS: fit.epochs >= settings.max_epochs,
    }
    stop = jnp.int32(Stop.NONE)
    for reason, holds in reversed(reasons.items()):
        stop = jnp.where(holds, int(reason), stop)
    return fit._replace(stop=stop)


def begin(method: Method, problem: Problem, start: Array, usable: Array) -> Fit:
    """A fit at its start, with nothing yet of the solver's."""
    settings, zero = problem.settings, jnp.int32(0)
    penalties = Penalties(settings.decay, settings.elimination, settings.elimination_scale)
    point = evaluate(method, problem, penalties, jnp.where(problem.is_free, start, 0))
    unknown = jnp.full(len(Role), jnp.nan, start.dtype)
    fit = Fit(
        point,
        penalties,
        Best(point.params, jnp.array(jnp.inf, start.dtype), zero, unknown, point.objective),
        history=jnp.tile(unknown, (method.history, 1)) if method.history else None,
        stop=jnp.where(usable, zero, int(Stop.FAILED)),
        epochs=zero,
        failures=zero,
        stalls=zero,
        moved=jnp.array(True),
        damping=jnp.zeros((), start.dtype),
        memory=None,
    )
    return close_epoch(method, problem, fit)
