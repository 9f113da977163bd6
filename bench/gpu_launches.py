"""Count what each main job makes a GPU do: kernel launches, loop turns and waits for the host.

The counts come from the program that XLA compiles for the card. No card is needed, only JAX's
CUDA plug-in (the `cuda12` extra), which then compiles for a description of an H100:

    JAX_PLATFORMS=cpu MANYFIT_FORCE_ACCELERATOR=1 python bench/gpu_launches.py [JOB ...]

A loop of known length is launched without waiting, and counts as all its turns. An open loop waits
for the host after each turn, and is listed by what one turn costs. A branch waits once, and counts
as its false side, which in these kernels is the usual one. The results' size is that of every
launch's whole output, even where the launch updates only a part of it.
"""

import argparse
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

from manyfit_kernels import jax as kernels
from manyfit_kernels.jax.accelerator import FORCING_VARIABLE, on_accelerator
from manyfit_kernels.neighbours import Search
from manyfit_kernels.network import Architecture, Training

from curve_fits import curve, make_job

H100 = """
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 12 minor: 9 } dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 84978434048 memory_bandwidth: 3352320000000
}
"""

# These only name buffers, so they launch nothing.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "copy-done", "async-done"}
INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = (?P<type>.*?) (?P<opcode>[a-z][a-z-]*)\(")

Job = tuple[Callable, list[tuple[tuple[int, ...], type]]]  # a function, and its arguments' types


def table(batch: int, rows: int, columns: int, own: bool = False) -> list:
    x = (batch, rows, columns) if own else (rows, columns)
    return [(x, np.float64), ((rows,), np.int32), ((batch, rows), np.uint8)]


def discriminant(*shape: int, pooled: bool = False, own: bool = False) -> Job:
    return partial(kernels.refit_discriminants, n_classes=3, pooled=pooled), table(*shape, own)


def network(batch: int, rows: int, sizes: tuple[int, ...]) -> Job:
    architecture = Architecture(sizes)
    train = partial(kernels.train_network, architecture, training=Training(max_epochs=10))
    return train, [*table(batch, rows, sizes[0]), ((batch, architecture.parameters), np.float64)]


def neighbours(batch: int, rule: Callable, setting: float) -> Job:
    def search(x, y, weights, whitener):
        return rule(x, y, weights, 3, Search(x, whitener), np.full((batch, 1), setting))

    return search, [*table(batch, 178, 13), ((batch, 1, 13), np.float64)]


def curves(batch: int) -> Job:
    x, _, start = make_job(fits=1)

    def fit(y):
        return kernels.least_squares(lambda p: curve(jnp, p, x) - y, start)

    return jax.vmap(fit), [((batch, len(x)), np.float64)]


JOBS: dict[str, Job] = {
    "draws": (partial(kernels.bootstrap_counts, 0, rows=178), [((65536,), np.uint32)]),
    "qda": discriminant(65536, 178, 13),
    "lda": discriminant(65536, 178, 13, pooled=True),
    "qda-wide": discriminant(1024, 1000, 64),
    "qda-own-tables": discriminant(1024, 2000, 13, own=True),
    "network": network(8192, 178, (13, 10, 3)),
    "network-dual": network(256, 80, (1000, 10, 2)),
    "knn": neighbours(2048, kernels.neighbour_votes, 5),
    "parzen": neighbours(2048, partial(kernels.kernel_sums, kernel="normal"), 1.0),
    "curves": curves(100_000),
}


def compiled_text(job: Job) -> str:
    if jax.default_backend() == "gpu":
        card = jax.local_devices()[0]
    else:
        card = topologies.get_topology_desc("", "cuda", target_config=H100, topology="1x1x1")
        card = card.devices[0]
    function, types = job
    placed = jax.sharding.SingleDeviceSharding(card)
    with jax.enable_x64(True):
        arguments = [jax.ShapeDtypeStruct(*kind, sharding=placed) for kind in types]
        return jax.jit(function).lower(*arguments).compile().as_text()


def costs(text: str) -> Iterator[tuple[str, Counter]]:
    """The cost of a program outside its open loops, and then of a turn of each such loop."""
    bodies = dict(re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", text, re.M | re.S))
    waiting = [("once", [re.search(r"^ENTRY (%\S+)", text, re.M)[1]])]

    def cost(names: list[str]) -> Counter:
        total = Counter()
        for line in (line for name in names for line in bodies[name].splitlines()):
            found = INSTRUCTION.match(line)
            if not found or found["opcode"] in FREE:
                continue
            called = re.findall(
                r"(?:body|condition|to_apply|branch_computations)=\{?(%[\w.-]+)", line
            )
            turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            if found["opcode"] == "while" and turns:
                each = cost(called[1:]) + Counter(turns=1)
                total += Counter({key: int(turns[1]) * value for key, value in each.items()})
            elif found["opcode"] == "while":
                waiting.append(("each turn", called))
            elif found["opcode"] in ("call", "conditional"):
                total += cost(called) + Counter(waits=int(found["opcode"] == "conditional"))
            else:
                total += Counter(launches=1, bytes=result_bytes(found["type"]))
        return total

    for label, names in waiting:
        yield label, cost(names) + Counter(waits=int(label != "once"))


def result_bytes(kind: str) -> int:
    arrays = re.findall(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]", kind)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape)))
        for bits, shape in arrays
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}")
    names = parser.parse_args().jobs or list(JOBS)
    if unknown := set(names) - set(JOBS):
        parser.error(f"unknown job {unknown.pop()!r}")
    if jax.default_backend() != "gpu" and not (find_spec("jax_plugins") and on_accelerator()):
        print(f"Nothing to count: this needs a GPU, or the CUDA plug-in and {FORCING_VARIABLE}=1.")
        return
    print(
        f"{'job':16}{'part':10}{'launches':>10}{'counted turns':>15}{'waits':>7}{'results, MB':>13}"
    )
    for name in names:
        for label, cost in costs(compiled_text(JOBS[name])):
            counts = f"{cost['launches']:10}{cost['turns']:15}{cost['waits']:7}"
            print(f"{name:16}{label:10}{counts}{cost['bytes'] / 1e6:13,.0f}", flush=True)


if __name__ == "__main__":
    main()
