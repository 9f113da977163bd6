"""How often do the 95% intervals hold the truth, and how much do they say?

    python bench/coverage_study.py [--tables 200] [--jobs 2] [--tuning]

Each table goes through `compare` and `validate`. The truth is the measure, on fresh rows, of the
model fitted to the whole table. A setting is one population with one model, or with all pairs.
"""

import argparse
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from coverage_populations import CHECKING, TUNING
from coverage_trials import (
    BOOTSTRAP,
    CORRECTED_T,
    FOLDS,
    NESTED,
    Trial,
    marker_trials,
    simulation_trials,
    table_trials,
)
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

KEYS = ["kind", "plan", "measure", "population", "model"]


def one_seed(populations: Any, seed: int) -> pd.DataFrame:
    def sources() -> Iterator[tuple[str, Iterator[Trial]]]:
        for place, population in enumerate(populations):
            rng = np.random.default_rng([place, seed])
            yield population.name, table_trials(population, rng, seed)
        yield "marker", marker_trials(np.random.default_rng(seed), seed)
        for rows, distance in ((5, 1.0), (20, 4.0)):
            yield f"{rows} + {rows} rows", simulation_trials(rows, distance, seed)

    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        rows = [(name, *trial) for name, trials in sources() for trial in trials]
    return pd.DataFrame(rows, columns=["population", *Trial._fields]).astype({"value": float})


def markdown(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def only(settings: pd.DataFrame, **wanted: str) -> pd.DataFrame:
    return settings[(settings[list(wanted)] == pd.Series(wanted)).all(axis=1)]


def ratio(settings: pd.DataFrame) -> float:
    return float(settings["value"].sum() / settings["size"].sum())


def coverage(settings: pd.DataFrame) -> list[str]:
    """The mean over the settings, the worst, and the mean width."""
    if settings.empty:
        return ["-"] * 3
    held = 100 * settings["value"]
    return [f"{held.mean():.1f}", f"{held.min():.1f}", f"{settings['size'].mean():.3f}"]


def coverage_table(settings: pd.DataFrame) -> str:
    rows, ours = [], settings[settings["plan"] != CORRECTED_T]
    for plan in ours["plan"].unique():
        for measure, values in only(ours, kind="value", plan=plan).groupby("measure", sort=False):
            pairs = only(ours, kind="pairs", plan=plan, measure=str(measure))
            rows.append([plan, measure, len(values), *coverage(values), *coverage(pairs)[:2]])
    header = ["plan", "measure", "settings", "mean", "worst", "width", "all pairs: mean", "worst"]
    return markdown(header, rows)


def rivals_table(settings: pd.DataFrame) -> str:
    """Error of six models, on the populations that every plan was run on."""
    shared = settings[settings["population"].isin(only(settings, plan=NESTED)["population"])]
    rows = []
    for plan in (FOLDS, CORRECTED_T, NESTED, BOOTSTRAP):
        run = partial(only, shared, plan=plan, measure="error")
        power = f"{100 * ratio(run(kind='power')):.1f}"
        rows.append([plan, *coverage(run(kind="value")), *coverage(run(kind="pairs")), power])
    pairs = ["all pairs: coverage", "worst", "width", "power"]
    return markdown(["method", "coverage", "worst", "width", *pairs], rows)


def verdicts_table(settings: pd.DataFrame) -> str:
    kinds = ["keeps the best", "rules out", "winner's bias", "corrected bias", "over DeLong"]
    populations = only(settings, kind=kinds[0])["population"]
    rows = []
    for name, own in [*((p, only(settings, population=p)) for p in populations), ("all", settings)]:
        cells = [only(own, kind=kind) for kind in kinds]
        figures = [ratio(each) if each["size"].sum() else np.nan for each in cells]
        texts = [*(f"{100 * figure:z.1f}" for figure in figures[:-1]), f"{figures[-1]:.2f}"]
        rows.append([name, *(text.replace("nan", "-") for text in texts)])
    return markdown(["population", *kinds], rows)


def other_figures(settings: pd.DataFrame) -> str:
    lines = [
        f"{kind}, {plan}, {measure}: {ratio(own):.3f}"
        for (kind, plan, measure), own in settings.groupby(KEYS[:3])
        if kind in ("marker", "over t")
    ]
    return "\n".join(lines)


def shortfalls(settings: pd.DataFrame) -> Iterator[str]:
    """All that misses its target."""
    ours = settings[settings["kind"].isin(["value", "pairs"]) & (settings["plan"] != CORRECTED_T)]
    for key, held in (100 * ours.groupby(KEYS[:3])["value"].mean()).items():
        if not 94 <= held <= 98:
            yield f"{', '.join(key)}: covers {held:.1f}% on average"
    for setting in ours[ours["value"] < 0.9].to_dict("records"):
        yield f"{', '.join(setting[key] for key in KEYS)}: covers {100 * setting['value']:.1f}%"
    kept = only(settings, kind="keeps the best")["value"]
    targets = {
        "the contenders hold the best": kept.mean() >= 0.95 and kept.min() >= 0.9,
        "the corrected bias": abs(ratio(only(settings, kind="corrected bias"))) < 0.005,
        "the width over DeLong's": ratio(only(settings, kind="over DeLong")) <= 1.25,
        "the width over t's": ratio(only(settings, kind="over t")) <= 1.5,
        "the marker": ratio(only(settings, kind="marker", plan=FOLDS)) >= 0.65,
    }
    yield from (f"{name}: misses its target" for name, is_met in targets.items() if not is_met)


def report(trials: pd.DataFrame) -> list[str]:
    settings = trials.groupby(KEYS, sort=False).mean().reset_index()
    for part in (coverage_table, rivals_table, verdicts_table, other_figures):
        print(part(settings), end="\n\n")
    return list(shortfalls(settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=200, help="for each population")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=None, help="processes; by default every core")
    parser.add_argument("--tuning", action="store_true", help="the populations that set constants")
    parser.add_argument("--csv", help="a file for every trial")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.tables)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        trials = pd.concat(
            pool.map(partial(one_seed, TUNING if arguments.tuning else CHECKING), seeds)
        )
    if arguments.csv:
        trials.to_csv(arguments.csv, index=False)
    if missed := report(trials):
        raise SystemExit("\n".join(missed))


if __name__ == "__main__":
    main()
