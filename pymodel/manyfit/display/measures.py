"""Several measures as tables of text, the same on a terminal and in a report."""

import math

import pandas as pd

from manyfit.base.measures import MEASURES
from manyfit.evaluation import Comparison, Result


def measures_table(result: Result, bootstrap: Result | None = None) -> pd.DataFrame:
    """A row for each measure of one model. A bootstrap adds Harrell's two estimates."""
    rows, sampled = {}, (bootstrap or result).by_measure
    for name, point in result.table.iterrows():
        estimate, low, high = _written(name, *point)
        rows[MEASURES[name].title] = {
            "estimate": estimate,
            "95% interval": "-" if estimate == "-" else f"{low} to {high}",
        } | {
            key.replace("_", " "): _written(name, sampled[name][key], *point[1:])[0]
            for key in ("apparent", "optimism_corrected")
            if key in sampled.get(name, ())
        }
    return pd.DataFrame.from_dict(rows, orient="index").fillna("-").rename_axis("measure")


def measures_by_model(comparison: Comparison) -> pd.DataFrame:
    """A row for each measure, and a column for each model that has estimates, best first."""
    columns = {}
    for name in (name for name in comparison.ranking if not comparison[name].failure):
        table = measures_table(comparison[name])
        with_interval = table["estimate"] + " (" + table["95% interval"] + ")"
        columns[name] = with_interval.where(table["estimate"] != "-", "-")
    return pd.DataFrame(columns)


def _written(name: str, *values: float) -> list[str]:
    """To one decimal place, which the largest of them sets."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    return [MEASURES[name].format(value, beside=largest) for value in values]
