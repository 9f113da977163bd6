"""Adewole, Sofoluwe and Agwuegbo (2010) found a network better than discriminant analysis."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import manyfit as mf
from manyfit.base.text import listed
from manyfit.files import Dataset, read_table
from manyfit.studies.findings import Report, Setting, table_of

FILES = {
    "wheat": ("seeds.csv", "varieties of wheat"),
    "cowpea": ("cowpea_mead.csv", "varieties of cowpea in Mead's trial"),
}
# Mead grew both varieties under each combination of these. Were such a pair split, a model would
# learn the held-out plot's conditions from the other variety, and do worse than chance.
DESIGN = ["block", "nitrogen", "maize_variety"]
STORED = "1000000"
# The probes of the paper's demonstration that have seven bits, and what it reports for them.
PAPER_RECALLS = {STORED: STORED, "0111111": "0111111", "0000000": "0111000"}


def gather(setting: Setting) -> tuple[dict[str, Dataset], list[str]]:
    crops, sources = {}, ["The paper's ten Kano cowpea varieties are unpublished."]
    for crop, (file, contents) in FILES.items():
        if table := setting.read(file):
            crops[crop] = table
            sources.append(f"Stand-in: {file}, {len(set(table.y))} {contents}.")
        else:
            sources.append(f"Skipped, as it was not found: {file}.")
    if not crops:
        crops = {"iris": read_table("iris"), "wine": read_table("wine")}
        sources.append("Stand-ins bundled with scikit-learn: iris species and wine cultivars.")
    return crops, sources


def acceptance(comparison: Any) -> pd.DataFrame:
    """A model accepts a variety if it recognises more than half of its rows, beyond doubt."""
    rows = {}
    for model, result in comparison.items():
        for variety, rates in result.class_rates.iterrows():
            test = binomtest(round(rates.recall * rates.rows), round(rates.rows))
            low, high = test.proportion_ci(method="wilson")
            rows[variety, model] = {
                "recognised": rates.recall,
                "low": low,
                "high": high,
                "decision": "accept" if low > 0.5 else "reject",
            }
    return table_of(rows, "variety", "model").sort_index(level=0, sort_remaining=False)


def fisher_functions(table: Dataset) -> pd.DataFrame:
    rows = {}
    for pair in combinations(np.unique(table.y).tolist(), 2):
        found = mf.fisher_function(table.X, table.y, pair)
        rows[" / ".join(pair)] = {
            **{name: getattr(found, name) for name in ("RA", "R0", "RB", "D2")},
            "p": found.test.p_value,
            "largest share": found.shares.idxmax(),
        }
    return table_of(rows, "A / B")


def demonstration() -> pd.DataFrame:
    memory = mf.HopfieldMemory(7).store(STORED)
    rows = {
        probe: {"paper": reported, "ours": memory.recall(probe, update="once")}
        for probe, reported in PAPER_RECALLS.items()
    }
    return table_of(rows, "probe")


def run(setting: Setting) -> Report:
    crops, sources = gather(setting)
    models = {
        "discriminant": mf.LinearDiscriminant(),
        "kernel": mf.KernelDiscriminant(),
        "network": mf.NeuralClassifier(),
    }
    plan, results = mf.KFold(10, setting.count(20)), {}
    for crop, table in crops.items():
        prepared = {name: table.prepare(model) for name, model in models.items()}
        paired = set(DESIGN) <= set(table.frame)
        groups = table.frame.groupby(DESIGN, dropna=False).ngroup() if paired else None
        results[crop] = mf.compare(
            prepared, table.X, table.y, plan, groups=groups, **setting.options
        )
        if paired:
            sources.append(f"The {crop} plots that differ only in variety are held out together.")

    def by_crop(make: Any, parts: dict[str, Any]) -> pd.DataFrame:
        return pd.concat({crop: make(part) for crop, part in parts.items()}, names=["crop"])

    accepted, recalls = by_crop(acceptance, results), demonstration()
    counts = (accepted.decision == "accept").groupby("model").sum()
    notes = [
        "The paper's network accepts all 10 of its varieties and its discriminant 9, by a rule "
        f"that it does not state. Of the {len(accepted) // len(models)} varieties here, each model "
        f"accepts this many: {listed(f'{model} {count}' for model, count in counts.items())}.",
        *(f"On {crop}, {comparison.verdict}" for crop, comparison in results.items()),
        f"The paper's demonstration is a Hopfield memory. {(recalls.paper == recalls.ours).sum()} "
        f"of its {len(recalls)} seven-bit recalls are reproduced; a memory of {STORED} alone "
        "returns only that or its inverse.",
    ]
    tables = {
        f"Error by {plan}, with 95% intervals": by_crop(lambda c: c.table.iloc[:, :6], results),
        "Each variety: accepted if the 95% interval of the share recognised is above 0.5": accepted,
        "Fisher's function for each pair of varieties": by_crop(fisher_functions, crops),
        f"A Hopfield memory that has stored {STORED}": recalls,
    }
    return sources, tables, notes
