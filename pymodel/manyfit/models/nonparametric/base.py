"""What the kernel and nearest-neighbour rules share: a metric, a smoothing setting, and rows."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from manyfit.base.arrays import choose, compiled_on_device, namespace, to_host
from manyfit.base.batch import (
    Batch,
    Effort,
    Floats,
    Outcome,
    Table,
    Units,
    class_totals,
    row_blocks,
)
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier
from manyfit.base.validation import Choice, check_option
from manyfit.engine.pool import check_jobs
from manyfit.engine.units import units_of
from manyfit.models.discriminant.fits import MOST_MATRIX_BYTES
from manyfit.models.discriminant.span import refit_by_width
from manyfit.models.nonparametric.left_out import LeftOut
from manyfit.models.nonparametric.metric import (
    METRICS,
    Metric,
    as_if_left_out,
    as_standardized,
    fit_metric,
    metric_effort,
    searched_columns,
)
from manyfit.models.nonparametric.threads import sums_on_threads
from manyfit_kernels import Backend, Status
from manyfit_kernels.neighbours import ClassSums, Search
from manyfit_kernels.shapes import Array

# Tie-breaking moves a Brier score by 1e-10, which must not choose among equal candidates.
_BRIER_DIGITS = 8
# Without a metric to fit, the replicates of a chunk share one search, so a chunk should hold more.
_SHARED_SEARCH = 8


class NeighbourFits(NamedTuple):
    x: Floats  # (n, p) or (B, n, p), as the metric takes them
    y: NDArray[np.int32]  # (n,) or (B, n)
    weights: Array  # (B, n)
    totals: Floats  # (B, K)
    metric: Metric
    smoothing: Floats  # (B,) the radius, or k
    status: NDArray[np.int32]


@dataclass(eq=False, repr=False, kw_only=True)
class NonparametricClassifier(BatchedClassifier):
    """A class's density at a point is a sum over the class's rows, divided by their weight."""

    metric: str = "auto"
    priors: Priors = None
    costs: Costs = None
    reject: float | None = None
    backend: str = "auto"
    n_jobs: int | None = -1

    _smoothing: ClassVar[str]  # the name of the parameter

    @abstractmethod
    def _count_candidates(self) -> int:
        """How many values of the smoothing parameter compete."""

    @abstractmethod
    def _candidates(self, kernels: Backend, batch: Batch, fits: NeighbourFits) -> Floats:
        """Those values, (B, C), the smoothest first."""

    @abstractmethod
    def _sums(
        self, kernels: Backend, fits: NeighbourFits, search: Search, candidates: Floats
    ) -> ClassSums:
        """Call the rule's kernel."""

    def _is_local(self) -> bool:
        return True

    def _reaches_every_row(self) -> bool:
        """Whether some class always has a sum above 0."""
        return True

    def check_settings(self, table: Table) -> None:
        super().check_settings(table)
        check_option("metric", self.metric, METRICS)
        check_jobs(self.n_jobs)
        if (size := metric_effort(self.metric, table).bytes) > MOST_MATRIX_BYTES:
            raise ValueError(
                f"the {self.metric} metric on {table.rows} rows and {table.columns} columns needs "
                f"{size / 2**30:.0f} GiB, and the limit is {MOST_MATRIX_BYTES >> 30} GiB; "
                "use metric='diagonal'"
            )

    def ignores_units(self) -> bool:
        return self.metric != "identity"

    def effort(self, table: Table) -> Effort:
        metric, candidates = metric_effort(self.metric, table), self._count_candidates()
        each_pair = 3 * searched_columns(self.metric, table) + 20 + 8 * candidates
        cells = table.rows * (table.n_classes + 1) * candidates
        flops = table.rows**2 * each_pair * min(candidates, 2) + 400 * cells
        if self.metric == "identity":
            flops //= _SHARED_SEARCH
        if self.metric == "auto":  # Both metrics are scored, at queries of each replicate's own.
            flops = flops * (2 if candidates > 1 else 4)
            metric += Effort(0, 32 * table.rows * searched_columns(self.metric, table))
        return metric + Effort(flops, 56 * cells)

    def _search(
        self, kernels: Backend, fits: NeighbourFits, search: Search, candidates: Floats
    ) -> ClassSums:
        sums = partial(self._sums, kernels, fits, candidates=candidates)
        if kernels.compiles or len(candidates) > 1:
            return sums(search)
        return sums_on_threads(sums, search, fits.x.shape[-2], self.n_jobs, self._is_local())

    def _fit(self, kernels: Backend, batch: Batch, for_new_rows: bool) -> NeighbourFits:
        table, choosing = batch.table, self.metric == "auto"
        metric, x = fit_metric(kernels, batch, "pooled" if choosing else self.metric, for_new_rows)
        totals = class_totals(table.y, batch.weights, table.n_classes)
        unset = np.zeros(batch.size)
        fits = NeighbourFits(x, table.y, batch.weights, totals, metric, unset, metric.status)
        if not choosing:
            return self._fit_smoothing(kernels, batch, fits)[0]
        unseen = as_if_left_out(kernels, batch, metric, x)
        pooled, pooled_brier = self._fit_smoothing(kernels, batch, fits, unseen)
        other = as_standardized(kernels, batch, metric)
        fits = fits._replace(metric=other, status=other.status)
        standardized, brier = self._fit_smoothing(kernels, batch, fits, x)
        metric, smoothing, status = _better_metric(
            brier,
            (other, standardized.smoothing, standardized.status),
            pooled_brier,
            (metric, pooled.smoothing, pooled.status),
        )
        return fits._replace(metric=metric, smoothing=smoothing, status=status)

    def _fit_smoothing(
        self, kernels: Backend, batch: Batch, fits: NeighbourFits, queries: Array = None
    ) -> tuple[NeighbourFits, Array]:
        """The fits with their best candidate, and its Brier score at any given `queries`."""
        given = self.setting(batch, self._smoothing)
        is_given = given is not getattr(self, self._smoothing)  # It is neither a list nor a rule.
        candidates = given.reshape(-1, 1) if is_given else self._candidates(kernels, batch, fits)
        if candidates.shape[1] == 1 and queries is None:
            return fits._replace(smoothing=candidates.reshape(-1)), None
        priors, units = self.decision(batch.table).priors, units_of(batch.table)
        brier, status = np.zeros(candidates.shape), fits.status
        for rows, sums in self._left_out(kernels, fits, units, candidates, priors, queries):
            brier, status, chosen, least = _best_so_far(rows, sums, candidates, brier, status)
        return fits._replace(smoothing=chosen, status=status), least

    def _left_out(
        self,
        kernels: Backend,
        fits: NeighbourFits,
        units: Units,
        candidates: Array,
        priors: Floats | None,
        queries: Array = None,
    ) -> Iterator[tuple[LeftOut, ClassSums]]:
        """Block by block: the rows, and their sums without their own units."""
        xp, queries = namespace(fits.weights), fits.x if queries is None else queries
        for block in _blocks(fits, candidates.shape[1]):
            turned, own = fits, np.roll(units.of_row, -block.start)
            if block.start:  # The kernel leaves units out for the table's first rows.
                y, weights = (xp.roll(v, -block.start, -1) for v in (fits.y, fits.weights))
                turned = fits._replace(x=xp.roll(fits.x, -block.start, -2), y=y, weights=weights)
            wanted = fits.weights[:, block] > 0
            search = Search(queries[..., block, :], fits.metric.whitener, wanted, own)
            rows = np.arange(block.start, block.stop), fits.y, fits.weights, units.joined
            left_out = LeftOut(*rows, fits.totals, fits.metric.log_det, priors)
            yield left_out, self._search(kernels, turned, search, candidates)

    def _sums_at(self, kernels: Backend, fits: NeighbourFits, x: Array, wanted: Array) -> ClassSums:
        search = Search(x, fits.metric.whitener, wanted)
        return self._search(kernels, fits, search, fits.smoothing.reshape(-1, 1))

    def _densities(
        self, kernels: Backend, fits: NeighbourFits, x: Array, wanted: Array | None = None
    ) -> tuple[Array, Array]:
        """Log densities (B, m, K) at rows in the metric's coordinates, and a status."""
        sums = self._sums_at(kernels, fits, x, wanted)
        return _as_densities(sums, fits.totals, fits.metric.log_det, fits.status)

    def fit_batch(self, kernels: Backend, batch: Batch) -> NeighbourFits:
        fits = self._fit(kernels, batch, for_new_rows=True)
        # The rows are the model, so it keeps its own. Scoring one shows whether they can be used.
        status = self._densities(kernels, fits, fits.x[..., :1, :])[1]
        return fits._replace(x=fits.x.copy(), status=status)

    def log_density(self, kernels: Backend, fits: NeighbourFits, x: Array) -> Array:
        return self._densities(kernels, fits, fits.metric.coordinates(x))[0]

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        return refit_by_width(
            kernels, batch, lambda part, _: self._refit(kernels, part, posteriors)
        )

    def _refit(self, kernels: Backend, batch: Batch, posteriors: bool) -> Outcome:
        fits, parts = self._fit(kernels, batch, for_new_rows=False), []
        # Under one metric, the classes' sums are already in proportion to their posteriors.
        are_posteriors = self._reaches_every_row() and fits.metric.log_det.shape[1] == 1
        for rows in _blocks(fits, 1):
            wanted = batch.weights[:, rows] == 0 if batch.held_out_only else None
            x = fits.x[..., rows, :]
            if are_posteriors:
                sums = self._sums_at(kernels, fits, x, wanted)
                scores, status = sums.log_sum[:, :, 0], sums.status | fits.status
            else:
                scores, status = self._densities(kernels, fits, x, wanted)
            parts.append(self.outcome(kernels, batch, scores, status, posteriors, are_posteriors))
        if len(parts) == 1:
            return parts[0]
        predicted, status, log_posterior = zip(*parts, strict=True)
        join = kernels.xp.hstack
        return Outcome(join(predicted), status[0], join(log_posterior) if posteriors else None)

    def _without_each_row(
        self, kernels: Backend, fits: NeighbourFits, priors: Floats | None
    ) -> Floats:
        alone = Units.alone(len(fits.y))
        blocks = self._left_out(kernels, fits, alone, fits.smoothing[:, None], priors)
        found = np.concatenate([rows.log_posteriors(to_host(s.log_sum)) for rows, s in blocks])
        return np.where(fits.weights.T > 0, found[:, 0], np.nan)

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Array, Array] | None:
        # Any other metric, and any setting that is taken from the rows, changes with each of them.
        if self.metric != "identity" or not _is_number(getattr(self, self._smoothing)):
            return None
        batch = Batch.single(table)
        fits = to_host(self._fit(kernels, batch, for_new_rows=False))
        log_posterior = self._without_each_row(kernels, fits, self.decision(table).priors)
        return log_posterior, (fits.totals[0, table.y] > 1) & ~np.isnan(log_posterior).any(axis=1)

    def left_out_proba(self) -> Floats:
        """Give each training row's probabilities from all the other rows.

        This is SAS's CROSSVALIDATE and R's ``knn.cv``. The metric and the radius or k remain those
        of the fit on all rows, so the result is a little optimistic. `evaluate` with `LeaveOneOut`
        refits them too.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, with NaN for a row of weight 0.

        Examples
        --------
        >>> import manyfit as mf
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> knn = mf.NeighborsClassifier(1, metric="standardized").fit(X, y)
        >>> int((knn.left_out_proba().argmax(axis=1) != y).sum())
        8
        """
        check_is_fitted(self)
        priors = None if self.priors is None else self.priors_
        return np.exp(self._run(lambda use: self._without_each_row(use, self.fits_, priors)))

    @property
    def metric_(self) -> str:
        """The metric in use, which "auto" has chosen."""
        check_is_fitted(self)
        if self.metric != "auto":
            return self.metric
        return "standardized" if self.fits_.metric.is_standardized[0] else "pooled"

    @property
    def regularised_(self) -> bool:
        """Whether the metric's covariance was singular, and was regularised."""
        check_is_fitted(self)
        return bool(self.fits_.status[0] & Status.REGULARISED)


