"""Running a scan on the engine, and resuming it from a checkpoint."""

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.analyses.scan.work import Piece, Scanning
from manyfit.base.text import listed
from manyfit.engine.checkpoint import Checkpoint, Identity, Saved, Sums
from manyfit.engine.fingerprint import fingerprint
from manyfit.engine.jobs import Job
from manyfit.engine.runner import Execution, Stream, run_streams
from manyfit.engine.units import units_of
from manyfit.evaluation.statistics.totals import Fits


class ScanRun:
    def __init__(self, work: Scanning, execution: Execution) -> None:
        self.work, self.execution, relabeller = work, execution, work.relabeller
        cells = (work.places.count, work.places.count if work.across else 1)
        self.losses = np.full((work.count, *cells), np.nan)
        self.intervals = np.full((2, *cells), np.nan)
        self.fits = np.zeros(len(Fits._fields), np.int64)
        self.causes: dict[int, str] = {}
        refitter = relabeller.refitter
        job = Job(
            *(work, work.draws, relabeller.table, relabeller.seed, work.effort),
            *(refitter.backend, refitter.holds_gil),
        )
        self.stream = Stream(job, self._take, work.block * work.splits.count)

    def _take(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            numbers = slice(piece.labellings.start, piece.labellings.stop)
            self.losses[numbers, piece.places[:, None], piece.sets] = piece.losses.transpose(
                2, 0, 1
            )
            if piece.intervals is not None:
                self.intervals[:, piece.places[:, None], piece.sets] = piece.intervals
            self.fits += piece.fits
            for place, cause in piece.causes.items():
                self.causes.setdefault(place, cause)

    def run(self, model: BaseEstimator, checkpoint: Checkpoint | None) -> None:
        if checkpoint is None:
            run_streams([self.stream], self.execution)
            return
        identity = self._identity(model)
        if checkpoint.identity:
            self._restore(identity, checkpoint)
        checkpoint.save(identity, self._state, now=True)  # A bad path fails at once.
        try:
            run_streams(
                [self.stream], self.execution, lambda: checkpoint.save(identity, self._state, False)
            )
        finally:
            checkpoint.save(identity, self._state, now=True)

    def _identity(self, model: BaseEstimator) -> Identity:
        work, table = self.work, self.work.relabeller.table
        scoring, units = work.relabeller.card.headline, units_of(table).joined
        measure = [scoring.measure.name, scoring.measure.settings, scoring.positive]
        return {
            "seed": work.relabeller.seed,
            "data": fingerprint([work.places.row_digests(), table.y, table.classes, units]),
            "places": fingerprint([work.places.x.shape, work.places.windows, work.across]),
            "model": fingerprint(model),
            "plan": fingerprint([work.labellings.splits, work.labellings.exchange.blocks]),
            "permutations": fingerprint([work.count, work.block]),
            "measure": fingerprint([*measure, scoring.costs, scoring.priors]),
        }

    def _state(self) -> dict[str, Saved]:
        arrays = {"losses": self.losses, "intervals": self.intervals, "fits": self.fits}
        arrays["failed"] = np.array(list(self.causes), np.int64)
        return {"scan": Saved(self.stream.done, [Sums(arrays, list(self.causes.values()))])}

    def _restore(self, identity: Identity, checkpoint: Checkpoint) -> None:
        if "scan" not in checkpoint.saved and "places" not in checkpoint.identity:
            checkpoint.refuse("is not from a scan")
        if differing := [k for k, v in identity.items() if checkpoint.identity.get(k) != v]:
            checkpoint.refuse(f"is from a scan that differs in its {listed(differing)}")
        done, ((arrays, causes),) = checkpoint.saved["scan"]
        self.losses, self.intervals, self.fits = (
            arrays[k] for k in ("losses", "intervals", "fits")
        )
        self.causes = dict(zip(arrays["failed"].tolist(), causes, strict=True))
        self.stream.done = done
        # No hash sees a global or an edited class, so the first place is scanned again.
        first = int(self.work.usable.argmax())
        for chunk in self.stream.job.run(range(first, min(first + 1, done))):
            for piece in chunk.result:
                stored = self.losses[np.ix_(np.array(piece.labellings), piece.places, piece.sets)]
                if not np.allclose(np.moveaxis(stored, 0, 2), piece.losses, equal_nan=True):
                    checkpoint.refuse("is from a scan whose first fits now give other answers")
