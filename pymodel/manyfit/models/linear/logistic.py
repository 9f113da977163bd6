"""Logistic regression for two or more classes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Floats, Outcome, Table, class_totals, ratio_or_zero
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier
from manyfit.models.discriminant.summary import Summary
from manyfit.models.linear import inference
from manyfit.models.linear.base import linear_predictors
from manyfit.models.linear.firth import fit_firth
from manyfit.models.linear.paths import LinearFits, fit_each, works_in_span
from manyfit.models.linear.penalised import PenalisedModel, row_deviances
from manyfit.models.shifted import sum_rows
from manyfit_kernels import Backend, Status
from manyfit_kernels.codes import NO_CLASS
from manyfit_kernels.linear import TOLERANCE
from manyfit_kernels.shapes import Array

# Where only the signs of the log odds are read, about seven digits of them are enough.
_SIGN_TOLERANCE = 1e-6


@dataclass(eq=False, repr=False)
class LogisticClassifier(PenalisedModel, BatchedClassifier):
    """Logistic regression: binomial for two classes, and multinomial for more.

    `penalty` is glmnet's lambda, on standardised columns, and `l1_ratio` its alpha: 0 for ridge
    and 1 for the lasso. "auto" chooses the penalty by five-fold cross-validation of the deviance.
    0 is maximum likelihood, as in R's glm, and "firth" is Firth's method for two classes.

    `coef_` is in the units of X: (1, columns) for the log odds of `classes_[1]`, or (classes,
    columns). Where maximum likelihood has no finite answer, `separated_` is true and the fit has a
    ridge of 1 / rows. `summary()` gives standard errors and odds ratios.

    >>> LogisticClassifier(penalty=0).fit(X, y).summary()  # doctest: +SKIP
    """

    _named_penalties = ("auto", "firth")

    penalty: float | str = "auto"
    l1_ratio: float = 0.0
    priors: Priors = None
    costs: Costs = None
    reject: float | None = None
    backend: str = "auto"

    def check_settings(self, table: Table) -> None:
        super().check_settings(table)
        if self.penalty == "firth" and table.n_classes > 2:
            raise ValueError(
                f'penalty="firth" is for two classes, and y has {table.n_classes}; use "auto"'
            )
        if self.penalty == "firth" and table.columns >= table.rows:
            raise ValueError(
                f'penalty="firth" needs more rows than columns, and X has {table.rows} rows and '
                f'{table.columns} columns; use "auto"'
            )

    def fit_batch(self, kernels: Backend, batch: Batch) -> LinearFits:
        table = batch.table
        if self.penalty == "firth" and "penalty" not in batch.settings:
            return fit_firth(kernels, batch)
        fits = super().fit_batch(kernels, batch)
        if table.n_classes == 2:
            return fits
        asked = batch.settings.get("penalty", np.full(batch.size, self.penalty != 0))
        has_lasso = (asked > 0) & (self.l1_ratio > 0)
        return kernels.compile(_centred)(fits, table.y, batch.weights, has_lasso)

    def _fit_under(
        self, kernels: Backend, batch: Batch, penalty: Array, tolerance: float = TOLERANCE
    ) -> LinearFits:
        table, share, start = batch.table, self._lasso_share, None
        saves_steps = not (share or table.is_stacked or kernels.compiles or works_in_span(table, 0))
        if saves_steps and batch.size > 1:
            start = table.derived(_fit_on_all_rows, kernels, float(self.penalty))
        return fit_each(
            kernels, batch, penalty, share, TOLERANCE if start is None else tolerance, start
        )

    def log_posterior(self, kernels: Backend, fits: LinearFits, x: Array) -> Array:
        return kernels.compile(_log_odds)(fits.coef, fits.intercept, x)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        is_plain = self.priors is None and self.costs is None and self.reject is None
        if posteriors or not is_plain or batch.table.n_classes > 2 or self.penalty == "firth":
            return super().refit(kernels, batch, posteriors)
        if self.penalty == "auto" or batch.settings:
            fits = self.fit_batch(kernels, batch)
        else:
            fits = self._fit_under(kernels, batch, self.setting(batch, "penalty"), _SIGN_TOLERANCE)
        return kernels.compile(_by_sign)(fits, batch.table.x)

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        table, fits, weights = batch.table, self.fits_, batch.weights[0].astype(np.float64)
        eta = linear_predictors(fits.coef, fits.intercept, table.x)
        self.deviance_ = float(2 * row_deviances(eta[:, None], table.y)[0, 0] @ weights)
        self.standard_errors_ = None
        if not self.penalty_ and self.class_totals_.all():
            fitted = softmax(_log_odds(fits.coef, fits.intercept, table.x)[0], axis=1)[:, 1:]
            used = inference.used_columns(self)
            self.standard_errors_ = inference.standard_errors(table.x, weights, fitted, used)

    @property
    def separated_(self) -> bool:
        """Whether some direction separates the classes, so that a ridge took the place of 0."""
        return self.regularised_ and self.penalty_ > 0

    def summary(self) -> Summary:
        """For each class against the first, the coefficients and odds ratios.

        Without a penalty, and by Firth's method, they come with Wald's tests and 95% intervals.
        """
        estimates, errors = np.column_stack([self.intercept_, self.coef_]), self.standard_errors_
        estimates = estimates if len(estimates) == 1 else estimates[1:] - estimates[0]
        first, *others = self.classes_.tolist()
        tables = {}
        for k, label in enumerate(others):
            own = None if errors is None else errors[k]
            table = inference.coefficient_table(self, estimates[k], own)
            ratios = {"estimate": "odds_ratio", "low": "odds_low", "high": "odds_high"}
            with np.errstate(over="ignore"):
                odds = {new: np.exp(table[old]) for old, new in ratios.items() if old in table}
            tables[f"Log odds of {label} against {first}"] = table.assign(**odds)
        notes = [f"The deviance is {self.deviance_:.6g}."]
        if self.separated_:
            notes.append("The classes are separated, so maximum likelihood has no finite answer.")
        return inference.summary_of(self, self.class_totals_.sum(), notes, tables)


def _fit_on_all_rows(table: Table, kernels: Backend, penalty: float) -> Floats | None:
    """A start for every replicate. The kernel sets it aside unless the optimum forgets it."""
    fits = fit_each(kernels, Batch.single(table), np.full(1, penalty), 0.0)
    return None if fits.status[0] else np.column_stack([fits.intercept[0], fits.coef[0]])


def _centred(fits: LinearFits, y: Array, weights: Array, has_lasso: Array) -> LinearFits:
    """Only differences between classes matter, so they are made to sum to 0, as in glmnet.

    The lasso's slopes stay as they are, since it has chosen their zeros.
    """
    present = class_totals(y, weights, fits.coef.shape[1]) > 0
    share = ratio_or_zero(present, present.sum(axis=1, keepdims=True) * 1.0)
    level = (share * fits.intercept).sum(axis=1, keepdims=True)
    slopes = (share * ~has_lasso[:, None])[:, None] @ fits.coef
    return fits._replace(
        coef=fits.coef - present[..., None] * slopes, intercept=fits.intercept - present * level
    )


def _log_odds(coef: Array, intercept: Array, x: Array) -> Array:
    eta = linear_predictors(coef, intercept, x)
    xp = namespace(eta)
    return (eta if eta.shape[1] > 1 else xp.concatenate([xp.zeros_like(eta), eta], axis=1)).mT


def _by_sign(fits: LinearFits, x: Array) -> Outcome:
    """Two classes under the default decision need only the sign of the log odds."""
    xp, failed = namespace(fits.coef), fits.status & int(Status.FAILED) != 0
    # A failed fit has coefficients of 0, and so answers 0 before this lowers it to NO_CLASS.
    is_second = sum_rows(fits.coef, x.mT)[:, 0] > -fits.intercept
    predicted = is_second.astype(xp.int16)
    predicted += (failed[:, None] * NO_CLASS).astype(xp.int16)
    return Outcome(predicted, fits.status)
