"""`manyfit dominance`: which data set does a model follow when it is trained on several?"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import manyfit as mf
from manyfit.cli.models import configured, parse_model
from manyfit.cli.options import (
    BackendName,
    ColumnOptions,
    Groups,
    Jobs,
    Json,
    LayoutOptions,
    Report,
    Seed,
    option,
)
from manyfit.cli.output import (
    check_outputs,
    command_line,
    print_entries,
    print_json,
    print_paragraphs,
    print_table,
    remark,
)
from manyfit.cli.progress import waiting

if TYPE_CHECKING:
    from manyfit.files import Dataset


def dominance(
    context: typer.Context,
    sources: Annotated[
        list[str], typer.Argument(metavar="TABLE...", help="Tables with the same columns.")
    ],
    *,
    by: Annotated[
        str | None, option("Split one table into data sets by the values of this column.", "COLUMN")
    ] = None,
    columns: ColumnOptions,
    groups: Groups = None,
    kind: Annotated[
        str, option("What the target holds: class, numeric or rank; auto detects it.", "KIND")
    ] = "auto",
    spec: Annotated[
        str | None,
        option(
            "The model, from the list in manyfit compare --help. By default net.",
            "MODEL",
            "--model",
            "-m",
        ),
    ] = None,
    repeats: Annotated[
        int, option("The number of random splits into training and test rows.", "N")
    ] = 50,
    tolerance: Annotated[
        float,
        option(
            "A model matches a data set if its score there is within this of the set's own model.",
            "DROP",
        ),
    ] = 0.05,
    protocol: Annotated[
        str,
        option(
            "held_out scores on test rows. paper follows Iskandarani (2015), with one run that is "
            "scored on the training rows.",
            "NAME",
        ),
    ] = "held_out",
    balance: Annotated[
        bool, option("Train on the same number of rows from each data set.", None, "--balance")
    ] = False,
    report: Report = None,
    seed: Seed = 0,
    backend: BackendName = "auto",
    jobs: Jobs = -1,
    as_json: Json = False,
    layout: LayoutOptions,
) -> None:
    """Find which of several data sets dominates a model.

    The model is trained on each data set alone, and on all of them together. A set dominates if
    the joint model does as well on it as that set's own model, but worse on the others.
    """
    if (len(sources) == 1) != (by is not None):
        raise ValueError("give two or more tables, or one table and --by COLUMN")
    check_outputs({"--report": report}, sources)
    with waiting("Training on each set and on their union"):
        numbers = kind != "class"
        tables = [
            columns.read(s, layout, groups=groups, by=by, numeric_target=numbers) for s in sources
        ]
        result = mf.dominance(
            _sets(tables, layout, columns.spellings),
            None if spec is None else _model(spec, kind),
            target=kind,
            protocol=protocol,
            repeats=repeats,
            tolerance=tolerance,
            balance=balance,
            random_state=seed,
            backend=backend,
            n_jobs=jobs,
        )
    audit = [*(entry for table in tables for entry in table.audit.entries()), ("Seed", str(seed))]
    if as_json:
        print_json({**vars(result), "audit": [table.audit.to_dict() for table in tables]})
    else:
        _print(result, audit)
    if report is not None:
        from manyfit.report import write_dominance_report

        write_dominance_report(result, report, audit=audit, command=command_line(context, seed))
        remark(f"wrote {report}")


def _sets(tables: "list[Dataset]", layout: LayoutOptions, spellings: str) -> dict[str, Any]:
    from manyfit.files import read_alike

    if (sets := (whole := tables[0]).sets) is not None:
        parts = [part for part in (whole.X, whole.y, whole.groups) if part is not None]
        return {name: [part[sets == name] for part in parts] for name in sorted(set(sets.tolist()))}
    names = [Path(table.audit.source).stem for table in tables]
    if len(set(names)) < len(names):
        names = [f"{place}: {name}" for place, name in enumerate(names, 1)]
    return dict(zip(names, read_alike(tables, layout.layout(), spellings), strict=True))


def _model(spec: str, kind: str) -> Any:
    choice, settings = parse_model(spec)
    name = choice.estimator
    if name is None:
        raise ValueError(f"{spec} is only a baseline for manyfit compare")
    if name == "NeuralClassifier" and kind in ("numeric", "rank"):
        name = "NeuralRegressor"
    return configured(getattr(mf, name)(), spec, settings)


def _print(result: Any, audit: list[tuple[str, str]]) -> None:
    from manyfit.display.tables import dominance_tables

    print_entries(audit)
    for title, table in dominance_tables(result).items():
        print_table(title, table)
    print()
    print_paragraphs([result.verdict, *result.notes])
