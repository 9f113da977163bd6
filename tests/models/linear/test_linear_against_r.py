"""Coefficients and standard errors equal R's. r_values.R computes the fixtures."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import manyfit as mf

R = json.loads(Path(__file__).with_name("r_values.json").read_text())
ROW = np.arange(1.0, 121)
X = np.column_stack([j * np.sin(ROW**2 * j / 7) + 2 * j + np.cos(ROW) for j in range(1, 5)])
Y = X @ [1, -0.5, 0.1, 0] + 3 * np.sin(ROW**2 / 3)
TWO, THREE, WEIGHTS = (Y > 0.5) * 1, (Y > -1) * 1 + (Y > 2), 1 + ROW % 3


def terms(model):
    return np.column_stack([np.ravel(model.intercept_), np.atleast_2d(model.coef_)])


def columns(model, *names):
    return np.ravel([table[name] for name in names for table in model.summary().tables.values()])


def test_glm(backend):
    model = mf.LogisticClassifier(0, backend=backend).fit(X, TWO, WEIGHTS)
    assert_allclose(columns(model, "estimate", "standard_error", "z", "p_value"), R["glm"], 1e-7)
    assert_allclose(model.predict_proba(X[:5])[:, 1], R["glm_fitted"], rtol=0, atol=1e-9)
    assert_allclose(model.deviance_, R["deviance"])
    assert_allclose(columns(model, "odds_ratio"), np.exp(R["glm"][:5]), 1e-7)


def test_lm():
    model = mf.LinearRegressor(0).fit(X, Y, WEIGHTS)
    assert_allclose(columns(model, "estimate", "standard_error", "t", "p_value"), R["lm"], 1e-8)


def test_multinom():
    """nnet's optimiser stops at about six digits."""
    model = mf.LogisticClassifier(0).fit(X, THREE, WEIGHTS)
    assert_allclose(columns(model, "estimate"), R["multinom"], rtol=0, atol=1e-6)
    assert_allclose(columns(model, "standard_error"), R["multinom_errors"], 1e-6)
    assert_allclose(terms(model).sum(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize(("name", "y"), [("firth", TWO), ("firth_separated", X[:, 0] > 2)])
def test_firth(backend, name, y):
    model = mf.LogisticClassifier("firth", backend=backend).fit(X, y, WEIGHTS)
    assert_allclose(columns(model, "estimate", "standard_error"), R[name], 1e-7)


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("family", "y"), [("gaussian", Y), ("binomial", TWO), ("multinomial", THREE)]
)
def test_glmnet(family, y, alpha):
    kind = mf.LinearRegressor if family == "gaussian" else mf.LogisticClassifier
    found, expected = terms(kind(0.05, alpha).fit(X, y, WEIGHTS)).ravel(), R[f"{family} {alpha}"]
    assert_allclose(found, expected, rtol=0, atol=1e-7)
    assert np.array_equal(found == 0, np.equal(expected, 0))
