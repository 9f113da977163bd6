from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from manyfit_kernels import available_backends


def test_info(manyfit):
    backends = manyfit("info --json").json["backends"]
    assert [name for name in backends if backends[name]["available"]] == available_backends()
    assert "numpy" in manyfit("info").out


@pytest.mark.skipif("c" not in available_backends(), reason="needs the C library")
def test_config(manyfit):
    [include] = manyfit("config --cflags --json").json["cflags"]
    assert Path(include.removeprefix("-I"), "manyfit.h").exists()
    assert "-lmanyfit" not in manyfit("config --cflags").out
    assert manyfit("config --cflags --libs").out == manyfit("config").out


def two_sets(target):
    """Alike in their columns, but the large set follows one column and the small one another."""
    rng = np.random.default_rng(0)
    sets = {}
    for name, rows, column in (("large", 240, "a"), ("small", 40, "b")):
        table = pd.DataFrame({"n": np.arange(rows), "a": rng.normal(size=rows)})
        table = table.assign(b=rng.normal(size=rows), site=rng.choice([name, "both"], rows))
        sets[name] = table.assign(target=target(table[column]))
    return sets


def test_dominance_of_files_and_of_one_table(manyfit):
    sets = two_sets(lambda values: np.where(values > 0, "high", "low"))
    sets["large"].to_csv("large.csv", index=False)
    sets["small"].iloc[:, ::-1].to_csv("small.csv", index=False, sep=";", decimal=",")
    pd.concat(sets, names=["set"]).reset_index("set").to_csv("both.csv", index=False)
    options = "--model lda --repeats 20"
    apart = manyfit(f"dominance large.csv small.csv {options} --json").json
    assert [row["role"] for row in apart["table"]] == ["dominant", "recessive"]
    together = manyfit(f"dominance both.csv --by set --ignore n {options} --json").json
    assert together["scores"] == apart["scores"]
    assert "Seed" in manyfit(f"dominance large.csv small.csv {options} --report r.html").out
    assert Path("r.html").read_text().count("<img") == 1


def test_dominance_of_a_numeric_target(manyfit):
    for name, table in two_sets(lambda values: 10 * values).items():
        table.to_csv(f"{name}.csv", index=False)
    line = "dominance large.csv small.csv --ignore site --repeats 3 --json"
    assert manyfit(line).json["measure"] == "R squared"
    assert manyfit(f"{line} --kind rank --model net:hidden=2").json["measure"] == "rank correlation"


def test_study(manyfit):
    assert list(manyfit("study --json").json) == [
        "wine",
        "costs",
        "hybrid",
        "dominance",
        "varieties",
    ]
    findings = manyfit("study costs --effort 0.05 --seed 2 --json").json
    text = manyfit("study costs --effort 0.05 --seed 2").words
    assert findings["seed"] == 2
    assert findings["tables"]
    assert all(part in text for part in [*findings["tables"], *findings["notes"]])
    assert "unknown study" in manyfit("study beer").err


def test_dominance_of_files_that_spell_a_class_differently(manyfit):
    sets = two_sets(lambda values: np.where(values > 0, "high", "low"))
    for name, table in sets.items():
        table.to_csv(f"{name}.csv", index=False)
    line = "dominance large.csv small.csv --model lda --repeats 3 --json"
    alike = manyfit(line).json["scores"]
    sets["small"].replace("high", "High").to_csv("small.csv", index=False)
    assert "--spellings merge" in manyfit(line).err
    assert manyfit(f"{line} --spellings merge").json["scores"] == alike


def test_dominance_keeps_repeated_subjects_together(manyfit):
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(100), 4)
    traits = rng.normal(size=(100, 2))[subject] + 0.01 * rng.normal(size=(400, 2))
    frame = pd.DataFrame(traits, columns=["a", "b"]).assign(patient_id=subject + 1000)
    frame["class"] = np.array(["x", "y"])[subject % 2]
    frame.assign(site=np.where(subject < 50, "north", "south")).to_csv("both.csv", index=False)
    frame[:200].to_csv("north.csv", index=False)
    frame[200:].to_csv("south.csv", index=False)
    frame[0::4].to_csv("first.csv", index=False)
    frame[1::4].to_csv("second.csv", index=False)
    visits = manyfit("dominance first.csv second.csv -m knn:k=1 --json").json
    assert max(abs(row["drop"]) for row in visits["table"]) < 0.05  # -0.35 if visits leak
    for tables in ("both.csv --by site", "north.csv south.csv"):
        assert (
            "Not learned, even by a model trained on that set alone"
            in manyfit(f"dominance {tables} -m knn:k=1").out
        )
    leaky = manyfit("dominance both.csv --by site --ignore patient_id -m knn:k=1")
    assert "Not learned" not in leaky.out


def two_visits(first, second):
    """The same 100 subjects in two files, with these further columns. No model can learn them."""
    rng = np.random.default_rng(0)
    traits, labels = rng.normal(size=(100, 2)), rng.choice(["x", "y"], 100)
    for name, extra in {"first": first, "second": second}.items():
        frame = pd.DataFrame(traits + 0.01 * rng.normal(size=(100, 2)), columns=["a", "b"])
        frame.assign(**extra, label=labels).to_csv(f"{name}.csv", index=False)
    return "dominance first.csv second.csv -m knn:k=1 --json"


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [("mrn", "P{}", "P{}"), ("id", "{}", "{}.0"), ("id", "P{}", "p{}"), ("id", "{:04}", "{}")],
)
def test_dominance_knows_a_subject_however_each_file_writes_it(manyfit, column, first, second):
    line = two_visits(*({column: list(map(form.format, range(100)))} for form in (first, second)))
    found = manyfit(line).json
    assert max(abs(row["drop"]) for row in found["table"]) < 0.05
    assert f"{column!r} has values that are in another table too" in found["audit"][0]["notes"][0]


def test_dominance_asks_which_of_two_identifiers_names_the_subject(manyfit):
    rows = np.arange(100)
    line = two_visits({"id": rows, "patient": rows}, {"id": rows[::-1], "patient": rows})
    assert "both 'id' and 'patient' are identifiers that repeat" in manyfit(line).err
    assert max(abs(row["drop"]) for row in manyfit(f"{line} --groups patient").json["table"]) < 0.05


def test_dominance_does_not_group_by_a_code_with_few_values(manyfit):
    batches = {"batch_id": np.arange(100) % 2}
    assert manyfit(two_visits(batches, batches)).json["audit"][0]["notes"] == []
