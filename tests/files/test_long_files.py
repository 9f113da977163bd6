"""What only shows far down a file must be read as it would be at the top."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from manyfit.files import read_table

VALUES = np.random.default_rng(0).normal(size=2500).round(3)


def table_with(cells, folder):
    texts = [cells.get(row, value) for row, value in enumerate(VALUES)]
    rows = (
        f"{-value},{text},{'ab'[i % 2]}"
        for i, (value, text) in enumerate(zip(VALUES, texts, strict=True))
    )
    (folder / "long.csv").write_text("\n".join(["u,v,class", *rows]))
    return read_table(folder / "long.csv")


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "NaN", "Null", "-", "."])
def test_long_runs_of_missing_cells(marker, tmp_path):
    gone = [*range(1100), 2499]
    found = table_with(dict.fromkeys(gone, marker), tmp_path)
    assert_array_equal(found.X["u"], -VALUES)
    assert_array_equal(found.X["v"], np.where(np.isin(np.arange(2500), gone), np.nan, VALUES))


def test_a_late_stray_word_is_named_with_its_line(tmp_path):
    with pytest.raises(ValueError, match="line 2402 has 'oops'"):
        table_with({2400: "oops"}, tmp_path)
