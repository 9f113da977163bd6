"""What only shows in a process of its own."""

import os
import signal
import subprocess
import sys

import pytest

HEAVY = ("numpy", "pandas", "sklearn", "scipy", "jax", "matplotlib", "rich", "_cffi_backend")
MANYFIT = [sys.executable, "-m", "manyfit"]
# A test run in the background passes on an ignored Ctrl-C.
IN_FOREGROUND = (
    "import signal, manyfit.cli; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "manyfit.cli.main()"
)


@pytest.mark.parametrize("arguments", [["--help"], ["compare", "--help"], ["--version"]])
def test_help_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", *MANYFIT[1:], *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint(HEAVY)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_ends_a_long_run_without_a_traceback():
    with subprocess.Popen(
        [sys.executable, "-c", IN_FOREGROUND, "compare", "wine", "--repeats", "1000000"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert any(line.startswith("Seed") for line in process.stdout)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, errors.strip()) == (130, "manyfit: interrupted")


def test_any_label_prints_in_an_ascii_locale(tmp_path):
    rows = [f"{row / 7},{'é名'[row % 2]}" for row in range(20)]
    (tmp_path / "t.csv").write_text("\n".join(["x,class", *rows]), encoding="utf-8")
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    command = [*MANYFIT, "compare", str(tmp_path / "t.csv"), "-m", "lda", "--replicates", "0"]
    done = subprocess.run(command, capture_output=True, env=ascii_only, check=True)
    assert b"\\u540d (10)" in done.stdout
