"""`scan`: from the user's arguments to a run, and on to its result."""

import math
import os
import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import get_tags

from manyfit.analyses.scan import corrections
from manyfit.analyses.scan.places import Places, check_adjacency, check_places
from manyfit.analyses.scan.results import Cluster, Scan
from manyfit.analyses.scan.run import ScanRun
from manyfit.analyses.scan.work import Scanning
from manyfit.base.decisions import Costs, Priors
from manyfit.base.metric_functions import Metric
from manyfit.base.text import counted, listed
from manyfit.base.validation import Seed, check_option, check_seed
from manyfit.engine.checkpoint import Checkpoint
from manyfit.engine.executors import Remote
from manyfit.engine.process import one_blas_thread
from manyfit.engine.progress import Progress
from manyfit.engine.runner import Execution
from manyfit.engine.units import units_of
from manyfit.evaluation.api import check_model
from manyfit.evaluation.data import Data
from manyfit.evaluation.labellings import Labellings, check_rerunnable, shareable
from manyfit.evaluation.plans.standard import (
    MAIN,
    MOST_REPLICATES,
    KFold,
    Plan,
    Splits,
    check_count,
)
from manyfit.evaluation.refit.relabelling import Relabeller
from manyfit.evaluation.scorecard import Scorecard, check_scorecard
from manyfit.evaluation.statistics.totals import Fits
from manyfit.models.pipelines import flatten

_MOST_RESULTS = 1 << 30  # estimates over all the places and labellings, at 8 bytes each


