"""The caller's model, in Python, compiled or as a formula, as `mf_least_squares` takes it."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit_kernels.c.formula import Formula
from manyfit_kernels.c.library import Struct, dense, ffi
from manyfit_kernels.nonlinear import Vectorized, check_integer_arithmetic, unmasked
from manyfit_kernels.shapes import Array, check_shape

Reals = NDArray[np.float64]

# The values in one call of a vectorized model. NumPy needs many to repay its overhead, yet few
# enough for its temporary arrays to stay in the cache. Compiled code has no such overhead.
_NUMPY_VALUES, _COMPILED_VALUES = 2**15, 2**14


def as_model(
    residual: Any,
    jacobian: Any,
    args: tuple[Any, ...],
    own: list[NDArray[Any]],
    parameters: int,
    rows: int | None,
) -> "Model":
    vectorized = isinstance(residual, Vectorized)
    function = residual.function if vectorized else residual
    if not (jacobian is None or callable(jacobian) or str(jacobian) == "differences"):
        raise TypeError(f"jacobian must be a function, 'differences' or None, not {jacobian!r}")
    if isinstance(function, Formula):
        return _Written(function, jacobian is not None, parameters, rows or 0)
    if isinstance(function, int | ffi.CData | ctypes._CFuncPtr):  # type: ignore[attr-defined]
        if callable(jacobian) or own or rows is None:
            raise TypeError("a compiled residual needs rows, and takes no jacobian or batched_args")
        return _Compiled(function, args, vectorized, jacobian is not None, parameters, rows)
    kind = _Batched if vectorized else _Interpreted
    return kind(function, jacobian if callable(jacobian) else None, args, own, parameters, rows)


class Model:
    """`error` is what the model raised, if that ended the call."""

    def __init__(self, vectorized: bool, differences: bool, parameters: int, rows: int) -> None:
        self._vectorized, self._differences, self._parameters = vectorized, differences, parameters
        self.rows = rows
        self.error: BaseException | None = None

    def survey(self, starts: Reals, bounds: tuple[Any, Any]) -> NDArray[np.bool_] | None:
        """Settle `rows`, and return the rows of each problem that are masked at its start."""
        return None

    def fields(self) -> dict[str, Any]:
        """The model's part of `mf_problems`."""
        name = "batch_residual" if self._vectorized else "residual"
        callback = self._callback(f"mf_{name}_fn")
        return {name: callback, "rows": self.rows, "differences": self._differences}

    def _callback(self, kind: str) -> Any:
        raise NotImplementedError

    def _width(self, values: int) -> int:
        """Whole vectors of problems, and an odd number of them, to spread over the cache's sets."""
        each = max(self.rows, 1) * (self._parameters + 1)
        return 8 * (values // (8 * each) | 1) if each < 2**19 else 1


class _Compiled(Model):
    def __init__(
        self,
        function: Any,
        args: tuple[Any, ...],
        vectorized: bool,
        differences: bool,
        parameters: int,
        rows: int,
    ) -> None:
        super().__init__(vectorized, differences, parameters, rows)
        if len(args) > 1 or not all(isinstance(array, np.ndarray) for array in args):
            raise TypeError("args of a compiled residual is at most one array, its user pointer")
        if args and np.ma.is_masked(args[0]):
            raise TypeError("compiled code cannot see a mask; give those rows weights of 0")
        if not isinstance(function, int | ffi.CData):
            function = ctypes.cast(function, ctypes.c_void_p).value or 0
        self._function = function
        self._user = ffi.from_buffer(np.require(args[0], None, ["C", "A"])) if args else ffi.NULL

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"user": self._user, "width": self._width(_COMPILED_VALUES)}

    def _callback(self, kind: str) -> Any:
        return ffi.cast(kind, self._function)


class _Written(Model):
    def __init__(self, formula: Formula, differences: bool, parameters: int, rows: int) -> None:
        super().__init__(True, differences, parameters, rows)
        self._formula = formula

    def survey(self, starts: Reals, bounds: tuple[Any, Any]) -> None:
        if (own := self._formula.own) is not None:
            check_shape("the formula's own columns", own, (len(starts), own.shape[1], self.rows))

    def fields(self) -> dict[str, Any]:
        program, numbers, own = self._formula
        formula = Struct(
            "mf_formula",
            steps=len(program),
            number_count=len(numbers),
            own_count=0 if own is None else own.shape[1],
            program=program,
            numbers=numbers,
            own=None if own is None else dense(own, np.float64),
        )
        sizes = {"rows": self.rows, "width": self._width(_COMPILED_VALUES)}
        return sizes | {"formula": formula, "differences": self._differences}


