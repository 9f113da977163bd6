"""A network's damped Gauss-Newton step, without a Jacobian, in its primal or its dual form."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from numpy.typing import NDArray

from manyfit_kernels.jax.arrays import dot
from manyfit_kernels.jax.layers import Linearised, Rows, gather_gradient, linearise
from manyfit_kernels.jax.slices import sum_over_blocks
from manyfit_kernels.network import Architecture


class System(NamedTuple):
    """(Gauss-Newton matrix + diag(pull) + damping) step = -gradient, over the free parameters."""

    params: Array
    gradient: Array  # the penalty's part of it is pull * params
    pull: Array
    is_free: Array
    damping: Array


class Dual(NamedTuple):
    linearised: Linearised
    table_gram: Array  # (n, n) of the first layer's inputs, without the 1
    # Whether the system's diagonal adds one value to all of a layer's weights and one to all its
    # biases, so that its units share a Gram matrix. None tests for that at each step.
    even_diagonal: bool | None


def _pair_products(first: Array, second: Array, ordered: bool) -> Array:
    """Products (pairs, n) of the distinct pairs of first (a, n) with second (b, n)."""
    if not ordered:
        return (first[:, None] * second).reshape(-1, first.shape[1])
    i, j = (members.astype(np.int32) for members in np.triu_indices(len(first)))
    return _take(first, i) * _take(second, j)


def _pair_places(first: int, second: int, ordered: bool) -> NDArray[np.int32]:
    """Every (first, second)'s place among those products."""
    if not ordered:
        return np.arange(first * second, dtype=np.int32).reshape(first, second)
    i, j = np.triu_indices(first)
    places = np.empty((first, second), np.int32)
    places[i, j] = places[j, i] = np.arange(len(i))
    return places


