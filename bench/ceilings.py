"""What the hardware can do at best. Run alone, it measures JAX's device."""

import numpy as np

from manyfit.benchmark.timing import time_call


def product_flops(order: int = 1536) -> float:
    matrix = np.random.default_rng(0).normal(size=(order, order))
    other, out = matrix.copy(), np.empty_like(matrix)
    return 2 * order**3 / time_call(lambda: np.matmul(matrix, other, out=out), 0.5).best


def device_ceilings() -> None:
    import jax
    import jax.numpy as jnp

    from manyfit.benchmark.hardware import device

    order = 1536 if jax.default_backend() == "cpu" else 8192
    multiply = jax.jit(lambda a: jnp.matmul(a, a, precision="highest"))
    print(device("jax"))
    with jax.enable_x64(True):
        for precision in ("float64", "float32"):
            matrix = jnp.ones((order, order), precision)
            seconds = time_call(lambda matrix=matrix: multiply(matrix), 0.3).best
            print(f"{precision} products: {2e-9 * order**3 / seconds:,.0f} GFLOP/s")
        large, scale = jnp.ones(8 * order**2), jax.jit(lambda a: 2 * a)
        seconds = time_call(lambda: scale(large), 0.3).best
        print(f"memory, read and written: {2e-9 * large.nbytes / seconds:,.0f} GB/s")


if __name__ == "__main__":
    device_ceilings()
