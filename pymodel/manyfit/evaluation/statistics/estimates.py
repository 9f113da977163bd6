"""From a stream's totals to estimates: held-out, apparent, optimism-corrected, .632 and .632+."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Floats, Outcome, Table
from manyfit.base.measures import Scoring, losses, no_information
from manyfit.evaluation.statistics.tally import Totals


@dataclass(frozen=True, eq=False)
class Evidence:
    """One model's held-out losses, from which intervals are made."""

    scoring: Scoring
    table: Table
    row_loss: Floats  # (n,) mean over the fits that scored the row; 0 if none did
    weight: Floats  # (n,) each row's part in the estimate, summing to 1
    loss: NDArray[Any]  # (rounds, n) the first rounds, cell by cell; 0 where not scored
    scored: NDArray[np.uint8]  # (rounds, n)
    inflation: float = 1.0  # of the variance, where the plan has measured it
    instability: float = 0.0  # the share of the losses' variance that lies between fits
    unlike: float = 0.0  # the share of fits that were regularised, if that on all rows is not

    @property
    def mean(self) -> float:
        return float(self.weight @ self.row_loss)

    def scaled_to(self, mean: float) -> "Evidence":
        return replace(self, row_loss=self.row_loss * ratio(mean, self.mean))


@dataclass(frozen=True, eq=False)
class Finding:
    """What a plan concludes about one model. All values are losses, so for AUC one minus it."""

    loss: float
    estimates: dict[str, float]
    monte_carlo_error: float | None
    # The interval spans those of all the members. The first is the plain held-out evidence.
    evidence: tuple[Evidence, ...]
    extras: dict[str, Any] = field(default_factory=dict)  # further fields of the Result
    notes: tuple[str, ...] = ()
    independent: Floats | None = None  # each replicate's loss, if each has a table of its own


def row_sums(totals: Totals, table: Table, scoring: Scoring) -> tuple[Floats, Floats]:
    """Each row's summed held-out loss, and how many fits scored it."""
    matrix = scoring.matrix
    if matrix is None:
        return totals["loss"], totals["scored"].astype(np.float64)
    votes = totals["votes"]
    return (votes * matrix.T[:, table.y]).sum(axis=0), votes.sum(axis=0, dtype=np.float64)


def row_weights(presence: Floats, table: Table, scoring: Scoring) -> Floats:
    """Weights in proportion to `presence`, within each class if the classes have fixed shares."""
    if (shares := scoring.shares) is not None:
        in_class = np.bincount(table.y, presence, scoring.n_classes)
        presence = presence * ratio(shares, in_class)[table.y]
    return ratio(presence, presence.sum())


def ratio(above: Any, below: Any) -> Floats:
    """above / below, or 0 where below is 0."""
    return np.asarray(above / np.where(below > 0, below, np.inf))


def mean_loss(loss: Floats, times: Floats, table: Table, scoring: Scoring) -> float:
    return float(row_weights(times, table, scoring) @ ratio(loss, times))


def gather(totals: Totals, table: Table, scoring: Scoring, *, by_row: bool) -> Evidence:
    """`by_row` gives each row the same weight, however often it was held out."""
    loss, times = row_sums(totals, table, scoring)
    weight = row_weights(np.minimum(times, 1) if by_row else times, table, scoring)
    if not weight.any():
        if scoring.measure == "auc":
            raise ValueError("AUC needs rows of two classes held out together; use KFold")
        raise ValueError("no successful fit had a row held out; use more replicates")
    sample = totals["sample_loss"], totals["sample_scored"]
    return Evidence(scoring, table, ratio(loss, times), weight, *sample)


def held_out_finding(
    name: str, totals: Totals, table: Table, scoring: Scoring, *, by_row: bool = False
) -> Finding:
    evidence = gather(totals, table, scoring, by_row=by_row)
    if not by_row:  # a bootstrap allows for its missing rows through the .632 estimate
        evidence = replace(evidence, instability=_instability(evidence))
    values, noise = _by_round(evidence, totals, by_row)
    extras = {"distribution": scoring.shown(values)}
    return Finding(evidence.mean, {name: evidence.mean}, noise, (evidence,), extras)


def _instability(evidence: Evidence) -> float:
    """0 if all fits get the same rows wrong, and 1 if no row is harder than another."""
    if (matrix := evidence.scoring.matrix) is None:
        return 0.0
    rate = ratio(evidence.row_loss, matrix[evidence.table.y, -1])
    mean = evidence.weight @ rate
    return float(ratio(evidence.weight @ (rate * (1 - rate)), mean * (1 - mean)))


