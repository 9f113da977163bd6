"""`fit_curves`: checks its arguments, and fits the curves a block at a time."""

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from manyfit.analyses.curves import problems as checks
from manyfit.analyses.curves.model import DoesNotBroadcast, Function, Layout, Model, layouts
from manyfit.analyses.curves.problems import Problems, Start
from manyfit.analyses.curves.results import CurveFits
from manyfit.base.batch import Floats, Indices, Values
from manyfit_kernels.nonlinear import MAX_ITERATIONS, check_loss

# scikit-learn, pandas and SciPy each take longer to import than thousands of curves take to fit,
# so only a bootstrap, a table or an interval loads them.
if TYPE_CHECKING:
    import pandas as pd

    from manyfit.base.validation import Seed
    from manyfit.engine.executors import Remote
    from manyfit.engine.progress import Progress

_BLOCK_VALUES = 1 << 20  # of Y and of the covariances, which bounds the working memory
_PROBES = np.linspace(0, 1, 5)


def fit_curves(
    model: Function,
    x: ArrayLike,
    Y: ArrayLike,
    start: Start,
    sigma: ArrayLike | None = None,
    loss: str = "squared",
    bounds: checks.Bounds | None = None,
    replicates: int = 0,
    *,
    absolute_sigma: bool = False,
    loss_scale: float = 1.0,
    level: float = 0.95,
    max_iterations: int = MAX_ITERATIONS,
    random_state: "Seed" = 0,
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    progress: "Progress" = "auto",
) -> CurveFits:
    """Fit one nonlinear model to many curves at once, by Levenberg-Marquardt.

    It takes the function that you would give to SciPy's ``curve_fit``. It runs that function's
    formula in C if it can, and otherwise calls it for many fits at a time. A curve that fails does
    not affect the others. It needs the C backend.
    :doc:`/docs/least-squares` describes the losses, the intervals and the method.

    Parameters
    ----------
    model : callable
        ``model(x, *params)``, written in NumPy. If it does not broadcast over arrays of parameters,
        it is called for one fit at a time, which is far slower.
    x : array-like of shape (n_points,) or (n_curves, n_points)
        The predictor. For several predictors give a tuple of such arrays, which the model reads as
        ``x[0]``, ``x[1]`` and so on. Integers become floats.
    Y : array-like of shape (n_curves, n_points)
        The observations, as an array or a DataFrame. A single curve may have one axis. A point is
        left out if its ``Y``, ``x`` or ``sigma`` is NaN or masked.
    start : array-like or dict
        The starting values, of shape (n_params,) or (n_curves, n_params). A dict by name holds a
        number, or an array over the curves, for each parameter. The search is local, so give each
        the right sign and rough size.
    sigma : float or array-like, optional
        Each point's error, which divides its residual: one number, or an array of shape
        (n_points,), (n_curves, 1) or (n_curves, n_points).
    loss : {"squared", "soft_l1", "huber", "cauchy", "poisson"}, default="squared"
        "soft_l1", "huber" and "cauchy" discount outliers. "poisson" gives maximum likelihood for
        counts, and takes no ``sigma``.
    bounds : dict or (lower, upper), optional
        The limits of some parameters by name, such as ``{"rate": (0, np.inf)}``. Or, as in SciPy,
        the lower and the upper limits, each one number or one for each parameter. The model is
        never evaluated outside them. Equal bounds hold a parameter fixed.
    replicates : int, default=0
        The number of bootstrap refits of each curve. With 0, the intervals come from the standard
        errors.
    absolute_sigma : bool, default=False
        Whether ``sigma`` is in the data's own units. Otherwise it is only relative, and the size of
        the noise is estimated from the residuals.
    loss_scale : float, default=1.0
        The residual, in multiples of ``sigma``, beyond which a robust loss discounts a point. Set
        it to about the size of ordinary noise.
    level : float, default=0.95
        The confidence level of the intervals.
    max_iterations : int, default=1000
        The most evaluations of each curve's residuals and Jacobian.
    random_state : int, Generator or None, default=0
        The seed of the bootstrap.
    n_jobs : int, default=-1
        The number of cores for the bootstrap; -1 means all of them.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the bootstrap on a pool or a cluster. See :doc:`/docs/large-runs`.
    progress : "auto", bool or callable, default="auto"
        Whether to show a progress bar for the bootstrap, as in `evaluate`.

    Returns
    -------
    CurveFits
        The ``params``, ``standard_errors``, ``interval`` and ``status`` of every curve, and a
        ``table`` of them all.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> def decay(t, size, rate):
    ...     return size * np.exp(-rate * t)
    >>> t = np.linspace(0, 5, 30)
    >>> Y = decay(t, 3, 0.7) + np.random.default_rng(0).normal(0, 0.05, size=(1000, 30))
    >>> fits = mf.fit_curves(decay, t, Y, start=[1, 1])
    >>> fits.table[["rate", "rate_low", "rate_high", "status"]].head(2).round(2)
           rate  rate_low  rate_high     status
    curve
    0      0.71      0.69       0.73  converged
    1      0.67      0.65       0.69  converged
    """
    if not callable(model):
        raise TypeError(f"model must be a function of x and the parameters, not {model!r}")
    labels = Y.index if hasattr(Y, "columns") and hasattr(Y, "index") else None
    values = checks.as_array("Y", Y)
    if values.ndim not in (1, 2) or values.shape[-1] == 0:
        raise ValueError(f"Y has shape {values.shape}; expected (curves, points)")
    values = np.atleast_2d(values)
    check_loss(loss, loss_scale, values, sigma)
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")
    names, starts = checks.check_start(model, start, len(values))
    places, limits = checks.check_x(x, values.shape), checks.check_bounds(bounds, names)
    errors = None if sigma is None else checks.check_sigma(sigma, values.shape)
    bootstrap = None
    if replicates != 0:
        from manyfit.analyses.curves.bootstrap import prepare

        bootstrap = prepare(
            replicates, len(values), level, random_state, n_jobs, executor, progress
        )

    formula = None
    if len(values):
        probed, near = _near_starts(starts, limits)
        formula = Model(model, places, "singly").as_formula(near[:, -1])

    def fit_in(layout: Layout) -> CurveFits:
        problems = Problems(
            Model(model, places, layout),
            errors,
            limits,
            loss,
            loss_scale,
            absolute_sigma,
            max_iterations,
            formula,
        )
        if layout != "singly" and len(values) and (formula is None or bootstrap is not None):
            problems.model.probe(near, probed)
        fits = _unfilled(problems, names, len(values), level, labels)
        _fit_blocks(problems, values, starts, fits)
        return fits if bootstrap is None else bootstrap(problems, values, fits)

    *quicker, last = layouts(len(values) * max(replicates, 1), values.shape[1])
    for layout in quicker:
        with suppress(DoesNotBroadcast):
            return fit_in(layout)
    return fit_in(last)