def scan(
    model: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    plan: "Plan | Splits | None" = None,
    permutations: int = 999,
    groups: ArrayLike | None = None,
    measure: str | Metric | None = None,
    windows: Any = None,
    correction: str = "max",
    adjacency: Any = None,
    across: bool = False,
    random_state: Seed = 0,
    n_jobs: int | None = -1,
    backend: str = "auto",
    *,
    positive: Hashable = None,
    costs: Costs = None,
    priors: Priors = None,
    executor: "Remote | None" = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress = "auto",
) -> Scan:
    """Evaluate a model at every time point or place, and test each against shuffled labels.

    This is decoding over time in MEG and EEG, and searchlight analysis in fMRI. A place is
    whichever set of columns the model gets: the channels at one time, or the voxels in one sphere.
    All places share the folds and the shuffles, and the p-values are adjusted for the number of
    places. :doc:`/docs/scans` explains the test.

    Parameters
    ----------
    model : estimator or Pipeline
        Any scikit-learn classifier or regressor. It gets each place as an array of rows and
        columns. `LinearDiscriminant` is by far the fastest.
    X : array-like of shape (n_rows, n_columns, ...)
        The further axes are the places, such as time, or frequency and time, as in MNE's epochs.
        With ``windows``, ``X`` has only rows and columns. A place that holds NaN or infinity is
        left out with a warning, unless the model imputes.
    y : array-like of shape (n_rows,)
        Each row's class, or its numeric target for a regressor.
    plan : KFold, Holdout, LeaveOneOut, splitter or list of splits, optional
        How to resample the rows. The default is ``KFold(5, 1)``.
    permutations : int, default=999
        The number of shuffles. 0 gives estimates without a test, and fewer than 19 cannot reach p =
        0.05.
    groups : array-like of shape (n_rows,), optional
        A label for each row, such as its patient. The rows of a group are resampled together.
        Without groups, a row and its exact copies are.
    measure : str or callable, optional
        One measure, as in `evaluate`. The default is the error, or a regressor's squared error.
    windows : list, dict or sparse matrix, optional
        The columns of each place. Each item of a list or dict gives them as indices, names, a mask
        or a slice. A sparse matrix has a row for each place. Windows may overlap and differ in
        size.
    correction : {"max", "cluster"}, default="max"
        How to adjust the p-values. The maximum statistic suits brief or focal effects, and cluster
        mass suits weak, extended ones.
    adjacency : array-like or sparse matrix, optional
        For "cluster", a square matrix that is nonzero between neighbouring places, with the places
        in C order. By default neighbours are one step apart along an axis, or are windows that
        share a column. If no windows do, they are consecutive windows.
    across : bool, default=False
        Whether to test each place's fit at every place, which is temporal generalisation.
    random_state : int, Generator or None, default=0
        The seed, which fixes the result. None draws a new one.
    n_jobs : int, default=-1
        The number of cores to use; -1 means all of them.
    backend : {"auto", "c", "jax"}, default="auto"
        The kernels for models whose own ``backend`` is "auto".
    positive : class label, optional
        The class that sensitivity, PPV and similar measures are about. Of two classes, the default
        is the second in sorted order.
    costs : array-like of shape (n_classes, n_classes), optional
        ``costs[i, j]`` is the loss for predicting class j when the truth is class i. It affects
        only the scoring, as in `evaluate`.
    priors : "equal", array-like or dict, optional
        The classes' shares of the population, if they differ from the table's. They affect only the
        scoring, as in `evaluate`.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the refits on a pool or a cluster. See :doc:`/docs/large-runs`.
    checkpoint : path, optional
        A file to which the run is saved as it goes. Repeating the call resumes from it, but a
        finished scan cannot be extended.
    progress : "auto", bool or callable, default="auto"
        Whether to show a progress bar, or a function of ``(done, total)``. See `evaluate`.

    Returns
    -------
    Scan
        The estimates in ``error``, with ``interval``, ``p_value`` and ``p_adjusted``, each shaped
        like the places.

    See Also
    --------
    manyfit.report.plot_time_course : Draw a scan over time.
    manyfit.report.plot_generalisation : Draw a scan with ``across=True``.

    Examples
    --------
    The classes differ only at times 8 to 11.

    >>> import manyfit as mf
    >>> import numpy as np
    >>> y = np.arange(80) % 2
    >>> X = np.random.default_rng(0).normal(size=(80, 6, 20))  # trials, channels, times
    >>> X[y == 1, :, 8:12] += 1
    >>> found = mf.scan(mf.LinearDiscriminant(shrinkage=0.1), X, y, measure="auc")
    >>> np.flatnonzero(found.p_adjusted <= 0.05)
    array([ 8,  9, 10, 11])
    """
    check_model("model", model)
    regression = hasattr(model, "__sklearn_tags__") and is_regressor(model)
    check_count("permutations", permutations, 0)
    check_option("correction", correction, ("max", "cluster"))
    check_option("across", across, (False, True))
    execution = Execution(backend, n_jobs, executor, progress)
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    if saved and saved.identity and random_state is None:
        random_state = int(saved.identity["seed"])
    seed, places = check_seed(random_state), check_places(X, windows)
    _check_size(places, int(permutations), across)
    if adjacency is not None and correction != "cluster":
        raise ValueError("adjacency is used only with correction='cluster'")
    graph = check_adjacency(adjacency, places, across) if correction == "cluster" else None
    table = places.table(y, groups, regression)
    card = check_scorecard(measure, table, costs, priors, positive)
    by_default = KFold(max(2, min(5, units_of(table).size)), 1)
    model, plan = check_rerunnable(by_default if plan is None else plan).adapt(model)
    plan = shareable(plan, table) if permutations else plan
    splits = plan.streams(Data(table.x, table), seed)[MAIN]
    labellings = Labellings.of(plan, splits, table, seed)
    _check_measure(card, labellings, int(permutations))
    usable = ~places.unusable(_takes_gaps(model))
    if not usable.any():
        raise ValueError("X has NaN or infinity at every place; for NaN, add an imputer")
    with one_blas_thread():
        widest = replace(table, x=places.read(int((places.widths * usable).argmax())))
        relabeller = Relabeller.of(model, widest, card, seed, execution)
        count = int(permutations) + 1
        work = Scanning(places, usable, relabeller, labellings, count, plan, splits, bool(across))
        notes = _warned(_test_notes(work), UserWarning)
        run = ScanRun(work, execution)
        run.run(model, saved)
    if np.isnan(run.losses[0]).all():
        cause = next(iter(run.causes.values()), f"the {card.headline.measure.title} is undefined")
        raise ValueError(f"no place could be evaluated: {cause}")
    return _conclude(run, graph, notes + _warned(_failure_notes(run), FitFailedWarning))


def _check_size(places: Places, permutations: int, across: bool) -> None:
    if across and np.ptp(places.widths):
        raise ValueError("across=True tests a fit at every window, so they must be of one size")
    if (results := places.count ** (1 + across) * (permutations + 1)) > _MOST_RESULTS:
        raise ValueError(
            f"this scan would keep {results:,} estimates, and the limit is {_MOST_RESULTS:,}; "
            "use fewer places or permutations"
        )


