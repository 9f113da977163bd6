"""Real fits of any estimator, one replicate at a time: what every batched short cut must equal."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from manyfit.base.batch import (
    Batch,
    Effort,
    Flags,
    Floats,
    Indices,
    Outcome,
    Refitted,
    Table,
    Values,
)
from manyfit.base.decisions import Decision, decide
from manyfit.base.estimators import BatchedClassifier, BatchedModel, status_of
from manyfit.engine.failures import cause_of, is_models_own
from manyfit.engine.inner_cv import fitting_on, follow_rows, parts_of
from manyfit.engine.process import alone_in_process
from manyfit.engine.units import units_of
from manyfit_kernels import Backend, Purpose, Status

_PUBLIC_METHODS = {
    "fit",
    "fit_transform",
    "transform",
    "predict",
    "predict_proba",
    "predict_log_proba",
}


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("manyfit.")


def batch_equals_fit(estimator: BaseEstimator) -> bool:
    """Whether the batch methods are known to give what `fit` and `predict` would.

    They are not for a subclass that replaces a method of a finished model, or a public method of
    the base class: the short cuts that it inherits would pass its own code by.
    """
    inner = vars(estimator).get("model")
    if isinstance(inner, BatchedModel) and not batch_equals_fit(inner):
        return False
    kind = type(estimator)
    is_kept = is_ours(kind) or _keeps_our_methods(kind)
    return is_kept and not _PUBLIC_METHODS & vars(estimator).keys()


def _keeps_our_methods(own: type) -> bool:
    kinds = own.__mro__
    last_of_ours = max((place for place, kind in enumerate(kinds) if is_ours(kind)), default=-1)
    for place, kind in enumerate(kinds[: last_of_ours + 1]):
        is_mixin = kind.__module__.startswith("sklearn.") and kind.__name__.endswith("Mixin")
        if is_ours(kind) or is_mixin:
            continue
        methods = {name for name, value in vars(kind).items() if hasattr(value, "__get__")}
        finished = [base for base in kinds[place + 1 :] if _is_finished(base)]
        replaced = {name for name in methods if any(hasattr(base, name) for base in finished)}
        if methods & _PUBLIC_METHODS or any(not n.startswith(("__", "set_")) for n in replaced):
            return False
    return last_of_ours >= 0


def _is_finished(kind: type) -> bool:
    is_batched = hasattr(kind, "fit_batch") or hasattr(kind, "transform_batch")
    return is_batched and not getattr(kind, "__abstractmethods__", ())


def refit_as_fitted(
    model: BatchedModel, kernels: Backend, batch: Batch, posteriors: bool
) -> Outcome:
    """What real fits of one of our models would give, by its batch methods if they can."""
    if batch_equals_fit(model):
        return model.refit(kernels, model.seeded(batch), posteriors)
    return refit_one_by_one(Prototype(model), batch.table.x, kernels, batch, posteriors).outcome


def real_effort(table: Table) -> Effort:
    """A guess: a scikit-learn fit takes a millisecond or more, however small the table."""
    cells = table.rows * max(table.columns, 10)
    return Effort(max(1e8, 1e4 * cells), 8 * table.rows * (table.n_classes + 2))


@dataclass(eq=False)
class _Template:
    model: BaseEstimator  # a private, unfitted copy
    is_followed: bool  # Its inner splits must know the rows' units.
    is_pairwise: bool
    unseeded: list[Any]  # its parts and splitters that have no seed of their own
    is_plain: bool
    has_fitted: bool = False

    def seeded_clone(self, seed: int) -> BaseEstimator:
        """Whatever the user left unseeded follows the run's seed, and not NumPy's generator.

        Only one real fit runs at a time, so nobody else is using the template.
        """
        for holder in self.unseeded:
            holder.random_state = seed
        return deepcopy(self.model) if self.is_plain else clone(self.model)

    def checking_once(self) -> AbstractContextManager[object]:
        """Checking the same settings again takes a tenth of a small fit."""
        is_checked = self.is_plain and self.has_fitted
        return config_context(skip_parameter_validation=True) if is_checked else nullcontext()


def _is_plain(model: object) -> bool:
    """One of scikit-learn's own estimators, with constants for settings, or a Pipeline of them.

    A copy of it is a clone, and its settings are valid in every fit if they are in one. That is
    not so of a search, which passes over invalid candidates.
    """
    settings = dict(getattr(model, "__dict__", {}))
    steps = settings.pop("steps") if type(model) is Pipeline else []
    return (
        type(model).__module__.startswith("sklearn.")
        and all(isinstance(value, str | Real | None) for value in settings.values())
        and all(_is_plain(step) for _, step in steps)
    )


@dataclass(frozen=True, eq=False)
class Prototype:
    """An estimator for many real fits. It is looked through once, and each fit only clones it."""

    estimator: BaseEstimator
    _templates: dict[bool, _Template] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[type, tuple[BaseEstimator]]:
        return Prototype, (self.estimator,)  # A template's classes may exist only in this process.

    def template(self, rows_are_joined: bool) -> _Template:
        if rows_are_joined not in self._templates:
            model = clone(self.estimator)
            holders = (each for part in parts_of(model) for each in (part, vars(part).get("cv")))
            unseeded = [each for each in holders if getattr(each, "random_state", 0) is None]
            pairwise = hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.pairwise
            followed = follow_rows(model, rows_are_joined)
            plain = _is_plain(model) and not followed
            self._templates[rows_are_joined] = _Template(model, followed, pairwise, unseeded, plain)
        return self._templates[rows_are_joined]


def refit_one_by_one(
    prototype: Prototype, given: Any, kernels: Backend, batch: Batch, posteriors: bool
) -> Refitted:
    """Fit a clone to each replicate's repeated rows of `given`, which is X as the user has it."""
    table, counts = batch.table, np.asarray(batch.weights).astype(np.intp)
    seeds = np.asarray(kernels.random_bits(batch.seed, batch.replicates, 1, Purpose.START))[:, 0]
    units = units_of(table)
    template = prototype.template(units.given or units.joined is not None or counts.max() > 1)
    followed, pairwise = template.is_followed, template.is_pairwise
    outcome, causes = Outcome.failed(batch.size, table, posteriors), []
    for replicate, seed in enumerate((seeds >> 1).tolist()):
        x = given if table.x.ndim == 2 else _framed(table.x[replicate], given)
        y = table.y[replicate] if table.y.ndim == 2 else table.y
        rows = np.repeat(np.arange(table.rows), counts[replicate])
        x = _safe_indexing(x, rows, axis=1) if pairwise else x  # Its columns are training rows.
        asked = np.flatnonzero((counts[replicate] == 0) | (not batch.held_out_only))
        targets = y[rows] if table.classes is None else table.classes[y[rows]]
        present = np.bincount(y[rows] if table.n_classes else [0], None, table.n_classes) > 0
        weights = table.sample_weight
        weights = (
            weights if weights is None else np.broadcast_to(weights, counts.shape)[replicate, rows]
        )
        with alone_in_process(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                # Indexing copies, so a step that works in place never reaches the user's table.
                model, train = template.seeded_clone(seed), _take(x, rows)
                has_classes = table.classes is not None
                rule = _for_classes_present(model, table, present)
                with (
                    fitting_on(train, rows, units, has_classes) if followed else nullcontext(),
                    template.checking_once(),
                ):
                    model.fit(train, targets, **weight_arguments(model, weights))
                template.has_fitted = True
                if asked.size and rule and rule.costs is not None and _ends_in_exact_logs(model):
                    # As in a batch, the answer of least expected cost may be the absent class.
                    scores = real_scores(model, x, asked, table)
                    outcome.predicted[replicate, asked] = decide(scores, rule.costs, rule.reject)
                elif asked.size:
                    outcome.predicted[replicate, asked] = real_answers(model, x, asked, table)
                if asked.size and outcome.log_posterior is not None:
                    outcome.log_posterior[replicate, asked] = real_scores(model, x, asked, table)
                status = int(status_of(getattr(last_estimator(model), "fits_", None), 1)[0])
            except Exception as error:
                if not is_models_own(error):
                    raise
                status = Status.NONFINITE
                causes.append(cause_of(error))
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            status |= Status.UNCONVERGED
        if not present.all():
            status |= Status.CLASS_ABSENT
        outcome.status[replicate] = status
    return Refitted(outcome, tuple(dict.fromkeys(causes)))


def _for_classes_present(model: BaseEstimator, table: Table, present: Flags) -> Decision | None:
    """Priors and costs are given for the table's classes, but a fit takes them for its own.

    Returns the whole table's rule, if the model has one.
    """
    if present.all() or not isinstance(last := last_estimator(model), BatchedClassifier):
        return None
    if not any(part is last for part in parts_of(model)):
        return None  # It is frozen, so it is the user's own, and is not refitted.
    try:
        rule = last.decision(table)
    except ValueError:  # A wrapper, such as one against the rest, may give it other classes.
        return None
    if rule.priors is not None:
        last.priors = rule.priors[present] if rule.priors[present].any() else None
    if rule.costs is not None:
        last.costs = rule.costs[np.ix_(present, present)]
    return rule


def weight_arguments(model: BaseEstimator, weights: Floats | None) -> dict[str, Floats]:
    """The argument of `fit` that hands the weights to the model, or to a Pipeline's last step."""
    if weights is None or get_config()["enable_metadata_routing"]:
        return {} if weights is None else {"sample_weight": weights}
    if steps := vars(model).get("steps"):
        if any(hasattr(step, "fit_resample") for _, step in steps):
            raise ValueError(
                "a sampler in the Pipeline adds or removes rows, so sample_weight no longer "
                "matches them"
            )
        name, last = steps[-1]
        return {f"{name}__{key}": value for key, value in weight_arguments(last, weights).items()}
    arguments = signature(model.fit).parameters
    if "sample_weight" in arguments:
        return {"sample_weight": weights}
    if any(each.kind == each.VAR_KEYWORD for each in arguments.values()):
        inner = vars(model).get("estimator")  # A search passes its arguments on.
        return {"sample_weight": weights} if inner is None else weight_arguments(inner, weights)
    raise ValueError(f"{type(model).__name__} takes no sample_weight")


def last_estimator(model: BaseEstimator) -> BaseEstimator:
    """The part that gives the answers: a Pipeline's last step, or the model inside a wrapper."""
    if steps := vars(model).get("steps"):
        return last_estimator(steps[-1][1])
    for name in ("best_estimator_", "final_estimator_", "estimator_", "estimator", "model"):
        if isinstance(inner := vars(model).get(name), BaseEstimator):
            return last_estimator(inner)
    return model


def _take(x: Any, rows: Indices) -> Any:
    return x.take(rows, axis=0) if type(x) is np.ndarray else _safe_indexing(x, rows)


def _framed(x: Floats, given: Any) -> object:
    return type(given)(x, columns=given.columns) if hasattr(given, "iloc") else x


def real_answers(model: BaseEstimator, x: object, rows: Indices, table: Table) -> Values:
    predicted = np.asarray(model.predict(_take(x, rows))).ravel()
    if len(predicted) != len(rows):
        raise ValueError(f"the model gave {len(predicted)} predictions for {len(rows)} rows")
    if table.classes is None:
        if not np.isfinite(predicted := predicted.astype(np.float64)).all():
            raise ValueError("the model predicted NaN or infinity")
        return predicted
    # Anything that is not a class, such as None for a rejected row, is no answer.
    return _places(predicted, table.classes)


def _places(labels: NDArray[np.generic], classes: NDArray[np.generic]) -> Indices:
    if labels.dtype == classes.dtype != object:
        places = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
        return np.where(classes[places] == labels, places, -1)
    place_of = {label: place for place, label in enumerate(classes.tolist())}
    return np.array([place_of.get(label, -1) for label in labels.tolist()], np.intp)


def real_scores(model: BaseEstimator, x: object, rows: Indices, table: Table) -> Floats:
    """Log posteriors, or decision values scaled like them, with a column for every class."""
    assert table.classes is not None
    x, last = _take(x, rows), last_estimator(model)
    if _ends_in_exact_logs(model):
        known = model.predict_log_proba(x)  # These still rank rows whose posteriors underflow.
    elif hasattr(model, "predict_proba"):
        with np.errstate(divide="ignore"):
            known = np.log(np.asarray(model.predict_proba(x), np.float64))
    else:
        with _one_score_for_each_class(last):
            values = np.asarray(model.decision_function(x))
        known = log_softmax(np.c_[0 * values, values] if values.ndim == 1 else values, axis=1)
    places = _places(np.asarray(model.classes_), table.classes)
    if np.shape(known) != (len(rows), len(places)):
        raise ValueError(f"the model's scores have shape {np.shape(known)}, not one for each class")
    if np.isnan(known).any():
        raise ValueError("the model's posteriors contain NaN")
    scores = np.full((len(rows), table.n_classes), -np.inf)
    scores[:, places] = known
    return scores


def _ends_in_exact_logs(model: BaseEstimator) -> bool:
    if steps := vars(model).get("steps"):
        return _ends_in_exact_logs(steps[-1][1])
    if is_ours(type(model)) and hasattr(model, "best_estimator_"):
        return _ends_in_exact_logs(model.best_estimator_)
    return isinstance(model, BatchedModel) and is_ours(type(model))


@contextmanager
def _one_score_for_each_class(estimator: BaseEstimator) -> Iterator[None]:
    """A support vector machine may be set to score pairs of classes, of which three have three."""
    by_pairs = vars(estimator).get("decision_function_shape") == "ovo"
    vars(estimator).update({"decision_function_shape": "ovr"} if by_pairs else {})
    try:
        yield
    finally:
        vars(estimator).update({"decision_function_shape": "ovo"} if by_pairs else {})
