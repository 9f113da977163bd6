"""From a stream's totals to estimates: held-out, apparent, optimism-corrected, .632 and .632+."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from manyfit.base.batch import Floats, Table, Values, ratio_or_zero, row_blocks
from manyfit.base.measures import Scoring
from manyfit.engine.units import units_of
from manyfit.evaluation.statistics.totals import Totals

# The instability that is assumed if no row was scored by two different fits, as in leave-one-out.
UNMEASURED = 0.4


@dataclass(frozen=True, eq=False)
class Evidence:
    """One model's held-out losses, from which intervals are made."""

    scoring: Scoring
    table: Table
    row_loss: Floats  # (n,) the mean over the fits that scored the row; 0 if none did
    times: Floats  # (n,) how many fits scored the row
    by_row: bool  # Whether a row counts once, however often it was held out.
    weight: Floats  # (n,) each row's part in the estimate, summing to 1
    loss: Values  # (rounds, n) the first rounds, cell by cell; 0 where a row was not scored
    scored: Values  # (rounds, n) uint8
    inflation: float = 1.0  # the factor by which to inflate the variance, if the plan measured it
    tested: float = 0.0  # the share of the rows that one fit scores
    # The rows that a fit lacks over those that it has; 0 if no two different fits scored a row.
    odds: float = 0.0
    # The share of the answers' variance that another table of training rows would change.
    instability: float = UNMEASURED
    unlike: float = 0.0  # the share of fits that were regularised, if that on all rows is not
    is_fixed: bool = False  # One model, which is the subject of the interval, scored every row.

    @property
    def mean(self) -> float:
        return float(self.weight @ self.row_loss)

    def scaled_to(self, mean: float) -> "Evidence":
        return replace(self, row_loss=self.row_loss * ratio_or_zero(mean, self.mean))


@dataclass(frozen=True, eq=False)
class Finding:
    """What a plan concludes about one model. Every value is a loss, so for AUC one minus it."""

    loss: float
    estimates: dict[str, float]
    monte_carlo_error: float | None
    # The interval spans those of all the members. The first is the plain held-out evidence.
    evidence: tuple[Evidence, ...]
    distribution: Floats  # in each of the first rounds
    replicates: Floats | None = None  # in each replicate, if they were kept
    permuted: Floats | None = None  # under each permutation
    curve: tuple[tuple[float, "Finding | None"], ...] = ()  # at each number of training rows
    headline: Callable[[float], float] | None = None  # `loss`, had the held-out mean been another
    notes: tuple[str, ...] = ()
    unshuffled: float | None = None  # on the permutations' splits, if those are not the plan's

    def on_cells(self, cells: Values) -> "Finding":
        """As it would be from only these cells of the first rounds, (rounds, n)."""
        first, times = self.evidence[0], cells.sum(axis=0, dtype=np.float64)
        loss = first.loss[: len(cells)] * cells
        weight = row_weights(times, first.table, first.scoring, first.by_row)
        row_loss = ratio_or_zero(loss.sum(axis=0, dtype=np.float64), times)
        evidence = [
            replace(each, row_loss=row_loss, times=times, weight=weight, loss=loss, scored=cells)
            for each in self.evidence
        ]
        mean = evidence[0].mean
        for place, each in enumerate(self.evidence[1:], 1):
            evidence[place] = evidence[place].scaled_to(max(each.mean + mean - first.mean, 0))
        headline = self.headline(mean) if self.headline else self.loss + mean - first.mean
        return replace(self, loss=headline, evidence=tuple(evidence))


def row_sums(totals: Totals, table: Table, scoring: Scoring) -> tuple[Floats, Floats]:
    """Each row's summed held-out loss, and how many fits scored it."""
    if (matrix := scoring.matrix) is None:
        return totals.loss, totals.scored.astype(np.float64)
    blocks = [slice(block.start, block.stop) for block in row_blocks(table.rows, len(matrix))]
    sums, times = np.empty((2, table.rows))
    for rows in blocks:
        votes = totals.votes[:, rows].astype(np.float64)
        times[rows] = votes.sum(axis=0)
        votes *= matrix.T.take(table.y[rows], axis=1)
        sums[rows] = votes.sum(axis=0)
    return sums, times


