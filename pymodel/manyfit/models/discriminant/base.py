"""What all the Gaussian rules share: settings, failure messages and fitted attributes."""

from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from manyfit.base.batch import Batch, Floats, Table, Values
from manyfit.base.estimators import BatchedClassifier, to_host
from manyfit.base.validation import check_number
from manyfit.models.discriminant.fits import check_size
from manyfit_kernels import Status
from manyfit_kernels.gaussian import ESTIMATORS, CovarianceRule


class CovarianceClassifier(BatchedClassifier):
    """A classifier whose fits come from the kernels' covariance rule."""

    batched_settings: ClassVar[tuple[str, ...]] = ("shrinkage",)
    shrinkage: float | str
    _estimated_shrinkage: tuple[str, ...] = ESTIMATORS

    def check_settings(self, table: Table) -> None:
        super().check_settings(table)
        self._check_shrinkage()
        check_size(self.effort(table), table)

    def _check_shrinkage(self) -> None:
        names = ("if_singular", *self._estimated_shrinkage)
        if isinstance(self.shrinkage, str) and self.shrinkage not in names:
            raise ValueError(
                f"unknown shrinkage {self.shrinkage!r}; choose a number from 0 to 1 or one of "
                + ", ".join(map(repr, names))
            )
        if not isinstance(self.shrinkage, str):
            check_number("shrinkage", self.shrinkage, 0, 1)

    def _rule(self, batch: Batch) -> CovarianceRule:
        shrinkage = self.setting(batch, "shrinkage")
        return CovarianceRule(
            shrinkage=0.0 if isinstance(shrinkage, str) else shrinkage,
            regularise=bool(self.shrinkage != 0),
        )

    def failure_cause(self, status: int, batch: Batch) -> str:
        table = batch.table
        if not status & Status.SINGULAR:
            return super().failure_cause(status, batch)
        remedy = "leave shrinkage at 'if_singular' to regularise it"
        fits = self._run(lambda kernels: to_host(self.fit_batch(kernels, batch)))
        if getattr(fits, "span", None) is not None:
            return f"with more columns than rows, a covariance is singular; {remedy}"
        skipped = fits.skipped()[0]
        if len(skipped) > 1:
            skipped = skipped & (fits.count[0, :, None] > 0)
        assert table.classes is not None
        names = table.feature_names or range(table.columns)
        findings = [
            (f"the covariance of class {label!r}" if len(skipped) > 1 else "the pooled covariance")
            + f" is singular at {_columns([names[j] for j in np.flatnonzero(columns)])}"
            for label, columns in zip(table.classes.tolist(), skipped, strict=False)
            if columns.any()
        ]
        return "; ".join([*findings[:5], remedy])

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.fits_

    def _column_names(self) -> Values:
        return np.asarray(getattr(self, "feature_names_in_", np.arange(self.n_features_in_)))

    @property
    def means_(self) -> Floats:
        """The class means, (K, p)."""
        return np.asarray(self._fitted().mean[0])

    @property
    def unused_features_(self) -> list[Hashable]:
        """The names, or numbers, of the columns dropped as constant or redundant."""
        return list(self._column_names()[~self._fitted().used[0]].tolist())

    @property
    def rank_(self) -> int:
        """The number of independent directions that the fit uses."""
        fits = self._fitted()
        return int(getattr(fits, "gaussians", fits).used.sum())

    @property
    def regularised_(self) -> bool:
        """Whether a covariance was singular, and was regularised."""
        return bool(self._fitted().status[0] & Status.REGULARISED)


def _columns(names: list[Hashable]) -> str:
    listed = ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8} more" * (len(names) > 8))
    return f"column{'s' * (len(names) > 1)} {listed}"
