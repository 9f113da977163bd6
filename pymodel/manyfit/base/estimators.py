"""The base of every model: it fits a batch of replicates, and `fit` is a batch of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from manyfit.base.arrays import scoring_kernels
from manyfit.base.arrays import to_host as to_host
from manyfit.base.batch import (
    Batch,
    Effort,
    Floats,
    Outcome,
    Table,
    Values,
    class_totals,
    row_blocks,
)
from manyfit.base.decisions import Costs, Decision, Priors, check_decision
from manyfit.base.validation import (
    as_labels,
    check_features,
    check_seed,
    check_weights,
    encode_labels,
    with_groups,
)
from manyfit_kernels import Backend, Status, get_backend
from manyfit_kernels.cancellation import interruptibly
from manyfit_kernels.codes import NO_CLASS
from manyfit_kernels.scoring import Classified, log_priors
from manyfit_kernels.shapes import Array

T = TypeVar("T")

_LONG_CALL_FLOPS = 2e9  # from here a fit is worth a thread, so that Ctrl-C can end it

FAILURE_CAUSES = {
    Status.SINGULAR: "a covariance matrix is singular",
    Status.NONFINITE: "the arithmetic gave NaN or infinity; check X for extreme values",
    Status.NO_ROWS: "no row has any weight",
}


def status_of(fits: object, size: int) -> Array:
    return fits.status if hasattr(fits, "status") else np.zeros(size, np.int32)


class BatchedModel(BaseEstimator, ABC):
    """The base class of estimators that can be refitted on many resamples in one call.

    A resample, or replicate, is described by a weight for each row of the table: a bootstrap sample
    is a vector of counts, and a training fold is a vector of zeros and ones. A batched model fits a
    whole matrix of such weights at once. To write a classifier, derive from `BatchedClassifier`.

    The batch methods must not change ``self``, because threads share a model. They run in float64.

    Attributes
    ----------
    batched_settings : tuple of str
        The numeric parameters that may differ between the replicates of a batch. A `manyfit.Grid`
        over them then runs as one batch. Read their values with `setting`.
    backend : {"auto", "c", "jax"}
        The kernels to use. Take it as a parameter of ``__init__`` to offer the choice.

    Examples
    --------
    >>> import manyfit as mf
    >>> from manyfit.base import BatchedModel
    >>> isinstance(mf.LinearDiscriminant(), BatchedModel)
    True
    >>> mf.RegularizedDiscriminant.batched_settings
    ('pooling', 'shrinkage')
    """

    # Numeric parameters that `Batch.settings` may give for each replicate: a grid is one batch.
    batched_settings: ClassVar[tuple[str, ...]] = ()
    backend: str = "auto"

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        # scikit-learn inspects the signature anew for every clone, which takes longer than a fit.
        return list(super()._get_param_names())

    def check_settings(self, table: Table) -> None:
        """Raise ValueError for a bad parameter or too large a table, before any work is done.

        Parameters
        ----------
        table : manyfit.base.batch.Table
            The data, with ``x``, ``y``, ``rows``, ``columns`` and ``n_classes``.
        """

    def check_rows(self, rows: float) -> None:
        """Refuse a table whose rows, counted by their weight, are too few for the settings."""

    def effort(self, table: Table) -> Effort:
        """Estimate the cost of one replicate, from which the size of a batch is chosen.

        The default allows for a few copies of the table. Override it if a fit needs much more.

        Parameters
        ----------
        table : manyfit.base.batch.Table
            The data, with ``x``, ``y``, ``rows``, ``columns`` and ``n_classes``.

        Returns
        -------
        manyfit.base.batch.Effort
            The rough numbers of operations and of bytes.
        """
        cells = table.rows * (table.columns + 4) * max(table.n_classes, 1)
        return Effort(100.0 * cells, 32.0 * cells)

    def ignores_units(self) -> bool:
        """Whether shifting each column, and scaling it by a positive factor, changes no answer.

        A scaler just before such a model is left out of a batch, which spares a copy of the table
        for every replicate.
        """
        return False

    def takes_edits(self, table: Table) -> bool:
        """Whether `refit` heeds `batch.fills` and `batch.selected` on this table."""
        return False

    @abstractmethod
    def fit_batch(self, kernels: Backend, batch: Batch) -> Any:
        """Fit every replicate of a batch. A subclass must define this.

        Parameters
        ----------
        kernels : manyfit_kernels.Backend
            The backend in use. Compute with its array namespace, ``kernels.xp``, so that the model
            runs on both backends.
        batch : manyfit.base.batch.Batch
            ``batch.table.x`` holds the rows, and ``batch.table.y`` each row's class as an index
            from 0. ``batch.weights``, of shape (n_replicates, n_rows), says how many times each
            replicate contains each row.

        Returns
        -------
        object
            Whatever is needed for scoring, usually a NamedTuple of arrays whose first axis is the
            replicate. An optional field ``status`` holds the bits of `manyfit_kernels.Status` for
            each replicate, to mark the fits that failed.
        """

    @abstractmethod
    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        """Fit every replicate and predict the table's rows."""

    def setting(self, batch: Batch, name: str) -> Any:
        """Get a parameter's value in each replicate, whether a grid or ``self`` supplies it.

        Parameters
        ----------
        batch : manyfit.base.batch.Batch
            The batch that is being fitted.
        name : str
            The name of the parameter.

        Returns
        -------
        array of shape (n_replicates,)
            The values. A parameter that is not a number, such as "auto", is returned as it is.
        """
        value = batch.settings.get(name, getattr(self, name))
        return np.full(batch.size, value, np.float64) if isinstance(value, Real) else value

    def seeded(self, batch: Batch) -> Batch:
        """With a `random_state` of its own, every replicate draws what a real fit would."""
        if (state := getattr(self, "random_state", None)) is None:
            return batch
        seed, numbers = check_seed(deepcopy(state)), np.zeros(batch.size, np.uint32)
        return replace(batch, seed=seed, replicates=numbers).knowing(batch.least_weight)

    def failure_cause(self, status: int, batch: Batch) -> str:
        """Why the single replicate of `batch` failed."""
        return next(cause for bit, cause in FAILURE_CAUSES.items() if status & bit)

    @property
    def _is_ours(self) -> bool:
        return self.fit_batch.__module__.startswith("manyfit.")

    def _as_written_for(self, batch: Batch) -> Batch:
        """Counts are bytes, whose arithmetic wraps around, so a user's own model gets floats."""
        return batch if self._is_ours else replace(batch, weights=batch.weights.astype(np.float64))

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        """Set the public fitted attributes from `self.fits_`."""

    def _fit_table(self, table: Table, weights: Values) -> Self:
        self.__dict__.pop("fits_", None)
        self.check_settings(table)
        self.check_rows(max(table.rows, weights.sum(dtype=np.float64)))
        seed = check_seed(getattr(self, "random_state", 0))
        batch = Batch.single(table, weights, seed)

        def fit(kernels: Backend) -> None:
            fits = to_host(self.fit_batch(kernels, self._as_written_for(batch)))
            if (status := int(status_of(fits, 1)[0])) & Status.FAILED:
                cause = self.failure_cause(status, batch)
                raise ValueError(f"{type(self).__name__} cannot be fitted: {cause}")
            self.fits_ = fits
            self._describe(kernels, batch)

        self._run(fit, self.effort(table).flops)
        return self

    def _run(self, task: Callable[[Backend], T], flops: float = 0) -> T:
        kernels = get_backend(self.backend, flops)

        def run() -> T:
            with kernels.float64():
                result: T = to_host(task(kernels))
            return result

        return interruptibly(run) if flops > _LONG_CALL_FLOPS else run()

    def _rows_to_score(self, X: ArrayLike) -> NDArray[np.float64]:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        return check_features(self, X, reset=False)

    def _feature_names(self) -> tuple[str, ...] | None:
        return tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fits_")


