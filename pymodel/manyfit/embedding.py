"""Compiler and linker flags for programs that call this installation's copy of libmanyfit."""

from manyfit_kernels.c.library import library_path

__all__ = ["compile_flags", "link_flags"]


def compile_flags() -> list[str]:
    """Where `manyfit.h` is. Raises ImportError if the library was not built."""
    return [f"-I{library_path().parent}"]


def link_flags() -> list[str]:
    """These record the library's folder in the program, which then runs as it is."""
    folder = library_path().parent
    return [f"-L{folder}", f"-Wl,-rpath,{folder}", "-lmanyfit"]
