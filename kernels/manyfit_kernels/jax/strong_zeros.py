"""Forward derivatives in which zero times infinity is zero.

At a dose of 0, `(dose / ec50) ** slope` does not depend on `ec50`, yet the chain rule multiplies
that zero by the power's infinite slope. The NaN would reach every column of the Jacobian.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Literal, primitives


def value_and_columns(function: Callable[[Array], Array], at: Array) -> tuple[Array, Array]:
    """`function(at)`, (m,), and its derivative in each element of `at`, (P, m)."""
    values, linear = jax.linearize(function, at)
    program = jax.make_jaxpr(linear)(at)
    basis = jnp.zeros_like(at) + jnp.eye(len(at), dtype=at.dtype)
    return values, jax.vmap(lambda direction: _run(program, [direction])[0])(basis)


def _run(program: ClosedJaxpr, inputs: list[Any]) -> list[Any]:
    jaxpr = program.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *inputs], strict=True))

    def read(atoms: Any) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    results: Any
    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive, read(equation.invars)
        if primitive is primitives.jit_p:
            results = _run(equation.params["jaxpr"], operands)
        else:
            with equation.ctx.manager:
                results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
            if primitive in (lax.mul_p, lax.div_p):
                first, second = operands
                vanishes = second == 0 if primitive is lax.mul_p else jnp.isinf(second)
                results = jnp.where(jnp.isnan(results) & ((first == 0) | vanishes), 0, results)
            results = results if primitive.multiple_results else [results]
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)
