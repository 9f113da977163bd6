"""What a measurement was made on."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

from manyfit_kernels import get_backend


def processor() -> str:
    details = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def device(backend: str) -> str:
    kernels = get_backend(backend)
    if kernels.name == "c":
        from manyfit_kernels.c import supported_isas

        return f"{processor()}, {supported_isas()[-1]}"
    import jax

    first = jax.local_devices()[0]
    name = processor() if first.platform == "cpu" else first.device_kind
    return f"{name}, JAX {version('jax')}"
