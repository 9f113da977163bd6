"""Leave-one-out posteriors, and error rates as SAS's DISCRIM estimates them.

Both follow the textbook in leaving out single rows, whether or not they have copies.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from manyfit.base.batch import Floats
from manyfit.base.estimators import BatchedClassifier
from manyfit.base.validation import check_option, check_table
from manyfit.engine.executors import Remote
from manyfit.engine.progress import Progress
from manyfit.engine.runner import Execution
from manyfit.models.error_tables import left_out_log_posteriors, rates_table

if TYPE_CHECKING:
    import pandas as pd


def _check_model(model: object) -> None:
    if not isinstance(model, BatchedClassifier):
        raise TypeError(
            f"model must be one of manyfit's classifiers, not a {type(model).__name__}; for any "
            "other, use evaluate(model, X, y, LeaveOneOut(), posteriors=True)"
        )


def leave_one_out_proba(
    model: BatchedClassifier,
    X: ArrayLike,
    y: ArrayLike,
    *,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    progress: Progress = "auto",
) -> Floats:
    """Give each row's class probabilities under a model fitted to all the other rows.

    The values always equal those of n real refits, though plain LDA and QDA get them from a closed
    form. As in the textbooks, single rows are left out even if they have copies. To keep copies or
    groups together, use `evaluate` with `LeaveOneOut`.

    Parameters
    ----------
    model : classifier
        One of manyfit's classifiers. Only its settings are used.
    X : array-like of shape (n_rows, n_columns)
        The table of numbers, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class.
    backend : {"auto", "c", "jax"}, default="auto"
        The kernels to use if the model's own ``backend`` is "auto".
    n_jobs : int, default=-1
        The number of cores to use; -1 means all of them.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the refits on a pool or a cluster. See :doc:`/docs/large-runs`.
    progress : "auto", bool or callable, default="auto"
        Whether to show a progress bar, or a function of ``(done, total)``. See `evaluate`.

    Returns
    -------
    ndarray of shape (n_rows, n_classes)
        The probabilities, with the classes in sorted order.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> posteriors = mf.leave_one_out_proba(mf.LinearDiscriminant(), X, y)
    >>> (posteriors.argmax(axis=1) != y).nonzero()[0]
    array([ 96, 121])
    """
    _check_model(model)
    execution = Execution(backend, n_jobs, executor, progress)
    return np.exp(left_out_log_posteriors(model, check_table(X, y), execution))


def error_rates(
    model: BatchedClassifier,
    X: ArrayLike,
    y: ArrayLike,
    method: str = "leave_one_out",
    *,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    progress: Progress = "auto",
) -> "pd.DataFrame":
    """Estimate each class's error rate in the ways that SAS's PROC DISCRIM does.

    Besides counting the errors, it estimates them from the posterior probabilities. Those estimates
    vary less, but they trust the model and can be negative. For confidence intervals, use
    `evaluate`.

    Parameters
    ----------
    model : classifier
        One of manyfit's classifiers. For ``method="test"`` it must be fitted.
    X : array-like of shape (n_rows, n_columns)
        The table of numbers, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class.
    method : {"leave_one_out", "resubstitution", "test"}, default="leave_one_out"
        Score each row by a fit to all the others, or by a fit to all the rows, or take ``X`` as new
        rows for the fitted model.
    backend : {"auto", "c", "jax"}, default="auto"
        The kernels to use if the model's own ``backend`` is "auto".
    n_jobs : int, default=-1
        The number of cores to use; -1 means all of them.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the refits on a pool or a cluster. See :doc:`/docs/large-runs`.
    progress : "auto", bool or callable, default="auto"
        Whether to show a progress bar, or a function of ``(done, total)``. See `evaluate`.

    Returns
    -------
    DataFrame
        A row for each class, and a total that is weighted by the priors. ``count`` is the share of
        rows misclassified, including the share ``rejected``. ``posterior`` and
        ``posterior_stratified`` are the two estimates from probabilities.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> mf.error_rates(mf.LinearDiscriminant(), X, y)[["count", "posterior"]].round(2)
             count  posterior
    class
    0         0.00       0.00
    1         0.04       0.04
    2         0.02       0.01
    (total)   0.02       0.02
    """
    _check_model(model)
    check_option("method", method, ("leave_one_out", "resubstitution", "test"))
    table, execution = check_table(X, y), Execution(backend, n_jobs, executor, progress)
    if method == "leave_one_out":
        log_posterior = left_out_log_posteriors(model, table, execution)
    else:
        model = model if method == "test" else clone(model).fit(X, y)
        log_posterior = model.predict_log_proba(X)
        if np.asarray(table.classes).tolist() != model.classes_.tolist():
            raise ValueError(f"y must hold every class of the model, {model.classes_.tolist()}")
    rule = model.decision(table)
    rule = rule._replace(priors=model.priors_) if method == "test" else rule
    return rates_table(table, log_posterior, rule)
