"""Khashei, Hamadani and Bijari (2012) found their hybrid better than five rivals on six tables."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import manyfit as mf
from manyfit.base.text import listed
from manyfit.files import read_table
from manyfit.models.schemes import SCHEMES
from manyfit.studies.findings import Report, Setting, table_of

FILES = {
    "Ripley": "ripley_train.csv",
    "Pima": "pima.csv",
    "iris": "iris.csv",
    "glass": "glass.csv",
    "credit": "credit.csv",
    "genes": "golub.csv.gz",
}
LARGE = 20_000  # cells from which a table gets fewer repeats


class Problem(NamedTuple):
    X: Any
    y: Any
    prepare: Any = None  # puts an imputer before a model, where cells are missing


def simulate_ripley(seed: int) -> Problem:
    """Two classes, each of two round normal clusters."""
    centres = np.array([[-0.7, 0.3], [-0.3, 0.7], [0.3, 0.3], [0.4, 0.7]])
    cluster = np.arange(250) % 4
    noise = np.random.default_rng(seed).normal(scale=0.03**0.5, size=(250, 2))
    return Problem(centres[cluster] + noise, cluster % 2)


def gather(setting: Setting) -> tuple[dict[str, Problem], list[str]]:
    found = {name: table for name, file in FILES.items() if (table := setting.read(file))}
    sources = [f"Read: {listed(FILES[name] for name in found)}."] if found else []
    if "genes" in found:
        sources.append("Stand-in: Golub's leukaemia table, for the paper's unnamed gene data.")
    if "iris" not in found:
        found["iris"] = read_table("iris")
        sources.append("Bundled with scikit-learn: iris.")
    problems = {name: Problem(table.X, table.y, table.prepare) for name, table in found.items()}
    if "Ripley" not in found:
        problems["Ripley"] = simulate_ripley(setting.seed)
        sources.append("Simulated: 250 rows in the manner of Ripley's table.")
    if skipped := [file for name, file in FILES.items() if name not in problems]:
        sources.append(f"Skipped, as they were not found: {listed(skipped)}.")
    return problems, sources


def compare(models: dict[str, Any], problem: Problem, setting: Setting) -> Any:
    if problem.prepare:
        models = {name: problem.prepare(model) for name, model in models.items()}
    plan = mf.KFold(10, setting.count(2 if problem.X.size > LARGE else 5))
    return mf.compare(models, problem.X, problem.y, plan, **setting.options)


def against(first: str, comparisons: dict[str, Any], column: str) -> pd.DataFrame:
    """Each model's error, and how far it is above that of the model `first`."""
    rows = {}
    for table, comparison in comparisons.items():
        for name, result in comparison.items():
            gap = comparison.difference(name, first)
            verdict = "cannot tell" if not gap.is_clear else "worse" if gap.low > 0 else "better"
            rows[table, name] = {
                "error": result.error,
                "low": result.interval[0],
                "high": result.interval[1],
                "difference": round(gap.difference, 12) + 0.0,
                "difference_low": gap.low,
                "difference_high": gap.high,
                "verdict": "" if name == first else "failed" if result.failure else verdict,
            }
    return table_of(rows, "table", column)


def cases(table: pd.DataFrame, verdict: str) -> str:
    found = [f"{model} on {name}" for name, model in table.index[table.verdict == verdict]]
    return listed(found, 30) or "none"


def run(setting: Setting) -> Report:
    problems, sources = gather(setting)
    rivals = {
        "hybrid": mf.HybridClassifier(),
        "network": mf.NeuralClassifier(),
        "logistic": mf.LogisticClassifier(),
        "LDA": mf.LinearDiscriminant(),
        "QDA": mf.QuadraticDiscriminant(),
        "kNN": mf.NeighborsClassifier(metric="standardized"),
        "SVM": make_pipeline(StandardScaler(), SVC()),
    }
    results = {name: compare(rivals, problem, setting) for name, problem in problems.items()}
    schemes = {scheme: mf.HybridClassifier(scheme=scheme) for scheme in SCHEMES}
    by_scheme = {
        name: compare(schemes, problem, setting)
        for name, problem in problems.items()
        if len(np.unique(problem.y)) > 2
    }
    errors = against("hybrid", results, "model")
    lowest = [name for name, comparison in results.items() if comparison.best == "hybrid"]
    gap = 100 * errors.difference.xs("network", level="model")
    notes = [
        "The paper's tables of results were not available, so only its claims are checked.",
        f"It finds the hybrid better than every rival. Here the hybrid has the lowest error on "
        f"{len(lowest)} of {len(results)} tables. Clearly worse than it: {cases(errors, 'worse')}. "
        f"Clearly better: {cases(errors, 'better')}.",
        f"The plain network's error minus the hybrid's is {gap.mean():+.1f} percentage points on "
        f"average, from {gap.min():+.1f} to {gap.max():+.1f}. The hybrid's extra input is a linear "
        "function of the columns, so it adds nothing that a network cannot form itself.",
    ]
    tables = {"Repeated 10-fold error, and its difference from the hybrid's (95%)": errors}
    if by_scheme:
        among = against("one_vs_all", by_scheme, "scheme")
        tables["The hybrid's three schemes, and their difference from one_vs_all"] = among
        notes.append(
            f"The paper finds one_vs_all the best scheme. Clearly worse than it: "
            f"{cases(among, 'worse')}. Clearly better: {cases(among, 'better')}."
        )
    return sources, tables, notes
