"""One table's trials in the coverage study: every interval, set against the truth.

The truth and the rival methods are worked out here from their definitions, so that they share
nothing with what is tested.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from coverage_populations import Population, Sample
from scipy.special import expit, logit, ndtr, ndtri, stdtrit
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import manyfit as mf

FOLDS, BOOTSTRAP, NESTED = "KFold(10, 10)", "Bootstrap(200)", "NestedKFold(5, 10)"
CORRECTED_T, NEW_ROWS = "corrected t test", "new rows"
PLANS = {
    FOLDS: mf.KFold(10, 10),
    BOOTSTRAP: mf.Bootstrap(200),
    NESTED: mf.NestedKFold(5, 10),
    "LeaveOneOut()": mf.LeaveOneOut(),
    "Holdout(0.2, 50)": mf.Holdout(0.2, 50),
    "LearningCurve": mf.LearningCurve([0.5], 30),
}
MODELS = {
    "LDA": mf.LinearDiscriminant(),
    "QDA": mf.QuadraticDiscriminant(),
    "naive Bayes": mf.QuadraticDiscriminant(covariance="diagonal"),
    "1-NN": mf.NeighborsClassifier(1, metric="identity", n_jobs=1),
    "7-NN": mf.NeighborsClassifier(7, metric="identity", n_jobs=1),
    "shrunk LDA": mf.LinearDiscriminant(shrinkage=0.5),
}
REGRESSORS = {f"penalty {penalty}": mf.LinearRegressor(penalty) for penalty in (0, 0.2, 1)}
GAUSSIAN, THREE = ["LDA", "QDA", "naive Bayes"], ["LDA", "QDA", "1-NN"]
OF_POSTERIORS = ["auc", "brier", "log_loss"]
OF_ANSWERS = ["f1", "balanced_error", "cost", "sensitivity", "ppv", "mcc"]
OF_VALUES = ["squared_error", "mae", "r2"]
BAD = 0.03  # A model is truly worse than another if its error is higher by more than this.
MARKER = 0.038  # the AUC that it adds


class Trial(NamedTuple):
    """For an interval, `value` is 1 if it held the truth, and `size` is its width.

    For any other figure, the study reports the sum of the values over the sum of the sizes.
    """

    kind: str
    plan: str
    measure: str
    model: str
    value: float
    size: float


Truths = dict[str, dict[str, float]]  # by model and measure


def costs_for(y: Any) -> Any:
    """Missing the last class costs 4."""
    return (1 - np.eye(y.max() + 1)) * np.append(np.ones(y.max()), 4)[:, None]


def true_values(model: Any, fresh: Sample) -> dict[str, float]:
    y = fresh.y
    if y.dtype.kind == "f":
        miss = model.predict(fresh.x) - y
        squared = np.mean(miss**2)
        return {"squared_error": squared, "mae": abs(miss).mean(), "r2": 1 - squared / y.var()}
    log_posterior = model.predict_log_proba(fresh.x)
    answer, truth = log_posterior.argmax(axis=1), np.eye(y.max() + 1, dtype=bool)[y]
    sizes, said = truth.sum(axis=0), np.bincount(answer, minlength=y.max() + 1)
    scores = log_posterior - log_posterior[:, ::-1] if len(sizes) == 2 else log_posterior
    rank_sums = (rankdata(scores, axis=0) * truth).sum(axis=0)
    squares = ((np.exp(log_posterior) - truth) ** 2).sum(axis=1).mean()
    hits, right = np.sum(truth[:, -1] & (answer == y)), np.sum(answer == y)
    spreads = np.sqrt(float(len(y) ** 2 - sizes @ sizes) * float(len(y) ** 2 - said @ said))
    return {
        "error": 1 - right / len(y),
        "balanced_error": np.mean(np.bincount(y, answer != y) / sizes),
        "cost": costs_for(y)[y, answer].mean(),
        "auc": np.mean((rank_sums / sizes - (sizes + 1) / 2) / (len(y) - sizes)),
        "brier": squares / 2 if len(sizes) == 2 else squares,
        "log_loss": -np.maximum(log_posterior[truth], np.log(np.finfo(float).eps)).mean(),
        "sensitivity": hits / sizes[-1],
        "ppv": hits / said[-1] if said[-1] else np.nan,
        "f1": 2 * hits / (sizes[-1] + said[-1]),
        "mcc": (right * len(y) - sizes @ said) / spreads if spreads else 0.0,
    }


def error_on_subsets(model: Any, table: Sample, fresh: Sample, seed: int) -> float:
    """A learning curve's truth: the mean true error of fits to half of this table."""
    rng, x, y, model = np.random.default_rng(seed), table.x, table.y, clone(model)
    errors = []
    for part in np.array_split(np.arange(len(fresh.y)), 8):
        order = rng.permutation(len(y))
        rows = order[np.argsort(y[order], kind="stable")][rng.integers(2) :: 2]
        errors.append(np.mean(model.fit(x[rows], y[rows]).predict(fresh.x[part]) != fresh.y[part]))
    return float(np.mean(errors))


