"""Pictures of one model's predictions: calibration, net benefit, instability and importance."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from manyfit.base.batch import Floats, Values
from manyfit.base.measures import MEASURES
from manyfit.base.text import counted
from manyfit.evaluation import Result
from manyfit.report.results import (
    Results,
    class_name,
    draw_interval,
    label_measure,
    label_rows,
    scored,
    with_scores,
)
from manyfit.report.style import (
    BLUE,
    FAINT,
    GREY,
    RED,
    colour,
    legend,
    line_style,
    literal,
    prepared,
)

if TYPE_CHECKING:
    from manyfit.analyses.stability import Stability

MOST_COLUMNS = 15
_MOST_POINTS = 4000
_BINS, _LEAST_IN_BIN = 10, 10


def plot_calibration(
    results: Results, positive: Hashable = None, *, ax: Axes | None = None
) -> Axes:
    """Draw observed against predicted values, as a smooth curve with a 95% band.

    Where the curve lies above the diagonal, the model predicts too low. It works for classifiers
    and regressors. Of a comparison, it shows the best model.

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
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)  # Class 0 is malignant.
    >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, positive=0, posteriors=True)
    >>> from manyfit import report
    >>> ax = report.plot_calibration(result)
    """
    place, result = next(scored(results))
    curve, ink = result.calibration(positive), colour(place)
    about = "" if result.classes is None else f" for {class_name(result, positive)}"
    ax = prepared(ax, f"Calibration of {literal(result.name)}{about}")
    (line,) = ax.plot(curve["predicted"], curve["observed"], color=ink)
    ax.fill_between(curve["predicted"], curve["low"], curve["high"], color=ink, alpha=0.2, lw=0)
    predicted, truth, weights = _by_row(result, positive)
    ideal = _diagonal(ax, predicted.mean())
    if result.classes is None:
        shown = np.random.default_rng(0).permutation(len(truth))[:_MOST_POINTS]
        dots = ax.scatter(
            predicted[shown], truth[shown], 8, GREY, alpha=0.4, linewidths=0, zorder=0
        )
        ax.set(xlabel="predicted", ylabel="observed")
        points = "rows"
    else:
        edges = np.quantile(
            predicted, np.linspace(0, 1, np.clip(len(truth) // _LEAST_IN_BIN, 2, _BINS) + 1)
        )
        group = np.unique(np.searchsorted(edges[1:-1], predicted), return_inverse=True)[1]
        across, up = (
            np.bincount(group, weights * v) / np.bincount(group, weights)
            for v in (predicted, truth)
        )
        dots = ax.scatter(across, up, 16, "black", linewidths=0, zorder=3, clip_on=False)
        counts, edges = np.histogram(predicted, 50, (0, 1))
        ax.stairs(0.1 * counts / counts.max() - 0.12, edges, baseline=-0.12, fill=True, color=FAINT)
        ax.set(xlim=(0, 1), ylim=(-0.12, 1.02), yticks=np.linspace(0, 1, 6))
        ax.set(xlabel="predicted risk", ylabel="observed share")
        points = "rows, grouped by risk"
    handles = [line, Patch(color=ink, alpha=0.2, lw=0), dots, ideal]
    legend(ax, handles, ["smooth curve", "95% band", points, "ideal"], loc="upper left")
    return ax


def _by_row(result: Result, positive: Hashable) -> tuple[Floats, Values, Floats]:
    """The mean held-out prediction, the truth and the weight of each row that counts."""
    predicted, truth, weights = result.predictions, result.y, result.sweep_weights
    if result.classes is not None:
        place = result.place_of(positive)
        predicted, truth = result.posteriors[:, place], truth == place
    weights = result.row_weights if weights is None else weights
    assert predicted is not None
    assert weights is not None
    known = ~np.isnan(predicted) & (weights > 0)
    return predicted[known], truth[known], weights[known]


def _diagonal(ax: Axes, through: float) -> Line2D:
    return ax.axline((through, through), slope=1, color="black", linewidth=0.7, linestyle=":")


def plot_decisions(results: Results, positive: Hashable = None, *, ax: Axes | None = None) -> Axes:
    """Draw decision curves: each model's net benefit at every threshold of risk.

    A model is worth acting on where its curve is above those for treating all and treating none.
    The values are those of `manyfit.Result.net_benefit`.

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
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)  # Class 0 is malignant.
    >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, positive=0, posteriors=True)
    >>> from manyfit import report
    >>> ax = report.plot_decisions(result)
    """
    kept = with_scores(results, posteriors=True)
    ax, lines = prepared(ax, f"Decision curve for {class_name(kept[0][1], positive)}"), []
    for place, result in kept:
        curve = result.net_benefit(positive=positive)
        lines += ax.plot(curve["net_benefit"], line_style(place), color=colour(place))
    lines += ax.plot(curve["treat_all"], color=GREY, linewidth=0.9)
    lines.append(ax.axhline(0, color="black", linewidth=0.9))
    most = max(float(curve.max(axis=None)), 0.01)
    ax.set(xlim=(0, 1), ylim=(-0.15 * most, 1.1 * most))
    ax.set(xlabel="threshold risk", ylabel="net benefit")
    names = [literal(result.name) for _, result in kept]
    legend(ax, lines, [*names, "treat all", "treat none"], loc="best")
    return ax


def plot_instability(
    stability: "Stability", positive: Hashable = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the bootstrap refits' predictions for each row against the original model's.

    This is the instability plot of Riley and Collins (2023). The dashed lines enclose 95% of the
    refits, and are close to the diagonal if the model is stable.

    Parameters
    ----------
    stability : Stability
        The output of `manyfit.stability`.
    positive : class label, optional
        The class whose probability is drawn. The default is that of ``stability.table``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)  # Class 0 is malignant.
    >>> from manyfit import report
    >>> found = mf.stability(mf.LinearDiscriminant(), X[:, :5], y, replicates=100)
    >>> ax = report.plot_instability(found, positive=0)
    """
    ax = prepared(ax, f"Instability of {literal(stability.name)}")
    original, others = stability.values(positive)
    replicate, row = np.divmod(
        np.random.default_rng(0).choice(others.size, min(others.size, _MOST_POINTS), replace=False),
        len(original),
    )
    ax.scatter(original[row], others[replicate, row], 5, BLUE, alpha=0.25, linewidths=0)
    across, ends = _smoothed(original, np.quantile(others, [0.025, 0.975], axis=0))
    if stability.classes is not None:
        ends = ends.clip(0, 1)
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    bounds = ax.plot(across, ends.T, color=RED, linestyle="--", linewidth=1.2)
    labels = [f"95% of {counted(len(others), 'refit')}", "no change"]
    legend(ax, [bounds[0], _diagonal(ax, original.mean())], labels, loc="upper left")
    positive, what = stability.positive if positive is None else positive, "prediction"
    if (classes := stability.classes) is not None:
        label = classes[-1] if positive is None else positive
        what = (
            "top probability"
            if positive is None and len(classes) > 2
            else f"risk of {literal(label)}"
        )
    ax.set(xlabel=f"{what} from the fit on all rows", ylabel="from a bootstrap refit")
    return ax


