"""Many small curve fits, each with its own data, by manyfit and by its peers.

    OMP_NUM_THREADS=1 python bench/curve_fits.py

prints the CPU time of a fit for three models and 8 to 1,000 points, and skips absent peers.
TinySolver and cminpack are Debian's libceres-dev and libcminpack-dev, and lmfit is on PyPI.

A solver takes a job, does its set-up, and returns a function of no arguments that runs the fits and
returns their parameters (fits, P). The JAX ones compile on their first call, and fit only the peak.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Run = Callable[[], np.ndarray]


def curve(xp: Any, p: Any, x: Any) -> Any:
    return p[0] * xp.exp(-p[1] * x) + p[2] * xp.exp(-0.5 * ((x - p[3]) / p[4]) ** 2)


def peak(x: Any, size: Any, rate: Any, height: Any, centre: Any, width: Any) -> Any:
    return curve(np, (size, rate, height, centre, width), x)


def logistic(x: Any, top: Any, bottom: Any, ec50: Any, slope: Any) -> Any:
    return bottom + (top - bottom) / (1 + (x / ec50) ** slope)


def decay(x: Any, size: Any, rate: Any, floor: Any) -> Any:
    return size * np.exp(-rate * x) + floor


class Job(NamedTuple):
    x: np.ndarray  # (points,)
    y: np.ndarray  # (fits, points)
    start: np.ndarray  # (P,)
    model: Callable[..., Any] = peak  # whose twin in curve_fit_shapes.h has the same name


def make_job(
    fits: int = 10_000, points: int = 100, seed: int = 0, model: Callable[..., Any] = peak
) -> Job:
    """Each curve's parameters lie within some share of the start."""
    x, start, share, noise = {
        peak: (np.linspace(0, 10, points), [2, 0.4, 1.5, 5, 0.8], [0.3, 0.3, 0.3, 0.1, 0.3], 0.05),
        logistic: (np.geomspace(0.01, 100, points), [100, 5, 1, 1], [0.3, 0.9, 0.7, 0.3], 3),
        decay: (np.linspace(0, 5, points), [3, 1, 0.5], [0.5, 0.5, 0.5], 0.05),
    }[model]
    rng, start, share = np.random.default_rng(seed), np.array(start, float), np.array(share)
    truth = start * rng.uniform(1 - share, 1 + share, (fits, len(start)))
    y = model(x, *truth.T[:, :, None]) + noise * rng.normal(size=(fits, points))
    return Job(x, y, start, model)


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


def _compiled(job: Job, source: str, *options: str, libraries: tuple[str, ...] = ()) -> Any:
    """Every compiled model gets the same flags, under which glibc's `exp` and `log` vectorise."""
    compiler = os.environ.get("CC", "cc") if source.endswith(".c") else os.environ.get("CXX", "c++")
    sizes = [
        f"-DSHAPE={job.model.__name__}",
        f"-DPARAMETERS={len(job.start)}",
        f"-DROWS={len(job.x)}",
    ]
    flags = ["-O3", "-march=native", "-ffast-math", "-DNDEBUG", "-fPIC", *sizes, *options]
    with tempfile.TemporaryDirectory() as folder:
        # Linking is a step of its own, since there -ffast-math would change the process's rounding.
        for arguments in (
            [*flags, "-c", str(Path(__file__).with_name(source)), "-o", "model.o"],
            ["-shared", "model.o", "-o", "model.so", *libraries, "-lm"],
        ):
            subprocess.run([compiler, *arguments], check=True, capture_output=True, cwd=folder)
        return ctypes.CDLL(f"{folder}/model.so")


def manyfit_c(job: Job) -> Run:
    """On one thread, over a compiled model of many problems."""
    from manyfit_kernels.c import least_squares
    from manyfit_kernels.nonlinear import Vectorized

    model = Vectorized(_compiled(job, "curve_fit_model.c").many_problems)
    return lambda: least_squares(model, job.start, (job.x,), observed=job.y).params


def manyfit_c_one_problem(job: Job) -> Run:
    from manyfit_kernels.c import least_squares

    model = _compiled(job, "curve_fit_model.c").one_problem
    data, starts = np.vstack([job.x, job.y]), np.tile(job.start, (len(job.y), 1))
    return lambda: least_squares(model, starts, (data,), rows=len(job.x)).params


def manyfit_numpy(job: Job) -> Run:
    import manyfit as mf

    return lambda: mf.fit_curves(job.model, job.x, job.y, job.start).params


def tiny_solver(job: Job) -> Run:
    options = ("-DTINY_SOLVER", "-std=c++17", "-I/usr/include/eigen3")
    return _peer(job, _compiled(job, "curve_fit_peers.cpp", *options))


def cminpack(job: Job) -> Run:
    include = "-I/usr/include/cminpack-1"
    return _peer(job, _compiled(job, "curve_fit_peers.cpp", include, libraries=("-lcminpack",)))


def _peer(job: Job, library: Any) -> Run:
    def run() -> np.ndarray:
        params = np.tile(job.start, (len(job.y), 1))
        library.fit_all(ctypes.c_int64(len(job.y)), job.x.ctypes, job.y.ctypes, params.ctypes)
        return params

    return run


def curve_fit_loop(job: Job) -> Run:
    from scipy.optimize import curve_fit

    def fit(y: np.ndarray) -> np.ndarray:
        try:
            return np.asarray(curve_fit(job.model, job.x, y, job.start)[0])
        except RuntimeError:  # It did not converge.
            return job.start * np.nan

    return lambda: np.array([fit(y) for y in job.y])


