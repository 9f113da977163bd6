"""One call of `evaluate` or `compare`: from the models to streams of refits, and on to results."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle
from typing import ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.base.batch import Batch
from manyfit.base.measures import Output, Scoring
from manyfit.base.text import counted
from manyfit.engine.draws import AllRows, Draw, Draws, LeaveOut
from manyfit.engine.failures import cause_of, is_models_own
from manyfit.engine.jobs import Chunk, Job
from manyfit.engine.runner import Execution, Stream, run_streams
from manyfit.engine.units import units_of
from manyfit.evaluation.comparison import Comparison
from manyfit.evaluation.data import Data
from manyfit.evaluation.findings import cost_notes, fill_result, undefined, unlike_the_full_fit
from manyfit.evaluation.measuring import Measured, measured
from manyfit.evaluation.pairing import paired
from manyfit.evaluation.plans.permutation import Permutation
from manyfit.evaluation.plans.standard import ALL_ROWS, MAIN, MOST_REPLICATES, Plan
from manyfit.evaluation.refit.refitters import Refitter, make_refitter
from manyfit.evaluation.relabelled import Shuffles, relabelling
from manyfit.evaluation.results import Result
from manyfit.evaluation.scorecard import Scorecard
from manyfit.evaluation.statistics.estimates import Finding
from manyfit.evaluation.statistics.pooling import settle
from manyfit.evaluation.statistics.tally import Tallying
from manyfit.evaluation.statistics.totals import Fits, Totals, count_fits
from manyfit.models.grids import Candidate, batches_of

_HOPELESS = 1000  # A model whose first so many fits all fail is not run further.


class Refitting:
    """One stream of refits, with totals for each candidate and each part of the measures."""

    def __init__(self, work: Tallying, job: Job[list[Totals]]) -> None:
        self.work, table, variants = work, job.table, len(work.refitter.candidates)
        self.totals = [Totals() for _ in range(variants * len(work.card.parts))]
        for totals in self.totals if table.n_classes and job.draws.keeps_rows else ():
            totals.votes = np.zeros((table.n_classes + 1, table.rows), np.int64)
        self.stream = Stream(self._without_closed_form(job), self._add, variants, self._is_hopeless)

    def of(self, variant: int) -> list[Totals]:
        parts = len(self.work.card.parts)
        return self.totals[variant * parts : (variant + 1) * parts]

    def _add(self, parts: list[Totals]) -> None:
        draws, scorings = self.work.draws, cycle(self.work.card.parts)
        for totals, part, scoring in zip(self.totals, parts, scorings, strict=False):
            totals.add(part)
            if scoring.measure.pooled and draws.keeps == "totals" and not part.totals.size:
                settle(totals, scoring, totals.counts.total // draws.per_round)

    def _is_hopeless(self) -> bool:
        return self.stream.done >= _HOPELESS and all(each.all_failed for each in self.totals)

    def _without_closed_form(self, job: Job[list[Totals]]) -> Job[list[Totals]]:
        """Add the leave-one-out rows that need no refit. Returns the job that refits the others."""
        draws, table = job.draws, job.table
        if not isinstance(draws, LeaveOut) or units_of(table).are_groups:
            return job
        with job.kernels.float64():
            if not (closed := self.work.refitter.leave_one_out(job.kernels, table)):
                return job
            # The closed form leaves out one row, so a row with copies needs a refit.
            exact = closed[1] & (np.bincount(draws.unit_of_row)[draws.unit_of_row] == 1)
            batch = Batch.single(table, (~exact).view(np.uint8))
            chunk = Chunk(job.kernels, batch, Draw(batch.weights), batch.replicates)
            parts = self.work.reduce(chunk, closed[0])
        for part in parts:
            part.fits = count_fits(np.zeros(np.count_nonzero(exact), np.int32))
            part.closed_form = part.fits[:1]
        self._add(parts)
        draws = replace(draws, left_out=np.unique(draws.unit_of_row[~exact]))
        return replace(job, work=replace(self.work, draws=draws), draws=draws)


@dataclass
class _Entry:
    """One model's streams, and its place among their candidates; or why it has none."""

    refittings: dict[str, Refitting] = field(default_factory=dict)
    variant: int = 0
    refusal: Exception | None = None

    @property
    def resampled(self) -> list[Totals]:
        return [own.of(self.variant)[0] for key, own in self.refittings.items() if key != ALL_ROWS]

    @property
    def causes(self) -> list[str]:
        return list(dict.fromkeys(cause for each in self.resampled for cause in each.causes))


