"""Refitting a model under many labellings that share their splits.

Steps that ignore the labels are fitted once for each split. LDA then takes the kernel for many
labellings, and any other model, or a labelling that the kernel declines, is refitted as usual.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline

from manyfit.base.arrays import to_host
from manyfit.base.batch import Batch, Effort, Floats, Outcome, Table, Units, Values
from manyfit.base.decisions import decide
from manyfit.base.measures import Output
from manyfit.engine.failures import cause_of, is_models_own
from manyfit.engine.runner import Execution
from manyfit.engine.units import units_of
from manyfit.evaluation.data import Data
from manyfit.evaluation.labellings import Labelled
from manyfit.evaluation.refit.refitters import Refitter, make_refitter
from manyfit.evaluation.scorecard import Scorecard
from manyfit.evaluation.statistics.ledger import Ledger
from manyfit.models.discriminant.estimators import LinearDiscriminant
from manyfit.models.grids import Candidate
from manyfit.models.pipelines import flatten
from manyfit.models.real_fits import batch_equals_fit
from manyfit.models.steps import batched_form, is_scaler
from manyfit_kernels import Backend, Status
from manyfit_kernels.relabel import LinearRule, Relabelled

_IGNORE_LABELS = {
    *("Binarizer", "FactorAnalysis", "FastICA", "FunctionTransformer", "IncrementalPCA"),
    *("KNNImputer", "KernelPCA", "MaxAbsScaler", "MinMaxScaler", "Normalizer", "Nystroem", "PCA"),
    *("PolynomialFeatures", "PowerTransformer", "QuantileTransformer", "RBFSampler"),
    *("RobustScaler", "SimpleImputer", "StandardScaler", "TruncatedSVD", "VarianceThreshold"),
}
_BATCH_BYTES = 64 << 20


def parted(model: BaseEstimator) -> tuple[list[BaseEstimator], BaseEstimator]:
    """The leading steps that are known to ignore the labels, and the rest of the model."""
    parts, count = flatten(model), 0
    for kind in map(type, parts[:-1]):
        if not (kind.__module__.startswith("sklearn.") and kind.__name__ in _IGNORE_LABELS):
            break
        count += 1
    if count == len(parts) - 1:
        return parts[:-1], parts[-1]
    return parts[:count], make_pipeline(*parts[count:]) if count else model


def takes_the_kernel(model: BaseEstimator) -> bool:
    last = parted(model)[1]
    is_lda = isinstance(last, LinearDiscriminant) and batch_equals_fit(last)
    return is_lda and last.covariance == "full" and last.method == "plug_in"


def _linear_rule(model: LinearDiscriminant, table: Table) -> LinearRule:
    priors, costs, reject = model.decision(table)
    given = 0.0 if model.shrinkage == "if_singular" else model.shrinkage
    shrinkage, regularise = given if isinstance(given, str) else float(given), model.shrinkage != 0
    settings = float(model.ddof), bool(regularise), bool(model.standardize)
    return LinearRule(shrinkage, *settings, priors, costs, float(reject or 0))


class _Split(NamedTuple):
    number: int
    weights: Values  # (n,)
    train: Values  # row numbers, repeated as often as they are trained on
    test: Values


class _Ready(NamedTuple):
    """One table as the rest of the model receives it."""

    x: Floats  # (n, q)
    others: Floats | None  # (Q, m, q) the rows to answer, if they are not the table's own


@dataclass(frozen=True, eq=False)
class Relabeller:
    steps: list[BaseEstimator]  # These ignore the labels.
    refitter: Refitter  # of the rest of the model
    rule: LinearRule | None  # if that rest is LDA
    table: Table  # It supplies the classes and the units.
    width: int  # of the table after the steps
    card: Scorecard
    seed: int

    @classmethod
    def of(
        cls, model: BaseEstimator, table: Table, card: Scorecard, seed: int, execution: Execution
    ) -> "Relabeller":
        """Checks the model on `table`, which should be as wide as any that it will be given."""
        (steps, rest), x = parted(model), table.x
        steps = [clone(step) for step in steps]
        for step in steps:
            if vars(step).get("random_state", 0) is None:
                step.random_state = seed >> 1
            x = _as_table(clone(step).fit_transform(x.copy()))
        seen = replace(table, x=x, feature_names=None)
        refitter = make_refitter(Candidate("", rest, {}, {}), Data(x, seen), execution)
        card.check_output(refitter.output)
        rule = _linear_rule(rest, table) if takes_the_kernel(model) else None
        return cls(steps, refitter, rule, table, seen.columns, card, seed)

    @property
    def posteriors(self) -> bool:
        return self.card.output > Output.ANSWERS

    def prices(self, splits: int, sets: int = 1) -> tuple[Effort, Effort]:
        """What one table costs once, and what it costs for each labelling."""
        n, p, classes = self.table.rows, self.width, max(self.table.n_classes, 1)
        asked, cells = n * (splits + sets), n * self.table.columns
        once = Effort(1e3 * cells * splits * len(self.steps) + 2e7 * sets, 40.0 * cells)
        by_row = Effort(200.0 * n * sets * classes, 40.0 * n * sets * (classes + 1))
        if self.rule is None:
            return once, by_row + Effort(self.refitter.effort.flops * asked / n, 0)
        once += Effort(2.0 * asked * p * min(n, p), 16.0 * n * p)
        # An addition from a table of subsets' sums does the work of several training rows.
        flops = (n * splits / 4 + 2.0 * n * sets) * (p + 32) * (classes - 1)
        each = Effort(flops, 32.0 * sets * classes * (classes + 2))
        return once, each if Ledger.takes_counts(self.card, n // splits) else each + by_row

    def refit(
        self,
        kernels: Backend,
        tables: Sequence[Floats],
        labelled: Labelled,
        others: Floats | None = None,
        padded: tuple[int, int] = (1, 1),
    ) -> Ledger:
        """Refit on each table (n, p), and answer its own held-out rows or those of `others`.

        `others` is (Q, n, p). A backend that compiles gets `padded` tables and labellings.
        """
        ledger = Ledger(self.card, labelled, len(tables), 1 if others is None else len(others))
        with config_context(**self.refitter.config):
            for number, (weights, tested) in enumerate(zip(*labelled.splits, strict=True)):
                train = np.repeat(np.arange(len(weights)), weights.astype(np.intp))
                split = _Split(number, weights, train, np.flatnonzero(tested))
                asked = None if others is None else others[:, split.test]
                ready: dict[int, _Ready] = {}
                for place, x in enumerate(tables):
                    with _recording(ledger, place):
                        ready[place] = self._transformed(kernels, _Ready(x, asked), split)
                if ready and self.rule is not None:
                    self._by_kernel(kernels, ready, split, ledger, padded)
                for place, table in ready.items():
                    left = np.flatnonzero(ledger.status[number, place] & Status.FAILED)
                    if len(left):
                        with _recording(ledger, place):
                            self._as_usual(kernels, table, split, left, ledger, place)
        return ledger

    def _transformed(self, kernels: Backend, table: _Ready, split: _Split) -> _Ready:
        x, others = table
        for step in self.steps:
            # A batched scaler takes a fraction of the time that scikit-learn's checks do.
            is_plain = others is None and is_scaler(step) and not kernels.compiles
            if is_plain and (form := batched_form(step)) and np.isfinite(x).all():
                batch = Batch.single(Table(x, self.table.y, None), split.weights)
                x = np.asarray(form(kernels, batch))[0]
                continue
            fitted = clone(step)
            trained = _as_table(fitted.fit_transform(x[split.train]))
            asked = x[split.test] if others is None else others.reshape(-1, x.shape[1]).copy()
            asked, x = _as_table(fitted.transform(asked)), np.zeros((len(x), trained.shape[1]))
            x[split.train] = trained
            if others is None:
                x[split.test] = asked
            else:
                others = asked.reshape(*others.shape[:2], -1)
        return _Ready(x, others)

    def _by_kernel(
        self,
        kernels: Backend,
        ready: dict[int, _Ready],
        split: _Split,
        ledger: Ledger,
        padded: tuple[int, int],
    ) -> None:
        assert self.rule is not None
        y, count, first = ledger.labelled.y, len(ready), next(iter(ready.values()))
        size, width = count, max(each.x.shape[1] for each in ready.values())
        if kernels.compiles:
            size, width = max(count, padded[0]), max(width, self.width)
            y = np.pad(y, ((0, max(padded[1] - len(y), 0)), (0, 0)), mode="edge")
        # The kernel ignores constant columns, so zeros fill out the narrower tables.
        x = np.zeros((size, len(split.train), width))
        shares = first.others is not None and not self.steps
        sets = 1 if first.others is None else len(first.others)
        queries = np.zeros((0 if shares else size, sets, len(split.test), width))
        for at, (own, others) in enumerate(ready.values()):
            x[at, :, : own.shape[1]] = own[split.train]
            if not shares:
                queries[at, ..., : own.shape[1]] = own[split.test] if others is None else others
        found: Relabelled = to_host(
            kernels.relabel_discriminants(
                kernels.spread(x),
                y.take(split.train, axis=1),
                first.others if shares else kernels.spread(queries),
                y.take(split.test, axis=1),
                self.table.n_classes,
                self.rule,
                ranks=ledger.by_counts and ledger.ranks,
                scored=ledger.kept if ledger.by_counts else len(y),
            )
        )
        places, real = np.array(list(ready)), slice(len(ledger.labelled.y))
        status, scores = found.status[:count, real], found.log_posterior[:count, :, real]
        ledger.status[split.number, places] = status
        if kept := scores.shape[2]:
            answers = decide(scores, self.rule.costs, self.rule.reject or None)
            outcome = Outcome(answers, status[:, :kept], scores)
            enter = ledger.keep if ledger.by_counts else ledger.score
            enter(split.number, places, np.arange(kept), outcome)
        if ledger.by_counts:
            ranked = None if found.misranked is None else found.misranked[:count, :, real]
            ledger.add_counts(places, found.confusion[:count, :, real], ranked)

    def _as_usual(
        self,
        kernels: Backend,
        ready: _Ready,
        split: _Split,
        left: Values,
        ledger: Ledger,
        place: int,
    ) -> None:
        """The rows of other places are appended to the table, with no weight."""
        (x, others), units = ready, units_of(self.table)
        rows, asked = np.arange(len(x)), split.test[None]
        if others is not None:
            asked = len(x) + np.arange(others[..., 0].size).reshape(others.shape[:2])
            rows = np.append(rows, np.tile(split.test, len(others)))
            x = np.concatenate([x, others.reshape(-1, x.shape[1])])
        table = Table(
            np.ascontiguousarray(x),
            self.table.y[rows],
            self.table.classes,
            None if self.table.groups is None else self.table.groups[rows],
            units=Units(units.of_row[rows], units.size, units.given),
        )
        execution = Execution(self.refitter.backend, 1, None, False)
        refitter = make_refitter(self.refitter.candidates[0], Data(table.x, table), execution)
        weights, labelled = np.pad(split.weights, (0, len(rows) - len(ready.x))), ledger.labelled
        step = max(1, int(_BATCH_BYTES / (refitter.effort.bytes + 64 * len(rows))))
        for start in range(0, len(left), step):
            some, size = left[start : start + step], min(step, len(labelled.y))
            if not refitter.holds_gil:
                some = np.pad(some, (0, kernels.padded_size(len(some), size) - len(some)), "edge")
            numbers = (labelled.numbers.start + some) * len(labelled.splits.weights) + split.number
            shuffled = replace(table, y=np.ascontiguousarray(labelled.y[some][:, rows]))
            batch = Batch(
                shuffled,
                np.tile(weights, (len(some), 1)),
                self.seed,
                numbers.astype(np.uint32),
                True,
            )
            [(outcome, causes)] = refitter.refit(kernels, batch, self.posteriors)
            some = left[start : start + step]
            answers, status, scores = to_host(outcome).between(0, len(some))
            scores = None if scores is None else scores[:, asked].swapaxes(0, 1)[None]
            outcome = Outcome(answers[:, asked].swapaxes(0, 1)[None], status[None], scores)
            ledger.score(split.number, np.array([place]), some, outcome)
            ledger.status[split.number, place, some] = status
            if causes:
                ledger.causes.setdefault(place, causes[0])


def _as_table(transformed: object) -> Floats:
    dense = transformed.toarray() if hasattr(transformed, "toarray") else transformed
    return np.ascontiguousarray(dense, np.float64)


@contextmanager
def _recording(ledger: Ledger, place: int) -> Iterator[None]:
    """A model's own error fails these fits, and no others."""
    try:
        yield
    except Exception as error:
        if not is_models_own(error):
            raise
        ledger.causes.setdefault(place, cause_of(error))
