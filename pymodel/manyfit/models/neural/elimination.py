"""Weight elimination: the search for a sparse network with a low penalised loss.

The penalty is flat for a weight well above its scale, so descent alone keeps whatever is large.
The search therefore starts from a network that has not memorised its rows, and lowers the scale
in steps, so that every weight passes through the range in which the penalty pulls hardest.
"""

from typing import NamedTuple

import numpy as np

from manyfit.base.batch import class_totals
from manyfit.models.neural.defaults import EXACT_ORDER
from manyfit.models.neural.evidence import Estimate, Rule, estimate_decay, train_by_evidence
from manyfit.models.neural.screening import screen_inputs
from manyfit.models.neural.splits import training_weights
from manyfit.models.neural.trainer import Trainer
from manyfit_kernels.network import Architecture, Role, TrainedNetworks, Training
from manyfit_kernels.shapes import Array

# Epochs are those of Levenberg-Marquardt. The search takes about SEARCH_EPOCHS in all.
SEARCH_EPOCHS, STEP_EPOCHS, DRAFT_EPOCHS = 40, 4, 6
# Fewer truncated steps would shrink a weight away before the others could take over its work.
TRUNCATED_STEP_EPOCHS = 7
FIRST_SCALE, SCALE_STEPS = 0.5, 3
# Under a weaker penalty than this, weights far below the scale are still worth their price. The
# last scale of the search is then lowered in proportion to the root of the strength.
WEAK_STRENGTH = 1e-3
# Weights are removed below these shares of the last scale, or of SMALL_WEIGHT if that is less.
FADED_SHARE, PRUNING_SHARE, SMALL_WEIGHT = 0.1, 0.5, 0.1

# Without a ridge, the penalty shrinks the input weights and inflates the output weights.
LEAST_DECAY_BY_STRENGTH = 0.02
DISTRUST_BY_LOSS = 2.5  # how fast a pruned network's own estimate of the decay loses weight

# Back-propagation diverges if its learning rate times the penalty's curvature is much above this.
STIFFEST = 2.0

_FIXED_PENALTY = {"adaptation": 0.0, "adaptive_scale": 0}


class WarmStart(NamedTuple):
    """Dense networks under an estimated decay, from which any strength can be tried."""

    trainer: Trainer
    rule: Rule
    trained: TrainedNetworks
    mask: Array
    estimate: Estimate


class GainPowers(NamedTuple):
    """How much harder the penalties are on the inputs that the evidence rule finds weak.

    Both penalties see such an input's weights divided by its gain to these powers. At 0 all inputs
    are alike, and at 1 each has the decay that it has in the dense network.
    """

    in_search: Array = 0.0
    in_objective: Array = 0.0


class Draft(NamedTuple):
    """Sparse networks that are not yet at a minimum, on inputs that are multiplied by `gain`."""

    trainer: Trainer  # with the penalties of the objective
    trained: TrainedNetworks
    gain: Array  # (B, p)
    faded: Array  # (B,) a smaller weight is as good as zero
    threshold: Array  # (B,) a smaller weight is held by the penalty, and does little


class _Search(NamedTuple):
    decay: Array  # (B,)
    learning_rate: Array  # (B,)
    scales: list[Array]  # each (B,), falling
    thresholds: list[Array]  # each (B,): smaller weights are removed after that scale
    gain: Array  # (B, p)
    final_gain: Array  # (B, p)


def warm_start(trainer: Trainer, start: Array, mask: Array | None, rule: Rule) -> WarmStart:
    trainer = trainer.within(SEARCH_EPOCHS).with_settings(max_failures=0)
    plain = trainer.with_settings(**_FIXED_PENALTY)
    start, mask = screen_inputs(plain, start, np.ones(start.shape, bool) if mask is None else mask)
    trained = train_by_evidence(plain, start, rule, mask, trainer.paced(rule.epochs_between))
    return WarmStart(trainer, rule, trained, mask, estimate_decay(trainer, trained, rule))


