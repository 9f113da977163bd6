"""Partial least squares, for numbers and for classes."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table, ratio_or_zero
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier, to_host
from manyfit.base.text import counted
from manyfit.base.validation import check_number, check_option
from manyfit.models.discriminant.summary import Summary
from manyfit.models.linear.base import LinearModel, Regressor, linear_predictors
from manyfit.models.linear.components import (
    PLSFits,
    best_counts,
    extract,
    fits_on_columns,
    fits_on_scores,
    with_scores,
)
from manyfit.models.linear.folds import FOLDS
from manyfit.models.linear.stand_ins import shifted_targets
from manyfit_kernels import Backend
from manyfit_kernels.linear import PLSComponents
from manyfit_kernels.shapes import Array

_MOST_TRIED = 15  # components, or one less than the classes if that is more


class PLSModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, LinearModel):
    batched_settings: ClassVar[tuple[str, ...]] = ("components",)
    components: int | str
    scale: bool

    def check_settings(self, table: Table) -> None:
        super().check_settings(table)
        check_option("scale", self.scale, (True, False))
        if not isinstance(self.components, str):
            check_number("components", self.components, 1, whole=True)
        elif self.components != "auto":
            raise ValueError(f'unknown components {self.components!r}; give a number or "auto"')

    def ignores_units(self) -> bool:
        return self.scale

    def _most(self, table: Table, wanted: float | str) -> int:
        most = max(_MOST_TRIED, table.n_classes - 1) if isinstance(wanted, str) else int(wanted)
        return min(most, table.columns, table.rows)

    def effort(self, table: Table) -> Effort:
        count, targets = self._most(table, self.components), max(table.n_classes, 1)
        n, p, tunes = table.rows, table.columns, self.components == "auto"
        flops = (count + 1) * (2 * n * p * (1 + targets) + 40 * (n + p) * targets + 10 * count * n)
        cells = (2 * count + 3 * targets + 4) * p + (3 + 2 * FOLDS * tunes) * count * n
        return Effort(flops * (1 + FOLDS * tunes), 8.0 * cells)

    def _fit_on_scores(
        self, kernels: Backend, batch: Batch, directions: bool = False
    ) -> tuple[PLSFits, PLSComponents]:
        """The table's own rows have their scores, so only other rows need the `directions`."""
        table, counts = batch.table, self.setting(batch, "components")
        most = self._most(table, counts if isinstance(counts, str) else float(counts.max()))
        if isinstance(counts, str):
            counts = best_counts(kernels, batch, most, self.scale)
            most = most if kernels.compiles else int(counts.max())
        found = extract(kernels, batch, most, self.scale, directions)
        origin = table.derived(shifted_targets).origin
        read = kernels.compile(fits_on_scores, "n_classes")
        return read(found, origin, batch.weights, counts, table.n_classes), found

    def fit_batch(self, kernels: Backend, batch: Batch) -> PLSFits:
        fits, found = self._fit_on_scores(kernels, batch, directions=True)
        return kernels.compile(fits_on_columns)(fits, found)

    def _fit_for_own_rows(self, kernels: Backend, batch: Batch) -> tuple[PLSFits, Array]:
        """The fits, and the table's rows as those take them."""
        fits, found = self._fit_on_scores(kernels, batch)
        if found.scores is not None:
            return fits, found.scores.mT
        return fits_on_columns(fits, found), batch.table.x

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        table, weights = batch.table, batch.weights[0].astype(np.float64)
        self.components_ = count = int(self.fits_.components[0])
        found = to_host(extract(kernels, batch, max(count, 1), self.scale, directions=True))
        found = with_scores(found, table)
        gain, directions, scores = found.gain[0], found.directions[0], found.scores[0]
        if self.scale:  # scikit-learn's deviations have one degree of freedom less than the rows.
            gain = gain * np.sqrt(1 - 1 / max(weights.sum(), 2))
        # As there, the weights have unit length and their largest is positive.
        unscaled = ratio_or_zero(directions, gain)
        sign = np.sign(unscaled[np.arange(len(unscaled)), np.abs(unscaled).argmax(axis=1)])
        factor = ratio_or_zero(sign, np.linalg.norm(unscaled, axis=1))
        size = sign * ratio_or_zero(np.abs(factor), found.mix[0].diagonal())
        self.x_weights_, self.x_scores_ = unscaled.T * factor, scores.T * size
        self.x_mean_ = found.mean[0]
        self.projection_ = (found.mix[0] @ directions).T * size
        loadings = (scores * weights / weights.sum()) @ (table.x - self.x_mean_) * gain
        self.x_loadings_ = loadings.T * ratio_or_zero(sign, np.abs(size))
        origin, counts = table.derived(shifted_targets).origin, np.array([count])
        effects = fits_on_scores(found, origin, weights[None], counts, table.n_classes).coef[0]
        self.y_loadings_ = effects * ratio_or_zero(sign, np.abs(size))
        explained = (found.effects[0] ** 2).sum(axis=1)
        shares = ratio_or_zero(explained, explained.sum())
        self.vip_ = np.sqrt(table.columns * self.x_weights_**2 @ shares)

    def summary(self) -> Summary:
        """Tabulate each column's coefficients and importance, with the most important first.

        Returns
        -------
        Summary
            It prints as text, and its ``tables`` hold the DataFrame.
        """
        import pandas as pd

        outputs = getattr(self, "classes_", range(len(self.coef_)))
        names = ["estimate"] if len(outputs) == 1 else [f"estimate for {k}" for k in outputs]
        table = pd.DataFrame(self.coef_.T, pd.Index(self.column_names(), name="column"), names)
        table = table.assign(vip=self.vip_).sort_values("vip", ascending=False, kind="stable")
        chosen = ", chosen by cross-validation" * (self.components == "auto")
        notes = [f"The model has {counted(self.components_, 'component')}{chosen}."]
        title = f"{type(self).__name__}: {len(self.x_scores_)} rows, {len(table)} columns"
        return Summary(title, notes, {"Coefficients": table})

    def transform(self, X: ArrayLike) -> Floats:
        """Project rows onto the components.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the columns that ``fit`` was given.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            The rows' scores.
        """
        return np.asarray((self._rows_to_score(X) - self.x_mean_) @ self.projection_)

    @property
    def _n_features_out(self) -> int:
        return int(self.projection_.shape[1])


