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

from manyfit.base.arrays import namespace
from manyfit.models.neural.trainer import Trainer
from manyfit_kernels.network import Architecture, Role, TrainedNetworks
from manyfit_kernels.shapes import Array

# A weak decay comes first: a strong one can flatten a curved boundary before it has been found.
FIRST_PRECISION = 0.06
CAUTION = 1.25  # on cross-validation the plain rule regularises a little too weakly
LEAST_PRECISION = 0.02
# Outputs that saturate can fit class codes exactly with few effective parameters, so their
# residuals say little about the noise. This variance stands in for it.
CLASS_CODE_NOISE = 0.15


class Prior(NamedTuple):
    """A precision tends to `centre` with fewer than `weight` effective parameters."""

    centre: Array
    weight: float
    most: float

    def estimate(self, count: Array, squares: Array) -> Array:
        precision = (count + self.weight) / (2 * squares + self.weight / self.centre)
        return precision.clip(LEAST_PRECISION, self.most)


class Rule(NamedTuple):
    """The constants of one way to estimate the decay."""

    # Log odds span several units and standardised targets about one, so their weights differ.
    for_classes: Prior
    for_numbers: Prior
    group_count: float  # effective parameters' worth of pull on a group, towards the whole
    later_independence: float  # how far the later layers go from the whole's estimate to their own
    # The count of parameters misses the freedom that went into placing the units. That freedom
    # fits noise, so the count is raised by this multiple of the share left unexplained.
    noise_caution: float
    first_epochs: int
    epochs_between: int


RULES = {
    "auto": Rule(Prior(0.5, 3, 3), Prior(1, 3, 20), 0.4, 0.0, 1.0, 11, 4),
    "mild": Rule(Prior(0.2, 12, 3), Prior(2, 4, 50), 1.5, 0.2, 0.0, 12, 5),
}


class Estimate(NamedTuple):
    decay: Array  # (B,) of the later layers
    gain: Array  # (B, p) each input's decay is that over the square of its gain
    nat: Array  # (B,) the change in the mean loss that equals 1 in the log likelihood


def first_decay(trainer: Trainer) -> Array:
    """The weak decay under which training begins, (B,)."""
    architecture = trainer.architecture
    terms = trainer.rows * (2 * architecture.sizes[-1]) ** architecture.is_squared
    return FIRST_PRECISION / terms


def train_by_evidence(
    trainer: Trainer,
    start: Array,
    rule: Rule,
    mask: Array | None = None,
    last_epochs: int | None = None,
) -> TrainedNetworks:
    """Estimate the decay three times. The result's `decay` is that of the later layers.

    The last stage runs for `last_epochs`, or else to convergence.
    """
    limit = trainer.training.max_epochs
    first, between = trainer.paced(rule.first_epochs), trainer.paced(rule.epochs_between)
    trainer = replace(trainer, count_parameters=limit > first)
    trained = trainer.train(start, mask, decay=first_decay(trainer), max_epochs=min(first, limit))
    if not trainer.count_parameters:
        return trained
    trainer = trainer.near_a_minimum()
    # Only a single fit, which has a history, reports a count after convergence. On a device that
    # count costs less than compiling the kernel again without it.
    counts_at_end = trainer.history > 0 or namespace(trained.params) is not np
    for epochs in (between, between, last_epochs):
        decay, gain, _ = estimate_decay(trainer, trained, rule)
        trainer = replace(trainer, count_parameters=epochs is not None or counts_at_end)
        trained = trainer.times_inputs(trained, 1 / gain)
        trained = trainer.with_gain(gain).resume(trained, mask, epochs, decay=decay)
        trained = trainer.times_inputs(trained, gain)
    return trained


def estimate_decay(trainer: Trainer, trained: TrainedNetworks, rule: Rule) -> Estimate:
    """From networks whose effective parameters were counted."""
    estimate = trainer.kernels.compile(_estimate, "architecture", "rule")
    return estimate(trainer.architecture, rule, trained._replace(history=None), trainer.rows)


def _estimate(
    architecture: Architecture, rule: Rule, trained: TrainedNetworks, rows: Array
) -> Estimate:
    xp, loss = trained.params.__array_namespace__(), trained.losses[:, int(Role.TRAINING)]
    first, *later = (layer[..., :-1] ** 2 for layer in architecture.layers(trained.params))
    by_input, rest = first.sum(axis=1), sum(layer.sum(axis=(1, 2)) for layer in later)
    effective = xp.maximum(trained.effective_parameters, 0)
    counted = CAUTION * effective * (1 - rule.noise_caution * xp.expm1(-loss))
    prior = rule.for_numbers if architecture.is_squared else rule.for_classes
    whole = prior.estimate(counted, by_input.sum(axis=1) + rest)
    inputs, units = architecture.sizes[:2]
    unmasked = xp.maximum((by_input > 0).sum(axis=1), 1)
    share = units / (np.count_nonzero(architecture.is_weight()) - units * (inputs - unmasked))
    own = Prior(whole[:, None], rule.group_count, 10 * prior.most).estimate(
        (share * counted)[:, None], by_input
    )
    later_share = 1 - share * unmasked
    own_later = Prior(whole, rule.group_count, prior.most).estimate(later_share * counted, rest)
    of_later = whole * (own_later / whole) ** rule.later_independence
    nat, terms = 1 / rows, rows * architecture.sizes[-1]
    if architecture.output == "tanh":
        nat = 2 * CLASS_CODE_NOISE / terms
    elif architecture.is_squared:
        # Squared error is the log likelihood times twice the noise variance. Generalised
        # cross-validation estimates that variance, since the weak first stage overfits.
        noise = loss * (terms / xp.maximum(terms - effective, 1)) ** 2
        nat = 2 * xp.maximum(noise, 1e-10) / terms
    decay = of_later * nat
    # A failed fit has no estimate, and nor has a matrix too ill-conditioned to factor.
    known = xp.isfinite(decay)
    gain = xp.where(known[:, None], xp.sqrt(of_later[:, None] / own), 1.0)
    return Estimate(xp.where(known, decay, trained.decay), gain, xp.where(known, nat, 1 / rows))
