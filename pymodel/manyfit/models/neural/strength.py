"""Choosing the strength of weight elimination by cross-validation within each fit's own rows."""

from dataclasses import replace

import numpy as np

from manyfit.base.batch import take_replicates
from manyfit.engine.inner import inner_ranks
from manyfit.models.neural.elimination import Draft, GainPowers, WarmStart, sparse_draft, warm_start
from manyfit.models.neural.evidence import Rule
from manyfit.models.neural.splits import total_weight, training_weights
from manyfit.models.neural.trainer import Trainer
from manyfit.models.neural.weights import used_inputs
from manyfit_kernels import Purpose
from manyfit_kernels.network import Architecture, Role, Scaling, TrainedNetworks, has_labels
from manyfit_kernels.shapes import Array

INNER_FOLDS = 4
# What a weight must add to the log likelihood to stay. Akaike's criterion asks for 1.
PRICES = (0.1, 0.2, 0.33, 0.6, 1.4, 4.0)
# Harder penalties on the weak inputs let a low price remove them, and spare more useful weights.
# The powers are in proportion to the price, up to FULL_POWERS_PRICE.
FULL_POWERS, FULL_POWERS_PRICE = GainPowers(3.0, 2.0), 0.2

# To be rid of every input is worth this share of the held-out loss, and of half, half as much.
INPUTS_WORTH, INPUTS_WORTH_IN_SQUARES = 0.13, 0.2
# Few rows choose poorly, so a price must gain this much log likelihood for each factor of e
# between it and the one that suits most tables.
USUAL_PRICE, DEPARTURE_COST = 0.33, 1.5


def draft_at(warm: WarmStart, price: Array, decay: Array | None) -> Draft:
    """The sparse networks for a `price`, which is a number or (B,)."""
    trainer = warm.trainer
    strength, powers = trainer.kernels.compile(_by_price, "architecture")(
        trainer.architecture, price, warm.estimate.nat, trainer.rows
    )
    return sparse_draft(warm, strength, decay, powers)


def _by_price(
    architecture: Architecture, price: Array, nat: Array, rows: Array
) -> tuple[Array, GainPowers]:
    xp = nat.__array_namespace__()
    if architecture.output == "linear":
        # A network that fits noise underrates its variance. The highest price is safe from that,
        # since it takes all of the targets' variance for noise.
        nat = xp.where(price == PRICES[-1], 2 / (rows * architecture.sizes[-1]), nat)
    share = xp.minimum(price / FULL_POWERS_PRICE, 1)
    return price * nat, GainPowers(*(share * power for power in FULL_POWERS))


def choose_price(trainer: Trainer, start: Array, rule: Rule, decay: Array | None) -> Array:
    """Each replicate's price of a weight, (B,). The candidates share each fold's warm start."""
    which = np.repeat(np.arange(trainer.batch.size), INNER_FOLDS)
    inner, held_weight = _on_inner_folds(trainer, which)
    warm = warm_start(inner, start[which], None, rule)
    decay = decay[which] if decay is not None and np.ndim(decay) else decay
    score = trainer.kernels.compile(_score, "architecture")
    drafts = (draft_at(warm, price, decay) for price in PRICES)
    scores = [score(trainer.architecture, draft.trained, held_weight) for draft in drafts]
    return trainer.kernels.compile(_best_price)(scores, warm.estimate.nat, inner.rows)


def _on_inner_folds(trainer: Trainer, which: Array) -> tuple[Trainer, Array]:
    """A trainer with a replicate for each fold, whose test rows are that fold, and their weight."""
    kernels, targets = trainer.kernels, trainer.targets
    batch = replace(trainer.batch, weights=training_weights(trainer.batch, trainer.roles))
    ranks = inner_ranks(kernels, batch, Purpose.TUNING)
    batch = take_replicates(batch, which)
    roles, rows, held_weight = kernels.compile(_hold_out)(ranks[which], batch.weights)
    is_shared = has_labels(targets) and targets.ndim == 1
    inner = replace(
        trainer.without_history(),
        batch=batch,
        targets=targets if is_shared else targets[which],
        roles=roles,
        rows=rows,
        scaling=Scaling(*(values[which] for values in trainer.scaling)),
    )
    return inner.with_sample(), held_weight


def _hold_out(ranks: Array, weights: Array) -> tuple[Array, Array, Array]:
    xp = ranks.__array_namespace__()
    is_held = ranks % INNER_FOLDS == xp.arange(len(ranks))[:, None] % INNER_FOLDS
    roles = (is_held * int(Role.TEST)).astype(np.uint8)
    return roles, total_weight(weights * ~is_held), (weights * is_held).sum(axis=1, dtype=float)


def _over_folds(values: Array) -> Array:
    return values.reshape(-1, INNER_FOLDS).mean(axis=1)


def _score(architecture: Architecture, trained: TrainedNetworks, held_weight: Array) -> Array:
    """The summed held-out loss, raised a little for the share of the inputs that is kept, (B,)."""
    xp = trained.params.__array_namespace__()
    losses = xp.where(held_weight > 0, held_weight * trained.losses[:, int(Role.TEST)], 0)
    kept = used_inputs(architecture, trained.params).mean(axis=1, dtype=float)
    worth = INPUTS_WORTH_IN_SQUARES if architecture.output == "linear" else INPUTS_WORTH
    return INNER_FOLDS * _over_folds(losses) * (1 + worth * _over_folds(kept))


def _best_price(scores: list[Array], nat: Array, rows: Array) -> Array:
    xp = nat.__array_namespace__()
    departures = DEPARTURE_COST * abs(np.log(np.divide(PRICES, USUAL_PRICE)))
    costs = xp.stack(scores) + departures[:, None] * _over_folds(nat * rows)
    return xp.asarray(PRICES)[xp.argmin(xp.where(xp.isnan(costs), xp.inf, costs), axis=0)]
