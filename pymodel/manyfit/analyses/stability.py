"""How a model would have differed had it been fitted on another sample (Riley and Collins 2023)."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning

from manyfit.analyses.bootstrap_statistic import MOST_VALUES
from manyfit.analyses.fitted_columns import (
    NamedUse,
    Notebook,
    Use,
    Watched,
    spread,
    use_of_batch,
    weighs_columns,
)
from manyfit.base.arrays import to_host
from manyfit.base.batch import Effort, Flags, Floats, Outcome, Values, ratio_or_zero
from manyfit.base.measures import Output
from manyfit.base.text import counted, table_text, visible
from manyfit.base.validation import Seed, check_number, check_seed
from manyfit.engine.draws import AllRows, Draws, Resamples, population
from manyfit.engine.executors import Remote
from manyfit.engine.inner_cv import parts_of
from manyfit.engine.jobs import Chunk, Job
from manyfit.engine.progress import Progress
from manyfit.engine.runner import Execution, collect
from manyfit.evaluation.api import check_models, planned
from manyfit.evaluation.data import Data
from manyfit.evaluation.plans.standard import Bootstrap
from manyfit.evaluation.refit.pipelines import batched_steps
from manyfit.evaluation.refit.refitters import Refitter, make_refitter
from manyfit.evaluation.scorecard import check_positive, check_scorecard
from manyfit.models.grids import Candidate
from manyfit.models.pipelines import Steps, flatten
from manyfit.models.real_fits import is_ours
from manyfit_kernels import Status

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """How a model varies between bootstrap refits, as `stability` returns it.

    Fits that failed are left out. Coefficients are on the scale that a Pipeline's last step sees,
    and behind an encoder the columns are the encoder's.

    Attributes
    ----------
    table : DataFrame
        A row for each row of ``X``. ``prediction`` is that of the fit on all rows, and ``low`` and
        ``high`` enclose 95% of the refits' predictions. ``mape`` is their mean absolute distance
        from ``prediction``, and ``changed`` is the share of refits that predict another class. A
        classifier's prediction is its probability of the positive class. If there are more than two
        classes and none is positive, it is that of the class which the original fit favours for the
        row.
    column_table : DataFrame
        A row for each column: the share of refits in which it is ``selected``, and any
        ``coefficient`` with its ``standard_error`` and 95% range. A model with coefficients for
        each class has a row for each class and column.
    verdict : str
        The finding in a sentence or two.
    predictions : ndarray of shape (n_replicates, n_rows, n_classes)
        Each refit's probabilities for every row. A regressor's have no last axis. A classifier
        without probabilities has 1 for the class that it predicts.
    original : ndarray of shape (n_rows, n_classes)
        The same from the fit on all rows.
    changed : ndarray of shape (n_rows,) or None
        The share of refits that predict another class than the original fit does.
    selected : ndarray of shape (n_replicates, n_columns)
        Whether the column passed every selector, and kept a coefficient or a network's weight.
    coefficients : ndarray or None
        Each refit's ``coef_``, with 0 for a column that it did not select, and NaN if its sample
        lacked a class. It is None if the model has no ``coef_``, or follows a PCA, since each refit
        then has components of its own.
    original_coefficients : ndarray or None
        The same from the fit on all rows.
    columns : tuple of str
        The columns' names.
    name, classes, positive, seed : object
        The model's name, the sorted labels, the positive class and the seed.
    notes : tuple of str
        Anything unusual, such as failed fits.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> from sklearn.pipeline import make_pipeline
    >>> model = make_pipeline(mf.StepwiseSelector(max_features=2), mf.QuadraticDiscriminant())
    >>> mf.stability(model, X, y, replicates=100).column_table
                       selected
    column
    sepal length (cm)      0.13
    sepal width (cm)       0.81
    petal length (cm)      0.85
    petal width (cm)       0.21
    """

    name: str
    classes: Values | None
    predictions: Floats
    original: Floats
    changed: Floats | None
    columns: tuple[str, ...]
    selected: Flags
    coefficients: Floats | None
    original_coefficients: Floats | None
    seed: int
    positive: Hashable = None
    notes: tuple[str, ...] = ()

    def values(self, positive: Hashable = None) -> tuple[Floats, Floats]:
        """One number for each row from the original fit, (n,), and from the others, (B, n).

        That is the positive class's posterior. Among more than two classes, if none is positive, it
        is that of the class which the original fit favours for the row.
        """
        positive = self.positive if positive is None else positive
        if self.classes is None:
            return self.original, self.predictions
        rows, place = np.arange(len(self.original)), check_positive(positive, self.classes)
        if positive is None and len(self.classes) > 2:
            favoured = self.original.argmax(axis=1)
            return self.original[rows, favoured], self.predictions[:, rows, favoured]
        return self.original[:, place], self.predictions[..., place]

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame of how far each row's prediction moves between refits."""
        import pandas as pd

        original, others = self.values()
        low, high = np.quantile(others, [0.025, 0.975], axis=0)
        columns = {"prediction": original, "low": low, "high": high}
        columns["mape"] = abs(others - original).mean(axis=0)
        columns |= {} if self.changed is None else {"changed": self.changed}
        return pd.DataFrame(columns).rename_axis("row")

    @property
    def column_table(self) -> "pd.DataFrame":
        """A DataFrame of how often each column is selected, and how its coefficient varies."""
        import pandas as pd

        index, shares = pd.Index(self.columns, name="column"), self.selected.mean(axis=0)
        if self.coefficients is None or self.original_coefficients is None:
            return pd.DataFrame({"selected": shares}, index)
        values = pd.DataFrame(self.coefficients.reshape(len(self.coefficients), -1))
        if (outputs := values.shape[1] // len(index)) > 1:
            by_class = self.classes is not None and len(self.classes) == outputs
            labels = (
                pd.Index(self.classes, name="class")
                if by_class
                else pd.RangeIndex(outputs, name="output")
            )
            index = pd.MultiIndex.from_product([labels, index])
        columns = {
            "selected": np.tile(shares, outputs),
            "coefficient": self.original_coefficients.ravel(),
            "standard_error": values.std(),
            "low": values.quantile(0.025),
            "high": values.quantile(0.975),
        }
        return pd.DataFrame(columns).set_axis(index)

    @property
    def verdict(self) -> str:
        original, others = self.values()
        moved, refits = abs(others - original).mean(axis=0), counted(len(others), "bootstrap refit")
        words = (
            f"{self.name}: over {refits}, a row's prediction moves by {moved.mean():.3g} on "
            f"average, and by {moved.max():.3g} for the least stable row."
        )
        if self.changed is not None:
            words += f" {self.changed.mean():.1%} of the predicted classes change."
        return words

    def __repr__(self) -> str:
        lines, table = [visible(text) for text in (self.verdict, *self.notes)], self.column_table
        if self.coefficients is not None or not self.selected.all():
            if len(table) > _SHOWN_ROWS:
                table = table.sort_values("selected", ascending=False, kind="stable")
            lines.append(table_text(table[:_SHOWN_ROWS]))
            lines += [f"and {len(table) - _SHOWN_ROWS:,} more in column_table"] * (
                len(table) > _SHOWN_ROWS
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


class _Refits(NamedTuple):
    """A chunk's fits that succeeded."""

    outcome: Outcome
    uses: list[NamedUse]  # one for them all, or one for each
    causes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class _Work:
    refitter: Refitter
    steps: Steps | None  # None if only real fits can describe the model
    names: list[str]

    def __call__(self, chunk: Chunk) -> _Refits:
        refitter, (kernels, batch), real = self.refitter, chunk[:2], len(chunk.numbers)
        candidate, posteriors = refitter.candidates[0], refitter.output == Output.POSTERIORS
        last, notebook = flatten(candidate.model)[-1], Notebook()
        use = None if self.steps is None else use_of_batch(last, self.steps, kernels, batch)
        if use is None:
            watched = candidate._replace(model=Watched(candidate.model, self.names, notebook))
            settings = refitter.config, refitter.effort, refitter.output, refitter.backend
            refitter = Refitter([watched], refitter.given, *settings)
        [(outcome, causes)] = refitter.refit(kernels, batch, posteriors)
        outcome = to_host(outcome)
        good = np.flatnonzero(outcome.status[:real] & int(Status.FAILED) == 0)
        uses = [each for b in good if use is None and (each := notebook[b])]
        if use is not None:
            own = Use(
                use.selected[good], None if use.coefficients is None else use.coefficients[good]
            )
            uses = [NamedUse(tuple(self.names), own)]
        return _Refits(Outcome._make(p if p is None else p[good] for p in outcome), uses, causes)


def stability(
    model: BaseEstimator,
    X: ArrayLike,
    y: ArrayLike,
    replicates: int = 1000,
    *,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    positive: Hashable = None,
    threshold: float | None = None,
    random_state: Seed = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    progress: Progress = "auto",
) -> Stability:
    """Show how much a model's predictions and coefficients depend on the sample.

    The whole model, with any Pipeline steps and tuning, is refitted on bootstrap samples, and each
    refit predicts every row (Riley and Collins 2023). Large variation means that the table is too
    small for the model.

    Parameters
    ----------
    model : estimator or Pipeline
        Any scikit-learn classifier or regressor.
    X : array-like of shape (n_rows, n_columns)
        The table, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class, or its numeric target for a regressor.
    replicates : int, default=1000
        The number of bootstrap samples. At most 2**28 predictions can be kept in all.
    groups : array-like of shape (n_rows,), optional
        A label for each row, such as its patient. The rows of a group are resampled together.
        Without groups, a row and its exact copies are.
    sample_weight : array-like of shape (n_rows,), optional
        Survey weights, as in `evaluate`.
    positive : class label, optional
        The class whose probability the result's ``table`` describes. Of two classes, the default is
        the second in sorted order.
    threshold : float, optional
        Call a row positive if its posterior probability of the positive class is at least this, in
        place of the model's own prediction.
    random_state : int, Generator or None, default=0
        The seed, which fixes the result. None draws a new one.
    backend : {"auto", "c", "jax"}, default="auto"
        The kernels for models whose own ``backend`` is "auto".
    n_jobs : int, default=-1
        The number of cores to use; -1 means all of them.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the refits on a pool or a cluster. See :doc:`/docs/large-runs`.
    progress : "auto", bool or callable, default="auto"
        Whether to show a progress bar, or a function of ``(done, total)``. See `evaluate`.

    Returns
    -------
    Stability
        The refits' ``predictions``, ``coefficients`` and ``selected`` columns, summarised by row in
        ``table`` and by column in ``column_table``.

    Warns
    -----
    sklearn.exceptions.FitFailedWarning
        If some fits fail. They are left out.

    See Also
    --------
    manyfit.report.plot_instability : Draw the refits' predictions against the original ones.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)  # Class 0 is malignant.
    >>> found = mf.stability(mf.LinearDiscriminant(), X[:150, :5], y[:150], replicates=200)
    >>> found.predictions.shape
    (200, 150, 2)
    >>> found.table.nlargest(2, "mape").round(2)  # the least stable rows
         prediction   low  high  mape  changed
    row
    112        0.66  0.04  0.94  0.23     0.36
    76         0.65  0.17  0.97  0.18     0.27
    """
    check_number("replicates", replicates, 2, 2**31, whole=True)
    execution, seed = Execution(backend, n_jobs, executor, progress), check_seed(random_state)
    regression = check_models({"model": model})
    data = planned(X, y, Bootstrap(replicates), groups, sample_weight, regression, seed)[1]
    table, name = data.table, type(flatten(model)[-1]).__name__
    refitter = make_refitter(Candidate(name, model, {}, {}), data, execution)
    card = check_scorecard(None, table, positive=positive, threshold=threshold)
    card.check_output(refitter.output)
    cells = max(table.n_classes, 1) * max(table.rows, table.columns)
    if cells * replicates > MOST_VALUES:
        raise ValueError(
            f"{replicates:,} replicates of {cells:,} values pass the limit of {MOST_VALUES:,}; "
            f"take at most {MOST_VALUES // cells:,} replicates"
        )
    width = np.shape(data.given)[1:]  # type: ignore[call-overload]
    names = list(table.feature_names or (f"x{place}" for place in range(*width[:1] or [0])))
    work = _Work(refitter, _describable(model, refitter, data), names)
    effort = refitter.effort + refitter.effort + Effort(40 * cells, 32 * cells)

    def refits(draws: Draws, execution: Execution) -> tuple[Outcome, list[NamedUse], str]:
        job = Job(
            work, draws, table, seed, effort, refitter.backend, work.steps is None, replicates
        )
        chunks = collect(job, execution)
        outcome = card.answered(Outcome.joined([chunk.outcome for chunk in chunks]))
        causes = list(dict.fromkeys(cause for chunk in chunks for cause in chunk.causes))
        if not len(outcome.status):
            raise ValueError(f"{name} could not be fitted: {'; '.join(causes[:3])}")
        return outcome, [use for chunk in chunks for use in chunk.uses], "; ".join(causes[:3])

    whole, (first,), _ = refits(AllRows(table.rows), Execution(backend, 1, None, False))
    sampled, uses, causes = refits(Resamples(population(table, False), replicates), execution)
    notes = []
    if failed := replicates - len(sampled.status):
        notes.append(f"{failed:,} of {replicates:,} fits failed and are left out: {causes}")
        warnings.warn(f"{name}: {notes[0]}", FitFailedWarning, stacklevel=2)
    columns, selected, coefficients = _aligned([first, *uses])
    if (lacking := sampled.status & int(Status.CLASS_ABSENT) > 0).any():
        notes.append(f"{counted(int(lacking.sum()), 'sample')} lacked a class.")
    if coefficients is not None:
        coefficients[1:][lacking] = np.nan
        coefficients = coefficients[:, 0] if regression else coefficients
    return Stability(
        name,
        table.classes,
        _predictions(sampled, table.n_classes),
        _predictions(whole, table.n_classes)[0],
        None if regression else (sampled.predicted != whole.predicted).mean(axis=0),
        columns,
        selected[1:],
        None if coefficients is None else coefficients[1:],
        None if coefficients is None else coefficients[0],
        seed,
        card.positive,
        tuple(notes),
    )


def _describable(model: BaseEstimator, refitter: Refitter, data: Data) -> Steps | None:
    """The batched steps, if the batch methods can say all that real fits would."""
    *steps, last = flatten(model)
    if refitter.holds_gil or not is_ours(type(last)):
        return None
    # A tuned model's batch keeps only its choice of settings, and not the fit that it chose.
    inner = list(parts_of(last))[1:]
    if any(weighs_columns(part) or not is_ours(type(part)) for part in inner):
        return None
    # A selector's choice is read from the values that it passes on, so columns must differ.
    if any(hasattr(step, "get_support") for step in steps):
        x = np.nan_to_num(data.table.x)
        scaled = ratio_or_zero(x - x.min(axis=0), np.ptp(x, axis=0)).round(9)
        if np.unique(scaled, axis=1).shape[1] < x.shape[1]:
            return None
    return batched_steps(steps, data)


def _predictions(outcome: Outcome, n_classes: int) -> Floats:
    if outcome.log_posterior is not None:
        return np.asarray(np.exp(outcome.log_posterior))
    if not n_classes:
        return np.asarray(outcome.predicted)
    return np.asarray(outcome.predicted[..., None] == np.arange(n_classes), np.float64)


def _aligned(uses: list[NamedUse]) -> tuple[tuple[str, ...], Flags, Floats | None]:
    """Put all the fits on the same columns, which an encoder may name anew in each."""
    columns = tuple(
        dict.fromkeys(name for names in dict.fromkeys(n for n, _ in uses) for name in names)
    )
    place_of, model = {name: place for place, name in enumerate(columns)}, uses[0].use.coefficients
    selected, coefficients = [], []
    for names, use in uses:
        places = np.tile([place_of[name] for name in names], (len(use.selected), 1)).astype(np.intp)
        own = spread(use, places, len(columns))
        selected.append(own.selected)
        if model is not None:
            shape = len(places), model.shape[1], len(columns)
            values = np.asarray(own.coefficients)
            coefficients.append(values if values.shape == shape else np.full(shape, np.nan))
    return columns, np.concatenate(selected), np.concatenate(coefficients) if coefficients else None
