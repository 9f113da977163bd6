"""Least squares on the caller's own model: one problem, to be batched with `vmap`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from manyfit_kernels.codes import Status
from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.arrays import epsilon
from manyfit_kernels.jax.curve_losses import robust_dispersion
from manyfit_kernels.jax.nonlinear_search import RUNNING, Point, Problem, Search, held
from manyfit_kernels.jax.normal_equations import solve_positive, total_weight, unit_diagonal
from manyfit_kernels.jax.traced_residual import Program, adopt, as_reals, trace_residual, unmask
from manyfit_kernels.jax.vmap_loop import Loop, run_loop
from manyfit_kernels.nonlinear import (
    MAX_ITERATIONS,
    ROBUST_LOSSES,
    LeastSquaresFit,
    check_loss,
    check_settings,
    unmasked,
)

# The Jacobians in flight under `vmap` hold about this many numbers: a CPU's fit in its cache.
_CPU_ELEMENTS, _GPU_ELEMENTS = 2**15, 2**24


def least_squares(
    residual: Callable[..., Any],
    start: Any,
    args: Any = (),
    *,
    weights: Any = None,
    observed: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    loss: str = "squared",
    loss_scale: float = 1.0,
    bounds: tuple[Any, Any] | None = None,
    elimination: Any = None,
    elimination_scale: Any = 1.0,
    max_iterations: int = MAX_ITERATIONS,
    tolerance: float | None = None,
) -> LeastSquaresFit:
    """Fit one nonlinear model by Levenberg-Marquardt, in JAX.

    It minimises ``sum(weights * loss(residual(params, *args) / sigma))``. Batch it with
    ``jax.vmap``. The result is differentiable in ``args``, ``weights``, ``bounds`` and whatever
    ``residual`` closes over. :doc:`/docs/least-squares` gives the losses, the method and its
    limits.

    Parameters
    ----------
    residual : callable
        ``residual(params, *args)``, which returns any pytree of real numbers. Each of those is a
        row.
    start : pytree
        The starting values. The fit has their dtype, so turn x64 on for float64.
    args : tuple, default=()
        Further arguments of ``residual``. A row that depends on a masked value of a NumPy masked
        array is left out.
    weights : pytree, optional
        A frequency for each row: 2 is the row twice, and 0 or a masked weight leaves it out even if
        it is NaN. If any weight is a fraction, they are all taken as relative precisions, and each
        row counts once. So give known errors as ``sigma``, since whole weights are always
        frequencies.
    observed : pytree, optional
        Data to subtract from what ``residual`` returns, which is then the model itself. A row is
        left out where this is NaN or masked.
    sigma : float or pytree, optional
        Each row's error, which divides its residual. NaN leaves the row out.
    absolute_sigma : bool, default=False
        Whether ``sigma`` is in the data's own units, so that the covariance is not rescaled by the
        residuals. A robust loss always rescales it.
    loss : {"squared", "soft_l1", "huber", "cauchy", "poisson"}, default="squared"
        The middle three are SciPy's robust losses. "poisson" needs counts as ``observed``.
    loss_scale : float, default=1.0
        The residual beyond which a robust loss discounts a row. SciPy calls it ``f_scale``.
    bounds : (lower, upper), optional
        Each is a number, or is shaped like ``start``. The model is never evaluated outside them.
        Equal bounds hold a parameter fixed.
    elimination : float or pytree, optional
        The strength of a penalty ``u**2 / (1 + u**2)`` on each parameter, which pulls small
        parameters toward 0 and leaves large ones alone. 0 exempts a parameter.
    elimination_scale : float or pytree, default=1.0
        In that penalty, ``u`` is the parameter divided by this.
    max_iterations : int, default=1000
        The most evaluations of the residuals and their Jacobian.
    tolerance : float, optional
        The search stops when a Gauss-Newton step would lower the cost by less than this share. The
        default is 5e-14, or 1.3e-6 in float32, or the dtype's epsilon under a robust loss.

    Returns
    -------
    LeastSquaresFit
        The ``params``, ``standard_errors``, ``covariance``, ``rss``, ``iterations`` and ``status``.

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> from manyfit_kernels.jax import least_squares
    >>> t = jnp.arange(5.0)
    >>> fit = least_squares(lambda rate: jnp.exp(-rate * t), 1.0, observed=0.5**t)
    >>> print(f"{fit.params:.3f}")
    0.693
    """
    check_loss(loss, loss_scale, observed, sigma)
    args = tuple(args) if isinstance(args, tuple | list) else (args,)
    start, args, weights, bounds = jax.tree.map(adopt, (start, args, weights, bounds))
    measured = jax.tree.map(_as_measurements, (observed, sigma))
    start = as_reals(start)
    check_settings(sum(leaf.size for leaf in jax.tree.leaves(start)), max_iterations, tolerance)
    limits = (bounds, None if elimination is None else (elimination, elimination_scale))
    weights = jax.tree.map(partial(unmasked, fill=0), weights)
    args, masked = unmask(residual, start, args)
    program, operands = trace_residual(residual, start, args)
    if masked is not None:
        shapes = program.structure.unflatten(program.shapes)
        weights = 1 if weights is None else _spread("weights", weights, shapes, float)
        weights = jnp.where(masked, 0, weights)
    if not jax.sharding.get_abstract_mesh().empty:
        # Inside `shard_map`, the parameters must from the outset vary wherever any input does.
        zero = sum(
            jnp.zeros_like(a, bool, ())
            for a in jax.tree.leaves((operands, weights, measured, limits))
        )
        start = jax.tree.map(lambda leaf: leaf + zero, start)
        program, operands = trace_residual(residual, start, args)
    settings = _Settings(max_iterations, tolerance, loss, float(loss_scale), bool(absolute_sigma))
    fit: LeastSquaresFit = _fit(program, settings, start, operands, (weights, *measured), *limits)
    return fit


class _Settings(NamedTuple):
    max_iterations: int
    tolerance: float | None
    loss: str
    loss_scale: float
    absolute_sigma: bool


def _as_measurements(leaf: Any) -> Any:
    """NumPy's integers become reals here, before JAX can cut them to 32 bits."""
    leaf = unmasked(adopt(leaf), np.nan)
    return leaf.astype(float) if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "iu" else leaf


