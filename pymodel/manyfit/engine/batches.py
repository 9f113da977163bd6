"""Taking some of a batch's replicates, and refitting a batch whose replicates differ in kind."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Batch, Indices, Outcome
from manyfit_kernels import Backend


def take_replicates(batch: Batch, which: Indices) -> Batch:
    """The batch whose replicate i is replicate `which[i]` of `batch`."""
    table = batch.table
    if table.x.ndim == 3 or table.y.ndim == 2:
        x = table.x[which] if table.x.ndim == 3 else table.x
        table = replace(table, x=x, y=table.y[which] if table.y.ndim == 2 else table.y)
    return replace(
        batch,
        table=table,
        weights=np.asarray(batch.weights)[which],
        replicates=batch.replicates[which],
        settings={name: values[which] for name, values in batch.settings.items()},
    ).knowing(batch.least_weight)


def refit_by_kind(
    kernels: Backend,
    batch: Batch,
    kinds: NDArray[np.integer | np.bool_],
    refit: Callable[[Batch, int], Outcome],
) -> Outcome:
    """Call `refit(part, kind)` on the replicates of each kind, and put the outcomes together."""
    present = np.unique(kinds).tolist()
    if len(present) == 1:
        return refit(batch, present[0])
    parts, places = [], []
    for kind in present:
        members = np.flatnonzero(kinds == kind)
        which = np.resize(members, kernels.padded_size(len(members), batch.size))
        parts.append(refit(take_replicates(batch, which), kind))
        places.append(which)
    order = np.unique(np.concatenate(places), return_index=True)[1]
    return Outcome._make(
        None if field[0] is None else np.concatenate(field)[order]
        for field in zip(*parts, strict=True)
    )
