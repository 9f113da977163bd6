"""What every kernel promises a caller on either backend."""

import importlib
import os
import pkgutil

import numpy as np
import pytest
from embedding.kernel_calls import FAMILIES, arrays, assert_close, updates
from embedding.processes import python

import manyfit as mf
from manyfit_kernels import get_backend
from support import ROOT, three_classes


def public_names(backend):
    package = importlib.import_module(f"manyfit_kernels.{backend}")
    modules = [getattr(package, found.name) for found in pkgutil.iter_modules(package.__path__)]
    return {name for module in modules for name in getattr(module, "__all__", ())}


def test_these_tests_and_the_reference_cover_every_kernel(backend):
    names = public_names(backend)
    calls = (ROOT / "tests/embedding/kernel_calls.py").read_text()
    untested = {name for name in names if f"kernels.{name}(" not in calls}
    assert untested <= {"least_squares", "supported_isas", "use_isa"}
    page = (ROOT / "docs/kernels.md").read_text()
    assert not {name for name in names if f"`{name}(" not in page}


def awkward(array):
    """The same values, read-only, and strided both ways in Fortran order."""
    spaced = np.zeros([2 * n for n in array.shape], array.dtype, order="F")
    view = spaced[(slice(None, None, -2),) * array.ndim]
    view[...] = array
    view.flags.writeable = False
    return view


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


# JAX reads every argument through one conversion of its own, so one family there will do.
@pytest.mark.parametrize(("backend", "family"), [*(("c", f) for f in FAMILIES), ("jax", updates)])
def test_any_memory_layout_works_and_inputs_are_left_alone(backend, family):
    pytest.importorskip(f"manyfit_kernels.{backend}", exc_type=ImportError)
    kernels, given = get_backend(backend), arrays()
    with kernels.float64():
        expected = family(kernels, *given)
        for change in (awkward, np.asfortranarray, read_only, unaligned):
            changed = [{name: change(array) for name, array in part.items()} for part in given]
            assert_close(family(kernels, *changed), expected, 0)
    np.testing.assert_equal(given, arrays())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_table_of_the_wrong_length_is_refused_by_name(backend, family):
    shared, each = arrays()
    shared["y"], each["jacobian"] = shared["y"][1:], each["jacobian"][:, 1:]
    kernels = get_backend(backend)
    with (
        kernels.float64(),
        pytest.raises(ValueError, match=r"(y|strata|residuals|targets) has shape"),
    ):
        family(kernels, shared, each)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("manyfit_kernels", "_cffi_backend jax pandas scipy sklearn"),
        ("manyfit_kernels.c", "jax pandas scipy sklearn"),
        ("manyfit_kernels.jax", "_cffi_backend pandas sklearn"),
    ],
)
def test_imports_load_only_what_they_need(module, unwanted):
    pytest.importorskip(module, exc_type=ImportError)
    loaded = python("-c", f"import sys, {module}; print(*sys.modules)").split()
    assert not {"manyfit", *unwanted.split()} & set(loaded)


def test_fitting_in_jax_leaves_global_state_alone():
    pytest.importorskip("jax")
    script = """
import pickle, jax, numpy as np
def state():
    return dict(jax.config.values), pickle.dumps(np.random.get_state())
before = state()
import manyfit as mf
x, y = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 2
mf.LinearDiscriminant(backend="jax").fit(x, y).predict(x)
mf.NeuralClassifier(hidden=2, max_epochs=2, backend="jax").fit(x, y).predict(x)
assert state() == before
assert jax.numpy.ones(1).dtype == np.float32
"""
    python("-c", script)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_c_backend_works_after_a_fork():
    pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)
    script = """
import os, signal, numpy as np, manyfit as mf
x, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2
def results():
    network = mf.NeuralClassifier(hidden=2, random_state=0, backend="c").fit(x, y)
    many = mf.evaluate(mf.QuadraticDiscriminant(), x, y, mf.Bootstrap(20000), backend="c", n_jobs=2)
    return network.predict_proba(x).tolist(), many.error
in_parent = results()
if os.fork() == 0:
    signal.alarm(200)
    os._exit(results() != in_parent)
assert os.wait()[1] == 0
"""
    python("-c", script)


def test_a_table_that_the_caller_has_traced_in_float32_is_still_fitted_in_float64():
    jax = pytest.importorskip("jax")
    x, y = three_classes()
    traced = jax.jit(lambda w: jax.jit(jax.numpy.matmul)(x, w))
    traced(np.ones(3))
    model = mf.QuadraticDiscriminant(backend="jax")
    found = model.fit(x, y).predict_proba(x)
    np.testing.assert_array_equal(found, model.fit(x.copy(), y).predict_proba(x.copy()))
