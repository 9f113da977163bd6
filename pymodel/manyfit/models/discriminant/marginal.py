"""LDA and QDA without some columns, from the fit with them all.

A normal fitted without some columns is the margin of the normal fitted with them. In whitened
coordinates, those columns span a subspace, and a row's distance only loses its part in there.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from manyfit.base.arrays import places_of, scoring_kernels, to_host
from manyfit.base.batch import Batch, Flags, Floats, Indices, Outcome, ratio_or_zero
from manyfit.base.decisions import Decision
from manyfit_kernels import Backend, Status
from manyfit_kernels.gaussian import CovarianceRule, Gaussians, Moments
from manyfit_kernels.scoring import log_priors

_LEAST_SLOPE = 1e-7  # in standard deviations, from which one column depends on another


def refit_margins(
    kernels: Backend,
    batch: Batch,
    sets: Sequence[Sequence[int]],
    pooled: bool,
    rule: CovarianceRule,
    decision: Decision,
    posteriors: bool,
) -> Iterator[Outcome]:
    """The outcome without each set of columns. A fit that needs a real refit counts as failed."""
    table = batch.table
    moments = kernels.moments(table.x, table.y, batch.weights, table.n_classes, pooled)
    moments, fits = to_host((moments, kernels.fit_gaussians(moments, rule)))
    rows = places_of(np.asarray(batch.weights) == 0)[0] if batch.held_out_only else None
    x = table.x if rows is None else np.asarray(table.x.take(rows, axis=0))
    log_prior, classify = log_priors(fits.count, decision.priors), scoring_kernels().classify
    with np.errstate(all="ignore"):  # A failed fit may hold anything.
        margins = _Margins(fits, x, moments.overall_mean, sets)
        needed = _needed_columns(moments, fits)
    for place, columns in enumerate(sets):
        status = np.where(_is_exact(fits, needed, columns), fits.status, int(Status.SINGULAR))
        found = classify(margins.log_density(place), log_prior, *decision[1:], posteriors)
        predicted, log_posterior = (_at_rows(each, rows, table.rows) for each in found)
        yield Outcome(predicted, status, log_posterior)


class _Margins:
    """Every array has the rows as its last axis."""

    def __init__(
        self, fits: Gaussians, x: Floats, centre: Floats, sets: Sequence[Sequence[int]]
    ) -> None:
        whitener, ends = fits.whitener, np.cumsum([len(each) for each in sets]).tolist()
        self.parts = [slice(end - len(each), end) for each, end in zip(sets, ends, strict=True)]
        basis, self.log_lengths = _orthonormal(whitener.mT[:, :, np.concatenate(sets)], self.parts)
        rows = whitener @ (x - centre[:, None]).mT[:, None]  # (B, C, p, m)
        means = whitener @ (fits.mean - centre[:, None])[..., None]  # (B, K, p, 1)
        self.rows, self.means = basis @ rows, basis @ means
        if whitener.shape[1] == 1:  # The row's own square is the same in every class.
            self.whole = means[..., 0] @ rows[:, 0] - (means**2).sum(axis=2) / 2
        else:
            rows -= means
            self.whole = (np.einsum("bkpm,bkpm->bkm", rows, rows) + fits.log_det[..., None]) / -2

    def log_density(self, place: int) -> Floats:
        """(B, m, K), up to a constant for each row."""
        part = self.parts[place]
        lost = self.rows[:, :, part] - self.means[:, :, part]
        density = np.einsum("bksm,bksm->bkm", lost, lost)
        density *= 0.5
        density += self.whole
        density -= self.log_lengths[:, :, part].sum(axis=2, keepdims=True)
        return np.asarray(density.mT)


def _orthonormal(vectors: Floats, parts: list[slice]) -> tuple[Floats, Floats]:
    """Gram and Schmidt's basis within each part of `vectors` (B, C, q, p), and the logs of the
    lengths that it divides by. The vector of an unused column is 0, and stays so.
    """
    for part in parts:
        for place in range(part.start + 1, part.stop):
            own, before = vectors[:, :, place : place + 1], vectors[:, :, part.start : place]
            own -= ratio_or_zero(own @ before.mT, np.vecdot(before, before)[:, :, None]) @ before
    lengths = np.sqrt(np.vecdot(vectors, vectors))
    return ratio_or_zero(vectors, lengths[..., None]), np.log(np.where(lengths > 0, lengths, 1))


def _needed_columns(moments: Moments, fits: Gaussians) -> dict[int, Flags]:
    """For each column that some fit drops as redundant, those that make it so, (B, p)."""
    needed, covariance = {}, np.nan_to_num(moments.covariance())
    spread = np.sqrt(np.diagonal(covariance, axis1=2, axis2=3))
    for column in np.flatnonzero(~fits.used.all(axis=0)).tolist():
        slopes = (covariance[:, :, None, column] @ fits.whitener.mT @ fits.whitener)[:, :, 0]
        depends = np.abs(slopes) * spread > _LEAST_SLOPE * spread[..., column, None]
        needed[column] = depends.any(axis=1) & ~fits.used[:, column, None]
    return needed


def _is_exact(fits: Gaussians, needed: dict[int, Flags], columns: Sequence[int]) -> Flags:
    """Not if the fit was regularised, or if a redundant column could stand in for the set."""
    exact = fits.status & int(Status.FAILED | Status.REGULARISED) == 0
    for column, others in needed.items():
        if column not in columns:
            exact &= ~others[:, columns].any(axis=1)
    return np.asarray(exact)


def _at_rows(values: Floats | None, rows: Indices | None, size: int) -> Floats | None:
    """From (B, m, ...) at `rows` to (B, size, ...)."""
    if values is None or rows is None:
        return values
    spread = np.zeros((len(rows), size, *values.shape[2:]), values.dtype)
    spread[np.arange(len(rows))[:, None], rows] = values
    return spread
