"""The parts of a single-file HTML page. Every text goes through `escaped`."""

import base64
import html
import io
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from manyfit.base.atomic import replacing
from manyfit.base.text import table_cells, visible

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 66rem; margin: 2rem auto; padding: 0 1.2rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd }
p { max-width: 50rem }
.verdict { background: #eef5fa; border-left: 4px solid #0072b2; padding: .7rem 1rem }
.scroll { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
caption { text-align: left; font-weight: 600; padding-bottom: .3rem }
th, td { padding: .25rem .8rem; text-align: left; border-bottom: 1px solid #e4e4e4 }
th { border-color: #888 } .number { text-align: right; white-space: nowrap }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .2rem 1rem }
dt { font-weight: 600 } dd { margin: 0 }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr));
           gap: 1.5rem }
figure { margin: 0; break-inside: avoid } img { width: 100% }
figcaption { font-size: .88rem; color: #505050 }
details { margin: 1rem 0 } summary { cursor: pointer; color: #0072b2 }
pre { background: #f4f4f4; padding: .7rem 1rem; white-space: pre-wrap }
"""
# Text stays text in the SVG, so the browser's fonts cover any script. The salt fixes its ids.
_SVG_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "manyfit", "text.usetex": False}


def escaped(value: object) -> str:
    return html.escape(visible(value))


def element(tag: str, text: object, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{tag}{attribute}>{escaped(text)}</{tag}>"


def entries(pairs: Iterable[tuple[str, str]]) -> str:
    return f"<dl>{''.join(element('dt', name) + element('dd', text) for name, text in pairs)}</dl>"


def table(caption: str, frame: pd.DataFrame) -> str:
    columns = [
        [element("td" if row else "th", text, "number" * right) for row, text in enumerate(cells)]
        for cells, right in table_cells(frame)
    ]
    rows = "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
    return f'<div class="scroll"><table>{element("caption", caption)}\n{rows}</table></div>'


def figure(draw: Callable[..., Axes], caption: str, height: float = 3.6) -> str:
    """`draw(ax=...)` as an embedded picture; or, if it cannot be drawn, the reason."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = Figure(figsize=(5.6, height), layout="constrained")
        try:
            title = draw(ax=canvas.subplots()).get_title(loc="left")
        except ValueError as error:
            return element("p", f"A picture is left out: {error}.")
        canvas.savefig(buffer, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    image = f'<img alt="{escaped(title)}" src="{source}">'
    return f"<figure>{image}{element('figcaption', caption)}</figure>"


def figures(drawn: list[str]) -> str:
    body = "\n".join(drawn)
    return f'<div class="figures">\n{body}\n</div>' if drawn else ""


def gallery(heading: str, drawn: list[str]) -> str:
    return f"{element('h2', heading)}\n{figures(drawn)}" if drawn else ""


def folded(summary: str, parts: list[str]) -> str:
    """Details that few readers need, which open on a click."""
    body = "\n".join(parts)
    return f"<details>{element('summary', summary)}\n{body}</details>" if parts else ""


def closing(methods: str, command: str | None) -> list[str]:
    parts = [element("h2", "Methods"), element("p", methods)]
    return parts + ([element("p", "To repeat it:"), element("pre", command)] if command else [])


def write_page(path: str | os.PathLike[str], title: str, parts: Iterable[str]) -> None:
    head = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        element("title", title),
        f"<style>{_STYLE}</style>\n</head>\n<body>",
    ]
    text = "\n".join([*head, element("h1", title), *parts, "</body>\n</html>\n"])
    with replacing(path) as stream:
        stream.write(text.encode())
