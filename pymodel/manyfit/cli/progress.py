"""Signs of life on standard error, where that is a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from manyfit.base.text import visible


@contextmanager
def waiting(activity: str) -> Iterator[None]:
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(visible(activity)), spinner="line"):
        yield
