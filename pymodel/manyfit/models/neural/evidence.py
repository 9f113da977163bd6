"""Estimating the weight decay from the training rows, for each input on its own.

No one decay suits both a noisy, nearly linear table and a clean, curved one. MacKay's (1992)
evidence rule sets the precision of a group of weights to its effective parameters over twice its
sum of squares. Here the groups are each input's weights and the later layers, and they share the
network's effective parameters in proportion to their sizes. An input's own decay is applied by
rescaling the input, so the kernel sees one decay and the dual system keeps its Gram matrix.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from manyfit.models.neural.job import Job
from manyfit_kernels.network import Architecture, Role, TrainedNetworks, flatten
from manyfit_kernels.shapes import Array

# A weak decay comes first: a strong one can flatten a curved boundary before it has been found.
FIRST_PRECISION = 0.06
FIRST_EPOCHS = 12
EPOCHS_BETWEEN = (5, 5, None)  # after each estimate; the last stage runs to convergence
RESUMED_DAMPING = 0.01

GROUP_COUNT = 1.5  # effective parameters' worth of pull on a group, towards the whole's estimate
LATER_INDEPENDENCE = 0.2  # how far the later layers go from the whole's estimate to their own
CAUTION = 1.25  # on cross-validation the plain rule regularises a little too weakly
LEAST_PRECISION = 0.02


class Prior(NamedTuple):
    """A precision tends to `centre` with fewer than `weight` effective parameters."""

    centre: Array
    weight: float
    most: float

    def estimate(self, count: Array, squares: Array) -> Array:
        precision = (count + self.weight) / (2 * squares + self.weight / self.centre)
        return precision.clip(LEAST_PRECISION, self.most)


# Log odds span several units and standardised targets about one, so their weights differ in size.
FOR_CLASSES, FOR_NUMBERS = Prior(0.2, 12, 3), Prior(2, 4, 50)


def train_by_evidence(job: Job, start: Array) -> TrainedNetworks:
    """The result's `decay` is that of the later layers."""
    architecture, limit = job.architecture, job.training.max_epochs
    job = replace(job, count_parameters=limit > FIRST_EPOCHS)
    decay = FIRST_PRECISION / (job.rows * (2 * architecture.sizes[-1]) ** architecture.is_squared)
    trained = job.train(start, decay=decay, max_epochs=min(FIRST_EPOCHS, limit))
    if not job.count_parameters:
        return trained
    estimate = job.kernels.compile(_estimate, "architecture")
    rescale = job.kernels.compile(_times_inputs, "architecture")
    damping = min(RESUMED_DAMPING, job.training.damping)
    for epochs in EPOCHS_BETWEEN:
        decay, gain = estimate(architecture, trained._replace(history=None), job.rows)
        stage = replace(job, scaling=job.scaling._replace(gain=job.scaling.gain * gain))
        trained = trained._replace(params=rescale(architecture, trained.params, 1 / gain))
        trained = stage.resume(trained, decay=decay, damping=damping, max_epochs=epochs)
        trained = trained._replace(params=rescale(architecture, trained.params, gain))
    return trained


def _times_inputs(architecture: Architecture, params: Array, factors: Array) -> Array:
    xp = params.__array_namespace__()
    first, *later = architecture.layers(params)
    factors = xp.concatenate([factors, xp.ones_like(factors[:, :1])], axis=1)
    return flatten([first * factors[:, None, :], *later])


def _estimate(
    architecture: Architecture, trained: TrainedNetworks, rows: Array
) -> tuple[Array, Array]:
    """The later layers' decay (B,), and the gains (B, p) that give each input its own."""
    xp = trained.params.__array_namespace__()
    first, *later = (layer[..., :-1] ** 2 for layer in architecture.layers(trained.params))
    by_input, rest = first.sum(axis=1), sum(layer.sum(axis=(1, 2)) for layer in later)
    effective = xp.maximum(trained.effective_parameters, 0)
    counted = CAUTION * effective
    prior = FOR_NUMBERS if architecture.is_squared else FOR_CLASSES
    whole = prior.estimate(counted, by_input.sum(axis=1) + rest)
    share = architecture.sizes[1] / np.count_nonzero(architecture.is_weight())
    own = Prior(whole[:, None], GROUP_COUNT, 10 * prior.most).estimate(
        share * counted[:, None], by_input
    )
    later_share = 1 - share * architecture.sizes[0]
    own_later = Prior(whole, GROUP_COUNT, prior.most).estimate(later_share * counted, rest)
    of_later = whole * (own_later / whole) ** LATER_INDEPENDENCE
    decay = of_later / rows
    if architecture.is_squared:
        # Squared error is the log likelihood times twice the noise variance. Generalised
        # cross-validation estimates that variance, since the weak first stage overfits.
        terms = rows * architecture.sizes[-1]
        noise = trained.losses[:, Role.TRAINING] * (terms / xp.maximum(terms - effective, 1)) ** 2
        decay = 2 * xp.maximum(noise, 1e-10) * of_later / terms
    # A failed fit has no estimate, and nor has a matrix too ill-conditioned to factor.
    known = xp.isfinite(decay)
    gain = xp.where(known[:, None], xp.sqrt(of_later[:, None] / own), 1.0)
    return xp.where(known, decay, trained.decay), gain
