"""The kernel and nearest-neighbour rules against R, SciPy and scikit-learn, and their invariances.

The kernels' own tests cover every build, so most of these run on the default backend.
"""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import gaussian_kde
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

import manyfit as mf
from manyfit.base.batch import Batch, Table
from manyfit.models.nonparametric import KernelDiscriminant, NeighborsClassifier
from manyfit.models.nonparametric.metric import METRICS
from manyfit_kernels import get_backend
from manyfit_kernels.neighbours import KERNELS
from support import reference, shared_table, three_classes

X, y = three_classes()
NEW = np.random.default_rng(1).normal(size=(60, 3)) + 0.5
WIDE = np.random.default_rng(2).normal(size=(24, 40)) + np.arange(24)[:, None] % 2
RULES = [NeighborsClassifier(), NeighborsClassifier(4), *map(KernelDiscriminant, KERNELS)]
R_SETS = "wine iris glass seeds twins_female_diff twins_male_diff pima ripley".split()  # noqa: SIM905


def fitted(model, x=X, labels=y, weights=None, **settings):
    return clone(model).set_params(**settings).fit(x, labels, weights)


def refit(model, x, labels, weights, groups=None, **options):
    table = Table(x, labels.astype(np.int32), np.unique(labels), groups)
    batch = Batch(table, weights, 0, np.arange(len(weights), dtype=np.uint32), **options)
    kernels = get_backend(model.backend)
    with kernels.float64():
        return np.exp(np.asarray(model.refit(kernels, batch, posteriors=True).log_posterior))


