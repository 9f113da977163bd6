"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from manyfit.files import Dataset, Layout


def option(text: str, metavar: str | None = None, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, **details)


Source = Annotated[
    str,
    typer.Argument(
        metavar="TABLE",
        help="A CSV, TSV or .xlsx file, or a built-in table: wine, iris, breast_cancer or digits.",
    ),
]
Json = Annotated[bool, option("Print JSON instead of text.", None, "--json")]
Seed = Annotated[
    int, option("The random seed. The same seed gives the same result.", "N", min=0, max=2**32 - 1)
]
BackendName = Annotated[
    str, option("The backend that does the fitting: auto, c or jax.", "NAME", "--backend")
]
Jobs = Annotated[int, option("The number of cores to use, or -1 for all.", "N", "--jobs", "-j")]
Report = Annotated[Path | None, option("Also write an HTML report with pictures.", "FILE.html")]
Groups = Annotated[
    str | None,
    option(
        "Hold out together the rows that share this column's value, such as a patient's visits.",
        "COLUMN",
    ),
]


@dataclass(frozen=True)
class LayoutOptions:
    encoding: Annotated[
        str, option("The file's text encoding, such as cp1252 or utf-16.", "NAME")
    ] = "utf-8-sig"
    delimiter: Annotated[
        str | None,
        option("The character between cells, or tab. By default it is detected.", "MARK"),
    ] = None
    decimal: Annotated[
        str | None, option("The decimal mark, . or , (by default it is detected).", "MARK")
    ] = None
    sheet: Annotated[str | None, option("The sheet to read from an Excel workbook.", "NAME")] = None
    header: Annotated[
        int | None,
        option("The number of the line that has the column names, or 0 if there is none.", "LINE"),
    ] = None
    skip: Annotated[
        list[int] | None, option("Leave out the line with this number. Can be repeated.", "LINE")
    ] = None
    missing: Annotated[
        list[str] | None,
        option(
            "Text that marks a missing value, such as ND, or glucose=0 for one column. Can be "
            "repeated.",
            "[COLUMNS=]TEXT",
        ),
    ] = None

    def layout(self) -> "Layout":
        from manyfit.files import Layout

        given = {name: value for name, value in asdict(self).items() if value is not None}
        if self.delimiter in ("tab", "\\t"):
            given["delimiter"] = "\t"
        return Layout(**given)


@dataclass(frozen=True)
class ColumnOptions:
    target: Annotated[
        str | None,
        option(
            "The column to predict. By default it is the one named class, target or label.",
            "COLUMN",
            "--target",
            "-t",
        ),
    ] = None
    ignore: Annotated[
        list[str] | None,
        option(
            "Leave out these columns: a name, a list such as a,b or a pattern such as 'gene_*'. "
            "Can be repeated.",
            "COLUMNS",
        ),
    ] = None
    numeric: Annotated[
        list[str] | None,
        option(
            "Read these columns as numbers, even if they look like identifiers, dates or classes.",
            "COLUMNS",
        ),
    ] = None
    categorical: Annotated[
        list[str] | None,
        option("Read these columns as categories, even if they hold numbers.", "COLUMNS"),
    ] = None
    spellings: Annotated[
        str,
        option(
            "If a value has two spellings, such as Male and male: check (stop and ask), merge or "
            "keep.",
            "RULE",
        ),
    ] = "check"

    def read(self, source: str, layout: LayoutOptions, **more: Any) -> "Dataset":
        from manyfit.files import read_table

        given = {name: value for name, value in asdict(self).items() if value is not None}
        return read_table(source, **given, layout=layout.layout(), **more)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter, and hand the command the dataclass."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for parameter in inspect.signature(command).parameters.values():
        kind = parameter.annotation
        if isinstance(kind, type) and is_dataclass(kind):
            groups[parameter.name] = kind
            parameters += inspect.signature(kind).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def regrouped(**values: Any) -> None:
        for name, kind in groups.items():
            values[name] = kind(**{field: values.pop(field) for field in kind.__annotations__})
        command(**values)

    flat = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    regrouped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    regrouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return regrouped
