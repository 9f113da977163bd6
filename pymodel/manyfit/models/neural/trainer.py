"""A batch of networks bound to the rows that they learn from: what every stage of a fit shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyfit.base.batch import Batch
from manyfit.models.neural.sampling import curvature_weights
from manyfit.models.neural.splits import split_roles, total_weight, training_weights
from manyfit_kernels import Backend
from manyfit_kernels.network import (
    MATRIX_FREE_SYSTEMS,
    Architecture,
    Role,
    Scaling,
    TrainedNetworks,
    Training,
    flatten,
)
from manyfit_kernels.shapes import Array

HELD_OUT_SHARE = 0.2  # for a stage that needs validation rows, when the fit has none
RESUMED_DAMPING = 0.01
LARGEST_COUNTED_ORDER = 1500  # of a matrix that is formed only to count the effective parameters

# About so many epochs of a solver do the work of one of Levenberg-Marquardt.
_PACES = {"lm": 1, "bayes": 1, "scg": 5, "momentum": 50}


@dataclass(frozen=True, eq=False)
class Trainer:
    """Runs the training kernel on one batch. A stage of a fit varies it with `replace`."""

    kernels: Backend
    batch: Batch
    architecture: Architecture
    targets: Array  # labels, or standardised values (B, n, outputs)
    roles: Array | None  # (B, n) each row's Role, or None if all rows train
    rows: Array  # (B,) total weight in training
    scaling: Scaling
    solver: str
    precision: str
    training: Training
    history: int  # epochs to record; only for a batch of one
    validates: bool  # whether `roles` sets validation rows aside
    count_parameters: bool = False
    system: str = "auto"  # as in the kernel, where "auto" takes exact steps
    pace: float = 1
    curvature_weights: Array | None = None  # (B, n), for truncated steps

    @property
    def counts_roughly(self) -> bool:
        """Whether the effective parameters are only estimated, and a noise variance rests on them.

        Such an estimate is too rough to divide a small sample's residuals by.
        """
        return self.system in MATRIX_FREE_SYSTEMS and self.architecture.is_squared

    def with_settings(self, **changes: Array) -> Self:
        """This trainer with some fields of its `training` changed."""
        return replace(self, training=self.training._replace(**changes))

    def with_gain(self, gain: Array) -> Self:
        """This trainer with each input times its `gain` (B, p). A low gain raises its penalties."""
        return replace(self, scaling=self.scaling._replace(gain=self.scaling.gain * gain))

    def with_validation(self) -> Self:
        """This trainer if it has validation rows; otherwise with some that never stop it early."""
        if self.validates:
            return self
        training = replace(self.batch, weights=training_weights(self.batch, self.roles))
        roles = split_roles(self.kernels, training, HELD_OUT_SHARE, 0, stratify=True)
        roles = roles if self.roles is None else roles + self.roles
        rows = self.kernels.compile(total_weight)(training_weights(self.batch, roles))
        trainer = replace(self, roles=roles, rows=rows, validates=True)
        return trainer.with_sample().with_settings(max_failures=0)

    def with_sample(self) -> Self:
        """This trainer with the curvature of truncated steps from a sample of its training rows."""
        if self.system != "truncated":
            return self
        x, weights = self.batch.table.x, training_weights(self.batch, self.roles)
        sample = curvature_weights(
            self.kernels, self.architecture, x, self.targets, weights, self.rows, self.scaling
        )
        return replace(self, curvature_weights=sample)

    def without_history(self) -> Self:
        return replace(self, history=0)

    def without_truncation(self) -> Self:
        """This trainer with exact steps in the place of truncated ones."""
        return replace(self, system="auto") if self.system == "truncated" else self

    def counting(self) -> Self:
        """This trainer, reporting the effective parameters too."""
        return replace(self, count_parameters=True)

    def near_a_minimum(self) -> Self:
        """This trainer for networks that are already trained, which need little damping."""
        return self.with_settings(damping=min(RESUMED_DAMPING, self.training.damping))

    def within(self, epochs: int) -> Self:
        """This trainer with a pace at which so many `paced` epochs fit into `max_epochs`."""
        return replace(self, pace=min(_PACES[self.solver], self.training.max_epochs / epochs))

    def paced(self, marquardt_epochs: int) -> int:
        """The length of a stage that would take Levenberg-Marquardt so many epochs."""
        return round(marquardt_epochs * self.pace)

    def train(self, start: Array, mask: Array | None = None, **changes: Array) -> TrainedNetworks:
        """Train from `start`, with `changes` to the fields of `training`."""
        trainer = self.with_settings(**changes)
        # Other solvers have no curvature. Exact steps report the count without being taken.
        if not (self.count_parameters and (self.solver != "lm" or self.counts_roughly)):
            return trainer._run(start, mask)
        trained = replace(trainer, count_parameters=False)._run(start, mask)
        residuals = self.batch.table.rows * self.architecture.residuals
        is_large = min(self.architecture.parameters, residuals) > LARGEST_COUNTED_ORDER
        system = "iterative" if is_large else "auto"
        counter = replace(trainer, solver="lm", system=system, history=0)
        counted = counter.with_settings(max_epochs=0)._run(trained.params, mask)
        return trained._replace(effective_parameters=counted.effective_parameters)

    def _run(self, start: Array, mask: Array | None) -> TrainedNetworks:
        trained = self.kernels.train_network(
            self.architecture,
            self.batch.table.x,
            self.targets,
            self.batch.weights,
            start.astype(np.float32 if self.precision == "float32" else np.float64),
            self.training,
            solver=self.solver,
            scaling=self.scaling,
            roles=self.roles,
            mask=mask,
            history=self.history,
            system=self.system,
            mixed=self.precision == "mixed",
            count_parameters=self.count_parameters,
            curvature_weights=self.curvature_weights if self.system == "truncated" else None,
        )
        if not self.history:
            return trained
        curves = np.asarray(trained.history)[:, : int(trained.epochs[0]) + 1]
        return trained._replace(history=curves.astype(np.float64))

    def resume(
        self,
        earlier: TrainedNetworks,
        mask: Array | None = None,
        epochs: int | None = None,
        **changes: Array,
    ) -> TrainedNetworks:
        """Train on from `earlier`, continuing its curves and its count towards `max_epochs`.

        `epochs` limits this stage alone.
        """
        done, limit = earlier.epochs, self.training.max_epochs
        budget = self.kernels.compile(_left)(done, limit, limit if epochs is None else epochs)
        later = self.train(earlier.params, mask, max_epochs=budget, **changes)
        if self.history:
            curves = np.concatenate([earlier.history[:, :-1], later.history], axis=1)
            later = later._replace(history=curves)
        return later._replace(epochs=done + later.epochs, best_epoch=done + later.best_epoch)

    def times_inputs(self, trained: TrainedNetworks, factors: Array) -> TrainedNetworks:
        """`trained` with the weights that leave each input multiplied by its factor, (B, p)."""
        multiply = self.kernels.compile(_times_inputs, "architecture")
        return trained._replace(params=multiply(self.architecture, trained.params, factors))

    def prune(self, trained: TrainedNetworks, threshold: Array) -> tuple[TrainedNetworks, Array]:
        """`trained` without its weights below `threshold` and its idle units, and the mask."""
        params, mask = self.kernels.prune_network(self.architecture, trained.params, threshold)
        return trained._replace(params=params), mask

    def pick(self, rivals: Sequence[TrainedNetworks], choice: Array) -> TrainedNetworks:
        """Replicate b of `rivals[choice[b]]`, for every b."""
        if self.history:  # only a single fit has curves, whose lengths may differ
            return rivals[int(choice[0])]
        if len(rivals) == 1:
            return rivals[0]
        return self.kernels.compile(_gather)(list(rivals), choice)

    def if_no_worse(
        self, trial: TrainedNetworks, current: TrainedNetworks
    ) -> tuple[TrainedNetworks, Array]:
        """`trial` where its objective is no higher, and where that is. A failed fit stays one."""
        is_better = trial.objective <= current.objective
        return self.pick([current, trial], is_better.astype(np.int32)), is_better

    def least(self, rivals: Sequence[TrainedNetworks], scores: Sequence[Array]) -> TrainedNetworks:
        """Each replicate's first rival of least score. NaN is the worst score."""
        return self.pick(rivals, self.kernels.compile(_first_least)(list(scores)))


