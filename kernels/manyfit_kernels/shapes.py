"""Shape checks that both backends run before a kernel starts."""

from typing import Any, NamedTuple, TypeAlias

from manyfit_kernels.codes import MAX_CLASSES

# A NumPy array on the C backend and a JAX array on the other.
Array: TypeAlias = Any


class TableShape(NamedTuple):
    batch: int
    rows: int
    columns: int


def check_shape(name: str, array: Array, *allowed: tuple[int, ...]) -> None:
    if tuple(array.shape) not in allowed:
        expected = " or ".join(map(str, allowed))
        raise ValueError(f"{name} has shape {tuple(array.shape)}; expected {expected}")


def check_integer(name: str, array: Array) -> None:
    if array.dtype.kind not in "iub":
        raise TypeError(f"{name} must hold integers, not {array.dtype}")


def table_shape(x: Array, y: Array | None, weights: Array, n_classes: int) -> TableShape:
    """Check x (n, p) or (B, n, p), labels y (n,) or (B, n), and weights (B, n)."""
    if weights.ndim != 2:
        raise ValueError(f"weights has shape {tuple(weights.shape)}; expected (replicates, rows)")
    batch, rows = weights.shape
    if x.ndim not in (2, 3):
        raise ValueError(f"x has shape {tuple(x.shape)}; expected (rows, columns)")
    columns = x.shape[-1]
    check_shape("x", x, (rows, columns), (batch, rows, columns))
    if y is not None:
        check_shape("y", y, (rows,), (batch, rows))
        check_integer("y", y)
        if not 1 <= n_classes <= MAX_CLASSES:
            raise ValueError(f"n_classes must be between 1 and {MAX_CLASSES}, not {n_classes}")
    return TableShape(batch, rows, columns)


def query_rows(x: Array, batch: int, columns: int) -> int:
    """Check rows to score, x (m, p) or (B, m, p), against B fits on p columns, and return m."""
    rows: int = x.shape[-2] if x.ndim >= 2 else 1
    check_shape("x", x, (rows, columns), (batch, rows, columns))
    return rows


def check_draw(replicates: Array, rows: int, strata: Array | None) -> None:
    check_shape("replicates", replicates, (replicates.size,))
    check_integer("replicates", replicates)
    if rows < 0:
        raise ValueError(f"cannot draw {rows} values")
    if strata is not None:
        check_shape("strata", strata, (rows,))
        check_integer("strata", strata)
