"""Five papers redone with resampling. Each study is a short program on the public API."""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from manyfit.studies.findings import Findings

__all__ = ["STUDIES", "run_study"]

STUDIES = {
    "wine": "Levenberg-Marquardt against scaled conjugate gradient on wine (Celik 2014)",
    "costs": "Quadratic rules under unequal costs, on differences between twins",
    "hybrid": "A regression-network hybrid and five rivals (Khashei, Hamadani and Bijari 2012)",
    "dominance": "Dominant patterns under weight elimination (Iskandarani 2015)",
    "varieties": "Discriminant against network for crop varieties (Adewole and others 2010)",
}


def run_study(
    name: str,
    data: str | os.PathLike[str] | None = None,
    seed: int = 0,
    *,
    effort: float = 1.0,
    backend: str = "auto",
    n_jobs: int | None = -1,
) -> "Findings":
    """Run one of `STUDIES` on the files in the folder `data`, or on bundled and simulated tables.

    `effort` multiplies the number of resamples. No study goes online.
    """
    # Imported here, so that the command line can list the studies without scikit-learn.
    from manyfit.base.validation import check_number, check_option, check_seed
    from manyfit.studies.findings import Findings, Setting

    check_option("study", name, STUDIES)
    check_number("effort", effort, 0.001, 1000)
    folder = None if data is None else Path(data).expanduser()
    if folder is not None and not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder; a study reads its tables from one")
    setting = Setting(folder, check_seed(seed), effort, backend, n_jobs)
    sources, tables, notes = importlib.import_module(f"{__name__}.{name}").run(setting)
    return Findings(name, STUDIES[name], setting.seed, sources, tables, notes)
