"""Pictures of results and comparisons. A model has the same colour in all of them."""

from collections.abc import Hashable, Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import PercentFormatter

from manyfit.base.measures import MEASURES
from manyfit.display.tables import ranked_pairs
from manyfit.evaluation import Comparison, Result
from manyfit.evaluation.wording import Scale
from manyfit.report.style import (
    FAINT,
    GREY,
    colour,
    legend,
    line_style,
    literal,
    prepared,
    shaded_matrix,
)

Results = Comparison | Result


def as_comparison(results: Results) -> Comparison:
    if not isinstance(results, Results):
        raise TypeError(
            "this needs the output of evaluate, validate or compare, "
            f"not a {type(results).__name__}"
        )
    return Comparison({results.name: results}, ()) if isinstance(results, Result) else results


def scored(results: Results) -> Iterator[tuple[int, Result]]:
    """The results that have an estimate, best first, each with its place as given."""
    comparison = as_comparison(results)
    places = {name: place for place, name in enumerate(comparison)}
    return ((places[n], comparison[n]) for n in comparison.ranking if not comparison[n].failure)


def label_measure(axis: Axis, name: str, prefix: str = "") -> None:
    axis.set_label_text(prefix + literal(MEASURES[name].title))
    if MEASURES[name].style.endswith("%"):
        axis.set_major_formatter(PercentFormatter(1))