class _Interpreted(Model):
    """Python functions of one problem. An exception ends the call, and is kept."""

    def __init__(
        self,
        residual: Callable[..., Array],
        jacobian: Callable[..., Array] | None,
        args: tuple[Any, ...],
        own: list[NDArray[Any]],
        parameters: int,
        rows: int | None,
    ) -> None:
        super().__init__(isinstance(self, _Batched), jacobian is None, parameters, rows or 0)
        self._residual, self._jacobian = residual, jacobian
        self._args, self._own = [*map(_nan_under_mask, args)], [*map(_nan_under_mask, own)]

    def survey(self, starts: Reals, bounds: tuple[Any, Any]) -> NDArray[np.bool_] | None:
        if len(starts) == 0:
            return None

        def at_start(which: Any, arguments: Sequence[Any]) -> Array:
            inside = np.minimum(np.maximum(starts[which], bounds[0]), bounds[1])
            return self._residual(inside.T, *arguments)

        def residuals(problem: int) -> Array:
            which = self._select(problem)
            return at_start(which, self._arguments(which))

        first = residuals(0)
        self.rows = self.rows or np.size(first)
        check_shape("the residual", np.asarray(first), (self.rows, *np.shape(self._select(0))))
        # Of a batch, the problems with the extreme integers are the likeliest to overflow.
        suspects = {0}
        for array in self._own:
            if array.dtype.kind in "iu" and array.size:
                suspects |= {int(at) // array[0].size for at in (array.argmin(), array.argmax())}
        for which in map(self._select, suspects):
            check_integer_arithmetic(partial(at_start, which), self._arguments(which), np.float64)
        if not np.ma.isMaskedArray(first):
            return None
        return np.array([np.ma.getmaskarray(residuals(b)).ravel() for b in range(len(starts))])

    def _select(self, problem: int) -> Any:
        return problem

    def _arguments(self, which: Any) -> tuple[Any, ...]:
        return (*self._args, *[array[which] for array in self._own])

    def _callback(self, kind: str) -> Any:
        return ffi.callback(kind, self._evaluate, error=1, onerror=self._keep)

    def _evaluate(self, user: Any, problem: int, at: Any, *targets: Any) -> int:
        return self._answer(np.array(ffi.unpack(at, self._parameters)), problem, *targets)

    def _answer(self, params: Reals, which: Any, residuals: Any, jacobian: Any) -> int:
        arguments = self._arguments(which)
        for name, function, shape, target in (
            ("the residual", self._residual, (self.rows, *params.shape[1:]), residuals),
            ("the jacobian", self._jacobian, (self.rows, *params.shape), jacobian),
        ):
            if function is not None:
                values = function(params, *arguments)
                if (
                    type(values) is not np.ndarray
                ):  # A small fit feels every call that is made here.
                    values = unmasked(values, np.nan)
                if (values := dense(values, np.float64)).shape != shape:
                    check_shape(name, values, shape)
                ffi.memmove(target, values, values.nbytes)
        return 0

    def _keep(self, kind: type, error: BaseException, traceback: TracebackType) -> None:
        self.error = error


class _Batched(_Interpreted):
    """Python functions of many problems, which lie along the last axis."""

    def fields(self) -> dict[str, Any]:
        return super().fields() | {"width": self._width(_NUMPY_VALUES)}

    def _select(self, problem: int) -> Any:
        return np.array([problem])

    def _arguments(self, which: Any) -> tuple[Any, ...]:
        own = (array[which].transpose(*range(1, array.ndim), 0).copy() for array in self._own)
        return (*self._args, *own)

    def _callback(self, kind: str) -> Any:
        return ffi.callback(kind, self._evaluate_all, error=1, onerror=self._keep)

    def _evaluate_all(self, user: Any, count: int, problems: Any, at: Any, *targets: Any) -> int:
        which = np.frombuffer(ffi.buffer(problems, 8 * count), np.int64)
        params = np.frombuffer(ffi.buffer(at, 8 * count * self._parameters)).reshape(-1, count)
        return self._answer(params.copy(), which, *targets)


def _nan_under_mask(array: Any) -> Any:
    """A model that drops the mask then fails, where it would have fitted the hidden values."""
    if np.ma.is_masked(array) and array.dtype.kind == "f":
        return np.ma.array(array.filled(np.nan), mask=array.mask)
    return array
