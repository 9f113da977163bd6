"""What the network kernels of both backends share: shapes, settings, results and checks.

A network's parameters are one vector: layer by layer and unit by unit, each unit's weights and
then its bias.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from manyfit_kernels.shapes import Array, TableShape, check_integer, check_shape, table_shape

# The place of a name in each of these is its code in the C header.
ACTIVATIONS = ("tanh", "logistic", "relu")
OUTPUTS = ("linear", "tanh", "logistic", "softmax")
SOLVERS = ("lm", "scg", "momentum", "bayes")
SYSTEMS = ("auto", "primal", "dual", "iterative", "truncated")
SCALINGS = ("standard", "range")

MARQUARDT_SOLVERS = ("lm", "bayes")
MATRIX_FREE_SYSTEMS = ("iterative", "truncated")
MAX_LAYERS = 64
MAX_ORDER = 8192  # of a Levenberg-Marquardt system: half a gibibyte, and seconds for each step
MOST_ITERATIONS = 64  # in a step of the iterative system; each keeps a copy of the parameters


class Architecture(NamedTuple):
    """The shape of a network. The last layer's kind also fixes the loss, a mean over the rows.

    "linear" gives its sums z and "tanh" gives (tanh(z) + 1) / 2, both under squared error averaged
    over the outputs. "logistic" and "softmax" give probabilities, under cross-entropy.
    """

    sizes: tuple[int, ...]  # inputs, each hidden layer's units, outputs
    activation: str = "tanh"
    output: str = "softmax"

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's (units, inputs + 1)."""
        return [(units, inputs + 1) for inputs, units in pairwise(self.sizes)]

    @property
    def parameters(self) -> int:
        return sum(units * width for units, width in self.shapes)

    @property
    def residuals(self) -> int:
        """Equations that a row adds to the dual system. A softmax has one fewer than outputs."""
        return self.sizes[-1] - (self.output == "softmax")

    @property
    def is_squared(self) -> bool:
        return self.output in ("linear", "tanh")

    def layers(self, params: Array) -> list[Array]:
        """Parameters (..., P) as one (..., units, inputs + 1) for each layer, biases last."""
        ends = pairwise(accumulate(map(math.prod, self.shapes), initial=0))
        return [
            params[..., first:last].reshape(*params.shape[:-1], *shape)
            for (first, last), shape in zip(ends, self.shapes, strict=True)
        ]

    def is_weight(self) -> Array:
        """True for weights and false for biases, (P,)."""
        return flatten(
            [
                np.broadcast_to(np.arange(width) < width - 1, (units, width))
                for units, width in self.shapes
            ]
        )


def flatten(layers: list[Array]) -> Array:
    """The inverse of `Architecture.layers`."""
    rows = [layer.reshape(*layer.shape[:-2], math.prod(layer.shape[-2:])) for layer in layers]
    return layers[0].__array_namespace__().concatenate(rows, axis=-1)


def as_logistic(layers: list[Array]) -> list[Array]:
    """The layers with which logistic units compute what tanh units do with `layers`."""
    xp = layers[0].__array_namespace__()
    converted = [layers[0]]
    for layer in layers[1:]:
        weights = layer[..., :-1]
        biases = layer[..., -1:] - weights.sum(axis=-1, keepdims=True)
        converted.append(xp.concatenate([2 * weights, biases], axis=-1))
    return [*(2 * layer for layer in converted[:-1]), converted[-1]]


