"""Rules for classes that share a mean and differ in spread, such as differences between twins."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from manyfit.base.arrays import compiled_on_device, namespace
from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table, ratio_or_zero
from manyfit.base.decisions import Costs, Priors
from manyfit.base.validation import check_option
from manyfit.models.discriminant.base import CovarianceClassifier
from manyfit.models.discriminant.estimators import LinearDiscriminant
from manyfit.models.discriminant.fits import GaussianFits, matrix_effort
from manyfit.models.discriminant.scatter import batch_moments
from manyfit.models.discriminant.span import is_wide
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import Moments
from manyfit_kernels.shapes import Array

_RATIO_ITERATIONS, _SETTLED = 40, 1e-14


@dataclass(eq=False, repr=False)
class CommonMeanDiscriminant(CovarianceClassifier):
    """QDA for classes that share one mean and differ only in their covariances.

    Differences between twins are the classic case: they average 0 for both kinds of twin, but are
    smaller for identical ones. Each class's covariance is its sum of squares about the common mean,
    divided by its number of rows.

    Parameters
    ----------
    mean : float or array-like of shape (n_columns,), optional
        The mean that the classes share, if it is known, such as 0 for differences within pairs. By
        default it is the mean of the training rows.
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They need not
        sum to 1. By default they are the classes' shares of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    shrinkage : "if_singular" or float, default="if_singular"
        How far to shrink the covariances, as in `LinearDiscriminant`.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    means_ : ndarray of shape (n_classes, n_columns)
        The common mean, once for each class.
    unused_features_ : list
        The names, or indices, of the columns that were dropped as constant or redundant.
    rank_ : int
        The number of linearly independent columns that the fit uses.
    regularised_ : bool
        Whether a covariance matrix was singular and had to be regularised.

    See Also
    --------
    UniformCovarianceDiscriminant : The same with far fewer parameters.
    AbsoluteDiscriminant : A linear rule that suffers less from outliers.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> y = np.arange(200) % 2
    >>> X = np.random.default_rng(0).normal(size=(200, 5)) * (1 + y[:, None])  # SD 1 or 2
    >>> round(mf.evaluate(mf.CommonMeanDiscriminant(mean=0), X, y).error, 2)
    0.18
    >>> round(mf.evaluate(mf.LinearDiscriminant(), X, y).error, 2)  # LDA needs different means.
    0.45
    """

    _estimated_shrinkage = ()

    mean: ArrayLike | None = None
    _: KW_ONLY
    priors: Priors = None
    costs: Costs = None
    reject: float | None = None
    shrinkage: float | str = "if_singular"
    backend: str = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on classes that differ only in their means
        return tags

    def check_settings(self, table: Table) -> None:
        super().check_settings(table)
        self._known_mean(table)

    def _known_mean(self, table: Table) -> Floats | None:
        if self.mean is None:
            return None
        mean = np.asarray(self.mean)
        numeric = mean.dtype.kind in "iuf" and np.isfinite(mean).all()
        if not numeric or mean.shape not in ((), (table.columns,)):
            raise ValueError(
                f"mean must be None, a number, or {table.columns} numbers, not {self.mean!r}"
            )
        return np.asarray(mean + np.zeros(table.columns))

    def effort(self, table: Table) -> Effort:
        effort = matrix_effort(table, table.n_classes, in_span=False)
        cells = table.rows * table.n_classes
        return Effort(effort.flops + 400 * cells, effort.bytes + 48 * cells)

    def ignores_units(self) -> bool:
        return self.mean is None

    def _model_scatter(self, count: Array, scatter: Array) -> Array:
        return scatter

    def fit_batch(self, kernels: Backend, batch: Batch) -> Any:
        moments = batch_moments(kernels, batch, pooled=False)
        moments = _about_common_mean(moments, self._known_mean(batch.table))
        moments = moments._replace(scatter=self._model_scatter(moments.count, moments.scatter))
        rule = self._rule(batch)._replace(ddof=0.0)
        return GaussianFits.of(kernels.fit_gaussians(moments, rule))

    def log_density(self, kernels: Backend, fits: Any, x: Array) -> Array:
        return kernels.discriminant_scores(fits.gaussians, x)


@compiled_on_device()
def _about_common_mean(moments: Moments, known: Array | None) -> Moments:
    count, mean, scatter, status = moments
    common = moments.overall_mean[:, None] if known is None else known
    apart = mean - common
    scatter = scatter + (count[..., None] * apart)[..., None] * apart[..., None, :]
    return Moments(count, common + namespace(mean).zeros_like(mean), scatter, status)


@dataclass(eq=False, repr=False)
class UniformCovarianceDiscriminant(CommonMeanDiscriminant):
    """Bartlett and Please's (1963) rule for classes that share one mean.

    Within a class, all columns have the same variance and all pairs of columns have the same
    correlation. So few parameters can be estimated from few rows. Orient the columns alike first,
    so that their correlations have the same sign.

    Parameters
    ----------
    mean : float or array-like of shape (n_columns,), optional
        The mean that the classes share, if it is known, such as 0 for differences within pairs. By
        default it is the mean of the training rows.
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They need not
        sum to 1. By default they are the classes' shares of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    shrinkage : "if_singular" or float, default="if_singular"
        How far to shrink the covariances, as in `LinearDiscriminant`.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.
    correlation : {"common", "separate"}, default="common"
        Whether the classes share one correlation, or each has its own.
    standardize : bool, default=True
        Whether to first divide each column by its root mean square about the common mean.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    means_ : ndarray of shape (n_classes, n_columns)
        The common mean, once for each class.
    unused_features_ : list
        The names, or indices, of the columns that were dropped as constant or redundant.
    rank_ : int
        The number of linearly independent columns that the fit uses.
    regularised_ : bool
        Whether a covariance matrix was singular and had to be regularised.

    See Also
    --------
    CommonMeanDiscriminant : The same with unrestricted covariances.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> y = np.arange(200) % 2
    >>> X = np.random.default_rng(0).normal(size=(200, 5)) * (1 + y[:, None])  # SD 1 or 2
    >>> round(mf.evaluate(mf.UniformCovarianceDiscriminant(mean=0), X, y).error, 2)
    0.16
    """

    _: KW_ONLY
    correlation: str = "common"
    standardize: bool = True

    def check_settings(self, table: Table) -> None:
        check_option("correlation", self.correlation, ("common", "separate"))
        super().check_settings(table)

    def ignores_units(self) -> bool:
        return super().ignores_units() and self.standardize is True

    def _model_scatter(self, count: Array, scatter: Array) -> Array:
        """Maximum likelihood: one eigenvalue along the direction of ones, another across it."""
        unit, own, p = _eigenvalues(scatter, bool(self.standardize))
        fitted, shape = own, own.sum(axis=2, keepdims=True)
        for _ in range(_RATIO_ITERATIONS if self.correlation == "common" else 0):
            before, (fitted, shape) = fitted, _toward_common_ratio(count, p, own, shape)
            # Asking a device whether the turns have settled would cost more than taking the rest.
            if namespace(own) is np and (abs(fitted - before) <= _SETTLED * fitted).all():
                break
        return _uniform_scatter(unit, p, fitted)


@compiled_on_device("standardize")
def _eigenvalues(scatter: Array, standardize: bool) -> tuple[Array, Array, Array]:
    """The columns' units (B, p); the eigenvalues across and along, (2, B, K); the columns used."""
    xp = namespace(scatter)
    squares = xp.einsum("bkii->bi", scatter)
    unit = xp.sqrt(squares) if standardize else (squares > 0).astype(np.float64)
    inverse, p = ratio_or_zero(1, unit), xp.count_nonzero(unit, axis=1)[:, None]
    along = ratio_or_zero(xp.einsum("bkij,bi,bj->bk", scatter, inverse, inverse), p)
    trace = xp.einsum("bkii,bi->bk", scatter, inverse**2)
    across = xp.where(p > 1, ratio_or_zero(xp.maximum(trace - along, 0), p - 1), along)
    return unit, xp.stack([across, along]), p


