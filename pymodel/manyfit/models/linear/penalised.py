"""What logistic and linear regression share: the penalty, its choice and its limits."""

from typing import ClassVar

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Effort, Table, ratio_or_zero
from manyfit.base.validation import check_number
from manyfit.models.discriminant.span import span_effort
from manyfit.models.linear.base import LinearModel, linear_predictors
from manyfit.models.linear.folds import FOLDS, held_out_predictions, least_loss
from manyfit.models.linear.paths import LinearFits, fit_each, fit_grid, fit_path, works_in_span
from manyfit_kernels import Backend, Status
from manyfit_kernels.linear import outputs_for
from manyfit_kernels.shapes import Array

MOST_COEFFICIENTS = 16_384  # in Newton's matrix, which with its factor then takes 4 GiB
_LASSO_STEPS, _LOGISTIC_RIDGE_STEPS, _LINEAR_RIDGE_STEPS = 20, 8, 16
_TUNING_TOLERANCE = 1e-5  # Choosing among penalties needs fewer digits than reporting a fit.
_MOST_LOG_LOSS = 30.0  # for one row, such as the only one of its class


class PenalisedModel(LinearModel):
    batched_settings: ClassVar[tuple[str, ...]] = ("penalty",)
    _named_penalties: ClassVar[tuple[str, ...]] = ("auto",)
    penalty: float | str
    l1_ratio: float

    @property
    def _lasso_share(self) -> float:
        return 0.0 if self.penalty in (0, "firth") else float(self.l1_ratio)

    def ignores_units(self) -> bool:
        return True

    def _order(self, table: Table) -> int:
        """The number of coefficients in Newton's matrix."""
        width = min(table.columns, table.rows * (2 if self._lasso_share else 1)) + 1
        return outputs_for(table.n_classes) * width

    def check_settings(self, table: Table) -> None:
        super().check_settings(table)
        if not isinstance(self.penalty, str):
            check_number("penalty", self.penalty, 0)
        elif self.penalty not in self._named_penalties:
            raise ValueError(
                f"unknown penalty {self.penalty!r}; give its strength as a number of at least 0, "
                f"or {' or '.join(map(repr, self._named_penalties))}, and its kind by l1_ratio"
            )
        check_number("l1_ratio", self.l1_ratio, 0, 1)
        if not self._lasso_share and self._order(table) > MOST_COEFFICIENTS:
            raise ValueError(
                f"one fit would solve for {self._order(table):,} coefficients, and the limit is "
                f"{MOST_COEFFICIENTS:,}; select fewer columns, or use the lasso (l1_ratio=1)"
            )

    def effort(self, table: Table) -> Effort:
        n, order, outputs = table.rows, self._order(table), outputs_for(table.n_classes)
        cells = outputs * (n + table.columns)
        passes = (12 if table.n_classes else 1) * outputs * n * (2 * table.columns + 40)
        one = Effort(passes + n * order**2 + order**3 / 3, 16.0 * cells)
        if works_in_span(table, self._lasso_share):
            one += span_effort(table)
        if self.penalty == "firth":
            return Effort(30 * one.flops, 32.0 * (n + order) * order)
        if self.penalty != "auto":
            return one
        steps = self._steps(table)
        return Effort(one.flops * FOLDS * steps / 2, one.bytes + 40.0 * steps * cells)

    def _steps(self, table: Table) -> int:
        ridge_steps = _LOGISTIC_RIDGE_STEPS if table.n_classes else _LINEAR_RIDGE_STEPS
        return _LASSO_STEPS if self._lasso_share else ridge_steps

    def _fit_under(self, kernels: Backend, batch: Batch, penalty: Array) -> LinearFits:
        return fit_each(kernels, batch, penalty, self._lasso_share)

    def fit_batch(self, kernels: Backend, batch: Batch) -> LinearFits:
        if "penalty" in batch.settings:
            lasso_share = float(self.l1_ratio) if batch.settings["penalty"].any() else 0.0
            return fit_grid(kernels, batch, lasso_share)
        if self.penalty == "auto":
            return fit_each(kernels, batch, self._choose(kernels, batch), self._lasso_share)
        return self._fit_under(kernels, batch, self.setting(batch, "penalty"))

    def _choose(self, kernels: Backend, batch: Batch) -> Array:
        """Each replicate's penalty of least cross-validated deviance, (B,)."""
        table, share = batch.table, self._lasso_share
        gain = None
        if table.classes is None:
            gain = kernels.column_scaling(table.y[..., None], batch.weights).gain[:, 0]
        candidates = kernels.compile(_candidates, "columns", "steps", "l1_ratio")(
            batch.weights, gain, table.columns, self._steps(table), share
        )

        def predict(training: Batch) -> Array:
            path = fit_path(kernels, training, candidates, share, _TUNING_TOLERANCE)
            return kernels.compile(_along_path)(path.coef, path.intercept, table.x)

        eta = held_out_predictions(kernels, batch, predict)
        return kernels.compile(_best)(candidates, eta, table.y, batch.weights)

    @property
    def penalty_(self) -> float:
        """The penalty that was given or chosen, or the ridge that took the place of 0."""
        return float(self._fitted().penalty[0])

    @property
    def regularised_(self) -> bool:
        """Whether there was no single finite fit without a penalty, so that one was picked."""
        return bool(self._fitted().status[0] & Status.REGULARISED)


