"""A scikit-learn metric function, or a scorer, as a measure."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from manyfit.base.batch import Floats, Table, Values
from manyfit.base.measures import MEASURES, Measure, Output
from manyfit.base.pooled import Pooled, Predictions, finite_log_odds

Metric = Callable[..., float]

# What a metric wants, by the name of its second parameter or of its scorer's method.
_OUTPUTS = {
    **dict.fromkeys(["y_score", "pred_decision", "decision_function"], Output.RANKS),
    **dict.fromkeys(["y_prob", "y_proba", "predict_proba"], Output.POSTERIORS),
}
_WITHIN_ONE = ("_classification", "_regression")  # Their scores are at most 1, and losses above 0.


@dataclass(frozen=True, eq=False)
class _Call:
    """Calls a metric on each set of predictions, with the user's own labels."""

    function: Metric
    name: str
    output: Output
    offers: frozenset[str]  # the function's parameters that the user has not set

    def __call__(self, given: Predictions) -> Floats:
        values, truths = [], np.broadcast_to(given.truth, given.weights.shape)
        for place, weights in enumerate(given.weights):
            rows, options = np.flatnonzero(weights), {}
            if "sample_weight" not in self.offers:
                rows = np.repeat(rows, np.rint(weights[rows]).astype(np.intp))
            elif (weights[rows] != 1).any():
                options["sample_weight"] = weights[rows]
            if given.classes is not None and "pos_label" in self.offers and len(given.classes) == 2:
                options["pos_label"] = given.classes[given.positive]
            truth = truths[place, rows]
            truth = truth if given.classes is None else given.classes[truth]
            predicted = self._predicted(given, place, rows, "pos_label" in options)
            values.append(self._value(truth, predicted, options) if rows.size else np.nan)
        return np.array(values)

    def _predicted(self, given: Predictions, place: int, rows: Values, is_told: bool) -> Values:
        answers: Values = given.answers[place, rows]
        if given.classes is None:
            return answers
        if given.log_posterior is None:
            if (answers < 0).any():
                raise ValueError(f"{self.name} cannot score the rows that the model rejects")
            return np.asarray(given.classes[answers])
        scores: Floats = given.log_posterior[place, rows]
        if len(given.classes) > 2:
            return np.exp(scores)
        # Without pos_label, scikit-learn's metrics take the scores of the second class.
        column = given.positive if is_told else 1
        if self.output == Output.RANKS:
            return finite_log_odds(scores, column)
        return np.exp(scores[:, column])

    def _value(self, truth: Values, predicted: Values, options: dict[str, object]) -> float:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A resample may lack a class, thousands of times.
            try:
                value = np.asarray(self.function(truth, predicted, **options), np.float64)
            except (TypeError, ValueError) as error:
                if len(np.unique(truth)) < 2:
                    return np.nan
                raise ValueError(f"the measure {self.name} failed: {error}") from error
        if value.size != 1:
            raise ValueError(f"the measure {self.name} gave {value.size} numbers, not one")
        return float(value.item()) if np.isfinite(value) else np.nan


def _rewards_good_predictions(call: _Call, table: Table) -> bool | None:
    """Whether good predictions get a higher value than two bad sets, which err in opposite ways.

    None for a function with no better end, such as a signed error.
    """
    scores = None
    if table.classes is None:
        truth = np.linspace(table.y.min(), table.y.max(), 10)
        gap = truth[::-1] - truth
        answers = truth + np.array([0.1 * gap, np.maximum(gap, 0), np.minimum(gap, 0)])
    else:
        classes = len(table.classes)
        truth, place = np.divmod(np.arange(10 * classes), 10)
        wrong = place < np.where([truth < 0, truth == 0, truth > 0], 8, 2)  # of each class's 10
        answers = (truth + wrong) % classes
        if call.output > Output.ANSWERS:
            scores = np.log(0.8 * np.eye(classes)[answers] + 0.2 / classes)
    values = call(Predictions(truth, answers, scores, np.ones(answers.shape), table.classes, -1))
    good, bad = values[0], values[1:][~np.isclose(values[0], values[1:], atol=0)]
    rises, falls = bool((good > bad).any()), bool((good < bad).any())
    return None if rises == falls else rises


def metric_measure(metric: Metric, table: Table) -> Measure:
    """`metric` takes the truth and the predictions, or comes from `make_scorer`."""
    function, higher_is_better, wants = metric, None, None
    if hasattr(metric, "_score_func"):  # A scorer has no public way to tell what it holds.
        held = vars(metric)
        function, higher_is_better = (
            partial(held["_score_func"], **held["_kwargs"]),
            held["_sign"] > 0,
        )
        wants = str(np.ravel(held["_response_method"])[0])
    inner, fixed = (
        (function.func, function.keywords) if isinstance(function, partial) else (function, {})
    )
    name = getattr(inner, "__name__", type(inner).__name__).replace("<lambda>", "metric")
    home = getattr(inner, "__module__", None) or ""
    parameters = list(inspect.signature(function).parameters)
    if len(parameters) < 2 or parameters[1] == "X":
        raise ValueError(f"the measure {name} must be a function of (y_true, y_pred)")
    output = _OUTPUTS.get(wants or parameters[1], Output.ANSWERS)
    if home.startswith("sklearn.") and "log_loss" in name:  # Its y_pred has been a posterior.
        output = Output.POSTERIORS
    call = _Call(function, name, output, frozenset(parameters) - set(fixed))
    if not home.startswith("sklearn."):
        if higher_is_better is None:  # Only scikit-learn's names can be trusted to tell.
            higher_is_better = _rewards_good_predictions(call, table)
            if higher_is_better and not MEASURES[name].higher_is_better:
                raise ValueError(
                    f"the measure {name} is named like a loss, but it is higher for better "
                    "predictions. Without a parameter pos_label it gets the probability of the "
                    "second class in sorted order. If it is right as it is, rename it"
                )
        name = f"own_{name}" if name in MEASURES else name
    if higher_is_better not in (None, MEASURES[name].higher_is_better):
        name += "_score" if higher_is_better else "_loss"
    read_as = MEASURES[f"own_{name}"]
    return replace(
        read_as,
        name=name,
        title=MEASURES[name].title,
        pooled=Pooled(call, takes_weights="sample_weight" in call.offers),
        output=output,
        settings=repr(sorted(fixed.items())) if fixed else "",
        least=0.0 if home.startswith("sklearn.") and home.endswith(_WITHIN_ONE) else read_as.least,
    )
