"""Logistic regression's validation, against values from R's rms 6.5.0 and glm on the same rows."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

import manyfit as mf

X, y = load_breast_cancer(return_X_y=True)
X = scale(X[:, [1, 4, 8, 9, 11, 14, 18]])
GLM = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)


@pytest.mark.parametrize("model", [GLM, mf.LogisticClassifier(penalty=0)], ids=["sklearn", "ours"])
def test_the_optimism_correction_equals_that_of_rms_validate(model):
    """R ran validate(lrm(y ~ .), B = 40), with `sample` replaced so that it drew these rows."""
    samples = np.random.RandomState(0).randint(300, size=(40, 300))
    plan = mf.Counts([np.bincount(rows, minlength=300) for rows in samples])
    in_r = {  # index.orig and index.corrected; rms gives Dxy, which is 2 AUC - 1
        "auc": (0.5 + 0.8297455969 / 2, 0.5 + 0.8088770659 / 2),
        "calibration_slope": (1.0, 0.9147215640),
        "brier": (0.1174154893, 0.1264785990),
    }
    found = mf.evaluate(model, X[:300], y[:300], plan, measure=list(in_r), n_jobs=1).by_measure
    for name, values in in_r.items():
        own = found[name]["apparent"], found[name]["optimism_corrected"]
        assert own == pytest.approx(values, abs=1e-7)
    assert found["calibration_slope"]["estimate"] == pytest.approx(0.9147215640, abs=1e-7)


def test_new_rows_give_the_values_of_val_prob_and_glm():
    in_r = {
        "auc": 0.9096133751,
        "brier": 0.1368125310,
        "calibration_slope": 0.9343350440,
        "calibration_intercept": 1.438946482,  # glm(y ~ offset(logit), binomial)
    }
    table = mf.validate(GLM.fit(X[:300], y[:300]), X[300:], y[300:], list(in_r)).table
    assert table["estimate"].to_dict() == pytest.approx(in_r, abs=1e-8)
    # The two standard errors are in the ratio of the sandwich estimator's, from the same glm fits.
    slope, intercept = (table["high"] - table["low"]).iloc[2:]
    assert slope / intercept == pytest.approx(0.1049975818 / 0.2084666429, rel=1e-6)
