"""What many refits say about a network: which inputs survive, and how its losses vary."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from manyfit.base.batch import Batch, Table, Values
from manyfit.base.estimators import to_host
from manyfit.base.validation import Seed, check_number, check_seed
from manyfit.engine.draws import AllRows, Draw, Draws, Numbers, Resamples, population
from manyfit.engine.executors import Remote
from manyfit.engine.jobs import Chunk, Job
from manyfit.engine.progress import Progress
from manyfit.engine.runner import Execution, collect
from manyfit.models.neural.estimators import NeuralClassifier, NeuralRegressor
from manyfit.models.neural.model import NetworkFits
from manyfit.models.neural.splits import split_roles
from manyfit_kernels import Backend, Status
from manyfit_kernels.network import Role, Stop

if TYPE_CHECKING:
    import pandas as pd

Network = NeuralClassifier | NeuralRegressor

MAX_REPLICATES = 10_000_000


class _DistinctUnits(Resamples):
    """Bootstrap samples in which whatever is drawn counts once."""

    @property
    def least_weight(self) -> int:
        return 1

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        return Draw(kernels.xp.minimum(super().draw(kernels, seed, numbers).weights, 1))


def input_survival(
    model: Network,
    X: ArrayLike,
    y: ArrayLike,
    replicates: int = 200,
    *,
    random_state: Seed = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    progress: Progress = "auto",
) -> "pd.Series":
    """Show how often each input of a network survives weight elimination.

    The network is refitted on bootstrap samples. A row that is drawn several times counts once,
    because its copies would double the variance of a chance association and make noise look useful.

    Parameters
    ----------
    model : NeuralClassifier or NeuralRegressor
        A network with ``elimination`` turned on.
    X : array-like of shape (n_rows, n_columns)
        The table, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class, or its numeric target for a regressor.
    replicates : int, default=200
        The number of refits.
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
    Series
        For each column, the share of refits in which it keeps a weight.

    See Also
    --------
    stability : Selected columns and predictions, for any model.

    Examples
    --------
    >>> import manyfit as mf
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 4))
    >>> network = mf.NeuralClassifier(hidden=2, elimination="auto")
    >>> survival = mf.input_survival(network, X, X[:, 0] > 0, replicates=10)
    >>> float(survival[0])
    1.0
    """
    import pandas as pd

    model, table = _checked(model, X, y)
    if not model.elimination:
        raise ValueError('every input survives without elimination; set elimination="auto"')

    def survivors(kernels: Backend, batch: Batch, fits: NetworkFits) -> Values:
        return np.asarray(model.surviving_inputs(fits))

    samples = _DistinctUnits(population(table, stratify=False), replicates)
    execution = Execution(backend, n_jobs, executor, progress)
    kept = _refit(model, table, samples, random_state, execution, survivors)
    return pd.Series(kept.mean(axis=0), table.feature_names, name="survival")


def split_losses(
    model: Network,
    X: ArrayLike,
    y: ArrayLike,
    splits: int = 1000,
    *,
    random_state: Seed = 0,
    backend: str = "auto",
    n_jobs: int | None = -1,
    executor: "Remote | None" = None,
    progress: Progress = "auto",
) -> "pd.DataFrame":
    """Train a network on many random splits, to show how far a single run can mislead.

    The rows are split by the network's own ``validation`` and ``test`` shares.

    Parameters
    ----------
    model : NeuralClassifier or NeuralRegressor
        The network.
    X : array-like of shape (n_rows, n_columns)
        The table, as an array or a DataFrame.
    y : array-like of shape (n_rows,)
        Each row's class, or its numeric target for a regressor.
    splits : int, default=1000
        The number of splits.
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
    DataFrame
        A row for each split, with the loss on ``all`` rows and on the ``training``, ``validation``
        and ``test`` rows, the number of ``epochs``, and the reason to ``stop``.

    Examples
    --------
    >>> import manyfit as mf
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> network = mf.NeuralClassifier(hidden=3, validation=0.15, test=0.15)
    >>> losses = mf.split_losses(network, X, y, splits=10)
    >>> len(losses), list(losses)
    (10, ['all', 'training', 'validation', 'test', 'epochs', 'stop'])
    """
    import pandas as pd

    model, table = _checked(model, X, y)

    def figures(kernels: Backend, batch: Batch, fits: NetworkFits) -> Values:
        roles = split_roles(kernels, batch, model.validation, model.test, stratify=model.stratify)
        shares = np.stack([(roles == role).mean(axis=1) for role in Role], axis=1)
        overall = np.nansum(shares * fits.losses, axis=1)
        return np.column_stack([overall, fits.losses, fits.epochs, fits.stop])

    execution = Execution(backend, n_jobs, executor, progress)
    values = _refit(model, table, AllRows(table.rows, splits), random_state, execution, figures)
    frame = pd.DataFrame(values[:, :4], columns=["all", *(role.name.lower() for role in Role)])
    reasons = np.array([reason.name.lower() for reason in Stop])
    return frame.assign(epochs=values[:, 4].astype(int), stop=reasons[values[:, 5].astype(int)])


def _checked(model: Network, X: ArrayLike, y: ArrayLike) -> tuple[Network, Table]:
    if not isinstance(model, Network):
        raise TypeError(f"expected a NeuralClassifier or NeuralRegressor, not {model!r}")
    model = type(model)(**model.get_params())
    table = model.read_table(X, y)
    model.check_settings(table)
    return model, table


def _refit(
    model: Network,
    table: Table,
    draws: Draws,
    random_state: Seed,
    execution: Execution,
    summarise: Callable[[Backend, Batch, NetworkFits], Values],
) -> Values:
    check_number("the number of refits", draws.count, 1, MAX_REPLICATES, whole=True)

    def work(chunk: Chunk) -> Values:
        kernels, batch, _, numbers = chunk
        fits = to_host(model.fit_batch(kernels, batch))
        for place in np.flatnonzero(fits.status & Status.FAILED):
            cause = model.failure_cause(int(fits.status[place]), batch)
            raise ValueError(f"refit {batch.replicates[place]} failed: {cause}")
        return summarise(kernels, batch, fits)[: len(numbers)]

    seed, backend = check_seed(random_state), execution.backend_for(model)
    job = Job(work, draws, table, seed, model.effort(table), backend)
    return np.concatenate(collect(job, execution))
