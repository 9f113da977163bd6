"""What passes between evaluation and the models: a table, its replicates, and their outcome."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from manyfit.base.arrays import compiled_on_device, namespace, take_rows, to_host
from manyfit_kernels.codes import NO_CLASS, Status
from manyfit_kernels.gaussian import with_fills
from manyfit_kernels.shapes import Array

T = TypeVar("T")
Floats = NDArray[np.float64]
Values = NDArray[Any]  # an array on the host whose type varies, such as labels or targets
Codes = NDArray[np.int32]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

_FEW_CLASSES = 16
_BLOCK_CELLS = 4_000_000

_with_fills = compiled_on_device()(with_fills)


@dataclass(frozen=True, eq=False)
class Units:
    """What a split may not divide: a group that the caller gave, or else a row with its copies."""

    of_row: Codes  # (n,) each row's unit, numbered in order of first appearance
    size: int
    given: bool = False

    @classmethod
    def alone(cls, rows: int) -> "Units":
        return cls(np.arange(rows, dtype=np.int32), rows)

    @classmethod
    def of(cls, keys: NDArray[np.integer], given: bool = False) -> "Units":
        """Rows with equal keys form a unit."""
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        return cls(first.argsort().argsort().astype(np.int32)[codes], len(first), given)

    @property
    def joined(self) -> Codes | None:
        """`of_row`, or None if every row stands alone."""
        return None if self.size == len(self.of_row) else self.of_row

    @property
    def are_groups(self) -> bool:
        return self.given and self.joined is not None

    @property
    def first_rows(self) -> NDArray[np.intp]:
        if self.joined is None:
            return np.arange(self.size)
        return np.unique(self.of_row, return_index=True)[1]

    @property
    def noun(self) -> str:
        return "rows" if self.joined is None else "groups" if self.given else "distinct rows"


@dataclass(frozen=True, eq=False)
class Table:
    """Checked data. `x` and `y` carry a leading B where replicates differ in them.

    Only an array with that leading B may be on a device.
    """

    x: NDArray[np.float64]  # (n, p) or (B, n, p)
    y: Values  # (n,) or (B, n) int32 indices into `classes`, or a regressor's targets
    classes: Values | None  # (K,) sorted labels; None for a regressor
    groups: Codes | None = None  # (n,) as the caller gave them
    feature_names: tuple[str, ...] | None = None
    units: Units | None = None  # set once they are found; `engine.units.units_of` reads them
    # (n,) or (B, n). An evaluation applies these, so a model finds them in its batch's weights.
    sample_weight: Floats | None = None
    _derived: dict[object, object] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, object]:
        # What has been derived stays behind, since it may be large or live on a device.
        return {**vars(self), "_derived": {}}

    @property
    def row_weights(self) -> Floats:
        return np.ones(self.rows) if self.sample_weight is None else self.sample_weight

    @property
    def rows(self) -> int:
        return int(self.x.shape[-2])

    @property
    def columns(self) -> int:
        return int(self.x.shape[-1])

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @property
    def is_stacked(self) -> bool:
        return self.x.ndim == 3 or self.y.ndim == 2

    def at(self, which: Indices | int) -> "Table":
        """The tables of some replicates, or the plain table of one."""
        x = take_rows(self.x, which) if self.x.ndim == 3 else self.x
        y = take_rows(self.y, which) if self.y.ndim == 2 else self.y
        return replace(self, x=x, y=y) if self.is_stacked else self

    def derived(self, compute: Callable[..., T], *more: object) -> T:
        """`compute(self, *more)`, worked out once for all the chunks that share this table."""
        if (key := (compute, *more)) not in self._derived:
            self._derived[key] = compute(self, *more)
        return cast(T, self._derived[key])


@dataclass(frozen=True, eq=False)
class Batch:
    """B replicates of a table. Each is fitted on its weighted rows, then predicts all rows."""

    table: Table
    weights: Array  # (B, n) uint8 counts or float64 frequencies; may be on the device
    seed: int
    replicates: NDArray[np.uint32]  # (B,) numbers that, with the seed, fix all that is random
    held_out_only: bool = False  # only rows of weight 0 are read, so a model may skip the rest
    settings: Mapping[str, Array] = field(default_factory=dict)  # each (B,); may be on the device
    # A model that `takes_edits` may get these two, each (B, p), in place of a table for each
    # replicate: what goes into the NaN cells of a shared x, and which of its columns are used.
    fills: Array | None = None
    selected: Array | None = None
    # No replicate's weights sum to less. `replace` forgets it, since it may change the weights.
    least_weight: float = field(default=0, init=False)

    @classmethod
    def single(cls, table: Table, weights: Array | None = None, seed: int = 0) -> "Batch":
        """One fit, by default on every row once."""
        weights = np.ones(table.rows, np.uint8) if weights is None else weights
        return cls(table, weights[None], seed, np.zeros(1, np.uint32))

    def alone(self, replicate: int) -> "Batch":
        return replace(take_replicates(self, np.array([replicate])), table=self.table.at(replicate))

    def on_host(self) -> "Batch":
        """This batch with its table and settings in NumPy, for code that may know nothing else."""
        table = self.table
        if namespace(table.x, table.y, table.sample_weight) is not np:
            x, y, sample_weight = to_host((table.x, table.y, table.sample_weight))
            table = replace(table, x=x, y=y, sample_weight=sample_weight)
        settings = {name: np.asarray(values) for name, values in self.settings.items()}
        return replace(self, table=table, settings=settings).knowing(self.least_weight)

    def edited(self) -> "Batch":
        """This batch with a table for each replicate. A column that is not selected becomes 0."""
        x = self.table.x if self.fills is None else _with_fills(self.table.x, self.fills)
        x = x if self.selected is None else x * self.selected[:, None]
        table = self.table if x is self.table.x else replace(self.table, x=x)
        return replace(self, table=table, fills=None, selected=None).knowing(self.least_weight)

    def knowing(self, least_weight: float) -> "Batch":
        """This batch with a bound that spares a model from summing the weights."""
        object.__setattr__(self, "least_weight", least_weight)
        return self

    @property
    def size(self) -> int:
        return len(self.replicates)


def take_replicates(batch: Batch, which: Indices) -> Batch:
    """The batch whose replicate i is replicate `which[i]` of `batch`."""
    return replace(
        batch,
        table=batch.table.at(which),
        weights=take_rows(batch.weights, which),
        replicates=batch.replicates[which],
        selected=None if batch.selected is None else take_rows(batch.selected, which),
        fills=None if batch.fills is None else take_rows(batch.fills, which),
        settings={name: take_rows(values, which) for name, values in batch.settings.items()},
    ).knowing(batch.least_weight)


class Outcome(NamedTuple):
    """What a batch of refits says about the table's rows."""

    predicted: Array  # (B, n) int16 classes, or NO_CLASS; float64 values for a regressor
    status: Array  # (B,) int32 bits of Status
    log_posterior: Array = None  # (B, n, K), if asked for

    @classmethod
    def failed(cls, size: int, table: Table, posteriors: bool) -> "Outcome":
        """The outcome of `size` failed fits, into which those that succeed can be written."""
        shape = (size, table.rows)
        return cls(
            np.zeros(shape) if table.classes is None else np.full(shape, NO_CLASS, np.int16),
            np.full(size, Status.NONFINITE, np.int32),
            np.full((*shape, table.n_classes), -np.inf) if posteriors else None,
        )

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        fields = zip(*parts, strict=True)
        return cls(*(None if each[0] is None else np.concatenate(each) for each in fields))

    def between(self, start: int, stop: int) -> "Outcome":
        return Outcome._make(None if part is None else part[start:stop] for part in self)


