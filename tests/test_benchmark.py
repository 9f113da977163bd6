"""`manyfit bench` checks its kernels and reports them. No test here depends on a speed."""

import json

import pytest

from manyfit.benchmark import workloads
from manyfit.cli import run

BRIEFLY = ["bench", "--batches", "8", "--seconds", "0", "--shape", "60,3,3"]


def test_every_kernel_agrees_with_numpy(backend, capsys, tmp_path):
    assert run([*BRIEFLY, "--backend", backend, "--json", "--plot", str(tmp_path / "p.png")]) == 0
    found = json.loads(capsys.readouterr().out)["measurements"]
    assert {row["kernel"] for row in found} == set(workloads.WORKLOADS)
    assert all(row["device"] and row["microseconds"] > 0 for row in found)
    # TF32 would err by 1e-3 in a covariance, and float64 by 1e-15.
    single = [r for r in found if (r["kernel"], r["precision"]) == ("covariance", "float32")]
    assert [1e-9 < row["error"] < 1e-5 for row in single] == [True] * (backend == "jax")
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_kernel_fails_the_command(monkeypatch, capsys):
    monkeypatch.setattr(workloads.Covariance, "error", lambda self: 0.1)
    assert run([*BRIEFLY, "--kernels", "covariance", "--precision", "float64"]) == 1
    printed = capsys.readouterr()
    assert "WRONG" in printed.out
    assert "disagree with NumPy: covariance" in printed.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--kernels", "svm"], "unknown kernel 'svm'"),
        (["--batches", "0"], "positive whole numbers"),
        (["--shape", "10,5"], "ROWS,COLS,CLASSES"),
        (["--batches", "999999999"], "limit of 8 GiB"),
        (["--plot", "p.txt"], "must end in"),
    ],
)
def test_bad_options_are_named(words, message, capsys):
    assert run(["bench", *words]) == 1
    assert message in capsys.readouterr().err
