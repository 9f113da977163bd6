"""manyfit's own models, alone or at the end of a Pipeline whose steps are fitted per replicate."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table
from manyfit.base.decisions import decide
from manyfit.base.estimators import BatchedClassifier, BatchedModel, to_host
from manyfit.base.validation import check_finite, check_seed
from manyfit.engine.inner import take_replicates
from manyfit.evaluation.data import Data
from manyfit.evaluation.refit.foreign import Fitted, OneByOne, fit_each, foreign_effort, scores_of
from manyfit.evaluation.refit.refitters import (
    Refits,
    Refitter,
    failed_outcome,
    one_shape,
    write_into,
)
from manyfit.models.steps import Step, batched_form
from manyfit_kernels import Backend, Status, get_backend


def make_refitter(model: Any, data: Data, backend: str) -> Refitter:
    """Check a model against the table, and choose how to refit it."""
    *steps, last = flatten(model)
    if not isinstance(last, BatchedModel):
        estimator = clone(model)
        for part in estimator.get_params().values():
            if isinstance(part, BatchedModel) and vars(part).get("backend") == "auto":
                part.backend = backend
        effort, scores = foreign_effort(data.table), scores_of(estimator)
        return OneByOne(estimator, data.given, effort=effort, scores=scores, holds_gil=True)
    get_backend(last.backend if last.backend != "auto" else backend)
    preparation = _prepare(steps, data)
    table, effort = _trial(preparation, data, get_backend(backend))
    last.check_settings(table)
    seed = getattr(last, "random_state", None)
    return Batched(
        last,
        preparation,
        effort=Effort(*map(sum, zip(effort, last.effort(table), strict=True))),
        scores=None if table.classes is None else "posteriors",
        backend=last.backend,
        seed=None if seed is None else check_seed(clone(seed, safe=False)),
        holds_gil=preparation.real_steps > 0,
    )


def flatten(model: Any) -> list[Any]:
    # A subclass of Pipeline may resample rows or route arguments in its own way.
    if type(model) is not Pipeline or not model.steps:
        return [model]
    steps = [step for _, step in model.steps if step is not None and step != "passthrough"]
    return [part for step in steps for part in flatten(step)]


@dataclass(frozen=True, eq=False)
class Preparation:
    """The steps before a model. The first `real_steps` have no batched form."""

    steps: list[Any]
    real_steps: int
    forms: list[Step]
    given: Any

    def batched(self, kernels: Backend, batch: Batch) -> Batch | None:
        for form in self.forms:
            x = form(kernels, batch)
            if x is None:
                return None
            batch = batch if x is batch.table.x else with_x(batch, x)
        return batch

    def one_by_one(
        self, kernels: Backend, batch: Batch, steps: int
    ) -> tuple[dict[int, Floats], Any, tuple[str, ...]]:
        """Each replicate's rows after real fits of the first steps, then statuses and causes."""
        tables = {}

        def transform(replicate: int, fitted: Fitted) -> None:
            x = fitted.x
            for _, step in fitted.estimator.steps:
                x = step.transform(x)
            x = np.asarray(x.toarray() if issparse(x) else x, np.float64)
            if x.ndim != 2 or x.shape[1] == 0:
                raise ValueError("the steps of the Pipeline left no columns")
            check_finite(x)
            tables[replicate] = x

        head = Pipeline([(str(place), step) for place, step in enumerate(self.steps[:steps])])
        return tables, *fit_each(head, self.given, kernels, batch, transform)


def with_x(batch: Batch, x: Floats) -> Batch:
    return replace(batch, table=replace(batch.table, x=x, feature_names=None))


def _prepare(steps: list[Any], data: Data) -> Preparation:
    x = data.table.x
    complete = bool(np.isfinite(x).all())
    forms = [batched_form(step, after_nan=False) for step in steps]
    real = max((place + 1 for place, form in enumerate(forms) if form is None), default=0)
    imputers = [place for place, step in enumerate(steps) if batched_form(step, after_nan=True)]
    if not real:
        data.require_numbers()
        if not complete:
            check_finite(np.where(np.isnan(x), 0.0, x) if imputers else x, data.table.feature_names)
    # Only an imputer that comes first has a batched form for NaN, and a real step may give NaN.
    if imputers and (real or (imputers[0] > 0 and not complete)):
        real = max(real, imputers[-1] + 1)
    return Preparation(steps, real, [form for form in forms[real:] if form], data.given)


