"""Passing a JAX program's arrays to a function on the host, and its results back."""

from collections.abc import Callable

import jax
import numpy as np
from jax import ShapeDtypeStruct, lax
from jax.experimental.buffer_callback import buffer_callback

from manyfit_kernels.c.results import offering
from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.shapes import Array

# Under `vmap` every argument gains a leading axis, of size 1 where it is not mapped, and every
# result must gain the mapped one.
HostFunction = Callable[[list[Array]], list[Array]]


def call_host(
    function: HostFunction, kinds: list[ShapeDtypeStruct], arrays: list[Array]
) -> list[Array]:
    """Stage `function(arrays)`, whose results are cast to `kinds`."""
    return (_by_copies if on_accelerator() else _in_place)(function, kinds, arrays)


def _in_place(
    function: HostFunction, kinds: list[ShapeDtypeStruct], arrays: list[Array]
) -> list[Array]:
    """On a processor the kernels read and write XLA's own buffers."""

    def fill(context: object, output_buffers: list[Array], input_buffers: list[Array]) -> None:
        outputs = [np.asarray(buffer) for buffer in output_buffers]
        with offering(outputs):
            found = function([np.asarray(buffer) for buffer in input_buffers])
        # Results of one size may have taken each other's buffers, so all are read before writing.
        elsewhere = [
            (
                output,
                result.copy() if any(np.may_share_memory(result, o) for o in outputs) else result,
            )
            for output, result in zip(outputs, found, strict=True)
            if not np.may_share_memory(output, result)
        ]
        for output, result in elsewhere:
            output[...] = result

    results: list[Array] = buffer_callback(fill, kinds, vmap_method="expand_dims")(arrays)
    return results


def _by_copies(
    function: HostFunction, kinds: list[ShapeDtypeStruct], arrays: list[Array]
) -> list[Array]:
    """From an accelerator the arrays travel to the host and back.

    `pure_callback` may run on one of XLA's threads, where the caller's `enable_x64` does not hold
    and it narrows 64-bit values. So each of those travels as two 32-bit words.
    """
    dtypes = [array.dtype for array in arrays]

    def translate(words: list[Array]) -> list[Array]:
        given = [
            np.ascontiguousarray(part).view(dtype)[..., 0]
            if dtype.itemsize == 8
            else np.asarray(part)
            for part, dtype in zip(words, dtypes, strict=True)
        ]
        found = (
            np.asarray(a, kind.dtype, order="C")
            for a, kind in zip(function(given), kinds, strict=True)
        )
        return [a[..., None].view(np.uint32) if a.itemsize == 8 else a for a in found]

    def as_words(arrays: list[Array]) -> list[Array]:
        return [
            lax.bitcast_convert_type(a, np.uint32) if a.dtype.itemsize == 8 else a for a in arrays
        ]

    word_kinds = jax.eval_shape(as_words, kinds)
    words = jax.pure_callback(translate, word_kinds, as_words(arrays), vmap_method="expand_dims")
    return [
        part if part.dtype == kind.dtype else lax.bitcast_convert_type(part, kind.dtype)
        for part, kind in zip(words, kinds, strict=True)
    ]
