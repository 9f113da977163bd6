"""Linear, quadratic and regularised discriminant analysis."""

from collections.abc import Container
from dataclasses import replace
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table
from manyfit.base.decisions import Costs, Priors
from manyfit.base.validation import Choice, Seed, check_number
from manyfit.engine.inner import inner_losses, scoring_bytes
from manyfit.models.discriminant.canonical import Variates, canonical_variates, centred_means
from manyfit.models.discriminant.diagonal import DiagonalFits
from manyfit.models.discriminant.fits import GaussianFits
from manyfit.models.discriminant.gaussian import GaussianClassifier
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import CovarianceRule
from manyfit_kernels.shapes import Array


class QuadraticDiscriminant(GaussianClassifier):
    """Gaussian classes, each with its own covariance. The parameters are LinearDiscriminant's."""

    _pooled = False


class LinearDiscriminant(ClassNamePrefixFeaturesOutMixin, TransformerMixin, GaussianClassifier):
    """Gaussian classes with one covariance.

    Parameters
    ----------
    priors : None, "equal", array or mapping
        None uses the class shares of the training rows.
    costs : None or (K, K) array
        `costs[i, j]` is the cost of saying j when the truth is i.
    shrinkage : "if_singular", number, "ledoit_wolf" or "oas"
        The default regularises only a singular covariance; 0 refuses one. A number up to 1 is the
        weight of a multiple of the total variances.
    ddof : 1 or 0
        1 divides scatter by n - K, as R and SAS do; 0 by n, as scikit-learn does.
    backend : "auto", "c" or "jax"
    reject : None or number
        Rows whose top posterior is lower get no class.
    covariance : "full" or "diagonal"
    method : "plug_in", "predictive" or "debiased"
        The last two allow for the error in the estimates.
    standardize : bool
        False shrinks toward a multiple of I in the columns' own units, as scikit-learn does.
    """

    _pooled = True

    def _variates(self) -> Variates:
        return canonical_variates(self._fitted(), self.priors_[None], self.ddof)

    @property
    def scalings_(self) -> Floats:
        """(p, r): the canonical variates' coefficients, for unit variance within classes."""
        return np.asarray(self._variates().scalings[0].T)

    @property
    def f_ratios_(self) -> Floats:
        """(r,): each variate's variance between classes over its variance within."""
        return np.asarray(self._variates().f_ratios[0])

    @property
    def explained_variance_ratio_(self) -> Floats:
        ratios = self.f_ratios_
        return ratios / (float(ratios.sum()) or 1)

    @property
    def _n_features_out(self) -> int:
        return len(self.f_ratios_)

    def _linear_functions(self) -> tuple[Floats, Floats]:
        centre, apart = centred_means(self._fitted(), self.priors_[None])
        slope = self.fits_.precision_times(apart)[0]
        with np.errstate(divide="ignore"):
            constant = np.log(self.priors_) - (slope * (centre + apart[0] / 2)).sum(axis=1)
        if len(slope) == 2:
            return np.diff(slope, axis=0), np.diff(constant)
        return slope, constant

    @property
    def coef_(self) -> Floats:
        """(K, p) slopes of the plug-in rule; for two classes (1, p), of the second's log odds."""
        return self._linear_functions()[0]

    @property
    def intercept_(self) -> Floats:
        return self._linear_functions()[1]

    def transform(self, X: ArrayLike) -> Floats:
        """The canonical variates of each row, (rows, min(K - 1, p))."""
        x, variates = self._rows_to_score(X), self._variates()
        return np.asarray((x - variates.centre) @ variates.scalings[0].T)


class _Blend(GaussianClassifier):
    """Friedman's family, with `pooling` and `shrinkage` given for each replicate."""

    _pooled = False

    def _rule(self, batch: Batch) -> CovarianceRule:
        return super()._rule(batch)._replace(pooling=batch.settings["pooling"])


class TunedFits(NamedTuple):
    fits: GaussianFits | DiagonalFits
    pooling: Floats  # (B,)
    shrinkage: Floats  # (B,)

    @property
    def status(self) -> Array:
        return self.fits.status


