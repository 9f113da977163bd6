"""Measures that no sums over single rows can give, and that need the predictions all together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from manyfit.base.batch import Floats, Values
from manyfit_kernels.scoring import log_odds

_CERTAIN = -np.log(np.finfo(np.float64).eps)  # the log odds that stand for a posterior of 1
_NEWTON_STEPS, _HALVINGS, _SETTLED = 100, 40, 1e-9


class Predictions(NamedTuple):
    """B sets of predictions for m rows. A row of weight 0 is not in the set."""

    truth: Values  # (m,) or (B, m): indices into `classes`, or a regressor's targets
    answers: Values  # (B, m)
    log_posterior: Floats | None  # (B, m, K)
    weights: Floats  # (B, m)
    classes: Values | None
    positive: int  # as an index into `classes`


class Pooled(NamedTuple):
    value: Callable[[Predictions], Floats]  # (B,); NaN where it is undefined
    # Each row's influence function, (B, m). Without a formula, the jackknife stands in.
    influence: Callable[[Predictions], Floats] | None = None
    takes_weights: bool = True  # If not, its weights must be whole counts.


def _matthews(given: Predictions) -> Floats:
    """For any number of classes (Gorodkin 2004). A rejected row's answer is a class of its own."""
    assert given.classes is not None
    size, weights = len(given.classes) + 1, given.weights
    offsets = size * np.arange(len(weights))[:, None]
    truly, said = (
        np.bincount((codes % size + offsets).ravel(), weights.ravel(), size * len(weights))
        for codes in (given.truth, given.answers)
    )
    truly, said, total = truly.reshape(-1, size), said.reshape(-1, size), weights.sum(axis=1)
    right = np.vecdot(weights, given.truth == given.answers)
    spreads = [np.vecdot(each, each.sum(axis=1)[:, None] - each) for each in (truly, said)]
    scale = np.sqrt(spreads[0] * spreads[1])
    # Where the truth or the answer never varies, scikit-learn's convention is 0.
    return np.asarray((right * total - np.vecdot(truly, said)) / np.where(scale > 0, scale, np.inf))


def finite_log_odds(log_posterior: Floats, positive: int) -> Floats:
    with np.errstate(invalid="ignore"):
        odds = log_odds(log_posterior)[..., positive]
    return np.asarray(np.nan_to_num(odds, posinf=_CERTAIN, neginf=-_CERTAIN))


def logistic_fits(design: Floats, offset: Floats, events: Values, weights: Floats) -> Floats:
    """Maximum likelihood by Newton's method, for designs (B, m, q). NaN if it does not settle."""

    def deviance(coefficients: Floats) -> Floats:
        linear = offset + _times(design, coefficients)
        return np.asarray(np.vecdot(weights, np.logaddexp(0, linear) - events * linear))

    coefficients = np.zeros((len(design), design.shape[-1]))
    current, step = deviance(coefficients), np.zeros_like(coefficients)
    for _ in range(_NEWTON_STEPS):
        risk = expit(offset + _times(design, coefficients))
        score = _times(design.mT, weights * (events - risk))
        step = _times(inverse_information(design, weights * risk * (1 - risk)), score)
        if np.abs(step).max() < _SETTLED:
            break
        # Far from the optimum the likelihood is nearly linear, and a full step would overshoot.
        taken = step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / _CERTAIN, 1)
        for _ in range(_HALVINGS):
            trial = deviance(coefficients + taken)
            if not (worse := trial > current * (1 + 1e-12)).any():
                break
            taken[worse] /= 2
        coefficients, current = coefficients + taken, trial
    settled = np.abs(step).max(axis=1, keepdims=True) < np.sqrt(_SETTLED)
    return np.where(settled, coefficients + step, np.nan)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def inverse_information(design: Floats, weights: Floats) -> Floats:
    return np.asarray(np.linalg.pinv((design * weights[..., None]).mT @ design, hermitian=True))


def _recalibration(given: Predictions, with_slope: bool) -> tuple[Floats, Floats]:
    """The last coefficient of the truth's regression on the predictions, and its influences.

    The regression is logistic, on the log odds (Cox 1958), or linear for a regressor. Without a
    slope the predictions are an offset, and the intercept is calibration in the large.
    """
    counts = given.weights > 0
    if given.classes is None:
        score, truth = given.answers, given.truth
    else:
        assert given.log_posterior is not None
        score = finite_log_odds(given.log_posterior, given.positive)
        truth = given.truth == given.positive
    score, total = np.where(counts, score, 0.0), given.weights.sum(axis=1, keepdims=True)
    weights = given.weights / np.where(total > 0, total, np.inf)
    defined, scale = total[:, 0] > 0, np.ones(len(score))
    design, offset = np.ones((*score.shape, 1)), score
    if with_slope:  # Standardised scores make one tolerance right for every model.
        defined &= _extreme(score, counts) > -_extreme(-score, counts)
        score = score - np.vecdot(weights, score)[:, None]
        scale = np.where(defined, np.sqrt(np.vecdot(weights, score**2)), 1)
        design, offset = np.stack([design[..., 0], score / scale[:, None]], axis=-1), 0 * score
    if given.classes is None:
        inverse = inverse_information(design, weights)
        coefficients = _times(inverse, _times(design.mT, weights * (truth - offset)))
        residuals = truth - offset - _times(design, coefficients)
    else:
        # Unless the classes' scores overlap, the likelihood has no maximum.
        for one, other in ((truth, ~truth), (~truth, truth)):
            own = score * with_slope
            gap = _extreme(own, counts & one) + _extreme(-own, counts & other)
            defined &= gap > 0 if with_slope else gap == 0
        coefficients = logistic_fits(design, offset, truth, weights * defined[:, None])
        risk = np.nan_to_num(expit(offset + _times(design, coefficients)))
        inverse, residuals = inverse_information(design, weights * risk * (1 - risk)), truth - risk
    influence = _times(design, inverse[:, -1]) * residuals / scale[:, None]
    return np.where(defined, coefficients[:, -1] / scale, np.nan), influence


def _extreme(values: Floats, among: Values) -> Floats:
    return np.asarray(np.where(among, values, -np.inf).max(axis=1))


def _calibration(with_slope: bool) -> Pooled:
    return Pooled(
        lambda given: _recalibration(given, with_slope)[0],
        lambda given: _recalibration(given, with_slope)[1],
    )


MATTHEWS, SLOPE, INTERCEPT = Pooled(_matthews), _calibration(True), _calibration(False)
