import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import manyfit as mf
from manyfit.cli.models import CLASSIFIERS

FIT = "fit plants.csv --target health --output model.mf"


def rows_of(printed):
    assert printed.status == 0, printed.err
    return pd.read_csv(io.StringIO(printed.out), dtype={"id": str})


def test_posteriors_equal_those_of_the_same_steps_in_scikit_learn(manyfit, plants):
    printed = manyfit(f"{FIT} --ignore farm --model lda:ddof=0")
    assert "Class means" in printed.out
    assert "Seed" in printed.out
    rows = rows_of(manyfit("predict model.mf plants.csv"))
    X = pd.get_dummies(plants[["height", "leaves", "soil"]], drop_first=True, dtype=float)
    X.loc[7, ["soil_loam", "soil_sand"]] = np.nan
    X = X.fillna(X.mean())
    reference = LinearDiscriminantAnalysis(solver="lsqr").fit(X, plants.Health)
    assert list(rows) == ["id", "farm", "Health", "predicted", "p_sick", "p_well"]
    assert_array_equal(rows.id, plants.id)
    assert_array_equal(rows.predicted, reference.predict(X))
    assert_allclose(rows[["p_sick", "p_well"]], reference.predict_proba(X), atol=1e-10)
    assert_array_equal(mf.load("model.mf").predict(plants), rows.predicted)


@pytest.mark.parametrize("name", [name for name, choice in CLASSIFIERS.items() if choice.estimator])
def test_every_model_predicts_as_it_did_before_saving(manyfit, plants, name):
    fitted = manyfit(f"{FIT} --ignore farm,soil --model {name} --json").json
    answers = manyfit("predict model.mf plants.csv --json").json["predicted"]
    for row in fitted["tables"]["Predicted classes of the training rows"]:
        mine = np.array(answers)[plants.Health == row.pop("truth")]
        assert row == {answer: int((mine == answer).sum()) for answer in row}


def test_columns_in_another_order_and_form(manyfit, plants):
    manyfit(FIT)
    other = plants.iloc[::-1, ::-1].rename(columns=str.upper)
    other.to_csv("other.csv", sep=";", decimal=",", index=False)
    expected = rows_of(manyfit("predict model.mf plants.csv")).p_sick[::-1]
    assert_allclose(rows_of(manyfit("predict model.mf other.csv")).p_sick, expected)


def test_unseen_missing_and_formula_cells(manyfit, plants):
    manyfit(FIT)
    Path("new.csv").write_text(
        "id,height,leaves,soil,farm,predicted\n=2+2,3,,peat,A,x\n,,,,,\nb,,,,,\nc,0,NA,clay,B,y\n"
    )
    printed = manyfit("predict model.mf new.csv")
    rows = rows_of(printed)
    assert rows.id.tolist() == ["'=2+2", "b", "c"]
    assert rows.predicted.tolist() == ["sick", "well", "well"]
    assert "predicted (input)" in rows
    assert "'peat'" in printed.err
    assert "line 3 is empty or was skipped" in printed.err


def test_rejected_rows_keep_their_place(manyfit, plants):
    manyfit(f"{FIT} --reject 0.9")
    rows = rows_of(manyfit("predict model.mf plants.csv"))
    assert 0 < rows.predicted.isna().sum() < 60
    assert_array_equal(rows.predicted.isna(), rows[["p_sick", "p_well"]].max(axis=1) < 0.9)


@pytest.mark.parametrize("cost", ["sick=4", "sick:well=4", "4:1", "well=1,sick=4"])
def test_ways_to_give_a_cost(manyfit, plants, cost):
    assert "saying well for a true sick costs 4" in manyfit(f"{FIT} --cost {cost}").out
    assert mf.load("model.mf")[-1].costs.tolist() == [[0, 4], [1, 0]]


@pytest.mark.parametrize("labels", [(0, 1), ("01", "02"), (-1, "x")])
def test_costs_reach_the_svm_when_classes_are_numbered(manyfit, plants, labels):
    line = "compare plants.csv -t health --models svm --repeats 1 --replicates 0 --json --cost"
    expected = manyfit(f"{line} sick=9").json["models"]["svm"]
    numbered = plants.Health.map({"sick": labels[0], "well": labels[1]})
    plants.assign(Health=numbered).to_csv("plants.csv", index=False)
    found = manyfit(f"{line}={labels[0]}=9").json["models"]["svm"]
    assert found["confusion"] == expected["confusion"]


