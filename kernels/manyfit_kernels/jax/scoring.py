"""The kernels for decisions and measures, compiled."""

from functools import wraps

import jax
from jax import Array

from manyfit_kernels import scoring
from manyfit_kernels.jax.ranks import misranked_shares
from manyfit_kernels.jax.slices import by_device

classify = jax.jit(scoring.classify, static_argnames="posteriors")
posterior_losses = jax.jit(scoring.posterior_losses, static_argnames="brier")
count_answers = jax.jit(scoring.count_answers, static_argnames="classes")
row_totals = jax.jit(scoring.row_totals)


@jax.jit
@wraps(scoring.misranked)
def misranked(log_posterior: Array, y: Array, among: Array) -> Array:
    batch, rows, _ = scoring.scores_shape(log_posterior, y)
    scoring.check_weightings(among, batch, rows)
    return by_device(misranked_shares, (log_posterior, y, among), (True, y.ndim == 2, True))
