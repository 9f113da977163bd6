"""The family of Gaussian rules from LDA to QDA, as batches of fits."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table, ratio_or_zero
from manyfit.base.decisions import Costs, Priors
from manyfit.base.validation import check_option
from manyfit.models.discriminant import predictive
from manyfit.models.discriminant.base import CovarianceClassifier
from manyfit.models.discriminant.diagonal import DiagonalFits, fit_diagonal
from manyfit.models.discriminant.fits import GaussianFits, matrix_effort
from manyfit.models.discriminant.leave_one_out import closed_form
from manyfit.models.discriminant.marginal import refit_margins
from manyfit.models.discriminant.scatter import batch_moments, column_moments
from manyfit.models.discriminant.span import Reduced, is_wide, reduce_to_span, refit_by_width
from manyfit.models.discriminant.summary import Summary, summarise
from manyfit.models.discriminant.training_span import (
    linear_scores,
    training_span,
    training_span_effort,
)
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import ESTIMATORS, CovarianceRule, Gaussians
from manyfit_kernels.shapes import Array
from manyfit_kernels.shrinkage import estimate_shrinkage

# The fused kernel's scratch holds a few kilobytes for each column of a diagonal rule.
_FUSED_DIAGONAL = 1 << 16


@dataclass(eq=False, repr=False)
class GaussianClassifier(CovarianceClassifier):
    _pooled: ClassVar[bool]

    priors: Priors = None
    costs: Costs = None
    shrinkage: float | str = "if_singular"
    ddof: int = 1
    backend: str = "auto"
    _: KW_ONLY
    reject: float | None = None
    covariance: str = "full"
    method: str = "plug_in"
    standardize: bool = True

    def check_settings(self, table: Table) -> None:
        check_option("covariance", self.covariance, ("full", "diagonal"))
        check_option("method", self.method, predictive.METHODS)
        if self.ddof not in (0, 1):
            raise ValueError(f"ddof must be 0 or 1, not {self.ddof!r}")
        if self.standardize not in (True, False):
            raise ValueError(f"standardize must be True or False, not {self.standardize!r}")
        super().check_settings(table)
        if self.method != "plug_in" and not (self._is_textbook() and self.ddof == 1):
            raise ValueError(f"method={self.method!r} needs a full, unshrunk covariance and ddof=1")
        if self.covariance == "diagonal" and self.shrinkage in ESTIMATORS:
            raise ValueError(f"shrinkage={self.shrinkage!r} needs covariance='full'")

    def ignores_units(self) -> bool:
        return self.standardize is True

    def _is_textbook(self) -> bool:
        return self.covariance == "full" and self.shrinkage in ("if_singular", 0)

    def _is_linear(self) -> bool:
        return self._pooled and self.method == "plug_in"

    def _is_fused(self, table: Table) -> bool:
        """Whether one kernel call goes from weights to scores."""
        most = _FUSED_DIAGONAL if self.covariance == "diagonal" else table.rows
        return self.method == "plug_in" and table.columns <= most

    def takes_edits(self, table: Table) -> bool:
        return self._is_fused(table)

    def effort(self, table: Table) -> Effort:
        n, p, classes = table.rows, table.columns, table.n_classes
        on_host = Effort(400.0 * n * classes, 48.0 * n * classes)
        if self.covariance == "diagonal":
            effort = Effort(
                (4.0 * n + 100) * p * classes, 8.0 * p * (10 * classes) + 8 * n * classes
            )
        elif self._is_linear() and p > n:
            effort = training_span_effort(table)
        else:
            effort = matrix_effort(table, 1 if self._pooled else classes)
        effort += Effort(0, 8.0 * n * min(n, p) * (self.shrinkage == "ledoit_wolf"))
        if not self._is_fused(table):
            return effort + on_host
        is_plain = self.costs is None and self.reject is None
        return effort if is_plain else effort + Effort(0, 16.0 * n * classes)

    def _rule(self, batch: Batch) -> CovarianceRule:
        rule = super()._rule(batch)
        return rule._replace(ddof=float(self.ddof), standardize=bool(self.standardize))

    def _estimator(self, batch: Batch) -> str | None:
        name = self.setting(batch, "shrinkage")
        return name if isinstance(name, str) and name in ESTIMATORS else None

    def _fit_gaussians(
        self, kernels: Backend, batch: Batch, dimensions: Floats | None
    ) -> Gaussians:
        moments = batch_moments(kernels, batch, self._pooled)
        rule = self._rule(batch)._replace(dimensions=dimensions)
        if name := self._estimator(batch):
            rows = batch.table.x, batch.table.y, batch.weights
            estimate = kernels.compile(estimate_shrinkage, "name")
            rule = rule._replace(shrinkage=estimate(name, moments, rule, *rows))
        gaussians: Gaussians = kernels.fit_gaussians(moments, rule)
        return gaussians

    def _span_units(self) -> tuple[int, bool]:
        """The `ddof` and `standardize` under which a wide table's columns are scaled."""
        return self.ddof, self.standardize or self._is_textbook()

    def _fit_in_span(
        self, kernels: Backend, batch: Batch, keep_basis: bool
    ) -> tuple[GaussianFits, Reduced]:
        reduced = reduce_to_span(kernels, batch, *self._span_units(), keep_basis)
        span = reduced.span
        gaussians = self._fit_gaussians(kernels, reduced.batch, span.dimensions)
        mean = span.locate(gaussians.mean) if keep_basis else None
        return GaussianFits(gaussians, mean, span.scale > 0, span), reduced

    def fit_batch(self, kernels: Backend, batch: Batch) -> GaussianFits | DiagonalFits:
        if self.covariance == "diagonal":
            return fit_diagonal(column_moments(kernels, batch, self._pooled), self._rule(batch))
        if is_wide(batch):
            return self._fit_in_span(kernels, batch, keep_basis=True)[0]
        return GaussianFits.of(self._fit_gaussians(kernels, batch, None))

    def log_density(self, kernels: Backend, fits: GaussianFits | DiagonalFits, x: Array) -> Array:
        if isinstance(fits, DiagonalFits):
            return fits.log_density(x)
        inside, outside = (x, None) if fits.span is None else fits.span.project(x)
        return self._density(kernels, fits, inside, outside)

    def _density(
        self, kernels: Backend, fits: GaussianFits, inside: Array, outside: Floats | None
    ) -> Array:
        if self.method == "plug_in" and (self._pooled or outside is None):
            return kernels.discriminant_scores(fits.gaussians, inside)
        squared = kernels.squared_distances(fits.gaussians, inside)
        return predictive.log_density(self.method, fits, squared, outside)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        if self.covariance == "diagonal":
            return self._refit(kernels, posteriors, batch, wide=False)
        return refit_by_width(kernels, batch, partial(self._refit, kernels, posteriors))

    def _refit(self, kernels: Backend, posteriors: bool, batch: Batch, wide: int) -> Outcome:
        table = batch.table
        if wide:
            batch = batch.edited()
            if self._is_linear() and (found := training_span(kernels, batch, *self._span_units())):
                span, training = found
                gaussians = self._fit_gaussians(kernels, training, span.dimensions)
                density = linear_scores(span, gaussians)
                return self.outcome(kernels, batch, density, gaussians.status, posteriors)
            fits, reduced = self._fit_in_span(kernels, batch, keep_basis=False)
            density = self._density(kernels, fits, reduced.batch.table.x, reduced.outside)
            return self.outcome(kernels, batch, density, fits.status, posteriors)
        if not self._is_fused(table):
            return super().refit(kernels, batch, posteriors)
        return self.refit_fused(kernels, batch, posteriors)

    def refit_fused(
        self, kernels: Backend, batch: Batch, posteriors: bool, absolute_about: Array | None = None
    ) -> Outcome:
        """`refit` in one kernel call, for a table that `takes_edits` and is not wide."""
        table, decision = batch.table, self.decision(batch.table)
        refits = kernels.refit_discriminants(
            *(table.x, table.y, batch.weights, table.n_classes, self._pooled, self._rule(batch)),
            priors=decision.priors,
            held_out_only=batch.held_out_only,
            estimator=self._estimator(batch),
            diagonal=self.covariance == "diagonal",
            fills=batch.fills,
            selected=batch.selected,
            absolute_about=absolute_about,
            costs=decision.costs,
            reject=decision.reject,
            posteriors=posteriors,
        )
        return Outcome(*refits)

    def has_closed_forms(self, table: Table) -> bool:
        """Whether a fit without a row, or without some columns, follows from the whole fit."""
        return self._is_fused(table) and self._is_textbook() and table.columns < table.rows

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Array, Array] | None:
        if not self.has_closed_forms(table):
            return None
        rule = CovarianceRule(ddof=float(self.ddof))
        return closed_form(kernels, table, self._pooled, rule, self.decision(table).priors)

    def refit_without(
        self, kernels: Backend, batch: Batch, sets: Sequence[Sequence[int]], posteriors: bool
    ) -> Iterator[Outcome]:
        """The outcome without each set of columns, for a model that `has_closed_forms`."""
        rule, decision = CovarianceRule(ddof=float(self.ddof)), self.decision(batch.table)
        return refit_margins(kernels, batch, sets, self._pooled, rule, decision, posteriors)

    def decision_function(self, X: ArrayLike) -> Floats:
        """Give the scores from which the rows are classified.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes) or (n_rows,)
            The log posterior probabilities, or for two classes the log odds of the second.
        """
        scores = self.predict_log_proba(X)
        return np.diff(scores)[:, 0] if len(self.classes_) == 2 else scores

    @property
    def covariance_(self) -> Floats:
        """The covariance that the rule uses: (p, p) if pooled, else (K, p, p).

        Unused columns have zeros. A diagonal covariance has no last axis.
        """
        fits = self._fitted()
        if isinstance(fits, DiagonalFits):
            covariance = ratio_or_zero(1, fits.precision[0])
        elif fits.span is not None:
            raise AttributeError(
                "with more columns than rows, the covariance matrix is never formed"
            )
        else:
            whitener = fits.gaussians.whitener[0]
            unused = np.diagonal(whitener, axis1=1, axis2=2)[..., None] == 0
            root = np.linalg.inv(whitener + unused * np.eye(self.n_features_in_)) * ~unused
            covariance = root @ root.mT
        return np.asarray(covariance[0] if self._pooled else covariance)

    def summary(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> Summary:
        """Describe the fit in tables, as a statistics package prints them.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns), optional
            The training rows again. With them, the summary adds tests of equal means and equal
            covariances, and error rates by resubstitution and by leave-one-out.
        y : array-like of shape (n_rows,), optional
            Their classes.

        Returns
        -------
        Summary
            An object to print. Its ``tables`` is a dict of DataFrames by title.

        Examples
        --------
        >>> import manyfit as mf
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> mf.LinearDiscriminant().fit(X, y).summary().tables["Canonical variates"].round(2)
                   F ratio  share
        variate 1  2366.11   0.99
        variate 2    20.98   0.01
        """
        return summarise(self, X, y)