@compiled_on_device()
def _toward_common_ratio(count: Array, p: Array, own: Array, shape: Array) -> tuple[Array, Array]:
    """One turn between each class's size and the eigenvalues' shared shape, (2, B, 1).

    It gives the fitted eigenvalues and the new shape. All the turns at once would compile slowly.
    """
    across, along = ratio_or_zero(own, shape)
    size = ratio_or_zero((p - 1) * across + along, p)
    weight = ratio_or_zero(ratio_or_zero(count, size), (count * (size > 0)).sum(1, keepdims=True))
    shape = (weight * own).sum(axis=2, keepdims=True)
    return size * shape, shape


@compiled_on_device()
def _uniform_scatter(unit: Array, p: Array, eigenvalues: Array) -> Array:
    across, along = eigenvalues
    units = (unit[:, :, None] * unit[:, None, :])[:, None]
    extra = ratio_or_zero(along - across, p)[..., None, None]
    return (across[..., None, None] * namespace(unit).eye(unit.shape[1]) + extra) * units


@compiled_on_device()
def _deviations(x: Array, centre: Array) -> Array:
    return abs(x - centre)


class AbsoluteFits(NamedTuple):
    centre: Floats  # (p,) if known, else (B, 1, p)
    fits: GaussianFits

    @property
    def status(self) -> Array:
        return self.fits.status


