"""The one error policy: a model's own failure is data, and any other error is raised."""

import traceback
from concurrent.futures import BrokenExecutor, CancelledError

# These only call a model, so an error that starts in one of them is about that model's interface.
_CALLERS = ("manyfit.models.real_fits", "manyfit.engine.inner_cv")


def is_models_own(error: BaseException) -> bool:
    """False for a fault of the machine, for cancellation, and for a bug in manyfit."""
    if _is_machine_fault(error) or (error.__cause__ and _is_machine_fault(error.__cause__)):
        return False
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    origin: str = frames[-1].f_globals.get("__name__", "") if frames else ""
    # manyfit refuses bad input with a ValueError, so any other error from its code is a bug.
    is_ours = origin.startswith(("manyfit.", "manyfit_kernels.")) and origin not in _CALLERS
    return isinstance(error, ValueError | ImportError) or not is_ours


def _is_machine_fault(error: BaseException) -> bool:
    # Other libraries' device errors are known by name, so that none has to be imported.
    on_device = any(word in type(error).__name__ for word in ("OutOfMemory", "Xla", "JaxRuntime"))
    return on_device or isinstance(error, MemoryError | OSError | CancelledError | BrokenExecutor)


def cause_of(error: BaseException) -> str:
    """The first paragraph of an exception's message, on one line."""
    message = " ".join(str(error).strip().split("\n\n")[0].split())[:400]
    return (
        message if type(error) is ValueError and message else f"{type(error).__name__}: {message}"
    )
