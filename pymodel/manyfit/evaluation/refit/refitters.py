"""Refitting any estimator on a batch: in kernel calls where that is exact, or else one by one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone

from manyfit.base.batch import (
    Batch,
    Effort,
    Flags,
    Indices,
    Outcome,
    Refitted,
    Table,
    take_replicates,
)
from manyfit.base.decisions import decide
from manyfit.base.estimators import BatchedClassifier, BatchedModel, to_host
from manyfit.base.measures import Output
from manyfit.base.validation import as_frequencies
from manyfit.engine.inner_cv import parts_of
from manyfit.engine.runner import Execution
from manyfit.evaluation.data import Data
from manyfit.evaluation.refit.pipelines import steps_before, tunes_in_batches
from manyfit.models.grids import Candidate, runs_of, settings_of
from manyfit.models.linear import LinearRegressor
from manyfit.models.pipelines import Steps, flatten, narrowed, refit_at_widths
from manyfit.models.real_fits import (
    Prototype,
    is_ours,
    real_effort,
    refit_one_by_one,
    weight_arguments,
)
from manyfit_kernels import Backend, Status, get_backend

_SHARE_AS_EDITS = 0.25  # of the steps' price, since they then write no table for each replicate


@dataclass(frozen=True, eq=False)
class Refitter:
    """Fits a clone of each candidate to each replicate in turn, as scikit-learn would."""

    candidates: Sequence[Candidate]  # one model, or a grid's that differ only in batched settings
    given: object  # X as the user passed it
    config: dict[str, object]  # scikit-learn's, which belongs to the caller's thread
    effort: Effort  # of one candidate
    output: Output
    backend: str  # the model's own choice, or else the run's

    @property
    def holds_gil(self) -> bool:
        return True

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool) -> Iterable[Refitted]:
        """For each candidate, fit every replicate and predict the table's rows."""
        batch = batch.on_host()
        with config_context(**self.config):
            return [
                refit_one_by_one(each, self.given, kernels, batch, posteriors)
                for each in self._prototypes
            ]

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Outcome, Flags] | None:
        """All rows' leave-one-out answers as one replicate, and where they are exact, (n,)."""
        return None

    @cached_property
    def _prototypes(self) -> list[Prototype]:
        return [Prototype(self._model(candidate)) for candidate in self.candidates]

    def _model(self, candidate: Candidate) -> BaseEstimator:
        model = clone(candidate.model)
        for part in parts_of(model):
            if isinstance(part, BatchedModel) and vars(part).get("backend") == "auto":
                part.backend = self.backend
        return model


@dataclass(frozen=True, eq=False)
class BatchedRefitter(Refitter):
    """One of manyfit's models, alone or behind steps that all have a batched form."""

    steps: Steps
    as_edits: bool  # The model takes the steps' work as edits of the shared table.

    @property
    def holds_gil(self) -> bool:
        return False

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool) -> Iterable[Refitted]:
        prepared = self.steps.apply(kernels, batch, self.as_edits)
        if prepared is None:
            return super().refit(kernels, batch, posteriors)
        ready, widths = prepared
        found: dict[int, Refitted] = {}
        if (sample_weight := batch.table.sample_weight) is not None:
            weights = kernels.compile(as_frequencies)(sample_weight, ready.weights)
            ready = replace(ready, weights=weights)
        for run in runs_of(self.candidates):
            members = [self.candidates[place] for place in run]
            model = flatten(members[0].model)[-1]
            try:
                refits = _refit_together(model, members, kernels, ready, widths, posteriors)
            except ValueError:
                if is_ours(type(model)):
                    raise
                # A user's own model has refused some replicate, and real fits show which.
                return super().refit(kernels, batch, posteriors)
            found |= dict(zip(run, refits, strict=True))
        return [found[place] for place in sorted(found)]

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Outcome, Flags] | None:
        model = flatten(self.candidates[0].model)[-1]
        is_plain = len(self.candidates) == 1 and table.sample_weight is None
        if not is_plain or not isinstance(model, BatchedClassifier | LinearRegressor):
            return None
        closed = model.leave_one_out(kernels, table) if self.steps.change_nothing(table) else None
        if closed is None:
            return None
        found, exact = to_host(closed)
        if isinstance(model, LinearRegressor):
            return Outcome(np.where(exact, found, 0.0)[None], np.zeros(1, np.int32)), exact
        log_posterior = (found if exact.all() else np.where(exact[:, None], found, 0.0))[None]
        rule = model.decision(table)
        predicted = decide(log_posterior, rule.costs, rule.reject)
        return Outcome(predicted, np.zeros(1, np.int32), log_posterior), exact


