"""How much worse a model does when it is refitted without each column."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning

from manyfit.analyses.column_sets import (
    addresses_columns,
    column_sets,
    held_constant,
    width,
    without,
)
from manyfit.analyses.margins import margin_findings
from manyfit.base.decisions import Costs, Priors
from manyfit.base.metric_functions import Metric
from manyfit.base.text import listed
from manyfit.base.validation import Seed, check_seed
from manyfit.engine.executors import Remote
from manyfit.engine.process import one_blas_thread
from manyfit.engine.progress import Progress, Report, reporting
from manyfit.engine.runner import Execution
from manyfit.evaluation.api import check_models, check_suits, planned
from manyfit.evaluation.data import Data
from manyfit.evaluation.pairing import differences_from_first
from manyfit.evaluation.plans.standard import Plan, Splits
from manyfit.evaluation.run import Evaluation
from manyfit.evaluation.scorecard import check_scorecard
from manyfit.evaluation.statistics.estimates import Finding

if TYPE_CHECKING:
    import pandas as pd

_NAME = "model"


def importance(
    model: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    plan: "Plan | Splits | None" = None,
    measure: str | Metric | None = None,
    *,
    columns: Mapping[Hashable, Sequence[Hashable]] | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    positive: Hashable = None,
    threshold: float | None = None,
    costs: Costs = None,
    priors: Priors = None,
    random_state: Seed = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    progress: Progress = "auto",
) -> "pd.DataFrame":
    """Measure how much worse a model does when it is refitted without each column.

    The fits with and without a column use the same resamples, so the difference is paired. It is
    the value of a column given all the others: two columns that say the same thing can each be
    spared, so both score near 0. A categorical column counts as one, and so do indicator columns
    with a common stem, such as "soil=clay" and "soil=sand".

    Parameters
    ----------
    model : estimator or Pipeline
        Any scikit-learn classifier or regressor.
    X : array-like of shape (n_rows, n_columns)
        The table, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class, or its numeric target for a regressor.
    plan : plan, scikit-learn splitter or list of splits, optional
        How to resample the rows, as in `evaluate`. The default is ``KFold(10, 10)``.
    measure : str or callable, optional
        One measure, as in `evaluate`. The default is the error, or a regressor's squared error. A
        smooth measure such as "brier" finds smaller effects.
    columns : dict, optional
        Sets of columns to leave out together, as lists by name. Only these sets are then tried.
    groups : array-like of shape (n_rows,), optional
        A label for each row, such as its patient. The rows of a group are resampled together.
        Without groups, a row and its exact copies are.
    sample_weight : array-like of shape (n_rows,), optional
        Survey weights, as in `evaluate`.
    positive : class label, optional
        The class that sensitivity, PPV and similar measures are about. Of two classes, the default
        is the second in sorted order.
    threshold : float, optional
        Call a row positive if its posterior probability of the positive class is at least this, in
        place of the model's own prediction.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the loss for predicting class j when the truth is class i. It affects
        only the scoring, as in `evaluate`.
    priors : "equal", array-like or dict, optional
        The classes' shares of the population, if they differ from the table's. They affect only the
        scoring, as in `evaluate`.
    random_state : int, Generator or None, default=0
        The seed, which fixes the result. None draws a new one.
    backend : {"auto", "c", "jax"}, default="auto"
        The kernels for models whose own ``backend`` is "auto".
    n_jobs : int, default=-1
        The number of cores to use; -1 means all of them.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the refits on a pool or a cluster. See :doc:`/docs/large-runs`.
    progress : "auto", bool or callable, default="auto"
        Whether to show a progress bar, or a function of ``(done, total)``. See `evaluate`.

    Returns
    -------
    DataFrame
        A row for each column or set, with the ``estimate`` and the ``low`` and ``high`` ends of its
        95% interval. A positive value means that the model does worse without the column, whichever
        way the measure runs. The intervals are not adjusted for their number.

    See Also
    --------
    manyfit.report.plot_importance : Draw the result.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> sets = {"sepal": X.columns[:2], "petal": X.columns[2:]}
    >>> mf.importance(mf.LinearDiscriminant(), X, y, measure="brier", columns=sets).round(2)
            estimate   low  high
    column
    sepal       0.03 -0.01  0.07
    petal       0.24  0.17  0.32
    """
    import pandas as pd

    if X is None:
        raise ValueError("X is missing; importance needs a table whose columns it can leave out")
    execution, seed = Execution(backend, n_jobs, executor, progress), check_seed(random_state)
    plan, data = planned(X, y, plan, groups, sample_weight, check_models({"model": model}), seed)
    card = check_scorecard(measure, data.table, costs, priors, positive, threshold)
    if len(card.scorings) > 1:
        raise ValueError("importance takes one measure at a time")
    check_suits(card, plan, 2, groups is not None)
    sets = column_sets(data, columns)
    with reporting(progress) as report, one_blas_thread():
        whole = Evaluation({_NAME: model}, data, plan, card, seed, execution, False, False)
        search = _Search(whole, sets, report)
        search.run()
    if search.troubles:
        causes = listed(
            (f"with {which}, {cause.rstrip('.')}" for which, cause in search.troubles.items()), 3
        )
        warnings.warn(causes, FitFailedWarning, stacklevel=2)
    index = pd.Index(list(sets), name="column", tupleize_cols=False)
    table = pd.DataFrame(
        np.array([search.gaps[n] for n in sets]), index, ["estimate", "low", "high"]
    )
    table.attrs |= {"measure": card.headline.measure.name, "plan": str(plan)}
    return table


class _Search:
    """The runs without each set of columns, each set against the run with them all."""

    def __init__(self, whole: Evaluation, sets: dict[Hashable, list[int]], report: Report) -> None:
        self.whole = replace(whole, execution=replace(whole.execution, progress=self._progress))
        self.sets, self._report = sets, report
        self._runs_done = self._fits_in_a_run = self._fits_done = 0
        self.gaps: dict[Hashable, Sequence[float]] = {}
        self.troubles: dict[str, str] = {}

    def run(self) -> None:
        whole, reference = self._evaluated(self.whole.data)
        if reference is None:
            raise ValueError(whole.result(_NAME)[0].verdict)
        whole_is_lossy, self._runs_done = self._is_lossy("all the columns", whole, reference), 1

        def settle(found: dict[Hashable, Finding], lossy: bool = False) -> None:
            findings, flags = [reference, *found.values()], [whole_is_lossy] + [lossy] * len(found)
            gaps = differences_from_first(findings, flags, whole.plan)
            self.gaps |= dict(zip(found, gaps.tolist(), strict=True))

        for found in margin_findings(whole, self.sets):
            settle(found)
            self._runs_done += len(found)
        for name in [name for name in self.sets if name not in self.gaps]:
            run, finding = self._without(self.sets[name])
            lossy, self.gaps[name] = self._is_lossy(f"no {name!r}", run, finding), [np.nan] * 3
            if finding is not None:
                settle({name: finding}, lossy)
            self._runs_done += 1

    def _without(self, places: list[int]) -> tuple[Evaluation, Finding | None]:
        data = self.whole.data
        if not addresses_columns(self.whole.models[_NAME]) and len(places) < width(data):
            run, finding = self._evaluated(without(data, places))
            if finding is not None:
                return run, finding
        return self._evaluated(held_constant(data, places))

    def _evaluated(self, data: Data) -> tuple[Evaluation, Finding | None]:
        run = replace(self.whole, data=data)
        run.prepare()
        if run.refittings:
            run.refit()
        return run, run.finding(_NAME)

    def _is_lossy(self, which: str, run: Evaluation, finding: Finding | None) -> bool:
        """Whether any fit failed, in which case the cause is kept for the warning."""
        if finding is not None and not run.fits(_NAME).failed:
            return False
        result = run.result(_NAME)[0]
        self.troubles[which] = result.failure or result.notes[0]
        return True

    def _progress(self, done: int, total: int) -> None:
        """A run of margins counts its sets before it knows which need a run of their own."""
        fits = self._fits_in_a_run = self._fits_in_a_run or total
        total = (len(self.sets) + 1) * fits
        self._fits_done = min(max(self._fits_done, self._runs_done * fits + done), total)
        self._report(self._fits_done, total)
