"""Resampling draws. A replicate is a pure function of its seed, purpose and number."""

from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from manyfit_kernels.codes import Purpose
from manyfit_kernels.jax.ordering import sort
from manyfit_kernels.shapes import check_draw

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def threefry(seed: Array, purpose: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Threefry-2x32-20 (Salmon, Moraes, Dror and Shaw 2011) of the counter (first, second)."""
    key = (seed, purpose, seed ^ purpose ^ np.uint32(0x1BD11BDA))
    first, second = first + key[0], second + key[1]
    for group in range(1, 6):
        for by in _ROTATIONS[(group - 1) % 2]:
            first = first + second
            second = (second << by | second >> (32 - by)) ^ first
        first = first + key[group % 3]
        second = second + key[(group + 1) % 3] + np.uint32(group)
    return first, second


def as_word(value: ArrayLike) -> ArrayLike:
    """A seed as uint32. Left to `jit`, a Python int of 2**31 or more would overflow."""
    return np.uint32(value) if isinstance(value, int | np.integer) else value


def random_bits(seed: ArrayLike, replicates: ArrayLike, words: int, purpose: int) -> Array:
    """Uniform uint32 words, (B, words), for the replicates numbered `replicates` (B,)."""
    return cast(Array, _bits(as_word(seed), replicates, words, as_word(purpose)))


def random_normals(seed: ArrayLike, replicates: ArrayLike, count: int, purpose: int) -> Array:
    """Standard normal deviates, (B, count): the quantiles of the words of `random_bits`."""
    return cast(Array, _normals(random_bits(seed, replicates, count, purpose)))


def bootstrap_counts(
    seed: ArrayLike,
    replicates: ArrayLike,
    rows: int,
    strata: ArrayLike | None = None,
    purpose: int = Purpose.RESAMPLE,
) -> Array:
    """How often each row is drawn, uint8 (B, rows). Each of `strata` (rows,) keeps its size."""
    return cast(Array, _counts(as_word(seed), replicates, rows, strata, as_word(purpose)))


def shuffled_ranks(
    seed: ArrayLike,
    replicates: ArrayLike,
    rows: int,
    strata: ArrayLike | None = None,
    purpose: int = Purpose.SPLIT,
) -> Array:
    """Each row's place, int32 (B, rows), in an order by stratum and at random within each."""
    return cast(Array, _ranks(as_word(seed), replicates, rows, strata, as_word(purpose)))


@partial(jax.jit, static_argnames="words")
def _bits(seed: Array, replicates: Array, words: int, purpose: Array) -> Array:
    check_draw(replicates, words, None)
    pairs = (words + 1) // 2
    both = threefry(
        seed.astype(jnp.uint32),
        purpose.astype(jnp.uint32),
        replicates.astype(jnp.uint32)[:, None],
        jnp.arange(pairs, dtype=jnp.uint32),
    )
    return jnp.stack(both, axis=-1).reshape(len(replicates), 2 * pairs)[:, :words]


@jax.jit
def _normals(bits: Array) -> Array:
    # Both tails are taken from near 0, where even float32 can tell the words apart.
    size = ndtri((jnp.minimum(bits, ~bits).astype(float) + 0.5) * 2.0**-32)
    return jnp.where(bits < ~bits, size, -size)


def _high_product(a: Array, b: Array) -> Array:
    """(a * b) >> 32 from 16-bit halves, since uint64 exists only with x64 on."""
    a_low, a_high, b_low, b_high = a & 0xFFFF, a >> 16, b & 0xFFFF, b >> 16
    middle = a_high * b_low + (a_low * b_low >> 16)
    return a_high * b_high + (middle >> 16) + (a_low * b_high + (middle & 0xFFFF) >> 16)


@partial(jax.jit, static_argnames="rows")
def _counts(seed: Array, replicates: Array, rows: int, strata: Array | None, use: Array) -> Array:
    check_draw(replicates, rows, strata)
    bits = _bits(seed, replicates, rows, use)
    if strata is None:
        drawn = _high_product(bits, jnp.uint32(rows))
    else:
        sizes = jnp.bincount(strata, length=rows).astype(jnp.uint32)
        starts = jnp.cumsum(sizes) - sizes
        drawn = jnp.argsort(strata)[starts[strata] + _high_product(bits, sizes[strata])]
    # GPUs have atomic additions for 32-bit words, but not for bytes.
    counts = jax.vmap(lambda picks: jnp.zeros(rows, jnp.int32).at[picks].add(1))(drawn)
    return counts.astype(jnp.uint8)


@partial(jax.jit, static_argnames="rows")
def _ranks(seed: Array, replicates: Array, rows: int, strata: Array | None, use: Array) -> Array:
    check_draw(replicates, rows, strata)
    bits = _bits(seed, replicates, rows, use)
    places = jnp.arange(rows, dtype=jnp.int32)
    if jnp.result_type(int) == jnp.int64 and bits.size:
        # One integer that holds both a word and its row sorts far faster than the pair does.
        joined = bits.astype(jnp.int64) << 31 | places
        order = sort(joined, None if strata is None else strata[None]) & (1 << 31) - 1
    else:
        keys = (bits,) if strata is None else (jnp.broadcast_to(strata, bits.shape), bits)
        order = lax.sort((*keys, jnp.broadcast_to(places, bits.shape)), num_keys=len(keys))[-1]
    return jax.vmap(lambda row_at: places.at[row_at].set(places, unique_indices=True))(order)
