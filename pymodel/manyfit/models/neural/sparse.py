"""Training with weight elimination, for a given, chosen or adaptive strength."""

import numpy as np

from manyfit.models.neural.defaults import fixed_decay
from manyfit.models.neural.elimination import GainPowers, finish, sparse_draft, warm_start
from manyfit.models.neural.evidence import RULES
from manyfit.models.neural.growth import grow
from manyfit.models.neural.removal import remove_weakest
from manyfit.models.neural.strength import choose_price, draft_at
from manyfit.models.neural.trainer import Trainer
from manyfit_kernels.network import TrainedNetworks
from manyfit_kernels.shapes import Array

# Without a ridge, the penalty shrinks the input weights and inflates the output weights.
LEAST_GIVEN_DECAY = 1e-4


def train_sparse(
    trainer: Trainer,
    starts: list[Array],
    strength: Array | str,
    decay: Array | str,
    *,
    adaptation: float,
    grows: bool,
) -> list[TrainedNetworks]:
    """The networks from each start. A `strength` or `decay` that is given is a number or (B,)."""
    if isinstance(decay, str):
        rule, given, powers = RULES[decay], None, GainPowers(1.0, 1.0)
    else:
        rule, given, powers = RULES["auto"], np.maximum(decay, LEAST_GIVEN_DECAY), GainPowers()
    growing = fixed_decay(trainer.architecture, trainer.rows) if grows and given is None else given
    masks = [grow(trainer.with_settings(decay=growing), s)[1] if grows else None for s in starts]
    if isinstance(strength, str) and strength == "adaptive":
        trainer = trainer.with_validation().with_settings(adaptation=adaptation, adaptive_scale=1)
        strength = 1 / trainer.rows
    warms = (warm_start(trainer, *own, rule) for own in zip(starts, masks, strict=True))
    if isinstance(strength, str):
        # The inner folds judge drafts, and a draft with more removed predicts a little worse.
        price = choose_price(trainer, starts[0], rule, given)
        drafts = (draft_at(warm, price, given) for warm in warms)
        return [finish(draft, draft.faded) for draft in drafts]
    drafts = (remove_weakest(sparse_draft(warm, strength, given, powers)) for warm in warms)
    return [finish(draft, draft.threshold) for draft in drafts]