def sparse_draft(
    warm: WarmStart, strength: Array, decay: Array | None, powers: GainPowers
) -> Draft:
    """Shrink, prune and briefly refit. A `decay` of None is estimated."""
    trainer = warm.trainer.near_a_minimum().with_settings(elimination=strength)
    if trainer.architecture.parameters <= EXACT_ORDER:  # exact steps reach a lower objective
        trainer = trainer.without_truncation()
    compile, training = trainer.kernels.compile, trainer.training
    if training.adaptive_scale:  # the strength follows the accuracy, so ask what it is now
        strength = trainer.resume(warm.trained, warm.mask, 0).elimination
    search = compile(_plan_search)(warm.estimate, training, strength, decay, powers)
    trainer = trainer.with_settings(decay=search.decay, learning_rate=search.learning_rate)

    # Weights that have faded are removed after every step, which makes the next one cheaper.
    searching = trainer.with_gain(search.gain)
    epochs = trainer.paced(TRUNCATED_STEP_EPOCHS if trainer.system == "truncated" else STEP_EPOCHS)
    trained, mask = trainer.times_inputs(warm.trained, 1 / search.gain), warm.mask
    for scale, threshold in zip(search.scales, search.thresholds, strict=True):
        trained = searching.resume(trained, mask, epochs, elimination_scale=scale)
        trained, mask = trainer.prune(trained, threshold)
    trained = trainer.times_inputs(trained, search.gain / search.final_gain)

    # However soon the epochs ran out, a pruned network needs its refit.
    trainer = trainer.with_gain(search.final_gain).with_settings(
        **_FIXED_PENALTY, elimination=trained.elimination, max_epochs=2 * training.max_epochs
    )
    if decay is None:
        trained = trainer.counting().resume(trained, mask, epochs, elimination=0.0)
        own = estimate_decay(trainer, trained, warm.rule).decay
        decay = compile(_final_decay)(warm.estimate, own, trained.losses, strength)
        trainer = trainer.with_settings(decay=decay)
    trained = trainer.resume(trained, mask, trainer.paced(DRAFT_EPOCHS))
    return Draft(trainer, trained, search.final_gain, search.thresholds[0], search.thresholds[-1])


def finish(draft: Draft, threshold: Array) -> TrainedNetworks:
    """Train to a minimum without the weights below `threshold`, or else return the empty network.

    That has no weights, and is returned wherever its objective is no higher.
    """
    trainer, trained = draft.trainer, draft.trained
    for least in (draft.faded, threshold):  # a refit can let more weights shrink
        trained = trainer.resume(*trainer.prune(trained, least))
    params, mask = trainer.kernels.compile(_empty_network, "architecture")(
        trainer.architecture, trainer.targets, training_weights(trainer.batch, trainer.roles)
    )
    empty = trainer.resume(trained._replace(params=params), mask, 0)
    best, _ = trainer.if_no_worse(empty._replace(status=trained.status, stop=trained.stop), trained)
    return trainer.times_inputs(best, draft.gain)


def _plan_search(
    dense: Estimate, training: Training, strength: Array, decay: Array | None, powers: GainPowers
) -> _Search:
    xp, scale = dense.decay.__array_namespace__(), training.elimination_scale
    strength, *each = (xp.broadcast_to(own, dense.decay.shape) for own in (strength, *powers))
    first = xp.maximum(FIRST_SCALE, scale)
    last = scale * xp.sqrt(strength / WEAK_STRENGTH).clip(1e-6, 1)
    small = xp.minimum(last, SMALL_WEIGHT)
    stiffness = training.learning_rate * 2 * strength / last**2
    return _Search(
        xp.maximum(dense.decay, LEAST_DECAY_BY_STRENGTH * strength) if decay is None else decay,
        training.learning_rate / xp.maximum(stiffness / STIFFEST, 1),
        [first * (last / first) ** (step / (SCALE_STEPS - 1)) for step in range(SCALE_STEPS)],
        [FADED_SHARE * small] * (SCALE_STEPS - 1) + [PRUNING_SHARE * small],
        *(xp.minimum(dense.gain, 1) ** power[:, None] for power in each),
    )


def _final_decay(dense: Estimate, own: Array, losses: Array, strength: Array) -> Array:
    """From the pruned network's `own` estimate towards the dense one's, as the loss grows.

    Where noise chose the weights that are left, their size overstates what they are worth.
    """
    xp = own.__array_namespace__()
    loss = xp.nan_to_num(losses[:, int(Role.TRAINING)])  # a failed fit still needs valid settings
    trust = xp.exp(-DISTRUST_BY_LOSS * loss)
    return xp.maximum(own**trust * dense.decay ** (1 - trust), LEAST_DECAY_BY_STRENGTH * strength)


def _empty_network(
    architecture: Architecture, targets: Array, weights: Array
) -> tuple[Array, Array]:
    """The parameters of least loss with nothing but the last layer's biases, and their mask."""
    xp, outputs = weights.__array_namespace__(), architecture.sizes[-1]
    if architecture.output == "linear":  # the targets are centred
        biases = xp.zeros((len(weights), outputs))
    else:
        totals = class_totals(targets, weights, max(outputs, 2))
        totals = totals + 1e-12 * totals.sum(axis=1, keepdims=True) + 1e-300
        others = totals.sum(axis=1, keepdims=True)
        if architecture.output != "softmax":
            others = totals @ (1 - np.eye(totals.shape[1]))
        biases = xp.log(totals / others)[:, -outputs:] / (2 if architecture.output == "tanh" else 1)
    output_of = np.zeros(architecture.parameters, np.intp)  # counted from 1, for the last biases
    architecture.layers(output_of)[-1][:, -1] = 1 + np.arange(outputs)
    params = xp.pad(biases, ((0, 0), (1, 0)))[:, output_of]
    return params, xp.broadcast_to(output_of > 0, params.shape)
