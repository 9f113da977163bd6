"""One call of `evaluate` or `compare`: from the models to streams of refits, and on to results."""

from collections.abc import Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from manyfit.base.measures import FROM_POSTERIORS, MEASURES, Output, Scoring
from manyfit.base.text import counted
from manyfit.engine.draws import AllRows, Draws
from manyfit.engine.failures import cause_of
from manyfit.engine.fingerprint import fingerprint
from manyfit.engine.runner import Stream
from manyfit.evaluation.comparison import Comparison, Difference
from manyfit.evaluation.data import Data
from manyfit.evaluation.findings import fill_result, unlike_the_full_fit
from manyfit.evaluation.plans.standard import ALL_ROWS, MAIN, MOST_REPLICATES, Plan
from manyfit.evaluation.refit.refitters import Refitter, make_refitter
from manyfit.evaluation.results import Fits, Result
from manyfit.evaluation.statistics.estimates import Finding
from manyfit.evaluation.statistics.intervals import TAIL
from manyfit.evaluation.statistics.tally import Totals
from manyfit.evaluation.tasks import Task
from manyfit.models.grids import Candidate, batches_of
from manyfit_kernels import get_backend


@dataclass
class _Entry:
    """One model's streams, and its place among their variants; or why it has none."""

    streams: dict[str, Stream] = field(default_factory=dict)
    variant: int = 0
    refusal: Exception | None = None

    def totals(self) -> dict[str, Totals]:
        return {name: stream.totals[self.variant] for name, stream in self.streams.items()}


