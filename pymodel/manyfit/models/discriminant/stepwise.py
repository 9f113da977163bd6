"""Stepwise selection of columns by Wilks' lambda, for every replicate at once."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from manyfit.base.batch import Batch, Table
from manyfit.base.validation import (
    check_features,
    check_number,
    check_option,
    check_weights,
    encode_labels,
)
from manyfit.models.discriminant.wilks import Search
from manyfit.models.steps import Chosen
from manyfit_kernels import Backend, get_backend


@dataclass(eq=False, repr=False)
class StepwiseSelector(SelectorMixin, BaseEstimator):
    """Select the columns that best separate the classes, one at a time, by Wilks' lambda.

    A column is judged by its partial F, the change that it makes to Wilks' lambda given the columns
    already selected. At least one column is always kept. The p-values are thresholds and not valid
    tests, so make the selector a step of a Pipeline and judge that with `evaluate`, which repeats
    the selection in every resample.

    Parameters
    ----------
    direction : {"stepwise", "forward", "backward"}, default="stepwise"
        "forward" only adds columns. "stepwise" also removes any that have become useless.
        "backward" starts with all of them, and needs at least as many rows as the columns and
        classes add up to.
    enter : float, default=0.15
        A column is added if its p-value is at most this.
    stay : float, default=0.15
        A column is removed if its p-value is above this. For "stepwise" it must be at least
        ``enter``.
    max_features : int, optional
        The most columns to keep.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Attributes
    ----------
    support_ : ndarray of shape (n_columns,)
        Whether each column is selected. ``transform`` keeps those that are.
    steps_ : list of tuple
        Each move as ``(action, column, F, p-value)``, where the action is "enter" or "remove".

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.pipeline import make_pipeline
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> selector = mf.StepwiseSelector(max_features=3).fit(X, y)
    >>> [column for action, column, F, p in selector.steps_]
    ['flavanoids', 'color_intensity', 'proline']
    >>> round(mf.evaluate(make_pipeline(selector, mf.LinearDiscriminant()), X, y).error, 2)
    0.06
    """

    direction: str = "stepwise"
    _: KW_ONLY
    enter: float = 0.15
    stay: float = 0.15
    max_features: int | None = None
    backend: str = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _most(self, table: Table) -> int:
        return min(table.columns, table.rows, self.max_features or table.columns)

    def check_settings(self, table: Table) -> None:
        check_option("direction", self.direction, ("stepwise", "forward", "backward"))
        check_number("enter", self.enter, 0, 1)
        check_number("stay", self.stay, self.enter if self.direction == "stepwise" else 0, 1)
        if self.max_features is not None:
            check_number("max_features", self.max_features, 1, whole=True)
        if self.direction == "backward" and table.columns > table.rows - table.n_classes:
            raise ValueError(
                "backward selection needs at least as many rows as the columns and classes add "
                "up to; use direction='stepwise'"
            )

    def _search(self, kernels: Backend, batch: Batch) -> Search:
        self.check_settings(batch.table)
        backward, most = self.direction == "backward", self._most(batch.table)
        search = Search(kernels, batch, batch.table.columns if backward else most)
        live = np.ones(batch.size, bool)
        # With stay >= enter the search cannot cycle; the bound only guards against rounding.
        for _ in range(10 * search.most):
            if not (live := search.enter(live, 1 if backward else self.enter)).any():
                break
            leaving = live & (self.direction == "stepwise")
            while leaving.any():
                leaving = search.remove(leaving, self.stay)
        if backward:
            search.most, search.moves, live = most, [], np.ones(batch.size, bool)
            while live.any():
                live = search.remove(live, self.stay)
        return search

    def transform_batch(self, kernels: Backend, batch: Batch) -> Chosen | None:
        """Each replicate's selected columns, in the table's order.

        The result is None if a real fit would refuse some replicate for having too few rows.
        """
        search, last = self._search(kernels, batch), batch.table.columns - 1
        if self.direction == "backward" and (search.freedom <= last).any():
            return None
        order = np.sort(np.where(search.columns < 0, last, search.columns).T, axis=1)
        return Chosen(order[:, : search.size.max()], search.size)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Run the selection.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The table of numbers, as an array or a DataFrame.
        y : array-like of shape (n_rows,)
            Each row's class.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights: a weight of 3 is the same as three copies of the row.

        Returns
        -------
        self
            The fitted selector.
        """
        x = check_features(self, X, reset=True)
        classes, codes = encode_labels(y, len(x))
        weights = check_weights(sample_weight, len(x))
        batch = Batch.single(Table(x, codes, classes), weights)
        kernels = get_backend(self.backend)
        with kernels.float64():
            search = self._search(kernels, batch)
        names = getattr(self, "feature_names_in_", range(x.shape[1]))
        self.steps_ = [(action, names[column], f, p) for action, column, f, p in search.moves]
        self.support_ = search.selected[:, 0]
        return self

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_
