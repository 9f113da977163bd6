"""The baselines of a comparison. They heed the priors and costs that the other models get."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from manyfit.base.batch import Batch, Effort, Table
from manyfit.base.decisions import Costs, Decision, Priors
from manyfit.base.estimators import BatchedClassifier
from manyfit.models.linear.base import Regressor
from manyfit.models.linear.paths import LinearFits
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array


@dataclass(eq=False, repr=False)
class Majority(BatchedClassifier):
    """Every class is equally dense everywhere, so the priors and costs alone decide."""

    priors: Priors = None
    costs: Costs = None
    reject: float | None = None
    backend: str = "auto"

    def effort(self, table: Table) -> Effort:
        return Effort(50.0 * table.rows * table.n_classes, 40.0 * table.rows * table.n_classes)

    def fit_batch(self, kernels: Backend, batch: Batch) -> Array:
        return np.zeros((batch.size, 1, batch.table.n_classes))

    def log_density(self, kernels: Backend, fits: Array, x: Array) -> Array:
        return kernels.xp.repeat(fits, x.shape[-2], axis=1)


@dataclass(eq=False, repr=False)
class Mean(Regressor):
    """A regression without slopes."""

    backend: str = "auto"

    def effort(self, table: Table) -> Effort:
        return Effort(50.0 * table.rows, 40.0 * table.rows)

    def fit_batch(self, kernels: Backend, batch: Batch) -> LinearFits:
        moments = kernels.column_moments(batch.table.y[..., None], None, batch.weights)
        slopes = np.zeros((batch.size, 1, batch.table.columns))
        return LinearFits(slopes, moments.mean[:, 0], np.zeros(batch.size), moments.status)


def support_vector_machine(
    settings: dict[str, object], decision: Decision, classes: dict[str, int]
) -> Pipeline:
    """An SVM has no posteriors to apply priors and costs to, so they weight its classes."""
    weights = np.ones(len(classes))
    rows = np.array(list(classes.values()))
    if decision.priors is not None:
        weights *= decision.priors / rows
    if decision.costs is not None:
        weights *= decision.costs.sum(axis=1)
    weights /= np.average(weights, weights=rows)
    machine = SVC(class_weight=_keyed(list(classes), weights.tolist()))
    return Pipeline([("scale", StandardScaler()), ("model", machine.set_params(**settings))])


def _keyed(labels: list[str], weights: list[float]) -> dict[str | int, float]:
    """Some releases of scikit-learn look up the class "1" under the integer 1, so it has both."""
    keyed: dict[str | int, float] = dict(zip(labels, weights, strict=True))
    for label, weight in zip(labels, weights, strict=True):
        number = None
        with suppress(ValueError):
            number = int(label)
        if number is not None and keyed.setdefault(number, weight) != weight:
            raise ValueError(
                f"svm cannot weight two classes that both read as {number}; rename one"
            )
    return keyed
