"""The C solver over Python functions and over compiled code."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from manyfit_kernels import Status
from support import ROOT

c = pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)

X = np.linspace(0, 1, 9)


def line(p, x, y):
    return p[0] + p[1] * x - y


def slopes(p, x, y):
    return np.c_[np.ones_like(x), x]


def test_a_batch_over_starts_weights_and_arguments():
    rng = np.random.default_rng(0)
    ys, weights = rng.normal(size=(4, 9)), rng.integers(1, 4, (4, 9))
    settings = {"jacobian": slopes, "batched_args": [ys], "weights": weights}
    starts = rng.normal(size=(4, 2))
    found = c.least_squares(line, starts, (X,), **settings)
    exact = [np.polyfit(X, y, 1, w=np.sqrt(w))[::-1] for y, w in zip(ys, weights, strict=True)]
    assert_allclose(found.params, exact, atol=1e-6)

    ys[1, 0] = np.nan
    spoiled = c.least_squares(line, starts, (X,), **settings)
    assert_array_equal(spoiled.status, [0, Status.NONFINITE, 0, 0])
    assert_array_equal(spoiled.params[[0, 2, 3]], found.params[[0, 2, 3]])


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_the_model_reaches_the_caller(kind):
    def failing(p, x, y):
        raise kind("from the model")

    with pytest.raises(kind, match="from the model"):
        c.least_squares(line, np.ones((3, 2)), (X, X), jacobian=failing)


def test_a_misshapen_jacobian_is_refused_before_c_reads_it():
    with pytest.raises(ValueError, match=r"jacobian has shape \(2, 9\); expected \(9, 2\)"):
        c.least_squares(line, [1, 1], (X, X), jacobian=lambda *given: slopes(*given).T)


def test_a_wrong_jacobian_does_not_pass_for_convergence():
    found = c.least_squares(line, [1, 1], (X, 3 * X), jacobian=lambda *given: -slopes(*given))
    assert found.status == Status.UNCONVERGED


def test_the_model_is_never_called_outside_its_bounds():
    seen = []

    def watched(p, x, y):
        seen.append(p)
        return line(p, x, y)

    found = c.least_squares(watched, [5, -5], (X, 3 * X), jacobian=slopes, bounds=(0, 2))
    assert_allclose(found.params, [0.5, 2], rtol=1e-6)
    assert 0 <= np.min(seen) <= np.max(seen) <= 2


@pytest.mark.parametrize("solver", ["manyfit_c", "manyfit_jax"])
def test_the_benchmark_job_is_solved_as_scipy_solves_it(solver, monkeypatch):
    if solver == "manyfit_jax":
        pytest.importorskip("jax")
    elif not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    monkeypatch.syspath_prepend(ROOT / "bench")
    import curve_fits

    job = curve_fits.make_job(fits=20)
    # SciPy stops once a step gains under 1e-8 of the cost, which leaves about six digits.
    assert_allclose(getattr(curve_fits, solver)(job)(), curve_fits.scipy_loop(job)(), rtol=1e-5)
