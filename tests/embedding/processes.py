import os
import subprocess
import sys
from pathlib import Path

from support import ROOT


def run(command, folder=ROOT / "tests", xla_flags=""):
    """What a command prints, with this environment's `manyfit` and `python` first on the PATH."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        # These programs run once, so optimising their machine code would be most of their cost.
        "XLA_FLAGS": f"--xla_backend_optimization_level=0 {xla_flags}",
        "JAX_PLATFORMS": "cpu",
    }
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def python(*words, **options):
    return run([sys.executable, *words], **options)
