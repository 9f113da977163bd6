"""A batch's moments, and the products that the rules form from them."""

from manyfit.base.batch import Batch
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import Moments
from manyfit_kernels.shapes import Array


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
    return kernels.column_moments(table.x, table.y, batch.weights, table.n_classes, pooled)
