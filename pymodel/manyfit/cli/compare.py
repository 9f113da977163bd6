"""`manyfit compare`: which model is better on a table, and how sure can one be?"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from manyfit.cli.decisions import DecisionOptions, ThresholdOptions, describe
from manyfit.cli.models import (
    FORMER_CLASSIFIERS,
    USUAL_CLASSIFIERS,
    USUAL_REGRESSORS,
    as_in_first_release,
    build_model,
    parse_model,
    predicts_numbers,
    split_models,
)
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
        str | None,
        option(
            f"The models to compare, from the list below. By default {USUAL_CLASSIFIERS}, or for a "
            f"numeric target {USUAL_REGRESSORS}.",
            *("MODELS", "--models", "-m"),
        ),
    ] = None,
    columns: ColumnOptions,
    groups: Groups = None,
    decisions: DecisionOptions,
    calling: ThresholdOptions,
    resampling: ResamplingOptions,
    report: Report = None,
    as_json: Json = False,
    layout: LayoutOptions,
) -> None:
    """Find which model predicts a column best.

    All models are cross-validated on the same folds, and ranked with 95% intervals. The
    bootstrap's .632+ estimate is shown as a second opinion. A model could be the best if the
    interval of its difference from the winner includes 0.
    """
    specs, seed = {} if models is None else split_models(models), resampling.seed
    check_outputs({"--report": report, **resampling.files()}, [source])
    with waiting(f"Reading {source}"):
        data = columns.read(
            source, layout, groups=groups, numeric_target=predicts_numbers(specs.values()) or None
        )
        labels = list(data.audit.classes)
        specs = specs or split_models(USUAL_CLASSIFIERS if labels else USUAL_REGRESSORS)
        decision = decisions.decision(labels)
        built = {
            label: build_model(spec, decision, data.audit.classes, seed, resampling.backend)
            for label, spec in specs.items()
        }
        resampling.check(labels, decision, calling)
    audit = [*data.audit.entries(), *describe(decision, labels), ("Seed", str(seed))]
    if not as_json:
        print_entries(audit)
    try:
        runs = resampling.run(built, data, decision, calling, posteriors=report is not None)
    except ValueError as error:
        former = as_in_first_release(split_models(models or FORMER_CLASSIFIERS))
        cause, _, remedy = str(error).partition("; it is left as it was, so ")
        options = [f"--models {shlex.quote(former)}"] * (
            cause.endswith("models") and former != models
        )
        options += ["--separate-rows"] * ("groups=range" in remedy)
        if labels and remedy and options:
            raise ValueError(
                f"{cause}; it is left as it was. If it is from release 0.1.0, which had other "
                f"defaults, resume it with {' '.join(options)}"
            ) from None
        raise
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
            _write_report(
                report, runs, data, built, specs, [*audit, *called], command, resampling.jobs
            )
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
        print_table("All measures, with their 95% intervals", measures_by_model(folds))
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
        "confusion": None if result.failure or result.classes is None else result.confusion,
        "fits": dict(zip(result.fits._fields, map(sum, zip(*fits, strict=True)), strict=True)),
        "failure": result.failure,
        "notes": [*result.notes, *(f"Bootstrap: {n}" for n in (sampled.notes if sampled else ()))],
    }


def _write_report(
    path: Path,
    runs: Runs,
    data: "Dataset",
    models: "dict[str, BaseEstimator]",
    specs: dict[str, str],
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
        descriptions={
            label: parse_model(spec, not data.audit.classes)[0].description
            for label, spec in specs.items()
        },
        audit=audit,
        command=command,
        n_jobs=n_jobs,
    )
