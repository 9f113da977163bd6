"""What `vmap` means for a C kernel: the mapped calls become more replicates of a single call.

The kernels fill their vectors with replicates, so a call for each would be several times slower.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from manyfit_kernels.network import has_labels
from manyfit_kernels.shapes import Array

# By the names of the kernels' arguments and their fields. These cannot differ between replicates.
_ONE_FOR_ALL = {"seed", "purpose", "strata", "priors", "units", "ddof", "regularise", "standardize"}
_ONE_FOR_ALL |= {"costs", "reject", "columns", "order"}
# The results of these kernels do not lead with one axis of independent replicates.
_NEVER_JOINED = {"row_totals", "relabel_discriminants"}
# `damped_update` takes one problem with these ranks, but a batch cannot share them.
_NEVER_SHARED = {"jacobian": 2, "residuals": 1, "weights": 1}


class Input(NamedTuple):
    """An array, or a traced number, among a kernel's arguments."""

    name: str
    shape: tuple[int, ...]  # without the axes that `vmap` adds
    has_replicates: bool  # as its leading axis
    may_differ: bool  # between the replicates of one call


def describe(kernel: str, name: str, array: Array) -> Input:
    ranks_of_one = {"x": 2, "targets": 2, "y": 1 if has_labels(array) else 2, **_NEVER_SHARED}
    rank_of_one = 1 if (kernel, name) == ("damped_update", "scale") else ranks_of_one.get(name, 0)
    may_differ = name not in _ONE_FOR_ALL and kernel not in _NEVER_JOINED
    return Input(name, array.shape, may_differ and array.ndim > rank_of_one, may_differ)


def over_mapped_axes(
    kernel: Callable[[list[Array]], list[Array]],
    inputs: list[Input],
    arrays: list[Array],
    result_shapes: list[tuple[int, ...]],
) -> list[Array]:
    """Run `kernel` on arrays that may lead with the axes of `vmap`, of size 1 where not mapped."""
    pairs = list(zip(inputs, arrays, strict=True))
    grid = np.broadcast_shapes(*(_mapped_axes(*pair) for pair in pairs))
    if not grid:
        return kernel(arrays)
    if 0 in grid:
        return [np.empty(grid + shape) for shape in result_shapes]
    batch = next((one.shape[0] for one in inputs if one.has_replicates), 1)
    if all(_can_join(*pair, math.prod(grid) * batch) for pair in pairs):
        found = kernel([_joined(*pair, grid, batch) for pair in pairs])
    else:
        spread = [np.broadcast_to(array, grid + one.shape) for one, array in pairs]
        calls = [kernel([array[(*cell, ...)] for array in spread]) for cell in np.ndindex(grid)]
        found = [np.stack(parts) for parts in zip(*calls, strict=True)]
    return [array.reshape(grid + shape) for array, shape in zip(found, result_shapes, strict=True)]


def _mapped_axes(one: Input, array: Array) -> tuple[int, ...]:
    return tuple(array.shape[: array.ndim - len(one.shape)])


def _stays_shared(one: Input, array: Array) -> bool:
    is_mapped = math.prod(_mapped_axes(one, array)) > 1
    return not (is_mapped or one.has_replicates or one.name in _NEVER_SHARED)


def _can_join(one: Input, array: Array, replicates: int) -> bool:
    """False if the replicates cannot differ in this input, or would each need a copy of a table."""
    copies_table = one.name == "x" and math.prod(array.shape[:-2]) < replicates
    return _stays_shared(one, array) or (one.may_differ and not copies_table)


def _joined(one: Input, array: Array, grid: tuple[int, ...], batch: int) -> Array:
    if _stays_shared(one, array):
        return array.reshape(one.shape)
    each = one.shape[1:] if one.has_replicates else one.shape
    rows = array.reshape(*_mapped_axes(one, array), batch if one.has_replicates else 1, *each)
    return np.broadcast_to(rows, (*grid, batch, *each)).reshape(math.prod(grid) * batch, *each)
