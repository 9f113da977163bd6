"""A progress bar on a terminal's standard error or in a notebook, or the caller's own function."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from manyfit.base.validation import check_option

Report = Callable[[int, int], object]  # fits done, fits in all
Progress = bool | str | Report | None

_QUIET_SECONDS = 1.0  # a shorter run needs no bar
_REDRAW_SECONDS = 0.2


def check_progress(progress: Progress) -> None:
    if not callable(progress):
        check_option("progress", progress, ("auto", True, False, None))


@contextmanager
def reporting(progress: Progress) -> Iterator[Report]:
    if callable(progress):
        yield progress
        return
    watched = _in_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    if not (progress is True or (progress == "auto" and watched)):
        yield lambda done, total: None
        return
    with ExitStack() as stack:
        due = time.monotonic() + (0 if progress is True else _QUIET_SECONDS)
        draw: Report | None = None

        def report(done: int, total: int) -> None:
            nonlocal due, draw
            if time.monotonic() >= due or (draw and done == total):
                draw = draw or stack.enter_context(_notebook_bar() if _in_notebook() else _bar())
                draw(done, total)
                due = time.monotonic() + _REDRAW_SECONDS

        yield report


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _bar() -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import Progress as Bar

    console = Console(stderr=True)
    with Bar(
        console=console, auto_refresh=False, transient=console.is_terminal, redirect_stdout=False
    ) as bar:
        task = bar.add_task("Refitting", total=None)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, description=_words(done, total), refresh=True
        )


@contextmanager
def _notebook_bar() -> Iterator[Report]:
    # Plain HTML, since rich's bar would need ipywidgets.
    display = sys.modules["IPython"].display.display
    handle = display({"text/plain": ""}, raw=True, display_id=True)

    def draw(done: int, total: int) -> None:
        words = _words(done, total)
        bar = f'<progress value="{done}" max="{total}"></progress> {words}'
        handle.update({"text/html": bar, "text/plain": words}, raw=True)

    try:
        yield draw
    finally:
        handle.update({"text/plain": ""}, raw=True)


def _words(done: int, total: int) -> str:
    return f"{done:,} of {total:,} fits"
