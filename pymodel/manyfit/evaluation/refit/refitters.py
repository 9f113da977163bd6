"""What the runner needs of a model: a price, and the outcome of a batch of refits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Batch, Effort, Outcome, Table
from manyfit_kernels import Backend, Status
from manyfit_kernels.codes import NO_CLASS

# What a model can say beyond a class: posteriors, or scores that only rank the rows.
Scores = Literal["posteriors", "ranks", None]


class Refits(NamedTuple):
    outcome: Outcome
    causes: tuple[str, ...] = ()  # of failures


@dataclass(frozen=True, eq=False)
class Refitter(ABC):
    effort: Effort = field(kw_only=True)
    scores: Scores = field(kw_only=True)
    backend: str = field(default="auto", kw_only=True)
    seed: int | None = field(default=None, kw_only=True)  # the model's own, if it has one
    holds_gil: bool = field(default=False, kw_only=True)  # so only processes run it in parallel

    @abstractmethod
    def refit(self, kernels: Backend, batch: Batch, posteriors: bool) -> Refits:
        """Fit every replicate and predict the table's rows."""

    def leave_one_out(self, kernels: Backend, table: Table) -> tuple[Outcome, Any] | None:
        """All rows' leave-one-out answers as one replicate, and where they are exact, (n,)."""
        return None


def failed_outcome(size: int, table: Table, posteriors: bool) -> Outcome:
    """The outcome of `size` failed fits, into which those that succeed can be written."""
    shape = (size, table.rows)
    return Outcome(
        np.zeros(shape) if table.classes is None else np.full(shape, NO_CLASS, np.int16),
        np.full(size, Status.NONFINITE, np.int32),
        np.full((*shape, table.n_classes), -np.inf) if posteriors else None,
    )


def cause_of(error: BaseException) -> str:
    """The first paragraph of an exception's message, on one line."""
    message = " ".join(str(error).strip().split("\n\n")[0].split())[:400]
    return (
        message if type(error) is ValueError and message else f"{type(error).__name__}: {message}"
    )


def one_shape(kernels: Backend, members: Any, size: int) -> NDArray[np.intp]:
    """Some of a chunk's replicates. JAX compiles for every shape, so there they fill the chunk."""
    return np.resize(members, len(members) if kernels.name == "c" else size)


def write_into(outcome: Outcome, which: NDArray[np.intp], part: Outcome) -> None:
    for whole, values in zip(outcome, part, strict=True):
        if whole is not None:
            whole[which] = np.asarray(values)
