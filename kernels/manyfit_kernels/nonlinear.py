"""What both backends share for least squares on the caller's own model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from manyfit_kernels.shapes import Array, check_shape

MAX_ITERATIONS = 1000
ROBUST_LOSSES = ("soft_l1", "huber", "cauchy")
LOSSES = ("squared", *ROBUST_LOSSES, "poisson")  # in the order of `mf_curve_loss`


class Vectorized(NamedTuple):
    """Marks a function for the C solver as one that answers for many problems in each call.

    The parameters, each of the ``batched_args``, the residuals and the Jacobian then have a last
    axis over the problems that are still running.

    Parameters
    ----------
    function : callable or compiled function
        A Python function, or an ``mf_batch_residual_fn``.
    """

    function: Any


class LeastSquaresFit(NamedTuple):
    """The result of ``least_squares``. A batch puts its own axis in front of every field.

    Attributes
    ----------
    params : array or pytree
        The estimates, shaped like ``start``.
    standard_errors : array or pytree
        Their standard errors, in the same shape.
    covariance : array of shape (n_params, n_params)
        In the order of ``jax.flatten_util.ravel_pytree``. Under the squared loss it is
        ``rss / (n_rows - n_params)`` times the inverse of J'WJ plus any penalty's curvature, where
        W holds the weights over ``sigma`` squared, and the rows are counted as observations. A
        parameter that is held at a bound has zeros, and is not counted. If the scale is estimated,
        the covariance is NaN unless the rows and the sum of the weights both exceed the number of
        parameters.
    rss : float
        The weighted sum of the losses, without any penalty.
    iterations : int32
        The number of evaluations of the residuals and their Jacobian.
    status : int32
        0 at a local minimum, and otherwise bits of `manyfit_kernels.Status`.
        :doc:`/docs/least-squares` says what causes each.
    """

    params: Any
    standard_errors: Any
    covariance: Array
    rss: Array
    iterations: Array
    status: Array


class DampedUpdate(NamedTuple):
    step: Array  # (P,) to add to the parameters; NaN if the status is a failure
    predicted_decrease: Array  # () of the weighted sum of squares, were the model linear
    status: Array  # () int32: OK, SINGULAR, NONFINITE or NO_ROWS


def check_update(
    jacobian: Array, residuals: Array, damping: Array, weights: Array | None, scale: Array | None
) -> None:
    if jacobian.ndim not in (2, 3):
        raise ValueError(
            f"jacobian has shape {tuple(jacobian.shape)}; expected (rows, parameters) "
            "or (problems, rows, parameters)"
        )
    *batch, rows, parameters = jacobian.shape
    check_shape("residuals", residuals, (*batch, rows))
    check_shape("damping", damping, *dict.fromkeys([(), (*batch,)]))
    if weights is not None:
        check_shape("weights", weights, (*batch, rows))
    if scale is not None:
        check_shape("scale", scale, *dict.fromkeys([(parameters,), (*batch, parameters)]))


def check_settings(parameters: int, max_iterations: int, tolerance: float | None) -> None:
    if parameters == 0:
        raise ValueError("start holds no parameters")
    if not 1 <= max_iterations < 2**31:
        raise ValueError(f"max_iterations must be between 1 and 2**31 - 1, not {max_iterations}")
    if tolerance is not None and not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1, not {tolerance}")


def check_loss(loss: str, loss_scale: float, observed: object, sigma: object) -> None:
    if loss not in LOSSES:
        raise ValueError(f"unknown loss {loss!r}; choose one of {', '.join(map(repr, LOSSES))}")
    if not 0 < loss_scale < np.inf:
        raise ValueError(f"loss_scale must be a positive number, not {loss_scale}")
    if loss == "poisson" and observed is None:
        raise ValueError("the Poisson loss needs counts as `observed`, and a model of their mean")
    if loss == "poisson" and sigma is not None:
        raise ValueError("the Poisson loss takes no sigma, since a count's mean fixes its variance")


def unmasked(array: Array, fill: float) -> Array:
    """A masked array as real numbers with `fill` under its mask, and anything else as it is."""
    return np.ma.filled(array.astype(float), fill) if np.ma.isMaskedArray(array) else array


def check_integer_arithmetic(
    evaluate: Callable[[Sequence[Any]], Array], arguments: Sequence[Any], real: DTypeLike
) -> None:
    """Refuse a model whose values change when an array of integers is given as real numbers.

    The arrays cannot simply be converted, since a model may use them as indices.
    """
    for place, array in enumerate(arguments):
        if getattr(getattr(array, "dtype", None), "kind", "") not in ("i", "u"):
            continue
        reals = array.astype(real)
        if np.any(abs(reals) > 2.0 ** np.finfo(reals.dtype).nmant):
            continue  # The real numbers would be the less exact of the two.
        try:
            exact = np.asarray(evaluate([*arguments[:place], reals, *arguments[place + 1 :]]))
        except Exception:
            continue  # The model needs integers here. Any other error recurs in the fit.
        size = np.max(np.abs(exact), where=np.isfinite(exact), initial=0)
        if not np.allclose(evaluate(arguments), exact, rtol=0, atol=1e-3 * size, equal_nan=True):
            raise ValueError(
                f"the model's arithmetic on an array of {array.dtype} overflows or truncates; "
                "convert that array to float64"
            )
