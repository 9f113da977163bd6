"""Plans: how a table is resampled, and what is estimated from the refits."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone

from manyfit.base.batch import Floats, Table, Units, Values
from manyfit.base.estimators import BatchedModel
from manyfit.base.intervals import citation
from manyfit.base.measures import Scoring
from manyfit.base.text import counted
from manyfit.base.validation import check_number, check_option
from manyfit.engine import draws
from manyfit.engine.draws import Draws, population
from manyfit.engine.units import units_of
from manyfit.evaluation.data import Data, check_data
from manyfit.evaluation.statistics.contrasts import Contrasts
from manyfit.evaluation.statistics.estimates import (
    Evidence,
    Finding,
    bootstrap_finding,
    held_out_finding,
)
from manyfit.evaluation.statistics.intervals import loss_contrasts, loss_interval, unit_influences
from manyfit.evaluation.statistics.totals import Totals
from manyfit.models.pipelines import flatten

if TYPE_CHECKING:
    from sklearn.model_selection import BaseCrossValidator

MAIN = "main"  # the stream whose held-out rows give a result's confusion matrix and row losses
ALL_ROWS = "all_rows"
MOST_REPLICATES = 2**31  # replicate numbers are 32-bit counters

Splits: TypeAlias = "BaseCrossValidator | Iterable[Iterable[ArrayLike]]"


class Plan(ABC):
    # The field that may grow between a checkpoint and its resumption.
    extent: ClassVar[str | None] = None
    is_about_all_rows: ClassVar[bool] = True  # it estimates the loss of the fit on all rows
    is_given: ClassVar[bool] = False  # the caller chose the rows, so copies may be divided
    keeps_rows: ClassVar[bool] = True  # a row is the same row in every replicate
    needs_replicates: ClassVar[bool] = False  # totals for each replicate of the main stream

    @abstractmethod
    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        """The streams of replicates that this plan needs, by name."""

    @abstractmethod
    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        """One model's estimates, from its totals for each stream."""

    @abstractmethod
    def __str__(self) -> str:
        """The plan in words."""

    def data(
        self,
        X: ArrayLike | None,
        y: ArrayLike | None,
        groups: ArrayLike | None,
        regression: bool,
        seed: int,
    ) -> Data:
        return check_data(X, y, groups, regression=regression)

    def adapt(self, model: BaseEstimator) -> tuple[BaseEstimator, "Plan"]:
        """The model and the plan to run it on, if this plan treats some models differently."""
        return model, self

    def interval(self, finding: Finding) -> tuple[float, float]:
        low, high = loss_interval(finding.evidence)
        return min(low, finding.loss), max(high, finding.loss)

    def method(self, finding: Finding) -> str:
        """A sentence that names the method of `interval`, so that it can be cited."""
        evidence = finding.evidence[0]
        scoring = evidence.scoring
        by_class = scoring.shares is not None or scoring.measure.uses_costs
        formula = citation(scoring.measure.interval, evidence.is_fixed, by_class)
        return f"The 95% interval is {formula}{self._allowances(evidence)}."

    def difference_method(self, finding: Finding) -> str:
        """A sentence that names the method of `contrasts`."""
        evidence = finding.evidence[0]
        basis = "paired t intervals on each row's mean held-out loss (Bayle and others 2020)"
        if evidence.scoring.measure.ranks_rows:
            basis = "the paired variance of DeLong, DeLong and Clarke-Pearson (1988)"
        return f"Differences use {basis}{self._allowances(evidence)}."

    def _allowances(self, evidence: Evidence) -> str:
        words = ", for the one fitted model" if evidence.is_fixed else self._for_refits(evidence)
        if (units := units_of(evidence.table)).joined is not None:
            words += f", with the design effect (Kish 1965) of {units.size:,} {units.noun}"
        return words + ", under the survey weights" * (evidence.table.sample_weight is not None)

    def _for_refits(self, evidence: Evidence) -> str:
        if evidence.odds:
            return ", widened according to how often different refits disagree about the same row"
        return ", widened by a fixed factor because the refits' training sets overlap"

    def contrasts(self, findings: list[Finding], lossy: list[bool]) -> Contrasts:
        """Each loss minus each other. A model is `lossy` if some of its fits failed.

        It is then compared on the cells that both models scored, so that none wins by failing.
        """
        if not any(lossy):
            return self._paired(findings)
        alike: dict[bytes, list[int]] = {}
        for place, (finding, loses) in enumerate(zip(findings, lossy, strict=True)):
            alike.setdefault(finding.evidence[0].scored.tobytes() * loses, []).append(place)
        found = Contrasts.unknown(len(findings))
        for some, others in combinations_with_replacement(alike.values(), 2):
            places = some if some is others else some + others
            shared = [findings[place] for place in places]
            if lossy[some[0]] or lossy[others[0]]:
                first, second = (shared[end].evidence[0].scored for end in (0, -1))
                if not (both := first[: len(second)] & second[: len(first)]).any():
                    continue
                shared = [each.on_cells(both) for each in shared]
            side = np.arange(len(places)) < len(some)
            found.fill(places, self._paired(shared), some is others or side != side[:, None])
        return found

    def influences(self, findings: list[Finding]) -> tuple[Floats, Floats]:
        """What each independent unit adds to each loss, and its part in it; both (m, units)."""
        return unit_influences([finding.evidence[0] for finding in findings])

    def _paired(self, findings: list[Finding]) -> Contrasts:
        loss = np.array([finding.loss for finding in findings])
        found = loss_contrasts([each.evidence[0] for each in findings])
        # A finding with only its plain evidence sets that against each kind of the others'.
        kinds = range(max(len(finding.evidence) for finding in findings))
        means = np.array(
            [
                [each.evidence[min(k, len(each.evidence) - 1)].mean for each in findings]
                for k in kinds
            ]
        )
        gap = np.subtract.outer(loss, loss)
        if findings[0].evidence[0].by_row and findings[0].evidence[0].scoring.matrix is not None:
            means = means[:1]  # The .632 error of a rule that memorises is too low to tell by.
        least = np.minimum(gap, (means[:, :, None] - means[:, None]).min(axis=0))
        return found._replace(gap=gap, least=found.least - found.gap + least)