@partial(jax.jit, static_argnums=(0, 1))
def _fit(
    program: Program,
    settings: _Settings,
    start: Any,
    operands: Any,
    by_row: tuple[Any, Any, Any],
    bounds: Any,
    penalty: Any,
) -> LeastSquaresFit:
    flat, unravel = ravel_pytree(start)
    shapes = program.structure.unflatten(program.shapes)
    rows = sum(shape.size for shape in program.shapes)

    def flat_residual(at: Array, operands: Any) -> Array:
        parts = program(unravel(at), operands)
        return jnp.concatenate([jnp.ravel(part).astype(at.dtype) for part in parts])

    like_start = partial(_spread, like=start, dtype=flat.dtype)
    weights, observed, sigma = (
        None if value is None else _spread(name, value, shapes, flat.dtype)
        for name, value in zip(("weights", "observed", "sigma"), by_row, strict=True)
    )
    problem = Problem(
        flat,
        operands,
        *_without_missing(weights, observed, sigma),
        None if bounds is None else _pair(like_start, "bounds", bounds),
        None if penalty is None else _pair(like_start, "elimination", penalty),
    )
    # Outliers add to a robust cost without adding to the errors, so its share must be smaller.
    power = 1 if settings.loss in ROBUST_LOSSES else 0.85
    tolerance = settings.tolerance or epsilon(flat) ** power
    search = Search(
        flat_residual, settings.max_iterations, tolerance, settings.loss, settings.loss_scale
    )
    point, iterations, status = _minimise(search, rows, problem)
    params, covariance, rss, status = _conclude(problem, settings, point, status, rows)
    variances = jnp.diagonal(covariance)
    # The root has no derivative at a held parameter's 0, and NaN there would spread to the rest.
    errors = unravel(jnp.sqrt(jnp.where(variances == 0, lax.stop_gradient(variances), variances)))
    return LeastSquaresFit(unravel(params), errors, covariance, rss, iterations, status)


def _without_missing(
    weights: Array | None, observed: Array | None, sigma: Array | None
) -> tuple[Array | None, Array | None, Array | None]:
    """Give a weight of 0, and harmless values, to the rows that were not measured."""
    if observed is not None:
        weights = jnp.where(jnp.isnan(observed), 0, 1 if weights is None else weights)
    if sigma is not None:
        missing = jnp.isnan(sigma) | (sigma == jnp.inf)
        weights = jnp.where(missing, 0, 1 if weights is None else weights)
        sigma = jnp.where(missing, 1, jnp.where(sigma > 0, sigma, jnp.nan))
    if weights is not None and observed is not None:
        usable = jnp.isfinite(observed) & (observed >= 0)
        observed = jnp.where((weights == 0) & ~usable, 0, observed)
    like = observed if sigma is None else sigma
    return (
        weights if weights is None or like is None else weights.astype(like.dtype),
        observed,
        sigma,
    )


def _pair(spread: Callable[..., Array], name: str, values: Any) -> tuple[Array, Array]:
    if len(values) != 2:
        raise ValueError(f"{name} must be a pair (lower, upper), not {len(values)} values")
    return spread(name, values[0]), spread(name, values[1])


