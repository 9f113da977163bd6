"""A report's section on what further refits say about one model: instability and importance."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning

from manyfit.analyses.importance import importance
from manyfit.analyses.stability import Stability, stability
from manyfit.base.measures import MEASURES
from manyfit.base.text import counted
from manyfit.engine.units import units_of
from manyfit.evaluation import KFold, Result
from manyfit.evaluation.data import check_data
from manyfit.files import Dataset
from manyfit.models.real_fits import real_effort
from manyfit.report import page, predictions

_REPLICATES, _LEAST_REPLICATES = 200, 20
_FOLDS, _REPEATS = 5, 4
_FLOPS = 2e11  # Nobody asked for these analyses, so each gets no more work than this.
_MOST_COLUMNS = 200
_MOST_LISTED = 30


def refit_best(
    best: Result, model: BaseEstimator, data: Dataset, n_jobs: int | None
) -> tuple[Stability | None, pd.DataFrame | None, list[str]]:
    """Both analyses as far as they are affordable, and a sentence on any that is left out."""
    table = check_data(data.X, data.y, data.groups, regression=best.classes is None).table
    fits = int(_FLOPS / getattr(model, "effort", real_effort)(table).flops)
    columns, measure = data.frame.shape[1], MEASURES[best.measure]
    repeats = min(_REPEATS, fits // (_FOLDS * (columns + 1))) * (columns <= _MOST_COLUMNS)
    # A result does not keep its costs or a metric function, so those give way to the usual measure.
    is_usable = best.measure in MEASURES and measure.ranks_models and not measure.uses_costs
    folds = min(_FOLDS, units_of(table).size)
    stable, ranked, notes = None, None, []
    given = data.prepare(model), data.X, data.y
    options: dict[str, Any] = {
        "groups": data.groups,
        "positive": best.positive,
        "threshold": best.threshold,
        "random_state": best.seed,
        "n_jobs": n_jobs,
    }
    with warnings.catch_warnings(action="ignore", category=FitFailedWarning):
        try:
            if fits >= _LEAST_REPLICATES:
                stable = replace(
                    stability(*given, min(fits, _REPLICATES), **options), name=best.name
                )
            if repeats:
                plan = KFold(folds, repeats)
                ranked = importance(*given, plan, best.measure if is_usable else None, **options)
        except ValueError as error:
            return stable, None, [f"An analysis is left out: {error}."]
    if stable is None or ranked is None:
        left_out = "Importance is" if stable else "Instability and importance are"
        notes.append(
            f"{left_out} left out, since the refits would take long; see mf.stability and "
            "mf.importance."
        )
    return stable, ranked, notes


def refit_section(stable: Stability | None, ranked: pd.DataFrame | None) -> list[str]:
    parts, figures = [], []
    if stable is not None:
        parts += [page.element("p", text) for text in (stable.verdict, *stable.notes)]
        caption = (
            "Each dot is one row under one refit. The wider the cloud, the more a row's prediction "
            "owes to the luck of this sample."
        )
        figures.append(page.figure(partial(predictions.plot_instability, stable), caption))
    if ranked is not None:
        caption = (
            "How much worse the model does when it is refitted without each column, with 95% "
            "intervals. A grey interval includes 0. Columns that carry the same information all "
            "score near 0, since each can stand in for the other."
        )
        figures.append(page.figure(partial(predictions.plot_importance, ranked), caption))
    if stable is not None and not stable.selected.all():
        caption = (
            "How often the refits select each column. If that is far from both 0% and 100%, its "
            "selection is partly a matter of chance."
        )
        figures.append(page.figure(partial(predictions.plot_selection, stable), caption))
    parts.append(page.figures(figures))
    if stable is not None and stable.coefficients is not None:
        table = stable.column_table.rename(columns=lambda name: name.replace("_", " "))
        table = table.drop(columns="selected") if stable.selected.all() else table
        title = "Coefficients, with the range of the middle 95% of the refits"
        if len(table) > _MOST_LISTED:
            title += f"; the first {_MOST_LISTED} of {len(table):,}"
        parts.append(page.folded("Coefficients", [page.table(title, table[:_MOST_LISTED])]))
    return parts


def refit_methods(stable: Stability | None, ranked: pd.DataFrame | None) -> list[str]:
    sentences = []
    if stable is not None:
        refits = counted(len(stable.predictions), "bootstrap refit")
        sentences.append(f"Instability was assessed from {refits} (Riley and Collins 2023).")
    if ranked is not None:
        plan = f", by {plan}" if (plan := ranked.attrs.get("plan")) else ""
        sentences.append(
            "A column's importance is the loss in performance when the model is refitted without "
            f"it on the same resamples{plan}."
        )
    return sentences