def check_count(name: str, value: object, least: int = 1) -> None:
    check_number(name, value, least, MOST_REPLICATES, whole=True)


class _AnyBootstrap(Plan):
    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        return bootstrap_finding(totals[MAIN], totals[ALL_ROWS], table, scoring)

    def _for_refits(self, evidence: Evidence) -> str:
        return (
            ", extended to cover the intervals of both the .632 and the out-of-bag estimate "
            "(Efron and Tibshirani 1997)"
        )


@dataclass(frozen=True)
class Bootstrap(_AnyBootstrap):
    """Refit on samples of the rows that are drawn with replacement.

    Groups are drawn whole. ``result.error`` is Efron and Tibshirani's (1997) .632+ estimate, and
    ``result.estimates`` holds all of these:

    - "apparent": the fit on all rows, scored on those same rows.
    - "optimism_corrected": Harrell's estimate, which is the apparent one plus the refits' mean
      optimism about their own samples.
    - "out_of_bag": each row's mean loss in the samples that lack it, averaged over the rows. Efron
      and Tibshirani call it Err(1).
    - ".632" and ".632+": weighted means of the apparent and out-of-bag estimates. The second gives
      more weight to out-of-bag the more the model overfits.

    Parameters
    ----------
    replicates : int, default=2000
        The number of samples.
    stratify : bool, default=False
        Whether every class keeps its size in each sample.

    See Also
    --------
    Counts : The same estimates from samples of your own.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = mf.evaluate(mf.QuadraticDiscriminant(), X, y, mf.Bootstrap(1000))
    >>> for name, value in result.estimates.items():
    ...     print(name, round(value, 3))
    apparent 0.006
    optimism_corrected 0.014
    out_of_bag 0.025
    .632 0.018
    .632+ 0.018
    """

    replicates: int = 2000
    stratify: bool = False
    extent = "replicates"

    def __post_init__(self) -> None:
        check_count("replicates", self.replicates)
        check_option("stratify", self.stratify, (False, True))

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        samples = draws.Resamples(population(data.table, self.stratify), int(self.replicates))
        return {MAIN: samples, ALL_ROWS: draws.AllRows(data.table.rows)}

    def __str__(self) -> str:
        return counted(self.replicates, f"{'stratified ' * self.stratify}bootstrap sample")