def merit(trained: TrainedNetworks) -> Array:
    """What rival fits are compared by, (B,): the validation loss, or else the objective."""
    xp = trained.params.__array_namespace__()
    validation = trained.losses[:, int(Role.VALIDATION)]
    value = xp.where(xp.isnan(validation), trained.objective, validation)
    return xp.where(xp.isnan(value), xp.inf, value)


def _times_inputs(architecture: Architecture, params: Array, factors: Array) -> Array:
    xp = params.__array_namespace__()
    first, *later = architecture.layers(params)
    factors = xp.concatenate([factors, xp.ones_like(factors[:, :1])], axis=1)
    return flatten([first * factors[:, None, :], *later])


def _left(done: Array, limit: int, most: int) -> Array:
    return (limit - done).clip(0, most)


def _first_least(scores: list[Array]) -> Array:
    xp = scores[0].__array_namespace__()
    stacked = xp.stack(scores)
    return xp.argmin(xp.where(xp.isnan(stacked), xp.inf, stacked), axis=0)


def _gather(rivals: list[TrainedNetworks], choice: Array) -> TrainedNetworks:
    xp = choice.__array_namespace__()
    replicates = xp.arange(len(choice))
    return TrainedNetworks(*(xp.stack(f)[choice, replicates] for f in zip(*rivals, strict=True)))
