"""The other ways in: single fits, bare kernels, C and curve fits."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import manyfit as mf
from manyfit.benchmark.suite import TOLERANCES
from manyfit.benchmark.tables import Sample, simulated, wine
from manyfit.benchmark.workloads import WORKLOADS
from manyfit_kernels import get_backend

import curve_fits
from harness import Job, SelfTimed, Side, once, timed_only
from jobs.bootstraps import TheirLDA, TheirQDA
from jobs.networks import network_fits
from jobs.sides import INTELEX, JAX, LIBRARY, C, fit_and_predict, one_fit
from peers.neighbours import by_intelex


def _neighbours_fit(k: int, sample: Sample) -> Job:
    pair = mf.NeighborsClassifier(k, metric="identity"), KNeighborsClassifier(k)
    job = one_fit(f"{k} neighbour", *pair, sample)
    job.peers[INTELEX] = lambda: fit_and_predict(by_intelex(k), sample)
    if k == 1:
        return job

    # The libraries give a tied vote to the first class, so it is the posteriors that must agree.
    def error() -> float:
        return np.ptp([m.fit(*sample[1:]).predict_proba(sample.x) for m in pair], axis=0).max()

    job.peers = {name: timed_only(build) for name, build in job.peers.items()}
    job.peers[LIBRARY] = lambda: fit_and_predict(pair[1], sample)._replace(error=error)
    return job


def fits(seed: int) -> Iterator[Job]:
    naive_bayes = GaussianNB(var_smoothing=0)
    models = {
        "LDA": (mf.LinearDiscriminant(ddof=0), TheirLDA()),
        "QDA": (mf.QuadraticDiscriminant(ddof=0), TheirQDA()),
        "diagonal": (mf.QuadraticDiscriminant(ddof=0, covariance="diagonal"), naive_bayes),
    }
    for shape in (
        (40, 2, 2),
        (200, 13, 3),
        (10_000, 3, 2),
        (10_000, 50, 4),
        (100_000, 20, 26),
        (4000, 500, 2),
    ):
        sample = simulated(*shape, seed)
        for name, pair in models.items():
            yield one_fit(name, *pair, sample)
        if shape[0] <= 10_000:
            yield _neighbours_fit(1, sample)
    yield one_fit("diagonal", *models["diagonal"], simulated(72, 7000, 2, seed))
    sample = simulated(3000, 20, 3, seed)
    yield from (_neighbours_fit(k, sample) for k in (20, 200))
    yield from network_fits(seed)
    frame, labels = (
        pd.DataFrame(sample.x).add_prefix("x"),
        pd.Series(sample.y).map("class {}".format),
    )
    yield one_fit("LDA", *models["LDA"], Sample(f"{sample.name}, in pandas", frame, labels))


def _kernel(name: str, backend: str, sample: Sample, batch: int) -> Side:
    kernels = get_backend(backend)
    with kernels.float64():
        workload = WORKLOADS[name](kernels, sample, batch, "float64")

    def run() -> None:
        with kernels.float64():
            np.asarray(workload.run()[0])

    def error() -> float:
        with kernels.float64():
            return workload.error()

    return once(run, batch)._replace(tolerance=TOLERANCES["float64"], error=error)


def _from_c(sample: Sample, matrices: int, count: int) -> Side:
    from manyfit.embedding import compile_flags, link_flags

    def run(_: int) -> SelfTimed:
        with tempfile.TemporaryDirectory() as folder:
            source, program = Path(__file__).parents[1] / "refit.c", f"{folder}/refit"
            compiler = os.environ.get("CC", "cc")
            subprocess.run(
                [compiler, "-O2", *compile_flags(), source, *link_flags(), "-o", program],
                check=True,
            )
            sizes = map(str, (count, *sample.x.shape, sample.classes, matrices))
            table = sample.x.tobytes() + sample.y.tobytes()
            done = subprocess.run([program, *sizes], input=table, capture_output=True, check=True)
        return SelfTimed(None, float(done.stdout))

    return Side(run, count, count)


def kernels(seed: int) -> Iterator[Job]:
    sample = wine()
    for name, workload in WORKLOADS.items():
        batch = 64 if name == "lm" else 2048
        ours = {
            side: partial(_kernel, name, b, sample, batch) for side, b in ((C, "c"), (JAX, "jax"))
        }
        if name in ("lda", "qda"):
            matrices = 1 if name == "lda" else sample.classes
            ours["libmanyfit from C, with draws"] = partial(_from_c, sample, matrices, batch)
        yield Job(f"{name} kernel, wine", ours, unit=workload.unit, flops=workload.flops(sample))


def curves(seed: int) -> Iterator[Job]:
    def side(name: str, count: int) -> Side:
        job = curve_fits.make_job(seed=seed)
        run = curve_fits.SOLVERS[name](job._replace(y=job.y[:count]))
        return once(lambda: run()[:100], count)

    sides = {
        name: partial(side, name, 300 if "SciPy" in name else 10_000) for name in curve_fits.SOLVERS
    }
    yield Job(
        "10,000 five-parameter curve fits",
        {name: build for name, build in sides.items() if "manyfit" in name},
        {name: build for name, build in sides.items() if "manyfit" not in name},
        "fit",
        tolerance=1e-3,
    )
