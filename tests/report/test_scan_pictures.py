from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import manyfit as mf
from manyfit.report import plot_generalisation, plot_time_course, write_report

Y = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 3, 8))
X[:, :, 3:5] += 2 * Y[:, None, None]
TIMES = np.arange(8) / 10


@pytest.mark.parametrize("across", [False, True])
def test_a_time_course_shades_the_significant_span(across):
    found = mf.scan(mf.LinearDiscriminant(), X, Y, permutations=99, across=across)
    ax = plot_time_course(found, TIMES, level=0.01, ax=Figure().subplots())
    (span,) = ax.patches
    assert (span.get_x(), span.get_width()) == pytest.approx((0.25, 0.2))
    expected = np.diagonal(found.error) if across else found.error
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), expected)
    with pytest.raises(ValueError, match="8 rising numbers"):
        plot_time_course(found, TIMES[1:])


def test_the_matrix_outlines_its_significant_cells():
    found = mf.scan(mf.LinearDiscriminant(), X, Y, permutations=99, across=True)
    p_adjusted = np.ones((8, 8))
    p_adjusted[3:5, 3:5] = found.p_adjusted[3:5, 3:5]
    found = replace(found, p_adjusted=p_adjusted)
    mesh, outline = plot_generalisation(found, level=0.01, ax=Figure().subplots()).collections
    np.testing.assert_array_equal(mesh.get_array(), found.error)
    assert len(outline.get_segments()) == 8
    assert np.unique(outline.get_segments()).tolist() == [2.5, 3.5, 4.5]
    with pytest.raises(ValueError, match="across=True"):
        plot_generalisation(mf.scan(mf.LinearDiscriminant(), X, Y, permutations=0))


def test_a_scan_has_no_report(tmp_path):
    found = mf.scan(mf.LinearDiscriminant(), X, Y, permutations=0)
    with pytest.raises(TypeError, match="evaluate, validate or compare, not a Scan"):
        write_report(found, tmp_path / "scan.html")
