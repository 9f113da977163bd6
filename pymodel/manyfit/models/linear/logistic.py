"""Logistic regression for two or more classes."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Floats, Outcome, Table, class_totals, ratio_or_zero
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier
from manyfit.models.discriminant.summary import Summary
from manyfit.models.linear import inference
from manyfit.models.linear.base import linear_predictors
from manyfit.models.linear.firth import fit_firth
from manyfit.models.linear.paths import LinearFits, fit_each
from manyfit.models.linear.penalised import PenalisedModel
from manyfit_kernels import Backend, Status
from manyfit_kernels.codes import NO_CLASS
from manyfit_kernels.linear import TOLERANCE
from manyfit_kernels.shapes import Array

# Where only the signs of the log odds are read, about seven digits of them are enough.
_SIGN_TOLERANCE = 1e-6
_MANY_TABLES = 8  # enough to repay a fit on all rows of the first


@dataclass(eq=False, repr=False)
class LogisticClassifier(PenalisedModel, BatchedClassifier):
    """Logistic regression for two or more classes, with a ridge, lasso or elastic-net penalty.

    It standardises the columns inside each fit, so it needs no scaler. :doc:`/docs/linear` gives
    the objective, and says what happens with separated classes and redundant columns.

    Parameters
    ----------
    penalty : "auto", float or "firth", default="auto"
        The strength of the penalty, which is glmnet's lambda. "auto" chooses it by five-fold
        cross-validation of the deviance. 0 is maximum likelihood, as in R's ``glm`` and
        ``nnet::multinom``. "firth" is Firth's bias reduction, which needs two classes and more rows
        than columns.
    l1_ratio : float, default=0.0
        The kind of penalty, which is glmnet's alpha: 0 for ridge, 1 for the lasso, and a value
        between them for the elastic net.
    priors : "equal", array-like or dict, optional
        The classes' prior probabilities, in the order of ``classes_`` or by label. They take the
        place of the classes' shares of the training rows in the predictions, but not in ``coef_``.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the cost of predicting class j when the truth is class i. ``predict``
        then gives the class of least expected cost.
    reject : float, optional
        ``predict`` gives None for a row whose largest posterior probability is below this.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    coef_ : ndarray of shape (n_classes, n_columns)
        The slopes, in the units of X. With two classes there is one row, for the log odds of the
        second.
    intercept_ : ndarray of shape (n_classes,)
        The intercepts. With two classes there is one.
    penalty_ : float
        The penalty that was given or chosen, or the ridge that replaced a penalty of 0.
    deviance_ : float
        Minus twice the log likelihood of the training rows.
    standard_errors_ : ndarray of shape (n_classes - 1, 1 + n_columns) or None
        The standard errors of each class's log odds against the first class, with the intercept's
        first. A penalised fit has None.
    separated_ : bool
        Whether the classes are separated, so that maximum likelihood has no finite answer. The fit
        then has a ridge of 1 / n_rows.
    regularised_ : bool
        Whether a fit without a penalty met separated classes or redundant columns.

    See Also
    --------
    LinearDiscriminant : A linear rule that assumes normal columns.
    bootstrap_statistic : The bootstrap distribution of the coefficients.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> plain = mf.LogisticClassifier(penalty=0).fit(X[:, :2], y)
    >>> plain.coef_.round(3)
    array([[-1.057, -0.218]])
    >>> plain.standard_errors_.round(3)
    array([[1.774, 0.101, 0.037]])

    The lasso sets the slopes of most columns to zero.

    >>> lasso = mf.LogisticClassifier(penalty=0.05, l1_ratio=1).fit(X, y)
    >>> lasso.coef_[0].nonzero()[0].tolist()
    [7, 20, 21, 27]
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

    def fit_batch(self, kernels: Backend, batch: Batch, tolerance: float = TOLERANCE) -> LinearFits:
        table = batch.table
        if self.penalty == "firth" and "penalty" not in batch.settings:
            return fit_firth(kernels, batch)
        fits = super().fit_batch(kernels, batch, tolerance)
        if table.n_classes == 2:
            return fits
        asked = batch.settings.get("penalty", np.full(batch.size, self.penalty != 0))
        has_lasso = (asked > 0) & (self.l1_ratio > 0)
        return kernels.compile(_centred)(fits, table.y, batch.weights, has_lasso)

    def _fit_under(
        self, kernels: Backend, batch: Batch, penalty: Array, tolerance: float
    ) -> LinearFits:
        table, share, start = batch.table, self._lasso_share, None
        saves_steps = not (
            share or table.y.ndim == 2 or kernels.compiles or table.columns > table.rows
        )
        if saves_steps and self.penalty != "auto" and batch.size > 1 and _has_like_tables(batch):
            start = table.derived(_fit_on_all_rows, kernels, float(self.penalty))
        return fit_each(kernels, batch, penalty, share, tolerance, start)

    def log_posterior(self, kernels: Backend, fits: LinearFits, x: Array) -> Array:
        return kernels.compile(_log_odds)(fits.coef, fits.intercept, x)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        is_plain = self.priors is None and self.costs is None and self.reject is None
        if posteriors or not is_plain or self.penalty == "firth":
            return super().refit(kernels, batch, posteriors)
        fits, x = self.fit_batch(kernels, batch, _SIGN_TOLERANCE), batch.table.x
        if batch.table.n_classes == 2:
            return kernels.compile(_by_sign)(fits, x)
        scores = self.log_posterior(kernels, fits, x)
        return self.outcome(kernels, batch, scores, fits.status, False, learnt=True)

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        table, fits, weights = batch.table, self.fits_, batch.weights[0].astype(np.float64)
        logs = log_softmax(_log_odds(fits.coef, fits.intercept, table.x)[0], axis=1)
        self.deviance_ = float(-2 * logs[np.arange(table.rows), table.y] @ weights)
        self.standard_errors_ = None
        if not self.penalty_ and self.class_totals_.all():
            fitted, used = np.exp(logs[:, 1:]), inference.used_columns(self)
            self.standard_errors_ = inference.standard_errors(table.x, weights, fitted, used)

    @property
    def separated_(self) -> bool:
        """Whether some direction separates the classes, so that a ridge took the place of 0."""
        return self.regularised_ and self.penalty_ > 0

    def summary(self, *, positive: Hashable = None) -> Summary:
        """Tabulate the coefficients and odds ratios of each class against the first.

        Without a penalty, and with Firth's method, the tables also have standard errors, Wald
        tests and 95% confidence intervals.

        Parameters
        ----------
        positive : class label, optional
            Of two classes, the one whose odds are shown. By default it is the second in sorted
            order. ``coef_`` is not affected.

        Returns
        -------
        Summary
            It prints as text, and its ``tables`` hold a DataFrame for each class but the first.
        """
        estimates, errors = np.column_stack([self.intercept_, self.coef_]), self.standard_errors_
        estimates = estimates if len(estimates) == 1 else estimates[1:] - estimates[0]
        first, *others = labels = self.classes_.tolist()
        if positive is not None and (len(labels) > 2 or positive not in labels):
            raise ValueError(f"positive must be one of two classes, but the classes are {labels}")
        if positive == first:
            first, others, estimates = others[0], [first], 0 - estimates  # -estimates would show -0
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


def _has_like_tables(batch: Batch) -> bool:
    """Whether the replicates share a table, or are many whose columns differ in few cells."""
    x = batch.table.x
    return x.ndim == 2 or (
        batch.size >= _MANY_TABLES and (x[0] == x[1:3]).mean(axis=1).min() > 0.25
    )


def _fit_on_all_rows(table: Table, kernels: Backend, penalty: float) -> Floats | None:
    """A start for every replicate. The kernel sets it aside unless the optimum forgets it."""
    fits = fit_each(kernels, Batch.single(table.at(0)), np.full(1, penalty), 0.0)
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
    return (eta if eta.shape[1] > 1 else eta * np.arange(2.0)[:, None]).mT


def _by_sign(fits: LinearFits, x: Array) -> Outcome:
    """Two classes under the default decision need only the sign of the log odds."""
    xp, failed = namespace(fits.coef), fits.status & int(Status.FAILED) != 0
    predicted = (linear_predictors(fits.coef, fits.intercept, x)[:, 0] > 0).astype(xp.int16)
    if xp is not np or failed.any():
        predicted = xp.where(failed[:, None], NO_CLASS, predicted)
    return Outcome(predicted, fits.status)
