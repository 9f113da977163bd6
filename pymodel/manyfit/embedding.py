"""Compiler and linker flags for programs that call this installation's copy of libmanyfit."""

from pathlib import Path

__all__ = ["compile_flags", "link_flags"]


def compile_flags() -> list[str]:
    """Give the compiler flags with which a C program finds ``manyfit.h``.

    Returns
    -------
    list of str
        Flags for GCC or Clang.

    Raises
    ------
    ImportError
        If manyfit was installed without its C library.

    Examples
    --------
    >>> from manyfit.embedding import compile_flags, link_flags
    >>> command = ["cc", *compile_flags(), "program.c", *link_flags()]
    >>> command[1].startswith("-I")
    True
    """
    return [f"-I{_folder()}"]


def link_flags() -> list[str]:
    """Give the linker flags with which a C program uses this installation's libmanyfit.

    They record the library's folder in the program, so it runs without ``LD_LIBRARY_PATH``.

    Returns
    -------
    list of str
        Flags for GCC or Clang.

    Raises
    ------
    ImportError
        If manyfit was installed without its C library.

    Examples
    --------
    >>> from manyfit.embedding import link_flags
    >>> link_flags()[-1]
    '-lmanyfit'
    """
    return [f"-L{_folder()}", f"-Wl,-rpath,{_folder()}", "-lmanyfit"]


def _folder() -> Path:
    from manyfit_kernels.c.library import library_path

    return library_path().parent
