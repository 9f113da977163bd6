"""Runs the examples in the manual. As a script, it also rewrites their output and pictures.

A page's fenced blocks run in order, in one namespace and in an empty folder:

- A `python` block runs on every page, and an `sh` block on the pages in `WITH_COMMANDS`. Mark a
  block `py` or `shell` if it is only to be shown.
- A `c` block is saved under the file name that opens its first comment.
- A `text` block directly after a block that ran holds what that block printed.
- A picture that the page shows is replaced by the file of that name, if the examples saved one.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

import matplotlib
import pandas as pd
from matplotlib import pyplot
from PIL import Image

from manyfit import cli

ROOT = Path(__file__).resolve().parents[1]
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
WITH_COMMANDS = [ROOT / "README.md", ROOT / "docs/command-line.md", *GUIDES]
PAGES = sorted({*WITH_COMMANDS, *ROOT.glob("docs/*.md")})

_BLOCK = re.compile(
    r"^```(?P<language>\w*)\n(?P<code>.*?)^```\n(\n```text\n(?P<shown>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?(?:e[-+]\d+)?")
_MOST_DECIMALS = 6  # that are compared; an iterative fit is not settled to the last bit
_COLOURS = 96  # A palette makes a chart's file about a third of the size.


class Output(NamedTuple):
    shown: str
    printed: str
    span: tuple[int, int]  # where `shown` stands in the page


def examples(page):
    languages = ("python", "c", "sh") if page in WITH_COMMANDS else ("python",)
    blocks = _BLOCK.finditer(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block["language"] in languages]


def pictures(page):
    """The pictures that a page shows and that its own examples save."""
    links = re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text(encoding="utf-8"))
    code = "".join(block["code"] for block in examples(page))
    return [page.parent / link for link in links if f'"{Path(link).name}"' in code]


def run_page(page):
    """Run a page in the current folder, and return an `Output` for each output that it shows."""
    matplotlib.use("agg")
    namespace, outputs = {"__name__": "example"}, []
    for block in examples(page):
        # Left alone, pandas would fit its tables to the terminal that runs the tests.
        wide = pd.option_context("display.width", 100, "display.max_columns", 20)
        with wide, contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as stream:
            _run_block(block, page, namespace)
        stream.seek(0)
        printed = "".join(f"{line.rstrip()}\n" for line in stream)
        if block["shown"] is not None:
            outputs.append(Output(block["shown"], printed, block.span("shown")))
    pyplot.close("all")
    return outputs


def _run_block(block, page, namespace):
    code = block["code"]
    if block["language"] == "python":
        padding = "\n" * block.string.count("\n", 0, block.start("code"))  # for true line numbers
        exec(compile(padding + code, str(page), "exec"), namespace)
    elif block["language"] == "c":
        Path(re.match(r"/\* (\w+\.c)", code)[1]).write_text(code, encoding="utf-8")
    else:
        for command in filter(None, code.replace("\\\n", " ").splitlines()):
            _run_command(command)


def _run_command(command):
    program, *arguments = shlex.split(command, comments=True)
    if program == "manyfit":  # A new process would spend most of its time on imports.
        assert cli.run(arguments) == 0, command
        return
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    print(subprocess.check_output(["sh", "-c", command], env=environment, text=True), end="")


def agree(shown, printed):
    """Whether two outputs differ by no more than another processor's rounding would explain.

    The words and whole numbers must be the same, and decimals within one unit of their last digit.
    Rounding can send a network's training another way. So a table with a row for `net` may come in
    another order, and its decimals, which are percentages, may move by half a point.
    """
    has_network = bool(re.search(r"^net ", shown, re.MULTILINE))
    (words, numbers), (other_words, others) = (_parts(t, has_network) for t in (shown, printed))
    return (words, len(numbers)) == (other_words, len(others)) and all(
        abs(float(a) - float(b)) <= (0.5 if has_network else 1.001 * _last_unit(a))
        for a, b in zip(numbers, others, strict=True)
    )


def _parts(text, in_any_order):
    words, numbers = re.findall(r"[^\W\d]+|[#%<>=]", _NUMBER.sub("#", text)), _NUMBER.findall(text)
    return (sorted(words), sorted(numbers, key=float)) if in_any_order else (words, numbers)


def _last_unit(number):
    digits, _, exponent = number.partition("e")
    decimals = min(len(digits.partition(".")[2]), _MOST_DECIMALS)
    return 10.0 ** (int(exponent or 0) - decimals) if decimals else 0


def refresh(page):
    """Write what the examples print and draw today into the page and its pictures."""
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for _, printed, (start, end) in reversed(run_page(page)):
            text = text[:start] + printed + text[end:]
        for picture in pictures(page):
            with Image.open(picture.name) as drawn:
                small = drawn.convert("RGB").quantize(_COLOURS, Image.Quantize.MAXCOVERAGE)
            small.save(picture, optimize=True)
    page.write_text(text, encoding="utf-8", newline="\n")


def shows_results(page):
    return bool(pictures(page)) or any(block["shown"] is not None for block in examples(page))


if __name__ == "__main__":
    for chosen in [Path(name).resolve() for name in sys.argv[1:]] or filter(shows_results, PAGES):
        print(chosen.name, flush=True)
        refresh(chosen)