def test_a_saved_model_remembers_its_columns_missing_marks(manyfit, plants):
    manyfit(f"{FIT} --missing leaves=3")
    printed = manyfit("predict model.mf plants.csv")
    assert f"leaves ({(plants.leaves == 3).sum()} cells)" in printed.err
    assert_allclose(mf.load("model.mf").predict_proba(plants)[:, 0], rows_of(printed).p_sick)


@pytest.mark.parametrize(("name", "option"), [("patient_id", ""), ("who", "--groups who")])
def test_a_model_is_tuned_with_the_files_groups(manyfit, name, option):
    rng, subject = np.random.default_rng(0), np.arange(500) // 5
    X = rng.normal(size=(100, 3))[subject] + 0.7 * (subject % 2)[:, None]
    X = pd.DataFrame(X + 0.05 * rng.normal(size=X.shape), columns=list("abc")).round(4)
    X.assign(**{name: subject, "class": subject % 2}).to_csv("t.csv", index=False)
    assert manyfit(f"fit t.csv -m knn -o grouped {option}").status == 0
    assert manyfit(f"fit t.csv -m knn -o leaky --ignore {name}").status == 0
    expected = mf.NeighborsClassifier().fit(X, subject % 2, groups=subject).k_
    assert mf.load("grouped")[-1].k_ == expected > mf.load("leaky")[-1].k_


def test_model_saved_from_python(manyfit):
    X, y = load_iris(return_X_y=True, as_frame=True)
    model = mf.QuadraticDiscriminant().fit(X, y)
    mf.save(model, "iris.mf")
    assert manyfit("predict iris.mf iris --json").json["predicted"] == model.predict(X).tolist()


@pytest.mark.parametrize(
    "line",
    [
        "fit plants.csv -t health -o ./plants.csv",
        "fit plants.csv -t health -o link.csv",
        "predict model.mf plants.csv -o link.csv",
        "predict model.mf plants.csv -o model.mf",
        "compare plants.csv -t health --report plants.csv",
        "compare plants.csv -t health --checkpoint link.csv",
        "dominance plants.csv --by farm -t health --report plants.csv",
    ],
)
def test_inputs_are_never_overwritten(manyfit, plants, line):
    manyfit(FIT)
    Path("link.csv").symlink_to("plants.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    printed = manyfit(line)
    assert printed.status == 1
    assert "would overwrite" in printed.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_failed_prediction_leaves_the_old_output(manyfit, plants):
    manyfit(FIT)
    assert manyfit("predict model.mf plants.csv -o out.csv").status == 0
    before = Path("out.csv").read_bytes()
    plants.assign(leaves=[*plants.leaves[:-1], "many"]).to_csv("bad.csv", index=False)
    assert "line 61 has 'many'" in manyfit("predict model.mf bad.csv -o out.csv").err
    assert Path("out.csv").read_bytes() == before


def test_costs_are_never_dropped_or_given_to_another_class(manyfit):
    both = manyfit("fit iris -o m --cost setosa=7 --cost 1:2:3").words
    assert "setosa costs 7" in both
    assert "virginica costs 3" in both
    pd.DataFrame({"x": [0.1, 0.4, 0.3, 0.9], "class": [2, 2, 10, 10]}).to_csv("t.csv", index=False)
    assert "CLASS=NUMBER" in manyfit("fit t.csv -o m --cost 1:4").err


def test_the_odds_of_the_first_class_are_those_of_a_fit_with_the_order_turned(manyfit, plants):
    plants.replace({"sick": "worse"}).to_csv("turned.csv", index=False)
    line = f"{FIT} --model logistic:penalty=0 --ignore farm --json"
    asked = manyfit(f"{line} --positive sick").json["tables"]["Log odds of sick against well"]
    turned = manyfit(line.replace("plants", "turned")).json["tables"]
    pd.testing.assert_frame_equal(
        pd.DataFrame(asked), pd.DataFrame(turned["Log odds of worse against well"]), atol=1e-7
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} --positive sick", "needs --model logistic"),
        (f"{FIT} --model logistic --positive ill", "the classes are sick, well"),
        ("fit iris --output model.mf --model logistic --positive setosa", "two classes"),
    ],
)
def test_a_positive_class_that_cannot_be_used_saves_nothing(manyfit, plants, line, message):
    printed = manyfit(line)
    assert printed.status == 1
    assert message in " ".join(printed.err.split())
    assert not Path("model.mf").exists()
