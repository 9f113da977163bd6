"""The optional stages around plain training: a regression start, growth, and weight elimination."""

import itertools
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from manyfit.neural.job import Job, merit, pick
from manyfit_kernels import Status
from manyfit_kernels.network import (
    MARQUARDT_SOLVERS,
    Architecture,
    Role,
    TrainedNetworks,
    Training,
    as_logistic,
    flatten,
)
from manyfit_kernels.shapes import Array

HELD_OUT_SHARE = 0.2  # for a stage that needs validation rows, when the fit has none
GROWTH_SLACK = 0.05  # a smaller network wins if its validation loss is within this share
LEAST_RIDGE = 1e-4  # without one, elimination shrinks input weights and inflates output weights
PRUNING_THRESHOLD = 0.1  # of the elimination scale: such a weight pays 1% of the full penalty
PRUNING_SLACK = 0.05  # the most that pruning may add to the loss


def regression_starts(job: Job, starts: Array) -> Array:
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
        layer[..., :carried, :] *= 0.02
        gain = 1 if layer is not later[-1] else 2 if architecture.output == "tanh" else 4
        layer[..., :carried, :carried] = gain * np.eye(carried)
    layers = [first, *later]
    return flatten(as_logistic(layers) if architecture.activation == "logistic" else layers)


def grow(job: Job, start: Array) -> tuple[TrainedNetworks, Array]:
    """Double the hidden layers from one unit to their full size, and keep the size that validates.

    Returns that network, trained on with all its rows, and its mask.
    """
    architecture, search = job.architecture, job.with_validation(HELD_OUT_SHARE)
    widest = max(architecture.sizes[1:-1])
    masks = [_first_units(architecture, 2**step) for step in range((widest - 1).bit_length() + 1)]
    xp, shape = start.__array_namespace__(), start.shape
    sizes = [search.train(start, np.broadcast_to(masks[0], shape))]
    for old, new in itertools.pairwise(masks):
        params = xp.where(old, sizes[-1].params, start)
        sizes.append(search.resume(sizes[-1]._replace(params=params), np.broadcast_to(new, shape)))
    merits = xp.stack([merit(trained) for trained in sizes])
    choice = xp.argmax(merits <= (1 + GROWTH_SLACK) * merits.min(axis=0), axis=0)
    chosen, mask = pick(sizes, choice), xp.asarray(np.stack(masks))[choice]
    return (chosen if search is job else job.resume(chosen, mask)), mask


def _first_units(architecture: Architecture, count: int) -> NDArray[np.bool_]:
    layers = architecture.layers(np.ones(architecture.parameters, bool))
    for layer, following in itertools.pairwise(layers):
        layer[count:] = following[:, count:-1] = False
    return np.asarray(flatten(layers))


def eliminate(job: Job, start: Array, mask: Array | None) -> TrainedNetworks:
    """Learn under the ridge alone, add the penalty, prune, and refit what is left."""
    training, xp = job.training, start.__array_namespace__()
    plain = {"elimination": 0.0, "adaptation": 0.0, "adaptive_scale": 0, "max_failures": 0}
    pace = {"lm": 1, "scg": 5, "momentum": 20}[job.solver]
    warm = job.train(start, mask, **plain, max_epochs=min(10 * pace, training.max_epochs))
    shrunk = job.resume(warm, mask, max_failures=0)
    params, left = job.kernels.prune_network(
        job.architecture, shrunk.params, PRUNING_THRESHOLD * shrunk.elimination_scale
    )
    refit = job.resume(
        shrunk._replace(params=params),
        left,
        **plain,
        max_epochs=min(20 * pace, training.max_epochs),
    )
    refit = refit._replace(
        status=shrunk.status | (refit.status & ~int(Status.UNCONVERGED)),
        stop=shrunk.stop,
        elimination=shrunk.elimination,
        elimination_scale=shrunk.elimination_scale,
        objective=shrunk.objective,
    )
    harmless = ~(refit.losses[:, Role.TRAINING] > shrunk.losses[:, Role.TRAINING] + PRUNING_SLACK)
    return pick([shrunk, refit], harmless.astype(xp.int32))
