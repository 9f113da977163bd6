"""What a fit has made of each column: whether it is selected, and its coefficient."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags

from manyfit.base.arrays import to_host
from manyfit.base.batch import Batch, Flags, Floats, Indices, Values, class_totals, ratio_or_zero
from manyfit.base.estimators import BatchedModel
from manyfit.base.validation import as_frequencies
from manyfit.engine.batches import refit_by_kind
from manyfit.models.discriminant.canonical import centred_means
from manyfit.models.discriminant.estimators import LinearDiscriminant
from manyfit.models.pipelines import Steps, after_step, narrowed
from manyfit.models.real_fits import last_estimator
from manyfit.models.steps import Chosen
from manyfit_kernels import Backend


class Use(NamedTuple):
    """Of B fits and p columns."""

    selected: Flags  # (B, p)
    coefficients: Floats | None  # (B, outputs, p); 0 for a column that is not selected


class NamedUse(NamedTuple):
    names: tuple[str, ...]
    use: Use


def use_of_fit(fitted: BaseEstimator, names: list[str]) -> NamedUse:
    """The columns are those that the first selector is offered, or else those of the last step."""
    *steps, last = _chain(fitted)
    last, offered, kept = last_estimator(last), None, None
    current: list[str] | None = names
    coefficients = None if any(map(_rotates, steps)) else getattr(last, "coef_", None)
    for step in steps:
        before, current = current, _names_out(step, current)
        if hasattr(step, "get_support") and before is not None:
            offered, kept = offered or before, current
    if current is None and kept is None and coefficients is not None:
        current = [f"feature {place}" for place in range(np.shape(coefficients)[-1])]
    if kept is None:
        # An imputer drops a column that has no value in the sample.
        offered, kept = names if set(current or ()) <= set(names) else current, current or names
    assert offered is not None
    offered = list(dict.fromkeys([*offered, *kept]))
    place_of = {name: place for place, name in enumerate(offered)}
    places = np.array([[place_of[name] for name in kept]])
    own = Use(np.ones(places.shape, bool), None)
    if current == kept and getattr(last, "n_features_in_", 0) == len(kept):
        used = getattr(last, "surviving_inputs_", getattr(last, "feature_importances_", own[0][0]))
        if hasattr(coefficients, "toarray"):
            coefficients = coefficients.toarray()  # type: ignore[union-attr]
        own = _use(None if coefficients is None else np.atleast_2d(coefficients)[None], used[None])
    return NamedUse(tuple(offered), spread(own, places, len(offered)))


def _chain(fitted: BaseEstimator) -> list[BaseEstimator]:
    """The steps that the columns pass through, inside any Pipelines and searches."""
    fitted = vars(fitted).get("best_estimator_", fitted)
    if "steps" not in vars(fitted):
        return [] if hasattr(fitted, "fit_resample") else [fitted]
    steps = (step for _, step in fitted.steps if step not in (None, "passthrough"))
    return [part for step in steps for part in _chain(step)]


def _rotates(step: BaseEstimator) -> bool:
    """Each fit has components of its own, even in sign, so their coefficients do not compare."""
    return hasattr(step, "n_components")


def _names_out(step: BaseEstimator, names: list[str] | None) -> list[str] | None:
    """None for a step that cannot name its columns."""
    if names is None or _rotates(step) or not hasattr(step, "get_feature_names_out"):
        return None
    try:
        return list(map(str, step.get_feature_names_out(names)))
    except (AttributeError, ValueError):
        return None


def _use(coefficients: Floats | None, used: Values) -> Use:
    selected = used > 0 if coefficients is None else coefficients.any(axis=1)
    return Use(np.asarray(selected), coefficients)


def spread(use: Use, places: Indices, width: int) -> Use:
    """Put each fit's columns at `places` (B, q) among `width`. Place `width` is for padding."""
    selected = np.zeros((len(places), width + 1), bool)
    np.put_along_axis(selected, places, use.selected, axis=1)
    if use.coefficients is None:
        return Use(selected[:, :-1], None)
    coefficients = np.zeros((*use.coefficients.shape[:2], width + 1))
    np.put_along_axis(coefficients, places[:, None], use.coefficients, axis=2)
    return Use(selected[:, :-1], coefficients[..., :-1])


