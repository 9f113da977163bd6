"""Nearest-neighbour votes and kernel sums. The JAX twins document each function."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit_kernels.c.library import Struct, call, dense, lib, table
from manyfit_kernels.c.results import new_result
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.neighbours import ClassSums, Search, check_search, kernel_code


@traceable
def neighbour_votes(
    x: ArrayLike, y: ArrayLike, weights: ArrayLike, n_classes: int, search: Search, k: ArrayLike
) -> ClassSums:
    return _sums(lib.mf_neighbour_votes, x, y, weights, n_classes, search, dense(k, np.int32))


@traceable
def kernel_sums(
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    n_classes: int,
    search: Search,
    radius: ArrayLike,
    kernel: str,
) -> ClassSums:
    radii = dense(radius, np.float64)
    return _sums(lib.mf_kernel_sums, x, y, weights, n_classes, search, radii, kernel_code(kernel))


def _sums(
    function: Any,
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    n_classes: int,
    search: Search,
    settings: NDArray[Any],
    *options: int,
) -> ClassSums:
    replicates, shape = table(x, y, weights, n_classes)
    dtypes = (np.float64, np.float64, np.uint8, np.int32)
    search = Search._make(
        None if part is None else dense(part, dtype)
        for part, dtype in zip(search, dtypes, strict=True)
    )
    queries = check_search(shape, n_classes, search, settings)
    whitener = search.whitener
    described = Struct(
        "mf_search",
        **search._asdict(),
        queries=queries,
        x_batched=search.x.ndim == 3,
        metrics=0 if whitener is None else whitener.shape[1],
        dimensions=0 if whitener is None or whitener.ndim == 3 else whitener.shape[2],
    )
    candidates = settings.shape[1]
    result = ClassSums(
        new_result((shape.batch, queries, candidates, n_classes)), np.empty(shape.batch, np.int32)
    )
    call(function, replicates, described, *options, candidates, settings, *result)
    return result