class Training(NamedTuple):
    """How to train. Each field is a number, or (B,) to differ between the replicates.

    The objective is loss + decay sum(w^2) + elimination sum(w^2 / (w^2 + elimination_scale^2)),
    over the weights but not the biases.
    """

    decay: Any = 0.0
    elimination: Any = 0.0
    elimination_scale: Any = 0.1
    adaptation: Any = 0.0  # each epoch, elimination is times exp(-adaptation (1 - accuracy))
    adaptive_scale: Any = 0  # 1: the scale is the least |w|, if that is larger
    max_epochs: Any = 1000
    max_failures: Any = 6  # epochs with validation loss above its best; 0 for no such stop
    goal: Any = 0.0  # stop at this training loss
    min_gradient: Any = 1e-7  # or at this length of the objective's gradient
    tolerance: Any = 0.0  # or when the objective moves by less than this share of itself
    patience: Any = 1  # in this many steps running
    damping: Any = 1e-3
    damping_decrease: Any = 0.1
    damping_increase: Any = 10.0
    max_damping: Any = 1e10
    learning_rate: Any = 0.01
    momentum: Any = 0.9


DEFAULT_TRAINING = Training()

_NOT_NEGATIVE = ("at least 0", lambda value: value >= 0)
_POSITIVE = ("above 0", lambda value: value > 0)
_RANGES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    **dict.fromkeys(Training._fields, _NOT_NEGATIVE),
    **dict.fromkeys(
        ("elimination_scale", "damping", "damping_decrease", "learning_rate"), _POSITIVE
    ),
    "goal": ("a number", lambda value: value == value),
    "max_epochs": ("from 0 to 2**31 - 2", lambda value: (value >= 0) & (value < 2**31 - 1)),
    "patience": ("at least 1", lambda value: value >= 1),
    "damping_increase": ("above 1", lambda value: value > 1),
    "max_damping": ("finite", lambda value: abs(value) < math.inf),
    "momentum": ("at least 0 and below 1", lambda value: (value >= 0) & (value < 1)),
}


class Role(IntEnum):
    TRAINING = 0
    VALIDATION = 1
    TEST = 2


class Stop(IntEnum):
    """Why training ended."""

    NONE = 0
    GOAL = 1
    MAX_EPOCHS = 2
    MIN_GRADIENT = 3
    MAX_DAMPING = 4
    VALIDATION = 5
    TOLERANCE = 6
    FAILED = 7


class Scaling(NamedTuple):
    """A network's inputs are (x - centre) * gain."""

    centre: Array  # (B, p)
    gain: Array  # (B, p); 0 for a constant column


class TrainedNetworks(NamedTuple):
    params: Array  # (B, P); NaN for a failed fit
    status: Array  # (B,) int32 bits of Status
    stop: Array  # (B,) int32, a Stop
    epochs: Array  # (B,) int32
    best_epoch: Array  # (B,) int32, the epoch that `params` come from
    losses: Array  # (B, 3) by Role, at `params`; NaN for a role without rows
    objective: Array  # (B,) the training loss with the penalties
    decay: Array  # (B,) this and the next two as training left them
    elimination: Array  # (B,)
    elimination_scale: Array  # (B,)
    effective_parameters: Array  # (B,) trace of G (G + 2 decay I)^-1; NaN if not asked for
    history: Array  # (B, history, 3) losses by epoch and Role; NaN after the last epoch


class NormalEquations(NamedTuple):
    loss: Array  # (B,)
    gradient: Array  # (B, P)
    matrix: Array  # (B, P, P) the Gauss-Newton part of the loss's Hessian


class Penalty(NamedTuple):
    value: Array  # (B,)
    gradient: Array  # (B, m)
    curvature: Array  # (B, m) gradient / w: the least parabola about 0 that touches from above


class Pruned(NamedTuple):
    params: Array  # (B, P)
    mask: Array  # (B, P) bool, true for what is left


def option_code(name: str, value: str, options: tuple[str, ...]) -> int:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"unknown {name} {value!r}; choose one of {', '.join(map(repr, options))}")
    return options.index(value)


