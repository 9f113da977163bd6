"""Partial least squares, for numbers and for classes."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Effort, Floats, Table, ratio_or_zero
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier, to_host
from manyfit.base.validation import check_number, check_option
from manyfit.models.linear.base import LinearModel, Regressor, linear_predictors
from manyfit.models.linear.components import Components, extract, shifted_targets
from manyfit.models.linear.folds import FOLDS, held_out_predictions, least_loss
from manyfit.models.shifted import Shifted, shifted_columns
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array

_MOST_TRIED = 15  # components, or one less than the classes if that is more
_CACHED_CELLS = 60_000  # replicates x columns whose vectors stay in the cache between products


class PLSFits(NamedTuple):
    coef: Array  # (B, M, p) in the table's units
    intercept: Array  # (B, M)
    components: Array  # (B,) how many are in use
    sharpness: Array  # (B,) a classifier's log posteriors are its outputs times this
    status: Array  # (B,)


class PLSModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, LinearModel):
    batched_settings: ClassVar[tuple[str, ...]] = ("components",)
    components: int | str
    scale: bool

    def check_settings(self, table: Table) -> None:
        super().check_settings(table)
        check_option("scale", self.scale, (True, False))
        if not isinstance(self.components, str):
            check_number("components", self.components, 1, whole=True)
        elif self.components != "auto":
            raise ValueError(f'unknown components {self.components!r}; give a number or "auto"')

    def ignores_units(self) -> bool:
        return self.scale

    def _most(self, table: Table, wanted: float | str) -> int:
        most = max(_MOST_TRIED, table.n_classes - 1) if isinstance(wanted, str) else int(wanted)
        return min(most, table.columns, table.rows)

    def effort(self, table: Table) -> Effort:
        count, targets = self._most(table, self.components), max(table.n_classes, 1)
        n, p, tunes = table.rows, table.columns, self.components == "auto"
        flops = (count + targets) * (4 * n * p + 40 * (n + p) * targets + 4 * count * p)
        cells = (8 * count + 4 * targets) * p + (3 + 4 * tunes * targets) * count * n
        return Effort(flops * (1 + FOLDS * tunes), 8.0 * cells)

    def _extract(self, kernels: Backend, batch: Batch, count: int) -> Components:
        x, y = batch.table.derived(shifted_columns), batch.table.derived(shifted_targets)
        return kernels.compile(extract, "count", "scale")(x, y, batch.weights, count, self.scale)

    def fit_batch(self, kernels: Backend, batch: Batch) -> PLSFits:
        table, counts = batch.table, self.setting(batch, "components")
        most = self._most(table, counts if isinstance(counts, str) else float(counts.max()))
        x, y = table.derived(shifted_columns), table.derived(shifted_targets)
        if isinstance(counts, str):

            def predict(training: Batch) -> Array:
                return kernels.compile(_each_count)(self._extract(kernels, training, most))

            predictions = held_out_predictions(kernels, batch, predict)
            counts = kernels.compile(_best_count, "scale")(
                predictions, y, batch.weights, self.scale
            )
        fit = kernels.compile(_fit, "most", "scale")
        step = max(8, _CACHED_CELLS // (table.rows + table.columns))
        if kernels.compiles or table.is_stacked or batch.size <= step:
            return fit(x, y, batch.weights, counts, most, self.scale)
        parts = (slice(start, start + step) for start in range(0, batch.size, step))
        each = [fit(x, y, batch.weights[part], counts[part], most, self.scale) for part in parts]
        return PLSFits(*map(np.concatenate, zip(*each, strict=True)))

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        self.components_ = count = int(self.fits_.components[0])
        found = Components(*(f[0] for f in to_host(self._extract(kernels, batch, max(count, 1)))))
        # As in scikit-learn, each component's largest weight is positive.
        largest = np.abs(found.weights).argmax(axis=1)
        sign = np.sign(found.weights[np.arange(len(largest)), largest])
        self.x_weights_, self.x_loadings_ = found.weights.T * sign, found.loadings.T * sign
        self.x_scores_, self.y_loadings_ = found.scores.T * sign, found.target_loadings.T * sign
        self.x_mean_, self.projection_ = found.centre[0], (found.rotations * found.gain).T * sign
        shares = ratio_or_zero(found.explained, found.explained.sum())
        self.vip_ = np.sqrt(batch.table.columns * shares @ found.weights**2)

    def transform(self, X: ArrayLike) -> Floats:
        """The rows' scores, (rows, components)."""
        return np.asarray((self._rows_to_score(X) - self.x_mean_) @ self.projection_)

    @property
    def _n_features_out(self) -> int:
        return int(self.projection_.shape[1])


