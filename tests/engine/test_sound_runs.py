"""A fault of the machine is never a failed fit, and runs share a process without harm."""

import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.naive_bayes import GaussianNB
from threadpoolctl import threadpool_info

import manyfit as mf
from manyfit.engine.pool import thread_count
from support import three_classes

X, y = three_classes()
LDA = mf.LinearDiscriminant()


def failing_above(size, error, monkeypatch):
    refit = mf.LinearDiscriminant.refit

    def limited(self, kernels, batch, posteriors):
        if batch.size > size:
            raise error
        return refit(self, kernels, batch, posteriors)

    monkeypatch.setattr(mf.LinearDiscriminant, "refit", limited)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: no room")])
def test_a_shortage_of_memory_is_retried_on_smaller_chunks(error, monkeypatch):
    expected = repr(mf.evaluate(LDA, X, y, mf.Bootstrap(300)))
    failing_above(20, error, monkeypatch)
    assert repr(mf.evaluate(LDA, X, y, mf.Bootstrap(300))) == expected


@pytest.mark.parametrize("error", [MemoryError, KeyError, ValueError, RuntimeError])
def test_any_other_error_in_our_batch_is_raised_and_never_saved(error, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        failing_above(0, error("broken"), patch)
        with pytest.raises(error, match="broken"):
            mf.compare(
                {"lda": LDA, "other": GaussianNB()}, X, y, mf.KFold(3, 1), checkpoint=tmp_path / "c"
            )
    found = mf.compare(
        {"lda": LDA, "other": GaussianNB()}, X, y, mf.KFold(3, 1), checkpoint=tmp_path / "c"
    )
    assert found["lda"].fits == (3, 0, 0, 0, 0)


@pytest.mark.parametrize(
    "error", [MemoryError, OSError, type("OutOfMemoryError", (Exception,), {})]
)
def test_another_librarys_model_fails_as_data_but_its_machine_does_not(error):
    class Fragile(GaussianNB):
        trouble = ZeroDivisionError

        def fit(self, rows, labels):
            if X[0, 0] not in rows:
                raise self.trouble
            return super().fit(rows, labels)

    assert mf.compare({"": Fragile()}, X, y, mf.KFold(3, 1))[""].fits.failed == 1
    Fragile.trouble = error
    with pytest.raises(error):
        mf.compare({"": Fragile()}, X, y, mf.KFold(3, 1))


def test_a_cluster_may_start_empty():
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=0, **options) as cluster:
        cluster.adapt(minimum=0, maximum=2)
        with distributed.Client(cluster, timeout=5) as client:
            job = LDA, X, y, mf.Bootstrap(2000)
            assert mf.evaluate(*job, executor=client).error == mf.evaluate(*job).error


def test_a_worker_cuts_its_parcels_to_suit_its_own_memory(monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    from manyfit.engine import jobs

    expected, size, reports = mf.evaluate(LDA, X, y, mf.Bootstrap(400)), jobs.chunk_size, []

    def by_thread(*arguments):
        return size(*arguments) if threading.current_thread() is threading.main_thread() else 50

    monkeypatch.setattr(jobs, "chunk_size", by_thread)
    with ThreadPoolExecutor(1) as worker:
        options = {"executor": worker, "progress": lambda done, total: reports.append(done)}
        assert repr(mf.evaluate(LDA, X, y, mf.Bootstrap(400), **options)) == repr(expected)
    assert reports[:3] == [0, 50, 100]


def test_every_core_means_those_that_a_container_allows(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert thread_count(-1) == 1


def test_blas_threads_are_restored_when_the_first_of_two_calls_ends_first():
    def blas_threads():
        return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]

    mf.evaluate(LDA, X, y)
    before, during, entered, left = blas_threads(), [], threading.Event(), threading.Event()

    def outlast(done, total):
        entered.set()
        left.wait(60)
        during.extend(blas_threads())

    other = threading.Thread(target=lambda: mf.evaluate(LDA, X, y, progress=outlast))
    mf.evaluate(LDA, X, y, progress=lambda done, _: done or (other.start(), entered.wait(60)))
    left.set()
    other.join()
    assert set(during) == {1}
    assert blas_threads() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_real_fit_can_evaluate():
    inside, go_on = threading.Event(), threading.Event()

    class Waiting(GaussianNB):
        def fit(self, X, y):
            inside.set()
            go_on.wait(60)
            return super().fit(X, y)

    busy = threading.Thread(target=lambda: mf.evaluate(Waiting(), X, y, mf.KFold(2, 1), n_jobs=1))
    busy.start()
    inside.wait(60)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: mf.evaluate(GaussianNB(), X, y, mf.KFold(2, 1), n_jobs=1)
    )
    child.start()
    go_on.set()
    child.join(30)
    code = child.exitcode
    child.kill()
    busy.join()
    assert code == 0


ANALYSES = {
    "bootstrap_statistic": lambda **how: mf.bootstrap_statistic("mean", X, y, **how).replicates,
    "leave_one_out_proba": lambda **how: mf.leave_one_out_proba(
        mf.LinearDiscriminant(shrinkage=0.5), X, y, **how
    ),
    "dominance": lambda **how: (
        mf.dominance([(X[::2], y[::2]), (X[1::2], y[1::2])], LDA, repeats=5, **how).scores
    ),
    "split_losses": lambda **how: mf.split_losses(
        mf.NeuralClassifier(2, validation=0.2, max_epochs=3), X, y, 6, **how
    )["all"],
}


def test_every_analysis_runs_on_an_executor_and_reports_progress():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for name, analysis in ANALYSES.items():
            reports = []
            found = analysis(executor=executor, progress=lambda *r, seen=reports: seen.append(r))
            assert_allclose(found, analysis(n_jobs=1, backend="auto"), atol=1e-12, err_msg=name)
            assert reports[-1][0] == reports[-1][1] == np.max(reports), name
