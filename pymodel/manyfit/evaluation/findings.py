"""Filling in a Result from a plan's finding, with a note on everything that was not ordinary."""

from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.base.batch import Floats, Outcome, Table
from manyfit.base.measures import MEASURES, Measure, Output, Scoring
from manyfit.base.text import counted, listed
from manyfit.engine.units import units_of
from manyfit.evaluation.measuring import Measured
from manyfit.evaluation.plans.standard import Plan
from manyfit.evaluation.results import Result
from manyfit.evaluation.statistics.curves import Curve, Scores
from manyfit.evaluation.statistics.estimates import (
    Evidence,
    Finding,
    gather,
    mean_loss,
    row_weights,
)
from manyfit.evaluation.statistics.totals import Fits, Totals
from manyfit.models.real_fits import last_estimator

_SAME = 1e-12  # Losses this close differ only in the order of their sums.


def fill_result(
    blank: Result,
    found: list[Measured],
    evidence: Evidence,
    plan: Plan,
    totals: Totals,
    causes: list[str],
    are_posteriors: bool,
) -> Result:
    """`evidence` has the losses of single rows, and `totals` are its main stream's."""
    finding, scoring, table = found[0].finding, evidence.scoring, evidence.table
    measure, measures, by_measure, methods = finding.evidence[0].scoring.measure, {}, {}, {}
    notes: list[str] = []
    for each in found:
        own, held_out = each.finding.evidence[0].scoring.measure, each.finding.evidence[0].mean
        measures[own.name] = float(own.shown(held_out))
        by_measure[own.name] = dict(zip(("estimate", "low", "high"), each.point(plan), strict=True))
        by_measure[own.name] |= {k: float(own.shown(v)) for k, v in each.finding.estimates.items()}
        notes += each.finding.notes
        if np.isnan(each.finding.loss):
            notes.append(f"The {undefined(own)}.")
        else:
            methods[own.name] = each.method(plan)
    measures.setdefault(scoring.measure.name, float(scoring.measure.shown(evidence.mean)))
    scores = predictions = None
    if table.classes is not None:
        measures |= _vote_measures(totals, evidence)
    if totals.sample_scores.size and table.classes is None:
        # A run resumed from release 0.1.0 has no predictions for its first rounds.
        values = totals.sample_scores[..., 0]
        times = totals.sample_scored[: len(values)][values.any(axis=1)].sum(axis=0)
        predictions = values.sum(axis=0) / np.where(times > 0, times, np.nan)
    elif totals.sample_scores.size:
        cells = np.nonzero(totals.sample_scores.any(axis=2))
        scores = Scores(cells[1].astype(np.int32), totals.sample_scores[cells], are_posteriors)
        measures = _posterior_measures(scores, table, scoring) | measures
    row_notes = [*_copy_notes(table, plan), *_row_notes(table, evidence.times > 0)]

    def shown(loss: Floats | None) -> Floats | None:
        return None if loss is None else measure.shown(loss)

    error, low, high, *_ = by_measure[measure.name].values()
    curve = []
    for (rows, whole), (_, basis) in zip(finding.curve, found[0].basis.curve, strict=True):
        at_size = (
            found[0]._replace(finding=whole, basis=basis, rates=()) if whole and basis else None
        )
        curve.append((rows, *(at_size.point(plan) if at_size else [np.nan] * 3)))
    return replace(
        blank,
        error=error,
        interval=(low, high),
        estimates={name: float(measure.shown(value)) for name, value in finding.estimates.items()},
        monte_carlo_error=finding.monte_carlo_error,
        measures=measures,
        notes=(
            *_fit_notes(blank.fits, causes),
            *row_notes * (plan.keeps_rows and blank.refitted),
            *dict.fromkeys(notes),
            *blank.notes,
        ),
        by_measure=by_measure,
        methods=methods,
        row_losses=np.where(evidence.times > 0, evidence.row_loss, np.nan),
        row_weights=evidence.weight,
        votes=None if table.classes is None else totals.votes.T,
        distribution=shown(finding.distribution),
        replicate_values=shown(finding.replicates),
        scores=scores,
        predictions=predictions,
        units=units_of(table).joined,
        p_value=_p_value(finding),
        permuted=shown(finding.permuted),
        curve=Curve(*np.transpose(curve)) if curve else None,
        sample_weight=table.sample_weight,
        sweep_weights=scores
        and gather(
            totals, table, replace(scoring, measure=MEASURES["error"]), evidence.by_row
        ).weight,
    )


def undefined(measure: Measure) -> str:
    return f"{measure.title} is undefined{measure.undefined_if and ': '}{measure.undefined_if}"


def _p_value(finding: Finding) -> float | None:
    if (permuted := finding.permuted) is None:
        return None
    loss = finding.loss if finding.unshuffled is None else finding.unshuffled
    # A permutation that gave no estimate counts against the model.
    as_good = len(permuted) - np.count_nonzero(permuted > loss + _SAME)
    return float((1 + as_good) / (1 + len(permuted)))