def table_trials(population: Any, rng: np.random.Generator, seed: int) -> Iterator[Trial]:
    table, new, fresh = population.tables(rng)
    is_regression = table.y.dtype.kind == "f"
    models, positive = (REGRESSORS, None) if is_regression else (MODELS, int(table.y.max()))
    fitted = {name: clone(model).fit(table.x, table.y) for name, model in models.items()}
    truths = {name: true_values(model, fresh) for name, model in fitted.items()}

    def run(plan: str, measures: list[str], names: Any, **options: Any) -> Any:
        chosen = {name: models[name] for name in names}
        costs = costs_for(table.y) if "cost" in measures else None
        options |= {"groups": table.groups, "measure": measures, "costs": costs, "n_jobs": 1}
        return mf.compare(chosen, table.x, table.y, PLANS[plan], seed, positive=positive, **options)

    def trials(plan: str, measures: list[str], names: Any) -> Iterator[Trial]:
        return comparison_trials(run(plan, measures, names), truths, plan)

    measures = OF_VALUES if is_regression else ["error", *OF_POSTERIORS, "sensitivity", "f1"]
    for name in list(models)[:2]:
        result = mf.validate(fitted[name], new.x, new.y, measures, new.groups, positive)
        yield from result_trials(result, truths[name], NEW_ROWS, name)
    if is_regression:
        for plan in (FOLDS, BOOTSTRAP):
            yield from trials(plan, OF_VALUES, models)
        return

    folds = run(FOLDS, ["error"], models, per_replicate=True)
    yield from comparison_trials(folds, truths, FOLDS)
    yield from verdict_trials(folds, truths)
    yield from corrected_t_trials(folds, truths)
    ranks = run(FOLDS, ["auc"], GAUSSIAN, per_replicate=True, posteriors=True)
    yield from comparison_trials(ranks, truths, FOLDS)
    yield from width_trials(population, table, folds["LDA"], ranks["LDA"])
    for measure in OF_POSTERIORS[1:]:
        yield from trials(FOLDS, [measure], GAUSSIAN)
    yield from trials(BOOTSTRAP, ["error"], models)
    if not population.everything:
        return

    yield from trials(NESTED, ["error"], models)
    yield from trials(FOLDS, OF_ANSWERS, THREE)
    for measure in OF_POSTERIORS:
        yield from trials(BOOTSTRAP, [measure], GAUSSIAN)
    for plan in ("LeaveOneOut()", "Holdout(0.2, 50)"):
        yield from trials(plan, ["error"], THREE)
    yield from split_trials(table, new, truths)
    if not population.groups:
        on_half = {"LDA": {"error": error_on_subsets(models["LDA"], table, fresh, seed)}}
        yield from comparison_trials(
            run("LearningCurve", ["error"], ["LDA"]), on_half, "LearningCurve"
        )


