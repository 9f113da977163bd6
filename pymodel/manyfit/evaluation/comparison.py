"""What `compare` returns: a result for each model, and their paired differences."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from manyfit.base.measures import MEASURES
from manyfit.base.text import listed, table_text, visible
from manyfit.evaluation import wording
from manyfit.evaluation.results import Result, paragraphs

if TYPE_CHECKING:
    import pandas as pd


class Difference(NamedTuple):
    """One model's measure minus another's, with a 95% confidence interval.

    Attributes
    ----------
    first, second : str
        The models' names.
    difference : float
        The first's estimate minus the second's.
    low, high : float
        The ends of the interval.
    is_clear : bool
        Whether the interval excludes 0.
    """

    first: str
    second: str
    difference: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


class Selected(NamedTuple):
    """What to expect on new rows from the model that won a comparison.

    The winner's own estimate is optimistic, because it was chosen on the same rows. This one is
    corrected for that.

    Attributes
    ----------
    name : str
        The winner.
    error : float
        The corrected estimate of the measure.
    interval : (float, float)
        Its 95% confidence interval.
    """

    name: str
    error: float
    interval: tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Mapping[str, Result]):
    """The results of several models on the same resamples, as `compare` returns them.

    It is a mapping, so ``comparison["lda"]`` is that model's `Result`. Print it for a table and a
    verdict. :doc:`/docs/intervals` explains which attribute answers which question.

    Attributes
    ----------
    table : DataFrame
        A row for each model, best first: its estimate (``error``) and interval, its `shortfall`
        (``difference``) and interval, whether it is a ``contender``, and counts of its fits.
    verdict : str
        The conclusion in words.
    best : str
        The model with the best estimate. Its lead may be due to chance.
    ranking : list of str
        The names from best to worst, followed by those of any models that failed.
    contenders : list of str
        The models that could be the best, at 95% confidence, best first.
    selected : Selected or None
        The winner's ``error`` and ``interval``, corrected for its having been chosen on these rows.
        It is None if there was nothing to choose between.
    pairs : DataFrame
        A row for each pair of models: the ``difference``, its interval and a ``verdict``. The
        intervals hold for all pairs at once.
    method : str
        How the differences, the contenders and ``selected`` were found, in sentences for a methods
        section.
    measure : str
        The measure that ranks the models.
    results, differences, shortfalls : dict, tuple, dict
        The stored values behind the mapping, `difference` and `shortfall`.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> models = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}
    >>> comparison = mf.compare(models, X, y)
    >>> comparison.contenders
    ['lda', 'qda']
    >>> round(comparison["qda"].error, 2)
    0.03
    >>> comparison.difference("lda", "qda").is_clear
    False
    """

    results: dict[str, Result]
    differences: tuple[Difference, ...]
    shortfalls: dict[str, Difference] = field(default_factory=dict)
    selected: Selected | None = None
    method: str = ""
    _pairs: dict[tuple[str, str], Difference] = field(default_factory=dict, init=False)
    _ranking: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        """Rank by paired differences, which use only the resamples that both models could fit."""
        self._pairs.update({pair[:2]: pair for pair in self.differences})
        measure, wins = MEASURES[self.measure], dict.fromkeys(self, 0)
        for first, second, gap, *_ in self.differences:
            if abs(gap) > 1e-12:
                wins[first if (gap > 0) == measure.higher_is_better else second] += 1

        def order(name: str) -> tuple[float, ...]:
            result = self[name]
            loss = round(measure.shown(result.error), 12)
            return (1,) if result.failure else (0, -wins[name], result.fits.failed, loss)

        self._ranking.extend(sorted(self, key=order))

    def __getitem__(self, name: str) -> Result:
        if name not in self.results:
            raise KeyError(f"no model is named {name!r}; there are {listed(self.results)}")
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def measure(self) -> str:
        return next(iter(self.values())).measure

    @property
    def ranking(self) -> list[str]:
        """The names from best to worst, then those of models that failed."""
        return list(self._ranking)

    @property
    def best(self) -> str:
        """The model with the best estimate. `verdict` says whether its lead means anything."""
        return self._ranking[0]

    def difference(self, first: str, second: str) -> Difference:
        """Give one model's measure minus another's.

        Parameters
        ----------
        first, second : str
            The models' names.

        Returns
        -------
        Difference
            The ``difference``, with the ``low`` and ``high`` ends of a 95% interval that holds for
            all pairs at once. They are NaN if either model failed.
        """
        if pair := self._pairs.get((first, second)):
            return pair
        if pair := self._pairs.get((second, first)):
            return Difference(first, second, -pair.difference, -pair.high, -pair.low)
        value = np.nan if self[first].failure or self[second].failure else 0.0
        return Difference(first, second, value, value, value)

    def shortfall(self, name: str) -> Difference:
        """Give a model's gap to the winner, which decides whether it is a contender.

        Parameters
        ----------
        name : str
            The model's name.

        Returns
        -------
        Difference
            Its measure minus the winner's. The 95% interval allows for any of the other models
            being the true best. If it excludes 0, the model is ruled out.
        """
        return self.shortfalls.get(name) or self.difference(name, self.best)

    @property
    def contenders(self) -> list[str]:
        """The names, best first, of the models that could be the best, at 95%."""
        scored = (name for name in self._ranking if not self[name].failure)
        return [name for name in scored if not self.shortfall(name).is_clear]

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with each model's estimate and its gap to the winner, best first."""
        import pandas as pd

        ranking, contenders, rows = self.ranking, set(self.contenders), []
        estimates = list(self[ranking[0]].estimates)
        for name in ranking:
            result, gap = self[name], self.shortfall(name)
            rows.append(
                {
                    "error": result.error,
                    "low": result.interval[0],
                    "high": result.interval[1],
                    "difference": gap.difference,
                    "difference_low": gap.low,
                    "difference_high": gap.high,
                    "contender": name in contenders,
                    **{key: result.estimates.get(key) for key in estimates if len(estimates) > 1},
                    **({} if result.p_value is None else {"p_value": result.p_value}),
                    "monte_carlo_error": result.monte_carlo_error,
                    "fits": result.fits.total,
                    "regularised": result.fits.regularised,
                    "failed": result.fits.failed,
                    "failure": result.failure or "",
                }
            )
        return pd.DataFrame(rows, index=pd.Index(ranking, name="model"))

    @property
    def pairs(self) -> "pd.DataFrame":
        """A DataFrame with a row for each pair of models that have estimates."""
        import pandas as pd

        rows = [(*pair, wording.judgement(self, pair)) for pair in self.differences]
        return pd.DataFrame(rows, columns=[*Difference._fields, "verdict"])

    @property
    def verdict(self) -> str:
        return " ".join(wording.verdict_sentences(self))

    def __repr__(self) -> str:
        table = table_text(wording.comparison_table(self))
        remarks = [*wording.verdict_sentences(self), *wording.comparison_notes(self)]
        return "\n".join([visible(self._title()), table, "", *map(visible, remarks)])

    def _repr_html_(self) -> str:
        table = wording.comparison_table(self).to_html(border=0)
        remarks = [self.verdict, *wording.comparison_notes(self)]
        return f"<div>{paragraphs([self._title()])}{table}{paragraphs(remarks)}</div>"

    def _title(self) -> str:
        return f"{wording.comparison_title(self)}, seed {self[self.best].seed}"
