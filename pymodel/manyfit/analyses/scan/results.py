"""What a scan finds."""

from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from manyfit.analyses.scan.corrections import LEVEL
from manyfit.base.batch import Floats, Indices
from manyfit.base.measures import MEASURES
from manyfit.base.text import counted, visible
from manyfit.evaluation.statistics.totals import Fits

if TYPE_CHECKING:
    import pandas as pd


class Cluster(NamedTuple):
    """Neighbouring places of a scan that each have an unadjusted p-value of at most 0.05.

    Attributes
    ----------
    places : tuple of ndarray
        An array of indices for each axis, so that ``found.error[cluster.places]`` selects them.
    mass : float
        The sum over its places of the estimate's gain on its mean under shuffled labels.
    p_value : float
        The adjusted p-value of the cluster as a whole.
    """

    places: tuple[Indices, ...]
    mass: float
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """A model's performance at every place, as `scan` returns it.

    The arrays are shaped like the places. With ``across=True`` they have two sets of axes: first
    where the model was trained, and then where it was tested.

    Attributes
    ----------
    error : ndarray
        The estimate of the measure, which may be a score such as the AUC. The held-out rows of all
        folds are pooled, which equals the mean over folds when they are alike in size. A place that
        could not be evaluated has NaN.
    interval : (ndarray, ndarray)
        The low and high ends of a 95% confidence interval for each place on its own.
    p_value : ndarray
        Each place's p-value on its own.
    p_adjusted : ndarray
        The p-values adjusted for all the places. These are the ones to report.
    permuted : ndarray of shape (n_permutations, ...)
        The estimates under each shuffle.
    clusters : list of Cluster
        Under the cluster correction, each cluster's ``places``, ``mass`` and ``p_value``, with the
        largest mass first.
    table : DataFrame
        A row for each place, with ``estimate``, ``low``, ``high``, ``p_value`` and ``p_adjusted``.
    notes : tuple of str
        Anything unusual, such as the places that failed and why.
    fits : Fits
        Counts of the fits, as in a `Result`.
    names : list of str or None
        The windows' names, if they were given as a dict.
    measure, correction, across, plan, seed, backend : object
        What was run.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> y = np.arange(80) % 2
    >>> X = np.random.default_rng(0).normal(size=(80, 6, 20))  # trials, channels, times
    >>> X[y == 1, :, 8:12] += 1
    >>> found = mf.scan(mf.LinearDiscriminant(), X, y, permutations=99, correction="cluster")
    >>> found.clusters[0].places, found.clusters[0].p_value
    ((array([ 8,  9, 10, 11]),), 0.01)
    """

    measure: str
    error: Floats
    interval: tuple[Floats, Floats]
    p_value: Floats
    p_adjusted: Floats
    permuted: Floats
    clusters: list[Cluster]
    correction: str
    across: bool
    plan: str
    seed: int
    backend: str
    fits: Fits
    names: list[str] | None = None
    notes: tuple[str, ...] = ()

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each place: estimate, low, high, p_value and p_adjusted."""
        import pandas as pd

        axes = self.error.ndim // (1 + self.across)
        kinds = ("trained_at", "tested_at") if self.across else ("place",)
        titles = [kind + f"_{axis}" * (axes > 1) for kind in kinds for axis in range(axes)]
        levels = [self.names or range(size) for size in self.error.shape]
        index = pd.MultiIndex.from_product(levels, names=titles)
        values = (self.error, *self.interval, self.p_value, self.p_adjusted)
        return pd.DataFrame(
            np.column_stack([each.ravel() for each in values]),
            index if len(titles) > 1 else index.get_level_values(0),
            ["estimate", "low", "high", "p_value", "p_adjusted"],
        )

    def __repr__(self) -> str:
        measure, table = MEASURES[self.measure], self.table
        best = table.iloc[[np.nanargmin(measure.shown(self.error))]]
        estimate, low, high = map(measure.format, best.iloc[0, :3])
        where = best.index.tolist()[0]
        lines = [
            f"A scan of {' x '.join(map(str, self.error.shape))} places, by {self.plan}.",
            f"The best {measure.title} is {estimate} ({low} to {high}), at {where}.",
        ]
        if len(self.permuted):
            method = "the maximum statistic" if self.correction == "max" else "cluster mass"
            lines.append(
                f"Against {counted(len(self.permuted), 'permutation')}, p is at most {LEVEL} at "
                f"{counted(int((self.p_adjusted <= LEVEL).sum()), 'place')}, after adjusting for "
                f"all places by {method}."
            )
        return "\n".join(map(visible, [*lines, *self.notes]))

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
