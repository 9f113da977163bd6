"""How time grows with the replicates and the rows, and falls with a second core."""

from collections.abc import Iterator
from functools import partial

import manyfit as mf
from manyfit.benchmark.tables import Sample, simulated, wine

from harness import Job, Side, running_on, two_cores
from jobs.networks import ten_epochs
from jobs.sides import C, bootstrap


def _on_two_cores(model, sample: Sample, least: int) -> Side:
    cores, side = two_cores(), bootstrap(model, sample, "c", least=least, n_jobs=2)

    def run(count: int) -> float:
        with running_on(cores):
            return side.run(count)

    return side._replace(run=run)


def scaling(seed: int) -> Iterator[Job]:
    models = {"LDA": mf.LinearDiscriminant(), "QDA": mf.QuadraticDiscriminant(), "LM": ten_epochs()}
    for name, model in models.items():
        least = 400 if name == "LM" else 200_000
        yield Job(
            f"{name} on two cores, wine",
            {
                "one core": partial(bootstrap, model, wine(), "c", least=least),
                "two cores": partial(_on_two_cores, model, wine(), least),
            },
        )
    sizes = [(wine(), 10**power) for power in (3, 4, 5, 6)]
    sizes += [(simulated(178 * 10**power, 13, 3, seed), 2000) for power in (1, 2)]
    for sample, count in sizes:
        side = partial(_exactly, models["QDA"], sample, count)
        yield Job(f"{count:,} QDA refits, {sample.name}", {C: side})


def _exactly(model, sample: Sample, count: int) -> Side:
    return bootstrap(model, sample, "c", least=count)._replace(most=count)
