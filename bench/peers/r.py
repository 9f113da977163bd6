"""R's MASS, ipred, nnet, glm and glmnet, timed inside R."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from manyfit.benchmark.tables import Sample

from harness import SelfTimed, Side
from peers import resamples

_NOT_INSTALLED = 3


def refit(tool: str, sample: Sample, count: int, tolerance: float) -> Side:
    def run(_: int) -> SelfTimed:
        with tempfile.TemporaryDirectory() as folder:
            np.savetxt(f"{folder}/table.txt", np.c_[sample.y, sample.x])
            np.savetxt(f"{folder}/counts.txt", resamples(sample, count), "%d")
            command = ["Rscript", Path(__file__).with_name("refit.R"), tool, folder]
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == _NOT_INSTALLED:
            raise ImportError(f"R lacks the package for {tool}")
        done.check_returncode()
        return SelfTimed(*map(float, done.stdout.split()))

    return Side(run, count, count, tolerance)
