"""Leave-one-out posteriors, and the error-rate tables of SAS's DISCRIM."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from manyfit.base.batch import Batch, Floats, Table
from manyfit.base.decisions import decide
from manyfit.base.estimators import BatchedClassifier
from manyfit.base.validation import check_option, check_seed, check_table
from manyfit.engine.pool import map_chunks, thread_count
from manyfit.models.discriminant.scatter import ratio_or_zero
from manyfit_kernels import get_backend

if TYPE_CHECKING:
    import pandas as pd

_CHUNK_BYTES = 32 << 20


def leave_one_out_proba(model: BatchedClassifier, X: Any, y: Any) -> Floats:
    """Each row's posteriors, (rows, classes), under `model` fitted to all the other rows."""
    return np.exp(_left_out(model, check_table(X, y)))


def _left_out(model: BatchedClassifier, table: Table) -> Floats:
    model.check_settings(table)
    kernels, n = get_backend(model.backend), table.rows
    seed = check_seed(getattr(model, "random_state", 0))
    with kernels.float64():
        closed = model.leave_one_out(kernels, table)
    log_posterior, exact = closed or (np.empty((n, table.n_classes)), np.zeros(n, bool))

    def refit(rows: NDArray[np.intp]) -> Floats:
        weights = (rows[:, None] != np.arange(n)).view(np.uint8)
        batch = Batch(table, weights, seed, rows.astype(np.uint32), held_out_only=True)
        with kernels.float64():
            found = np.asarray(model.refit(kernels, batch, posteriors=True).log_posterior)
        return np.asarray(found[np.arange(len(rows)), rows])

    rest = np.flatnonzero(~exact)
    size = int(
        np.clip(_CHUNK_BYTES // (model.effort(table).bytes + 48 * log_posterior.size), 1, 64)
    )
    chunks = [rest[start : start + size] for start in range(0, len(rest), size)]
    for rows, found in zip(chunks, map_chunks(refit, chunks, thread_count(-1)), strict=True):
        log_posterior[rows] = found
    return np.asarray(log_posterior)


def error_rates(
    model: BatchedClassifier, X: Any, y: Any, method: str = "leave_one_out"
) -> "pd.DataFrame":
    """Each class's error by counting, and from the posteriors, with prior-weighted totals.

    `method` is "leave_one_out", "resubstitution", or "test" for a fitted model and new rows.
    The posterior estimates trust the model, and may be negative. A rejected row is an error.
    """
    import pandas as pd

    check_option("method", method, ("leave_one_out", "resubstitution", "test"))
    table = check_table(X, y)
    assert table.classes is not None
    if method == "leave_one_out":
        log_posterior = _left_out(model, table)
    else:
        model = model if method == "test" else clone(model).fit(X, y)
        log_posterior = model.predict_log_proba(X)
        if table.classes.tolist() != model.classes_.tolist():
            raise ValueError(f"y must hold every class of the model, {model.classes_.tolist()}")
    rule, classes = model.decision(table), np.arange(table.n_classes)
    predicted = decide(log_posterior, rule.costs, rule.reject)
    rows = np.bincount(table.y)
    priors = rows / table.rows if rule.priors is None else rule.priors
    priors = model.priors_ if method == "test" else priors
    claimed = np.where(predicted[:, None] == classes, np.exp(log_posterior), 0)
    rates = {
        "count": np.bincount(table.y, predicted != table.y) / rows,
        "rejected": np.bincount(table.y, predicted < 0) / rows,
        "posterior": 1 - ratio_or_zero(claimed.mean(axis=0), priors),
        "posterior_stratified": 1 - ratio_or_zero((priors / rows)[table.y] @ claimed, priors),
    }
    with_totals = {name: np.append(rate, priors @ rate) for name, rate in rates.items()}
    return pd.DataFrame(with_totals, pd.Index([*table.classes.tolist(), "(total)"], name="class"))
