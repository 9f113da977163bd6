"""Refitting by a loop over scikit-learn, by mlxtend, and by vectorised NumPy."""

from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from manyfit.benchmark.tables import Sample

from harness import Side
from peers import out_of_bag, resamples

_CACHED_CELLS = 25_000  # replicates x rows whose scores stay in cache


def scikit_learn(model, sample: Sample, tolerance: float | None = None, least: int = 1) -> Side:
    def run(count: int) -> float:
        counts, predicted = resamples(sample, count), []
        for drawn in counts:
            rows = np.repeat(np.arange(len(drawn)), drawn)
            predicted.append(model.fit(sample.x[rows], sample.y[rows]).predict(sample.x))
        return out_of_bag(sample, counts, predicted)

    return Side(run, least, tolerance=tolerance)


class Standardised(BaseEstimator):
    """One of scikit-learn's linear models under glmnet's conventions, which manyfit follows.

    `build(total, spread)` makes it from the rows' total weight and the target's standard deviation.
    The columns are standardised in NumPy, which is quicker than a Pipeline.
    """

    def __init__(self, build: Callable):
        self.build = build

    def fit(self, x, y, sample_weight=None):
        mean = partial(np.average, axis=0, weights=sample_weight)
        self.centre_ = mean(x)
        self.scale_ = np.sqrt(mean((x := x - self.centre_) ** 2))
        total = len(y) if sample_weight is None else sample_weight.sum()
        model = self.build(total, np.sqrt(mean((y - mean(y)) ** 2)))
        self.model_ = model.fit(x / self.scale_, y, sample_weight)
        return self

    def predict(self, x):
        return self.model_.predict((x - self.centre_) / self.scale_)

    def predict_proba(self, x):
        return self.model_.predict_proba((x - self.centre_) / self.scale_)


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


def best_class(scores: np.ndarray) -> np.ndarray:
    """Of scores (B, K, n). NumPy's argmax is several times slower along so short an axis."""
    top, best = scores[:, 0].copy(), np.zeros(scores[:, 0].shape, np.uint8)
    for k in range(1, scores.shape[1]):
        np.maximum(best, (scores[:, k] > top) * np.uint8(k), out=best)
        np.maximum(top, scores[:, k], out=top)
    return best


def in_chunks(predict: Callable, weights: np.ndarray, chunk: int) -> np.ndarray:
    """`predict` takes weights (B, n), and gives answers (B, n) or the classes' scores (B, K, n)."""
    parts = (predict(1.0 * weights[at : at + chunk]) for at in range(0, len(weights), chunk))
    return np.concatenate([best_class(part) if part.ndim == 3 else part for part in parts])


def cached_replicates(x: np.ndarray) -> int:
    return max(16, _CACHED_CELLS // sum(x.shape))


def expert(rule: Callable, sample: Sample, least: int = 0, tolerance: float | None = None) -> Side:
    """`rule(x, y)` prepares what the replicates share, and returns `predict` for `in_chunks`."""
    chunk = cached_replicates(sample.x)

    def run(count: int) -> float:
        counts = resamples(sample, count)
        return out_of_bag(sample, counts, in_chunks(rule(sample.x, sample.y), counts, chunk))

    return Side(run, least or chunk, tolerance=tolerance)
