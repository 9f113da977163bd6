"""The kernels for decisions and measures, compiled."""

from functools import wraps

import jax
import jax.numpy as jnp
from jax import Array

from manyfit_kernels import scoring
from manyfit_kernels.jax import ordering
from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.slices import by_device, map_in_slices

classify = jax.jit(scoring.classify, static_argnames="posteriors")
posterior_losses = jax.jit(scoring.posterior_losses, static_argnames="brier")
row_totals = jax.jit(scoring.row_totals)


@jax.jit
@wraps(scoring.misranked)
def misranked(log_posterior: Array, y: Array, among: Array) -> Array:
    batch, rows, classes = scoring.scores_shape(log_posterior, y)
    scoring.check_weightings(among, batch, rows)
    # A processor takes just enough replicates at a time to fill its vectors.
    rankings = 1 if classes == 2 else classes
    each = rows * classes * 16 if on_accelerator() else rankings * max(1024, rows // 16)

    def in_slices(*own: Array) -> Array:
        found: Array = map_in_slices(lambda some: scoring.misranked_by(ordering, *some), own, each)
        return found

    arrays = log_posterior, jnp.broadcast_to(y, (batch, rows)), among
    return by_device(in_slices, arrays, (True, True, True))
