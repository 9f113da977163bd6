"""From class densities to decisions, for every classifier: priors, costs and rejection.

The array functions use their input's namespace, so they run on the host or on a device.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.validation import check_number
from manyfit_kernels.codes import NO_CLASS
from manyfit_kernels.shapes import Array

_SLACK = 1e-9  # three votes of five must reach a threshold of 0.6, however they are rounded


class Decision(NamedTuple):
    priors: NDArray[np.float64] | None  # (K,) summing to 1; None for each fit's class shares
    costs: NDArray[np.float64] | None  # (K, K), [truth, answer]; None for equal costs
    reject: float | None  # the least top posterior at which a row is classified


def check_decision(priors: Any, costs: Any, reject: Any, classes: NDArray[Any]) -> Decision:
    if reject is not None:
        check_number("reject", reject, low=0, high=1)
    return Decision(check_priors(priors, classes), check_costs(costs, classes), reject)


def check_priors(priors: Any, classes: NDArray[Any]) -> NDArray[np.float64] | None:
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


def check_costs(costs: Any, classes: NDArray[Any]) -> NDArray[np.float64] | None:
    """None, or a K x K matrix whose [i, j] is the cost of saying j when the truth is i."""
    if costs is None:
        return None
    labels = classes.tolist()
    if hasattr(costs, "loc") and set(costs.index) == set(costs.columns) == set(labels):
        costs = costs.loc[labels, labels]
    return _non_negative("costs", costs, (len(labels), len(labels)), labels)


def _non_negative(
    name: str, given: Any, shape: tuple[int, ...], labels: list[Any]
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
    """Bayes' rule in logs: (B, m, K) densities and (B, K) training weights give (B, m, K).

    An absent class gets posterior 0. A row that no class can explain gets the priors.
    """
    xp = log_density.__array_namespace__()
    prior = class_weight if priors is None else xp.where(class_weight > 0, priors, 0.0)
    possible = (prior > 0)[:, None, :]
    log_prior = xp.log(xp.where(possible, prior[:, None, :], 1.0))
    with np.errstate(invalid="ignore"):
        unexplained = over_classes(xp.maximum, xp.where(possible, log_density, -xp.inf)) == -xp.inf
        joint = xp.where(possible, xp.where(unexplained, 0.0, log_density) + log_prior, -xp.inf)
        joint = joint - over_classes(xp.maximum, joint)
    return joint - xp.log(over_classes(xp.add, xp.exp(joint)))


def over_classes(combine: Any, values: Array) -> Array:
    """Reduce the last axis to length 1. NumPy reduces a short last axis far slower than slices."""
    if values.shape[-1] > 12:
        return combine.reduce(values, axis=-1, keepdims=True)
    result = values[..., :1]
    for k in range(1, values.shape[-1]):
        result = combine(result, values[..., k : k + 1])
    return result


def decide(log_posterior: Array, costs: Array | None, reject: float | None) -> Array:
    """The class of least expected cost, int16 (..., m); NO_CLASS where rejected or undefined."""
    xp = log_posterior.__array_namespace__()
    top = over_classes(xp.maximum, log_posterior)[..., 0]
    if costs is None:
        choice = xp.argmax(log_posterior, axis=-1)
    else:
        choice = xp.argmin(xp.exp(log_posterior) @ costs, axis=-1)
    accepted = xp.exp(top) >= (0.0 if reject is None else reject - _SLACK)  # false for NaN
    return xp.where(accepted, choice, NO_CLASS).astype(xp.int16)