def expert_numpy(job: Job) -> Run:
    """Levenberg-Marquardt over a block of curves at once, with forward differences."""
    order, block = len(job.start), max(1, 2**15 // len(job.x))
    nudges = 1.5e-8 * np.eye(order)[:, :, None] * job.start[:, None]

    def values(params: np.ndarray) -> np.ndarray:
        return job.model(job.x, *params[..., None])

    def fit(y: np.ndarray) -> np.ndarray:
        found = np.empty((order, len(y)))
        live, params = np.arange(len(y)), np.tile(job.start[:, None], len(y))
        fitted, damping = values(params), np.full(len(y), 1e-3)
        for _ in range(200):
            jacobian = np.stack([values(params + nudge) - fitted for nudge in nudges], axis=1)
            residual = y - fitted
            normal, cost = jacobian @ jacobian.mT, np.vecdot(residual, residual)
            normal *= 1 + damping[:, None, None] * np.eye(order)
            step = np.linalg.solve(normal, jacobian @ residual[..., None])[..., 0]
            trial = params + (step * 1.5e-8 * job.start).T
            tried = values(trial)
            fall = cost - np.vecdot(residual := y - tried, residual)
            params, fitted = (
                np.where(fall > 0, trial, params),
                np.where(fall[:, None] > 0, tried, fitted),
            )
            found[:, live], damping = params, damping * np.where(fall > 0, 0.1, 10)
            # SciPy's default tolerance, which is looser than manyfit's.
            if not (going := ~(np.abs(fall) <= 1.5e-8 * cost)).any():
                break
            live, params, fitted, y = live[going], params[:, going], fitted[going], y[going]
            damping = damping[going]
        return found.T

    return lambda: np.vstack([fit(job.y[at : at + block]) for at in range(0, len(job.y), block)])


def lmfit_loop(job: Job) -> Run:
    import lmfit

    model = lmfit.Model(job.model, nan_policy="propagate")
    start = model.make_params(**dict(zip(model.param_names, job.start, strict=True)))
    return lambda: np.array([[*model.fit(y, start, x=job.x).values.values()] for y in job.y])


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

# The table's columns, each with the most fits that it is timed on.
COLUMNS = {
    "fit_curves": (manyfit_numpy, 5000),
    "expert NumPy": (expert_numpy, 5000),
    "curve_fit": (curve_fit_loop, 300),
    "lmfit": (lmfit_loop, 50),
    "C, many": (manyfit_c, 20_000),
    "C, one": (manyfit_c_one_problem, 20_000),
    "TinySolver": (tiny_solver, 20_000),
    "cminpack": (cminpack, 20_000),
}
CASES = [(logistic, 8), (logistic, 20), (logistic, 1000), (decay, 25), (peak, 100), (peak, 1000)]


def _measure(job: Job, solver: Callable[[Job], Run], most: int) -> tuple[float, np.ndarray] | None:
    """Microseconds a fit, as the least of three runs, and each fit's sum of squares."""
    job = job._replace(y=job.y[:most])
    try:
        run = solver(job)
    except (ImportError, OSError, subprocess.CalledProcessError):
        return None
    seconds = min(timeit.repeat(run, timer=time.process_time, repeat=3, number=1))
    residuals = job.model(job.x, *run().T[:, :, None]) - job.y
    return 1e6 * seconds / len(job.y), np.sum(residuals**2, axis=1)


def _cold_start(solver: str, imports: str) -> float:
    """CPU seconds for 5,000 logistic curves in a new process that has run `imports`."""
    code = (
        f"import time, curve_fits as c, {imports}; job = c.make_job(5000, 20, model=c.logistic); "
        f"began = time.process_time(); c.{solver}(job)(); print(time.process_time() - began)"
    )
    command = [sys.executable, "-W", "ignore", "-c", code]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent))


def main() -> None:
    print("CPU microseconds a fit. In brackets, the % of fits whose sum of squares differs from")
    print("that of fit_curves by over 1e-4 of it. A dash is a solver that is not installed.\n")
    ratios = {
        "vs curve_fit": ("curve_fit", "fit_curves"),
        "vs expert": ("expert NumPy", "fit_curves"),
        "vs TinySolver": ("TinySolver", "C, many"),
    }
    print(f"{'model, points':16}" + "".join(f"{name:>15}" for name in [*COLUMNS, *ratios]))
    for model, points in CASES:
        job = make_job(min(20_000, 1_000_000 // points), points, model=model)
        found = {name: _measure(job, *column) for name, column in COLUMNS.items()}
        cells, ours = [], found["fit_curves"]
        for each in found.values():
            if each and ours:
                pairs = zip(each[1], ours[1], strict=False)
                differing = np.mean([not abs(a - b) <= 1e-4 * b for a, b in pairs])
            cells.append(f"{each[0]:.2f} ({100 * differing:.1f})" if each and ours else "-")
        for names in ratios.values():
            theirs, own = (found[name] for name in names)
            cells.append(f"{theirs[0] / own[0]:.1f}x" if theirs and own else "-")
        print(
            f"{f'{model.__name__}, {points}':16}" + "".join(f"{c:>15}" for c in cells), flush=True
        )
    print("\nThe first call of a process, on 5,000 logistic curves of 20 points:")
    for label, imports in (
        ("imports included", "numpy"),
        ("after importing", "scipy.optimize, manyfit.analyses.curves, manyfit_kernels.c"),
    ):
        own, theirs = (
            min(_cold_start(solver, imports) for _ in range(3))
            for solver in ("manyfit_numpy", "curve_fit_loop")
        )
        print(f"{label:18}fit_curves {own:.3f} s, curve_fit {theirs:.3f} s, {theirs / own:.1f}x")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):  # of a peer's steps outside the model's domain
        main()
