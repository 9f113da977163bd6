"""Every reference value from R that has a counterpart in the discriminant package."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import manyfit as mf
from support import reference, shared_table

SETS = ["wine", "iris", "glass", "seeds", "twins_female_diff", "twins_male_diff", "pima", "ripley"]
MODELS = {"lda": mf.LinearDiscriminant, "qda": mf.QuadraticDiscriminant}


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-8, atol=1e-8)


def load(name):
    values = reference(name)
    train, test = (shared_table(values[part].split("/")[-1]) for part in ("train", "test"))
    return values, train, test


@pytest.fixture(params=[(name, "c") for name in SETS] + [("wine", "jax"), ("pima", "jax")], ids=str)
def case(request):
    """JAX compiles for every shape, so it takes two sets here and the posteriors of all below."""
    name, backend = request.param
    pytest.importorskip(f"manyfit_kernels.{backend}", exc_type=ImportError)
    return *load(name), backend


@pytest.mark.parametrize("name", SETS)
def test_default_posteriors(name, backend):
    values, train, (X, _) = load(name)
    for kind, build in MODELS.items():
        if "refused" not in values[kind]:
            found = build(backend=backend).fit(*train).predict_proba(X)
            close(found, values[kind]["default"]["posterior"])


@pytest.mark.parametrize("kind", MODELS)
def test_every_rule(case, kind):
    values, train, (X, _), backend = case
    if "refused" in values[kind]:
        with pytest.raises(ValueError, match="class 'Tabl' is singular"):
            MODELS[kind](shrinkage=0, backend=backend).fit(*train)
        return
    variants = {
        "default": {},
        "other_prior": {"priors": np.arange(len(values["classes"])) + 1},
        "mle": {"ddof": 0},
        "predictive_formula": {"method": "predictive"},
        "debiased_formula": {"method": "debiased"},
    }
    for variant, settings in variants.items():
        model, expected = (
            MODELS[kind](**settings, backend=backend).fit(*train),
            values[kind][variant],
        )
        close(model.predict_proba(X), expected["posterior"])
        assert_array_equal(model.predict(X), np.array(values["classes"])[expected["predicted"]])
        if "scaling" in expected:
            sign = np.sign((model.scalings_ * expected["scaling"]).sum(axis=0))
            close(model.scalings_ * sign, expected["scaling"])
            close(np.sqrt(model.f_ratios_), np.ravel(expected["svd"]))
        if "scores" in expected:
            close(model.transform(X) * sign, expected["scores"])
        if "log_det" in expected:
            close(np.linalg.slogdet(model.covariance_)[1], expected["log_det"])
    model = MODELS[kind](backend=backend).fit(*train)
    assert (model.predict(train[0]) != train[1]).sum() == values[kind]["apparent_n_errors"]
    close(model.means_, values["means"])
    if kind == "lda":
        close(model.covariance_, values["pooled_covariance"])


@pytest.mark.parametrize("kind", MODELS)
def test_leave_one_out(case, kind):
    values, train, _, backend = case
    if "refused" in values[kind]:
        pytest.skip("R refuses this fit")
    held = MODELS[kind](priors=values["class_counts"], backend=backend)
    for entry in ("loo_cv", "loo_refit"):
        close(mf.leave_one_out_proba(held, *train), values[kind][entry]["posterior"])
    free = mf.leave_one_out_proba(MODELS[kind](backend=backend), *train)
    close(free, values[kind]["loo_refit_free_prior"]["posterior"])


def test_multivariate_tests(case):
    values, train, _, backend = case

    def same(found, expected, **renamed):
        for field, value in expected.items():
            if field != "pair":
                assert getattr(found, renamed.get(field, field)) == pytest.approx(
                    value, 1e-8, 1e-300
                )

    table = mf.manova(*train, backend=backend)
    for name, expected in values["manova"].items():
        same(table.loc[name], expected)
    for expected in values["hotelling"]:
        pair = [values["classes"][k] for k in expected["pair"]]
        same(mf.hotelling(*train, pair, backend=backend), expected, T2="statistic")
    if "refused" in values["box_m"]:
        with pytest.raises(ValueError, match="singular"):
            mf.box_m(*train, backend=backend)
    else:
        same(mf.box_m(*train, backend=backend), values["box_m"])