def _blocks(fits: NeighbourFits, candidates: int) -> list[slice]:
    """Rows to score at once. On a device, the size of a chunk already allows for its replicates."""
    batch, classes = fits.totals.shape
    cells = candidates * classes * (batch if namespace(fits.weights) is np else 1)
    return [slice(rows.start, rows.stop) for rows in row_blocks(fits.weights.shape[1], cells)]


@compiled_on_device()
def _best_so_far(
    rows: LeftOut, sums: ClassSums, candidates: Array, brier: Array, status: Array
) -> tuple[Array, Array, Array, Array]:
    """The Brier scores and the status with this block added, the best candidate, and its score."""
    xp, brier = namespace(sums), brier + rows.brier(sums.log_sum)
    rounded = xp.round(brier, _BRIER_DIGITS)
    chosen = candidates[xp.arange(len(brier)), rounded.argmin(axis=1)]
    return brier, status | sums.status, chosen, rounded.min(axis=1)


_Choice = tuple[Metric, Array, Array]  # a metric, with the smoothing and the status that it led to


@compiled_on_device()
def _better_metric(
    brier: Array, standardized: _Choice, pooled_brier: Array, pooled: _Choice
) -> _Choice:
    wins = brier <= pooled_brier
    smoothing, status = (choose(wins, standardized[i], pooled[i]) for i in (1, 2))
    return standardized[0].where(wins, pooled[0]), smoothing, status


@compiled_on_device()
def _as_densities(
    sums: ClassSums, totals: Array, log_det: Array, status: Array
) -> tuple[Array, Array]:
    xp = namespace(sums)
    log_size = xp.log(xp.where(totals > 0, totals, 1)) + log_det / 2
    return sums.log_sum[:, :, 0] - log_size[:, None], sums.status | status


def _is_number(setting: Choice) -> bool:
    return not isinstance(setting, str) and np.size(np.asarray(setting)) == 1
