"""The kernel and nearest-neighbour discriminant rules."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from manyfit.base.arrays import compiled_on_device, namespace
from manyfit.base.batch import Batch, Floats, ratio_or_zero
from manyfit.base.validation import Choice, check_number, check_option
from manyfit.models.nonparametric.base import NeighbourFits, NonparametricClassifier
from manyfit_kernels import Backend
from manyfit_kernels.neighbours import KERNELS, ClassSums, Search, kernel_code, log_kernel_peak
from manyfit_kernels.shapes import Array

_AUTO_K = (1, 3, 5, 7, 9, 11, 13, 15, 19, 25, 31)
_MOST_K = 1_000_000
_RADIUS_RANGE = (1e-100, 1e100)
_LEAST_LOG = -700
# Multiples of the reference radius. Where each square is half the last, the C kernel gets a normal
# term by squaring the one before. A kernel with an edge is more sensitive, and needs finer steps.
_NORMAL_MULTIPLES = np.sqrt(2.0 ** np.arange(4, -7, -1))
_COMPACT_MULTIPLES = 2 ** (np.arange(6, -11, -1) / 4)


def _listed_values(name: str, given: Choice, low: float, high: float, whole: bool) -> Floats:
    """One number or several, checked, the largest first."""
    values = list(given) if isinstance(given, Iterable) else [given]
    if not values:
        raise ValueError(f"{name} must hold at least one candidate")
    for value in values:
        check_number(name, value, low, high, whole=whole)
    return np.unique(np.array(values, np.float64))[::-1]


@dataclass(eq=False, repr=False)
class NeighborsClassifier(NonparametricClassifier):
    """Classify by the k nearest training rows, with priors and costs.

    A class's posterior probability is proportional to its prior times the share of its training
    rows that are among the neighbours. Under the default priors that is a plain vote. The distance
    is fitted to the training rows, so the columns need no scaling. :doc:`/docs/nonparametric`
    covers ties and weights.

    Parameters
    ----------
    k : "auto", int or list of int, default="auto"
        The number of neighbours. From a list, the value with the lowest leave-one-out Brier score
        is chosen. "auto" is the list 1, 3, 5, 7, 9, 11, 13, 15, 19, 25, 31.
    metric : str, default="auto"
        The matrix V in the squared distance z' inv(V) z between rows that differ by z.

        - "pooled": the pooled covariance within classes, which gives Mahalanobis distance.
        - "within_class": the covariance of the training row's own class.
        - "diagonal" and "within_class_diagonal": only the variances from those two.
        - "standardized": the variances over all rows, as after ``StandardScaler``.
        - "identity": plain Euclidean distance, as in scikit-learn and R's ``class::knn``.
        - "auto": "pooled" or "standardized", whichever does better by leave-one-out.
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They need not
        sum to 1. By default they are the classes' shares of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.
    n_jobs : int, default=-1
        The number of threads for a long search in ``fit`` or ``predict``; -1 means all cores.

    Attributes
    ----------
    k_ : int
        The number of neighbours in use.
    metric_ : str
        The metric in use, which "auto" has chosen.
    regularised_ : bool
        Whether the metric's covariance was singular and had to be regularised.
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.

    See Also
    --------
    KernelDiscriminant : A smooth estimate of each class's density.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> knn = mf.NeighborsClassifier().fit(X, y)
    >>> knn.metric_, knn.k_
    ('pooled', 5)
    >>> knn.predict(X[[0, 80, 160]])
    array([0, 1, 2])
    """

    batched_settings = ("k",)
    _smoothing = "k"

    k: Choice = "auto"

    def _values(self) -> Floats:
        if isinstance(self.k, str):
            check_option("k", self.k, ("auto",))
        return _listed_values("k", _AUTO_K if isinstance(self.k, str) else self.k, 1, _MOST_K, True)

    def _count_candidates(self) -> int:
        return len(self._values())

    def _candidates(self, kernels: Backend, batch: Batch, fits: NeighbourFits) -> Floats:
        return np.tile(self._values(), (batch.size, 1))

    def check_rows(self, rows: float) -> None:
        if (least := self._values()[-1]) > rows:
            raise ValueError(f"k is {least:.0f}, but there are only {rows:.0f} rows")

    def _sums(
        self, kernels: Backend, fits: NeighbourFits, search: Search, candidates: Floats
    ) -> ClassSums:
        rows = fits.x, fits.y, fits.weights, fits.totals.shape[1]
        sums: ClassSums = kernels.neighbour_votes(*rows, search, candidates.astype(np.int32))
        return sums

    @property
    def k_(self) -> int:
        check_is_fitted(self)
        return int(self.fits_.smoothing[0])


@compiled_on_device("kernel")
def _radii(
    multiples: Array, kernel: str, totals: Array, dimensions: Array, gain: Array | None
) -> Array:
    """Multiples of the radius of least integrated squared error for a normal class of mean size.

    `gain` is 1 / each column's standard deviation, for a metric that does not rescale them.
    """
    xp = namespace(totals, dimensions, gain)
    p = xp.maximum(dimensions, 1)
    size = ratio_or_zero(totals.sum(axis=1), xp.count_nonzero(totals, axis=1))
    radius = (4 / ((p + 2) * xp.maximum(size, 1))) ** (1 / (p + 4))
    if kernel != "normal":
        radius *= xp.sqrt(p + 2 * kernel_code(kernel) + 2)  # to match its variance
    if gain is not None:
        variance = ratio_or_zero(1, gain * gain).mean(axis=1)
        radius *= xp.sqrt(xp.where(variance > 0, variance, 1))
    return radius[:, None] * multiples


@dataclass(eq=False, repr=False)
class KernelDiscriminant(NonparametricClassifier):
    """Classify by Bayes' rule on a kernel estimate of each class's density.

    Each training row contributes a bump of a given radius, and a class's density is the mean of its
    rows' bumps. The distance is fitted to the training rows, so the columns need no scaling.
    :doc:`/docs/nonparametric` gives the formulas.

    Parameters
    ----------
    kernel : {"normal", "uniform", "epanechnikov", "biweight", "triweight"}, default="normal"
        The shape of the bump. All but "normal" are 0 beyond the radius, and a row that is beyond
        the radius of every training row gets the priors as its probabilities. That is common with
        many columns, so use "normal" there.
    radius : "auto", "reference", float or list of float, default="auto"
        The bandwidth, in the metric's units. "reference" is the best one for normal classes. From a
        list, the value with the lowest leave-one-out Brier score is chosen. "auto" tries 11
        multiples of the reference from 1/8 to 4 for the normal kernel, and 17 from 0.18 to 2.8 for
        the others.
    metric : str, default="auto"
        How distance is measured. `NeighborsClassifier` lists the choices.
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They need not
        sum to 1. By default they are the classes' shares of the training rows.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.
    n_jobs : int, default=-1
        The number of threads for a long search in ``fit`` or ``predict``; -1 means all cores.

    Attributes
    ----------
    radius_ : float
        The radius in use.
    metric_ : str
        The metric in use, which "auto" has chosen.
    regularised_ : bool
        Whether the metric's covariance was singular and had to be regularised.
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.

    See Also
    --------
    NeighborsClassifier : A vote among the nearest rows.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> kernel = mf.KernelDiscriminant().fit(X, y)
    >>> kernel.metric_, round(kernel.radius_, 2)
    ('pooled', 1.17)
    >>> kernel.predict_proba(X[[0, 70]]).round(2)
    array([[1.  , 0.  , 0.  ],
           [0.  , 0.48, 0.52]])
    """

    batched_settings = ("radius",)
    _smoothing = "radius"

    kernel: str = "normal"
    radius: Choice = "auto"

    def _values(self) -> Floats:
        """The radii; or, for a named rule, their multiples of the reference radius."""
        check_option("kernel", self.kernel, KERNELS)
        if not isinstance(self.radius, str):
            return _listed_values("radius", self.radius, *_RADIUS_RANGE, False)
        check_option("radius", self.radius, ("auto", "reference"))
        if self.radius == "reference":
            return np.ones(1)
        return np.asarray(_NORMAL_MULTIPLES if self.kernel == "normal" else _COMPACT_MULTIPLES)

    def _count_candidates(self) -> int:
        return len(self._values())

    def _candidates(self, kernels: Backend, batch: Batch, fits: NeighbourFits) -> Array:
        if not isinstance(self.radius, str):
            return np.tile(self._values(), (batch.size, 1))
        gain = None
        if self.metric == "identity":
            gain = kernels.column_scaling(batch.table.x, batch.weights).gain
        return _radii(self._values(), self.kernel, fits.totals, fits.metric.dimensions, gain)

    def _is_local(self) -> bool:
        return self.kernel != "normal"

    def _reaches_every_row(self) -> bool:
        return self.kernel == "normal"

    def _sums(
        self, kernels: Backend, fits: NeighbourFits, search: Search, candidates: Floats
    ) -> ClassSums:
        rows = fits.x, fits.y, fits.weights, fits.totals.shape[1]
        sums: ClassSums = kernels.kernel_sums(*rows, search, candidates, self.kernel)
        return sums

    @property
    def radius_(self) -> float:
        check_is_fitted(self)
        return float(self.fits_.smoothing[0])

    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Give the log of each class's posterior probability.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The logs. Those of possible classes are raised to -700, so that none underflows.
        """
        exact = super().predict_log_proba(X)
        return np.where(np.isfinite(exact), np.maximum(exact, _LEAST_LOG), exact)

    def class_log_densities(self, X: ArrayLike) -> Floats:
        """Give the log of each class's estimated density.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The logs of densities that integrate to 1 in the units of ``X``.
        """
        x = self._rows_to_score(X)
        relative = self._run(lambda kernels: self.log_density(kernels, self.fits_, x))[0]
        p = int(self.fits_.metric.dimensions[0])
        return np.asarray(relative + log_kernel_peak(self.kernel, p) - p * np.log(self.radius_))
