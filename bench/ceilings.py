"""What the hardware can do at best."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_info

from manyfit.benchmark.hardware import device
from manyfit.benchmark.timing import time_call


def blas() -> str:
    """A BLAS held to older instructions slows the peers and lowers the peak, so say which."""
    found = {
        f"{pool['internal_api']} for {pool.get('architecture', 'this processor')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return ", ".join(sorted(found)) or "an unknown BLAS"


def product_flops(order: int = 1536) -> float:
    matrix = np.random.default_rng(0).normal(size=(order, order))
    other, out = matrix.copy(), np.empty_like(matrix)
    return 2 * order**3 / time_call(lambda: np.matmul(matrix, other, out=out), 0.5).best


def device_ceilings() -> float:
    """Print those of JAX's device, and return its operations a second in float64."""
    import jax
    import jax.numpy as jnp

    order, rates = 1536 if jax.default_backend() == "cpu" else 8192, {}
    multiply, scale = jax.jit(partial(jnp.matmul, precision="highest")), jax.jit(jnp.negative)
    print(device("jax"))
    with jax.enable_x64(True):
        for precision in ("float64", "float32"):
            matrix = jax.random.normal(jax.random.key(0), (order, order), precision)
            rates[precision] = 2 * order**3 / time_call(partial(multiply, matrix, matrix), 0.3).best
            print(f"{precision} products: {rates[precision] / 1e9:,.0f} GFLOP/s")
        large = jnp.ones(8 * order**2)
        seconds = time_call(partial(scale, large), 0.3).best
    print(f"memory, read and written: {2e-9 * large.nbytes / seconds:,.0f} GB/s")
    return rates["float64"]
