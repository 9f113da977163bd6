"""The page of a comparison: verdict, tables, pictures, methods, and the command that repeats it."""

import os
import warnings
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from manyfit.display import tables
from manyfit.display.measures import measures_by_model
from manyfit.evaluation import Comparison, wording
from manyfit.files import Dataset
from manyfit.report import models as model_plots
from manyfit.report import page
from manyfit.report import results as result_plots
from manyfit.report.methods import methods_paragraph


def write_report(
    results: result_plots.Results,
    path: str | os.PathLike[str],
    *,
    bootstrap: Comparison | None = None,
    data: Dataset | None = None,
    models: Mapping[str, BaseEstimator] | None = None,
    descriptions: Mapping[str, str] | None = None,
    audit: Sequence[tuple[str, str]] | None = None,
    command: str | None = None,
    lines: ArrayLike | None = None,
    n_jobs: int | None = -1,
) -> None:
    """Write a result or a comparison as one HTML file that needs nothing else.

    `bootstrap` is the same models under a Bootstrap plan. `data`, from `read_table`, adds its audit
    and canonical variates; with `models` too, each network is fitted to all rows and drawn.
    """
    comparison = result_plots.as_comparison(results)
    best = comparison[comparison.best]
    audit = data.audit.entries() if audit is None and data else audit
    parts = [
        page.element("p", comparison.verdict, "verdict"),
        page.table(
            wording.comparison_title(comparison), wording.comparison_table(comparison, bootstrap)
        ),
        page.table("Every measure", measures_by_model(comparison)) * (len(best.by_measure) > 1),
        *(page.element("p", note) for note in wording.comparison_notes(comparison, bootstrap)),
        page.element("h2", "Data") + page.entries(audit) if audit else "",
        page.gallery("How sure is the ranking?", _ranking_figures(comparison, bootstrap)),
        *_details(comparison, bootstrap),
        page.gallery("Where are the mistakes?", _mistake_figures(comparison)),
        *_class_tables(comparison, data.lines if data and lines is None else lines),
        *(_fitted_galleries(comparison, data, models or {}) if data else ()),
        *page.closing(
            methods_paragraph(comparison, bootstrap, data, descriptions or {}, []), command
        ),
    ]
    source = f" on {os.path.basename(data.audit.source)}" if data else ""
    page.write_page(path, f"Comparison of models{source}", parts)


def _ranking_figures(comparison: Comparison, bootstrap: Comparison | None) -> list[str]:
    height, sampled = max(3.0, 1.2 + 0.4 * len(comparison)), bootstrap or comparison
    # A model that failed before the bootstrap keeps its place, and so the others their colours.
    failed = {name: result for name, result in comparison.items() if result.failure}
    sampled = Comparison({n: r for n in comparison if (r := sampled.get(n, failed.get(n)))}, ())
    captions = {
        partial(
            result_plots.plot_errors, comparison
        ): "Each interval is for the value on new rows.",
        partial(result_plots.plot_differences, comparison): (
            "These intervals all hold at once, at 95%. Where one is grey it holds 0, and the data "
            "cannot tell the two models apart."
        ),
        partial(result_plots.plot_distributions, sampled): (
            f"The held-out rows' score in each round of {sampled[sampled.best].plan}. "
            "This spread is not an interval for the true value."
        ),
    }
    return [
        page.figure(draw, caption, height)
        for draw, caption in captions.items()
        if comparison.differences or draw.func is not result_plots.plot_differences
    ]


def _details(comparison: Comparison, bootstrap: Comparison | None) -> list[str]:
    parts = []
    if comparison.differences:
        parts.append(page.table("Every pair", tables.pairs_table(comparison)))
    if bootstrap:
        title = wording.comparison_title(bootstrap)
        parts.append(page.table(title, tables.estimates_table(bootstrap)))
    return parts


def _mistake_figures(comparison: Comparison) -> list[str]:
    best = comparison[comparison.best]
    if best.classes is None:
        return []
    caption = "Held-out rows, averaged over the repeats, and shaded by their share of the class."
    figures = [page.figure(partial(result_plots.plot_confusion, best), caption)]
    hardest = best.class_rates["error"].idxmax()
    which = f"{hardest} is the class that {best.name} misses most often."
    if any(result.scores for result in comparison.values()):
        caption = f"From the held-out scores of all folds together. {which}"
        figures.append(page.figure(partial(result_plots.plot_roc, comparison, hardest), caption))
    if any(result.scores and result.scores.are_posteriors for result in comparison.values()):
        caption = "The same fits, answering with the class of least expected cost at each ratio."
        figures.append(page.figure(partial(result_plots.plot_costs, comparison, hardest), caption))
    return figures


def _class_tables(comparison: Comparison, lines: ArrayLike | None) -> list[str]:
    best = comparison[comparison.best]
    if best.classes is None:
        return []
    parts = [page.table(f"Held-out rates of {best.name}", best.class_rates)]
    worst = best.worst_rows().drop(columns="loss").rename(columns=lambda n: n.replace("_", " "))
    if lines is not None:
        worst = worst.set_axis(np.asarray(lines)[worst.index]).rename_axis("line")
    return parts + [page.table(f"Rows that {best.name} gets wrong most", worst)] * (len(worst) > 0)


def _fitted_galleries(
    comparison: Comparison, data: Dataset, models: Mapping[str, BaseEstimator]
) -> list[str]:
    X, y = clone(data.encoder).fit_transform(data.frame), data.y
    caption = "The linear directions that best separate the classes."
    if X.shape[1] > len(X) / 5:
        caption += " With so many columns, these rows look further apart than new rows would."
    figures = [page.figure(partial(model_plots.plot_variates, X, y), caption)]
    for name, model in models.items():
        if hasattr(model, "hidden") and not comparison[name].failure:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                figures += _network_figures(name, clone(model).fit(X, y), X, y)
    return [page.gallery("Fits to all rows", figures)]


def _network_figures(name: str, model: BaseEstimator, X: ArrayLike, y: ArrayLike) -> list[str]:
    if not hasattr(model, "curves_"):
        return []
    captions = {
        partial(model_plots.plot_training, model): f"stopped by {model.stop_reason_}.",
        partial(model_plots.plot_error_histogram, model, X, y): "on its own training rows.",
        partial(model_plots.plot_network, model): "thicker links have larger weights.",
    }
    return [
        page.figure(draw, f"{name}: {text.replace('_', ' ')}") for draw, text in captions.items()
    ]
