"""Feed-forward networks: input scaling, starting weights, training and prediction."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from manyfit_kernels import network
from manyfit_kernels.codes import Purpose, Status
from manyfit_kernels.jax import layers
from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import dot
from manyfit_kernels.jax.draws import as_word, random_bits
from manyfit_kernels.jax.fit import Fit, Method, Problem
from manyfit_kernels.jax.gauss_newton import gauss_newton_matrix
from manyfit_kernels.jax.lanes import run_in_lanes
from manyfit_kernels.jax.loops import while_running
from manyfit_kernels.jax.slices import by_device
from manyfit_kernels.jax.solvers import (
    Curvature,
    curvature_at,
    effective_parameters,
    start_fit,
    take_step,
)
from manyfit_kernels.network import (
    DEFAULT_TRAINING,
    Architecture,
    NormalEquations,
    Role,
    Scaling,
    Stop,
    TrainedNetworks,
    Training,
)
from manyfit_kernels.shapes import check_shape, query_rows, table_shape

_MOST_LANES = 2048
_LANE_BYTES = 4 << 30  # for all the lanes together


@partial(jax.jit, static_argnames="kind")
def column_scaling(x: Array, weights: Array, kind: str = "standard") -> Scaling:
    """Scale the columns of x (n, p) or (B, n, p) on the rows that `weights` (B, n) counts.

    "standard" gives weighted mean 0 and variance 1, and "range" gives least -1 and largest 1.
    A constant column gets gain 0.
    """
    table_shape(x, None, weights, 0)
    network.option_code("scaling", kind, network.SCALINGS)
    x = x.astype(jnp.result_type(x, float))
    used, limits = (weights > 0)[:, :, None], np.finfo(x.dtype)
    low = jnp.where(used, x, jnp.inf).min(axis=1, keepdims=True, initial=jnp.inf) / 2
    high = jnp.where(used, x, -jnp.inf).max(axis=1, keepdims=True, initial=-jnp.inf) / 2
    centre, reach = low + high, high - low
    # Values that differ only by their own rounding are one value.
    varies = reach > 2 * limits.eps * abs(centre) + limits.tiny
    gain = jnp.where(varies, 1 / jnp.where(varies, reach, 1), 0)
    if kind == "standard":
        # Moments are taken on [-1, 1], so no offset or unit disturbs them.
        share = _shares(weights.astype(x.dtype))[:, :, None]
        scaled = jnp.where(used, (x - centre) * gain, 0)
        mean = (share * scaled).sum(axis=1, keepdims=True)
        variance = (share * jnp.square(scaled - mean)).sum(axis=1, keepdims=True)
        centre, gain = centre + mean * reach, gain / jnp.sqrt(jnp.where(varies, variance, 1))
    return Scaling(centre[:, 0], gain[:, 0])


def network_start(
    architecture: Architecture, seed: ArrayLike, replicates: ArrayLike, starts: int = 1
) -> Array:
    """Nguyen-Widrow parameters (B, starts, P): a function of seed, replicate and start alone."""
    return jnp.asarray(_start(architecture, as_word(seed), replicates, starts))


@partial(jax.jit, static_argnames=("architecture", "starts"))
def _start(architecture: Architecture, seed: Array, replicates: Array, starts: int) -> Array:
    network.check_architecture(architecture)
    bits = random_bits(seed, replicates, starts * architecture.parameters, Purpose.START)
    # Odd multiples of 2^-23: never zero, and the same in float32.
    uniform = (bits >> 8 | 1).astype(float) * 2.0**-23 - 1
    drawn = architecture.layers(uniform.reshape(len(bits), starts, architecture.parameters))
    for at in range(len(drawn) - (architecture.output != "tanh")):
        weights = drawn[at][..., :-1]
        units, inputs = weights.shape[-2:]
        length = 1.4 * units ** (1 / inputs)
        weights *= length / jnp.linalg.norm(weights, axis=-1, keepdims=True)
        offsets = jnp.linspace(-length, length, units)[:, None] * (units > 1)
        drawn[at] = jnp.concatenate([weights, offsets * jnp.sign(weights[..., :1])], axis=-1)
    logistic = architecture.activation == "logistic"
    params: Array = network.flatten(network.as_logistic(drawn) if logistic else drawn)
    return params


@partial(jax.jit, static_argnames=("architecture", "raw"))
def network_outputs(
    architecture: Architecture,
    params: Array,
    x: Array,
    scaling: Scaling | None = None,
    raw: bool = False,
) -> Array:
    """The outputs (B, m, K) of networks `params` (B, P) at x (m, p) or (B, m, p). Differentiable.

    With `raw`, the last layer's sums instead.
    """
    batch, columns = network.check_params(architecture, params), architecture.sizes[0]
    query_rows(x, batch, columns)
    network.check_scaling(scaling, batch, columns)

    def one(own: Array, rows: Array, own_scaling: Scaling | None) -> Array:
        _, sums = layers.forward(architecture, own, _scaled(rows, own_scaling))
        return sums if raw else layers.activate_outputs(architecture.output, sums)

    return jax.vmap(one, (0, 0 if x.ndim == 3 else None, 0))(params, x, scaling)


class _Data(NamedTuple):
    x: Array
    y: Array
    weights: Array
    scaling: Scaling | None
    roles: Array | None
    curvature_weights: Array | None = None


@partial(jax.jit, static_argnames="architecture")
def network_normal_equations(
    architecture: Architecture,
    x: Array,
    y: Array,
    weights: Array,
    params: Array,
    scaling: Scaling | None = None,
) -> NormalEquations:
    """The loss of `params` (B, P), its gradient and its Gauss-Newton matrix, without a penalty.

    The data are as in `train_network`. All is NaN for a replicate whose weights are unusable.
    """
    network.check_problem(architecture, x, y, weights, params, scaling, None)
    data = _Data(x, y, weights, scaling, None)

    def one(b: Array) -> NormalEquations:
        rows, _, _ = _rows(architecture, data, b, params.dtype)
        loss, gradient = layers.loss_and_gradient(architecture, params[b], rows)
        parts = (loss, gradient, gauss_newton_matrix(architecture, params[b], rows))
        return NormalEquations(*(jnp.where(_refusal(data, b), jnp.nan, part) for part in parts))

    return jax.vmap(one)(jnp.arange(len(params)))


def train_network(
    architecture: Architecture,
    x: Array,
    y: Array,
    weights: Array,
    start: Array,
    training: Training = DEFAULT_TRAINING,
    *,
    solver: str = "lm",
    scaling: Scaling | None = None,
    roles: Array | None = None,
    mask: Array | None = None,
    history: int = 0,
    system: str = "auto",
    mixed: bool = False,
    count_parameters: bool = False,
    lanes: int | None = None,
    curvature_weights: Array | None = None,
) -> TrainedNetworks:
    """Train a network on each replicate, in the precision of `start`.

    A fit returns the parameters of least validation loss if that can stop it, and otherwise those
    of least objective. Its status is UNCONVERGED after `max_epochs`, or NONFINITE or NO_ROWS.

    x
        (n, p) or (B, n, p); scaled in its own precision, before any rounding
    y
        integer labels (n,) or (B, n), coded as zeros and ones, with two classes for one output; or
        floating targets (n, K) or (B, n, K)
    weights
        (B, n) frequencies; a row of weight 0 takes no part
    start
        (B, P)
    solver
        "lm", "scg", "momentum", or "bayes", which estimates a decay that includes the biases
    roles
        (B, n) each row's Role; by default every row trains
    mask
        (B, P), false to hold a parameter at zero
    history
        epochs to record, the start being epoch 0
    system
        "primal" has an equation for each parameter, "dual" one for each residual, and "auto" is the
        smaller; "iterative" comes near their step by conjugate gradients, and "truncated"
        stops after three of them. Those two only estimate the effective parameters
    mixed
        form and factor the primal system in float32
    count_parameters
        report the effective parameters under "lm" too, at about an epoch's cost
    lanes
        JAX only: fits in flight at once. By default one on a CPU, and many elsewhere
    curvature_weights
        (B, n) in the place of `weights` for the curvature of "iterative" and "truncated" steps,
        such as those of a sample; 0 wherever `weights` is
    """
    batch, rows = network.check_weight_rows(weights)
    network.check_architecture(architecture)
    network.check_training(training, batch)
    order = network.system_order(architecture, rows, solver, system)
    if curvature_weights is not None:
        network.check_curvature_weights(curvature_weights, weights, solver, system)
    if solver not in network.MARQUARDT_SOLVERS or system == "auto":
        system = "dual" if 0 < order < architecture.parameters else "primal"
    if lanes is None:
        sizes = sum(architecture.sizes)
        values = 6 * order**2 + rows * (
            4 * sizes + (sizes**2 if order and system == "primal" else 0)
        )
        copies = 16 + {"iterative": 2 * network.MOST_ITERATIONS, "truncated": 48}.get(system, 0)
        room = _LANE_BYTES // (8 * (values + copies * architecture.parameters))
        lanes = min(room, _MOST_LANES) if on_accelerator() else 1
    # The same types whatever is given, so that one compilation serves every stage of a fit.
    settings = Training(*(_for_each(value, batch) for value in training))
    is_free = np.ones(np.shape(start), bool) if mask is None else mask != 0
    adaptive = settings.adaptation, settings.adaptive_scale
    may_adapt = any(map(_may_be_set, adaptive))
    # Fits that run side by side would take both sides of a branch, so theirs is chosen here.
    even = None
    if system == "dual" and min(lanes, batch) > 1:
        even = not (_may_be_set(settings.elimination) or _may_be_set(~is_free))
    counts = count_parameters and solver == "lm"
    method = Method(architecture, solver, system, mixed, history, counts, may_adapt, even)
    data = _Data(x, y, weights, scaling, roles, curvature_weights)
    trained: TrainedNetworks = _train(method, lanes, data, start, settings, is_free)
    return trained if history else trained._replace(history=trained.losses[:, None][:, :0])


def _may_be_set(values: Array | NDArray[np.generic]) -> bool:
    """False only if all are known to be zero. Values on the device are not read back to see."""
    return isinstance(values, Array) or bool(np.any(values))


def _for_each(value: Any, batch: int) -> Any:
    xp = jnp if isinstance(value, Array) else np
    return xp.broadcast_to(xp.asarray(value, float), (batch,))


@partial(jax.jit, static_argnames=("method", "lanes"))
def _train(
    method: Method, lanes: int, data: _Data, start: Array, settings: Training, is_free: Array
) -> TrainedNetworks:
    network.check_problem(method.architecture, *data[:3], start, data.scaling, data.roles)
    check_shape("mask", is_free, start.shape)
    arrays = data, start.astype(jnp.result_type(start, float)), settings, is_free
    own_data = _Data._make([data.x.ndim == 3, _has_own_targets(data), True, True, True, True])
    return by_device(partial(_train_here, method, lanes), arrays, (own_data, True, True, True))


def _train_here(
    method: Method, lanes: int, data: _Data, start: Array, settings: Training, is_free: Array
) -> TrainedNetworks:
    def problem_of(b: Array) -> Problem:
        rows, shares, total = _rows(method.architecture, data, b, start.dtype)
        own = Training(*(value[b].astype(start.dtype) for value in settings))
        gram = dot(rows.inputs, rows.inputs.T) if method.system == "dual" else None
        sampled = rows.share
        if data.curvature_weights is not None:
            sampled = _shares(_by_role(data, b, data.curvature_weights[b].astype(start.dtype))[0])
        return Problem(rows, shares, total, is_free[b], own, gram, sampled)

    def begin(b: Array) -> Fit:
        return start_fit(method, problem_of(b), start[b], _refusal(data, b) == 0)

    def step(problem: Problem, fit: Fit) -> Fit:
        return take_step(method, problem, fit, curvature_at(method, problem, fit.point.params))

    def run(b: Array) -> Fit:
        return while_running(_is_running, partial(step, problem_of(b)), begin(b))

    def report(b: Array, fit: Fit, at_best: Curvature | None) -> TrainedNetworks:
        effective = effective_parameters(method, problem_of(b), fit, at_best)
        return _report(fit, _refusal(data, b), effective)

    def finish(stopped: tuple[Array, Fit]) -> TrainedNetworks:
        b, fit = stopped
        counts = method.count_parameters
        return report(
            b, fit, curvature_at(method, problem_of(b), fit.best.params) if counts else None
        )

    replicates, lanes = jnp.arange(len(start), dtype=jnp.int32), min(lanes, len(start))
    trained: TrainedNetworks
    if lanes <= 1:
        trained = lax.map(
            lambda b: report(b, *_run_alone(method, problem_of(b), begin(b))), replicates
        )
        return trained
    if lanes == len(start):
        # With a lane for each fit there is no queue, and a fit's rows are prepared only once.
        fits = jax.vmap(run)(replicates)
    else:
        begun = lax.map(begin, replicates, batch_size=lanes)
        fits = run_in_lanes(lambda b, fit: step(problem_of(b), fit), _is_running, begun, lanes)
    trained = lax.map(finish, (replicates, fits), batch_size=lanes)
    return trained


def _is_running(fit: Fit) -> Array:
    return fit.stop == int(Stop.NONE)


def _run_alone(method: Method, problem: Problem, fit: Fit) -> tuple[Fit, Curvature | None]:
    """Unlike a lane, a fit on its own can branch, so a rejected step reuses the curvature.

    If parameters are counted, this also gives the curvature at the best point. That comes from one
    more turn of the loop, so that it compiles once.
    """

    def from_new_point(fit: Fit) -> tuple[Fit, Curvature | None]:
        params = jnp.where(_is_running(fit), fit.point.params, fit.best.params)
        curvature = curvature_at(method, problem, params)
        if curvature is None:
            return take_step(method, problem, fit, None), None
        stepped = lax.while_loop(
            lambda trying: _is_running(trying) & (trying.epochs == fit.epochs),
            lambda trying: take_step(method, problem, trying, curvature),
            fit,
        )
        return stepped, curvature

    if not method.count_parameters:
        return lax.while_loop(_is_running, lambda fit: from_new_point(fit)[0], fit), None
    kinds = jax.eval_shape(partial(curvature_at, method), problem, fit.point.params)
    blank = jax.tree.map(lambda kind: jnp.zeros_like(fit.damping, kind.dtype, kind.shape), kinds)
    _, fit, at_best = lax.while_loop(
        lambda turn: turn[0],
        lambda turn: (_is_running(turn[1]), *from_new_point(turn[1])),
        (jnp.ones_like(fit.moved), fit, blank),
    )
    return fit, at_best


def _scaled(x: Array, scaling: Scaling | None) -> Array:
    return x if scaling is None else (x - scaling.centre) * scaling.gain


def _shares(weights: Array) -> Array:
    total = weights.sum(axis=-1, keepdims=True)
    return weights / jnp.where(total > 0, total, 1)


def _has_own_targets(data: _Data) -> bool:
    return data.y.ndim == (2 if network.has_labels(data.y) else 3)


def _rows(
    architecture: Architecture, data: _Data, b: Array, dtype: Any
) -> tuple[layers.Rows, Array, Array]:
    """Replicate b's rows, their shares in each role, and their total weight in training."""
    x, y, outputs = data.x[b] if data.x.ndim == 3 else data.x, data.y, architecture.sizes[-1]
    y = y[b] if _has_own_targets(data) else y
    if network.has_labels(y):
        coded = y[:, None] == (1 if outputs == 1 else jnp.arange(outputs))
        y = jnp.where(((y >= 0) & (y < max(outputs, 2)))[:, None], coded, jnp.nan)
    x = _scaled(x, jax.tree.map(lambda values: values[b], data.scaling))
    weights = data.weights[b].astype(dtype)
    x, y = (jnp.where(weights[:, None] > 0, values, 0).astype(dtype) for values in (x, y))
    weights = _by_role(data, b, weights)
    shares = _shares(weights)
    return layers.Rows(x, y, shares[0]), shares, weights[0].sum()


