"""Linear, quadratic and regularised discriminant analysis."""

from collections.abc import Container
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table
from manyfit.base.decisions import Costs, Priors
from manyfit.base.validation import Choice, Seed, check_number
from manyfit.engine.inner import inner_losses, scoring_bytes
from manyfit.models.discriminant.canonical import Variates, canonical_variates, centred_means
from manyfit.models.discriminant.diagonal import DiagonalFits
from manyfit.models.discriminant.fits import GaussianFits
from manyfit.models.discriminant.gaussian import GaussianClassifier
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import CovarianceRule
from manyfit_kernels.shapes import Array


class QuadraticDiscriminant(GaussianClassifier):
    """Quadratic discriminant analysis (QDA): normal classes, each with its own covariance.

    It can follow curved boundaries, but needs more rows in each class than `LinearDiscriminant`
    does. With ``covariance="diagonal"`` it is Gaussian naive Bayes.

    Parameters
    ----------
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They need not
        sum to 1. By default they are the classes' shares of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    shrinkage : "if_singular", float, "ledoit_wolf" or "oas", default="if_singular"
        How far to shrink each class's covariance, as in `LinearDiscriminant`. The default
        regularises them only if one is singular.
    ddof : {1, 0}, default=1
        A class's sums of squares are divided by its number of rows less this. 1 is what R and SAS
        do, and 0 gives maximum likelihood.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    covariance : {"full", "diagonal"}, default="full"
        "diagonal" ignores the correlations, and works for any number of columns.
    method : {"plug_in", "predictive", "debiased"}, default="plug_in"
        Whether and how to allow for the error in the estimates, as in `LinearDiscriminant`.
    standardize : bool, default=True
        Whether shrinkage acts on standardised columns, so that their units do not matter.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    means_ : ndarray of shape (n_classes, n_columns)
        The class means.
    unused_features_ : list
        The names, or indices, of the columns that were dropped as constant or redundant.
    rank_ : int
        The number of linearly independent columns that the fit uses.
    regularised_ : bool
        Whether a covariance matrix was singular and had to be regularised.
    covariance_ : ndarray of shape (n_classes, n_columns, n_columns)
        The covariances in use, after any shrinkage. Diagonal ones have no last axis. Full ones are
        not formed if there are more columns than rows.

    See Also
    --------
    LinearDiscriminant : One covariance for all classes.
    RegularizedDiscriminant : A compromise between the two, chosen from the data.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> qda = mf.QuadraticDiscriminant().fit(X, y)
    >>> qda.predict(X[[0, 80, 160]])
    array([0, 1, 2])
    >>> round(mf.evaluate(qda, X, y).error, 2)
    0.01
    """

    _pooled = False


