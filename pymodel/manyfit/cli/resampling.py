"""The two runs behind a comparison, cross-validation and the bootstrap, and where they run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import manyfit as mf
from manyfit.cli.decisions import ThresholdOptions
from manyfit.cli.measures import check_names, measure_names
from manyfit.cli.options import BackendName, Jobs, Seed, option

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

    from manyfit.base.batch import Table
    from manyfit.base.decisions import Decision
    from manyfit.engine.executors import Remote
    from manyfit.evaluation import Comparison
    from manyfit.files import Dataset

_USUAL_REPLICATES, _LEAST_REPLICATES = 2000, 100
_BOOTSTRAP_FLOPS = 1e12  # the bootstrap only stands beside the ranking, so it gets no more unasked
_CONNECT_SECONDS = 10
_FOLDS_FILE = "--checkpoint's second file"


class Runs(NamedTuple):
    folds: "Comparison"
    bootstrap: "Comparison | None"


@dataclass(frozen=True)
class ResamplingOptions:
    measure: Annotated[
        str | None,
        option(
            "The measures to report, such as auc,brier,sensitivity. The first ranks the models. "
            "By default the error rate, the expected cost with --cost, or the squared error for a "
            "numeric target.",
            "NAMES",
        ),
    ] = None
    folds: Annotated[
        int | None, option("The number of cross-validation folds, by default 10.", "N", min=2)
    ] = None
    repeats: Annotated[
        int, option("How many times to repeat the cross-validation.", "N", min=1)
    ] = 10
    replicates: Annotated[
        int | None,
        option(
            "The number of bootstrap samples, or 0 for none. By default 2000, or fewer for a "
            "large job.",
            "N",
            min=0,
        ),
    ] = None
    separate_rows: Annotated[
        bool,
        option(
            "Treat identical rows as independent observations. By default, duplicates are held "
            "out together.",
            None,
            "--separate-rows",
        ),
    ] = False
    seed: Seed = 0
    backend: BackendName = "auto"
    jobs: Jobs = -1
    scheduler: Annotated[
        str | None, option("Run on the Dask cluster whose scheduler has this address.", "ADDRESS")
    ] = None
    checkpoint: Annotated[
        Path | None,
        option(
            "Save progress in FILE and FILE.folds. The same command then resumes from them.", "FILE"
        ),
    ] = None

    def files(self) -> dict[str, Path]:
        if self.checkpoint is None:
            return {}
        return {"--checkpoint": self.checkpoint, _FOLDS_FILE: Path(f"{self.checkpoint}.folds")}

    def check(self, labels: list[str], decision: "Decision", calling: ThresholdOptions) -> None:
        from manyfit.engine.runner import Execution

        check_names(measure_names(self.measure), labels, decision, calling.positive_among(labels))
        Execution(self.backend, self.jobs)

    def run(
        self,
        models: "dict[str, BaseEstimator]",
        data: "Dataset",
        decision: "Decision",
        calling: ThresholdOptions,
        posteriors: bool,
    ) -> Runs:
        from manyfit.engine.units import units_of
        from manyfit.evaluation.data import check_data

        groups = range(len(data.y)) if self.separate_rows and data.groups is None else data.groups
        table = check_data(data.X, data.y, groups, regression=not data.audit.classes).table
        plan = mf.KFold(self.folds or max(2, min(10, units_of(table).size)), self.repeats)
        with _cluster(self.scheduler) as client:
            run = partial(
                mf.compare,
                X=data.X,
                y=data.y,
                random_state=self.seed,
                backend=self.backend,
                n_jobs=self.jobs,
                executor=client,
                groups=groups,
                measure=measure_names(self.measure) or None,
                positive=calling.positive_among(list(data.audit.classes)),
                threshold=calling.threshold,
                costs=decision.costs,
                priors=decision.priors,
            )
            folds = run(
                {name: data.prepare(model) for name, model in models.items()},
                plan=plan,
                posteriors=posteriors or self.checkpoint is not None,  # a report may be asked later
                checkpoint=self.files().get(_FOLDS_FILE),
            )
            working = {name: model for name, model in models.items() if not folds[name].failure}
            replicates = _affordable(working, table) if self.replicates is None else self.replicates
            if not replicates:
                return Runs(folds, None)
            prepared = {name: data.prepare(model) for name, model in working.items()}
            bootstrap = run(prepared, plan=mf.Bootstrap(replicates), checkpoint=self.checkpoint)
        return Runs(folds, bootstrap)


def _affordable(models: "dict[str, BaseEstimator]", table: "Table") -> int:
    """From a count of operations, not a clock, so that a command always gives one result."""
    from manyfit.models.real_fits import real_effort

    flops = sum(getattr(model, "effort", real_effort)(table).flops for model in models.values())
    hundreds = int(_BOOTSTRAP_FLOPS / flops) // 100
    return max(_LEAST_REPLICATES, min(_USUAL_REPLICATES, 100 * hundreds))


@contextmanager
def _cluster(address: str | None) -> Iterator["Remote | None"]:
    if address is None:
        yield None
        return
    try:
        from concurrent.futures import CancelledError

        from distributed import Client, KilledWorker
    except ImportError:
        raise ImportError("--scheduler needs Dask: install manyfit[dask]") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError:
        raise ValueError(f"no Dask scheduler answers at {address}") from None
    with client:
        try:
            yield client
        except (CancelledError, KilledWorker) as error:
            raise ValueError(f"the cluster at {address} lost the job: {error!r}") from None
