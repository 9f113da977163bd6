import re
import runpy
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from embedding.processes import python, run
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import manyfit as mf
from manyfit_kernels import available_backends, get_backend
from support import ROOT

EXAMPLES = ROOT / "examples"


def needs(*things):
    present = [*available_backends(), *filter(shutil.which, things)]
    absent = [name for name in things if name not in present and not find_spec(name)]
    return pytest.mark.skipif(bool(absent), reason=f"needs {' and '.join(absent)}")


def figures(text):
    return [float(number) for number in re.findall(r"\d+\.\d+", text)]


@needs("c", "cc")
def test_the_c_program_builds_as_its_comment_says_and_agrees_with_evaluate(tmp_path):
    source = Path(shutil.copy(EXAMPLES / "bootstrap_qda.c", tmp_path)).read_text()
    commands = re.findall(r"^ \*   (.*)", source, re.MULTILINE)
    printed = run(["sh", "-ec", "\n".join(commands)], tmp_path)
    i = np.arange(90)
    y = i % 3
    x = np.c_[i * 37 % 23 / 10 + y, i * 53 % 29 / 10 * (1 + y)]
    counts = get_backend("c").bootstrap_counts(0, np.arange(10_000), 90)
    expected = mf.evaluate(mf.QuadraticDiscriminant(), x, y, mf.Counts(counts))
    assert f"libmanyfit {mf.__version__}: 10000 refits, 0 failed" in printed
    assert figures(printed)[-1] == pytest.approx(expected.estimates["out_of_bag"], abs=1e-6)


@needs("c", "cc", "make", "Rscript")
def test_the_call_from_r():
    printed = run(["Rscript", "from_r.R"], EXAMPLES)
    x, y = load_iris(return_X_y=True)
    predicted = cross_val_predict(LinearDiscriminantAnalysis(), x, y, cv=LeaveOneOut())
    assert f"rows {' '.join(map(str, np.flatnonzero(predicted != y) + 1))} \n" in printed
    assert 0.02 < figures(printed)[-1] < 0.03


@needs("jax")
def test_the_discriminant_head_learns():
    before, after = figures(python(EXAMPLES / "discriminant_head.py"))
    assert before < 0.8
    assert after > 0.95


@needs("c", "jax", "torch")
def test_torch_tensors_go_in_and_out_without_copies():
    names = runpy.run_path(f"{EXAMPLES}/torch_tensors.py")
    assert names["by_jax"].data_ptr() == names["found"].mean.unsafe_buffer_pointer()
    assert names["jnp"].from_dlpack(names["x"]).unsafe_buffer_pointer() == names["x"].data_ptr()


@needs("jax")
def test_the_bootstrapped_curve_fit_agrees_with_the_formula():
    first, *lines = python(EXAMPLES / "bootstrap_curve.py").splitlines()
    assert first == "2000 of 2000 refits converged"
    for line, truth in zip(lines, [0.06, 210], strict=True):
        _, low, high, by_bootstrap, by_formula = figures(line)
        assert low < truth < high
        assert by_bootstrap == pytest.approx(by_formula, rel=0.2)
