"""The base of every model: it fits a batch of replicates, and `fit` is a batch of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table, class_totals, row_blocks
from manyfit.base.decisions import Decision, check_decision, decide, log_joint, normalised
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
from manyfit_kernels.shapes import Array

T = TypeVar("T")

_LONG_CALL_FLOPS = 2e9  # from here a fit is worth a thread, so that Ctrl-C can end it

FAILURE_CAUSES = {
    Status.SINGULAR: "a covariance matrix is singular",
    Status.NONFINITE: "the arithmetic gave NaN or infinity; check X for extreme values",
    Status.NO_ROWS: "no row has any weight",
}


def to_host(value: Any) -> Any:
    """A tree of tuples with every device array as a NumPy array."""
    if isinstance(value, tuple):
        parts = [to_host(part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return np.asarray(value) if hasattr(value, "__dlpack__") else value


class BatchedModel(BaseEstimator, ABC):
    """A scikit-learn estimator that `evaluate` can refit many times in one kernel call.

    The batch methods take everything as arguments and change nothing on `self`, so that threads
    can share a model. They run inside `kernels.float64()`.
    """

    # Numeric parameters that `Batch.settings` may give for each replicate: a grid is one batch.
    batched_settings: ClassVar[tuple[str, ...]] = ()
    backend: str

    @abstractmethod
    def check_settings(self, table: Table) -> None:
        """Refuse bad parameters, or a table past a limit, before anything is allocated."""

    def check_rows(self, rows: float) -> None:
        """Refuse a table whose rows, counted by their weight, are too few for the settings."""

    @abstractmethod
    def effort(self, table: Table) -> Effort:
        """The price of refitting and predicting one replicate."""

    @abstractmethod
    def fit_batch(self, kernels: Backend, batch: Batch) -> Any:
        """Fit every replicate. Returns a NamedTuple of arrays with a leading B, and a `status`."""

    @abstractmethod
    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        """Fit every replicate and predict the table's rows."""

    def setting(self, batch: Batch, name: str) -> Any:
        return batch.settings.get(name, getattr(self, name))

    def seeded(self, batch: Batch) -> Batch:
        """With a `random_state` of its own, every replicate draws what a real fit would."""
        if (state := getattr(self, "random_state", None)) is None:
            return batch
        seed, numbers = check_seed(deepcopy(state)), np.zeros_like(batch.replicates)
        return replace(batch, seed=seed, replicates=numbers).knowing(batch.least_weight)

    def failure_cause(self, status: int, batch: Batch) -> str:
        """Why the single replicate of `batch` failed."""
        return next(cause for bit, cause in FAILURE_CAUSES.items() if status & bit)

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        """Set the public fitted attributes from `self.fits_`."""

    def _fit_table(self, table: Table, weights: NDArray[Any]) -> Self:
        self.__dict__.pop("fits_", None)
        self.check_settings(table)
        self.check_rows(max(table.rows, weights.sum(dtype=np.float64)))
        seed = check_seed(getattr(self, "random_state", 0))
        batch = Batch.single(table, weights, seed)

        def fit(kernels: Backend) -> None:
            fits = to_host(self.fit_batch(kernels, batch))
            if (status := int(fits.status[0])) & Status.FAILED:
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

    def _rows_to_score(self, X: Any) -> NDArray[np.float64]:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        return check_features(self, X, reset=False)

    def _feature_names(self) -> tuple[str, ...] | None:
        return tuple(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fits_")


class BatchedClassifier(ClassifierMixin, BatchedModel):
    """A model supplies class densities; priors, costs and rejection are applied here."""

    priors: Any
    costs: Any
    reject: float | None

    @abstractmethod
    def log_density(self, kernels: Backend, fits: Any, x: Array) -> Array:
        """Log density of each class at x (m, p) or (B, m, p), up to a constant a row: (B, m, K).

        A model of posteriors subtracts the log of its training class shares.
        """

    def decision(self, table: Table) -> Decision:
        assert table.classes is not None
        return check_decision(self.priors, self.costs, self.reject, table.classes)

    def check_settings(self, table: Table) -> None:
        self.decision(table)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        fits = self.fit_batch(kernels, batch)
        return self.outcome(
            kernels, batch, self.log_density(kernels, fits, batch.table.x), fits.status, posteriors
        )

    def outcome(
        self, kernels: Backend, batch: Batch, log_density: Array, status: Array, posteriors: bool
    ) -> Outcome:
        """Apply this model's priors, costs and rejection to a batch's densities."""
        conclude = kernels.compile(_conclude, "posteriors")
        decision = self.decision(batch.table)
        return conclude(log_density, status, batch.table.y, batch.weights, decision, posteriors)

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Array, Array] | None:
        """Each row's log posteriors (n, K) without it in closed form, and where that is exact (n,).

        None if the model has no closed form. Every other row needs a real refit.
        """
        return None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model. `sample_weight` counts as repeating the rows.

        `groups` has a label for each row. Whatever the model tunes or stops on inner splits then
        holds out whole groups. Without it, copies of a row are held out together.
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

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        """Log posteriors, (rows, classes), which stay finite where the posteriors underflow."""
        return np.ascontiguousarray(normalised(self._log_joint(self._rows_to_score(X))))

    def _log_joint(self, x: Floats) -> Array:
        log_density = self._run(lambda kernels: self.log_density(kernels, self.fits_, x))
        return log_joint(log_density, self.class_totals_[None], self.priors_)[0]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Posteriors, (rows, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The class of least expected cost. With `reject`, an object array with None if unsure."""
        x, answers = self._rows_to_score(X), []
        rule = check_decision(None, self.costs, self.reject, self.classes_)
        for block in row_blocks(len(x), len(self.classes_)):
            joint = self._log_joint(x[block.start : block.stop])
            log_posterior = joint if self.reject is None else normalised(joint)
            answers.append(decide(log_posterior, rule.costs, rule.reject))
        codes = np.concatenate(answers)
        if self.reject is not None:
            return np.asarray(np.append(self.classes_.astype(object), [None])[codes])
        if codes.min() == NO_CLASS:
            raise ValueError(f"row {codes.argmin()} of X is too far from the data to be scored")
        return np.asarray(self.classes_[codes])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows classified correctly; a rejected row is not."""
        answers, labels = self.predict(X), as_labels(y)
        if self.reject is None:
            return float(accuracy_score(labels, answers, sample_weight=sample_weight))
        return float(np.average(answers == labels, weights=sample_weight))


def _conclude(
    log_density: Array,
    status: Array,
    y: Array,
    weights: Array,
    decision: Decision,
    posteriors: bool,
) -> Outcome:
    xp = log_density.__array_namespace__()
    totals = class_totals(y, weights, log_density.shape[-1])
    log_posterior = log_joint(log_density, totals, decision.priors)
    if posteriors or decision.reject is not None:
        log_posterior = normalised(log_posterior)
    predicted = decide(log_posterior, decision.costs, decision.reject)
    status = status | xp.where((totals > 0).all(axis=1), 0, int(Status.CLASS_ABSENT))
    failed = (status & int(Status.FAILED)) != 0
    return Outcome(
        xp.where(failed[:, None], NO_CLASS, predicted),
        status.astype(xp.int32),
        log_posterior if posteriors else None,
    )
