"""A comparison in words and as a table, the same in Python, on a terminal and in a report."""

import math
from functools import partial
from typing import TYPE_CHECKING

from manyfit.base.measures import MEASURES
from manyfit.base.text import listed

if TYPE_CHECKING:
    import pandas as pd

    from manyfit.evaluation.comparison import Comparison, Difference

CANNOT_TELL = "cannot tell"


class Scale:
    """Writes all the numbers of one comparison to the same decimal place."""

    def __init__(self, comparison: "Comparison") -> None:
        self.measure = MEASURES[comparison.measure]
        self.is_percent = self.measure.style.endswith("%")
        self.value = partial(self.measure.format, beside=comparison[comparison.best].interval[1])

    def span(self, low: float, high: float, sign: str = "") -> str:
        write = self._off_zero if sign and (low > 0 or high < 0) else self.value
        return f"{write(low, sign)} to {write(high, sign)}"

    def _off_zero(self, end: float, sign: str) -> str:
        """An interval that leaves out 0 must not be rounded so that it seems to reach it."""
        if (text := self.value(end, sign)) != self.value(0.0, sign):
            return text
        shown = end * (100 if self.is_percent else 1)
        return f"{shown:{sign}.{-math.floor(math.log10(abs(shown)))}f}" + "%" * self.is_percent


def judgement(comparison: "Comparison", pair: "Difference") -> str:
    if pair.is_clear:
        first_wins = (pair.difference > 0) == MEASURES[comparison.measure].higher_is_better
        return f"{pair.first if first_wins else pair.second} is better"
    # Ruling a model out takes fewer comparisons than ordering all pairs, so it needs less evidence.
    other = {pair.first: pair.second, pair.second: pair.first}.get(comparison.best)
    if other is not None and comparison.shortfall(other).is_clear:
        return f"{other} is not the best"
    return CANNOT_TELL


def verdict_sentences(comparison: "Comparison") -> list[str]:
    """`Comparison.shortfall` alone decides who could be the best, here and in every picture."""
    measure, (best, *others) = MEASURES[comparison.measure], comparison.ranking
    error, low, high = map(measure.format, (comparison[best].error, *comparison[best].interval))
    scored = [name for name in others if not comparison[name].failure]
    lead = f"has the {'highest' if measure.higher_is_better else 'lowest'}" if scored else "has"
    losses = [measure.shown(comparison[name].error) for name in (best, *scored)]
    if min(losses) < losses[0] - 1e-12:
        lead = "ranks first on the resamples where no model failed, with an overall"
    words = [f"{best} {lead} {measure.title}, {error} (95% interval {low} to {high})."]
    contenders = set(comparison.contenders)
    beaten = [name for name in scored if comparison.difference(name, best).is_clear]
    if beaten:
        words.append(f"It is better than {listed(beaten)}.")
    if ruled_out := [name for name in scored if name not in contenders and name not in beaten]:
        words.append(f"{'Also ruled' if beaten else 'Ruled'} out as the best: {listed(ruled_out)}.")
    if close := [name for name in scored if name in contenders]:
        words.append(f"These data {CANNOT_TELL} it from {listed(close)}.")
    if selected := comparison.selected:
        fair, low, high = map(measure.format, (selected.error, *selected.interval))
        words.append(
            f"Corrected for choosing it on these rows, expect {fair} ({low} to {high})."
            if fair != error
            else "Correcting for choosing it on these rows does not change that estimate."
        )
    for name in comparison.ranking:
        result = comparison[name]
        if result.failure:
            words.append(result.verdict.rstrip(".") + ".")
        elif failed := result.fits.failed:
            words.append(
                f"{name} is judged without {failed:,} of {result.fits.total:,} fits, which failed"
                + ", and is compared with the others on the rest" * bool(scored)
                + "."
            )
    return words


def comparison_title(comparison: "Comparison") -> str:
    title = MEASURES[comparison.measure].title
    # A metric function's name is an identifier, which must keep its case.
    heading = title if "_" in title else title[0].upper() + title[1:]
    return f"{heading} by {comparison[comparison.best].plan}"


def comparison_table(
    comparison: "Comparison", bootstrap: "Comparison | None" = None
) -> "pd.DataFrame":
    """A row for each model, best first. Regularised fits are counted over both plans."""
    import pandas as pd

    scale, rows = Scale(comparison), {}
    for name in comparison.ranking:
        result, gap = comparison[name], comparison.shortfall(name)
        runs = [run[name] for run in (comparison, bootstrap) if run and name in run]
        compared = name != comparison.best and not result.failure
        beside = runs[-1].estimates.get(".632+", math.nan) if bootstrap else math.nan
        rows[name] = {
            scale.measure.heading or scale.measure.title: scale.value(result.error),
            "95% interval": "-" if result.failure else scale.span(*result.interval),
            ".632+": scale.value(beside),
            "vs best": scale.value(gap.difference, "+") if compared else "",
            "interval vs best": scale.span(gap.low, gap.high, "+") if compared else "",
            "regularised": "-" if result.failure else f"{sum(r.fits.regularised for r in runs):,}",
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    return table.loc[:, ~table.isin(["", "-"]).all()]


def comparison_notes(comparison: "Comparison", bootstrap: "Comparison | None" = None) -> list[str]:
    """All that was not ordinary about the fits, and the Monte Carlo error."""
    fitted = [result for result in comparison.values() if not result.failure]
    # A note on the table itself is the same for every model, so it is given once.
    common = [
        note
        for each in fitted[:1]
        for note in each.notes
        if len(fitted) > 1 and all(note in other.notes for other in fitted)
    ]
    notes = common + [
        f"{each.name}: {note}" for each in fitted for note in each.notes if note not in common
    ]
    for name, result in (bootstrap or {}).items():
        found = [result.failure] if result.failure else result.notes
        notes += [
            f"{name}, bootstrap: {note}" for note in found if note not in comparison[name].notes
        ]
    if noise := max(result.monte_carlo_error or 0 for result in comparison.values()):
        amount = f"{noise:.2%}" if Scale(comparison).is_percent else f"{noise:.2g}"
        notes.append(
            f"Monte Carlo error (the typical change with another seed) is at most {amount}."
        )
    return notes