@dataclass(frozen=True, eq=False, repr=False)
class Counts(_AnyBootstrap):
    """Run a bootstrap on samples that you supply.

    Use it to repeat another program's analysis exactly, or for a sampling scheme of your own. The
    estimates are those of `Bootstrap`.

    Parameters
    ----------
    matrix : array-like of shape (n_replicates, n_rows)
        ``matrix[b, i]`` is the number of times that sample b contains row i. A sample may not
        include some rows of a group and leave out others.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> import numpy as np
    >>> counts = np.random.default_rng(0).poisson(1, size=(200, len(y)))
    >>> round(mf.evaluate(mf.LinearDiscriminant(), X, y, mf.Counts(counts)).error, 2)
    0.01
    """

    matrix: Values
    is_given = True

    def __post_init__(self) -> None:
        try:
            counts = np.asarray(self.matrix)
        except ValueError:
            raise ValueError("the rows of the counts have unequal lengths") from None
        if counts.ndim != 2 or counts.size == 0 or counts.dtype.kind not in "biuf":
            raise ValueError(
                f"counts must be numbers of shape (replicates, rows), not {counts.dtype} "
                f"of shape {counts.shape}"
            )
        whole = counts.dtype.kind != "f" or (np.isfinite(counts) & (counts == counts.round())).all()
        if not whole or counts.min() < 0:
            raise ValueError("counts must be whole numbers, and not negative")
        if not (drawn := counts.any(axis=1)).all():
            raise ValueError(f"replicate {drawn.argmin()} of the counts holds no rows")
        if counts.all():
            raise ValueError("the counts leave no row out, so there is nothing to test on")
        object.__setattr__(self, "matrix", draws.as_weights(counts))

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        table = data.table
        if self.matrix.shape[1] != table.rows:
            raise ValueError(
                f"the counts have {self.matrix.shape[1]} columns, but X has {table.rows} rows"
            )
        if table.groups is not None:
            first_row = np.unique(table.groups, return_index=True)[1][table.groups]
            left_out = self.matrix == 0
            if (left_out != left_out[:, first_row]).any():
                raise ValueError("the counts split a group: some of its rows are in and some out")
        return {MAIN: draws.GivenCounts(self.matrix), ALL_ROWS: draws.AllRows(table.rows)}

    def __repr__(self) -> str:
        return f"Counts(<{len(self.matrix)} x {self.matrix.shape[1]}>)"

    def __str__(self) -> str:
        return counted(len(self.matrix), "given bootstrap sample")


@dataclass(frozen=True)
class KFold(Plan):
    """Cross-validate, with new random folds for each repeat. This is the default plan.

    A group always lies in one fold. ``result.error`` is the measure over all the held-out
    predictions.

    Parameters
    ----------
    folds : int, default=10
        The number of folds, at least 2.
    repeats : int, default=10
        How many times the rows are divided. More repeats reduce the Monte Carlo error.
    stratify : bool, default=True
        Whether every split keeps the classes in proportion.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.KFold(5, 20))
    >>> round(result.error, 2), result.fits.total
    (0.01, 100)
    """

    folds: int = 10
    repeats: int = 10
    stratify: bool = True
    extent = "repeats"

    def __post_init__(self) -> None:
        check_count("folds", self.folds, 2)
        check_count("repeats", self.repeats)
        check_option("stratify", self.stratify, (False, True))

    def split(self, table: Table) -> draws.Folds:
        units = population(table, self.stratify)
        if self.folds > units.size:
            raise ValueError(
                f"cannot make {self.folds} folds of {units.size} {units_of(table).noun}; "
                "use fewer folds or LeaveOneOut()"
            )
        return draws.Folds(units, int(self.folds), int(self.repeats))

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        return {MAIN: self.split(data.table)}

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        return held_out_finding("cross_validation", totals[MAIN], table, scoring)

    def __str__(self) -> str:
        return f"{self.repeats:,} x {self.folds}-fold cross-validation"


@dataclass(frozen=True)
class LeaveOneOut(Plan):
    """Predict each row, or each group, from a fit to all the others.

    Where a closed form gives exactly the same answers as refitting, as for plain LDA and QDA, it is
    used. Without groups there is no AUC, because that ranks rows which are held out together.

    See Also
    --------
    leave_one_out_proba : Each row's leave-one-out probabilities.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = mf.evaluate(mf.QuadraticDiscriminant(), X, y, mf.LeaveOneOut())
    >>> round(result.error * len(y))
    1
    """

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        units = self._units(data.table)
        return {MAIN: draws.LeaveOut(units.of_row, np.arange(units.size, dtype=np.int32))}

    def _units(self, table: Table) -> Units:
        return units_of(table)

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        found = held_out_finding("leave_one_out", totals[MAIN], table, scoring)
        return replace(found, monte_carlo_error=0.0)

    def __str__(self) -> str:
        return "leave-one-out"


class _LeaveOneRowOut(LeaveOneOut):
    """scikit-learn's splitter of that name. Like any given splits, it takes no heed of copies."""

    is_given = True

    def _units(self, table: Table) -> Units:
        return Units.alone(table.rows) if table.groups is None else units_of(table)


