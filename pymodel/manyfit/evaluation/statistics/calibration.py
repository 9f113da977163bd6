"""Whether predictions mean what they say, and whether acting on them does good."""

import numpy as np
from scipy.special import expit, stdtrit

from manyfit.base.batch import Floats, Values, ratio_or_zero
from manyfit.base.intervals import TAIL
from manyfit.base.pooled import inverse_information, logistic_fits

_POINTS = 101
_TRIMMED = 0.005  # The curve leaves out this share of the rows at each end, which are sparse.
_RANGE = 7.0  # Log odds beyond this are within 0.001 of certainty, where a picture shows nothing.
# Harrell's quantiles for the knots of a restricted cubic spline, by the events that it needs.
_KNOTS = {100: (0.05, 0.35, 0.65, 0.95), 15: (0.1, 0.5, 0.9)}


def calibration_curve(
    score: Floats, truth: Values, weights: Floats, unit: Values, distinct_rows: float
) -> dict[str, Floats]:
    """The truth's regression on a spline of the predictions, with a pointwise 95% band.

    `score` is the log odds if `truth` is boolean. A row may occur once for each time that it was
    held out, so the covariance is the sandwich estimator over `unit`, or the usual one if larger.
    """
    is_risk = truth.dtype == bool
    score = score.clip(-_RANGE, _RANGE) if is_risk else score
    if not np.ptp(score) > 0:
        raise ValueError("the predictions do not vary, so they have no calibration curve")
    weights = weights * distinct_rows / weights.sum()
    events = min(weights @ truth, weights @ ~truth) if is_risk else distinct_rows
    quantiles = next((each for least, each in _KNOTS.items() if events >= least), ())
    # Rows beyond the range would all share a knot.
    inside = score[abs(score) < _RANGE] if is_risk else score
    knots = np.unique(np.quantile(inside if inside.size else score, quantiles))
    ends = np.quantile(score, [_TRIMMED, 1 - _TRIMMED])
    first, last = ends if np.ptp(ends) else (score.min(), score.max())
    grid = np.linspace(first, last, _POINTS)
    design, along = (_spline(each, knots, score.mean(), score.std()) for each in (score, grid))
    if is_risk:
        # Half a row of each class, spread over all the rows, keeps a separated fit finite.
        target = (truth * distinct_rows + 0.5) / (distinct_rows + 1)
        fit = logistic_fits(design[None], np.zeros(1), target, weights[None])[0]
        risk = expit(design @ fit)
        residuals, scale = truth - risk, 1.0
        inverse = inverse_information(design, weights * np.nan_to_num(risk * (1 - risk)))
    else:
        inverse = inverse_information(design, weights)
        fit = inverse @ (design.T @ (weights * truth))
        residuals = truth - design @ fit
        scale = float(weights @ residuals**2) / max(distinct_rows - len(fit), 1)
    by_unit = np.array([np.bincount(unit, weights * residuals * each) for each in design.T])
    units, reach = len(np.unique(unit)), along @ inverse
    robust = np.vecdot(reach @ (by_unit @ by_unit.T), reach) * units / max(units - 1, 1)
    error = np.sqrt(np.maximum(robust, scale * np.vecdot(reach, along)))
    half, middle = stdtrit(max(units - 1, 1), 1 - TAIL) * error, along @ fit
    curve = {"predicted": grid, "observed": middle, "low": middle - half, "high": middle + half}
    return {name: expit(values) if is_risk else values for name, values in curve.items()}


def _spline(x: Floats, knots: Floats, centre: float, scale: float) -> Floats:
    """A restricted cubic spline's basis, which is a straight line with under three knots."""
    x, knots = (x - centre) / scale, (knots - centre) / scale
    columns = [np.ones(len(x)), x]
    if len(knots) > 2:
        cubes = np.maximum(x[:, None] - knots, 0) ** 3
        slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        columns += list((slopes[:, :-1] - slopes[:, -1:]).T)
    return np.column_stack(columns)


def net_benefit(
    risk: Floats, truth: Values, weights: Floats, thresholds: Floats
) -> dict[str, Floats]:
    """Vickers and Elkin (2006): true positives less false ones at the threshold's odds, per row."""
    order = np.argsort(risk)
    # A posterior that equals the threshold must reach it, however its log is rounded.
    first = np.searchsorted(risk[order], thresholds * (1 - 1e-12))
    true, false = (
        np.append(ratio_or_zero(weights * side, weights.sum())[order][::-1].cumsum()[::-1], 0)
        for side in (truth, ~truth)
    )
    odds = thresholds / (1 - thresholds)
    return {
        "threshold": thresholds,
        "net_benefit": true[first] - false[first] * odds,
        "treat_all": true[0] - false[0] * odds,
    }
