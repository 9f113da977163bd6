"""A batch of networks and the rows that they learn from: what every stage of training shares."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Batch
from manyfit.engine.inner import inner_ranks
from manyfit_kernels import Backend, Purpose
from manyfit_kernels.network import Architecture, Role, Scaling, TrainedNetworks, Training
from manyfit_kernels.shapes import Array


@dataclass(frozen=True, eq=False)
class Job:
    kernels: Backend
    batch: Batch
    architecture: Architecture
    targets: Array  # labels, or standardised values (B, n, outputs)
    roles: NDArray[np.uint8] | None
    rows: Array  # (B,) total weight in training
    scaling: Scaling
    solver: str
    precision: str
    training: Training
    history: int  # epochs to record; only for a batch of one
    count_parameters: bool = False
    iterative: bool = False

    def train(self, start: Array, mask: Array | None = None, **changes: Any) -> TrainedNetworks:
        trained: TrainedNetworks = self.kernels.train_network(
            self.architecture,
            self.batch.table.x,
            self.targets,
            self.batch.weights,
            start.astype(np.float32 if self.precision == "float32" else np.float64),
            self.training._replace(**changes),
            solver=self.solver,
            scaling=self.scaling,
            roles=self.roles,
            mask=mask,
            history=self.history,
            system="iterative" if self.iterative else "auto",
            mixed=self.precision == "mixed",
            count_parameters=self.count_parameters,
        )
        if not self.history:
            return trained
        curves = np.asarray(trained.history)[:, : int(trained.epochs[0]) + 1]
        return trained._replace(history=curves.astype(np.float64))

    def resume(
        self, earlier: TrainedNetworks, mask: Array | None = None, **changes: Any
    ) -> TrainedNetworks:
        """Train on from `earlier`, continuing its curves and its count towards `max_epochs`."""
        done = np.asarray(earlier.epochs)  # on the host, where arithmetic needs no compiling
        budget = (self.training.max_epochs - done).clip(0, changes.pop("max_epochs", None))
        later = self.train(earlier.params, mask, max_epochs=budget, **changes)
        if self.history:
            curves = np.concatenate([earlier.history[:, :-1], later.history], axis=1)
            later = later._replace(history=curves)
        return later._replace(
            epochs=done + np.asarray(later.epochs), best_epoch=done + np.asarray(later.best_epoch)
        )

    def with_validation(self, share: float) -> "Job":
        """This job if it has validation rows; otherwise with some that never stop it early."""
        roles = np.zeros(self.batch.weights.shape, np.uint8) if self.roles is None else self.roles
        if (roles == Role.VALIDATION).any():
            return self
        training = replace(self.batch, weights=training_weights(self.batch, self.roles))
        roles = np.maximum(roles, split_roles(self.kernels, training, share, 0, stratify=True))
        return replace(self, roles=roles, training=self.training._replace(max_failures=0))


def split_roles(
    kernels: Backend, batch: Batch, validation: float, test: float, *, stratify: bool
) -> NDArray[np.uint8]:
    """Each row's Role, (B, n). Copies of a row share a role, and some row always trains."""
    ranks = inner_ranks(kernels, batch, Purpose.VALIDATION, stratify=stratify)
    units = np.maximum(ranks.max(axis=1, keepdims=True) + 1, 1)
    tested, validated = (np.floor(share * units + 0.5).astype(int) for share in (test, validation))
    held = np.minimum(tested + validated, units - 1)
    is_held, place = _spread(ranks, held, units)
    is_tested, _ = _spread(place, np.minimum(tested, held), np.maximum(held, 1))
    roles = np.where(is_tested, Role.TEST, Role.VALIDATION) * (is_held & (ranks >= 0))
    return np.asarray(roles, np.uint8)


def _spread(places: Array, count: Array, total: Array) -> tuple[Array, Array]:
    """Pick `count` evenly spaced places of `total`: which are picked, and how many came before."""
    before, after = ((at * count + total // 2) // total for at in (places, places + 1))
    return after > before, before


def training_weights(batch: Batch, roles: NDArray[np.uint8] | None) -> Array:
    return batch.weights if roles is None else batch.weights * (roles == Role.TRAINING)


def merit(trained: TrainedNetworks) -> Array:
    """What rival fits are compared by, (B,): the validation loss, or else the objective."""
    xp = trained.params.__array_namespace__()
    validation = trained.losses[:, Role.VALIDATION]
    value = xp.where(xp.isnan(validation), trained.objective, validation)
    return xp.where(xp.isnan(value), xp.inf, value)


def pick(rivals: list[TrainedNetworks], choice: Array) -> TrainedNetworks:
    """Replicate b of `rivals[choice[b]]`, for every b."""
    if len(choice) == 1:  # only a single fit has curves, whose lengths may differ
        return rivals[int(choice[0])]
    xp = choice.__array_namespace__()
    replicates = xp.arange(len(choice))
    return TrainedNetworks(*(xp.stack(f)[choice, replicates] for f in zip(*rivals, strict=True)))
