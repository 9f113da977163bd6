"""The headline jobs in vectorised float64 NumPy: a check on the kernels, and a rival to them."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

Floats = NDArray[np.float64]


class Products:
    """A table's standardised rows with their pairwise products, which all replicates share.

    One matrix product then gives every replicate's moments, and another its scores.
    """

    def __init__(self, x: Floats, y: NDArray[np.int32]) -> None:
        self.x, self.y = (x - x.mean(axis=0)) / x.std(axis=0), y
        self.members = [np.flatnonzero(y == k) for k in range(int(y.max()) + 1)]

    @cached_property
    def _pairs(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
        """The two columns of each product, and the product of each two columns."""
        row, column = np.triu_indices(p := self.x.shape[1])
        place = np.zeros((p, p), np.intp)
        place[row, column] = place[column, row] = np.arange(len(row))
        return row, column, place

    @cached_property
    def _terms(self) -> tuple[Floats, list[Floats]]:
        """1, the columns and their products: of all rows, and of each class's."""
        x, (row, column, _) = self.x, self._pairs
        terms = np.column_stack([np.ones(len(x)), x, x[:, row] * x[:, column]])
        return terms, [terms[rows] for rows in self.members]

    def moments(self, weights: Floats, pooled: bool) -> tuple[Floats, Floats, Floats]:
        """Counts (B, K), means (B, K, p), and scatter matrices (B, 1 or K, p, p)."""
        p, place, each = self.x.shape[1], self._pairs[2], self._terms[1]
        parts = [weights[:, rows] @ own for rows, own in zip(self.members, each, strict=True)]
        sums = np.stack(parts, axis=1)
        count, total, raw = sums[..., 0], sums[..., 1 : p + 1], sums[..., p + 1 :]
        mean = total / count[..., None]
        if pooled:
            return count, mean, (raw.sum(axis=1)[:, place] - total.mT @ mean)[:, None]
        return count, mean, raw[..., place] - total[..., None] * mean[..., None, :]

    def distances(self, mean: Floats, precision: Floats, offset: Floats) -> Floats:
        """Each row's squared Mahalanobis distance from each mean, plus `offset`, (B, K, n)."""
        row, column, _ = self._pairs
        slope = (precision @ mean[..., None])[..., 0]
        constant = (offset + np.vecdot(slope, mean))[..., None]
        square = precision[..., row, column] * np.where(row == column, 1, 2)
        coefficients = np.concatenate([constant, -2 * slope, square], axis=2)
        flat = coefficients.reshape(-1, coefficients.shape[2]) @ self._terms[0].T
        return np.asarray(flat.reshape(*mean.shape[:2], -1))

    def scores(self, count: Floats, mean: Floats, covariance: Floats) -> Floats:
        """Log posteriors up to a constant for each row, (B, K, n)."""
        if covariance.shape[1] == 1:
            slope = np.asarray(np.linalg.solve(covariance[:, 0], mean.mT), np.float64).mT
            return self.linear_scores(count, mean, slope)
        offset = np.log(count) - np.linalg.slogdet(covariance)[1] / 2
        return self.distances(mean, np.linalg.inv(covariance) / -2, offset)

    def linear_scores(self, count: Floats, mean: Floats, slope: Floats) -> Floats:
        scores = (slope.reshape(-1, slope.shape[2]) @ self.x.T).reshape(*count.shape, -1)
        scores += (np.log(count) - np.vecdot(slope, mean) / 2)[..., None]
        return np.asarray(scores)

    def discriminant(self, weights: Floats, pooled: bool, ddof: int) -> Floats:
        count, mean, scatter = self.moments(weights, pooled)
        freedom = (count - ddof).sum(axis=1, keepdims=True) if pooled else count - ddof
        return self.scores(count, mean, scatter / freedom[..., None, None])


def discriminant_scores(
    x: Floats, y: NDArray[np.int32], weights: Floats, pooled: bool, ddof: int = 1
) -> Floats:
    """Log posteriors up to a constant for each row, (B, K, n), by products over all replicates."""
    return Products(x, y).discriminant(weights, pooled, ddof)


def network_outputs(params: Floats, x: Floats, hidden: int) -> tuple[Floats, Floats, Floats]:
    """Outputs, activations and output weights of a tanh network. x has a last column of ones."""
    first, last = np.split(params, [hidden * x.shape[1]])
    last = last.reshape(-1, hidden + 1)
    active = np.ones((len(x), hidden + 1))
    active[:, :-1] = np.tanh(x @ first.reshape(hidden, -1).T)
    return (np.tanh(active @ last.T) + 1) / 2, active, last


def jacobian(x: Floats, root: Floats, output: Floats, active: Floats, last: Floats) -> Floats:
    """Of the residuals, each times its row's `root`, from what `network_outputs` returns."""
    (n, outputs), width = output.shape, active.shape[1]
    split, slope = (width - 1) * x.shape[1], root * 2 * output * (1 - output)
    rows = np.zeros((n, outputs, split + last.size))
    back = slope[..., None] * last[:, :-1] * (1 - active[:, None, :-1] ** 2)
    rows[..., :split] = (back[..., None] * x[:, None, None]).reshape(n, outputs, -1)
    for k in range(outputs):
        rows[:, k, split + k * width : split + (k + 1) * width] = slope[:, k, None] * active
    return rows.reshape(n * outputs, -1)


def levenberg_marquardt(
    params: Floats, x: Floats, targets: Floats, weights: Floats, hidden: int, epochs: int
) -> Floats:
    """One network on its rows of non-zero weight: a Jacobian, then SYRK and POSV."""
    kept = weights > 0
    x, targets, outputs = x[kept], targets[kept], targets.shape[1]
    root = np.sqrt(weights[kept] / (weights.sum() * outputs))[:, None]
    state = network_outputs(params, x, hidden)
    residual, damping = (root * (state[0] - targets)).ravel(), 1e-3
    for _ in range(epochs):
        flat = jacobian(x, root, *state).T
        normal, gradient = blas.dsyrk(1.0, flat), flat @ residual
        while damping <= 1e10:
            damped = normal.copy(order="F")
            damped.flat[:: len(params) + 1] += damping
            _, step, failed = lapack.dposv(damped, gradient, overwrite_a=True)
            trial = network_outputs(params - step, x, hidden)
            left = (root * (trial[0] - targets)).ravel()
            if not failed and left @ left < residual @ residual:
                params, state, residual, damping = params - step, trial, left, damping / 10
                break
            damping *= 10
    return params