class AbsoluteDiscriminant(CommonMeanDiscriminant):
    """Lachenbruch's (1975) rule: LDA on the absolute deviations from a common mean.

    It is for classes that share a mean and differ in spread. It is a little worse than QDA on
    normal data, and suffers less from outliers.

    Parameters
    ----------
    mean : float or array-like of shape (n_columns,), optional
        The mean that the classes share, if it is known, such as 0 for differences within pairs. By
        default it is the mean of the training rows.
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They need not
        sum to 1. By default they are the classes' shares of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    shrinkage : "if_singular" or float, default="if_singular"
        How far to shrink the covariance of the deviations, as in `LinearDiscriminant`.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    means_ : ndarray of shape (n_classes, n_columns)
        Each class's mean absolute deviations.
    unused_features_ : list
        The names, or indices, of the columns that were dropped as constant or redundant.
    rank_ : int
        The number of linearly independent columns that the fit uses.
    regularised_ : bool
        Whether a covariance matrix was singular and had to be regularised.

    See Also
    --------
    CommonMeanDiscriminant : The quadratic rule for the same problem.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> y = np.arange(200) % 2
    >>> X = np.random.default_rng(0).normal(size=(200, 5)) * (1 + y[:, None])  # SD 1 or 2
    >>> mf.AbsoluteDiscriminant(mean=0).fit(X, y).means_.round(1)
    array([[0.8, 0.8, 0.8, 0.8, 0.8],
           [1.4, 1.4, 1.4, 1.8, 1.6]])
    """

    def _linear(self) -> LinearDiscriminant:
        return LinearDiscriminant(self.priors, self.costs, self.shrinkage, reject=self.reject)

    def effort(self, table: Table) -> Effort:
        effort, cells = (
            self._linear().effort(table),
            table.rows * table.columns * (self.mean is None),
        )
        return Effort(effort.flops + 100 * cells, effort.bytes + 8 * cells)

    def _folded(self, kernels: Backend, batch: Batch) -> tuple[Floats, Batch]:
        table, centre = batch.table, self._known_mean(batch.table)
        if centre is None:
            centre = kernels.column_moments(table.x, None, batch.weights).mean
        folded = _deviations(table.x, centre)
        return centre, replace(batch, table=replace(table, x=folded)).knowing(batch.least_weight)

    def fit_batch(self, kernels: Backend, batch: Batch) -> Any:
        centre, folded = self._folded(kernels, batch)
        fits = self._linear().fit_batch(kernels, folded)
        assert isinstance(fits, GaussianFits)
        return AbsoluteFits(centre, fits)

    def log_density(self, kernels: Backend, fits: Any, x: Array) -> Array:
        return self._linear().log_density(kernels, fits.fits, _deviations(x, fits.centre))

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        table, linear = batch.table, self._linear()
        if self.mean is not None or not linear.takes_edits(table) or is_wide(batch):
            return linear.refit(kernels, self._folded(kernels, batch)[1], posteriors)
        centre = kernels.column_moments(table.x, None, batch.weights).mean[:, 0]
        return linear.refit_fused(kernels, batch, posteriors, absolute_about=centre)

    def failure_cause(self, status: int, batch: Batch) -> str:
        folded = self._run(lambda kernels: self._folded(kernels, batch)[1].on_host())
        return self._linear().failure_cause(status, folded)

    def _fitted(self) -> Any:
        return super()._fitted().fits
