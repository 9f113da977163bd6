"""Resampling draws. The JAX twins document each function, and agree bit for bit on integers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from manyfit_kernels.c.library import call, dense, lib
from manyfit_kernels.c.results import new_result
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.codes import Purpose
from manyfit_kernels.shapes import check_draw


@traceable
def random_bits(seed: int, replicates: ArrayLike, words: int, purpose: int) -> NDArray[np.uint32]:
    numbers = dense(replicates, np.uint32)
    check_draw(numbers, words, None)
    bits: NDArray[np.uint32] = new_result((len(numbers), words), np.uint32)
    call(lib.mf_random_bits, int(seed), purpose, len(numbers), numbers, words, bits)
    return bits


@traceable
def random_normals(seed: int, replicates: ArrayLike, count: int, purpose: int) -> NDArray[Any]:
    numbers = dense(replicates, np.uint32)
    check_draw(numbers, count, None)
    normals: NDArray[Any] = new_result((len(numbers), count), np.float64)
    call(lib.mf_random_normals, int(seed), purpose, len(numbers), numbers, count, normals)
    return normals


@traceable
def bootstrap_counts(
    seed: int,
    replicates: ArrayLike,
    rows: int,
    strata: ArrayLike | None = None,
    purpose: int = Purpose.RESAMPLE,
) -> NDArray[np.uint8]:
    return _draw(lib.mf_bootstrap_counts, np.uint8, seed, replicates, rows, strata, purpose)


@traceable
def shuffled_ranks(
    seed: int,
    replicates: ArrayLike,
    rows: int,
    strata: ArrayLike | None = None,
    purpose: int = Purpose.SPLIT,
) -> NDArray[np.int32]:
    return _draw(lib.mf_shuffled_ranks, np.int32, seed, replicates, rows, strata, purpose)


def _draw(
    function: Any,
    dtype: DTypeLike,
    seed: int,
    replicates: ArrayLike,
    rows: int,
    strata: ArrayLike | None,
    purpose: int,
) -> NDArray[Any]:
    numbers = dense(replicates, np.uint32)
    codes = None if strata is None else dense(strata, np.int32)
    check_draw(numbers, rows, codes)
    drawn: NDArray[Any] = new_result((len(numbers), rows), dtype)
    call(function, int(seed), purpose, len(numbers), numbers, rows, codes, drawn)
    return drawn
