"""Checked curves and settings, and the call that hands some of them to the solver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from manyfit.analyses.curves.model import Function, Model, parameter_names, solver
from manyfit.base.batch import Floats, Indices, Values
from manyfit_kernels import Status
from manyfit_kernels.nonlinear import LeastSquaresFit, Vectorized, unmasked

if TYPE_CHECKING:
    from manyfit_kernels.c.formula import Formula

Start = ArrayLike | Mapping[str, ArrayLike]
Bounds = Sequence[ArrayLike] | Mapping[str, tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Problems:
    model: Model
    sigma: Values | None  # (curves, points), perhaps as a broadcast view
    bounds: tuple[Floats, Floats]  # (P,) each
    loss: str
    loss_scale: float
    absolute_sigma: bool
    max_iterations: int
    formula: "Formula | None"  # the model's steps, if the solver can take them without NumPy

    @property
    def scale_is_known(self) -> bool:
        return self.loss == "poisson" or (self.absolute_sigma and self.loss == "squared")

    def errors(self, curves: Indices) -> Floats | None:
        return None if self.sigma is None else as_reals("sigma", self.sigma[curves])

    def observed(self, Y: Values, curves: Indices) -> Floats:
        """These rows of Y, with NaN at every point that is left out."""
        y, sigma, x = as_reals("Y", Y[curves]), self.errors(curves), self.model.x
        unplaced = np.isnan(x if len(x) == 1 else x[curves])
        np.copyto(y, np.nan, where=unplaced.any(axis=1) if x.ndim == 3 else unplaced)
        if sigma is not None:
            y[np.isnan(sigma) | (sigma == np.inf)] = np.nan
            _refuse(curves, (sigma <= 0) & ~np.isnan(y), "sigma must be positive", sigma)
        if self.loss == "poisson":
            _refuse(curves, y < 0, "the Poisson loss needs counts of 0 or more", y)
        return y

    def solve(self, curves: Indices, y: Floats, starts: Floats) -> LeastSquaresFit:
        """Fit each row of `y`, which has the x and the sigma of that one of `curves`."""
        fit = self._search(curves, y, starts)
        if self.formula is None or not fit.status.any():
            return fit
        # An exact derivative can be zero or infinite at a start from which differences move on.
        again = np.flatnonzero((fit.status != 0) & (fit.status != Status.NO_ROWS))
        second = self._search(curves[again], y[again], starts[again], "differences")
        for kept, found in zip(fit, second, strict=True):
            kept[again] = found
        return fit

    def _search(
        self, curves: Indices, y: Floats, starts: Floats, jacobian: str | None = None
    ) -> LeastSquaresFit:
        # An odd stride moves the check over the fits, and over the nudges of their differences.
        checks = count(0, 7919)

        def values(params: Floats, which: Floats) -> Floats:
            return self.model.values(params, which.astype(np.intp), next(checks))

        fit: LeastSquaresFit = solver()(
            Vectorized(values) if self.formula is None else self.model.bind(self.formula, curves),
            starts,
            jacobian=jacobian,
            batched_args=[curves.astype(float)] if self.formula is None else (),
            observed=y,
            sigma=self.errors(curves),
            absolute_sigma=self.absolute_sigma,
            loss=self.loss,
            loss_scale=self.loss_scale,
            bounds=self.bounds,
            max_iterations=self.max_iterations,
        )
        return fit


def _refuse(curves: Indices, wrong: Values, rule: str, values: Floats) -> None:
    if wrong.any():
        row, point = np.argwhere(wrong)[0]
        raise ValueError(
            f"{rule}, but point {point} of curve {curves[row]} has {values[row, point]}"
        )


def as_array(name: str, given: Any) -> Values:
    """An array of numbers, with its mask if it has one. A large one is not copied."""
    if hasattr(given, "to_numpy") and np.asarray(given).dtype == object:
        given = given.astype("Float64").to_numpy(float, na_value=np.nan)
    if isinstance(given, list | tuple) and any(map(np.ma.isMaskedArray, given)):
        given = np.ma.stack(given)
    try:
        array = given if np.ma.isMaskedArray(given) else np.asarray(given)
        array = array.astype(float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of numbers; pad short curves with NaN"
        ) from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return np.asanyarray(array)


def as_reals(name: str, given: Any) -> Floats:
    """Integers become reals too, so that no model's arithmetic can wrap."""
    return np.asarray(unmasked(as_array(name, given), np.nan), np.float64)


