"""A chunk on JAX reads back its tallies, its sampled rounds, its statuses and a few flags."""

import ctypes
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import manyfit as mf
from manyfit.base.batch import Effort
from manyfit.engine import jobs
from manyfit.engine.sizing import chunk_size
from manyfit_kernels import Devices
from support import three_classes

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CHUNK = 7  # It divides no other length here, so it marks the arrays that grow with a chunk.
MOST_FLAGS = 20
FOLDS = mf.KFold(3, 2)
X, Y = three_classes()
NOISE = np.random.default_rng(3).normal(size=(60, 36))
GAPS = np.where(NOISE[:, :4] > 1.2, np.nan, np.c_[X, NOISE[:, 4]])
BRIEFLY = {"hidden": 2, "solver": "momentum", "max_epochs": 2, "decay": 0.01, "random_state": 0}
JOBS = {
    "steps and tuning": (
        make_pipeline(
            *(SimpleImputer(strategy="median"), MinMaxScaler(), SelectKBest(k=3), StandardScaler()),
            mf.Tuned(mf.LinearDiscriminant(standardize=False), {"shrinkage": [0, 0.5]}, folds=2),
        ),
        {"X": GAPS},
    ),
    "shrinkage": (mf.QuadraticDiscriminant(shrinkage="ledoit_wolf"), {}),
    "regularised": (mf.RegularizedDiscriminant([0, 1], 0.1, folds=2), {}),
    "diagonal": (mf.QuadraticDiscriminant(covariance="diagonal"), {"sample_weight": 1 + Y / 2}),
    "predictive": (mf.QuadraticDiscriminant(method="predictive"), {}),
    "uniform": (mf.UniformCovarianceDiscriminant(), {}),
    "absolute": (mf.AbsoluteDiscriminant(), {}),
    "some wide": (
        mf.LinearRegressionClassifier(0.1),
        {"X": np.c_[X, NOISE], "groups": np.arange(60) % 8},
    ),
    "neighbours": (mf.NeighborsClassifier(), {"groups": np.arange(60) % 20}),
    "kernel": (mf.KernelDiscriminant(metric="diagonal"), {}),
    "networks": (mf.HybridClassifier(validation=0.2, scheme="one_vs_rest", **BRIEFLY), {}),
    "linear": (make_pipeline(PCA(2), mf.LogisticClassifier(0.1)), {}),
    "latent": (mf.PLSClassifier(2), {}),
    "labels": (mf.LinearDiscriminant(), {"plan": mf.Permutation(1, FOLDS, share_splits=False)}),
    "features": (mf.LinearDiscriminant(), {"plan": mf.Permutation(1, FOLDS, "features")}),
}


@pytest.fixture
def reads(monkeypatch):
    """The device arrays that the host has read, by their identity."""
    if sys.implementation.name != "cpython":
        pytest.skip("needs CPython's layout of a type")
    kind, seen = type(jax.numpy.zeros(())), {}
    fetch = kind._value.fget
    monkeypatch.setattr(kind, "_value", property(lambda a: fetch(seen.setdefault(id(a), a))))
    # NumPy reads a processor's arrays through the buffer protocol, which no transfer guard sees.
    # Without the type's `tp_as_buffer`, it asks for them as it would for a GPU's.
    offset = object.__basicsize__ + 18 * ctypes.sizeof(ctypes.c_void_p)
    slot = ctypes.c_void_p.from_address(id(kind) + offset)
    buffer, slot.value = slot.value, None
    yield seen
    slot.value = buffer


@pytest.mark.parametrize("name", JOBS)
def test_a_chunk_on_jax_reads_back_one_vector(name, reads, monkeypatch):
    model, given = JOBS[name]
    arguments = {"X": X, "y": Y, "plan": FOLDS, "measure": "brier", "n_jobs": 1, **given}
    in_c = mf.evaluate(model, backend="c", **arguments)
    chunks, run = [], jobs.Job._run_chunk

    def counted(job, replicates, size):
        reads.clear()
        done = run(job, replicates, size)
        chunks.append([array.shape for array in reads.values()])
        return done

    monkeypatch.setattr(jobs, "chunk_size", lambda *_: CHUNK)
    monkeypatch.setattr(jobs.Job, "_run_chunk", counted)
    in_jax = mf.evaluate(model, backend="jax", **arguments)

    assert_allclose(in_jax.row_losses, in_c.row_losses, atol=1e-8)
    assert_allclose(in_jax.permuted or 0, in_c.permuted or 0)
    assert chunks
    for shapes in chunks:
        flags = [shape for shape in shapes if np.prod(shape) <= 2]
        tallies = [shape for shape in shapes if shape in ((60,), (4, 60))]
        # Each sampled round has a loss and a mark for every row. A permutation has three totals.
        rounds = [shape for shape in shapes if shape in ((CHUNK, 60), (CHUNK, 1, 3, 1))]
        assert [shape for shape in shapes if shape not in flags + tallies + rounds] == [(CHUNK,)]
        assert len(flags) <= MOST_FLAGS
        assert len(tallies) <= 3
        assert len(rounds) <= 2


@pytest.mark.parametrize("cards", [1, 8])
def test_a_large_card_does_not_size_what_the_host_holds(cards):
    def size(effort):
        return chunk_size(effort, 178, 10**8, Devices(cards, 80 << 30), compiled=True)

    on_host = Effort(1e5, 60_000, host_bytes=60_000)
    assert 1 << 28 < size(on_host) * on_host.host_bytes <= 1 << 30
    assert size(on_host._replace(host_bytes=0)) >= 16 * size(on_host)
