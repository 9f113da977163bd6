"""Feed-forward networks. The JAX twins document each function."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit_kernels import network
from manyfit_kernels.c.library import Struct, call, dense, ffi, lib, table
from manyfit_kernels.c.results import new_result
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.network import (
    DEFAULT_TRAINING,
    Architecture,
    NormalEquations,
    Penalty,
    Pruned,
    Role,
    Scaling,
    TrainedNetworks,
    Training,
    option_code,
)
from manyfit_kernels.shapes import check_draw, check_shape, query_rows


@traceable
def column_scaling(x: ArrayLike, weights: ArrayLike, kind: str = "standard") -> Scaling:
    rows, shape = table(x, None, weights, 0)
    scaling = Scaling(*np.empty((2, shape.batch, shape.columns)))
    call(lib.mf_column_scaling, rows, option_code("scaling", kind, network.SCALINGS), *scaling)
    return scaling


@traceable
def network_start(
    architecture: Architecture, seed: int, replicates: ArrayLike, starts: int = 1
) -> NDArray[np.float64]:
    numbers = dense(replicates, np.uint32)
    check_draw(numbers, starts, None)
    network.check_architecture(architecture)
    params: NDArray[np.float64] = new_result((len(numbers), starts, architecture.parameters))
    shape = _network(architecture)
    call(lib.mf_network_start, shape, int(seed), len(numbers), numbers, starts, params)
    return params


@traceable
def train_network(
    architecture: Architecture,
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    start: ArrayLike,
    training: Training = DEFAULT_TRAINING,
    *,
    solver: str = "lm",
    scaling: Scaling | None = None,
    roles: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    history: int = 0,
    system: str = "auto",
    mixed: bool = False,
    count_parameters: bool = False,
    lanes: int | None = None,
    curvature_weights: ArrayLike | None = None,
) -> TrainedNetworks:
    start, weights = np.asarray(start), np.asarray(weights)
    params = dense(start, np.float64).copy()
    data, _table = _data(architecture, x, y, weights, params, scaling, roles)
    network.system_order(architecture, weights.shape[1], solver, system)
    kept = None if mask is None else dense(np.asarray(mask) != 0, np.uint8)
    if kept is not None:
        check_shape("mask", kept, params.shape)
    if curvature_weights is not None:
        curvature_weights = dense(curvature_weights, np.float64)
        network.check_curvature_weights(curvature_weights, weights, solver, system)
    single = start.dtype == np.float32
    settings = _settings(training, len(params))
    trainer = Struct(
        "mf_trainer",
        solver=network.SOLVERS.index(solver),
        system=network.SYSTEMS.index(system),
        precision=lib.MF_FLOAT32 if single else lib.MF_MIXED if mixed else lib.MF_FLOAT64,
        settings=ffi.from_buffer("mf_training[]", settings),
        settings_batched=len(settings) != 1,
        mask=kept,
        history_length=history,
        count_parameters=count_parameters,
        curvature_weights=curvature_weights,
    )
    outcomes = np.empty(len(params), _record("mf_network_outcome"))
    curves = np.empty((len(params), history, len(Role)))
    written = ffi.from_buffer("mf_network_outcome[]", outcomes)
    call(lib.mf_network_train, _network(architecture), data, trainer, params, written, curves)
    fields = [params, *(outcomes[name] for name in TrainedNetworks._fields[1:-1]), curves]
    real = np.float32 if single else np.float64
    return TrainedNetworks(*(dense(a, real if a.dtype.kind == "f" else a.dtype) for a in fields))


@traceable
def network_outputs(
    architecture: Architecture,
    params: ArrayLike,
    x: ArrayLike,
    scaling: Scaling | None = None,
    raw: bool = False,
) -> NDArray[np.float64]:
    params, x = dense(params, np.float64), dense(x, np.float64)
    batch, columns = network.check_params(architecture, params), architecture.sizes[0]
    rows = query_rows(x, batch, columns)
    inputs = Struct("mf_table", batch=batch, rows=rows, columns=columns, x_batched=x.ndim == 3, x=x)
    data = Struct("mf_network_data", table=inputs, **_scaling(scaling, batch, columns))
    outputs: NDArray[np.float64] = new_result((batch, rows, architecture.sizes[-1]))
    call(lib.mf_network_outputs, _network(architecture), data, params, raw, outputs)
    return outputs


@traceable
def network_normal_equations(
    architecture: Architecture,
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    params: ArrayLike,
    scaling: Scaling | None = None,
) -> NormalEquations:
    params = dense(params, np.float64)
    data, _table = _data(architecture, x, y, np.asarray(weights), params, scaling, None)
    batch, count = params.shape
    result = NormalEquations(*map(new_result, [(batch,), (batch, count), (batch, count, count)]))
    call(lib.mf_network_normal_equations, _network(architecture), data, params, *result)
    return result


@traceable
def elimination_penalty(weights: ArrayLike, strength: ArrayLike, scale: ArrayLike) -> Penalty:
    weights = dense(weights, np.float64)
    batch, count = network.check_weight_rows(weights)
    result = Penalty(np.empty(batch), *np.empty((2, batch, count)))
    strengths, scales = _each("strength", strength, batch), _each("scale", scale, batch)
    call(lib.mf_elimination_penalty, batch, count, weights, strengths, scales, *result)
    return result


@traceable
def prune_network(architecture: Architecture, params: ArrayLike, threshold: ArrayLike) -> Pruned:
    params = dense(params, np.float64).copy()
    batch = network.check_params(architecture, params)
    mask = np.empty(params.shape, np.uint8)
    thresholds = _each("threshold", threshold, batch)
    call(lib.mf_network_prune, _network(architecture), batch, thresholds, params, mask)
    return Pruned(params, mask.view(np.bool_))


def _each(name: str, value: ArrayLike, batch: int) -> NDArray[np.float64]:
    check_shape(name, np.asarray(value), (), (batch,))
    return dense(np.broadcast_to(value, batch), np.float64)


def _network(architecture: Architecture) -> Struct:
    return Struct(
        "mf_network",
        layers=len(architecture.sizes) - 1,
        sizes=dense(architecture.sizes, np.int32),
        activation=network.ACTIVATIONS.index(architecture.activation),
        output=network.OUTPUTS.index(architecture.output),
    )


def _scaling(scaling: Scaling | None, batch: int, columns: int) -> dict[str, Any]:
    if scaling is None:
        return {}
    scaling = Scaling(*(dense(values, np.float64) for values in scaling))
    network.check_scaling(scaling, batch, columns)
    return scaling._asdict()


def _data(
    architecture: Architecture,
    x: ArrayLike,
    y: ArrayLike,
    weights: NDArray[Any],
    params: NDArray[np.float64],
    scaling: Scaling | None,
    roles: ArrayLike | None,
) -> tuple[Struct, Struct]:
    """An `mf_network_data`, and the table that it points to, which must outlive the call."""
    x, y = np.asarray(x), np.asarray(y)
    roles = None if roles is None else np.asarray(roles)
    shape = network.check_problem(architecture, x, y, weights, params, None, roles)
    labelled = network.has_labels(y)
    rows, _ = table(x, y if labelled else None, weights, max(architecture.sizes[-1], 2))
    data = Struct(
        "mf_network_data",
        table=rows,
        targets=None if labelled else dense(y, np.float64),
        targets_batched=y.ndim == 3,
        roles=None if roles is None else dense(roles, np.uint8),
        **_scaling(scaling, shape.batch, shape.columns),
    )
    return data, rows


@cache
def _record(name: str) -> np.dtype[Any]:
    """The NumPy record with the layout of a struct of numbers in the header."""
    fields: list[Any] = []
    for key, field in ffi.typeof(name).fields:
        kind = field.type
        item, shape = (kind.item, (kind.length,)) if kind.kind == "array" else (kind, ())
        fields.append((key, item.cname.removesuffix("_t"), shape))
    return np.dtype(fields, align=True)


def _settings(training: Training, batch: int) -> NDArray[Any]:
    training = Training(*(v if isinstance(v, int | float) else np.asarray(v) for v in training))
    network.check_training(training, batch)
    batched = any(getattr(value, "ndim", 0) for value in training)
    settings = np.empty(batch if batched else 1, _record("mf_training"))
    for name, value in training._asdict().items():
        settings[name] = value
    return settings
