"""One seed gives one result, whatever runs the chunks and whatever happens to it."""

import json
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from threadpoolctl import threadpool_info

import manyfit as mf
from manyfit.base.batch import Effort
from manyfit.engine import executors
from manyfit.engine.sizing import chunk_size
from manyfit_kernels import Devices
from support import ROOT, three_classes

X, y = three_classes()
START = """
import json, sys
import manyfit as mf
from support import three_classes
X, y = three_classes()
"""


def run(**options):
    """Sums of floats over many chunks, so that any change in their order would show."""
    models = {"qda": mf.QuadraticDiscriminant(), "lda": mf.LinearDiscriminant()}
    return mf.compare(models, X, y, mf.Bootstrap(20_000), measure="brier", **options).table


@pytest.fixture(scope="module")
def on_one_thread():
    return run(n_jobs=1)


def python(code, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", START + code, *map(str, arguments)],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), *sys.path])}
        | environment,
    )


def test_threads_and_executors_change_nothing(on_one_thread):
    before = threadpool_info()
    assert run(n_jobs=2).equals(on_one_thread)
    with ThreadPoolExecutor(3) as executor:
        assert run(executor=executor).equals(on_one_thread)
    assert threadpool_info()[: len(before)] == before


def test_a_cluster_changes_nothing_even_if_its_workers_are_killed(on_one_thread):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert run(executor=client).equals(on_one_thread)
        victims = list(client.run(os.getpid).values())

        def kill_one_then_the_other(done, total):
            if victims and done > total / (1 + 2 * len(victims)):
                os.kill(victims.pop(), 9)

        assert run(executor=client, progress=kill_one_then_the_other).equals(on_one_thread)
        assert not victims


def test_a_run_resumes_after_kill_9(on_one_thread, tmp_path):
    code = """
import os
from manyfit.engine import checkpoint
checkpoint._SECONDS_BETWEEN_SAVES, checkpoint._MOST_TIME_SAVING = 0, 1e9
mf.compare(
    {"qda": mf.QuadraticDiscriminant(), "lda": mf.LinearDiscriminant()},
    X, y, mf.Bootstrap(20_000), measure="brier", checkpoint=sys.argv[1],
    progress=lambda done, total: done > 10_000 and os.kill(os.getpid(), 9),
)
"""
    with python(code, tmp_path / "run") as child:
        assert abs(child.wait(120)) == 9  # negative, except on Windows
    reports = []
    resumed = run(checkpoint=tmp_path / "run", progress=lambda done, total: reports.append(done))
    assert 10_000 < reports[0] < 20_000
    assert resumed.equals(on_one_thread)


class InThisProcessOnly(GaussianNB):
    def __reduce__(self):
        raise TypeError("cannot be pickled")


def test_other_libraries_models_move_to_processes_or_else_stay(monkeypatch):
    expected = mf.evaluate(GaussianNB(), X, y, mf.Bootstrap(40), n_jobs=1, measure="brier")
    monkeypatch.setattr(executors, "_SECONDS_TO_JUDGE", 0)
    monkeypatch.setattr(executors, "_SECONDS_TO_START_PROCESSES", 0)
    fitted_here, fit = [], GaussianNB.fit
    monkeypatch.setattr(GaussianNB, "fit", lambda *args: fitted_here.append(1) or fit(*args))
    for model, stays in ((GaussianNB(), False), (InThisProcessOnly(), True)):
        fitted_here.clear()
        result = mf.evaluate(model, X, y, mf.Bootstrap(40), n_jobs=2, measure="brier")
        assert result.estimates == expected.estimates
        assert (len(fitted_here) == 41) == stays


@pytest.mark.parametrize("model", [mf.NeuralClassifier(), GaussianNB()], ids=repr)
def test_ctrl_c_ends_the_run_and_its_threads(model, ctrl_c):
    def interrupt(done, total):
        if done:
            signal.raise_signal(signal.SIGINT)

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        mf.evaluate(model, X, y, mf.Bootstrap(10**9), n_jobs=1, progress=interrupt)
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


def test_memory_is_flat_in_the_replicates():
    peaks = []
    for replicates in (50_000, 500_000):
        tracemalloc.start()
        mf.evaluate(mf.QuadraticDiscriminant(), X, y, mf.Bootstrap(replicates), n_jobs=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_several_devices_split_the_replicates():
    pytest.importorskip("jax")
    code = """
import jax
from manyfit.evaluation.statistics.tally import Tallying
seen = set()

def watched(self, chunk, outcome, causes, reduce=Tallying.reduce):
    seen.add((len(outcome.predicted), outcome.predicted.addressable_shards[0].data.shape[0]))
    return reduce(self, chunk, outcome, causes)

Tallying.reduce = watched
result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.Bootstrap(100), backend="jax")
print(json.dumps([result.estimates, list(seen), jax.config.jax_enable_x64]))
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    with python(code, **flags) as child:
        estimates, shapes, x64 = json.loads(child.communicate(timeout=300)[0])
    expected = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.Bootstrap(100)).estimates
    assert estimates == pytest.approx(expected, abs=1e-12)
    assert shapes == [[3 * 512, 512]]
    assert not x64


def test_chunks_are_sized_from_device_memory():
    effort = Effort(flops=1e5, bytes=1e5)
    small, large, two = (
        chunk_size(effort, 178, 10**8, devices, compiled=True)
        for devices in (Devices(1, 8 << 30), Devices(1, 64 << 30), Devices(2, 64 << 30))
    )
    assert small * effort.bytes <= (8 << 30) / 4
    assert two == 2 * large == 16 * small
    assert chunk_size(Effort(1e5, 1e12), 178, 10**8, Devices(1, 8 << 30), compiled=True) == 1


@pytest.mark.parametrize("count", [100, 400, 700, 5000])
def test_heavy_chunks_give_two_cores_equal_shares(count):
    size = chunk_size(Effort(flops=6e7, bytes=1e5), 178, count, Devices(), compiled=False)
    sizes = np.diff([*range(0, count, size), count])
    assert max(sizes[::2].sum(), sizes[1::2].sum()) <= 0.53 * count


def test_progress_goes_to_standard_error_and_only_when_watched_or_asked_for(capsys):
    mf.evaluate(mf.LinearDiscriminant(), X, y)
    assert capsys.readouterr() == ("", "")
    mf.evaluate(mf.LinearDiscriminant(), X, y, progress=True)
    shown = capsys.readouterr()
    assert not shown.out
    assert "100 of 100 fits" in shown.err


def test_progress_in_a_notebook(monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda data, raw: shown.append(data.get("text/html")))
    ipython = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=None),
        display=SimpleNamespace(display=lambda data, raw, display_id: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setattr("manyfit.engine.progress._QUIET_SECONDS", 0)
    mf.evaluate(mf.LinearDiscriminant(), X, y)
    assert '<progress value="100" max="100">' in shown[-2]
    assert shown[-1] is None
