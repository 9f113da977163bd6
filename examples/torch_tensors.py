"""PyTorch tensors in and out: bootstrap class means on either backend, sharing the memory."""

import jax.numpy as jnp
import torch

from manyfit_kernels import c
from manyfit_kernels import jax as on_device

torch.manual_seed(0)
y = torch.arange(300, dtype=torch.int32) % 3
x = torch.randn(300, 4) + y[:, None]
weights = torch.poisson(torch.ones(1000, 300))

# Tensors pass to JAX and back through DLPack, on whichever device holds them.
found = on_device.moments(*map(jnp.from_dlpack, (x, y, weights)), n_classes=3)
by_jax = torch.from_dlpack(found.mean)

# The C backend takes CPU tensors as they are. It reads contiguous float64 in place.
by_c = torch.from_numpy(c.moments(x.double(), y, weights.double(), n_classes=3).mean)

first_class = weights * (y == 0)
by_torch = first_class @ x / first_class.sum(dim=1, keepdim=True)
torch.testing.assert_close(by_jax[:, 0], by_torch)
torch.testing.assert_close(by_c[:, 0].float(), by_torch)
print(f"standard error of a class mean: {by_jax.std(dim=0).mean():.3f}")
