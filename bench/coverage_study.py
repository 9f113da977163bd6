"""How often do the 95% intervals hold the truth?

    python bench/coverage_study.py [--tables 250] [--jobs 2]

Each simulated table goes through `compare`. The truth is the measure, on fresh rows, of the model
fitted to the whole table. A setting is one population with one model, or with one pair of models.
"""

import argparse
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from coverage_populations import POPULATIONS, Population, Sample
from scipy.special import ndtr
from scipy.stats import rankdata
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import manyfit as mf

FRESH_ROWS = 4000
PLANS = {
    "KFold(10, 10)": mf.KFold(10, 10),
    "Bootstrap(100)": mf.Bootstrap(100),
    "LeaveOneOut()": mf.LeaveOneOut(),
    "Holdout(0.15, 100)": mf.Holdout(0.15, 100),
    "Holdout(0.3, 1)": mf.Holdout(0.3, 1),
    "NestedKFold(5, 10)": mf.NestedKFold(5, 10),
    "LearningCurve": mf.LearningCurve([0.5], 50),
}
MAIN_PLANS = ("KFold(10, 10)", "Bootstrap(100)")  # run on every population, with every model
OTHER_MEASURES = ("balanced_error", "cost", "auc", "brier", "log_loss")


class Trial(NamedTuple):
    kind: str  # "value" or "difference"
    plan: str
    measure: str
    population: str
    model: str
    low: float
    high: float
    truth: float


def models_for(population: Population) -> dict[str, Any]:
    if not population.shares:
        return {"network": mf.NeuralRegressor(2, max_epochs=30, random_state=0)}
    models = {
        "LDA": mf.LinearDiscriminant(),
        "QDA": mf.QuadraticDiscriminant(),
        "1-NN": mf.NeighborsClassifier(1, metric="identity", n_jobs=1),
        "7-NN": mf.NeighborsClassifier(7, metric="identity", n_jobs=1),
    }
    if population.network:
        models["network"] = mf.NeuralClassifier(3, max_epochs=30, random_state=0)
    return models


def costs_for(population: Population) -> Any:
    """Missing the last class costs 4."""
    classes = len(population.shares)
    return (1 - np.eye(classes)) * np.append(np.ones(classes - 1), 4)[:, None]


def true_values(model: Any, population: Population, fresh: Sample) -> dict[str, float]:
    """Worked out here from the definitions, so that nothing is shared with what is tested."""
    if not population.shares:
        return {"squared_error": float(np.mean((model.predict(fresh.x) - fresh.y) ** 2))}
    log_posterior, y = model.predict_log_proba(fresh.x), fresh.y
    answer, truth = log_posterior.argmax(axis=1), np.eye(len(population.shares), dtype=bool)[y]
    sizes = truth.sum(axis=0)
    rank_sums = (rankdata(log_posterior, axis=0) * truth).sum(axis=0)
    squares = ((np.exp(log_posterior) - truth) ** 2).sum(axis=1).mean()
    return {
        "error": np.mean(answer != y),
        "balanced_error": np.mean(np.bincount(y, answer != y) / sizes),
        "cost": costs_for(population)[y, answer].mean(),
        "auc": np.mean((rank_sums / sizes - (sizes + 1) / 2) / (len(y) - sizes)),
        "brier": squares / 2 if len(sizes) == 2 else squares,
        "log_loss": -np.maximum(log_posterior[truth], np.log(np.finfo(float).eps)).mean(),
    }


def error_on_subsets(model: Any, table: Sample, fresh: Sample, seed: int) -> float:
    """A learning curve's truth: the mean true error of fits to half of this table."""
    rng, x, y = np.random.default_rng(seed), table.x, table.y
    errors = []
    for part in np.array_split(np.arange(len(fresh.y)), 10):
        order = rng.permutation(len(y))
        rows = order[np.argsort(y[order], kind="stable")][rng.integers(2) :: 2]
        errors.append(np.mean(model.fit(x[rows], y[rows]).predict(fresh.x[part]) != fresh.y[part]))
    return float(np.mean(errors))


def runs_for(population: Population) -> list[tuple[str, str]]:
    if not population.shares:
        return [(plan, "squared_error") for plan in MAIN_PLANS]
    if not population.everything:
        return [(plan, "error") for plan in MAIN_PLANS]
    plans = [plan for plan in PLANS if plan != "LearningCurve" or not population.groups]
    return [*product(plans, ["error"]), *product(MAIN_PLANS, OTHER_MEASURES)]


def names_for(plan: str, measure: str, names: list[str]) -> list[str]:
    if plan in MAIN_PLANS and measure in ("error", "squared_error"):
        return names
    if plan == "LearningCurve" or measure in ("auc", "brier", "log_loss"):
        return ["LDA", "QDA"]
    return ["LDA", "QDA", "1-NN"]


