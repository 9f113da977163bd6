"""One network on some rows: its forward pass, its loss, and that loss's slope and curvature."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from manyfit_kernels.jax.arrays import dot
from manyfit_kernels.network import Architecture, flatten


class Rows(NamedTuple):
    inputs: Array  # (n, p) scaled
    targets: Array  # (n, K)
    share: Array  # (n,) of the total weight


class Linearised(NamedTuple):
    """With A'A the curvature of a row's loss in the last sums z, the Jacobian of A z in factors."""

    inputs: list[Array]  # each layer's (n, inputs + 1)
    roots: list[Array]  # each layer's (n, residuals, units): A z by the units' sums
    residuals: Array  # (n, residuals), which A' takes to the loss's derivatives


class Activity(NamedTuple):
    """What a forward pass leaves, from which `curvature_times` needs no other."""

    params: Array
    inputs: list[Array]  # each layer's (n, inputs + 1)
    outputs: Array  # (n, K)
    share: Array  # (n,)


def activate(activation: str, sums: Array) -> Array:
    if activation == "relu":
        return jax.nn.relu(sums)
    return jnp.tanh(sums) if activation == "tanh" else jax.nn.sigmoid(sums)


def forward(architecture: Architecture, params: Array, x: Array) -> tuple[list[Array], Array]:
    """Each layer's inputs, extended by a 1, and the last layer's sums."""
    inputs: list[Array] = []
    for layer in architecture.layers(params):
        x = activate(architecture.activation, x) if inputs else x
        inputs.append(jnp.pad(x, ((0, 0), (0, 1)), constant_values=1))
        x = dot(inputs[-1], layer.T)
    return inputs, x


def activate_outputs(output: str, sums: Array) -> Array:
    if output == "linear":
        return sums
    if output == "softmax":
        return jax.nn.softmax(sums)
    return jax.nn.sigmoid(2 * sums if output == "tanh" else sums)


def row_losses(architecture: Architecture, sums: Array, targets: Array) -> Array:
    if architecture.is_squared:
        return jnp.square(activate_outputs(architecture.output, sums) - targets).mean(axis=1)
    if architecture.output == "softmax":
        return -(targets * jax.nn.log_softmax(sums)).sum(axis=1)
    return (jnp.maximum(sums, 0) - targets * sums + jnp.log1p(jnp.exp(-abs(sums)))).sum(axis=1)


def row_hits(sums: Array, targets: Array) -> Array:
    if sums.shape[1] == 1:
        return jnp.where(sums > 0, targets, 1 - targets)[:, 0] > 0.5
    return jnp.take_along_axis(targets, sums.argmax(axis=1, keepdims=True), axis=1)[:, 0] > 0.5


def backward(
    architecture: Architecture, params: Array, inputs: list[Array], signal: Array
) -> list[Array]:
    """From derivatives (n, r, outputs) by the last sums, those by every layer's sums."""
    signals = [signal]
    for layer, extended in zip(architecture.layers(params)[:0:-1], inputs[:0:-1], strict=True):
        signals.insert(0, dot(signals[0], layer[:, :-1]) * _slopes(architecture, extended)[:, None])
    return signals


def _slopes(architecture: Architecture, extended: Array) -> Array:
    """Of the hidden units whose activity, extended by a 1, is given."""
    activity, lowest = extended[:, :-1], -1 if architecture.activation == "tanh" else 0
    if architecture.activation == "relu":
        return (activity > 0).astype(activity.dtype)
    return (1 - activity) * (activity - lowest)


def gather_gradient(inputs: list[Array], signals: list[Array]) -> Array:
    """The parameters' derivatives from each layer's inputs and its signals (n, units)."""
    gradient: Array = flatten([dot(s.T, a) for s, a in zip(signals, inputs, strict=True)])
    return gradient


