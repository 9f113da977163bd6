"""The one test by which a kernel chooses between its forms for a processor and for a GPU."""

import os
from functools import cache

import jax

FORCING_VARIABLE = "MANYFIT_FORCE_ACCELERATOR"


@cache
def on_accelerator() -> bool:
    """Whether to trace the forms that suit a GPU. Both forms are correct on any device.

    The answer is fixed for the process, because JAX keeps whatever it has traced.
    """
    forced = os.environ.get(FORCING_VARIABLE, "")
    if forced not in ("", "0", "1"):
        raise ValueError(f"{FORCING_VARIABLE} must be 0 or 1, not {forced!r}")
    return forced == "1" or jax.default_backend() != "cpu"
