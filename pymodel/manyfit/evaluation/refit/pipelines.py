"""Whether a model, with the steps before it, can be refitted in batches on the user's table."""

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.base.batch import Table
from manyfit.base.estimators import BatchedModel
from manyfit.base.validation import check_finite
from manyfit.evaluation.data import Data
from manyfit.models.pipelines import Steps, without_idle_scalers
from manyfit.models.real_fits import batch_equals_fit
from manyfit.models.steps import is_imputer
from manyfit.models.tuning import Tuned


def batched_steps(steps: list[BaseEstimator], data: Data) -> Steps | None:
    """None unless every step has a batched form that is exact on this table."""
    if (found := Steps.of(steps)) is None:
        return None
    data.require_numbers()
    x = data.table.x
    if not np.isfinite(x).all():
        imputes = any(map(is_imputer, steps))
        check_finite(np.where(np.isnan(x), 0.0, x) if imputes else x, data.table.feature_names)
        if not is_imputer(steps[0]):  # No other step has a batched form for gaps.
            return None
    return found


def steps_before(last: BaseEstimator, steps: list[BaseEstimator], data: Data) -> Steps | None:
    """Those that a batch needs before the model `last`; None if the model needs real fits."""
    table = data.table
    if not (isinstance(last, BatchedModel) and batch_equals_fit(last)):
        return None
    if isinstance(last, Tuned) and last.holds_whole_estimators:
        # Its own steps may fill gaps or encode text, and must not see the rows' weights.
        if data.not_numeric or table.sample_weight is not None:
            return None
        if not np.isfinite(table.x).all() and not any(map(is_imputer, steps)):
            return None if steps else Steps([], [])
    return batched_steps(without_idle_scalers(steps, last, table), data)


def tunes_in_batches(last: BaseEstimator, prepared: Table) -> bool:
    """False for a search whose candidates need real fits, which then get the user's own table."""
    return not isinstance(last, Tuned) or last.stays_batched(prepared)