@dataclass(frozen=True)
class Holdout(Plan):
    """Split the rows at random into training and test sets, many times over.

    With groups, the shares are shares of the groups.

    Parameters
    ----------
    test : float, default=0.15
        The share of rows to test on.
    repeats : int, default=100
        The number of splits.
    validation : float, default=0.0
        A further share that is kept out of training. A network stops early on that many rows, and
        other models do not use them. ``Holdout(test=0.15, validation=0.15)`` is the usual 70/15/15
        split.
    stratify : bool, default=True
        Whether every split keeps the classes in proportion.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.Holdout(test=0.3, repeats=200))
    >>> result.plan, round(result.error, 2)
    ('200 70/30 holdout splits', 0.02)
    """

    test: float = 0.15
    repeats: int = 100
    validation: float = 0.0
    stratify: bool = True
    extent = "repeats"

    def __post_init__(self) -> None:
        check_number("test", self.test, 0, 1)
        check_number("validation", self.validation, 0, 1)
        check_count("repeats", self.repeats)
        check_option("stratify", self.stratify, (False, True))
        if self.test == 0 or self.test + self.validation >= 1:
            raise ValueError("test must be above 0, and test + validation must be under 1")

    def adapt(self, model: BaseEstimator) -> tuple[BaseEstimator, Plan]:
        last = flatten(model)[-1]
        if not (self.validation and isinstance(last, BatchedModel) and hasattr(last, "validation")):
            return model, self
        model = clone(model)
        flatten(model)[-1].set_params(validation=self.validation / (1 - self.test))
        return model, replace(self, validation=0.0)

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        units = population(data.table, self.stratify)
        test = max(1, math.floor(self.test * units.size + 0.5))
        unused = math.floor(self.validation * units.size + 0.5)
        if test + unused >= units.size:
            noun = units_of(data.table).noun
            raise ValueError(f"{self!r} leaves none of the {units.size} {noun} to train on")
        return {MAIN: draws.Splits(units, test, unused, int(self.repeats))}

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        return held_out_finding("holdout", totals[MAIN], table, scoring)

    def __str__(self) -> str:
        shares = [1 - self.test - self.validation, self.validation, self.test]
        split = "/".join(f"{100 * share:.3g}" for share in shares if share)
        return counted(self.repeats, f"{split} holdout split")


@dataclass(frozen=True, eq=False)
class Splitter(Plan):
    """A scikit-learn splitter, or a list of (training rows, test rows)."""

    cv: Splits
    is_given = True

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        table, splits = data.table, self.cv
        if hasattr(splits, "split"):
            if getattr(splits, "random_state", 0) is None:
                splits = clone(splits, safe=False)
                splits.random_state = seed
            y = table.y if table.classes is None else table.classes[table.y]
            splits = clone(splits, safe=False).split(data.given, y, table.groups)
        tests, trains, rounds = [], [], []
        this_round, in_round = 0, np.zeros(table.rows, bool)
        for split in splits:
            train, test = _check_split(split, table)
            if in_round[test].any():
                this_round, in_round[:] = this_round + 1, False
            in_round[test] = True
            rounds.append(this_round)
            tests.append(test)
            trains.append(train)
        if not tests:
            raise ValueError("the splitter gave no splits")
        return {MAIN: draws.GivenSplits(table.rows, tests, trains, np.array(rounds))}

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        return held_out_finding("cross_validation", totals[MAIN], table, scoring)

    def __str__(self) -> str:
        name = type(self.cv).__name__
        return f"splits by {name}" if hasattr(self.cv, "split") else "given splits"


def _check_split(
    split: Iterable[ArrayLike], table: Table
) -> tuple[NDArray[np.intp] | None, NDArray[np.intp]]:
    """The training rows, or None if they are all the others, and the test rows."""
    try:
        train, test = (np.arange(table.rows)[np.asarray(side)] for side in split)
    except (TypeError, ValueError, IndexError):
        raise ValueError(
            "a split must be (training rows, test rows), each given as indices into the "
            f"{table.rows} rows"
        ) from None
    counts = np.bincount(train, minlength=table.rows)
    if counts[test].any():
        raise ValueError("a split tests on rows that it also trains on")
    groups = table.groups
    if groups is not None and np.bincount(groups, counts)[groups[test]].any():
        raise ValueError("a split has one group on both sides; use a splitter that honours groups")
    counts[test] = 1
    return None if (counts == 1).all() else train, test


def check_plan(plan: "Plan | Splits") -> Plan:
    if isinstance(plan, Plan):
        return plan
    if isinstance(plan, type):
        raise ValueError(f"plan must be an instance; write {plan.__name__}() with its brackets")
    if hasattr(plan, "get_n_splits"):
        from sklearn import model_selection

        return _LeaveOneRowOut() if type(plan) is model_selection.LeaveOneOut else Splitter(plan)
    if hasattr(plan, "__iter__") and not isinstance(plan, str):
        return Splitter(list(plan))
    raise ValueError(
        f"unknown plan {plan!r}; use one such as KFold(10, 10) or Bootstrap(2000), "
        "or a scikit-learn splitter"
    )
