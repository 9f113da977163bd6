"""`manyfit compare`: which model is better on a table, and how sure can one be?"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from manyfit.cli.decisions import DecisionOptions, ThresholdOptions, describe
from manyfit.cli.models import build_model, parse_model, split_models
from manyfit.cli.options import ColumnOptions, Groups, Json, LayoutOptions, Report, Source, option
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
from manyfit.cli.resampling import ResamplingOptions, Runs

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from manyfit.files import Dataset


def compare(
    context: typer.Context,
    source: Source,
    *,
    models: Annotated[
        str, option("From the list below, with commas.", "MODELS", "--models", "-m")
    ] = "lda,qda,net",
    columns: ColumnOptions,
    groups: Groups = None,
    decisions: DecisionOptions,
    calling: ThresholdOptions,
    resampling: ResamplingOptions,
    report: Report = None,
    as_json: Json = False,
    layout: LayoutOptions,
) -> None:
    """Compare classifiers on a table, with honest intervals.

    Models are ranked by repeated cross-validation on the same folds, with the bootstrap's .632+
    estimate beside it. A difference whose interval holds 0 reads "cannot tell".
    """
    specs, seed = split_models(models), resampling.seed
    check_outputs({"--report": report, **resampling.files()}, [source])
    with waiting(f"Reading {source}"):
        data = columns.read(source, layout, groups=groups)
        labels = list(data.audit.classes)
        decision = decisions.decision(labels)
        built = {
            spec: build_model(spec, decision, data.audit.classes, seed, resampling.backend)
            for spec in specs
        }
        resampling.check(labels, decision, calling)
    audit = [*data.audit.entries(), *describe(decision, labels), ("Seed", str(seed))]
    if not as_json:
        print_entries(audit)
    runs = resampling.run(built, data, decision, calling, posteriors=report is not None)
    called = calling.describe(runs.folds[runs.folds.best].positive)
    if as_json:
        print_json(_as_json(runs, data, seed))
        for failed in (result for result in runs.folds.values() if result.failure):
            remark(f"warning: {failed.verdict}")
    else:
        _print(runs, called)
    if report is not None:
        with waiting("Drawing the report"):
            command = command_line(context, seed)
            _write_report(report, runs, data, built, [*audit, *called], command, resampling.jobs)
        remark(f"wrote {report}")


def _print(runs: Runs, called: list[tuple[str, str]]) -> None:
    from manyfit.display.measures import measures_by_model
    from manyfit.evaluation import wording

    folds, bootstrap = runs
    beside = f"; .632+ by {bootstrap[bootstrap.best].plan}" if bootstrap else ""
    if called:
        print_entries(called)
    print_table(wording.comparison_title(folds) + beside, wording.comparison_table(*runs))
    if len(folds[folds.best].by_measure) > 1:
        print_table("Every measure, with its 95% interval", measures_by_model(folds))
    print()
    print_paragraphs([folds.verdict])
    if notes := wording.comparison_notes(*runs):
        print()
        print_paragraphs(notes, hanging=2)


def _as_json(runs: Runs, data: "Dataset", seed: int) -> dict[str, object]:
    (folds, bootstrap), best = runs, runs.folds[runs.folds.best]
    return {
        "rows": data.audit.rows,
        "models": {name: _model_json(name, runs) for name in folds},
        "measure": folds.measure,
        "best": folds.best,
        "contenders": folds.contenders,
        "selected": folds.selected and folds.selected._asdict(),
        "verdict": folds.verdict,
        "method": f"{best.method} {folds.method}".strip(),
        "positive": best.positive,
        "threshold": best.threshold,
        "pairs": folds.pairs.to_dict("records"),
        "plan": best.plan,
        "replicates": bootstrap[bootstrap.best].fits.total if bootstrap else 0,
        "seed": seed,
        "audit": data.audit.to_dict(),
    }


def _model_json(name: str, runs: Runs) -> dict[str, object]:
    result, gap = runs.folds[name], runs.folds.shortfall(name)
    sampled = runs.bootstrap.get(name) if runs.bootstrap else None
    fits = [run.fits for run in (result, sampled) if run]
    return {
        "error": result.error,
        "interval": result.interval,
        ".632+": None,
        **(sampled.estimates if sampled else {}),
        "difference": gap.difference,
        "difference_interval": [gap.low, gap.high],
        "monte_carlo_error": result.monte_carlo_error,
        "measures": result.measures,
        "table": [
            {
                "measure": measure,
                **(sampled.by_measure.get(measure, {}) if sampled else {}),
                **point,
            }
            for measure, point in result.table.to_dict("index").items()
        ],
        "confusion": None if result.failure else result.confusion,
        "fits": dict(zip(result.fits._fields, map(sum, zip(*fits, strict=True)), strict=True)),
        "failure": result.failure,
        "notes": [*result.notes, *(f"Bootstrap: {n}" for n in (sampled.notes if sampled else ()))],
    }


def _write_report(
    path: Path,
    runs: Runs,
    data: "Dataset",
    models: "dict[str, BaseEstimator]",
    audit: list[tuple[str, str]],
    command: str,
    n_jobs: int,
) -> None:
    from manyfit.report import write_report

    write_report(
        runs.folds,
        path,
        bootstrap=runs.bootstrap,
        data=data,
        models=models,
        descriptions={spec: parse_model(spec)[0].description for spec in models},
        audit=audit,
        command=command,
        n_jobs=n_jobs,
    )
