"""Each study at a reduced size: offline, and on the folder of tables beside the checkout."""

import subprocess
import sys

import pandas as pd
import pytest

import manyfit as mf
from support import reference, shared_path


def study(name, data=None, effort=0.03, seed=0):
    return mf.run_study(name, data, seed, effort=effort)


def tables(findings):
    return list(findings.tables.values())


def test_wine_puts_the_papers_figures_beside_ours():
    errors, record, test_rows = tables(study("wine", effort=0.06))
    assert errors.paper["LM-10", "test"] == 0.0126
    assert errors.inside["LM-10"].all()
    assert record["best of the four"].sum() == pytest.approx(1)
    assert record["median epochs"]["LM-10"] < record["median epochs"]["SCG-10"]
    assert (test_rows.error < 0.2).all()


def test_costs_offline_is_a_labelled_simulation_in_which_the_two_rules_are_one():
    findings = study("costs")
    _, costs, rules = tables(findings)
    assert findings.data[-1].startswith("Simulated")
    assert not costs["rules differ on"].any()
    assert costs["MZ missed"].is_monotonic_decreasing
    assert costs["DZ missed"].is_monotonic_increasing
    assert rules.clean.idxmin() == ("simulated", "uniform covariance")


def test_costs_on_the_twins_matches_r():
    findings = study("costs", shared_path("data"))
    tests, costs, _ = tables(findings)
    assert sum(line.startswith("Stand-in") for line in findings.data) == 2
    for sex in ("female", "male"):
        expected = reference(f"twins_{sex}_diff")["hotelling"][0]["p_value"]
        assert tests.p[sex] == pytest.approx(expected)
        assert costs["MZ missed"][sex].is_monotonic_decreasing
    assert not costs["rules differ on"].any()


def test_hybrid_uses_what_is_at_hand_and_names_what_it_skips(tmp_path):
    X = pd.DataFrame({"a": [1.5, None, 0.3, 4.0, 2.2] * 8, "b": list("uvvuu") * 8})
    X.assign(**{"class": list("+-") * 20}).to_csv(tmp_path / "credit.csv", index=False)
    findings = study("hybrid", tmp_path)
    errors, schemes = tables(findings)
    assert errors.index.unique("table").tolist() == ["credit", "iris", "Ripley"]
    assert findings.data[-1].endswith("pima.csv, glass.csv, golub.csv.gz.")
    assert any(line.startswith("Simulated") for line in findings.data)
    assert errors.error.notna().all()
    assert errors.error["Ripley", "hybrid"] < errors.high["Ripley", "LDA"] < 0.25
    assert schemes.index.get_level_values("table").tolist() == ["iris"] * 3


def test_dominance_is_found_only_where_it_was_planted():
    roles = tables(study("dominance", effort=0.1))[0].role
    assert roles.index[roles == "dominant"].tolist() == [("another rule and more rows", "set 2")]
    assert roles["the same rule"].tolist() == ["neutral", "neutral"]


def test_varieties_offline_is_repeatable():
    findings = study("varieties", seed=5)
    assert str(findings) == str(study("varieties", seed=5))
    assert "seed 5" in str(findings)
    assert (tables(findings)[1].decision == "accept").all()
    assert tables(findings)[3].ours.tolist() == ["1000000", "0111111", "1000000"]


def test_varieties_keeps_paired_plots_together():
    errors, accepted, *_ = tables(study("varieties", shared_path("data"), effort=0.2))
    assert (accepted.decision["wheat"] == "accept").all()
    assert (errors.low["cowpea"] < 0.5).all()  # split pairs would be clearly worse than chance


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(ValueError, match="unknown study 'beer'; choose one of 'wine'"):
        study("beer")
    with pytest.raises(FileNotFoundError, match="is not a folder"):
        study("wine", tmp_path / "absent")
    (tmp_path / "twins_male_diff.csv").write_text("a,class\n1.5,x\n2.5,y\n0.2,x\n4.1,y\n")
    with pytest.raises(ValueError, match="must be 'monozygotic' and 'dizygotic'"):
        study("costs", tmp_path)


def test_listing_the_studies_imports_nothing_heavy():
    code = "import sys, manyfit.studies; assert not {'numpy', 'sklearn'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
