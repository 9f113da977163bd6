"""Choosing settings inside every replicate, so that an evaluation pays for the choice."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_regressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from manyfit.base.arrays import namespace, take_rows
from manyfit.base.batch import Batch, Effort, Floats, Indices, Outcome, Table, Values
from manyfit.base.estimators import BatchedModel
from manyfit.base.validation import (
    Seed,
    check_features,
    check_number,
    check_seed,
    check_targets,
    check_weights,
    numeric_cells,
    with_groups,
)
from manyfit.engine.batches import refit_by_kind
from manyfit.engine.inner import InnerLosses, inner_losses, scoring_bytes
from manyfit.engine.units import with_units
from manyfit.models.candidates import Whole, as_batched
from manyfit.models.grids import Candidate, Grid, Settings, runs_of, settings_of
from manyfit.models.pipelines import flatten
from manyfit.models.real_fits import batch_equals_fit, is_ours, refit_as_fitted, weight_arguments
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


def _group_arguments(model: BaseEstimator, groups: object) -> dict[str, object]:
    """The argument of `fit` that hands the groups to one of our models, even behind steps."""
    if groups is None:
        return {}
    if steps := vars(model).get("steps"):
        if get_config()["enable_metadata_routing"] or any(
            hasattr(step, "fit_resample") for _, step in steps
        ):
            return {}
        name, last = steps[-1]
        return {f"{name}__{key}": value for key, value in _group_arguments(last, groups).items()}
    # A subclass's own `fit` may not take them.
    takes = isinstance(model, BatchedModel) and "groups" in inspect.signature(model.fit).parameters
    return {"groups": groups} if takes else {}


def _grid_of(table: Table, tuned: "Tuned") -> Grid:
    """Cloning the candidates can take longer than fitting them, so a table's chunks share them."""
    return Grid(tuned.model, tuned.grid)


def _offered(method: str) -> Any:
    return available_if(lambda tuned: hasattr(tuned.model, method))


