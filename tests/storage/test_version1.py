"""Files written under format version 1 keep opening, with the same answers."""

from pathlib import Path

import pandas as pd
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

import manyfit as mf

FOLDER = Path(__file__).parent / "version1"


def test_models(backend):
    for name, (model, rows, expected) in mf.load(
        FOLDER / "models.manyfit", backend=backend
    ).items():
        assert_allclose(model.predict_proba(rows), expected, rtol=0, atol=1e-9, err_msg=name)


def test_model_from_the_command_line():
    iris = load_iris(as_frame=True)
    predicted = mf.load(FOLDER / "iris.manyfit").predict(iris.data)
    assert (predicted != iris.target_names[iris.target]).nonzero()[0].tolist() == [70, 83, 133]


def test_comparison():
    comparison, table = mf.load(FOLDER / "comparison.manyfit")
    pd.testing.assert_frame_equal(comparison.table[table.columns], table, check_dtype=False)
    assert comparison["lda"].roc().area > 0.9
