"""Means and deviations of every replicate's columns, by two products with the shared table."""

from typing import NamedTuple

from manyfit.base.arrays import namespace
from manyfit.base.batch import Table
from manyfit_kernels.linear import LEAST_VARIANCE
from manyfit_kernels.shapes import Array

_ORIGIN_ROWS = 9


class Shifted(NamedTuple):
    """Columns less a value near their centre, so that their raw moments keep their digits."""

    values: Array  # (n, p) or (B, n, p)
    squares: Array
    origin: Array  # (1, p) or (B, 1, p)

    @classmethod
    def of(cls, values: Array) -> "Shifted":
        origin = rough_centre(values)
        moved = values - origin
        return cls(moved, moved**2, origin)

    def moments(self, share: Array) -> tuple[Array, Array]:
        """The mean of `values` and 1 / sd, each (B, 1, p), under shares of the rows (B, 1, n).

        A constant column has 0 in place of 1 / sd.
        """
        mean, square = sum_rows(share, self.values), sum_rows(share, self.squares)
        xp, variance = namespace(mean), square - mean**2
        return mean, 1 / xp.sqrt(xp.where(variance > LEAST_VARIANCE * square, variance, xp.inf))


def rough_centre(values: Array) -> Array:
    """The median of a few of the rows, with an axis of 1 in place of theirs."""
    some = values[..., :: 1 + values.shape[-2] // _ORIGIN_ROWS, :]
    middle = some.shape[-2] // 2
    return namespace(values).sort(some, axis=-2)[..., middle : middle + 1, :]


def shifted_columns(table: Table) -> Shifted:
    return Shifted.of(table.x)


def sum_rows(factors: Array, x: Array) -> Array:
    """Sums of the rows of x (n, p) or (B, n, p) under factors (B, m, n): (B, m, p)."""
    if x.ndim == 3:
        return factors @ x
    return (factors.reshape(-1, len(x)) @ x).reshape(*factors.shape[:2], x.shape[1])
