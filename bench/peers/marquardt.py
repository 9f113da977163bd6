"""Ten Levenberg-Marquardt epochs in other libraries, from our starts, scaling and resamples.

Each library damps in its own way, so the answers agree only roughly.
"""

from collections.abc import Callable, Iterator

import numpy as np

from manyfit.benchmark import reference, workloads
from manyfit.benchmark.tables import Sample
from manyfit.benchmark.workloads import EPOCHS, HIDDEN, architecture
from manyfit_kernels import get_backend

from harness import Side
from peers import out_of_bag, resamples

ROUGHLY = 0.15


def problems(sample: Sample, count: int) -> tuple[np.ndarray, np.ndarray, Iterator[np.ndarray]]:
    """Counts, starting weights, and each replicate's standardised rows with a column of ones."""
    counts, kernels = resamples(sample, count), get_backend()
    with kernels.float64():
        starts = np.asarray(kernels.network_start(architecture(sample), 0, np.arange(count))[:, 0])
        centres, gains = map(np.asarray, kernels.column_scaling(sample.x, counts))
    ones = np.ones(len(sample.x))
    inputs = (np.c_[(sample.x - c) * g, ones] for c, g in zip(centres, gains, strict=True))
    return counts, starts, inputs


def classes_of(outputs) -> np.ndarray:
    outputs = np.asarray(outputs)
    return outputs[..., 0] > 0.5 if outputs.shape[-1] == 1 else outputs.argmax(axis=-1)


def _one_by_one(sample: Sample, train: Callable, tolerance: float = ROUGHLY) -> Side:
    targets = workloads.targets(sample)

    def run(count: int) -> float:
        counts, starts, inputs = problems(sample, count)
        predicted = [
            reference.network_outputs(train(start, x, targets, drawn), x, HIDDEN)[0]
            for drawn, start, x in zip(counts, starts, inputs, strict=True)
        ]
        return out_of_bag(sample, counts, classes_of(predicted))

    return Side(run, least=4, tolerance=tolerance)


def expert_numpy(sample: Sample) -> Side:
    def train(start, x, targets, drawn):
        return reference.levenberg_marquardt(start, x, targets, 1.0 * drawn, HIDDEN, EPOCHS)

    return _one_by_one(sample, train, tolerance=5e-3)


def torch_lm(sample: Sample) -> Side:
    import torch
    import torch_levenberg_marquardt as lm

    shape = architecture(sample)

    def train(start, x, targets, drawn):
        layers = [torch.nn.Linear(width - 1, units).double() for units, width in shape.shapes]
        for layer, values in zip(layers, shape.layers(torch.tensor(start)), strict=True):
            layer.weight.data, layer.bias.data = values[:, :-1].clone(), values[:, -1].clone()
        model = torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1], torch.nn.Tanh())
        trainer = lm.training.LevenbergMarquardtModule(
            model, lm.loss.MSELoss(), solve_method="cholesky"
        )
        rows = [torch.tensor(np.repeat(a, drawn, axis=0)) for a in (x[:, :-1], 2 * targets - 1)]
        for _ in range(EPOCHS):
            trainer.training_step(*rows)
        return (
            torch.cat([torch.column_stack([a.weight, a.bias]).ravel() for a in layers])
            .detach()
            .numpy()
        )

    return _one_by_one(sample, train)


def scipy_loop(sample: Sample) -> Side:
    """The trust-region solver with an exact Jacobian, and one evaluation for each epoch."""
    from scipy.optimize import least_squares

    def train(start, x, targets, drawn):
        x, targets, root = (
            x[drawn > 0],
            targets[drawn > 0],
            np.sqrt(1.0 * drawn[drawn > 0])[:, None],
        )

        def residual(params):
            return (root * (reference.network_outputs(params, x, HIDDEN)[0] - targets)).ravel()

        def jacobian(params):
            return reference.jacobian(x, root, *reference.network_outputs(params, x, HIDDEN))

        return least_squares(residual, start, jacobian, max_nfev=EPOCHS + 1).x

    return _one_by_one(sample, train)


def optimistix_vmap(sample: Sample, batch: int = 16) -> Side:
    """With a Cholesky solver, its fastest. A rejected step counts as one of its ten."""
    import jax
    import jax.numpy as jnp
    import lineax
    import optimistix

    shape, targets = architecture(sample), workloads.targets(sample)
    solver = optimistix.LevenbergMarquardt(0.0, 0.0, linear_solver=lineax.Normal(lineax.Cholesky()))

    def outputs(params, x):
        first, last = shape.layers(params)
        return (jnp.tanh(jnp.tanh(x @ first.T) @ last[:, :-1].T + last[:, -1]) + 1) / 2

    def fit(start, x, drawn):
        def residual(params, _):
            return jnp.sqrt(drawn)[:, None] * (outputs(params, x) - targets)

        found = optimistix.least_squares(residual, solver, start, max_steps=EPOCHS + 1, throw=False)
        return outputs(found.value, x)

    fit_all = jax.jit(jax.vmap(fit))

    def run(count: int) -> float:
        counts, starts, inputs = problems(sample, count)
        with jax.enable_x64(True):
            found = fit_all(starts, np.array(list(inputs)), 1.0 * counts)
        return out_of_bag(sample, counts, classes_of(found))

    return Side(run, batch, batch, ROUGHLY)
