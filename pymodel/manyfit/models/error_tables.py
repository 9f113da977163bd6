"""Leave-one-out posteriors, and the error-rate table of SAS's DISCRIM that a summary prints."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from manyfit.base.batch import Effort, Floats, Table, ratio_or_zero
from manyfit.base.decisions import Decision, decide
from manyfit.base.estimators import BatchedClassifier
from manyfit.base.validation import check_seed
from manyfit.engine.draws import LeaveOut
from manyfit.engine.jobs import Chunk, Job
from manyfit.engine.runner import Execution, collect
from manyfit.models.real_fits import batch_equals_fit, refit_as_fitted
from manyfit_kernels import get_backend

if TYPE_CHECKING:
    import pandas as pd


def left_out_log_posteriors(model: BatchedClassifier, table: Table, execution: Execution) -> Floats:
    """Each row's, (n, K), from a fit to all the other rows: in closed form where that is exact."""
    model.check_settings(table)
    backend, rows = execution.backend_for(model), np.arange(table.rows, dtype=np.int32)
    kernels = get_backend(backend)
    with kernels.float64():
        closed = model.leave_one_out(kernels, table) if batch_equals_fit(model) else None
    log_posterior, exact = closed or (np.empty((len(rows), table.n_classes)), rows < 0)
    if not exact.all():
        effort = model.effort(table) + Effort(0, 48 * log_posterior.size)
        seed, draws = check_seed(getattr(model, "random_state", 0)), LeaveOut(rows, rows[~exact])
        job = Job(partial(_held_out_row, model), draws, table, seed, effort, backend)
        log_posterior[~exact] = np.concatenate(collect(job, execution))
    return np.asarray(log_posterior)


def _held_out_row(model: BatchedClassifier, chunk: Chunk) -> Floats:
    found = np.asarray(refit_as_fitted(model, chunk.kernels, chunk.batch, True).log_posterior)
    return np.asarray(found[np.asarray(chunk.batch.weights) == 0][: len(chunk.numbers)])


def rates_table(table: Table, log_posterior: Floats, rule: Decision) -> "pd.DataFrame":
    """Each class's error by counting, and from the posteriors, with prior-weighted totals."""
    import pandas as pd

    assert table.classes is not None
    predicted, rows = decide(log_posterior, rule.costs, rule.reject), np.bincount(table.y)
    priors = rows / table.rows if rule.priors is None else rule.priors
    claimed = np.where(predicted[:, None] == np.arange(len(rows)), np.exp(log_posterior), 0)
    rates = {
        "count": np.bincount(table.y, predicted != table.y) / rows,
        "rejected": np.bincount(table.y, predicted < 0) / rows,
        "posterior": 1 - ratio_or_zero(claimed.mean(axis=0), priors),
        "posterior_stratified": 1 - ratio_or_zero((priors / rows)[table.y] @ claimed, priors),
    }
    with_totals = {name: np.append(rate, priors @ rate) for name, rate in rates.items()}
    return pd.DataFrame(with_totals, pd.Index([*table.classes.tolist(), "(total)"], name="class"))
