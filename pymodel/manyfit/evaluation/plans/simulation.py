"""Simulation studies: every replicate draws a new table from a stated population."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from manyfit.base.arrays import to_host
from manyfit.base.batch import Floats, Table, Units, ratio_or_zero
from manyfit.base.intervals import TAIL
from manyfit.base.measures import Scoring
from manyfit.base.text import counted
from manyfit.engine.draws import Draw, Draws, Numbers
from manyfit.evaluation.data import Data
from manyfit.evaluation.plans.standard import MAIN, Plan, check_count
from manyfit.evaluation.statistics.contrasts import Contrasts, with_skewness
from manyfit.evaluation.statistics.estimates import Finding, held_out_finding
from manyfit.evaluation.statistics.totals import Totals
from manyfit_kernels import Backend, Purpose, get_backend

Labels = NDArray[np.int32]

_METHOD = "Student's t interval over the simulated tables, corrected for skewness (Johnson 1978)"


class Normal:
    """A population of multivariate normal classes, for a `Simulation` to draw from.

    Parameters
    ----------
    means : array-like of shape (n_classes, n_columns)
        Each class's mean.
    covariances : array-like, optional
        One covariance matrix for all classes, of shape (n_columns, n_columns), or a stack with one
        for each class. The default is the identity.

    Examples
    --------
    >>> import manyfit as mf
    >>> population = mf.Normal(means=[[0, 0], [1, 1]], covariances=[[1, 0.3], [0.3, 1]])
    >>> plan = mf.Simulation(population, rows=(50, 50), replicates=200)
    >>> round(mf.evaluate(mf.LinearDiscriminant(), plan=plan).error, 2)
    0.27
    """

    def __init__(self, means: ArrayLike, covariances: ArrayLike | None = None) -> None:
        self.means = np.array(means, np.float64)
        if self.means.ndim != 2 or not self.means.size or not np.isfinite(self.means).all():
            raise ValueError("means must be finite numbers of shape (classes, columns)")
        classes, columns = self.means.shape
        given = np.eye(columns) if covariances is None else np.array(covariances, np.float64)
        if given.shape not in ((columns, columns), shape := (classes, columns, columns)):
            raise ValueError(
                f"covariances has shape {given.shape}; expected {shape[1:]} or {shape}"
            )
        if not (np.isfinite(given).all() and np.allclose(given, given.mT, atol=0)):
            raise ValueError("covariances must be finite and symmetric")
        try:
            self.roots = np.broadcast_to(np.linalg.cholesky(given), shape)
        except np.linalg.LinAlgError:
            raise ValueError("covariances must be positive definite") from None

    def tables(self, kernels: Backend, seed: int, numbers: Numbers, y: Labels) -> Floats:
        columns = self.means.shape[1]
        cells = to_host(kernels.random_normals(seed, numbers, len(y) * columns, Purpose.RESAMPLE))
        x: Floats = np.require(cells, requirements="W").reshape(len(numbers), len(y), columns)
        starts = np.flatnonzero(np.diff(y, prepend=-1))
        for k, run in zip(y[starts], np.split(x, starts[1:], axis=1), strict=True):
            if not np.array_equal(self.roots[k], np.eye(columns)):
                run[:] = run @ self.roots[k].T.copy()
        x += self.means[y]
        return x

    def __repr__(self) -> str:
        return "Normal(<{} classes, {} columns>)".format(*self.means.shape)


Source = Normal | Callable[[np.random.Generator, Labels], ArrayLike]


@dataclass(frozen=True)
class Simulation(Plan):
    """Draw a new table from a known population for every refit of a classifier.

    Use it to learn how many rows a study needs, or which model suits a kind of data. Give no ``X``
    or ``y`` with it. The estimate and its interval are for the mean over all such tables, so more
    replicates narrow the interval.

    Parameters
    ----------
    population : Normal or callable
        What to draw from. A function takes a NumPy generator and an array of class indices, and
        returns one row for each index.
    rows : sequence of int
        The number of training rows in each class.
    replicates : int, default=1000
        The number of tables.
    test_rows : int, default=500
        The number of new rows on which each fit is scored. They have the same class shares as the
        training rows.

    Examples
    --------
    >>> import manyfit as mf
    >>> def heavy_tails(rng, classes):
    ...     return rng.standard_t(3, size=(len(classes), 4)) + classes[:, None]
    >>> for size in (10, 100):
    ...     plan = mf.Simulation(heavy_tails, rows=(size, size), replicates=200)
    ...     print(size, round(mf.evaluate(mf.LinearDiscriminant(), plan=plan).error, 2))
    10 0.29
    100 0.24
    """

    population: Source
    rows: Sequence[int]
    replicates: int = 1000
    test_rows: int = 500
    extent = "replicates"
    needs_replicates = True
    keeps_rows = False
    is_about_all_rows = False

    def __post_init__(self) -> None:
        if np.ndim(self.rows) != 1 or len(self.rows) < 2:
            raise ValueError(f"rows must give a size for each class, not {self.rows!r}")
        for size in self.rows:
            check_count("each of rows", size)
        check_count("replicates", self.replicates, 2)
        check_count("test_rows", self.test_rows, len(self.rows))
        if not isinstance(self.population, Normal) and not callable(self.population):
            raise ValueError(f"population must be a Normal or a function, not {self.population!r}")
        if isinstance(self.population, Normal) and len(self.population.means) != len(self.rows):
            raise ValueError(
                f"rows gives {len(self.rows)} sizes for {self.population!r}, which needs one for "
                "each class"
            )

    def data(
        self,
        X: ArrayLike | None,
        y: ArrayLike | None,
        groups: ArrayLike | None,
        regression: bool,
        seed: int,
    ) -> Data:
        if X is not None or y is not None or groups is not None or regression:
            raise ValueError("a Simulation draws its own tables for classifiers; give no X or y")
        sizes, classes = np.array(self.rows), np.arange(len(self.rows), dtype=np.int32)
        tested = np.maximum(1, np.rint(sizes * self.test_rows / sizes.sum())).astype(np.intp)
        labels = np.append(np.repeat(classes, sizes), np.repeat(classes, tested))
        x = _tables(self.population, get_backend(), seed, np.zeros(1, np.uint32), labels)[0]
        return Data(x, Table(x, labels, classes, units=Units.alone(len(x))))

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        return {MAIN: _NewTables(self, data.table)}

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        return held_out_finding("simulation", totals[MAIN], table, scoring)

    def interval(self, finding: Finding) -> tuple[float, float]:
        _, error, _, freedom, skew = self._moments(np.asarray(finding.replicates))
        half = float(with_skewness(stdtrit(freedom, 1 - TAIL), skew) * error)
        return max(0.0, finding.loss - half), finding.loss + half

    def method(self, finding: Finding) -> str:
        return f"The 95% interval is {_METHOD}."

    def difference_method(self, finding: Finding) -> str:
        return f"Differences are by the paired form of {_METHOD}."

    def contrasts(self, findings: list[Finding], lossy: list[bool]) -> Contrasts:
        values = np.array([finding.replicates for finding in findings])
        loss = np.array([finding.loss for finding in findings])
        shared, *spread = np.stack([self._moments(own - values) for own in values], axis=1)
        # Two models are compared on the tables that both could fit.
        gap = np.where(np.logical_or.outer(lossy, lossy), shared, np.subtract.outer(loss, loss))
        return Contrasts(gap, gap, *spread)

    def influences(self, findings: list[Finding]) -> tuple[Floats, Floats]:
        values = np.array([finding.replicates for finding in findings])
        weight = ratio_or_zero(~np.isnan(values), (~np.isnan(values)).sum(axis=1, keepdims=True))
        values = np.nan_to_num(values)
        return weight * (values - np.vecdot(weight, values)[:, None]), weight

    def _moments(self, values: Floats) -> Floats:
        """The mean over the last axis, where a failed fit is NaN, and the last four `Contrasts`."""
        count = np.count_nonzero(~np.isnan(values), axis=-1)
        mean = np.nansum(values, axis=-1) / np.where(count > 0, count, np.nan)
        size, apart = np.maximum(count, 2), np.nan_to_num(values - mean[..., None])
        variance = np.vecdot(apart, apart) / (size - 1) / size
        skew = ratio_or_zero(abs(np.vecdot(apart, apart * apart)) / size**3, variance**1.5)
        # Two test rows are added, for errors that are too rare to see.
        error = np.sqrt(variance + (2 / (size * self.test_rows)) ** 2)
        return np.array([mean, np.where(count < 2, np.inf, error), variance, size - 1, skew])

    def __str__(self) -> str:
        sizes = " + ".join(f"{size:,}" for size in self.rows)
        return f"{counted(self.replicates, 'simulated table')} of {sizes} rows"


def _tables(population: Source, kernels: Backend, seed: int, numbers: Numbers, y: Labels) -> Floats:
    if isinstance(population, Normal):
        return population.tables(kernels, seed, numbers, y)
    generators = (np.random.default_rng([seed, number]) for number in numbers.tolist())
    x = np.array([population(generator, y.copy()) for generator in generators], np.float64)
    if x.ndim != 3 or x.shape[1] != len(y) or not x.size:
        raise ValueError(f"the population gave shape {x.shape[1:]} for {len(y)} rows")
    return x


@dataclass(frozen=True, eq=False)
class _NewTables(Draws):
    plan: Simulation
    table: Table  # the training rows, then the test rows
    own_tables = True

    @property
    def count(self) -> int:
        return int(self.plan.replicates)

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        x = _tables(self.plan.population, kernels, seed, numbers, self.table.y)
        weights = np.zeros(x.shape[:2], np.uint8)
        weights[:, : sum(self.plan.rows)] = 1
        return Draw(weights, table=replace(self.table, x=x))
