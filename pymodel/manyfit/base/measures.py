"""Measures. One `Measure` says all that differs between them, and `MEASURES` lists them.

Most are a weighted mean of a loss on single rows, so one tally serves them all. Others, such as F1,
are a function of several such means. The losses use their input's array namespace, so they run on
the host or on a device. A few measures, such as the calibration slope, need the predictions pooled.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from manyfit.base import intervals, losses, pooled
from manyfit.base.batch import Flags, Floats, Outcome, Values, class_totals, ratio_or_zero
from manyfit_kernels.scoring import LEAST_LOG
from manyfit_kernels.shapes import Array

_SHUFFLES = 20  # of the answers, for the no-information value of a pooled measure


class Output(IntEnum):
    """What a model can say about a row. Each serves wherever a lower one is needed."""

    ANSWERS = 0
    RANKS = 1  # scores that order the rows within each class
    POSTERIORS = 2


# From the targets, an outcome, `Scoring.constants` and the weights of the rows that are scored
# together, the loss on every row, (B, n): uint8 if it is 0 or 1, and otherwise float64. A loss that
# ranks rows also takes several weightings at once, (B, S, n), and then gives a loss for each.
RowLoss = Callable[[Array, Outcome, Array, Array], Array]


@dataclass(frozen=True)
class Measure:
    """Everything is computed as a loss. Where higher is better, that is one minus the measure."""

    name: str
    title: str
    interval: Callable[[intervals.Spread], tuple[float, float]]
    # Either a loss on single rows, or a statistic of the means of other measures' losses, which
    # it gets stacked on its first axis.
    loss: RowLoss | None = None
    statistic: Callable[[Floats], Floats] | None = None
    of: tuple["Measure", ...] = ()
    pooled: "pooled.Pooled | None" = None  # Or else a function of all the predictions together.
    # If a statistic only transforms a proportion, it takes that proportion's interval. From the
    # parts, this gives the failures and the trials; `of_rate` turns their ratio into the loss.
    rate: Callable[[Floats], tuple[Floats, Floats]] | None = None
    of_rate: Callable[[Floats], Floats] = np.positive
    output: Output = Output.ANSWERS
    higher_is_better: bool = False
    ranks_models: bool = True  # A calibration slope is best at 1, so it does not.
    for_regression: bool | None = False  # None if it suits classifiers and regressors alike
    uses_positive: bool = False  # It sets the positive class against all the others.
    # From whether the truth and the answer are the positive class, whether the row is counted.
    counted: Callable[[Flags, Flags], Flags] | None = None
    style: str = ""  # a format specification; by default, three significant digits
    undefined_if: str = ""  # why it may have no value
    settings: str = ""  # of a metric function, by which a checkpoint tells it from its namesakes
    heading: str = ""  # of a table's column, if the title is too long
    is_balanced: bool = False  # Every class weighs the same, whatever its size.
    counts_answers: bool = False  # The loss depends on the truth and the answer alone.
    uses_costs: bool = False
    ranks_rows: bool = False  # A row's loss depends on the others that are held out with it.
    least: float = 0.0  # of the loss
    largest: float = 1.0  # of a row's loss, with two classes
    largest_of_many: float = 1.0
    # Of the table's size: a loss that a new row might have, even if no row of the table had it.
    bad_row: Callable[[int], float] = lambda rows: 1.0
    overconfidence: float = 0.0  # the loss of a fit that is certain, and wrong on half the rows
    # From the targets, one fit's outcome, the rows' weights and the class shares: its mean loss if
    # its answers were paired with the targets at random. By default each class is tried in turn.
    chance: Callable[[Values, Outcome, Floats, Floats], float] | None = None

    @property
    def parts(self) -> tuple["Measure", ...]:
        """The measures whose row losses are tallied for this one."""
        return self.of or (self,)

    @property
    def is_mean(self) -> bool:
        """Whether it is the mean of a loss that single rows have."""
        return self.loss is not None

    def shown(self, loss: Array) -> Array:
        """The measure that a loss stands for, and the reverse."""
        return 1 - loss if self.higher_is_better else loss

    def shown_interval(self, low: float, high: float) -> tuple[float, float]:
        low, high = sorted((float(self.shown(low)), float(self.shown(high))))
        return low, high

    def format(self, value: float, sign: str = "", beside: float = 0) -> str:
        """With `beside`, a typical value, all the numbers of a table get the same decimals."""
        style = self.style or "#.3g"
        if not self.style and 0 < beside < math.inf:
            style = f".{max(0, 3 - math.ceil(math.log10(beside)))}f"
        return "-" if math.isnan(value) else format(value, f"{sign}z{style}").rstrip(".")


def _divided(above: Floats, below: Floats, scale: Floats | float = 1.0) -> Floats:
    """NaN where the divisor is 0, but for the rounding of sums of the size `scale`."""
    return above / np.where(below > 1e-12 * scale, below, np.nan)


def _count(name: str, counted: Callable[[Flags, Flags], Flags]) -> Measure:
    return Measure(name, name, intervals.wilson, losses.cost, counts_answers=True, counted=counted)


# These three shares of all the rows fix the table of the positive class against the rest.
_TWO_BY_TWO = (
    _count("misses", lambda truly, said: truly & ~said),
    _count("false alarms", lambda truly, said: ~truly & said),
    _count("positives", lambda truly, said: truly & (said | ~said)),
)


def _rate(
    name: str,
    title: str,
    rate: Callable[[Floats, Floats, Floats], tuple[Floats, Floats]],
    undefined_if: str,
    of_rate: Callable[[Floats], Floats] = np.positive,
) -> Measure:
    return Measure(
        *(name, title, intervals.delta),
        statistic=lambda means: 1 - of_rate(_divided(*rate(*means))),
        of=_TWO_BY_TWO,
        rate=lambda means: rate(*means),
        of_rate=of_rate,
        undefined_if=undefined_if,
        higher_is_better=True,
        uses_positive=True,
        style=".1%" if of_rate is np.positive else ".3f",
    )


def _for_regressors(name: str, title: str, **fields: Any) -> Measure:
    formula = intervals.gamma if "loss" in fields else intervals.delta
    usual: dict[str, Any] = {"largest": math.inf, "bad_row": lambda rows: 0.0}
    return Measure(name, title, formula, for_regression=True, **usual | fields)


def unbounded(name: str, title: str, **fields: Any) -> Measure:
    """A pooled measure that may take any value, for classifiers and regressors alike."""
    bounds: dict[str, Any] = {"least": -math.inf, "largest": math.inf, "largest_of_many": math.inf}
    usual: dict[str, Any] = {"for_regression": None, "bad_row": lambda rows: 0.0}
    return Measure(name, title, intervals.delta, **bounds | usual | fields)


def _calibration(part: str, how: "pooled.Pooled", **fields: Any) -> Measure:
    return unbounded(
        *(f"calibration_{part}", f"calibration {part}"),
        pooled=how,
        output=Output.POSTERIORS,
        ranks_models=False,
        uses_positive=True,
        heading=part,
        **fields,
    )


class _Registry(dict[str, Measure]):
    def __missing__(self, name: str) -> Measure:
        """A result names a metric function that it has not kept, so the name says how to read it.

        As in scikit-learn, higher is better unless the name ends in a word for a loss.
        """
        is_loss = name.endswith(("_error", "_loss", "_deviance"))
        return unbounded(name, name, higher_is_better=not is_loss)


_SQUARED_ERROR = _for_regressors(
    *("squared_error", "squared error"),
    loss=losses.squared_error,
    heading="MSE",
    chance=losses.squared_error_by_chance,
)
# The targets' first two moments are taken about the least of them, which keeps their digits.
_MOMENTS = [
    _for_regressors(
        *(f"moment {power}", f"moment {power}"),
        loss=lambda y, outcome, origin, among, k=power: (y - origin) ** k + 0 * outcome.predicted,
        chance=losses.no_chance,
    )
    for power in (1, 2)
]
_ERROR = Measure(
    "error", "error", intervals.wilson, losses.is_wrong, style=".1%", counts_answers=True
)
MEASURES = _Registry(
    (measure.name, measure)
    for measure in (
        _ERROR,
        replace(
            _ERROR, name="balanced_error", title="balanced error", heading="error", is_balanced=True
        ),
        replace(
            _ERROR,
            name="cost",
            title="expected cost",
            heading="cost",
            style="",
            loss=losses.cost,
            uses_costs=True,
        ),
        Measure(
            *("log_loss", "log loss", intervals.gamma, losses.log_loss),
            output=Output.POSTERIORS,
            largest=math.inf,
            largest_of_many=math.inf,
            bad_row=math.log,
            overconfidence=-LEAST_LOG / 2,
            chance=losses.log_loss_by_chance,
        ),
        Measure(
            *("brier", "Brier score", intervals.gamma, losses.brier),
            output=Output.POSTERIORS,
            style=".3f",
            heading="Brier",
            largest_of_many=2.0,
            chance=losses.brier_by_chance,
        ),
        Measure(
            *("auc", "AUC", intervals.newcombe),
            loss=losses.misranked,
            output=Output.RANKS,
            higher_is_better=True,
            style=".3f",
            is_balanced=True,
            ranks_rows=True,
            chance=lambda *_: 0.5,
        ),
        _rate(
            "sensitivity",
            "sensitivity",
            lambda missed, alarms, truly: (missed, truly),
            "no row is positive",
        ),
        _rate(
            "specificity",
            "specificity",
            lambda missed, alarms, truly: (alarms, 1 - truly),
            "every row is positive",
        ),
        _rate(
            "ppv",
            "PPV",
            lambda missed, alarms, truly: (alarms, truly - missed + alarms),
            "no row was called positive",
        ),
        _rate(
            "npv",
            "NPV",
            lambda missed, alarms, truly: (missed, 1 - truly - alarms + missed),
            "every row was called positive",
        ),
        # F1 is a function of Jaccard's index, a proportion of the rows truly or called positive.
        _rate(
            *("f1", "F1 score"),
            lambda missed, alarms, truly: (missed + alarms, truly + alarms),
            "no row is positive, or was called so",
            lambda rate: rate / (2 - rate),
        ),
        Measure(
            *("mcc", "Matthews correlation", intervals.delta),
            pooled=pooled.MATTHEWS,
            higher_is_better=True,
            style=".3f",
            heading="MCC",
            largest=2.0,
            largest_of_many=2.0,
            bad_row=lambda rows: 2.0,
        ),
        # Overfitting lowers the slope, so for the .632+ estimate its loss is one minus it.
        _calibration(
            "slope",
            pooled.SLOPE,
            higher_is_better=True,
            style=".3f",
            undefined_if="the predictions separate the classes completely, or do not vary",
        ),
        _calibration("intercept", pooled.INTERCEPT, undefined_if="the rows are all of one class"),
        _SQUARED_ERROR,
        _for_regressors(
            "rmse", "RMSE", statistic=lambda means: np.sqrt(means[0]), of=(_SQUARED_ERROR,)
        ),
        _for_regressors(
            *("mae", "MAE"),
            loss=lambda y, outcome, origin, among: abs(outcome.predicted - y),
            chance=losses.absolute_error_by_chance,
        ),
        _for_regressors(
            *("r2", "R²"),
            statistic=lambda means: 1 - _divided(means[0], means[2] - means[1] ** 2, means[2]),
            of=(_SQUARED_ERROR, *_MOMENTS),
            undefined_if="the target does not vary",
            higher_is_better=True,
            style=".3f",
        ),
    )
)


@dataclass(frozen=True, eq=False)
class Scoring:
    """A measure, with the costs and the class shares by which a run's answers are scored."""

    measure: Measure
    n_classes: int
    costs: Floats | None = None
    priors: Floats | None = None
    classes: Values | None = None
    positive: int = -1  # as an index into `classes`
    origin: float = 0.0  # a regressor's least target

    @property
    def parts(self) -> list["Scoring"]:
        return [replace(self, measure=part) for part in self.measure.of] or [self]

    @property
    def shares(self) -> Floats | None:
        """The weight of each class in the mean; None if every row counts the same."""
        if self.measure.is_balanced:
            return np.full(self.n_classes, 1 / self.n_classes)
        return self.priors

    @cached_property
    def matrix(self) -> Floats | None:
        """The loss of [truth, answer], (K, K + 1). The last answer, none, costs the most."""
        if not self.measure.counts_answers:
            return None
        if self.measure.counted:
            said = np.arange(self.n_classes + 1) == self.positive
            return self.measure.counted(said[:-1, None], said).astype(np.float64)
        if self.costs is None or not self.measure.uses_costs:
            return 1 - np.eye(self.n_classes, self.n_classes + 1)
        return np.concatenate([self.costs, self.costs.max(axis=1, keepdims=True)], axis=1)

    @property
    def constants(self) -> Floats | float | None:
        """What a row loss is given. As an argument, it makes JAX compile nothing anew."""
        return self.matrix if self.n_classes else self.origin

    @property
    def largest(self) -> float:
        """Of a row's loss."""
        if self.measure.uses_costs and self.costs is not None:
            return float(self.costs.max())
        return self.measure.largest_of_many if self.n_classes > 2 else self.measure.largest

    def losses(self, y: Array, outcome: Outcome, among: Array = None) -> Array:
        """(B, n). Under a pooled measure, every row has the loss of all those `among`."""
        if self.measure.pooled:
            values = self.measure.pooled.value(self.predictions(y, outcome, among))
            return np.broadcast_to(self.measure.shown(values)[:, None], outcome.predicted.shape)
        assert self.measure.loss is not None
        return self.measure.loss(y, outcome, self.constants, among)

    def predictions(self, y: Values, outcome: Outcome, among: Values) -> pooled.Predictions:
        """With the rows weighted so that the classes have their shares."""
        weights = among.astype(np.float64)
        if self.shares is not None:
            scale = ratio_or_zero(self.shares, class_totals(y, weights, self.n_classes))
            weights *= np.take_along_axis(scale, np.atleast_2d(y), axis=1)
        scores = outcome.log_posterior if self.measure.output > Output.ANSWERS else None
        return pooled.Predictions(
            y, outcome.predicted, scores, weights, self.classes, self.positive
        )

    def by_chance(self, y: Values, fit: Outcome, weight: Floats) -> float:
        """The no-information loss of the .632+ estimate. `weight` sums to 1."""
        shares, classes = self.shares, self.n_classes
        if shares is None:
            shares = np.bincount(y, weight, classes).astype(np.float64) if classes else weight
        if self.measure.chance:
            return self.measure.chance(y, fit, weight, shares)
        if self.measure.pooled:
            generator = np.random.default_rng(0)
            shuffles = np.array([generator.permutation(len(y)) for _ in range(_SHUFFLES)])
            answers, _, scores = (np.asarray(part) for part in fit)
            shuffled = Outcome(
                answers[0, shuffles], None, scores[0, shuffles] if scores.ndim == 3 else None
            )
            among = np.tile(weight / weight.max(), (_SHUFFLES, 1))
            return float(self.losses(y, shuffled, among)[:, 0].mean())
        if (matrix := self.matrix) is not None:
            answers = np.bincount(fit.predicted[0] % (classes + 1), weight, classes + 1)
            return float(shares @ matrix @ answers)
        as_class = [self.losses(np.full_like(y, k), fit)[0] @ weight for k in range(classes)]
        return float(shares @ as_class)
