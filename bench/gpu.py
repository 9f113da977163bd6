"""The JAX backend on its default device, through `evaluate`, beside its peers on that device."""

import argparse
import json
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manyfit as mf
from manyfit.benchmark.hardware import device
from manyfit.benchmark.tables import simulated, wine

import report
from ceilings import device_ceilings
from harness import Job, Side, run_job
from jobs.bootstraps import TheirQDA, discriminant
from jobs.networks import OPTIMISTIX, marquardt_job, ten_epochs
from jobs.sides import JAX, LOOP, bootstrap
from peers import batched_torch, loops, marquardt

TORCH = "batched PyTorch"


def jobs(shrink: int) -> Iterator[Job]:
    for sample, share in ((wine(), shrink), (simulated(700, 19, 4), 10 * shrink)):
        quadratic, count = discriminant(sample, pooled=False), 1_000_000 // share
        qda = mf.QuadraticDiscriminant(ddof=0)
        quadratic.ours = {JAX: partial(_exactly, qda, sample, count)}
        quadratic.peers = {TORCH: partial(batched_torch.discriminant, sample, False, count // 64)}
        yield quadratic

        network, count = marquardt_job(sample), max(10_000 // share, 16)
        network.ours = {JAX: partial(_exactly, ten_epochs(), sample, count)}
        network.peers = {
            OPTIMISTIX: partial(marquardt.optimistix_vmap, sample, max(count // 10, 16)),
            TORCH: partial(batched_torch.levenberg_marquardt, sample, max(count // 5, 16)),
        }
        yield network
    yield tuned_pipeline(wine(), 50_000 // shrink)


def tuned_pipeline(sample, count: int) -> Job:
    """The layer above the kernels: steps, inner folds and a choice in every replicate."""
    steps, grid = partial(make_pipeline, StandardScaler(), SelectKBest(k=8)), [0.01, 0.1, 0.5]
    ours = steps(mf.Tuned(mf.QuadraticDiscriminant(), {"shrinkage": grid}))
    theirs = steps(GridSearchCV(TheirQDA(), {"reg_param": grid}))

    def compiled() -> Side:
        # The harness would not repeat a first call that compiles so many programs.
        side = _exactly(ours, sample, count)
        side.run(count)
        return side

    return Job(
        f"scaler, top 8, tuned QDA, {sample.name}",
        {JAX: compiled},
        {LOOP: partial(loops.scikit_learn, theirs, sample, least=8)},
        tolerance=0.03,  # the inner folds differ, and so does the target of the shrinkage
    )


def _exactly(model, sample, count: int):
    return bootstrap(model, sample, "jax", least=count, n_jobs=-1)._replace(most=count)


def trace(path: Path, shrink: int) -> None:
    """A profile of the jobs on wine, warm, for Perfetto."""
    runs = [(job.ours[JAX](), job.name) for job in jobs(shrink) if "wine" in job.name]
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options):
            for side, name in runs:
                with jax.profiler.TraceAnnotation(name):
                    side.run(side.least)
        shutil.copy(next(Path(folder).rglob("perfetto_trace.json.gz")), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results"))
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")  # fits are cut short on purpose
    shrink = 100 if jax.default_backend() == "cpu" else 1  # a rehearsal
    peak, results = device_ceilings(), []
    for job in jobs(shrink):
        results.append(run_job(job, budget=0.5))
        report.print_job(results[-1], peak)
        record = {"hardware": device("jax"), "peak_flops": peak, "jobs": results}
        (folder / "gpu.json").write_text(json.dumps(record, indent=1))
    trace(folder / "trace.json.gz", shrink)


if __name__ == "__main__":
    main()
