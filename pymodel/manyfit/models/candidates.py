"""Any estimator behind the batch methods, so that `Tuned` can score it like one of manyfit's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np
from sklearn.base import BaseEstimator, clone

from manyfit.base.batch import Batch, Effort, Outcome, Table, take_replicates
from manyfit.base.decisions import Decision
from manyfit.base.estimators import BatchedClassifier, BatchedModel
from manyfit.models.pipelines import Steps, flatten, refit_at_widths, without_idle_scalers
from manyfit.models.real_fits import (
    Prototype,
    batch_equals_fit,
    is_ours,
    real_effort,
    refit_one_by_one,
)
from manyfit.models.steps import is_imputer
from manyfit_kernels import Backend, get_backend


@dataclass(eq=False, repr=False)
class Whole(BatchedModel):
    """A Pipeline or another library's estimator, refitted in batches wherever that is exact."""

    estimator: BaseEstimator
    given: object = None  # X as the user passed it, for real fits; None for the table's own

    @cached_property
    def _last(self) -> BaseEstimator:
        return flatten(self.estimator)[-1]

    def steps_for(self, table: Table) -> Steps | None:
        """None unless the steps and the model all have a batched form that suits this table."""
        *steps, last = flatten(self.estimator)
        if (
            not (isinstance(last, BatchedModel) and batch_equals_fit(last))
            or self.given is not None
        ):
            return None
        if table.x.ndim == 2:
            if np.isinf(table.x).any():
                return None
            if np.isnan(table.x).any() and not (steps and is_imputer(steps[0])):
                return None
            steps = without_idle_scalers(steps, last, table)
        return Steps.of(steps)

    def check_settings(self, table: Table) -> None:
        steps = self.steps_for(table)
        if steps and (tried := steps.trial(get_backend(self._last.backend), table.at(0))):
            self._last.check_settings(tried[0])

    def effort(self, table: Table) -> Effort:
        if (steps := self.steps_for(table)) is None:
            return real_effort(table)
        own: Effort = self._last.effort(table)
        return own + steps.effort(table, table.columns)

    def fit_batch(self, kernels: Backend, batch: Batch) -> NoReturn:
        raise NotImplementedError("a whole estimator is only refitted")

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        # As in an evaluation, a row's weight reaches the last step, and the others only count it.
        weights = batch.weights
        counted = replace(batch, weights=(weights > 0).astype(np.uint8))
        counted = counted if weights.dtype.kind == "f" else batch
        steps = self.steps_for(batch.table)
        if steps and (prepared := steps.apply(kernels, counted)):
            ready = replace(prepared[0], weights=weights)
            ready = self._last.seeded(ready if is_ours(type(self._last)) else ready.on_host())
            return refit_at_widths(self._last, kernels, ready, prepared[1], posteriors)
        table = replace(
            batch.table, sample_weight=None if counted is batch else np.asarray(weights)
        )
        return self._refit_each(kernels, replace(counted, table=table).on_host(), posteriors)

    def _refit_each(self, kernels: Backend, batch: Batch, posteriors: bool) -> Outcome:
        # A grid's candidates share this estimator, and differ in the settings of its last step.
        if not batch.settings:
            given = batch.table.x if self.given is None else self.given
            ranks = any(hasattr(self.estimator, m) for m in ("predict_proba", "decision_function"))
            found = refit_one_by_one(
                Prototype(self.estimator), given, kernels, batch, posteriors and ranks
            )
            flat = Outcome.failed(batch.size, batch.table, posteriors).log_posterior
            return found.outcome if ranks else found.outcome._replace(log_posterior=flat)
        each = []
        for b in range(batch.size):
            one, model = take_replicates(batch, np.array([b])), clone(self.estimator)
            if (weights := batch.table.sample_weight) is not None:
                one = replace(one, table=replace(one.table, sample_weight=weights[b]))
            last = flatten(model)[-1]
            last.set_params(**{k: _as_given(v[0]) for k, v in one.settings.items()})
            alone = replace(one, settings={})
            each.append(Whole(model, self.given)._refit_each(kernels, alone, posteriors))
        return Outcome.joined(each)


def _as_given(setting: float) -> float:
    """A batch holds settings as floats, but a count of neighbours or components must be whole."""
    return int(setting) if setting % 1 == 0 else float(setting)


class WholeClassifier(Whole, BatchedClassifier):
    def decision(self, table: Table) -> Decision:
        if isinstance(self._last, BatchedClassifier):
            return self._last.decision(table)
        return super().decision(table)


def as_batched(estimator: BaseEstimator, table: Table, given: object = None) -> BatchedModel:
    if isinstance(estimator, BatchedModel) and given is None:
        return estimator
    return (Whole if table.classes is None else WholeClassifier)(estimator, given)
