"""What `evaluate` returns: plain arrays and values, from which tables are built when asked for."""

import html
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from manyfit.base.batch import Codes, Floats, Values, ratio_or_zero
from manyfit.base.measures import MEASURES
from manyfit.base.pooled import finite_log_odds
from manyfit.base.text import counted, listed, visible
from manyfit.evaluation.scorecard import check_positive
from manyfit.evaluation.statistics.calibration import calibration_curve, net_benefit
from manyfit.evaluation.statistics.curves import Curve, Roc, Scores, roc_curve, sweep_costs
from manyfit.evaluation.statistics.totals import Fits

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_RATIOS = tuple(2.0 ** (step / 2) for step in range(-8, 9))
DEFAULT_THRESHOLDS = tuple(step / 100 for step in range(1, 100))


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """How well one model predicts, as `evaluate` and `validate` return it.

    Print it for a summary. Some attributes speak of rounds: a round is one bootstrap sample, one
    holdout split, or one repeat of all the folds. The first 1,000 rounds are kept row by row. Above
    2,000 rows fewer are, down to ten.

    Attributes
    ----------
    error : float
        The estimate of the first measure. Despite the name, that may be an AUC or another score for
        which higher is better.
    interval : (float, float)
        The 95% confidence interval for its true value. See :doc:`/docs/intervals`.
    table : DataFrame
        A row for each measure, with its ``estimate`` and the ``low`` and ``high`` ends of its
        interval.
    verdict : str
        The result in a sentence.
    method : str
        How the intervals were made, in sentences for a methods section.
    methods : dict
        The same for each measure.
    notes : tuple of str
        Anything unusual, such as failed fits or copied rows.
    estimates : dict
        Every estimate that the plan gives of the first measure, such as the apparent and out-of-bag
        ones of a `Bootstrap`.
    by_measure : dict
        For each measure, a dict of its estimate, its interval and the plan's other estimates.
    measures : dict
        The plain held-out value of each measure, and also the error, balanced error and cost. With
        ``posteriors=True`` it has the log loss and the Brier score too.
    monte_carlo_error : float or None
        The standard deviation of ``error`` between seeds, or None after a single round.
    confusion : ndarray of shape (n_classes, n_classes)
        The held-out predictions, with a row for each true class. Each row of the table counts once
        in all, so the entries can be fractions.
    class_rates : DataFrame
        Each class's rows, error, recall, precision, specificity and share rejected.
    row_losses : ndarray of shape (n_rows,)
        Each row's mean held-out loss, or NaN if it was never held out. Under a measure such as F1,
        which no single row has, the loss is the error or the squared error.
    row_weights : ndarray of shape (n_rows,)
        Each row's weight in the held-out estimate.
    votes : ndarray of shape (n_rows, n_classes + 1)
        How often each row got each class when it was held out. The last column counts rejections.
    posteriors : ndarray of shape (n_rows, n_classes)
        Each row's mean held-out probabilities. It needs ``posteriors=True``.
    scores : Scores or None
        The single held-out log probabilities behind ``posteriors``, from the first rounds.
    predictions : ndarray of shape (n_rows,) or None
        A regressor's mean held-out predictions, with ``posteriors=True``.
    distribution : ndarray or None
        The measure in each of the first rounds. Its spread is not a confidence interval.
    replicate_values : ndarray or None
        The measure in every fit, with ``per_replicate=True``. A failed fit has NaN.
    p_value : float or None
        The p-value of a `Permutation` test.
    permuted : ndarray or None
        The measure under each permutation.
    curve : Curve or None
        A `LearningCurve`'s arrays ``rows``, ``error``, ``low`` and ``high``.
    fits : Fits
        Counts of the fits: ``total``, ``failed``, ``regularised``, ``class_absent`` and
        ``unconverged``.
    failure : str or None
        Why a model in a `Comparison` has no estimate.
    name, measure, plan, backend : str
        What was run.
    seed : int
        The seed that repeats the run.
    refitted : bool
        False for a result of `validate`.
    positive, threshold : object
        The positive class and the probability from which it was called, or None.
    classes : ndarray or None
        The class labels, sorted. A regressor has None.
    y : ndarray of shape (n_rows,)
        Each row's class as an index into ``classes``, or a regressor's targets.
    units : ndarray of shape (n_rows,) or None
        The number of each row's group or set of copies, or None if all rows are independent.
    sample_weight : ndarray of shape (n_rows,) or None
        The survey weights.
    sweep_weights : ndarray of shape (n_rows,) or None
        Each row's weight in the calibration, decision and cost curves.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, mf.LeaveOneOut())
    >>> round(result.error, 3), result.fits.total
    (0.011, 178)
    >>> result.confusion
    array([[59.,  0.,  0.],
           [ 1., 69.,  1.],
           [ 0.,  0., 48.]])
    """

    name: str
    measure: str
    plan: str
    seed: int
    backend: str
    classes: Values | None
    y: Values
    fits: Fits
    error: float = np.nan
    interval: tuple[float, float] = (np.nan, np.nan)
    estimates: dict[str, float] = field(default_factory=dict)
    monte_carlo_error: float | None = None
    measures: dict[str, float] = field(default_factory=dict)
    failure: str | None = None
    notes: tuple[str, ...] = ()
    row_losses: Floats | None = None
    row_weights: Floats | None = None
    votes: NDArray[np.int64] | None = None
    distribution: Floats | None = None
    replicate_values: Floats | None = None
    scores: Scores | None = None
    p_value: float | None = None
    permuted: Floats | None = None
    curve: Curve | None = None
    sample_weight: Floats | None = None
    sweep_weights: Floats | None = None
    by_measure: dict[str, dict[str, float]] = field(default_factory=dict)
    methods: dict[str, str] = field(default_factory=dict)
    positive: Hashable = None
    threshold: float | None = None
    refitted: bool = True
    predictions: Floats | None = None
    units: Codes | None = None

    @property
    def table(self) -> "pd.DataFrame":
        """A DataFrame with each measure's estimate and 95% interval, in the order asked for."""
        import pandas as pd

        table = pd.DataFrame.from_dict(self._points(), "index", columns=["estimate", "low", "high"])
        return table.rename_axis("measure")

    def _points(self) -> dict[str, list[float]]:
        others = {name: list(each.values())[:3] for name, each in self.by_measure.items()}
        return {self.measure: [self.error, *self.interval]} | others

    @property
    def method(self) -> str:
        """How the intervals were made, in sentences that can be cited."""
        titles: dict[str, list[str]] = {}
        for name, method in self.methods.items():
            titles.setdefault(method, []).append(MEASURES[name].title)
        if len(titles) < 2:
            return "".join(titles)
        return " ".join(
            f"For {listed(each, 20)}, {text[0].lower()}{text[1:]}" for text, each in titles.items()
        )

    @property
    def confusion(self) -> Floats:
        """The confusion matrix of the held-out predictions, with a row for each true class."""
        return self._answers()[:, :-1]

    @property
    def class_rates(self) -> "pd.DataFrame":
        """A DataFrame of each class's held-out rows, error, recall, precision and specificity."""
        import pandas as pd

        answers = pd.DataFrame(self._answers())
        rows, said, right = answers.sum(axis=1), answers.sum(axis=0)[:-1], np.diag(answers)
        rates = {
            "rows": rows.round().astype(int),
            "error": 1 - right / rows,
            "recall": right / rows,
            "precision": right / said,
            "specificity": 1 - (said - right) / (rows.sum() - rows),
            "rejected": answers.iloc[:, -1] / rows,
        }
        return pd.DataFrame(rates).set_axis(pd.Index(self.classes, name="class"))

    def worst_rows(self, count: int = 10) -> "pd.DataFrame":
        """List the rows that are predicted worst when they are held out.

        They are the first places to look for a wrong label.

        Parameters
        ----------
        count : int, default=10
            The most rows to list.

        Returns
        -------
        DataFrame
            Indexed by position in ``X``, with the mean ``loss`` and the ``truth``. A classifier
            adds the class that the row is most often ``mistaken_for``, and how many times it was
            ``wrong`` and was ``held_out``.

        Examples
        --------
        >>> import manyfit as mf
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> mf.evaluate(mf.LinearDiscriminant(), X, y).worst_rows(2)
             loss  truth mistaken_for  wrong  held_out
        row
        96    1.0      1            2     10        10
        121   0.7      1            0      7        10
        """
        import pandas as pd

        loss = self._need(self.row_losses)
        rows = np.argsort(-loss, kind="stable")[:count]
        rows = rows[loss[rows] > 0]
        columns = {"loss": loss[rows], "truth": self.y[rows]}
        if self.classes is not None:
            labels = np.append(self.classes.astype(object), [None])
            votes = self._need(self.votes)[rows]
            held_out = votes.sum(axis=1)
            votes[np.arange(len(rows)), self.y[rows]] = 0
            columns |= {
                "truth": self.classes[self.y[rows]],
                "mistaken_for": labels[np.where(votes.any(axis=1), votes.argmax(axis=1), -1)],
                "wrong": votes.sum(axis=1),
                "held_out": held_out,
            }
        return pd.DataFrame(columns, index=pd.Index(rows, name="row"))

    @property
    def posteriors(self) -> Floats:
        """Each row's mean held-out probabilities, or NaN if it was never held out."""
        rows, log_posterior, _ = self._scores(posteriors=True)
        sums = [np.bincount(rows, np.exp(column), len(self.y)) for column in log_posterior.T]
        times = np.bincount(rows, minlength=len(self.y))
        return np.asarray(np.transpose(sums / np.where(times > 0, times, np.nan)))

    def roc(self, positive: Hashable = None) -> Roc:
        """Give the ROC curve of one class against the rest. It needs ``posteriors=True``.

        The curve pools the held-out scores of all the fits. Its area can therefore differ from the
        measure "auc", which is computed within each fit.

        Parameters
        ----------
        positive : class label, optional
            The class of interest. The default is the result's positive class, or else the last
            class in sorted order.

        Returns
        -------
        Roc
            A named tuple of ``false_positive_rate``, ``true_positive_rate`` and ``area``.

        Examples
        --------
        >>> import manyfit as mf
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)  # Class 0 is malignant.
        >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, positive=0, posteriors=True)
        >>> round(result.roc().area, 2)
        0.99
        """
        return roc_curve(
            self._scores(posteriors=False), self.y, self._weights(), self.place_of(positive)
        )

    def cost_sweep(
        self, ratios: ArrayLike = DEFAULT_RATIOS, positive: Hashable = None
    ) -> "pd.DataFrame":
        """Show what happens as missing one class becomes more costly. It needs ``posteriors=True``.

        At each ratio, the held-out probabilities are turned into the predictions of least expected
        cost. Nothing is refitted.

        Parameters
        ----------
        ratios : array-like, optional
            The costs of missing a row of the positive class, where any other error costs 1. By
            default they run from 1/16 to 16.
        positive : class label, optional
            The class of interest. The default is the result's positive class, or else the last
            class in sorted order.

        Returns
        -------
        DataFrame
            Indexed by ratio, with the expected ``cost``, the ``error``, the ``balanced_error``, the
            share of positive rows ``missed``, and the share of ``false_alarms`` among the others.

        Examples
        --------
        >>> import manyfit as mf
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)  # Class 0 is malignant.
        >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, positive=0, posteriors=True)
        >>> result.cost_sweep([1, 10])[["missed", "false_alarms"]].round(2)
               missed  false_alarms
        ratio
        1.0      0.11          0.01
        10.0     0.04          0.03
        """
        import pandas as pd

        values = np.atleast_1d(np.asarray(ratios, np.float64))
        if values.ndim != 1 or not values.size or not (np.isfinite(values) & (values > 0)).all():
            raise ValueError(f"ratios must be positive numbers, not {ratios!r}")
        scores = self._scores(posteriors=True)
        swept = sweep_costs(scores, self.y, self._shares(), self.place_of(positive), values)
        return pd.DataFrame(swept).set_index("ratio")

    def calibration(self, positive: Hashable = None) -> "pd.DataFrame":
        """Give the smooth curve of observed against predicted values.

        It needs ``posteriors=True``. :doc:`/docs/validation` says how the curve is fitted.

        Parameters
        ----------
        positive : class label, optional
            The class of interest. The default is the result's positive class, or else the last
            class in sorted order.

        Returns
        -------
        DataFrame
            A row for each point of the curve: ``predicted``, ``observed``, and the ``low`` and
            ``high`` ends of a pointwise 95% band.

        Examples
        --------
        >>> import manyfit as mf
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)  # Class 0 is malignant.
        >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, positive=0, posteriors=True)
        >>> list(result.calibration())
        ['predicted', 'observed', 'low', 'high']
        """
        import pandas as pd

        rows, score, truth, weights = self._held_out(positive)
        unit = rows if self.units is None else self.units[rows]
        by_row = np.bincount(rows, weights)
        distinct = by_row.sum() ** 2 / (by_row @ by_row)
        return pd.DataFrame(calibration_curve(score, truth, weights, unit, distinct))

    def net_benefit(
        self, thresholds: ArrayLike = DEFAULT_THRESHOLDS, positive: Hashable = None
    ) -> "pd.DataFrame":
        """Give the decision curve (Vickers and Elkin 2006). It needs ``posteriors=True``.

        At a threshold t, a row is treated if its predicted risk is at least t. The net benefit is
        the share of true positives, less the share of false positives times t / (1 - t).

        Parameters
        ----------
        thresholds : array-like, optional
            Risks from 0 to under 1. By default they run from 0.01 to 0.99.
        positive : class label, optional
            The class of interest. The default is the result's positive class, or else the last
            class in sorted order.

        Returns
        -------
        DataFrame
            Indexed by threshold, with the model's ``net_benefit`` and that of the policy
            ``treat_all``. Treating nobody has a net benefit of 0.

        Examples
        --------
        >>> import manyfit as mf
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)  # Class 0 is malignant.
        >>> result = mf.evaluate(mf.LinearDiscriminant(), X, y, positive=0, posteriors=True)
        >>> result.net_benefit([0.1, 0.3]).round(2)
                   net_benefit  treat_all
        threshold
        0.1               0.35        0.3
        0.3               0.34        0.1
        """
        import pandas as pd

        values = np.atleast_1d(np.asarray(thresholds, np.float64))
        if values.ndim != 1 or not values.size or not ((values >= 0) & (values < 1)).all():
            raise ValueError(f"thresholds must be from 0 to under 1, not {thresholds!r}")
        self._scores(posteriors=True)
        _, odds, truth, weights = self._held_out(positive)
        return pd.DataFrame(net_benefit(expit(odds), truth, weights, values)).set_index("threshold")

    def _held_out(self, positive: Hashable) -> tuple[Values, Floats, Values, Floats]:
        """The row, log odds or value, truth and weight of each kept prediction."""
        if self.classes is None:
            if self.predictions is None:
                raise ValueError(f"no predictions of {self.name} were kept; use posteriors=True")
            known = np.flatnonzero(~np.isnan(self.predictions))
            return known, self.predictions[known], self.y[known], self._shares()[known]
        (rows, log_posterior, _), place = self._scores(posteriors=True), self.place_of(positive)
        weights = self._shares()[rows] / np.bincount(rows)[rows]
        return rows, finite_log_odds(log_posterior, place), self.y[rows] == place, weights

    def _shares(self) -> Floats:
        return self._need(self.row_weights if self.sweep_weights is None else self.sweep_weights)

    @property
    def verdict(self) -> str:
        if self.failure:
            return f"{self.name} could not be evaluated: {self.failure}"
        measure = MEASURES[self.measure]
        error, low, high = map(measure.format, (self.error, *self.interval))
        words = f"{self.name}: {measure.title} {error} (95% interval {low} to {high})."
        if self.p_value is not None:
            tries = counted(len(self._need(self.permuted)), "permutation")
            words += f" Against {tries}, p = {self.p_value:.2g}."
        return words

    def __repr__(self) -> str:
        lines = [self.verdict, *(f"  {name}: {text}" for name, text in self._facts()), *self.notes]
        return "\n".join(map(visible, lines))

    def _repr_html_(self) -> str:
        facts = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{html.escape(text)}</td></tr>"
            for name, text in self._facts()
        )
        return (
            f"<div>{paragraphs([self.verdict])}<table>{facts}</table>{paragraphs(self.notes)}</div>"
        )

    def _facts(self) -> list[tuple[str, str]]:
        shown = MEASURES[self.measure].format
        facts = []
        for name, point in list(self._points().items())[1:]:
            error, low, high = map(MEASURES[name].format, point)
            facts.append(
                (
                    MEASURES[name].title,
                    "undefined" if np.isnan(point[0]) else f"{error} ({low} to {high})",
                )
            )
        if self.positive is not None:
            called = (
                ""
                if self.threshold is None
                else f", predicted when its probability is at least {self.threshold:g}"
            )
            facts.append(("positive class", f"{self.positive}{called}"))
        seed = f", seed {self.seed}" if self.refitted else ""
        facts.append(("plan", f"{self.plan}, {counted(len(self.y), 'row')}{seed}"))
        if len(self.estimates) > 1:
            facts += [(name, shown(value)) for name, value in self.estimates.items()]
        if self.curve is not None:
            for rows, *values in zip(*self.curve, strict=True):
                error, low, high = (shown(value) for value in values)
                facts.append((f"trained on {rows:,.0f} rows", f"{error} ({low} to {high})"))
        if self.monte_carlo_error:
            noise, is_percent = self.monte_carlo_error, MEASURES[self.measure].style.endswith("%")
            facts.append(
                ("Monte Carlo error", f"{100 * noise:.2g}%" if is_percent else f"{noise:.2g}")
            )
        if not self.refitted:
            return [*facts, ("fits", "none; the model was scored as it was given")]
        refits = "each refitted from scratch (to score a fitted model, use `validate`)"
        return [*facts, ("fits", f"{self.fits.total:,}, {refits}")]

    def _answers(self) -> Floats:
        if self.classes is None:
            raise ValueError(
                "a regressor has no classes, so it has no confusion matrix or class rates"
            )
        votes = self._need(self.votes)
        shares = ratio_or_zero(votes, votes.sum(axis=1, keepdims=True)) * self._weights()[:, None]
        return np.transpose([np.bincount(self.y, each, len(self.classes)) for each in shares.T])

    def _weights(self) -> Floats:
        """The rows' weights, scaled to average 1."""
        weights = self.sample_weight
        return np.ones(len(self.y)) if weights is None else weights / weights.mean()

    def _need(self, value: Values | None) -> Values:
        if value is None:
            raise ValueError(self.verdict)
        return value

    def _scores(self, posteriors: bool) -> Scores:
        self._need(self.row_losses)
        if self.scores is None or (posteriors and not self.scores.are_posteriors):
            raise ValueError(
                f"no posteriors of {self.name} were kept; "
                "evaluate a classifier that has predict_proba, with posteriors=True"
            )
        return self.scores

    def place_of(self, label: Hashable = None) -> int:
        """A class's index in `classes`; by default the positive class's, or else the last."""
        return check_positive(self.positive if label is None else label, self._need(self.classes))


def paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{html.escape(text)}</p>" for text in texts)
