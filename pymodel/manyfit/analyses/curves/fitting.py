"""`fit_curves`: checks its arguments, and fits the curves a block at a time."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from manyfit.analyses.curves import problems as checks
from manyfit.analyses.curves.model import LAYOUTS, DoesNotBroadcast, Function, Layout, Model
from manyfit.analyses.curves.problems import Problems, Start
from manyfit.analyses.curves.results import CurveFits
from manyfit.base.batch import Floats, Values
from manyfit_kernels.nonlinear import MAX_ITERATIONS, check_loss

# scikit-learn, pandas and SciPy each take longer to import than thousands of curves take to fit,
# so only a bootstrap, a table or an interval loads them.
if TYPE_CHECKING:
    import pandas as pd

    from manyfit.base.validation import Seed
    from manyfit.engine.executors import Remote
    from manyfit.engine.progress import Progress

_BLOCK_VALUES = 1 << 20  # of Y and of the covariances, which bounds the working memory
_PROBES = 5


def fit_curves(
    model: Function,
    x: ArrayLike,
    Y: ArrayLike,
    start: Start,
    sigma: ArrayLike | None = None,
    loss: str = "squared",
    bounds: Sequence[ArrayLike] | None = None,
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
    """Fit `model(x, *params)`, a NumPy function as for SciPy's `curve_fit`, to every row of Y.

    Y is (curves, points), and points that are NaN or masked are left out. `x` and `sigma` are
    (points,) or shaped like Y; a tuple of such arrays as `x` holds several predictors. `start` is
    (P,) or (curves, P), or a dict by name. `bounds` is (lower, upper).

    `loss` is "squared", "poisson" for counts, or one of "soft_l1", "huber" and "cauchy", which
    discount residuals beyond `loss_scale` times sigma. `sigma` is relative unless `absolute_sigma`.

    Intervals come from the standard errors, or from a bootstrap of each curve with
    `replicates` refits. The last four arguments are those of `compare`, and govern that bootstrap.

    >>> fits = fit_curves(lambda t, size, rate: size * np.exp(-rate * t), t, Y, [1, 1])
    >>> fits.table[["rate", "rate_low", "rate_high", "status"]]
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
    places, limits = checks.check_x(x, values.shape), checks.check_bounds(bounds, len(names))
    errors = None if sigma is None else checks.check_sigma(sigma, values.shape)
    bootstrap = None
    if replicates != 0:
        from manyfit.analyses.curves.bootstrap import prepare

        bootstrap = prepare(
            replicates, len(values), level, random_state, n_jobs, executor, progress
        )

    def fit_in(layout: Layout) -> CurveFits:
        problems = Problems(
            Model(model, places, layout),
            errors,
            limits,
            loss,
            loss_scale,
            absolute_sigma,
            max_iterations,
        )
        if layout != "singly" and len(values):
            _probe(problems, starts)
        fits = _unfilled(problems, names, len(values), level, labels)
        _fit_blocks(problems, values, starts, fits)
        return fits if bootstrap is None else bootstrap(problems, values, fits)

    for layout in LAYOUTS[:-1]:
        with suppress(DoesNotBroadcast):
            return fit_in(layout)
    return fit_in(LAYOUTS[-1])


def _probe(problems: Problems, starts: Floats) -> None:
    """Fits often share a start, which would hide a function that mixes them, so these differ."""
    curves = np.linspace(0, len(starts) - 1, _PROBES).astype(np.intp)
    near = np.nan_to_num(starts[curves], nan=1, posinf=1, neginf=-1)
    near += np.where(near == 0, 1, near) * np.linspace(0, 0.01, _PROBES)[:, None]
    problems.model.probe(np.clip(near, *problems.bounds).T, curves)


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
        broadcasts=problems.model.layout != "singly",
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
