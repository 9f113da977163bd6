"""Scans against real fits, their corrections against direct sums, and their bad input."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, sparse
from sklearn import model_selection
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import cohen_kappa_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit.base.measures import MEASURES
from manyfit.evaluation.data import check_data
from manyfit.evaluation.labellings import Labellings, shareable
from manyfit.evaluation.plans.standard import check_plan
from manyfit_kernels import get_backend

LDA = mf.LinearDiscriminant(shrinkage=0.1)
Y = np.arange(45) % 2
X = np.random.default_rng(0).normal(size=(45, 5, 3))
X[:, :2, 1] += 2 * Y[:, None]
GROUPS = np.arange(45) // 3


def labellings(plan, count, y=Y, groups=None):
    """Each labelling of a scan, with its training and test rows."""
    data = check_data(X[:, :, 0], y, groups, regression=False)
    plan = shareable(check_plan(plan), data.table)
    design = Labellings.of(plan, plan.streams(data, 0)["main"], data.table, 0)
    with get_backend().float64():
        batches = list(design.batches(get_backend(), range(count)))
    return [
        (labels, [tuple(map(np.flatnonzero, sides)) for sides in zip(*each.splits, strict=True)])
        for each in batches
        for labels in each.y
    ]


def real_error(model, x, y, splits, tested_on):
    wrong = [
        clone(model).fit(x[train], y[train]).predict(tested_on[test]) != y[test]
        for train, test in splits
    ]
    return np.concatenate(wrong).mean()


def scan(*arguments, permutations=19, **options):
    return mf.scan(*arguments, permutations=permutations, n_jobs=1, **options)


@pytest.mark.parametrize(
    ("model", "plan", "across"),
    [
        (LDA, mf.KFold(3, 2), True),
        (mf.LinearDiscriminant(costs=[[0, 1], [3, 0]], reject=0.55), mf.Holdout(0.3, 1), False),
        (LDA, model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=4), False),
        (make_pipeline(StandardScaler(), PCA(2), LDA), model_selection.KFold(3), True),
        (make_pipeline(StandardScaler(), SelectKBest(k=2), LDA), mf.KFold(3, 1), False),
        (mf.QuadraticDiscriminant(), mf.KFold(3, 1), True),
        (GaussianNB(), mf.KFold(2, 1), True),
    ],
)
def test_every_place_and_labelling_equals_real_fits(model, plan, across):
    found, each = scan(model, X, Y, plan, across=across), labellings(plan, 20)
    values = np.concatenate([found.error[None], found.permuted])
    for number in (0, 19):
        for at in np.ndindex(found.error.shape):
            real = real_error(model, X[..., at[0]], *each[number], X[..., at[-1]])
            assert values[number][at] == pytest.approx(real)


@pytest.mark.parametrize("measure", [*MEASURES, cohen_kappa_score])
def test_every_measure_has_the_estimate_and_interval_of_evaluate(measure):
    regression = isinstance(measure, str) and MEASURES[measure].for_regression
    model, y = (mf.LinearRegressor(0.1), X[:, 0, 1] + Y) if regression else (LDA, Y)
    plan, count = mf.KFold(3, 2, stratify=False), 0 if "calibration" in str(measure) else 19
    options = {"measure": measure, "groups": GROUPS if measure != "error" else None}
    options["costs"] = [[0, 1], [3, 0]] if measure == "cost" else None
    found = scan(model, X[..., 1:], y, plan, permutations=count, **options)
    real = mf.evaluate(model, X[..., 1], y, plan, **options)
    assert_allclose(found.table.iloc[0, :3], [real.error, *real.interval], rtol=1e-7)
    if count and not regression:
        labels, splits = labellings(plan, 20, groups=options["groups"])[19]
        real = mf.evaluate(model, X[..., 2], labels, splits, **options)
        assert found.permuted[-1, 1] == pytest.approx(real.error)


def test_windows_of_any_width_and_declined_labellings_equal_real_fits(backend):
    x = np.random.default_rng(1).normal(size=(45, 40))
    x[:, 0], x[:, 1] = Y, 7  # The first column separates the true classes, and leaves no scatter.
    windows, model = [[0, 2], [1, 3, 4], list(range(2, 40))], mf.LinearDiscriminant()
    found = scan(model, x, Y, mf.KFold(3, 1), windows=windows, backend=backend)
    each = labellings(mf.KFold(3, 1), 20)
    for place, window in enumerate(windows):
        for number, values in ((0, found.error), (7, found.permuted[6])):
            real = real_error(model, x[:, window], *each[number], x[:, window])
            assert values[place] == pytest.approx(real)
    assert found.backend == backend


def test_windows_may_be_named_masked_or_sparse():
    frame, mask = pd.DataFrame(X[..., 1], columns=list("abcde")), np.eye(5, dtype=bool)[[0, 3]]
    named = scan(LDA, frame, Y, windows={"first": ["a"], "other": ["d"]})
    assert named.table.index.tolist() == ["first", "other"]
    for windows in (mask, sparse.lil_matrix(mask), [slice(1), {3}]):
        assert_array_equal(scan(LDA, frame, Y, windows=windows).permuted, named.permuted)


def test_labels_move_only_in_ways_that_keep_the_test_exact():
    for labels, splits in labellings(mf.KFold(3, 1), 5):
        assert [labels[test].sum() for _, test in splits] == [Y[test].sum() for _, test in splits]
    one, other = (labellings(mf.KFold(3, 2), 1, y)[0][1] for y in (Y, np.sort(Y)))
    assert all((a[1] == b[1]).all() for a, b in zip(one, other, strict=True))
    repeated = model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=4)
    for labels, splits in labellings(repeated, 5)[1:]:
        assert (labels != Y).sum() > 10
        assert {labels[test].sum() for _, test in splits} == {7, 8}
    for labels, _ in labellings(mf.KFold(3, 1), 5, GROUPS % 2, GROUPS):
        assert not np.ptp(labels.reshape(-1, 3), axis=1).any()


def test_copies_of_a_row_are_held_out_together():
    x = np.random.default_rng(2).normal(size=(20, 30, 20))
    found = scan(LDA, np.tile(x, (3, 1, 1)), np.tile(Y[:20], 3), permutations=0)
    assert found.error.mean() > 0.4


def test_corrections_find_a_planted_patch_and_equal_direct_sums():
    x = np.random.default_rng(3).normal(size=(45, 3, 5, 6))
    x[:, :, 1:3, 2:5] += 1.2 * Y[:, None, None, None]
    options = {"permutations": 99, "measure": "auc"}
    top, mass = (scan(LDA, x, Y, correction=kind, **options) for kind in ("max", "cluster"))
    planted = np.zeros((5, 6), bool)
    planted[1:3, 2:5] = True
    assert_array_equal(top.p_adjusted <= 0.05, planted)
    assert (mass.p_adjusted[planted] == 0.01).all()

    values = np.concatenate([top.error[None], top.permuted]).round(10)
    assert_allclose(top.p_value, (values >= values[0]).mean(axis=0))
    assert_allclose(top.p_adjusted, (values.max(axis=(1, 2))[:, None, None] >= values[0]).mean(0))
    masses = []
    for each in values:
        labels, count = ndimage.label((values >= each).mean(axis=0) <= 0.05)
        masses.append(ndimage.sum_labels(each - values.mean(axis=0), labels, range(1, count + 1)))
    heaviest = np.array([max(each, default=0) for each in masses])
    expected = [(each, np.mean(heaviest >= each)) for each in sorted(masses[0], reverse=True)]
    assert_allclose([cluster[1:] for cluster in mass.clusters], expected, rtol=1e-7)
    alone = scan(LDA, x, Y, correction="cluster", adjacency=sparse.eye(30), **options)
    assert len(alone.clusters) == (top.p_value <= 0.05).sum()


@pytest.mark.parametrize("across", [False, True])
def test_a_bad_place_is_named_and_loses_no_other(across):
    x = X.copy()
    x[3, 2, 0] = np.nan
    with pytest.warns(FitFailedWarning, match="NaN or infinity at place 0"):
        found = scan(LDA, x, Y, across=across, correction="cluster")
    rest, others = scan(LDA, X[..., 1:], Y, across=across, correction="cluster"), np.s_[1:]
    assert_array_equal(found.p_adjusted[(others,) * (1 + across)], rest.p_adjusted)
    assert np.isnan([found.error[0], found.p_adjusted[0]]).all()
    assert np.isfinite(scan(make_pipeline(SimpleImputer(), LDA), x, Y, across=across).error).all()


def test_a_place_at_which_the_model_fails_is_named():
    with pytest.warns(FitFailedWarning, match="at place 1: n_components"):
        found = scan(make_pipeline(PCA(2), LDA), X[..., 1], Y, windows=[[0, 1, 2], [3]])
    assert np.isnan(found.p_adjusted).tolist() == [False, True]


def test_too_few_permutations_are_named():
    with pytest.warns(UserWarning, match="at least 19"):
        scan(LDA, X, Y, permutations=10)
    with pytest.warns(UserWarning, match="groups allow only 10 distinct"):
        scan(LDA, X, np.arange(45) // 9 % 2, groups=np.arange(45) // 9)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X.T, {}, "wrong order"),
        (X[..., 0], {}, "or else .rows, columns. with windows"),
        (X[..., 0], {"windows": [[0], []]}, "window 1 is empty"),
        (X[..., 0], {"windows": [[0, 5]]}, "holds column 5"),
        (X[..., 0], {"windows": [[0], [1, 2]], "across": True}, "of one size"),
        (X, {"correction": "cluster", "adjacency": np.eye(2)}, "there are 3 places"),
        (X, {"plan": mf.Bootstrap()}, "must be a KFold"),
        (X, {"plan": mf.LeaveOneOut(), "measure": "auc"}, "held out together"),
        (X * np.nan, {}, "at every place"),
        (X, {"permutations": 10**9}, "the limit"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        scan(LDA, x, Y, **options)


def test_a_stopped_scan_resumes_from_a_mapped_file_anywhere(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(4).normal(size=(45, 5, 40)).astype("f4"))
    x, path = np.load(tmp_path / "x.npy", mmap_mode="r"), tmp_path / "scan.npz"
    reached = []

    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scan(LDA, x, Y, checkpoint=path, progress=stop)
    with ThreadPoolExecutor(2) as executor:
        options = {"executor": executor, "progress": lambda *now: reached.append(now)}
        resumed = scan(LDA, x, Y, checkpoint=path, **options)
    assert 0 < reached[0][0] < reached[0][1]
    whole = scan(LDA, np.array(x, float), Y)
    assert resumed.table.equals(whole.table)
    assert resumed.fits == whole.fits
    with pytest.raises(ValueError, match="differs in its model"):
        scan(mf.LinearDiscriminant(), x, Y, checkpoint=path)


def test_a_regressors_scan_is_saved_and_shown(tmp_path):
    found = scan(Ridge(), X, X[:, 0, 1], mf.KFold(2, 1), correction="cluster")
    mf.save(found, tmp_path / "scan")
    loaded = mf.load(tmp_path / "scan")
    assert loaded.table.equals(found.table)
    assert 1 in loaded.clusters[0].places[0]
    assert "at 1." in repr(loaded)
