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
    """Each model's estimate with its 95% interval, best first. One that is ruled out is faint."""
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
    """Each model's gap to the best, grey if the model could itself be the best."""
    if not (pairs := ranked_pairs(comparison)):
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
    """How the held-out measure varies over bootstrap samples, or over another plan's rounds."""
    drawn = [
        (place, result.name, result.distribution[np.isfinite(result.distribution)])
        for place, result in scored(results)
        if result.distribution is not None and np.isfinite(result.distribution).any()
    ]
    if not drawn:
        raise ValueError("this plan keeps no distribution")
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
    """A result's held-out answers, or those of a comparison's best model, for each true class."""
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
    """ROC curves of one class, by default the positive one, against the rest.

    A curve pools the scores of all the fits, so its area is not the AUC, which is found in each.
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
    """Expected cost when missing one class, by default the positive, costs more or less than 1."""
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