def row_weights(times: Floats, table: Table, scoring: Scoring, by_row: bool = False) -> Floats:
    """Each row's part in a mean, within its class if the classes have fixed shares."""
    presence = np.minimum(times, 1) if by_row else times
    presence = presence if table.sample_weight is None else presence * table.sample_weight
    if (shares := scoring.shares) is not None:
        in_class = np.bincount(table.y, presence, scoring.n_classes)
        presence = presence * ratio_or_zero(shares, in_class)[table.y]
    return presence / (presence.sum() or 1.0)


def mean_loss(loss: Floats, times: Floats, table: Table, scoring: Scoring) -> float:
    return float(row_weights(times, table, scoring) @ ratio_or_zero(loss, times))


def gather(totals: Totals, table: Table, scoring: Scoring, by_row: bool) -> Evidence:
    loss, times = row_sums(totals, table, scoring)
    weight = row_weights(times, table, scoring, by_row)
    if not weight.any():
        if scoring.measure.ranks_rows:
            title = scoring.measure.title
            raise ValueError(
                f"{title} needs rows of two classes held out together, and no test set has that; "
                "use KFold"
            )
        raise ValueError("no successful fit had a row held out; use more replicates")
    sample = totals.sample_loss, totals.sample_scored
    return Evidence(scoring, table, ratio_or_zero(loss, times), times, by_row, weight, *sample)


def held_out_finding(
    name: str, totals: Totals, table: Table, scoring: Scoring, *, by_row: bool = False
) -> Finding:
    evidence = _with_instability(gather(totals, table, scoring, by_row), totals)
    values, noise = _by_round(evidence)
    replicates = round_means(totals.totals, scoring) if totals.totals.size else None
    if replicates is not None and totals.closed_form.size:
        replicates = np.where(evidence.times > 0, evidence.row_loss, np.nan)
    return Finding(evidence.mean, {name: evidence.mean}, noise, (evidence,), values, replicates)


def _with_instability(evidence: Evidence, totals: Totals) -> Evidence:
    """Measure how far the fits disagree, and scale that from the rows they lack to a new table."""
    counts, table, weight = totals.counts, evidence.table, evidence.weight
    if counts.total == 1 and not evidence.by_row:
        return replace(evidence, tested=1.0, instability=0.0, is_fixed=True)
    votes = totals.votes.astype(np.float64)
    times = votes.sum(axis=0) if table.n_classes else evidence.times
    tested, repeated = (
        float(times.sum()) / table.rows / max(counts.total - counts.failed, 1),
        times > 1,
    )
    # Repeats that hold out about one unit at a time only make the same fits again.
    if (share := weight @ repeated) < 0.5 or tested * units_of(table).size < 1.5 or tested >= 1:
        return replace(evidence, tested=tested)
    odds = 1.0 if evidence.by_row else tested / (1 - tested)
    weight = weight * repeated / share
    if table.n_classes:
        between, total = _disagreement(votes, times, weight)
        if total < 1e-9:  # One answer for all rows says nothing of how the scores vary.
            instability = UNMEASURED * (evidence.scoring.matrix is None)
        else:  # Answers change with the distance that the boundary moves, so with the odds' root.
            instability = between / total / odds**0.5
    else:
        deviations = (evidence.loss - evidence.row_loss) * evidence.scored
        sampled = np.maximum(evidence.scored.sum(axis=0, dtype=np.float64) - 1, 1)
        between = weight @ (np.einsum("rn,rn->n", deviations, deviations) / sampled)
        total = float(weight @ (evidence.row_loss - evidence.mean) ** 2)
        instability = float(ratio_or_zero(between, total)) / odds
    return replace(evidence, tested=tested, odds=odds, instability=min(max(instability, 0), 1))


