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
    places: tuple[Indices, ...]  # an index for each axis, so `found.error[cluster.places]` works
    mass: float  # the sum of its places' gains over their means under permutation
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class Scan:
    """Arrays are shaped like the places; with `across`, like (trained at, tested at).

    Attributes
    ----------
    error : the estimate of the measure, or NaN at a place that could not be evaluated
    interval : (low, high), a 95% interval for each place on its own
    p_value, p_adjusted : for each place on its own, and adjusted for all the places
    permuted : the estimates under each permutation, (permutations, *places)
    clusters : under the cluster correction, every `Cluster`, heaviest first
    notes : whatever was not ordinary, such as the places that failed and why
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
    names: list[str] | None = None  # of the windows, if they were named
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
                f"{counted(int((self.p_adjusted <= LEVEL).sum()), 'place')}, "
                f"adjusted by {method}."
            )
        return "\n".join(map(visible, [*lines, *self.notes]))

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
