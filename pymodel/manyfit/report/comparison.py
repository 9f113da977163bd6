"""The page of a result or a comparison: the conclusion first, then its evidence and methods."""

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning

from manyfit.analyses.stability import Stability
from manyfit.base.measures import MEASURES
from manyfit.base.text import counted
from manyfit.display import tables
from manyfit.display.measures import measures_by_model, measures_table
from manyfit.evaluation import Comparison, Result, wording
from manyfit.files import Dataset
from manyfit.report import models as model_plots
from manyfit.report import page, predictions, refits
from manyfit.report import results as result_plots
from manyfit.report.methods import methods_paragraph

_WIDEST_TABLE = 4  # columns of estimates with their intervals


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
    stability: Stability | None = None,
    importance: pd.DataFrame | None = None,
    n_jobs: int | None = -1,
) -> None:
    """Write a result or a comparison as one self-contained HTML file.

    The report gives the conclusion first, then the pictures and tables behind it, and then a
    methods paragraph. :doc:`/docs/reports` lists its parts.

    Parameters
    ----------
    results : Result or Comparison
        The output of `manyfit.evaluate`, `manyfit.validate` or `manyfit.compare`. For ROC,
        calibration and decision curves, it must have kept its posteriors.
    path : path
        The file to write.
    bootstrap : Comparison, optional
        The same models under a `manyfit.Bootstrap` plan, whose estimates are shown alongside.
    data : Dataset, optional
        The table, from `manyfit.files.read_table`. It adds the audit and the canonical variates.
    models : dict, optional
        The models by name. With ``data``, each network is drawn, and the best model is refitted for
        its stability and importance, unless you give one of those.
    descriptions : dict, optional
        A phrase for each model's name, for the methods paragraph.
    audit : sequence of (str, str), optional
        Headings and sentences that describe the data, in place of the audit of ``data``.
    command : str, optional
        A command that repeats the run, to show at the end.
    lines : array-like of shape (n_rows,), optional
        Each row's line in its file, by which the worst rows are listed. ``data`` supplies it too.
    stability : Stability, optional
        The output of `manyfit.stability`, to include.
    importance : DataFrame, optional
        The output of `manyfit.importance`, to include.
    n_jobs : int, default=-1
        The number of cores for any refits; -1 means all of them.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> from manyfit import report
    >>> models = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}
    >>> report.write_report(mf.compare(models, X, y), "iris.html")
    """
    comparison = result_plots.as_comparison(results)
    best, left_out = comparison[comparison.best], list[str]()
    audit = data.audit.entries() if audit is None and data else audit
    if data and models and best.name in models and stability is None and importance is None:
        stability, importance, left_out = refits.refit_best(best, models[best.name], data, n_jobs)
    refitted = [*refits.refit_section(stability, importance), *_paragraphs(left_out)]
    further = [*_curve_methods(best), *refits.refit_methods(stability, importance)]
    parts = [
        *_lead(comparison, bootstrap),
        *_ranking(comparison, bootstrap),
        page.gallery("How good are the predictions?", _prediction_figures(comparison)),
        page.element("h2", "How stable is the model, and what does it rely on?") * any(refitted),
        *refitted,
        page.gallery(
            "Where are the mistakes?",
            [
                *_mistake_figures(comparison),
                *_class_tables(comparison, data.lines if data and lines is None else lines),
            ],
        ),
        *(_fitted_galleries(comparison, data, models or {}) if data else ()),
        page.element("h2", "Data") + page.entries(audit) if audit else "",
        *page.closing(
            methods_paragraph(comparison, bootstrap, data, descriptions or {}, further), command
        ),
    ]
    source = f" on {os.path.basename(data.audit.source)}" if data else ""
    kind = "Evaluation" if best.refitted else "Validation"
    subject = "Comparison of models" if len(comparison) > 1 else f"{kind} of {best.name}"
    page.write_page(path, subject + source, parts)


def _paragraphs(texts: Sequence[str]) -> list[str]:
    return [page.element("p", text) for text in texts]


def _lead(comparison: Comparison, bootstrap: Comparison | None) -> list[str]:
    """The conclusion, what it rests on, its numbers, and anything that was not ordinary."""
    best = comparison[comparison.best]
    basis = f"From {counted(len(best.y), 'row' if best.refitted else 'new row')}"
    if best.units is not None:
        basis += f" in {counted(int(best.units.max()) + 1, 'independent group')}"
    if best.positive is not None:
        count = np.count_nonzero(best.y == best.place_of())
        basis += f", of which {count:,} are {best.positive}, the positive class"
    basis += (
        "."
        if best.threshold is None
        else f". A row is called positive if its predicted risk is at least {best.threshold}."
    )
    basis += " The model was scored as it was given." * (not best.refitted)
    title = wording.comparison_title(comparison)
    if len(comparison) > 1:
        found = [page.table(title, wording.comparison_table(comparison, bootstrap))]
        found += _every_measure(comparison) if len(best.by_measure) > 1 else []
    else:
        title = f"Measures by {best.plan}" if len(best.by_measure) > 1 else title
        found = [
            page.table(title, measures_table(best, bootstrap.get(best.name) if bootstrap else None))
        ]
    verdict = comparison.verdict if len(comparison) > 1 else best.verdict
    notes = wording.comparison_notes(comparison, bootstrap)
    return [
        page.element("p", verdict, "verdict"),
        page.element("p", basis),
        *found,
        *_paragraphs(notes),
    ]


