"""Pictures of one fitted model. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

import manyfit as mf
from manyfit.base.batch import Values
from manyfit.base.text import counted
from manyfit.report.style import (
    BLUE,
    GREY,
    RED,
    colour,
    legend,
    line_style,
    literal,
    marker,
    prepared,
)

_MOST_POINTS = 3000
_MOST_CLASSES = 12
_MOST_INPUTS = 30


def plot_variates(
    X: ArrayLike, y: ArrayLike, *, model: BaseEstimator | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the rows on the first two canonical variates, the directions that separate classes.

    With two classes there is one variate, which is drawn as a histogram. Of a long table, 3,000
    random rows are shown.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_columns)
        The table of numbers, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class.
    model : LinearDiscriminant, optional
        A fitted model whose variates to use. By default one is fitted to ``X`` and ``y``.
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
    >>> ax = report.plot_variates(X, y)
    """
    ax = prepared(ax, "Canonical variates")
    model = mf.LinearDiscriminant().fit(X, y) if model is None else model
    scores, labels = np.asarray(model.transform(X)), np.asarray(y)
    if not scores.shape[1]:
        raise ValueError("the class means coincide, so there is no canonical variate")
    shown = np.random.default_rng(0).permutation(len(labels)) < _MOST_POINTS
    edges = np.histogram_bin_edges(scores[:, 0], 30).tolist()
    handles: list[Artist] = []
    for place, label in enumerate(model.classes_):
        members = labels == label
        if scores.shape[1] == 1:
            counts, _ = np.histogram(scores[members, 0], edges)
            handles.append(ax.stairs(counts, edges, fill=True, alpha=0.55, color=colour(place)))
        else:
            across, up = scores[members & shown, :2].T
            look: dict[str, Any] = {"color": colour(place), "marker": marker(place)}
            handles.append(ax.scatter(across, up, s=16, alpha=0.7, linewidths=0, **look))
    shares = model.explained_variance_ratio_
    names = [f"variate {k + 1} ({share:.0%} of the separation)" for k, share in enumerate(shares)]
    ax.set(xlabel=names[0], ylabel=names[1] if len(names) > 1 else "rows")
    if len(handles) <= _MOST_CLASSES:
        legend(ax, handles, map(literal, model.classes_), loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_training(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """Draw a network's training, validation and test loss at each epoch.

    Parameters
    ----------
    model : NeuralClassifier or NeuralRegressor
        A fitted network.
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
    >>> network = mf.NeuralClassifier(hidden=3, random_state=0).fit(X, y)
    >>> ax = report.plot_training(network)
    """
    _check_network(model)
    ax = prepared(ax, "Training curves")
    for place, (name, losses) in enumerate(model.curves_.items()):
        ax.plot(losses, line_style(place), color=colour(place), label=name)
    if "validation" in model.curves_:
        ax.axvline(model.best_epoch_, color=GREY, linewidth=0.8, label="weights kept")
    least = min(losses.min() for losses in model.curves_.values())
    ax.set(xlabel="epoch", ylabel="loss", yscale="log" if least > 0 else "linear")
    ax.locator_params(axis="x", integer=True)
    legend(ax, *ax.get_legend_handles_labels())
    return ax


def plot_error_histogram(
    model: BaseEstimator, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None
) -> Axes:
    """Draw a histogram of the targets minus a fitted model's outputs.

    A classifier has an output for each row and class, its probability, whose target is 0 or 1.

    Parameters
    ----------
    model : estimator
        A fitted regressor, or a fitted classifier that has ``predict_proba``.
    X : array-like of shape (n_rows, n_columns)
        The table, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class, or its numeric target for a regressor.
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
    >>> ax = report.plot_error_histogram(mf.LinearDiscriminant().fit(X, y), X, y)
    """
    ax = prepared(ax, "Error histogram")
    if hasattr(model, "classes_"):
        errors = (np.asarray(y)[:, None] == model.classes_) - model.predict_proba(X)
        ax.hist(errors.ravel(), bins=21, range=(-1.05, 1.05), color=BLUE, rwidth=0.9, log=True)
        ax.set_ylim(bottom=0.7)
    else:
        ax.hist(np.ravel(y) - np.ravel(model.predict(X)), bins=21, color=BLUE, rwidth=0.9)
    ax.set(xlabel="target minus output", ylabel="outputs")
    return ax


def plot_network(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """Draw a network's links, thicker for larger weights, leaving out those that were pruned.

    The weights are those on standardised inputs. Of more than 30 inputs, the strongest are shown.

    Parameters
    ----------
    model : NeuralClassifier or NeuralRegressor
        A fitted network.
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
    >>> network = mf.NeuralClassifier(hidden=3, random_state=0).fit(X, y)
    >>> ax = report.plot_network(network)
    """
    _check_network(model)
    layers = _standardised_layers(model)
    kept, total = sum(map(np.count_nonzero, layers)), sum(layer.size for layer in layers)
    ax = prepared(ax, f"Network: {kept:,} of {counted(total, 'weight')} in use")
    names = _input_names(model, len(layers[0]))
    shown = np.sort(np.argsort(-np.abs(layers[0]).sum(axis=1), kind="stable")[:_MOST_INPUTS])
    if len(shown) < len(names):
        ax.set_ylabel(f"the {len(shown)} strongest of {len(names):,} inputs")
    layers[0] = layers[0][shown]
    heights = [1 - (np.arange(n) + 0.5) / n for n in [len(shown), *(w.shape[1] for w in layers)]]
    for depth, weights in enumerate(layers):
        _draw_links(ax, depth, weights, heights[depth], heights[depth + 1])
    linked = [*(weights.any(axis=1) for weights in layers), layers[-1].any(axis=0)]
    for depth, (units, live) in enumerate(zip(heights, linked, strict=True)):
        fill = np.where(live, "#333333", "white")
        ax.scatter(np.full(len(units), depth), units, 30, fill, edgecolors=GREY, zorder=3)
    size = "small" if len(shown) <= 18 else "x-small"
    ax.set_yticks(heights[0], [literal(names[place]) for place in shown], fontsize=size)
    classes = getattr(model, "classes_", [])[-len(heights[-1]) :]
    for label, height in zip(classes, heights[-1], strict=False):
        ax.text(len(layers) + 0.06, height, literal(label), va="center", fontsize="small")
    ax.set(xticks=[], xlim=(-0.05, len(layers) + 0.05), ylim=(0, 1))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    signs = [Line2D([], [], color=BLUE), Line2D([], [], color=RED)]
    legend(
        ax, signs, ["positive", "negative"], loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2
    )
    return ax


def _check_network(model: BaseEstimator) -> None:
    if not hasattr(model, "curves_"):
        raise ValueError(
            f"this picture needs a fitted NeuralClassifier or NeuralRegressor, not {model!r}"
        )


def _standardised_layers(model: BaseEstimator) -> list[NDArray[np.float64]]:
    """The weights on scaled inputs, since a column's units would otherwise set its links' size."""
    first, *rest = model.coefs_
    gain = np.asarray(model.fits_.gain[0])[:, None]
    return [np.divide(first, gain, out=np.zeros_like(first), where=gain != 0), *rest]


def _input_names(model: BaseEstimator, count: int) -> list[Hashable]:
    names = list(getattr(model, "feature_names_in_", []))
    return names + [f"x{place}" for place in range(len(names), count)]


def _draw_links(ax: Axes, depth: int, weights: Values, left: Values, right: Values) -> None:
    sources, targets = np.nonzero(weights)
    values = weights[sources, targets]
    strength = np.abs(values) / np.abs(values).max(initial=1e-300)
    ends = [
        [(depth, left[i]), (depth + 1, right[j])] for i, j in zip(sources, targets, strict=True)
    ]
    colours = [
        (BLUE if v > 0 else RED, 0.25 + 0.7 * s) for v, s in zip(values, strength, strict=True)
    ]
    ax.add_collection(LineCollection(ends, colors=colours, linewidths=0.3 + 2.2 * strength))
