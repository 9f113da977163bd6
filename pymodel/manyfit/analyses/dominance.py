"""Dominant-pattern analysis: which data set does a model follow when it is trained on several?"""

from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from manyfit.analyses.dominance_trials import (
    MEASURES,
    UNION,
    Design,
    Sets,
    Stack,
    Trials,
    run_trials,
    stack_sets,
)
from manyfit.base.batch import Flags, Floats, Table, Values, ratio_or_zero
from manyfit.base.text import counted, listed, visible
from manyfit.base.validation import Seed, check_number, check_option, check_seed
from manyfit.engine.executors import Remote
from manyfit.engine.progress import Progress
from manyfit.engine.runner import Execution
from manyfit.engine.units import equal_rows, units_of
from manyfit.evaluation.data import check_data
from manyfit.models.neural import NeuralClassifier, NeuralRegressor

_MOST_CLASSES = 20  # whole numbers with more values than this are taken as a numeric target
_UNEQUAL = 1.5  # the ratio of sizes from which size alone may explain a dominance


@dataclass(frozen=True, repr=False)
class Dominance:
    """Which data sets a model follows when it is trained on them all, from `dominance`.

    A model matches a set in a split if it scores within ``tolerance`` of that set's own model, and
    that model does better than ignoring the columns.

    Attributes
    ----------
    scores : DataFrame
        The mean score of the model trained on each set, or on the union (rows), when it is tested
        on each set (columns).
    matches : DataFrame
        In the same layout, the share of splits in which the model matched the set.
    table : DataFrame
        A row for each set. ``share`` is its part of all the matches, and ``drop`` is its own
        model's score minus that of the union's model. Both have 95% intervals. ``foreign`` marks a
        set on which every other set's model is clearly worse than its own, and whose model is
        clearly worse on each of them. ``role`` is one of these:

        - "recessive": the drop is above ``tolerance``, and its interval excludes 0.
        - "dominant": the drop is within ``tolerance``, and another set is recessive.
        - "neutral": the drop is within ``tolerance``, and no set is recessive.
        - "cannot tell": the drop is above ``tolerance``, but its interval includes 0.
        - "not learned": the set's own model is not clearly better than ignoring the columns.
    verdict : str
        The finding in words.
    notes : list of str
        Anything else that could explain it, such as unequal sizes.
    measure : str
        The name of the score.
    repeats, seed : int
        The number of splits, and the seed that repeats them.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> few, many = rng.normal(size=(80, 3)), rng.normal(size=(640, 3))
    >>> sets = {"clinic": (few, few[:, 0] > 0), "registry": (many, many[:, 1] > 0)}
    >>> found = mf.dominance(sets, mf.LinearDiscriminant())
    >>> found.scores.round(2)
    tested on   clinic  registry
    trained on
    clinic        0.95      0.57
    registry      0.52      0.99
    union         0.57      0.95
    """

    measure: str
    scores: pd.DataFrame
    matches: pd.DataFrame
    table: pd.DataFrame
    verdict: str
    notes: list[str]
    repeats: int
    seed: int

    def __repr__(self) -> str:
        tables = {f"Mean {self.measure}": self.scores, "Matches": self.matches, "Sets": self.table}
        parts = [
            f"{title}\n"
            + table.rename(index=visible, columns=visible).to_string(float_format="{:.3f}".format)
            for title, table in tables.items()
        ]
        return "\n\n".join([*parts, "\n".join(map(visible, [self.verdict, *self.notes]))])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def dominance(
    sets: Sets,
    model: BaseEstimator | None = None,
    *,
    target: str = "auto",
    protocol: str = "held_out",
    repeats: int = 50,
    test_share: float = 0.3,
    tolerance: float = 0.05,
    balance: bool = False,
    random_state: Seed = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    progress: Progress = "auto",
) -> Dominance:
    """Find which of several data sets a model follows when it is trained on all of them.

    One model is trained on each set and one on their union, and each is tested on held-out rows of
    every set (after Iskandarani 2015). A set is recessive if the union's model does clearly worse
    on it than its own model does. A set is dominant if the union's model does as well on it while
    another set is recessive.

    Parameters
    ----------
    sets : dict or list
        Each set as ``(X, y)`` or ``(X, y, groups)``. DataFrames are matched by column name, and
        missing cells are imputed inside each fit. A group is held out whole, in every set that has
        its label.
    model : estimator or Pipeline, optional
        Any scikit-learn classifier or regressor. The default is a `NeuralClassifier` or a
        `NeuralRegressor`.
    target : {"auto", "class", "numeric", "rank"}, default="auto"
        Whether to score by accuracy, R squared or Spearman's correlation. "auto" follows the model.
        Without a model, it takes text, or up to 20 different whole numbers, for classes.
    protocol : {"held_out", "paper"}, default="held_out"
        "paper" follows Iskandarani: one run that is tested on its own training rows, in which only
        a perfect classification or ranking counts as a match.
    repeats : int, default=50
        The number of random splits. Each keeps the sets and the classes in proportion.
    test_share : float, default=0.3
        The share of each set that is held out.
    tolerance : float, default=0.05
        The loss of score that still counts as doing as well.
    balance : bool, default=False
        Whether to train on only as many rows of each set as the smallest set has.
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
    Dominance
        Each set's role in ``table``, the ``scores`` behind it, and a ``verdict`` in words.

    Examples
    --------
    The two sets follow different rules, and the larger one prevails.

    >>> import manyfit as mf
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> few, many = rng.normal(size=(80, 3)), rng.normal(size=(640, 3))
    >>> sets = {"clinic": (few, few[:, 0] > 0), "registry": (many, many[:, 1] > 0)}
    >>> found = mf.dominance(sets, mf.LinearDiscriminant())
    >>> found.table["role"].to_dict()
    {'clinic': 'recessive', 'registry': 'dominant'}
    """
    check_option("target", target, ("auto", *MEASURES))
    check_option("protocol", protocol, ("held_out", "paper"))
    check_number("repeats", repeats, 2, 1_000_000, whole=True)
    check_number("test_share", test_share, 0.01, 0.9)
    check_number("tolerance", tolerance, 0)
    stack, paper = stack_sets(sets), protocol == "paper"
    target = _find_target(target, stack, model)
    splits = (1, 0.0) if paper else (repeats, test_share)
    design = Design(target, *splits, balance, check_seed(random_state))
    _check_sizes(stack, design)
    data = check_data(stack.X, stack.y, stack.groups, regression=target != "class")
    stack = stack._replace(groups=units_of(data.table).joined)
    _check_sizes(stack, design)
    if model is None:
        model = NeuralClassifier() if target == "class" else NeuralRegressor()
    if np.isnan(data.table.x).any():
        model = make_pipeline(SimpleImputer(keep_empty_features=True), model)
    trials = run_trials(model, stack, data, design, Execution(backend, n_jobs, executor, progress))
    reading = _read_one_run(trials) if paper else _read_repeats(trials, stack, design, tolerance)
    table = _tabulate(stack, design, trials, reading)
    axes = pd.Index([*stack.names, UNION], name="trained on"), table.index.rename("tested on")
    return Dominance(
        MEASURES[target],
        pd.DataFrame(trials.scores.mean(axis=0), *axes),
        pd.DataFrame(reading.matches.mean(axis=0), *axes),
        table,
        _verdict(table, tolerance),
        _notes(stack, data.table, design, trials, table),
        design.repeats,
        design.seed,
    )


