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
    """Repeat one of five published comparisons of classifiers, with resampling.

    :doc:`/docs/studies` describes the studies and the files that each one reads.

    Parameters
    ----------
    name : {"wine", "costs", "hybrid", "dominance", "varieties"}
        The study. `STUDIES` maps these names to their titles.
    data : path, optional
        A folder that holds the paper's tables. Without it, the study uses scikit-learn's bundled
        tables and simulated ones, and says so. Nothing is downloaded.
    seed : int, default=0
        The seed, which fixes the result.
    effort : float, default=1.0
        A factor, from 0.001 to 1000, on the number of resamples.
    backend : {"auto", "c", "jax"}, default="auto"
        The kernels for models whose own ``backend`` is "auto".
    n_jobs : int, default=-1
        The number of cores to use; -1 means all of them.

    Returns
    -------
    Findings
        An object to print. ``tables`` is a dict of DataFrames by title, ``notes`` holds the
        conclusions, and ``data`` says which tables were used.

    Examples
    --------
    >>> import manyfit as mf
    >>> list(mf.STUDIES)
    ['wine', 'costs', 'hybrid', 'dominance', 'varieties']
    >>> findings = mf.run_study("costs", effort=0.01)
    >>> findings.title
    'Quadratic rules under unequal costs, on differences between twins'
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
