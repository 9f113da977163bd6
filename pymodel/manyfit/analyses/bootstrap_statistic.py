"""Bootstrap distributions of moments and of coefficients, with percentile and BCa intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri
from sklearn.base import BaseEstimator

from manyfit.analyses import moment_statistics as statistics
from manyfit.analyses.model_coefficients import coefficients
from manyfit.base.batch import Effort, Floats, Table, ratio_or_zero
from manyfit.base.estimators import BatchedModel
from manyfit.base.validation import Seed, check_number, check_option, check_seed, check_table
from manyfit.engine.draws import AllRows, Draws, LeaveOut, Population, Resamples
from manyfit.engine.executors import Remote
from manyfit.engine.jobs import Chunk, Job
from manyfit.engine.progress import Progress
from manyfit.engine.runner import Execution, collect
from manyfit_kernels import Backend, Purpose, get_backend
from manyfit_kernels.gaussian import Moments

if TYPE_CHECKING:
    import pandas as pd

MOST_VALUES = 1 << 28  # kept for the intervals: replicates times the size of the statistic
_JACKKNIFE_GROUPS = 2000  # past this many rows, random groups of them are left out in turn


@dataclass(frozen=True, repr=False)
class Distribution:
    """The bootstrap distribution of a statistic, as `manyfit.bootstrap_statistic` returns it.

    Attributes
    ----------
    estimate : ndarray
        The statistic on the table itself.
    replicates : ndarray of shape (n_replicates, ...)
        Its value in each sample. That is NaN where it is undefined, as when a class is absent or a
        covariance is singular.
    undefined : ndarray
        The number of NaN values of each entry. The other summaries leave them out.
    bias : ndarray
        The mean of the replicates minus the estimate.
    standard_error : ndarray
        The standard deviation of the replicates.
    acceleration : ndarray
        The BCa interval's acceleration, from the jackknife. Above 2,000 rows, the jackknife leaves
        out 2,000 random groups of rows in turn.
    labels : dict
        The name and the labels of each axis of the statistic.
    seed : int
        The seed that repeats the run.
    """

    estimate: Floats
    replicates: Floats
    acceleration: Floats
    labels: statistics.Labels
    seed: int

    @property
    def undefined(self) -> NDArray[np.intp]:
        """How many replicates each entry's summaries leave out."""
        return np.asarray(np.isnan(self.replicates).sum(axis=0))

    @property
    def bias(self) -> Floats:
        return np.asarray(_mean(self.replicates) - self.estimate)

    @property
    def standard_error(self) -> Floats:
        return np.sqrt(_mean((self.replicates - _mean(self.replicates)) ** 2, ddof=1))

    def interval(self, method: str = "bca", level: float = 0.95) -> tuple[Floats, Floats]:
        """Give a confidence interval for each entry of the statistic.

        Parameters
        ----------
        method : {"bca", "percentile"}, default="bca"
            Efron's bias-corrected and accelerated interval, or plain percentiles. Where BCa is
            undefined, the percentiles are used.
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        low, high : ndarray
            The ends, each shaped like ``estimate``.
        """
        check_option("method", method, ("bca", "percentile"))
        check_number("level", level, 0.01, 0.9999)
        defined = len(self.replicates) - self.undefined
        below = (self.replicates < self.estimate).sum(0) + (self.replicates <= self.estimate).sum(0)
        z0 = ndtri(ratio_or_zero(below, 2 * defined))
        ordered, bounds = np.sort(self.replicates, axis=0), []
        for tail in ((1 - level) / 2, (1 + level) / 2):
            share = np.full(self.estimate.shape, tail)
            if method == "bca":
                with np.errstate(invalid="ignore", divide="ignore"):
                    z = z0 + ndtri(tail)
                    stretch = 1 - self.acceleration * z
                    share = np.where(np.isfinite(z0) & (stretch > 0), ndtr(z0 + z / stretch), tail)
            place = share * np.maximum(defined - 1, 0)
            lower, upper = (
                np.take_along_axis(ordered, np.asarray(near(place), np.intp)[None], axis=0)[0]
                for near in (np.floor, np.ceil)
            )
            bounds.append(lower + (upper - lower) * (place % 1))
        return bounds[0], bounds[1]

    def table(self, method: str = "bca", level: float = 0.95) -> "pd.DataFrame":
        """Summarise each entry of the statistic.

        Parameters
        ----------
        method : {"bca", "percentile"}, default="bca"
            The kind of interval, as in `interval`.
        level : float, default=0.95
            The confidence level.

        Returns
        -------
        DataFrame
            A row for each entry, with its ``estimate``, ``low``, ``high``, ``bias``,
            ``standard_error`` and number of ``undefined`` replicates.
        """
        import pandas as pd

        low, high = self.interval(method, level)
        columns: dict[str, Floats] = {"estimate": self.estimate, "low": low, "high": high}
        columns |= {name: getattr(self, name) for name in ("bias", "standard_error", "undefined")}
        axes = self.labels or {"value": [0]}
        index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
        return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)

    def __repr__(self) -> str:
        return f"{len(self.replicates)} replicates, 95% BCa intervals\n{self.table()}"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def _mean(values: Floats, ddof: int = 0) -> Floats:
    """Over the first axis, of the values that are not NaN."""
    count = (~np.isnan(values)).sum(axis=0) - ddof
    return np.asarray(np.nansum(values, axis=0) / np.where(count > 0, count, np.nan))


