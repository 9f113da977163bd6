"""Marquardt's damping rule, for every Levenberg-Marquardt solver of this backend."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

_LEAST = 1e-20  # a damping of zero could never grow again


def next_damping(
    damping: Array, accepted: Array, decrease: ArrayLike, increase: ArrayLike
) -> Array:
    factor = jnp.where(accepted, decrease, increase).astype(damping.dtype)
    return jnp.maximum(damping * factor, _LEAST)