def loss_and_gradient(architecture: Architecture, params: Array, rows: Rows) -> tuple[Array, Array]:
    inputs, sums = forward(architecture, params, rows.inputs)
    outputs = activate_outputs(architecture.output, sums)
    slope = rows.share[:, None] * (outputs - rows.targets)
    if architecture.is_squared:
        slope *= 2 / sums.shape[1] * _output_slope(architecture, outputs)
    signals = backward(architecture, params, inputs, slope[:, None, :])
    loss = (rows.share * row_losses(architecture, sums, rows.targets)).sum()
    return loss, gather_gradient(inputs, [signal[:, 0] for signal in signals])


def activity_at(architecture: Architecture, params: Array, rows: Rows) -> Activity:
    inputs, sums = forward(architecture, params, rows.inputs)
    return Activity(params, inputs, activate_outputs(architecture.output, sums), rows.share)


def curvature_times(architecture: Architecture, activity: Activity, direction: Array) -> Array:
    """The Gauss-Newton matrix times `direction`, by one pass forward and one back."""
    params, inputs, outputs, share = activity
    (first, *later), weights = architecture.layers(direction), architecture.layers(params)
    change = dot(inputs[0], first.T)
    for extended, along, layer in zip(inputs[1:], later, weights[1:], strict=True):
        carried = dot(change * _slopes(architecture, extended), layer[:, :-1].T)
        change = dot(extended, along.T) + carried
    if architecture.is_squared:
        change *= 2 / outputs.shape[1] * _output_slope(architecture, outputs) ** 2
    elif architecture.output == "softmax":
        change = outputs * (change - (outputs * change).sum(axis=1, keepdims=True))
    else:
        change *= outputs * (1 - outputs)
    signals = backward(architecture, params, inputs, (share[:, None] * change)[:, None])
    return gather_gradient(inputs, [signal[:, 0] for signal in signals])


def linearise(architecture: Architecture, params: Array, rows: Rows) -> Linearised:
    inputs, sums = forward(architecture, params, rows.inputs)
    outputs = activate_outputs(architecture.output, sums)
    least = 1e-30 if sums.dtype == jnp.float64 else 1e-10
    count, root_share = sums.shape[1], jnp.sqrt(rows.share)[:, None]
    if architecture.output == "softmax":
        roots, residuals = _softmax_roots(jnp.maximum(outputs, least), rows.targets)
    else:
        residuals = outputs - rows.targets
        if architecture.is_squared:
            root_share *= (2 / count) ** 0.5
            diagonal = jnp.maximum(_output_slope(architecture, outputs), least)
        else:
            diagonal = jnp.sqrt(jnp.maximum(outputs * (1 - outputs), least))
            residuals /= diagonal
        roots = diagonal[:, :, None] * jnp.eye(count, dtype=sums.dtype)
    roots = root_share[:, :, None] * roots
    return Linearised(inputs, backward(architecture, params, inputs, roots), root_share * residuals)


def _output_slope(architecture: Architecture, outputs: Array) -> Array:
    if architecture.output == "tanh":
        return 2 * outputs * (1 - outputs)
    return jnp.ones_like(outputs)


def _softmax_roots(outputs: Array, targets: Array) -> tuple[Array, Array]:
    """A softmax is a chain of two-way choices, class r against all later ones, so its curvature
    has a triangular root with one row fewer than there are classes."""
    count = outputs.shape[1]
    is_own = jnp.eye(count - 1, count, dtype=bool)
    is_later = jnp.arange(count) > jnp.arange(count - 1)[:, None]
    rivals = jnp.where(is_later, outputs[:, None, :], 0)
    later, own = rivals.sum(axis=2), outputs[:, :-1]
    chance = own / (own + later)
    root = jnp.sqrt(chance * later)
    targets_left = jnp.where(is_own | is_later, targets[:, None, :], 0).sum(axis=2)
    roots = root[:, :, None] * jnp.where(is_own, 1, -rivals / later[:, :, None])
    return roots, (targets_left * chance - targets[:, :-1]) / root