class Tuned(MetaEstimatorMixin, BatchedModel):
    """A model that chooses its own settings by cross-validation whenever it is fitted.

    It does the job of scikit-learn's ``GridSearchCV``, but keeps groups and copies of a row in one
    fold, and tunes manyfit's models in batches. Under `evaluate` the choice is made again in every
    resample, which is nested cross-validation, so the estimate includes the cost of choosing.

    A classifier's settings are chosen by the error, or by the expected cost if the model has
    ``costs``. The Brier score breaks ties. A regressor's are chosen by the squared error.

    Parameters
    ----------
    model : estimator or Pipeline
        The model to tune. `Tuned` may also be the last step of a Pipeline.
    grid : dict or list of dicts
        Lists of values by parameter name. A Pipeline's parameters have names such as
        "pca__n_components".
    folds : int, default=5
        The number of inner folds.
    random_state : int, Generator or None, default=0
        The seed of the inner folds.

    Attributes
    ----------
    best_params_ : dict
        The chosen settings.
    best_estimator_ : estimator
        The model with those settings, fitted on all the rows.
    losses_ : dict
        Each candidate's cross-validated loss, by name.
    classes_ : ndarray of shape (n_classes,)
        A classifier's labels, sorted.

    See Also
    --------
    Grid : Compare the settings instead of choosing one.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> tuned = mf.Tuned(mf.QuadraticDiscriminant(), {"shrinkage": [0.01, 0.5, 1]})
    >>> tuned.fit(X, y).best_params_
    {'shrinkage': 0.01}
    >>> round(mf.evaluate(tuned, X, y, mf.KFold(10, 2)).error, 2)
    0.01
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
        return last.backend if isinstance(last := flatten(self.model)[-1], BatchedModel) else "auto"

    @property
    def holds_whole_estimators(self) -> bool:
        """Whether the model is a Pipeline or another library's, and so checks the table itself."""
        return not isinstance(self.model, BatchedModel) or (
            isinstance(self.model, Tuned) and self.model.holds_whole_estimators
        )

    def stays_batched(self, table: Table) -> bool:
        models = (as_batched(candidate.model, table) for candidate in self._candidates(table))
        return all(
            model.steps_for(table)
            if isinstance(model, Whole)
            else not isinstance(model, Tuned) or model.stays_batched(table)
            for model in models
        )

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.model)

    def _candidates(self, table: Table) -> list[Candidate]:
        return [candidate for batch in table.derived(_grid_of, self).batches for candidate in batch]

    def _runs(self, table: Table) -> list[tuple[Indices, list[Candidate]]]:
        """The candidates that can be refitted at once, with their places among all of them."""
        runs, first = [], 0
        for batch in table.derived(_grid_of, self).batches:
            together = batch_equals_fit(flatten(batch[0].model)[-1])
            for run in runs_of(batch) if together else [[place] for place in range(len(batch))]:
                runs.append((first + np.array(run), [batch[place] for place in run]))
            first += len(batch)
        return runs

    def _check_own_settings(self) -> None:
        if not (hasattr(self.model, "fit") and hasattr(self.model, "predict")):
            raise ValueError(f"Tuned needs an estimator that fits and predicts, not {self.model!r}")
        check_number("folds", self.folds, 2, whole=True)

    def check_settings(self, table: Table) -> None:
        self._check_own_settings()
        for candidate in self._candidates(table):
            as_batched(candidate.model, table).check_settings(table)

    def effort(self, table: Table) -> Effort:
        efforts = [
            as_batched(candidate.model, table).effort(table)
            for candidate in self._candidates(table)
        ]
        scoring = 400 * table.rows * table.n_classes
        flops = sum(effort.flops + scoring for effort in efforts) * (self.folds + 1)
        size = max(effort.bytes for effort in efforts) + scoring_bytes(table)
        on_host = max(effort.host_bytes for effort in efforts)
        return Effort(flops, size, on_host if is_ours(type(flatten(self.model)[-1])) else size)

    def ignores_units(self) -> bool:
        models = Grid(self.model, self.grid).values()
        return all(isinstance(model, BatchedModel) and model.ignores_units() for model in models)

    def fit_batch(self, kernels: Backend, batch: Batch) -> Choices:
        return self._choose(kernels, batch, self._runs(batch.table))

    def _choose(
        self,
        kernels: Backend,
        batch: Batch,
        runs: list[tuple[Indices, list[Candidate]]],
        given: object = None,
    ) -> Choices:
        parts = []
        for _, run in runs:
            model, settings = as_batched(run[0].model, batch.table, given), settings_of(run)
            parts.append(
                inner_losses(model, kernels, batch, settings, self.folds, partial(_refit, model))
            )
        order = np.concatenate([places for places, _ in runs]).argsort()
        best, loss = kernels.compile(_best_of)(parts, order)
        return Choices(best, loss, np.zeros(batch.size, np.int32))

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        runs = self._runs(batch.table)
        best = self._choose(kernels, batch, runs).best
        run_of = np.zeros(sum(len(run) for _, run in runs), np.intp)
        member_of = np.zeros_like(run_of)
        for number, (places, _) in enumerate(runs):
            run_of[places], member_of[places] = number, np.arange(len(places))

        def refit(part: Batch, number: int) -> Outcome:
            run, member = runs[number][1], part.settings["member"]
            settings = {name: take_rows(each, member) for name, each in settings_of(run).items()}
            model = as_batched(run[0].model, part.table)
            return _refit(model, kernels, replace(part, settings=settings), posteriors)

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
        """Choose the settings, and then fit the model with them on all the rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The table, as an array or a DataFrame.
        y : array-like of shape (n_rows,)
            Each row's class, or its numeric target for a regressor.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights, for both the choice and the final fit.
        groups : array-like of shape (n_rows,), optional
            A label for each row. No inner fold divides a group.

        Returns
        -------
        self
            The fitted model.
        """
        if self.holds_whole_estimators:
            table = self._choose_on_any_table(X, y, sample_weight, groups)
        else:
            table = self._table(check_features(self, X, reset=True), y, groups)
            self._fit_table(table, check_weights(sample_weight, table.rows))
        candidates = self._candidates(table)
        best = candidates[self.fits_.best[0]]
        self.losses_ = {
            c.name: float(v) for c, v in zip(candidates, self.fits_.loss[0], strict=True)
        }
        self.best_params_ = best.params
        weights = None if sample_weight is None else np.full(table.rows, np.asarray(sample_weight))
        extras = weight_arguments(best.model, weights) | _group_arguments(
            best.model, groups if table.units is None else table.units
        )
        self.best_estimator_ = clone(best.model).fit(X, y, **extras)
        if table.classes is not None:
            self.classes_ = table.classes
        return self

    def _table(self, x: Floats, y: ArrayLike, groups: ArrayLike | None) -> Table:
        classes, targets = check_targets(y, len(x), regression=is_regressor(self.model))
        return with_groups(Table(x, targets, classes), groups)

    def _choose_on_any_table(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, groups: ArrayLike | None
    ) -> Table:
        """X may hold gaps or text, or be sparse, since the estimator is left to judge it."""
        self.__dict__.pop("fits_", None)
        given = X.tocsr() if issparse(X) else X if hasattr(X, "iloc") else np.asarray(X)
        validate_data(self, given, skip_check_array=True)
        try:
            x = check_array(
                numeric_cells(given), dtype=np.float64, order="C", ensure_all_finite=False
            )
        except (TypeError, ValueError):
            x = np.empty((given.shape[0], 0))
        table = self._table(x, y, groups)
        table = with_units(table, given) if table.units is None else table
        is_batched = table.columns > 0 and self.stays_batched(table)
        if table.columns == 0:  # The folds only need the rows in some order.
            table = replace(table, x=np.arange(float(table.rows))[:, None])
        self._check_own_settings()
        if is_batched:
            self.check_settings(table)
        weights = check_weights(sample_weight, table.rows)
        batch = Batch.single(table, weights, check_seed(self.random_state))
        given = None if is_batched else given
        self.fits_ = self._run(
            lambda kernels: self._choose(kernels, batch, self._runs(batch.table), given)
        )
        return table

    def _best(self) -> BaseEstimator:
        check_is_fitted(self)
        return self.best_estimator_

    def predict(self, X: ArrayLike) -> Values:
        """Predict with the chosen model.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows,)
            The classes or values.
        """
        return np.asarray(self._best().predict(X))

    @_offered("predict_proba")  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike) -> Values:
        """Give the chosen model's class probabilities, if it has any.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of ``classes_``.
        """
        return np.asarray(self._best().predict_proba(X))

    @_offered("predict_log_proba")  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: ArrayLike) -> Values:
        """Give the logs of the chosen model's class probabilities, if it has any.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The logs, in the order of ``classes_``.
        """
        return np.asarray(self._best().predict_log_proba(X))

    @_offered("decision_function")  # type: ignore[untyped-decorator]
    def decision_function(self, X: ArrayLike) -> Values:
        """Give the chosen model's decision function, if it has one.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray
            The scores, shaped as that model shapes them.
        """
        return np.asarray(self._best().decision_function(X))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Give the chosen model's own score.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.
        y : array-like of shape (n_rows,)
            The true classes or targets.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight in the score.

        Returns
        -------
        float
            Usually the accuracy of a classifier, or the R squared of a regressor.
        """
        return float(self._best().score(X, y, sample_weight=sample_weight))
