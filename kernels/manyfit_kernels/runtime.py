"""What the code around the kernels needs to know of the backend that it runs on."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import NamedTuple, ParamSpec, Protocol, TypeVar

from manyfit_kernels.shapes import Array

P = ParamSpec("P")
T = TypeVar("T")


class Devices(NamedTuple):
    """The devices over which a backend spreads a batch of replicates.

    Attributes
    ----------
    number : int
        How many devices this process has.
    memory : int or None
        The bytes of memory on each accelerator, or None for the CPU.

    Examples
    --------
    >>> from manyfit_kernels import get_backend
    >>> get_backend().devices().number >= 1
    True
    """

    number: int = 1
    memory: int | None = None


class Runtime(Protocol):
    """How a backend holds arrays, compiles, and uses its devices."""

    name: str
    xp: ModuleType  # the namespace of the backend's arrays
    compiles: bool  # it compiles for each shape, so a job's chunks should be padded to one size

    def float64(self) -> AbstractContextManager[object]:
        """A scope in which this thread's kernels keep float64. Convert to NumPy inside it."""

    def compile(self, function: Callable[P, T], *static: str) -> Callable[P, T]:
        """Fuse a module-level function that is written against its inputs' array namespace.

        `static` names its arguments that are not arrays. They must be hashable.
        """

    def devices(self) -> Devices:
        """How many devices there are, and the memory of each."""

    def spread(self, array: Array) -> Array:
        """Split the leading axis over the devices. What is computed from it is split likewise."""

    def padded_size(self, count: int, full: int) -> int:
        """The size at which to run `count` replicates, in a job whose chunks hold `full`."""
        return full if self.compiles else count

    def is_out_of_memory(self, error: BaseException) -> bool:
        """Whether `error` reports a shortage of memory, which a smaller chunk might avoid."""
        # XLA's status code is in the message, and the exception's type depends on the caller.
        return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