class LinearDiscriminant(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GaussianClassifier):
    """Linear discriminant analysis (LDA): normal classes that share one covariance matrix.

    It copes with constant and redundant columns, and with more columns than rows.
    :doc:`/docs/discriminants` gives the formulas, and explains priors, costs and rejection.

    Parameters
    ----------
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They need not
        sum to 1. By default they are the classes' shares of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    shrinkage : "if_singular", float, "ledoit_wolf" or "oas", default="if_singular"
        How far to shrink the covariance toward a multiple of the identity, from 0 to 1. That helps
        when rows are few. "ledoit_wolf" and "oas" estimate the amount from the data. The default
        regularises only a singular covariance, and 0 refuses one with an error.
    ddof : {1, 0}, default=1
        1 divides the sums of squares by the number of rows less the number of classes, as R and SAS
        do. 0 divides them by the number of rows, which is maximum likelihood.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    covariance : {"full", "diagonal"}, default="full"
        "diagonal" ignores the correlations, and works for any number of columns. Its ``shrinkage``
        cannot be estimated.
    method : {"plug_in", "predictive", "debiased"}, default="plug_in"
        "plug_in" treats the estimated means and covariance as exact. "predictive" is Geisser's
        Bayesian rule, and "debiased" uses the unbiased estimate of the log density. Those two allow
        for the error in the estimates, and need a full covariance, no shrinkage and ``ddof=1``.
    standardize : bool, default=True
        Whether shrinkage acts on standardised columns, so that their units do not matter. False
        shrinks in the columns' own units.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    means_ : ndarray of shape (n_classes, n_columns)
        The class means.
    unused_features_ : list
        The names, or indices, of the columns that were dropped as constant or redundant.
    rank_ : int
        The number of linearly independent columns that the fit uses.
    regularised_ : bool
        Whether a covariance matrix was singular and had to be regularised.
    covariance_ : ndarray of shape (n_columns, n_columns)
        The covariance in use, after any shrinkage, with zeros for unused columns. A diagonal one
        has one axis. A full one is not formed if there are more columns than rows.
    coef_ : ndarray of shape (n_classes, n_columns)
        The slopes of the plug-in rule's linear functions. With two classes there is one row, for
        the log odds of the second.
    intercept_ : ndarray of shape (n_classes,)
        Their constants, which include the priors. With two classes there is one.
    scalings_ : ndarray of shape (n_columns, n_variates)
        The coefficients of the canonical variates, scaled for a variance of 1 within classes.
    f_ratios_ : ndarray of shape (n_variates,)
        Each variate's variance between classes, divided by its variance within them.
    explained_variance_ratio_ : ndarray of shape (n_variates,)
        Each variate's share of the variance between classes.

    See Also
    --------
    QuadraticDiscriminant : A covariance for each class.
    LogisticClassifier : A linear rule that does not assume normal columns.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> lda = mf.LinearDiscriminant().fit(X, y)
    >>> lda.predict_proba(X[[0, 70]]).round(2)
    array([[1.  , 0.  , 0.  ],
           [0.  , 0.25, 0.75]])
    >>> lda.transform(X).shape
    (150, 2)

    With ``reject``, a doubtful row gets no class.

    >>> mf.LinearDiscriminant(reject=0.9).fit(X, y).predict(X[[0, 70]]).tolist()
    [0, None]
    """

    _pooled = True

    def _variates(self) -> Variates:
        return canonical_variates(self._fitted(), self.priors_[None], self.ddof)

    @property
    def scalings_(self) -> Floats:
        """The canonical variates' coefficients, with a column for each variate."""
        return np.asarray(self._variates().scalings[0].T)

    @property
    def f_ratios_(self) -> Floats:
        """Each variate's variance between classes over its variance within."""
        return np.asarray(self._variates().f_ratios[0])

    @property
    def explained_variance_ratio_(self) -> Floats:
        ratios = self.f_ratios_
        return ratios / (float(ratios.sum()) or 1)

    @property
    def _n_features_out(self) -> int:
        return len(self.f_ratios_)

    def _linear_functions(self) -> tuple[Floats, Floats]:
        centre, apart = centred_means(self._fitted(), self.priors_[None])
        slope = self.fits_.precision_times(apart)[0]
        with np.errstate(divide="ignore"):
            constant = np.log(self.priors_) - (slope * (centre + apart[0] / 2)).sum(axis=1)
        if len(slope) == 2:
            return np.diff(slope, axis=0), np.diff(constant)
        return slope, constant

    @property
    def coef_(self) -> Floats:
        """The slopes of each class's linear function, or for two classes of the log odds."""
        return self._linear_functions()[0]

    @property
    def intercept_(self) -> Floats:
        return self._linear_functions()[1]

    def transform(self, X: ArrayLike) -> Floats:
        """Project rows onto the canonical variates, the directions that best separate classes.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_variates)
            The scores. There is one variate fewer than classes, but no more than columns.
        """
        x, variates = self._rows_to_score(X), self._variates()
        return np.asarray((x - variates.centre) @ variates.scalings[0].T)


class _Blend(GaussianClassifier):
    """Friedman's family, with `pooling` and `shrinkage` given for each replicate."""

    _pooled = False

    def _rule(self, batch: Batch) -> CovarianceRule:
        return super()._rule(batch)._replace(pooling=batch.settings["pooling"])


class TunedFits(NamedTuple):
    fits: GaussianFits | DiagonalFits
    pooling: Floats  # (B,)
    shrinkage: Floats  # (B,)

    @property
    def status(self) -> Array:
        return self.fits.status


def _least_brier(brier: Array, grid: dict[str, Array]) -> dict[str, Array]:
    return {name: values[brier.argmin(axis=1)] for name, values in grid.items()}


