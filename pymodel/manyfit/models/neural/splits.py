"""Dividing each replicate's rows into training, validation and test rows."""

import numpy as np

from manyfit.base.batch import Batch
from manyfit.engine.inner import inner_ranks
from manyfit_kernels import Backend, Purpose
from manyfit_kernels.network import Role
from manyfit_kernels.shapes import Array


def split_roles(
    kernels: Backend, batch: Batch, validation: float, test: float, *, stratify: bool
) -> Array:
    """Each row's Role, (B, n). Copies of a row share a role, and some row always trains."""
    ranks = inner_ranks(kernels, batch, Purpose.VALIDATION, stratify=stratify)
    return kernels.compile(_roles_by_rank)(ranks, validation, test)


def _roles_by_rank(ranks: Array, validation: float, test: float) -> Array:
    xp = ranks.__array_namespace__()
    ranks = ranks.astype(np.int64)
    units = xp.maximum(ranks.max(axis=1, keepdims=True) + 1, 1)
    tested, validated = (xp.floor(share * units + 0.5).astype(int) for share in (test, validation))
    held = xp.minimum(tested + validated, units - 1)
    is_held, place = _spread(ranks, held, units)
    is_tested, _ = _spread(place, xp.minimum(tested, held), xp.maximum(held, 1))
    roles = xp.where(is_tested, int(Role.TEST), int(Role.VALIDATION)) * (is_held & (ranks >= 0))
    return roles.astype(np.uint8)


def _spread(places: Array, count: Array, total: Array) -> tuple[Array, Array]:
    """Pick `count` evenly spaced places of `total`: which are picked, and how many came before."""
    before, after = ((at * count + total // 2) // total for at in (places, places + 1))
    return after > before, before


def training_weights(batch: Batch, roles: Array | None) -> Array:
    return batch.weights if roles is None else batch.weights * (roles == int(Role.TRAINING))


def total_weight(weights: Array) -> Array:
    """Each replicate's sum of `weights`, or 1 if it has none, so that it can be divided by."""
    total = weights.sum(axis=1, dtype=np.float64)
    return total + (total == 0)
