"""How much worse a model does when it is refitted without each column."""

import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import _safe_indexing

from manyfit.base.decisions import Costs, Priors
from manyfit.base.metric_functions import Metric
from manyfit.base.text import listed
from manyfit.base.validation import Seed, check_seed
from manyfit.engine.executors import Remote
from manyfit.engine.inner_cv import parts_of
from manyfit.engine.process import one_blas_thread
from manyfit.engine.progress import Progress, reporting
from manyfit.engine.runner import Execution
from manyfit.evaluation.api import check_models, check_suits, planned
from manyfit.evaluation.data import Data, read_columns
from manyfit.evaluation.pairing import difference
from manyfit.evaluation.plans.standard import Plan, Splits
from manyfit.evaluation.results import Result
from manyfit.evaluation.run import Evaluation
from manyfit.evaluation.scorecard import check_scorecard
from manyfit.evaluation.statistics.estimates import Finding

if TYPE_CHECKING:
    import pandas as pd

# A part with one of these settings picks columns by name or position, so none may be taken away.
_ADDRESSING = ("transformers", "columns", "cols", "func", "categorical_features", "monotonic_cst")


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
    sets, rows = _column_sets(data, columns), {}
    with reporting(progress) as report, one_blas_thread():

        def evaluated(step: int, own: Data) -> tuple[Result, Finding | None]:
            steps = replace(
                execution,
                progress=lambda done, total: report(step * total + done, (len(sets) + 1) * total),
            )
            run = Evaluation({"model": model}, own, plan, card, seed, steps, False, False)
            run.prepare()
            if run.refittings:
                run.refit()
            return run.result("model")

        whole, reference = evaluated(0, data)
        if reference is None:
            raise ValueError(whole.verdict)
        troubles = {"all the columns": whole.notes[0]} if whole.fits.failed else {}
        sign = -1 if card.headline.measure.higher_is_better else 1
        for step, (name, places) in enumerate(sets.items(), 1):
            result, finding = whole, None
            if not _addresses_columns(model) and len(places) < _width(data):
                result, finding = evaluated(step, _without(data, places))
            if finding is None:
                result, finding = evaluated(step, _held_constant(data, places))
            if result.failure or result.fits.failed:
                troubles[f"no {name!r}"] = result.failure or result.notes[0]
            rows[name] = [np.nan] * 3
            if finding is not None:
                results = {"without": result, "with": whole}
                gap = difference(results, {"without": finding, "with": reference}, plan)
                rows[name] = [
                    0.0 + sign * gap.difference,
                    *sorted([sign * gap.low, sign * gap.high]),
                ]
    if troubles:
        causes = listed(
            (f"with {which}, {cause.rstrip('.')}" for which, cause in troubles.items()), 3
        )
        warnings.warn(causes, FitFailedWarning, stacklevel=2)
    index = pd.Index(list(rows), name="column", tupleize_cols=False)
    table = pd.DataFrame(list(rows.values()), index, ["estimate", "low", "high"])
    table.attrs |= {"measure": whole.measure, "plan": whole.plan}
    return table


def _width(data: Data) -> int:
    shape = np.shape(data.given)  # type: ignore[call-overload]
    if len(shape) != 2:
        raise ValueError(f"X has shape {shape}; importance needs rows and columns")
    return int(shape[1])


def _column_sets(
    data: Data, given: Mapping[Hashable, Sequence[Hashable]] | None
) -> dict[Hashable, list[int]]:
    """The places of the columns that are left out together, by name."""
    names = list(getattr(data.given, "columns", range(_width(data))))
    places = {name: place for place, name in enumerate(names)}
    if len(places) < len(names):
        raise ValueError("two columns of X have the same name; rename one")
    if given is None:
        return _with_indicators_joined(data, names)
    if not isinstance(given, Mapping) or not given:
        raise ValueError("columns must be a dict of names and lists of X's columns")
    sets = {}
    for name, members in given.items():
        own = list(members) if np.ndim(members) else [members]  # type: ignore[arg-type]
        if not own or (unknown := [each for each in own if each not in places]):
            problem = f"{listed(map(repr, unknown))}, which X lacks" if own else "no column"
            raise ValueError(f"columns[{name!r}] names {problem}")
        sets[name] = sorted({places[each] for each in own})
    return sets


def _with_indicators_joined(data: Data, names: list[Hashable]) -> dict[Hashable, list[int]]:
    """Columns of 0 and 1 that share a stem, and are never 1 together, encode one category."""
    stems: dict[str, list[int]] = {}
    cells = {}
    for place, name in enumerate(names):
        if isinstance(name, str) and (cuts := [m.start() for m in re.finditer("[=_]", name)]):
            column = _safe_indexing(data.given, place, axis=1)
            if column.dtype.kind in "biuf" and column.dropna().isin([0, 1]).all():
                cells[place] = column.to_numpy(float, na_value=0)
                for cut in [name.index("=")] if "=" in name else cuts:
                    stems.setdefault(name[:cut], []).append(place)
    joined: dict[int, str] = {}
    for stem in sorted(stems, key=len):
        members = stems[stem]
        is_named = len(members) > 1 or str(names[members[0]])[len(stem)] == "="
        is_free = stem not in names and joined.keys().isdisjoint(members)
        if is_named and is_free and np.sum([cells[p] for p in members], axis=0).max() <= 1:
            joined |= dict.fromkeys(members, stem)
    sets: dict[Hashable, list[int]] = {}
    for place, name in enumerate(names):
        sets.setdefault(joined.get(place, name), []).append(place)
    return sets


def _addresses_columns(model: BaseEstimator) -> bool:
    settings = (vars(part).get(name) for part in parts_of(model) for name in _ADDRESSING)
    return any(setting is not None and not isinstance(setting, str) for setting in settings)


def _without(data: Data, places: list[int]) -> Data:
    kept = np.delete(np.arange(_width(data)), places)
    if type(data.given) is np.ndarray:  # `_safe_indexing` would leave it in column order.
        return _with_columns(data, data.given.take(kept, axis=1))
    return _with_columns(data, _safe_indexing(data.given, kept, axis=1))


def _held_constant(data: Data, places: list[int]) -> Data:
    """Each of the columns takes its commonest value in every row, so that it says nothing."""
    import pandas as pd

    given: Any = data.given
    given = given.tolil() if issparse(given) else given.copy()
    for place in places:
        if hasattr(given, "iloc"):
            column = given.iloc[:, place]
            given.iloc[:, place] = [*column.mode(), column.iloc[0]][0]
        else:
            column = pd.Series(
                given[:, [place]].toarray()[:, 0] if issparse(given) else given[:, place]
            )
            given[:, place] = [*column.mode(), column.iloc[0]][0]
    return _with_columns(data, given)


def _with_columns(data: Data, X: object) -> Data:
    """The rows keep their units, so that every refit sees the same resamples."""
    x, names, not_numeric = read_columns(X)
    return Data(X, replace(data.table, x=x, feature_names=names), not_numeric)
