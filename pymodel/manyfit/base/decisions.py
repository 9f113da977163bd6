"""From class densities to decisions, for every classifier: priors, costs and rejection.

The array functions use their input's namespace, so they run on the host or on a device.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from manyfit.base.arrays import namespace, scoring_kernels
from manyfit.base.batch import Values
from manyfit.base.validation import check_number
from manyfit_kernels.scoring import log_priors
from manyfit_kernels.shapes import Array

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
    classify = scoring_kernels(log_density, class_weight).classify
    return classify(log_density, log_priors(class_weight, priors), posteriors=True).log_posterior


def decide(log_posterior: Array, costs: Array | None, reject: float | None) -> Array:
    """The class of least expected cost, int16 (..., m); NO_CLASS where rejected or undefined."""
    xp, (*shape, classes) = namespace(log_posterior), log_posterior.shape
    rows, flat = log_posterior.reshape(1, -1, classes), xp.zeros((1, classes))
    return scoring_kernels(rows).classify(rows, flat, costs, reject).predicted.reshape(shape)
