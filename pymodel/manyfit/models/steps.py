"""Batched forms of scikit-learn's preprocessing: each equals a real fit on the repeated rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.base.batch import Batch, Floats, Indices
from manyfit.models.imputing import Fills, batched_imputer
from manyfit.models.principal_components import Projection
from manyfit.models.real_fits import batch_equals_fit
from manyfit.models.scaling import batched_scaler
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array


class Ragged(NamedTuple):
    """Replicates that keep different numbers of columns."""

    x: Floats  # (B, n, q), of which replicate b uses the first `widths[b]` columns
    widths: Indices


class Chosen(NamedTuple):
    """The columns that each replicate selects, in the table's order."""

    columns: Array  # (B, q), of which replicate b uses the first `widths[b]`, or all
    widths: Indices | None = None


# Gives all rows as each replicate's fit transforms them: (B, n, q), or (n, q) if all agree.
# The former stays on the backend's device. None if this batch needs real fits after all.
Step = Callable[[Backend, Batch], Array | Ragged | Chosen | Fills | None]


def _sklearn_name(step: BaseEstimator) -> str | None:
    """By name, so that no part of scikit-learn is imported for a step that is not there."""
    return type(step).__name__ if type(step).__module__.startswith("sklearn.") else None


def is_imputer(step: BaseEstimator) -> bool:
    return _sklearn_name(step) == "SimpleImputer"


def is_selector(step: BaseEstimator) -> bool:
    return hasattr(step, "get_support")


def is_scaler(step: BaseEstimator) -> bool:
    """Whether the step only shifts each column, and scales it by a positive factor."""
    name = _sklearn_name(step)
    is_clipless = name == "MaxAbsScaler" and getattr(step, "clip", False) is False
    return is_clipless or batched_scaler(name, step) is not None


def batched_form(step: BaseEstimator, *, is_last: bool = True) -> Step | None:
    """None for a step, or for settings, that only a real fit can be trusted with."""
    name = _sklearn_name(step)
    if name == "SimpleImputer":
        return batched_imputer(step)
    if hasattr(step, "transform_batch"):
        # No batched step takes replicates of unequal widths.
        return step.transform_batch if is_last and batch_equals_fit(step) else None
    if scaler := batched_scaler(name, step):
        return scaler
    if name == "PCA" and (projection := Projection.of(step)):
        return Projecting(projection) if is_last or not projection.is_ragged else None
    if name == "SelectKBest" and isinstance(step.k, Integral) and int(step.k) > 0:
        from sklearn.feature_selection import f_classif

        return partial(_select, int(step.k)) if step.score_func is f_classif else None
    return None


def batched_forms(steps: list[BaseEstimator]) -> list[Step] | None:
    """None unless every step has one. A PCA takes in a scaler, which spares a table a replicate."""
    forms: list[Step] = []
    for place, step in enumerate(steps):
        if (form := batched_form(step, is_last=step is steps[-1])) is None:
            return None
        if (
            isinstance(form, Projecting)
            and place
            and _sklearn_name(steps[place - 1]) == "StandardScaler"
        ):
            forms[-1] = _unchanged
            form = Projecting(form.projection._replace(standardise=steps[place - 1].with_std))
        forms.append(form)
    return forms


def _unchanged(kernels: Backend, batch: Batch) -> Array:
    return batch.table.x


@dataclass(frozen=True)
class Projecting:
    """The step for a PCA."""

    projection: Projection

    def __call__(self, kernels: Backend, batch: Batch) -> Array | Ragged | None:
        if (found := self.projection.scores(kernels, batch)) is None:
            return None
        return Ragged(found[0], np.asarray(found[1])) if self.projection.is_ragged else found[0]


def _select(k: int, kernels: Backend, batch: Batch) -> Array | Chosen | None:
    table = batch.table
    if table.classes is None:
        return None
    if k >= table.columns:
        return table.x
    return Chosen(kernels.best_columns(table.x, table.y, batch.weights, table.n_classes, k))
