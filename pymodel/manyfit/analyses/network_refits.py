"""What many refits say about a network: which inputs survive, and how its losses vary."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from manyfit.base.batch import Batch, Table
from manyfit.base.estimators import to_host
from manyfit.base.validation import check_number, check_seed
from manyfit.engine.pool import map_chunks, thread_count
from manyfit.models.neural.estimators import NeuralClassifier, NeuralRegressor
from manyfit.models.neural.job import split_roles
from manyfit.models.neural.model import NetworkFits
from manyfit_kernels import Backend, Status, get_backend
from manyfit_kernels.network import Role, Stop

if TYPE_CHECKING:
    import pandas as pd

Network = NeuralClassifier | NeuralRegressor

MAX_REPLICATES = 10_000_000
_CHUNK_FLOPS, _CHUNK_BYTES = 2e10, 64 << 20


def input_survival(
    model: Network,
    X: Any,
    y: Any,
    replicates: int = 200,
    *,
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> "pd.Series":
    """The share of bootstrap refits in which each input keeps a weight, by column."""
    import pandas as pd

    model, table = _checked(model, X, y)
    if not model.elimination:
        raise ValueError('every input survives without elimination; set elimination="auto"')

    def survivors(kernels: Backend, batch: Batch, fits: NetworkFits) -> NDArray[Any]:
        return np.asarray(model.surviving_inputs(fits))

    kept = _refit(model, table, replicates, random_state, n_jobs, survivors, bootstrap=True)
    return pd.Series(kept.mean(axis=0), table.feature_names, name="survival")


def split_losses(
    model: Network,
    X: Any,
    y: Any,
    splits: int = 1000,
    *,
    random_state: Any = 0,
    n_jobs: int | None = -1,
) -> "pd.DataFrame":
    """Train on many random splits by the model's own `validation` and `test` shares.

    Returns a row for each split: the loss on "all" rows and on the "training", "validation" and
    "test" rows, the "epochs", and the reason to "stop".
    """
    import pandas as pd

    model, table = _checked(model, X, y)

    def figures(kernels: Backend, batch: Batch, fits: NetworkFits) -> NDArray[Any]:
        roles = split_roles(kernels, batch, model.validation, model.test, stratify=model.stratify)
        shares = np.stack([(roles == role).mean(axis=1) for role in Role], axis=1)
        overall = np.nansum(shares * fits.losses, axis=1)
        return np.column_stack([overall, fits.losses, fits.epochs, fits.stop])

    values = _refit(model, table, splits, random_state, n_jobs, figures, bootstrap=False)
    frame = pd.DataFrame(values[:, :4], columns=["all", *(role.name.lower() for role in Role)])
    reasons = np.array([reason.name.lower() for reason in Stop])
    return frame.assign(epochs=values[:, 4].astype(int), stop=reasons[values[:, 5].astype(int)])


def _checked(model: Network, X: Any, y: Any) -> tuple[Network, Table]:
    if not isinstance(model, Network):
        raise TypeError(f"expected a NeuralClassifier or NeuralRegressor, not {model!r}")
    model = type(model)(**model.get_params())
    table = model.read_table(X, y)
    model.check_settings(table)
    return model, table


def _refit(
    model: Network,
    table: Table,
    replicates: int,
    random_state: Any,
    n_jobs: int | None,
    summarise: Callable[[Backend, Batch, NetworkFits], NDArray[Any]],
    *,
    bootstrap: bool,
) -> NDArray[Any]:
    check_number("the number of refits", replicates, 1, MAX_REPLICATES, whole=True)
    seed, effort = check_seed(random_state), model.effort(table)
    kernels = get_backend(model.backend, effort.flops * replicates)
    size = int(max(1, min(_CHUNK_FLOPS // effort.flops, _CHUNK_BYTES // effort.bytes, replicates)))

    def run(first: int) -> NDArray[Any]:
        numbers = np.arange(first, min(first + size, replicates), dtype=np.uint32)
        with kernels.float64():
            weights = np.ones((len(numbers), table.rows), np.uint8)
            if bootstrap:
                weights = kernels.bootstrap_counts(seed, numbers, table.rows)
            batch = Batch(table, weights, seed, numbers)
            fits = to_host(model.fit_batch(kernels, batch))
            for number in np.flatnonzero(fits.status & Status.FAILED):
                cause = model.failure_cause(int(fits.status[number]), batch)
                raise ValueError(f"refit {first + number} failed: {cause}")
            return summarise(kernels, batch, fits)

    return np.concatenate(list(map_chunks(run, range(0, replicates, size), thread_count(n_jobs))))
