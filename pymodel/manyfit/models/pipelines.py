"""The steps of a Pipeline, fitted inside every replicate of a batch at once."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from manyfit.base.arrays import assigned, compiled_on_device, namespace, take_columns, to_host
from manyfit.base.batch import Batch, Effort, Indices, Outcome, Table
from manyfit.base.estimators import BatchedModel
from manyfit.engine.batches import refit_by_kind
from manyfit.models.imputing import Fills
from manyfit.models.steps import (
    Chosen,
    Projecting,
    Ragged,
    Step,
    batched_forms,
    is_imputer,
    is_scaler,
    is_selector,
)
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array

# Up to this many columns, the moments of them all cost less than a table for each replicate.
_SELECTED_IN_PLACE = 24


def flatten(model: BaseEstimator) -> list[BaseEstimator]:
    # A subclass of Pipeline may resample rows or route arguments in its own way.
    if type(model) is not Pipeline or not model.steps:
        return [model]
    steps = [step for _, step in model.steps if step is not None and step != "passthrough"]
    return [part for step in steps for part in flatten(step)]


def with_x(batch: Batch, x: Array) -> Batch:
    x = np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x
    table = replace(batch.table, x=x, feature_names=None)
    return replace(batch, table=table).knowing(batch.least_weight)


def after_step(
    batch: Batch, made: Array | Ragged | Chosen | Fills, as_edits: bool = False
) -> tuple[Batch, Indices | None]:
    """The batch with what a step has made of its table, and any unequal numbers of columns."""
    table, least = batch.table, batch.least_weight
    if isinstance(made, Fills):
        batch = replace(batch, fills=made.values).knowing(least)
        return batch if as_edits else batch.edited(), None
    # With more columns than rows, a model would not take the route that it takes on the chosen few.
    if isinstance(made, Chosen) and as_edits and table.columns <= least:
        return replace(batch, selected=_as_flags(*made, table.columns)).knowing(least), None
    if isinstance(made, Chosen):
        return with_x(batch, take_columns(table.x, made.columns)), made.widths
    x, widths = made if isinstance(made, Ragged) else (made, None)
    return batch if x is table.x else with_x(batch, x), widths


@compiled_on_device("width")
def _as_flags(columns: Array, widths: Indices | None, width: int) -> Array:
    xp = namespace(columns)
    if widths is not None:
        columns = xp.where(xp.arange(columns.shape[1]) < widths[:, None], columns, width)
    flags = xp.zeros((len(columns), width + 1), bool)
    return assigned(flags, (xp.arange(len(columns))[:, None], columns), True)[:, :width]


@dataclass(frozen=True, eq=False)
class Steps:
    estimators: list[BaseEstimator]
    forms: list[Step]

    @classmethod
    def of(cls, estimators: list[BaseEstimator]) -> "Steps | None":
        """None unless every step has a batched form."""
        forms = batched_forms(estimators)
        return None if forms is None else cls(estimators, forms)

    def apply(
        self, kernels: Backend, batch: Batch, as_edits: bool = False
    ) -> tuple[Batch, Indices | None] | None:
        """The batch as the model receives it, and each replicate's columns if their number varies.

        With `as_edits`, the table stays shared, and the batch says how each replicate edits it.
        The result is None if this batch needs real fits after all.
        """
        widths = None
        for form in self.forms:
            if (made := form(kernels, batch)) is None:
                return None
            batch, widths = after_step(batch, made, as_edits)
        return batch, widths

    def trial(self, kernels: Backend, table: Table) -> tuple[Table, Effort] | None:
        """Fit the steps on all rows, to see what the model will be given and at what price."""
        with kernels.float64():
            prepared = self.apply(kernels, Batch.single(table))
        if prepared is None or (seen := prepared[0].table) is table:
            return prepared and (table, Effort(0, 0))
        effort = self.effort(table, seen.columns)
        # Replicates of unequal widths are sorted out on the host.
        effort = effort if prepared[1] is None else effort._replace(host_bytes=effort.bytes)
        return replace(seen, x=to_host(seen.x)), effort

    def effort(self, table: Table, columns: int) -> Effort:
        """The price of steps that leave so many columns."""
        if self.estimators and all(map(is_selector, self.estimators)):  # They copy only those.
            cells, own = table.rows * table.columns, table.rows * columns + 8 * table.columns
            return Effort(
                2.0 * cells * (table.n_classes + 1) + 40 * own, 16.0 * own * table.n_classes
            )
        cells, order = table.rows * max(table.columns, columns), min(table.rows, table.columns)
        decompositions = sum(isinstance(form, Projecting) for form in self.forms)
        flops = 40 * cells * len(self.forms) + decompositions * order * (cells + 20 * order**2)
        return Effort(
            flops, (8 if decompositions and len(self.forms) <= 2 else 24) * cells * bool(self.forms)
        )

    def can_be_edits(self, model: BatchedModel, table: Table) -> bool:
        """Whether the only step imputes or selects, and the model can do that on a shared table."""
        if len(self.estimators) != 1 or not model.takes_edits(table):
            return False
        is_narrow = table.columns <= _SELECTED_IN_PLACE and table.sample_weight is None
        (step,) = self.estimators
        return is_imputer(step) or (is_selector(step) and is_narrow and table.derived(_is_tame))

    def change_nothing(self, table: Table) -> bool:
        return all(map(is_imputer, self.estimators)) and not np.isnan(table.x).any()


def without_idle_scalers(
    steps: list[BaseEstimator], model: BatchedModel, table: Table
) -> list[BaseEstimator]:
    """The steps less those at their end which cannot change this model's answers."""
    while steps and is_scaler(steps[-1]) and model.ignores_units() and table.derived(_is_tame):
        steps = steps[:-1]
    return steps


def _is_tame(table: Table) -> bool:
    """Whether rounding is too small, in every column, for a scaler to change what counts in it.

    That fails for values that differ only in their last digits, or whose squares leave the range.
    """
    ordered = np.sort(table.x, axis=-2)
    size = np.fmax.reduce(np.abs(ordered), axis=-2, keepdims=True)
    if ((size > 1e100) | ((size > 0) & (size < 1e-100))).any():
        return False
    steps = np.diff(ordered, axis=-2)
    span = np.nansum(steps, axis=-2, keepdims=True)
    return not ((steps > 0) & ((steps < 1e-13 * size) | (span < 1e-6 * size))).any()


def narrowed(batch: Batch, width: int) -> Batch:
    return batch if width == batch.table.columns else with_x(batch, batch.table.x[..., :width])


def refit_at_widths(
    model: BatchedModel, kernels: Backend, batch: Batch, widths: Indices | None, posteriors: bool
) -> Outcome:
    """Refit the model on what `Steps.apply` has prepared."""
    if widths is None:
        return model.refit(kernels, batch, posteriors)

    def refit(part: Batch, width: int) -> Outcome:
        return model.refit(kernels, narrowed(part, width), posteriors)

    return refit_by_kind(kernels, batch, widths, refit, batch.table.columns + 1)
