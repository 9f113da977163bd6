"""Least squares on the caller's own model, given as Python functions or as compiled code."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit_kernels.c.library import Struct, call, dense, ffi, lib
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.nonlinear import (
    MAX_ITERATIONS,
    DampedUpdate,
    LeastSquaresFit,
    check_integer_arithmetic,
    check_settings,
    check_update,
    unmasked,
)
from manyfit_kernels.shapes import check_shape

Reals = NDArray[np.float64]


@traceable
def damped_update(
    jacobian: ArrayLike,
    residuals: ArrayLike,
    damping: ArrayLike,
    weights: ArrayLike | None = None,
    scale: ArrayLike | None = None,
) -> DampedUpdate:
    """Solve (J'WJ + damping diag(scale)) step = -J'Wr. The JAX twin gives the shapes."""
    jacobian, residuals, damping = (dense(a, np.float64) for a in (jacobian, residuals, damping))
    weights, scale = (None if a is None else dense(a, np.float64) for a in (weights, scale))
    check_update(jacobian, residuals, damping, weights, scale)
    *batch, rows, parameters = jacobian.shape
    update = DampedUpdate(
        np.empty((*batch, parameters)), np.empty(batch), np.empty(batch, np.int32)
    )
    damping = np.full(batch, damping)
    scale = None if scale is None else np.full(update.step.shape, scale)
    inputs = (jacobian, residuals, weights, damping, scale)
    call(lib.mf_damped_update, damping.size, rows, parameters, *inputs, *update)
    return update


def least_squares(
    residual: Any,
    start: ArrayLike,
    args: Any = (),
    *,
    jacobian: Callable[..., ArrayLike] | None = None,
    batched_args: Sequence[ArrayLike] = (),
    rows: int | None = None,
    weights: ArrayLike | None = None,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    elimination: ArrayLike | None = None,
    elimination_scale: ArrayLike = 1.0,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float | None = None,
) -> LeastSquaresFit:
    """Minimise sum(weights * residual ** 2), as the JAX twin does, for one problem or a batch.

    A leading axis B on `start` (P,), on `weights` (m,) or on each of `batched_args` makes a batch.
    A Python `residual(params, *args, *own)` returns (m,) and `jacobian`, called alike, (m, P);
    `own` is the problem's row of each of `batched_args`.

    Or `residual` is a compiled `mf_residual_fn` (from cffi or ctypes, or its address), which
    writes both and runs without the GIL. It needs `rows`, and its `user` pointer is the one
    array in `args`.
    """
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    start = dense(start, np.float64)
    weights = None if weights is None else dense(unmasked(weights, 0), np.float64)
    own = [array if np.ma.isMaskedArray(array) else np.asarray(array) for array in batched_args]
    batch = _batch_shape(start, weights, own)
    parameters = start.shape[-1]
    check_settings(parameters, max_iterations, tolerance)
    limits = _limits(parameters, bounds, elimination, elimination_scale)
    if rows is None and weights is not None:
        rows = weights.shape[-1]

    model: _Compiled | _Interpreted
    if isinstance(residual, int | ffi.CData | ctypes._CFuncPtr):  # type: ignore[attr-defined]
        if jacobian is not None or own or rows is None:
            raise TypeError("a compiled residual needs rows, and takes no jacobian or batched_args")
        model = _Compiled(residual, args, rows)
        masked = None
    elif jacobian is None:
        raise TypeError("the C backend needs a jacobian function; the JAX backend derives it")
    else:
        model = _Interpreted(residual, jacobian, args, own, parameters)
        starts = np.broadcast_to(start, (*(batch or (1,)), parameters))
        masked = model.survey(starts, (limits["lower"], limits["upper"]), rows)
    if weights is not None:
        check_shape("weights", weights, (*weights.shape[:-1], model.rows))
        weights = dense(np.broadcast_to(weights, (*batch, model.rows)), np.float64)
    if masked is not None:
        weights = np.where(masked, 0.0, 1.0 if weights is None else weights)

    problems = Struct(
        "mf_problems",
        batch=batch[0] if batch else 1,
        rows=model.rows,
        parameters=parameters,
        residual=model.function,
        user=model.user,
        start_batched=start.ndim == 2,
        start=start,
        weights=weights,
        max_iterations=max_iterations,
        tolerance=tolerance or 0.0,
        **limits,
    )
    return _solve(problems, model, batch, parameters)


def _solve(
    problems: Struct, model: "_Compiled | _Interpreted", batch: tuple[int, ...], parameters: int
) -> LeastSquaresFit:
    outputs: dict[str, NDArray[Any]] = {
        "params": np.empty((*batch, parameters)),
        "covariance": np.empty((*batch, parameters, parameters)),
        "rss": np.empty(batch),
        "iterations": np.empty(batch, np.int32),
        "status": np.empty(batch, np.int32),
    }
    try:
        call(lib.mf_least_squares, problems, Struct("mf_solutions", **outputs))
    except CancelledError:
        if model.error is None:
            raise
    if model.error is not None:
        raise model.error
    variances = np.diagonal(outputs["covariance"], axis1=-2, axis2=-1)
    return LeastSquaresFit(standard_errors=np.sqrt(variances), **outputs)


def _batch_shape(start: Reals, weights: Reals | None, own: list[NDArray[Any]]) -> tuple[int, ...]:
    leading = {f"batched_args[{i}]": array.shape[:1] for i, array in enumerate(own)}
    for name, array in (("start", start), ("weights", weights)):
        if array is not None and array.ndim not in (1, 2):
            raise ValueError(f"{name} has shape {array.shape}; expected one axis or two")
        if array is not None and array.ndim == 2:
            leading[name] = array.shape[:1]
    if len(set(leading.values())) > 1 or () in leading.values():
        raise ValueError(f"the batch's size differs between arguments: {leading}")
    return next(iter(leading.values()), ())


def _limits(parameters: int, bounds: Any, strength: Any, scale: Any) -> dict[str, Any]:
    lower, upper = (-np.inf, np.inf) if bounds is None else bounds
    named = {"lower": lower, "upper": upper}
    if strength is not None:
        named |= {"elimination": strength, "elimination_scale": scale}
    for name, value in named.items():
        check_shape(name, dense(value, np.float64), (), (parameters,))
        named[name] = np.full(parameters, value, np.float64)
    if not np.all(named["lower"] <= named["upper"]):
        raise ValueError("each lower bound must be at most its upper bound")
    if not np.all((named.get("elimination", 0) >= 0) & (named.get("elimination_scale", 1) > 0)):
        raise ValueError("elimination must be at least 0, and elimination_scale positive")
    return named


def _nan_under_mask(array: Any) -> Any:
    """A model that drops the mask then fails, where it would have fitted the hidden values."""
    if np.ma.is_masked(array) and array.dtype.kind == "f":
        return np.ma.array(array.filled(np.nan), mask=array.mask)
    return array


class _Compiled:
    error = None

    def __init__(self, function: Any, args: tuple[Any, ...], rows: int) -> None:
        if len(args) > 1 or not all(isinstance(array, np.ndarray) for array in args):
            raise TypeError("args of a compiled residual is at most one array, its user pointer")
        if args and np.ma.is_masked(args[0]):
            raise TypeError("compiled code cannot see a mask; give those rows weights of 0")
        if not isinstance(function, int | ffi.CData):
            function = ctypes.cast(function, ctypes.c_void_p).value or 0
        self.function = ffi.cast("mf_residual_fn", function)
        self.user = ffi.from_buffer(np.require(args[0], None, ["C", "A"])) if args else ffi.NULL
        self.rows = rows


class _Interpreted:
    """Python functions as an `mf_residual_fn`. An exception ends the call, and is kept."""

    def __init__(
        self,
        residual: Callable[..., ArrayLike],
        jacobian: Callable[..., ArrayLike],
        args: tuple[Any, ...],
        own: list[NDArray[Any]],
        parameters: int,
    ) -> None:
        self._residual, self._jacobian = residual, jacobian
        self._args, self._own = [*map(_nan_under_mask, args)], [*map(_nan_under_mask, own)]
        self._parameters = parameters
        self.rows = 0
        self.user = ffi.NULL
        self.error: BaseException | None = None

    @property
    def function(self) -> Any:
        return ffi.callback("mf_residual_fn", self._evaluate, error=1, onerror=self._keep)

    def survey(
        self, starts: Reals, bounds: tuple[Reals, Reals], rows: int | None
    ) -> NDArray[np.bool_] | None:
        """Count the rows, and return those of each problem that are masked at its start."""
        self.rows = rows or 0
        if len(starts) == 0:
            return None

        def at_start(problem: int, arguments: Sequence[Any]) -> Any:
            return self._residual(np.clip(starts[problem], *bounds), *arguments)

        first = at_start(0, self._arguments(0))
        self.rows = np.size(first) if rows is None else rows
        check_shape("the residual", np.asarray(first), (self.rows,))
        # Of a batch, the problems with the extreme integers are the likeliest to overflow.
        suspects = {0}
        for array in self._own:
            if array.dtype.kind in "iu" and array.size:
                suspects |= {int(at) // array[0].size for at in (array.argmin(), array.argmax())}
        for b in suspects:
            check_integer_arithmetic(partial(at_start, b), self._arguments(b), np.float64)
        if not np.ma.isMaskedArray(first):
            return None
        return np.array(
            [np.ma.getmaskarray(at_start(b, self._arguments(b))) for b in range(len(starts))]
        )

    def _arguments(self, problem: int) -> tuple[Any, ...]:
        return (*self._args, *(array[problem] for array in self._own))

    def _evaluate(self, user: Any, problem: int, at: Any, residuals: Any, jacobian: Any) -> int:
        params = np.array(ffi.unpack(at, self._parameters))
        arguments = self._arguments(problem)
        for name, function, shape, target in (
            ("the residual", self._residual, (self.rows,), residuals),
            ("the jacobian", self._jacobian, (self.rows, self._parameters), jacobian),
        ):
            values = dense(unmasked(function(params, *arguments), np.nan), np.float64)
            check_shape(name, values, shape)
            ffi.memmove(target, values, values.nbytes)
        return 0

    def _keep(self, kind: type, error: BaseException, traceback: TracebackType) -> None:
        self.error = error