def _find_target(target: str, stack: Stack, model: BaseEstimator) -> str:
    if model is not None:
        if not hasattr(model, "fit") or not (is_classifier(model) or is_regressor(model)):
            raise ValueError(f"model must be a classifier or a regressor, not {model!r}")
        needed = "class" if is_classifier(model) else "numeric"
        if target != "auto" and (target == "class") != (needed == "class"):
            raise ValueError(f"target={target!r} does not suit a model of {needed} targets")
        return needed if target == "auto" else target
    if target != "auto" or stack.y.dtype.kind not in "iuf":
        return "class" if target == "auto" else target
    values = np.unique(stack.y)
    few = len(values) <= min(_MOST_CLASSES, stack.sizes.max() / 2)
    return "class" if few and (values == np.round(values)).all() else "numeric"


def _check_sizes(stack: Stack, design: Design) -> None:
    share = design.test_share
    least = int(np.ceil(3 / min(share, 1 - share) - 1e-9)) if share else 2
    units = stack.count_units() if share else stack.sizes
    if units.min() < least:
        j = units.argmin()
        few = counted(int(units[j]), "row" if units[j] == stack.sizes[j] else "group")
        raise ValueError(
            f"data set {stack.names[j]!r} has {few}; training and testing need {least}"
        )


class _Reading(NamedTuple):
    matches: Flags  # (R, k + 1, k)
    learned: Flags  # (k,) a set's own model is of some use on it
    kept: Flags  # (k + 1, k) a model is as good on a set as the set's own
    missed: Flags  # (k + 1, k) it is clearly worse; in between, there is no telling


def _own(cells: Values) -> Values:
    """From (R, k + 1, k), each set's own model on it: (R, 1, k)."""
    return np.diagonal(cells, axis1=1, axis2=2)[:, None]


def _margin(values: Floats, design: Design, units: Values) -> Floats:
    """Half of a 95% interval for the mean over overlapping splits (Nadeau and Bengio 2003).

    One row's or group's worth is added, since the splits of a few may all agree by chance.
    """
    if design.repeats == 1:
        return np.full(values.shape[1:], np.nan)
    overlap = 1 / design.repeats + design.test_share / (1 - design.test_share)
    variance = overlap * values.var(axis=0, ddof=1) + 1 / units**2
    return np.asarray(stdtrit(design.repeats - 1, 0.975) * np.sqrt(variance))


