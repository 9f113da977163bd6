"""`manyfit config`: flags for C programs that call libmanyfit."""

from typing import Annotated

from manyfit.cli.options import Json, option
from manyfit.cli.output import print_json


def config(
    cflags: Annotated[bool, option("Print only the compiler's flags.", None, "--cflags")] = False,
    libs: Annotated[bool, option("Print only the linker's flags.", None, "--libs")] = False,
    as_json: Json = False,
) -> None:
    """Print the flags that build a C program against libmanyfit.

    For example: cc program.c $(manyfit config --cflags --libs)
    """
    import shlex

    from manyfit.embedding import compile_flags, link_flags

    flags = {}
    if cflags or not libs:
        flags["cflags"] = compile_flags()
    if libs or not cflags:
        flags["libs"] = link_flags()
    if as_json:
        print_json(flags)
    else:
        print(shlex.join(flag for group in flags.values() for flag in group))
