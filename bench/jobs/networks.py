"""Networks: ten epochs of Levenberg-Marquardt, each trainer to convergence, and single fits."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit.benchmark import workloads
from manyfit.benchmark.tables import Sample, simulated, wine

from harness import Job, Side, once, timed_only
from jobs.sides import JAX, LIBRARY, LOOP, NUMPY, C, against_loop, on_both
from peers import loops, marquardt, r

MIXED, OPTIMISTIX = f"{C}, mixed precision", "optimistix under vmap"
CUT_SHORT = "expert scikit-learn, 20 iterations"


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


def mlp(hidden=(10,), activation="tanh", solver="lbfgs", **settings):
    """Under its own stopping rule, L-BFGS finishes sooner with tanh units than with ReLU."""
    model = MLPClassifier(hidden, activation, solver=solver, alpha=1, random_state=0, **settings)
    return make_pipeline(StandardScaler(), model)


def cut_short(hidden=(10,)):
    """On nearly linear tables, such as these, stopping early is both faster and more accurate."""
    return mlp(hidden, "relu", max_iter=20)


def beside_mlp(name: str, ours, sample: Sample, tolerance: float, least: int, usual=None) -> Job:
    """The usual peer overfits the noisy tables, so the one that is cut short checks the error."""
    hidden = np.atleast_1d(ours.hidden).tolist()
    job = against_loop(name, ours, usual or mlp(hidden), sample, tolerance, least=least)
    job.peers[LOOP] = timed_only(job.peers[LOOP])
    job.peers[CUT_SHORT] = partial(loops.scikit_learn, cut_short(hidden), sample, least=4)
    return job


def wide_table(seed: int) -> Sample:
    """A tenth of the columns differ between the classes, or every model would only guess."""
    sample = simulated(72, 7000, 2, seed)
    sample.x[:, :700] += sample.y[:, None]
    return sample


def trainers(seed: int) -> Iterator[Job]:
    """Each trainer to its own convergence, beside MLPClassifier with the same layers."""
    sample = wine()
    models = {
        "default network": mf.NeuralClassifier(),
        "scaled conjugate gradient": mf.NeuralClassifier(solver="scg"),
        "momentum": mf.NeuralClassifier(solver="momentum"),
        "Bayesian regularisation": mf.NeuralClassifier(solver="bayes"),
        "two hidden layers": mf.NeuralClassifier((10, 5)),
        "weight elimination": mf.NeuralClassifier(elimination=1e-3),
        "hybrid": mf.HybridClassifier(),
    }
    descent = mlp(solver="sgd", batch_size=10**6, learning_rate_init=0.1, max_iter=1000)
    rng = np.random.default_rng(seed)
    drawn = simulated(*map(int, rng.integers((600, 15, 2), (3000, 36, 6))), seed)
    for table, tolerance, least in ((sample, 0.025, 64), (drawn, 0.05, 8)):
        for name, ours in models.items():
            usual = descent if name == "momentum" else None
            job = beside_mlp(name, ours, table, tolerance, least, usual)
            if name == "default network" and table is sample:
                job.peers["R, nnet"] = partial(r.refit, "nnet", sample, 20, 0.025)
            yield job
    shapes = (850, 18, 4), (1000, 20, 4), (20_000, 10, 2), (2000, 64, 10)
    for table in (*(simulated(*shape, seed) for shape in shapes), wide_table(seed)):
        yield beside_mlp("default network", mf.NeuralClassifier(), table, 0.05, 16)
    exact, table = mf.NeuralClassifier(step="exact"), simulated(2000, 64, 10, seed)
    yield beside_mlp('network with step="exact"', exact, table, 0.05, 2)


def _on_new_rows(model, sample: Sample, **settings) -> Side:
    """Fit the first half of the rows, and give the error on the second."""
    model = clone(model).set_params(**settings)
    (x, new_x), (y, new_y) = np.split(sample.x, 2), np.split(sample.y, 2)
    return once(lambda: np.mean(model.fit(x, y).predict(new_x) != new_y))


def network_fits(seed: int) -> Iterator[Job]:
    for hidden, rows, columns, classes in (
        (10, 200, 13, 3),
        (10, 3000, 20, 3),
        (10, 10_000, 50, 2),
        (10, 10_000, 50, 4),
        (100, 3000, 20, 3),
    ):
        side = partial(partial, _on_new_rows, sample=simulated(2 * rows, columns, classes, seed))
        ours = mf.NeuralClassifier(hidden, random_state=0)
        yield Job(
            f"one {hidden}-unit network fit, {rows} x {columns}, {classes} classes",
            {C: side(ours, backend="c"), JAX: side(ours, backend="jax")},
            {LIBRARY: timed_only(side(mlp((hidden,)))), CUT_SHORT: side(cut_short((hidden,)))},
            "fit and prediction",
            tolerance=0.04,
        )
