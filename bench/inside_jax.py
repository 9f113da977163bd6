"""What it costs to wrap a kernel in JAX: C under `jit`, and `least_squares` under nested `vmap`.

Each line gives the best time of a few warm runs of the plain form and of the wrapped one, which
should take at most 1.3 times as long.
"""

import time
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from manyfit.benchmark.tables import wine
from manyfit_kernels import c
from manyfit_kernels.jax import least_squares
from manyfit_kernels.neighbours import Search
from manyfit_kernels.network import Architecture, Training

from curve_fits import curve, make_job

ROUNDS = 7

Pair = tuple[str, Callable[[], object], Callable[[], object]]  # a name, plain, and wrapped


def c_under_jit() -> Iterator[Pair]:
    sample = wine()
    x, y = (sample.x - sample.x.mean(axis=0)) / sample.x.std(axis=0), sample.y
    counts = c.bootstrap_counts(0, np.arange(10_000), len(y))
    network = Architecture((x.shape[1], 10, 3))
    start, k = c.network_start(network, 0, np.arange(32))[:, 0], np.full((256, 1), 5)

    def refit(weights):
        return c.refit_discriminants(x, y, weights, 3)

    def train(weights):
        return c.train_network(network, x, y, weights, start, Training(max_epochs=10))

    def pair(name: str, function: Callable, array: np.ndarray, wrapped=None) -> Pair:
        compiled, on_device = jax.jit(wrapped or function), jnp.asarray(array)
        return f"C under jit: {name}", lambda: function(array), lambda: compiled(on_device)

    yield pair("10,000 draws", lambda b: c.bootstrap_counts(0, b, len(y)), np.arange(10_000))
    yield pair("1,000 moments", lambda w: c.moments(x, y, w, 3), counts[:1000])
    yield pair("10,000 moments", lambda w: c.moments(x, y, w, 3), counts)
    yield pair("10,000 QDA refits", refit, counts)
    yield pair("the same, by vmap", refit, counts, jax.vmap(lambda w: refit(w[None])))
    yield pair(
        "256 5-NN refits", lambda w: c.neighbour_votes(x, y, w, 3, Search(x), k), counts[:256]
    )
    yield pair("32 network refits", train, counts[:32])


def nested_vmap() -> Iterator[Pair]:
    def fit(y, weights):
        return least_squares(lambda p: curve(jnp, p, job.x) - y, job.start, weights=weights).params

    flat = jax.jit(jax.vmap(fit))
    nested = jax.jit(jax.vmap(jax.vmap(fit, (None, 0)), (0, None)))

    def pair(curves: int, samples: int) -> Pair:
        y = jnp.asarray(job.y[:curves])
        weights = jnp.asarray(c.bootstrap_counts(0, np.arange(samples), len(job.x)))
        every = jnp.repeat(y, samples, axis=0), jnp.tile(weights, (curves, 1))
        name = f"nested vmap: {curves} curves by {samples} samples"
        return name, lambda: flat(*every), lambda: nested(y, weights)

    job = make_job(fits=500)
    yield from (pair(50, 200), pair(500, 20))


def seconds(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - started


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print(f"{'':42}{'plain, ms':>10}{'wrapped, ms':>13}{'ratio':>7}")
    for name, *runs in (*c_under_jit(), *nested_vmap()):
        # The two take turns, so that a busy spell slows both. The first round compiles.
        plain, wrapped = np.min([[seconds(run) for run in runs] for _ in range(1 + ROUNDS)], axis=0)
        print(
            f"{name:42}{1e3 * plain:10.2f}{1e3 * wrapped:13.2f}{wrapped / plain:7.2f}", flush=True
        )


if __name__ == "__main__":
    main()
