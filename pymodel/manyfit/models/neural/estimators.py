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
    """A feed-forward neural network for classification, which sets its own weight decay.

    Each fit scales the columns on its own training rows, so their units and origin do not matter.
    :doc:`/docs/networks` explains the solvers, the decay and weight elimination.

    Parameters
    ----------
    hidden : int or tuple of int, default=10
        The number of units in the hidden layer, or in each of several.
    solver : {"lm", "scg", "momentum", "bayes"}, default="lm"
        Levenberg-Marquardt, scaled conjugate gradient, back-propagation with momentum, or
        Levenberg-Marquardt with Bayesian regularisation, which ignores ``decay``.
    loss : {"cross_entropy", "squared"}, default="cross_entropy"
        "squared" fits logistic outputs to zeros and ones, and ``predict_proba`` normalises them.
    decay : "auto", "mild" or float, default="auto"
        The weight decay: ``decay * sum(w**2)`` is added to the mean loss, and biases are exempt.
        "auto" estimates one for each column from the training rows. "mild" does too, but shrinks
        less on noisy tables and treats the columns more alike.
    validation : float, default=0
        The share of the rows that is held out to stop training early. Copies of a row stay on one
        side, except in a table of a few discrete columns.
    max_epochs : int, default=1000
        Reaching this limit gives a ``ConvergenceWarning``. The refit after pruning may take as
        many epochs again.
    elimination : None, "auto", "adaptive" or float, default=None
        The strength of weight elimination, a penalty that prunes small weights to exactly 0.
        "auto" chooses it by cross-validation within the training rows, and "adaptive" lets it
        follow the accuracy.
    random_state : int, Generator or None, default=None
        The seed of the starting weights and of the held-out rows.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.
    activation : {"relu", "tanh", "logistic"}, default="relu"
        The function of the hidden units.
    starts : int, default=1
        How many networks to train, each from other random weights.
    combine : {"best", "average"}, default="best"
        "best" keeps the start of least validation loss or, without validation rows, of least
        penalised loss. "average" averages the starts' outputs before the last activation.
    init : {"nguyen_widrow", "regression"}, default="nguyen_widrow"
        How the weights start: at random, or near the linear least-squares fit.
    grow : bool, default=False
        Whether to double the hidden layers from one unit up to ``hidden``, and keep the smallest
        size whose validation loss is within 5% of the best. Elimination can then prune it.
    scaling : {"standard", "range"}, default="standard"
        Whether the columns get mean 0 and variance 1, or are mapped onto [-1, 1].
    test : float, default=0
        The share of the rows that is held out only to be scored, for ``curves_["test"]``.
    stratify : bool, default=True
        Whether the validation and test rows keep the classes' shares.
    max_failures : int, default=6
        Training stops after so many epochs with the validation loss above its best. 0 turns this
        rule off.
    tolerance : "auto" or float, default="auto"
        Training stops when the penalised loss keeps changing by less than this share of itself.
        "auto" depends on the solver.
    damping : "auto" or tuple of three floats, default="auto"
        Levenberg-Marquardt's first damping, and its factors after a good and a bad step.
    learning_rate : float, default=0.5
        The step size of ``solver="momentum"``.
    momentum : float, default=0.9
        The share of its last step that ``solver="momentum"`` keeps.
    elimination_scale : float, default=0.1
        A weight much larger than this pays the whole of the elimination penalty.
    adaptation : float, default=10
        How fast ``elimination="adaptive"`` weakens as the accuracy falls.
    precision : {"float64", "mixed", "float32"}, default="float64"
        "mixed" works with the curvature matrix in float32, and with the loss and its gradient in
        float64. "float32" uses single precision for both. They are faster, but a fit then depends
        more on rounding, such as on the order of the rows.
    step : {"auto", "exact", "iterative", "truncated"}, default="auto"
        How Levenberg-Marquardt finds a step: by factoring its matrix, by up to 64 iterations of
        conjugate gradients, or by at most three. "auto" chooses from the network and the table.
    priors, costs, reject : optional
        As for `LinearDiscriminant`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    priors_ : ndarray of shape (n_classes,)
        The prior probabilities in use.
    coefs_, intercepts_ : list of ndarray
        Each layer's weights and biases, as in scikit-learn's ``MLPClassifier``, in the units of X.
        Two classes have one output. Averaged starts appear as one wide network.
    out_activation_ : str
        The function of the last layer, "logistic" or "softmax".
    curves_ : dict
        The "training", "validation" and "test" loss at each epoch, the start being epoch 0.
    losses_ : dict
        The same losses at the weights that were kept.
    n_epochs_, best_epoch_ : int
        The number of epochs run, and the epoch whose weights were kept.
    stop_reason_ : str
        "tolerance", "min_gradient", "validation", "max_damping", "max_epochs", or "goal" if the
        loss reached zero.
    surviving_inputs_ : ndarray of shape (n_columns,)
        Whether the network uses each column.
    surviving_units_ : tuple of int
        The number of units that each hidden layer still uses.
    sparsity_ : float
        The share of the weights that are 0.
    decay_, elimination_ : float
        The strengths of the two penalties when training ended.
    effective_parameters_ : float
        The effective number of parameters, if the decay of an unpruned network was estimated, and
        otherwise NaN. It is exact under ``step="exact"``, and a rough estimate under other steps.

    See Also
    --------
    NeuralRegressor : The same network for a numeric target.
    HybridClassifier : A network that is also given a linear score.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> net = mf.NeuralClassifier(random_state=0).fit(X, y)
    >>> net.predict(X[[0, 100, 170]]).tolist()
    [0, 1, 2]
    >>> [weights.shape for weights in net.coefs_]
    [(13, 10), (10, 3)]

    Weight elimination sets most of the weights to zero.

    >>> sparse = mf.NeuralClassifier(elimination=0.005, random_state=0).fit(X, y)
    >>> sparse.sparsity_ > 0.8
    True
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
        """Make a classifier with a named set of settings.

        Parameters
        ----------
        name : {"matlab"}
            "matlab" follows MATLAB's ``patternnet`` with ``trainlm``.
        **changes
            Settings that replace those of the preset.

        Returns
        -------
        NeuralClassifier
            An unfitted model.
        """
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
    """A feed-forward neural network for one or several numeric targets.

    Each fit standardises the columns and the targets on its own training rows, so its losses are
    shares of the targets' variance. Predictions are in the units of y.

    Parameters
    ----------
    hidden, solver, decay, validation, max_epochs, elimination, random_state, backend : optional
        As for `NeuralClassifier`.
    activation : {"tanh", "relu", "logistic"}, default="tanh"
        The function of the hidden units. "tanh" follows a smooth curve more closely than "relu".
    learning_rate : float, default=0.1
        The step size of ``solver="momentum"``.
    starts, combine, init, grow, scaling, test, stratify, max_failures : optional
        As for `NeuralClassifier`.
    tolerance, damping, momentum, elimination_scale, adaptation, precision, step : optional
        As for `NeuralClassifier`.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        Each layer's weights and biases, as in scikit-learn's ``MLPRegressor``, in the units of X
        and y.
    out_activation_ : str
        Always "identity".
    flat_targets_ : bool
        Whether y had one axis, in which case predictions have one too.
    curves_, losses_, n_epochs_, best_epoch_, stop_reason_, decay_, elimination_
        As for `NeuralClassifier`.
    surviving_inputs_, surviving_units_, sparsity_, effective_parameters_
        As for `NeuralClassifier`.

    See Also
    --------
    NeuralClassifier : The same network for classes.
    LinearRegressor : A linear model, with or without a penalty.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> X = np.linspace(-3, 3, 100)[:, None]
    >>> net = mf.NeuralRegressor(5, random_state=0).fit(X, np.sin(X[:, 0]))
    >>> net.predict([[-1.5], [0.5]]).round(2)
    array([-1.  ,  0.48])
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
        """Fit the network to a table.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The table of numbers, as an array or a DataFrame.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Each row's target values.
        sample_weight, groups : array-like of shape (n_rows,), optional
            As for `NeuralClassifier.fit`.

        Returns
        -------
        self
            The fitted model.
        """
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
        """Predict the targets of some rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            Rows with the columns that the model was fitted on.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
            The predictions, with as many axes as y had.
        """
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
