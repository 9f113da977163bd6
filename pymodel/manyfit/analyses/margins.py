"""Evaluating LDA or QDA without each of many sets of columns, at one fit for each resample."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from manyfit.base.batch import Batch, Effort, Refitted, Table
from manyfit.base.measures import Measure, Output
from manyfit.base.validation import as_frequencies
from manyfit.engine.units import cell_hashes
from manyfit.evaluation.plans.permutation import Permutation
from manyfit.evaluation.plans.standard import LeaveOneOut
from manyfit.evaluation.refit.refitters import BatchedRefitter, Refitter
from manyfit.evaluation.run import Evaluation
from manyfit.evaluation.statistics.estimates import Finding
from manyfit.models.discriminant.gaussian import GaussianClassifier
from manyfit.models.grids import Candidate
from manyfit.models.pipelines import flatten
from manyfit_kernels import Backend

_SETS_AT_ONCE = 32  # Each keeps its own tallies until all of them are concluded.


@dataclass(frozen=True, eq=False)
class _MarginRefitter(Refitter):
    """Its candidates are one model, each with the columns that it goes without."""

    @property
    def holds_gil(self) -> bool:
        return False

    def refit(self, kernels: Backend, batch: Batch, posteriors: bool) -> Iterator[Refitted]:
        if (sample_weight := batch.table.sample_weight) is not None:
            batch = replace(batch, weights=as_frequencies(sample_weight, batch.weights))
        sets = [candidate.params["without"] for candidate in self.candidates]
        outcomes = self.candidates[0].model.refit_without(kernels, batch, sets, posteriors)
        return map(Refitted, outcomes)


def margin_findings(
    whole: Evaluation, sets: Mapping[Hashable, list[int]]
) -> Iterator[dict[Hashable, Finding]]:
    """The findings without some of the sets, a few at a time. Any other set needs real refits.

    `whole` is the finished run of one model on all the columns.
    """
    (name,), table = whole.models, whole.data.table
    refitter, model, fits = whole.refitter(name), flatten(whole.models[name])[-1], whole.fits(name)
    if not (
        isinstance(refitter, BatchedRefitter)
        and isinstance(model, GaussianClassifier)
        and model.has_closed_forms(table)
        and refitter.steps.change_nothing(table)
        and not (fits.failed or fits.regularised)
    ) or isinstance(whole.plan, LeaveOneOut | Permutation):  # These have short cuts of their own.
        return
    names = _free_of_ties(table, sets, whole.card.headline.measure)
    # The whitened rows of every class are held at once.
    shared = refitter.effort + Effort(0, 24 * table.rows * table.n_classes * table.columns)
    for start in range(0, len(names), _SETS_AT_ONCE):
        some = {str(k): own for k, own in enumerate(names[start : start + _SETS_AT_ONCE])}
        candidates = [Candidate(k, model, {"without": sets[own]}, {}) for k, own in some.items()]
        effort = Effort(*(part / len(some) for part in shared))
        run = replace(whole)
        run.prepare_with(
            _MarginRefitter(candidates, None, {}, effort, refitter.output, refitter.backend)
        )
        run.refit()
        found = {own: run.finding(k) for k, own in some.items() if not run.fits(k).failed}
        if concluded := {own: finding for own, finding in found.items() if finding}:
            yield concluded


def _free_of_ties(
    table: Table, sets: Mapping[Hashable, list[int]], measure: Measure
) -> list[Hashable]:
    """The sets without which the rows stay distinct, since a margin's rounding would break ties.

    One tie changes a measure that ranks the rows. Any other is changed only by a tie between
    classes, which needs columns so coarse that most rows coincide.
    """
    hashes = cell_hashes(table.x)
    of_rows = hashes.sum(axis=1)

    def distinct(keys: np.ndarray) -> int:
        ordered = np.sort(keys)
        return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))

    may_rank = measure.output > Output.ANSWERS and (measure.ranks_rows or measure.pooled)
    least = table.rows if may_rank else distinct(of_rows) // 2 + 1
    return [n for n, own in sets.items() if distinct(of_rows - hashes[:, own].sum(1)) >= least]