def _candidates(
    weights: Array, target_gain: Array | None, columns: int, steps: int, l1_ratio: float
) -> Array:
    """Penalties (B, steps), evenly spaced in the logarithm from nearly the null model downward.

    `target_gain` is 1 / sd of a regressor's targets, and None for a classifier.
    """
    xp, is_logistic = namespace(weights), target_gain is None
    rows = xp.clip(weights.sum(axis=1, dtype=xp.float64), 1, 1e300)[:, None]
    rows = xp.where(xp.isnan(rows), 1.0, rows)
    top = (3 if is_logistic else 100) * xp.maximum(columns / rows, 1)
    bottom = 0.03 / rows if is_logistic else 1e-4 / rows
    if l1_ratio:
        # No slope of the loss is steeper than the targets' standard deviation.
        steepest = 0.5 if is_logistic else 1.0
        top = xp.minimum(top, steepest / l1_ratio)
        bottom = steepest * xp.where(columns >= rows, 1e-2, 1e-3 if is_logistic else 1e-4)
    penalties = top * (bottom / top) ** xp.linspace(0, 1, steps)
    if target_gain is None:
        return penalties
    return penalties * xp.where(target_gain > 0, ratio_or_zero(1.0, target_gain), 1.0)[:, None]


def _along_path(coef: Array, intercept: Array, x: Array) -> Array:
    size = len(coef)
    flat = linear_predictors(coef.reshape(size, -1, coef.shape[-1]), intercept.reshape(size, -1), x)
    return flat.reshape(*intercept.shape, -1)


def row_deviances(eta: Array, y: Array) -> Array:
    """Half the deviance (B, L, n) of predictors (B, L, C, n) at classes or targets y."""
    xp, y = namespace(eta), y[..., None, :]
    if y.dtype.kind == "f":
        return (eta[:, :, 0] - y) ** 2 / 2
    if eta.shape[2] == 1:
        against = eta[:, :, 0] * (1 - 2 * y)
        return xp.maximum(against, 0) + xp.log1p(xp.exp(-xp.abs(against)))
    below = eta - eta.max(axis=2, keepdims=True)
    own = (below * (y[..., None, :] == np.arange(eta.shape[2])[:, None])).sum(axis=2)
    return xp.log(xp.exp(below).sum(axis=2)) - own


def _best(candidates: Array, eta: Array, y: Array, weights: Array) -> Array:
    xp, losses = namespace(eta), row_deviances(eta, y)
    losses = losses if y.dtype.kind == "f" else xp.minimum(losses, _MOST_LOG_LOSS)
    return xp.take_along_axis(candidates, least_loss(losses, weights)[:, None], axis=1)[:, 0]
