"""Identical against fraternal twins, from differences within pairs: equal means, unequal costs."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import manyfit as mf
from manyfit.studies.findings import Report, Setting, table_of

MZ, DZ = "monozygotic", "dizygotic"
# The cost of missing a monozygotic pair over that of missing a dizygotic one, and the share that
# the paper's text reports as correct under its two rules: the quadratic function, and least cost.
PAPER = {
    "1:4": (1 / 4, 0.80, 0.133),
    "1:3": (1 / 3, 0.83, 0.20),
    "1:2": (1 / 2, 0.73, 0.33),
    "1:1": (1, 0.80, 0.633),
    "2:1": (2, 0.73, 0.70),
    "3:1": (3, 0.77, 0.70),
    "4:1": (4, 0.70, 0.80),
}
OUTLIER_SHARE, OUTLIER_FACTOR = 0.1, 5


class Twins(NamedTuple):
    X: Any
    y: Any


def simulate(seed: int) -> Twins:
    """The shape of Stocks' table. Zero means, correlation 0.2, and variances of 1 and 3."""
    rng, y = np.random.default_rng(seed), np.repeat([MZ, DZ], [30, 25])
    X = rng.multivariate_normal(np.zeros(10), 0.8 * np.eye(10) + 0.2, len(y), method="cholesky")
    return Twins(X * np.sqrt(np.where(y == DZ, 3, 1))[:, None], y)


def gather(setting: Setting) -> tuple[dict[str, Twins], list[str]]:
    sets, sources = {}, ["Stocks' twins, which the paper used, are not public."]
    for sex in ("female", "male"):
        file = f"twins_{sex}_diff.csv"
        if not (table := setting.read(file)):
            sources.append(f"Skipped, as it was not found: {file}.")
        elif set(table.y) != {MZ, DZ}:
            raise ValueError(f"the classes of {file} must be {MZ!r} and {DZ!r}")
        else:
            sets[sex] = Twins(table.X.to_numpy(), table.y)
            sources.append(f"Stand-in: {file}, {len(table.y)} pairs of Hamburg twins.")
    if not sets:
        sets["simulated"] = simulate(setting.seed)
        sources.append("Simulated: 55 pairs on 10 variables, with variances of 1 and 3.")
    return sets, sources


def leave_one_out(models: dict[str, Any], twins: Twins, setting: Setting, **options: Any) -> Any:
    (X, y), plan = twins, mf.LeaveOneOut()
    return mf.compare(models, X, y, plan, measure="balanced_error", **setting.options, **options)


def assumptions(twins: Twins) -> dict[str, float]:
    means, covariances = mf.hotelling(*twins), mf.box_m(*twins)
    return {"Hotelling T2": means.statistic, "p": means.p_value, "Box's M p": covariances.p_value}


def cost_table(twins: Twins, setting: Setting) -> pd.DataFrame:
    """The rule of least expected cost, beside a threshold on the quadratic function."""
    models = {
        name: mf.QuadraticDiscriminant("equal", [[0, 1], [ratio, 0]])  # dizygotic sorts first
        for name, (ratio, *_) in PAPER.items()
    }
    results = leave_one_out(models, twins, setting, posteriors=True)
    dizygotic, monozygotic = results["1:1"].posteriors.T
    rows = {}
    for name, (ratio, paper_function, paper_cost) in PAPER.items():
        result = results[name]
        by_threshold = ratio * monozygotic > dizygotic
        rows[name] = {
            "MZ missed": round(result.confusion[1, 0]),
            "DZ missed": round(result.confusion[0, 1]),
            "balanced error": result.error,
            "low": result.interval[0],
            "high": result.interval[1],
            "rules differ on": int((by_threshold != result.votes.argmax(axis=1)).sum()),
            "paper QDF error": 1 - paper_function,
            "paper MECM error": 1 - paper_cost,
        }
    return table_of(rows, "cost MZ:DZ")


def rules_table(twins: Twins, setting: Setting) -> pd.DataFrame:
    """Five rules on clean rows; then trained with outliers, and scored on the other rows."""
    rules = {
        "linear": mf.LinearDiscriminant("equal"),
        "quadratic": mf.QuadraticDiscriminant("equal"),
        "quadratic, zero mean": mf.CommonMeanDiscriminant(0, priors="equal"),
        "uniform covariance": mf.UniformCovarianceDiscriminant(0, priors="equal"),
        "absolute linear": mf.AbsoluteDiscriminant(0, priors="equal"),
    }
    rng, draws = np.random.default_rng(setting.seed), []
    for _ in range(setting.count(100, 3)):
        outlier = rng.permutation(len(twins.y)) < OUTLIER_SHARE * len(twins.y)
        X = twins.X * np.where(outlier, OUTLIER_FACTOR, 1)[:, None]
        results = leave_one_out(rules, Twins(X, twins.y), setting)
        losses = pd.DataFrame({name: result.row_losses for name, result in results.items()})
        draws.append(losses[~outlier].groupby(twins.y[~outlier]).mean().mean())
    spoiled, clean = pd.DataFrame(draws), leave_one_out(rules, twins, setting).table
    columns = {
        "clean": clean.error,
        "low": clean.low,
        "high": clean.high,
        "with outliers": spoiled.mean(),
        "2.5% of draws": spoiled.quantile(0.025),
        "97.5% of draws": spoiled.quantile(0.975),
    }
    return pd.DataFrame(columns, pd.Index(list(rules), name="rule"))


def run(setting: Setting) -> Report:
    sets, sources = gather(setting)
    tests = table_of({name: assumptions(twins) for name, twins in sets.items()}, "twins")
    costs = pd.concat({n: cost_table(t, setting) for n, t in sets.items()}, names=["twins"])
    rules = pd.concat({n: rules_table(t, setting) for n, t in sets.items()}, names=["twins"])
    notes = [
        f"Hotelling's test rejects equal means, at 5%, in {(tests.p < 0.05).sum()} of {len(tests)} "
        "tables. A failure to reject does not show that they are equal.",
        "The quadratic function (QDF) and the rule of least expected cost (MECM) differ on "
        f"{costs['rules differ on'].sum()} rows over all cost ratios. They are the same rule, so "
        "the paper's finding that the first is better cannot hold.",
        "Raising the cost of missing one class can only make those misses rarer, and misses of "
        "the other class commoner. The paper's counts do not behave so: from 1:1 to 4:1 it misses "
        "0, 5, 5 and 7 monozygotic (MZ) pairs, and 3, 3, 2 and 9 dizygotic (DZ) pairs.",
    ]
    for name in sets:
        quadratic, absolute = (
            rules.loc[name].loc[["quadratic", "absolute linear"]].to_dict("records")
        )
        notes.append(
            f"On the {name} pairs, outliers move the balanced error of the quadratic rule from "
            f"{quadratic['clean']:.0%} to {quadratic['with outliers']:.0%}, and that of the "
            f"absolute linear rule from {absolute['clean']:.0%} to {absolute['with outliers']:.0%}."
        )
    outliers = f"{OUTLIER_SHARE:.0%} of the rows multiplied by {OUTLIER_FACTOR}"
    tables = {
        "Tests of equal means and equal covariances": tests,
        "Leave-one-out by cost ratio, with 95% intervals; the paper's are on other twins": costs,
        f"Balanced error by leave-one-out: clean, and trained with outliers ({outliers})": rules,
    }
    return sources, tables, notes
