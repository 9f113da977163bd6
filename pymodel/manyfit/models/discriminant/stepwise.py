"""Stepwise selection of columns by Wilks' lambda, for every replicate at once."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import fdtrc
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from manyfit.base.arrays import to_host
from manyfit.base.batch import Batch, Floats, Indices, Table, Values, ratio_or_zero
from manyfit.base.validation import (
    check_features,
    check_number,
    check_option,
    check_weights,
    encode_labels,
)
from manyfit.models.discriminant.scatter import (
    batch_moments,
    between_scatter,
    column_moments,
)
from manyfit.models.steps import Chosen
from manyfit_kernels import Backend, get_backend
from manyfit_kernels.gaussian import LEAST_PIVOT, times_rows
from manyfit_kernels.shapes import Array

_RIDGE = 1e-14  # columns that separate the classes perfectly leave no scatter within them
_NARROW = 40  # columns


class _Search:
    """Only the selected columns' rows of the within and total scatter are kept.

    They are formed as they are needed, unless the table is so narrow that all come quicker at once.

    Arrays with a leading 2 hold within, then total, in units of each column's total scatter.
    The search runs on the host, because each step decides the shapes of the next.
    """

    def __init__(self, kernels: Backend, batch: Batch, most: int) -> None:
        self.table, self.weights = batch.on_host().table, np.asarray(batch.weights, np.float64)
        is_narrow = self.table.columns <= _NARROW
        moments = to_host((batch_moments if is_narrow else column_moments)(kernels, batch, True))
        self.centre, variance = moments.total(ddof=0)
        self.means, rows = moments.mean, moments.count.sum(axis=1)
        self.classes = np.count_nonzero(moments.count, axis=1)
        self.freedom = rows - self.classes
        self.scale = ratio_or_zero(1, np.sqrt(variance * rows[:, None]))
        self.diagonal = np.stack([moments.squares[:, 0] * self.scale**2, 1.0 * (variance > 0)])
        self.scatter = None
        if is_narrow:
            within = moments.scatter[:, 0]
            self.scatter = np.stack([within, within + between_scatter(moments)])
        self.most = most
        self.size = np.zeros(batch.size, np.intp)
        self.chosen = np.zeros((batch.size, 0), np.intp)  # the first `size` of each row count
        self.cross = np.zeros((2, batch.size, 0, self.table.columns))
        self.steps: list[tuple[str, int, float, float]] = []  # those of replicate 0

    def _selected(self, live: Indices) -> tuple[Floats, Floats, NDArray[np.bool_]]:
        filled = np.arange(self.chosen.shape[1]) < self.size[live, None]
        cross = self.cross[:, live] * filled[..., None]
        square = np.take_along_axis(cross, self.chosen[None, live, None], axis=3) * filled[:, None]
        square += np.eye(filled.shape[1]) * np.where(filled, _RIDGE, 1)[..., None]
        return square, cross, filled

    def _test(self, live: Indices, ratio: Floats, others: Indices) -> tuple[Floats, Floats]:
        """The partial F of a column whose total scatter, given the others, is `ratio` x within."""
        df1, df2 = np.maximum(self.classes[live] - 1, 1), self.freedom[live] - others
        f = np.maximum(ratio - 1, 0) * df2 / df1
        return f, np.where(df2 > 0, fdtrc(df1, np.maximum(df2, 1e-9), np.maximum(f, 0)), np.inf)

    def enter(self, live: Indices, level: float) -> Indices:
        """Add the best column where it is significant, or is the first. Returns where to go on."""
        live = live[self.size[live] < self.most]
        square, cross, _ = self._selected(live)
        explained = (cross * np.linalg.solve(square, cross)).sum(axis=2)
        within, total = self.diagonal[:, live] - explained
        ratio = (total > LEAST_PIVOT) / np.maximum(ratio_or_zero(within, total), LEAST_PIVOT)
        best = ratio.argmax(axis=1)
        top, size = ratio.max(axis=1), self.size[live]
        f, p_value = self._test(live, top, size)
        enters = (size == 0) | ((top > 0) & (p_value <= level))
        self._record("enter", live, enters, best, f, p_value)
        self._append(live[enters], best[enters])
        # Once the classes are separated perfectly, any further test would judge only rounding.
        return np.compress(enters & ((top < 1 / LEAST_PIVOT) | (level == 1)), live)

    def remove(self, live: Indices, level: float) -> Indices:
        """Drop the weakest column where it is not significant, or is one too many."""
        square, _, filled = self._selected(live)
        within, total = np.diagonal(np.linalg.inv(square), axis1=2, axis2=3)
        ratio = np.where(filled, within / total, np.inf)
        slot, size = ratio.argmin(axis=1), self.size[live]
        f, p_value = self._test(live, ratio.min(axis=1), size - 1)
        leaves = (size > 1) & ((p_value > level) | (size > self.most))
        self._record("remove", live, leaves, self.chosen[live, slot], f, p_value)
        live, slot = live[leaves], slot[leaves]
        self.size[live] -= 1
        self.chosen[live, slot] = self.chosen[live, self.size[live]]
        self.cross[:, live, slot] = self.cross[:, live, self.size[live]]
        return live

    def _record(self, action: str, live: Indices, taken: Values, *values: Values) -> None:
        if len(live) and live[0] == 0 and taken[0]:
            self.steps.append((action, int(values[0][0]), float(values[1][0]), float(values[2][0])))

    def _append(self, live: Indices, column: Indices) -> None:
        if self.size[live].max(initial=-1) == self.chosen.shape[1]:
            self.chosen = np.pad(self.chosen, ((0, 0), (0, 1)))
            self.cross = np.pad(self.cross, ((0, 0), (0, 0), (0, 1), (0, 0)))
        cross = self._cross(live, column) if self.scatter is None else self.scatter[:, live, column]
        self.cross[:, live, self.size[live]] = (
            cross * self.scale[live] * self.scale[live, column, None]
        )
        self.chosen[live, self.size[live]] = column
        self.size[live] += 1

    @cached_property
    def _centred(self) -> Floats:
        return np.asarray(self.table.x - np.median(self.table.x, axis=-2, keepdims=True))

    def _cross(self, live: Indices, column: Indices) -> Array:
        x, y = self.table.x, self.table.y if self.table.y.ndim == 1 else self.table.y[live]
        values = x[:, column].T if x.ndim == 2 else x[live, :, column]
        class_mean = self.means[live[:, None], y, column[:, None]]
        residual = np.stack([values - class_mean, values - self.centre[live, column, None]], axis=1)
        centred = self._centred if x.ndim == 2 else self._centred[live]
        return times_rows(residual * self.weights[live, None], centred.mT).swapaxes(0, 1)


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

    def _search(self, kernels: Backend, batch: Batch) -> _Search:
        self.check_settings(batch.table)
        backward, most = self.direction == "backward", self._most(batch.table)
        search = _Search(kernels, batch, batch.table.columns if backward else most)
        live = np.arange(batch.size)
        # With stay >= enter the search cannot cycle; the bound only guards against rounding.
        for _ in range(10 * search.most):
            if not len(live := search.enter(live, 1 if backward else self.enter)):
                break
            leaving = live if self.direction == "stepwise" else live[:0]
            while len(leaving):
                leaving = search.remove(leaving, self.stay)
        if backward:
            search.most, search.steps, live = most, [], np.arange(batch.size)
            while len(live):
                live = search.remove(live, self.stay)
        return search

    def transform_batch(self, kernels: Backend, batch: Batch) -> Chosen:
        """Each replicate's selected columns, in the table's order."""
        search = self._search(kernels, batch)
        table = search.table
        filled = np.arange(search.chosen.shape[1]) < search.size[:, None]
        order = np.sort(np.where(filled, search.chosen, table.columns - 1), axis=1)
        return Chosen(order, search.size)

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
        self.steps_ = [(action, names[column], f, p) for action, column, f, p in search.steps]
        self.support_ = np.isin(np.arange(x.shape[1]), search.chosen[0, : search.size[0]])
        return self

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_
