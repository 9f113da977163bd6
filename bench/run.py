"""Time manyfit beside its peers, on one core, in float64: `python bench/run.py --help`."""

import argparse
import json
import os
import re
import sys
import time
import traceback
import warnings
from pathlib import Path

GROUPS = (
    *("headline", "shapes", "sizes", "fits", "rules", "trainers", "plans", "linear"),
    *("analyses", "crossed", "kernels", "curves", "commands", "scaling"),
)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="the headline jobs, briefly")
    parser.add_argument("--only", default="", help="jobs whose name matches this pattern")
    parser.add_argument("--without", default="^$", help="leave out the sides that match this")
    parser.add_argument(
        "--jax", default="headline", help="the groups, as a pattern, in which JAX is timed too"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the tables and their shapes")
    parser.add_argument("--seconds", type=float, help="to spend on each side of each job")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results"))
    chosen = parser.parse_args()
    if unknown := set(chosen.groups) - set(GROUPS):
        parser.error(f"unknown group {', '.join(sorted(unknown))}")
    return chosen


def keep_to_one_core() -> None:
    """Before any library is loaded, since each sizes its thread pool once."""
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.environ["MANYFIT_BENCH_CORES"] = ",".join(map(str, cores))
        os.sched_setaffinity(0, cores[-1:])


def main() -> int:
    chosen = arguments()
    keep_to_one_core()
    warnings.simplefilter("ignore")  # fits are cut short on purpose

    from manyfit.benchmark.hardware import device
    from manyfit_kernels import available_backends

    import harness
    import jobs
    import report
    from ceilings import blas, product_flops

    hardware, peak = [*map(device, available_backends()), blas()], product_flops()
    print(f"{'; '.join(hardware)}\nOne core's peak, by a large product: {peak / 1e9:.0f} GFLOP/s")
    results, broken = [], []
    record = {"hardware": hardware, "peak_flops": peak, "seed": chosen.seed, "jobs": results}
    chosen.out.mkdir(parents=True, exist_ok=True)
    for group in chosen.groups or GROUPS[: 1 if chosen.quick else None]:
        for job in jobs.BY_NAME[group](chosen.seed):
            if not re.search(chosen.only, job.name):
                continue
            left_out = chosen.without if re.search(chosen.jax, group) else f"{chosen.without}|JAX"
            for sides in (job.ours, job.peers):
                for name in [name for name in sides if re.search(left_out, name)]:
                    del sides[name]
            if not job.ours:
                continue
            began = time.perf_counter()
            try:
                found = harness.run_job(job, chosen.seconds or (0.15 if chosen.quick else 0.4))
            except Exception:  # One job's error must not cost the rest of a long run.
                traceback.print_exc()
                broken.append(job.name)
                continue
            results.append(found | {"group": group, "took": time.perf_counter() - began})
            report.print_job(found, peak)
            sys.stdout.flush()
            (chosen.out / "bench.json").write_text(json.dumps(record, indent=1))
            (chosen.out / "bench.md").write_text(report.markdown(results, peak))

    report.print_summary(results)
    report.plot(results, hardware[0], chosen.out / "bench.png")
    print(*(f"Raised an error: {name}" for name in broken), sep="\n")
    return 1 if broken or report.disagreeing(results) else 0


if __name__ == "__main__":
    sys.exit(main())
