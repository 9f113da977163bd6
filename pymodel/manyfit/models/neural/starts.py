"""Starting weights: a function of the seed, the replicate and the start, on any backend."""

from dataclasses import replace

import numpy as np

from manyfit.models.neural.job import Job
from manyfit_kernels.network import MARQUARDT_SOLVERS, Architecture, Training, as_logistic, flatten
from manyfit_kernels.shapes import Array

INITS = ("nguyen_widrow", "regression")


def starting_weights(job: Job, init: str, count: int) -> Array:
    """Parameters (B, count, P) of the kind that `init` names."""
    architecture, batch = job.architecture._replace(activation="tanh"), job.batch
    starts = job.kernels.network_start(architecture, batch.seed, batch.replicates, count)
    if init == "regression":
        starts = starts.__array_namespace__().asarray(_near_regression(job, starts))
    if job.architecture.activation == "logistic":
        starts = flatten(as_logistic(architecture.layers(starts)))
    return starts


def _near_regression(job: Job, starts: Array) -> Array:
    """Make random tanh `starts` (B, S, P) begin near the least-squares fit to the targets.

    The first units of each layer carry the regression's scores, small enough for tanh to be
    nearly linear. The other units keep their random weights, and count for little.
    """
    architecture = job.architecture
    inputs, outputs = architecture.sizes[0], architecture.sizes[-1]
    linear = replace(
        job,
        architecture=Architecture((inputs, outputs), output="linear"),
        solver="lm" if job.solver in MARQUARDT_SOLVERS else "scg",
        training=Training(decay=1e-3, max_epochs=200, max_failures=0, tolerance=1e-6),
        history=0,
    )
    fitted = linear.train(np.zeros((job.batch.size, linear.architecture.parameters))).params
    scores = np.array(fitted, np.float64).reshape(job.batch.size, 1, outputs, inputs + 1)
    if architecture.output == "linear":
        scores /= 4
    else:
        scores[..., -1] -= 0.5
    carried = min(architecture.sizes[1:])
    first, *later = architecture.layers(np.array(starts))
    first[..., :carried, :] = scores[..., :carried, :]
    for layer in later:
        layer[..., :carried, :] *= 0.005
        gain = 1 if layer is not later[-1] else 2 if architecture.output == "tanh" else 4
        layer[..., :carried, :carried] = gain * np.eye(carried)
    return flatten([first, *later])
