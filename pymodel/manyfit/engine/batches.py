"""Refitting a batch whose replicates differ in kind."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Batch, Outcome, take_replicates
from manyfit_kernels import Backend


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
    return Outcome._make(None if each is None else each[order] for each in Outcome.joined(parts))
