"""The caller's residual as a program and the arrays that it reads, captured ones included.

With every array an operand, `vmap` can batch them and derivatives can reach them. And since each
call traces anew, a compiled solver is reused without ever fitting data that have since changed.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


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

    def call(params: Any, data: list[Array]) -> Any:
        traced = iter(data)
        given = [next(traced) if _is_data(leaf) else leaf for leaf in leaves]
        return as_reals(residual(params, *jax.tree.unflatten(structure, given)))

    closed, result = jax.make_jaxpr(call, return_shape=True)(start, data)
    shapes, result_structure = jax.tree.flatten(result)
    functions = [residual, *filter(callable, leaves)]
    ids = tuple(function if inspect.ismethod(function) else id(function) for function in functions)
    program = Program(str(closed.jaxpr), ids, result_structure, (*shapes,), functions, closed.jaxpr)
    return program, (list(closed.consts), data)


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
