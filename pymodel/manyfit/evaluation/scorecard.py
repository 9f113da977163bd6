"""All that a run measures, from the user's arguments: the measures, and the rule for answers."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyfit.base.batch import Outcome, Table, Values
from manyfit.base.decisions import Costs, Priors, check_costs, check_priors, decide
from manyfit.base.measures import MEASURES, Measure, Output, Scoring
from manyfit.base.metric_functions import Metric, metric_measure
from manyfit.base.text import listed
from manyfit.base.validation import check_number, check_option
from manyfit_kernels.shapes import Array

Measures = str | Metric | Sequence[str | Metric] | None

_SLACK = 1e-12  # A posterior that equals the threshold must reach it, however its log is rounded.


@dataclass(frozen=True, eq=False)
class Scorecard:
    scorings: tuple[Scoring, ...]  # The first is the headline.
    by_row: Scoring  # the headline, or the usual measure if single rows have no loss under that
    threshold: float | None = None  # the posterior from which a row is called positive
    is_positive_given: bool = False

    @property
    def headline(self) -> Scoring:
        return self.scorings[0]

    @cached_property
    def parts(self) -> list[Scoring]:
        """What is tallied. A part that several measures share is tallied once."""
        each = (part for scoring in (self.by_row, *self.scorings) for part in scoring.parts)
        return list({part.measure.name: part for part in each}.values())

    def places(self, scoring: Scoring) -> list[int]:
        """Where a measure's parts stand in `parts`."""
        names = [part.measure.name for part in self.parts]
        return [names.index(part.name) for part in scoring.measure.parts]

    @property
    def positive(self) -> Hashable:
        """The label of the positive class, if anything depends on it."""
        classes, is_used = (
            self.headline.classes,
            self.is_positive_given or self.threshold is not None,
        )
        if classes is None or not (is_used or any(s.measure.uses_positive for s in self.scorings)):
            return None
        label: Hashable = classes.tolist()[self.headline.positive]
        return label

    @property
    def is_pooled(self) -> bool:
        return any(scoring.measure.pooled for scoring in self.scorings)

    @property
    def output(self) -> Output:
        """The most that is asked of a model."""
        least = Output.ANSWERS if self.threshold is None else Output.POSTERIORS
        return max(least, *(scoring.measure.output for scoring in self.scorings))

    def check_output(self, offered: Output) -> None:
        if offered < self.output:
            titles = [s.measure.title for s in self.scorings if s.measure.output > offered]
            raise ValueError(f"{[*titles, 'a threshold'][0]} needs a model with predict_proba")

    def answered(self, outcome: Outcome) -> Outcome:
        if self.threshold is None:
            return outcome
        answers = at_threshold(outcome.log_posterior, self.headline.positive, self.threshold)
        return outcome._replace(predicted=answers)


def at_threshold(log_posterior: Array, positive: int, threshold: float) -> Array:
    """The positive class where its posterior reaches the threshold, or else the likeliest other."""
    xp = log_posterior.__array_namespace__()
    is_positive = xp.arange(log_posterior.shape[-1]) == positive
    others = xp.where(is_positive, -xp.inf, xp.maximum(log_posterior, np.finfo(np.float64).min))
    reaches = xp.exp(log_posterior[..., positive]) >= threshold * (1 - _SLACK)
    return xp.where(reaches, positive, decide(others, None, None)).astype(xp.int16)


def check_scorecard(
    measure: Measures,
    table: Table,
    costs: Costs = None,
    priors: Priors = None,
    positive: Hashable = None,
    threshold: float | None = None,
) -> Scorecard:
    classes, regression = table.classes, table.classes is None
    usual = next(each for each in MEASURES.values() if each.for_regression == regression)
    by_default = usual if costs is None or regression else MEASURES["cost"]
    measures = [by_default] if measure is None else _check_measures(measure, table)
    if classes is None:
        if any(option is not None for option in (costs, priors, positive, threshold)):
            raise ValueError(
                "a regressor has no classes, so it takes no costs or priors, and no positive or "
                "threshold"
            )
        measures = [replace(each, output=Output.ANSWERS) for each in measures]
        common = Scoring(usual, 0, origin=float(table.y.min()))
    else:
        needing = [each.title for each in measures if each.uses_positive]
        if threshold is not None:
            check_number("threshold", threshold, 0, 1)
            needing.append("a threshold")
        place = check_positive(positive, classes, needing)
        checked = check_costs(costs, classes), check_priors(priors, classes)
        common = Scoring(usual, len(classes), *checked, classes, place)
    for each in measures:
        if each.uses_costs and costs is None:
            raise ValueError(
                f"the measure {each.name!r} needs costs=, a matrix with a row for each true class "
                "and a column for each predicted one. Costs given to a model only guide its "
                "answers, so pass them to this call as well"
            )
        is_weighted = priors is not None or table.sample_weight is not None
        if is_weighted and each.pooled and not each.pooled.takes_weights:
            raise ValueError(
                f"{each.title} has no sample_weight, so it cannot be used with weights or priors"
            )
    scorings = tuple(replace(common, measure=each) for each in measures)
    by_row = scorings[0] if measures[0].is_mean else common
    return Scorecard(scorings, by_row, threshold, positive is not None)


def _check_measures(given: Measures, table: Table) -> list[Measure]:
    regression = table.classes is None
    several = isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)
    measures: list[Measure] = []
    for each in given if several else [given]:  # type: ignore[union-attr]
        if not callable(each):
            check_option("measure", each, MEASURES)
        measure = metric_measure(each, table) if callable(each) else MEASURES[str(each)]
        if measure.for_regression not in (None, regression):
            suitable = (n for n, m in MEASURES.items() if m.for_regression in (None, regression))
            kinds = ("classifier", "regressor")
            raise ValueError(
                f"{each!r} is for {kinds[not regression]}s; a {kinds[regression]} is measured by "
                f"{listed(map(repr, suitable), 20)}"
            )
        if any(measure.name == other.name for other in measures):
            raise ValueError(f"two of the measures are named {measure.name!r}")
        measures.append(measure)
    if not measures:
        raise ValueError("the list of measures is empty")
    return measures


def check_positive(positive: Hashable, classes: Values, needed_by: Sequence[str] = ()) -> int:
    """The positive class's place. Of two classes it is by default the second in sorted order."""
    labels = classes.tolist()
    if positive is None and len(labels) > 2 and needed_by:
        raise ValueError(
            f"{needed_by[0]} sets one class against the rest, so say which is positive: "
            f"one of {listed(map(repr, labels), 20)}"
        )
    if positive is not None and positive not in labels:
        raise ValueError(f"unknown class {positive!r}; the classes are {labels}")
    return len(labels) - 1 if positive is None else int(labels.index(positive))
