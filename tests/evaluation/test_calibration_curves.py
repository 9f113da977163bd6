"""The calibration curve finds a known miscalibration, and net benefit equals its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression

import manyfit as mf
from support import two_classes

X, y = two_classes(200, 1, 1.5)
LDA = mf.LinearDiscriminant().fit(X, y)


def test_the_band_holds_the_true_curve_even_if_rows_come_in_groups():
    generator, held = np.random.default_rng(0), []
    for _ in range(60):
        x = generator.normal(0.7, 1.2, (300, 1))
        truth = generator.random(300) < expit(0.5 * logit(LDA.predict_proba(x)[:, 1]) - 0.4)
        rows = np.repeat(np.arange(300), 3)
        curve = mf.validate(LDA, x[rows], truth[rows].astype(int), groups=rows).calibration()
        true = expit(0.5 * logit(curve["predicted"]) - 0.4)
        held.append(true.between(curve["low"], curve["high"]).mean())
    assert 0.92 < np.mean(held) < 0.99


def test_more_repeats_do_not_narrow_the_band():
    once, often = (
        mf.evaluate(LDA, X, y, mf.KFold(10, repeats), posteriors=True).calibration()
        for repeats in (1, 20)
    )
    assert (often["high"] - often["low"])[50] == pytest.approx(
        (once["high"] - once["low"])[50], rel=0.1
    )


def test_separated_classes_have_a_curve_and_constant_predictions_have_none():
    curve = mf.validate(LDA, X + 20 * y[:, None] - 10, y).calibration()
    assert np.isfinite(curve).all(axis=None)
    with pytest.raises(ValueError, match="do not vary"):
        mf.validate(DummyClassifier().fit(X, y), X, y).calibration()


def test_a_regressors_curve_bends_where_its_line_is_wrong():
    x = np.linspace(-1, 1, 200)[:, None]
    result = mf.evaluate(
        LinearRegression(), x, np.exp(2 * x[:, 0]), mf.KFold(10, 2), posteriors=True
    )
    curve, line = result.calibration(), LinearRegression().fit(x, np.exp(2 * x[:, 0]))
    assert_allclose(result.predictions, line.predict(x), atol=0.1)
    true = np.exp(2 * (curve["predicted"] - line.intercept_) / line.coef_[0])
    assert abs(curve["observed"] - true).mean() < abs(curve["predicted"] - true).mean() / 4


def test_net_benefit_is_true_positives_less_weighted_false_ones():
    weights = 1.0 + np.arange(200) % 3
    found = mf.validate(LDA, X, y, positive=0, sample_weight=weights).net_benefit([0, 0.2, 0.7])
    for threshold, row in found.iterrows():
        worth = np.where(y == 0, 1, -threshold / (1 - threshold))
        called = LDA.predict_proba(X)[:, 0] >= threshold
        assert_allclose(row, np.average([worth * called, worth], axis=1, weights=weights))
