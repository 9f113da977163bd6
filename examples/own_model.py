"""A model of one's own: nearest shrunken centroids (Tibshirani and others 2002), batched."""

from typing import NamedTuple

from sklearn.datasets import load_wine

import manyfit as mf
from manyfit.base import BatchedClassifier


class Centroids(NamedTuple):
    mean: object  # (B, K, p), for B replicates, K classes and p columns
    variance: object  # (B, 1, p), within the classes


class ShrunkenCentroids(BatchedClassifier):
    """Moves each class's mean `threshold` standard errors toward the overall mean."""

    batched_settings = ("threshold",)  # So a grid of thresholds is one batch.

    def __init__(self, threshold=1.0, priors=None, costs=None, backend="auto"):
        self.threshold, self.priors, self.costs, self.backend = threshold, priors, costs, backend

    def fit_batch(self, kernels, batch):
        # A replicate is a row of weights, (B, n). `xp` is NumPy, or jax.numpy on that backend.
        xp, table = kernels.xp, batch.table
        moments = kernels.column_moments(table.x, table.y, batch.weights, table.n_classes, True)
        count = xp.maximum(moments.count, 1)[..., None]
        rows = count.sum(axis=1, keepdims=True)
        variance = moments.scatter / (rows - table.n_classes) + 1e-12
        centre = (moments.count[..., None] * moments.mean).sum(axis=1, keepdims=True) / rows
        apart = xp.where(moments.count[..., None] > 0, moments.mean - centre, 0)
        threshold = self.setting(batch, "threshold")[:, None, None]
        step = threshold * xp.sqrt(variance * (1 / count - 1 / rows))
        return Centroids(centre + apart - xp.clip(apart, -step, step), variance)

    def log_density(self, kernels, fits, x):
        # These are the densities of single classes, so the base class multiplies by the priors.
        gaps = x[:, None, :] - fits.mean[:, None]
        return -(gaps**2 / fits.variance[:, None]).sum(axis=3) / 2


if __name__ == "__main__":
    X, y = load_wine(return_X_y=True)
    tuned = mf.Tuned(ShrunkenCentroids(), {"threshold": [0.5, 1, 2, 4]})
    print(mf.compare({"centroids": tuned, "lda": mf.LinearDiscriminant()}, X, y))