class BatchedClassifier(ClassifierMixin, BatchedModel):
    """The base class of manyfit's classifiers, and the one to derive your own from.

    A subclass defines `fit_batch` and one of `log_density` and `log_posterior`. It inherits
    scikit-learn's ``fit``, ``predict`` and ``predict_proba``, and runs in batches under
    `manyfit.evaluate`. To offer priors, costs, rejection or a choice of backend, it only has to
    take ``priors``, ``costs``, ``reject`` or ``backend`` as a parameter of ``__init__``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    fits_ : object
        What `fit_batch` returned for the single replicate that `fit` makes.
    takes_stacked_tables : bool
        Set this to True on a class whose methods also accept a separate ``x`` or ``y`` for each
        replicate, with the replicate as an extra first axis. Pipeline steps and permutation tests
        produce those. Otherwise such replicates are fitted one at a time.

    See Also
    --------
    BatchedModel : The members that classifiers share with regressors.

    Examples
    --------
    This classifier predicts the class with the nearest mean.

    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> from manyfit.base import BatchedClassifier
    >>> class NearestMean(BatchedClassifier):
    ...     def fit_batch(self, kernels, batch):
    ...         table, xp = batch.table, kernels.xp
    ...         member = table.y == xp.arange(table.n_classes)[:, None]
    ...         weights = batch.weights[:, None, :] * member  # (replicates, classes, rows)
    ...         return weights @ table.x / xp.maximum(weights.sum(axis=2, keepdims=True), 1)
    ...
    ...     def log_density(self, kernels, means, x):
    ...         return -((x[:, None, :] - means[:, None]) ** 2).sum(axis=3) / 2
    >>> round(mf.evaluate(NearestMean(), X, y).error, 2)
    0.08
    """

    priors: Priors = None
    costs: Costs = None
    reject: float | None = None
    # Behind a Pipeline's steps, and in a permutation test, each replicate has its own x (B, n, p)
    # or y (B, n). A model that says that it takes those gets them as one batch, and any other gets
    # one replicate at a time.
    takes_stacked_tables: ClassVar[bool] = False

    def log_density(self, kernels: Backend, fits: Any, x: Array) -> Array:
        """Score rows by log p(x | class), for a model that describes each class on its own.

        The base class multiplies these densities by the priors.

        Parameters
        ----------
        kernels : manyfit_kernels.Backend
            The backend in use. Compute with its array namespace, ``kernels.xp``, so that the model
            runs on both backends.
        fits : object
            What `fit_batch` returned.
        x : array of shape (n_scored, n_columns)
            The rows to score.

        Returns
        -------
        array of shape (n_replicates, n_scored, n_classes)
            The log densities, up to a constant for each row.
        """
        raise NotImplementedError(f"{type(self).__name__} needs log_density or log_posterior")

    def log_posterior(self, kernels: Backend, fits: Any, x: Array) -> Array | None:
        """Score rows by log p(class | x), for a model that has learnt the classes' sizes.

        Logistic regression is such a model. If ``priors`` are given, the base class puts them in
        place of the sizes that the model learnt.

        Parameters
        ----------
        kernels : manyfit_kernels.Backend
            The backend in use. Compute with its array namespace, ``kernels.xp``, so that the model
            runs on both backends.
        fits : object
            What `fit_batch` returned.
        x : array of shape (n_scored, n_columns)
            The rows to score.

        Returns
        -------
        array of shape (n_replicates, n_scored, n_classes) or None
            The log posteriors, up to a constant for each row. None, the default, means that
            `log_density` is used.
        """
        return None

    def _scores(
        self, kernels: Backend, fits: object, x: Array, size: int, classes: int
    ) -> tuple[Array, bool]:
        """The model's scores, and whether they already reflect the classes' sizes."""
        log_posterior = self.log_posterior(kernels, fits, x)
        scores = self.log_density(kernels, fits, x) if log_posterior is None else log_posterior
        if scores.shape != (wanted := (size, x.shape[-2], classes)):
            raise ValueError(
                f"{type(self).__name__} gave scores of shape {scores.shape}, but its replicates, "
                f"rows and classes need {wanted}"
            )
        return scores, log_posterior is not None

    def decision(self, table: Table) -> Decision:
        assert table.classes is not None
        return check_decision(self.priors, self.costs, self.reject, table.classes)

    def check_settings(self, table: Table) -> None:
        self.decision(table)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        table = batch.table
        if table.is_stacked and not (self._is_ours or self.takes_stacked_tables):
            each = [self.refit(kernels, batch.alone(b), posteriors) for b in range(batch.size)]
            return Outcome.joined(each)
        fits = self.fit_batch(kernels, self._as_written_for(batch))
        scores, learnt = self._scores(kernels, fits, table.x, batch.size, table.n_classes)
        return self.outcome(kernels, batch, scores, status_of(fits, batch.size), posteriors, learnt)

    def outcome(
        self,
        kernels: Backend,
        batch: Batch,
        scores: Array,
        status: Array,
        posteriors: bool,
        learnt: bool = False,
    ) -> Outcome:
        """Apply priors, costs and rejection to log densities, or to `learnt` log posteriors."""
        conclude, table = kernels.compile(_conclude, "posteriors", "learnt"), batch.table
        decision = self.decision(table)
        return conclude(scores, status, table.y, batch.weights, decision, posteriors, learnt)

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Array, Array] | None:
        """Each row's log posteriors (n, K) without it in closed form, and where that is exact (n,).

        None if the model has no closed form. Every other row needs a real refit.
        """
        return None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model to a table.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The table of numbers, as an array or a DataFrame.
        y : array-like of shape (n_rows,)
            Each row's class.
        sample_weight : array-like of shape (n_rows,), optional
            Frequency weights: a weight of 3 is the same as three copies of the row. Weights that
            average less than 1 are scaled up to average 1.
        groups : array-like of shape (n_rows,), optional
            A label for each row, such as its patient. A model that tunes itself or stops early on
            inner splits then holds out whole groups. Without groups, it holds out a row together
            with its copies.

        Returns
        -------
        self
            The fitted model.
        """
        x = check_features(self, X, reset=True)
        self.classes_, codes = encode_labels(y, len(x))
        weights = check_weights(sample_weight, len(x))
        self.class_totals_ = np.bincount(codes, weights, len(self.classes_))
        if np.count_nonzero(self.class_totals_) < 2:
            raise ValueError("sample_weight leaves only one class; a classifier needs two or more")
        table = Table(x, codes, self.classes_, feature_names=self._feature_names())
        priors = self.decision(table).priors
        self.priors_ = self.class_totals_ / self.class_totals_.sum() if priors is None else priors
        return self._fit_table(with_groups(table, groups), weights)

    def predict_log_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Give the log of each class's posterior probability.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The logs, which stay finite where the probabilities would underflow to 0.
        """
        found = self._classified(self._rows_to_score(X), None, None, True)
        return np.ascontiguousarray(np.asarray(found.log_posterior)[0])

    def _classified(
        self, x: Floats, costs: Floats | None, reject: float | None, posteriors: bool
    ) -> Classified:
        classes, totals = len(self.classes_), self.class_totals_[None]
        scores, learnt = self._run(lambda kernels: self._scores(kernels, self.fits_, x, 1, classes))
        log_prior = _log_prior(totals, None if self.priors is None else self.priors_, learnt)
        return scoring_kernels().classify(scores, log_prior, costs, reject, posteriors)

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Give each class's posterior probability.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of ``classes_``.
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> Values:
        """Give the most probable class, or with ``costs`` the class of least expected cost.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows,)
            The classes. With ``reject``, it is an object array with None for a rejected row.
        """
        x, answers = self._rows_to_score(X), []
        rule = check_decision(None, self.costs, self.reject, self.classes_)
        for block in row_blocks(len(x), len(self.classes_)):
            rows = x[block.start : block.stop]
            answers.append(self._classified(rows, rule.costs, rule.reject, False).predicted[0])
        codes = np.concatenate(answers)
        if self.reject is not None:
            return np.asarray(np.append(self.classes_.astype(object), [None])[codes])
        if codes.min() == NO_CLASS:
            raise ValueError(f"row {codes.argmin()} of X is too far from the data to be scored")
        return np.asarray(self.classes_[codes])

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Give the share of rows that are classified correctly.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows, with the same columns as in ``fit``.
        y : array-like of shape (n_rows,)
            The true classes.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's weight in the share.

        Returns
        -------
        float
            The accuracy. A rejected row counts as wrong.
        """
        answers, labels = self.predict(X), as_labels(y)
        if self.reject is None:
            return float(accuracy_score(labels, answers, sample_weight=sample_weight))
        return float(
            np.average(answers == labels, weights=check_weights(sample_weight, len(labels)))
        )


def _log_prior(totals: Array, priors: Array | None, learnt: bool) -> Array:
    """What to add to the scores, from each replicate's weight in each class, (B, K)."""
    xp, log_prior = totals.__array_namespace__(), log_priors(totals, priors)
    return log_prior - xp.log(xp.where(totals > 0, totals, 1.0)) if learnt else log_prior


def _conclude(
    scores: Array,
    status: Array,
    y: Array,
    weights: Array,
    decision: Decision,
    posteriors: bool,
    learnt: bool,
) -> Outcome:
    xp, totals = scores.__array_namespace__(), class_totals(y, weights, scores.shape[-1])
    status = status | xp.where((totals > 0).all(axis=1), 0, int(Status.CLASS_ABSENT))
    failed = (status & int(Status.FAILED)) != 0
    log_prior = xp.where(failed[:, None], xp.nan, _log_prior(totals, decision.priors, learnt))
    predicted, log_posterior = scoring_kernels(scores).classify(
        scores, log_prior, decision.costs, decision.reject, posteriors
    )
    return Outcome(predicted, status.astype(xp.int32), log_posterior)
