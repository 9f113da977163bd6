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
    """k nearest neighbours, with priors and costs.

    With k_t of the neighbours among the n_t rows of class t, its posterior is proportional to
    prior x k_t / n_t: a plain vote under the default priors. Rows tied with the k-th all vote, and
    the class that is nearer on average wins a tied vote.

    Parameters
    ----------
    k : "auto", whole number or list of them
        Of several, the one with the least leave-one-out Brier score is kept as `k_`. "auto" tries
        11 from 1 to 31.
    metric : str
        "pooled" or "within_class" covariance; "diagonal" or "within_class_diagonal", their
        diagonals; "standardized", by the total standard deviations; or "identity". "auto" chooses
        "pooled" or "standardized" by leave-one-out, and keeps its choice as `metric_`.
    priors, costs, reject, backend
        As for LinearDiscriminant.
    n_jobs : int
        Threads for a long search in `fit` or `predict`; -1 for every core.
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
    """Bayes' rule on a kernel estimate of each class's density.

    Parameters
    ----------
    kernel : "normal", "uniform", "epanechnikov", "biweight" or "triweight"
        All but the first vanish beyond the radius; a row beyond all training rows gets the priors.
    radius : "auto", "reference", number or list of numbers
        In the metric's units. "reference" suits normal classes. Candidates are compared by
        leave-one-out; "auto" tries multiples of the reference. Kept as `radius_`.
    metric, priors, costs, reject, backend, n_jobs
        As for NeighborsClassifier.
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
        """Log posteriors, no lower than -700 for any possible class, so that none underflows."""
        exact = super().predict_log_proba(X)
        return np.where(np.isfinite(exact), np.maximum(exact, _LEAST_LOG), exact)

    def class_log_densities(self, X: ArrayLike) -> Floats:
        """The log of each class's estimated density, (rows, classes), in the units of X."""
        x = self._rows_to_score(X)
        relative = self._run(lambda kernels: self.log_density(kernels, self.fits_, x))[0]
        p = int(self.fits_.metric.dimensions[0])
        return np.asarray(relative + log_kernel_peak(self.kernel, p) - p * np.log(self.radius_))