def _by_round(evidence: Evidence, totals: Totals, by_row: bool) -> tuple[Floats, float | None]:
    """The mean loss in each sampled round, and the Monte Carlo error of the whole run's estimate.

    The estimate is nearly linear in the rounds, so its variance is the sum of their influences'.
    """
    table, scoring = evidence.table, evidence.scoring
    times = row_sums(totals, table, scoring)[1]
    members = strata_of(table, scoring)
    level = evidence.row_loss
    if not by_row:
        level = members @ ratio((evidence.weight * level) @ members, evidence.weight @ members)
    per_cell = ratio(evidence.weight, times)
    loss = _times(evidence.loss, np.column_stack([per_cell, members]))
    rows = _times(evidence.scored, np.column_stack([per_cell * level, members]))
    used = rows[:, 1:].any(axis=1)
    influence = (loss[:, 0] - rows[:, 0])[used]
    noise = None
    if len(influence) > 1:
        rounds = len(influence) * times.sum() / rows[:, 1:].sum()
        noise = float(influence.std(ddof=1) * np.sqrt(rounds))
        noise *= noise > 1e-12 * evidence.mean  # identical rounds leave only rounding
    return mean_over_strata(loss[used, 1:], rows[used, 1:], scoring), noise


def _times(cells: NDArray[Any], columns: Floats) -> Floats:
    """cells @ columns, in blocks whose conversion to float stays in the cache."""
    step = max(1, 15_000 // cells.shape[1])
    blocks = (cells[start : start + step] for start in range(0, len(cells), step))
    return np.concatenate([block.astype(np.float64) @ columns for block in blocks])


def strata_of(table: Table, scoring: Scoring) -> Floats:
    """Membership, (n, strata): of the classes if they have fixed shares, else of one stratum."""
    if scoring.shares is None:
        return np.ones((table.rows, 1))
    return np.asarray(table.y[:, None] == np.arange(scoring.n_classes), np.float64)


def mean_over_strata(loss: Floats, rows: Floats, scoring: Scoring) -> Floats:
    """Mean losses from sums (..., strata), over the strata that have rows. NaN if none has."""
    shares = (rows > 0) * (1.0 if scoring.shares is None else scoring.shares)
    total = shares.sum(axis=-1)
    means = (ratio(loss, rows) * shares).sum(axis=-1)
    return np.asarray(means / np.where(total > 0, total, np.nan))


def round_means(totals: Floats, scoring: Scoring) -> Floats:
    """Mean losses from a stream's "totals", (..., sides, 3, strata)."""
    return mean_over_strata(totals[..., 0, 1, :], totals[..., 0, 0, :], scoring)


def point_632_plus(apparent: float, out_of_bag: float, no_signal: float) -> tuple[float, float]:
    """Efron and Tibshirani (1997): the .632 and .632+ estimates."""
    plain = 0.368 * apparent + 0.632 * out_of_bag
    gap = min(out_of_bag, no_signal) - apparent
    overfitting = gap / (no_signal - apparent) if gap > 0 else 0.0
    return plain, plain + gap * 0.368 * 0.632 * overfitting / (1 - 0.368 * overfitting)


def bootstrap_finding(totals: Totals, all_rows: Totals, table: Table, scoring: Scoring) -> Finding:
    found = held_out_finding("out_of_bag", totals, table, scoring, by_row=True)
    if all_rows.all_failed:
        note = f"The fit on all rows failed ({all_rows.causes[0]}), so the estimate is out-of-bag."
        return replace(found, notes=(note,))
    fit = Outcome(*map(all_rows.arrays().get, Outcome._fields))
    everywhere = np.ones(table.rows)
    fit_loss = losses(scoring.measure, table.y, fit, scoring.matrix, everywhere[None])[0]
    apparent, held_out = mean_loss(fit_loss, everywhere, table, scoring), found.evidence[0]
    no_signal = no_information(scoring, table.y, fit)
    plain, plus = point_632_plus(apparent, held_out.mean, no_signal)
    whole_loss, whole_rows, own_loss, own_rows = totals["in_sample"]
    optimism = mean_loss(whole_loss, whole_rows, table, scoring)
    optimism -= mean_loss(own_loss, own_rows, table, scoring)
    estimates = {
        "apparent": apparent,
        "optimism_corrected": apparent + optimism,
        "out_of_bag": held_out.mean,
        ".632": plain,
        ".632+": plus,
    }
    noise = found.monte_carlo_error
    if noise:
        above, below = (
            point_632_plus(apparent, held_out.mean + s, no_signal) for s in (noise, -noise)
        )
        noise = (above[1] - below[1]) / 2
    # .632+ is too low for a rule that memorises, and too high for one that is short of rows.
    # The log loss of a fit that is short of rows has no bound, so there the span reaches lower.
    least = min(plain, apparent + optimism) if scoring.measure == "log_loss" else plain
    return Finding(plus, estimates, noise, (held_out, held_out.scaled_to(least)), found.extras)