def one_table(place: int, seed: int) -> Iterator[Trial]:
    population, rng = POPULATIONS[place], np.random.default_rng([place, seed])
    table, fresh = population.table(rng), population.fresh(rng, FRESH_ROWS)
    models = models_for(population)
    truths = {
        name: true_values(model.fit(table.x, table.y), population, fresh)
        for name, model in models.items()
    }
    for plan, measure in runs_for(population):
        chosen = {name: models[name] for name in names_for(plan, measure, list(models))}
        truth = {name: truths[name][measure] for name in chosen}
        if plan == "LearningCurve":
            truth = {name: error_on_subsets(chosen[name], table, fresh, seed) for name in chosen}
        costs = costs_for(population) if measure == "cost" else None
        options = {"groups": table.groups, "measure": measure, "costs": costs, "n_jobs": 1}
        comparison = mf.compare(chosen, table.x, table.y, PLANS[plan], seed, **options)
        yield from trials_of(comparison, truth, (plan, measure, population.name))


def trials_of(comparison: Any, truth: dict[str, float], run: tuple[str, ...]) -> Iterator[Trial]:
    """All pairs' intervals must hold at once, so they make one trial: that of the worst pair."""
    for name, result in comparison.items():
        yield Trial("value", *run, name, *result.interval, truth[name])
    pairs = [
        Trial("difference", *run, "all pairs", p.low, p.high, truth[p.first] - truth[p.second])
        for p in comparison.differences
    ]
    if pairs:
        yield max(
            pairs,
            key=lambda pair: abs(2 * pair.truth - pair.low - pair.high) / (pair.high - pair.low),
        )


def simulation_trials(seed: int) -> Iterator[Trial]:
    """In one dimension LDA's true error has a closed form, here averaged over many tables."""
    for rows, distance in ((5, 1.0), (20, 4.0)):
        rng = np.random.default_rng(0)
        means = rng.normal([0, distance], rows**-0.5, (200_000, 2))
        cut, side = means.mean(axis=1), np.sign(means[:, 1] - means[:, 0])
        error = np.mean(ndtr(-side * cut) + ndtr(side * (cut - distance))) / 2
        plan = mf.Simulation(mf.Normal([[0], [distance]]), (rows, rows), 200, 100)
        models = {"LDA": mf.LinearDiscriminant(), "always 0": mf.LinearDiscriminant([1, 0])}
        comparison = mf.compare(models, plan=plan, random_state=seed, n_jobs=1)
        run = ("Simulation", "error", f"{rows} + {rows} rows")
        trials = trials_of(comparison, {"LDA": error, "always 0": 0.5}, run)
        yield from (trial for trial in trials if trial.model != "always 0")


def one_seed(seed: int) -> list[Trial]:
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        trials = [trial for place in range(len(POPULATIONS)) for trial in one_table(place, seed)]
        return [*trials, *simulation_trials(seed)]


def by_setting(trials: list[Trial]) -> pd.DataFrame:
    frame = pd.DataFrame(trials)
    frame["coverage"] = 100 * frame.truth.between(frame.low, frame.high)
    frame["width"] = frame.high - frame.low
    keys = ["kind", "plan", "measure", "population", "model"]
    return frame.groupby(keys, sort=False)[["coverage", "width"]].mean().reset_index()


def report(settings: pd.DataFrame) -> str:
    lines = [
        "| plan | measure | settings | mean | worst | worst setting | mean width "
        "| all pairs: mean | worst |",
        "|" + " --- |" * 9,
    ]
    for (plan, measure), run in settings.groupby(["plan", "measure"], sort=False):
        values, pairs = run[run.kind == "value"], run[run.kind == "difference"].coverage
        worst = values.loc[values.coverage.idxmin()]
        paired = f"{pairs.mean():.1f} | {pairs.min():.1f}" if len(pairs) else "- | -"
        lines.append(
            f"| {plan} | {measure} | {len(values)} | {values.coverage.mean():.1f} "
            f"| {worst.coverage:.1f} | {worst.model}, {worst.population} "
            f"| {values.width.mean():.2f} | {paired} |"
        )
    default = settings[(settings.plan == MAIN_PLANS[0]) & (settings.measure == "error")]
    names = list(dict.fromkeys(sorted(default.model, key=lambda name: name == "all pairs")))
    lines += ["", f"| population | {' | '.join(names)} |", "|" + " --- |" * (1 + len(names))]
    for population, run in default.groupby("population", sort=False):
        cells = {
            model: f"{value:.1f}" for model, value in zip(run.model, run.coverage, strict=True)
        }
        lines.append(f"| {population} | {' | '.join(cells.get(name, '-') for name in names)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=250, help="for each population")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=None, help="processes; by default every core")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.tables)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        settings = by_setting([trial for trials in pool.map(one_seed, seeds) for trial in trials])
    print(report(settings))
    means = settings.groupby(["kind", "plan", "measure"]).coverage.mean()
    if means.min() < 94 or settings.coverage.min() < 90:
        raise SystemExit("short of a mean of 94% for every interval and 90% in every setting")


if __name__ == "__main__":
    main()
