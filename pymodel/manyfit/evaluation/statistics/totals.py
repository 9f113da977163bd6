"""The sums to which a stream of refits is reduced. Those of two chunks add up to those of both."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from manyfit.base.batch import Outcome, Values
from manyfit.engine.checkpoint import Sums
from manyfit_kernels import Status

_COUNTED = (Status.FAILED, Status.REGULARISED, Status.CLASS_ABSENT, Status.UNCONVERGED)
_CAUSES_KEPT = 3
_EMPTY = np.zeros(0)


def _absent() -> Values:
    """An array that the stream does not keep stays empty."""
    return _EMPTY


class Fits(NamedTuple):
    """How many fits were made, and how many of them were not ordinary."""

    total: int = 0
    failed: int = 0
    regularised: int = 0
    class_absent: int = 0
    unconverged: int = 0


def count_fits(status: Values) -> Values:
    flagged = [np.count_nonzero(status & bit) for bit in _COUNTED] if status.any() else [0] * 4
    return np.array([len(status), *flagged], np.int64)


@dataclass(eq=False)
class Totals:
    """For one model and one row loss. The arrays' names are those of the checkpoint format."""

    fits: Values = field(default_factory=_absent)  # the fields of Fits
    votes: Values = field(default_factory=_absent)  # (K + 1, n) held-out answers, or none
    loss: Values = field(default_factory=_absent)  # (n,) summed, unless the votes give it
    scored: Values = field(default_factory=_absent)  # (n,) the fits behind that sum
    in_sample: Values = field(default_factory=_absent)  # (4, n) for the optimism
    closed_form: Values = field(default_factory=_absent)  # (1,) rows that needed no refit
    # The outcome of a stream that is a single fit.
    predicted: Values = field(default_factory=_absent)
    status: Values = field(default_factory=_absent)
    log_posterior: Values = field(default_factory=_absent)
    # (replicates or rounds, sides, 3, strata): weight, loss and squared loss, from `first_total`.
    totals: Values = field(default_factory=_absent)
    # The first rounds cell by cell, (rounds, n), from `first_round`. Scores have a last axis of K.
    # For a pooled measure, the answers stand in place of the losses.
    sample_loss: Values = field(default_factory=_absent)
    sample_scored: Values = field(default_factory=_absent)
    sample_scores: Values = field(default_factory=_absent)
    # For a pooled measure, the cells of the round that is under way, if only totals are kept.
    pending: Values = field(default_factory=_absent)
    first_total: int = 0
    first_round: int = 0
    sampled_rounds: int = 0  # that the whole run will keep, so that their room is made once
    # With many classes a chunk lists its (answers, rows), since its votes would be mostly zeros.
    ballots: tuple[Values, Values] | None = None
    causes: list[str] = field(default_factory=list)  # of failed fits

    def add(self, other: "Totals") -> None:
        for name, values in other.as_sums().arrays.items():
            if name == "pending":
                self.pending = np.concatenate([self.pending.reshape(-1, values.shape[1]), values])
                continue
            start = other.first_total if name == "totals" else 0
            start = other.first_round if name.startswith("sample_") else start
            held, stop = getattr(self, name), start + len(values)
            if not held.size:
                # Counts are widened. Bytes are not, since no two chunks add to the same one.
                wide = np.int64 if values.dtype == np.uint32 else values.dtype
                room = max(stop, other.sampled_rounds * name.startswith("sample_"))
                held = np.zeros((room, *values.shape[1:]), wide)
                setattr(self, name, held := held[:stop] if room > stop else held)
            elif stop > len(held) and held.base is not None:
                setattr(self, name, held := held.base[:stop])
            elif stop > len(held):
                held.resize((stop, *held.shape[1:]), refcheck=False)  # in place, adding zeros
            held[start:stop] += values
        if other.ballots:
            np.add.at(self.votes, other.ballots, 1)
        self.causes = list(dict.fromkeys(self.causes + other.causes))[:_CAUSES_KEPT]

    def as_sums(self) -> Sums:
        arrays = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray) and v.size}
        return Sums(arrays, self.causes)

    @classmethod
    def of_sums(cls, sums: Sums) -> "Totals":
        totals = cls(causes=sums.causes)
        vars(totals).update({name: values.copy() for name, values in sums.arrays.items()})
        return totals

    @property
    def counts(self) -> Fits:
        return Fits(*self.fits.tolist())

    @property
    def all_failed(self) -> bool:
        return 0 < self.counts.total == self.counts.failed

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.predicted, self.status, self.log_posterior)
