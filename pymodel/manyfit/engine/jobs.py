"""A job is some work on every replicate of some draws. Its chunks run anywhere, in any order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from manyfit.base.batch import Batch, Effort, Table
from manyfit.engine.draws import Draw, Draws, Numbers
from manyfit.engine.sizing import chunk_size
from manyfit_kernels import Backend, get_backend

R = TypeVar("R")


class Chunk(NamedTuple):
    """Consecutive replicates, as the work receives them."""

    kernels: Backend
    batch: Batch  # On a backend that compiles, the last replicate is repeated to fill it.
    draw: Draw
    numbers: Numbers  # of the replicates that are not such padding


class Done(NamedTuple, Generic[R]):
    replicates: range
    result: R
    backend: str


@dataclass(frozen=True, eq=False)
class Job(Generic[R]):
    """It names its backend, so that each process that runs it chooses its own and sizes for it."""

    work: Callable[[Chunk], R]
    draws: Draws
    table: Table
    seed: int
    effort: Effort  # of one replicate
    backend: str = "auto"
    holds_gil: bool = False  # Then only processes run it in parallel, and no accelerator helps.
    # The jobs of one model are placed as if each had this many replicates, so that they share a
    # backend and what it has compiled. 0 stands for the job's own number.
    placed_for: int = 0

    @property
    def kernels(self) -> Backend:
        count = self.placed_for or self.draws.count
        return get_backend(self.backend, 0 if self.holds_gil else self.effort.flops * count)

    @property
    def is_padded(self) -> bool:
        return self.kernels.compiles and not self.holds_gil

    @property
    def size(self) -> int:
        """The replicates in a chunk."""
        count = self.placed_for if self.is_padded and self.placed_for else self.draws.count
        # A replicate's own table may be drawn on the host.
        table, devices = self.table, self.kernels.devices()
        effort = self.effort + Effort(0, 0, 24 * table.rows * table.columns * self.draws.own_tables)
        return chunk_size(effort, table.rows, count, devices, self.is_padded)

    def run(self, replicates: range) -> list[Done[R]]:
        """The one loop over replicates."""
        size = self.size
        return [done for part in cut(replicates, size) for done in self._run_chunk(part, size)]

    def _run_chunk(self, replicates: range, size: int) -> list[Done[R]]:
        kernels, numbers = (
            self.kernels,
            np.arange(replicates.start, replicates.stop, dtype=np.uint32),
        )
        filled = (
            np.pad(numbers, (0, size - len(numbers)), mode="edge") if self.is_padded else numbers
        )
        try:
            with kernels.float64():
                draw = self.draws.draw(kernels, self.seed, filled)
                # What is computed from the weights follows them to the device.
                moves = self.is_padded and isinstance(draw.weights, np.ndarray)
                weights = kernels.xp.asarray(draw.weights) if moves else draw.weights
                batch = Batch(
                    draw.table or self.table,
                    kernels.spread(weights),
                    self.seed,
                    self.draws.streams_of(filled),
                    self.draws.held_out_only,
                ).knowing(self.draws.least_weight)
                result = self.work(Chunk(kernels, batch, draw, numbers))
                return [Done(replicates, result, kernels.name)]
        except Exception as error:
            if len(filled) == 1 or not kernels.is_out_of_memory(error):
                raise
        # Outside the handler, the failed attempt's arrays have been freed.
        half = (len(filled) + 1) // 2
        return [done for part in cut(replicates, half) for done in self._run_chunk(part, half)]


def cut(replicates: range, size: int) -> Iterator[range]:
    """Cut at the multiples of `size`, so that a resumed run has the chunks of an unbroken one."""
    start = replicates.start
    while start < replicates.stop:
        stop = min(replicates.stop, (start // size + 1) * size)
        yield range(start, stop)
        start = stop