@dataclass
class Job:
    models: Mapping[str, Any]
    data: Data
    plan: Plan
    scoring: Scoring
    seed: int
    backend: str
    posteriors: bool
    per_replicate: bool
    _entries: dict[str, _Entry] = field(default_factory=dict, init=False)

    def prepare(self) -> dict[str, Stream]:
        """Every stream to run, by a name that is the same when the job is resumed."""
        shared = self._draws(self.plan)
        streams: dict[str, Stream] = {}
        for place, batch in enumerate(batches_of(self.models)):
            accepted = []
            for candidate in batch:
                with self._refusing([candidate]):
                    model, plan = self.plan.adapt(candidate.model)
                    candidate = candidate._replace(model=model)
                    refitter = self._refitter(candidate)
                    accepted.append(candidate)
            if not accepted:
                continue
            with self._refusing(accepted):
                draws = shared if plan is self.plan else self._draws(plan)
                own = self._streams(replace(refitter, candidates=accepted), draws)
                self._entries |= {c.name: _Entry(own, v) for v, c in enumerate(accepted)}
                streams |= {f"{place}/{name}": stream for name, stream in own.items()}
        return streams

    @contextmanager
    def _refusing(self, candidates: list[Candidate]) -> Iterator[None]:
        """An error in the block ends these models' run, and no other's."""
        try:
            yield
        except CancelledError:
            raise
        except Exception as error:
            self._entries |= {candidate.name: _Entry(refusal=error) for candidate in candidates}

    def refusal(self, name: str) -> Exception | None:
        return self._entries[name].refusal

    def identity(self) -> dict[str, Any]:
        """What a checkpoint must agree on."""
        table = self.data.table
        x = self.data.given if self.data.not_numeric else table.x
        plan = {name: value for name, value in vars(self.plan).items() if name != self.plan.extent}
        return {
            "seed": self.seed,
            "data": fingerprint([x, table.y, table.classes, table.groups, table.feature_names]),
            "models": fingerprint(
                [(c.name, c.model, c.batched) for b in batches_of(self.models) for c in b]
            ),
            "plan": fingerprint([type(self.plan), plan]),
            "measure": fingerprint(vars(self.scoring)),
            "kept values": fingerprint([self.posteriors, self.per_replicate]),
        }

    def conclude(self) -> Comparison:
        results, findings = {}, {}
        for name in self.models:
            results[name], finding = self._result(name)
            if finding:
                findings[name] = finding
        pairs = list(combinations(findings, 2))
        differences = []
        for first, second in pairs:
            # Bonferroni's share of the 5%, so that all the intervals hold at once.
            ends = self.plan.difference(findings[first], findings[second], TAIL / len(pairs))
            low, high = sorted(self.scoring.shown(end) - self.scoring.shown(0.0) for end in ends)
            gap = results[first].error - results[second].error
            differences.append(Difference(first, second, gap, low, high))
        return Comparison(results, tuple(differences))

    def _draws(self, plan: Plan) -> dict[str, Draws]:
        streams = plan.streams(self.data, self.seed)
        if (most := max(draws.count for draws in streams.values())) > MOST_REPLICATES:
            raise ValueError(f"{plan!r} needs {most:,} fits; the limit is {MOST_REPLICATES:,}")
        return streams

    def _refitter(self, model: Candidate) -> Refitter:
        refitter = make_refitter(model, self.data, self.backend)
        measure = self.scoring.measure
        enough = Output.RANKS if measure == "auc" else Output.POSTERIORS
        if measure in FROM_POSTERIORS and refitter.output < enough:
            raise ValueError(f"{MEASURES[measure]} needs a model with predict_proba")
        return refitter

    def _streams(self, refitter: Refitter, draws: dict[str, Draws]) -> dict[str, Stream]:
        # Real fits of other libraries' steps gain nothing from an accelerator.
        fits = 0 if refitter.holds_gil else sum(each.count for each in draws.values())
        kernels = get_backend(refitter.backend, refitter.effort.flops * fits)
        common = Task(refitter, draws[MAIN], self.data.table, self.scoring, kernels, self.seed)
        streams: dict[str, Stream] = {}
        for name, each in draws.items():
            task = replace(
                common,
                draws=each,
                keep_scores=self.posteriors and name == MAIN and refitter.output > Output.ANSWERS,
                keep_replicates=name == MAIN and (self.per_replicate or self.plan.needs_replicates),
            )
            totals = [Totals() for _ in range(task.variants)]
            if closed := task.closed_form():
                task = closed[0]
                totals[0].add(closed[1])
            task = task.sized()
            if each.keeps == "outcome" and task.padded:
                task = replace(task, size=streams[MAIN].task.size)  # one shape, one compilation
            streams[name] = Stream(task, totals)
        return streams

    def _result(self, name: str) -> tuple[Result, Finding | None]:
        entry, table = self._entries[name], self.data.table
        totals = entry.totals()
        counted_streams = [
            key for key in totals if entry.streams[key].task.draws.keeps != "outcome"
        ]
        counts = sum((totals[key]["fits"] for key in counted_streams), np.zeros(5, np.int64))
        main = entry.streams[MAIN].task if entry.streams else None
        blank = Result(
            name,
            self.scoring.measure,
            str(self.plan),
            self.seed,
            main.kernels.name if main else self.backend,
            table.classes,
            table.y,
            Fits(*counts.tolist()),
        )
        if main is None:
            assert entry.refusal is not None
            return replace(blank, failure=cause_of(entry.refusal)), None
        causes = list(dict.fromkeys(c for key in counted_streams for c in totals[key].causes))
        if totals[MAIN].all_failed:
            tried = counted(totals[MAIN].fits, "fit")
            return replace(blank, failure=f"all {tried} failed: {'; '.join(causes)}"), None
        try:
            finding = self.plan.conclude(totals, table, self.scoring)
        except ValueError as error:
            return replace(blank, failure="; ".join([str(error), *causes])), None
        regularised = Fits(*totals[MAIN]["fits"].tolist()).regularised
        if regularised and self.plan.is_about_all_rows and not _is_regularised(entry):
            finding = unlike_the_full_fit(finding, regularised / totals[MAIN].fits)
        are_posteriors = main.refitter.output == Output.POSTERIORS
        return fill_result(blank, finding, self.plan, totals[MAIN], causes, are_posteriors), finding


def _is_regularised(entry: _Entry) -> bool:
    """Whether the fit on all rows is. Only a bootstrap has made that fit already."""
    if ALL_ROWS in entry.streams:
        counts = entry.totals()[ALL_ROWS]["fits"]
    else:
        task = entry.streams[MAIN].task
        task = replace(task, draws=AllRows(task.table.rows), keep_scores=False)
        counts = task.run(range(1))[entry.variant].parts["fits"][1]
    return Fits(*counts.tolist()).regularised > 0
