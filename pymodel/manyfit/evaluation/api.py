"""`evaluate` and `compare`."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sklearn.base import is_regressor
from sklearn.exceptions import FitFailedWarning

from manyfit.base.measures import check_scoring
from manyfit.base.validation import check_option, check_seed
from manyfit.engine.checkpoint import Checkpoint
from manyfit.engine.executors import check_executor
from manyfit.engine.pool import one_blas_thread, thread_count
from manyfit.engine.progress import check_progress, reporting
from manyfit.engine.runner import run_streams
from manyfit.engine.units import units_of
from manyfit.evaluation.comparison import Comparison
from manyfit.evaluation.data import check_data
from manyfit.evaluation.job import Job
from manyfit.evaluation.plans.standard import KFold, LeaveOneOut, check_plan
from manyfit.evaluation.refit.pipelines import flatten
from manyfit.evaluation.results import Result
from manyfit_kernels import get_backend
from manyfit_kernels.cancellation import interruptibly

T = TypeVar("T")

_LARGE_TABLE = 20_000  # cells from which a single fit is worth a thread, for Ctrl-C


def evaluate(
    model: Any,
    X: Any = None,
    y: Any = None,
    plan: Any = None,
    random_state: Any = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: Any = None,
    *,
    groups: Any = None,
    measure: str | None = None,
    costs: Any = None,
    priors: Any = None,
    posteriors: bool = False,
    per_replicate: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | str | Callable[[int, int], object] | None = "auto",
) -> Result:
    """Estimate how well a model does on new rows, by refitting it under a plan.

    Takes one scikit-learn estimator or Pipeline, and otherwise the arguments of `compare`.
    Raises ValueError if the model cannot be fitted at all, and warns if some of its fits fail.
    """
    _check_model("model", model)
    name = type(flatten(model)[-1]).__name__
    result = compare(
        *({name: model}, X, y, plan, random_state, backend, n_jobs, executor),
        groups=groups,
        measure=measure,
        costs=costs,
        priors=priors,
        posteriors=posteriors,
        per_replicate=per_replicate,
        checkpoint=checkpoint,
        progress=progress,
    )[name]
    if result.fits.failed:
        warnings.warn(f"{name}: {result.notes[0]}", FitFailedWarning, stacklevel=2)
    return result


def compare(
    models: Mapping[str, Any],
    X: Any = None,
    y: Any = None,
    plan: Any = None,
    random_state: Any = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: Any = None,
    *,
    groups: Any = None,
    measure: str | None = None,
    costs: Any = None,
    priors: Any = None,
    posteriors: bool = False,
    per_replicate: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | str | Callable[[int, int], object] | None = "auto",
) -> Comparison:
    """Refit several models on the same resamples, and say which differences are real.

    Parameters
    ----------
    models : dict of name to estimator or Pipeline, or a `Grid`
        One that fails is reported with its cause, and the others still run.
    X, y : the table and its targets; none for a `Simulation`
    plan : a plan or a scikit-learn splitter; by default `KFold(10, 10)`
    random_state : the seed, which fixes the result whatever runs the work
    backend : "auto", "c" or "jax", for the models whose own is "auto"
    n_jobs : the number of cores, counted as in scikit-learn
    executor : a `concurrent.futures.Executor` or a Dask `Client` to run the refits on
    groups : a label for each row; the rows of a group are never on both sides of a split
    measure : "error", "balanced_error", "cost", "log_loss", "brier", "auc" or "squared_error"
    costs, priors : a matrix of [truth, answer] and class shares, by which answers are scored
        They do not change the answers: for that, give them to the models too.
    posteriors : keep held-out posteriors, for ROC curves and cost sweeps
    per_replicate : keep the measure of every replicate
    checkpoint : a file that the run is saved to, and resumed or extended from
    progress : "auto" for a bar on long runs, True, False, or a function of (done, total)
    """
    regression = _check_models(models)
    threads = thread_count(n_jobs)
    get_backend(backend)
    check_executor(executor)
    check_progress(progress)
    check_option("posteriors", posteriors, (False, True))
    check_option("per_replicate", per_replicate, (False, True))
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    resumed_seed = saved.seed if saved and random_state is None else None
    seed = check_seed(random_state) if resumed_seed is None else resumed_seed
    if plan is None:
        data = check_data(X, y, groups, regression=regression)
        plan = KFold(max(2, min(10, units_of(data.table).size)))
    else:
        plan = check_plan(plan)
        data = plan.data(X, y, groups, regression, seed)
    scoring = check_scoring(measure, costs, priors, data.table)
    if scoring.measure == "auc" and isinstance(plan, LeaveOneOut) and groups is None:
        raise ValueError("AUC ranks rows that are held out together, so use KFold, not LeaveOneOut")
    job = Job(models, data, plan, scoring, seed, backend, posteriors, per_replicate)
    with one_blas_thread:
        _run(job, threads, executor, progress, saved)
        comparison = _stoppably(job.conclude, job)
    if all(result.failure for result in comparison.values()):
        raise ValueError(_why_none(comparison)) from job.refusal(next(iter(models)))
    return comparison


def _run(job: Job, threads: int, executor: Any, progress: Any, saved: Checkpoint | None) -> None:
    streams = _stoppably(job.prepare, job)
    if not streams:
        return
    if saved:
        saved.resume(streams, job.identity())
    try:
        with reporting(progress) as report:
            save = saved.save_if_due if saved else lambda: None
            run_streams(list(streams.values()), threads, executor, report, save)
    finally:
        if saved:
            saved.save()


def _stoppably(step: Callable[[], T], job: Job) -> T:
    return interruptibly(step) if job.data.table.x.size > _LARGE_TABLE else step()


def _why_none(comparison: Comparison) -> str:
    failures = {result.failure for result in comparison.values()}
    if len(comparison) > 1 and len(failures) == 1:
        return f"no model could be evaluated: {failures.pop()}"
    return "; ".join(result.verdict for result in comparison.values())


def _check_models(models: Any) -> bool:
    """Whether they are regressors."""
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict of names and estimators, with at least one")
    for name, model in models.items():
        _check_model(f"model {name!r}", model)
    kinds = {hasattr(m, "__sklearn_tags__") and is_regressor(m) for m in models.values()}
    if len(kinds) > 1:
        raise ValueError("the models mix classifiers and regressors")
    return bool(kinds.pop())


def _check_model(what: str, model: Any) -> None:
    if isinstance(model, type):
        raise ValueError(f"{what} is a class; write {model.__name__}() with its brackets")
    # Some estimators, such as a stack, only offer `predict` once they are fitted.
    methods = ("fit", "predict", "get_params")
    if not all(hasattr(model, method) or hasattr(type(model), method) for method in methods):
        raise ValueError(f"{what} must be a scikit-learn estimator that predicts, not {model!r}")
