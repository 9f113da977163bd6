"""Networks: ten epochs of Levenberg-Marquardt, each trainer to convergence, and single fits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit.benchmark import workloads
from manyfit.benchmark.tables import Sample, simulated, wine

from harness import Job
from jobs.sides import NUMPY, C, against_loop, on_both, one_fit
from peers import marquardt, r

MIXED, OPTIMISTIX = f"{C}, mixed precision", "optimistix under vmap"


def ten_epochs(**changes) -> mf.NeuralClassifier:
    settings = {
        "activation": "tanh",
        "decay": 0.0,
        "tolerance": 0.0,
        "damping": (1e-3, 0.1, 10.0),
        "precision": "float64",
    }
    return mf.NeuralClassifier(
        workloads.HIDDEN, loss="squared", max_epochs=workloads.EPOCHS, **settings | changes
    )


def marquardt_job(sample: Sample, least: int = 100) -> Job:
    return Job(
        f"ten LM epochs, {sample.name}",
        on_both(ten_epochs(), sample, least)
        | {MIXED: on_both(ten_epochs(precision="mixed"), sample, least)[C]},
        {
            "torch-levenberg-marquardt": partial(marquardt.torch_lm, sample),
            OPTIMISTIX: partial(marquardt.optimistix_vmap, sample),
            "SciPy loop": partial(marquardt.scipy_loop, sample),
            NUMPY: partial(marquardt.expert_numpy, sample),
        },
        tolerance=5e-3,
        flops=workloads.Marquardt.flops(sample),
    )


def mlp(solver="lbfgs", hidden=(10,), **settings):
    model = MLPClassifier(hidden, "tanh", solver=solver, alpha=1, random_state=0, **settings)
    return make_pipeline(StandardScaler(), model)


def trainers(seed: int) -> Iterator[Job]:
    """Each trainer to its own convergence, beside the nearest solver of MLPClassifier."""
    sample = wine()
    descent = mlp("sgd", batch_size=10**6, learning_rate_init=0.1, max_iter=1000)
    pairs = {
        "default network": (mf.NeuralClassifier(), mlp()),
        "scaled conjugate gradient": (mf.NeuralClassifier(solver="scg"), mlp()),
        "momentum": (mf.NeuralClassifier(solver="momentum"), descent),
        "Bayesian regularisation": (mf.NeuralClassifier(solver="bayes"), mlp()),
        "two hidden layers": (mf.NeuralClassifier((10, 5)), mlp(hidden=(10, 5))),
        "weight elimination": (mf.NeuralClassifier(elimination=1e-3), mlp()),
        "hybrid": (mf.HybridClassifier(), mlp()),
    }
    for name, (ours, theirs) in pairs.items():
        job = against_loop(name, ours, theirs, sample, 0.06, least=32)
        if name == "default network":
            job.peers["R, nnet"] = partial(r.refit, "nnet", sample, 20, 0.06)
        if name == "Bayesian regularisation":
            job.peers["torch-levenberg-marquardt, ten epochs"] = partial(marquardt.torch_lm, sample)
        yield job
    for shape in ((850, 18, 4), (1000, 20, 4), (20_000, 10, 2), (2000, 64, 10), (72, 7000, 2)):
        table, tolerance = simulated(*shape, seed), 0.08 if shape[0] > 100 else 0.3
        yield against_loop(
            "default network", mf.NeuralClassifier(), mlp(), table, tolerance, least=4
        )
    exact, table = mf.NeuralClassifier(step="exact"), simulated(2000, 64, 10, seed)
    yield against_loop('network with step="exact"', exact, mlp(), table, 0.08, least=2)


def network_fits(seed: int) -> Iterator[Job]:
    for hidden, shape in (
        *((10, shape) for shape in ((200, 13, 3), (3000, 20, 3), (10_000, 50, 2), (10_000, 50, 4))),
        (100, (3000, 20, 3)),
    ):
        pair = mf.NeuralClassifier(hidden, random_state=0), mlp(hidden=(hidden,))
        # The errors are on the training rows, which the two overfit by different amounts.
        job = one_fit(f"{hidden}-unit network", *pair, simulated(*shape, seed))
        yield replace(job, tolerance=0.25)
