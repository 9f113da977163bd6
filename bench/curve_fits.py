"""Many five-parameter curve fits: a peak on a decaying background, each with its own data.

Each of `SOLVERS` takes a job, does its set-up, and returns a function of no arguments that runs
the fits and returns their parameters (fits, 5). The JAX ones compile on their first call.
"""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Run = Callable[[], np.ndarray]


class Job(NamedTuple):
    x: np.ndarray  # (points,)
    y: np.ndarray  # (fits, points)
    start: np.ndarray  # (5,)


def curve(xp: Any, p: Any, x: Any) -> Any:
    return p[0] * xp.exp(-p[1] * x) + p[2] * xp.exp(-0.5 * ((x - p[3]) / p[4]) ** 2)


def make_job(fits: int = 10_000, points: int = 100, seed: int = 0) -> Job:
    rng = np.random.default_rng(seed)
    x, start = np.linspace(0, 10, points), np.array([2.0, 0.4, 1.5, 5.0, 0.8])
    truth = start * rng.uniform([0.7, 0.7, 0.7, 0.9, 0.7], [1.3, 1.3, 1.3, 1.1, 1.3], (fits, 5))
    return Job(x, curve(np, truth.T[:, :, None], x) + 0.05 * rng.normal(size=(fits, points)), start)


def manyfit_jax(job: Job) -> Run:
    import jax.numpy as jnp

    from manyfit_kernels.jax import least_squares

    def residual(p: Any, y: Any) -> Any:
        return curve(jnp, p, job.x) - y

    return _vmapped(lambda y: least_squares(residual, job.start, (y,)).params, job)


def optimistix_vmap(job: Job) -> Run:
    import jax.numpy as jnp
    import optimistix

    solver = optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-6)

    def residual(p: Any, y: Any) -> Any:
        return curve(jnp, p, job.x) - y

    def fit(y: Any) -> Any:
        start = jnp.asarray(job.start)
        return optimistix.least_squares(residual, solver, start, y, throw=False).value

    return _vmapped(fit, job)


def _vmapped(fit: Callable[[Any], Any], job: Job) -> Run:
    import jax

    fit_all = jax.jit(jax.vmap(fit))

    def run() -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(fit_all(job.y))

    return run


def manyfit_c(job: Job) -> Run:
    """On one thread, over a callback compiled from curve_fit_model.c with the scalar `exp`."""
    from manyfit_kernels.c import least_squares

    rows, source = len(job.x), Path(__file__).with_name("curve_fit_model.c")
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/model.so"
        options = ["-O2", "-shared", "-fPIC", f"-DROWS={rows}", "-o", built]
        subprocess.run([os.environ.get("CC", "cc"), *options, source, "-lm"], check=True)
        model = ctypes.CDLL(built).peak_on_decay
    data, starts = np.vstack([job.x, job.y]), np.tile(job.start, (len(job.y), 1))
    return lambda: least_squares(model, starts, (data,), rows=rows).params


def scipy_loop(job: Job) -> Run:
    """SciPy with its defaults: a trust region, and a Jacobian by finite differences."""
    return _scipy(job)


def scipy_loop_tuned(job: Job) -> Run:
    """SciPy at its fastest: MINPACK, and a Jacobian written by hand."""

    def jacobian(p: np.ndarray, y: np.ndarray) -> np.ndarray:
        z = (job.x - p[3]) / p[4]
        decay, peak = np.exp(-p[1] * job.x), np.exp(-0.5 * z * z)
        by_centre = p[2] / p[4] * peak * z
        return np.array([decay, -p[0] * job.x * decay, peak, by_centre, by_centre * z]).T

    return _scipy(job, method="lm", jac=jacobian)


def _scipy(job: Job, **options: Any) -> Run:
    from scipy.optimize import least_squares

    def residual(p: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.asarray(curve(np, p, job.x) - y)

    return lambda: np.array(
        [least_squares(residual, job.start, args=(y,), **options).x for y in job.y]
    )


SOLVERS = {
    "manyfit, JAX": manyfit_jax,
    "manyfit, C": manyfit_c,
    "optimistix under vmap": optimistix_vmap,
    "SciPy loop": scipy_loop,
    "SciPy loop, MINPACK and exact Jacobian": scipy_loop_tuned,
}
