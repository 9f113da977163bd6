"""check_wheels.py [PLATFORM ...]: try the wheels in dist/ as far as this Linux machine can.

Each is installed outside the checkout, with no compiler on the PATH. A wheel that can be run or
emulated must compare models on the wine table, and give the errors that this machine's wheel gives.
"""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from platforms import NATIVE, PLATFORMS, ROOT, ZIG, Platform, chosen, run

Command = Callable[..., str]

MAIN_JOB = ("compare", "wine", "--backend", "c", "--json")
SHORTENED = ("--repeats", "2", "--replicates", "100")  # for an emulated processor
# Later versions of Python ask Windows something that wine 8 cannot answer.
FOREIGN_PYTHON = "3.11"
NATIVE_PYTHON = Path("native/bin/python")
UV_INSTALL = (sys.executable, "-m", "uv", "pip", "install", "--quiet", "--only-binary", ":all:")


def install_for(target: Platform, *options: object) -> None:
    """Install a wheel and what it needs on a platform other than this one."""
    where = ("--python-platform", target.triple, "--python-version", FOREIGN_PYTHON)
    run(*UV_INSTALL, *where, *options, target.wheel())


def conda_python(name: str, subdir: str) -> Path:
    wanted = ("--channel", "conda-forge", "--platform", subdir, f"python={FOREIGN_PYTHON}")
    run("micromamba", "create", "--yes", "--prefix", Path.cwd() / name, *wanted)
    return Path.cwd() / name


@cache
def native_manyfit() -> Command:
    programs = NATIVE_PYTHON.parent.absolute()
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent)
    run(*UV_INSTALL, "--python", NATIVE_PYTHON, PLATFORMS[NATIVE].wheel())
    return partial(run, programs / "manyfit", env={"PATH": programs, "HOME": Path.cwd()})


def errors(manyfit: Command, *options: str) -> dict[str, list[float]]:
    models = json.loads(manyfit(*MAIN_JOB, *options))["models"]
    return {name: [model["error"], model[".632+"]] for name, model in models.items()}


def same_errors(manyfit: Command, *options: str) -> str:
    found, expected = errors(manyfit, *options), errors(native_manyfit(), *options)
    # Sums may differ in their last bit. One changed prediction would move an error by 1e-6.
    gaps = [math.dist(found[name], pair) for name, pair in expected.items()]
    assert max(gaps) < 1e-12, (found, expected)
    return f"gives the same errors for {', '.join(found)}"


def instruction_set(*python: object, **options: object) -> str:
    """`manyfit info` says this too, but it starts JAX, which crashes under wine."""
    code = "from manyfit_kernels.c import supported_isas; print(supported_isas()[-1])"
    return run(*python, "-c", code, **options).strip()


def check_native(target: Platform) -> str:
    manyfit = native_manyfit()
    found = errors(manyfit)
    assert max(max(pair) for pair in found.values()) < 0.05, found
    flags = shlex.split(manyfit("config"))
    assert all(str(Path.cwd()) in flag for flag in flags[:-1]), flags
    run("cc", "-pthread", ROOT / "examples/bootstrap_qda.c", *flags, "-o", "caller")
    assert "0 failed" in run("./caller")
    shown = ", ".join(f"{name} {error:.4f}" for name, (error, _) in found.items())
    return f"runs on {instruction_set(NATIVE_PYTHON)} with errors {shown}, and links a C program"


def check_windows(target: Platform) -> str:
    python = conda_python("windows", "win-64")
    install_for(target, "--target", python / "Lib/site-packages", "pip")
    shim = ROOT / "release/bcryptprimitives.c"
    run(target.gcc, "-shared", shim, "-o", python / "bcryptprimitives.dll")
    # NumPy needs functions that only Microsoft's C library has, which conda-forge ships.
    settings = {"WINEDLLOVERRIDES": "ucrtbase=n,b", "WINEDEBUG": "-all"}
    environment = os.environ | settings | {"WINEPREFIX": str(Path.cwd() / "wine")}
    wine = partial(run, "wine", env=environment)
    try:
        wine("winecfg", "-v", "win10")
        # Windows' own pip judges the tag, and writes manyfit.exe.
        again = ("--no-index", "--no-deps", "--no-compile", "--force-reinstall")
        wine(
            python / "python.exe", "-m", "pip", "install", *again, shutil.copy(target.wheel(), ".")
        )
        verdict = same_errors(partial(wine, python / "Scripts/manyfit.exe"))
        used = instruction_set("wine", python / "python.exe", env=environment)
        assert used == instruction_set(NATIVE_PYTHON), used
        return f"{verdict} under wine, on {used}"
    finally:
        # This ends the processes of this prefix alone, and fails if there are none.
        subprocess.run(["wineserver", "--kill"], env=environment)


def check_arm(target: Platform) -> str:
    python = conda_python("arm", "linux-aarch64")
    install_for(target, "--target", python / f"lib/python{FOREIGN_PYTHON}/site-packages")
    qemu = ("qemu-aarch64", "-cpu", "cortex-a72", "-L", os.environ["ARM_ROOT"])
    manyfit = partial(run, *qemu, python / f"bin/python{FOREIGN_PYTHON}", "-m", "manyfit")
    return f"{same_errors(manyfit, *SHORTENED)} under qemu"


def check_musl(target: Platform) -> str:
    """PyPI has no scikit-learn for musl, so the C tests stand in for the main job."""
    install_for(target, "--target", "musl", "--no-deps")
    library = Path.cwd() / "musl/manyfit_kernels/lib"
    version = target.wheel().name.split("-")[1]
    sources = ("-I", library, f'-DMF_VERSION="{version}"', *ROOT.glob("csrc/tests/*.c"))
    linked = ("-dynamic", library / "libmanyfit.so", f"-Wl,-rpath,{library}")
    run(ZIG, "cc", "-target", target.zig, "-O1", *sources, *linked, "-o", "musl/tests")
    return "; ".join(run("musl/tests", part).strip() for part in ("values", "threads"))


def check_resolves(target: Platform) -> str:
    install_for(target, "--target", "nowhere", "--dry-run")
    return "cannot be run here, but everything that it needs has a wheel"


CHECKS = {
    "musl-x86_64": check_musl,
    "linux-aarch64": check_arm,
    "windows-x86_64": check_windows,
    NATIVE: check_native,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in chosen(sys.argv[1:]):
            print(f"{name}: {CHECKS.get(name, check_resolves)(PLATFORMS[name])}", flush=True)
