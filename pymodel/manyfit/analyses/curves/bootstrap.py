"""Bootstrap intervals for curves whose x is fixed by design.

Resampling the points would drop doses that the experimenter chose. So each replicate keeps x, and
adds new noise to the fitted curve.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri, pdtr

from manyfit.analyses.curves.problems import Problems
from manyfit.analyses.curves.results import CurveFits
from manyfit.base.batch import Effort, Floats, Indices, Table, Values
from manyfit.base.validation import Seed, check_number, check_seed
from manyfit.engine.draws import Draw, Draws, Numbers
from manyfit.engine.executors import Remote
from manyfit.engine.jobs import Chunk, Job
from manyfit.engine.progress import Progress
from manyfit.engine.runner import Execution, Stream, run_streams
from manyfit_kernels import Backend, Purpose, Status

_MOST_REFITS = 2**32 - 1  # Replicates are numbered in 32 bits.


@dataclass(frozen=True, eq=False)
class NewNoise(Draws):
    """A round is all the replicates of one curve. A replicate's y is its simulated data."""

    problems: Problems
    table: Table  # whose y is (curves, points)
    params: Floats  # (curves, P)
    curves: Indices  # that have a fit to draw from
    replicates: int
    keeps = "outcome"

    @property
    def count(self) -> int:
        return len(self.curves) * self.replicates

    @property
    def per_round(self) -> int:
        return self.replicates

    def draw(self, kernels: Backend, seed: int, numbers: Numbers) -> Draw:
        rounds, which = np.unique(self.round_of(numbers), return_inverse=True)
        curves, problems = self.curves[rounds], self.problems
        y = problems.observed(self.table.y, curves)
        used = ~np.isnan(y)
        fitted = np.where(used, problems.model.values(self.params[curves].T, curves).T, 0)
        # A curve's random numbers follow its row in Y, whichever other curves failed.
        streams = curves[which] * self.replicates + numbers % self.replicates
        bits = kernels.random_bits(seed, streams, y.shape[1], Purpose.RESAMPLE)
        uniform = (bits + 0.5) / 2**32
        sigma = problems.errors(curves)
        sigma = np.ones_like(y) if sigma is None else np.where(used, sigma, 1)
        if problems.loss == "poisson":
            simulated = _poisson_quantile(uniform, fitted[which])
        elif problems.scale_is_known:
            simulated = fitted[which] + sigma[which] * ndtri(uniform)
        else:
            residuals, points = self._residuals((y - fitted) / sigma), used.sum(axis=1)
            drawn = (uniform * points[which, None]).astype(np.intp)
            simulated = fitted[which] + sigma[which] * residuals[which[:, None], drawn]
        simulated[~used[which]] = np.nan
        return Draw(used[which].view(np.uint8), table=replace(self.table, y=simulated))

    def _residuals(self, raw: Floats) -> Floats:
        """Sorted, so that NaN comes last, and widened by what the fit absorbed."""
        if self.problems.loss == "squared":
            raw = raw - np.nanmean(raw, axis=1, keepdims=True)
        points = np.sum(~np.isnan(raw), axis=1, keepdims=True)
        lower, upper = self.problems.bounds
        spare = np.maximum(points - np.sum(lower < upper), 1)
        return np.asarray(np.sort(raw, axis=1) * np.sqrt(points / spare))


def _poisson_quantile(share: Floats, mean: Floats) -> Floats:
    """SciPy's own is many times slower than a refit. This walks from a Cornish-Fisher guess."""
    shape, share, mean = share.shape, share.ravel(), mean.ravel()
    z = ndtri(share)
    counts = np.maximum(np.round(mean + z * np.sqrt(mean) + (z * z - 1) / 6), 0)
    for step in (1, -1):
        # Past this mean the guess is as exact as the distribution function is.
        moving = np.flatnonzero(mean < 1e6)
        while moving.size:
            if step > 0:
                moving = moving[pdtr(counts[moving], mean[moving]) < share[moving]]
            else:
                moving = moving[counts[moving] > 0]
                moving = moving[pdtr(counts[moving] - 1, mean[moving]) >= share[moving]]
            counts[moving] += step
    return np.asarray(counts.reshape(shape))


@dataclass(frozen=True, eq=False)
class _Refit:
    """The work of a chunk: each replicate's parameters and then its status, (B, P + 1)."""

    draws: NewNoise

    def __call__(self, chunk: Chunk) -> Floats:
        draws = self.draws
        curves = draws.curves[draws.round_of(chunk.numbers)]
        fit = draws.problems.solve(curves, chunk.batch.table.y, draws.params[curves])
        return np.column_stack([fit.params, fit.status])


def prepare(
    replicates: int,
    curves: int,
    level: float,
    random_state: Seed,
    n_jobs: int | None,
    executor: "Remote | None",
    progress: Progress,
) -> Callable[[Problems, Values, CurveFits], CurveFits]:
    """Check the settings before anything is fitted, and return the bootstrap that they describe."""
    check_number("replicates", replicates, 0, _MOST_REFITS // max(curves, 1), whole=True)
    least = math.ceil(round(2 / (1 - level), 6)) - 1
    if replicates < least:
        raise ValueError(f"an interval at level {level} needs at least {least} replicates")
    execution = Execution("c", n_jobs, executor, progress)
    return partial(_bootstrap, int(replicates), check_seed(random_state), execution)


def _bootstrap(
    replicates: int, seed: int, execution: Execution, problems: Problems, Y: Values, fits: CurveFits
) -> CurveFits:
    sound = (fits.status == Status.OK) & np.isfinite(fits.standard_errors).all(axis=1)
    ends, counts = np.full((2, *fits.params.shape), np.nan), np.zeros(len(Y), np.int32)
    (_, points), parameters = Y.shape, len(fits.names)
    table = Table(np.empty((points, 0)), Y, None)
    draws = NewNoise(problems, table, fits.params, np.flatnonzero(sound), replicates)
    # Percentiles are as narrow as a normal interval. Wider ones allow for an estimated variance.
    tails = ndtr(-fits.critical_values)
    waiting: list[Floats] = []
    curves = iter(draws.curves)

    def take(refits: Floats) -> None:
        """Only the refits of a curve that is not yet complete are kept."""
        waiting.append(refits)
        complete = sum(map(len, waiting)) // replicates
        if complete:
            *whole, rest = np.split(
                np.concatenate(waiting), replicates * np.arange(1, complete + 1)
            )
            waiting[:] = [rest]
            for each in whole:
                curve = next(curves)
                counts[curve] = np.sum(each[:, -1] == Status.OK)
                # A refit that ran away belongs in the tail, so only those without values drop out.
                params = each[np.isfinite(each).all(axis=1), :-1]
                if len(params):
                    shares = [tails[curve], 1 - tails[curve]]
                    ends[:, curve] = np.quantile(params, shares, axis=0, method="weibull")

    effort = Effort(200.0 * points * (parameters + 1), 8.0 * (12 * points + 2 * parameters**2))
    job = Job(_Refit(draws), draws, table, seed, effort, "c", holds_gil=True)
    if sound.any():
        run_streams([Stream(job, take)], execution)
    return replace(fits, refits=counts, bootstrap_interval=(ends[0], ends[1]))
