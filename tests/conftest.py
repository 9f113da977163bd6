import os
import signal
import tempfile
from contextlib import ExitStack

import pytest

from manyfit_kernels import available_backends, get_backend

# Commands that the tests start keep their compiled programs out of the user's own cache.
_CACHE = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = _CACHE.name

BACKENDS = available_backends()
ISAS = get_backend("c").supported_isas() if "c" in BACKENDS else []

# These turn on rounding, so they need the very code that users get. So does any new process.
NUMERICAL = {"test_gaussian", "test_against_r", "test_awkward_inputs", "test_nist"}


@pytest.fixture(autouse=True)
def _compile_quickly(request):
    """Compiling for JAX is most of the tests' time, and is quicker without optimising."""
    if "jax" in BACKENDS:
        import jax

        quickly = request.path.stem not in NUMERICAL and jax.default_backend() == "cpu"
        jax.config.update("jax_disable_most_optimizations", quickly)


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with SIGINT ignored, and the test would then never end."""
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, former)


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