def _disagreement(votes: Values, times: Floats, weight: Floats) -> tuple[float, float]:
    """The chance that two answers differ, for one row and for any two, as in Fleiss's kappa."""
    answers = votes @ (weight / np.maximum(times, 1))
    alike = (np.einsum("kn,kn->n", votes, votes) - times) / np.maximum(times * (times - 1), 1)
    return float(1 - weight @ alike), float(1 - answers @ answers)


def _by_round(evidence: Evidence) -> tuple[Floats, float | None]:
    """The mean loss in each sampled round, and the Monte Carlo error of the whole run's estimate.

    The estimate is nearly linear in the rounds, so its variance is the sum of their influences'.
    """
    scoring, level, table = evidence.scoring, evidence.row_loss, evidence.table
    members, own_weight = strata_of(table, scoring), table.row_weights
    if not evidence.by_row:
        sums, sizes = members @ (evidence.weight * level), members @ evidence.weight
        level = ratio_or_zero(sums, sizes) @ members
    columns = np.empty((1 + len(members), table.rows))
    columns[0], columns[1:] = ratio_or_zero(evidence.weight, evidence.times), members * own_weight
    loss = products_of_cells(evidence.loss, columns)
    columns[0] *= level
    rows = products_of_cells(evidence.scored, columns)
    if not (used := rows[:, 1:].any(axis=1)).all():
        loss, rows = loss[used], rows[used]
    influence, noise = loss[:, 0] - rows[:, 0], None
    if (count := len(influence)) > 1:
        rounds = count * (evidence.times @ own_weight) / rows[:, 1:].sum()
        influence -= influence.sum() / count
        noise = float(influence @ influence * rounds / (count - 1)) ** 0.5
        noise *= noise > 1e-12 * evidence.mean  # Identical rounds leave only rounding.
    return _mean_over_strata(loss[:, 1:], rows[:, 1:], scoring), noise


