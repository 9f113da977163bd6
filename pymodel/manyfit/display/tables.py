"""Findings as tables of text, the same on a terminal and in a report."""

from itertools import combinations
from typing import TYPE_CHECKING

import pandas as pd

from manyfit.evaluation.comparison import Comparison, Difference
from manyfit.evaluation.wording import Scale, judgement

if TYPE_CHECKING:
    from manyfit.analyses.dominance import Dominance


def ranked_pairs(comparison: Comparison) -> list[Difference]:
    """Each model against the best, by the intervals that decide the contenders."""
    return [comparison.shortfall(name) for name in _scored(comparison)[1:]]


def _scored(comparison: Comparison) -> list[str]:
    return [name for name in comparison.ranking if not comparison[name].failure]


def pairs_table(comparison: Comparison) -> pd.DataFrame:
    """Each model against each one that ranks above it."""
    scale, pairs = Scale(comparison), combinations(_scored(comparison), 2)
    rows = {
        f"{pair.first} minus {pair.second}": {
            "difference": scale.value(pair.difference, "+"),
            "interval": scale.span(pair.low, pair.high, "+"),
            "verdict": judgement(comparison, pair),
        }
        for pair in (comparison.difference(worse, better) for better, worse in pairs)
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


def dominance_tables(result: "Dominance") -> dict[str, pd.DataFrame]:
    return {
        f"Mean {result.measure} on each set": result.scores,
        "Share of repeats in which a model did as well as the set's own model": result.matches,
        "Each set's share of those matches, and its drop in score when all sets are trained on "
        "together (95% intervals)": result.table,
    }
