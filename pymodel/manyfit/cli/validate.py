"""`manyfit validate`: how a saved model does on new rows whose truth is known."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import manyfit as mf
from manyfit.cli.decisions import DecisionOptions, ThresholdOptions, describe
from manyfit.cli.measures import check_names, measure_names
from manyfit.cli.options import BackendName, Json, LayoutOptions, Report, Source, option
from manyfit.cli.output import (
    check_outputs,
    command_line,
    print_entries,
    print_json,
    print_paragraphs,
    print_table,
    remark,
)
from manyfit.cli.predict import encoder_of
from manyfit.cli.progress import waiting

if TYPE_CHECKING:
    from manyfit.evaluation import Result

_CALIBRATION = ["calibration_slope", "calibration_intercept"]
_OF_REGRESSORS = ["rmse", "mae", "r2", *_CALIBRATION]
_OF_CLASSIFIERS = ["error", "balanced_error", "auc", "brier"]
_OF_POSITIVE_CLASS = [*_CALIBRATION, "sensitivity", "specificity", "ppv", "npv"]
_MOST_CLASSES = 40


def validate(
    context: typer.Context,
    saved: Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by manyfit fit.")],
    source: Source,
    *,
    target: Annotated[
        str | None, option("The column of true values.", "COLUMN", "--target", "-t")
    ] = None,
    groups: Annotated[
        str | None,
        option(
            "Rows that share a value in this column, such as one patient's visits, are not "
            "independent. The intervals allow for that.",
            "COLUMN",
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        option("Do not take these columns for the target or the groups.", "COLUMNS"),
    ] = None,
    spellings: Annotated[
        str,
        option("If a group's name has two spellings: check (stop and ask), merge or keep.", "RULE"),
    ] = "check",
    measure: Annotated[
        str | None,
        option(
            "The measures to report, such as auc,brier,f1. By default, the usual ones for the "
            "kind of model.",
            "NAMES",
        ),
    ] = None,
    calling: ThresholdOptions,
    decisions: DecisionOptions,
    report: Report = None,
    backend: BackendName = "auto",
    as_json: Json = False,
    layout: LayoutOptions,
) -> None:
    """Score a saved model on new rows, with intervals.

    Nothing is refitted. Columns are matched by name, and the rows must be ones that the model was
    not fitted on.
    """
    from manyfit.base.validation import check_option
    from manyfit.files.categories import SPELLINGS
    from manyfit.files.known_rows import read_known_rows

    check_outputs({"--report": report}, [saved, source])
    check_option("spellings", spellings, SPELLINGS)
    with waiting(f"Scoring {source}"):
        model = mf.load(saved, backend=backend)
        encoder, classes = encoder_of(model, saved), getattr(model, "classes_", None)
        rows = read_known_rows(
            *(source, encoder, classes, target),
            groups=groups,
            ignore=ignore or (),
            spellings=spellings,
            layout=layout.layout(),
        )
        labels = [] if classes is None else classes.tolist()
        texts, names = list(map(str, labels)), measure_names(measure)
        decision, positive = decisions.decision(texts), calling.positive_among(labels)
        check_names(names, texts, decision, positive)
        if not names:
            names = ["cost"] * (decision.costs is not None) + _OF_CLASSIFIERS
            names += _OF_POSITIVE_CLASS * (len(labels) == 2 or positive is not None)
            names = names if labels else _OF_REGRESSORS
        result = mf.validate(
            *(model, rows.frame, rows.y, names, rows.groups, positive),
            threshold=calling.threshold,
            costs=decision.costs,
            priors=decision.priors,
        )
    audit = [("Model", f"{saved}: {result.name}, as saved"), *rows.entries(bool(labels))]
    audit += [*describe(decision, texts), *calling.describe(result.positive)]
    if as_json:
        facts = {"target": rows.target_name, "groups": rows.groups_name}
        print_json({**_as_json(result), **facts, "notes": [*rows.notes, *result.notes]})
    else:
        print_entries(audit)
        _print(result)
    if report is not None:
        with waiting("Drawing the report"):
            from manyfit.report import write_report

            write_report(
                result, report, audit=audit, lines=rows.lines, command=command_line(context)
            )
        remark(f"wrote {report}")


def _print(result: "Result") -> None:
    import pandas as pd

    from manyfit.display.measures import measures_table

    print_table("Measures on the new rows", measures_table(result))
    if result.classes is not None:
        counts = pd.DataFrame(
            result.confusion, pd.Index(result.classes, name="truth"), result.classes
        )
        print_table("Predicted classes", counts.round(), _MOST_CLASSES)
    print()
    print_paragraphs([result.verdict, "Nothing was refitted.", *result.notes], hanging=2)


def _as_json(result: "Result") -> dict[str, object]:
    return {
        "rows": len(result.y),
        "model": result.name,
        "measure": result.measure,
        "error": result.error,
        "interval": result.interval,
        "measures": result.measures,
        "table": result.table,
        "classes": result.classes,
        "positive": result.positive,
        "threshold": result.threshold,
        "confusion": None if result.classes is None else result.confusion,
        "verdict": result.verdict,
        "method": result.method,
    }
