"""The share of other classes' rows that outscore each row, with one sort for all the classes.

Only each row's score for its own class is sorted. A class's scores cut its scale into bins: one for
each score, and one for each gap. A binary search finds the bin of every row on every scale, and a
cumulative histogram then gives the weight of the rivals below each row. The weights are summed as
integers, so that differences of the sums are exact, and no order of addition changes them.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import ratio_or_zero
from manyfit_kernels.jax.ordering import in_lanes, running_sums, sort
from manyfit_kernels.jax.slices import map_in_slices
from manyfit_kernels.scoring import NEARLY_CERTAIN, ranking_scores

_INDEX = np.uint32  # XLA looks up unsigned places quickest, since they cannot count from the end.


def misranked_shares(log_posterior: Array, y: Array, among: Array) -> Array:
    """`misranked`, on one device."""
    _, rows, classes = log_posterior.shape
    if among.size == 0:
        return jnp.zeros_like(among, log_posterior.dtype)

    def of_slice(some: tuple[Array, Array, Array | None]) -> tuple[Array, Array]:
        scores, among, own_y = some
        labels = (y[None] if own_y is None else own_y).astype(_INDEX)
        bins, last = _find_bins(_ranking_keys(scores, labels), labels, classes)
        return _weight_below(bins, last, labels, among)

    # A processor takes just enough replicates at a time to fill its vectors.
    each = 16 * rows * classes if on_accelerator() else max(2048, rows * classes // 16)
    sums = map_in_slices(of_slice, (log_posterior, among, y if y.ndim == 2 else None), each)
    below, total = (_unpacked(words, among).astype(log_posterior.dtype) for words in sums)
    return 1 - below / (2 * total)


def _ranking_keys(log_posterior: Array, y: Array) -> Array:
    """(B, K, m). Two classes share one scale, which the second reads from the other end."""
    classes = log_posterior.shape[2]
    if classes == 2:
        return _sort_keys(ranking_scores(log_posterior).mT[:, :1])
    # Rows that are nearly certain need their odds only if a rival is among them.
    is_rival = y[..., None] != jnp.arange(classes, dtype=_INDEX)
    keys: Array = lax.cond(
        ((log_posterior > NEARLY_CERTAIN) & is_rival).any(),
        lambda: _sort_keys(ranking_scores(log_posterior).mT),
        lambda: _sort_keys(log_posterior.mT),
    )
    return keys


def _sort_keys(scores: Array) -> Array:
    """Integers in the order of the scores, which sort far faster. A NaN counts as the lowest."""
    kind = np.dtype(f"int{8 * scores.dtype.itemsize}")
    bits = lax.bitcast_convert_type(jnp.where(scores > -jnp.inf, scores, -jnp.inf), kind)
    return jnp.where(bits < 0, np.iinfo(kind).min - bits, bits)


def _find_bins(keys: Array, y: Array, classes: int) -> tuple[Array, Array]:
    """Each row's bin for each class (B, K, m), and each class's last bin (B or 1, K, 1).

    The bins are numbered from 1, and those of one class follow those of the class before.
    """
    batch, scales, rows = keys.shape
    scale = jnp.arange(scales, dtype=_INDEX)[:, None]
    if scales == 1:
        own, sizes = sort(keys[:, 0]), jnp.full((1, 1, 1), 2 * rows, _INDEX)
    else:
        own = sort(_of_own_class(keys, y)[:, 0], y)
        sizes = 2 * (y[:, None] == scale).sum(axis=2, keepdims=True, dtype=_INDEX)
    ends = jnp.cumsum(sizes, axis=1)

    # A score's bin runs from its key to the next integer. Equal keys leave empty bins between them.
    is_last = (2 * jnp.arange(1, rows + 1, dtype=_INDEX) == ends).any(axis=1)
    edges = jnp.stack([own, own + (is_last | (own != jnp.roll(own, -1, axis=1)))], axis=2)

    def halve(search: tuple[Array, Array]) -> tuple[Array, Array]:
        at, left = search
        step = left - left // 2
        return at + jnp.where(_take(edges, at + step - (step > 0)) <= keys, step, 0), left // 2

    first = jnp.arange(batch, dtype=_INDEX)[:, None, None] * (2 * rows)
    start = jnp.zeros_like(keys, _INDEX) + first + ends - sizes
    bins = lax.while_loop(lambda s: s[1].any(), halve, (start, sizes))[0] - first + scale + 1
    if classes != 2:
        return bins, ends + scale + 1
    last = jnp.array([[[2 * rows + 1], [4 * rows + 2]]], _INDEX)
    return jnp.concatenate([bins, 4 * rows + 3 - bins], axis=1), last


def _weight_below(bins: Array, last: Array, y: Array, among: Array) -> tuple[Array, Array]:
    """Twice the weight of the rivals below each row, and the weight of all its rivals."""
    batch, classes, rows = bins.shape
    is_rival = y[:, None, None] != jnp.arange(classes, dtype=_INDEX)[:, None, None]
    words = _packed(among, is_rival)
    column = jnp.arange(batch * words.shape[2], dtype=_INDEX).reshape(batch, -1, 1)
    # A width that is a power of 2 would send all of a column to the same few lines of the cache.
    width = column.size | 8 * in_lanes(column.size)
    depth = 4 * rows + 3 if classes == 2 else 2 * rows + classes + 1
    histogram = jnp.zeros_like(words, shape=depth * width)
    # A class's own rows go to bin 0, which lies before every class's bins.
    cells = jnp.where(is_rival, bins[:, :, None], 0) * width + column[:, None]

    def add_class(k: Array, histogram: Array) -> Array:
        theirs = words[:, k if words.shape[1] > 1 else 0]
        return histogram.at[cells[:, k]].add(theirs, mode="promise_in_bounds")

    histogram = lax.fori_loop(0, classes, add_class, histogram)
    running = running_sums(histogram.reshape(depth, width))

    bounds = _take(running, jnp.pad(last.mT, [(0, 0), (0, 0), (1, 0)]) * width + column)
    before, after = (
        jnp.take_along_axis(bounds, y[:, None] + side, axis=2, mode="clip") for side in (0, 1)
    )
    cell = _of_own_class(bins, y) * width + column
    return _take(running, cell - width) + _take(running, cell) - 2 * before, after - before


def _of_own_class(values: Array, y: Array) -> Array:
    return jnp.take_along_axis(values, y[:, None], axis=1, mode="clip")


def _take(values: Array, at: Array) -> Array:
    return values.ravel().at[at].get(mode="clip")


def _fields(weights: Array) -> tuple[int, int]:
    """The bits that a sum of weights takes, and how many share an integer; 0 unless they count."""
    room, bits = np.iinfo(jnp.result_type(int)).bits - 1, (2 * 255 * weights.shape[2]).bit_length()
    return (bits, room // bits) if weights.dtype.itemsize == 1 and bits < room else (room, 0)


def _packed(weights: Array, is_rival: Array) -> Array:
    """The weights (B, S, m) of each class's rivals as integers, (B, K or 1, W, m)."""
    bits, fields = _fields(weights)
    if not fields:
        weights = jnp.where(is_rival, weights[:, None], 0)
        shares = ratio_or_zero(weights, weights.sum(axis=-1, keepdims=True, dtype=float))
        return jnp.round(shares * 2.0 ** (bits - 2)).astype(int)
    parts = [weights[:, s].astype(int) << s % fields * bits for s in range(weights.shape[1])]
    words = jnp.stack([sum(parts[s : s + fields]) for s in range(0, len(parts), fields)], axis=1)
    return words[:, None]


def _unpacked(words: Array, weights: Array) -> Array:
    """Sums (B, W, m) of what `_packed` made of `weights`, as (B, S, m)."""
    bits, fields = _fields(weights)
    if not fields:
        return words
    word, field = np.divmod(np.arange(weights.shape[1]), fields)
    words = words if words.shape[1] == 1 else words[:, word]
    return (words >> field[:, None] * bits) & ((1 << bits) - 1)