def bootstrap_statistic(
    statistic: str | Callable[[Moments], ArrayLike] | BaseEstimator,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    against: ArrayLike | None = None,
    replicates: int = 2000,
    stratified: bool = False,
    random_state: Seed = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    progress: Progress = "auto",
) -> Distribution:
    """Bootstrap a statistic of a table, such as a correlation or a model's coefficients.

    Parameters
    ----------
    statistic : str, callable or estimator
        What to compute in each sample.

        - "mean", "covariance" or "correlation": of all rows, or of each class if ``y`` is given.
        - "pooled_covariance": the covariance within classes.
        - "canonical_correlation": between the columns and the classes, or the table ``against``.
        - "discriminant_coefficients": those of the canonical variates, with each sample's signs
          aligned to the estimate's.
        - A `LogisticClassifier`, `LinearRegressor`, `PLSClassifier` or `PLSRegressor`: its
          ``coef_``. Whatever the model tunes is tuned again in each sample.
        - A function of the moments of many samples at once, which returns an array with the sample
          as its first axis. Its argument has ``count`` (samples, classes), ``mean`` (samples,
          classes, columns), and the centred sums of products ``scatter`` (samples, classes,
          columns, columns).
    X : array-like of shape (n_rows, n_columns)
        The table, as an array or a DataFrame.
    y : array-like of shape (n_rows,), optional
        Each row's class, or a regressor's target.
    against : array-like of shape (n_rows, n_other_columns), optional
        A second table, for "canonical_correlation" without ``y``.
    replicates : int, default=2000
        The number of samples. At most 2**28 values can be kept in all.
    stratified : bool, default=False
        Whether every class keeps its size in each sample.
    random_state : int, Generator or None, default=0
        The seed, which fixes the result. None draws a new one.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.
    n_jobs : int, default=-1
        The number of cores to use; -1 means all of them.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the refits on a pool or a cluster. See :doc:`/docs/large-runs`.
    progress : "auto", bool or callable, default="auto"
        Whether to show a progress bar, or a function of ``(done, total)``. See `evaluate`.

    Returns
    -------
    Distribution
        The ``estimate``, its ``replicates``, ``bias`` and ``standard_error``, and the methods
        ``interval()`` and ``table()``, which give BCa or percentile intervals.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> found = mf.bootstrap_statistic("correlation", X[:50, :2])
    >>> low, high = found.interval()
    >>> print(f"{found.estimate[0, 1]:.2f} ({low[0, 1]:.2f} to {high[0, 1]:.2f})")
    0.74 (0.62 to 0.83)
    >>> ratio = mf.bootstrap_statistic(lambda m: m.mean[:, 0, 0] / m.mean[:, 0, 1], X)
    >>> print(f"{ratio.estimate:.2f} +- {ratio.standard_error:.2f}")
    1.91 +- 0.03
    """
    check_number("replicates", replicates, 2, 2**31, whole=True)
    table, chosen = _choose(statistic, X, y, against)
    seed, n = check_seed(random_state), table.rows
    if chosen.labels:
        _check_size(math.prod(map(len, chosen.labels.values())), replicates)
    effort = chosen.effort or _effort_of_moments(table)
    execution = Execution(backend, n_jobs, executor, progress)
    backend = execution.backend_for(statistic) if isinstance(statistic, BatchedModel) else backend

    def compute(chunk: Chunk) -> Floats:
        return chosen.compute(chunk.kernels, chunk.batch)[: len(chunk.numbers)]

    def run(draws: Draws, execution: Execution) -> Floats:
        job = Job(compute, draws, table, seed, effort, backend, placed_for=replicates)
        return np.concatenate(collect(job, execution))

    estimate = np.asarray(run(AllRows(n), replace(execution, progress=False))[0])
    if np.isnan(estimate).all():
        raise ValueError("the statistic is undefined on this table: a covariance is singular")
    _check_size(estimate.size, replicates)
    if stratified and table.classes is None:
        raise ValueError("stratified=True needs classes, and a regressor has none")
    strata = table.y if stratified else None
    values = run(Resamples(Population(n, None, strata), replicates), execution)
    group = _jackknife_groups(get_backend(backend), seed, n)
    left_out = run(LeaveOut(group, np.unique(group)), replace(execution, progress=False))
    if chosen.align:
        values, left_out = chosen.align(values, estimate), chosen.align(left_out, estimate)
    influence = _mean(left_out) - left_out
    skew = ratio_or_zero(
        np.nansum(influence**3, axis=0), 6 * np.nansum(influence**2, axis=0) ** 1.5
    )
    labels = chosen.labels or {
        f"axis {i}": range(length) for i, length in enumerate(estimate.shape)
    }
    return Distribution(estimate, values, skew, {k: list(v) for k, v in labels.items()}, seed)


