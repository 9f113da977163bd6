"""A sample of a tall table's rows, from which truncated steps take their curvature.

The loss and its gradient still come from every row, so the minimum does not move. The sample is
systematic, in an order that the rows' own values decide. So it does not depend on the order of the
table, and a weighted row is drawn as often as its copies would be.
"""

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import class_totals
from manyfit_kernels import Backend
from manyfit_kernels.network import Architecture, Scaling, has_labels
from manyfit_kernels.shapes import Array

# The draws are at least so many in all, for each parameter, and for each row.
FEWEST_DRAWS, DRAWS_BY_PARAMETER, DRAWS_BY_ROW = 1000, 1 / 3, 1 / 8
LEAST_SAVING = 2.5  # rows for each draw, below which the sample's own passes outweigh the gain
PROJECTIONS = 4
OFFSET = (5**0.5 - 1) / 2  # no round number, so that rounding cannot move a draw between rows


def curvature_weights(
    kernels: Backend,
    architecture: Architecture,
    x: Array,
    y: Array,
    weights: Array,
    rows: Array,
    scaling: Scaling,
) -> Array | None:
    """Weights (B, n) to stand in for `weights`, whose totals are `rows`, or None for no change."""
    fewest = max(FEWEST_DRAWS, DRAWS_BY_PARAMETER * architecture.parameters)
    # Weights on a device are not read back to see whether the work can be spared.
    if namespace(weights) is np and weights.sum(axis=1).max() < LEAST_SAVING * fewest:
        return None
    linear = Architecture((architecture.sizes[0], PROJECTIONS), output="linear")
    slopes = np.sin(np.arange(1.0, linear.parameters + 1) ** 2) * linear.is_weight()
    projected = kernels.network_outputs(linear, np.tile(slopes, (len(rows), 1)), x, scaling)
    classes = max(architecture.sizes[-1], 2)
    sample = kernels.compile(_sample, "classes")
    return sample(projected, y if has_labels(y) else None, weights, rows, fewest, classes)


def _sample(
    projected: Array, y: Array | None, weights: Array, rows: Array, fewest: float, classes: int
) -> Array:
    xp, total = projected.__array_namespace__(), rows[:, None]
    projected = xp.where((weights > 0)[..., None], projected, 0)
    # Far rows and rare classes hold curvature that no other rows have, so they are drawn more.
    size = xp.einsum("bnk,bnk->bn", projected, projected) + 1e-30
    chance = 1 + size * total / ((weights * size).sum(axis=1, keepdims=True) + 1e-300)
    key = xp.arctan(projected[..., 0])
    if y is not None:
        rarity = total / (classes * xp.maximum(class_totals(y, weights, classes), 1))
        chance += xp.take_along_axis(rarity, xp.broadcast_to(y, weights.shape), axis=1)
        key += 4 * y
    order = xp.argsort(key, axis=1)
    passed = xp.cumsum(xp.take_along_axis(weights * chance, order, axis=1), axis=1)
    draws = xp.maximum(fewest, DRAWS_BY_ROW * total)
    drawn = xp.floor(passed * (draws / (passed[:, -1:] + 1e-300)) + OFFSET)
    counts = xp.take_along_axis(xp.diff(drawn, axis=1, prepend=0), xp.argsort(order, axis=1), 1)
    return xp.where(total >= LEAST_SAVING * fewest, counts / chance, weights)
