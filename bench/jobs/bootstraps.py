"""Bootstrap refits through `evaluate`: each is a fit, and a prediction of every row."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as TheirLDA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as TheirQDA

import manyfit as mf
from manyfit.benchmark import workloads
from manyfit.benchmark.tables import Sample, simulated, wine

from harness import Job, timed_only
from jobs.networks import marquardt_job
from jobs.sides import JAX, LOOP, NUMPY, SAME, C, on_both
from peers import batched_torch, gaussian, loops, r


def discriminant(sample: Sample, pooled: bool, least: int = 2048) -> Job:
    ours = (mf.LinearDiscriminant if pooled else mf.QuadraticDiscriminant)(ddof=0)
    theirs = TheirLDA() if pooled else TheirQDA(tol=0)
    return Job(
        f"{'LDA' if pooled else 'QDA'}, {sample.name}",
        on_both(ours, sample, least),
        {
            LOOP: partial(loops.scikit_learn, theirs, sample),
            NUMPY: partial(loops.expert, partial(gaussian.textbook, pooled=pooled), sample),
        },
        tolerance=1e-3,  # only we regularise the rare resample with a singular class
        flops=(workloads.Linear if pooled else workloads.Quadratic).flops(sample),
    )


def headline(seed: int) -> Iterator[Job]:
    sample = wine()
    for pooled, name in ((True, "lda"), (False, "qda")):
        job = discriminant(sample, pooled)
        job.ours[f"{C}, AVX2"] = partial(job.ours[C], isa="avx2")
        job.peers |= {
            "R, MASS": partial(r.refit, name, sample, 200, 1e-9),
            "R, ipred": partial(r.refit, f"ipred_{name}", sample, 100, 0.02),
            "mlxtend": partial(loops.mlxtend, TheirLDA() if pooled else TheirQDA(tol=0), sample),
            "batched PyTorch": partial(batched_torch.discriminant, sample, pooled),
        }
        job.ours[JAX] = partial(job.ours[JAX], least=16384)
        yield job
    job = marquardt_job(sample, least=200)
    job.ours[f"{C}, AVX2"] = partial(job.ours[C], isa="avx2")
    job.peers["batched PyTorch"] = partial(batched_torch.levenberg_marquardt, sample)
    yield job


def shapes(seed: int) -> Iterator[Job]:
    """Shapes drawn afresh, and the corners of their range."""
    rng = np.random.default_rng(seed)
    drawn = [(rng.integers(p * 12, 1000), p, rng.integers(2, 5)) for p in rng.integers(2, 21, 3)]
    for shape in [*drawn, (1000, 20, 2), (1000, 20, 4)]:
        sample = simulated(*map(int, shape), seed)
        yield from (discriminant(sample, True), discriminant(sample, False))
        yield marquardt_job(sample)


def sizes(seed: int) -> Iterator[Job]:
    for *shape, least in (
        (40, 2, 2, 512),
        (100_000, 20, 3, 128),
        (3000, 60, 5, 128),
        (4000, 500, 2, 16),
        (3000, 16, 26, 512),
    ):
        sample = simulated(*shape, seed)
        job = discriminant(sample, True, least)
        job.peers[f"{LOOP}, lsqr"] = partial(loops.scikit_learn, TheirLDA(solver="lsqr"), sample)
        yield from (job, discriminant(sample, False, least))
    job = discriminant(sample := simulated(72, 7000, 2, seed), True, least=32)
    job.peers[LOOP] = timed_only(job.peers[LOOP])  # It takes a pseudo-inverse, and errs more.
    job.peers[NUMPY] = partial(loops.expert, gaussian.wide, sample)
    yield replace(job, tolerance=SAME, flops=None)
