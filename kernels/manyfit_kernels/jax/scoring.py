"""The kernels for decisions and measures, compiled."""

import jax

from manyfit_kernels import scoring

classify = jax.jit(scoring.classify, static_argnames="posteriors")
posterior_losses = jax.jit(scoring.posterior_losses, static_argnames="brier")
misranked = jax.jit(scoring.misranked)
row_totals = jax.jit(scoring.row_totals)