def split_trials(table: Sample, new: Sample, truths: Truths) -> Iterator[Trial]:
    """The differences between fixed models: one split, which trains on the table."""
    x, y, rows = np.r_[table.x, new.x], np.r_[table.y, new.y], len(table.y)
    groups = None if table.groups is None else np.r_[table.groups, new.groups + rows]
    split, models = [np.split(np.arange(len(y)), [rows])], {name: MODELS[name] for name in GAUSSIAN}
    for measure in ("error", "auc"):
        found = mf.compare(models, x, y, split, groups=groups, measure=measure, n_jobs=1)
        yield from (t for t in comparison_trials(found, truths, NEW_ROWS) if t.kind == "pairs")


def interval_trial(kind: str, run: tuple[str, str, str], ends: Any, truth: float) -> Trial:
    return Trial(kind, *run, ends[0] - 1e-12 <= truth <= ends[1] + 1e-12, ends[1] - ends[0])


def result_trials(result: Any, truth: dict[str, float], plan: str, name: str) -> Iterator[Trial]:
    table = result.table
    for measure, low, high in zip(table.index, table["low"], table["high"], strict=True):
        if not np.isnan(low + truth[measure]):
            yield interval_trial("value", (plan, measure, name), (low, high), truth[measure])


def comparison_trials(comparison: Any, truths: Truths, plan: str) -> Iterator[Trial]:
    for name, result in comparison.items():
        yield from result_trials(result, truths[name], plan, name)
    pairs = [(p.first, p.second, p.low, p.high) for p in comparison.differences]
    yield from pair_trials(pairs, truths, plan, comparison.measure)


def pair_trials(pairs: list[Any], truths: Truths, plan: str, measure: str) -> Iterator[Trial]:
    """All pairs' intervals must hold at once, so together they make one trial."""
    if pairs:
        gap = np.array([truths[a][measure] - truths[b][measure] for a, b, *_ in pairs])
        low, high = np.transpose([pair[2:] for pair in pairs])
        held = np.all((low - 1e-12 <= gap) & (gap <= high + 1e-12))
        yield Trial("pairs", plan, measure, "all pairs", held, np.mean(high - low))
        found = ((gap > BAD) & (low > 0)) | ((gap < -BAD) & (high < 0))
        yield Trial("power", plan, measure, "all pairs", found.sum(), np.sum(abs(gap) > BAD))


def verdict_trials(comparison: Any, truths: Truths) -> Iterator[Trial]:
    errors = {name: truths[name]["error"] for name in comparison}
    least, run = min(errors.values()), (FOLDS, "error", "six models")
    bad = {name for name, error in errors.items() if error > least + BAD}
    contenders, selected = comparison.contenders, comparison.selected
    yield Trial("keeps the best", *run, min(errors, key=errors.__getitem__) in contenders, 1)
    yield Trial("rules out", *run, len(bad - set(contenders)), len(bad))
    yield Trial("winner's bias", *run, comparison[selected.name].error - errors[selected.name], 1)
    yield Trial("corrected bias", *run, selected.error - errors[selected.name], 1)
    selected_run = (FOLDS, "error, selected", "the winner")
    yield interval_trial("value", selected_run, selected.interval, errors[selected.name])


def corrected_t(by_fold: Any, tail: float) -> tuple[float, float]:
    """Nadeau and Bengio (2003), for ten folds."""
    error = np.sqrt((1 / len(by_fold) + 1 / 9) * by_fold.var(ddof=1))
    half = stdtrit(len(by_fold) - 1, 1 - tail) * error
    return by_fold.mean() - half, by_fold.mean() + half


