"""The sides and kinds of job that several groups share."""

from contextlib import nullcontext
from functools import partial

import numpy as np
from sklearn.base import clone

import manyfit as mf
from manyfit.benchmark.tables import Sample
from manyfit_kernels import get_backend

from harness import Job, Side, once
from peers import has_classes, loops

C, JAX, LOOP, NUMPY = "manyfit, C", "manyfit, JAX", "scikit-learn loop", "expert NumPy"
LIBRARY, INTELEX = "scikit-learn", "scikit-learn-intelex"
SAME = 1e-9  # the tolerance for the same rule on the same resamples


def with_numeric_target(sample: Sample) -> Sample:
    """The same columns, with a target that the class and the first few of them explain."""
    noise = np.random.default_rng(0).normal(size=len(sample.y))
    y = sample.y + (sample.x[:, :5] / sample.x[:, :5].std(axis=0)).mean(axis=1) + noise / 2
    return Sample(sample.name.split(",")[0], sample.x, y / y.std())


def bootstrap(model, sample: Sample, backend: str, isa=None, least=1, n_jobs=1) -> Side:
    kernels = get_backend(backend)
    if isa and isa not in kernels.supported_isas()[:-1]:
        raise ImportError(f"{isa} is the default here, or is not supported")

    def run(count: int) -> float:
        with kernels.use_isa(isa) if isa else nullcontext():
            plan = mf.Bootstrap(count, stratify=has_classes(sample))
            found = mf.evaluate(model, sample.x, sample.y, plan, 0, backend, n_jobs, progress=False)
        return found.estimates["out_of_bag"]

    return Side(run, least)


def on_both(model, sample: Sample, least: int = 1) -> dict:
    return {
        name: partial(bootstrap, model, sample, backend, least=least)
        for name, backend in ((C, "c"), (JAX, "jax"))
    }


def against_loop(name, ours, theirs, sample, tolerance, least=256) -> Job:
    return Job(
        f"{name}, {sample.name}",
        on_both(ours, sample, least),
        {LOOP: partial(loops.scikit_learn, theirs, sample, least=2)},
        tolerance=tolerance,
    )


def fit_and_predict(model, sample: Sample, **settings) -> Side:
    model = clone(model).set_params(**settings)
    return once(lambda: np.mean(model.fit(sample.x, sample.y).predict(sample.x) != sample.y))


def one_fit(name: str, ours, theirs, sample: Sample) -> Job:
    job = Job(
        f"one {name} fit, {sample.name}",
        {
            C: partial(fit_and_predict, ours, sample, backend="c"),
            JAX: partial(fit_and_predict, ours, sample, backend="jax"),
        },
        {"scikit-learn": partial(fit_and_predict, theirs, sample)},
        "fit and prediction",
    )
    if name == "LDA":
        job.peers["scikit-learn, lsqr"] = partial(fit_and_predict, theirs, sample, solver="lsqr")
    return job


def whole_call(name: str, ours, theirs, tolerance: float, expert=None, peer: str = LIBRARY) -> Job:
    """`ours` takes a backend's name, and the peers take nothing."""
    sides = {C: partial(once, partial(ours, "c")), JAX: partial(once, partial(ours, "jax"))}
    peers = {peer: partial(once, theirs)} | ({NUMPY: partial(once, expert)} if expert else {})
    return Job(name, sides, peers, "call", tolerance)
