"""What both backends share for least squares on the caller's own model."""

from typing import Any, NamedTuple

from manyfit_kernels.shapes import Array, check_shape

MAX_ITERATIONS = 1000


class LeastSquaresFit(NamedTuple):
    """One fit of P parameters. A batch puts its own axis in front of every field."""

    params: Any  # like `start`; NaN if the status is NONFINITE or NO_ROWS
    standard_errors: Any  # like `start`
    covariance: Array  # (P, P); NaN if SINGULAR, or if the rows do not outnumber the parameters
    rss: Array  # () the weighted sum of squared residuals, without any penalty
    iterations: Array  # () int32, evaluations of the residuals and their Jacobian
    status: Array  # () int32, bits of Status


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
