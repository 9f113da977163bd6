"""`manyfit validate`, and the measures, positive class and threshold of the other commands."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import manyfit as mf


@pytest.fixture
def new(manyfit, plants):
    """A model of every other plant in m, and the rest in new.csv."""
    plants[::2].to_csv("old.csv", index=False)
    plants[1::2].to_csv("new.csv", index=False)
    assert manyfit("fit old.csv --target health --ignore farm -o m").status == 0
    return plants[1::2].copy()


def estimates(table):
    return pd.DataFrame(table).set_index("measure")[["estimate", "low", "high"]]


def test_it_gives_what_python_gives(manyfit, new):
    found = manyfit("validate m new.csv --positive sick --threshold 0.3 --groups farm --json").json
    table = estimates(found["table"])
    wanted = mf.validate(
        mf.load("m"), new, new["Health"], list(table.index), new["farm"], "sick", threshold=0.3
    )
    pd.testing.assert_frame_equal(table, wanted.table)
    assert {"error", "auc", "calibration_slope", "ppv"} <= set(table.index)
    assert (found["target"], found["rows"], found["method"]) == ("Health", 30, wanted.method)


def test_the_text_and_the_report_say_that_nothing_is_refitted(manyfit, new):
    printed = manyfit("validate m new.csv --measure AUC,f1 --report r.html")
    auc = mf.validate(mf.load("m"), new, new["Health"], "auc").error
    assert f"AUC {auc:.3f}" in printed.words
    assert "Positive well" in printed.words
    assert "Nothing was refitted" in printed.words
    assert "nothing was refitted" in Path("r.html").read_text()


def test_spellings_gaps_and_repeated_subjects(manyfit, new):
    plain = manyfit("validate m new.csv --json").json
    twice = pd.concat(
        [new, new.assign(Health=new["Health"].str.upper()), new[:1].assign(Health="")]
    )
    twice.to_csv("twice.csv", index=False)
    found = manyfit("validate m twice.csv --json").json
    assert (found["rows"], found["groups"], found["error"]) == (60, "id", plain["error"])
    assert "left out 1 row with no Health: line 62" in found["notes"]
    assert manyfit("validate m twice.csv --ignore id --json").json["groups"] is None


def test_a_regressor_that_was_fitted_in_python(manyfit, plants):
    rows = plants[["leaves", "height"]].dropna()
    model = mf.NeuralRegressor(2, random_state=0).fit(rows[["leaves"]], rows["height"])
    mf.save(model, "m")
    found = estimates(manyfit("validate m plants.csv -t height --json").json["table"])
    assert found.loc["r2", "estimate"] == pytest.approx(
        model.score(rows[["leaves"]], rows["height"])
    )
    assert "RMSE" in manyfit("validate m plants.csv -t height --report r.html").words


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda t: t.replace({"sick": "dead"}),
            "",
            "'dead' (first on line 20), which the model never",
        ),
        (lambda t: t.replace({"well": "fine"}), "", "'fine' (first on line 2), which the model"),
        (lambda t: t.assign(Health="well"), "", "only one class, 'well'"),
        (lambda t: t.drop(columns="Health"), "", "name the column of true values with --target"),
        (lambda t: t.drop(columns="soil"), "", "the model needs the column 'soil'"),
        (lambda t: t, "--target height", "one of the model's inputs"),
        (lambda t: t, "--measure r2", "unknown measure 'r2'"),
        (lambda t: t, "--positive ill", "--positive names 'ill', but the classes are sick, well"),
        (lambda t: t, "--threshold 30", "--threshold must be a number from 0 to 1"),
        (lambda t: t, "--report bad.csv", "would overwrite"),
    ],
)
def test_bad_input_gets_one_message(manyfit, new, change, options, message):
    change(new).to_csv("bad.csv", index=False)
    printed = manyfit(f"validate m bad.csv {options}")
    assert (printed.status, printed.out) == (1, "")
    assert message in printed.err


def test_predict_takes_a_threshold(manyfit, new):
    printed = manyfit("predict m new.csv --positive sick --threshold 0.05")
    answers = pd.read_csv(io.StringIO(printed.out))
    assert (answers["predicted"] == np.where(answers["p_sick"] >= 0.05, "sick", "well")).all()
    assert answers["p_sick"].between(0.05, 0.5).any()


def test_compare_takes_several_measures_and_names_the_contenders(manyfit):
    line = (
        "compare iris -m lda,knn,majority --replicates 20 --repeats 2 --measure error,sensitivity"
    )
    assert "needs --positive, one of setosa" in manyfit(line).err
    line += " --positive virginica --threshold 0.9"
    found = manyfit(f"{line} --json").json
    assert found["contenders"] == [
        name for name, each in found["models"].items() if each["difference_interval"][0] <= 0
    ]
    assert "majority" not in found["contenders"]
    assert found["selected"]["error"] >= found["models"][found["best"]]["error"]
    row = found["models"]["lda"]["table"][1]
    assert row["estimate"] == pytest.approx(found["models"]["lda"]["confusion"][2][2] / 50)
    assert row["estimate"] < 0.9
    assert "optimism_corrected" in row
    assert f"{row['estimate']:.1%} ({row['low']:.1%} to" in manyfit(line).words
