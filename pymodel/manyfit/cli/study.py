"""`manyfit study`: redo one of the five papers."""

from pathlib import Path
from typing import Annotated

import typer

from manyfit.cli.options import BackendName, Jobs, Json, Seed, option
from manyfit.cli.output import print_entries, print_json, print_paragraphs, print_table
from manyfit.cli.progress import waiting


def study(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="wine, costs, hybrid, dominance or varieties. Leave it out to list the studies.",
        ),
    ] = None,
    data: Annotated[
        Path | None,
        option(
            "The folder with the study's tables. Without it, bundled or simulated tables are used.",
            "FOLDER",
            file_okay=False,
        ),
    ] = None,
    effort: Annotated[
        float, option("Multiplies the number of resamples; 0.1 gives a quick look.", "FACTOR")
    ] = 1.0,
    seed: Seed = 0,
    backend: BackendName = "auto",
    jobs: Jobs = -1,
    as_json: Json = False,
) -> None:
    """Redo a paper's experiment, with its uncertainty."""
    from manyfit.studies import STUDIES, run_study

    if name is None:
        print_json(STUDIES) if as_json else print_entries(list(STUDIES.items()))
        return
    with waiting(f"Running the study {name}"):
        findings = run_study(name, data, seed, effort=effort, backend=backend, n_jobs=jobs)
    if as_json:
        print_json(vars(findings))
        return
    sources = [("Data", source) for source in findings.data]
    print_entries([("Study", findings.title), *sources, ("Seed", str(findings.seed))])
    for title, table in findings.tables.items():
        print_table(title, table)
    for note in findings.notes:
        print()
        print_paragraphs([note])
