"""Choosing settings inside every replicate, so that an evaluation pays for the choice."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import MetaEstimatorMixin, clone, is_regressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table
from manyfit.base.estimators import BatchedModel
from manyfit.base.validation import check_features, check_number, check_weights
from manyfit.engine.inner import InnerLosses, inner_losses, take_replicates
from manyfit.evaluation.data import check_targets
from manyfit.evaluation.refit.refitters import failed_outcome, one_shape, write_into
from manyfit.models.grids import Candidate, Grid, settings_of
from manyfit_kernels import Backend


class Choices(NamedTuple):
    best: NDArray[np.intp]  # (B,) places among the candidates, batch after batch
    loss: Floats  # (B, candidates)
    status: NDArray[np.int32]


def _offered(method: str) -> Any:
    return available_if(lambda tuned: hasattr(tuned.model, method))


class Tuned(MetaEstimatorMixin, BatchedModel):
    """One of manyfit's models, with the settings of `grid` that cross-validate best.

    It does GridSearchCV's job as one batch, and keeps copies of a row, and groups, in one fold.
    The choice is by error (or the model's costs), then by Brier score. After `fit` it is in
    `best_params_` and `best_estimator_`, and every candidate's loss is in `losses_`.
    """

    def __init__(self, model: Any, grid: Any, folds: int = 5, random_state: Any = 0) -> None:
        self.model = model
        self.grid = grid
        self.folds = folds
        self.random_state = random_state

    @property
    def backend(self) -> str:  # type: ignore[override]
        return getattr(self.model, "backend", "auto")

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.model)

    def _batches(self) -> list[list[Candidate]]:
        return Grid(self.model, self.grid).batches

    def check_settings(self, table: Table) -> None:
        if not isinstance(self.model, BatchedModel):
            raise ValueError(
                "Tuned takes one of manyfit's models: put it at the end of a Pipeline, "
                "or use GridSearchCV for other estimators and for a Pipeline's steps"
            )
        check_number("folds", self.folds, 2, whole=True)
        for candidates in self._batches():
            for candidate in candidates:
                candidate.model.check_settings(table)

    def effort(self, table: Table) -> Effort:
        efforts = [each.model.effort(table) for batch in self._batches() for each in batch]
        scoring = 400 * table.rows * table.n_classes
        flops = sum(effort.flops + scoring for effort in efforts) * (self.folds + 1)
        return Effort(flops, max(effort.bytes for effort in efforts))

    def fit_batch(self, kernels: Backend, batch: Batch) -> Choices:
        return self._choose(kernels, batch, self._batches())

    def _choose(self, kernels: Backend, batch: Batch, batches: list[list[Candidate]]) -> Choices:
        parts = [
            inner_losses(candidates[0].model, kernels, batch, settings_of(candidates), self.folds)
            for candidates in batches
        ]
        losses = InnerLosses(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))
        return Choices(losses.best(), losses.loss, np.zeros(batch.size, np.int32))

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        batches = self._batches()
        place = self._choose(kernels, batch, batches).best
        outcome = failed_outcome(batch.size, batch.table, posteriors)
        for candidates in batches:
            if (members := np.flatnonzero((place >= 0) & (place < len(candidates)))).size:
                which = one_shape(kernels, members, batch.size)
                chosen = {
                    name: each[place[which]] for name, each in settings_of(candidates).items()
                }
                part = take_replicates(batch, which) if len(batches) > 1 else batch
                refits = candidates[0].model.refit(
                    kernels, replace(part, settings=chosen), posteriors
                )
                write_into(outcome, which, refits)
            place = place - len(candidates)
        return outcome

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the settings, then fit the model with them on all rows."""
        x = check_features(self, X, reset=True)
        classes, targets = check_targets(y, len(x), regression=is_regressor(self.model))
        self._fit_table(Table(x, targets, classes), check_weights(sample_weight, len(x)))
        candidates = [candidate for batch in self._batches() for candidate in batch]
        best = candidates[self.fits_.best[0]]
        self.losses_ = {
            c.name: float(v) for c, v in zip(candidates, self.fits_.loss[0], strict=True)
        }
        self.best_params_ = best.params
        self.best_estimator_ = clone(best.model).fit(X, y, sample_weight)
        if classes is not None:
            self.classes_ = classes
        return self

    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def predict(self, X: Any) -> Any:
        return self._best().predict(X)

    @_offered("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self._best().predict_proba(X)

    @_offered("predict_log_proba")  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        return self._best().predict_log_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return float(self._best().score(X, y, sample_weight))
