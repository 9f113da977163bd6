"""What the pictures share: axes, colours, and labels that are never read as mathematics."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from manyfit.base.text import visible

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_MARKERS = "os^Dv"
_LINES = ("-", "--", ":", "-.")
_LONGEST_LABEL = 28
_MOST_WRITTEN = 12  # rows or columns of a matrix whose cells still have room for numbers

BLUE, RED, GREY, FAINT = _COLOURS[0], _COLOURS[1], "#777777", "#A0A0A0"


class _RoomyTicks(MaxNLocator):
    """As many ticks as their labels have room for, where matplotlib assumes short labels."""

    def __init__(self) -> None:
        super().__init__(steps=[1, 2, 5, 10])

    def __call__(self) -> Sequence[float]:
        assert isinstance(self.axis, Axis)
        (low, high), room = sorted(self.axis.get_view_interval()), 3 * self.axis.get_tick_space()
        for bins in range(8, 0, -1):
            self.set_params(nbins=bins)
            ticks = self.tick_values(low, high)
            widest = max(map(len, self.axis.get_major_formatter().format_ticks(list(ticks))))
            if (0.65 * widest + 1) * (high - low) <= room * (ticks[1] - ticks[0]):
                break
        return ticks


def prepared(ax: Axes | None, title: str) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(6, 4), layout="constrained")
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.spines[["top", "right"]].set_visible(False)
    if ax.get_xscale() == "linear":
        ax.xaxis.set_major_locator(_RoomyTicks())
    return ax


def literal(value: object) -> str:
    text = visible(value)
    if len(text) > _LONGEST_LABEL:  # names often differ only at their ends
        text = f"{text[: _LONGEST_LABEL - 11]}…{text[-10:]}"
    return text.replace("$", r"\$")


def colour(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]


def marker(place: int) -> str:
    return _MARKERS[place % len(_MARKERS)]


def line_style(place: int) -> str:
    return _LINES[place % len(_LINES)]


def legend(ax: Axes, handles: Sequence[Artist], labels: Iterable[str], **options: Any) -> None:
    # The space keeps matplotlib from hiding a label that starts with an underscore.
    ax.legend(
        handles, [f" {label}" for label in labels], fontsize="small", frameon=False, **options
    )


def shaded_matrix(
    ax: Axes, shades: ArrayLike, texts: Any, rows: Sequence[object], columns: Sequence[object]
) -> None:
    """Cells shaded from 0 to 1, with a text in each where there is room."""
    palette = LinearSegmentedColormap.from_list("shades", ["#F7F7F7", BLUE])
    ax.imshow(shades, cmap=palette, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    step = 1 + max(len(rows), len(columns)) // 30
    across = [literal(name) for name in columns[::step]]
    crowded = max(map(len, across)) * len(across) > 44
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if crowded else {}
    ax.set_xticks(range(0, len(columns), step), across, **slant)
    ax.set_yticks(range(0, len(rows), step), [literal(name) for name in rows[::step]])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if max(len(rows), len(columns)) <= _MOST_WRITTEN:
        for (i, j), shade in np.ndenumerate(shades):
            ink = "white" if shade > 0.6 else "black"
            ax.text(j, i, texts[i][j], ha="center", va="center", color=ink, fontsize="small")