def check_x(x: Any, shape: tuple[int, ...]) -> Floats:
    """x in the layout that `Model` keeps, for a Y of this shape."""
    if isinstance(x, tuple) and all(np.ndim(part) for part in x):
        parts = [check_x(part, shape) for part in x]
        return np.stack(np.broadcast_arrays(*parts), axis=1)
    reals = as_reals("x", x)
    own = reals.ndim in (2, 3) and len(reals) == shape[0]
    if reals.shape[-1:] != shape[1:] or reals.ndim > 2 + own:
        raise ValueError(
            f"x has shape {reals.shape}; for Y of shape {shape}, expected {shape[1:]} or {shape}, "
            "or a tuple of those for several predictors"
        )
    return reals if own else reals[None]


def check_sigma(sigma: ArrayLike, shape: tuple[int, ...]) -> Values:
    array = as_array("sigma", sigma)
    if array.shape not in ((), shape[1:], shape, (shape[0], 1), (1, shape[1])):
        raise ValueError(
            f"sigma has shape {array.shape}; expected (), {shape[1:]}, {(shape[0], 1)} or {shape}"
        )
    return np.broadcast_to(unmasked(array, np.nan), shape)


def check_start(function: Function, start: Start, curves: int) -> tuple[tuple[str, ...], Floats]:
    """The parameters' names, and a start for each curve."""
    if isinstance(start, Mapping):
        names = parameter_names(function, len(start))
        if set(names) != set(start):
            raise ValueError(f"start names {list(start)}, but the model takes {list(names)}")
        start = np.stack(np.broadcast_arrays(*(as_reals("start", start[n]) for n in names)), -1)
    starts = np.atleast_1d(as_reals("start", start))
    parameters = starts.shape[-1]
    if starts.shape[:-1] not in ((), (1,), (curves,)) or parameters == 0:
        raise ValueError(
            f"start has shape {starts.shape}; expected a value for each parameter, "
            f"or a row of them for each of the {curves} curves"
        )
    if starts.ndim == 1 and not np.isfinite(starts).all():
        raise ValueError(f"start must be finite, not {starts}")
    return parameter_names(function, parameters), np.broadcast_to(starts, (curves, parameters))


def check_bounds(bounds: Bounds | None, names: Sequence[str]) -> tuple[Floats, Floats]:
    parameters, unbounded = len(names), (-np.inf, np.inf)
    if bounds is None:
        return np.full(parameters, -np.inf), np.full(parameters, np.inf)
    if isinstance(bounds, Mapping):
        if not set(bounds) <= set(names):
            raise ValueError(f"bounds names {list(bounds)}, but the model takes {list(names)}")
        pairs = [bounds.get(name, unbounded) for name in names]
        if any(np.shape(pair) != (2,) or None in pair for pair in pairs):
            raise ValueError("bounds must give each name (lower, upper); np.inf means no limit")
        bounds = list(zip(*pairs, strict=True))
    elif hasattr(bounds, "lb") and hasattr(bounds, "ub"):  # SciPy's Bounds
        bounds = (bounds.lb, bounds.ub)
    sides = [as_reals("bounds", side) for side in bounds]
    if len(sides) != 2 or any(side.shape not in ((), (1,), (parameters,)) for side in sides):
        raise ValueError(f"bounds must be (lower, upper), each one number or {parameters} of them")
    lower, upper = (np.full(parameters, side) for side in sides)
    if not np.all(lower <= upper):
        raise ValueError("each lower bound must be at most its upper bound")
    return lower, upper
