"""What a GPU would run, and what happens beside one that will not start. None is needed."""

import json
import os
import sys

import pytest
from embedding.kernel_calls import assert_close
from embedding.processes import python
from network_cases import make_case

from manyfit_kernels import configure_process, process
from manyfit_kernels.network import Architecture, Training

jax = pytest.importorskip("jax")
c = pytest.importorskip("manyfit_kernels.c", exc_type=ImportError)


def test_the_accelerator_s_branches_agree_with_c_and_lower_for_cuda(monkeypatch):
    monkeypatch.setenv("MANYFIT_FORCE_ACCELERATOR", "1")
    python("-m", "kernels.as_on_a_gpu")


def test_the_switch_refuses_other_values(monkeypatch):
    from manyfit_kernels.jax.accelerator import on_accelerator

    monkeypatch.setenv("MANYFIT_FORCE_ACCELERATOR", "no")
    with pytest.raises(ValueError, match="MANYFIT_FORCE_ACCELERATOR must be 0 or 1, not 'no'"):
        on_accelerator.__wrapped__()


def test_a_network_trains_in_jax_as_in_c_with_the_optimiser_on():
    from manyfit_kernels.jax import train_network

    jax.config.update("jax_disable_most_optimizations", False)
    network = Architecture((3, 4, 3))  # no other test's, whose unoptimised program JAX has kept
    problem = (network, *make_case(network, rows=40), Training(1e-3, max_epochs=8, damping=0.1))
    with jax.enable_x64(True):
        assert_close(train_network(*problem), c.train_network(*problem), 1e-9)


# JAX logs the first kind of failure with a traceback, and raises the second.
BROKEN_PLUG_INS = {
    "libraries": "def initialize():\n    raise RuntimeError('driver too old')",
    "client": """
from jax.extend.backend import register_backend_factory

def start():
    raise RuntimeError("driver too old")

def initialize():
    register_backend_factory("rocm", start, priority=500, fail_quietly=False)
""",
}
BESIDE_A_BROKEN_GPU = """
import os, sys, warnings
del os.environ["JAX_PLATFORMS"]
sys.stderr = sys.stdout
from manyfit.cli import run
from manyfit_kernels import get_backend

with warnings.catch_warnings(record=True) as said:
    warnings.simplefilter("always")
    assert get_backend("auto", 1e6).name == "c" and "jax" not in sys.modules
    assert [get_backend("auto", 1e15).name for _ in range(2)] == ["c", "c"]
    assert get_backend("jax").devices() == (1, None)
[message] = [str(warning.message) for warning in said]
assert "GPU will not start" in message and "driver too old" in message, message
assert run(["info", "--json"]) == 0
"""


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a working GPU would be chosen")
@pytest.mark.parametrize("failure", BROKEN_PLUG_INS)
def test_a_gpu_that_will_not_start_is_reported_once_and_c_is_used(failure, tmp_path, monkeypatch):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/broken.py").write_text(BROKEN_PLUG_INS[failure])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("MANYFIT_FORCE_ACCELERATOR", raising=False)
    # A traceback on standard error would spoil the JSON.
    found = json.loads(python("-c", BESIDE_A_BROKEN_GPU))["backends"]["jax"]
    assert found["devices"] == ["cpu"]
    assert "driver too old" in found["gpu_problem"]


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """That of a process which has not imported JAX."""
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    monkeypatch.delitem(sys.modules, "jax")
    return os.environ


def test_a_process_of_ours_shares_the_card_and_keeps_the_user_s_settings(environment, tmp_path):
    environment["JAX_COMPILATION_CACHE_DIR"] = "mine"
    configure_process()
    assert environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert environment["JAX_COMPILATION_CACHE_DIR"] == "mine"
    assert not any(tmp_path.iterdir())


def test_a_cache_that_cannot_be_made_is_done_without(environment, tmp_path):
    (tmp_path / "manyfit").touch()
    configure_process()
    assert "JAX_COMPILATION_CACHE_DIR" not in environment


def test_a_full_cache_keeps_its_newest_programs(environment, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_MOST_PROGRAMS", 4)
    folder = tmp_path / "manyfit/jax"
    folder.mkdir(parents=True)
    for age, name in enumerate(["a-cache", "b-cache", "c-cache", "d-cache", "e-cache", "notes"]):
        (folder / name).touch()
        os.utime(folder / name, (100 - age, 100 - age))
    configure_process()
    assert sorted(os.listdir(folder)) == ["a-cache", "b-cache", "notes"]


COUNTS_CACHE_HITS = """
import contextlib, sys
{first}
from manyfit.cli import main
sys.argv[1:] = ["--version"]
with contextlib.suppress(SystemExit):
    main()
import jax, numpy as np
from manyfit_kernels.jax import random_bits
events = []
jax.monitoring.register_event_listener(lambda event, **details: events.append(event))
random_bits(0, np.arange(2), 3, 0)
print(sum(event.endswith("cache_hits") for event in events))
"""


def test_a_second_command_loads_what_the_first_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for variable in ("JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE"):
        monkeypatch.delenv(variable, raising=False)
    # A worker may have imported JAX before it is configured.
    printed = [python("-c", COUNTS_CACHE_HITS.format(first=line)) for line in ("", "import jax")]
    assert [text.split()[-1] for text in printed] == ["0", "1"]
