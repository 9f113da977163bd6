"""What the neighbour kernels of both backends share: arguments, results and constants."""

import math
from typing import NamedTuple

from manyfit_kernels.shapes import Array, TableShape, check_integer, check_shape, query_rows

# The first four are (1 - u) to the power of their place in this list.
KERNELS = ("uniform", "epanechnikov", "biweight", "triweight", "normal")

# Squared distances this close, relatively, are equal: data on a grid tie only up to rounding.
TIE_TOLERANCE = 1e-9
# A vote fades by up to this share with distance, so that the nearer class wins a tied count.
TIE_BREAK = 1e-10
# Off a log sum for each class before its own, so that rounding never settles what is still tied.
CLASS_TILT = 2e-14
# A row whose squared length reaches this counts as not finite.
LARGEST_SQUARE = 1e300


class Search(NamedTuple):
    """The rows to score, and how to measure their distance from a replicate's rows."""

    x: Array  # (m, p) or (B, m, p)
    # None for Euclidean distance; (B, G, p) factors for the columns; or (B, G, d, p) matrices that
    # take a row to whitened coordinates. G is 1, or K for a metric in each class.
    whitener: Array | None = None
    wanted: Array | None = None  # (B, m) bool; the other rows get log sums of 0
    units: Array | None = None  # (n,) where x is the table's first rows: none sees its own unit


class ClassSums(NamedTuple):
    log_sum: Array  # (B, m, candidates, K); NaN for a row that is not finite, or a failed replicate
    status: Array  # (B,) int32


def check_search(table: TableShape, n_classes: int, search: Search, settings: Array) -> int:
    """Check a search and its (B, candidates) settings against a table; returns the queries, m."""
    batch, rows, columns = table
    queries = query_rows(search.x, batch, columns)
    if settings.ndim != 2 or settings.shape[0] != batch or settings.shape[1] < 1:
        raise ValueError(f"settings have shape {tuple(settings.shape)}; expected ({batch}, C)")
    if search.whitener is not None:
        inner = (max(search.whitener.shape[2], 1),) if search.whitener.ndim == 4 else ()
        allowed = [(batch, metrics, *inner, columns) for metrics in (1, n_classes)]
        check_shape("whitener", search.whitener, *allowed)
    if search.wanted is not None:
        check_shape("wanted", search.wanted, (batch, queries))
    if search.units is not None:
        if queries > rows:
            raise ValueError(
                f"with units, the queries must be the table's first rows, and it has only {rows}, "
                f"not {queries}"
            )
        check_shape("units", search.units, (rows,))
        check_integer("units", search.units)
    return queries


def kernel_code(kernel: str) -> int:
    if kernel not in KERNELS:
        raise ValueError(f"unknown kernel {kernel!r}; choose one of {', '.join(KERNELS)}")
    return KERNELS.index(kernel)


def log_kernel_peak(kernel: str, dimensions: float) -> float:
    """The log of the factor with which a kernel of radius 1 integrates to 1."""
    half = dimensions / 2
    if kernel == "normal":
        return -half * math.log(2 * math.pi)
    power = kernel_code(kernel)
    return math.lgamma(half + power + 1) - math.lgamma(power + 1) - half * math.log(math.pi)
