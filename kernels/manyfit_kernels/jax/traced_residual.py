"""The caller's residual as a program and the arrays that it reads, captured ones included.

With every array an operand, `vmap` can batch them and derivatives can reach them. And since each
call traces anew, a compiled solver is reused without ever fitting data that have since changed.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from manyfit_kernels.nonlinear import check_integer_arithmetic, unmasked


@dataclass(frozen=True)
class Program:
    """Hashable, so that `jit` can tell when it has compiled the same one."""

    text: str
    # Their identities stand for what the text leaves out, such as a custom derivative.
    function_ids: tuple[Any, ...]
    structure: Any  # of the residuals
    shapes: tuple[jax.ShapeDtypeStruct, ...]
    functions: list[Any] = field(compare=False)  # kept, so that no other takes their identities
    jaxpr: Any = field(compare=False)

    def __call__(self, params: Any, operands: Any) -> list[Array]:
        captured, data = operands
        return list(jax.core.eval_jaxpr(self.jaxpr, captured, *jax.tree.leaves(params), *data))


def trace_residual(residual: Callable[..., Any], start: Any, args: Any) -> tuple[Program, Any]:
    """The program of `residual(start, *args)`, and its operands."""
    leaves, structure = jax.tree.flatten(args)
    # Strings, integers and functions stay as they are, so that the residual may branch on them.
    data = [leaf for leaf in leaves if _is_data(leaf)]

    def call(params: Any, data: Sequence[Any]) -> Any:
        traced = iter(data)
        given = [next(traced) if _is_data(leaf) else leaf for leaf in leaves]
        return as_reals(residual(params, *jax.tree.unflatten(structure, given)))

    closed, result = jax.make_jaxpr(call, return_shape=True)(start, data)
    _check_width(data, residual, closed.consts)
    _check_arithmetic(call, start, data, closed)
    shapes, result_structure = jax.tree.flatten(result)
    functions = [residual, *filter(callable, leaves)]
    ids = tuple(function if inspect.ismethod(function) else id(function) for function in functions)
    program = Program(str(closed.jaxpr), ids, result_structure, (*shapes,), functions, closed.jaxpr)
    return program, (list(closed.consts), data)


def _check_width(data: list[Any], residual: Callable[..., Any], captured: list[Any]) -> None:
    """Without x64, JAX keeps the low 32 bits of an integer and says nothing."""
    # What the trace captured has been cut already, so the originals are sought in the closure.
    cut = [array for array in captured if _is_integer(array)]
    for array in [*data, *(_variables_of(residual, set()) if cut else ())]:
        if not (isinstance(array, np.ndarray | np.generic) and _is_integer(array)):
            continue
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        is_read = any(array is given for given in data) or any(a.shape == array.shape for a in cut)
        if is_read and not np.array_equal(narrow, array):
            raise ValueError(
                f"an array of {array.dtype} holds values that do not fit {narrow.dtype}; "
                "turn jax_enable_x64 on, or convert the array to floating point"
            )


def _variables_of(function: Any, seen: set[Any]) -> Iterator[Any]:
    """What a function reads by name, and what the functions among those read in turn."""
    if inspect.isfunction(function) and function not in seen:
        seen.add(function)
        variables = inspect.getclosurevars(function)
        for value in (*variables.nonlocals.values(), *variables.globals.values()):
            yield from value.values() if isinstance(value, dict) else [value]
            yield from _variables_of(value, seen)


def _check_arithmetic(
    call: Callable[[Any, Sequence[Any]], Any], start: Any, data: list[Any], closed: Any
) -> None:
    """Refuse integers that wrap in the model's own arithmetic, where their values are known."""
    inputs = jax.tree.leaves((start, data, closed.consts))
    known = not any(isinstance(array, jax.core.Tracer) for array in inputs)
    if known and any(map(_computes_on_integers, closed.jaxpr.eqns)):

        def evaluate(given: Sequence[Any]) -> Any:
            with jax.ensure_compile_time_eval():
                return ravel_pytree(call(start, [*map(jnp.asarray, given)]))[0]

        check_integer_arithmetic(evaluate, data, jnp.result_type(float))


def _computes_on_integers(equation: Any) -> bool:
    name = equation.primitive.name
    wraps = name in ("add", "sub", "neg", "mul", "square", "integer_pow", "dot_general", "jit")
    return wraps and any(_is_integer(variable.aval) for variable in equation.outvars)


def _is_integer(array: Any) -> bool:
    return hasattr(array, "dtype") and bool(jnp.issubdtype(array.dtype, jnp.integer))


def unmask(residual: Callable[..., Any], start: Any, args: Any) -> tuple[Any, Array | None]:
    """`args` without masks, and which of the flattened residuals depend on a masked value."""

    def filled(fill: Callable[[Any], Any]) -> Any:
        return jax.tree.map(lambda a: fill(a) if np.ma.isMaskedArray(a) else a, args)

    def undefined(given: Any) -> Array:
        program, operands = trace_residual(residual, start, given)
        return jnp.isnan(ravel_pytree(program(start, operands))[0])

    # A value from the array itself is in the model's domain, so derivatives stay finite.
    plain = filled(lambda array: array.filled(array.max() if array.count() else 1))
    if not any(map(np.ma.is_masked, jax.tree.leaves(args))):
        return plain, None
    holed = filled(lambda array: unmasked(array, np.nan) if array.mask.any() else array.data)
    return plain, undefined(holed) & ~undefined(plain)


def adopt(leaf: Any) -> Any:
    """Another library's array, such as a tensor or a Series, as one that JAX takes."""
    if _is_data(leaf) or not hasattr(leaf, "__array__"):
        return leaf
    return jnp.from_dlpack(leaf) if hasattr(leaf, "__dlpack__") else np.asarray(leaf)


def as_reals(tree: Any) -> Any:
    """Every leaf as an array of one real dtype, at least float32."""
    dtype = jnp.promote_types(jnp.result_type(*jax.tree.leaves(tree), float), jnp.float32)
    if dtype.kind == "c":
        raise TypeError("parameters and residuals must be real; return both parts of a complex one")
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, float | np.ndarray | np.generic | Array)