def _least_brier(brier: Array, grid: dict[str, Array]) -> dict[str, Array]:
    return {name: values[brier.argmin(axis=1)] for name, values in grid.items()}


class RegularizedDiscriminant(GaussianClassifier):
    """Friedman's (1989) family between QDA (`pooling=0`) and LDA (`pooling=1`).

    `pooling` and `shrinkage` are each a number from 0 to 1, a list of candidates, or "auto".
    Candidates are compared on `folds` inner folds, in one batch, by the Brier score. The choice
    is kept as `pooling_` and `shrinkage_`. The other parameters are LinearDiscriminant's.
    """

    _pooled = False
    batched_settings = ("pooling", "shrinkage")
    _AUTO: ClassVar = {"pooling": (0, 0.125, 0.354, 0.65, 1), "shrinkage": (0, 0.05, 0.25, 0.5, 1)}
    covariance = "full"
    method = "plug_in"

    def __init__(
        self,
        pooling: Choice = "auto",
        shrinkage: Choice = "auto",
        *,
        priors: Priors = None,
        costs: Costs = None,
        reject: float | None = None,
        ddof: int = 1,
        standardize: bool = True,
        folds: int = 5,
        random_state: Seed = 0,
        backend: str = "auto",
    ) -> None:
        self.pooling = pooling
        self.shrinkage = shrinkage  # type: ignore[assignment]
        self.priors = priors
        self.costs = costs
        self.reject = reject
        self.ddof = ddof
        self.standardize = standardize
        self.folds = folds
        self.random_state = random_state
        self.backend = backend

    def _blend(self) -> _Blend:
        # Any shrinkage above 0 makes it regularise a singular fit, whatever each replicate's is.
        return _Blend(
            self.priors,
            self.costs,
            1.0,
            self.ddof,
            reject=self.reject,
            standardize=self.standardize,
        )

    def _candidates(self, name: str) -> list[float]:
        given = getattr(self, name)
        if isinstance(given, str) and given == "auto":
            return list(self._AUTO[name])
        values = list(given) if np.ndim(given) == 1 and len(given) else [given]
        for value in values:
            check_number(name, value, 0, 1)
        return values

    def _grid(self, given: Container[str] = ()) -> dict[str, Floats]:
        names = [name for name in self.batched_settings if name not in given]
        grid = np.array(list(product(*map(self._candidates, names))), np.float64)
        return dict(zip(names, grid.T, strict=True))

    def check_settings(self, table: Table) -> None:
        self._blend().check_settings(table)
        self._grid()
        check_number("folds", self.folds, 2, whole=True)

    def effort(self, table: Table) -> Effort:
        one, candidates = self._blend().effort(table), len(self._grid()["pooling"])
        tuning = candidates * self.folds * (one.flops + 400 * table.rows * table.n_classes)
        return Effort(one.flops + tuning * (candidates > 1), one.bytes + scoring_bytes(table))

    def _tuned(self, kernels: Backend, batch: Batch) -> Batch:
        grid = self._grid(batch.settings)
        chosen = {name: values[:1].repeat(batch.size) for name, values in grid.items()}
        if any(len(values) > 1 for values in grid.values()):
            losses = inner_losses(self._blend(), kernels, batch, grid, self.folds)
            chosen = kernels.compile(_least_brier)(losses.brier, grid)
        return replace(batch, settings={**batch.settings, **chosen}).knowing(batch.least_weight)

    def fit_batch(self, kernels: Backend, batch: Batch) -> Any:
        tuned = self._tuned(kernels, batch)
        return TunedFits(self._blend().fit_batch(kernels, tuned), **tuned.settings)

    def log_density(self, kernels: Backend, fits: Any, x: Array) -> Array:
        return self._blend().log_density(kernels, fits.fits, x)

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool = False) -> Outcome:
        return self._blend().refit(kernels, self._tuned(kernels, batch), posteriors)

    def leave_one_out(self, kernels: Backend, table: Table) -> None:
        return None

    def _fitted(self) -> Any:
        return super()._fitted().fits

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        self.pooling_, self.shrinkage_ = (
            float(self.fits_.pooling[0]),
            float(self.fits_.shrinkage[0]),
        )