def _check_size(values: int, replicates: int) -> None:
    if values * replicates > MOST_VALUES:
        raise ValueError(
            f"{replicates} replicates of {values} values pass the limit of {MOST_VALUES}; "
            "take fewer replicates or columns"
        )


def _effort_of_moments(table: Table) -> Effort:
    square = table.columns**2 * table.n_classes
    if square * 2 > MOST_VALUES:
        raise ValueError(
            f"the covariance matrices of {table.columns} columns are too large; select fewer "
            "columns"
        )
    return Effort(table.rows * table.columns**2 + 200.0 * square, 64.0 * (4 * square + table.rows))


def _jackknife_groups(kernels: Backend, seed: int, rows: int) -> NDArray[np.int32]:
    ranks = kernels.shuffled_ranks(seed, np.zeros(1, np.uint32), rows, None, Purpose.SPLIT)
    return np.asarray(np.asarray(ranks)[0] % _JACKKNIFE_GROUPS)


def _choose(
    statistic: str | Callable[[Moments], ArrayLike] | BaseEstimator,
    X: ArrayLike,
    y: ArrayLike | None,
    against: ArrayLike | None,
) -> tuple[Table, statistics.Statistic]:
    if isinstance(statistic, BaseEstimator) and against is None:
        return coefficients(statistic, X, y)
    if not callable(statistic):
        check_option("statistic", statistic, statistics.NAMED)
    table = check_table(X, y, labelled=y is not None)
    if against is not None:
        if statistic != "canonical_correlation" or y is not None:
            raise ValueError(
                "against= can be used only with 'canonical_correlation', and then y must be left "
                "out"
            )
        other = check_table(against, None, labelled=False)
        if other.rows != table.rows:
            raise ValueError(f"X has {table.rows} rows, but against has {other.rows}")
        both = replace(table, x=np.hstack([table.x, other.x]), feature_names=None)
        return both, statistics.canonical_correlation_of_blocks(both, table.columns)
    if callable(statistic):
        return table, statistics.of_moments(statistic)
    return table, statistics.NAMED[statistic](table)
