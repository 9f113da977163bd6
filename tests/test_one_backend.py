"""Either backend runs the main job where the other's library cannot be imported."""

import json
import subprocess
import sys

import pytest

WITHOUT = """
import sys

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name == sys.argv[1]:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
from manyfit.cli import run
from manyfit_kernels import available_backends

assert available_backends() == [sys.argv[2]]
sys.exit(run(["compare", "wine", "--repeats", "1", "--replicates", "16", "--json"]))
"""


def test_the_main_job_needs_only_one_backend(backend):
    missing = "jax" if backend == "c" else "_cffi_backend"
    command = [sys.executable, "-c", WITHOUT, missing, backend]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    models = json.loads(done.stdout)["models"]
    assert set(models) == {"lda", "qda", "logistic", "net"}
    for model in models.values():
        assert model["error"] == pytest.approx(0.02, abs=0.02)
        assert 0 < model[".632+"] < 0.06
