"""The results, constants and checks of the linear models' kernels, for both backends."""

from typing import NamedTuple

from manyfit_kernels.shapes import Array, TableShape, check_shape, table_shape

TOLERANCE = 1e-9  # on Newton's decrement
DEPENDENT_PIVOT = 1e-10  # A column with less of its variance left depends on the earlier ones.
LEAST_VARIANCE = 1e-13  # as a share of a column's mean square; less is rounding
MOST_LOG_LOSS = 30.0  # for one row, such as the only one of its class


class LinearPath(NamedTuple):
    """Fits under L penalties. There are C outputs: K for over two classes, and otherwise one."""

    coef: Array  # (B, L, C, p) in the table's units; zero for a failed fit
    intercept: Array  # (B, L, C)
    penalty: Array  # (B, L) as given, or the ridge that took the place of 0
    status: Array  # (B, L)


class PLSComponents(NamedTuple):
    """A components for M targets. One that the rows cannot support is zero.

    A gain is what a centred column is multiplied by: 1 / sd, or 1, or 0 if the column is constant.
    The three fields that have a value for each column are None unless they are asked for.
    """

    mean: Array  # (B, p)
    gain: Array  # (B, p)
    target_mean: Array  # (B, M)
    target_gain: Array  # (B, M)
    directions: Array  # (B, A, p) the weights times the gains, of any length and sign
    mix: Array  # (B, A, A) each score's slopes as a sum of the directions
    scores: Array  # (B, A, n) of all the table's rows, with variance 1 on the training rows
    effects: Array  # (B, A, M) of the scores on the scaled targets
    status: Array  # (B,)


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


def check_fits(
    x: Array, y: Array, weights: Array, n_classes: int, coef: Array, intercept: Array
) -> None:
    check_shape("intercept", intercept, (*intercept.shape[:2], outputs_for(n_classes)))
    shape = path_shape(x, y, weights, n_classes, intercept[..., 0], None)
    check_shape("coef", coef, (*intercept.shape, shape.columns))


def pls_shape(x: Array, targets: Array, weights: Array, components: int) -> TableShape:
    shape = table_shape(x, None, weights, 0)
    each = (shape.rows, targets.shape[-1] if targets.ndim else 1)
    check_shape("targets", targets, each, (shape.batch, *each))
    if components < 1:
        raise ValueError(f"components must be at least 1, not {components}")
    return shape


def check_matrices(matrices: Array, count: int) -> None:
    if matrices.ndim != 3 or matrices.shape[1] != matrices.shape[2]:
        raise ValueError(f"matrices has shape {tuple(matrices.shape)}; expected (replicates, p, p)")
    if not 1 <= count <= matrices.shape[1]:
        raise ValueError(f"count must be from 1 to {matrices.shape[1]}, not {count}")
