"""`manyfit info`: what this installation runs on."""

from typing import Any

from manyfit import __version__
from manyfit.cli.options import Json
from manyfit.cli.output import print_entries, print_json

_PACKAGES = ("numpy", "scipy", "scikit-learn", "pandas", "jax", "jaxlib", "cffi", "distributed")


def info(as_json: Json = False) -> None:
    """Show the backends, instruction set, devices and versions."""
    from manyfit.engine.pool import thread_count

    backends, versions, threads = (
        {n: _backend(n) for n in ("c", "jax")},
        _versions(),
        thread_count(-1),
    )
    if as_json:
        print_json({"backends": backends, "threads": threads, "versions": versions})
        return
    print_entries(
        [
            ("C", _sentence(backends["c"])),
            ("JAX", _sentence(backends["jax"])),
            ("Threads", str(threads)),
            ("Versions", ", ".join(f"{name} {version}" for name, version in versions.items())),
        ]
    )


def _backend(name: str) -> dict[str, Any]:
    from manyfit_kernels import get_backend

    try:
        get_backend(name)
    except ImportError as error:
        return {"available": False, "reason": str(error)}
    if name == "c":
        from manyfit_kernels.c import supported_isas

        supported = supported_isas()
        return {"available": True, "instruction_set": supported[-1], "supported": supported}
    return _jax_devices()


def _jax_devices() -> dict[str, Any]:
    import jax

    from manyfit_kernels.jax.startup import start_devices

    platform, problem = start_devices()
    if platform is None:
        return {"available": False, "reason": f"JAX cannot start any device: {problem}"}
    found = {"available": True, "devices": [device.device_kind for device in jax.devices()]}
    return found | {"gpu_problem": problem} if problem else found


def _sentence(backend: dict[str, Any]) -> str:
    if not backend["available"]:
        return str(backend["reason"])
    if "devices" in backend:
        problem = backend.get("gpu_problem")
        devices = f"devices: {', '.join(backend['devices'])}"
        return f"{devices}. The GPU will not start: {problem}" if problem else devices
    return f"instruction set {backend['instruction_set']}, of {', '.join(backend['supported'])}"


def _versions() -> dict[str, str]:
    import platform
    from contextlib import suppress
    from importlib.metadata import PackageNotFoundError, version

    versions = {"manyfit": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
