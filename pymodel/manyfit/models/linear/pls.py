"""Partial least squares, for numbers and for classes."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from manyfit.base.arrays import namespace
from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table, ratio_or_zero
from manyfit.base.decisions import Costs, Priors
from manyfit.base.estimators import BatchedClassifier, to_host
from manyfit.base.text import counted
from manyfit.base.validation import check_number, check_option
from manyfit.models.discriminant.summary import Summary
from manyfit.models.linear.base import LinearModel, Regressor, linear_predictors
from manyfit.models.linear.components import Components, extract, shifted_targets
from manyfit.models.linear.folds import FOLDS, held_out_predictions, least_loss
from manyfit.models.shifted import Shifted, shifted_columns
from manyfit_kernels import Backend
from manyfit_kernels.shapes import Array

R = TypeVar("R", bound=NamedTuple)

_MOST_TRIED = 15  # components, or one less than the classes if that is more
_LEAST_AT_ONCE = 64  # replicates that repay a product's pass over the table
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
        flops = (count + 1) * (2 * n * p * (1 + targets) + 40 * (n + p) * targets + 10 * count * n)
        cells = (2 * count + 3 * targets + 4) * p + (3 + 4 * tunes * targets) * count * n
        return Effort(flops * (1 + FOLDS * tunes), 8.0 * cells)

    def _extract(self, kernels: Backend, batch: Batch, count: int) -> Components:
        x, y = batch.table.derived(shifted_columns), batch.table.derived(shifted_targets)
        return kernels.compile(extract, "count", "scale")(x, y, batch.weights, count, self.scale)

    def fit_batch(self, kernels: Backend, batch: Batch) -> PLSFits:
        return self._from_components(kernels, batch, _fit)

    def _from_components(self, kernels: Backend, batch: Batch, read: Callable[..., R]) -> R:
        """Choose and extract the components, and `read` a result from them."""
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
        fit = kernels.compile(read, "most", "scale")
        step = max(_LEAST_AT_ONCE, _CACHED_CELLS // (table.rows + table.columns))
        if kernels.compiles or table.is_stacked or batch.size <= step:
            return fit(x, y, batch.weights, counts, most, self.scale)
        parts = (slice(start, start + step) for start in range(0, batch.size, step))
        each = [fit(x, y, batch.weights[part], counts[part], most, self.scale) for part in parts]
        fields = zip(*each, strict=True)
        return each[0]._make(None if f[0] is None else np.concatenate(f) for f in fields)

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        self.components_ = count = int(self.fits_.components[0])
        found = to_host(self._extract(kernels, batch, max(count, 1)))
        gain, directions = found.gain[0], np.concatenate(found.directions, axis=1)[0]
        if self.scale:  # scikit-learn's deviations have one degree of freedom less than the rows.
            gain = gain * np.sqrt(1 - 1 / max(batch.weights.sum(dtype=np.float64), 2))
        # As there, the weights have unit length and their largest is positive.
        weights = ratio_or_zero(directions, gain)
        sign = np.sign(weights[np.arange(len(weights)), np.abs(weights).argmax(axis=1)])
        factor = ratio_or_zero(sign, np.linalg.norm(weights, axis=1))
        size = sign * ratio_or_zero(np.abs(factor), found.mix[0].diagonal())
        self.x_weights_, self.x_scores_ = weights.T * factor, found.scores[0].T * size
        self.x_mean_, self.projection_ = found.centre[0, 0], (found.mix[0] @ directions).T * size
        share = ratio_or_zero(batch.weights[0], batch.weights.sum(dtype=np.float64))
        loadings = (found.scores[0] * share) @ (batch.table.x - self.x_mean_) * gain
        self.x_loadings_ = loadings.T * ratio_or_zero(sign, np.abs(size))
        self.y_loadings_ = found.effects[0].T * ratio_or_zero(sign, np.abs(size))
        shares = ratio_or_zero(found.explained[0], found.explained.sum())
        self.vip_ = np.sqrt(batch.table.columns * self.x_weights_**2 @ shares)

    def summary(self) -> Summary:
        """Each column's coefficients and its importance, the most important first."""
        import pandas as pd

        outputs = getattr(self, "classes_", range(len(self.coef_)))
        names = ["estimate"] if len(outputs) == 1 else [f"estimate for {k}" for k in outputs]
        table = pd.DataFrame(self.coef_.T, pd.Index(self.column_names(), name="column"), names)
        table = table.assign(vip=self.vip_).sort_values("vip", ascending=False, kind="stable")
        chosen = ", chosen by cross-validation" * (self.components == "auto")
        notes = [f"The model has {counted(self.components_, 'component')}{chosen}."]
        title = f"{type(self).__name__}: {len(self.x_scores_)} rows, {len(table)} columns"
        return Summary(title, notes, {"Coefficients": table})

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

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        return self._from_components(kernels, batch, _fitted_targets)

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
    each = found.effects[..., None] * found.scores[:, :, None]
    return each.cumsum(axis=1) + found.target_centre[:, None, :, None]


def _best_count(predictions: Array, y: Shifted, weights: Array, scale: bool) -> Array:
    misses = predictions - (y.values + y.origin).mT[..., None, :, :]
    if scale:
        share = ratio_or_zero(weights, weights.sum(axis=1, keepdims=True, dtype=np.float64))
        misses = misses * y.moments(share[:, None])[1][..., None]
    return least_loss((misses**2).sum(axis=2), weights) + 1


def _fit(x: Shifted, y: Shifted, weights: Array, counts: Array, most: int, scale: bool) -> PLSFits:
    xp, found = namespace(weights), extract(x, y, weights, most, scale)
    in_use = (np.arange(most) < counts[:, None]) & (found.mix.diagonal(axis1=1, axis2=2) > 0)
    effects = found.effects * in_use[..., None]
    coef = found.slopes(effects.mT)
    intercept = found.target_centre - xp.vecdot(coef, found.centre)
    # With normal scores, two classes' log odds are the difference of their fitted values over the
    # summed residual variance. One row's worth of error keeps an exact fit from certainty.
    shares, rows = found.target_centre, weights.sum(axis=1, dtype=xp.float64)
    explained = (effects**2).sum(axis=(1, 2))
    residual = xp.maximum((shares * (1 - shares)).sum(axis=1) - explained, 0)
    sharpness = ((shares > 1e-12).sum(axis=1) - 1) * (rows + 1) / (rows * residual + 1)
    return PLSFits(coef, intercept, in_use.sum(axis=1), sharpness, found.status)


def _fitted_targets(
    x: Shifted, y: Shifted, weights: Array, counts: Array, most: int, scale: bool
) -> Outcome:
    """The table's rows have their scores already, so they need no coefficients."""
    found = extract(x, y, weights, most, scale)
    effects = found.effects[..., 0] * (np.arange(most) < counts[:, None])
    return Outcome((effects[:, None] @ found.scores)[:, 0] + found.target_centre, found.status)


def _sharpened(fits: PLSFits, x: Array) -> Array:
    sharpness = fits.sharpness[:, None]
    return linear_predictors(fits.coef * sharpness[..., None], fits.intercept * sharpness, x).mT
