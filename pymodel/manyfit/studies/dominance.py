"""Iskandarani (2015) trained on two ranked data sets and found that one displaced the other."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import manyfit as mf
from manyfit.base.batch import Floats
from manyfit.studies.findings import Report, Setting, table_of

Ranked = tuple[Floats, Floats]  # the features, and each row's position

ROWS = 60
THINNING = 6
WEIGHTS, OTHER_WEIGHTS = (1.0, 0.8, 0.5, 0.3), (-1.0, 0.8, -0.5, 0.3)
# What is done to the second set: its rows, its spread, and the weights of its ranking rule.
SCENARIOS = {
    "the same rule": (ROWS, 1, WEIGHTS),
    "a wider spread": (ROWS, 3, WEIGHTS),
    "another rule": (ROWS, 1, OTHER_WEIGHTS),
    "another rule and more rows": (12 * ROWS, 1, OTHER_WEIGHTS),
}


def ranked_set(
    rng: np.random.Generator, rows: int, spread: float, weights: tuple[float, ...]
) -> Ranked:
    """Four features, and each row's position, from 0 to 1, by a nonlinear score of them."""
    X = rng.normal(scale=spread, size=(rows, 4))
    score = np.arcsinh(X) @ weights + 0.2 * np.tanh(X[:, 0] * X[:, 1])
    return X, rankdata(score) / rows


def pruning(sets: list[Ranked], model: mf.NeuralRegressor, setting: Setting) -> pd.DataFrame:
    """What weight elimination leaves of a network trained on each set and on both."""
    union = tuple(np.concatenate(part) for part in zip(*sets, strict=True))
    rows = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the epochs are a fixed budget
        for name, (X, y) in {"set 1": sets[0], "set 2": sets[1], "union": union}.items():
            fits = [
                clone(model).set_params(random_state=seed, backend=setting.backend).fit(X, y)
                for seed in setting.seeds(10)
            ]
            rows[name] = {
                "training mse": np.median([np.mean((fit.predict(X) - y) ** 2) for fit in fits]),
                "weights pruned": np.median([fit.sparsity_ for fit in fits]),
            }
    return table_of(rows, "trained on")


def single_runs(
    sets: list[Ranked], model: mf.NeuralRegressor, setting: Setting
) -> dict[str, float]:
    """The paper's protocol under many seeds, on sets small enough to be ranked perfectly."""
    few = [(X[::THINNING], y[::THINNING]) for X, y in sets]
    options: dict[str, Any] = setting.options | {"target": "rank", "protocol": "paper"}
    del options["random_state"]
    runs = [mf.dominance(few, model, random_state=seed, **options) for seed in setting.seeds(50)]
    matches = np.array([run.matches for run in runs])
    return {
        "set 1 reproduces itself": matches[:, 0, 0].mean(),
        "set 2 reproduces itself": matches[:, 1, 1].mean(),
        "union reproduces only set 1": (matches[:, 2] == [1, 0]).all(axis=1).mean(),
        "union reproduces only set 2": (matches[:, 2] == [0, 1]).all(axis=1).mean(),
    }


def run(setting: Setting) -> Report:
    model = mf.NeuralRegressor(solver="momentum", elimination="adaptive", learning_rate=0.1)
    results, pruned, single = {}, {}, {}
    for name, second in SCENARIOS.items():
        rng = np.random.default_rng(setting.seed)
        sets = [ranked_set(rng, ROWS, 1, WEIGHTS), ranked_set(rng, *second)]
        repeats = setting.count(50, 5)
        results[name] = mf.dominance(sets, model, target="rank", repeats=repeats, **setting.options)
        pruned[name], single[name] = (
            pruning(sets, model, setting),
            single_runs(sets, model, setting),
        )

    def by_scenario(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(dict(zip(SCENARIOS, parts, strict=True)), names=["set 2 has"])

    runs = table_of(single, "set 2 has")
    only_first, only_second = runs.iloc[:, 2], runs.iloc[:, 3]
    sources = [
        "Simulated, since the paper's tables are not available: two sets ranked by four features.",
        f"Set 1 has {ROWS} rows. Set 2 varies; the paper's had the same rule and a wider spread.",
        "The network is trained by back-propagation with the paper's adaptive weight elimination.",
    ]
    tables = {
        "Each set's share of the matches (the paper's are 1/3 and 2/3), and how much worse the "
        "network trained on the union does on it, with 95% intervals": by_scenario(
            result.table for result in results.values()
        ),
        "Rank correlation on held-out rows": by_scenario(r.scores for r in results.values()),
        "Weight elimination: medians over seeds": by_scenario(pruned.values()),
        f"The paper's single run, on one row in {THINNING}: how often each outcome occurs": runs,
    }
    notes = [f"Where set 2 has {name}: {result.verdict}" for name, result in results.items()]
    notes.append(
        "The paper's evidence is one run in which the union reproduces only set 2. With a wider "
        f"spread that happens for {only_second['a wider spread']:.0%} of the seeds, and the "
        f"reverse for {only_first['a wider spread']:.0%}. Where the sets do not differ at all, "
        f"one or the other happens for {(only_first + only_second)['the same rule']:.0%}."
    )
    return sources, tables, notes
