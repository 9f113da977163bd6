"""The headline jobs in vectorised float64 NumPy: a check on the kernels, and a rival to them."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

Floats = NDArray[np.float64]


def discriminant_scores(
    x: Floats, y: NDArray[np.int32], weights: Floats, pooled: bool, ddof: int = 1
) -> Floats:
    """Log posteriors up to a constant for each row, (B, K, n), by products over all replicates."""
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    (n, p), classes = x.shape, int(y.max()) + 1
    row, column = np.triu_indices(p)
    place = np.zeros((p, p), np.intp)
    place[row, column] = place[column, row] = np.arange(len(row))
    products = np.column_stack([np.ones(n), x, x[:, row] * x[:, column]])
    sums = np.stack([weights[:, y == k] @ products[y == k] for k in range(classes)], axis=1)
    count, total, raw = sums[..., 0], sums[..., 1 : p + 1], sums[..., p + 1 :]
    mean = total / count[..., None]
    if pooled:
        scatter = raw.sum(axis=1)[:, place] - total.mT @ mean
        covariance = scatter / (count - ddof).sum(axis=1)[:, None, None]
        slope, terms, log_det = np.linalg.solve(covariance, mean.mT).mT, [], 0
    else:
        scatter = raw[..., place] - total[..., None] * mean[..., None, :]
        covariance = scatter / (count - ddof)[..., None, None]
        precision, log_det = np.linalg.inv(covariance), np.linalg.slogdet(covariance)[1]
        slope = (precision @ mean[..., None])[..., 0]
        terms = [precision[..., row, column] * np.where(row == column, -0.5, -1)]
    constant = np.log(count) - ((slope * mean).sum(axis=2) + log_det) / 2
    coefficients = np.concatenate([constant[..., None], slope, *terms], axis=2)
    width = coefficients.shape[2]
    return np.asarray(coefficients.reshape(-1, width) @ products[:, :width].T).reshape(
        len(weights), classes, n
    )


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