def _spread(name: str, value: Any, like: Any, dtype: Any) -> Array:
    """One number for each element of the pytree `like`, from one for all, each leaf or each row."""

    def over(target: Any, part: Any) -> Array:
        part = jnp.asarray(part, dtype)
        if part.shape != target.shape[: part.ndim]:
            raise ValueError(f"{name} has shape {part.shape}; expected () or {target.shape}")
        aligned = part.reshape(part.shape + (1,) * (target.ndim - part.ndim))
        return jnp.broadcast_to(aligned, target.shape).ravel()

    targets = jax.tree.leaves(like)
    if type(like) in (list, tuple) and type(value) in (list, tuple):
        value = type(like)(value)
    if not isinstance(value, Array):
        return jnp.concatenate(jax.tree.leaves(jax.tree.map(over, like, value)))
    if value.shape == (sum(target.size for target in targets),):
        return value.astype(dtype)
    return jnp.concatenate([over(target, value) for target in targets])


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _minimise(search: Search, rows: int, problem: Problem) -> tuple[Point, Array, Array]:
    order = problem.start.size + 1
    elements = order * (rows + order)
    loop = Loop(search.begin, search.advance, lambda state: state.status == RUNNING)
    budget = _GPU_ELEMENTS if on_accelerator() else _CPU_ELEMENTS
    state = run_loop(loop, problem, lanes=1 << (budget // elements).bit_length())
    return state.best, state.iterations, state.status


@_minimise.defjvp
def _minimise_jvp(search: Search, rows: int, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """The implicit function theorem: free parameters move so as to keep their gradient zero."""
    (problem,) = primals
    point, iterations, status = _minimise(search, rows, problem)
    free = ~held(problem, point)

    def imbalance(problem: Problem, params: Array) -> Array:
        slope = search.evaluate(problem, params).gram[-1, :-1]
        if problem.bounds is None:
            return slope
        lower, upper = problem.bounds
        return jnp.where(free, slope, params - jnp.where(point.params <= lower, lower, upper))

    hessian = jax.jacfwd(imbalance, 1)(problem, point.params)
    push = jax.jvp(lambda moved: imbalance(moved, point.params), primals, tangents)[1]
    shift = -jnp.linalg.solve(hessian, push)
    moved = jax.jvp(search.evaluate, (problem, point.params), (*tangents, shift))[1]
    none = np.zeros((), jax.dtypes.float0)
    return (point, iterations, status), (moved, none, none)


def _dispersion(
    problem: Problem, settings: _Settings, point: Point, free: Array, rows: int
) -> Array:
    """What multiplies the inverse of the information, given the number of free parameters."""
    total = observations = jnp.asarray(total_weight(problem.weights, rows), free.dtype)
    if problem.weights is not None:
        # Fractions cannot be frequencies. They are relative precisions, of one observation each.
        whole = (problem.weights == jnp.floor(problem.weights)).all()
        used = (problem.weights != 0).sum(dtype=free.dtype)
        observations = jnp.where(whole, lax.stop_gradient(total), used)
    spare = jnp.where((total > free) & (observations > free), observations - free, jnp.nan)
    if point.robust_sums is not None:
        return robust_dispersion(point.robust_sums, total, free / observations, spare)
    known = settings.absolute_sigma or settings.loss == "poisson"
    return jnp.ones_like(free) if known else point.rss / spare


def _conclude(
    problem: Problem, settings: _Settings, point: Point, status: Array, rows: int
) -> tuple[Array, Array, Array, Array]:
    """Parameters, their covariance, the sum of squares and the final status."""
    free = ~held(problem, point)
    curvature = point.gram[:-1, :-1] if point.information is None else point.information
    scaled, units = unit_diagonal(curvature, free)
    inverse = solve_positive(scaled, jnp.eye(len(free), dtype=scaled.dtype))
    inflation = jnp.diagonal(inverse) * (64 * epsilon(scaled))
    determined = (inflation < 1).all() & jnp.isfinite(units).all()
    total = total_weight(problem.weights, rows)
    dispersion = _dispersion(problem, settings, point, free.sum(dtype=scaled.dtype), rows)
    variance = jnp.where(determined, dispersion, jnp.nan)
    covariance = (inverse + inverse.T) / 2 * variance * units[:, None] * units

    evaluated = status != Status.NONFINITE
    status = jnp.where(determined, status, status | Status.SINGULAR)
    status = jnp.where(evaluated, jnp.where(total == 0, Status.NO_ROWS, status), Status.NONFINITE)
    params, covariance, rss = (
        jnp.where(evaluated & (total != 0), value, jnp.nan)
        for value in (point.params, covariance, point.rss)
    )
    return params, covariance, rss, status.astype(jnp.int32)
