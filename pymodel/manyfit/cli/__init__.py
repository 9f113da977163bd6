"""The `manyfit` command. Its modules import NumPy and the rest only once a command runs."""

import atexit
import gc
import os
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from manyfit import __version__
from manyfit.cli.bench import bench
from manyfit.cli.compare import compare
from manyfit.cli.config import config
from manyfit.cli.dominance import dominance
from manyfit.cli.fit import fit
from manyfit.cli.info import info
from manyfit.cli.models import model_list
from manyfit.cli.options import with_option_groups
from manyfit.cli.output import remark
from manyfit.cli.predict import predict
from manyfit.cli.study import study
from manyfit.cli.validate import validate
from manyfit_kernels import configure_process

_INTERRUPTED = 130
_SECONDS_TO_TIDY = 0.3

# Plain help: the rich kind takes longer to import than everything else together.
app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    add_completion=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (compare, fit, predict, validate, dominance, study, bench, info, config):
    app.command(epilog=model_list() if _command is compare else None)(with_option_groups(_command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"manyfit {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Which classifier is better on your table, and how sure can you be?

    Start with: manyfit compare wine
    """


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status. Bad input gets one line on standard error."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(list(arguments), prog_name="manyfit", obj=list(arguments))
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        remark(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
    except MemoryError:
        remark("error: there is not enough memory; use fewer rows, columns or --jobs")
    except (ValueError, ImportError) as error:
        remark(f"error: {error}")
    return 1


def _show_warning(message: Warning | str, *where: object, **details: object) -> None:
    remark(f"warning: {message}")


def main() -> None:
    gc.set_threshold(200_000)  # else collecting takes a third of the time that imports do
    # `bench` reports the time that compiling takes, which a cache would hide.
    configure_process(keep_compiled=sys.argv[1:2] != ["bench"])
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # After Ctrl-C, a normal exit would wait for a compiler or another library's fit to end. So
    # leave as soon as the other exit handlers have run, or else at a deadline.
    deadline = threading.Timer(_SECONDS_TO_TIDY, os._exit, [_INTERRUPTED])
    deadline.daemon = True
    atexit.register(lambda: deadline.is_alive() and os._exit(_INTERRUPTED))
    status = run(sys.argv[1:])
    if status == _INTERRUPTED:
        remark("interrupted")
        deadline.start()
    gc.freeze()  # and would go through every module once more on the way out
    sys.exit(status)