class Refitted(NamedTuple):
    outcome: Outcome
    causes: tuple[str, ...] = ()  # of the fits that failed


class Effort(NamedTuple):
    """A rough price of one replicate, from which chunks are sized and "auto" picks a backend."""

    flops: float
    bytes: float
    host_bytes: float = 0  # those of `bytes` that are on the host even if the kernels are not
    tallied_bytes: float = 0  # those that pass from the model to the tally, best within the cache

    def __add__(self, other: tuple[float, ...]) -> "Effort":  # type: ignore[override]
        return Effort._make(map(operator.add, self, Effort(*other)))


def ratio_or_zero(above: Array, below: Array) -> Floats:
    """above / below, or 0 where below is not above 0."""
    xp = namespace(above, below)
    return cast(Floats, xp.asarray(above / xp.where(below > 0, below, np.inf)))


def row_blocks(rows: int, cells_per_row: int) -> list[range]:
    """Consecutive rows whose scores fit in a few tens of megabytes. Most tables are one block."""
    step = max(1, _BLOCK_CELLS // cells_per_row)
    return [range(start, min(start + step, rows)) for start in range(0, rows, step)]


@compiled_on_device("n_classes")
def class_totals(y: Array, weights: Array, n_classes: int) -> Array:
    """Each replicate's weight in each class, (B, K)."""
    xp = weights.__array_namespace__()
    if xp is np and n_classes > len(weights) * _FEW_CLASSES:  # spares an (n, K) matrix
        each = zip(np.broadcast_to(y, weights.shape), weights, strict=True)
        return np.array([np.bincount(labels, own, n_classes) for labels, own in each], np.float64)
    # Sums of so few bytes are exact in float32, which is twice as quick.
    is_short = xp is np and weights.dtype == np.uint8 and 255 * weights.shape[1] < 1 << 24
    weights = weights.astype(np.float32 if is_short else np.float64)
    members = (xp.asarray(y)[..., None] == xp.arange(n_classes)).astype(weights.dtype)
    totals = weights @ members if y.ndim == 1 else (weights[:, None, :] @ members)[:, 0]
    return totals.astype(np.float64)
