"""Putting users' words, counts and tables into text."""

import io
import math
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER_FIRST = re.compile(r"[-+<]?\d|-?inf$|-?$")
_RULE = "    \n" * 2 + " -- \n" + "    \n" * 5  # Only the headings are underlined.


def visible(value: object) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(value))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 8) -> str:
    words = [str(item) for item in items]
    if len(words) > most + 1:
        return f"{', '.join(words[:most])} and {len(words) - most:,} more"
    return ", ".join(words)


def table_text(table: "pd.DataFrame", width: int = 1000) -> str:
    """A table as plain text. Columns that do not fit in `width` go into further blocks."""
    from rich import box, cells, console, text
    from rich import table as tables

    columns = table_cells(table)
    labels = columns[: table.index.nlevels]
    blocks = [list(labels)]
    for column in columns[len(labels) :]:
        used = sum(2 + max(map(cells.cell_len, part)) for part, _ in [*blocks[-1], column])
        if used - 2 > width and len(blocks[-1]) > len(labels):
            blocks.append(list(labels))
        blocks[-1].append(column)
    screen = console.Console(file=io.StringIO(), width=100_000, force_jupyter=False, record=True)
    for block in blocks:
        drawn = tables.Table(
            box=box.Box(_RULE, ascii=True), show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        for part, align_right in block:
            drawn.add_column(text.Text(part[0]), justify="right" if align_right else "left")
        for row in zip(*(part[1:] for part, _ in block), strict=True):
            drawn.add_row(*map(text.Text, row))  # As Text, users' words are not read as markup.
        screen.print(drawn, "")
    return "\n".join(line.rstrip() for line in screen.export_text().splitlines()).rstrip()


def table_cells(table: "pd.DataFrame") -> list[tuple[list[str], bool]]:
    """Each index level and column as text under its heading, and whether it aligns right."""
    index = table.index
    labels = [(name or "", index.get_level_values(level)) for level, name in enumerate(index.names)]
    columns = [([visible(name), *map(visible, values)], False) for name, values in labels]
    for name, values in table.items():
        heading = " ".join(map(str, name)) if isinstance(name, tuple) else name
        cells = _column_text(values.tolist())
        columns.append(([visible(heading), *cells], all(map(_NUMBER_FIRST.match, cells))))
    return columns


def _column_text(values: list[object]) -> list[str]:
    numbers = [abs(value) for value in values if isinstance(value, float) and math.isfinite(value)]
    if all(number.is_integer() and number < 1e15 for number in numbers):
        style = ".0f"
    else:
        style = ".3f" if all(n == 0 or 0.001 <= n < 1000 for n in numbers) else ".4g"
    return [_cell_text(value, style) for value in values]


def _cell_text(value: object, style: str) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return format(value, "z" + style) if isinstance(value, float) else visible(value)