@pytest.mark.parametrize("name", R_SETS)
def test_neighbours_match_r(name):
    entry = reference(name)
    train, test = shared_table(entry["train"]), shared_table(entry["test"])
    for case in entry["knn"]["cases"]:
        metric = "standardized" if case["standardized"] else "identity"
        model = NeighborsClassifier(case["k"], metric=metric).fit(*train)
        left_out = entry["knn"]["evaluation"] == "leave_one_out"
        ours = (model.left_out_proba() if left_out else model.predict_proba(test[0])).argmax(axis=1)
        untied = np.array([found is not None for found in case["predicted"]])
        assert ours[untied].tolist() == [found for found in case["predicted"] if found is not None]
        assert (model.classes_[ours] != test[1])[untied].sum() == case["n_errors_untied"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_density_integrates_to_one(kernel, metric):
    x = X[::6, :2] @ [[2, 0.5], [0, 0.7]]
    model = KernelDiscriminant(kernel, 0.9, metric=metric).fit(x, np.arange(10) % 2)
    # The steps are incommensurate, so that errors at a kernel's edge average out.
    axes = np.arange(-22, 22, 0.0413), np.arange(-9, 9, 0.0311)
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    mass = np.exp(model.class_log_densities(grid)).sum(axis=0) * 0.0413 * 0.0311
    assert_allclose(mass, 1, atol=3e-3 if kernel == "uniform" else 1e-4)


@pytest.mark.parametrize("p", [1, 3, 7])
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_integrates_to_one_in_any_dimension(kernel, p):
    model = KernelDiscriminant(kernel, 1.5, metric="identity").fit(np.eye(2, p) * 0, [0, 1])
    reach = 15 if kernel == "normal" else 1.5
    nodes, weights = np.polynomial.legendre.leggauss(60)
    r = reach * (nodes + 1) / 2
    density = np.exp(model.class_log_densities(r[:, None] * np.eye(1, p)))[:, 0]
    sphere = {1: 2, 3: 4 * np.pi, 7: 16 * np.pi**3 / 15}[p] * r ** (p - 1)
    assert_allclose(reach / 2 * weights @ (density * sphere), 1, rtol=1e-9)


def test_normal_kernel_matches_scipy(backend):
    model = KernelDiscriminant(radius="reference", metric="within_class", backend=backend)
    expected = [gaussian_kde(X[y == t].T, "silverman").logpdf(20 * NEW.T) for t in range(3)]
    assert_allclose(model.fit(X, y).class_log_densities(20 * NEW).T, expected, rtol=1e-11)


def test_pooled_neighbours_match_scikit_learn_and_priors_reweigh_the_vote():
    x, labels = X[10:], y[10:]
    pooled = sum(np.cov(x[labels == t].T, ddof=0) * (labels == t).sum() for t in range(3)) / 47
    peer = KNeighborsClassifier(6, algorithm="brute", metric="mahalanobis")
    votes = peer.set_params(metric_params={"VI": np.linalg.inv(pooled)}).fit(x, labels)
    votes = votes.predict_proba(NEW)
    assert_allclose(
        NeighborsClassifier(6, metric="pooled").fit(x, labels).predict_proba(NEW), votes, atol=1e-9
    )
    joint = votes * [0.7, 0.2, 0.1] / [10, 20, 20]
    found = (
        NeighborsClassifier(6, metric="pooled", priors=[7, 2, 1]).fit(x, labels).predict_proba(NEW)
    )
    assert_allclose(found, joint / joint.sum(axis=1, keepdims=True), atol=1e-9)


@pytest.mark.parametrize("metric", ["pooled", "within_class"])
def test_wide_tables_use_the_regularised_covariance(metric):
    x, labels, new = WIDE[:12], np.arange(12) % 2, WIDE[12:]
    total = np.diag(x.var(axis=0, ddof=1))
    scatter = [5 * np.cov(x[labels == t].T) for t in range(2)]
    pooled = (sum(scatter) + 40 * total) / 50
    model = KernelDiscriminant(radius=2.0, metric=metric).fit(x, labels)
    assert model.regularised_
    for t in range(2):
        own = pooled if metric == "pooled" else (scatter[t] + 40 * pooled) / 45
        u = cdist(new, x[labels == t], "mahalanobis", VI=np.linalg.inv(own)) ** 2 / 4
        expected = np.log(np.exp(-u / 2).mean(axis=1)) - np.linalg.slogdet(8 * np.pi * own)[1] / 2
        assert_allclose(model.class_log_densities(new)[:, t], expected, rtol=1e-10)


@pytest.mark.parametrize("priors", [None, [8, 1, 1]])
@pytest.mark.parametrize(
    ("model", "name", "values"),
    [
        (NeighborsClassifier(), "k", [1, 3, 8, 15]),
        (KernelDiscriminant("biweight"), "radius", [0.5, 1.0, 2.0, 4.0]),
    ],
)
def test_the_choice_is_that_of_real_refits_without_all_copies(model, name, values, priors):
    counts = np.random.default_rng(3).poisson(1.2, 60)
    model = clone(model).set_params(metric="identity", priors=priors)
    losses = []
    share = counts if priors is None else counts * (priors / np.bincount(y, counts))[y]
    for value in values:
        without = counts * (1 - np.eye(60))
        proba = refit(model.set_params(**{name: value}), X, y, without)[np.arange(60), range(60)]
        brier = ((proba - np.eye(3)[y]) ** 2).sum(axis=1)
        losses.append((share @ brier, value))
    chosen = fitted(model, X.repeat(counts, axis=0), y.repeat(counts), **{name: values})
    assert getattr(chosen, f"{name}_") == min(losses)[1]


def test_a_group_leaves_together():
    rng = np.random.default_rng(0)
    groups = np.arange(120, dtype=np.int32) // 3
    x, labels = rng.normal(size=(40, 2))[groups] + 1e-3 * rng.normal(size=(120, 2)), groups % 2
    memorised = [
        refit(NeighborsClassifier([1, 25]), x, labels, np.ones((1, 120)), given).max(axis=2).min()
        for given in (None, groups)
    ]
    assert memorised[0] == 1
    assert memorised[1] < 0.6


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("model", RULES, ids=repr)
def test_invariances(model, metric):
    rng = np.random.default_rng(4)
    weights = np.tile([0, 1, 3], 20)
    expected = fitted(model, weights=weights, metric=metric).predict_proba(NEW)

    order = rng.permutation(80)
    x, labels = X.repeat(weights, axis=0)[order], y.repeat(weights)[order]
    relabelled = fitted(model, x, np.array([2, 0, 1])[labels], metric=metric)
    assert_allclose(relabelled.predict_proba(NEW)[:, [2, 0, 1]], expected, atol=1e-9)

    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    linear = 1e-7 * rotation if metric == "identity" else np.diag([5e-3, -1e-9, 1e9])
    if metric in ("pooled", "within_class"):
        linear = rng.normal(size=(3, 3)) @ linear
    moved = fitted(model, (X + 1e3) @ linear, y, weights, metric=metric)
    assert_allclose(moved.predict_proba((NEW + 1e3) @ linear), expected, atol=1e-8)


@pytest.mark.parametrize("model", RULES[:3], ids=repr)
def test_awkward_columns_and_classes(model):
    constant = np.full(60, 0.1)
    for metric, extra in [("pooled", X[:, 0] + X[:, 1]), ("pooled", constant), ("auto", constant)]:
        expected, wider = fitted(model, metric=metric).predict_proba(X), np.c_[X, extra]
        found = fitted(model, wider, metric=metric).predict_proba(wider)
        assert_allclose(found, expected, atol=1e-9)
    for perfect in (np.c_[X, y], y[:, None] * 1.0):
        assert fitted(model, perfect).score(perfect, y) == 1
    lone = fitted(model, np.r_[X, [[5, 5, 5]]], np.r_[y, 3], metric="within_class")
    assert lone.regularised_
    assert np.isfinite(lone.predict_proba(NEW)).all()
    assert_allclose(
        fitted(model, X[:42] * 0, y[:42]).predict_proba(X[:1]), [[20, 20, 2]] / np.r_[42]
    )


@pytest.mark.parametrize("x", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("model", [NeighborsClassifier(), KernelDiscriminant()], ids=repr)
def test_a_batch_equals_its_separate_fits(model, metric, x):
    labels = y if x is X else np.arange(24) % 2
    counts = np.random.default_rng(5).poisson(1, (3, len(x))).astype(np.uint8)
    model = clone(model).set_params(metric=metric)
    expected = np.stack([fitted(model, x, labels, own).predict_proba(x) for own in counts])
    assert_allclose(refit(model, x, labels, counts), expected, atol=1e-8)
    held_out = refit(model, np.stack([x] * 3), labels, counts, held_out_only=True)
    assert_allclose(held_out[counts == 0], expected[counts == 0], atol=1e-8)


def test_backends_agree_on_tuned_batches_and_on_settings_per_replicate(backend):
    counts = np.random.default_rng(6).poisson(1, (3, 60)).astype(np.uint8)
    counts[2, y == 1] = 0
    model = NeighborsClassifier(backend=backend)
    expected = [fitted(NeighborsClassifier(), weights=own).predict_proba(X) for own in counts]
    assert_allclose(refit(model, X, y, counts), expected, atol=1e-9)
    expected = [
        fitted(NeighborsClassifier(b + 2), X, y, counts[b]).predict_proba(X) for b in range(3)
    ]
    found = refit(model, X, y, counts, settings={"k": np.array([2.0, 3, 4])})
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("priors", [None, [1, 2, 3]])
def test_closed_form_leave_one_out_equals_refits(priors):
    model = KernelDiscriminant(radius=0.7, metric="identity", priors=priors)
    table, kernels = Table(X, y.astype(np.int32), np.arange(3)), get_backend()
    with kernels.float64():
        log_posterior, exact = model.leave_one_out(kernels, table)
    assert exact.all()
    refits = refit(model, X, y, 1 - np.eye(60))[np.arange(60), np.arange(60)]
    assert_allclose(np.exp(log_posterior), refits, atol=1e-12)
    assert KernelDiscriminant(radius=0.7).leave_one_out(kernels, table) is None


def test_a_repeated_point_is_not_outvoted_by_its_other_class():
    rng = np.random.default_rng(7)
    x = rng.integers(8, size=(800, 1)) * 1.0
    labels = (x[:, 0] >= 6) ^ (rng.random(800) < 0.2)
    for model in RULES:
        assert_array_equal(fitted(model, x, labels).predict(np.c_[0:8.0]), np.arange(8) >= 6)


@pytest.mark.parametrize(("rows", "columns"), [(40, 1), (300, 5)])
def test_binary_columns_are_not_smoothed_away(rows, columns):
    x = (np.random.default_rng(9).random((rows, columns)) < 0.4) * 1.0
    labels = x.sum(axis=1) > columns / 2
    for model in (NeighborsClassifier(), KernelDiscriminant()):
        assert model.fit(x, labels).score(x, labels) > 0.98


def test_memory_is_linear_in_rows_and_in_columns():
    rng = np.random.default_rng(8)
    for shape in [(20_000, 2), (20, 5000)]:
        x, labels = rng.normal(size=shape), np.arange(shape[0]) % 2
        tracemalloc.start()
        NeighborsClassifier().fit(x, labels).predict(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8 * max(shape) ** 2 / 10


def test_a_search_on_threads_equals_one_in_a_piece(monkeypatch):
    rng = np.random.default_rng(9)
    x, labels, weights = rng.normal(size=(1500, 9)), rng.integers(3, size=1500), np.arange(1500) % 5
    whole = NeighborsClassifier().fit(x, labels, weights)
    expected = whole.predict_proba(x), whole.left_out_proba()
    monkeypatch.setattr("manyfit.models.nonparametric.threads._PART_FLOPS", 1)
    in_parts = NeighborsClassifier(n_jobs=2).fit(x, labels, weights)
    assert_allclose((in_parts.predict_proba(x), in_parts.left_out_proba()), expected, atol=1e-14)


def test_the_nearer_class_wins_even_when_k_takes_every_row(backend):
    counts = np.zeros((3, 60), np.uint8)
    counts[:, [0, 59]] = 1
    proba = refit(NeighborsClassifier(5, backend=backend), X, y, counts)
    assert proba[0, [0, 59]].argmax(axis=1).tolist() == [0, 2]


def test_the_model_keeps_its_own_rows():
    x = X.copy()
    model = NeighborsClassifier(1).fit(x, y)
    x[:] = 0
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (NeighborsClassifier(0), "k must be a whole number"),
        (NeighborsClassifier(2.5), "k must be a whole number"),
        (NeighborsClassifier([]), "at least one candidate"),
        (NeighborsClassifier(61), "k is 61, but there are only 60 rows"),
        (NeighborsClassifier("best"), "unknown k 'best'"),
        (NeighborsClassifier(metric="cosine"), "unknown metric 'cosine'"),
        (KernelDiscriminant("box"), "unknown kernel 'box'"),
        (KernelDiscriminant(radius=0), "radius must be a number"),
        (KernelDiscriminant(radius=[1, np.nan]), "radius must be a number"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_values_whose_squares_overflow_are_refused():
    model = NeighborsClassifier(3, metric="identity")
    with pytest.raises(ValueError, match="extreme values"):
        model.fit(np.r_[X[:-1], X[-1:] * 1e200], y)
    with pytest.raises(ValueError, match="row 1 of X is too far"):
        model.fit(X, y).predict([[0, 0, 0], [1e200, 0, 0]])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("model", [NeighborsClassifier(), KernelDiscriminant()], ids=repr)
def test_scikit_learn_checks(model):
    check_estimator(model)


def masked_by_a_shared_factor(rows):
    labels, rng = np.arange(rows) % 2, np.random.default_rng(0)
    return 9 * rng.normal(size=(rows, 1)) + rng.normal(size=(rows, 4)) + np.c_[labels] * [
        2,
        -2,
        0,
        0,
    ], labels


@pytest.mark.parametrize("rule", [NeighborsClassifier, KernelDiscriminant])
@pytest.mark.parametrize(
    ("table", "metric"),
    [
        (load_breast_cancer(return_X_y=True), "standardized"),
        # With 52 rows of 30 columns, the pooled metric nearly separates its own training rows.
        ([part[::11] for part in load_breast_cancer(return_X_y=True)], "standardized"),
        ([part[::25] for part in load_breast_cancer(return_X_y=True)], "standardized"),
        (masked_by_a_shared_factor(100), "pooled"),
    ],
    ids=["tall", "short", "wide", "correlated"],
)
def test_the_default_metric_is_the_better_of_two(rule, table, metric):
    x, labels = table
    model = rule().fit(x, labels)
    assert model.metric_ == metric
    if metric == "standardized":
        new = x[::-1] * 0.9 + x * 0.1
        expected = rule(metric=metric).fit(x, labels).predict_proba(new)
        assert_allclose(model.predict_proba(new), expected, atol=1e-8)


def test_the_default_neighbours_miss_few_malignant_rows():
    result = mf.evaluate(
        NeighborsClassifier(), *load_breast_cancer(return_X_y=True), mf.KFold(5, 1)
    )
    assert result.class_rates.error[0] < 0.1


@pytest.mark.parametrize("model", [NeighborsClassifier(), KernelDiscriminant()], ids=repr)
def test_blocks_of_rows_change_nothing(model, monkeypatch):
    def answers():
        result = mf.evaluate(
            model, X, y, mf.Bootstrap(2), groups=np.arange(60) % 25, measure="brier"
        )
        fit = fitted(model)
        return np.r_[result.row_losses, fit.predict(NEW), fit.left_out_proba().ravel()]

    whole = answers()
    monkeypatch.setattr("manyfit.base.batch._BLOCK_CELLS", 130)
    assert_allclose(answers(), whole, atol=1e-9)