def _smoothed(original: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """The rows' percentiles (2, n) along a grid, by a kernel. NaN where no row is near."""
    grid, width = np.linspace(original.min(), original.max(), 60), np.ptp(original) / 20 or 1.0
    smooth = np.full((2, len(grid)), np.nan)
    for place, value in enumerate(grid):
        distance = (original - value) / width
        if abs(distance).min() < 1:
            weights = np.exp(-(distance**2) / 2)
            smooth[:, place] = value + (ends - original) @ weights / weights.sum()
    return grid, smooth


def plot_selection(stability: "Stability", *, ax: Axes | None = None) -> Axes:
    """Draw the share of bootstrap refits that select each column.

    Of more than 15 columns, it shows those that are selected most often.

    Parameters
    ----------
    stability : Stability
        The output of `manyfit.stability`, for a model that selects columns.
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
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> from manyfit import report
    >>> from sklearn.pipeline import make_pipeline
    >>> model = make_pipeline(mf.StepwiseSelector(), mf.LinearDiscriminant())
    >>> ax = report.plot_selection(mf.stability(model, X, y, replicates=100))
    """
    shares = pd.Series(stability.selected.mean(axis=0), list(stability.columns))
    ax = prepared(ax, f"Selected columns{_out_of(len(shares))}")
    shares = shares.sort_values(ascending=False, kind="stable")[:MOST_COLUMNS]
    ax.barh(range(len(shares)), 100 * shares, 0.6, color=BLUE)
    label_rows(ax, list(map(literal, shares.index)))
    ax.set(xlim=(0, 100), xlabel="% of bootstrap refits")
    return ax


def plot_importance(importance: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the loss from leaving out each column, largest first.

    An interval is grey if it includes 0. Of more than 15 columns, it shows the most important.

    Parameters
    ----------
    importance : DataFrame
        The output of `manyfit.importance`.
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
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> from manyfit import report
    >>> ax = report.plot_importance(mf.importance(mf.LinearDiscriminant(), X, y, measure="brier"))
    """
    ax = prepared(ax, f"Loss without each column{_out_of(len(importance))}")
    rows = importance.dropna().sort_values("estimate", ascending=False, kind="stable")[
        :MOST_COLUMNS
    ]
    ax.axvline(0, color="black", linewidth=0.8)
    for row, (estimate, low, high) in enumerate(rows[["estimate", "low", "high"]].to_numpy()):
        draw_interval(ax, row, low, estimate, high, BLUE if low > 0 or high < 0 else FAINT)
    label_rows(ax, list(map(literal, rows.index)))
    if name := importance.attrs.get("measure"):
        label_measure(ax.xaxis, name, "fall in " if MEASURES[name].higher_is_better else "rise in ")
    return ax


def _out_of(columns: int) -> str:
    return f": top {MOST_COLUMNS} of {columns:,}" * (columns > MOST_COLUMNS)
