"""The commands, each from a new process, beside a script on pandas and scikit-learn."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from manyfit.benchmark.tables import Sample, simulated

from harness import Job, SelfTimed, Side, once, running_on, two_cores
from jobs.sides import JAX, C, with_numeric_target

_MANYFIT = "-c", "import manyfit.cli as c; c.main()"
_SCRIPT = str(Path(__file__).parents[1] / "peers" / "script.py")


def _process(words: list[str], answer_of: Callable[[str], object] = lambda _: None) -> Side:
    cores = two_cores()

    def run() -> object:
        with running_on(cores):
            done = subprocess.run([sys.executable, *words], check=True, capture_output=True)
        return answer_of(done.stdout.decode())

    return once(run)


def _numbers(text: str) -> list[float]:
    return list(map(float, text.split()))


def _first_posteriors(text: str) -> np.ndarray:
    return np.loadtxt(text.split("\n", 100)[1:100], delimiter=",")[:, 2:]


def _estimates(text: str) -> list[float]:
    return [row["estimate"] for row in json.loads(text)["table"]]


def _errors(text: str) -> list[float]:
    return [json.loads(text)["models"][name]["error"] for name in ("lda", "qda")]


def _against_script(table: str, folder: str) -> Iterator[Job]:
    """The covariances' divisors differ by one row, and the comparisons draw their own folds."""
    model = f"{folder}/a.manyfit"
    compare = [table, "--models", "lda,qda", "--repeats", "1", "--replicates", "20", "--json"]
    for command, words, answers, tolerance in (
        ("fit", [table, "--model", "qda", "--output", model], [[], []], 0),
        ("predict", [model, table], [[_first_posteriors], [_first_posteriors]], 1e-4),
        ("validate", [model, table, "--json"], [[_estimates], [_numbers]], 1e-4),
        ("compare", compare, [[_errors], [_numbers]], 1e-3),
    ):
        script = [_SCRIPT, command, table, f"{folder}/a.joblib"]
        yield Job(
            f"manyfit {command}, 100,000 rows",
            {C: partial(_process, [*_MANYFIT, command, *words], *answers[0])},
            {"pandas and scikit-learn": partial(_process, script, *answers[1])},
            "run",
            tolerance,
        )


_COMPILING = """
import sys, time, jax, manyfit.cli, manyfit.evaluation, manyfit.files, manyfit.models.neural
def timed():
    start = time.perf_counter()
    assert manyfit.cli.run(sys.argv[1:]) == 0
    return time.perf_counter() - start
print(timed() - timed(), file=sys.stderr)
"""


def _compiling(*words: str) -> Side:
    """On one core: a command's first run in a process, less its second."""

    def run() -> SelfTimed:
        command = [sys.executable, "-c", _COMPILING, *words, "--backend", "jax"]
        done = subprocess.run(command, check=True, capture_output=True, text=True)
        return SelfTimed(None, float(done.stderr.split()[-1]))

    return once(run)


def _saved(sample: Sample, path: str, target: str) -> str:
    names = ",".join([*(f"x{j}" for j in range(sample.x.shape[1])), target])
    np.savetxt(path, np.c_[sample.x, sample.y], "%.6g", ",", header=names, comments="")
    return path


def commands(seed: int) -> Iterator[Job]:
    """From a new process, on two cores."""
    with tempfile.TemporaryDirectory() as folder:
        table = _saved(simulated(100_000, 20, 3, seed), f"{folder}/tall.csv", "class")
        numbers = with_numeric_target(simulated(2000, 20, 3, seed))
        numbers = _saved(numbers, f"{folder}/numbers.csv", "target")
        # So few fits that the difference between the backends is JAX's start and its compiling.
        briefly = ["compare", "wine", "--repeats", "1", "--replicates", "8"]
        lines = {
            "--help": ["--help"],
            "compare wine": ["compare", "wine"],
            "compare wine, briefly": briefly,
            "compare wine, briefly, in C": [*briefly, "--backend", "c"],
            "compare wine, briefly, in JAX": [*briefly, "--backend", "jax"],
            "compare, regressors, 2,000 rows": ["compare", numbers, "--models", "linear,pls,mean"],
            "compare, LDA and QDA, 100,000 rows": ["compare", table, "--models", "lda,qda"],
        }
        for name, words in lines.items():
            side = JAX if "jax" in words else C
            yield Job(f"manyfit {name}", {side: partial(_process, [*_MANYFIT, *words])}, unit="run")
        yield from _against_script(table, folder)
    for models in ("qda", "net", "lda,qda,net"):
        side = partial(_compiling, *briefly, "--models", models)
        yield Job(f"compiling for {models} on wine", {JAX: side}, unit="process")
