"""Choosing settings inside every replicate, so that an evaluation pays for the choice."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_regressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from manyfit.base.arrays import namespace, take_rows
from manyfit.base.batch import Batch, Effort, Floats, Indices, Outcome, Table, Values
from manyfit.base.estimators import BatchedModel
from manyfit.base.validation import (
    Seed,
    check_features,
    check_number,
    check_targets,
    check_weights,
    with_groups,
)
from manyfit.engine.batches import refit_by_kind
from manyfit.engine.inner import InnerLosses, inner_losses, scoring_bytes
from manyfit.models.grids import Candidate, Grid, Settings, runs_of, settings_of
from manyfit.models.real_fits import batch_equals_fit, is_ours, refit_as_fitted
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array


class Choices(NamedTuple):
    best: NDArray[np.intp]  # (B,) places among the candidates, batch after batch
    loss: Floats  # (B, candidates)
    status: NDArray[np.int32]


def _best_of(parts: list[InnerLosses], order: Indices) -> tuple[Array, Array]:
    xp = namespace(parts[0].loss)
    losses = InnerLosses(*(xp.hstack(each)[:, order] for each in zip(*parts, strict=True)))
    return losses.best(), losses.loss


def _refit(model: BatchedModel, kernels: Backend, batch: Batch, posteriors: bool) -> Outcome:
    batch = batch if is_ours(type(model)) else batch.on_host()
    return refit_as_fitted(model, kernels, batch, posteriors)


def _offered(method: str) -> Any:
    return available_if(lambda tuned: hasattr(tuned.model, method))


class Tuned(MetaEstimatorMixin, BatchedModel):
    """One of manyfit's models, with the settings of `grid` that cross-validate best.

    It does GridSearchCV's job as one batch, and keeps copies of a row, and groups, in one fold.
    The choice is by error (or the model's costs), then by Brier score. After `fit` it is in
    `best_params_` and `best_estimator_`, and every candidate's loss is in `losses_`.
    """

    def __init__(
        self, model: BaseEstimator, grid: Settings, folds: int = 5, random_state: Seed = 0
    ) -> None:
        self.model = model
        self.grid = grid
        self.folds = folds
        self.random_state = random_state

    @property
    def backend(self) -> str:  # type: ignore[override]
        return getattr(self.model, "backend", "auto")

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.model)

    def _candidates(self) -> list[Candidate]:
        return [candidate for batch in Grid(self.model, self.grid).batches for candidate in batch]

    def _runs(self) -> list[tuple[Indices, list[Candidate]]]:
        """The candidates that can be refitted at once, with their places among all of them."""
        runs, first = [], 0
        for batch in Grid(self.model, self.grid).batches:
            together = batch_equals_fit(self.model)
            for run in runs_of(batch) if together else [[place] for place in range(len(batch))]:
                runs.append((first + np.array(run), [batch[place] for place in run]))
            first += len(batch)
        return runs

    def check_settings(self, table: Table) -> None:
        if not isinstance(self.model, BatchedModel):
            raise ValueError(
                "Tuned takes one of manyfit's models: put it at the end of a Pipeline, "
                "or use GridSearchCV for other estimators and for a Pipeline's steps"
            )
        check_number("folds", self.folds, 2, whole=True)
        for candidate in self._candidates():
            candidate.model.check_settings(table)

    def effort(self, table: Table) -> Effort:
        efforts = [candidate.model.effort(table) for candidate in self._candidates()]
        scoring = 400 * table.rows * table.n_classes
        flops = sum(effort.flops + scoring for effort in efforts) * (self.folds + 1)
        size = max(effort.bytes for effort in efforts) + scoring_bytes(table)
        on_host = max(effort.host_bytes for effort in efforts)
        return Effort(flops, size, on_host if is_ours(type(self.model)) else size)

    def ignores_units(self) -> bool:
        models = [candidate.model for candidate in self._candidates()]
        return all(isinstance(model, BatchedModel) and model.ignores_units() for model in models)

    def fit_batch(self, kernels: Backend, batch: Batch) -> Choices:
        return self._choose(kernels, batch, self._runs())

    def _choose(
        self, kernels: Backend, batch: Batch, runs: list[tuple[Indices, list[Candidate]]]
    ) -> Choices:
        parts = [
            inner_losses(
                run[0].model,
                kernels,
                batch,
                settings_of(run),
                self.folds,
                partial(_refit, run[0].model),
            )
            for _, run in runs
        ]
        order = np.concatenate([places for places, _ in runs]).argsort()
        best, loss = kernels.compile(_best_of)(parts, order)
        return Choices(best, loss, np.zeros(batch.size, np.int32))

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        runs = self._runs()
        best = self._choose(kernels, batch, runs).best
        run_of = np.zeros(sum(len(run) for _, run in runs), np.intp)
        member_of = np.zeros_like(run_of)
        for number, (places, _) in enumerate(runs):
            run_of[places], member_of[places] = number, np.arange(len(places))

        def refit(part: Batch, number: int) -> Outcome:
            run, member = runs[number][1], part.settings["member"]
            settings = {name: take_rows(each, member) for name, each in settings_of(run).items()}
            return _refit(run[0].model, kernels, replace(part, settings=settings), posteriors)

        batch = replace(batch, settings={"member": take_rows(member_of, best)})
        if len(runs) == 1:
            return refit(batch, 0)
        return refit_by_kind(kernels, batch, take_rows(run_of, best), refit, len(runs))

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the settings, holding out any `groups` whole, then fit with them on all rows."""
        x = check_features(self, X, reset=True)
        classes, targets = check_targets(y, len(x), regression=is_regressor(self.model))
        table = with_groups(Table(x, targets, classes), groups)
        self._fit_table(table, check_weights(sample_weight, len(x)))
        candidates = self._candidates()
        best = candidates[self.fits_.best[0]]
        self.losses_ = {
            c.name: float(v) for c, v in zip(candidates, self.fits_.loss[0], strict=True)
        }
        self.best_params_ = best.params
        # A subclass's own `fit` may take neither of these.
        extras = {"sample_weight": sample_weight, "groups": groups}
        takes = inspect.signature(best.model.fit).parameters
        extras = {
            k: v for k, v in extras.items() if v is not None and (k in takes or k != "groups")
        }
        self.best_estimator_ = clone(best.model).fit(X, y, **extras)
        if classes is not None:
            self.classes_ = classes
        return self

    def _best(self) -> BaseEstimator:
        check_is_fitted(self)
        return self.best_estimator_

    def predict(self, X: ArrayLike) -> Values:
        return np.asarray(self._best().predict(X))

    @_offered("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike) -> Values:
        return np.asarray(self._best().predict_proba(X))

    @_offered("predict_log_proba")  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: ArrayLike) -> Values:
        return np.asarray(self._best().predict_log_proba(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        return float(self._best().score(X, y, sample_weight))
