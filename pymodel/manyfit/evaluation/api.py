"""`evaluate` and `compare`."""

import os
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import TypeVar

from numpy.typing import ArrayLike
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import FitFailedWarning

from manyfit.base.decisions import Costs, Priors
from manyfit.base.validation import Seed, check_option, check_seed, with_sample_weight
from manyfit.engine.checkpoint import Checkpoint
from manyfit.engine.executors import Remote
from manyfit.engine.process import one_blas_thread
from manyfit.engine.progress import Progress
from manyfit.engine.runner import Execution
from manyfit.engine.units import units_of
from manyfit.evaluation.comparison import Comparison
from manyfit.evaluation.data import Data, check_data
from manyfit.evaluation.plans.nested import NestedKFold
from manyfit.evaluation.plans.permutation import Permutation
from manyfit.evaluation.plans.standard import KFold, LeaveOneOut, Plan, Splits, check_plan
from manyfit.evaluation.results import Result
from manyfit.evaluation.resume import run_saving
from manyfit.evaluation.run import Evaluation
from manyfit.evaluation.scorecard import Measures, Scorecard, check_scorecard
from manyfit.models.pipelines import flatten
from manyfit_kernels.cancellation import interruptibly

T = TypeVar("T")

_LARGE_TABLE = 20_000  # cells from which a single fit is worth a thread, for Ctrl-C