@dataclass(eq=False, repr=False)
class PLSRegressor(PLSModel, Regressor):
    """Partial least squares for one or more targets, as scikit-learn's PLSRegression.

    `components` is a number, or "auto" for the best of up to 15 by five-fold cross-validation.
    `scale` standardises the columns and the targets. A fitted model has `components_`, `coef_`
    (targets, columns), `x_scores_`, `x_weights_`, `x_loadings_`, `y_loadings_` and `vip_`.

    >>> PLSRegressor().fit(X, y).vip_  # doctest: +SKIP
    """

    components: int | str = "auto"
    _: KW_ONLY
    scale: bool = True
    backend: str = "auto"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(eq=False, repr=False)
class PLSClassifier(PLSModel, BatchedClassifier):
    """PLS-DA: partial least squares on the classes' indicators, and the largest fitted value.

    The settings and attributes are those of PLSRegressor, with a target for each class. The
    posteriors are a softmax of the fitted values, which is sharper the smaller the residuals are.
    """

    components: int | str = "auto"
    priors: Priors = None
    costs: Costs = None
    reject: float | None = None
    backend: str = "auto"
    _: KW_ONLY
    scale: bool = True

    def log_posterior(self, kernels: Backend, fits: PLSFits, x: Array) -> Array:
        return kernels.compile(_sharpened)(fits, x)


def _each_count(found: Components) -> Array:
    """The table's fitted targets with each number of components, (B, A, M, n)."""
    each = found.target_loadings[..., None] * found.scores[:, :, None]
    return each.cumsum(axis=1) + found.target_centre[:, None, :, None]


def _best_count(predictions: Array, y: Shifted, weights: Array, scale: bool) -> Array:
    misses = predictions - (y.values + y.origin).mT[..., None, :, :]
    if scale:
        share = ratio_or_zero(weights, weights.sum(axis=1, keepdims=True, dtype=np.float64))
        misses = misses * y.moments(share[:, None])[1][..., None]
    return least_loss((misses**2).sum(axis=2), weights) + 1


def _fit(x: Shifted, y: Shifted, weights: Array, counts: Array, most: int, scale: bool) -> PLSFits:
    xp, found = namespace(weights), extract(x, y, weights, most, scale)
    in_use = (np.arange(most) < counts[:, None]) & (found.variance > 0)
    effects = found.target_loadings * in_use[..., None]
    coef = effects.mT @ found.rotations * found.gain
    intercept = found.target_centre - xp.vecdot(coef, found.centre)
    # With normal scores, two classes' log odds are the difference of their fitted values over the
    # summed residual variance. One row's worth of error keeps an exact fit from certainty.
    shares, rows = found.target_centre, weights.sum(axis=1, dtype=xp.float64)
    explained = (effects**2 * found.variance[..., None]).sum(axis=(1, 2))
    residual = xp.maximum((shares * (1 - shares)).sum(axis=1) - explained, 0)
    sharpness = ((shares > 1e-12).sum(axis=1) - 1) * (rows + 1) / (rows * residual + 1)
    return PLSFits(coef, intercept, in_use.sum(axis=1), sharpness, found.status)


def _sharpened(fits: PLSFits, x: Array) -> Array:
    sharpness = fits.sharpness[:, None]
    return linear_predictors(fits.coef * sharpness[..., None], fits.intercept * sharpness, x).mT
