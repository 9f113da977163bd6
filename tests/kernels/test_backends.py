"""The seam: both backends offer what its protocols promise."""

import inspect
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

from manyfit_kernels import Devices, get_backend
from manyfit_kernels.signatures import Kernels

DECLARED = {name: member for name, member in inspect.getmembers(Kernels) if name[0] != "_"}


def test_every_kernel_is_declared_with_its_own_arguments(backend):
    exported = pytest.importorskip(f"manyfit_kernels.{backend}").__all__
    assert set(exported) - {"supported_isas", "use_isa"} == set(DECLARED)
    for name, declared in DECLARED.items():
        actual = list(inspect.signature(getattr(get_backend(backend), name)).parameters)
        if name == "least_squares":
            actual = [one for one in actual if one not in ("jacobian", "batched_args", "rows")]
        assert actual == list(inspect.signature(declared).parameters)[1:], name


def test_a_backend_pickles_as_itself(backend):
    kernels = get_backend(backend)
    assert pickle.loads(pickle.dumps(kernels)) is kernels
    assert repr(kernels) == f"Backend({backend!r})"


def test_a_backend_describes_its_arrays_and_chunks(backend):
    kernels = get_backend(backend)
    numbers = kernels.spread(np.arange(3))
    assert kernels.bootstrap_counts(0, numbers, 5).__array_namespace__() is kernels.xp
    assert kernels.compiles == (backend == "jax")
    assert kernels.padded_size(3, 8) == (8 if backend == "jax" else 3)
    assert isinstance(kernels.devices(), Devices)


def test_a_shortage_of_memory_is_told_from_other_errors(backend):
    kernels = get_backend(backend)
    with kernels.float64(), pytest.raises((MemoryError, RuntimeError, ValueError)) as shortage:
        np.asarray(kernels.xp.ones(1 << 55))
    assert kernels.is_out_of_memory(shortage.value)
    assert not kernels.is_out_of_memory(ValueError("x has shape (3,)"))


def test_the_instruction_sets_are_those_that_linux_reports():
    """A wrong "no" would go unnoticed otherwise: the results are the same, only slower."""
    c = pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)
    if sys.platform != "linux":
        pytest.skip("reads /proc/cpuinfo")
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"baseline": "", "avx2": "avx2 fma", "avx512": "avx512f avx512dq avx512vl avx512bw"}
    assert c.supported_isas() == [name for name in needs if flags >= set(needs[name].split())]