def evaluate(
    model: BaseEstimator,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    plan: "Plan | Splits | None" = None,
    random_state: Seed = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    *,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    measure: Measures = None,
    positive: Hashable = None,
    threshold: float | None = None,
    costs: Costs = None,
    priors: Priors = None,
    posteriors: bool = False,
    per_replicate: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress = "auto",
) -> Result:
    """Estimate how well a model does on new rows, by refitting it under a plan.

    Takes one scikit-learn estimator or Pipeline, and otherwise the arguments of `compare`.
    Only the model's settings are used: to score a fitted model as it is, use `validate`.
    Raises ValueError if the model cannot be fitted at all, and warns if some of its fits fail.
    """
    check_model("model", model)
    name = type(flatten(model)[-1]).__name__
    result = compare(
        *({name: model}, X, y, plan, random_state, backend, n_jobs, executor),
        groups=groups,
        sample_weight=sample_weight,
        measure=measure,
        positive=positive,
        threshold=threshold,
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
    models: Mapping[str, BaseEstimator],
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    plan: "Plan | Splits | None" = None,
    random_state: Seed = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    *,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    measure: Measures = None,
    positive: Hashable = None,
    threshold: float | None = None,
    costs: Costs = None,
    priors: Priors = None,
    posteriors: bool = False,
    per_replicate: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress = "auto",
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
        Without groups, the same holds for a row and its copies.
    sample_weight : a survey weight for each row
        It weights the fit, or a Pipeline's last step, and the score. A row is still one
        observation, which is held out whole whatever its weight.
    measure : a name such as "auc", a scikit-learn metric function, or a list of these
        The first is the headline, which ranks the models. docs/validation.md lists the names.
    positive : the class that sensitivity, PPV and the like are about; by default the second of two
    threshold : call a row positive from this posterior, in place of the model's own answer
    costs, priors : a matrix of [truth, answer] and class shares, by which answers are scored
        They do not change the answers: for that, give them to the models too.
    posteriors : keep held-out posteriors, for ROC curves and cost sweeps
    per_replicate : keep the measure of every replicate
    checkpoint : a file that the run is saved to, and resumed or extended from
    progress : "auto" for a bar on long runs, True, False, or a function of (done, total)
    """
    regression = check_models(models)
    execution = Execution(backend, n_jobs, executor, progress)
    check_option("posteriors", posteriors, (False, True))
    check_option("per_replicate", per_replicate, (False, True))
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    if saved and saved.identity and random_state is None:
        random_state = int(saved.identity["seed"])
    seed = check_seed(random_state)
    plan, data = planned(X, y, plan, groups, sample_weight, regression, seed)
    card = check_scorecard(measure, data.table, costs, priors, positive, threshold)
    check_suits(card, plan, len(models), groups is not None)
    run = Evaluation(models, data, plan, card, seed, execution, posteriors, per_replicate)
    with one_blas_thread():
        _stoppably(run.prepare, data)
        if saved and run.refittings:
            run_saving(run, saved)
        elif run.refittings:
            run.refit()
        comparison = _stoppably(run.conclude, data)
    if all(result.failure for result in comparison.values()):
        raise ValueError(_why_none(comparison)) from run.refusal(next(iter(models)))
    return comparison


def planned(
    X: ArrayLike | None,
    y: ArrayLike | None,
    plan: "Plan | Splits | None",
    groups: ArrayLike | None,
    sample_weight: ArrayLike | None,
    regression: bool,
    seed: int,
) -> tuple[Plan, Data]:
    """The checked plan, and the table that it runs on."""
    if plan is None:
        data = check_data(X, y, groups, regression=regression)
        plan = KFold(max(2, min(10, units_of(data.table).size)))
    else:
        plan = check_plan(plan)
        data = plan.data(X, y, groups, regression, seed)
    if sample_weight is not None and not plan.keeps_rows:
        raise ValueError("a Simulation draws its own rows, so it takes no sample_weight")
    return plan, replace(data, table=with_sample_weight(data.table, sample_weight))


def check_suits(card: Scorecard, plan: Plan, n_models: int, has_groups: bool) -> None:
    headline = card.headline.measure
    if not headline.ranks_models and (n_models > 1 or isinstance(plan, Permutation)):
        raise ValueError(
            f"the {headline.title} is best neither high nor low, so it cannot rank models or "
            "permutations; list another measure before it"
        )
    for measure in (scoring.measure for scoring in card.scorings):
        if measure.ranks_rows and isinstance(plan, LeaveOneOut) and not has_groups:
            raise ValueError(
                f"{measure.title} ranks rows that are held out together, so use KFold, not "
                "LeaveOneOut"
            )
        if measure.pooled and isinstance(plan, NestedKFold):
            raise ValueError(
                f"NestedKFold needs a loss for each row, which {measure.title} lacks; use KFold"
            )


def _stoppably(step: Callable[[], T], data: Data) -> T:
    if data.table.x.size <= _LARGE_TABLE:
        return step()
    config = get_config()  # It belongs to this thread, and the step runs on another.

    def configured() -> T:
        with config_context(**config):
            return step()

    return interruptibly(configured)


def _why_none(comparison: Comparison) -> str:
    failures = {result.failure for result in comparison.values()}
    if len(comparison) > 1 and len(failures) == 1:
        return f"no model could be evaluated: {failures.pop()}"
    return "; ".join(result.verdict for result in comparison.values())


def check_models(models: Mapping[str, BaseEstimator]) -> bool:
    """Whether they are regressors."""
    if not isinstance(models, Mapping) or not models:
        raise ValueError("models must be a dict of names and estimators, with at least one")
    for name, model in models.items():
        check_model(f"model {name!r}", model)
    kinds = {hasattr(m, "__sklearn_tags__") and is_regressor(m) for m in models.values()}
    if len(kinds) > 1:
        raise ValueError("the models mix classifiers and regressors")
    return bool(kinds.pop())


def check_model(what: str, model: BaseEstimator) -> None:
    if isinstance(model, type):
        raise ValueError(f"{what} is a class; write {model.__name__}() with its brackets")
    # Some estimators, such as a stack, only offer `predict` once they are fitted.
    methods = ("fit", "predict", "get_params")
    if not all(hasattr(model, method) or hasattr(type(model), method) for method in methods):
        raise ValueError(f"{what} must be a scikit-learn estimator that predicts, not {model!r}")
