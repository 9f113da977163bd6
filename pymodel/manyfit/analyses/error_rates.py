"""Leave-one-out posteriors, and error rates as SAS's DISCRIM estimates them.

Both follow the textbook in leaving out single rows, whether or not they have copies. Their
`backend`, `n_jobs`, `executor` and `progress` are those of `compare`.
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
    """Each row's posteriors, (rows, classes), under `model` fitted to all the other rows."""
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
    """Each class's error by counting, and from the posteriors, with prior-weighted totals.

    `method` is "leave_one_out", "resubstitution", or "test" for a fitted model and new rows.
    The posterior estimates trust the model, and may be negative. A rejected row is an error.
    """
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
