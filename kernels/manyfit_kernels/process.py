"""JAX's settings for a process that manyfit owns. The library applies them to no other."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_MOST_PROGRAMS = 4096  # in the cache; a comparison of three models compiles a few dozen


def configure_process(keep_compiled: bool = True) -> None:
    """Make JAX share the GPU with other processes, and keep the programs that it compiles.

    Call this before JAX first runs anything. It sets environment variables for the whole process,
    so manyfit itself calls it only in its command line and its own workers. It does not import JAX,
    and it does not override a variable that you have set.

    Parameters
    ----------
    keep_compiled : bool, default=True
        Whether to cache compiled programs in ``manyfit/jax`` under ``XDG_CACHE_HOME`` or
        ``~/.cache``, so that a later process need not compile them again.

    Examples
    --------
    >>> import os
    >>> from manyfit_kernels import configure_process
    >>> configure_process(keep_compiled=False)
    >>> "XLA_PYTHON_CLIENT_PREALLOCATE" in os.environ
    True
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
