"""Small network problems, and the same mathematics written plainly for autodiff to check."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from manyfit_kernels.network import Architecture

SOFTMAX = Architecture((4, 5, 3))
RECTIFIED = Architecture((4, 5, 4, 3), "relu")
ARCHITECTURES = [
    SOFTMAX,
    Architecture((4, 3, 2, 3), "logistic", "tanh"),
    Architecture((4, 3, 3, 2, 1), "tanh", "logistic"),
    Architecture((4, 2), output="linear"),
    RECTIFIED,
]


class Case(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    params: np.ndarray


def make_case(architecture, rows=23, batch=3):
    rng = np.random.default_rng(0)
    inputs, outputs = architecture.sizes[0], architecture.sizes[-1]
    x = rng.normal(size=(rows, inputs))
    y = np.tanh(x @ rng.normal(size=(inputs, max(outputs, 2))))
    y = y[:, :outputs] if architecture.output == "linear" else y.argmax(axis=1)
    params = rng.normal(scale=0.7, size=(batch, architecture.parameters))
    return Case(x, y, rng.integers(0, 4, (batch, rows)).astype(float), params)


@cache
def autodiff(architecture):
    """A function of (params, x, y, weights) that gives the loss, its gradient and J' M J."""
    jax = pytest.importorskip("jax")
    jnp, outputs = jax.numpy, architecture.sizes[-1]
    units = {
        "tanh": jnp.tanh,
        "logistic": lambda z: 1 / (1 + jnp.exp(-z)),
        "relu": lambda z: jnp.where(z > 0, z, 0),
    }

    def sums(params, row):
        *hidden, last = architecture.layers(params)
        for layer in hidden:
            z = layer[:, :-1] @ row + layer[:, -1]
            row = units[architecture.activation](z)
        z = last[:, :-1] @ row + last[:, -1]
        return (jnp.tanh(z) + 1) / 2 if architecture.output == "tanh" else z

    def row_loss(z, target):
        if architecture.is_squared:
            return jnp.mean((z - target) ** 2)
        if architecture.output == "softmax":
            return jnp.log(jnp.exp(z).sum()) - z @ target
        return (jnp.log(1 + jnp.exp(z)) - z * target).sum()

    def one_row(params, row, target):
        z, jacobian = sums(params, row), jax.jacfwd(sums)(params, row)
        slope, bend = jax.grad(row_loss)(z, target), jax.hessian(row_loss)(z, target)
        return row_loss(z, target), slope @ jacobian, jacobian.T @ bend @ jacobian

    every_row = jax.jit(jax.vmap(one_row, (None, 0, 0)))

    def equations(params, x, y, weights):
        targets = y if y.ndim == 2 else np.eye(max(outputs, 2))[y][:, -outputs:]
        with jax.enable_x64(True):
            parts = every_row(params, x, targets)
        return [np.average(np.asarray(part), axis=0, weights=weights) for part in parts]

    return equations
