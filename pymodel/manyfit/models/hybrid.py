"""The hybrid of Khashei, Hamadani and Bijari (2012): a network given a regression score as well."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from manyfit.base.arrays import compiled_on_device, namespace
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
from manyfit.base.estimators import BatchedClassifier
from manyfit.base.text import listed
from manyfit.base.validation import Seed, check_number, check_option
from manyfit.engine.units import units_of
from manyfit.models.discriminant.fits import MOST_MATRIX_BYTES, matrix_effort
from manyfit.models.discriminant.regression import RegressionFits, fit_regression
from manyfit.models.neural import NeuralClassifier
from manyfit.models.neural.model import Hidden, NetworkFits
from manyfit.models.schemes import SCHEMES, Sides, choose_sides, combine, count_models
from manyfit_kernels import Backend, Status
from manyfit_kernels.gaussian import times_rows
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
    """A neural network that is given a linear regression's score as one more column.

    This is the hybrid of Khashei, Hamadani and Bijari (2012). It regresses the class, coded as -1
    and 1, on the columns, and trains a network on the columns and the fitted score. More than two
    classes take several such two-class models, each with its own regression.

    Parameters
    ----------
    hidden, solver, loss, decay, validation, max_epochs, elimination : optional
        As for `NeuralClassifier`.
    random_state, backend : optional
        As for `NeuralClassifier`.
    scheme : {"one_vs_all", "one_vs_one", "one_vs_rest"}, default="one_vs_all"
        How more than two classes are divided. "one_vs_all" sets each class against all the others,
        and "one_vs_one" takes a vote among all pairs. "one_vs_rest" is a cascade, which separates
        one class, removes it, and goes on with the rest.
    order : list of class labels, optional
        The order in which the cascade separates the classes. By default the largest comes first.
    shrinkage : "auto" or float, default="auto"
        The regression's shrinkage, from 0 (least squares) to 1. "auto" is near 0 when there are
        many more rows than columns. On a wide table it keeps the score from repeating the labels.
    network : dict, optional
        Further settings of `NeuralClassifier`, such as ``{"activation": "tanh"}``.
    priors, costs, reject : optional
        As for `LinearDiscriminant`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    sides_ : ndarray of shape (n_models, n_classes)
        The code of each class in each two-class model: 1, -1, or 0 if the model leaves it out.
    score_coef_ : ndarray of shape (n_models, n_columns)
        The slopes of each model's regression.
    score_intercept_ : ndarray of shape (n_models,)
        Their intercepts.
    n_epochs_ : ndarray of shape (n_models,)
        The number of epochs for which each network was trained.

    See Also
    --------
    NeuralClassifier : One network, without the score.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> hybrid = mf.HybridClassifier(scheme="one_vs_one", random_state=0).fit(X, y)
    >>> hybrid.predict(X[[0, 100, 170]]).tolist()
    [0, 1, 2]
    >>> hybrid.score_coef_.shape
    (3, 13)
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

    def fit_batch(self, kernels: Backend, batch: Batch) -> HybridFits:
        table = batch.table
        totals = class_totals(table.y, batch.weights, table.n_classes)
        sides = _choose_sides(self.scheme, totals, self._order(table))
        parts = _two_class_batch(batch, sides)
        shrinkage = self.shrinkage
        if isinstance(shrinkage, str):
            shrinkage = _usual_shrinkage(parts.weights, table.columns)
        regression = fit_regression(kernels, parts, shrinkage)
        coef, intercept = _score(regression)
        x = _with_scores(table.x, coef, intercept, batch.size)
        parts = replace(parts, table=Table(x, parts.table.y, _TWO_CLASSES, units=units_of(table)))
        networks: NetworkFits = self._network().fit_batch(kernels, parts)
        status = _joint_status(sides, totals, networks.status, regression.status)
        activation = NeuralClassifier.activation
        return HybridFits(totals, sides, coef, intercept, networks, status, activation)

    def log_density(self, kernels: Backend, fits: HybridFits, x: Array) -> Array:
        inputs = _with_scores(x, fits.coef, fits.intercept, len(fits.sides))
        density = self._network(fits.usual_activation).log_density(kernels, fits.networks, inputs)
        return _combined(self.scheme, density, fits.sides, fits.totals)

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


