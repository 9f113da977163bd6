"""Checking and timing the kernels over batch sizes and precisions."""

import io
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from manyfit.benchmark.hardware import device
from manyfit.benchmark.tables import Sample
from manyfit.benchmark.timing import time_call
from manyfit.benchmark.workloads import WORKLOADS, Workload
from manyfit_kernels import get_backend

# An LM step solves a system of condition 1e3 to 1e5, and so loses that much of the precision.
TOLERANCES = {"float64": 1e-8, "float32": 1e-2}

_LONGEST_CALL = 0.25  # seconds; a default sweep takes no larger batch after such a call
_MOST_BYTES = 8 << 30


class Measurement(NamedTuple):
    kernel: str
    backend: str
    device: str
    precision: str
    batch: int
    error: float  # against float64 NumPy
    passed: bool
    compile_seconds: float  # what the first call took beyond the others
    microseconds: float  # for each replicate
    gflops: float


def sweep(
    sample: Sample,
    backends: Sequence[str],
    kernels: Sequence[str],
    precisions: Sequence[str],
    batches: Sequence[int] | None,
    budget: float,
) -> Iterator[Measurement]:
    """Without `batches`, sizes grow from 16 until a call is long enough to be sure of."""
    for backend, kernel, precision in product(backends, kernels, precisions):
        build = WORKLOADS[kernel]
        if backend == "c" and precision == "float32" and not build.float32_in_c:
            continue
        for batch in batches or _growing(sample, backend):
            found = _measure(build, backend, sample, batch, precision, budget)
            yield found
            if not batches and found.microseconds * batch * 1e-6 > _LONGEST_CALL / 4:
                break


def _bytes_each(sample: Sample) -> int:
    n, p = sample.x.shape
    return int(8 * sample.classes * (2 * n + 4 * p * p))


def _growing(sample: Sample, backend: str) -> list[int]:
    on_cpu = backend == "c" or _platform() == "cpu"
    sizes = (16, 256, 4096) if on_cpu else (16, 256, 4096, 65536, 262144)
    return [size for size in sizes if size == 16 or size * _bytes_each(sample) < _MOST_BYTES]


def _platform() -> str:
    import jax

    return jax.default_backend()


def _measure(
    build: type[Workload], backend: str, sample: Sample, batch: int, precision: str, budget: float
) -> Measurement:
    if batch * _bytes_each(sample) > _MOST_BYTES:
        raise ValueError(f"a batch of {batch} on this table passes the limit of 8 GiB")
    kernels = get_backend(backend)
    with kernels.float64():
        workload = build(kernels, sample, batch, precision)
        first, best, _ = time_call(workload.run, budget)
        error = workload.error()
    return Measurement(
        *(build.name, backend, device(backend), precision, batch),
        error=error,
        passed=error <= TOLERANCES[precision],
        compile_seconds=max(first - best, 0.0) if backend == "jax" else 0.0,
        microseconds=1e6 * best / batch,
        gflops=1e-9 * build.flops(sample) * batch / best,
    )


def plot(measurements: Sequence[Measurement], title: str, file_format: str) -> bytes:
    """Time for each replicate against the batch size, one panel a kernel."""
    from matplotlib.figure import Figure

    kernels = list(dict.fromkeys(found.kernel for found in measurements))
    lines = list(dict.fromkeys((found.backend, found.precision) for found in measurements))
    figure = Figure(figsize=(max(3 * len(kernels), 7), 3.6), layout="constrained")
    axes = figure.subplots(1, len(kernels), squeeze=False)[0]
    legend = {}
    for (kernel, ax), (shade, line) in product(zip(kernels, axes, strict=True), enumerate(lines)):
        shown = [m for m in measurements if (m.kernel, m.backend, m.precision) == (kernel, *line)]
        sizes, times = [m.batch for m in shown], [m.microseconds for m in shown]
        legend[", ".join(line)] = ax.loglog(sizes, times, "o-", color=f"C{shade}")[0]
    for kernel, ax in zip(kernels, axes, strict=True):
        sizes = sorted({m.batch for m in measurements if m.kernel == kernel})
        ax.set_xticks([], minor=True)
        ax.set_xticks(sizes, map(str, sizes))
        ax.set(title=kernel, xlabel="batch")
    axes[0].set_ylabel("µs for each replicate")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title, parse_math=False)
    figure.savefig(picture := io.BytesIO(), format=file_format, dpi=120)
    return picture.getvalue()
