"""The network classifier and regressor."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array

from manyfit.base.batch import Batch, Outcome, Table, class_totals
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier
from manyfit.base.validation import (
    Seed,
    check_features,
    check_length,
    check_option,
    check_weights,
    encode_labels,
    with_groups,
)
from manyfit.models.neural.model import Hidden, NetworkFits, NeuralModel
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array

PRESETS: dict[str, dict[str, Any]] = {
    # The settings of MATLAB's patternnet and trainlm, as Celik (2014) used them on wine.
    "matlab": {
        "activation": "tanh",
        "loss": "squared",
        "decay": 0.0,
        "validation": 0.15,
        "test": 0.15,
        "stratify": False,
        "scaling": "range",
        "tolerance": 0.0,
        "damping": (1e-3, 0.1, 10.0),
        "learning_rate": 0.01,
    }
}


@dataclass(eq=False, repr=False)
class NeuralClassifier(NeuralModel, BatchedClassifier):
    """A feed-forward network for classes. `docs/networks.md` explains each setting in full.

    Parameters
    ----------
    hidden : int or tuple of int
        The units of the hidden layer, or of each.
    solver : {"lm", "scg", "momentum", "bayes"}
        Levenberg-Marquardt, scaled conjugate gradient, back-propagation with momentum, or
        Levenberg-Marquardt with Bayesian regularisation, which ignores `decay`.
    loss : {"cross_entropy", "squared"}
    decay : "auto", "mild" or float
        Adds `decay` times the summed squared weights to the mean loss. "auto" estimates it for
        each input from the training rows where it can, and otherwise scales it with their number.
        "mild" does the same, but shrinks less on noisy tables and treats the inputs more alike.
    validation, test : float
        The shares of the rows that stop training early, and that are only scored.
    max_epochs : int
    elimination : None, "auto", "adaptive" or float
        The strength of weight elimination, after which small weights are pruned to exactly 0.
        "auto" chooses it by cross-validation within the training rows.
    random_state : int, Generator or None
    backend : {"auto", "c", "jax"}
    activation : {"relu", "tanh", "logistic"}
    starts : int
    combine : {"best", "average"}
        What becomes of several starts.
    init : {"nguyen_widrow", "regression"}
    grow : bool
        Grow the hidden layers from one unit up to `hidden`, and keep the size that validates.
    scaling : {"standard", "range"}
    stratify : bool
        Whether validation and test rows keep the class shares.
    max_failures : int
        Epochs with the validation loss above its best before stopping; 0 for no such stop.
    tolerance : "auto" or float
        Stop when the objective keeps moving by less than this share of itself.
    damping : "auto" or (start, decrease, increase)
    learning_rate, momentum : float
        For back-propagation.
    elimination_scale, adaptation : float
        The size from which a weight pays the full penalty, and the rate of "adaptive".
    precision : {"float64", "mixed", "float32"}
    step : {"auto", "exact", "iterative"}
        Whether Levenberg-Marquardt factors its matrix, or uses conjugate gradients.
    priors, costs, reject
        As in `LinearDiscriminant`.

    Attributes
    ----------
    coefs_, intercepts_, out_activation_
        As in scikit-learn's MLPClassifier, on the units of X. Two classes have one output.
    curves_, losses_ : dict
        The "training", "validation" and "test" loss at each epoch, and at the weights kept.
    stop_reason_, n_epochs_, best_epoch_
    surviving_inputs_, surviving_units_, sparsity_
        Whether each column is used, each hidden layer's live units, and the share of zero weights.
    decay_, elimination_, effective_parameters_
    """

    hidden: Hidden = 10
    solver: str = "lm"
    loss: str = "cross_entropy"
    decay: float | str = "auto"
    validation: float = 0.0
    max_epochs: int = 1000
    elimination: float | str | None = None
    random_state: Seed = None
    backend: str = "auto"
    _: KW_ONLY
    activation: str = "relu"
    priors: Priors = None
    costs: Costs = None
    reject: float | None = None

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """A classifier with named settings. "matlab" has those of patternnet with trainlm."""
        check_option("preset", name, PRESETS)
        return cls(**{**PRESETS[name], **changes})

    def check_settings(self, table: Table) -> None:
        check_option("loss", self.loss, ("cross_entropy", "squared"))
        BatchedClassifier.check_settings(self, table)
        super().check_settings(table)

    def read_table(self, X: ArrayLike, y: ArrayLike) -> Table:
        x = check_features(self, X, reset=True)
        classes, codes = encode_labels(y, len(x))
        return Table(x, codes, classes, feature_names=self._feature_names())

    def target_count(self, table: Table) -> int:
        return table.n_classes

    def last_layer(self, targets: int) -> tuple[int, str]:
        outputs, kind = (1, "logistic") if targets == 2 else (targets, "softmax")
        return outputs, "tanh" if self.loss == "squared" else kind

    def targets(self, kernels: Backend, batch: Batch, weights: Array) -> tuple[Array, Array, Array]:
        table = batch.table
        log_shares = kernels.compile(_log_shares, "classes")(
            table.y, batch.weights, table.n_classes
        )
        return table.y, log_shares, np.ones(log_shares.shape)

    def log_density(self, kernels: Backend, fits: NetworkFits, x: Array) -> Array:
        convert = kernels.compile(_log_density, "squared")
        return convert(self.last_sums(kernels, fits, x), fits.output_shift, self.loss == "squared")

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        super()._describe(kernels, batch)
        squared = self.loss == "squared"
        self.out_activation_ = "logistic" if squared or len(self.classes_) == 2 else "softmax"
        if squared:  # (tanh(z) + 1) / 2 is the logistic function of 2 z
            self.coefs_[-1] *= 2
            self.intercepts_[-1] *= 2


def _log_shares(y: Array, weights: Array, classes: int) -> Array:
    totals = class_totals(y, weights, classes)
    xp = totals.__array_namespace__()
    present = totals > 0
    whole = xp.where(present, totals.sum(axis=1, keepdims=True), 1.0)
    return xp.log(xp.where(present, totals, 1.0) / whole)


def _log_density(sums: Array, log_shares: Array, squared: bool) -> Array:
    xp = sums.__array_namespace__()
    if sums.shape[-1] == 1:
        sums = xp.concatenate([xp.zeros_like(sums), 2 * sums if squared else sums], axis=-1)
    elif squared:
        sums = xp.minimum(2 * sums, 0) - xp.log(1 + xp.exp(-2 * xp.abs(sums)))
    return sums - log_shares[:, None, :]


@dataclass(eq=False, repr=False)
class NeuralRegressor(RegressorMixin, NeuralModel):
    """A feed-forward network for numbers, with the settings and attributes of NeuralClassifier.

    Its units are "tanh" by default, since they follow a smooth curve more closely than "relu".
    Targets are standardised on the training rows, so losses are shares of their variance.
    Predictions, `coefs_` and `intercepts_` are on the units of X and y.
    """

    hidden: Hidden = 10
    solver: str = "lm"
    decay: float | str = "auto"
    validation: float = 0.0
    max_epochs: int = 1000
    elimination: float | str | None = None
    random_state: Seed = None
    backend: str = "auto"
    _: KW_ONLY
    learning_rate: float = 0.1  # a linear output does not saturate, so longer steps oscillate

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to y (n,) or (n, targets). The other arguments are those of NeuralClassifier."""
        table = with_groups(self.read_table(X, y), groups)
        return self._fit_table(table, check_weights(sample_weight, table.rows))

    def read_table(self, X: ArrayLike, y: ArrayLike) -> Table:
        x = check_features(self, X, reset=True)
        given = y if y is None else check_array(y, ensure_2d=False, dtype=float, input_name="y")
        check_length(given, len(x))
        values = np.asarray(given)
        self.flat_targets_ = values.ndim == 1
        # A table takes a matrix for one target per replicate, so several get an axis of one.
        values = values.ravel() if values.size == len(x) else values[None]
        return Table(x, values, None, feature_names=self._feature_names())

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        x = self._rows_to_score(X)
        values = self._run(lambda kernels: self.values(kernels, self.fits_, x))[0]
        return np.asarray(values[:, 0] if self.flat_targets_ else values)

    def values(self, kernels: Backend, fits: NetworkFits, x: Array) -> Array:
        """Each fit's predictions at x (m, p) or (B, m, p): (B, m, targets)."""
        sums = self.last_sums(kernels, fits, x)
        return sums * fits.output_scale[:, None, :] + fits.output_shift[:, None, :]

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        fits = self.fit_batch(kernels, batch)
        return Outcome(self.values(kernels, fits, batch.table.x)[..., 0], fits.status)

    def target_count(self, table: Table) -> int:
        return table.y.shape[2] if table.y.ndim == 3 else 1

    def last_layer(self, targets: int) -> tuple[int, str]:
        return targets, "linear"

    def targets(self, kernels: Backend, batch: Batch, weights: Array) -> tuple[Array, Array, Array]:
        y = batch.table.y
        y = y[0] if y.ndim == 3 else y[..., None]
        mean, gain = kernels.column_scaling(y, weights)
        xp = gain.__array_namespace__()
        deviation = xp.where(gain == 0, 0.0, 1 / xp.where(gain == 0, 1.0, gain))
        return (y - mean[:, None, :]) * gain[:, None, :], mean, deviation

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        super()._describe(kernels, batch)
        mean, deviation = self.fits_.output_shift[0], self.fits_.output_scale[0]
        self.out_activation_ = "identity"
        self.coefs_[-1] *= deviation
        self.intercepts_[-1] = self.intercepts_[-1] * deviation + mean

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
