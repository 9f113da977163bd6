"""Adding up the held-out losses of T tables at Q sets of rows, under each of L labellings."""

import numpy as np

from manyfit.base.batch import Floats, Indices, Outcome, Values, ratio_or_zero
from manyfit.base.measures import MEASURES, Output, Scoring
from manyfit.evaluation.labellings import Labelled
from manyfit.evaluation.scorecard import Scorecard
from manyfit.evaluation.statistics.estimates import round_means
from manyfit.evaluation.statistics.pooling import as_totals
from manyfit_kernels import Status
from manyfit_kernels.codes import NO_CLASS

_MOST_PAIRED = 1500  # Past this many rows in a fold, sorting them beats comparing every pair.


class Ledger:
    """It takes the kernel's counts where they suffice, and otherwise each row's answers.

    An outcome here has answers (tables, Q, labellings, m) and a status (tables, labellings).
    """

    def __init__(self, card: Scorecard, labelled: Labelled, tables: int, sets: int) -> None:
        self.card, self.labelled = card, labelled
        self.shape = (tables, sets, len(labelled.y))
        sizes, classes = labelled.splits.tested.sum(axis=1), card.headline.n_classes
        self.by_counts = self.takes_counts(card, int(sizes.max()))
        self.ranks = any(part.measure.ranks_rows for part in card.parts)
        self.causes: dict[int, str] = {}  # of the failed fits, by table
        # A fit counts as failed until it has been made.
        self.status = np.full((len(sizes), tables, len(labelled.y)), Status.NONFINITE, np.int32)
        # A pooled measure needs every labelling's answers, and an interval the true labelling's.
        self.kept = len(labelled.y) if card.is_pooled else int(labelled.numbers.start == 0)
        self._split_of, self._row_of = np.nonzero(labelled.splits.tested)
        cells = (tables, sets, self.kept, len(self._row_of))
        self._answers = np.full(cells, NO_CLASS, np.int16) if classes else np.zeros(cells)
        self._scores = np.zeros((*cells, classes)) if card.output > Output.ANSWERS else None
        self._confusion = np.zeros((*self.shape, classes * self.by_counts, classes + 1), np.int32)
        # For each part of the measures, the scored rows and their loss in each stratum.
        self._sums = [
            np.zeros((2, *self.shape, 1 if part.shares is None else classes)) for part in card.parts
        ]

    @staticmethod
    def takes_counts(card: Scorecard, tested: int) -> bool:
        ranks = MEASURES["auc"] if tested <= _MOST_PAIRED else None
        counted = (part.measure.counts_answers or part.measure == ranks for part in card.parts)
        return card.threshold is None and all(counted)

    def add_counts(self, tables: Indices, confusion: Values, misranked: Floats | None) -> None:
        which = slice(None) if len(tables) == self.shape[0] else tables
        self._confusion[which] += confusion
        for part, sums in zip(self.card.parts, self._sums, strict=True):
            if part.measure.ranks_rows:
                # Products, since NumPy is slow to reduce a short last axis.
                classes, cells = part.n_classes, confusion.reshape(-1, confusion[0, 0, 0].size)
                members = np.repeat(np.eye(classes), classes + 1, axis=0)
                own, rivals = (
                    (cells @ side).reshape(confusion.shape[:-1]) for side in (members, 1 - members)
                )
                sums[0, which] += own * (rivals > 0)
                sums[1, which] += ratio_or_zero(misranked, rivals)

    def keep(self, split: int, tables: Indices, labellings: Indices, outcome: Outcome) -> None:
        """Store the answers of those labellings that are kept."""
        count, cells = (
            np.searchsorted(labellings, self.kept),
            np.flatnonzero(self._split_of == split),
        )
        if count:
            at = np.ix_(tables, np.arange(self.shape[1]), labellings[:count], cells)
            self._answers[at] = outcome.predicted[:, :, :count]
            if self._scores is not None:
                self._scores[at] = outcome.log_posterior[:, :, :count]

    def score(self, split: int, tables: Indices, labellings: Indices, outcome: Outcome) -> None:
        """Add the losses of these answers, and store those that are kept."""
        outcome = self.card.answered(outcome)
        self.keep(split, tables, labellings, outcome)
        shape, at = outcome.predicted.shape, np.ix_(tables, np.arange(self.shape[1]), labellings)
        truth = self.labelled.y[labellings][:, self.labelled.splits.tested[split]]
        usable = (outcome.status & Status.FAILED == 0)[:, None, :, None]
        truth, usable, answers = (
            np.broadcast_to(each, shape).reshape(-1, shape[-1])
            for each in (truth, usable, outcome.predicted)
        )
        scores = outcome.log_posterior
        scores = None if self._scores is None else scores.reshape(*answers.shape, -1)
        for part, sums in zip(self.card.parts, self._sums, strict=True):
            if part.measure.pooled:
                continue
            with np.errstate(invalid="ignore"):
                loss = part.losses(truth, Outcome(answers, None, scores), usable)
            scored = usable & ~np.isnan(loss) if part.measure.ranks_rows else usable
            for stratum in range(sums.shape[-1]):
                members = scored if part.shares is None else scored & (truth == stratum)
                for total, values in zip(sums, (members, np.where(members, loss, 0)), strict=True):
                    total[..., stratum][at] += values.sum(axis=1).reshape(shape[:-1])

    def totals(self, place: int) -> Floats:
        """`Totals.totals` of one part, with a round for each table, set of rows and labelling."""
        part = self.card.parts[place]
        if part.measure.pooled:
            return as_totals(self._pooled(part), part)
        sums = self._sums[place].reshape(2, -1, self._sums[place].shape[-1])
        if self.by_counts and (matrix := part.matrix) is not None:
            strata = np.ones((len(matrix), 1)) if part.shares is None else np.eye(len(matrix))
            strata, cells = np.repeat(strata, len(matrix) + 1, axis=0), self._confusion
            factors = np.stack([strata, strata * matrix.reshape(-1, 1)])
            sums = sums + cells.reshape(-1, matrix.size).astype(np.float64) @ factors
        return np.moveaxis(sums, 0, 1)[:, None]

    def losses(self) -> Floats:
        """The headline measure as a loss, (T, Q, L). It is NaN where no row was scored."""
        scoring, parts = self.card.headline, self.card.parts
        means = [round_means(self.totals(at), parts[at]) for at in self.card.places(scoring)]
        if (statistic := scoring.measure.statistic) is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                means = [scoring.measure.shown(statistic(np.array(means)))]
        return means[0].reshape(self.shape)

    def true_outcome(self, table: int, rows: int) -> Outcome:
        """What each split's fit to the true labels says at one set of rows, (F, n)."""
        shape, at = self.labelled.splits.tested.shape, (self._split_of, self._row_of)
        answers, scores = np.zeros(shape, self._answers.dtype), None
        answers[at] = self._answers[table, rows, 0]
        if self._scores is not None:
            scores = np.zeros((*shape, self._scores.shape[-1]))
            scores[at] = np.nan_to_num(self._scores[table, rows, 0], neginf=-np.inf)
        return Outcome(answers, self.status[:, table, 0], scores)

    def _pooled(self, part: Scoring) -> Floats:
        losses, truth = np.full(self.shape, np.nan), self.labelled.y[:, self._row_of]
        for table, rows in np.ndindex(self.shape[:2]):
            usable = (self.status[self._split_of, table] & Status.FAILED == 0).T
            some = usable.any(axis=1)
            scores = self._scores
            if scores is not None:
                scores = np.where(usable[..., None], scores[table, rows], 0.0)[some]
            if some.any():
                outcome = Outcome(self._answers[table, rows, some], None, scores)
                losses[table, rows, some] = part.losses(truth[some], outcome, usable[some])[:, 0]
        return losses.ravel()
