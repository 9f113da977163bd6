"""What the kernel and nearest-neighbour rules share: a metric, a smoothing setting, and rows."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from manyfit.base.batch import (
    Batch,
    Codes,
    Effort,
    Floats,
    Outcome,
    Table,
    class_totals,
    row_blocks,
)
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier, to_host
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

    def effort(self, table: Table) -> Effort:
        metric, candidates = metric_effort(self.metric, table), self._count_candidates()
        each_pair = 3 * searched_columns(self.metric, table) + 20 + 8 * candidates
        cells = table.rows * (table.n_classes + 1) * candidates
        flops = table.rows**2 * each_pair * min(candidates, 2) + 400 * cells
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
        totals = np.asarray(class_totals(table.y, batch.weights, table.n_classes))
        unset = np.zeros(batch.size)
        fits = NeighbourFits(x, table.y, batch.weights, totals, metric, unset, metric.status)
        if not choosing:
            return self._fit_smoothing(kernels, batch, fits)[0]
        unseen = as_if_left_out(kernels, batch, metric, x)
        pooled, pooled_brier = self._fit_smoothing(kernels, batch, fits, unseen)
        other = as_standardized(kernels, batch, metric)
        fits = fits._replace(metric=other, status=other.status)
        standardized, brier = self._fit_smoothing(kernels, batch, fits, x)
        wins = brier <= pooled_brier
        return fits._replace(
            metric=other.where(wins, metric),
            smoothing=np.where(wins, standardized.smoothing, pooled.smoothing),
            status=np.where(wins, standardized.status, pooled.status),
        )

    def _fit_smoothing(
        self, kernels: Backend, batch: Batch, fits: NeighbourFits, queries: Floats | None = None
    ) -> tuple[NeighbourFits, Floats]:
        """The fits with their best candidate, and its Brier score at any given `queries`."""
        given = self.setting(batch, self._smoothing)
        is_given = given is not getattr(self, self._smoothing)  # It is neither a list nor a rule.
        candidates = given[:, None] if is_given else self._candidates(kernels, batch, fits)
        if candidates.shape[1] == 1 and queries is None:
            return fits._replace(smoothing=candidates[:, 0]), np.zeros(batch.size)
        priors, units = self.decision(batch.table).priors, units_of(batch.table).of_row
        brier, status = np.zeros(candidates.shape), fits.status
        for rows, found, more in self._left_out(kernels, fits, units, candidates, priors, queries):
            brier, status = brier + rows.brier(found, priors), status | more
        brier = np.round(brier, _BRIER_DIGITS)
        chosen = candidates[np.arange(batch.size), brier.argmin(axis=1)]
        return fits._replace(smoothing=chosen, status=status), brier.min(axis=1)

    def _left_out(
        self,
        kernels: Backend,
        fits: NeighbourFits,
        units: Codes,
        candidates: Floats,
        priors: Floats | None,
        queries: Floats | None = None,
    ) -> Iterator[tuple[LeftOut, Floats, Codes]]:
        """Block by block: training rows, their log posteriors without their units, a status."""
        weights, queries = np.asarray(fits.weights), fits.x if queries is None else queries
        for block in row_blocks(len(units), candidates.size * fits.totals.shape[1]):
            turned, own = fits, units
            if block.start:  # The kernel leaves units out for the table's first rows.
                y, shifted, own = (np.roll(v, -block.start, -1) for v in (fits.y, weights, units))
                turned = fits._replace(x=np.roll(fits.x, -block.start, -2), y=y, weights=shifted)
            x, wanted = queries[..., block.start : block.stop, :], weights[:, block] > 0
            search = Search(x, fits.metric.whitener, wanted, own)
            sums: ClassSums = to_host(self._search(kernels, turned, search, candidates))
            rows = LeftOut(fits.y, weights, units, fits.totals, block)
            yield rows, rows.log_posteriors(sums.log_sum, fits.metric.log_det, priors), sums.status

    def _densities(
        self, kernels: Backend, fits: NeighbourFits, x: Array, wanted: Array | None = None
    ) -> tuple[Array, Array]:
        """Log densities (B, m, K) at rows in the metric's coordinates, and a status."""
        search = Search(x, fits.metric.whitener, wanted)
        sums = self._search(kernels, fits, search, fits.smoothing[:, None])
        log_size = np.log(np.where(fits.totals > 0, fits.totals, 1)) + fits.metric.log_det / 2
        return sums.log_sum[:, :, 0] - log_size[:, None], sums.status | fits.status

    def fit_batch(self, kernels: Backend, batch: Batch) -> NeighbourFits:
        fits = self._fit(kernels, batch, for_new_rows=True)
        # The rows are the model, so it keeps its own. Scoring one shows whether they can be used.
        status = np.asarray(self._densities(kernels, fits, fits.x[..., :1, :])[1])
        return fits._replace(x=fits.x.copy(), status=status)

    def log_density(self, kernels: Backend, fits: NeighbourFits, x: Array) -> Array:
        return self._densities(kernels, fits, fits.metric.coordinates(x))[0]

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        return refit_by_width(
            kernels, batch, lambda part, _: self._refit(kernels, part, posteriors)
        )

    def _refit(self, kernels: Backend, batch: Batch, posteriors: bool) -> Outcome:
        fits, parts = self._fit(kernels, batch, for_new_rows=False), []
        for block in row_blocks(batch.table.rows, fits.totals.size):
            rows = slice(block.start, block.stop)
            wanted = batch.weights[:, rows] == 0 if batch.held_out_only else None
            log_density, status = self._densities(kernels, fits, fits.x[..., rows, :], wanted)
            parts.append(self.outcome(kernels, batch, log_density, status, posteriors))
        if len(parts) == 1:
            return parts[0]
        predicted, status, log_posterior = zip(*parts, strict=True)
        return Outcome(
            np.hstack(predicted), status[0], np.hstack(log_posterior) if posteriors else None
        )

    def _without_each_row(
        self, kernels: Backend, fits: NeighbourFits, priors: Floats | None
    ) -> Floats:
        each_row = np.arange(len(fits.y), dtype=np.int32)
        log_posterior = np.full((len(each_row), fits.totals.shape[1]), np.nan)
        for rows, found, _ in self._left_out(
            kernels, fits, each_row, fits.smoothing[:, None], priors
        ):
            log_posterior[rows.row] = found[:, 0]
        return log_posterior

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Array, Array] | None:
        # Any other metric, and any setting that is taken from the rows, changes with each of them.
        if self.metric != "identity" or not _is_number(getattr(self, self._smoothing)):
            return None
        batch = Batch.single(table)
        fits = self._fit(kernels, batch, for_new_rows=False)
        log_posterior = self._without_each_row(kernels, fits, self.decision(table).priors)
        return log_posterior, (fits.totals[0, table.y] > 1) & ~np.isnan(log_posterior).any(axis=1)

    def left_out_proba(self) -> Floats:
        """Each training row's posteriors without it, (rows, classes); NaN for a weight of 0.

        As in SAS's cross-validation, the metric and the radius or k remain those of all rows, so
        this flatters the rule a little. `evaluate` with `LeaveOneOut` refits them.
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


def _is_number(setting: Choice) -> bool:
    return not isinstance(setting, str) and np.size(np.asarray(setting)) == 1
