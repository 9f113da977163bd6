"""Weighted counts, means and scatter matrices of every class in every replicate."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from manyfit_kernels.codes import Status
from manyfit_kernels.gaussian import Moments
from manyfit_kernels.jax.arrays import (
    as_real,
    diagonal,
    einsum,
    map_in_slices,
    ratio_or_zero,
    repaired,
)
from manyfit_kernels.shapes import table_shape

_Sums = tuple[Array, Array, Array, Array | None]  # count, mean, scatter, and where digits were lost

_MOST_PRODUCTS = 1 << 25  # in the table of products, which is formed whole
_CENTRE_SAMPLE = 9
_LEAST_SHARE = 1 / 256  # a scatter this far below its raw moment has lost digits


def moments(
    x: Array, y: Array | None, weights: Array, n_classes: int = 1, pooled: bool = False
) -> Moments:
    """Moments of x (n, p) or (B, n, p) by class y (n,) or (B, n), under weights (B, n).

    With `pooled`, one scatter matrix is summed over the classes. Without y there is one class.
    Differentiable in x and in the weights.
    """
    batch, n, p = table_shape(x, y, weights, n_classes)
    if y is None:
        y, n_classes = jnp.zeros(n, jnp.int32), 1
    by = partial(_moments, x, y, weights, n_classes, pooled)
    products = n * (1 if pooled else n_classes) * p * (p + 1) // 2
    if x.ndim == 3 or y.ndim == 2 or batch <= 4 or not 0 < products <= _MOST_PRODUCTS:
        return Moments(*by(_in_two_passes)[0])
    quick, inexact = by(_by_products)
    return repaired(inexact, Moments(*quick), lambda: by(_in_two_passes)[0])


@partial(jax.jit, static_argnames=("n_classes", "pooled", "method"))
def _moments(
    x: Array, y: Array, weights: Array, n_classes: int, pooled: bool, method: Callable[..., _Sums]
) -> tuple[Moments, Array | None]:
    x, y = as_real(x), y.astype(jnp.int32)
    weights = weights.astype(x.dtype)
    # A weight of 0 hides a row's NaN; any other weight passes it on to the status.
    finite_rows = jnp.isfinite(x).all(axis=-1) & (y >= 0) & (y < n_classes)
    valid = ((weights == 0) | ((weights > 0) & finite_rows)).all(axis=1)
    x = jnp.where(finite_rows[..., None], x, 0)
    count, mean, scatter, inexact = method(x, y, weights, n_classes, pooled)

    valid &= jnp.isfinite(count).all(axis=1) & jnp.isfinite(diagonal(scatter)).all(axis=(1, 2))
    absent = (count == 0).sum(axis=1)
    status = (
        jnp.where(valid, 0, int(Status.NONFINITE))
        | jnp.where(absent > 0, int(Status.CLASS_ABSENT), 0)
        | jnp.where(absent == n_classes, int(Status.NO_ROWS), 0)
    )
    return Moments(count, mean, scatter, status.astype(jnp.int32)), inexact


def _in_two_passes(x: Array, y: Array, weights: Array, n_classes: int, pooled: bool) -> _Sums:
    def one(weight: Array, own_x: Array | None, own_y: Array | None) -> _Sums:
        rows, labels = x if own_x is None else own_x, y if own_y is None else own_y
        by_class = jnp.where(labels == jnp.arange(n_classes)[:, None], weight, 0)
        count = by_class.sum(axis=1)
        # Differences from a row of the class make a constant column's mean exact.
        origin = lax.stop_gradient(rows[jnp.argmax(by_class, axis=1)])
        moved = rows - origin[labels]
        offset = ratio_or_zero(einsum("kn,np->kp", by_class, moved), count[:, None])
        centred = moved - offset[labels]
        scatter = lax.map(
            lambda share: einsum("ni,nj->ij", centred * share[:, None], centred),
            weight[None] if pooled else by_class,
        )
        return count, jnp.where(count[:, None] > 0, origin + offset, 0), scatter, None

    own = (weights, x if x.ndim == 3 else None, y if y.ndim == 2 else None)
    size = weights.shape[1] * (3 * x.shape[-1] + n_classes)
    sums: _Sums = map_in_slices(lambda part: jax.vmap(one)(*part), own, size)
    return sums


def _class_centres(x: Array, y: Array, n_classes: int) -> Array:
    """The median of a few rows: near the mean of any likely replicate, despite outliers."""
    seen = jnp.cumsum(y == jnp.arange(n_classes)[:, None], axis=1)
    wanted = jnp.arange(_CENTRE_SAMPLE) * seen[:, -1:] // _CENTRE_SAMPLE
    sample = x[jnp.argmax(seen[:, None, :] > wanted[..., None], axis=2)]
    return lax.stop_gradient(jnp.sort(sample, axis=1)[:, _CENTRE_SAMPLE // 2])


def _by_products(x: Array, y: Array, weights: Array, n_classes: int, pooled: bool) -> _Sums:
    """Every replicate in one matrix product."""
    (n, p), batch = x.shape, len(weights)
    centre = _class_centres(x, y, n_classes)
    centred = x - centre[y]
    member = (y[:, None] == jnp.arange(n_classes)).astype(x.dtype)[..., None]
    row, column = np.tril_indices(p)
    linear = member * jnp.pad(centred, ((0, 0), (1, 0)), constant_values=1)[:, None]
    quadratic = (centred[:, row] * centred[:, column])[:, None] * (1 if pooled else member)
    first = einsum("bn,nt->bt", weights, linear.reshape(n, -1)).reshape(batch, n_classes, -1)
    raw = einsum("bn,nt->bt", weights, quadratic.reshape(n, -1)).reshape(batch, -1, len(row))

    place = np.zeros((p, p), np.int32)
    place[row, column] = place[column, row] = np.arange(len(row))
    count, sums = first[..., 0], first[..., 1:]
    offset = ratio_or_zero(sums, count[..., None])
    correction = offset[..., :, None] * sums[..., None, :]
    scatter = raw[..., place] - (correction.sum(axis=1, keepdims=True) if pooled else correction)
    sound = (diagonal(scatter) >= _LEAST_SHARE * raw[..., np.diag(place)]).all(axis=(1, 2))
    return count, jnp.where(count[..., None] > 0, centre + offset, 0), scatter, ~sound
