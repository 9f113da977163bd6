"""Weighted counts, means and scatter matrices of every class in every replicate."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit_kernels.codes import Status
from manyfit_kernels.gaussian import Moments
from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import (
    as_real,
    computed_once,
    diagonal,
    einsum,
    median_of_few,
    ratio_or_zero,
    repaired,
)
from manyfit_kernels.jax.slices import by_device, map_in_slices, sum_over_blocks
from manyfit_kernels.shapes import table_shape

_Sums = tuple[Array, Array, Array, Array | None]  # count, mean, scatter, and where digits were lost

_MOST_TERMS = 1 << 14  # of a row in the table of products
_BLOCK_ROWS = 1024
_MOST_UNSORTED = 1 << 16  # values; so few may go by once for each class, which compiles sooner
LEAST_SHARE = 1 / 256  # a scatter this far below its raw moment has lost digits


def moments(
    x: Array, y: Array | None, weights: Array, n_classes: int = 1, pooled: bool = False
) -> Moments:
    """Moments of x (n, p) or (B, n, p) by class y (n,) or (B, n), under weights (B, n).

    With `pooled`, one scatter matrix is summed over the classes. Without y there is one class.
    Differentiable in x and in the weights.
    """
    return _either(x, y, weights, _Form(n_classes, pooled, square=True))


def column_moments(
    x: Array, y: Array | None, weights: Array, n_classes: int = 1, pooled: bool = False
) -> Moments:
    """`moments` without the products between columns: the scatter is (B, C, p), for any width."""
    return _either(x, y, weights, _Form(n_classes, pooled, square=False))


class _Form(NamedTuple):
    n_classes: int
    pooled: bool
    square: bool

    def squares(self, scatter: Array) -> Array:
        return diagonal(scatter) if self.square else scatter


def _either(x: Array, y: Array | None, weights: Array, form: _Form) -> Moments:
    batch, n, p = table_shape(x, y, weights, form.n_classes)
    if y is None:
        y, form = jnp.zeros(n, jnp.int32), form._replace(n_classes=1)
    if n == 0:  # a row of weight 0 gives the reductions something to start from
        x, y = jnp.zeros((1, p), x.dtype), jnp.zeros(1, jnp.int32)
        weights = jnp.zeros((batch, 1), weights.dtype)
    by = partial(_moments, x, y, weights, form)
    if x.ndim == 3 or y.ndim == 2 or not _worth_products(batch, n, p, form):
        return Moments(*by(_in_two_passes)[0])
    quick, inexact = by(_by_products)
    return repaired(inexact, Moments(*quick), lambda: by(_in_two_passes)[0])


def _worth_products(batch: int, rows: int, p: int, form: _Form) -> bool:
    """A table of products costs what 64 replicates of it do, and each class repeats both."""
    if batch <= 4 or rows * p == 0:
        return False
    if not form.square:
        return form.n_classes * (1 + 64 / batch) < 50
    matrices = 1 if form.pooled else form.n_classes
    fits = matrices * p * (p + 1) // 2 <= _MOST_TERMS
    return fits and matrices * p * (1 + 64 / batch) < 250 + 3 * p


@partial(jax.jit, static_argnames=("form", "method"))
def _moments(
    x: Array, y: Array, weights: Array, form: _Form, method: Callable[..., _Sums]
) -> tuple[Moments, Array | None]:
    x, y, n_classes = as_real(x), y.astype(jnp.int32), form.n_classes
    weights = weights.astype(x.dtype)
    # A weight of 0 hides a row's NaN; any other weight passes it on to the status.
    finite_rows = jnp.isfinite(x).all(axis=-1) & (y >= 0) & (y < n_classes)
    valid = ((weights == 0) | ((weights > 0) & finite_rows)).all(axis=1)
    x = jnp.where(finite_rows[..., None], x, 0)
    count, mean, scatter, inexact = by_device(
        partial(method, form),
        (x, y, weights),
        (x.ndim == 3, y.ndim == 2, True),
    )

    valid &= jnp.isfinite(count).all(axis=1) & jnp.isfinite(form.squares(scatter)).all(axis=(1, 2))
    absent = (count == 0).sum(axis=1)
    status = (
        jnp.where(valid, 0, int(Status.NONFINITE))
        | jnp.where(absent > 0, int(Status.CLASS_ABSENT), 0)
        | jnp.where(absent == n_classes, int(Status.NO_ROWS), 0)
    )
    return Moments(count, mean, scatter, status.astype(jnp.int32)), inexact


class _Blocks(NamedTuple):
    """The rows in blocks of one size, each of a single class."""

    row: Array  # (blocks, size); past the table's end in a spare place
    label: Any  # (blocks,); on the host if each class is one block
    x: Array  # (blocks, size, p)


def _by_class(x: Array, y: Array, n_classes: int) -> _Blocks:
    n = len(y)
    if n_classes == 1 or n_classes * x.size <= _MOST_UNSORTED:
        each = np.arange(n_classes)
        row = jnp.where(y == each[:, None], np.arange(n), n)
        return _Blocks(row, each, jnp.broadcast_to(x, (n_classes, *x.shape)))
    size = min(max(-(-n // (8 * n_classes)), min(x.shape[1], n // n_classes), 1), _BLOCK_ROWS)
    # Labels that are a constant of the caller's would otherwise be sorted, slowly, by the compiler.
    y = computed_once(y).clip(0, n_classes - 1)
    numbers = jnp.arange(n // size + n_classes)
    sizes = jnp.bincount(y, length=n_classes)
    blocks = -(-sizes // size)
    label = (numbers[:, None] >= jnp.cumsum(blocks)[:-1]).sum(axis=1)
    place = (numbers - (jnp.cumsum(blocks) - blocks)[label])[:, None] * size + jnp.arange(size)
    row = jnp.argsort(y).at[(jnp.cumsum(sizes) - sizes)[label, None] + place].get(mode="clip")
    row = jnp.where(place < sizes[label, None], row, n)
    return _Blocks(row, label, x.at[row].get(mode="clip"))


def _in_two_passes(form: _Form, x: Array, y: Array, weights: Array) -> _Sums:
    n_classes, pooled, square = form
    shared = _by_class(x, y, n_classes) if x.ndim == 2 and y.ndim == 1 else None

    def one(weight: Array, own_x: Array | None, own_y: Array | None) -> _Sums:
        row, label, rows = shared or _by_class(
            x if own_x is None else own_x, y if own_y is None else own_y, n_classes
        )

        def total(values: Array) -> Array:
            if isinstance(label, np.ndarray):
                return values
            if on_accelerator():
                # A GPU's scatter adds in whatever order its threads arrive, which moves the bits.
                member = label == jnp.arange(n_classes)[:, None]
                return einsum("kb,b...->k...", member.astype(values.dtype), values)
            return jax.ops.segment_sum(values, label, n_classes)

        weight = weight.at[row].get(mode="fill", fill_value=0)
        count = total(weight.sum(axis=1))
        # Differences from a row of the class make a constant column's mean exact.
        heaviest = jnp.where(label == jnp.arange(n_classes)[:, None], weight.max(axis=1), 0)
        block = jnp.argmax(heaviest, axis=1)
        origin = lax.stop_gradient(rows[block, jnp.argmax(weight[block], axis=1)])
        moved = rows - origin[label, None]
        offset = ratio_or_zero(total(einsum("br,brp->bp", weight, moved)), count[:, None])
        centred = moved - offset[label, None]
        weighted = centred * weight[..., None]
        if not square:
            scatter = (weighted * centred).sum(axis=1)
            scatter = scatter.sum(axis=0, keepdims=True) if pooled else total(scatter)
        elif pooled:
            scatter = einsum("bri,brj->ij", weighted, centred)[None]
        else:
            scatter = total(einsum("bri,brj->bij", weighted, centred))
        return count, jnp.where(count[:, None] > 0, origin + offset, 0), scatter, None

    own = (weights, x if x.ndim == 3 else None, y if y.ndim == 2 else None)
    size = weights.shape[1] * (3 * x.shape[-1] + 1)
    return map_in_slices(lambda part: jax.vmap(one)(*part), own, size)


def _by_products(form: _Form, x: Array, y: Array, weights: Array) -> _Sums:
    """Every replicate in one matrix product."""
    n_classes, pooled, square = form
    p, batch = x.shape[1], len(weights)
    centre = median_of_few(x[None], y == jnp.arange(n_classes)[:, None])
    row, column = np.tril_indices(p) if square else np.diag_indices(p)

    def of_block(block: tuple[Array, Array, Array]) -> list[Array]:
        rows, labels, own = block
        # XLA gathers whole rows far faster than single entries.
        centred = (rows - centre[labels]).T
        member = (labels == jnp.arange(n_classes)[:, None, None]).astype(x.dtype)
        linear = member * jnp.pad(centred, ((1, 0), (0, 0)), constant_values=1)
        quadratic = centred[row] * centred[column] * (1 if pooled else member)
        return [einsum("bn,tn->bt", own.T, t.reshape(-1, len(rows))) for t in (linear, quadratic)]

    if square or p <= batch:
        terms = n_classes * (p + 1) + len(row) * (1 if pooled else n_classes)
        first, raw = sum_over_blocks(of_block, (x, y, weights.T), terms)
        first, raw = first.reshape(batch, n_classes, -1), raw.reshape(batch, -1, len(row))
        count, sums = first[..., 0], first[..., 1:]
    else:  # The weights are smaller than the table, so they are the ones to split by class.
        centred, own = x - centre[y], weights[:, None] * (y == jnp.arange(n_classes)[:, None])
        count, sums = own.sum(axis=2), einsum("bkn,np->bkp", own, centred)
        raw = einsum("bkn,np->bkp", weights[:, None] if pooled else own, centred**2)

    offset = ratio_or_zero(sums, count[..., None])
    correction = offset[..., :, None] * sums[..., None, :] if square else offset * sums
    if square:
        place = np.zeros((p, p), np.int32)
        place[row, column] = place[column, row] = np.arange(len(row))
        raw = raw[..., place]
    scatter = raw - (correction.sum(axis=1, keepdims=True) if pooled else correction)
    sound = (form.squares(scatter) >= LEAST_SHARE * form.squares(raw)).all(axis=(1, 2))
    return count, jnp.where(count[..., None] > 0, centre + offset, 0), scatter, ~sound
