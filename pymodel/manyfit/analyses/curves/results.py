"""The fits of many curves."""

from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from manyfit.base.batch import Codes, Floats
from manyfit_kernels.codes import Status

if TYPE_CHECKING:
    import pandas as pd

_WORDS: dict[int, str] = {
    Status.OK: "converged",
    Status.UNCONVERGED: "not converged",
    Status.SINGULAR: "parameters not determined",
    Status.UNCONVERGED | Status.SINGULAR: "not converged, parameters not determined",
    Status.NONFINITE: "data or model not finite at the start",
    Status.NO_ROWS: "no points",
}


@dataclass(frozen=True, repr=False, eq=False)
class CurveFits:
    """The fits of many curves, as `fit_curves` returns them.

    Attributes
    ----------
    table : DataFrame
        A row for each curve. A parameter named ``rate`` has the columns ``rate``, ``rate_se``,
        ``rate_low`` and ``rate_high``. Then come ``rss``, ``points`` and the ``status`` in words.
    names : tuple of str
        The parameters' names, from the model's signature.
    params : ndarray of shape (n_curves, n_params)
        The estimates.
    standard_errors : ndarray of shape (n_curves, n_params)
        Their standard errors. A parameter that ends on a bound has 0.
    covariance : ndarray of shape (n_curves, n_params, n_params)
        Their covariance matrices.
    interval : (ndarray, ndarray)
        The low and high ends of the confidence intervals, each shaped like ``params``. They come
        from the bootstrap if there was one, and otherwise from the standard errors.
    status : ndarray of shape (n_curves,)
        0 for a fit that converged, and otherwise bits of `manyfit_kernels.Status`.
    rss : ndarray of shape (n_curves,)
        The sum of the losses: of the squared residuals over ``sigma``, or the Poisson deviance.
    points : ndarray of shape (n_curves,)
        The number of points that were not left out.
    iterations : ndarray of shape (n_curves,)
        The number of iterations.
    refits : ndarray of shape (n_curves,) or None
        The number of bootstrap refits that converged.
    bootstrap_interval : (ndarray, ndarray) or None
        The bootstrap's interval, if there was one.
    broadcasts : bool
        False if the model had to be called for one fit at a time.
    scale_is_known : bool
        Whether the size of the noise was given, and not estimated from the residuals.
    level, bounds, labels : object
        The confidence level, the bounds, and the index of ``Y`` if it was a DataFrame.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> def decay(t, size, rate):
    ...     return size * np.exp(-rate * t)
    >>> t = np.linspace(0, 5, 30)
    >>> Y = decay(t, 3, 0.7) + np.random.default_rng(0).normal(0, 0.05, size=(1000, 30))
    >>> fits = mf.fit_curves(decay, t, Y, start=[1, 1])
    >>> fits.names, fits.params.mean(axis=0).round(2)
    (('size', 'rate'), array([3. , 0.7]))
    >>> low, high = fits.interval
    >>> print(f"{np.mean((low[:, 1] < 0.7) & (0.7 < high[:, 1])):.0%} hold the true rate")
    95% hold the true rate
    """

    names: tuple[str, ...]
    params: Floats
    standard_errors: Floats
    covariance: Floats
    status: Codes
    rss: Floats
    points: Codes
    iterations: Codes
    level: float
    bounds: tuple[Floats, Floats]
    scale_is_known: bool
    broadcasts: bool
    labels: "pd.Index | None" = None
    refits: Codes | None = None
    bootstrap_interval: tuple[Floats, Floats] | None = None

    @property
    def critical_values(self) -> Floats:
        """Student's t at `level` for each curve, or the normal value if the scale is known."""
        from scipy.special import stdtrit

        # A parameter that is held at a bound has no error, and uses no degree of freedom.
        spare = self.points - np.sum(self.standard_errors != 0, axis=1)
        distinct, which = np.unique(
            np.where(self.scale_is_known, np.inf, spare), return_inverse=True
        )
        return np.asarray(stdtrit(distinct, (1 + self.level) / 2)[which])

    @cached_property
    def interval(self) -> tuple[Floats, Floats]:
        """(low, high), each (curves, P): the bootstrap's, or else Wald's from Student's t."""
        if self.bootstrap_interval is not None:
            return self.bootstrap_interval
        reach = self.critical_values[:, None] * self.standard_errors
        return np.clip(self.params - reach, *self.bounds), np.clip(
            self.params + reach, *self.bounds
        )

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each curve: each parameter with its error and interval, then the status."""
        import pandas as pd

        low, high = self.interval
        parts = {"": self.params, "_se": self.standard_errors, "_low": low, "_high": high}
        columns: list[tuple[str, object]] = [
            (name + suffix, values[:, j])
            for j, name in enumerate(self.names)
            for suffix, values in parts.items()
        ]
        columns += [("rss", self.rss), ("points", self.points)]
        if self.refits is not None:
            columns.append(("refits", self.refits))
        words = np.array([_WORDS.get(code) for code in range(max(_WORDS) + 1)], object)
        columns.append(("status", words[self.status]))
        # A list keeps both columns where a parameter has the name of one of the others.
        table = pd.DataFrame(dict(enumerate(values for _, values in columns)))
        table.columns = [name for name, _ in columns]
        table.index = table.index.rename("curve") if self.labels is None else self.labels
        return table

    def __repr__(self) -> str:
        method = "Wald" if self.refits is None else "bootstrap"
        return (
            f"{np.sum(self.status == 0):,} of {len(self.status):,} curves converged; "
            f"{100 * self.level:g}% {method} intervals\n{self.table}"
        )

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
