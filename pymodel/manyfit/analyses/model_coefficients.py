"""A linear model's coefficients as a statistic, for `bootstrap_statistic`."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone, is_classifier

from manyfit.analyses.moment_statistics import Labels, Statistic, column_names
from manyfit.base.arrays import to_host
from manyfit.base.batch import Batch, Floats, Table, class_totals
from manyfit.base.validation import check_table
from manyfit.models.linear.base import LinearModel
from manyfit.models.real_fits import batch_equals_fit
from manyfit_kernels import Backend, Status


def coefficients(
    model: BaseEstimator, X: ArrayLike, y: ArrayLike | None
) -> tuple[Table, Statistic]:
    """Shaped like `coef_`. Whatever the model chooses for itself, each resample chooses again."""
    if not (isinstance(model, LinearModel) and batch_equals_fit(model)):
        raise ValueError(
            "a model as the statistic must be a LogisticClassifier, LinearRegressor, PLSClassifier "
            f"or PLSRegressor, not {type(model).__name__}"
        )
    if y is None:
        raise ValueError("a model's coefficients need y")
    fitted = clone(model).fit(X, y)
    table = check_table(X, y) if is_classifier(model) else fitted.read_table(X, y)
    shape = fitted.coef_.shape

    def compute(kernels: Backend, batch: Batch) -> Floats:
        fits = to_host(model.fit_batch(kernels, batch))
        undefined = fits.status & int(Status.FAILED)
        if table.classes is not None:
            totals = to_host(class_totals(table.y, batch.weights, table.n_classes))
            undefined |= ~totals.all(axis=1)
        return np.where(undefined[:, None, None], np.nan, fits.coef).reshape(-1, *shape)

    labels: Labels = {}
    if table.classes is not None:
        labels["class"] = table.classes.tolist()[-shape[0] :]
    elif len(shape) == 2:
        labels["target"] = range(shape[0])
    labels["column"] = column_names(table)
    return table, Statistic(compute, labels, effort=model.effort(table))
