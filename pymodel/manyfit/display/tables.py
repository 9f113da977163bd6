"""Findings as tables of text, the same on a terminal and in a report."""

import math
from itertools import combinations
from typing import Any

import pandas as pd

from manyfit.base.measures import MEASURES
from manyfit.evaluation.comparison import CANNOT_TELL, Comparison, Difference
from manyfit.evaluation.results import shown

_HEADINGS = {"balanced_error": "error", "cost": "cost", "brier": "Brier", "squared_error": "MSE"}


def comparison_title(comparison: Comparison) -> str:
    measure = MEASURES[comparison.measure]
    return f"{measure[0].upper()}{measure[1:]} by {comparison[comparison.best].plan}"


class Scale:
    """Writes all the numbers of one comparison to the same place."""

    def __init__(self, comparison: Comparison) -> None:
        best = comparison[comparison.best]
        self.is_percent = shown(0, best.measure).endswith("%")
        size = best.interval[1] if 0 < best.interval[1] < math.inf else 1
        self._style = ".1%" if self.is_percent else f".{max(0, 3 - math.ceil(math.log10(size)))}f"

    def value(self, number: float, sign: str = "") -> str:
        return "-" if math.isnan(number) else format(number, sign + self._style)

    def span(self, low: float, high: float, sign: str = "") -> str:
        return f"{self.value(low, sign)} to {self.value(high, sign)}"


def comparison_table(comparison: Comparison, bootstrap: Comparison | None = None) -> pd.DataFrame:
    """A row for each model, best first. Regularised fits are counted over both plans."""
    measure, scale, rows = comparison.measure, Scale(comparison), {}
    for name in comparison.ranking:
        result, gap = comparison[name], comparison.difference(name, comparison.best)
        runs = [run[name] for run in (comparison, bootstrap) if run and name in run]
        compared = name != comparison.best and not result.failure
        rows[name] = {
            _HEADINGS.get(measure, MEASURES[measure]): scale.value(result.error),
            "95% interval": "-" if result.failure else scale.span(*result.interval),
            ".632+": scale.value(runs[-1].estimates.get(".632+", math.nan)),
            "vs best": scale.value(gap.difference, "+") if compared else "",
            "its interval": scale.span(gap.low, gap.high, "+") if compared else "",
            "regularised": "-" if result.failure else f"{sum(r.fits.regularised for r in runs):,}",
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    return table.loc[:, ~table.isin(["", "-"]).all()]


def ranked_pairs(comparison: Comparison) -> list[Difference]:
    """Each model against each one that ranks above it."""
    names = [name for name in comparison.ranking if not comparison[name].failure]
    return [comparison.difference(worse, better) for better, worse in combinations(names, 2)]


def pairs_table(comparison: Comparison) -> pd.DataFrame:
    scale = Scale(comparison)
    rows = {
        f"{pair.first} minus {pair.second}": {
            "difference": scale.value(pair.difference, "+"),
            "interval": scale.span(pair.low, pair.high, "+"),
            "verdict": f"{pair.second} is better" if pair.is_clear else CANNOT_TELL,
        }
        for pair in ranked_pairs(comparison)
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("pair")


def estimates_table(bootstrap: Comparison) -> pd.DataFrame:
    scale = Scale(bootstrap)
    rows = {
        name: {key.replace("_", " "): scale.value(value) for key, value in result.estimates.items()}
        for name, result in bootstrap.items()
        if not result.failure
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")


def comparison_notes(comparison: Comparison, bootstrap: Comparison | None = None) -> list[str]:
    """Monte Carlo error, and all that was not ordinary about the fits."""
    notes = [f"{name}: {note}" for name, result in comparison.items() for note in result.notes]
    for name, result in (bootstrap or {}).items():
        found = [result.failure] if result.failure else result.notes
        notes += [f"{name}, bootstrap: {note}" for note in found if f"{name}: {note}" not in notes]
    if noise := max(result.monte_carlo_error or 0 for result in comparison.values()):
        amount = f"{noise:.2%}" if Scale(comparison).is_percent else f"{noise:.2g}"
        notes.append(f"Monte Carlo error, which another seed would show, is at most {amount}.")
    return notes


def dominance_tables(result: Any) -> dict[str, pd.DataFrame]:
    return {
        f"Mean {result.measure} on each set": result.scores,
        "Share of repeats that match the set's own model": result.matches,
        "Each set's share of the matches, and its drop in the union (95% intervals)": result.table,
    }