class RegularizedDiscriminant(GaussianClassifier):
    """Friedman's (1989) regularised discriminant analysis, a compromise between QDA and LDA.

    Given several candidates for a setting, it scores every pair of ``pooling`` and ``shrinkage`` on
    inner folds, and takes the pair with the lowest Brier score. Under `evaluate` it chooses again
    in every resample.

    Parameters
    ----------
    pooling : "auto", float or list of float, default="auto"
        How far each class's covariance moves toward the pooled one: 0 is QDA and 1 is LDA. "auto"
        tries 0, 0.125, 0.354, 0.65 and 1.
    shrinkage : "auto", float or list of float, default="auto"
        How far the result is then shrunk toward a multiple of the identity, from 0 to 1. "auto"
        tries 0, 0.05, 0.25, 0.5 and 1.
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They need not
        sum to 1. By default they are the classes' shares of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    ddof : {1, 0}, default=1
        A class's degrees of freedom are its number of rows less this.
    standardize : bool, default=True
        Whether shrinkage acts on standardised columns, so that their units do not matter.
    folds : int, default=5
        The number of inner folds.
    random_state : int, Generator or None, default=0
        The seed of the inner folds.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Attributes
    ----------
    pooling_, shrinkage_ : float
        The settings in use.
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    means_ : ndarray of shape (n_classes, n_columns)
        The class means.
    unused_features_ : list
        The names, or indices, of the columns that were dropped as constant or redundant.
    rank_ : int
        The number of linearly independent columns that the fit uses.
    regularised_ : bool
        Whether a covariance matrix was singular and had to be regularised.
    covariance_ : ndarray of shape (n_classes, n_columns, n_columns)
        The covariances in use. They are not formed if there are more columns than rows.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> rda = mf.RegularizedDiscriminant().fit(X, y)
    >>> rda.pooling_, rda.shrinkage_
    (0.125, 0.0)
    """

    _pooled = False
    batched_settings = ("pooling", "shrinkage")
    _AUTO: ClassVar = {"pooling": (0, 0.125, 0.354, 0.65, 1), "shrinkage": (0, 0.05, 0.25, 0.5, 1)}
    covariance = "full"
    method = "plug_in"

    def __init__(
        self,
        pooling: Choice = "auto",
        shrinkage: Choice = "auto",
        *,
        priors: Priors = None,
        costs: Costs = None,
        reject: float | None = None,
        ddof: int = 1,
        standardize: bool = True,
        folds: int = 5,
        random_state: Seed = 0,
        backend: str = "auto",
    ) -> None:
        self.pooling = pooling
        self.shrinkage = shrinkage  # type: ignore[assignment]
        self.priors = priors
        self.costs = costs
        self.reject = reject
        self.ddof = ddof
        self.standardize = standardize
        self.folds = folds
        self.random_state = random_state
        self.backend = backend

    def _blend(self) -> _Blend:
        # Any shrinkage above 0 makes it regularise a singular fit, whatever each replicate's is.
        return _Blend(
            self.priors,
            self.costs,
            1.0,
            self.ddof,
            reject=self.reject,
            standardize=self.standardize,
        )

    def _candidates(self, name: str) -> list[float]:
        given = getattr(self, name)
        if isinstance(given, str) and given == "auto":
            return list(self._AUTO[name])
        values = list(given) if np.ndim(given) == 1 and len(given) else [given]
        for value in values:
            check_number(name, value, 0, 1)
        return values

    def _grid(self, given: Container[str] = ()) -> dict[str, Floats]:
        names = [name for name in self.batched_settings if name not in given]
        grid = np.array(list(product(*map(self._candidates, names))), np.float64)
        return dict(zip(names, grid.T, strict=True))

    def check_settings(self, table: Table) -> None:
        self._blend().check_settings(table)
        self._grid()
        check_number("folds", self.folds, 2, whole=True)

    def effort(self, table: Table) -> Effort:
        one, candidates = self._blend().effort(table), len(self._grid()["pooling"])
        tuning = candidates * self.folds * (one.flops + 400 * table.rows * table.n_classes)
        return Effort(one.flops + tuning * (candidates > 1), one.bytes + scoring_bytes(table))

    def takes_edits(self, table: Table) -> bool:
        return False  # The inner folds follow from the rows' values, so they need the edited table.

    def _tuned(self, kernels: Backend, batch: Batch) -> Batch:
        grid = self._grid(batch.settings)
        chosen = {name: values[:1].repeat(batch.size) for name, values in grid.items()}
        if any(len(values) > 1 for values in grid.values()):
            losses = inner_losses(self._blend(), kernels, batch, grid, self.folds)
            chosen = kernels.compile(_least_brier)(losses.brier, grid)
        return replace(batch, settings={**batch.settings, **chosen}).knowing(batch.least_weight)

    def fit_batch(self, kernels: Backend, batch: Batch) -> Any:
        tuned = self._tuned(kernels, batch)
        return TunedFits(self._blend().fit_batch(kernels, tuned), **tuned.settings)

    def log_density(self, kernels: Backend, fits: Any, x: Array) -> Array:
        return self._blend().log_density(kernels, fits.fits, x)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        return self._blend().refit(kernels, self._tuned(kernels, batch), posteriors)

    def has_closed_forms(self, table: Table) -> bool:
        return False

    def _fitted(self) -> Any:
        return super()._fitted().fits

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        self.pooling_, self.shrinkage_ = (
            float(self.fits_.pooling[0]),
            float(self.fits_.shrinkage[0]),
        )
