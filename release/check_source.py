"""check_source.py: install the last commit from its git URL, and time the wheel beside it."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from check_wheels import MAIN_JOB, NATIVE_PYTHON, native_manyfit, same_errors

from platforms import ROOT, run

# Starting up is most of the main job's time, so a longer run shows the kernels' own.
JOBS = (MAIN_JOB, (*MAIN_JOB, "--models", "lda,qda", "--replicates", "300000"))
ROUNDS = 3


def seconds(manyfit, job):
    """The processor's time, which other programs disturb less than they do the clock's."""
    before = os.times().children_user
    manyfit(*job, "--jobs", "1")
    return os.times().children_user - before


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    wheel = native_manyfit()
    run(sys.executable, "-m", "venv", "source")
    # Both copies use the wheel's dependencies, so that they differ in manyfit alone.
    packages = "import site; print(site.getsitepackages()[0])"
    own, borrowed = (
        run(python, "-c", packages).strip() for python in ("source/bin/python", NATIVE_PYTHON)
    )
    run("source/bin/pip", "install", "--no-deps", "--no-compile", f"git+{ROOT.as_uri()}")
    Path(own, "borrowed.pth").write_text(borrowed)
    source = partial(run, "source/bin/manyfit", env=wheel.keywords["env"])
    print(f"Built from its git URL, manyfit {same_errors(source)}.", flush=True)
    for job in JOBS:
        rounds = [(seconds(wheel, job), seconds(source, job)) for _ in range(ROUNDS)]
        of_wheel, of_source = map(min, zip(*rounds, strict=True))
        print(f"{' '.join(job)}: wheel {of_wheel:.2f} s, local build {of_source:.2f} s", flush=True)
