"""NIST's Statistical Reference Datasets for nonlinear regression, with default settings."""

from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import manyfit as mf
from support import reference

NAMES = """Bennett5 BoxBOD Chwirut1 Chwirut2 DanWood ENSO Eckerle4 Gauss1 Gauss2 Gauss3 Hahn1 Kirby2
Lanczos1 Lanczos2 Lanczos3 MGH09 MGH10 MGH17 Misra1a Misra1b Misra1c Misra1d Rat42 Rat43 Roszman1
Thurber"""


@cache
def residual_of(formula):
    code = compile(formula, "model", "eval")

    def residual(xp, params, units, x, y):
        names = {name: getattr(xp, name) for name in ("exp", "sin", "cos", "arctan", "pi")}
        names |= {f"b{j + 1}": params[j] / units[j] for j in range(len(units))}
        return eval(code, names, {"x": x}) - y

    return residual


@pytest.mark.parametrize("name", NAMES.split())
def test_both_starts_reach_the_certified_values_in_any_units(fit, name):
    problem = reference("nist")["problems"][name]
    x, y, certified = (np.array(problem[key]) for key in ("x", "y", "certified"))
    odd_units = 10 ** np.random.default_rng(0).uniform(-12, 12, len(certified))
    for start in problem["starts"]:
        for units in (np.ones_like(certified), odd_units):
            found = fit(residual_of(problem["model"]), start * units, (units, x, y))
            assert found.status == 0
            assert_allclose(found.params / units, certified, rtol=1e-5)
            if name != "Lanczos1":  # whose residuals, near 1e-13, are partly rounding
                assert_allclose(found.rss, problem["rss"], rtol=1e-8)
                assert_allclose(found.standard_errors / units, problem["certified_sd"], rtol=1e-4)


@pytest.mark.parametrize("name", NAMES.split())
def test_forward_differences_reach_four_digits(name):
    c = pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)
    problem = reference("nist")["problems"][name]
    x, y, certified = (np.array(problem[key]) for key in ("x", "y", "certified"))
    residual = partial(residual_of(problem["model"]), np)
    with np.errstate(all="ignore"):
        found = c.least_squares(residual, problem["starts"], (np.ones_like(certified), x, y))
    assert not found.status.any()
    # Differences carry half the digits, and Lanczos3's conditioning takes most of those.
    assert_allclose(found.params, [certified] * 2, rtol=1e-4)


@pytest.mark.parametrize("name", NAMES.split())
def test_formulas_reach_five_digits(name):
    formula = pytest.importorskip("manyfit_kernels.c.formula", exc_type=ImportError)
    problem = reference("nist")["problems"][name]
    x, y, certified = (np.array(problem[key]) for key in ("x", "y", "certified"))

    def model(x, *params):
        return residual_of(problem["model"])(np, params, np.ones_like(certified), x, 0)

    assert formula.trace(model, x, len(certified), own=False) is not None
    found = mf.fit_curves(model, x, [y, y], problem["starts"])
    assert not found.status.any()
    assert_allclose(found.params, [certified] * 2, rtol=1e-5)
