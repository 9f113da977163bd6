"""Rules for classes that share a mean and differ in spread, such as differences between twins."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table, ratio_or_zero
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import to_host
from manyfit.base.validation import check_option
from manyfit.models.discriminant.base import CovarianceClassifier
from manyfit.models.discriminant.estimators import LinearDiscriminant
from manyfit.models.discriminant.fits import GaussianFits, matrix_effort
from manyfit.models.discriminant.scatter import batch_moments, overall_mean
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import Moments
from manyfit_kernels.shapes import Array

_RATIO_ITERATIONS = 40


@dataclass(eq=False, repr=False)
class CommonMeanDiscriminant(CovarianceClassifier):
    """QDA about one mean for all classes: `mean` if it is known, else that of the training rows.

    Each class's scatter about that mean is divided by its number of rows. `shrinkage` is
    "if_singular" or a number; it and the other parameters are LinearDiscriminant's.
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

    def _model_scatter(self, count: Floats, scatter: Floats) -> Floats:
        return scatter

    def fit_batch(self, kernels: Backend, batch: Batch) -> Any:
        count, mean, scatter, status = to_host(batch_moments(kernels, batch, pooled=False))
        known = self._known_mean(batch.table)
        common = overall_mean(count, mean)[:, None] if known is None else known
        apart = mean - common
        scatter = scatter + (count[..., None] * apart)[..., None] * apart[..., None, :]
        about_common = Moments(
            count, common + np.zeros_like(mean), self._model_scatter(count, scatter), status
        )
        rule = self._rule(batch)._replace(ddof=0.0)
        return GaussianFits.of(kernels.fit_gaussians(about_common, rule))

    def log_density(self, kernels: Backend, fits: Any, x: Array) -> Array:
        return kernels.discriminant_scores(fits.gaussians, x)


@dataclass(eq=False, repr=False)
class UniformCovarianceDiscriminant(CommonMeanDiscriminant):
    """Bartlett and Please's (1963) rule: a class has one variance and one correlation.

    `correlation` is "common" to the classes or "separate". With `standardize`, columns are first
    divided by their root mean square over all classes. They must be oriented alike.
    """

    _: KW_ONLY
    correlation: str = "common"
    standardize: bool = True

    def check_settings(self, table: Table) -> None:
        check_option("correlation", self.correlation, ("common", "separate"))
        super().check_settings(table)

    def _model_scatter(self, count: Floats, scatter: Floats) -> Floats:
        """Maximum likelihood: one eigenvalue along the direction of ones, another across it."""
        squares = np.einsum("bkii->bi", scatter)
        unit = np.sqrt(squares) if self.standardize else (squares > 0).astype(np.float64)
        inverse, p = ratio_or_zero(1, unit), np.count_nonzero(unit, axis=1)[:, None]
        along = ratio_or_zero(np.einsum("bkij,bi,bj->bk", scatter, inverse, inverse), p)
        trace = np.einsum("bkii,bi->bk", scatter, inverse**2)
        across = np.where(p > 1, ratio_or_zero(np.maximum(trace - along, 0), p - 1), along)
        if self.correlation == "common":
            across, along = _with_common_ratio(count, across, along, p)
        units = (unit[:, :, None] * unit[:, None, :])[:, None]
        extra = ratio_or_zero(along - across, p)[..., None, None]
        return np.asarray((across[..., None, None] * np.eye(unit.shape[1]) + extra) * units)


def _with_common_ratio(
    count: Floats, across: Floats, along: Floats, p: Array
) -> tuple[Floats, Floats]:
    """Alternate between each class's size and the two eigenvalues' shared shape."""
    shape_across, shape_along = across.sum(axis=1, keepdims=True), along.sum(axis=1, keepdims=True)
    for _ in range(_RATIO_ITERATIONS):
        size = (p - 1) * ratio_or_zero(across, shape_across) + ratio_or_zero(along, shape_along)
        size = ratio_or_zero(size, p)
        weight = ratio_or_zero(
            ratio_or_zero(count, size), (count * (size > 0)).sum(1, keepdims=True)
        )
        shape_across = (weight * across).sum(axis=1, keepdims=True)
        shape_along = (weight * along).sum(axis=1, keepdims=True)
    return size * shape_across, size * shape_along


def _medians(table: Table) -> Floats:
    """An origin for sums that no outlier moves, since it may be a row outside the fit."""
    return np.asarray(np.median(table.x, axis=-2, keepdims=True))


class AbsoluteFits(NamedTuple):
    centre: Floats  # (p,) if known, else (B, 1, p)
    fits: GaussianFits

    @property
    def status(self) -> Array:
        return self.fits.status


class AbsoluteDiscriminant(CommonMeanDiscriminant):
    """Lachenbruch's (1975) rule: LDA on the absolute deviations from the common mean.

    It gives up a little to QDA on normal data, and suffers less from outliers.
    """

    def _linear(self) -> LinearDiscriminant:
        return LinearDiscriminant(self.priors, self.costs, self.shrinkage, reject=self.reject)

    def effort(self, table: Table) -> Effort:
        effort, cells = (
            self._linear().effort(table),
            table.rows * table.columns * (self.mean is None),
        )
        return Effort(effort.flops + 100 * cells, effort.bytes + 8 * cells)

    def _folded(self, batch: Batch) -> tuple[Floats, Batch]:
        table, centre = batch.table, self._known_mean(batch.table)
        if centre is None:
            weights = np.asarray(batch.weights, np.float64)[:, None]
            origin = table.derived(_medians)
            centre = origin + ratio_or_zero(weights, weights.sum(2, keepdims=True)) @ (
                table.x - origin
            )
        folded = table.x - centre
        return centre, replace(batch, table=replace(table, x=abs(folded)))

    def fit_batch(self, kernels: Backend, batch: Batch) -> Any:
        centre, folded = self._folded(batch)
        fits = self._linear().fit_batch(kernels, folded)
        assert isinstance(fits, GaussianFits)
        return AbsoluteFits(centre, fits)

    def log_density(self, kernels: Backend, fits: Any, x: Array) -> Array:
        return self._linear().log_density(kernels, fits.fits, np.abs(x - fits.centre))

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        return self._linear().refit(kernels, self._folded(batch)[1], posteriors)

    def failure_cause(self, status: int, batch: Batch) -> str:
        return self._linear().failure_cause(status, self._folded(batch)[1])

    def _fitted(self) -> Any:
        return super()._fitted().fits