def use_of_batch(model: BatchedModel, steps: Steps, kernels: Backend, batch: Batch) -> Use | None:
    """What `use_of_fit` would say of each replicate. None if only real fits can tell."""
    width, widths = batch.table.columns, None
    places = np.tile(np.arange(width), (batch.size, 1))
    for step, form in zip(steps.estimators, steps.forms, strict=True):
        if _rotates(step):
            return spread(Use(np.ones(places.shape, bool), None), places, width)
        if (made := form(kernels, batch)) is None:
            return None
        if isinstance(made, Chosen):
            places = np.take_along_axis(places, np.asarray(made.columns), axis=1)
        batch, widths = after_step(batch, made)
    if batch.table.sample_weight is not None:
        batch = replace(batch, weights=as_frequencies(batch.table.sample_weight, batch.weights))

    def of_width(part: Batch, used: int) -> Use:
        own = _use_by_model(model, kernels, model.seeded(narrowed(part, used)))
        return spread(own, np.tile(np.arange(used), (part.size, 1)), places.shape[1])

    if widths is None:
        return spread(of_width(batch, places.shape[1]), places, width)
    places = np.where(np.arange(places.shape[1]) < widths[:, None], places, width)
    return spread(refit_by_kind(kernels, batch, widths, of_width, width + 1), places, width)


def weighs_columns(model: BaseEstimator) -> bool:
    """Whether a fit of one of manyfit's models has coefficients, or may drop columns."""
    return hasattr(type(model), "coef_") or bool(getattr(model, "elimination", None))


def _use_by_model(model: Any, kernels: Backend, batch: Batch) -> Use:
    table, used = batch.table, np.ones((batch.size, batch.table.columns), bool)
    if not weighs_columns(model):
        return Use(used, None)
    fits = to_host(model.fit_batch(kernels, batch))
    if isinstance(model, LinearDiscriminant):
        totals = class_totals(table.y, np.asarray(batch.weights), table.n_classes)
        priors = model.decision(table).priors
        priors = totals if priors is None else np.broadcast_to(priors, totals.shape)
        apart = centred_means(fits, ratio_or_zero(priors, priors.sum(axis=1, keepdims=True)))[1]
        slopes = fits.precision_times(apart)
        return _use(np.diff(slopes, axis=1) if table.n_classes == 2 else slopes, used)
    if hasattr(model, "surviving_inputs"):
        return _use(None, np.asarray(model.surviving_inputs(fits)))
    return _use(getattr(fits, "coef", None), used)


class Notebook(list[NamedUse | None]):
    """Where the clones of a `Watched` write: one entry for each fit, and None if it failed."""

    def __sklearn_clone__(self) -> Self:
        return self


class Watched(BaseEstimator):
    """Any estimator, whose real fits are described before they are thrown away."""

    def __init__(self, estimator: BaseEstimator, names: list[str], notebook: Notebook) -> None:
        self.estimator, self.names, self.notebook = estimator, names, notebook

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def fit(self, X: ArrayLike, y: ArrayLike, **arguments: object) -> Self:
        self.notebook.append(None)
        self.estimator.fit(X, y, **arguments)
        self.classes_ = getattr(self.estimator, "classes_", None)
        self.notebook[-1] = use_of_fit(self.estimator, self.names)
        return self

    def predict(self, X: ArrayLike) -> Values:
        return np.asarray(self.estimator.predict(X))

    def predict_proba(self, X: ArrayLike) -> Floats:
        return np.asarray(self.estimator.predict_proba(X))