@dataclass
class Evaluation:
    models: Mapping[str, BaseEstimator]
    data: Data
    plan: Plan
    card: Scorecard
    seed: int
    execution: Execution
    posteriors: bool
    per_replicate: bool
    refits: ClassVar[bool] = True
    # Every stream, by a name that is the same when the run is resumed.
    refittings: dict[str, Refitting] = field(default_factory=dict, init=False)
    _entries: dict[str, _Entry] = field(default_factory=dict, init=False)

    def prepare(self) -> None:
        if isinstance(self.plan, Permutation):
            self.plan = self.plan.for_models(list(self.models.values()), self.data, self.seed)
        shared = self._draws(self.plan)
        for place, batch in enumerate(batches_of(self.models)):
            accepted: list[Candidate] = []
            for candidate in batch:
                with self._refusing([candidate]):
                    model, plan = self.plan.adapt(candidate.model)
                    refitter = self._refitter(candidate._replace(model=model))
                    accepted += refitter.candidates
            with self._refusing(accepted):
                if accepted:
                    draws = shared if plan is self.plan else self._draws(plan)
                    self._enter(place, replace(refitter, candidates=accepted), draws)

    def prepare_with(self, refitter: Refitter) -> None:
        """Run the candidates of a refitter that is ready, in place of the models."""
        self._enter(0, refitter, self._draws(self.plan))

    def _enter(self, place: int, refitter: Refitter, draws: dict[str, Draws]) -> None:
        own = self._refittings(refitter, draws)
        self._entries |= {c.name: _Entry(own, v) for v, c in enumerate(refitter.candidates)}
        self.refittings |= {f"{place}/{name}": each for name, each in own.items()}

    def refit(self, save: Callable[[], object] = bool) -> None:
        run_streams([each.stream for each in self.refittings.values()], self.execution, save)

    def conclude(self) -> Comparison:
        concluded = {name: self.result(name) for name in self.models}
        results = {name: result for name, (result, _) in concluded.items()}
        findings = {name: finding for name, (_, finding) in concluded.items() if finding}
        return paired(results, findings, self.plan)

    def refusal(self, name: str) -> Exception | None:
        return self._entries[name].refusal

    @contextmanager
    def _refusing(self, candidates: list[Candidate]) -> Iterator[None]:
        """A model's own error in the block ends these models' run, and no other's."""
        try:
            yield
        except Exception as error:
            if not is_models_own(error):
                raise
            self._entries |= {candidate.name: _Entry(refusal=error) for candidate in candidates}

    def _draws(self, plan: Plan) -> dict[str, Draws]:
        streams = plan.streams(self.data, self.seed)
        if (most := max(draws.count for draws in streams.values())) > MOST_REPLICATES:
            raise ValueError(f"{plan!r} needs {most:,} fits; the limit is {MOST_REPLICATES:,}")
        return streams

    def make_refitter(self, candidate: Candidate) -> Refitter:
        return make_refitter(candidate, self.data, self.execution)

    def _refitter(self, candidate: Candidate) -> Refitter:
        refitter = self.make_refitter(candidate)
        self.card.check_output(refitter.output)
        return refitter

    def _refittings(self, refitter: Refitter, draws: dict[str, Draws]) -> dict[str, Refitting]:
        table, count = self.data.table, max(each.count for each in draws.values())
        keep_scores = self.posteriors and (refitter.output > Output.ANSWERS or not table.n_classes)
        keep_replicates = self.per_replicate or self.plan.needs_replicates
        main = Tallying(refitter, draws[MAIN], self.card, keep_scores, keep_replicates)
        refittings = {}
        for name, each in draws.items():
            if isinstance(each, Shuffles):
                refittings[name] = Refitting(
                    *relabelling(refitter, each, self.card, table, self.seed)
                )
                refittings[name].stream.fits *= each.fits
                continue
            work = main if name == MAIN else Tallying(refitter, each, self.card)
            # The fit on all rows takes the main stream's shape, so that JAX compiles only once.
            effort = (main if name == ALL_ROWS else work).effort(table)
            job = Job(
                work, each, table, self.seed, effort, refitter.backend, refitter.holds_gil, count
            )
            refittings[name] = Refitting(work, job)
        return refittings

    def fits(self, name: str) -> Fits:
        return Fits(*map(sum, zip(*(t.counts for t in self._entries[name].resampled), strict=True)))

    def refitter(self, name: str) -> Refitter:
        return self._entries[name].refittings[MAIN].work.refitter

    def finding(self, name: str) -> Finding | None:
        """Under the headline measure, without all that a `result` adds to it."""
        found = self._measured(name, [self.card.headline])
        return None if isinstance(found, str) else found[0].finding

    def _measured(self, name: str, scorings: Iterable[Scoring]) -> list[Measured] | str:
        """What the plan concludes under each measure, or else why the model has no estimate."""
        entry, table = self._entries[name], self.data.table
        if entry.refusal is not None:
            return cause_of(entry.refusal)
        totals = {key: each.of(entry.variant) for key, each in entry.refittings.items()}
        counts = totals[MAIN][0].counts
        if totals[MAIN][0].all_failed:
            return f"all {counted(counts.total, 'fit')} failed: {'; '.join(entry.causes)}"
        streams = [
            {key: each[place] for key, each in totals.items()} for place in range(len(totals[MAIN]))
        ]
        for part in streams[1:]:  # A pooled measure tallies no votes, which show how fits disagree.
            for key, each in part.items():
                part[key] = replace(each, votes=streams[0][key].votes)
        try:
            found = [
                measured(self.plan, [streams[place] for place in self.card.places(own)], table, own)
                for own in scorings
            ]
        except ValueError as error:
            return "; ".join([str(error), *entry.causes])
        if np.isnan(found[0].finding.loss):
            return f"its {undefined(self.card.headline.measure)}"
        is_about_all_rows = (
            self.plan.is_about_all_rows and not found[0].finding.evidence[0].is_fixed
        )
        if counts.regularised and is_about_all_rows and not _is_regularised(entry):
            widened = partial(unlike_the_full_fit, share=counts.regularised / counts.total)
            found = [each.changed(widened) for each in found]
        return found

    def result(self, name: str) -> tuple[Result, Finding | None]:
        entry, table, scoring = self._entries[name], self.data.table, self.card.headline
        main = entry.refittings.get(MAIN)
        backend = (
            main.stream.backend or main.stream.job.kernels.name if main else self.execution.backend
        )
        blank = Result(
            name,
            scoring.measure.name,
            str(self.plan),
            self.seed,
            backend,
            table.classes,
            table.y,
            self.fits(name),
            positive=self.card.positive,
            threshold=self.card.threshold,
            refitted=self.refits,
        )
        wanted = list(dict.fromkeys([*self.card.scorings, self.card.by_row]))
        if isinstance(found := self._measured(name, wanted), str):
            return replace(blank, failure=found), None
        assert main is not None
        notes = cost_notes(self.models[name], scoring) if self.card.threshold is None else ()
        result = fill_result(
            replace(blank, notes=notes) if notes else blank,
            found[: len(self.card.scorings)],
            found[wanted.index(self.card.by_row)].finding.evidence[0],
            self.plan,
            main.of(entry.variant)[0],
            entry.causes,
            self.refitter(name).output == Output.POSTERIORS,
        )
        return result, found[0].finding


def _is_regularised(entry: _Entry) -> bool:
    """Whether the fit on all rows is. Only a bootstrap has made that fit already."""
    if (refitting := entry.refittings.get(ALL_ROWS)) is None:
        main, draws = entry.refittings[MAIN], AllRows(entry.refittings[MAIN].stream.job.table.rows)
        work = Tallying(main.work.refitter, draws, main.work.card)
        refitting = entry.refittings[ALL_ROWS] = Refitting(
            work, replace(main.stream.job, work=work, draws=draws)
        )
        run_streams([refitting.stream], Execution(n_jobs=1, progress=False))
    return refitting.of(entry.variant)[0].counts.regularised > 0
