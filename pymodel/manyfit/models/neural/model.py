"""What the network classifier and regressor share: their settings, and fitting a batch."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from manyfit.base.batch import Batch, Effort, Table
from manyfit.base.estimators import BatchedModel
from manyfit.base.validation import check_number, check_option
from manyfit.engine.batches import kinds_present
from manyfit.models.neural import defaults
from manyfit.models.neural.evidence import RULES, train_by_evidence
from manyfit.models.neural.growth import grow
from manyfit.models.neural.sparse import train_sparse
from manyfit.models.neural.splits import split_roles, total_weight, training_weights
from manyfit.models.neural.starts import INITS, starting_weights
from manyfit.models.neural.strength import INNER_FOLDS, PRICES
from manyfit.models.neural.trainer import Trainer, merit
from manyfit.models.neural.weights import in_user_units, merge_networks, used_inputs
from manyfit_kernels import Backend, Status, network
from manyfit_kernels.network import Architecture, Role, Scaling, Stop, TrainedNetworks, Training
from manyfit_kernels.shapes import Array

Hidden = int | Sequence[int]  # the units of one hidden layer, or of each

MAX_EPOCHS = 1_000_000
MAX_WEIGHTS = 50_000_000  # over all the starts: training keeps a dozen copies of each
MAX_WEIGHTS_IF_ITERATIVE = 8_000_000


class NetworkFits(NamedTuple):
    """B fitted networks. The fields after `params` are those of `TrainedNetworks`."""

    centre: Array  # (B, p) the inputs are (x - centre) * gain
    gain: Array  # (B, p)
    output_shift: Array  # (B, K) log training class shares, or the targets' means
    output_scale: Array  # (B, K) ones, or the targets' standard deviations
    params: Array  # (B, networks averaged, P)
    status: Array
    stop: Array
    epochs: Array
    best_epoch: Array
    losses: Array
    objective: Array
    decay: Array
    elimination: Array
    elimination_scale: Array
    effective_parameters: Array
    history: Array  # recorded only in a batch of one


class _LeadingSettings(BatchedModel):
    """Each estimator declares these again as fields, in the order of its own signature."""

    hidden: Hidden
    solver: str
    decay: float | str
    validation: float
    max_epochs: int
    elimination: float | str | None


@dataclass(eq=False, repr=False)
class NeuralModel(_LeadingSettings):
    """Holds the keyword-only settings, which `NeuralClassifier` describes."""

    batched_settings = ("decay", "elimination")

    _: KW_ONLY
    activation: str = "tanh"
    starts: int = 1
    combine: str = "best"
    init: str = "nguyen_widrow"
    grow: bool = False
    scaling: str = "standard"
    test: float = 0.0
    stratify: bool = True
    max_failures: int = 6
    tolerance: float | str = "auto"
    damping: tuple[float, float, float] | str = "auto"
    learning_rate: float = 0.5
    momentum: float = 0.9
    elimination_scale: float = 0.1
    adaptation: float = 10.0
    precision: str = "float64"
    step: str = "auto"

    @abstractmethod
    def read_table(self, X: ArrayLike, y: ArrayLike) -> Table:
        """Check the data as `fit` does, and record its columns."""

    @abstractmethod
    def last_layer(self, targets: int) -> tuple[int, str]:
        """The number and kind of the outputs for so many classes or target columns."""

    @abstractmethod
    def target_count(self, table: Table) -> int:
        """The table's classes or target columns."""

    @abstractmethod
    def targets(self, kernels: Backend, batch: Batch, weights: Array) -> tuple[Array, Array, Array]:
        """What the kernel trains on, and the fits' `output_shift` and `output_scale`."""

    def architecture(self, columns: int, targets: int) -> Architecture:
        outputs, kind = self.last_layer(targets)
        return Architecture((columns, *_hidden_sizes(self.hidden), outputs), self.activation, kind)

    def check_settings(self, table: Table) -> None:
        self._check_options()
        architecture = self.architecture(table.columns, self.target_count(table))
        network.check_architecture(architecture)
        is_rough = self.step == "iterative" or (
            self.step == "truncated" and architecture.is_squared
        )
        if self.solver == "bayes" and is_rough:
            raise ValueError(
                f'solver="bayes" needs exact steps here; with step="{self.step}", use solver="lm"'
            )
        system, _ = self._systems(architecture, eliminates=bool(self.elimination))
        network.system_order(architecture, table.rows, self.solver, system)
        most = MAX_WEIGHTS_IF_ITERATIVE if self.step == "iterative" else MAX_WEIGHTS
        if (count := architecture.parameters * self.starts) > most:
            raise ValueError(
                f"the networks of all starts have {count:,} weights, and the limit is {most:,}; "
                "use fewer hidden units or starts"
            )
        network.check_training(self._training(), 1)

    def _check_options(self) -> None:
        check_option("solver", self.solver, network.SOLVERS)
        check_option("combine", self.combine, ("best", "average"))
        check_option("init", self.init, INITS)
        check_option("scaling", self.scaling, network.SCALINGS)
        check_option("precision", self.precision, ("float64", "mixed", "float32"))
        check_option("step", self.step, ("auto", "exact", *network.MATRIX_FREE_SYSTEMS))
        for name in ("grow", "stratify"):
            check_option(name, getattr(self, name), (False, True, np.False_, np.True_))
        for name in ("validation", "test", "momentum"):
            check_number(name, getattr(self, name), 0, 1)
        if self.validation + self.test >= 1:
            raise ValueError("validation and test together leave no rows to train on")
        for name in ("learning_rate", "elimination_scale", "adaptation"):
            check_number(name, getattr(self, name), 0)
        check_number("starts", self.starts, 1, 1000, whole=True)
        check_number("max_epochs", self.max_epochs, 0, MAX_EPOCHS, whole=True)
        check_number("max_failures", self.max_failures, 0, MAX_EPOCHS, whole=True)
        _check_strength("decay", self.decay, tuple(RULES))
        _check_strength("tolerance", self.tolerance, ("auto",))
        _check_strength("elimination", self.elimination, (None, "auto", "adaptive"))
        if self.elimination and self.solver == "bayes":
            raise ValueError('solver="bayes" sets its own penalty; for elimination use solver="lm"')
        if not (isinstance(self.damping, str) and self.damping == "auto"):
            if np.shape(self.damping) != (3,):
                raise ValueError('damping must be "auto" or (start, decrease, increase)')
            for value in self.damping:
                check_number("damping", value, 0)

    def effort(self, table: Table) -> Effort:
        architecture = self.architecture(table.columns, self.target_count(table))
        rows, weights = table.rows, architecture.parameters
        flops = 1000.0 * rows * weights if self.solver == "scg" else 6000.0 * rows * weights
        flops *= min(1, self.max_epochs / (100 if self.solver == "scg" else 1000))
        system, optional = self._systems(architecture, eliminates=bool(self.elimination))
        if optional and defaults.worth_iterating(architecture, optional, rows):
            system = optional
        if system in network.MATRIX_FREE_SYSTEMS:
            # Truncated steps take about a third of this. The command line sizes its bootstrap by
            # the count, and a shorter wait is worth more there than further samples.
            flops = min(self.max_epochs, 40) * 150.0 * rows * weights
        elif self.solver in network.MARQUARDT_SOLVERS:
            order = min(weights, rows * architecture.residuals)
            forming = rows * weights**2 / 2 if order == weights else 30.0 * order**2
            flops = min(self.max_epochs, 30) * (forming + order**3 / 2 + 20.0 * rows * weights)
        repeats = self.starts * (4 if self.grow else 1) * (2 if self.elimination else 1)
        values = rows * (sum(architecture.sizes) + 4 * architecture.sizes[-1])
        values += (12 if self.elimination else 6) * weights * self.starts
        if self.elimination == "auto":
            repeats += INNER_FOLDS * len(PRICES)
            values *= INNER_FOLDS
        return Effort(max(flops * repeats, rows * weights), 8.0 * values)

    def _systems(self, architecture: Architecture, *, eliminates: bool) -> tuple[str, str | None]:
        """The kernel's `system`, and any that a fit takes instead where `worth_iterating` holds.

        The kernel's "auto" takes exact steps.
        """
        if self.solver not in network.MARQUARDT_SOLVERS or self.step == "exact":
            return "auto", None
        if self.step != "auto":
            return self.step, None
        system, optional = defaults.systems(architecture, self.solver)
        return system, None if eliminates and optional == "iterative" else optional

    def _training(self) -> Training:
        """The kernel's settings, but for the penalties."""
        training = defaults.solver_settings(self.solver, self.activation)._replace(
            max_epochs=self.max_epochs,
            max_failures=self.max_failures,
            learning_rate=self.learning_rate,
            momentum=self.momentum,
            elimination_scale=self.elimination_scale,
        )
        if not isinstance(self.damping, str):
            names = ("damping", "damping_decrease", "damping_increase")
            training = training._replace(**dict(zip(names, self.damping, strict=True)))
        if not isinstance(self.tolerance, str):
            return training._replace(tolerance=self.tolerance)
        return training

    def fit_batch(self, kernels: Backend, batch: Batch) -> NetworkFits:
        table, roles = batch.table, None
        if self.validation or self.test:
            roles = split_roles(kernels, batch, self.validation, self.test, stratify=self.stratify)
        weights = training_weights(batch, roles)
        targets, shift, scale = self.targets(kernels, batch, weights)
        architecture = self.architecture(table.columns, self.target_count(table))
        eliminates = "elimination" in batch.settings or bool(self.elimination)
        system, optional = self._systems(architecture, eliminates=eliminates)
        trainer = Trainer(
            kernels,
            batch,
            architecture,
            targets,
            roles,
            kernels.compile(total_weight)(weights),
            kernels.column_scaling(table.x, weights, self.scaling),
            self.solver,
            self.precision,
            self._training(),
            history=self.max_epochs + 1 if batch.size == 1 else 0,
            validates=self.validation > 0,
            system=system,
        )
        starts = starting_weights(trainer, self.init, self.starts)
        train = self._train_sparse if eliminates else self._train_dense
        rivals = _by_each_system(partial(train, starts=starts), trainer, optional)
        return NetworkFits(*trainer.scaling, shift, scale, *self._combine(trainer, rivals))

    def _train_sparse(self, trainer: Trainer, starts: list[Array]) -> list[TrainedNetworks]:
        strength, decay = (self.setting(trainer.batch, name) for name in ("elimination", "decay"))
        return train_sparse(
            trainer, starts, strength, decay, adaptation=self.adaptation, grows=self.grow
        )

    def _train_dense(self, trainer: Trainer, starts: list[Array]) -> list[TrainedNetworks]:
        return [self._train_from(trainer, start) for start in starts]

    def _train_from(self, trainer: Trainer, start: Array) -> TrainedNetworks:
        architecture, decay = trainer.architecture, self.setting(trainer.batch, "decay")
        if trainer.system == "truncated" and isinstance(self.tolerance, str):
            # Short steps gain little each, so the looser tolerance for ReLU would stop too soon.
            tolerance = defaults.SOLVER_SETTINGS[self.solver].tolerance
            trainer = trainer.with_settings(tolerance=tolerance)
        if isinstance(decay, str):
            stops_early = self.validation and self.max_failures
            countable = architecture.output != "tanh" and not trainer.counts_roughly
            if self.solver == "lm" and countable and not stops_early and not self.grow:
                return train_by_evidence(trainer, start, RULES[decay])
            decay = defaults.fixed_decay(architecture, trainer.rows)
        trainer = trainer.with_settings(decay=decay)
        return grow(trainer, start)[0] if self.grow else trainer.train(start)

    def _combine(self, trainer: Trainer, rivals: list[TrainedNetworks]) -> TrainedNetworks:
        """The best start's record, with the parameters of every network that is to be averaged."""
        best, xp = rivals[0], trainer.kernels.xp
        if len(rivals) > 1:
            best = trainer.least(rivals, [merit(one) for one in rivals])
        members = rivals if self.combine == "average" else [best]
        status = best.status
        for member in members:
            status = status | member.status
        params = xp.stack([member.params for member in members], axis=1)
        return best._replace(params=params.astype(np.float64), status=status)

    def last_sums(self, kernels: Backend, fits: NetworkFits, x: Array) -> Array:
        """The last layer's sums at x, (B, m, outputs), averaged over each fit's networks."""
        architecture = self.architecture(fits.centre.shape[1], fits.output_shift.shape[1])
        scaling, members = Scaling(fits.centre, fits.gain), fits.params.shape[1]
        total = kernels.network_outputs(architecture, fits.params[:, 0], x, scaling, raw=True)
        for s in range(1, members):
            total += kernels.network_outputs(architecture, fits.params[:, s], x, scaling, raw=True)
        return total / members if members > 1 else total

    def surviving_inputs(self, fits: NetworkFits) -> Array:
        """Whether any weight leaves each input, (B, p)."""
        architecture = self.architecture(fits.centre.shape[1], fits.output_shift.shape[1])
        return used_inputs(architecture, fits.params).any(axis=1) & (fits.gain != 0)

    def failure_cause(self, status: int, batch: Batch) -> str:
        if self.solver == "momentum" and status & Status.NONFINITE:
            return f"back-propagation diverged; lower learning_rate from {self.learning_rate}"
        return super().failure_cause(status, batch)

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        fits: NetworkFits = self.fits_
        architecture = self.architecture(batch.table.columns, self.target_count(batch.table))
        layers = merge_networks(architecture.layers(fits.params[0]))
        self.coefs_, self.intercepts_ = in_user_units(layers, fits.centre[0], fits.gain[0])
        self.surviving_inputs_ = self.surviving_inputs(fits)[0]
        self.surviving_units_ = tuple(int(w.any(axis=1).sum()) for w in self.coefs_[1:])
        self.sparsity_ = float(np.mean(fits.params[0][:, architecture.is_weight()] == 0))
        self.n_epochs_, self.best_epoch_ = int(fits.epochs[0]), int(fits.best_epoch[0])
        self.stop_reason_ = Stop(fits.stop[0]).name.lower()
        seen = [role for role in Role if not math.isnan(fits.losses[0, role])]
        self.losses_ = {role.name.lower(): float(fits.losses[0, role]) for role in seen}
        self.curves_ = {role.name.lower(): fits.history[0, :, role] for role in seen}
        self.decay_, self.elimination_ = float(fits.decay[0]), float(fits.elimination[0])
        self.effective_parameters_ = float(fits.effective_parameters[0])
        if fits.status[0] & Status.UNCONVERGED:
            message = f"training stopped at max_epochs={self.max_epochs}, before it converged"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)