def _take(values: Array, places: Array | NDArray[np.int32]) -> Array:
    return values.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def gauss_newton_matrix(architecture: Architecture, params: Array, rows: Rows) -> Array:
    """G[(u, i), (v, j)] is the sum over rows of (root_u . root_v) input_i input_j.

    So each pair of layers is one product, pairs of units by pairs of inputs, and within a layer
    only pairs in order are needed of either.
    """
    shapes = architecture.shapes
    layer_pairs = list(combinations_with_replacement(range(len(shapes)), 2))

    def sums(some: Rows) -> Array:
        inputs, roots, _ = linearise(architecture, params, some)

        def product(a: int, b: int) -> Array:
            def term(r: Array | int) -> Array:
                return _pair_products(roots[a][:, r].T, roots[b][:, r].T, a == b)

            # As one reduction, XLA would store all the terms.
            count = architecture.residuals
            unit_pairs = lax.fori_loop(1, count, lambda r, s: s + term(r), term(0), unroll=8)
            return dot(unit_pairs, _pair_products(inputs[a].T, inputs[b].T, a == b).T)

        return jnp.concatenate([product(a, b).ravel() for a, b in layer_pairs])

    units, widths = map(sum, zip(*shapes, strict=True))
    distinct = sum_over_blocks(sums, rows, (architecture.residuals * units**2 + widths**2) // 2)
    return _take(distinct, _entry_places(shapes, layer_pairs))


def _entry_places(shapes: Sequence[tuple[int, int]], layer_pairs: list[tuple[int, int]]) -> Array:
    """Where each entry of the matrix lies among the distinct sums, (P, P).

    One gather is several times quicker than transposing and joining blocks. A place is one term
    for the row's unit plus one for its input, so only those terms are compiled in as constants.
    """
    by_unit, by_input, start = {}, {}, 0
    for a, b in layer_pairs:
        units, inputs = (
            _pair_places(*sizes, a == b) for sizes in zip(shapes[a], shapes[b], strict=True)
        )
        width = int(inputs.max()) + 1
        by_unit[a, b], by_input[a, b] = start + units * width, inputs
        by_unit[b, a], by_input[b, a] = by_unit[a, b].T, inputs.T
        start += (int(units.max()) + 1) * width

    def rows_of(a: int) -> Array:
        units = np.hstack([by_unit[a, b].repeat(width, 1) for b, (_, width) in enumerate(shapes)])
        inputs = np.hstack([np.tile(by_input[a, b], count) for b, (count, _) in enumerate(shapes)])
        return jnp.add(units[:, None], inputs).reshape(-1, units.shape[1])

    return jnp.concatenate([rows_of(a) for a in range(len(shapes))])


def _factor(matrix: Array) -> Array:
    """The lower Cholesky factor, or NaN. Transposing puts a symmetric matrix in LAPACK's order."""
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def _solve(factor: Array, right: Array) -> Array:
    half = solve_triangular(factor, right.astype(factor.dtype), lower=True)
    return solve_triangular(factor, half, lower=True, trans="T")


def _primal_matrix(matrix: Array, system: System) -> Array:
    diagonal = jnp.where(system.is_free, system.pull + system.damping, 1).astype(matrix.dtype)
    matrix = jnp.where(system.is_free[:, None] & system.is_free, matrix, 0)
    return matrix + jnp.where(jnp.eye(len(matrix), dtype=bool), diagonal, 0)


def _dual_matrix(architecture: Architecture, dual: Dual, inverse: Array) -> Array:
    """I + J diag(inverse) J': each unit adds (root root') times a Gram matrix of its inputs."""
    rows, residuals = dual.linearised.residuals.shape

    def term(roots: Array, gram: Array) -> Array:
        products = dot(roots, roots.T).reshape(residuals, rows, residuals, rows)
        return (products * gram[:, None, :]).reshape(len(roots), len(roots))

    def add_layer(total: Array, first: bool, inputs: Array, roots: Array, own: Array) -> Array:
        roots = roots.transpose(1, 0, 2).reshape(residuals * rows, -1)

        def all_units() -> Array:
            gram = dual.table_gram if first else dot(inputs[:, :-1], inputs[:, :-1].T)
            return total + term(roots, own[0, 0] * gram + own[0, -1])

        def add_unit(u: Array, sums: Array) -> Array:
            return sums + term(roots[:, u, None], dot(inputs * own[u], inputs.T))

        def unit_by_unit() -> Array:
            return jnp.asarray(lax.fori_loop(0, len(own), add_unit, total))

        if dual.even_diagonal is not None:
            return all_units() if dual.even_diagonal else unit_by_unit()
        even = (own[:, :-1] == own[0, 0]).all() & (own[:, -1] == own[0, -1]).all()
        summed: Array = lax.cond(even, all_units, unit_by_unit)
        return summed

    total = jnp.diag(jnp.ones_like(inverse, shape=rows * residuals))
    for at, layer in enumerate(
        zip(*dual.linearised[:2], architecture.layers(inverse), strict=True)
    ):
        total = add_layer(total, at == 0, *layer)
    return total


def _inverse_diagonal(system: System) -> Array:
    return jnp.where(system.is_free, 1 / (system.pull + system.damping), 0)


def damped_step(architecture: Architecture, curvature: Array | Dual, system: System) -> Array:
    """NaN if the system is not positive definite.

    With L the diagonal that penalty and damping add, and q the penalty's gradient, the dual form
    is -L^-1 (q + J' (I + J L^-1 J')^-1 (residuals - J L^-1 q)).
    """
    if not isinstance(curvature, Dual):
        step = _solve(_factor(_primal_matrix(curvature, system)), -system.gradient)
        return step.astype(system.params.dtype)
    inputs, roots, right = curvature.linearised
    inverse, pulled = _inverse_diagonal(system), system.pull * system.params
    for a, root, layer in zip(inputs, roots, architecture.layers(inverse * pulled), strict=True):
        right -= (root * dot(a, layer.T)[:, None, :]).sum(axis=2)
    solution = _solve(_factor(_dual_matrix(architecture, curvature, inverse)), right.T.ravel())
    by_row = solution.reshape(right.T.shape).T[:, :, None]
    return -inverse * (pulled + gather_gradient(inputs, [(r * by_row).sum(axis=1) for r in roots]))


def effective_parameters(
    architecture: Architecture, curvature: Array | Dual, system: System
) -> Array:
    """In either form the system is A = G + D with D diagonal, and this is order - tr(D A^-1)."""
    if isinstance(curvature, Dual):
        matrix = _dual_matrix(architecture, curvature, _inverse_diagonal(system))
        diagonal = jnp.ones(len(matrix), matrix.dtype)
    else:
        matrix = _primal_matrix(curvature, system)
        diagonal = jnp.where(system.is_free, system.pull + system.damping, 1)
    inverse = solve_triangular(
        _factor(matrix), jnp.eye(len(matrix), dtype=matrix.dtype), lower=True
    )
    return len(matrix) - (jnp.square(inverse).sum(axis=0) * diagonal).sum()
