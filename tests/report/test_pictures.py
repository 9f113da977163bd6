"""Each picture draws the numbers of its result."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import manyfit as mf
from manyfit import report
from support import three_classes

X, CODES = three_classes()
X = pd.DataFrame(X, columns=["$a_{$", "b", "c"])
Y = np.array(["$\\bad{$", "_hidden", "<b>"])[CODES]
MODELS = {
    "$x^$": mf.LinearDiscriminant(),
    "_qda": mf.QuadraticDiscriminant(),
    "broken": mf.QuadraticDiscriminant(shrinkage=7),
}


@pytest.fixture(scope="module")
def comparison():
    return mf.compare(MODELS, X, Y, mf.Bootstrap(60), posteriors=True)


@pytest.fixture(scope="module")
def network():
    return mf.NeuralClassifier(4, validation=0.2, elimination=0.003, random_state=0).fit(X, Y)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="svg")  # fails if a label is read as mathematics


def texts(artists):
    return [artist.get_text().strip().replace("\\$", "$") for artist in artists]


def test_errors(comparison, ax):
    assert report.plot_errors(comparison, ax=ax) is ax
    assert texts(ax.get_yticklabels()) == comparison.ranking[:2]
    assert_allclose(ax.lines[0].get_xdata(), comparison[comparison.best].interval)


def test_differences(comparison, ax):
    report.plot_differences(comparison, ax=ax)
    gap = comparison.difference(comparison.ranking[1], comparison.best)
    assert_allclose(ax.lines[1].get_xdata(), [gap.low, gap.high])


def test_distributions(comparison, ax):
    assert len(report.plot_distributions(comparison, ax=ax).patches) == 2


def test_confusion(comparison, ax):
    report.plot_confusion(comparison["_qda"], ax=ax)
    drawn = np.array(texts(ax.texts), float).reshape(3, 3)
    assert_allclose(drawn, comparison["_qda"].confusion, atol=0.051)


def test_roc(comparison, ax):
    report.plot_roc(comparison, "<b>", ax=ax)
    across, up = ax.lines[1].get_data()
    assert np.trapezoid(up, across) == pytest.approx(comparison[comparison.best].roc("<b>").area)


def test_costs(comparison, ax):
    report.plot_costs(comparison, Y[0], ax=ax)
    expected = comparison[comparison.best].cost_sweep(positive=Y[0]).cost
    assert_allclose(ax.lines[0].get_ydata(), expected)
    assert texts(ax.get_legend().get_texts()) == comparison.ranking[:2]


def test_curves_need_posteriors():
    with pytest.raises(ValueError, match="posteriors=True"):
        report.plot_roc(mf.evaluate(mf.LinearDiscriminant(), X, Y))


def test_variates(ax):
    report.plot_variates(X, Y, ax=ax)
    expected = mf.LinearDiscriminant().fit(X, Y).transform(X[CODES == 0])
    assert_allclose(ax.collections[0].get_offsets(), expected)


def test_one_variate_is_a_histogram(ax):
    report.plot_variates(X[:40], Y[:40], ax=ax)
    assert [patch.get_data().values.sum() for patch in ax.patches] == [20, 20]


def test_training(network, ax):
    report.plot_training(network, ax=ax)
    assert_allclose(ax.lines[1].get_ydata(), network.curves_["validation"])


def test_error_histogram(network, ax):
    report.plot_error_histogram(network, X, Y, ax=ax)
    assert sum(bar.get_height() for bar in ax.patches) == 60 * 3


def test_network_shows_only_what_survived(network, ax):
    report.plot_network(network, ax=ax)
    links = [len(layer.get_segments()) for layer in ax.collections[:2]]
    assert links == [np.count_nonzero(weights) for weights in network.coefs_]
    assert 0 < sum(links) < 24


def test_report_is_one_file_and_survives_saving(comparison, tmp_path):
    mf.save(comparison, tmp_path / "saved")
    report.write_report(comparison, tmp_path / "a.html")
    report.write_report(mf.load(tmp_path / "saved"), tmp_path / "b.html")
    page = (tmp_path / "a.html").read_text()
    assert page == (tmp_path / "b.html").read_text()
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 8
    assert "<b>" not in page
    assert "broken could not be evaluated" in page


def test_report_of_one_regressor(tmp_path):
    report.write_report(mf.evaluate(LinearRegression(), X, CODES, mf.KFold(3, 2)), tmp_path / "r")
    assert "Squared error by 2 x 3-fold" in (tmp_path / "r").read_text()


@pytest.mark.parametrize("draw", [report.plot_training, report.plot_network])
@pytest.mark.parametrize("model", [mf.NeuralClassifier(), mf.LinearDiscriminant().fit(X, Y)])
def test_a_network_s_pictures_need_a_fitted_network(draw, model):
    with pytest.raises(ValueError, match="needs a fitted NeuralClassifier"):
        draw(model)


def test_one_result_has_no_differences(comparison):
    with pytest.raises(ValueError, match="differences need two models"):
        report.plot_differences(comparison["_qda"])
