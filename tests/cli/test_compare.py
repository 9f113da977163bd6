import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_wine

import manyfit as mf
from support import SHARED, shared_path

QUICK = "--repeats 2 --replicates 50"
PLANTS = f"compare plants.csv --target health {QUICK}"


def test_json_holds_the_numbers_of_the_python_interface(manyfit):
    printed = manyfit("compare wine --models lda,qda --replicates 200 --seed 3 --json").json
    X, y = load_wine(return_X_y=True)
    assert (printed["rows"], printed["seed"], list(printed["models"])) == (178, 3, ["lda", "qda"])
    for name, model in {"lda": mf.LinearDiscriminant(), "qda": mf.QuadraticDiscriminant()}.items():
        folds = mf.evaluate(model, X, y, mf.KFold(10, 10), random_state=3)
        bootstrap = mf.evaluate(model, X, y, mf.Bootstrap(200), random_state=3)
        assert printed["models"][name]["error"] == folds.error
        assert printed["models"][name]["interval"] == list(folds.interval)
        assert printed["models"][name][".632+"] == bootstrap.error


def test_text_opens_with_the_audit_and_fits_80_columns(manyfit, plants):
    printed = manyfit(f"{PLANTS} --models lda,qda,net,knn,svm,majority")
    assert (printed.status, printed.err) == (0, "")
    assert printed.out.startswith("Table     plants.csv: 60 rows")
    assert max(map(len, printed.out.splitlines())) <= 80
    for expected in (
        "id (an identifier)",
        "height (2 cells)",
        "Seed 0",
        "better than",
        ".632+",
    ):
        assert expected in printed.words
    assert re.search(r"^majority +40\.0% ", printed.out, re.MULTILINE)


def test_failing_models_lose_nothing_else(manyfit, plants):
    models = manyfit(f"{PLANTS} --models net:hidden=0,lda,qda:shrinkage=0 --json").json["models"]
    assert models["lda"] == manyfit(f"{PLANTS} --models lda --json").json["models"]["lda"]
    assert models["net:hidden=0"]["error"] is None
    assert "hidden" in models["net:hidden=0"]["failure"]
    assert "could not be evaluated" in manyfit(f"{PLANTS} --models lda,net:hidden=0").words


def test_costs_and_priors_reach_the_models_and_the_measure(manyfit, plants):
    costly = manyfit(f"{PLANTS} --models majority,svm --cost sick=9 --json").json
    assert costly["measure"] == "cost"
    assert costly["models"]["majority"]["error"] == pytest.approx(0.6)  # always says sick
    plain = manyfit(f"{PLANTS} --models svm --json").json
    assert costly["models"]["svm"]["confusion"][0][0] > plain["models"]["svm"]["confusion"][0][0]
    rare = manyfit(f"{PLANTS} --models majority --priors sick=1,well=9 --json").json
    assert rare["models"]["majority"]["error"] == pytest.approx(0.1)


@pytest.mark.parametrize("measure", ["balanced-error", "log_loss", "brier", "AUC"])
def test_measures(manyfit, plants, measure):
    line = f"{PLANTS} --models lda,majority --measure {measure} --ignore farm"
    assert manyfit(f"{line} --json").json["best"] == "lda"
    assert "lda has the" in manyfit(line).out


def test_groups_stop_a_model_from_recognising_the_subject(manyfit):
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(30), 4)
    x = rng.normal(size=(30, 2))[subjects] + 0.01 * rng.normal(size=(120, 2))
    rows = [f"s{s},{a},{b},{'ny'[s % 2]}" for s, (a, b) in zip(subjects, x, strict=True)]
    Path("t.csv").write_text("\n".join(["who,a,b,class", *rows]))
    line = f"compare t.csv --models knn:k=1 {QUICK} --json"
    assert manyfit(f"{line} --ignore who").json["models"]["knn:k=1"]["error"] < 0.1
    assert manyfit(f"{line} --groups who").json["models"]["knn:k=1"]["error"] > 0.3


def test_checkpoint_is_extended_and_refused_for_another_run(manyfit):
    line = "compare iris --models qda --json --replicates"
    assert manyfit(f"{line} 100 --checkpoint run").status == 0
    extended = manyfit(f"{line} 300 --checkpoint run").json["models"]["qda"]
    direct = manyfit(f"{line} 300").json["models"]["qda"]
    assert [extended[key] for key in ("error", ".632+")] == [direct["error"], direct[".632+"]]
    assert "differs in its seed" in manyfit(f"{line} 300 --checkpoint run --seed 1").err


