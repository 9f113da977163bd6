"""Run by test_inside_jax.py on two devices: every kernel with its replicates split between them."""

from functools import partial

import jax
import numpy as np
from embedding.kernel_calls import FAMILIES, arrays, assert_close, discriminants
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from manyfit_kernels import get_backend
from manyfit_kernels import jax as kernels

SPLIT, WHOLE = PartitionSpec("replicates"), PartitionSpec()


def lines(kernels, shared, each):
    def fit(y):
        return kernels.least_squares(lambda p: shared["x"] @ p - y, np.ones(3)).params

    return jax.vmap(fit)(each["weights"])


def by_device(family):
    return jax.shard_map(
        partial(family, kernels), mesh=mesh, in_specs=(WHOLE, SPLIT), out_specs=SPLIT
    )


jax.config.update("jax_enable_x64", True)
shared, each = arrays()
mesh = jax.make_mesh((2,), ("replicates",), (AxisType.Auto,))
spread = jax.device_put(each, NamedSharding(mesh, SPLIT))
for family in [*FAMILIES, lines]:
    # What `shard_map` can refuse, it refuses while tracing.
    jax.eval_shape(by_device(family), shared, spread)

expected = discriminants(get_backend(), shared, each)
assert_close(jax.jit(partial(discriminants, kernels))(shared, spread), expected, 1e-9)
for program in (partial(lines, kernels), by_device(lines)):
    found = jax.jit(program)(shared, spread)
    assert found.sharding.spec == SPLIT
    assert_close(found, np.linalg.lstsq(shared["x"], each["weights"].T)[0].T, 1e-6)
