"""Linear regression by least squares, with or without a penalty."""

from dataclasses import dataclass

import numpy as np

from manyfit.base.arrays import assigned, namespace
from manyfit.base.batch import Batch, Floats, Table, ratio_or_zero
from manyfit.models.discriminant.summary import Summary
from manyfit.models.linear import inference
from manyfit.models.linear.base import Regressor
from manyfit.models.linear.paths import LinearFits
from manyfit.models.linear.penalised import PenalisedModel
from manyfit.models.row_products import RowProducts, row_products
from manyfit.models.shifted import Shifted, shifted_columns, sum_rows
from manyfit_kernels import Backend
from manyfit_kernels.gaussian import CovarianceRule, Gaussians, Moments
from manyfit_kernels.shapes import Array

# Beyond this variance inflation, the normal equations need the kernel's iterative refinement.
_MOST_INFLATION = 1e5
_LEAST_DUAL_RIDGE = 1e-7  # for each column; a weaker ridge needs that refinement too
_FEW_COLUMNS, _CACHED_CELLS = 40, 2_000_000
_LEAST_SLACK = 1e-4  # of a leverage below 1, for the closed form of leaving its row out


@dataclass(eq=False, repr=False)
class LinearRegressor(PenalisedModel, Regressor):
    """Linear regression of one target: least squares, ridge, the lasso or the elastic net.

    It standardises the columns inside each fit, so it needs no scaler. :doc:`/docs/linear` gives
    the objective, and says what happens with redundant columns and with more columns than rows.

    Parameters
    ----------
    penalty : "auto" or float, default="auto"
        The strength of the penalty, which is glmnet's lambda. "auto" chooses it by five-fold
        cross-validation of the squared error. 0 is ordinary least squares, as in R's ``lm``.
    l1_ratio : float, default=0.0
        The kind of penalty, which is glmnet's alpha: 0 for ridge, 1 for the lasso, and a value
        between them for the elastic net.
    backend : {"auto", "c", "jax"}, default="auto"
        Which kernels do the arithmetic. See `manyfit_kernels.get_backend`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_columns,)
        The slopes, in the units of X and y.
    intercept_ : float
        The prediction where every column is 0.
    penalty_ : float
        The penalty that was given or chosen, or the ridge that replaced a penalty of 0.
    deviance_ : float
        The residual sum of squares.
    residual_freedom_ : float
        The number of rows, less 1 for the intercept and 1 for each column that the fit uses.
    standard_errors_ : ndarray of shape (1 + n_columns,) or None
        The standard errors, with the intercept's first. A penalised fit has None.
    regularised_ : bool
        Whether a fit without a penalty had many solutions, so that one had to be picked.

    See Also
    --------
    PLSRegressor : A linear model on a few components, for many correlated columns.
    bootstrap_statistic : The bootstrap distribution of the coefficients.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, scaled=False)
    >>> lasso = mf.LinearRegressor(penalty=10, l1_ratio=1).fit(X, y)
    >>> lasso.coef_.round(1)
    array([ 0. ,  0. ,  5.1,  0.5,  0. ,  0. , -0.2,  0. , 37.5,  0. ])
    >>> lasso.predict(X[:2]).round()
    array([196.,  91.])
    """

    penalty: float | str = "auto"
    l1_ratio: float = 0.0
    backend: str = "auto"

    def _fit_under(
        self, kernels: Backend, batch: Batch, penalty: Array, tolerance: float
    ) -> LinearFits:
        table, is_wide = batch.table, batch.table.columns >= batch.table.rows
        # These two short cuts beat the JAX kernel. They beat the C kernel only on a few columns, or
        # where its copy of the rows would leave the cache.
        is_large = not is_wide and table.rows * table.columns > _CACHED_CELLS
        is_quicker = kernels.compiles or table.columns <= _FEW_COLUMNS or is_large
        saves_time = is_quicker and not self._lasso_share
        if saves_time and not (is_wide or table.is_stacked):
            moments = kernels.moments(table.derived(_with_target), None, batch.weights)
            ridged, penalty = (
                kernels.compile(_add_ridge)(moments, penalty),
                kernels.xp.asarray(penalty),
            )
            factored = kernels.fit_gaussians(ridged, CovarianceRule(ddof=0.0))
            fits, is_accurate = kernels.compile(_read_slopes)(ridged, factored, penalty)
            if is_accurate:
                return fits
        elif saves_time and is_wide and self.penalty:
            products, x = row_products(kernels, batch, True), table.derived(shifted_columns)
            fits, is_accurate = kernels.compile(_dual_ridge)(products, x, table.y, penalty)
            if is_accurate:
                return fits
        return super()._fit_under(kernels, batch, penalty, tolerance)

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Array, Array] | None:
        """Each row's prediction (n,) without it in closed form, and where that is exact (n,).

        A penalty has none, since leaving a row out changes how the columns are standardised.
        """
        if self.penalty != 0 or table.columns + 1 >= table.rows:
            return None
        batch = Batch.single(table)
        fits = self.fit_batch(kernels, batch)
        moments = kernels.moments(table.x, None, batch.weights)
        columns = kernels.fit_gaussians(moments, CovarianceRule(ddof=0.0))
        slack = 1 - (1 + kernels.squared_distances(columns, table.x)[0, :, 0]) / table.rows
        residual = table.y - self.predictors(kernels, fits, table.x)[0, 0]
        is_regular = (fits.status[0] == 0) & columns.used.all()
        return table.y - ratio_or_zero(residual, slack), is_regular & (slack > _LEAST_SLACK)

    @property
    def coef_(self) -> Floats:
        return np.asarray(super().coef_[0])

    @property
    def intercept_(self) -> Floats:
        return np.asarray(super().intercept_[0])[()]

    def _describe(self, kernels: Backend, batch: Batch) -> None:
        table, weights = batch.table, batch.weights[0].astype(np.float64)
        self.rows_, used = float(weights.sum()), inference.used_columns(self)
        self.deviance_ = float((table.y - table.x @ self.coef_ - self.intercept_) ** 2 @ weights)
        self.residual_freedom_ = self.rows_ - 1 - int(used.sum())
        self.standard_errors_ = None
        if not self.penalty_ and self.residual_freedom_ > 0 and self.coef_[used].all():
            unit = inference.standard_errors(table.x, weights, None, used)[0]
            self.standard_errors_ = unit * np.sqrt(self.deviance_ / self.residual_freedom_)

    def summary(self) -> Summary:
        """Tabulate the coefficients.

        Without a penalty, the table also has standard errors, t tests and 95% confidence intervals.

        Returns
        -------
        Summary
            It prints as text, and its ``tables`` hold the DataFrame.
        """
        estimates = np.r_[self.intercept_, self.coef_]
        errors, freedom = self.standard_errors_, self.residual_freedom_
        table = inference.coefficient_table(self, estimates, errors, freedom)
        notes = [f"The residual sum of squares is {self.deviance_:.6g}."]
        return inference.summary_of(self, self.rows_, notes, {"Coefficients": table})


