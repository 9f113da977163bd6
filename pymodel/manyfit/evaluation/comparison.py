"""What `compare` returns: a result for each model, and their paired differences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from manyfit.base.measures import MEASURES
from manyfit.base.text import listed, visible
from manyfit.evaluation.results import Result, paragraphs, shown

CANNOT_TELL = "cannot tell"


class Difference(NamedTuple):
    """The first model's measure minus the second's. All pairs' intervals hold at once, at 95%."""

    first: str
    second: str
    difference: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Mapping[str, Result]):
    """The models' results by name, in the order given."""

    results: dict[str, Result]
    differences: tuple[Difference, ...]

    def __getitem__(self, name: str) -> Result:
        if name not in self.results:
            raise KeyError(f"no model is named {name!r}; there are {listed(self.results)}")
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def measure(self) -> str:
        return next(iter(self.values())).measure

    @property
    def ranking(self) -> list[str]:
        """The names from best to worst, then those of models that failed."""
        losses = [self._sign * result.error for result in self.values()]
        names = list(self)
        return [names[place] for place in np.argsort(np.round(losses, 12), kind="stable")]

    @property
    def best(self) -> str:
        """The model with the best estimate. `verdict` says whether its lead means anything."""
        return self.ranking[0]

    def difference(self, first: str, second: str) -> Difference:
        """The first model's measure minus the second's; NaN if either failed."""
        for pair in self.differences:
            if (pair.first, pair.second) == (first, second):
                return pair
            if (pair.second, pair.first) == (first, second):
                return Difference(first, second, -pair.difference, -pair.high, -pair.low)
        value = np.nan if self[first].failure or self[second].failure else 0.0
        return Difference(first, second, value, value, value)

    @property
    def table(self) -> Any:
        """A DataFrame with a row for each model, best first. Differences are from the best."""
        import pandas as pd

        ranking, rows = self.ranking, []
        estimates = list(self[ranking[0]].estimates)
        for name in ranking:
            result, gap = self[name], self.difference(name, ranking[0])
            rows.append(
                {
                    "error": result.error,
                    "low": result.interval[0],
                    "high": result.interval[1],
                    "difference": gap.difference,
                    "difference_low": gap.low,
                    "difference_high": gap.high,
                    **{key: result.estimates.get(key) for key in estimates if len(estimates) > 1},
                    **({} if result.p_value is None else {"p_value": result.p_value}),
                    "monte_carlo_error": result.monte_carlo_error,
                    "fits": result.fits.total,
                    "regularised": result.fits.regularised,
                    "failed": result.fits.failed,
                    "failure": result.failure or "",
                }
            )
        return pd.DataFrame(rows, index=pd.Index(ranking, name="model"))

    @property
    def pairs(self) -> Any:
        """A DataFrame with a row for each pair of models that have estimates."""
        import pandas as pd

        rows = [(*pair, self._judge(pair)) for pair in self.differences]
        return pd.DataFrame(rows, columns=[*Difference._fields, "verdict"])

    @property
    def verdict(self) -> str:
        best, *others = self.ranking
        error, low, high = (
            shown(v, self.measure) for v in (self[best].error, *self[best].interval)
        )
        scored = [name for name in others if not self[name].failure]
        lead = f"the {'highest' if self._sign < 0 else 'lowest'} " if scored else ""
        words = [
            f"{best} has {lead}{MEASURES[self.measure]}, {error} (95% interval {low} to {high})."
        ]
        beaten = [name for name in scored if self.difference(name, best).is_clear]
        if beaten:
            words.append(f"It is better than {listed(beaten)}.")
        if close := [name for name in scored if name not in beaten]:
            words.append(f"These data {CANNOT_TELL} it from {listed(close)}.")
        for name in self.ranking:
            result = self[name]
            if result.failure:
                words.append(result.verdict.rstrip(".") + ".")
            elif result.fits.failed:
                failed, total = result.fits.failed, result.fits.total
                words.append(
                    f"{name} is judged without {failed:,} of {total:,} fits, which failed."
                )
        return " ".join(words)

    def __repr__(self) -> str:
        rows = [list(map(visible, row)) for row in self._rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, *map(visible, self._remarks())])

    def _repr_html_(self) -> str:
        import pandas as pd

        header, *rows = self._rows()
        table = pd.DataFrame(rows, columns=header).to_html(index=False, border=0)
        return f"<div>{table}{paragraphs(self._remarks())}</div>"

    @property
    def _sign(self) -> int:
        return -1 if self.measure == "auc" else 1

    def _judge(self, pair: Difference) -> str:
        if not pair.is_clear:
            return CANNOT_TELL
        return f"{pair.first if self._sign * pair.difference < 0 else pair.second} is better"

    def _rows(self) -> list[list[str]]:
        measure, best = self.measure, self.best
        rows = [["model", MEASURES[measure], "95% interval", "difference from the best"]]
        for name in self.ranking:
            result = self[name]
            error, low, high = (shown(v, measure) for v in (result.error, *result.interval))
            gap, least, most = (shown(v, measure, "+") for v in self.difference(name, best)[2:])
            versus = "" if name == best else f"{gap} ({least} to {most})"
            cells = ["failed", "", ""] if result.failure else [error, f"{low} to {high}", versus]
            rows.append([str(name), *cells])
        return rows

    def _remarks(self) -> list[str]:
        best = self[self.best]
        notes = [f"{name}: {note}" for name, result in self.items() for note in result.notes]
        return [f"{best.plan.capitalize()}, seed {best.seed}.", self.verdict, *notes]
