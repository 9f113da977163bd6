"""Run by test_inside_jax.py on two devices: every kernel with its replicates split between them."""

from functools import partial

import jax
import numpy as np
from embedding.kernel_calls import (
    FAMILIES,
    NETWORK,
    arrays,
    assert_close,
    decisions,
    discriminants,
    leaves,
    neighbours,
)
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from manyfit_kernels import get_backend
from manyfit_kernels import jax as kernels
from manyfit_kernels.network import Training

SPLIT, WHOLE = PartitionSpec("replicates"), PartitionSpec()


def lines(kernels, shared, each):
    def fit(y):
        return kernels.least_squares(lambda p: shared["x"] @ p - y, np.ones(3)).params

    return jax.vmap(fit)(each["weights"])


def training(kernels, shared, each):
    problem = (NETWORK, shared["x"], shared["y"], each["weights"], each["params"])
    lanes = {"lanes": 4} if isinstance(each["params"], jax.Array) else {}
    return kernels.train_network(*problem, Training(max_epochs=3), solver="momentum", **lanes)[:4]


def by_device(family):
    return jax.shard_map(
        partial(family, kernels), mesh=mesh, in_specs=(WHOLE, SPLIT), out_specs=SPLIT
    )


jax.config.update("jax_enable_x64", True)
shared, each = arrays()
mesh = jax.make_mesh((2,), ("replicates",), (AxisType.Auto,))
spread = jax.device_put(each, NamedSharding(mesh, SPLIT))
copied = jax.device_put(shared, NamedSharding(mesh, WHOLE))
for family in [*FAMILIES, lines]:
    # What `shard_map` can refuse, it refuses while tracing.
    jax.eval_shape(by_device(family), shared, spread)

for family in (discriminants, decisions, neighbours, training):
    found = jax.jit(partial(family, kernels))(copied, spread)
    assert_close(found, family(get_backend(), shared, each), 1e-9)
    # A device that holds every replicate's answer has done the other's work too.
    assert all(leaf.sharding.spec == SPLIT for leaf in leaves(found)), family
for program in (partial(lines, kernels), by_device(lines)):
    found = jax.jit(program)(shared, spread)
    assert found.sharding.spec == SPLIT
    assert_close(found, np.linalg.lstsq(shared["x"], each["weights"].T)[0].T, 1e-6)