def _trial(preparation: Preparation, data: Data, kernels: Backend) -> tuple[Table, Effort]:
    """Fit the steps once on all rows, to see what the model will be given and at what price."""
    table = data.table
    if not preparation.steps:
        return table, Effort(0, 0)
    batch = Batch(table, np.ones((1, table.rows), np.uint8), 0, np.zeros(1, np.uint32))
    with kernels.float64():
        prepared = None if preparation.real_steps else preparation.batched(kernels, batch)
        flops = 0.0
        if prepared is None:
            tables, _, causes = preparation.one_by_one(kernels, batch, len(preparation.steps))
            if causes:
                raise ValueError(causes[0])
            prepared, flops = with_x(batch, tables[0][None]), foreign_effort(table).flops
    if prepared.table is table:
        return table, Effort(0, 0)
    cells = table.rows * max(table.columns, prepared.table.columns)
    flops += 40 * cells * len(preparation.steps)
    if not preparation.real_steps:
        flops += sum(s.effort(table).flops for s in preparation.steps if hasattr(s, "effort"))
    return prepared.table, Effort(flops, 24 * cells)


@dataclass(frozen=True, eq=False)
class Batched(Refitter):
    model: BatchedModel
    preparation: Preparation

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool) -> Refits:
        steps = self.preparation.real_steps
        if not steps:
            if prepared := self.preparation.batched(kernels, batch):
                return self._refit_model(kernels, prepared, posteriors)
            steps = len(self.preparation.steps)
        return self._refit_by_width(kernels, batch, posteriors, steps)

    def _refit_model(self, kernels: Backend, batch: Batch, posteriors: bool) -> Refits:
        outcome = self.model.refit(kernels, batch, posteriors)
        status = np.asarray(outcome.status)
        failed = np.flatnonzero(status & int(Status.FAILED))[:1]
        if not failed.size:
            return Refits(outcome)
        cause = self.model.failure_cause(int(status[failed[0]]), take_replicates(batch, failed))
        return Refits(outcome, (cause,))

    def _refit_by_width(
        self, kernels: Backend, batch: Batch, posteriors: bool, steps: int
    ) -> Refits:
        """Real fits may leave each replicate other columns. Those of one width form a batch."""
        tables, status, causes = self.preparation.one_by_one(kernels, batch, steps)
        outcome = failed_outcome(batch.size, batch.table, posteriors)._replace(status=status)
        by_width = defaultdict(list)
        for replicate, x in tables.items():
            by_width[x.shape[1]].append(replicate)
        for members in by_width.values():
            which = one_shape(kernels, members, batch.size)
            group = with_x(take_replicates(batch, which), np.stack([tables[b] for b in which]))
            if steps < len(self.preparation.steps):
                prepared = self.preparation.batched(kernels, group)
                if prepared is None:
                    everything = len(self.preparation.steps)
                    return self._refit_by_width(kernels, batch, posteriors, everything)
                group = prepared
            part, more = to_host(self._refit_model(kernels, group, posteriors))
            causes += more
            write_into(outcome, which, part._replace(status=part.status | status[which]))
        return Refits(outcome, causes)

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Outcome, Any] | None:
        # Steps that do nothing, such as an imputer on a full table, leave the closed form exact.
        if not isinstance(self.model, BatchedClassifier) or not self._steps_do_nothing(table):
            return None
        closed = to_host(self.model.leave_one_out(kernels, table))
        if closed is None:
            return None
        log_posterior, exact = closed
        log_posterior = np.where(exact[:, None], log_posterior, 0.0)[None]
        rule = self.model.decision(table)
        predicted = decide(log_posterior, rule.costs, rule.reject)
        return Outcome(predicted, np.zeros(1, np.int32), log_posterior), exact

    def _steps_do_nothing(self, table: Table) -> bool:
        only_imputers = all(batched_form(step, after_nan=True) for step in self.preparation.steps)
        return only_imputers and not np.isnan(table.x).any()
