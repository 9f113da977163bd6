"""What the linear models share: their predictors, and the base of the two regressors."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Floats, Outcome, Table
from manyfit.base.estimators import BatchedModel
from manyfit.base.validation import check_features, check_length, check_weights, with_groups
from manyfit.models.shifted import sum_rows
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array


def linear_predictors(coef: Array, intercept: Array, x: Array) -> Array:
    """Slopes (B, C, p) and intercepts (B, C) at rows x (m, p) or (B, m, p): (B, C, m)."""
    if namespace(coef) is np and x.ndim == 2 and intercept.size > 2 * x.shape[1]:
        # A column of ones then costs less than another pass over the result.
        both = np.concatenate([coef, intercept[..., None]], axis=2)
        return sum_rows(both, np.vstack([x.T, np.ones(len(x))]))
    values = sum_rows(coef, x.mT)
    values += intercept[..., None]
    return values


class LinearModel(BatchedModel):
    """A model whose fits have the fields `coef` (B, C, p) and `intercept` (B, C)."""

    def predictors(self, kernels: Backend, fits: Any, x: Array) -> Array:
        return kernels.compile(linear_predictors)(fits.coef, fits.intercept, x)

    def column_names(self) -> list[Hashable]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.fits_

    @property
    def coef_(self) -> Floats:
        """The slopes, in the units of X and y: (outputs, columns)."""
        return np.asarray(self._fitted().coef[0])

    @property
    def intercept_(self) -> Floats:
        return np.asarray(self._fitted().intercept[0])


class Regressor(RegressorMixin, LinearModel):
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model to a table.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The table of numbers, as an array or a DataFrame.
        y : array-like of shape (n_rows,)
            Each row's target. `PLSRegressor` also takes a column for each of several targets.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights: a weight of 3 is the same as three copies of the row. Weights that
            average less than 1 are scaled up to average 1.
        groups : array-like of shape (n_rows,), optional
            A label for each row, such as its patient. The cross-validation behind a setting of
            "auto" then holds out whole groups.

        Returns
        -------
        self
            The fitted model.
        """
        table = with_groups(self.read_table(X, y), groups)
        return self._fit_table(table, check_weights(sample_weight, table.rows))

    def read_table(self, X: ArrayLike, y: ArrayLike | None) -> Table:
        x = check_features(self, X, reset=True)
        if y is not None:
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        check_length(y, len(x))
        targets = np.asarray(y)
        if not self.__sklearn_tags__().target_tags.multi_output:
            targets = column_or_1d(targets, warn=True)
        self.flat_targets_ = targets.ndim == 1
        # A table takes a matrix for one target per replicate, so several get an axis of one.
        targets = targets.ravel() if targets.size == len(x) else targets[None]
        return Table(x, targets, None, feature_names=self._feature_names())

    def predict(self, X: ArrayLike) -> Floats:
        """Predict the target of each row.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the columns that ``fit`` was given.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            The predictions, shaped as y was in ``fit``.
        """
        x = self._rows_to_score(X)
        values = self._run(lambda kernels: self.predictors(kernels, self.fits_, x))[0]
        return np.array(values[0] if self.flat_targets_ else values.T)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        fits = self.fit_batch(kernels, batch)
        return Outcome(self.predictors(kernels, fits, batch.table.x)[:, 0], fits.status)
