"""The user's function, called for many fits at once wherever that gives the same values."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from manyfit.base.batch import Floats, Indices
from manyfit_kernels import get_backend

if TYPE_CHECKING:
    from manyfit_kernels.c.formula import Formula

Function = Callable[..., ArrayLike]
Layout = Literal["columns", "rows", "singly"]
_LONG_CURVE = 2000  # points, from which the solver asks about only a few fits at a time
_ROUNDING = 1e-11


def layouts(fits: int, points: int) -> tuple[Layout, ...]:
    """Fastest first, which is the one that gives NumPy the longer inner loops.

    A fit in each row also suits a function that reads an array with a value for each point.
    """
    is_long = points >= min(_LONG_CURVE, 8 * fits)
    return ("rows", "columns", "singly") if is_long else ("columns", "rows", "singly")


def solver() -> Any:
    """Only the C solver can call a NumPy function, or run a formula."""
    return get_backend("c").least_squares


class DoesNotBroadcast(Exception):
    """The function failed on many fits at once, or answered otherwise than for one alone."""


@dataclass(frozen=True, eq=False)
class Model:
    function: Function
    x: Floats  # (curves, points) or (curves, predictors, points); one curve if all share it
    layout: Layout

    def values(self, params: Floats, curves: Indices, *checks: int) -> Floats:
        """The model at `params` (P, k) for each of `curves` (k,), as (points, k).

        `checks` pick the fits that are evaluated alone as well. Every call has one, because
        a function may mix its fits only for some values, as `if np.any(rate < 0)` does.
        """
        own = self.x if len(self.x) == 1 else self.x[curves]
        with np.errstate(all="ignore"):
            if self.layout == "singly":
                fits = range(len(curves))
                return np.stack([self._alone(own[k % len(own)], params[:, k]) for k in fits], -1)
            checked = [check % len(curves) for check in checks or (0,)]
            alone = [self._alone(own[k % len(own)], params[:, k]) for k in checked]
            try:
                together = self._together(own, params.copy())
            except MemoryError:
                raise
            except Exception as error:
                raise DoesNotBroadcast from error
            if not all(map(_agree, (together[:, k] for k in checked), alone)):
                raise DoesNotBroadcast
        return together

    def probe(self, params: Floats, curves: Indices) -> None:
        """Raise DoesNotBroadcast unless each of a few unlike fits gets its own values."""
        x = self.x
        if len(x) > 1:
            # Ranges that differ expose a function that takes `x.max()` over all the curves.
            x = (x[curves].T * (1 - np.arange(len(curves)) / 1000)).T
        each = np.arange(len(curves))
        Model(self.function, x, self.layout).values(params, each, *each)

    def as_formula(self, params: Floats) -> "Formula | None":
        """The function's steps, if they give the first curve the same values at `params` (P,)."""
        least_squares = solver()
        from manyfit_kernels.c.formula import trace

        formula = trace(self.function, self.x[0], len(params), own=len(self.x) > 1)
        if formula is None:
            return None
        with np.errstate(all="ignore"):
            values = self._alone(self.x[0], params)
            allowed = _ROUNDING**2 * np.sum(values**2, where=~np.isnan(values))
        first = self.bind(formula, np.zeros(1, np.intp))
        found = least_squares(first, params, observed=values, max_iterations=1)
        return formula if found.rss < allowed else None

    def bind(self, formula: "Formula", curves: Indices) -> "Formula":
        if len(self.x) == 1:
            return formula
        own = self.x[curves]
        return formula._replace(own=own if own.ndim == 3 else own[:, None])

    def _alone(self, x: Floats, params: Floats) -> Floats:
        values = _as_reals(self.function(x.copy(), *params))
        if values.shape not in ((), x.shape[-1:]):
            raise ValueError(
                f"the model returned shape {values.shape} for a curve of {x.shape[-1]} points"
            )
        return values if values.ndim else np.full(x.shape[-1], values)

    def _together(self, x: Floats, params: Floats) -> Floats:
        shape = (x.shape[-1], params.shape[1])
        if self.layout == "columns":
            values = _as_reals(self.function(x.transpose(*range(1, x.ndim), 0).copy(), *params))
        else:
            by_row = x[0] if len(x) == 1 else np.moveaxis(x, 0, -2)
            values = np.atleast_2d(_as_reals(self.function(by_row.copy(), *params[..., None]))).T
        return values if values.shape == shape else np.broadcast_to(values, shape)


def _as_reals(values: ArrayLike) -> Floats:
    if np.iscomplexobj(values):
        raise TypeError("the model must return real numbers; fit both parts of a complex one")
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    return np.asarray(values, np.float64)


def _agree(some: Floats, others: Floats) -> bool:
    """Equal but for rounding, which differs between NumPy's scalar and vector loops."""
    if (some == others).all():
        return True
    size = np.max(np.abs(others), where=np.isfinite(others), initial=0)
    return bool(np.allclose(some, others, rtol=0, atol=_ROUNDING * size, equal_nan=True))


def parameter_names(function: Function, count: int) -> tuple[str, ...]:
    """The first `count` names after x in the signature. Those of a `*params` are numbered."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # A compiled function may have none.
        signature = inspect.signature(lambda x, *p: None)
    declared = signature.parameters.values()
    named = [each.name for each in declared if each.kind <= each.POSITIONAL_OR_KEYWORD][1:]
    try:
        signature.bind(*range(count + 1))
    except TypeError as error:
        raise ValueError(
            f"start has {count} values, which do not match the parameters of the "
            f"model{signature}: {error}"
        ) from None
    rest = next((each.name for each in declared if each.kind == each.VAR_POSITIONAL), "p")
    return (*named, *(f"{rest}{j}" for j in range(count - len(named))))[:count]