def _check_measure(card: Scorecard, labellings: Labellings, permutations: int) -> None:
    measure, tested = card.headline.measure, labellings.splits.tested
    if len(card.scorings) > 1:
        raise ValueError("a scan takes one measure")
    if permutations and not measure.ranks_models:
        raise ValueError(
            f"the {measure.title} is best neither high nor low, so it cannot be tested against "
            "shuffled labels; use permutations=0"
        )
    if measure.ranks_rows and not any(np.ptp(labellings.y[rows]) for rows in tested if rows.any()):
        raise ValueError(f"{measure.title} needs rows of two classes held out together; use KFold")
    if (fits := len(tested) * (permutations + 1)) > MOST_REPLICATES:
        raise ValueError(f"each place needs {fits:,} fits; the limit is {MOST_REPLICATES:,}")


def _takes_gaps(model: BaseEstimator) -> bool:
    """Whether NaN passes through every step until an imputer, or through the whole model."""
    for part in flatten(model):
        if type(part).__name__.endswith("Imputer") or hasattr(part, "transformers"):
            return True
        if not (hasattr(part, "__sklearn_tags__") and get_tags(part).input_tags.allow_nan):
            return False
    return True


def _test_notes(work: Scanning) -> list[str]:
    entropy, level = work.labellings.exchange.entropy(work.labellings.y), corrections.LEVEL
    if 1 < work.count < 1 / level:
        return [
            f"Too few permutations: with {work.count - 1}, no p-value can reach {level}. "
            f"That takes at least {round(1 / level) - 1}."
        ]
    if work.count > 1 and entropy < -math.log(level) - 1e-9:
        return [
            f"The {units_of(work.relabeller.table).noun} allow only {round(math.exp(entropy))} "
            f"distinct permutations of the labels, too few for a test at {level}."
        ]
    return []


def _failure_notes(run: ScanRun) -> list[str]:
    places, usable, notes = run.work.places, run.work.usable, []

    def named(which: ArrayLike) -> str:
        names = [places.name(place) for place in np.asarray(which).tolist()]
        return f"place{'s' * (len(names) > 1)} {listed(names)}"

    if not usable.all():
        notes.append(
            f"X has NaN or infinity at {named(np.flatnonzero(~usable))}, so no model was fitted "
            "there."
        )
    if run.causes:
        failed, cause = counted(Fits(*run.fits).failed, "fit"), run.causes[min(run.causes)]
        notes.append(f"{failed} failed, at {named(sorted(run.causes))}: {cause}")
    return notes


def _warned(notes: list[str], category: type[Warning]) -> list[str]:
    for note in notes:
        warnings.warn(note, category, stacklevel=3)
    return notes


def _conclude(run: ScanRun, graph: sparse.csr_array | None, notes: list[str]) -> Scan:
    work, measure = run.work, run.work.relabeller.card.headline.measure
    shape, losses = work.places.shape * (1 + work.across), run.losses.reshape(work.count, -1)
    p_value, p_adjusted = np.full((2, losses.shape[1]), np.nan)
    clusters = []
    if work.count > 1:
        p_value = corrections.pointwise(losses)
        if graph is None:
            p_adjusted = corrections.by_maximum(losses)
        else:
            p_adjusted, found = corrections.by_cluster_mass(losses, graph)
            clusters = [Cluster(np.unravel_index(at, shape), mass, p) for at, mass, p in found]
    if measure.higher_is_better:  # In place, since this is the largest array of the run.
        np.subtract(1, losses, out=losses)
    fits, (low, high) = Fits(*run.fits.tolist()), run.intervals.reshape(2, *shape)
    if fits.regularised:
        notes.append(f"{fits.regularised:,} of {counted(fits.total, 'fit')} were regularised.")
    error = losses[0].reshape(shape).copy()
    return Scan(
        measure=measure.name,
        error=error,
        interval=(np.minimum(low, error), np.maximum(high, error)),
        p_value=p_value.reshape(shape),
        p_adjusted=p_adjusted.reshape(shape),
        permuted=losses[1:].reshape(work.count - 1, *shape),
        clusters=clusters,
        correction="max" if graph is None else "cluster",
        across=work.across,
        plan=str(work.plan),
        seed=work.relabeller.seed,
        backend=run.stream.backend or run.stream.job.kernels.name,
        fits=fits,
        names=work.places.names,
        notes=tuple(notes),
    )
