"""A batch's moments, and the products that the rules form from them."""

from manyfit.base.batch import Batch, Floats
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import Moments
from manyfit_kernels.shapes import Array

_FEW_COLUMNS = 20  # cannot fill a vector: all their products, a replicate a lane, come quicker


def times_rows(vectors: Floats, x: Floats) -> Floats:
    """(B, K, p) times the rows of x: (B, K, m). A shared x makes it a single matrix product."""
    if x.ndim == 3:
        return vectors @ x.mT
    return (vectors.reshape(-1, x.shape[1]) @ x.T).reshape(*vectors.shape[:2], len(x))


def batch_moments(kernels: Backend, batch: Batch, pooled: bool) -> Moments:
    table = batch.table
    found: Moments = kernels.moments(table.x, table.y, batch.weights, table.n_classes, pooled)
    return found


def between_scatter(moments: Moments) -> Array:
    """(B, p, p): the part of the total scatter that is due to the class means."""
    apart = moments.mean - moments.overall_mean[:, None]
    return (apart * moments.count[..., None]).mT @ apart


def column_moments(kernels: Backend, batch: Batch, pooled: bool) -> Moments:
    """Moments without the products between columns, so that their size is linear in p."""
    table = batch.table
    is_narrow = table.columns <= min(_FEW_COLUMNS, batch.size)
    if is_narrow and not table.is_stacked and not kernels.compiles:
        moments = batch_moments(kernels, batch, pooled)
        return moments._replace(scatter=moments.squares)
    return kernels.column_moments(table.x, table.y, batch.weights, table.n_classes, pooled)
