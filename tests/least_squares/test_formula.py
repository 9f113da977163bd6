"""NumPy functions that the C solver runs as formulas, and those that it must not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import manyfit as mf

c = pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)
from manyfit_kernels.c.formula import trace  # noqa: E402

X, TRUTH = np.linspace(0, 3, 109), np.array([1.3, 0.7])


def summed(x, a, b):
    y = np.zeros_like(x)
    y += a * x
    alias = y
    y *= np.exp(-b * x)
    b += 1
    return alias + b


def aliased(x, a, b):
    y = alias = np.ones_like(x)
    y += a * x
    return alias * b + y


def guarded(x, a, b):
    try:
        return a * x + (b if b > 0 else -b)
    except TypeError:
        return a * x + b


FORMULAS = [
    lambda x, a, b: a / (1 + (x / b) ** a) - (+b) ** 4 + (x - 9 * a) ** 3 / 99 + (x + b) ** -2,
    lambda x, a, b: (x - a) ** 5 + 2 ** (b * x) + (b + x) ** 0.5 + (a + x) ** -1,
    lambda x, a, b: np.log(a + x) * np.log2(b + x) + np.log10(a * b) + np.exp2(-a * x),
    lambda x, a, b: np.expm1(a * x / 9) + np.log1p(b * x) + np.reciprocal(a + np.square(b * x)),
    lambda x, a, b: np.sin(a * x) + np.cos(b * x) + np.arctan(a - x) * np.tanh(b * x),
    lambda x, a, b: special.erf(a - x) + special.erfc(b * x) * special.expit(a) + special.ndtr(b),
    lambda x, a, b: np.where(x > a, np.sqrt(x - a) * (x - a), b) + np.where(x < 1, 2, a * x),
    lambda x, a, b: np.clip(x, b, a) + abs(x - b) + np.minimum(a * x, 2) * np.maximum(b, x),
    lambda x, a, b: ((x >= b) & (x <= a)) * (x - b) * (x - a) + (x < a) * (x - a) + x.max() * b,
    summed,
]


@pytest.mark.parametrize("isa", c.supported_isas())
@pytest.mark.parametrize("function", FORMULAS, ids=range(len(FORMULAS)))
def test_a_formula_has_the_function_s_values_and_derivatives(function, isa):
    """Eleven fits fill a vector and leave some over, which go along the rows."""
    formula, at = trace(function, X, 2, own=False), TRUTH + np.arange(11)[:, None] / 97
    with np.errstate(invalid="ignore"):
        values = np.array([function(X, *each) for each in at])
        steps = 1e-6 * np.eye(2)
        slopes = [[function(X, *p + h) - function(X, *p - h) for h in steps] for p in at]
    with c.use_isa(isa):
        fit = c.least_squares(formula, at, observed=values, absolute_sigma=True, max_iterations=1)
    jacobian = np.array(slopes) / 2e-6
    assert_allclose(fit.rss, 0, atol=1e-24)
    assert_allclose(np.linalg.inv(fit.covariance), jacobian @ jacobian.mT, rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b: a * x + (b if b > 0 else 0),
        lambda x, a, b: a * x + np.cumsum(b * x),
        lambda x, a, b: a * x + float(b),
        lambda x, a, b: a * x + np.sinh(b),
        lambda x, a, b: a * x + b * ((x < a) + (x < 2)),
        lambda x, a, b: a * np.ma.masked_less(x, 1) + b,
        lambda x, a, b: a * x + (np.array([b, a]) * 2)[0],
        lambda x, a, b: a * x + b * np.ones((2, len(x))),
        lambda x, a, b: x,
        guarded,
    ],
)
def test_other_functions_give_no_formula(function):
    assert trace(function, X, 2, own=False) is None


@pytest.mark.parametrize("function", [aliased, lambda x, a, b: a * x + b * (1 + np.isscalar(a))])
def test_a_formula_that_differs_from_its_function_is_not_used(function):
    assert trace(function, X, 2, own=False) is not None
    assert_allclose(mf.fit_curves(function, X, function(X, *TRUTH), [1, 1]).params[0], TRUTH)


def test_the_function_is_called_only_to_write_and_check_its_formula():
    calls = []

    def plane(x, a, b):
        calls.append(a)
        return a * np.exp(-b * x[0]) + x[1]

    x = np.random.default_rng(0).uniform(0, 2, (2, 21, 30))
    fits = mf.fit_curves(plane, tuple(x), plane(x, *TRUTH), [1, 1])
    assert len(calls) == 3
    assert_allclose(fits.params, np.tile(TRUTH, (21, 1)))


@pytest.mark.parametrize("shape", [np.square, np.sqrt])
def test_a_start_where_the_derivative_is_zero_or_infinite(shape):
    def model(x, a, b):
        return a + shape(b) * x

    fits = mf.fit_curves(model, X, [model(X, *TRUTH)] * 2, [[1, 0], [1, 1]], bounds=(0, 9))
    assert_array_equal(fits.status, 0)
    assert_allclose(fits.params, [TRUTH] * 2)
