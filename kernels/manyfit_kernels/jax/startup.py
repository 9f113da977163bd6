"""Starting JAX's devices, and saying in one sentence why a GPU is not among them."""

import logging
import warnings
from functools import cache
from typing import NamedTuple

import jax


class Startup(NamedTuple):
    """What JAX found when it started in this process."""

    platform: str | None  # "cpu", "gpu" or another; None if it could start no device at all
    problem: str | None  # why an installed or requested accelerator did not start


@cache
def start_devices() -> Startup:
    """Start JAX's devices. A failure is returned, and is neither raised nor logged."""
    problems: list[str] = []

    def keep_failure(record: logging.LogRecord) -> bool:
        if record.exc_info:
            problems.append(str(record.exc_info[1]))
        return not record.exc_info

    # JAX logs a traceback for a plug-in that cannot load, and raises if its client cannot start.
    logger = logging.getLogger("jax._src.xla_bridge")
    logger.addFilter(keep_failure)
    try:
        # After such an error, JAX carries on with the devices that it had already started.
        platform = _default_platform(problems) or _default_platform(problems)
    finally:
        logger.removeFilter(keep_failure)
    failed = problems and platform in ("cpu", None)
    return Startup(platform, " ".join(problems[0].split()) if failed else None)


def _default_platform(problems: list[str]) -> str | None:
    try:
        return jax.default_backend()
    except RuntimeError as error:
        problems.append(str(error))
    except (AssertionError, AttributeError):
        # This is how JAX fails when it has passed over every platform that it was allowed.
        problems.append("JAX_PLATFORMS names no device that is visible; unset it, or add cpu")
    return None


@cache
def warn_if_gpu_failed() -> None:
    """Say, once in a process, that work meant for a GPU stays on the processor."""
    if problem := start_devices().problem:
        message = f"the GPU will not start, so manyfit runs on the processor: {problem}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
