"""`fit_curves` on the functions that SciPy's users write."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from embedding.processes import python
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import manyfit as mf
from manyfit.analyses.curves.bootstrap import _poisson_quantile

pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)


def hill(dose, top, bottom, ec50, slope):
    return bottom + (top - bottom) / (1 + (dose / ec50) ** slope)


def decay(t, size, lifetime):
    return size * np.exp(-t / lifetime)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


DOSE, START = np.r_[0, np.geomspace(0.01, 100, 19)], [90, 0, 1, 1]
CLEAN = hill(DOSE, 100, 5, 2, 0.9)
Y = CLEAN + 3 * noise(20, 20)  # square, so that no transposition goes unseen
T = np.linspace(0, 5, 20)
DECAYS = decay(T, np.linspace(2, 4, 20)[:, None], 1.5) + 0.02 * noise(20, 20)


@pytest.fixture(params=["formula", "NumPy"])
def _either_way(request, monkeypatch):
    if request.param == "NumPy":
        monkeypatch.setattr("manyfit.analyses.curves.model.Model.as_formula", lambda *_: None)


either_way = pytest.mark.usefixtures("_either_way")


def assert_as_scipy(found, model, xs, ys, start, **options):
    for b, (x, y) in enumerate(zip(xs, ys, strict=True)):
        params, covariance = optimize.curve_fit(
            model, x, y, start, nan_policy="omit", ftol=1e-14, xtol=1e-14, **options
        )
        errors = np.sqrt(np.diag(covariance))
        assert found.status[b] == 0
        assert_allclose((found.params[b] - params) / errors, 0, atol=1e-4)
        assert_allclose(found.standard_errors[b], errors, rtol=1e-4)


@pytest.mark.parametrize(
    "options", [{}, {"sigma": 1 + T}, {"sigma": 1 + T, "absolute_sigma": True}]
)
@either_way
def test_every_row_is_fitted_as_scipy_fits_it(options):
    found = mf.fit_curves(hill, DOSE, Y, START, **options)
    assert found.broadcasts
    assert_as_scipy(found, hill, [DOSE] * 20, Y, START, **options)
    factor = stats.norm.ppf(0.975) if "absolute_sigma" in options else stats.t.ppf(0.975, 16)
    assert_allclose(found.interval[1], found.params + factor * found.standard_errors)


@either_way
def test_curves_have_their_own_x_starts_and_gaps_across_blocks(monkeypatch):
    monkeypatch.setattr("manyfit.analyses.curves.fitting._BLOCK_VALUES", 256)
    x, hidden = DOSE * np.linspace(1, 3, 20)[:, None], noise(20, 20).T > 1.3
    x[2, 5] = np.nan
    starts = {"slope": 1, "ec50": np.linspace(1, 3, 20), "top": Y[:, 0], "bottom": 0}
    found = mf.fit_curves(hill, x, np.ma.array(Y + 500 * hidden, mask=hidden), starts)
    assert_as_scipy(found, hill, x, np.where(hidden, np.nan, Y), START)
    assert_array_equal(found.points, np.sum(~hidden & ~np.isnan(x), axis=1))


@either_way
def test_several_predictors_and_integers_that_would_wrap():
    def surface(x, a, b):
        return a * x[0] ** 2 + b * x[1]

    x = np.array([np.arange(200, 220), np.arange(20) % 5], np.uint8)
    ys = surface(x * 1.0, 1e-3, 2) + noise(3, 20)
    for given in (x, tuple(x), (np.tile(x[0], (3, 1)), x[1])):
        found = mf.fit_curves(surface, given, ys, [1, 1])
        assert found.broadcasts
        assert_as_scipy(found, surface, [x * 1.0] * 3, ys, [1, 1])


@pytest.mark.parametrize(
    ("model", "broadcasts"),
    [
        (lambda t, a, b: decay(t, a, b) * (1 + T / 100), True),
        (lambda t, a, b: np.array([a * math.exp(-each / b) for each in t]), False),
        (lambda t, a, b: decay(t, a, b) if b > 0 else 0 * t, False),
        (lambda t, a, b: 6 * a * np.exp(-t / b) / np.exp(-t / b).sum(), False),
        (lambda t, a, b: np.convolve(decay(t, a, b), [0.9, 0.1])[: len(t)], False),
        (
            lambda t, a, b: (
                decay(t, a, b) * (0.5 if np.any(a > 3.5) else 1) * np.where(a > 3.5, 2, 1)
            ),
            False,
        ),
    ],
)
@either_way
def test_a_function_that_does_not_broadcast_is_noticed(model, broadcasts):
    found = mf.fit_curves(model, T, DECAYS, [1, 1])
    assert found.broadcasts == broadcasts
    assert_as_scipy(found, model, [T] * 20, DECAYS, [1, 1])


def test_a_reduction_over_x_is_taken_curve_by_curve():
    def model(t, size, lifetime):
        return decay(t / t.max(), size, lifetime)

    x = T * np.where(np.arange(20) == 3, 0.5, 1)[:, None]
    assert_as_scipy(mf.fit_curves(model, x, DECAYS, [1, 1]), model, x, DECAYS, [1, 1])


@either_way
def test_the_table_names_parameters_curves_and_failures():
    wells = pd.DataFrame(DECAYS[:4].copy(), index=list("ABCD"))
    wells.iloc[1], wells.iloc[2, 1:], wells.iloc[3, 0] = np.nan, np.nan, np.inf
    found = mf.fit_curves(decay, T, wells.astype("Float64"), [1, 1], replicates=99)
    assert list(found.table)[:5] == ["size", "size_se", "size_low", "size_high", "lifetime"]
    assert found.table["status"].to_dict() == {
        "A": "converged",
        "B": "no points",
        "C": "parameters not determined",
        "D": "data or model not finite at the start",
    }
    assert_array_equal(found.refits, [99, 0, 0, 0])
    assert "1 of 4 curves converged" in repr(found)
    assert mf.fit_curves(lambda t, a, *p: decay(t, a, *p), T, DECAYS[0], [1, 1]).names == (
        "a",
        "p0",
    )
    assert mf.fit_curves(decay, T, DECAYS[:0], [1, 1]).table.shape == (0, 11)


def test_a_lifetime_from_few_counts_is_nearly_unbiased_and_covered():
    counts = np.random.default_rng(0).poisson(decay(T, 15, 1), (2000, 20))
    found = mf.fit_curves(decay, T, counts, [10, 2], loss="poisson")
    assert not found.status.any()
    assert found.params[:, 1].mean() == pytest.approx(1, abs=0.02)
    low, high = mf.fit_curves(
        decay, T, counts[:150], [10, 2], loss="poisson", replicates=99
    ).interval
    assert np.mean((low[:, 1] < 1) & (high[:, 1] > 1)) == pytest.approx(0.95, abs=0.04)


def test_poisson_draws_are_scipy_s_quantiles():
    shares, means = np.meshgrid(np.r_[1e-10, 0.01:1:0.07, 1 - 1e-10], [1e-9, 0.1, 3, 40, 1e5])
    assert_array_equal(_poisson_quantile(shares, means), stats.poisson.ppf(shares, means))


@pytest.mark.parametrize("options", [{}, {"sigma": 3, "absolute_sigma": True}])
def test_bootstrap_intervals_cover_an_ec50(options):
    found = mf.fit_curves(hill, DOSE, CLEAN + 3 * noise(500, 20), START, replicates=99, **options)
    low, high = found.interval
    assert np.mean((low[:, 2] < 2) & (high[:, 2] > 2)) == pytest.approx(0.95, abs=0.025)


def test_a_curve_s_interval_depends_on_the_seed_and_not_on_its_neighbours():
    def interval(ys, **options):
        found = mf.fit_curves(hill, DOSE, ys, START, replicates=499, **options)
        return np.array(found.interval)[:, 13]

    alone = np.where(np.arange(20)[:, None] == 13, Y, np.nan)
    with ThreadPoolExecutor(2) as executor:
        among_others = interval(Y, executor=executor)
    assert_allclose(interval(alone), among_others, rtol=1e-6)
    assert not np.allclose(interval(alone, random_state=1), among_others, rtol=1e-4)


def test_bounds_by_name_leave_the_other_parameters_free():
    named = mf.fit_curves(hill, DOSE, Y, START, bounds={"slope": (0.9, 0.9), "bottom": (5, 50)})
    listed = ([-np.inf, 5, -np.inf, 0.9], [np.inf, 50, np.inf, 0.9])
    assert_array_equal(named.params, mf.fit_curves(hill, DOSE, Y, START, bounds=listed).params)


@either_way
def test_intervals_respect_the_bounds():
    bounds = ([0, 5, 0, 0.9], [200, 50, 100, 0.9])
    low, high = mf.fit_curves(hill, DOSE, Y, START, bounds=bounds, replicates=99).interval
    assert np.all((low >= bounds[0]) & (high <= bounds[1]))
    assert np.all(high[:, :3] > low[:, :3])


def test_a_plain_fit_imports_no_large_library():
    code = (
        "import sys, manyfit; manyfit.fit_curves(lambda x, a: a * x, [1, 2], [[2, 4]], [1]); "
        "print({'jax', 'pandas', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert python("-c", code).strip() == "set()"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": DOSE[1:]}, r"x has shape \(19,\)"),
        ({"Y": [[1, 2], [3]]}, "pad short curves"),
        ({"start": [1, 1]}, "missing a required argument: 'ec50'"),
        ({"start": [1, 1, np.nan, 1]}, "start must be finite"),
        ({"sigma": T}, "point 0 of curve 0 has 0"),
        ({"sigma": np.ones(3)}, "sigma has shape"),
        ({"loss": "poisson", "Y": -Y}, "counts of 0 or more"),
        ({"bounds": (1, 0)}, "lower bound"),
        ({"bounds": {"ic50": (0, 1)}}, "bounds names .'ic50'., but the model takes"),
        ({"bounds": {"top": 100}}, "each name .lower, upper."),
        ({"bounds": {"top": (0, None)}}, "np.inf means no limit"),
        ({"replicates": 10}, "at least 39 replicates"),
        ({"model": lambda x, *p: x[1:]}, "returned shape"),
        ({"model": lambda x, *p: math.sqrt(-1)}, "math domain error"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        mf.fit_curves(**{"model": hill, "x": DOSE, "Y": Y, "start": START} | changes)
