"""What logistic and linear regression share: the penalty, its choice and its limits."""

from typing import ClassVar

import numpy as np

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Effort, Floats, Indices, Table, ratio_or_zero, take_replicates
from manyfit.base.validation import check_number
from manyfit.models.discriminant.span import span_effort
from manyfit.models.linear.base import LinearModel
from manyfit.models.linear.folds import FOLDS, folds_at_once, held_out_losses, least_loss
from manyfit.models.linear.paths import LinearFits, fit_each, fit_grid, fit_path
from manyfit.models.linear.stand_ins import StandIns, shifted_targets, suits_stand_ins
from manyfit.models.row_products import row_shares
from manyfit.models.shifted import Shifted
from manyfit_kernels import Backend, Status
from manyfit_kernels.linear import TOLERANCE, outputs_for
from manyfit_kernels.shapes import Array

MOST_COEFFICIENTS = 16_384  # in Newton's matrix, which with its factor then takes 4 GiB
_LASSO_STEPS, _LOGISTIC_RIDGE_STEPS, _LINEAR_RIDGE_STEPS = 20, 8, 16
_TUNING_TOLERANCE = 1e-5  # Choosing among penalties needs fewer digits than reporting a fit.
_TIED_LOSS = 2e-5  # Of penalties whose mean log loss is this near the least, the strongest wins.
_LEAST_DOUBT, _DOUBTFUL_SHARE = 1e-6, 0.01
_TALL = 60  # rows for each column, from which stand-ins save time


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
                f"unknown penalty {self.penalty!r}; penalty is the strength, so give a number of "
                f"at least 0, or {' or '.join(map(repr, self._named_penalties))}. For the kind, "
                "give l1_ratio: 0 for ridge, or 1 for the lasso"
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
        if table.columns > n and not self._lasso_share:
            one += span_effort(table)
        if self.penalty == "firth":
            return Effort(30 * one.flops, 32.0 * (n + order) * order)
        if self.penalty != "auto":
            return one
        steps = self._steps(table)
        # Each penalty costs a few passes, and only a lasso keeps forming new matrices.
        flops = FOLDS * steps / 2 * (one.flops if self._lasso_share else passes) + 2 * one.flops
        return Effort(flops, one.bytes + 40.0 * steps * cells)

    def _steps(self, table: Table) -> int:
        ridge_steps = _LOGISTIC_RIDGE_STEPS if table.n_classes else _LINEAR_RIDGE_STEPS
        return _LASSO_STEPS if self._lasso_share else ridge_steps

    def _fit_under(
        self, kernels: Backend, batch: Batch, penalty: Array, tolerance: float
    ) -> LinearFits:
        return fit_each(kernels, batch, penalty, self._lasso_share, tolerance)

    def fit_batch(self, kernels: Backend, batch: Batch, tolerance: float = TOLERANCE) -> LinearFits:
        if "penalty" in batch.settings:
            lasso_share = float(self.l1_ratio) if batch.settings["penalty"].any() else 0.0
            return fit_grid(kernels, batch, lasso_share, tolerance)
        if self.penalty == "auto":
            return self._fit_under(kernels, batch, self._choose(kernels, batch), tolerance)
        return self._fit_under(kernels, batch, self.setting(batch, "penalty"), tolerance)

    def _choose(self, kernels: Backend, batch: Batch) -> Array:
        """Each replicate's penalty of least cross-validated deviance, (B,)."""
        table, share = batch.table, self._lasso_share
        targets = table.derived(shifted_targets) if table.classes is None else None
        candidates = kernels.compile(_candidates, "columns", "steps", "l1_ratio")(
            batch.weights, targets, table.columns, self._steps(table), share
        )

        losses = self._held_out_losses(kernels, batch, candidates, _TUNING_TOLERANCE)
        # The C kernel's last digits depend on the rest of the batch, and a choice must not.
        is_rough = table.n_classes and not (share or kernels.compiles)
        if is_rough and len(close := _close_calls(losses, batch.weights)):
            again = take_replicates(batch, close)
            losses[close] = self._held_out_losses(kernels, again, candidates[close], TOLERANCE)
        tied_loss = _TIED_LOSS if table.n_classes else 0.0
        return kernels.compile(_best)(candidates, losses, batch.weights, tied_loss)

    def _held_out_losses(
        self, kernels: Backend, batch: Batch, candidates: Array, tolerance: float
    ) -> Array:
        table, copies = batch.table, folds_at_once(kernels, batch.table)
        penalties = candidates if copies == 1 else candidates.repeat(copies, axis=0)

        def score(training: Batch, tested: Array) -> Array:
            path = fit_path(kernels, training, penalties, self._lasso_share, tolerance)
            return kernels.linear_losses(table.x, table.y, tested, table.n_classes, *path[:2])

        def score_stand_ins(few: StandIns) -> Array:
            x, y, each = few.x, few.y[..., 0], candidates.repeat(FOLDS, axis=0)
            path = kernels.fit_linear(
                x, y, few.trained, 0, each, self._lasso_share, tolerance=tolerance
            )
            return kernels.linear_losses(x, y, few.tested, 0, *path[:2])

        is_tall = table.classes is None and suits_stand_ins(kernels, table, _TALL)
        return held_out_losses(kernels, batch, score, score_stand_ins if is_tall else None)

    @property
    def penalty_(self) -> float:
        """The penalty that was given or chosen, or the ridge that took the place of 0."""
        return float(self._fitted().penalty[0])

    @property
    def regularised_(self) -> bool:
        """Whether there was no single finite fit without a penalty, so that one was picked."""
        return bool(self._fitted().status[0] & Status.REGULARISED)


def _candidates(
    weights: Array, targets: Shifted | None, columns: int, steps: int, l1_ratio: float
) -> Array:
    """Penalties (B, steps), evenly spaced in the logarithm from nearly the null model downward.

    `targets` are a regressor's, and None for a classifier.
    """
    xp, is_logistic = namespace(weights), targets is None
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
    if targets is None:
        return penalties
    gain = targets.moments(row_shares(weights))[1][:, 0]
    return penalties * xp.where(gain > 0, ratio_or_zero(1.0, gain), 1.0)


def _close_calls(losses: Floats, weights: Array) -> Indices:
    """The replicates whose choice could change if their fits had more digits.

    Each fit starts from the one before, so its error is a small share of the change from there.
    """
    rows = weights.sum(axis=1, keepdims=True, dtype=np.float64)
    change = np.abs(np.diff(losses, prepend=losses[:, :1]))
    doubt = _LEAST_DOUBT * rows + _DOUBTFUL_SHARE * change
    low, high = losses - doubt, losses + doubt
    may_tie = low <= high.min(axis=1, keepdims=True) + _TIED_LOSS * rows
    # Only a rival can keep the first that may tie from being chosen.
    first = np.arange(losses.shape[1]) == may_tie.argmax(axis=1)[:, None]
    rival = np.where(first, np.inf, low).min(axis=1)
    return np.flatnonzero(high[first] > rival + _TIED_LOSS * rows[:, 0])


def _best(candidates: Array, losses: Array, weights: Array, tied_loss: float) -> Array:
    xp = namespace(losses)
    slack = tied_loss * weights.sum(axis=1, keepdims=True, dtype=xp.float64)
    return xp.take_along_axis(candidates, least_loss(losses, slack)[:, None], axis=1)[:, 0]