def _read_repeats(trials: Trials, stack: Stack, design: Design, tolerance: float) -> _Reading:
    drop, gain = _own(trials.scores) - trials.scores, _own(trials.scores)[:, 0] - trials.trivial
    slack = tolerance + 1e-12
    kept, units = drop.mean(axis=0) <= slack, stack.count_units()
    return _Reading(
        (drop <= slack) & (gain > 1e-12)[:, None],
        gain.mean(axis=0) > _margin(gain, design, units),
        kept,
        ~kept & (drop.mean(axis=0) > _margin(drop, design, units)),
    )


def _read_one_run(trials: Trials) -> _Reading:
    perfect = trials.perfect
    return _Reading(perfect, _own(perfect)[0, 0], perfect[0], ~perfect[0])


def _tabulate(stack: Stack, design: Design, trials: Trials, reading: _Reading) -> pd.DataFrame:
    in_column = reading.matches.sum(axis=1).astype(np.float64)
    in_all = in_column.sum(axis=1, keepdims=True)
    share = in_column.sum(axis=0) / (in_all.sum() or np.nan)
    share_errors = ratio_or_zero(in_column - share * in_all, in_all.mean())
    units = stack.count_units()
    share_margin = _margin(share_errors, design, units.min())
    drops = _own(trials.scores)[:, 0] - trials.scores[:, -1]
    drop, drop_margin = drops.mean(axis=0), _margin(drops, design, units)

    learned, kept = reading.learned, reading.kept[-1]
    recessive = learned & reading.missed[-1]
    roles = np.select(
        [~learned, recessive, ~kept, kept & recessive.any()],
        ["not learned", "recessive", "cannot tell", "dominant"],
        "neutral",
    )
    # Only sets that can be learned are evidence of being unlike another.
    peers = np.outer(learned, learned) & ~np.eye(len(learned), dtype=bool)
    apart = reading.missed[:-1] & reading.missed[:-1].T
    columns = {
        "rows": stack.sizes,
        "share": share,
        "share_low": np.maximum(share - share_margin, 0),
        "share_high": np.minimum(share + share_margin, 1),
        "drop": drop,
        "drop_low": drop - drop_margin,
        "drop_high": drop + drop_margin,
        "role": roles,
        "foreign": peers.any(axis=1) & (apart | ~peers).all(axis=1),
    }
    return pd.DataFrame(columns, pd.Index(stack.names, name="set", tupleize_cols=False))


def _verdict(table: pd.DataFrame, tolerance: float) -> str:
    def named(chosen: pd.Series) -> str:
        return listed(map(repr, table.index[chosen]))

    dominant, recessive, unsure, unlearned = (
        named(table.role == role)
        for role in ("dominant", "recessive", "cannot tell", "not learned")
    )
    if dominant:
        words = (
            f"Dominant: {dominant}. The model trained on all the sets does clearly worse on "
            f"{recessive} (recessive) than a model trained on that set alone."
        )
    elif recessive:
        words = (
            "No set is shown to dominate, but the model trained on all the sets does clearly "
            f"worse on {recessive} than a model trained on that set alone."
        )
        spared = table.drop_high + tolerance < table.drop_low[table.role == "recessive"].max()
        if favoured := named(spared & (table.role != "not learned")):
            words += f" It leans toward {favoured}, where its score drops clearly less."
    else:
        words = "No dominance was found."
    if unsure:
        words += f" Cannot tell whether training on all the sets does harm on {unsure}."
    if unlearned:
        words += f" Not learned, even by a model trained on that set alone: {unlearned}."
    if table.foreign.all():
        words += " The sets are foreign to each other: no set's model carries over to another."
    elif table.foreign.any():
        words += (
            " Foreign to the others, since their models do worse on it and its model on them: "
            f"{named(table.foreign)}."
        )
    return words


def _notes(
    stack: Stack, rows: Table, design: Design, trials: Trials, table: pd.DataFrame
) -> list[str]:
    notes = []
    if design.repeats == 1:
        notes.append("This is one run, tested on its training rows: another seed may differ.")
    unequal = stack.sizes.max() >= _UNEQUAL * stack.sizes.min() and not design.balance
    if unequal and table.role.iloc[stack.sizes.argmax()] == "dominant":
        notes.append(
            "The dominant set is much the largest. To see whether its size is the cause, run "
            "again with balancing (balance=True, or --balance)."
        )
    if conflicts := _count_conflicts(stack, rows):
        notes.append(
            f"At {counted(conflicts, 'point')} the sets have equal inputs and different targets, "
            "so no model can fit them all."
        )
    if trials.unconverged:
        notes.append(f"{counted(trials.unconverged, 'fit')} stopped at the limit on iterations.")
    return notes


def _count_conflicts(stack: Stack, rows: Table) -> int:
    if not rows.columns:
        return 0
    points = pd.DataFrame({"set": stack.set_of_row, "y": rows.y})
    distinct = points.groupby(equal_rows(rows.x)).nunique()
    return int((distinct > 1).all(axis=1).sum())
