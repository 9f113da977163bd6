"""Weight elimination (Weigend, Rumelhart and Huberman 1991): the penalty, and pruning."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from manyfit_kernels.jax.layers import activate
from manyfit_kernels.network import (
    Architecture,
    Penalty,
    Pruned,
    check_params,
    check_weight_rows,
    flatten,
)
from manyfit_kernels.shapes import check_shape


def eliminate(weights: Array, strength: ArrayLike, scale: ArrayLike) -> Penalty:
    """The penalty of weights (..., m); `strength` and `scale` broadcast against them."""
    square, scale_square = weights * weights, jnp.square(scale)
    rest = 1 / (square + scale_square)
    curvature = 2 * jnp.asarray(strength) * scale_square * rest * rest
    return Penalty((strength * square * rest).sum(axis=-1), curvature * weights, curvature)


@jax.jit
def elimination_penalty(weights: Array, strength: Array, scale: Array) -> Penalty:
    """strength * sum(w^2 / (w^2 + scale^2)) for each row of `weights` (B, m). Differentiable.

    `strength` and `scale` are numbers or (B,).
    """
    check_weight_rows(weights)
    weights = weights.astype(jnp.result_type(weights, float))
    return eliminate(weights, _each("strength", strength, weights), _each("scale", scale, weights))


@partial(jax.jit, static_argnames="architecture")
def prune_network(architecture: Architecture, params: Array, threshold: Array) -> Pruned:
    """Zero the weights of `params` (B, P) that are smaller than `threshold`, a number or (B,).

    A unit that no weight then enters is folded into the next layer's biases, and a unit that no
    weight leaves is cleared. Neither changes the outputs.
    """
    check_params(architecture, params)
    small = (abs(params) < _each("threshold", threshold, params)) & architecture.is_weight()
    layers = architecture.layers(jnp.where(small, 0, params))
    for at in range(len(layers) - 1):
        constant = (layers[at][..., :-1] == 0).all(axis=2)[:, None, :]
        value = activate(architecture.activation, layers[at][..., -1])[:, None, :]
        weights, biases = layers[at + 1][..., :-1], layers[at + 1][..., -1:]
        biases += jnp.where(constant, weights * value, 0).sum(axis=2, keepdims=True)
        layers[at + 1] = jnp.concatenate([jnp.where(constant, 0, weights), biases], axis=2)
    used = jnp.ones(layers[-1].shape[:2], bool)
    masks: list[Array] = []
    for layer in reversed(layers):
        masks.insert(0, (layer != 0).at[..., -1].set(True) & used[..., None])
        used = masks[0][..., :-1].any(axis=1)
    mask = flatten(masks)
    return Pruned(jnp.where(mask, flatten(layers), 0), mask)


def _each(name: str, value: Array, rows: Array) -> Array:
    value = jnp.asarray(value, rows.dtype)
    check_shape(name, value, (), (len(rows),))
    return value[..., None]
