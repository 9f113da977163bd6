"""Measures. One `Measure` says all that differs between them, and `MEASURES` lists them.

Most are a weighted mean of a loss on single rows, so one tally serves them all. Any other, such as
F1, is a function of several such means. The losses use their input's array namespace, so they run
on the host or on a device.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from manyfit.base import intervals
from manyfit.base.batch import Floats, Outcome, Table, Values
from manyfit.base.decisions import Costs, Priors, check_costs, check_priors, over_classes
from manyfit.base.ranking import misranked
from manyfit.base.validation import check_option
from manyfit_kernels.shapes import Array

_LEAST_LOG = math.log(np.finfo(np.float64).eps)  # A posterior of 0 would make the mean infinite.


class Output(IntEnum):
    """What a model can say about a row. Each serves wherever a lower one is needed."""

    ANSWERS = 0
    RANKS = 1  # scores that order the rows within each class
    POSTERIORS = 2


# From the targets, an outcome, `Scoring.matrix` and the weights of the rows that are scored
# together, the loss on every row, (B, n): uint8 if it is 0 or 1, and otherwise float64.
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
    output: Output = Output.ANSWERS
    higher_is_better: bool = False
    for_regression: bool = False
    style: str = ""  # a format specification; by default, three significant digits
    heading: str = ""  # of a table's column, if the title is too long
    is_balanced: bool = False  # Every class weighs the same, whatever its size.
    counts_answers: bool = False  # The loss depends on the truth and the answer alone.
    uses_costs: bool = False
    ranks_rows: bool = False  # A row's loss depends on the others that are held out with it.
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


def squared_misses(log_posterior: Array, y: Array) -> Array:
    """Brier's (1950) score of each row: the squared distance of its posteriors from the truth."""
    xp = log_posterior.__array_namespace__()
    truth = y[..., None] == xp.arange(log_posterior.shape[-1])
    return over_classes(xp.add, (xp.exp(log_posterior) - truth) ** 2)[..., 0]


def _is_wrong(y: Array, outcome: Outcome, matrix: Array, among: Array) -> Array:
    return (outcome.predicted != y.astype(outcome.predicted.dtype)).view(np.uint8)


def _cost(y: Array, outcome: Outcome, matrix: Array, among: Array) -> Array:
    return outcome.predicted.__array_namespace__().asarray(matrix)[y, outcome.predicted]


def _log_loss(y: Array, outcome: Outcome, matrix: Array, among: Array) -> Array:
    xp, classes = outcome.predicted.__array_namespace__(), outcome.log_posterior.shape[-1]
    own = xp.where(y[..., None] == xp.arange(classes), outcome.log_posterior, 0.0)
    return -xp.maximum(over_classes(xp.add, own)[..., 0], _LEAST_LOG)


def _log_loss_by_chance(y: Values, fit: Outcome, weight: Floats, shares: Floats) -> float:
    return float(-weight @ np.maximum(fit.log_posterior[0], _LEAST_LOG) @ shares)


def _brier(y: Array, outcome: Outcome, matrix: Array, among: Array) -> Array:
    misses = squared_misses(outcome.log_posterior, y)
    return misses / 2 if outcome.log_posterior.shape[-1] == 2 else misses


def _brier_by_chance(y: Values, fit: Outcome, weight: Floats, shares: Floats) -> float:
    posterior = np.exp(fit.log_posterior[0])
    misses = weight @ (np.vecdot(posterior, posterior - 2 * shares) + 1)
    return float(misses / 2 if len(shares) == 2 else misses)


def _squared_error_by_chance(y: Values, fit: Outcome, weight: Floats, shares: Floats) -> float:
    predicted, centre = fit.predicted[0], weight @ y
    return float(weight @ ((y - centre) ** 2 + (predicted - centre) ** 2))