def _by_each_system(
    train: Callable[[Trainer], list[TrainedNetworks]], trainer: Trainer, optional: str | None
) -> list[TrainedNetworks]:
    """No fit may depend on its neighbours, so a batch that is divided trains both ways."""
    if optional is None:
        return train(trainer.with_sample())
    # Which way to compile for is the one thing that the host has to learn from the device.
    iterates = defaults.worth_iterating(trainer.architecture, optional, trainer.rows)
    kinds = kinds_present(iterates, 2)
    trainers = (replace(trainer, system=optional) if kind else trainer for kind in kinds)
    ways = [train(own.with_sample()) for own in trainers]
    choice = iterates * (len(ways) - 1)
    return [trainer.pick(of_start, choice) for of_start in zip(*ways, strict=True)]


def _hidden_sizes(hidden: object) -> tuple[int, ...]:
    sizes = tuple(hidden) if isinstance(hidden, tuple | list | np.ndarray) else (hidden,)
    whole = all(isinstance(size, Integral) and not isinstance(size, bool) for size in sizes)
    if not (sizes and whole and min(sizes) >= 1):
        raise ValueError(
            f"hidden must be a positive number of units, or one for each layer, not {hidden!r}"
        )
    return tuple(map(int, sizes))


def _check_strength(name: str, value: object, options: tuple[str | None, ...]) -> None:
    if value is None or isinstance(value, str):
        check_option(name, value, options)
    else:
        check_number(name, value, 0)
