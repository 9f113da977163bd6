"""The pictures of one model's predictions, and the page's agreement with its verdict."""

import html
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import manyfit as mf
from manyfit import report
from manyfit.files import read_table
from support import two_classes

NOISE, y = two_classes(120, 3)
X = pd.DataFrame(NOISE + np.outer(y, [0.2, 2, 0]), columns=["$a_{$", "b", "<c>"])
LDA = mf.LinearDiscriminant()
MODELS = {"a model with a very long name": LDA, "qda": mf.QuadraticDiscriminant()}
MODELS["timid"] = mf.LinearDiscriminant([1000, 1])


@pytest.fixture(scope="module")
def comparison():
    return mf.compare(MODELS, X, y, mf.KFold(5, 2), measure=["error", "auc"], posteriors=True)


@pytest.fixture
def ax():
    figure = FigureCanvasAgg(Figure((5.6, 3), layout="constrained")).figure
    yield figure.subplots()
    figure.canvas.draw()  # fails if a label is read as mathematics


def test_calibration(comparison, ax):
    curve = comparison[comparison.best].calibration(0)
    assert_allclose(
        report.plot_calibration(comparison, 0, ax=ax).lines[0].get_xydata(), curve.iloc[:, :2]
    )
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (curve["low"].min(), curve["high"].max())


def test_decisions(comparison, ax):
    curve = comparison[comparison.best].net_benefit()
    report.plot_decisions(comparison, ax=ax)
    assert_allclose(ax.lines[0].get_xydata(), curve["net_benefit"].reset_index())
    assert_allclose(ax.lines[3].get_ydata(), curve["treat_all"])


def test_instability(ax):
    found = mf.stability(LDA, X, y, 10)
    across, up = report.plot_instability(found, ax=ax).collections[0].get_offsets().T
    assert np.mean(abs(up - across)) == pytest.approx(found.table["mape"].mean())


def test_importance(ax):
    found = mf.importance(LDA, X, y, mf.KFold(5, 1), "auc")
    report.plot_importance(found, ax=ax)
    assert (ax.get_yticklabels()[0].get_text(), ax.get_xlabel()) == ("b", "fall in AUC")
    assert_allclose(ax.lines[1].get_xdata(), found.loc["b", ["low", "high"]])


def test_the_pictures_agree_with_the_verdict(comparison, ax):
    report.plot_errors(comparison, ax=ax)
    is_solid = [line.get_alpha() == 1 for line in ax.lines[:6:2]]
    assert is_solid == [name in comparison.contenders for name in comparison.ranking]
    assert not all(is_solid)
    assert_allclose(ax.lines[6].get_xdata(), comparison.selected.interval)


@pytest.mark.parametrize("span", [0.004, 0.035, 0.2, 80])
def test_ticks_beside_long_names_are_not_overprinted(comparison, ax, span):
    report.plot_distributions(comparison, ax=ax).set_xlim(-span, span)
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) > 2
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


def test_the_page_leads_with_the_verdict_and_names_its_methods(comparison, tmp_path):
    X.assign(label=y).to_csv(tmp_path / "t.csv", index=False)
    data = read_table(tmp_path / "t.csv", numeric=list(X))
    report.write_report(comparison, tmp_path / "r", data=data, models=MODELS, n_jobs=1)
    page = (tmp_path / "r").read_text()
    assert "<c>" not in page
    in_order = [comparison.verdict, "Calibration of", "The AUC above can differ", "Decision curve"]
    in_order += ["Instability of", "Loss without each column", comparison[comparison.best].method]
    places = [html.unescape(page).index(text) for text in [*in_order, comparison.method]]
    assert places == sorted(places)


def test_a_regressor_has_calibration_instability_and_importance(tmp_path):
    X.to_csv(tmp_path / "t.csv", index=False)
    data, model = (
        read_table(tmp_path / "t.csv", "b", numeric_target=True),
        mf.LinearRegressor(0.1, 1),
    )
    result = mf.compare({"lasso": model}, data.X, data.y, measure=["rmse", "r2"], posteriors=True)
    report.write_report(result, tmp_path / "r", data=data, models={"lasso": model}, n_jobs=1)
    page = (tmp_path / "r").read_text()
    titles = ["Calibration of lasso", "Instability of", "Loss without", "Selected columns", "R²"]
    assert all(title in page for title in titles)
    assert "left out" not in page
