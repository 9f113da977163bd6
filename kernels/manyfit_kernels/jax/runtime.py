"""The JAX backend's runtime: compiled programs, with the replicates split over local devices."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from manyfit_kernels.jax.accelerator import on_accelerator
from manyfit_kernels.jax.startup import start_devices, warn_if_gpu_failed
from manyfit_kernels.runtime import Devices, P, Runtime, T
from manyfit_kernels.shapes import Array

# For an accelerator that does not report its memory, and for a processor that stands in for one.
_ASSUMED_MEMORY = 1 << 30


class JaxRuntime(Runtime):
    name = "jax"
    xp = jnp
    compiles = True

    def float64(self) -> AbstractContextManager[object]:
        return cast(AbstractContextManager[object], jax.enable_x64(True))

    def compile(self, function: Callable[P, T], *static: str) -> Callable[P, T]:
        return cast(Callable[P, T], _jit(function, static))

    def devices(self) -> Devices:
        started = start_devices()
        if started.platform is None:
            raise OSError(f"JAX cannot start any device: {started.problem}")
        warn_if_gpu_failed()
        found = jax.local_devices()
        assumed = _ASSUMED_MEMORY if on_accelerator() else None
        return Devices(len(found), (found[0].memory_stats() or {}).get("bytes_limit", assumed))

    def spread(self, array: Array) -> Array:
        devices = jax.local_device_count()
        if devices == 1 or len(array) % devices:
            return array
        return jax.device_put(array, _over_replicates())


@cache
def _jit(function: Callable[..., object], static: tuple[str, ...]) -> Callable[..., object]:
    return jax.jit(function, static_argnames=static)


@cache
def _over_replicates() -> NamedSharding:
    mesh = Mesh(np.array(jax.local_devices()), ("replicates",))
    return NamedSharding(mesh, jax.P("replicates"))  # type: ignore[no-untyped-call]
