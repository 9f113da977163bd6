"""The seam: one object through which callers reach either set of kernels."""

from functools import cache
from importlib.util import find_spec
from typing import Protocol, cast

from manyfit_kernels.runtime import Runtime
from manyfit_kernels.signatures import Kernels

BACKEND_NAMES = ("auto", "c", "jax")

# Operations that take a CPU tens of seconds: enough to repay starting a GPU and compiling for it.
GPU_WORTHY_FLOPS = 1e12


class Backend(Kernels, Runtime, Protocol):
    """The kernels of one backend, as attributes, and what code around them needs to run there."""


class _Joined:
    """The public members of a runtime and of its kernels on one object, which pickles by name.

    Passing them here is what makes the type checker compare each backend with the protocols.
    """

    def __init__(self, runtime: Runtime, kernels: Kernels, kernel_names: list[str]) -> None:
        self.name = runtime.name
        vars(self).update({name: getattr(kernels, name) for name in kernel_names})
        vars(self).update({name: getattr(runtime, name) for name in dir(runtime) if name[0] != "_"})

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return get_backend, (self.name,)

    def __repr__(self) -> str:
        return f"Backend({self.name!r})"


def _import_backend(name: str) -> _Joined:
    if name == "c":
        import manyfit_kernels.c as c
        from manyfit_kernels.c.runtime import CRuntime

        return _Joined(CRuntime(), c, c.__all__)
    import manyfit_kernels.jax as jax
    from manyfit_kernels.jax.runtime import JaxRuntime

    return _Joined(JaxRuntime(), jax, jax.__all__)


@cache
def _load(name: str) -> Backend | ImportError:
    try:
        return cast(Backend, _import_backend(name))
    except ImportError as error:
        return error


def available_backends() -> list[str]:
    """The backends that load on this machine. Imports JAX if it is installed."""
    return [name for name in BACKEND_NAMES[1:] if not isinstance(_load(name), ImportError)]


@cache
def _has_gpu() -> bool:
    # Importing JAX takes most of a second, so look for an accelerator plug-in first.
    if find_spec("jax_plugins") is None or isinstance(_load("jax"), ImportError):
        return False
    from manyfit_kernels.jax.startup import start_devices, warn_if_gpu_failed

    warn_if_gpu_failed()
    return start_devices().platform == "gpu"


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
        if not isinstance(loaded, ImportError):
            return loaded
        reasons.append(f"the {candidate} backend is not available: {loaded}")
    raise ImportError("; ".join(reasons))
