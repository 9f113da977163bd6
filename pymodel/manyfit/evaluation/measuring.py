"""One measure of one model: what the plan concludes from the totals of the measure's parts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from manyfit.base.batch import Floats, Table, ratio_or_zero
from manyfit.base.intervals import Spread
from manyfit.base.measures import MEASURES, Measure, Scoring
from manyfit.evaluation.plans.standard import MAIN, Plan
from manyfit.evaluation.statistics.estimates import Finding, combined, held_out_finding
from manyfit.evaluation.statistics.pooling import pooled_finding, shifted, with_pseudo_values
from manyfit.evaluation.statistics.totals import Totals

_WITHIN_CLASSES = MEASURES["sensitivity"], MEASURES["specificity"]
_OF_RATES = "Those of sensitivity and specificity are combined as by Zou and Donner (2008)."


class Measured(NamedTuple):
    finding: Finding
    # A measure that only transforms a simpler one, as RMSE does, takes that one's interval.
    basis: Finding
    from_basis: Callable[[Floats], Floats] = np.positive
    # Under priors, a measure such as PPV is a function of the rates of errors in the two classes.
    rates: tuple[Finding, ...] = ()

    def point(self, plan: Plan) -> tuple[float, float, float]:
        """The estimate and the ends of its interval, as they are shown."""
        measure, loss = self.finding.evidence[0].scoring.measure, self.finding.loss
        if np.isnan(loss):
            return np.nan, np.nan, np.nan
        low, high = self.from_basis(np.array(plan.interval(self.basis)))
        if self.rates:
            low, high = _from_rates(self.finding, self.rates, plan)
        return float(measure.shown(loss)), *measure.shown_interval(min(low, loss), max(high, loss))

    def method(self, plan: Plan) -> str:
        if self.rates:
            return f"{plan.method(self.rates[0])} {_OF_RATES}"
        is_shifted = self.finding.evidence[0].scoring.measure.pooled
        return plan.method(self.finding if is_shifted else self.basis)

    def changed(self, change: Callable[[Finding], Finding]) -> "Measured":
        rates = tuple(map(change, self.rates))
        return Measured(change(self.finding), change(self.basis), self.from_basis, rates)


def measured(
    plan: Plan, parts: list[dict[str, Totals]], table: Table, scoring: Scoring
) -> Measured:
    """`parts` has the totals of each stream, for each of the measure's parts."""
    measure = scoring.measure
    if measure.pooled:
        totals = {name: with_pseudo_values(each, table, scoring) for name, each in parts[0].items()}
        found = pooled_finding(plan.conclude(totals, table, scoring), parts[0][MAIN])
        return Measured(found, found) if measure.least == 0 else _of_either_sign(found)
    each = zip(parts, scoring.parts, strict=True)
    findings = [plan.conclude(totals, table, part) for totals, part in each]
    found = combined(scoring, findings)
    if (statistic := measure.statistic) and len(findings) == 1:
        return Measured(found, findings[0], lambda ends: measure.shown(statistic(ends[None])))
    # A simulation's interval comes from its replicates, and not from the rows.
    if not (measure.rate and plan.keeps_rows):
        return Measured(found, found)
    as_proportion = partial(_as_proportion, found, findings, parts[0][MAIN])
    # Priors weight the classes apart, so the rows with one answer are then no binomial sample.
    if scoring.priors is not None and measure not in _WITHIN_CLASSES:
        missed, alarms = map(as_proportion, _WITHIN_CLASSES)
        return Measured(found, found, rates=(missed, alarms) if missed and alarms else ())
    if proportion := as_proportion(measure):
        return Measured(found, proportion, measure.of_rate)
    return Measured(found, found)


def _from_rates(found: Finding, rates: tuple[Finding, ...], plan: Plan) -> tuple[float, float]:
    """Move each rate to the ends of its interval, and add up the squares of what that changes."""
    scoring = found.evidence[0].scoring
    assert scoring.measure.statistic is not None
    positive = float(found.evidence[0].weight @ (found.evidence[0].table.y == scoring.positive))
    (missed, alarms), ends = (each.loss for each in rates), [plan.interval(each) for each in rates]
    moved = np.array([[ends[0], [missed] * 2], [[alarms] * 2, ends[1]]])  # [rate, which, end]
    means = np.array([positive * moved[0], (1 - positive) * moved[1], np.full((2, 2), positive)])
    changes = np.nan_to_num(scoring.measure.shown(scoring.measure.statistic(means)) - found.loss)
    below, above = np.sqrt((changes**2).sum(axis=0))
    return max(0.0, found.loss - below), min(1.0, found.loss + above)


def _wald(spread: Spread) -> tuple[float, float]:
    variance = float(spread.share**2 @ (spread.variances() / spread.rows)) / spread.worth
    return spread.mean - spread.z * variance**0.5, spread.mean + spread.z * variance**0.5


def _of_either_sign(found: Finding) -> Measured:
    """A plan's interval is for a positive loss, so this one is moved well clear of 0 and back."""
    first = found.evidence[0]
    offset = 2 * float(np.sqrt(first.weight @ (first.row_loss - first.mean) ** 2)) - first.mean
    scoring = replace(first.scoring, measure=replace(first.scoring.measure, interval=_wald))

    def moved(each: Finding) -> Finding:
        evidence = tuple(replace(shifted(own, offset), scoring=scoring) for own in each.evidence)
        curve = tuple((rows, point and moved(point)) for rows, point in each.curve)
        return replace(each, loss=each.loss + offset, evidence=evidence, curve=curve)

    return Measured(found, moved(found), lambda ends: ends - offset)


def _as_proportion(
    found: Finding, parts: list[Finding], totals: Totals, measure: Measure
) -> Finding | None:
    """The share of failures among the rows that are trials, such as those called positive."""
    first = found.evidence[0]
    rate = measure.rate
    assert rate is not None
    failures, trials = rate(np.array([part.evidence[0].row_loss for part in parts]))
    weight = first.weight * (trials := trials * (trials > 1e-12))
    if not weight.any():
        return None
    failed, tried = rate(np.array([part.evidence[0].loss for part in parts]))
    # As votes, a failure is a row without an answer, and a success one with the right answer.
    table, votes = first.table, np.zeros((first.scoring.n_classes + 1, first.table.rows))
    votes[table.y, np.arange(table.rows)] = (trials - failures).clip(0) * first.times
    votes[-1] = failures * first.times
    counted = Totals(totals.fits, votes, sample_loss=failed.astype(np.uint8))
    counted.sample_scored = tried.astype(np.uint8) * first.scored
    as_errors = replace(first.scoring, measure=MEASURES["error"], priors=None)
    held_out = held_out_finding("", counted, table, as_errors, by_row=first.by_row).evidence[0]
    held_out = replace(held_out, weight=weight / weight.sum(), inflation=first.inflation)

    def ratio(means: list[float]) -> float:
        return float(np.clip(ratio_or_zero(*rate(np.array(means))), 0, 1))

    kinds = zip(*(part.evidence[1:] for part in parts), strict=True)
    others = (held_out.scaled_to(ratio([each.mean for each in kind])) for kind in kinds)
    loss = ratio([part.loss for part in parts])
    curve = []
    for (rows, whole), *each in zip(found.curve, *(part.curve for part in parts), strict=True):
        at_size = [part for _, part in each if part]
        curve.append((rows, whole and _as_proportion(whole, at_size, totals, measure)))
    return replace(found, loss=loss, evidence=(held_out, *others), curve=tuple(curve))