def test_cluster_gives_the_same_result(manyfit):
    distributed = pytest.importorskip("distributed")
    line = f"compare iris --models qda {QUICK} --json"
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=1, **local) as cluster:
        remote = manyfit(f"{line} --scheduler {cluster.scheduler_address}").json
        assert cluster.scheduler.n_tasks > 0
    assert remote == manyfit(line).json


def test_report_ends_with_a_command_that_repeats_it(manyfit, plants):
    first = manyfit(f"{PLANTS} --models lda,pruned:elimination=0.001 --report 'my report.html'")
    page = Path("my report.html").read_text()
    assert page.count("<img") == 15
    command = shlex.split(html.unescape(re.search(r"<pre>(.*)</pre>\s*</body>", page)[1]))
    assert command[-2:] == ["--seed", "0"]
    assert manyfit(shlex.join(command[1:])) == first
    assert Path("my report.html").read_text() == page


def test_users_text_stays_text(manyfit, plants):
    names = {"sick": "[bold]<script>x</script>", "well": "\x1b[31m$\\frac{$"}
    plants.assign(Health=plants.Health.map(names)).rename(columns={"height": "[/b]<img>"}).to_csv(
        "plants.csv", index=False
    )
    printed = manyfit(f"{PLANTS} --models lda,net --report r.html")
    assert printed.status == 0, printed.err
    for text in (names["sick"], "\\x1b[31m$\\frac{$", "[/b]<img>"):
        assert text in printed.out
    page = Path("r.html").read_text()
    assert not re.search("<script|<img>|\x1b|left out", page + printed.err)


BAD = {
    "compare nowhere.csv": "no such file",
    "compare .": "directory",
    "compare plants.csv": "--target",
    "compare plants.csv -t heath": "did you mean 'Health'",
    "compare plants.csv -t height -m lda": "does not hold classes",
    "compare iris --ignore '*'": "no column is left",
    "compare iris --models lda,tree": "unknown model 'tree'",
    "compare iris --models lda:depth=3": "no setting 'depth'",
    "compare iris --models svm:depth=3": "depth",
    "compare iris --models net:hidden=0": "hidden must be",
    "compare iris --backend cuda": "unknown backend 'cuda'",
    "compare iris --measure f2": "unknown measure 'f2'",
    "compare iris --measure cost": "needs --cost",
    "compare iris --cost rose=2": "the classes are setosa",
    "compare iris --cost 1:2": "a number for each",
    "compare iris --cost setosa=-1": "not negative",
    "compare iris --priors setosa=1": "the classes are",
    "compare iris --priors a,b,c": "needs a number",
    "compare iris --replicates -1": "--replicates",
    "compare iris --folds 151": "151 folds",
    "compare iris --jobs 0": "cannot be 0",
    "compare iris --colour": "--colour",
    "compare iris --report no/r.html": "no folder",
    "compare plants.csv --encoding klingon": "unknown encoding",
    "fit iris --model svm -o m": "cannot be saved",
    "predict plants.csv plants.csv": "not saved by manyfit",
    "predict nothing plants.csv": "nothing: No such file",
    "dominance iris": "two or more tables",
}


@pytest.mark.parametrize("line", BAD)
def test_bad_input_gets_one_message(manyfit, plants, line):
    printed = manyfit(line)
    assert printed.status in (1, 2)
    assert BAD[line] in printed.err
    assert printed.err.lower().count("error:") == 1


@pytest.mark.parametrize("name", sorted(p.name for p in SHARED.glob("data/*.csv*")) or ["wine.csv"])
def test_every_shared_table(manyfit, name):
    path = shlex.quote(str(shared_path(f"data/{name}")))
    printed = manyfit(f"compare {path} --folds 3 --repeats 1 --replicates 3 --json")
    for model in json.loads(printed.out)["models"].values():
        assert model["interval"][0] <= model["error"] <= model["interval"][1]
        assert model["fits"]["failed"] == 0
        assert 0 <= model[".632+"] <= 1


def test_copied_rows_are_held_out_together_unless_they_are_said_to_be_separate(manyfit, tmp_path):
    rows = [f"{np.sin(7 * i):.4f},{np.sin(11 * i * i):.4f},{'ab'[i % 2]}" for i in range(1, 41)]
    (tmp_path / "t.csv").write_text("\n".join(["u,v,class", *rows * 3]))
    line = f"compare {tmp_path / 't.csv'} --models knn:k=1 --repeats 2 --replicates 0 --json"
    together, apart = (
        manyfit(line + option).json["models"]["knn:k=1"] for option in ("", " --separate-rows")
    )
    assert apart["error"] < 0.05 < 0.3 < together["error"]
    assert "80 of the 120 rows are copies" in together["notes"][0]
