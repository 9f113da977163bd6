"""Filling in a Result from a plan's finding, with a note on everything that was not ordinary."""

from dataclasses import replace

import numpy as np

from manyfit.base.batch import Outcome, Table
from manyfit.base.measures import FROM_VOTES, Scoring, losses
from manyfit.base.text import counted, listed
from manyfit.engine.units import units_of
from manyfit.evaluation.plans.standard import Plan
from manyfit.evaluation.results import Fits, Result
from manyfit.evaluation.statistics.curves import Scores
from manyfit.evaluation.statistics.estimates import (
    Finding,
    gather,
    mean_loss,
    round_means,
    row_sums,
)
from manyfit.evaluation.statistics.tally import Totals


def fill_result(
    blank: Result,
    finding: Finding,
    plan: Plan,
    totals: Totals,
    causes: list[str],
    are_posteriors: bool,
) -> Result:
    """`totals` are those of the plan's main stream."""
    evidence = finding.evidence[0]
    scoring, table = evidence.scoring, evidence.table
    scored = row_sums(totals, table, scoring)[1] > 0
    row_losses = np.where(scored, evidence.row_loss, np.nan)
    measures = {scoring.measure: float(scoring.shown(evidence.mean))}
    votes = scores = values = None
    if table.classes is not None:
        votes = totals["votes"].T.copy()
        measures |= _vote_measures(totals, table, scoring, "out_of_bag" in finding.estimates)
    if "sample_scores" in totals:
        cells = np.nonzero(evidence.scored)
        scores = Scores(cells[1].astype(np.int32), totals["sample_scores"][cells], are_posteriors)
        measures = _posterior_measures(scores, table, scoring) | measures
    if "totals" in totals:
        values = scoring.shown(round_means(totals["totals"], scoring))
        if "closed_form" in totals:
            values = row_losses.copy()
    row_notes = [*_copy_notes(table, plan), *_row_notes(table, scored)] if plan.keeps_rows else []
    return replace(
        blank,
        error=float(scoring.shown(finding.loss)),
        interval=scoring.shown_interval(*plan.interval(finding)),
        estimates={name: float(scoring.shown(value)) for name, value in finding.estimates.items()},
        monte_carlo_error=finding.monte_carlo_error,
        measures=measures,
        notes=(*_fit_notes(blank.fits, causes), *row_notes, *finding.notes),
        row_losses=row_losses,
        row_weights=evidence.weight,
        votes=votes,
        replicate_values=values,
        scores=scores,
        **finding.extras,
    )


def unlike_the_full_fit(finding: Finding, share: float) -> Finding:
    """A `share` of the fits was regularised and the fit on all rows is not: it is another rule."""
    note = (
        "The fit on all rows is not regularised, so it may do worse than these fits, and the "
        "interval is widened. A fixed shrinkage would make them alike."
    )
    evidence = tuple(replace(each, unlike=share) for each in finding.evidence)
    return replace(finding, evidence=evidence, notes=finding.notes + (note,) * (share >= 0.1))


def _vote_measures(
    totals: Totals, table: Table, scoring: Scoring, by_row: bool
) -> dict[str, float]:
    return {
        measure: gather(totals, table, replace(scoring, measure=measure), by_row=by_row).mean
        for measure in FROM_VOTES
        if measure != scoring.measure and (measure != "cost" or scoring.costs is not None)
    }


def _posterior_measures(scores: Scores, table: Table, scoring: Scoring) -> dict[str, float]:
    if not scores.are_posteriors:
        return {}
    cells = Outcome(scores.rows[None], None, scores.log_posterior[None])
    times = np.bincount(scores.rows, minlength=table.rows).astype(np.float64)
    found = {}
    for measure in ("log_loss", "brier"):
        loss = losses(measure, table.y[scores.rows], cells, None, None)[0]
        sums = np.bincount(scores.rows, loss, table.rows).astype(np.float64)
        found[measure] = mean_loss(sums, times, table, replace(scoring, measure=measure))
    return found


def _fit_notes(fits: Fits, causes: list[str]) -> list[str]:
    endings = {
        "failed": f"failed and are left out: {'; '.join(causes).rstrip('.')}",
        "regularised": "had a singular covariance, which was regularised",
        "class_absent": "lacked a class, and so never predicted it",
        "unconverged": "stopped at the limit on iterations",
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
            f"{found} of other rows. The splits were used as given, and any that trains on one "
            "copy and tests on another flatters the model."
        ]
    return [f"{found} of other rows. Every split keeps a row and its copies on one side."]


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
            f"Class {table.classes.tolist()[k]!r} has only one row, row {np.argmax(table.y == k)}, "
            "which is never predicted from its own class."
        )
    if table.groups is not None:
        pairs = np.unique(table.groups.astype(np.int64) * table.n_classes + table.y)
        alone = (np.bincount(pairs % table.n_classes, minlength=len(sizes)) == 1) & (sizes > 1)
        if alone.any():
            notes.append(
                "These classes lie in one group each, so they are never predicted from their own "
                f"class: {listed(map(repr, table.classes[alone].tolist()))}."
            )
    return notes
