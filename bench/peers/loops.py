"""Refitting by a loop over scikit-learn, by mlxtend, and by vectorised NumPy."""

import numpy as np

from manyfit.benchmark import reference
from manyfit.benchmark.tables import Sample

from harness import Side
from peers import out_of_bag, resamples

_NUMPY_CHUNK = 128  # replicates whose scores stay in cache


def scikit_learn(model, sample: Sample, tolerance: float | None = None, least: int = 1) -> Side:
    def run(count: int) -> float:
        counts, predicted = resamples(sample, count), []
        for drawn in counts:
            rows = np.repeat(np.arange(len(drawn)), drawn)
            predicted.append(model.fit(sample.x[rows], sample.y[rows]).predict(sample.x))
        return out_of_bag(sample, counts, predicted)

    return Side(run, least, tolerance=tolerance)


def mlxtend(model, sample: Sample) -> Side:
    """It draws its own resamples, and averages them in another order."""
    from mlxtend.evaluate import bootstrap_point632_score

    def run(count: int) -> float:
        return (
            1
            - bootstrap_point632_score(
                model, sample.x, sample.y, count, "oob", random_seed=0
            ).mean()
        )

    return Side(run, least=30, tolerance=0.03)


def expert_numpy(sample: Sample, pooled: bool) -> Side:
    def run(count: int) -> float:
        counts = resamples(sample, count)
        predicted = [
            reference.discriminant_scores(sample.x, sample.y, 1.0 * part, pooled, 0).argmax(axis=1)
            for part in np.split(counts, range(_NUMPY_CHUNK, count, _NUMPY_CHUNK))
        ]
        return out_of_bag(sample, counts, np.concatenate(predicted))

    # It has no rule for the rare resample with a singular class.
    return Side(run, least=_NUMPY_CHUNK, tolerance=1e-3)