def label_rows(ax: Axes, labels: list[str]) -> None:
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.7)
    ax.tick_params(axis="y", which="both", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x", color="#E8E8E8")
    ax.set_axisbelow(True)


def draw_interval(
    ax: Axes, row: int, low: float, value: float, high: float, ink: str, text: str = ""
) -> None:
    ax.plot([low, high], [row, row], color=ink, linewidth=2.5, solid_capstyle="butt")
    ax.plot([value], [row], "o", color=ink, markersize=7, markeredgecolor="white", clip_on=False)
    paper = {"facecolor": "white", "linewidth": 0, "pad": 0}
    if not text:
        return
    ax.annotate(
        text,
        (value, row),
        (0, 6),
        textcoords="offset points",
        ha="center",
        size="small",
        bbox=paper,
    )


def plot_errors(results: Results, *, ax: Axes | None = None) -> Axes:
    """Draw each model's estimate with its 95% interval, best first.

    A model that is ruled out as the best is faint. The winner's estimate is drawn a second time,
    corrected for its having been chosen. To judge whether two models differ, use
    `plot_differences`: these intervals can overlap even when they do.

    Parameters
    ----------
    results : Result or Comparison
        The output of `manyfit.evaluate`, `manyfit.validate` or `manyfit.compare`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> from manyfit import report
    >>> models = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}
    >>> ax = report.plot_errors(mf.compare(models, X, y))
    >>> ax.figure.savefig("errors.png")
    """
    ax, found = prepared(ax, "Estimates with 95% intervals"), list(scored(results))
    comparison = as_comparison(results)
    contenders = set(comparison.contenders)
    for row, (place, result) in enumerate(found):
        low, high = result.interval
        text = Scale(comparison).value(result.error)
        draw_interval(ax, row, low, result.error, high, colour(place), text)
        for line in ax.lines[-2:]:
            line.set_alpha(1 if result.name in contenders else 0.35)
    if selected := comparison.selected:
        ax.plot(selected.interval, [0.35] * 2, color="black", linewidth=0.8)
        ax.plot([selected.error], [0.35], "D", color="black", markerfacecolor="white", ms=5)
        ax.set_yticks([0.35], ["corrected for choice"], minor=True, size="x-small", style="italic")
    label_rows(ax, [literal(result.name) for _, result in found])
    label_measure(ax.xaxis, results.measure)
    return ax


def plot_differences(comparison: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw each model's gap to the best, with its 95% interval.

    The interval is grey if it includes 0, which means that the model could itself be the best.

    Parameters
    ----------
    comparison : Comparison
        The output of `manyfit.compare`, with at least two models that have estimates.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> from manyfit import report
    >>> models = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}
    >>> ax = report.plot_differences(mf.compare(models, X, y))
    """
    if not (pairs := ranked_pairs(as_comparison(comparison))):
        raise ValueError("differences need two models with estimates")
    ax = prepared(ax, "Paired differences from the best")
    ax.axvline(0, color="black", linewidth=0.8)
    for row, gap in enumerate(pairs):
        text = Scale(comparison).value(gap.difference, "+")
        ink = "black" if gap.is_clear else FAINT
        draw_interval(ax, row, gap.low, gap.difference, gap.high, ink, text)
    label_rows(ax, [" \u2212 ".join(map(literal, pair[:2])) for pair in pairs])
    label_measure(ax.xaxis, comparison.measure, "difference in ")
    return ax


def plot_distributions(results: Results, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of each model's held-out measure over the resamples.

    There is one value for each bootstrap sample, holdout split or repeat of the folds. Their spread
    is not a confidence interval.

    Parameters
    ----------
    results : Result or Comparison
        The output of `manyfit.evaluate` or `manyfit.compare`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> from manyfit import report
    >>> models = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}
    >>> ax = report.plot_distributions(mf.compare(models, X, y, mf.Bootstrap(500)))
    """
    drawn = [
        (place, result.name, result.distribution[np.isfinite(result.distribution)])
        for place, result in scored(results)
        if result.distribution is not None and np.isfinite(result.distribution).any()
    ]
    if not drawn:
        raise ValueError(
            "this plan keeps no distribution of the measure over resamples; use KFold or Bootstrap"
        )
    ax = prepared(ax, "Spread over resamples")
    edges = np.histogram_bin_edges(np.concatenate([values for *_, values in drawn]), 24)
    for row, (place, _, values) in enumerate(drawn):
        counts, _ = np.histogram(values, edges)
        floor = row + 0.35
        top = floor - 0.85 * counts / counts.max()
        ax.stairs(top, edges, baseline=floor, fill=True, color=colour(place), alpha=0.8)
    label_rows(ax, [literal(name) for _, name, _ in drawn])
    label_measure(ax.xaxis, results.measure, "held-out ")
    return ax


def plot_confusion(results: Results, *, ax: Axes | None = None) -> Axes:
    """Draw the confusion matrix of the held-out predictions.

    Each cell is shaded by its share of the true class.

    Parameters
    ----------
    results : Result or Comparison
        A classifier's result, or a comparison for its best model.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> from manyfit import report
    >>> ax = report.plot_confusion(mf.evaluate(mf.LinearDiscriminant(), X, y))
    """
    _, result = next(scored(results))
    counts, rates = result.confusion, result.class_rates
    ax = prepared(ax, f"Confusion matrix of {literal(result.name)}")
    texts = [[f"{count:,.1f}".removesuffix(".0") for count in row] for row in counts]
    shares = counts / np.maximum(rates["rows"].to_numpy(), 1)[:, None]
    shaded_matrix(ax, shares, texts, list(rates.index), list(rates.index))
    ax.set(xlabel="answer", ylabel="truth")
    return ax


def with_scores(results: Results, *, posteriors: bool) -> list[tuple[int, Result]]:
    kept = [
        (place, result)
        for place, result in scored(results)
        if result.scores is not None and (result.scores.are_posteriors or not posteriors)
    ]
    if not kept:
        raise ValueError("no posteriors were kept; evaluate or compare with posteriors=True")
    return kept


def class_name(result: Result, positive: Hashable) -> str:
    assert result.classes is not None
    return literal(result.classes[result.place_of(positive)])


def plot_roc(results: Results, positive: Hashable = None, *, ax: Axes | None = None) -> Axes:
    """Draw each model's ROC curve for one class against the rest.

    A curve pools the held-out scores of all the fits. Its area can therefore differ from the
    measure "auc", which is computed within each fit.

    Parameters
    ----------
    results : Result or Comparison
        The output of `manyfit.validate`, or of `manyfit.evaluate` or `manyfit.compare` with
        ``posteriors=True``.
    positive : class label, optional
        The class of interest. The default is the result's positive class, or else the last class in
        sorted order.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> from manyfit import report
    >>> models = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}
    >>> ax = report.plot_roc(mf.compare(models, X, y, posteriors=True), positive=1)
    """
    kept = with_scores(results, posteriors=False)
    ax = prepared(ax, f"ROC for {class_name(kept[0][1], positive)}")
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    lines, labels = [], []
    for place, result in kept:
        across, up, area = result.roc(positive)
        lines += ax.plot(across, up, line_style(place), color=colour(place))
        labels.append(f"{literal(result.name)} ({area:.3f})")
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    title = "area, all fits pooled" if kept[0][1].fits.total > 1 else "area"
    legend(ax, lines, labels, loc="lower right", title=title, title_fontsize="small")
    return ax


def plot_costs(results: Results, positive: Hashable = None, *, ax: Axes | None = None) -> Axes:
    """Draw each model's expected cost as missing one class grows more or less costly.

    Any other error costs 1. The values are those of `manyfit.Result.cost_sweep`.

    Parameters
    ----------
    results : Result or Comparison
        The output of `manyfit.validate`, or of `manyfit.evaluate` or `manyfit.compare` with
        ``posteriors=True``.
    positive : class label, optional
        The class of interest. The default is the result's positive class, or else the last class in
        sorted order.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> from manyfit import report
    >>> models = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}
    >>> ax = report.plot_costs(mf.compare(models, X, y, posteriors=True), positive=1)
    """
    kept = with_scores(results, posteriors=True)
    ax, lines = prepared(ax, "Loss against cost ratio"), []
    for place, result in kept:
        costs = result.cost_sweep(positive=positive)["cost"]
        lines += ax.plot(costs.index, costs, line_style(place), color=colour(place))
    ax.set_xscale("log", base=2)
    ax.set_xticks([1 / 16, 1 / 4, 1, 4, 16], ["1/16", "1/4", "1", "4", "16"])
    ax.set_xlabel(f"cost of missing {class_name(kept[0][1], positive)}; other mistakes cost 1")
    ax.set_ylabel("expected cost")
    ax.set_ylim(bottom=0)
    legend(ax, lines, [literal(result.name) for _, result in kept])
    return ax