def check_architecture(architecture: Architecture) -> None:
    sizes = architecture.sizes
    if not 2 <= len(sizes) <= MAX_LAYERS + 1:
        raise ValueError(f"a network has from 1 to {MAX_LAYERS} layers, not {len(sizes) - 1}")
    if not all(isinstance(size, Integral) and size >= 1 for size in sizes):
        raise ValueError(f"layer sizes must be whole numbers of at least 1, not {sizes}")
    option_code("activation", architecture.activation, ACTIVATIONS)
    option_code("output", architecture.output, OUTPUTS)
    if architecture.residuals == 0:
        raise ValueError('a softmax needs two outputs or more; use output="logistic" for one')


def check_params(architecture: Architecture, params: Array, batch: int | None = None) -> int:
    """Check parameters (B, P), and return B."""
    check_architecture(architecture)
    if batch is None:
        batch = params.shape[0] if params.ndim == 2 else 1
    check_shape("params", params, (batch, architecture.parameters))
    return batch


def check_weight_rows(weights: Array) -> tuple[int, int]:
    if weights.ndim != 2:
        raise ValueError(f"weights has shape {tuple(weights.shape)}; expected (replicates, count)")
    return weights.shape[0], weights.shape[1]


def check_scaling(scaling: Scaling | None, batch: int, columns: int) -> None:
    for name, values in zip(Scaling._fields, scaling or (), strict=False):
        check_shape(f"scaling.{name}", values, (batch, columns))


def has_labels(y: Array) -> bool:
    return y.dtype.kind in "iub"


def check_problem(
    architecture: Architecture,
    x: Array,
    y: Array,
    weights: Array,
    params: Array,
    scaling: Scaling | None,
    roles: Array | None,
) -> TableShape:
    check_architecture(architecture)
    inputs, outputs = architecture.sizes[0], architecture.sizes[-1]
    shape = table_shape(x, y if has_labels(y) else None, weights, max(outputs, 2))
    check_shape("x", x, (*x.shape[:-1], inputs))
    if not has_labels(y):
        check_shape("y", y, (shape.rows, outputs), (shape.batch, shape.rows, outputs))
    check_params(architecture, params, shape.batch)
    check_scaling(scaling, shape.batch, inputs)
    if roles is not None:
        check_shape("roles", roles, weights.shape)
        check_integer("roles", roles)
    return shape


def check_training(training: Training, batch: int) -> None:
    """Check each setting's shape, and its range if it is on the host."""
    for name, value in training._asdict().items():
        if hasattr(value, "shape"):
            check_shape(name, value, (), (batch,))
        if isinstance(value, int | float | np.generic | np.ndarray):
            span, holds = _RANGES[name]
            verdict = holds(value)
            if verdict is not True and not np.all(verdict):
                raise ValueError(f"{name} must be {span}, not {value}")


def check_curvature_weights(
    curvature_weights: Array, weights: Array, solver: str, system: str
) -> None:
    check_shape("curvature_weights", curvature_weights, np.shape(weights))
    if solver not in MARQUARDT_SOLVERS or system not in MATRIX_FREE_SYSTEMS:
        raise ValueError('curvature_weights needs "lm" or "bayes", and a system without a matrix')


def system_order(architecture: Architecture, rows: int, solver: str, system: str = "auto") -> int:
    """The order of the matrix that each step factors, or 0. Refuses one that is too large."""
    option_code("solver", solver, SOLVERS)
    option_code("system", system, SYSTEMS)
    if solver not in MARQUARDT_SOLVERS or system in MATRIX_FREE_SYSTEMS:
        return 0
    primal, dual = architecture.parameters, rows * architecture.residuals
    order = {"primal": primal, "dual": dual, "auto": min(primal, dual)}[system]
    if order > MAX_ORDER:
        raise ValueError(
            f"a {'-'.join(map(str, architecture.sizes))} network has {primal:,} weights, and on "
            f"{rows:,} rows solver={solver!r} would factor a matrix of order {order:,} "
            f"({8 * order**2 / 2**30:,.1f} GiB) at every step; the limit is {MAX_ORDER:,}. "
            'Use solver="scg" or step="iterative" (a kernel\'s `system`), which need no matrix'
        )
    return order