def _by_role(data: _Data, b: Array, weights: Array) -> Array:
    """Replicate b's `weights` (n,) as a row for each Role, or one row if all train."""
    if data.roles is None:
        return weights[None]
    return jnp.where(data.roles[b] == jnp.arange(len(Role))[:, None], weights, 0)


def _refusal(data: _Data, b: Array) -> Array:
    """The status of a replicate whose weights cannot be trained on, else 0."""

    def fault(weights: Array) -> Array:
        status = jnp.where((_by_role(data, b, weights)[0] > 0).any(), 0, int(Status.NO_ROWS))
        sound = (jnp.isfinite(weights) & (weights >= 0)).all()
        return jnp.where(sound, status, int(Status.NONFINITE)).astype(jnp.int32)

    status = fault(data.weights[b])
    if data.curvature_weights is None:
        return status
    return jnp.where(status != 0, status, fault(data.curvature_weights[b]))


def _report(fit: Fit, refusal: Array, effective: Array) -> TrainedNetworks:
    failed, best = fit.stop == int(Stop.FAILED), fit.best
    status = jnp.where(fit.stop == int(Stop.MAX_EPOCHS), int(Status.UNCONVERGED), refusal)
    status = jnp.where(failed & (refusal == 0), int(Status.NONFINITE), status)
    params, losses, objective = (
        jnp.where(failed, jnp.nan, values) for values in (best.params, best.losses, best.objective)
    )
    counts = (status, fit.stop, fit.epochs, best.epoch)
    return TrainedNetworks(
        params, *counts, losses, objective, *fit.penalties, effective, fit.history
    )
