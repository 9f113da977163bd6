"""A NumPy function of some parameters, written down as steps that the C solver can run by itself.

The function is called once, with a `_Symbol` in place of each parameter. Each element-wise
operation on a symbol adds a step. Anything else, such as a branch or a sum, gives no formula.
"""

from collections.abc import Callable
from math import log
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from manyfit_kernels.c.library import lib

Reals = NDArray[np.float64]
_MOST_STEPS = 2000


class Formula(NamedTuple):
    """As in `mf_formula`."""

    program: NDArray[np.int32]  # (steps, 3)
    numbers: Reals
    own: Reals | None = None  # (problems, columns, rows)


def trace(function: Callable[..., Any], x: Reals, parameters: int, own: bool) -> Formula | None:
    """The steps of ``function(x, *params)``, for x of shape (rows,) or (columns, rows).

    With `own`, each problem will have an x of that shape. A function can treat a symbol otherwise
    than a number without this noticing, so the caller must compare the two at some point.
    """
    tape = _Tape(parameters, x.shape[-1])
    given: Any = x.copy()
    if own:
        columns = tuple(tape.step(lib.MF_OWN, j, 0, True) for j in range(x.size // tape.rows))
        given = columns if x.ndim == 2 else columns[0]
    try:
        with np.errstate(all="ignore"):
            result = function(given, *(_Symbol(tape, j, False) for j in range(parameters)))
        if not isinstance(result, _Symbol):
            return None
        if result.node != parameters + len(tape.program) - 1 or not tape.program:
            tape.apply(lib.MF_MULTIPLY, result, 1)
    except Exception:  # An error that is the function's own recurs when it is given numbers.
        return None
    if tape.is_spoilt:
        return None
    return Formula(np.array(tape.program, np.int32), np.concatenate([[], *tape.numbers]))


class _Tape:
    def __init__(self, parameters: int, rows: int) -> None:
        self.parameters, self.rows = parameters, rows
        self.program: list[tuple[int, int, int]] = []
        self.numbers: list[Reals] = []
        self.count, self.is_spoilt = 0, False

    def refuse(self) -> NoReturn:
        self.is_spoilt = True  # The function may catch the error, and go another way.
        raise TypeError("a formula cannot do this")

    def step(self, operation: int, first: int, second: int, by_row: bool) -> "_Symbol":
        if len(self.program) == _MOST_STEPS:
            self.refuse()
        self.program.append((operation, first, second))
        return _Symbol(self, self.parameters + len(self.program) - 1, by_row)

    def symbol(self, value: Any) -> "_Symbol":
        if isinstance(value, _Symbol):
            return value if value.tape is self else self.refuse()
        if not (type(value) is np.ndarray or isinstance(value, int | float | np.generic)):
            self.refuse()
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or array.shape not in ((), (1,), (self.rows,)):
            self.refuse()
        by_row, self.count = array.size > 1, self.count + array.size
        self.numbers.append(array.astype(np.float64).ravel())
        operation = lib.MF_SHARED if by_row else lib.MF_NUMBER
        result = self.step(operation, self.count - array.size, 0, by_row)
        result.is_truth = array.dtype.kind == "b"
        return result

    def apply(self, operation: int, *operands: Any) -> "_Symbol":
        symbols = [self.symbol(operand) for operand in operands]
        first, second = symbols[0], symbols[-1]
        are_truths = first.is_truth and second.is_truth
        if are_truths and operation == lib.MF_ADD:
            self.refuse()  # NumPy's sum of two truth values is their "or".
        result = self.step(operation, first.node, second.node, first.by_row or second.by_row)
        result.is_truth = are_truths or operation in (lib.MF_LESS, lib.MF_LESS_EQUAL)
        return result


class _Symbol(NDArrayOperatorsMixin):
    def __init__(self, tape: _Tape, node: int, by_row: bool) -> None:
        self.tape, self.node, self.by_row, self.is_truth = tape, node, by_row, False

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        (out,), name = options.pop("out", (None,))[:1], ufunc.__name__
        if method != "__call__" or options or not (out is None or out is inputs[0]):
            self.tape.refuse()
        if name in _OPERATIONS:
            result = self.tape.apply(_OPERATIONS[name], *inputs)
        else:
            result = self._rewrite(name, inputs)
        if isinstance(out, _Symbol) and out.by_row:  # As with an array, its other names see this.
            out.node, out.is_truth = result.node, result.is_truth
            return out
        return result

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if options or len(args) != 3 or function not in (np.where, np.clip):
            self.tape.refuse()
        return self._rewrite(function.__name__, args)

    def _rewrite(self, name: str, inputs: Any) -> Any:
        if name not in _REWRITES:
            self.tape.refuse()
        return _REWRITES[name](self.tape, *inputs)

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        self.tape.refuse()

    __array__ = __bool__ = __float__ = __index__ = __len__ = __getitem__ = __setitem__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("__"):
            self.tape.is_spoilt = True
        raise AttributeError(name)


def _power(tape: _Tape, base: Any, exponent: Any) -> Any:
    """The usual constants need no logarithm."""
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return _POWERS[exponent](base)
    if isinstance(base, int | float) and 0 < base < np.inf:
        return np.exp(exponent * log(base))
    return tape.apply(lib.MF_POWER, base, exponent)


def _where(tape: _Tape, condition: Any, yes: Any, no: Any) -> Any:
    condition = tape.symbol(condition)
    opposite = 1 - tape.apply(lib.MF_KEEP, 1, condition)
    return tape.apply(lib.MF_KEEP, yes, condition) + tape.apply(lib.MF_KEEP, no, opposite)


def _both(tape: _Tape, first: Any, second: Any) -> Any:
    return tape.apply(lib.MF_LESS, 0, tape.apply(lib.MF_MULTIPLY, first, second))


_OPERATIONS: dict[str, int] = {
    name: getattr(lib, f"MF_{name.upper()}")
    for names in (
        ("add", "subtract", "multiply", "divide", "maximum", "less", "less_equal", "exp", "log"),
        ("sqrt", "tanh", "expm1", "log1p", "sin", "cos", "arctan", "erf", "erfc"),
    )
    for name in names
}
_POWERS: dict[float, Callable[[Any], Any]] = {
    -2: lambda a: 1 / (a * a),
    -1: lambda a: 1 / a,
    0.5: np.sqrt,
    2: lambda a: a * a,
    3: lambda a: a * a * a,
    4: lambda a: np.square(a * a),
}
_REWRITES: dict[str, Callable[..., Any]] = {
    "power": _power,
    "where": _where,
    "bitwise_and": _both,
    "clip": lambda tape, a, low, high: np.minimum(np.maximum(tape.symbol(a), low), high),
    "minimum": lambda tape, a, b: -np.maximum(-tape.symbol(a), -tape.symbol(b)),
    "greater": lambda tape, a, b: tape.apply(lib.MF_LESS, b, a),
    "greater_equal": lambda tape, a, b: tape.apply(lib.MF_LESS_EQUAL, b, a),
    "positive": lambda tape, a: a * 1,
    "negative": lambda tape, a: a * -1,
    "absolute": lambda tape, a: np.maximum(a, -a),
    "square": lambda tape, a: a * a,
    "reciprocal": lambda tape, a: 1 / a,
    "exp2": lambda tape, a: np.exp(a * log(2)),
    "log2": lambda tape, a: np.log(a) / log(2),
    "log10": lambda tape, a: np.log(a) / log(10),
    "expit": lambda tape, a: 1 / (1 + np.exp(-a)),
    "ndtr": lambda tape, a: 0.5 * tape.apply(lib.MF_ERFC, a * -(0.5**0.5)),
}
