import numpy as np
import pandas as pd
import pytest

import manyfit as mf

y = np.arange(20) % 2
X = np.random.default_rng(0).normal(size=(20, 2)) + 20 * y[:, None]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(y, "Int64"), (y, object), (y, "category"), (y > 0, "boolean"), (y > 0, object)],
)
def test_labels_come_back_in_their_own_kind(values, dtype):
    labels = pd.Series(values, dtype=dtype)
    model = mf.LinearDiscriminant().fit(X, labels)
    np.testing.assert_array_equal(model.predict(X), values, strict=True)
    assert model.score(X, labels) == 1
    assert mf.evaluate(model, X, labels, mf.KFold(2, 1)).error == 0


def test_other_objects_as_labels_are_refused_by_type():
    with pytest.raises(ValueError, match="Unknown label type Interval"):
        mf.LinearDiscriminant().fit(X, pd.cut(y, 2))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"a": y, "site": "north"}), "column 'site' of X is not numeric"),
        (pd.DataFrame({"a": y, "day": pd.Timestamp(0)}), "column 'day' of X is not numeric"),
        (np.ma.masked_equal(X, X[3, 1]), "NaN at row 3, column 1"),
    ],
)
def test_cells_that_are_not_numbers_are_named(table, message):
    with pytest.raises(ValueError, match=message):
        mf.LinearDiscriminant().fit(table, y)
    with pytest.raises(ValueError, match=message):
        mf.evaluate(mf.LinearDiscriminant(), table, y)
