"""A model's encoder gives the same features on pandas' reading of a file, or names the column."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from manyfit.files import Layout, read_new_rows, read_table


def table_with(cells, folder, delimiter=",", **options):
    rows = ([f"{i % 7}", cells[i % len(cells)], "ab"[i // 15]] for i in range(30))
    path = folder / "t.csv"
    path.write_text("\n".join(map(delimiter.join, [["x", "v", "class"], *rows])))
    return path, read_table(path, **options)


CATEGORIES = {"categorical": ["v"]}


@pytest.mark.parametrize("nullable", [{}, {"dtype_backend": "numpy_nullable"}])
@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["", "x"], {}),
        (["", "1"], {}),
        (["", "x", "?"], {}),
        (["TRUE", "FALSE", ""], {}),
        (["none", " Aa", "AA ", "?", ""], {"spellings": "keep"}),
        (["01", "02"], CATEGORIES),
        (["01", "02", "10", ""], CATEGORIES),
        (["0.50", "1e3", "+2"], CATEGORIES),
        (["1.5", "?", "2", "n/a", "-"], {}),
        (["12%", "7.5%"], {}),
        (["$3", "$4.50", ""], {}),
        (["3", "-999", "4", "-999.0"], {"layout": Layout(missing=["-999"])}),
        (["3", "0", "4"], {"layout": Layout(missing=["v=0"])}),
        (["3", "9", "4"], {"layout": Layout(missing=["v=9"]), **CATEGORIES}),
    ],
)
def test_the_same_features(tmp_path, cells, options, nullable):
    path, data = table_with(cells, tmp_path, **options)
    assert_array_equal(data.encoder.encode(pd.read_csv(path, **nullable)), data.X)
    assert_array_equal(data.encoder.encode(read_new_rows(path, data.encoder).frame), data.X)


@pytest.mark.parametrize("cells", [["None", "Severe"], ["EU", "NA", ""], ["1.1", "1.10", "2"]])
def test_categories_that_pandas_confuses_are_refused(tmp_path, cells):
    path, data = table_with(cells, tmp_path, **CATEGORIES, spellings="keep")
    with pytest.raises(ValueError, match="'v'"):
        data.encoder.encode(pd.read_csv(path))
    as_written = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert_array_equal(data.encoder.encode(as_written), data.X)


def test_decimal_commas_left_as_text_are_refused(tmp_path):
    path, data = table_with(["1,5", "1.200"], tmp_path, ";", layout=Layout(decimal=","))
    with pytest.raises(ValueError, match="'v' holds text"):
        data.encoder.encode(pd.read_csv(path, sep=";"))
    right = pd.read_csv(path, sep=";", decimal=",", thousands=".")
    assert_array_equal(data.encoder.encode(right).v, np.tile([1.5, 1200], 15))


def test_a_needed_column_must_have_a_name_of_its_own(tmp_path):
    path, data = table_with(["1.5", "2.5", "4"], tmp_path)
    frame = pd.read_csv(path)
    assert_array_equal(data.encoder.encode(frame[["class", "v", "class", "x"]]), data.X)
    with pytest.raises(ValueError, match="more than one column named 'v'"):
        data.encoder.encode(frame[["v", "x", "v"]])
