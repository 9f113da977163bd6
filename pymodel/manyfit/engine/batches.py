"""Refitting a batch whose replicates differ in kind."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from manyfit.base.arrays import choose, compiled_on_device, namespace
from manyfit.base.batch import Batch, take_replicates
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array

R = TypeVar("R", bound=NamedTuple)  # a NamedTuple of arrays with a leading B, or None


def refit_by_kind(
    kernels: Backend, batch: Batch, kinds: Array, refit: Callable[[Batch, int], R], count: int = 2
) -> R:
    """Call `refit(part, kind)` on the replicates of each kind, and put the results together.

    `kinds` (B,) are whole numbers below `count`. Only which of them occur is read from a device.
    """
    first, *others = kinds_present(kinds, count)
    if not others:
        return refit(batch, first)
    if kernels.compiles:
        # Every part keeps the batch's shape, so that nothing is compiled for its size.
        found = refit(_all_of_kind(kernels, batch, kinds, first), first)
        for kind in others:
            part = refit(_all_of_kind(kernels, batch, kinds, kind), kind)
            found = kernels.compile(_merged)(kinds, kind, part, found)
        return found
    members = {kind: np.flatnonzero(kinds == kind) for kind in (first, *others)}
    parts = [refit(take_replicates(batch, which), kind) for kind, which in members.items()]
    order = np.concatenate(list(members.values())).argsort()
    fields = zip(*parts, strict=True)
    return parts[0]._make(None if f[0] is None else np.concatenate(f)[order] for f in fields)


def kinds_present(kinds: Array, count: int) -> list[int]:
    """Those of the whole numbers below `count` that occur, by reading a flag for each."""
    return list(np.flatnonzero(np.asarray(_occurs(kinds, count))).tolist())


@compiled_on_device("count")
def _occurs(kinds: Array, count: int) -> Array:
    return (kinds == namespace(kinds).arange(count)[:, None]).any(axis=1)


def _all_of_kind(kernels: Backend, batch: Batch, kinds: Array, kind: int) -> Batch:
    """The replicates of any other kind take the weights of the first of this kind."""
    weights = kernels.compile(_standing_in)(batch.weights, kinds, kind)
    return replace(batch, weights=weights).knowing(batch.least_weight)


def _standing_in(weights: Array, kinds: Array, kind: int) -> Array:
    return choose(kinds == kind, weights, weights[(kinds == kind).argmax()][None])


def _merged(kinds: Array, kind: int, part: R, rest: R) -> R:
    pairs = zip(part, rest, strict=True)
    return part._make(None if a is None else choose(kinds == kind, a, b) for a, b in pairs)
