"""The hybrid of Khashei, Hamadani and Bijari (2012): a network given a regression score as well."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from manyfit.base.batch import (
    Batch,
    Effort,
    Floats,
    Table,
    class_totals,
    ratio_or_zero,
    take_replicates,
)
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier, to_host
from manyfit.base.text import listed
from manyfit.base.validation import Seed, check_number, check_option
from manyfit.engine.units import units_of
from manyfit.models.discriminant.fits import MOST_MATRIX_BYTES, matrix_effort
from manyfit.models.discriminant.regression import fit_regression
from manyfit.models.discriminant.scatter import times_rows
from manyfit.models.neural import NeuralClassifier
from manyfit.models.neural.model import Hidden, NetworkFits
from manyfit.models.schemes import SCHEMES, Sides, choose_sides, combine, count_models
from manyfit_kernels import Backend, Status
from manyfit_kernels.shapes import Array

_NETWORK_SETTINGS = ("hidden", "solver", "loss", "decay", "validation", "max_epochs", "elimination")
_CERTAIN = 1e4  # the log odds of a model that has rows on one side only
_TWO_CLASSES = np.arange(2)


class HybridFits(NamedTuple):
    """B replicates of S two-class models. What is (B S, ...) holds each replicate's in turn."""

    totals: Floats  # (B, K)
    sides: Sides
    coef: Floats  # (B S, p) of the regression score, which is fitted to -1 and 1
    intercept: Floats  # (B S,)
    networks: NetworkFits  # (B S, ...)
    status: NDArray[np.int32]
    # The activation, unless `network` names one. A saved model without this field has tanh units.
    usual_activation: str = "tanh"


@dataclass(eq=False, repr=False)
class HybridClassifier(BatchedClassifier):
    """Regresses the class on the columns, and trains a network on the columns and that score.

    More than two classes take several such models, each with its own regression.

    Parameters
    ----------
    hidden, solver, loss, decay, validation, max_epochs, elimination, random_state, backend
        As for NeuralClassifier.
    scheme : "one_vs_all", "one_vs_one" or "one_vs_rest"
        Each class against all others; a vote among all pairs; or a cascade that separates one
        class, removes it, and goes on.
    order : None or list of classes
        The turns in the cascade; by default, the largest class first.
    shrinkage : "auto" or number
        The regression's, from 0 (least squares) to 1. "auto" is near 0 for many more rows than
        columns, and keeps the score of a wide table from repeating the labels.
    network : None or dict
        Further settings for NeuralClassifier.
    priors, costs, reject
        As for LinearDiscriminant.
    """

    batched_settings = NeuralClassifier.batched_settings

    hidden: Hidden = NeuralClassifier.hidden
    solver: str = NeuralClassifier.solver
    loss: str = NeuralClassifier.loss
    decay: float | str = NeuralClassifier.decay
    validation: float = NeuralClassifier.validation
    max_epochs: int = NeuralClassifier.max_epochs
    elimination: float | str | None = NeuralClassifier.elimination
    random_state: Seed = None
    backend: str = "auto"
    _: KW_ONLY
    scheme: str = "one_vs_all"
    order: ArrayLike | None = None
    shrinkage: float | str = "auto"
    network: Mapping[str, Any] | None = None
    priors: Priors = None
    costs: Costs = None
    reject: float | None = None

    def _network(self, usual_activation: str = NeuralClassifier.activation) -> NeuralClassifier:
        settings = {name: getattr(self, name) for name in _NETWORK_SETTINGS}
        model = NeuralClassifier(activation=usual_activation, **settings)
        if self.network is None:
            return model
        further = sorted(model.get_params().keys() - self.get_params().keys())
        if not isinstance(self.network, Mapping) or not self.network.keys() <= set(further):
            raise ValueError(
                f"network must be a dict of some of {listed(further, 30)}, not {self.network!r}"
            )
        return replace(model, **self.network)

    def _order(self, table: Table) -> NDArray[np.intp] | None:
        if self.order is None:
            return None
        assert table.classes is not None
        labels, given = table.classes.tolist(), np.ravel(self.order).tolist()
        if len(given) != len(labels) or set(given) != set(labels):
            raise ValueError(f"order must name each of the classes {labels} once, not {given}")
        return np.array([labels.index(label) for label in given])

    def check_settings(self, table: Table) -> None:
        super().check_settings(table)
        check_option("scheme", self.scheme, SCHEMES)
        self._order(table)
        if isinstance(self.shrinkage, str):
            check_option("shrinkage", self.shrinkage, ("auto",))
        else:
            check_number("shrinkage", self.shrinkage, 0, 1)
        self._network().check_settings(_shape_for_network(table))
        if (size := self.effort(table).bytes) > MOST_MATRIX_BYTES:
            raise ValueError(
                f"{self.scheme} on {table.n_classes} classes and {table.rows} rows needs "
                f"{size / 2**30:.0f} GiB, and the limit is {MOST_MATRIX_BYTES >> 30} GiB; "
                "use NeuralClassifier, which needs one network"
            )

    def effort(self, table: Table) -> Effort:
        network = self._network().effort(_shape_for_network(table))
        own_table = Effort(4.0 * table.rows * table.columns, 16.0 * table.rows * table.columns)
        each = np.sum([network, matrix_effort(table, 1), own_table], axis=0)
        return Effort(*(each * count_models(self.scheme, table.n_classes)).tolist())

    def _regress(self, kernels: Backend, batch: Batch) -> tuple[Floats, Floats, NDArray[np.int32]]:
        shrinkage: Floats | float | str = self.shrinkage
        if isinstance(shrinkage, str):
            # On a wide table this is the mean eigenvalue of the correlations, which it halves.
            width = ratio_or_zero(batch.table.columns, batch.weights.sum(axis=1, dtype=np.float64))
            ridge = width * np.minimum(width, 1)
            shrinkage = ridge / (1 + ridge)
        fits = fit_regression(kernels, batch, np.asarray(shrinkage, np.float64))
        return np.diff(fits.coef, axis=1)[:, 0], np.diff(fits.intercept)[:, 0], fits.status

    def fit_batch(self, kernels: Backend, batch: Batch) -> HybridFits:
        table = batch.table
        totals = np.asarray(class_totals(table.y, batch.weights, table.n_classes))
        sides = choose_sides(self.scheme, totals, self._order(table))
        trained = (_side_totals(sides, totals) > 0).all(axis=0)
        parts = _two_class_batch(batch, sides)
        coef, intercept, status = self._regress(kernels, parts)
        x = _with_scores(table.x, coef, intercept, batch.size)
        parts = replace(parts, table=Table(x, parts.table.y, _TWO_CLASSES, units=units_of(table)))
        networks: NetworkFits = to_host(self._network().fit_batch(kernels, parts))
        # The score's ridge is part of the method, and no cause for a report.
        status = (networks.status | status & int(Status.FAILED)).reshape(trained.shape)
        status = np.bitwise_or.reduce(np.where(trained, status, 0), axis=1)
        status |= np.where(totals.any(axis=1), 0, int(Status.NO_ROWS))
        return HybridFits(
            totals,
            sides,
            coef,
            intercept,
            networks,
            status.astype(np.int32),
            NeuralClassifier.activation,
        )

    def log_density(self, kernels: Backend, fits: HybridFits, x: Array) -> Floats:
        batch, models, _ = fits.sides.shape
        inputs = _with_scores(x, fits.coef, fits.intercept, batch)
        network = self._network(fits.usual_activation)
        density = np.asarray(network.log_density(kernels, fits.networks, inputs))
        ratio = (density[..., 1] - density[..., 0]).reshape(batch, models, -1)
        accepted, rejected = _side_totals(fits.sides, fits.totals)[..., None]
        trained = (accepted > 0) & (rejected > 0)
        prior_odds = np.where(trained, ratio_or_zero(accepted, rejected), 1)
        log_odds = np.where(
            trained, ratio + np.log(prior_odds), np.where(accepted, 1, -1) * _CERTAIN
        )
        with np.errstate(invalid="ignore"):
            log_posterior = combine(self.scheme, log_odds.mT, fits.sides)
        return np.asarray(
            log_posterior - np.log(np.where(fits.totals > 0, fits.totals, 1))[:, None]
        )

    def failure_cause(self, status: int, batch: Batch) -> str:
        return self._network().failure_cause(status, batch)

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        fits: HybridFits = self.fits_
        self.fits_ = fits._replace(networks=fits.networks._replace(history=None))
        self.sides_ = fits.sides[0]
        self.score_coef_, self.score_intercept_ = fits.coef, fits.intercept
        self.n_epochs_ = fits.networks.epochs
        if fits.status[0] & Status.UNCONVERGED:
            message = f"training stopped at max_epochs={self.max_epochs}, before it converged"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)