def products_of_cells(cells: Values, vectors: Floats) -> Floats:
    """cells @ vectors.T, in blocks whose conversion to float stays in the cache."""
    step, found = max(1, 15_000 // cells.shape[1]), np.empty((len(cells), len(vectors)))
    for start in range(0, len(cells), step):
        some = slice(start, start + step)
        np.matmul(cells[some].astype(np.float64, copy=False), vectors.T, out=found[some])
    return found


def strata_of(table: Table, scoring: Scoring) -> Floats:
    """Membership, (strata, n): of the classes if they have fixed shares, else of one stratum."""
    if scoring.shares is None:
        return np.ones((1, table.rows))
    return np.asarray(table.y == np.arange(scoring.n_classes)[:, None], np.float64)


def _mean_over_strata(loss: Floats, rows: Floats, scoring: Scoring) -> Floats:
    """Mean losses from sums (..., strata), over the strata that have rows. NaN if none has."""
    if (fixed := scoring.shares) is None:
        return np.asarray(loss / np.where(rows > 0, rows, np.nan))[..., 0]
    shares = (rows > 0) * fixed
    total = shares.sum(axis=-1)
    means = (ratio_or_zero(loss, rows) * shares).sum(axis=-1)
    return np.asarray(means / np.where(total > 0, total, np.nan))


def round_means(totals: Floats, scoring: Scoring) -> Floats:
    """Mean losses from `Totals.totals`."""
    return _mean_over_strata(totals[..., 0, 1, :], totals[..., 0, 0, :], scoring)


def point_632_plus(apparent: float, out_of_bag: float, no_signal: float) -> tuple[float, float]:
    """Efron and Tibshirani (1997): the .632 and .632+ estimates."""
    plain = 0.368 * apparent + 0.632 * out_of_bag
    gap = min(out_of_bag, no_signal) - apparent
    overfitting = gap / (no_signal - apparent) if gap > 0 else 0.0
    return plain, plain + gap * 0.368 * 0.632 * overfitting / (1 - 0.368 * overfitting)


def bootstrap_finding(totals: Totals, all_rows: Totals, table: Table, scoring: Scoring) -> Finding:
    found = held_out_finding("out_of_bag", totals, table, scoring, by_row=True)
    if all_rows.all_failed:
        note = (
            f"The fit on all rows failed ({all_rows.causes[0]}), so the estimate is out-of-bag "
            "instead of .632+."
        )
        return replace(found, notes=(note,))
    fit, weights, held_out = all_rows.outcome, table.row_weights, found.evidence[0]
    fit_loss = scoring.losses(table.y, fit, weights[None])[0]
    apparent = mean_loss(fit_loss, np.ones(table.rows), table, scoring)
    no_signal = scoring.by_chance(table.y, fit, weights / weights.sum())
    plain, plus = point_632_plus(apparent, held_out.mean, no_signal)
    whole_loss, whole_rows, own_loss, own_rows = totals.in_sample
    optimism = mean_loss(whole_loss, whole_rows, table, scoring)
    optimism -= mean_loss(own_loss, own_rows, table, scoring)
    estimates = {
        "apparent": apparent,
        "optimism_corrected": apparent + optimism,
        "out_of_bag": held_out.mean,
        ".632": plain,
        ".632+": plus,
    }

    def headline(out_of_bag: float) -> float:
        return point_632_plus(apparent, out_of_bag, no_signal)[1]

    if noise := found.monte_carlo_error:
        noise = (headline(held_out.mean + noise) - headline(held_out.mean - noise)) / 2
    # .632+ is too low for a rule that memorises, and too high for one that is short of rows. Such
    # a fit may be overconfident, and where that has no bound on its loss the span reaches lower.
    least = min(plain, apparent + optimism) if scoring.measure.overconfidence else plain
    evidence = held_out, held_out.scaled_to(least)
    return Finding(
        plus, estimates, noise, evidence, found.distribution, found.replicates, headline=headline
    )


def combined(scoring: Scoring, parts: Sequence[Finding]) -> Finding:
    """The finding for a measure from those for its parts.

    A statistic of several means is taken to first order as the mean of one loss on single rows
    (the delta method), so that intervals and differences treat it like any other measure.
    """
    if (statistic := scoring.measure.statistic) is None:
        return parts[0]

    def loss_of(values: Sequence[object]) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(scoring.measure.shown(statistic(np.array(values, np.float64))))

    def linear(*each: Evidence) -> Evidence:
        means = np.array([evidence.mean for evidence in each])
        steps = np.diag(1e-6 * np.where(means > 0, means, 1))
        ends = [loss_of(list(means[:, None] + sign * steps)) for sign in (1, -1)]
        slopes = np.nan_to_num((ends[0] - ends[1]) / (2 * steps.sum(axis=0)))
        constant, first = loss_of(list(means)) - slopes @ means, each[0]
        row_loss = (slopes @ [e.row_loss for e in each] + constant) * (first.times > 0)
        loss = (np.tensordot(slopes, [e.loss for e in each], 1) + constant) * first.scored
        return replace(first, scoring=scoring, row_loss=row_loss, loss=loss)

    first, evidence = parts[0], tuple(map(linear, *(part.evidence for part in parts)))
    curve = []
    for (rows, _), *others in zip(*(part.curve for part in parts), strict=True):
        found = [each for _, each in [(rows, _), *others] if each]
        curve.append((rows, combined(scoring, found) if found else None))
    return Finding(
        float(loss_of([part.loss for part in parts])),
        {key: float(loss_of([part.estimates[key] for part in parts])) for key in first.estimates},
        first.monte_carlo_error and _by_round(evidence[0])[1],
        evidence,
        loss_of([part.distribution for part in parts]),
        None if first.replicates is None else loss_of([part.replicates for part in parts]),
        None if first.permuted is None else loss_of([part.permuted for part in parts]),
        tuple(curve),
        notes=first.notes,
        unshuffled=None
        if first.unshuffled is None
        else float(loss_of([part.unshuffled for part in parts])),
    )
