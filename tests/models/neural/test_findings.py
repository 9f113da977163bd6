"""What the networks should find on real tables. Thousands of fits, so they want the C library."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score, cross_validate
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit_kernels import available_backends
from support import shared_table

pytestmark = pytest.mark.skipif("c" not in available_backends(), reason="needs the C library")

WINE, CULTIVAR = load_wine(return_X_y=True)
NOISY_WINE = np.c_[WINE, np.random.default_rng(0).normal(size=(178, 13))]


def folds(count, repeats=1):
    return RepeatedStratifiedKFold(n_splits=count, n_repeats=repeats, random_state=0)


def test_the_wine_papers_figures_lie_inside_the_presets_spread():
    figures = mf.split_losses(mf.NeuralClassifier.preset("matlab"), WINE, CULTIVAR, 1000)
    published = {
        "all": 0.0029,
        "training": 6.9e-6,
        "validation": 0.0065,
        "test": 0.0126,
        "epochs": 10,
    }
    for name, value in published.items():
        low, high = figures[name].quantile([0.025, 0.975])
        assert low <= value <= high, name


def test_automatic_elimination_removes_the_noise():
    model = mf.NeuralClassifier(elimination="auto", random_state=0)
    runs = cross_validate(model, NOISY_WINE, CULTIVAR, cv=folds(10), return_estimator=True)
    zeros = [np.mean(np.concatenate([w.ravel() for w in m.coefs_]) == 0) for m in runs["estimator"]]
    gone = [(~m.coefs_[0][13:].any(axis=1)).sum() for m in runs["estimator"]]
    assert np.mean(zeros) >= 0.9
    assert np.mean(gone) >= 11
    assert runs["test_score"].mean() >= 0.945


def test_elimination_among_strongly_correlated_columns():
    x, y = load_breast_cancer(return_X_y=True)
    model = mf.NeuralClassifier(5, elimination="auto", random_state=0)
    runs = cross_validate(model, x, y, cv=folds(3), return_estimator=True)
    assert np.mean([m.sparsity_ for m in runs["estimator"]]) > 0.75
    assert np.mean([m.surviving_inputs_ for m in runs["estimator"]]) < 0.6
    assert runs["test_score"].mean() > 0.95


@pytest.mark.parametrize("solver", ["lm", "scg", "momentum"])
@pytest.mark.parametrize("elimination", [0.005, "adaptive"])
def test_every_solver_eliminates(solver, elimination):
    model = mf.NeuralClassifier(
        10, solver, max_epochs=10_000, elimination=elimination, random_state=0
    )
    model.fit(NOISY_WINE, CULTIVAR)
    assert model.sparsity_ > 0.8
    assert model.surviving_inputs_[13:].sum() <= 3
    assert model.score(NOISY_WINE, CULTIVAR) > 0.97


def test_survival_over_a_bootstrap_separates_signal_from_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 6))
    y = np.sin(x[:, 0]) + x[:, 1] + 0.1 * rng.normal(size=200)
    survival = mf.input_survival(mf.NeuralRegressor(4, elimination=0.002), x, y, 40)
    assert (survival[:2] == 1).all()
    assert (survival[2:] < 0.2).all()
    with pytest.raises(ValueError, match="every input survives"):
        mf.input_survival(mf.NeuralRegressor(), x, y)


def test_thousands_of_genes_go_through_the_dual_system():
    x, y = shared_table("golub.csv.gz")
    scores = cross_val_score(mf.NeuralClassifier(random_state=0), x.to_numpy(float), y, cv=folds(5))
    assert scores.mean() > 0.9


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_default_keeps_up_with_scikit_learn_on_linear_and_equal_mean_tables():
    peer = MLPClassifier((10,), solver="lbfgs", alpha=1, random_state=0)
    models = (mf.NeuralClassifier(random_state=0), make_pipeline(StandardScaler(), peer))
    gaps = []
    for name in ("seeds", "pima", "twins_male_diff", "ripley_train"):
        x, y = shared_table(f"{name}.csv")
        ours, theirs = (cross_val_score(model, x, y, cv=folds(5, 2)).mean() for model in models)
        gaps.append(theirs - ours)
    assert max(gaps) <= 0.01
    assert np.mean(gaps) < 0


def test_the_default_ranks_a_small_noisy_table_nearly_as_well_as_a_discriminant():
    x, y = shared_table("pima_train.csv")
    default, mild, linear = (
        cross_val_score(model, x, y, cv=folds(5, 4), scoring="roc_auc").mean()
        for model in (
            mf.NeuralClassifier(random_state=0),
            mf.NeuralClassifier(decay="mild", random_state=0),
            mf.LinearDiscriminant(),
        )
    )
    assert mild + 0.02 < default
    assert default > linear - 0.02


def test_the_default_follows_a_sharp_corner():
    x = np.random.default_rng(0).normal(size=(2600, 5))
    y = x[:, 0] * x[:, 1] > 0
    assert mf.NeuralClassifier(random_state=0).fit(x[:600], y[:600]).score(x[600:], y[600:]) > 0.97