def _refit_together(
    model: BatchedModel,
    members: list[Candidate],
    kernels: Backend,
    batch: Batch,
    widths: Indices | None,
    posteriors: bool,
) -> list[Refitted]:
    """Refit all the members as one batch, which holds each replicate once for each of them."""
    size, batch = batch.size, model.seeded(batch if is_ours(type(model)) else batch.on_host())
    if len(members) > 1:
        which = np.tile(np.arange(size), len(members))
        settings = {name: np.repeat(each, size) for name, each in settings_of(members).items()}
        batch = replace(take_replicates(batch, which), settings=settings).knowing(
            batch.least_weight
        )
        widths = None if widths is None else widths[which]

    def with_cause(outcome: Outcome, start: int) -> Refitted:
        # The tally reads the same array, so this costs no second transfer.
        status = np.asarray(outcome.status)
        if not (failed := np.flatnonzero(status & int(Status.FAILED))[:1]).size:
            return Refitted(outcome)
        one = take_replicates(batch, start + failed).edited().on_host()
        one = replace(one, weights=np.asarray(one.weights))
        one = one if widths is None else narrowed(one, widths[start + failed[0]])
        return Refitted(outcome, (model.failure_cause(int(status[failed[0]]), one),))

    outcome = refit_at_widths(model, kernels, batch, widths, posteriors)
    if len(members) == 1:
        return [with_cause(outcome, 0)]
    starts = range(0, batch.size, size)
    return [with_cause(outcome.between(start, start + size), start) for start in starts]


def make_refitter(candidate: Candidate, data: Data, execution: Execution) -> Refitter:
    """Check a model against the table, and choose how to refit it."""
    *steps, last = flatten(candidate.model)
    ours = isinstance(last, BatchedModel)
    backend = execution.backend_for(last if ours else None)
    kernels, table, common = (
        get_backend(backend),
        data.table,
        ([candidate], data.given, get_config()),
    )
    forms = steps_before(last, steps, data)
    trial = forms and forms.trial(kernels, table)
    if forms and trial and tunes_in_batches(last, trial[0]):
        prepared, effort = trial
        last.check_settings(prepared)
        last.check_rows(max(table.rows, table.row_weights.sum()))
        output = Output.ANSWERS if table.classes is None else Output.POSTERIORS
        if as_edits := forms.can_be_edits(last, table):
            effort = Effort(effort.flops * _SHARE_AS_EDITS, effort.bytes * _SHARE_AS_EDITS)
        effort += last.effort(prepared)
        if not is_ours(type(last)):  # A user's own model may work in NumPy on any backend.
            effort = effort._replace(host_bytes=effort.bytes)
        return BatchedRefitter(*common, effort, output, backend, forms, as_edits)
    output = Output.RANKS if hasattr(candidate.model, "decision_function") else Output.ANSWERS
    output = Output.POSTERIORS if hasattr(candidate.model, "predict_proba") else output
    # A model that cannot be cloned, or weighted, is refused before any fit.
    weight_arguments(clone(candidate.model), table.sample_weight)
    effort = real_effort(table)
    if ours and table.columns:
        effort = max(effort, _guessed_effort(last, table))
    return Refitter(*common, effort, output, backend)


def _guessed_effort(model: BatchedModel, table: Table) -> Effort:
    """The price on the table as it is before the steps. Bad settings fail in the fits."""
    try:
        model.check_settings(table)
    except ValueError:
        return Effort(0, 0)
    return model.effort(table)
