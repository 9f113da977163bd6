"""The two baselines of a comparison. Both heed the priors and costs that the other models get."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from manyfit.base.batch import Batch, Effort, Table, class_totals
from manyfit.base.decisions import Decision
from manyfit.base.estimators import BatchedClassifier
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array


class _Totals(NamedTuple):
    totals: Array  # (B, K)
    status: Array  # (B,)


class Majority(BatchedClassifier):
    """Every class is equally dense everywhere, so the priors and costs alone decide."""

    def __init__(
        self,
        priors: Any = None,
        costs: Any = None,
        reject: float | None = None,
        backend: str = "auto",
    ) -> None:
        self.priors, self.costs, self.reject, self.backend = priors, costs, reject, backend

    def effort(self, table: Table) -> Effort:
        return Effort(50.0 * table.rows * table.n_classes, 40.0 * table.rows * table.n_classes)

    def fit_batch(self, kernels: Backend, batch: Batch) -> _Totals:
        totals = class_totals(batch.table.y, batch.weights, batch.table.n_classes)
        return _Totals(totals, np.zeros(batch.size, np.int32))

    def log_density(self, kernels: Backend, fits: _Totals, x: Array) -> Array:
        replicates, classes = fits.totals.shape
        return fits.totals.__array_namespace__().zeros((replicates, x.shape[-2], classes))


def support_vector_machine(
    settings: dict[str, Any], decision: Decision, classes: dict[str, int]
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
