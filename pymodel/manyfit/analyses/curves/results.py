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
    """Every array has a row for each curve. P is the number of parameters."""

    names: tuple[str, ...]  # (P,) from the model's signature
    params: Floats  # (curves, P)
    standard_errors: Floats  # (curves, P), from the covariance
    covariance: Floats  # (curves, P, P)
    status: Codes  # bits of `manyfit_kernels.Status`; 0 is a converged fit
    rss: Floats  # the sum of the losses: of the squared residuals over sigma, or the deviance
    points: Codes  # that were not left out
    iterations: Codes
    level: float  # of the interval
    bounds: tuple[Floats, Floats]  # (P,) each
    scale_is_known: bool  # If so, the standard errors do not rest on the residuals.
    broadcasts: bool  # False if the model had to be called for one fit at a time
    labels: "pd.Index | None" = None  # the index of Y, if it was a DataFrame
    refits: Codes | None = None  # the bootstrap replicates that converged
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
