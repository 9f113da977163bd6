"""What `evaluate` returns: plain arrays and values, from which tables are built when asked for."""

import html
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from manyfit.base.batch import Codes, Floats, Values, ratio_or_zero
from manyfit.base.measures import MEASURES
from manyfit.base.pooled import finite_log_odds
from manyfit.base.text import counted, listed, visible
from manyfit.evaluation.scorecard import check_positive
from manyfit.evaluation.statistics.calibration import calibration_curve, net_benefit
from manyfit.evaluation.statistics.curves import Curve, Roc, Scores, roc_curve, sweep_costs
from manyfit.evaluation.statistics.totals import Fits

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_RATIOS = tuple(2.0 ** (step / 2) for step in range(-8, 9))
DEFAULT_THRESHOLDS = tuple(step / 100 for step in range(1, 100))


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """One model's performance under one plan. docs/evaluation.md describes every field."""

    name: str
    measure: str
    plan: str
    seed: int
    backend: str
    classes: Values | None
    y: Values  # (n,) each row's class as an index into `classes`, or a regressor's targets
    fits: Fits
    error: float = np.nan  # the plan's headline estimate of the measure
    interval: tuple[float, float] = (np.nan, np.nan)  # 95%, for the true value
    estimates: dict[str, float] = field(default_factory=dict)
    monte_carlo_error: float | None = None  # of `error`; None if there was one round only
    measures: dict[str, float] = field(default_factory=dict)  # all that held-out rows also give
    failure: str | None = None  # why there is no estimate
    notes: tuple[str, ...] = ()
    row_losses: Floats | None = None  # (n,) mean held-out loss; NaN if never held out
    row_weights: Floats | None = None  # (n,) each row's part in the held-out estimate
    votes: NDArray[np.int64] | None = None  # (n, K + 1) held-out answers; the last is none
    distribution: Floats | None = None  # the measure in each of the first rounds
    replicate_values: Floats | None = None  # the measure in every replicate, if asked for
    scores: Scores | None = None  # if posteriors were asked for
    p_value: float | None = None  # of a permutation test
    permuted: Floats | None = None  # the measure under each permutation
    curve: Curve | None = None  # of a LearningCurve
    sample_weight: Floats | None = None
    sweep_weights: Floats | None = (
        None  # (n,) each row's part in a cost sweep, whatever the measure
    )
    # For each measure: its estimate, low and high, then all of the plan's `estimates`.
    by_measure: dict[str, dict[str, float]] = field(default_factory=dict)
    methods: dict[str, str] = field(default_factory=dict)  # of each measure's interval
    positive: Hashable = None  # the positive class, if it was named or a measure needs one
    threshold: float | None = None  # the posterior from which a row was called positive
    refitted: bool = True  # False if one fitted model was scored
    predictions: Floats | None = None  # (n,) a regressor's mean held-out values, if asked for
    units: Codes | None = None  # (n,) each row's group or set of copies, unless all stand alone

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with each measure's estimate and 95% interval. The headline comes first."""
        import pandas as pd

        table = pd.DataFrame.from_dict(self._points(), "index", columns=["estimate", "low", "high"])
        return table.rename_axis("measure")

    def _points(self) -> dict[str, list[float]]:
        others = {name: list(each.values())[:3] for name, each in self.by_measure.items()}
        return {self.measure: [self.error, *self.interval]} | others

    @property
    def method(self) -> str:
        """How the intervals were made, in sentences that can be cited."""
        titles: dict[str, list[str]] = {}
        for name, method in self.methods.items():
            titles.setdefault(method, []).append(MEASURES[name].title)
        if len(titles) < 2:
            return "".join(titles)
        return " ".join(
            f"For {listed(each, 20)}, {text[0].lower()}{text[1:]}" for text, each in titles.items()
        )

    @property
    def confusion(self) -> Floats:
        """[truth, answer], (K, K): the rows' held-out answers, each row counting once in all."""
        return self._answers()[:, :-1]

    @property
    def class_rates(self) -> "pd.DataFrame":
        """A DataFrame of each class's held-out rows, error, recall, precision and specificity."""
        import pandas as pd

        answers = pd.DataFrame(self._answers())
        rows, said, right = answers.sum(axis=1), answers.sum(axis=0)[:-1], np.diag(answers)
        rates = {
            "rows": rows.round().astype(int),
            "error": 1 - right / rows,
            "recall": right / rows,
            "precision": right / said,
            "specificity": 1 - (said - right) / (rows.sum() - rows),
            "rejected": answers.iloc[:, -1] / rows,
        }
        return pd.DataFrame(rates).set_axis(pd.Index(self.classes, name="class"))

    def worst_rows(self, count: int = 10) -> "pd.DataFrame":
        """A DataFrame of the rows with the most held-out loss, by their position in X."""
        import pandas as pd

        loss = self._need(self.row_losses)
        rows = np.argsort(-loss, kind="stable")[:count]
        rows = rows[loss[rows] > 0]
        columns = {"loss": loss[rows], "truth": self.y[rows]}
        if self.classes is not None:
            labels = np.append(self.classes.astype(object), [None])
            votes = self._need(self.votes)[rows]
            held_out = votes.sum(axis=1)
            votes[np.arange(len(rows)), self.y[rows]] = 0
            columns |= {
                "truth": self.classes[self.y[rows]],
                "mistaken_for": labels[np.where(votes.any(axis=1), votes.argmax(axis=1), -1)],
                "wrong": votes.sum(axis=1),
                "held_out": held_out,
            }
        return pd.DataFrame(columns, index=pd.Index(rows, name="row"))

    @property
    def posteriors(self) -> Floats:
        """Each row's mean held-out posteriors, (n, K); NaN if it was never held out."""
        rows, log_posterior, _ = self._scores(posteriors=True)
        sums = [np.bincount(rows, np.exp(column), len(self.y)) for column in log_posterior.T]
        times = np.bincount(rows, minlength=len(self.y))
        return np.asarray(np.transpose(sums / np.where(times > 0, times, np.nan)))

    def roc(self, positive: Hashable = None) -> Roc:
        """The ROC curve of one class, by default the positive, against the rest in all folds."""
        return roc_curve(
            self._scores(posteriors=False), self.y, self._weights(), self.place_of(positive)
        )

    def cost_sweep(
        self, ratios: ArrayLike = DEFAULT_RATIOS, positive: Hashable = None
    ) -> "pd.DataFrame":
        """A DataFrame of losses if missing class `positive` costs `ratio` and other errors 1.

        Each ratio's rule of least expected cost is applied to the same fits; none is refitted.
        """
        import pandas as pd

        values = np.atleast_1d(np.asarray(ratios, np.float64))
        if values.ndim != 1 or not values.size or not (np.isfinite(values) & (values > 0)).all():
            raise ValueError(f"ratios must be positive numbers, not {ratios!r}")
        scores = self._scores(posteriors=True)
        swept = sweep_costs(scores, self.y, self._shares(), self.place_of(positive), values)
        return pd.DataFrame(swept).set_index("ratio")

    def calibration(self, positive: Hashable = None) -> "pd.DataFrame":
        """A DataFrame of the smooth calibration curve: `predicted`, `observed`, `low` and `high`.

        The band is pointwise, at 95%, and takes the held-out predictions as given.
        """
        import pandas as pd

        rows, score, truth, weights = self._held_out(positive)
        unit = rows if self.units is None else self.units[rows]
        by_row = np.bincount(rows, weights)
        distinct = by_row.sum() ** 2 / (by_row @ by_row)
        return pd.DataFrame(calibration_curve(score, truth, weights, unit, distinct))

    def net_benefit(
        self, thresholds: ArrayLike = DEFAULT_THRESHOLDS, positive: Hashable = None
    ) -> "pd.DataFrame":
        """The decision curve: a DataFrame by threshold of `net_benefit` and `treat_all`."""
        import pandas as pd

        values = np.atleast_1d(np.asarray(thresholds, np.float64))
        if values.ndim != 1 or not values.size or not ((values >= 0) & (values < 1)).all():
            raise ValueError(f"thresholds must be from 0 to under 1, not {thresholds!r}")
        self._scores(posteriors=True)
        _, odds, truth, weights = self._held_out(positive)
        return pd.DataFrame(net_benefit(expit(odds), truth, weights, values)).set_index("threshold")

    def _held_out(self, positive: Hashable) -> tuple[Values, Floats, Values, Floats]:
        """The row, log odds or value, truth and weight of each kept prediction."""
        if self.classes is None:
            if self.predictions is None:
                raise ValueError(f"no predictions of {self.name} were kept; use posteriors=True")
            known = np.flatnonzero(~np.isnan(self.predictions))
            return known, self.predictions[known], self.y[known], self._shares()[known]
        (rows, log_posterior, _), place = self._scores(posteriors=True), self.place_of(positive)
        weights = self._shares()[rows] / np.bincount(rows)[rows]
        return rows, finite_log_odds(log_posterior, place), self.y[rows] == place, weights

    def _shares(self) -> Floats:
        return self._need(self.row_weights if self.sweep_weights is None else self.sweep_weights)

    @property
    def verdict(self) -> str:
        if self.failure:
            return f"{self.name} could not be evaluated: {self.failure}"
        measure = MEASURES[self.measure]
        error, low, high = map(measure.format, (self.error, *self.interval))
        words = f"{self.name}: {measure.title} {error} (95% interval {low} to {high})."
        if self.p_value is not None:
            tries = counted(len(self._need(self.permuted)), "permutation")
            words += f" Against {tries}, p = {self.p_value:.2g}."
        return words

    def __repr__(self) -> str:
        lines = [self.verdict, *(f"  {name}: {text}" for name, text in self._facts()), *self.notes]
        return "\n".join(map(visible, lines))

    def _repr_html_(self) -> str:
        facts = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{html.escape(text)}</td></tr>"
            for name, text in self._facts()
        )
        return (
            f"<div>{paragraphs([self.verdict])}<table>{facts}</table>{paragraphs(self.notes)}</div>"
        )

    def _facts(self) -> list[tuple[str, str]]:
        shown = MEASURES[self.measure].format
        facts = []
        for name, point in list(self._points().items())[1:]:
            error, low, high = map(MEASURES[name].format, point)
            facts.append(
                (
                    MEASURES[name].title,
                    "undefined" if np.isnan(point[0]) else f"{error} ({low} to {high})",
                )
            )
        if self.positive is not None:
            called = "" if self.threshold is None else f", from a posterior of {self.threshold:g}"
            facts.append(("positive class", f"{self.positive}{called}"))
        seed = f", seed {self.seed}" if self.refitted else ""
        facts.append(("plan", f"{self.plan}, {counted(len(self.y), 'row')}{seed}"))
        if len(self.estimates) > 1:
            facts += [(name, shown(value)) for name, value in self.estimates.items()]
        if self.curve is not None:
            for rows, *values in zip(*self.curve, strict=True):
                error, low, high = (shown(value) for value in values)
                facts.append((f"trained on {rows:,.0f} rows", f"{error} ({low} to {high})"))
        if self.monte_carlo_error:
            facts.append(("Monte Carlo error", f"{self.monte_carlo_error:.2g}"))
        if not self.refitted:
            return [*facts, ("fits", "none; the model was scored as it was given")]
        refits = "each refitted from scratch; `validate` scores a fitted model"
        return [*facts, ("fits", f"{self.fits.total:,}, {refits}")]

    def _answers(self) -> Floats:
        if self.classes is None:
            raise ValueError("a regressor has no classes to count")
        votes = self._need(self.votes)
        shares = ratio_or_zero(votes, votes.sum(axis=1, keepdims=True)) * self._weights()[:, None]
        return np.transpose([np.bincount(self.y, each, len(self.classes)) for each in shares.T])

    def _weights(self) -> Floats:
        """The rows' weights, scaled to average 1."""
        weights = self.sample_weight
        return np.ones(len(self.y)) if weights is None else weights / weights.mean()

    def _need(self, value: Values | None) -> Values:
        if value is None:
            raise ValueError(self.verdict)
        return value

    def _scores(self, posteriors: bool) -> Scores:
        self._need(self.row_losses)
        if self.scores is None or (posteriors and not self.scores.are_posteriors):
            raise ValueError(
                f"no posteriors of {self.name} were kept; "
                "evaluate a classifier that has predict_proba, with posteriors=True"
            )
        return self.scores

    def place_of(self, label: Hashable = None) -> int:
        """A class's index in `classes`; by default the positive class's, or else the last."""
        return check_positive(self.positive if label is None else label, self._need(self.classes))


def paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{html.escape(text)}</p>" for text in texts)