def _with_target(table: Table) -> Floats:
    return np.column_stack([table.x, table.y])


def _add_ridge(moments: Moments, penalty: Array) -> Moments:
    """The target's own square is doubled, so that it has a pivot even if the fit is exact."""
    xp, scatter = namespace(moments.scatter), moments.scatter
    order = scatter.shape[-1]
    sd = xp.sqrt(ratio_or_zero(scatter[:, 0, -1, -1], moments.count[:, 0]))
    is_target = np.arange(order) == order - 1
    factor = xp.where(is_target, 2.0, 1 + ratio_or_zero(penalty, sd)[:, None])
    diagonal = np.s_[:, :: order + 1]
    flat = assigned(scatter.reshape(len(scatter), -1), diagonal, factor * _diagonal(scatter))
    return moments._replace(scatter=flat.reshape(scatter.shape))


def _diagonal(matrices: Array) -> Array:
    return matrices[:, 0].diagonal(axis1=1, axis2=2)


def _read_slopes(ridged: Moments, factored: Gaussians, penalty: Array) -> tuple[LinearFits, Array]:
    """The whitener's last row is a multiple of the target's residual on the columns."""
    last, mean = factored.whitener[:, :, -1], ridged.mean
    coef = -ratio_or_zero(last[..., :-1], last[..., -1:])
    intercept = mean[..., -1] - (coef * mean[..., :-1]).sum(axis=2)
    inflation = _diagonal(factored.whitener) ** 2 * _diagonal(ridged.scatter)
    is_sound = factored.used & (inflation < _MOST_INFLATION * ridged.count)
    fits = LinearFits(coef, intercept, penalty, factored.status)
    return fits, is_sound.all() & (factored.status == 0).all()


def _dual_ridge(
    rows: RowProducts, x: Shifted, y: Array, penalty: Array
) -> tuple[LinearFits, Array]:
    """A wide table's slopes are a sum of its rows, and one system gives that sum's factors."""
    xp, share, (n, p) = namespace(rows.gram), rows.share[:, 0], x.values.shape[-2:]
    level = xp.vecdot(share, y)[:, None]
    targets = (y - level) * xp.sqrt(share)
    ridge = ratio_or_zero(penalty, xp.sqrt(xp.vecdot(targets, targets)))
    is_firm = ridge > _LEAST_DUAL_RIDGE * p
    system = rows.gram + xp.where(is_firm, ridge, 1.0)[:, None, None] * xp.eye(n)
    coef = (
        rows.combine(xp.linalg.solve(system, targets[..., None]).mT, x.values) * rows.gain[:, None]
    )
    intercept = level - xp.vecdot(coef, x.origin + sum_rows(rows.share, x.values))
    fits = LinearFits(coef, intercept, xp.asarray(penalty), xp.zeros(len(coef), xp.int32))
    return fits, (is_firm & xp.isfinite(intercept[:, 0])).all()
