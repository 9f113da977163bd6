"""How much better the winner looks for having been chosen (Tsamardinos and others 2018)."""

import numpy as np

from manyfit.base.batch import Floats, ratio_or_zero

_SAMPLES = 1000
_MOST_UNITS = 256  # More are pooled at random, which keeps the variance of every mean.


def winners_optimism(behind: Floats, influence: Floats, weight: Floats, seed: int) -> float:
    """Choose a model on a bootstrap sample of the units, and score it on those left out.

    `behind`, (m,), is each model's loss minus the winner's. `influence`, (m, units), is what each
    unit adds to a model's loss, and sums to 0; `weight` is its part in that loss, and sums to 1.
    The result is the chosen models' mean loss less the winner's, on the units left out.
    """
    rng, used = np.random.default_rng(seed), weight.any(axis=0)
    influence, weight = influence[:, used], weight[:, used]
    if (units := weight.shape[1]) > _MOST_UNITS:
        pool, units = rng.permutation(units) % _MOST_UNITS, _MOST_UNITS
        influence = np.array([np.bincount(pool, each) for each in influence], np.float64)
        weight = np.array([np.bincount(pool, each) for each in weight], np.float64)
    drawn = rng.integers(units, size=(_SAMPLES, units)) + units * np.arange(_SAMPLES)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
    counts = counts[(counts == 0).any(axis=1)]
    if not len(counts):
        return 0.0
    inside, outside = (
        behind + ratio_or_zero(taken @ influence.T, taken @ weight.T)
        for taken in (counts.astype(np.float64), (counts == 0).astype(np.float64))
    )
    # Rounding must not break a tie, or the result would depend on the order of the sums.
    is_best = inside <= inside.min(axis=1, keepdims=True) + 1e-9 * np.abs(inside).max()
    chosen = (outside * is_best).sum(axis=1) / is_best.sum(axis=1)
    return max(0.0, float(np.mean(chosen - outside[:, np.argmin(np.abs(behind))])))
