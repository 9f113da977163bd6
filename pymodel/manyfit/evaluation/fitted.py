"""`validate`: scoring a fitted model on new rows, as a plan of one replicate that fits nothing."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from manyfit.base.batch import Batch, Effort, Outcome, Refitted, Table
from manyfit.base.decisions import Costs, Priors
from manyfit.base.measures import Output, Scoring
from manyfit.base.text import counted, listed
from manyfit.base.validation import with_sample_weight
from manyfit.engine.draws import Draw, Draws, Numbers
from manyfit.engine.runner import Execution
from manyfit.engine.units import units_of
from manyfit.evaluation.api import check_model
from manyfit.evaluation.data import Data, check_data
from manyfit.evaluation.plans.standard import MAIN, Plan
from manyfit.evaluation.refit.refitters import Refitter
from manyfit.evaluation.results import Result
from manyfit.evaluation.run import Evaluation
from manyfit.evaluation.scorecard import Measures, check_scorecard
from manyfit.evaluation.statistics.estimates import Finding, held_out_finding
from manyfit.evaluation.statistics.totals import Fits, Totals
from manyfit.models.grids import Candidate
from manyfit.models.pipelines import flatten
from manyfit.models.real_fits import real_answers, real_scores
from manyfit_kernels import Backend


def validate(
    fitted: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    measure: Measures = None,
    groups: ArrayLike | None = None,
    positive: Hashable = None,
    *,
    threshold: float | None = None,
    sample_weight: ArrayLike | None = None,
    costs: Costs = None,
    priors: Priors = None,
) -> Result:
    """Score a fitted model on rows that it has not seen. Nothing is refitted.

    This is external validation. The model is fixed, so the intervals allow only for the sampling of
    the new rows. manyfit cannot tell whether the model was in fact trained on them.

    Parameters
    ----------
    fitted : estimator or Pipeline
        Any fitted scikit-learn classifier or regressor, such as one from `load`.
    X : array-like of shape (n_rows, n_columns)
        The new rows.
    y : array-like of shape (n_rows,)
        Their true classes or targets. Labels that the model never saw are refused, and so are rows
        that are all of one class.
    measure : str, callable or list, optional
        A name such as "auc", a scikit-learn metric function, or a list of these. `evaluate` lists
        the names and the default.
    groups : array-like of shape (n_rows,), optional
        A label for each row, such as its patient. The intervals allow for the clustering.
    positive : class label, optional
        The class that sensitivity, PPV and similar measures are about. Of two classes, the default
        is the second in sorted order.
    threshold : float, optional
        Call a row positive if its posterior probability of the positive class is at least this, in
        place of the model's own prediction.
    sample_weight : array-like of shape (n_rows,), optional
        Survey weights, as in `evaluate`.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the loss for predicting class j when the truth is class i. It affects
        only the scoring, as in `evaluate`.
    priors : "equal", array-like or dict, optional
        The classes' shares of the population, if they differ from the table's. They affect only the
        scoring, as in `evaluate`.

    Returns
    -------
    Result
        It keeps the predictions, so it can give ROC, calibration and decision curves.

    See Also
    --------
    evaluate : Estimate performance by refitting, when there are no new rows.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)  # Class 0 is malignant.
    >>> model = mf.LinearDiscriminant().fit(X[:300], y[:300])
    >>> result = mf.validate(model, X[300:], y[300:], ["auc", "sensitivity"], positive=0)
    >>> result.table.round(2)
                 estimate   low  high
    measure
    auc              1.00  0.99   1.0
    sensitivity      0.97  0.89   1.0
    """
    check_model("fitted", fitted)
    name = type(flatten(fitted)[-1]).__name__
    try:
        check_is_fitted(fitted)
    except NotFittedError:
        raise NotFittedError(
            f"this {name} is not fitted; fit it first, or use `evaluate`, which refits it"
        ) from None
    regression = is_regressor(fitted)
    classes = None if regression else np.sort(fitted.classes_)
    data = check_data(X, y, groups, regression=regression, known=classes)
    data = replace(data, table=with_sample_weight(data.table, sample_weight))
    card = check_scorecard(measure, data.table, costs, priors, positive, threshold)
    execution = Execution(n_jobs=1, progress=False)
    run = _Validation({name: fitted}, data, _NewRows(), card, 0, execution, True, False)
    run.prepare()
    if refusal := run.refusal(name):
        raise refusal
    run.refit()
    result = run.conclude()[name]
    if result.failure:
        raise ValueError(result.verdict)
    notes = (*_notes(data.table), *result.notes)
    return replace(result, fits=Fits(), notes=notes)


def _notes(table: Table) -> list[str]:
    units, notes = units_of(table), []
    if units.joined is not None:
        kind = "group" if units.given else "distinct row"
        notes.append(
            f"The rows form {counted(units.size, kind)}, so the intervals treat them as clustered."
        )
    if table.classes is not None:
        absent = table.classes[np.bincount(table.y, minlength=table.n_classes) == 0].tolist()
        notes += [f"These classes have no new rows: {listed(map(repr, absent))}."] * bool(absent)
    return notes


class _NoRowFitted(Draws):
    def __init__(self, rows: int) -> None:
        self.rows = rows

    @property
    def count(self) -> int:
        return 1

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        return Draw(np.zeros((len(numbers), self.rows), np.uint8))


class _NewRows(Plan):
    is_about_all_rows = False

    def streams(self, data: Data, seed: int) -> dict[str, Draws]:
        return {MAIN: _NoRowFitted(data.table.rows)}

    def conclude(self, totals: dict[str, Totals], table: Table, scoring: Scoring) -> Finding:
        return held_out_finding("validation", totals[MAIN], table, scoring)

    def __str__(self) -> str:
        return "validation on new rows"


@dataclass(frozen=True, eq=False)
class _AsFitted(Refitter):
    """The model's errors are not caught, since no other fit could stand in for it."""

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool) -> list[Refitted]:
        model, table, rows = self.candidates[0].model, batch.table, np.arange(batch.table.rows)
        answers = real_answers(model, self.given, rows, table)[None]
        answers = answers if table.classes is None else answers.astype(np.int16)
        scores = real_scores(model, self.given, rows, table)[None] if posteriors else None
        return [Refitted(Outcome(answers, np.zeros(1, np.int32), scores))]


class _Validation(Evaluation):
    refits = False

    def make_refitter(self, candidate: Candidate) -> Refitter:
        offers = {"predict_proba": Output.POSTERIORS, "decision_function": Output.RANKS}
        offered = (output for name, output in offers.items() if hasattr(candidate.model, name))
        output = next(offered, Output.ANSWERS)
        return _AsFitted([candidate], self.data.given, {}, Effort(1, 1), output, "auto")
