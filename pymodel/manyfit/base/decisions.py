"""From class densities to decisions, for every classifier: priors, costs and rejection.

The array functions use their input's namespace, so they run on the host or on a device.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit.base.batch import Values
from manyfit.base.validation import check_number
from manyfit_kernels.codes import NO_CLASS
from manyfit_kernels.shapes import Array

_SLACK = 1e-9  # three votes of five must reach a threshold of 0.6, however they are rounded


Priors = ArrayLike | Mapping[Hashable, float] | None
Costs = ArrayLike | None


class Decision(NamedTuple):
    priors: NDArray[np.float64] | None  # (K,) summing to 1; None for each fit's class shares
    costs: NDArray[np.float64] | None  # (K, K), [truth, answer]; None for equal costs
    reject: float | None  # the least top posterior at which a row is classified


def check_decision(priors: Priors, costs: Costs, reject: float | None, classes: Values) -> Decision:
    if reject is not None:
        check_number("reject", reject, low=0, high=1)
    return Decision(check_priors(priors, classes), check_costs(costs, classes), reject)


def check_priors(priors: Any, classes: Values) -> NDArray[np.float64] | None:
    """None, "equal", or a weight for each class: in the order of `classes`, or by label."""
    if priors is None:
        return None
    labels = classes.tolist()
    if isinstance(priors, str) and priors == "equal":
        priors = np.ones(len(labels))
    elif isinstance(priors, Mapping) or hasattr(priors, "keys"):
        if set(priors.keys()) != set(labels):
            raise ValueError(f"priors names {list(priors.keys())}, but the classes are {labels}")
        priors = [priors[label] for label in labels]
    values = _non_negative("priors", priors, (len(labels),), labels)
    return values / float(values.sum())


def check_costs(costs: Any, classes: Values) -> NDArray[np.float64] | None:
    """None, or a K x K matrix whose [i, j] is the cost of saying j when the truth is i."""
    if costs is None:
        return None
    labels = classes.tolist()
    if hasattr(costs, "columns") and hasattr(costs, "loc"):
        named = [set(axis) == set(labels) for axis in costs.axes]
        if all(named):
            costs = costs.loc[labels, labels]
        elif any(named) and list(costs.axes[named.index(True)]) != labels:
            raise ValueError(f"costs must name both its rows and its columns by {labels}")
    return _non_negative("costs", costs, (len(labels), len(labels)), labels)


def _non_negative(
    name: str, given: object, shape: tuple[int, ...], labels: list[Hashable]
) -> NDArray[np.float64]:
    try:
        values = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers of shape {shape}, not {given!r}") from None
    if values.shape != shape:
        raise ValueError(
            f"{name} has shape {values.shape}, but the {len(labels)} classes {labels} need {shape}"
        )
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError(f"{name} must be finite, not negative and not all zero: {values.tolist()}")
    return values


def log_posteriors(log_density: Array, class_weight: Array, priors: Array | None) -> Array:
    """Bayes' rule in logs: (B, m, K) densities and (B, K) training weights give (B, m, K)."""
    return normalised(log_joint(log_density, class_weight, priors))


def log_joint(log_density: Array, class_weight: Array, priors: Array | None) -> Array:
    """Log posteriors up to a constant, which makes each row's largest 0.

    An absent class gets posterior 0. A row that no class can explain gets the priors. If only
    absent classes have a prior above 0, the training shares stand in.
    """
    xp = log_density.__array_namespace__()
    prior = class_weight
    if priors is not None:
        prior = xp.where(class_weight > 0, priors, 0.0)
        prior = xp.where(prior.any(axis=-1, keepdims=True), prior, class_weight)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_prior = xp.log(prior).T[..., None]
        joint = _classes_first(log_density) + log_prior
        top = joint.max(axis=0)
        if xp is not np or not np.isfinite(top).all():
            joint = xp.where(log_prior > -xp.inf, joint, -xp.inf)
            joint = xp.where(joint.max(axis=0) == -xp.inf, log_prior, joint)
            top = joint.max(axis=0)
        joint -= top
    return _classes_last(joint)


def normalised(joint: Array) -> Array:
    xp, joint = joint.__array_namespace__(), _classes_first(joint)
    return _classes_last(joint - xp.log(xp.exp(joint).sum(axis=0)))


def _classes_first(values: Array) -> Array:
    """In memory too, since a short last axis leaves the vectors of a processor empty."""
    moved = values.transpose(-1, *range(values.ndim - 1))
    return np.ascontiguousarray(moved) if isinstance(moved, np.ndarray) else moved


def _classes_last(values: Array) -> Array:
    return values.transpose(*range(1, values.ndim), 0)


def over_classes(combine: np.ufunc, values: Array) -> Array:
    """Reduce the last axis to length 1. NumPy reduces a short last axis far slower than slices."""
    if values.shape[-1] > 12:
        return combine.reduce(values, axis=-1, keepdims=True)
    result = values[..., :1]
    for k in range(1, values.shape[-1]):
        result = combine(result, values[..., k : k + 1])
    return result


def decide(log_posterior: Array, costs: Array | None, reject: float | None) -> Array:
    """The class of least expected cost, int16 (..., m); NO_CLASS where rejected or undefined.

    Without `reject`, the posteriors need not be normalised.
    """
    xp, scores = log_posterior.__array_namespace__(), _classes_first(log_posterior)
    classes = len(scores)
    gain = scores if costs is None else xp.tensordot(-costs.T, xp.exp(scores), axes=1)
    # The first of the best classes, by reductions that vectorise where argmax does not.
    countdown = xp.arange(classes, 0, -1, dtype=xp.int16).reshape(-1, *[1] * (gain.ndim - 1))
    from_end = ((gain == gain.max(axis=0)) * countdown).max(axis=0)
    accepted = from_end > 0  # false for NaN
    if reject is not None:
        accepted &= xp.exp(scores.max(axis=0)) >= reject - _SLACK
    return xp.where(accepted, classes - from_end, NO_CLASS)
