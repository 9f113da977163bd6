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
    """The kernels of one backend, and what the code around them needs in order to run there.

    Get one from `get_backend`. Each kernel is an attribute, and :doc:`/docs/kernels` describes
    them. Call them inside ``with backend.float64():``, since JAX otherwise computes in float32.

    Attributes
    ----------
    name : {"c", "jax"}
        The backend's name.
    xp : module
        The namespace of its arrays: ``numpy`` or ``jax.numpy``.
    compiles : bool
        Whether it compiles a program for each new shape of array.

    Examples
    --------
    >>> import numpy as np
    >>> from manyfit_kernels import get_backend
    >>> kernels = get_backend()
    >>> x, y = np.array([[1.0], [2.0], [6.0]]), np.zeros(3, np.int32)
    >>> weights = np.array([[1.0, 1.0, 1.0], [1.0, 1.0, 0.0]])  # two replicates
    >>> with kernels.float64():
    ...     print(kernels.moments(x, y, weights, 1, False).mean.ravel())
    [3.  1.5]
    """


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
    """List the backends that load on this machine. This imports JAX if it is installed.

    Returns
    -------
    list of str
        "c", "jax" or both.

    Examples
    --------
    >>> from manyfit_kernels import available_backends, get_backend
    >>> get_backend().name in available_backends()
    True
    """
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
    """Get the kernels of one backend.

    The two backends, C and JAX, hold the same kernels and give the same results to rounding. The
    ``backend`` parameter of every model and analysis takes the names that this function takes.

    Parameters
    ----------
    name : {"auto", "c", "jax"}, default="auto"
        "auto" chooses JAX if there is a GPU and the job is large enough to repay compiling for it.
        Otherwise it chooses C, or JAX on the CPU if the C library is not installed.
    flops : float, default=0
        The rough number of operations in the job, by which "auto" decides.

    Returns
    -------
    Backend
        An object that has the kernels as attributes.

    Raises
    ------
    ImportError
        If the backend is not installed. The message gives the reason.

    Examples
    --------
    >>> from manyfit_kernels import get_backend
    >>> get_backend().name in ("c", "jax")
    True
    """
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
