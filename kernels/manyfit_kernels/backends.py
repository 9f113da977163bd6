"""The seam: one object through which callers reach either set of kernels."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

BACKEND_NAMES = ("auto", "c", "jax")

# Operations that take a CPU tens of seconds: enough to repay starting a GPU and compiling for it.
GPU_WORTHY_FLOPS = 1e12


class Backend:
    """The kernels of one backend, as attributes, and what code around them needs to run there."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._kernels = importlib.import_module(f"manyfit_kernels.{name}")

    def __getattr__(self, kernel: str) -> Any:
        return getattr(self._kernels, kernel)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_backend, (self.name,)

    def __repr__(self) -> str:
        return f"Backend({self.name!r})"

    def float64(self) -> AbstractContextManager[Any]:
        """A scope in which this thread's kernels keep float64. Convert to NumPy inside it."""
        if self.name == "c":
            return nullcontext()
        import jax

        return cast(AbstractContextManager[Any], jax.enable_x64(True))

    def compile(self, function: F, *static: str) -> F:
        """Fuse a module-level function, written against its inputs' array namespace, on JAX."""
        return function if self.name == "c" else cast(F, _jit(function, static))


@cache
def _jit(function: Callable[..., Any], static: tuple[str, ...]) -> Callable[..., Any]:
    import jax

    return jax.jit(function, static_argnames=static)


@cache
def _load(name: str) -> Backend | ImportError:
    try:
        return Backend(name)
    except ImportError as error:
        return error


def available_backends() -> list[str]:
    """The backends that load on this machine. Imports JAX if it is installed."""
    return [name for name in BACKEND_NAMES[1:] if isinstance(_load(name), Backend)]


@cache
def _has_gpu() -> bool:
    # Importing JAX takes most of a second, so look for an accelerator plug-in first.
    if find_spec("jax_plugins") is None or not isinstance(_load("jax"), Backend):
        return False
    import jax

    return jax.default_backend() == "gpu"


def get_backend(name: str = "auto", flops: float = 0) -> Backend:
    """The named backend. "auto" is JAX on a GPU if a job of `flops` repays it, else C, else JAX."""
    if not isinstance(name, str) or name not in BACKEND_NAMES:
        raise ValueError(f"unknown backend {name!r}; choose one of {', '.join(BACKEND_NAMES)}")
    candidates = [name]
    if name == "auto":
        candidates = ["jax"] if flops >= GPU_WORTHY_FLOPS and _has_gpu() else ["c", "jax"]
    reasons = []
    for candidate in candidates:
        loaded = _load(candidate)
        if isinstance(loaded, Backend):
            return loaded
        reasons.append(f"the {candidate} backend is not available: {loaded}")
    raise ImportError("; ".join(reasons))
