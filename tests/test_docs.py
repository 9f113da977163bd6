"""The examples in the README and the manual run as they are written."""

import re
import shlex

import matplotlib
import pytest
from matplotlib import pyplot

from manyfit.cli import run
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    """Each fenced block, padded so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page):
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        try:
            exec(compile(block, str(page), "exec"), namespace)
        except ImportError as error:
            if error.name not in ("dask", "distributed", "jax", "mne", "nilearn"):
                raise
            pytest.skip(f"needs {error.name}")


def test_command_line_examples():
    lines = "".join(blocks(ROOT / "docs/command-line.md", "sh")).splitlines()
    commands = [shlex.split(line) for line in lines if line]
    assert commands
    for program, *arguments in commands:
        assert (program, run(arguments)) == ("manyfit", 0), arguments