def cost_notes(model: BaseEstimator, scoring: Scoring) -> tuple[str, ...]:
    """A note if the costs score answers that were chosen without them."""
    costs, last = scoring.costs, last_estimator(model)
    is_told = any(getattr(last, name, None) is not None for name in ("costs", "class_weight"))
    if costs is None or is_told or np.allclose(costs, costs.max() * (1 - np.eye(len(costs)))):
        return ()
    return (
        "The costs were used to score the predictions, but the model did not know them. For it "
        "to predict the class of least expected cost, give the costs to the model too.",
    )


def unlike_the_full_fit(finding: Finding, share: float) -> Finding:
    """A `share` of the fits was regularised and the fit on all rows is not: it is another rule."""
    note = (
        "The fit on all rows needs no regularising, so it differs from those fits and may "
        "predict worse than they did. The interval is widened to allow for that. To avoid this, "
        "give the model a fixed shrinkage or penalty, which then applies to every fit."
    )
    evidence = tuple(replace(each, unlike=share) for each in finding.evidence)
    return replace(finding, evidence=evidence, notes=finding.notes + (note,) * (share >= 0.1))


def _vote_measures(totals: Totals, evidence: Evidence) -> dict[str, float]:
    scoring, table, found = evidence.scoring, evidence.table, {}
    for name, each in MEASURES.items():
        is_offered = each.counts_answers and (scoring.costs is not None or not each.uses_costs)
        if not is_offered or each is scoring.measure:
            continue
        own = replace(scoring, measure=each)
        if each.loss is not evidence.scoring.measure.loss:
            evidence = gather(totals, table, own, evidence.by_row)
        weight = row_weights(evidence.times, table, own, evidence.by_row)
        found[name] = float(weight @ evidence.row_loss)
    return found


def _posterior_measures(scores: Scores, table: Table, scoring: Scoring) -> dict[str, float]:
    if not scores.are_posteriors:
        return {}
    cells = Outcome(scores.rows[None], None, scores.log_posterior[None])
    times = np.bincount(scores.rows, minlength=table.rows).astype(np.float64)
    found = {}
    for name, measure in MEASURES.items():
        if measure.output == Output.POSTERIORS and measure.loss:
            own = replace(scoring, measure=measure)
            sums = np.bincount(scores.rows, own.losses(table.y[scores.rows], cells)[0], table.rows)
            found[name] = mean_loss(sums.astype(np.float64), times, table, own)
    return found


def _fit_notes(fits: Fits, causes: list[str]) -> list[str]:
    endings = {
        "failed": f"failed and are left out: {'; '.join(causes).rstrip('.')}",
        "regularised": "had a singular covariance or separated classes, and had to be regularised",
        "class_absent": "lacked a class among their training rows, and so never predicted it",
        "unconverged": "stopped at the limit on iterations, before they converged",
    }
    return [
        f"{getattr(fits, kind):,} of {counted(fits.total, 'fit')} {ending}."
        for kind, ending in endings.items()
        if getattr(fits, kind)
    ]


def _copy_notes(table: Table, plan: Plan) -> list[str]:
    units = units_of(table)
    if units.given or not (copies := table.rows - units.size):
        return []
    found = f"{copies:,} of the {table.rows:,} rows {'is a copy' if copies == 1 else 'are copies'}"
    if plan.is_given:
        return [
            f"{found} of other rows. The splits were used as given. If one of them trains on a "
            "row and tests on its copy, the estimate is too optimistic."
        ]
    return [f"{found} of other rows. A row and its copies were always held out together."]


def _row_notes(table: Table, scored: np.ndarray) -> list[str]:
    notes = []
    if missing := int(np.count_nonzero(~scored)):
        notes.append(
            f"The estimate leaves out {counted(missing, 'row')} that no fit was tested on."
        )
    if table.classes is None:
        return notes
    sizes = np.bincount(table.y, minlength=table.n_classes)
    for k in np.flatnonzero(sizes == 1).tolist()[:10]:
        notes.append(
            f"Class {table.classes.tolist()[k]!r} has only one row, row "
            f"{np.argmax(table.y == k)}, so whenever that row is held out, the model has no "
            "example of its class."
        )
    if table.groups is not None:
        some_group = np.zeros(len(sizes), table.groups.dtype)
        some_group[table.y] = table.groups
        elsewhere = np.bincount(table.y, table.groups != some_group[table.y], len(sizes))
        alone = (elsewhere == 0) & (sizes > 1)
        if alone.any():
            notes.append(
                "These classes lie in one group each, so the model has no example of them when "
                f"that group is held out: {listed(map(repr, table.classes[alone].tolist()))}."
            )
    return notes
