"""The optional stages around plain training: growth, and weight elimination."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyfit.models.neural.job import Job, merit, pick
from manyfit_kernels import Status
from manyfit_kernels.network import (
    Architecture,
    Role,
    TrainedNetworks,
    flatten,
)
from manyfit_kernels.shapes import Array

HELD_OUT_SHARE = 0.2  # for a stage that needs validation rows, when the fit has none
GROWTH_SLACK = 0.05  # a smaller network wins if its validation loss is within this share
FIRST_SCALE, SCALE_STEPS = 0.25, 3  # at most this share of the elimination scale, at first
PRUNING_THRESHOLDS = (0.5, 0.1, 0.02)  # shares of the elimination scale; each is tried
PRUNING_SLACK = 0.05  # the most that pruning may add to the loss


def grow(job: Job, start: Array) -> tuple[TrainedNetworks, Array]:
    """Double the hidden layers from one unit to their full size, and keep the size that validates.

    Returns that network, trained on with all its rows, and its mask.
    """
    architecture, search = job.architecture, job.with_validation(HELD_OUT_SHARE)
    widest = max(architecture.sizes[1:-1])
    masks = [_first_units(architecture, 2**step) for step in range((widest - 1).bit_length() + 1)]
    xp, shape = start.__array_namespace__(), start.shape
    each = job.training.max_epochs // (len(masks) + 1)
    sizes = [search.train(start, np.broadcast_to(masks[0], shape), max_epochs=each)]
    for old, new in itertools.pairwise(masks):
        widened = sizes[-1]._replace(params=xp.where(old, sizes[-1].params, start))
        sizes.append(search.resume(widened, np.broadcast_to(new, shape), max_epochs=each))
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
    training = job.training
    plain: dict[str, Any] = {
        "elimination": 0.0,
        "adaptation": 0.0,
        "adaptive_scale": 0,
        "max_failures": 0,
    }
    pace = {"lm": 1, "scg": 5, "momentum": 20}[job.solver]  # epochs for one of Marquardt's
    warm = job.train(start, mask, **plain, max_epochs=min(10 * pace, training.max_epochs // 4))
    for scale in _rising_scales(job, warm):
        warm = job.resume(
            warm,
            mask,
            elimination=training.elimination * (scale / training.elimination_scale) ** 2,
            elimination_scale=scale,
            max_failures=0,
            max_epochs=min(6 * pace, training.max_epochs // 8),
        )
    shrunk = job.resume(warm, mask, max_failures=0)
    # However soon the epochs ran out, a pruned network needs its refit.
    refitting = replace(
        job, training=training._replace(**plain, max_epochs=2 * training.max_epochs)
    )
    epochs = min(20 * pace, training.max_epochs)
    rivals = [_pruned(refitting, shrunk, share, epochs) for share in PRUNING_THRESHOLDS]
    return _cheapest(job.architecture, [*rivals, shrunk])


def _pruned(job: Job, shrunk: TrainedNetworks, share: float, epochs: int) -> TrainedNetworks:
    threshold = share * shrunk.elimination_scale
    params, left = job.kernels.prune_network(job.architecture, shrunk.params, threshold)
    refit = job.resume(shrunk._replace(params=params), left, max_epochs=epochs)
    return refit._replace(
        status=shrunk.status | (refit.status & ~int(Status.UNCONVERGED)),
        stop=shrunk.stop,
        elimination=shrunk.elimination,
        elimination_scale=shrunk.elimination_scale,
        objective=shrunk.objective,
    )


def _cheapest(architecture: Architecture, rivals: list[TrainedNetworks]) -> TrainedNetworks:
    """Charge the full penalty for each weight left. None may fit much worse than the last."""
    unpruned, xp = rivals[-1], rivals[-1].params.__array_namespace__()
    losses = xp.stack([rival.losses[:, Role.TRAINING] for rival in rivals])
    left = xp.stack([((r.params != 0) & architecture.is_weight()).sum(axis=1) for r in rivals])
    harmless = losses <= losses[-1] + PRUNING_SLACK
    costs = xp.where(harmless, losses + unpruned.elimination * left, xp.inf)
    return pick(rivals, xp.argmin(costs, axis=0))


def _rising_scales(job: Job, warm: TrainedNetworks) -> list[Array]:
    """Scales (B,) from the size of a typical input weight up towards the one asked for.

    Applied at once, the penalty locks in whichever weights happen to be large; and on a wide
    table, where none is, it acts as a plain ridge and removes nothing.
    """
    xp, final = warm.params.__array_namespace__(), job.training.elimination_scale
    weights = job.architecture.layers(warm.params)[0][..., :-1]
    typical = xp.nan_to_num(xp.sqrt((weights**2).mean(axis=(1, 2))), nan=final)
    first = (typical / final).clip(1e-3, FIRST_SCALE)
    return [final * first ** (1 - step / SCALE_STEPS) for step in range(SCALE_STEPS)]
