"""Permutation tests whose shuffles share their splits, and those on scikit-learn's splitters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import manyfit as mf
from manyfit.evaluation.data import check_data
from manyfit.evaluation.labellings import Labellings
from manyfit.evaluation.plans.permutation import SharedPermutation
from manyfit.evaluation.plans.standard import check_plan
from manyfit_kernels import get_backend

LDA = mf.LinearDiscriminant(shrinkage=0.1)
Y = np.arange(48) % 2
X = np.random.default_rng(0).normal(size=(48, 4)) + 0.8 * Y[:, None]
DATA = check_data(X, Y, None, regression=False)


def labelling(plan, number):
    design = Labellings.of(plan, plan.streams(DATA, 0)["main"], DATA.table, 0)
    with get_backend().float64():
        (one,) = design.batches(get_backend(), range(number, number + 1))
    return one.y[0], [tuple(map(np.flatnonzero, sides)) for sides in zip(*one.splits, strict=True)]


@pytest.mark.parametrize("model", [LDA, make_pipeline(PCA(2), LDA), mf.QuadraticDiscriminant()])
@pytest.mark.parametrize(
    "options", [{"measure": ["auc", "f1"]}, {"measure": "mcc"}, {"threshold": 0.3}]
)
def test_a_splitters_shuffles_equal_evaluations_of_the_shuffled_table(model, options):
    splitter = model_selection.StratifiedKFold(3)
    result = mf.evaluate(model, X, Y, mf.Permutation(9, splitter), **options)
    assert result.error == mf.evaluate(model, X, Y, splitter, **options).error
    assert result.fits.total == 30
    real = mf.evaluate(model, X, *labelling(check_plan(splitter), 9), **options)
    assert result.permuted[-1] == pytest.approx(real.error)


@pytest.mark.parametrize("measure", ["error", "f1", "mcc"])
def test_a_grid_of_discriminants_has_the_shuffles_of_scans(measure):
    plan, grid = mf.KFold(3, 2), mf.Grid(LDA, {"shrinkage": [0.1, 0.9]})
    x = X - 0.8 * Y[:, None]  # Without a signal, the p-value turns on which estimate is tested.
    results = mf.compare(grid, x, Y, mf.Permutation(99, plan), measure=measure)
    for name, model in grid.items():
        found = mf.scan(model, x[..., None], Y, plan, 99, measure=measure)
        assert_allclose(results[name].permuted, found.permuted[:, 0])
        assert results[name].p_value == found.p_value[0]
        assert results[name].error == mf.evaluate(model, x, Y, plan, measure=measure).error


def test_splits_are_shared_only_where_every_model_gains():
    plan = mf.Permutation()
    assert isinstance(plan.for_models([LDA, make_pipeline(PCA(), LDA)], DATA, 0), SharedPermutation)
    assert plan.for_models([LDA, mf.QuadraticDiscriminant()], DATA, 0) is plan


def test_repeated_stratified_splits_move_with_the_labels():
    splitter = model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=4)
    result = mf.evaluate(LDA, X, Y, mf.Permutation(5, splitter))
    real = mf.evaluate(LDA, X, *labelling(check_plan(splitter), 5))
    assert result.permuted[-1] == pytest.approx(real.error)


def test_a_checkpoint_never_mixes_own_splits_with_shared_ones(tmp_path):
    def run(permutations, share, path):
        plan = mf.Permutation(permutations, mf.KFold(3, 1), share_splits=share)
        return mf.evaluate(LDA, X, Y, plan, checkpoint=path and tmp_path / path)

    run(5, False, "own"), run(5, True, "shared")
    with pytest.raises(ValueError, match=r"resume it with Permutation\(..., share_splits=False\)"):
        run(9, True, "own")
    with pytest.raises(ValueError, match="differs in its plan"):
        run(9, False, "shared")
    assert_array_equal(run(9, False, "own").permuted, run(9, False, None).permuted)
