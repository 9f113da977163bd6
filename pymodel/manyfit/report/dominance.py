"""The picture and the page of a dominance analysis."""

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from manyfit import __version__
from manyfit.base.text import counted
from manyfit.display.tables import dominance_tables
from manyfit.report import page
from manyfit.report.style import prepared, shaded_matrix

if TYPE_CHECKING:
    from manyfit.analyses.dominance import Dominance


def plot_dominance(result: "Dominance", *, ax: Axes | None = None) -> Axes:
    """Draw each model's score on each data set, shaded by how often it matched the set's own.

    Parameters
    ----------
    result : Dominance
        The output of `manyfit.dominance`.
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
    >>> rng = np.random.default_rng(0)
    >>> few, many = rng.normal(size=(80, 3)), rng.normal(size=(640, 3))
    >>> sets = {"clinic": (few, few[:, 0] > 0), "registry": (many, many[:, 1] > 0)}
    >>> found = mf.dominance(sets, mf.LinearDiscriminant())
    >>> from manyfit import report
    >>> ax = report.plot_dominance(found)
    """
    ax = prepared(ax, f"Dominance: mean {result.measure}, and matches")
    scores, matches = result.scores.to_numpy(), result.matches.to_numpy()
    texts = [
        [f"{score:z.3f}\n{match:.0%} match" for score, match in zip(*row, strict=True)]
        for row in zip(scores, matches, strict=True)
    ]
    shaded_matrix(ax, matches, texts, list(result.scores.index), list(result.scores.columns))
    ax.set(xlabel="tested on", ylabel="trained on")
    return ax


def write_dominance_report(
    result: "Dominance",
    path: str | os.PathLike[str],
    *,
    audit: Sequence[tuple[str, str]] = (),
    command: str | None = None,
) -> None:
    """Write a dominance analysis as one self-contained HTML file.

    Parameters
    ----------
    result : Dominance
        The output of `manyfit.dominance`.
    path : path
        The file to write.
    audit : sequence of (str, str), default=()
        Headings and sentences that describe the data, such as those of
        `manyfit.files.Audit.entries`.
    command : str, optional
        A command that repeats the run, to show at the end.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> few, many = rng.normal(size=(80, 3)), rng.normal(size=(640, 3))
    >>> sets = {"clinic": (few, few[:, 0] > 0), "registry": (many, many[:, 1] > 0)}
    >>> found = mf.dominance(sets, mf.LinearDiscriminant())
    >>> from manyfit import report
    >>> report.write_dominance_report(found, "dominance.html")
    """
    caption = "A darker cell matched the set's own model in more of the repeats."
    methods = (
        "One model was trained on each data set and one on their union, and each was tested on "
        f"every set ({result.measure}; {counted(result.repeats, 'repeat')}, seed {result.seed}). "
        "A set is recessive if the union's model does worse on it than its own model, and dominant "
        "if the union's does as well on it while another set is recessive (after Iskandarani "
        f"2015). Computed with manyfit {__version__}."
    )
    parts = [
        page.element("p", result.verdict, "verdict"),
        *(page.element("p", note) for note in result.notes),
        page.entries(audit),
        *(page.table(title, table) for title, table in dominance_tables(result).items()),
        page.gallery("Picture", [page.figure(partial(plot_dominance, result), caption)]),
        *page.closing(methods, command),
    ]
    page.write_page(path, "Dominance", parts)
