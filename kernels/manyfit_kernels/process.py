"""JAX's settings for a process that manyfit owns. The library applies them to no other."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_MOST_PROGRAMS = 4096  # in the cache; a comparison of three models compiles a few dozen


def configure_process(keep_compiled: bool = True) -> None:
    """Make JAX share the GPU and keep what it compiles. Call this before JAX first runs anything.

    It is for the command line and for manyfit's own workers, since it sets environment variables.
    It does not import JAX, and the user's own value for any of the variables stands.
    """
    # By default each process would take three quarters of the card at its start.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not keep_compiled:
        return
    # By default JAX keeps no program that compiles within a second, and most of ours do.
    _set_default("jax_persistent_cache_min_compile_time_secs", 0)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _cache_folder()):
        _set_default("jax_compilation_cache_dir", str(folder))


def _set_default(option: str, value: str | int) -> None:
    if option.upper() in os.environ:
        return
    os.environ[option.upper()] = str(value)
    if jax := sys.modules.get("jax"):  # it has already read the environment
        jax.config.update(option, value)


def _cache_folder() -> Path | None:
    """The user's folder of compiled programs, or None if it cannot be written."""
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "manyfit", "jax")
        # The files are machine code that JAX will run, so only their owner may write here.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # the second means that there is no home folder
        return None
    _drop_oldest(folder)
    return folder if os.access(folder, os.W_OK) else None


def _drop_oldest(folder: Path) -> None:
    """Halve a full cache. JAX's own limit needs another package, and locks at every access."""
    with suppress(OSError):  # another process may be doing the same
        programs = [entry for entry in os.scandir(folder) if entry.name.endswith("-cache")]
        if len(programs) > _MOST_PROGRAMS:
            programs.sort(key=lambda entry: entry.stat().st_mtime)
            for entry in programs[: -_MOST_PROGRAMS // 2]:
                os.unlink(entry)