@dataclass(eq=False, repr=False)
class PLSRegressor(PLSModel, Regressor):
    """Partial least squares regression (PLS) of one or more targets.

    It regresses the targets on a few combinations of the columns, which suits many correlated
    columns. With the same number of components it equals scikit-learn's ``PLSRegression``.

    Parameters
    ----------
    components : "auto" or int, default="auto"
        The number of components. "auto" chooses from 1 to 15 by five-fold cross-validation of the
        squared error.
    scale : bool, default=True
        Whether to standardise the columns and the targets. False only centres them, as is usual
        for spectra.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Attributes
    ----------
    components_ : int
        The number of components in use. It is fewer than asked for if the rows support no more.
    coef_ : ndarray of shape (n_targets, n_columns)
        The slopes of the fitted targets, in the units of X.
    intercept_ : ndarray of shape (n_targets,)
        Their intercepts.
    x_scores_ : ndarray of shape (n_rows, n_components)
        The training rows' scores.
    x_weights_, x_loadings_ : ndarray of shape (n_columns, n_components)
        The weights and the loadings, on the scaled columns.
    y_loadings_ : ndarray of shape (n_targets, n_components)
        The change in the fitted targets for a unit of each score.
    vip_ : ndarray of shape (n_columns,)
        Each column's variable importance in projection. The squares average 1.

    See Also
    --------
    PLSClassifier : The same method for classes.
    LinearRegressor : Ridge regression and the lasso.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> pls = mf.PLSRegressor(components=2).fit(X, y)
    >>> round(pls.score(X, y), 3)
    0.508
    >>> pls.vip_.round(1)
    array([0.5, 0.6, 1.5, 1.1, 0.8, 0.9, 0.9, 1.1, 1.3, 0.9])
    """

    components: int | str = "auto"
    _: KW_ONLY
    scale: bool = True
    backend: str = "auto"

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        fits, rows = self._fit_for_own_rows(kernels, batch)
        return Outcome(self.predictors(kernels, fits, rows)[:, 0], fits.status)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(eq=False, repr=False)
class PLSClassifier(PLSModel, BatchedClassifier):
    """Partial least squares discriminant analysis (PLS-DA).

    It regresses an indicator of each class on a few combinations of the columns, and by default
    predicts the class with the largest fitted value. Its probabilities are a softmax of the fitted
    values divided by their residual variance. They are too confident where columns outnumber rows.

    Parameters
    ----------
    components : "auto" or int, default="auto"
        The number of components. "auto" chooses from 1 to 15 by five-fold cross-validation of the
        squared error. With more than 16 classes, it tries up to one less than the classes.
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They take the
        place of the classes' shares of the training rows in the predictions, but not in ``coef_``.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.
    scale : bool, default=True
        Whether to standardise the columns and the indicators. False only centres them, as is usual
        for spectra.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    components_ : int
        The number of components in use. It is fewer than asked for if the rows support no more.
    coef_ : ndarray of shape (n_classes, n_columns)
        The slopes of the fitted indicators, in the units of X.
    intercept_ : ndarray of shape (n_classes,)
        Their intercepts.
    x_scores_ : ndarray of shape (n_rows, n_components)
        The training rows' scores.
    x_weights_, x_loadings_ : ndarray of shape (n_columns, n_components)
        The weights and the loadings, on the scaled columns.
    y_loadings_ : ndarray of shape (n_classes, n_components)
        The change in the fitted indicators for a unit of each score.
    vip_ : ndarray of shape (n_columns,)
        Each column's variable importance in projection. The squares average 1.

    See Also
    --------
    PLSRegressor : The same method for numeric targets.
    LogisticClassifier : A linear rule whose probabilities are fitted directly.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> pls = mf.PLSClassifier(components=2).fit(X, y)
    >>> pls.predict(X[[0, 100, 170]]).tolist()
    [0, 1, 2]
    >>> pls.transform(X).shape
    (178, 2)
    """

    components: int | str = "auto"
    priors: Priors = None
    costs: Costs = None
    reject: float | None = None
    backend: str = "auto"
    _: KW_ONLY
    scale: bool = True

    def log_posterior(self, kernels: Backend, fits: PLSFits, x: Array) -> Array:
        return kernels.compile(_sharpened)(fits, x)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        fits, rows = self._fit_for_own_rows(kernels, batch)
        scores = self.log_posterior(kernels, fits, rows)
        return self.outcome(kernels, batch, scores, fits.status, posteriors, learnt=True)


def _sharpened(fits: PLSFits, x: Array) -> Array:
    sharpness = fits.sharpness[:, None]
    return linear_predictors(fits.coef * sharpness[..., None], fits.intercept * sharpness, x).mT
