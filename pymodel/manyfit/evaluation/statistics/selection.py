"""How much better the winner looks for having been chosen (Tsamardinos and others 2018)."""

import numpy as np

from manyfit.base.batch import Floats, ratio_or_zero
from manyfit.evaluation.statistics.estimates import products_of_cells
from manyfit_kernels import get_backend

# These are numbered after any replicate of a plan, so that they are no plan's own samples.
_SAMPLES = np.arange(2**31, 2**31 + 1000, dtype=np.uint32)
_MOST_UNITS = 256  # More are pooled at random, which keeps the variance of every mean.


def winners_optimism(behind: Floats, influence: Floats, weight: Floats, seed: int) -> float:
    """Choose a model on a bootstrap sample of the units, and score it on those left out.

    `behind`, (m,), is each model's loss minus the winner's. `influence`, (m, units), is what each
    unit adds to a model's loss, and sums to 0; `weight` is its part in that loss, and sums to 1.
    The result is the chosen models' mean loss less the winner's, on the units left out.
    """
    used = weight.any(axis=0)
    terms = np.concatenate([influence, weight])[:, used]
    if (units := terms.shape[1]) > _MOST_UNITS:
        pool, units = np.random.default_rng(seed).permutation(units) % _MOST_UNITS, _MOST_UNITS
        terms = np.array([np.bincount(pool, each) for each in terms], np.float64)
    counts = np.asarray(get_backend().bootstrap_counts(seed, _SAMPLES, units))
    if not (usable := (left_out := counts == 0).any(axis=1)).any():
        return 0.0
    inside, outside = (
        behind[:, None]
        + ratio_or_zero(*np.split(products_of_cells(taken, terms)[usable].T.copy(), 2))
        for taken in (counts, left_out)
    )
    # Rounding must not break a tie, or the result would depend on the order of the sums.
    is_best = inside <= inside.min(axis=0) + 1e-9 * np.abs(inside).max()
    chosen = (outside * is_best).sum(axis=0) / is_best.sum(axis=0)
    return max(0.0, float(np.mean(chosen - outside[np.argmin(np.abs(behind))])))
