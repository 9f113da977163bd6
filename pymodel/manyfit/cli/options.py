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
        help="A CSV, TSV, gzip or xlsx file, or one of wine, iris, breast_cancer, digits.",
    ),
]
Json = Annotated[bool, option("Print JSON instead of text.", None, "--json")]
Seed = Annotated[int, option("Fixes everything that is random.", "N", min=0, max=2**32 - 1)]
BackendName = Annotated[str, option("auto, c or jax.", "NAME", "--backend")]
Jobs = Annotated[int, option("Threads; -1 for every core.", "N", "--jobs", "-j")]
Report = Annotated[Path | None, option("Also write a report with pictures.", "FILE.html")]
Groups = Annotated[
    str | None,
    option("Rows that share this column's value are held out together.", "COLUMN"),
]


@dataclass(frozen=True)
class LayoutOptions:
    encoding: Annotated[str, option("Such as cp1252 or utf-16.", "NAME")] = "utf-8-sig"
    delimiter: Annotated[str | None, option("Between cells: a character, or tab.", "MARK")] = None
    decimal: Annotated[str | None, option("The decimal mark: . or ,", "MARK")] = None
    sheet: Annotated[str | None, option("The workbook's sheet.", "NAME")] = None
    header: Annotated[int | None, option("The line of column names; 0 for none.", "LINE")] = None
    skip: Annotated[list[int] | None, option("Leave this line out. Repeatable.", "LINE")] = None
    missing: Annotated[
        list[str] | None,
        option("Means 'no value': ND, or glucose=0. Repeatable.", "[COLUMNS=]TEXT"),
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
        option("The column to predict, if not named class.", "COLUMN", "--target", "-t"),
    ] = None
    ignore: Annotated[
        list[str] | None, option("Leave out columns: a, a,b or 'a*'. Repeatable.", "COLUMNS")
    ] = None
    numeric: Annotated[
        list[str] | None, option("Use these as measurements, whatever they seem.", "COLUMNS")
    ] = None
    categorical: Annotated[
        list[str] | None, option("Use these as categories, whatever they seem.", "COLUMNS")
    ] = None
    spellings: Annotated[str, option("For 'Male' beside 'male': check, merge or keep.", "RULE")] = (
        "check"
    )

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
