"""Saving, resuming and extending a run, and refusing a file that is not this run's."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import manyfit as mf
import released_runs
from manyfit.engine.fingerprint import fingerprint
from support import three_classes

X, y = three_classes()
LDA = mf.LinearDiscriminant()
RUN = {"model": LDA, "X": X, "y": y, "plan": mf.Bootstrap(64)}


def stop_after(fits):
    def progress(done, total):
        if done >= fits:
            raise KeyboardInterrupt

    return progress


def first_report(**run):
    reports = []
    result = mf.evaluate(**run, progress=lambda done, total: reports.append(done))
    return result, reports[0]


def test_an_interrupted_run_resumes_to_the_same_bits(tmp_path):
    models = {"lda": LDA, "qda": mf.QuadraticDiscriminant()}
    run = {
        "plan": mf.Bootstrap(10_000),
        "measure": "brier",
        "per_replicate": True,
        "posteriors": True,
    }
    path, reports = tmp_path / "run.npz", []
    with pytest.raises(KeyboardInterrupt):
        mf.compare(models, X, y, **run, checkpoint=path, progress=stop_after(12_000))

    resumed = mf.compare(
        models, X, y, **run, checkpoint=path, progress=lambda *r: reports.append(r)
    )

    whole = mf.compare(models, X, y, **run)
    assert 12_000 <= reports[0][0] < reports[-1][0] == reports[-1][1]
    assert resumed.table.equals(whole.table)
    assert_array_equal(resumed["qda"].replicate_values, whole["qda"].replicate_values)
    assert_array_equal(resumed["qda"].posteriors, whole["qda"].posteriors)
    assert [file.name for file in tmp_path.iterdir()] == ["run.npz"]


@pytest.mark.parametrize(
    "plan",
    [
        mf.Bootstrap,
        lambda size: mf.KFold(3, size),
        lambda size: mf.NestedKFold(3, size),
        lambda size: mf.Permutation(size, mf.KFold(3, 1)),
        lambda size: mf.LearningCurve([0.5, 0.7], size),
    ],
)
def test_a_finished_run_is_extended(plan, tmp_path):
    run = RUN | {"checkpoint": tmp_path / "run"}
    mf.evaluate(**run | {"plan": plan(37)})
    extended, kept = first_report(**run | {"plan": plan(100)})
    whole = mf.evaluate(LDA, X, y, plan(100))
    assert kept >= 37
    assert repr(extended) == repr(whole)
    assert_array_equal(extended.votes, whole.votes)
    assert_array_equal(extended.permuted, whole.permuted)


def test_leave_one_out_and_a_random_seed_are_resumed(tmp_path):
    for name, changes in {"a": {"plan": mf.LeaveOneOut()}, "b": {"random_state": None}}.items():
        first, again = (mf.evaluate(**RUN | changes, checkpoint=tmp_path / name) for _ in "12")
        assert repr(first) == repr(again)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X + np.eye(60, 3) * 1e-12}, "its data"),
        ({"y": y[::-1]}, "its data"),
        ({"groups": np.arange(60) // 2}, "its data"),
        ({"model": mf.LinearDiscriminant(ddof=0)}, "its models"),
        ({"plan": mf.Bootstrap(64, stratify=True)}, "its plan"),
        ({"plan": mf.Bootstrap(63)}, "more replicates"),
        ({"random_state": 1}, "its seed"),
        ({"priors": "equal"}, "its measure"),
        ({"per_replicate": True}, "its kept values"),
    ],
)
def test_a_file_from_another_run_is_refused_and_kept(changes, message, tmp_path):
    path = tmp_path / "run"
    mf.evaluate(**RUN, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        mf.evaluate(**RUN | changes, checkpoint=path)
    assert path.read_bytes() == before


def test_a_changed_function_in_a_pipeline_is_another_model(tmp_path):
    def run(power):
        model = make_pipeline(FunctionTransformer(lambda rows: rows**power), LDA)
        return mf.evaluate(model, X, y, mf.KFold(2, 1), checkpoint=tmp_path / "run")

    assert run(1).error == run(1).error
    with pytest.raises(ValueError, match="its models"):
        run(3)


def test_a_damaged_file_is_named_and_never_overwritten(tmp_path):
    path = tmp_path / "run"
    expected = repr(mf.evaluate(**RUN, checkpoint=path))
    good = path.read_bytes()
    flipped = [
        good[:at] + bytes([good[at] ^ 0xFF]) + good[at + 1 :] for at in range(0, len(good), 97)
    ]
    refused = 0
    for damaged in (b"", b"my notes", good[: len(good) // 2], *flipped):
        path.write_bytes(damaged)
        try:
            outcome = repr(mf.evaluate(**RUN, checkpoint=path))
        except ValueError as error:
            outcome, refused = str(error), refused + 1
        # A few bytes of a zip file, such as its dates, carry nothing.
        assert outcome == expected or f"{path} is damaged" in outcome
        assert path.read_bytes() == damaged
    assert refused > 0.9 * len(flipped)


def test_a_newer_format_is_refused(tmp_path):
    header = json.dumps({"format": "manyfit checkpoint", "version": 2}).encode()
    np.savez(tmp_path / "run.npz", header=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match="format version 2"):
        mf.evaluate(**RUN, checkpoint=tmp_path / "run.npz")


def test_a_path_that_cannot_be_written_fails_before_any_fit(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing"):
        mf.evaluate(**RUN, checkpoint=tmp_path / "missing" / "run", progress=stop_after(0))


def test_a_version_1_file_is_still_extended(tmp_path):
    """The file holds `Bootstrap(20)` of this model and table."""
    rows = np.arange(30)
    run = {"model": GaussianNB(), "X": np.c_[rows * 7 % 11, rows % 4 + rows % 2], "y": rows % 2}
    path = shutil.copy(Path(__file__).with_name("checkpoint_v1.npz"), tmp_path)
    extended, kept = first_report(**run, plan=mf.Bootstrap(30), checkpoint=path)
    assert kept == 21
    assert extended.estimates == mf.evaluate(**run, plan=mf.Bootstrap(30)).estimates


def test_a_changed_global_class_or_frozen_fit_is_another_model(tmp_path):
    settings = {"columns": slice(None)}
    exec("def pick(X): return X[:, columns]", settings)

    def edited(columns):
        class Own(GaussianNB):
            def predict(self, X):
                return super().predict(X * columns)

        return Own()

    def with_global(columns):
        settings["columns"] = np.flatnonzero(columns)
        return make_pipeline(FunctionTransformer(settings["pick"]), mf.NeuralClassifier(2))

    def frozen(columns):
        return make_pipeline(FrozenEstimator(PCA(1).fit(X * columns)), LDA)

    for make in (edited, with_global, frozen):
        run = {"X": X, "y": y, "plan": mf.KFold(3, 2), "checkpoint": tmp_path / make.__name__}
        assert (
            mf.evaluate(make([1, 1, 1]), **run).error == mf.evaluate(make([1, 1, 1]), **run).error
        )
        with pytest.raises(ValueError, match="its models"):
            mf.evaluate(make([0, 0, 1]), **run)


def test_weights_are_part_of_the_data(tmp_path):
    mf.evaluate(**RUN, sample_weight=1 + y, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="its data"):
        mf.evaluate(**RUN, sample_weight=2 + y, checkpoint=tmp_path / "run")


def released(name, folder):
    return shutil.copy(Path(__file__).with_name("release_0_1_0") / f"{name}.npz", folder)


@pytest.mark.parametrize("name", ["models", "function"])
def test_the_first_releases_files_resume(name, tmp_path):
    reports = []
    models, rows, labels = released_runs.RUNS[name]
    found = mf.compare(
        models,
        rows,
        labels,
        mf.Bootstrap(12),
        checkpoint=released(name, tmp_path),
        progress=lambda done, total: reports.append(done),
    )
    assert reports[0] == 9 * len(models)
    assert repr(found["lda"]) == repr(mf.compare(models, rows, labels, mf.Bootstrap(12))["lda"])


def test_a_pipeline_is_the_same_model_under_scikit_learns_later_default():
    earlier, later, chosen = (
        fingerprint(make_pipeline(mf.LinearDiscriminant()).set_params(transform_input=value))
        for value in (None, ("X_val",), ["sample_weight"])
    )
    assert earlier == later != chosen


def test_where_a_default_has_changed_the_refusal_gives_the_setting_that_resumes(tmp_path):
    models, rows, labels = released_runs.RUNS["defaults"]
    run = {
        "X": rows,
        "y": labels,
        "plan": mf.Bootstrap(12),
        "checkpoint": released("defaults", tmp_path),
    }
    with pytest.raises(ValueError, match=r"metric='pooled'\), groups=range\(len\(y\)\)"):
        mf.compare(models, **run)
    former = {"knn": mf.NeighborsClassifier(metric="pooled")}
    assert mf.compare(former, **run, groups=range(len(labels)))["knn"].fits.total == 12


TANH = {"activation": "tanh"}
FORMER_NETWORKS = {
    "networks": {
        "net": mf.NeuralClassifier(2, decay="mild", **TANH),
        "hybrid": mf.HybridClassifier(2, decay="mild", network=TANH),
    },
    "regressor": {"net": mf.NeuralRegressor(2, decay="mild")},
}


@pytest.mark.parametrize("name", FORMER_NETWORKS)
def test_the_first_releases_networks_resume_under_their_own_settings(name, tmp_path):
    models, *table = released_runs.RUNS[name]
    run, path = (*table, mf.Bootstrap(10)), released(name, tmp_path)
    with pytest.raises(ValueError, match=r"resume it with Neural\w+\(.*decay='mild'\)"):
        mf.compare(models, *run, checkpoint=path)
    resumed, fresh = (mf.compare(FORMER_NETWORKS[name], *run, checkpoint=c) for c in (path, None))
    assert resumed.table.error.tolist() == pytest.approx(fresh.table.error.tolist(), abs=1e-6)


def test_the_first_releases_faulty_elimination_does_not_answer_for_todays(tmp_path):
    with pytest.raises(ValueError, match="its models"):
        mf.compare(
            *released_runs.RUNS["pruned"], mf.Bootstrap(8), checkpoint=released("pruned", tmp_path)
        )
