"""What passes between evaluation and the models: a table, its replicates, and their outcome."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from manyfit_kernels.shapes import Array

T = TypeVar("T")
Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Table:
    """Checked data on the host. `x` and `y` carry a leading B where replicates differ in them."""

    x: NDArray[np.float64]  # (n, p) or (B, n, p)
    y: NDArray[Any]  # (n,) or (B, n) int32 places in `classes`; float64 targets for a regressor
    classes: NDArray[Any] | None  # (K,) sorted labels; None for a regressor
    groups: NDArray[np.int32] | None = None  # (n,) rows that an inner split must keep together
    feature_names: tuple[str, ...] | None = None
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def rows(self) -> int:
        return int(self.x.shape[-2])

    @property
    def columns(self) -> int:
        return int(self.x.shape[-1])

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    def derived(self, compute: Callable[["Table"], T]) -> T:
        """`compute(self)`, worked out once for all the chunks that share this table."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return cast(T, self._derived[compute])


@dataclass(frozen=True, eq=False)
class Batch:
    """B replicates of a table. Each is fitted on its weighted rows, then predicts all rows."""

    table: Table
    weights: Array  # (B, n) uint8 counts or float64 frequencies; may be on the device
    seed: int
    replicates: NDArray[np.uint32]  # (B,) numbers that, with the seed, fix all that is random
    held_out_only: bool = False  # only rows of weight 0 are read, so a model may skip the rest
    settings: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)  # each (B,)

    @property
    def size(self) -> int:
        return len(self.replicates)


class Outcome(NamedTuple):
    """What a batch of refits says about the table's rows."""

    predicted: Array  # (B, n) int16 classes, or NO_CLASS; float64 values for a regressor
    status: Array  # (B,) int32 bits of Status
    log_posterior: Array | None = None  # (B, n, K), if asked for


class Effort(NamedTuple):
    """A rough price of one replicate, from which chunks are sized and "auto" picks a backend."""

    flops: float
    bytes: float


def class_totals(y: Array, weights: Array, n_classes: int) -> Array:
    """Each replicate's weight in each class, (B, K), in the array namespace of `weights`."""
    xp = weights.__array_namespace__()
    members = (xp.asarray(y)[..., None] == xp.arange(n_classes)).astype(xp.float64)
    weights = weights.astype(xp.float64)
    return weights @ members if y.ndim == 1 else (weights[:, None, :] @ members)[:, 0]