def _shape_for_network(table: Table) -> Table:
    x = np.broadcast_to(0.0, (table.rows, table.columns + 1))
    return Table(x, np.broadcast_to(np.int32(0), table.rows), _TWO_CLASSES)


def _side_totals(sides: Sides, totals: Floats) -> Floats:
    """The weight that each model accepts, and that it rejects: (2, B, S)."""
    return np.asarray(((np.stack([sides > 0, sides < 0])) * totals[:, None]).sum(axis=3))


def _two_class_batch(batch: Batch, sides: Sides) -> Batch:
    """A replicate for each model of each replicate. They share its number, and so its start."""
    size, models, classes = sides.shape
    if classes == 2:
        return replace(batch, weights=np.asarray(batch.weights))
    parts = take_replicates(batch, np.repeat(np.arange(size), models))
    side = np.take_along_axis(sides.reshape(-1, classes), np.atleast_2d(parts.table.y), axis=1)
    table = Table(parts.table.x, (side > 0).astype(np.int32), _TWO_CLASSES)
    return replace(parts, table=table, weights=parts.weights * (side != 0))


def _with_scores(x: Floats, coef: Floats, intercept: Floats, batch: int) -> Floats:
    """Rows (m, p) or (B, m, p), with each model's score as a last column: (B S, m, p + 1)."""
    rows, columns = x.shape[-2:]
    inputs = np.empty((batch, len(coef) // batch, rows, columns + 1))
    inputs[..., :-1] = x[..., None, :, :]
    scores = times_rows(coef.reshape(batch, -1, columns), x)
    inputs[..., -1] = scores + intercept.reshape(batch, -1, 1)
    return inputs.reshape(len(coef), rows, columns + 1)
