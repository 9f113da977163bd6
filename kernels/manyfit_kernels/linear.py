"""The result and the constants of the linear and logistic regression kernel, for both backends."""

from typing import NamedTuple

from manyfit_kernels.shapes import Array, TableShape, check_shape, table_shape

TOLERANCE = 1e-9  # on Newton's decrement
DEPENDENT_PIVOT = 1e-10  # A column with less of its variance left depends on the earlier ones.


class LinearPath(NamedTuple):
    """Fits under L penalties. There are C outputs: K for over two classes, and otherwise one."""

    coef: Array  # (B, L, C, p) in the table's units; zero for a failed fit
    intercept: Array  # (B, L, C)
    penalty: Array  # (B, L) as given, or the ridge that took the place of 0
    status: Array  # (B, L)


def outputs_for(n_classes: int) -> int:
    return n_classes if n_classes > 2 else 1


def path_shape(
    x: Array, y: Array, weights: Array, n_classes: int, penalty: Array, start: Array | None
) -> TableShape:
    shape = table_shape(x, y if n_classes else None, weights, n_classes)
    check_shape("y", y, (shape.rows,), (shape.batch, shape.rows))
    check_shape("penalty", penalty, (shape.batch, penalty.shape[-1] if penalty.ndim else 1))
    if start is not None:
        check_shape("start", start, (outputs_for(n_classes), 1 + shape.columns))
    return shape
