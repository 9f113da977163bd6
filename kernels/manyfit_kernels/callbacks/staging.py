"""A call of a C kernel as one operation of a JAX program.

The kernel's JAX twin is traced, but never compiled. It checks the shapes and gives the results'
types, so that either twin can take the other's place in a program.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from manyfit_kernels import jax as twins
from manyfit_kernels.callbacks.mapping import describe, over_mapped_axes
from manyfit_kernels.callbacks.transport import call_host
from manyfit_kernels.network import Architecture
from manyfit_kernels.runtime import P, T
from manyfit_kernels.shapes import Array


def holds_tracer(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def stage(kernel: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Add a call of `kernel` to the program that is being traced."""
    name, arguments = kernel.__name__, inspect.signature(kernel).bind(*args, **kwargs).arguments
    paths, layout = jax.tree.flatten_with_path(arguments, _is_one_value)
    fields = [jax.tree_util.keystr(path[-1:], simple=True) for path, _ in paths]
    values = [_adopt(value) for _, value in paths]
    # Arrays that are not traced stay on the host, in their own precision.
    traced = [at for at, value in enumerate(values) if holds_tracer(value)]
    constant = [at for at, value in enumerate(values) if isinstance(value, np.ndarray)]
    places = traced + constant
    tracers, constants = ([values[at] for at in some] for some in (traced, constant))
    inputs = [describe(name, fields[at], values[at]) for at in places]
    # The compiled program keeps the functions below, so they must not refer to a tracer.
    options = {at: value for at, value in enumerate(values) if at not in places}

    def call(function: Callable[..., T], arrays: list[Array]) -> T:
        leaves = options | dict(zip(places, arrays, strict=True))
        return function(**jax.tree.unflatten(layout, (leaves[at] for at in sorted(leaves))))

    twin = getattr(twins, name)
    kinds, result_layout = jax.tree.flatten(
        jax.eval_shape(lambda given: call(twin, given + constants), tracers)
    )

    def run_kernel(arrays: list[Array]) -> list[Array]:
        return jax.tree.leaves(call(kernel, arrays))

    def on_host(given: list[Array]) -> list[Array]:
        shapes = [kind.shape for kind in kinds]
        return over_mapped_axes(run_kernel, inputs, given + constants, shapes)

    operation = jax.custom_jvp(lambda given: call_host(on_host, kinds, given))
    operation.defjvp(partial(_refuse_derivative, name))
    result: T = jax.tree.unflatten(result_layout, operation(tracers))
    return result


def _is_one_value(value: object) -> bool:
    """Named tuples of arrays are taken apart, but a plain sequence is an array."""
    return type(value) in (list, tuple, Architecture)


def _adopt(value: Array) -> Array:
    """An array as a tracer, or as a copy that the caller cannot change under the program."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Architecture | str | int | float):
        return value
    return jnp.asarray(value) if holds_tracer(value) else np.array(value)


def _refuse_derivative(name: str, primals: object, tangents: object) -> NoReturn:
    raise TypeError(
        f"the C kernel {name} has no derivative; use the JAX kernels, "
        "or pass its arguments through jax.lax.stop_gradient"
    )
