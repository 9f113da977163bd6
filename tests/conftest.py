from contextlib import ExitStack

import pytest

from manyfit_kernels import available_backends, get_backend

BACKENDS = available_backends()
ISAS = get_backend("c").supported_isas() if "c" in BACKENDS else []


@pytest.fixture(params=BACKENDS)
def backend(request):
    """The name of each backend that is installed."""
    return request.param


@pytest.fixture(params=[f"c-{isa}" for isa in ISAS] + [name for name in BACKENDS if name != "c"])
def kernels(request):
    """Each build of the kernels, in float64: C on every instruction set, and JAX."""
    name, _, isa = request.param.partition("-")
    chosen = get_backend(name)
    with ExitStack() as stack:
        stack.enter_context(chosen.float64())
        if isa:
            stack.enter_context(chosen.use_isa(isa))
        yield chosen
