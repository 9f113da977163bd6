"""Least squares on the caller's own model, given as Python functions or as compiled code."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit_kernels.c.library import Struct, call, dense, lib
from manyfit_kernels.c.nonlinear_models import Model, as_model
from manyfit_kernels.c.tracing import traceable
from manyfit_kernels.nonlinear import (
    LOSSES,
    MAX_ITERATIONS,
    DampedUpdate,
    LeastSquaresFit,
    check_loss,
    check_settings,
    check_update,
    unmasked,
)
from manyfit_kernels.shapes import check_shape

Reals = NDArray[np.float64]


@traceable
def damped_update(
    jacobian: ArrayLike,
    residuals: ArrayLike,
    damping: ArrayLike,
    weights: ArrayLike | None = None,
    scale: ArrayLike | None = None,
) -> DampedUpdate:
    """Solve (J'WJ + damping diag(scale)) step = -J'Wr. The JAX twin gives the shapes."""
    jacobian, residuals, damping = (dense(a, np.float64) for a in (jacobian, residuals, damping))
    weights, scale = (None if a is None else dense(a, np.float64) for a in (weights, scale))
    check_update(jacobian, residuals, damping, weights, scale)
    *batch, rows, parameters = jacobian.shape
    update = DampedUpdate(
        np.empty((*batch, parameters)), np.empty(batch), np.empty(batch, np.int32)
    )
    damping = np.full(batch, damping)
    scale = None if scale is None else np.full(update.step.shape, scale)
    inputs = (jacobian, residuals, weights, damping, scale)
    call(lib.mf_damped_update, damping.size, rows, parameters, *inputs, *update)
    return update


def least_squares(
    residual: Any,
    start: ArrayLike,
    args: Any = (),
    *,
    jacobian: Callable[..., ArrayLike] | Literal["differences"] | None = None,
    batched_args: Sequence[ArrayLike] = (),
    rows: int | None = None,
    weights: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    absolute_sigma: bool = False,
    loss: str = "squared",
    loss_scale: float = 1.0,
    bounds: tuple[ArrayLike, ArrayLike] | None = None,
    elimination: ArrayLike | None = None,
    elimination_scale: ArrayLike = 1.0,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float | None = None,
) -> LeastSquaresFit:
    """Fit one nonlinear model, or a batch of them, by Levenberg-Marquardt in C.

    A leading axis on ``start``, ``weights``, ``observed``, ``sigma`` or ``batched_args`` makes a
    batch. The settings that it shares with `manyfit_kernels.jax.least_squares` are described in
    full there.

    Parameters
    ----------
    residual : callable, Vectorized or compiled function
        In Python, ``residual(params, *args, *own)`` returns a residual for each row, where ``own``
        is the problem's part of each of ``batched_args``. Or give an ``mf_residual_fn`` from cffi
        or ctypes, or its address, which writes the Jacobian too and runs without the GIL. Wrap
        either kind in ``Vectorized`` if it answers for many problems in each call.
    start : array-like of shape (n_params,) or (n_problems, n_params)
        The starting values.
    args : tuple, default=()
        Arguments that all the problems share. Compiled code takes at most one array, which it
        receives as its ``user`` pointer.
    jacobian : callable or "differences", optional
        A function that is called like ``residual``, and returns shape (n_rows, n_params). Without
        it, the solver takes forward differences that stay within the bounds. "differences" asks for
        those with compiled code too.
    batched_args : sequence of arrays, default=()
        Arguments whose first axis is the problem.
    rows : int, optional
        The number of residuals. Only compiled code needs it.
    weights, observed, sigma : array-like, optional
        Each row's frequency, the data to subtract from the function's values, and each row's error.
        Each has shape (n_rows,) or (n_problems, n_rows).
    absolute_sigma : bool, default=False
        Whether ``sigma`` is in the data's own units.
    loss : {"squared", "soft_l1", "huber", "cauchy", "poisson"}, default="squared"
        The loss to minimise.
    loss_scale : float, default=1.0
        The residual beyond which a robust loss discounts a row.
    bounds : (lower, upper), optional
        Each is a number, or has one for each parameter.
    elimination : float or array-like, optional
        The strength of a penalty that pulls small parameters toward 0.
    elimination_scale : float or array-like, default=1.0
        The size up to which a parameter counts as small.
    max_iterations : int, default=1000
        The most evaluations of the residuals and their Jacobian.
    tolerance : float, optional
        The search stops when a step would lower the cost by less than this share.

    Returns
    -------
    LeastSquaresFit
        The ``params``, ``standard_errors``, ``covariance``, ``rss``, ``iterations`` and ``status``.

    Examples
    --------
    >>> import numpy as np
    >>> from manyfit_kernels import c
    >>> t = np.arange(5.0)
    >>> fits = c.least_squares(lambda p: np.exp(-p[0] * t), [1.0], observed=[0.5**t, 0.25**t])
    >>> fits.params.ravel().round(3)
    array([0.693, 1.386])
    """
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    start = dense(start, np.float64)
    given = {"weights": (weights, 0), "observed": (observed, np.nan), "sigma": (sigma, np.nan)}
    by_row = {
        name: dense(unmasked(array, fill), np.float64)
        for name, (array, fill) in given.items()
        if array is not None
    }
    own = [array if np.ma.isMaskedArray(array) else np.asarray(array) for array in batched_args]
    batch = _batch_shape(start, by_row, own)
    parameters = start.shape[-1]
    check_settings(parameters, max_iterations, tolerance)
    check_loss(loss, loss_scale, observed, sigma)
    limits = _limits(parameters, bounds, elimination, elimination_scale)
    if rows is None:
        rows = next((array.shape[-1] for array in by_row.values() if array.ndim), None)

    model = as_model(residual, jacobian, args, own, parameters, rows)
    starts = _spread(start if start.ndim == 2 else start[None], (*(batch or (1,)), parameters))
    masked = model.survey(starts, (limits.get("lower", -np.inf), limits.get("upper", np.inf)))
    for name, array in by_row.items():
        if array.ndim:
            check_shape(name, array, (*array.shape[:-1], model.rows))
        leading = array.shape[:-1] if name == "sigma" else batch
        by_row[name] = dense(_spread(array, (*leading, model.rows)), np.float64)
    if masked is not None:
        by_row["weights"] = np.where(masked, 0.0, by_row.get("weights", 1.0))

    problems = Struct(
        "mf_problems",
        batch=len(starts),
        parameters=parameters,
        start_batched=start.ndim == 2,
        start=start,
        sigma_batched="sigma" in by_row and by_row["sigma"].ndim == 2,
        absolute_sigma=bool(absolute_sigma),
        loss=LOSSES.index(loss),
        loss_scale=loss_scale,
        max_iterations=max_iterations,
        tolerance=tolerance or 0.0,
        **model.fields(),
        **by_row,
        **limits,
    )
    return _solve(problems, model, batch, parameters)


def _spread(array: Reals, shape: tuple[int, ...]) -> Reals:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _solve(
    problems: Struct, model: Model, batch: tuple[int, ...], parameters: int
) -> LeastSquaresFit:
    outputs: dict[str, NDArray[Any]] = {
        "params": np.empty((*batch, parameters)),
        "covariance": np.empty((*batch, parameters, parameters)),
        "rss": np.empty(batch),
        "iterations": np.empty(batch, np.int32),
        "status": np.empty(batch, np.int32),
    }
    try:
        call(lib.mf_least_squares, problems, Struct("mf_solutions", **outputs))
    except CancelledError:
        if model.error is None:
            raise
    if model.error is not None:
        raise model.error
    variances = outputs["covariance"].diagonal(axis1=-2, axis2=-1)
    return LeastSquaresFit(standard_errors=np.sqrt(variances), **outputs)


def _batch_shape(
    start: Reals, by_row: dict[str, Reals], own: list[NDArray[Any]]
) -> tuple[int, ...]:
    leading = {f"batched_args[{i}]": array.shape[:1] for i, array in enumerate(own)}
    for name, array in {"start": start, **by_row}.items():
        if array.ndim not in (1, 2) and (name, array.ndim) != ("sigma", 0):
            raise ValueError(f"{name} has shape {array.shape}; expected one axis or two")
        if array.ndim == 2:
            leading[name] = array.shape[:1]
    if len(set(leading.values())) > 1 or () in leading.values():
        raise ValueError(f"the batch's size differs between arguments: {leading}")
    return next(iter(leading.values()), ())


def _limits(parameters: int, bounds: Any, strength: Any, scale: Any) -> dict[str, Any]:
    named = {}
    if bounds is not None:
        named["lower"], named["upper"] = bounds
    if strength is not None:
        named |= {"elimination": strength, "elimination_scale": scale}
    for name, value in named.items():
        check_shape(name, dense(value, np.float64), (), (parameters,))
        named[name] = np.full(parameters, value, np.float64)
    if bounds is not None and not np.less_equal(named["lower"], named["upper"]).all():
        raise ValueError("each lower bound must be at most its upper bound")
    if strength is not None and not np.all(
        (named["elimination"] >= 0) & (named["elimination_scale"] > 0)
    ):
        raise ValueError("elimination must be at least 0, and elimination_scale positive")
    return named