_choose_sides = compiled_on_device("scheme")(choose_sides)


def _side_totals(sides: Array, totals: Array) -> Array:
    """The weight that each model accepts, and that it rejects: (2, B, S)."""
    return (namespace(sides).stack([sides > 0, sides < 0]) * totals[:, None]).sum(axis=3)


def _two_class_batch(batch: Batch, sides: Array) -> Batch:
    """A replicate for each model of each replicate. They share its number, and so its start."""
    size, models, classes = sides.shape
    if classes == 2:
        return batch
    parts = take_replicates(batch, np.repeat(np.arange(size), models))
    y, weights = _on_either_side(sides, parts.table.y, parts.weights)
    return replace(parts, table=Table(parts.table.x, y, _TWO_CLASSES), weights=weights)


@compiled_on_device()
def _on_either_side(sides: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    xp = namespace(sides)
    side = xp.take_along_axis(sides.reshape(len(weights), -1), xp.atleast_2d(y), axis=1)
    return (side > 0).astype(np.int32), weights * (side != 0)


@compiled_on_device()
def _usual_shrinkage(weights: Array, columns: int) -> Array:
    # On a wide table this is the mean eigenvalue of the correlations, which it halves.
    width = ratio_or_zero(columns, weights.sum(axis=1, dtype=np.float64))
    ridge = width * width.clip(max=1)
    return ridge / (1 + ridge)


@compiled_on_device()
def _score(fits: RegressionFits) -> tuple[Array, Array]:
    return fits.coef[:, 1] - fits.coef[:, 0], fits.intercept[:, 1] - fits.intercept[:, 0]


@compiled_on_device("batch")
def _with_scores(x: Array, coef: Array, intercept: Array, batch: int) -> Array:
    """Rows (m, p) or (B, m, p), with each model's score as a last column: (B S, m, p + 1)."""
    xp, (rows, columns) = namespace(coef), x.shape[-2:]
    scores = times_rows(coef.reshape(batch, -1, columns), x) + intercept.reshape(batch, -1, 1)
    copies = xp.broadcast_to(x[..., None, :, :], (*scores.shape, columns))
    inputs = xp.concatenate([copies, scores[..., None]], axis=3)
    return inputs.reshape(len(coef), rows, columns + 1)


@compiled_on_device()
def _joint_status(sides: Array, totals: Array, of_networks: Array, of_scores: Array) -> Array:
    xp, trained = namespace(totals), (_side_totals(sides, totals) > 0).all(axis=0)
    # The score's ridge is part of the method, and no cause for a report.
    status = (of_networks | of_scores & int(Status.FAILED)).reshape(trained.shape)
    status = xp.bitwise_or.reduce(xp.where(trained, status, 0), axis=1)
    return (status | xp.where(totals.any(axis=1), 0, int(Status.NO_ROWS))).astype(np.int32)


@compiled_on_device("scheme")
def _combined(scheme: str, density: Array, sides: Array, totals: Array) -> Array:
    """The log densities of all classes (B, m, K), from those of each model's sides (B S, m, 2)."""
    xp = namespace(density)
    ratio = (density[..., 1] - density[..., 0]).reshape(*sides.shape[:2], -1)
    accepted, rejected = _side_totals(sides, totals)[..., None]
    trained = (accepted > 0) & (rejected > 0)
    prior_odds = xp.where(trained, ratio_or_zero(accepted, rejected), 1)
    certain = xp.where(accepted > 0, _CERTAIN, -_CERTAIN)
    log_odds = xp.where(trained, ratio + xp.log(prior_odds), certain)
    with np.errstate(invalid="ignore"):
        log_posterior = combine(scheme, log_odds.mT, sides)
    return log_posterior - xp.log(xp.where(totals > 0, totals, 1))[:, None]
