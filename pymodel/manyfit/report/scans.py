"""The pictures of a scan: a time course, and a matrix of generalisation over time."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from manyfit.base.batch import Flags, Floats
from manyfit.base.measures import MEASURES
from manyfit.base.validation import check_number
from manyfit.report.style import BLUE, GREY, RED, legend, literal, prepared

if TYPE_CHECKING:
    from manyfit.analyses.scan import Scan


def plot_time_course(
    found: "Scan", times: ArrayLike | None = None, *, level: float = 0.05, ax: Axes | None = None
) -> Axes:
    """Draw a scan's estimate at each time, with its 95% band and its significant spans.

    Parameters
    ----------
    found : Scan
        The output of `manyfit.scan`, with the places along one axis. If it was made with
        ``across=True``, the diagonal is drawn.
    times : array-like of shape (n_places,), optional
        The time of each place, in rising order. By default the places are numbered.
    level : float, default=0.05
        The significance level for the adjusted p-values.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> y = np.arange(80) % 2
    >>> X = np.random.default_rng(0).normal(size=(80, 6, 20))  # trials, channels, times
    >>> X[y == 1, :, 8:12] += 1
    >>> from manyfit import report
    >>> found = mf.scan(mf.LinearDiscriminant(), X, y, permutations=99)
    >>> ax = report.plot_time_course(found, times=np.arange(20) / 100)
    """
    at, edges = _axis(found, times, level)
    line = np.diagonal if found.across else np.asarray
    error, low, high = map(line, (found.error, *found.interval))
    measure = MEASURES[found.measure]
    ax = prepared(ax, f"Held-out {literal(measure.title)} at each place")
    shown: dict[str, Artist] = {"estimate": ax.plot(at, error, color=BLUE)[0]}
    shown["95% interval"] = ax.fill_between(at, low, high, color=BLUE, alpha=0.2, linewidth=0)
    if len(found.permuted):
        chance = line(found.permuted.mean(axis=0))
        shown["shuffled labels"] = ax.plot(at, chance, color=GREY, linestyle="--")[0]
    changes = np.flatnonzero(np.diff(line(found.p_adjusted <= level), prepend=False, append=False))
    for start, stop in edges[changes].reshape(-1, 2):
        span = ax.axvspan(start, stop, color=RED, alpha=0.15, linewidth=0, zorder=0)
        shown[f"adjusted p ≤ {level:g}"] = span
    if measure.style.endswith("%"):
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="place" if times is None else "time", ylabel=literal(measure.title))
    ax.set_xlim(edges[0], edges[-1])
    legend(ax, list(shown.values()), shown)
    return ax


def plot_generalisation(
    found: "Scan", times: ArrayLike | None = None, *, level: float = 0.05, ax: Axes | None = None
) -> Axes:
    """Draw how well the fit from each time predicts at every other time.

    Red is better than the mean under shuffled labels, and blue is worse. The significant cells are
    outlined.

    Parameters
    ----------
    found : Scan
        The output of `manyfit.scan` with ``across=True``, with the places along one axis.
    times : array-like of shape (n_places,), optional
        The time of each place, in rising order. By default the places are numbered.
    level : float, default=0.05
        The significance level for the adjusted p-values.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> y = np.arange(80) % 2
    >>> X = np.random.default_rng(0).normal(size=(80, 6, 20))  # trials, channels, times
    >>> X[y == 1, :, 8:12] += 1
    >>> from manyfit import report
    >>> found = mf.scan(mf.LinearDiscriminant(), X, y, permutations=99, across=True)
    >>> ax = report.plot_generalisation(found)
    """
    if not found.across:
        raise ValueError("a generalisation matrix needs a scan with across=True")
    _, edges = _axis(found, times, level)
    measure = MEASURES[found.measure]
    ax = prepared(ax, f"Generalisation: held-out {literal(measure.title)}")
    centre = np.nanmean(found.permuted[:20]) if len(found.permuted) else np.nanmedian(found.error)
    colours = "RdBu_r" if measure.higher_is_better else "RdBu"
    mesh = ax.pcolormesh(edges, edges, found.error, cmap=colours, norm=CenteredNorm(float(centre)))
    ax.figure.colorbar(mesh, ax=ax, label=literal(measure.title))
    ax.add_collection(LineCollection(_outline(found.p_adjusted <= level, edges), colors="black"))
    ax.set(xlabel="tested at", ylabel="trained at", aspect="equal")
    return ax


def _axis(found: "Scan", times: ArrayLike | None, level: float) -> tuple[Floats, Floats]:
    """Each place's position, and the edges between the places."""
    check_number("level", level, 0, 1)
    if found.error.ndim != 1 + found.across:
        raise ValueError(f"the places must lie along one axis, but have shape {found.error.shape}")
    count = len(found.error)
    at = np.asarray(np.arange(count) if times is None else times, np.float64)
    if at.shape != (count,) or not (np.diff(at) > 0).all():
        raise ValueError(f"times must be {count} rising numbers, one for each place")
    around = np.pad(at, 1, "reflect", reflect_type="odd") if count > 1 else at + np.arange(-1, 2)
    return at, (around[1:] + around[:-1]) / 2


def _outline(inside: Flags, edges: Floats) -> list[list[tuple[float, float]]]:
    """The sides of the cells that part the inside from the outside."""
    rows, columns = (np.diff(inside, axis=axis, prepend=False, append=False) for axis in (0, 1))
    level = [[(edges[j], edges[i]), (edges[j + 1], edges[i])] for i, j in np.argwhere(rows)]
    upright = [[(edges[j], edges[i]), (edges[j], edges[i + 1])] for i, j in np.argwhere(columns)]
    return level + upright
