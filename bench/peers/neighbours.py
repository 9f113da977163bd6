"""Nearest neighbours and the normal kernel in NumPy, each a `rule` for `loops.expert`.

In the columns' own units all replicates share one matrix of distances. Standardised columns are
scaled anew in every replicate, and then each needs a product of its own.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.neighbors import KernelDensity

_TIE_BREAK = 1e-10  # The nearer class wins a tied vote.
_QUERIES = 256  # rows whose distances stay in cache


def _members(y):
    return 1.0 * (y == np.arange(y.max() + 1)[:, None])


def shared_order(x, y, k: int):
    """Each row's neighbours are put in order once, and a replicate reads off its first k."""
    squared, member = cdist(x, x, "sqeuclidean"), _members(y)
    order = np.argsort(squared, axis=1)
    squared, rows = np.take_along_axis(squared, order, axis=1), np.arange(len(x))

    def predict(weights):
        weights = weights.T.copy()
        votes, taken, rank = np.zeros((len(member), *weights.shape)), np.zeros_like(weights), 0
        short = rows
        while len(short):
            near = order[short, rank]
            weight = weights[near] * (taken[short] < k)
            votes[y[near], short] += weight * (1 - _TIE_BREAK * squared[short, rank, None])
            taken[short] += weight
            short, rank = short[taken[short].min(axis=1) < k], rank + 1
        return votes.transpose(2, 0, 1)

    return predict


def shared_kernel(x, y, radius: float):
    """One matrix of the kernel's values, times the weights of each class."""
    kernel = np.exp(cdist(x, x, "sqeuclidean") / (-2 * radius**2))
    classes = [(y == k, kernel[y == k]) for k in range(y.max() + 1)]
    return lambda weights: np.stack([weights[:, rows] @ own for rows, own in classes], axis=1)


def _standardised(x, y, sums):
    """`sums(squared, weights, labels)` takes some rows' distances from the rows of one sample."""
    x = x - x.mean(axis=0)

    def one(weights, variance):
        z, drawn = x / np.sqrt(variance), np.flatnonzero(weights)
        lengths, ones = np.vecdot(z, z), np.ones(len(z))
        left, right = np.c_[z, lengths, ones], np.c_[-2 * z, ones, lengths][drawn].T
        blocks = (left[at : at + _QUERIES] @ right for at in range(0, len(z), _QUERIES))
        return np.hstack([sums(block, weights[drawn], y[drawn]) for block in blocks])

    def predict(weights):
        share = weights / weights.sum(axis=1, keepdims=True)
        return np.array(list(map(one, weights, share @ x**2 - (share @ x) ** 2)))

    return predict


def standardised_neighbours(x, y, k: int):
    def sums(squared, weights, labels):
        rows, votes, taken = np.arange(len(squared)), np.zeros((y.max() + 1, len(squared))), 0
        for _ in range(k):  # For a small k, this beats a partition.
            near = squared.argmin(axis=1)
            weight = weights[near] * (taken < k)
            votes[labels[near], rows] += weight * (1 - _TIE_BREAK * squared[rows, near])
            squared[rows, near], taken = np.inf, taken + weight
        return votes

    return _standardised(x, y, sums)


def standardised_kernel(x, y, radius: float):
    def sums(squared, weights, labels):
        squared *= -0.5 / radius**2
        return (weights * _members(labels)) @ np.exp(squared, out=squared).T

    return _standardised(x, y, sums)


class KernelDensityRule(ClassifierMixin, BaseEstimator):
    """Bayes' rule on scikit-learn's estimates of density."""

    def fit(self, x, y):
        self.classes_, self.counts_ = np.unique(y, return_counts=True)
        self.densities_ = [KernelDensity().fit(x[y == k]) for k in self.classes_]
        return self

    def predict(self, x):
        scores = np.array([density.score_samples(x) for density in self.densities_])
        return self.classes_[(scores.T + np.log(self.counts_)).argmax(axis=1)]


def by_intelex(k: int):
    """scikit-learn-intelex's classifier, on oneDAL."""
    from sklearnex.neighbors import KNeighborsClassifier

    return KNeighborsClassifier(k, n_jobs=1)