def corrected_t_trials(comparison: Any, truths: Truths) -> Iterator[Trial]:
    values = {name: result.replicate_values for name, result in comparison.items()}
    for name, own in values.items():
        run = (CORRECTED_T, "error", name)
        yield interval_trial("value", run, corrected_t(own, 0.025), truths[name]["error"])
    names = list(combinations(values, 2))
    pairs = [(a, b, *corrected_t(values[a] - values[b], 0.025 / len(names))) for a, b in names]
    yield from pair_trials(pairs, truths, CORRECTED_T, "error")


def placements(score: Any, y: Any) -> tuple[Any, Any]:
    wins = (np.sign(score[y == 1, None] - score[y == 0]) + 1) / 2
    return wins.mean(axis=1), wins.mean(axis=0)


def delong_error(positives: Any, negatives: Any) -> float:
    return float(np.sqrt(sum(side.var(ddof=1) / len(side) for side in (positives, negatives))))


def width_trials(population: Any, table: Sample, error: Any, auc: Any) -> Iterator[Trial]:
    """LDA's widths beside DeLong's on its held-out scores, or beside t's over ten subjects."""
    if population.groups == 10:
        for result in (error, auc):
            by_subject = result.replicate_values[:10]
            by_subject = by_subject[~np.isnan(by_subject)]
            count = len(by_subject)
            theirs = 2 * stdtrit(count - 1, 0.975) * by_subject.std(ddof=1) / count**0.5
            yield Trial("over t", FOLDS, result.measure, "LDA", np.ptp(result.interval), theirs)
    elif not population.groups and table.y.max() == 1:
        sides = placements(auc.posteriors[:, 1], table.y)
        if 0 < (area := sides[0].mean()) < 1:
            half = 1.96 * delong_error(*sides) / (area * (1 - area))
            theirs = expit(logit(area) + half) - expit(logit(area) - half)
            yield Trial("over DeLong", FOLDS, "auc", "LDA", np.ptp(auc.interval), theirs)


def marker_trials(rng: np.random.Generator, seed: int) -> Iterator[Trial]:
    """On 500 rows, a fourth column raises the best possible AUC from 0.75 by `MARKER`."""
    without, with_marker = np.sqrt(2) * ndtri([0.75, 0.75 + MARKER])
    x, y, _ = Population("", 500, 4, without).draw(rng, 500, 0)
    x[:, 3] += y * np.sqrt(with_marker**2 - without**2)
    first_three = make_pipeline(FunctionTransformer(lambda rows: rows[:, :3]), MODELS["LDA"])
    models = {"with": MODELS["LDA"], "without": first_three}
    found = mf.compare(models, x, y, random_state=seed, measure="auc", posteriors=True, n_jobs=1)
    yield Trial("marker", FOLDS, "auc", "LDA", found.difference("with", "without").low > 0, 1)
    sides = zip(*(placements(each.posteriors[:, 1], y) for each in found.values()), strict=True)
    gains = [first - second for first, second in sides]
    yield Trial("marker", "DeLong", "auc", "LDA", gains[0].mean() > 1.96 * delong_error(*gains), 1)


def simulation_trials(rows: int, distance: float, seed: int) -> Iterator[Trial]:
    """In one dimension LDA's true error has a closed form, here averaged over many tables."""
    means = np.random.default_rng(0).normal([0, distance], rows**-0.5, (200_000, 2))
    cut, side = means.mean(axis=1), np.sign(means[:, 1] - means[:, 0])
    error = np.mean(ndtr(-side * cut) + ndtr(side * (cut - distance))) / 2
    plan = mf.Simulation(mf.Normal([[0], [distance]]), (rows, rows), 200, 100)
    models = {"LDA": MODELS["LDA"], "always 0": mf.LinearDiscriminant([1, 0])}
    comparison = mf.compare(models, plan=plan, random_state=seed, n_jobs=1)
    truths = {"LDA": {"error": error}, "always 0": {"error": 0.5}}
    yield from (
        t for t in comparison_trials(comparison, truths, "Simulation") if t.model != "always 0"
    )
