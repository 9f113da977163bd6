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
    """Estimate how well a model predicts new rows, by refitting it on resamples of a table.

    Only the model's settings are used: it is fitted from scratch on every resample. To score a
    model that is already fitted, use `validate`.

    Parameters
    ----------
    model : estimator or Pipeline
        Any scikit-learn classifier or regressor. manyfit's own are refitted in batches, which is
        far faster.
    X : array-like of shape (n_rows, n_columns), optional
        The table, as an array or a DataFrame. Only a `Simulation` goes without ``X`` and ``y``.
    y : array-like of shape (n_rows,), optional
        Each row's class, or its numeric target for a regressor.
    plan : plan, scikit-learn splitter or list of splits, optional
        How to resample the rows: a plan such as `KFold` or `Bootstrap`, a splitter, or a list of
        ``(training rows, test rows)``. The default is ``KFold(10, 10)``, or one fold for each row
        or group if there are fewer than ten.
    random_state : int, Generator or None, default=0
        The seed. It fixes the result, however many cores run the work. None draws a new seed, which
        is kept in ``result.seed``.
    backend : {"auto", "c", "jax"}, default="auto"
        The kernels for models whose own ``backend`` is "auto".
    n_jobs : int, default=-1
        The number of cores to use; -1 means all of them.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the refits on a pool or a cluster. See :doc:`/docs/large-runs`.
    groups : array-like of shape (n_rows,), optional
        A label for each row, such as its patient. No split divides a group, and the intervals allow
        for the groups. Without groups, a row and its exact copies are kept together;
        ``groups=range(len(y))`` turns that off.
    sample_weight : array-like of shape (n_rows,), optional
        Survey weights, which say how much of the population each row stands for. They weight the
        fit (a Pipeline's last step) and the score, but a row remains one observation.
    measure : str, callable or list, optional
        What to estimate: a name from the Notes below, a scikit-learn metric function or scorer, or
        a list of these. ``result.error`` and ``result.interval`` are in the first one. The default
        is "error", or "cost" if ``costs`` is given, or "squared_error" for a regressor.
    positive : class label, optional
        The class that sensitivity, PPV, F1 and calibration are about. Of two classes, the default
        is the second in sorted order. Among more it must be named.
    threshold : float, optional
        Call a row positive if its posterior probability of the positive class is at least this, in
        place of the model's own prediction.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the loss for predicting class j when the truth is class i. This only
        scores the predictions. To change them, give the costs to the model too.
    priors : "equal", array-like or dict, optional
        The classes' shares of the population, if they differ from the table's. Like ``costs``, they
        only weight the score.
    posteriors : bool, default=False
        Whether to keep the held-out probabilities, or a regressor's predictions. ROC, calibration
        and decision curves need them.
    per_replicate : bool, default=False
        Whether to keep the measure of every single fit, as ``result.replicate_values``.
    checkpoint : path, optional
        A file to which the run is saved as it goes. Repeat the call to resume from it, or raise the
        plan's replicates to extend a finished run.
    progress : "auto", bool or callable, default="auto"
        "auto" shows a bar once a run has taken a second, on a terminal or in a notebook. A function
        is called with the number of fits done and the number in all.

    Returns
    -------
    Result
        The estimate in ``error``, its 95% ``interval``, and the details. Print it for a summary.

    Raises
    ------
    ValueError
        If the model cannot be fitted on any resample. The message gives the cause.

    Warns
    -----
    sklearn.exceptions.FitFailedWarning
        If some fits fail. They are counted and left out.

    See Also
    --------
    compare : Evaluate several models on the same resamples.
    validate : Score a fitted model on new rows.

    Notes
    -----
    These are the names of the measures. :doc:`/docs/validation` helps to choose among them.

    "error"
        The share of wrong predictions.
    "balanced_error"
        The mean of the classes' error rates.
    "cost"
        The mean of ``costs[truth, prediction]``.
    "log_loss"
        The cross-entropy. As in scikit-learn, probabilities are kept above 2e-16.
    "brier"
        The Brier score. As in scikit-learn, it is summed over the classes, and halved for two.
    "auc"
        The area under the ROC curve, within each fit's held-out rows. With more than two classes it
        is the mean for each class against the rest. `LeaveOneOut` cannot give it.
    "sensitivity", "specificity"
        The share of positive rows that are called positive, and of other rows that are not.
    "ppv", "npv"
        Of the rows called positive, the share that are positive, and of the other rows, the share
        that are not. With ``priors``, they are the values at that prevalence.
    "f1"
        The harmonic mean of sensitivity and PPV.
    "mcc"
        Matthews' correlation, for any number of classes.
    "calibration_slope"
        The slope of a logistic regression of the truth on the predicted log odds. It is 1 at best,
        and lower if the predictions are too extreme.
    "calibration_intercept"
        Calibration in the large: that regression's intercept with the slope fixed at 1. It is 0 at
        best, and higher if the predictions are too low.
    "squared_error", "rmse", "mae", "r2"
        For regressors: the mean squared error, its root, the mean absolute error, and R squared.
        The two calibration measures also apply, by linear regression.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y)
    >>> print(result.verdict)
    LinearDiscriminant: error 1.3% (95% interval 0.2% to 4.4%).

    Several measures come from the same refits, here under the bootstrap.

    >>> measures = ["balanced_error", "brier"]
    >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.Bootstrap(500), measure=measures)
    >>> result.table.round(2)
                    estimate  low  high
    measure
    balanced_error      0.01  0.0  0.05
    brier               0.02  0.0  0.06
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
    """Evaluate several models on the same resamples, and say which differences are real.

    Every argument but the first is the same as in `evaluate`, which describes it in full.

    Parameters
    ----------
    models : dict or Grid
        Estimators or Pipelines by name, either all classifiers or all regressors. One that cannot
        be fitted is reported with its cause, and the others still run.
    X : array-like of shape (n_rows, n_columns), optional
        The table, as an array or a DataFrame.
    y : array-like of shape (n_rows,), optional
        Each row's class, or its numeric target for a regressor.
    plan : plan, scikit-learn splitter or list of splits, optional
        How to resample the rows, as in `evaluate`. The default is ``KFold(10, 10)``.
    random_state : int, Generator or None, default=0
        The seed, which fixes the result. None draws a new one.
    backend : {"auto", "c", "jax"}, default="auto"
        The kernels for models whose own ``backend`` is "auto".
    n_jobs : int, default=-1
        The number of cores to use; -1 means all of them.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the refits on a pool or a cluster. See :doc:`/docs/large-runs`.
    groups : array-like of shape (n_rows,), optional
        A label for each row, such as its patient. The rows of a group are resampled together.
        Without groups, a row and its exact copies are.
    sample_weight : array-like of shape (n_rows,), optional
        Survey weights, as in `evaluate`.
    measure : str, callable or list, optional
        A name such as "auc", a scikit-learn metric function, or a list of these. The first one
        ranks the models. `evaluate` lists the names.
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
    posteriors : bool, default=False
        Whether to keep the held-out probabilities, for ROC, calibration and decision curves.
    per_replicate : bool, default=False
        Whether to keep the measure of every single fit.
    checkpoint : path, optional
        A file to which the run is saved as it goes. Repeating the call resumes from it.
    progress : "auto", bool or callable, default="auto"
        Whether to show a progress bar, or a function of ``(done, total)``. See `evaluate`.

    Returns
    -------
    Comparison
        A `Result` for each name, with the paired differences and a verdict in words.

    Raises
    ------
    ValueError
        If none of the models can be fitted.

    See Also
    --------
    Grid : One model at several settings.
    Tuned : A model that chooses its own settings.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> from sklearn.dummy import DummyClassifier
    >>> models = {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}
    >>> comparison = mf.compare(models | {"majority": DummyClassifier()}, X, y, mf.KFold(10, 3))
    >>> comparison.table[["error", "low", "high", "contender"]].round(2)
              error   low  high  contender
    model
    qda        0.01  0.00  0.03       True
    lda        0.02  0.01  0.05       True
    majority   0.60  0.53  0.67      False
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
            f"the {headline.title} is best neither high nor low but at a fixed value, so it "
            "cannot rank models or permutations; list another measure, such as 'brier', before it"
        )
    for measure in (scoring.measure for scoring in card.scorings):
        if measure.ranks_rows and isinstance(plan, LeaveOneOut) and not has_groups:
            raise ValueError(
                f"{measure.title} ranks the held-out rows against each other, and LeaveOneOut "
                "holds out only one at a time; use KFold"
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