def _near_starts(starts: Floats, bounds: tuple[Floats, Floats]) -> tuple[Indices, Floats]:
    """A few curves, and parameters (P, few) at which to try the function on them.

    Fits often share a start, which would hide a function that mixes them, so these differ.
    """
    curves = (_PROBES * (len(starts) - 1)).astype(np.intp)
    near = starts[curves]
    near[~np.isfinite(near)] = 1
    near += np.where(near == 0, 1, near) * (_PROBES[:, None] / 100)
    return curves, np.minimum(np.maximum(near, bounds[0]), bounds[1]).T


def _unfilled(
    problems: Problems, names: tuple[str, ...], curves: int, level: float, labels: "pd.Index | None"
) -> CurveFits:
    shape = (curves, len(names))
    return CurveFits(
        names,
        params=np.empty(shape),
        standard_errors=np.empty(shape),
        covariance=np.empty((*shape, len(names))),
        status=np.empty(curves, np.int32),
        rss=np.empty(curves),
        points=np.empty(curves, np.int32),
        iterations=np.empty(curves, np.int32),
        level=level,
        bounds=problems.bounds,
        scale_is_known=problems.scale_is_known,
        broadcasts=problems.formula is not None or problems.model.layout != "singly",
        labels=labels,
    )


def _fit_blocks(problems: Problems, Y: Values, starts: Floats, fits: CurveFits) -> None:
    size = max(1, _BLOCK_VALUES // (Y.shape[1] + len(fits.names) ** 2))
    for first in range(0, len(Y), size):
        block = slice(first, min(first + size, len(Y)))
        curves = np.arange(block.start, block.stop)
        y = problems.observed(Y, curves)
        fit = problems.solve(curves, y, starts[block])
        for name, found in fit._asdict().items():
            getattr(fits, name)[block] = found
        fits.points[block] = np.sum(~np.isnan(y), axis=1)