_ERROR = Measure("error", "error", intervals.wilson, _is_wrong, style=".1%", counts_answers=True)
MEASURES = {
    measure.name: measure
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
            loss=_cost,
            uses_costs=True,
        ),
        Measure(
            *("log_loss", "log loss", intervals.gamma, _log_loss),
            output=Output.POSTERIORS,
            largest=math.inf,
            largest_of_many=math.inf,
            bad_row=math.log,
            overconfidence=-_LEAST_LOG / 2,
            chance=_log_loss_by_chance,
        ),
        Measure(
            *("brier", "Brier score", intervals.gamma, _brier),
            output=Output.POSTERIORS,
            style=".3f",
            heading="Brier",
            largest_of_many=2.0,
            chance=_brier_by_chance,
        ),
        Measure(
            *("auc", "AUC", intervals.newcombe),
            loss=lambda y, outcome, matrix, among: misranked(outcome.log_posterior, y, among),
            output=Output.RANKS,
            higher_is_better=True,
            style=".3f",
            is_balanced=True,
            ranks_rows=True,
            chance=lambda *_: 0.5,
        ),
        Measure(
            *("squared_error", "squared error", intervals.gamma),
            loss=lambda y, outcome, matrix, among: (outcome.predicted - y) ** 2,
            for_regression=True,
            heading="MSE",
            largest=math.inf,
            bad_row=lambda rows: 0.0,
            chance=_squared_error_by_chance,
        ),
    )
}


@dataclass(frozen=True, eq=False)
class Scoring:
    """A measure, with the costs and the class shares by which a run's answers are scored."""

    measure: Measure
    n_classes: int
    costs: Floats | None = None
    priors: Floats | None = None

    @property
    def parts(self) -> list["Scoring"]:
        return [replace(self, measure=part) for part in self.measure.parts]

    @property
    def shares(self) -> Floats | None:
        """The weight of each class in the mean; None if every row counts the same."""
        if self.measure.is_balanced:
            return np.full(self.n_classes, 1 / self.n_classes)
        return self.priors

    @property
    def matrix(self) -> Floats | None:
        """The loss of [truth, answer], (K, K + 1). The last answer, none, costs the most."""
        if not self.measure.counts_answers:
            return None
        costs = self.costs if self.measure.uses_costs else None
        costs = 1 - np.eye(self.n_classes) if costs is None else costs
        return np.concatenate([costs, costs.max(axis=1, keepdims=True)], axis=1)

    @property
    def largest(self) -> float:
        """Of a row's loss."""
        if self.measure.uses_costs and self.costs is not None:
            return float(self.costs.max())
        return self.measure.largest_of_many if self.n_classes > 2 else self.measure.largest

    def losses(self, y: Array, outcome: Outcome, among: Array = None) -> Array:
        assert self.measure.loss is not None
        return self.measure.loss(y, outcome, self.matrix, among)

    def by_chance(self, y: Values, fit: Outcome, weight: Floats) -> float:
        """The no-information loss of the .632+ estimate. `weight` sums to 1."""
        shares, classes = self.shares, self.n_classes
        if shares is None:
            shares = np.bincount(y, weight, classes).astype(np.float64) if classes else weight
        if self.measure.chance:
            return self.measure.chance(y, fit, weight, shares)
        if (matrix := self.matrix) is not None:
            answers = np.bincount(fit.predicted[0] % (classes + 1), weight, classes + 1)
            return float(shares @ matrix @ answers)
        as_class = [self.losses(np.full_like(y, k), fit)[0] @ weight for k in range(classes)]
        return float(shares @ as_class)


def check_scoring(name: str | None, costs: Costs, priors: Priors, table: Table) -> Scoring:
    regression = table.classes is None
    suitable = [each.name for each in MEASURES.values() if each.for_regression == regression]
    if name is not None:
        check_option("measure", name, MEASURES)
    measure = MEASURES[name or (suitable[0] if costs is None else "cost")]
    if table.classes is None:
        if not measure.for_regression or costs is not None or priors is not None:
            options = " or ".join(map(repr, suitable))
            raise ValueError(f"a regressor is measured by {options}, without costs or priors")
        return Scoring(measure, 0)
    if measure.for_regression:
        raise ValueError(f"{name!r} is for regressors; for a classifier use 'brier'")
    if measure.uses_costs and costs is None:
        raise ValueError(f"the measure {name!r} needs costs=, a matrix of [truth, answer]")
    checked = check_costs(costs, table.classes), check_priors(priors, table.classes)
    return Scoring(measure, table.n_classes, *checked)
