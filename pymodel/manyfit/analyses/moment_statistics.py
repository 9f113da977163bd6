"""Statistics that are functions of a replicate's moments, for `bootstrap_statistic`."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from manyfit.base.batch import Batch, Effort, Floats, Table, ratio_or_zero
from manyfit.base.estimators import to_host
from manyfit.models.discriminant.canonical import canonical_variates
from manyfit.models.discriminant.fits import GaussianFits
from manyfit.models.discriminant.scatter import batch_moments, column_moments
from manyfit_kernels import Backend, Status
from manyfit_kernels.gaussian import CovarianceRule, Moments

Labels = dict[str, Sequence[Hashable]]  # for each axis of a statistic


class Statistic(NamedTuple):
    compute: Callable[[Backend, Batch], Floats]  # (B, ...), NaN where it is undefined
    labels: Labels | None
    # Given the estimate, turns each replicate's arbitrary signs to agree with it.
    align: Callable[[Floats, Floats], Floats] | None = None
    effort: Effort | None = None  # of one replicate, if it is not that of the moments


def column_names(table: Table) -> Sequence[Hashable]:
    return table.feature_names or range(table.columns)


def _by_class(
    table: Table, compute: Callable[[Backend, Batch], Floats], **axes: Sequence[Hashable]
) -> Statistic:
    if table.classes is not None and table.n_classes > 1:
        return Statistic(compute, {"class": table.classes.tolist(), **axes})
    return Statistic(lambda kernels, batch: compute(kernels, batch)[:, 0], axes)


def mean(table: Table) -> Statistic:
    def compute(kernels: Backend, batch: Batch) -> Floats:
        moments = to_host(column_moments(kernels, batch, pooled=True))
        return np.where(moments.count[..., None] > 0, moments.mean, np.nan)

    cells = table.n_classes * table.columns
    effort = Effort(table.rows * table.columns + 200.0 * cells, 64.0 * (4 * cells + table.rows))
    return _by_class(table, compute, column=column_names(table))._replace(effort=effort)


def _covariances(kernels: Backend, batch: Batch, pooled: bool = False) -> Floats:
    return np.asarray(batch_moments(kernels, batch, pooled).covariance())


def covariance(table: Table) -> Statistic:
    return _by_class(table, _covariances, row=column_names(table), column=column_names(table))


def pooled_covariance(table: Table) -> Statistic:
    labels = {"row": column_names(table), "column": column_names(table)}
    return Statistic(lambda kernels, batch: _covariances(kernels, batch, True)[:, 0], labels)


def correlation(table: Table) -> Statistic:
    def compute(kernels: Backend, batch: Batch) -> Floats:
        matrices = _covariances(kernels, batch)
        variance = np.diagonal(matrices, axis1=2, axis2=3)
        with np.errstate(invalid="ignore"):
            return np.clip(matrices / np.sqrt(variance[..., None] * variance[..., None, :]), -1, 1)

    return _by_class(table, compute, row=column_names(table), column=column_names(table))


def _variates(kernels: Backend, batch: Batch) -> tuple[Floats, Floats]:
    """Coefficients (B, r, p) and canonical correlations (B, r); NaN for a singular fit."""
    moments = batch_moments(kernels, batch, pooled=True)
    fit = to_host(kernels.fit_gaussians(moments, CovarianceRule(regularise=False)))
    rows, classes = fit.count.sum(axis=1, keepdims=True), batch.table.n_classes
    found = canonical_variates(GaussianFits.of(fit), fit.count / rows, ddof=1)
    between = found.f_ratios * (classes - 1)
    defined = np.where(fit.status & (Status.FAILED | Status.CLASS_ABSENT), np.nan, 1)[:, None]
    correlations = np.sqrt(ratio_or_zero(between, between + rows - classes))
    return found.scalings * defined[..., None], correlations * defined


def _within_classes(table: Table) -> Floats:
    means = np.array([table.x[table.y == k].mean(axis=0) for k in range(table.n_classes)])
    return np.asarray(table.x - means[table.y])


def _is_singular_within_classes(table: Table) -> bool:
    """By the ranks of the rows, which a wide table gives far sooner than its covariance."""
    gain = ratio_or_zero(1, table.x.std(axis=0))
    within, total = _within_classes(table), table.x - table.x.mean(axis=0)
    return bool(np.linalg.matrix_rank(within * gain) < np.linalg.matrix_rank(total * gain))


def _variate_names(table: Table) -> range:
    if table.n_classes < 2:
        raise ValueError("this statistic needs class labels y")
    if table.columns > table.rows - table.n_classes and _is_singular_within_classes(table):
        raise ValueError(
            f"with {table.columns} columns and {table.rows} rows the pooled covariance is "
            "singular, so this statistic is undefined; select fewer columns, or bootstrap the "
            "coefficients of LogisticClassifier() or PLSClassifier()"
        )
    return range(1, min(table.n_classes - 1, table.columns) + 1)


def discriminant_coefficients(table: Table) -> Statistic:
    residuals = _within_classes(table)

    def align(values: Floats, estimate: Floats) -> Floats:
        # The sign of the correlation between the two variates' scores, which units cannot sway.
        agreement = (values * (estimate @ residuals.T @ residuals)).sum(axis=2, keepdims=True)
        return np.where(agreement < 0, -values, values)

    labels = {"variate": _variate_names(table), "column": column_names(table)}
    return Statistic(lambda kernels, batch: _variates(kernels, batch)[0], labels, align)


def canonical_correlation(table: Table) -> Statistic:
    """Between the columns and the classes."""
    return Statistic(
        lambda *arguments: _variates(*arguments)[1], {"variate": _variate_names(table)}
    )


def canonical_correlation_of_blocks(table: Table, first_columns: int) -> Statistic:
    """Between the table's first columns and the rest."""
    blocks = slice(first_columns), slice(first_columns, None)

    def compute(kernels: Backend, batch: Batch) -> Floats:
        moments: Moments = to_host(batch_moments(kernels, batch, pooled=True))
        parts = [
            moments._replace(
                mean=moments.mean[..., block], scatter=moments.scatter[..., block, block]
            )
            for block in blocks
        ]
        left, right = (np.asarray(kernels.fit_gaussians(part).whitener) for part in parts)
        cross = left @ moments.covariance()[..., blocks[0], blocks[1]] @ right.mT
        return np.minimum(np.linalg.svd(cross[:, 0], compute_uv=False), 1)

    pairs = min(first_columns, table.columns - first_columns)
    return Statistic(compute, {"variate": range(1, pairs + 1)})


def of_moments(function: Callable[[Moments], ArrayLike]) -> Statistic:
    def compute(kernels: Backend, batch: Batch) -> Floats:
        values = np.asarray(function(to_host(batch_moments(kernels, batch, False))), np.float64)
        if values.shape[:1] != (batch.size,):
            raise ValueError("a statistic must return one value, or array, for each replicate")
        return values

    return Statistic(compute, None)


NAMED = {
    build.__name__: build
    for build in (
        *(mean, covariance, pooled_covariance, correlation),
        *(canonical_correlation, discriminant_coefficients),
    )
}
