"""Celik (2014) trained four networks on wine, once each. Here each gets many 70/15/15 splits."""

from typing import Any

import pandas as pd

import manyfit as mf
from manyfit.base.text import listed
from manyfit.files import Dataset, read_table
from manyfit.studies.findings import Report, Setting, table_of

NETWORKS = {"LM-10": ("lm", 10), "LM-20": ("lm", 20), "SCG-10": ("scg", 10), "SCG-20": ("scg", 20)}
PAPER = pd.DataFrame(
    [
        [0.0029, 6.8896e-6, 0.0065, 0.0126],
        [0.0041, 3.4021e-4, 0.0175, 0.0080],
        [0.0070, 0.0031, 0.0049, 0.0266],
        [0.1121, 0.1219, 0.0494, 0.1297],
    ],
    list(NETWORKS),
    ["all", "training", "validation", "test"],
)
FAILED_RUN = 0.05  # an error over all rows that only a badly trained network has


def network(name: str, **changes: Any) -> Any:
    solver, hidden = NETWORKS[name]
    return mf.NeuralClassifier.preset("matlab", solver=solver, hidden=hidden, **changes)


def repeat_experiment(name: str, wine: Dataset, setting: Setting) -> pd.DataFrame:
    """The paper's run on many splits, which are the same for every network."""
    model, splits = network(name, backend=setting.backend), setting.count(1000, 10)
    return mf.split_losses(
        model, wine.X, wine.y, splits, random_state=setting.seed, n_jobs=setting.n_jobs
    )


def beside_paper(runs: dict[str, pd.DataFrame]) -> pd.DataFrame:
    rows = {
        (name, part): {
            "paper": paper,
            "median": runs[name][part].median(),
            "low": runs[name][part].quantile(0.025),
            "high": runs[name][part].quantile(0.975),
        }
        for (name, part), paper in PAPER.stack().items()
    }
    return table_of(rows, "network", "rows").eval("inside = low <= paper <= high")


def training_record(runs: dict[str, pd.DataFrame]) -> pd.DataFrame:
    overall = pd.DataFrame({name: run["all"] for name, run in runs.items()})
    rows = {
        name: {
            "median epochs": run.epochs.median(),
            "failed runs": (run["all"] > FAILED_RUN).mean(),
            "best of the four": (overall.idxmin(axis=1) == name).mean(),
        }
        for name, run in runs.items()
    }
    return table_of(rows, "network")


def run(setting: Setting) -> Report:
    from_folder = setting.read("wine.csv")
    wine = from_folder or read_table("wine")
    runs = {name: repeat_experiment(name, wine, setting) for name in NETWORKS}
    errors, record = beside_paper(runs), training_record(runs)
    splits, epochs = len(runs["LM-10"]), record["median epochs"]
    comparison = mf.compare(
        {name: network(name, test=0.0) for name in NETWORKS},
        wine.X,
        wine.y,
        mf.Holdout(test=0.15, validation=0.15, repeats=setting.count(300, 10), stratify=False),
        **setting.options,
    )
    outside = [f"{name} on {part} rows" for name, part in errors.index[~errors.inside]]
    notes = [
        f"{errors.inside.sum()} of the paper's {len(errors)} figures lie in our central 95%"
        + (f"; the others are {listed(outside)}." if outside else "."),
        "The paper finds LM-10 best, from one run. Judged by the error over all rows, it is the "
        f"best of the four in {record['best of the four']['LM-10']:.0%} of our splits.",
        f"The paper's LM stopped at 10 epochs. Our median is {epochs['LM-10']:.0f} for LM-10 and "
        f"{epochs['SCG-10']:.0f} for SCG-10, whose epochs cost less.",
        f"On test rows, {comparison.verdict}",
    ]
    source = "wine.csv" if from_folder else "scikit-learn's copy of the wine table"
    tables = {
        f"Mean squared error: the paper's one run, and 95% of our {splits:,} runs": errors,
        f"Training (a failed run has an error above {FAILED_RUN} over all rows)": record,
        "Misclassified test rows, with 95% intervals": comparison.table.iloc[:, :6],
    }
    return [f"Read: {source}, which the paper used."], tables, notes
