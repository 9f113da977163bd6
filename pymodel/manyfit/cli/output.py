"""Results on standard output, remarks on standard error, and checks on files to be written.

Nothing here reads markup, and control characters are spelled out, so users' text stays text.
"""

import json
import math
import os
import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from manyfit.base.text import table_text, visible

if TYPE_CHECKING:
    import pandas as pd

_GAP = "  "


def _width() -> int:
    return min(120, shutil.get_terminal_size().columns) if sys.stdout.isatty() else 80


def _bold(text: str) -> str:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.name == "nt"
    return text if plain else typer.style(text, bold=True)


def remark(message: str) -> None:
    lines = "\n  ".join(map(visible, message.split("\n")))
    print(f"manyfit: {lines}", file=sys.stderr, flush=True)


def _wrapped(text: str, indent: int) -> list[str]:
    width = max(20, _width() - indent)
    return textwrap.wrap(visible(text), width, break_long_words=False, break_on_hyphens=False)


def print_paragraphs(paragraphs: Iterable[str], hanging: int = 0) -> None:
    for paragraph in paragraphs:
        print(("\n" + " " * hanging).join(_wrapped(paragraph, hanging)))


def print_entries(entries: Sequence[tuple[str, str]]) -> None:
    """Headings in a column, each with its wrapped text beside it."""
    indent = max(8, *(len(heading) for heading, _ in entries)) + len(_GAP)
    for heading, text in entries:
        body = ("\n" + " " * indent).join(_wrapped(text, indent))
        print(_bold(heading.ljust(indent)) + body, flush=True)


def print_table(title: str, table: "pd.DataFrame", most_rows: int | None = None) -> None:
    """A blank line, a title and a table. Columns that do not fit go into further blocks."""
    print()
    if title:
        print(_bold("\n".join(_wrapped(title, 0))))
    print(table_text(table.iloc[:most_rows], _width()))
    if most_rows is not None and len(table) > most_rows:
        print(f"and {len(table) - most_rows:,} more rows; --json has them all")


def print_json(value: object) -> None:
    print(json.dumps(_plain(value), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    """A table becomes its rows, and NaN becomes null."""
    if hasattr(value, "iloc") and value.ndim == 2:
        names = [name or "name" for name in value.index.names]
        labels = value.index.to_frame().to_numpy(object).tolist()
        return [
            _plain({**dict(zip(names, label, strict=True)), **row})
            for label, row in zip(labels, value.to_dict("records"), strict=True)
        ]
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[str | Path]) -> None:
    """Refuse, before any work, a file that cannot be written or that would replace another."""
    taken = {Path(path).resolve(): "an input" for path in inputs if Path(path).exists()}
    for option, path in outputs.items():
        if path is None:
            continue
        for other, use in taken.items():
            if other == path.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"{option} would overwrite {path}, which is {use}; choose another")
        if path.is_dir():
            raise ValueError(f"{option} needs a file's name, but {path} is a folder")
        if not path.parent.is_dir():
            raise ValueError(f"{option} cannot write {path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"{option} cannot write {path}: permission denied")
        taken[path.resolve()] = f"given to {option} too"


def command_line(context: typer.Context, seed: int | None = None) -> str:
    """The command that repeats this run."""
    given: list[str] = context.obj
    seeded = any(word.partition("=")[0] == "--seed" for word in given)
    return shlex.join(
        ["manyfit", *given, *([] if seeded or seed is None else ["--seed", str(seed)])]
    )
