"""`manyfit bench`: check the kernels, and time them on this machine."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from manyfit.cli.options import Json, option
from manyfit.cli.output import check_outputs, print_entries, print_json, print_table
from manyfit.cli.progress import waiting

if TYPE_CHECKING:
    from manyfit.benchmark.suite import Measurement
    from manyfit.benchmark.tables import Sample

_PICTURES = ("png", "svg", "pdf")
_MOST_PRODUCTS = 10**9  # rows x columns^2 of a simulated table


def bench(
    backend: Annotated[str, option("The backends to time: c, jax or c,jax.", "NAMES")] = "all",
    kernels: Annotated[
        str, option("The kernels to time, from covariance,lda,qda,lm,elimination.", "NAMES")
    ] = "all",
    precision: Annotated[str, option("float64, float32 or float64,float32.", "NAMES")] = "all",
    batches: Annotated[
        str | None,
        option(
            "The numbers of fits in a batch, such as 100,10000. By default they rise from 16.",
            "SIZES",
        ),
    ] = None,
    shape: Annotated[
        str | None,
        option("Use a simulated table of this shape, instead of wine.", "ROWS,COLS,CLASSES"),
    ] = None,
    seconds: Annotated[
        float, option("The time to spend on each measurement.", "S", min=0, max=60)
    ] = 0.1,
    plot: Annotated[
        Path | None, option("Also plot the times, in a .png, .svg or .pdf file.", "FILE")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check the kernels against NumPy, and time them."""
    from manyfit.base.atomic import replacing
    from manyfit.benchmark import suite
    from manyfit.benchmark.workloads import WORKLOADS
    from manyfit_kernels import available_backends

    backends = (
        available_backends() if backend == "all" else _names("backend", backend, ("c", "jax"))
    )
    chosen = _names("kernel", kernels, WORKLOADS), _names("precision", precision, suite.TOLERANCES)
    sizes = None if batches is None else _whole_numbers("--batches", batches)
    sample = _sample(shape)
    check_outputs({"--plot": plot}, [])
    if plot and plot.suffix[1:].lower() not in _PICTURES:
        raise ValueError(f"--plot must end in one of {', '.join(_PICTURES)}")
    with waiting("Timing"):
        found = list(suite.sweep(sample, backends, *chosen, sizes, seconds))
    if not found:
        raise ValueError("in C, only the lm kernel has a float32 form")

    devices = {measured.backend: measured.device for measured in found}
    if as_json:
        print_json({"table": sample.name, "measurements": [each._asdict() for each in found]})
    else:
        print_entries([("Table", sample.name), *devices.items()])
        _print_measurements(found)
    if plot:
        title = f"{sample.name}: {'; '.join(devices.values())}"
        with replacing(plot) as stream:
            stream.write(suite.plot(found, title, plot.suffix[1:].lower()))
    if wrong := {f"{m.kernel} ({m.backend}, {m.precision})" for m in found if not m.passed}:
        raise ValueError(f"these kernels disagree with NumPy: {', '.join(sorted(wrong))}")


def _names(kind: str, given: str, options: Collection[str]) -> list[str]:
    from manyfit.base.validation import check_option

    names = list(options) if given == "all" else [name.strip() for name in given.split(",")]
    for name in names:
        check_option(kind, name, options)
    return names


def _whole_numbers(flag: str, given: str) -> list[int]:
    parts = [part.strip() for part in given.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise ValueError(f"{flag} takes positive whole numbers with commas between, not {given!r}")
    return list(map(int, parts))


def _sample(shape: str | None) -> "Sample":
    from manyfit.benchmark import tables

    if shape is None:
        return tables.wine()
    sizes = _whole_numbers("--shape", shape)
    if len(sizes) != 3 or sizes[2] < 2 or sizes[0] < 4 * (sizes[1] + 1) * sizes[2]:
        raise ValueError(
            "--shape takes ROWS,COLS,CLASSES, with at least two classes and at least 4 x (COLS + "
            "1) rows for each"
        )
    if sizes[0] * sizes[1] ** 2 > _MOST_PRODUCTS:
        raise ValueError(f"--shape is limited to ROWS x COLS x COLS = {_MOST_PRODUCTS:,}")
    return tables.simulated(*sizes)


def _print_measurements(found: "list[Measurement]") -> None:
    import pandas as pd

    for backend in dict.fromkeys(measured.backend for measured in found):
        own = [measured for measured in found if measured.backend == backend]
        rows = [
            {
                "precision": measured.precision,
                "batch": measured.batch,
                "us each": f"{measured.microseconds:,.3f}",
                "GFLOP/s": f"{measured.gflops:,.1f}",
                "compile s": f"{measured.compile_seconds:.2f}",
                "error": f"{measured.error:.0e}" + " WRONG" * (not measured.passed),
            }
            for measured in own
        ]
        title = "C, on one core" if backend == "c" else "JAX"
        print_table(title, pd.DataFrame(rows, pd.Index([m.kernel for m in own], name="kernel")))
