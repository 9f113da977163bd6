"""Compiler and linker flags for programs that call this installation's copy of libmanyfit."""

from pathlib import Path

__all__ = ["compile_flags", "link_flags"]


def compile_flags() -> list[str]:
    """Where `manyfit.h` is. Raises ImportError if the library was not built."""
    return [f"-I{_folder()}"]


def link_flags() -> list[str]:
    """These record the library's folder in the program, which then runs as it is."""
    return [f"-L{_folder()}", f"-Wl,-rpath,{_folder()}", "-lmanyfit"]


def _folder() -> Path:
    from manyfit_kernels.c.library import library_path

    return library_path().parent
