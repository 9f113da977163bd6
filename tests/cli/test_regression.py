"""The commands on a numeric target, and the linear models on classes."""

import io

import numpy as np
import pandas as pd
import pytest

QUICK = "--repeats 1 --replicates 20"


@pytest.fixture
def yields(tmp_path):
    """yields.csv: a target with noise of variance 1, a category and missing cells."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"rain": rng.normal(size=80).round(3), "soil": rng.choice(["clay", "sand"], 80)}
    )
    table["tons"] = (10 + 3 * table.rain + 2 * (table.soil == "clay") + rng.normal(size=80)).round(
        2
    )
    table.loc[5, "rain"] = np.nan
    table.to_csv(tmp_path / "yields.csv", index=False)
    return table


def test_compare_ranks_regressors_and_reports(manyfit, yields, tmp_path):
    found = manyfit(f"compare yields.csv -t tons {QUICK} --json").json
    assert list(found["models"]) == ["linear", "pls", "net", "mean"]
    assert found["models"]["linear"]["error"] == pytest.approx(1, abs=0.4)
    assert found["models"]["mean"]["error"] == pytest.approx(yields.tons.var(), rel=0.05)
    assert "mean" not in found["contenders"]
    line = f"compare yields.csv -t tons -m linear,mean --measure rmse,r2 {QUICK} --report r.html"
    assert "RMSE" in manyfit(line).out
    assert "linear regression (linear)" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("model", ["", "-m linear:penalty=0", "-m pls", "-m net:hidden=2"])
def test_fit_predict_and_validate(manyfit, yields, model):
    assert "RMSE" in manyfit(f"fit yields.csv -t tons {model} -o model").out
    answers = pd.read_csv(io.StringIO(manyfit("predict model yields.csv").out))
    assert list(answers) == ["tons", "predicted"]
    rmse = np.sqrt(np.mean((answers.predicted - yields.tons) ** 2))
    assert rmse < 1.3
    assert manyfit("validate model yields.csv --json").json["error"] == pytest.approx(rmse)
    assert manyfit("predict model yields.csv --json").json["posteriors"] is None


@pytest.mark.parametrize(
    ("options", "measure"),
    [
        ("-m pls", "error"),
        ("-m pls --numeric tons", "squared_error"),
        ("-m pls,mean", "squared_error"),
    ],
)
def test_a_few_whole_numbers_are_classes_unless_numbers_are_asked_for(
    manyfit, yields, options, measure
):
    yields.assign(tons=yields.tons // 6).to_csv("grades.csv", index=False)
    assert (
        manyfit(f"compare grades.csv -t tons {options} {QUICK} --json").json["measure"] == measure
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compare yields.csv -t tons -m lda", "does not hold classes"),
        ("compare yields.csv -t tons -m lda,linear", "choose one kind"),
        ("compare yields.csv -t tons --cost 1:2", "no --cost"),
        ("compare yields.csv -t tons --measure auc", "unknown measure"),
        ("compare iris -m linear", "the target holds classes"),
        ("compare iris --numeric class", "holds text"),
        ("fit yields.csv -t tons --reject 0.5 -o model", "no --reject"),
        ("fit yields.csv -t tons -m mean -o model", "baseline"),
    ],
)
def test_a_model_or_option_of_the_other_kind_is_refused(manyfit, yields, line, message):
    printed = manyfit(line)
    assert printed.status == 1
    assert message in printed.err


@pytest.mark.parametrize(
    ("model", "shown"), [("logistic:penalty=firth", "odds_ratio"), ("pls", "vip")]
)
def test_fit_describes_a_linear_classifier(manyfit, plants, model, shown):
    assert shown in manyfit(f"fit plants.csv -t Health -m {model} -o model").out
    assert "p_sick" in manyfit("predict model plants.csv").out


def test_a_checkpoint_of_the_former_default_models_names_them(manyfit):
    line = "compare iris --repeats 1 --folds 2 --replicates 0 --checkpoint run"
    former = "--models lda,qda,net=net:activation=tanh:decay=mild"
    assert list(manyfit(f"{line} {former} --json").json["models"]) == ["lda", "qda", "net"]
    assert f"resume it with {former}" in manyfit(line).err