def _every_measure(comparison: Comparison) -> list[str]:
    """Tables that fit the page's width, so that no model is hidden beyond its edge."""
    table = measures_by_model(comparison).rename_axis(columns="model")
    table = table.T if table.shape[1] > max(len(table), _WIDEST_TABLE) else table
    return [
        page.table(
            "Every measure, with its 95% interval" * (start == 0),
            table.iloc[:, start : start + _WIDEST_TABLE],
        )
        for start in range(0, table.shape[1], _WIDEST_TABLE)
    ]


def _ranking(comparison: Comparison, bootstrap: Comparison | None) -> list[str]:
    if not comparison[comparison.best].refitted:
        return []
    height, sampled = max(3.0, 1.2 + 0.45 * len(comparison)), bootstrap or comparison
    # A model that failed before the bootstrap keeps its place, and so the others their colours.
    failed = {name: result for name, result in comparison.items() if result.failure}
    sampled = Comparison({n: r for n in comparison if (r := sampled.get(n, failed.get(n)))}, ())
    caption = (
        f"How the score on held-out rows varies over {sampled[sampled.best].plan}. This spread is "
        "not a confidence interval for the true value."
    )
    spread = page.figure(partial(result_plots.plot_distributions, sampled), caption, height)
    details = page.folded(
        "More on the resamples", [*_details(comparison, bootstrap), page.figures([spread])]
    )
    if not comparison.differences:
        return [details]
    captions = {
        result_plots.plot_errors: (
            "Each interval is for the value on new rows. A faint model is ruled out as the best."
        ),
        result_plots.plot_differences: (
            "Each 95% interval is for a model's gap to whichever is truly the best. A grey "
            "interval includes 0, so that model could be the best."
        ),
    }
    figures = [
        page.figure(partial(draw, comparison), text, height) for draw, text in captions.items()
    ]
    return [page.gallery("How sure is the ranking?", figures), details]


def _has_risks(result: Result) -> bool:
    return bool(result.scores and result.scores.are_posteriors)


def _subject(best: Result) -> tuple[Hashable, str]:
    """The class that the curves are about and, if nothing else says so, why it is that one."""
    if best.classes is None or best.positive is not None or len(best.classes) == 2:
        return None, ""
    hardest = best.class_rates["error"].idxmax()
    return hardest, f" {hardest} is the class that {best.name} misses most often."


def _prediction_figures(comparison: Comparison) -> list[str]:
    best, figures = comparison[comparison.best], []
    positive, why = _subject(best)
    if _has_risks(best) or best.predictions is not None:
        caption = "Where the curve is above the diagonal, the model predicts too low."
        caption += (
            " The bars at the bottom are a histogram of the predicted risks." * _has_risks(best)
            + why
        )
        figures.append(
            page.figure(partial(predictions.plot_calibration, comparison, positive), caption)
        )
    if any(result.scores for result in comparison.values()):
        draw = partial(result_plots.plot_roc, comparison, positive)
        figures.append(page.figure(draw, _roc_caption(best) + why))
    if any(map(_has_risks, comparison.values())):
        caption = (
            "Net benefit is the share of true positives, minus the share of false positives "
            "times the odds of the threshold. A model is worth acting on where its curve is "
            "above those for treating all and treating none."
        )
        figures.append(
            page.figure(partial(predictions.plot_decisions, comparison, positive), caption)
        )
        caption = (
            "The expected cost if each row is given its class of least expected cost, as missing "
            "this class becomes more costly. Nothing is refitted."
        )
        figures.append(page.figure(partial(result_plots.plot_costs, comparison, positive), caption))
    return figures


def _roc_caption(best: Result) -> str:
    reasons = ["computed within each fit's own held-out rows"] * (best.fits.total > 1)
    reasons += ["averaged over the classes"] * (best.classes is not None and len(best.classes) > 2)
    caption = "One class against the rest, at every threshold."
    if best.fits.total > 1:
        caption += " The curve pools the held-out scores of all the fits."
    if reasons and any(MEASURES[name].ranks_rows for name in best.table.index):
        caption += (
            f" The AUC above can differ from its area, since that is {' and '.join(reasons)}."
        )
    return caption


def _curve_methods(best: Result) -> list[str]:
    curve = (
        "The calibration curve is a regression on a restricted cubic spline of the predictions, "
        "with a pointwise band from the sandwich estimator."
    )
    decisions = "Net benefit follows Vickers and Elkin (2006)."
    return [curve, decisions] if _has_risks(best) else [curve] * (best.predictions is not None)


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
    rows = "Held-out rows, averaged over the repeats and" if best.refitted else "The new rows,"
    caption = f"{rows} shaded by their share of the class."
    return [page.figure(partial(result_plots.plot_confusion, best), caption)]


def _class_tables(comparison: Comparison, lines: ArrayLike | None) -> list[str]:
    best = comparison[comparison.best]
    if best.classes is None:
        return []
    rates = best.class_rates
    rates = rates if rates["rejected"].any() else rates.drop(columns="rejected")
    parts = [page.table(f"Rates of {best.name} in each class", rates)]
    worst = best.worst_rows().drop(columns="loss").rename(columns=lambda n: n.replace("_", " "))
    worst = worst[worst["wrong"] > 0]
    worst = worst if best.refitted else worst.drop(columns=["wrong", "held out"])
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
    figures = []
    if data.audit.classes:
        figures.append(page.figure(partial(model_plots.plot_variates, X, y), caption))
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
